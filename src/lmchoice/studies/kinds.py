"""The kinds of run, and reading a study of any of them. A kind's code loads when it is used."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmchoice.errors import InputError, keyword
from lmchoice.runner.settings import Study
from lmchoice.runner.studyfile import StudyFile

if TYPE_CHECKING:
    from lmchoice.report.parts import Report
    from lmchoice.results.results import Results
    from lmchoice.runner.job import Job
    from lmchoice.runner.models import ModelRef
    from lmchoice.runner.runner import Runner
    from lmchoice.store.folder import RunFolder

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Kind:
    """What a run folder gives: its report and, if it holds answers, its `Results`."""

    report: Callable[[RunFolder], Report]
    results: Callable[[RunFolder], Results] | None


@dataclass(frozen=True)
class StudyKind(Kind):
    """A kind that `run` makes: `job` gives the cells of a file that fits `schema`."""

    schema: type[Study]
    job: Callable[[Any, Runner, Sequence[ModelRef]], Job]


def _numbers() -> StudyKind:
    from lmchoice.studies.numbers import collect, report, results, schema

    return StudyKind(
        report.build_report, results.read_results, schema.NumberStudy, collect.NumberJob
    )


def _decisions() -> StudyKind:
    from lmchoice.studies.decisions import collect, report, results, schema

    return StudyKind(
        report.build_report, results.read_results, schema.DecisionStudy, collect.DecisionJob
    )


def _survey() -> StudyKind:
    from lmchoice.studies.surveys import collect, reading, report, schema

    return StudyKind(report.build_report, reading.read_results, schema.Survey, collect.SurveyJob)


def _tally() -> Kind:
    from lmchoice.studies.logs import report, tallies

    return Kind(report.build_report, tallies.read_results)


def _evaluation() -> Kind:
    from lmchoice.studies.logs import evaluation

    return Kind(evaluation.build_report, None)


def _evaluation_comparison() -> Kind:
    from lmchoice.results.evaluation import differences

    return Kind(differences.build_report, None)


def _fit() -> Kind:
    from lmchoice.decisions.reports import fit

    return Kind(fit.build_report, None)


def _check() -> Kind:
    from lmchoice.decisions.reports import check

    return Kind(check.build_report, None)


def _comparison() -> Kind:
    from lmchoice.results import comparison_report

    return Kind(comparison_report.build_report, None)


def _number_comparison() -> Kind:
    from lmchoice.studies.numbers import by_temperature

    return Kind(by_temperature.build_report, None)


# By the name that a manifest gives. Calling an entry imports the code of that kind alone.
STUDIES = {"numbers": _numbers, "decisions": _decisions, "survey": _survey}
KINDS: dict[str, Callable[[], Kind]] = {
    **STUDIES,
    "tally": _tally,
    "evaluation": _evaluation,
    "evaluation comparison": _evaluation_comparison,
    "fit": _fit,
    "check": _check,
    "survey comparison": _comparison,
    "comparison": _number_comparison,
}
_PACKAGES = {"survey": "surveys"}  # those not named as their study is


def builtin_text(kind: str, file: str = "builtin") -> str:
    """builtin.yaml or quick.yaml, from the study's package."""
    if kind not in STUDIES:
        raise InputError(f"{kind!r} is not a built-in study; there is: {', '.join(STUDIES)}")
    package = files(f"lmchoice.studies.{_PACKAGES.get(kind, kind)}")
    return package.joinpath(f"{file}.yaml").read_text(encoding="utf-8")


def read_study(
    study: PathLike | Mapping[str, Any],
    *,
    quick: bool = False,
    changes: Mapping[str, object] | None = None,
) -> Study:
    """A built-in's name, a file or a dict. `changes` that are not None replace its keys."""
    file = _study_file(study, quick)
    kind = file.data.get("kind")
    if "kind" not in file.data and (
        near := get_close_matches("kind", list(file.data), n=1, cutoff=0.7)
    ):
        raise InputError(f"{file.at((near[0],))}: unknown key {near[0]!r}; did you mean 'kind'?")
    if not isinstance(kind, str) or kind not in STUDIES:
        raise InputError(f"{file.at(('kind',))}: `kind` must be one of: {', '.join(STUDIES)}")
    overrides = StudyFile(builtin_text(kind, "quick"), "quick").data if quick else {}
    overrides |= {key: value for key, value in (changes or {}).items() if value is not None}
    schema = STUDIES[kind]().schema
    if foreign := [key for key in overrides if key not in schema.model_fields]:
        raise InputError(f"{keyword(foreign[0])} goes with a survey, not with {kind}")
    defaults = StudyFile(builtin_text(kind), kind).data if schema.completed_by_builtin else {}
    return file.validate(schema, defaults, overrides)


def _study_file(study: PathLike | Mapping[str, Any], quick: bool) -> StudyFile:
    if not isinstance(study, Mapping | str | os.PathLike):
        raise InputError(f"a study is a file, a built-in's name or a dict; got {study!r:.60}")
    if not isinstance(study, Mapping) and (name := os.fspath(study)) in STUDIES:
        return StudyFile(builtin_text(name), f"the built-in study {name}")
    if not isinstance(study, Mapping) and not Path(study).exists():
        raise InputError(f"{study} is neither a file nor a built-in study ({', '.join(STUDIES)})")
    if quick:
        raise InputError(
            f"{keyword('quick')} goes with a built-in study; in your own, set the sizes yourself"
        )
    return (
        StudyFile.of(study, "the study")
        if isinstance(study, Mapping)
        else StudyFile.read(Path(study))
    )
