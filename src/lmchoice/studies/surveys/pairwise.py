from lmchoice.report.parts import Part
from lmchoice.results.evaluation.assessment import Assessment


def add_pairwise(made: Assessment) -> Assessment:
    return made


def sentences(made: Assessment) -> list[str]:
    return []


def parts(assessments: object) -> list[Part]:
    return []
