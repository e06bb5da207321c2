"""The kinds of run, and reading a study of any of them. A kind's code loads when it is used."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from lmchoice.errors import InputError, keyword
from lmchoice.runner.settings import Study
from lmchoice.runner.studyfile import StudyFile

PathLike = str | os.PathLike[str]
Part = Literal["report", "results", "schema", "job", "compare", "summarise"]


class Kind(NamedTuple):
    """Where each part is, as module:name within `package`."""

    package: str  # for a study, it holds builtin.yaml and quick.yaml
    report: str  # from its folder to a `Report`
    results: str | None = None  # from its folder to `Results`
    schema: str | None = None  # a study's file
    job: str | None = None  # a study's `Job`
    compare: str | None = None  # from two runs to a comparison's contents
    summarise: str | None = None  # from those contents to a summary

    def part(self, name: Part) -> Any:
        return resolve_name(f"lmchoice.{self.package}.{getattr(self, name)}")


KINDS = {
    "numbers": Kind(
        "studies.numbers",
        "report:build_report",
        "results:read_results",
        "schema:NumberStudy",
        "collect:NumberJob",
    ),
    "decisions": Kind(
        "studies.decisions",
        "report:build_report",
        "results:read_results",
        "schema:DecisionStudy",
        "collect:DecisionJob",
    ),
    "survey": Kind(
        "studies.surveys",
        "report:build_report",
        "reading:read_results",
        "schema:Survey",
        "collect:SurveyJob",
    ),
    "tally": Kind("studies.logs", "report:build_report", "tallies:read_results"),
    "fit": Kind("decisions.reports", "fit:build_report"),
    "check": Kind("decisions.reports", "check:build_report"),
    "comparison": Kind(
        "studies.numbers",
        "compare:build_report",
        compare="compare:compare",
        summarise="compare:summarise",
    ),
    "survey comparison": Kind(
        "results",
        "comparison_report:build_report",
        compare="comparison:compare",
        summarise="comparison:summarise",
    ),
}
_STUDIES = [name for name, kind in KINDS.items() if kind.job]


def builtin_text(kind: str, file: str = "builtin") -> str:
    if kind not in _STUDIES:
        raise InputError(f"{kind!r} is not a built-in study; there is: {', '.join(_STUDIES)}")
    package = files(f"lmchoice.{KINDS[kind].package}")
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
    if not isinstance(kind, str) or kind not in _STUDIES:
        raise InputError(f"{file.at(('kind',))}: `kind` must be one of: {', '.join(_STUDIES)}")
    overrides = StudyFile(builtin_text(kind, "quick"), "quick").data if quick else {}
    overrides |= {key: value for key, value in (changes or {}).items() if value is not None}
    schema: type[Study] = KINDS[kind].part("schema")
    if foreign := [key for key in overrides if key not in schema.model_fields]:
        raise InputError(f"{keyword(foreign[0])} goes with a survey, not with {kind}")
    defaults = StudyFile(builtin_text(kind), kind).data if schema.completed_by_builtin else {}
    return file.validate(schema, defaults, overrides)


def _study_file(study: PathLike | Mapping[str, Any], quick: bool) -> StudyFile:
    if not isinstance(study, Mapping | str | os.PathLike):
        raise InputError(f"a study is a file, a built-in's name or a dict; got {study!r:.60}")
    if not isinstance(study, Mapping) and (name := os.fspath(study)) in _STUDIES:
        return StudyFile(builtin_text(name), f"the built-in study {name}")
    if not isinstance(study, Mapping) and not Path(study).exists():
        raise InputError(f"{study} is neither a file nor a built-in study ({', '.join(_STUDIES)})")
    if quick:
        raise InputError(
            f"{keyword('quick')} goes with a built-in study; in your own, set the sizes yourself"
        )
    return (
        StudyFile.of(study, "the study")
        if isinstance(study, Mapping)
        else StudyFile.read(Path(study))
    )
