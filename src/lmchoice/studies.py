"""Running a study of any kind, and rebuilding or comparing what runs leave."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lmchoice.answers.replies import Meter
from lmchoice.backends.access import Access
from lmchoice.cluster import connect
from lmchoice.errors import InputError, StorageError
from lmchoice.runner.runner import DryRunError, Machine, Runner
from lmchoice.runner.settings import Study
from lmchoice.runner.studyfile import StudyFile
from lmchoice.store.folder import RunFolder, is_run_folder, open_folder

PathLike = str | os.PathLike[str]

# Each kind's package and the class of its file. The package holds builtin.yaml, quick.yaml,
# schema.py and collect.py.
_KINDS = {
    "numbers": ("numbers", "NumberStudy"),
    "decisions": ("decisions.study", "DecisionStudy"),
    "survey": ("surveys", "Survey"),
}
# The module whose `build_report` reads each kind of run folder.
_REPORTS = {
    "numbers": "numbers.report",
    "decisions": "decisions.study.report",
    "survey": "surveys.report",
    "comparison": "numbers.compare",
    "survey comparison": "surveys.compare",
    "tally": "logs.report",
    "fit": "decisions.reports.fit",
    "check": "decisions.reports.check",
}
_COMPARISONS = {"numbers": "comparison", "survey": "survey comparison"}


@dataclass(frozen=True)
class Run:
    """A run folder with its report written. `summary` is what summary.json holds."""

    path: Path
    summary: dict[str, Any]

    @property
    def failures(self) -> dict[str, str]:
        """The cause, for each model that could not be run to the end."""
        return dict(self.summary.get("failures", {}))

    @property
    def passed(self) -> bool:
        """Every model finished, and every threshold is met."""
        return not (self.failures or self.summary.get("breaches"))


def builtin_text(kind: str, file: str = "builtin") -> str:
    if kind not in _KINDS:
        raise InputError(f"{kind!r} is not a built-in study; there is: {', '.join(_KINDS)}")
    return files(f"lmchoice.{_KINDS[kind][0]}").joinpath(f"{file}.yaml").read_text(encoding="utf-8")


def read_study(
    study: PathLike, *, quick: bool = False, changes: Mapping[str, object] | None = None
) -> Study:
    """A built-in's name, or a file. Those of `changes` that are not None replace its keys."""
    name = os.fspath(study)
    if name in _KINDS:
        file = StudyFile(builtin_text(name), f"the built-in study {name}")
    elif not Path(name).exists():
        raise InputError(f"{name} is neither a file nor a built-in study ({', '.join(_KINDS)})")
    elif quick:
        raise InputError("--quick goes with a built-in study; in a file, set the sizes yourself")
    else:
        file = StudyFile.read(Path(name))
    kind = file.data.get("kind")
    if "kind" not in file.data and (
        near := get_close_matches("kind", list(file.data), n=1, cutoff=0.7)
    ):
        raise InputError(f"{file.at((near[0],))}: unknown key {near[0]!r}; did you mean 'kind'?")
    if not isinstance(kind, str) or kind not in _KINDS:
        raise InputError(f"{file.at(('kind',))}: `kind` must be one of: {', '.join(_KINDS)}")
    overrides = StudyFile(builtin_text(kind, "quick"), "quick").data if quick else {}
    overrides |= {key: value for key, value in (changes or {}).items() if value is not None}
    schema: type[Study] = getattr(
        import_module(f"lmchoice.{_KINDS[kind][0]}.schema"), _KINDS[kind][1]
    )
    if foreign := [key for key in overrides if key not in schema.model_fields]:
        raise InputError(f"--{foreign[0].replace('_', '-')} goes with a survey, not with {kind}")
    defaults = StudyFile(builtin_text(kind), kind).data if schema.completed_by_builtin else {}
    return file.validate(schema, defaults, overrides)


def run(
    study: PathLike,
    out: PathLike,
    *,
    models: Sequence[str] = (),
    quick: bool = False,
    precision: str | None = None,
    device: str = "auto",
    free_weights: bool = False,
    trust_remote_code: bool = False,
    base_url: str | None = None,
    concurrency: int = Access.concurrency,
    max_requests: int | None = None,
    timeout: float = Access.timeout,
    dry_run: bool = False,
    quiet: bool = False,
    ray: str | None = None,
    labels: str | None = None,
    orders: int | str | None = None,
    extract: str | None = None,
    max_tv: float | None = None,
    min_valid_mass: float | None = None,
    max_flip_rate: float | None = None,
) -> Run:
    """Compute what the folder `out` lacks of a study, and write its report.

    `study` is a YAML file or a built-in's name. `models` and `precision` replace the study's own.
    A model that fails, or meets `max_requests`, is listed in the result's `failures`, and the
    others finish. With `free_weights`, weights that had to be downloaded are deleted after use.
    A `dry_run` computes and writes nothing; its summary holds what each served model would cost.
    `ray` is the address of a cluster for the local models.
    `labels`, `orders`, `extract` and the three thresholds replace a survey's keys.
    """
    changes = {"precision": precision, "labels": labels, "orders": orders, "max_tv": max_tv}
    changes |= {
        "min_valid_mass": min_valid_mass,
        "max_flip_rate": max_flip_rate,
        "extract": extract,
    }
    settings = read_study(study, quick=quick, changes=changes)
    if ray is not None and free_weights:
        raise InputError("--free-weights does not go with --ray: each worker uses its own cache")
    names = [models] if isinstance(models, str) else list(dict.fromkeys(map(os.fspath, models)))
    access = Access(
        device=device,
        trust_remote_code=trust_remote_code,
        base_url=base_url,
        concurrency=concurrency,
        timeout=timeout,
        meter=Meter(max_requests),
    )
    with connect(ray) as cluster:
        return _run(
            settings, Path(out), names, Machine(access, free_weights, dry_run, quiet, cluster)
        )


def _run(study: Study, out: Path, models: list[str], machine: Machine) -> Run:
    collect = import_module(f"lmchoice.{_KINDS[study.kind][0]}.collect").collect
    with ExitStack() as stack:
        path = out
        if machine.dry_run and not is_run_folder(path):
            path = Path(stack.enter_context(TemporaryDirectory()))
        folder = stack.enter_context(open_folder(path, create=study.kind))
        runner = Runner(folder, study.precision, machine)
        try:
            folder.manifest.contents = collect(study, runner, models)
        except DryRunError as planned:
            costs = {name: asdict(cost) for name, cost in planned.costs.items()}
            findings = [f"{name}: {cost}." for name, cost in planned.costs.items()]
            findings = findings or ["No server would be sent anything."]
            return Run(out, {"costs": costs, "findings": findings, "failures": runner.failures})
        folder.save_manifest()
        return _report(folder)


def rebuild_report(path: PathLike) -> Run:
    """Write a run folder's page, tables and figures again. No model is needed."""
    with open_folder(Path(path)) as folder:
        return _report(folder)


def compare(first: PathLike, second: PathLike, out: PathLike | None = None) -> dict[str, Any]:
    """How far two surveys, or two runs of the number study, differ on what they share.

    With `out`, that folder gets a report as well.
    """
    with ExitStack() as stack:
        a = stack.enter_context(open_folder(Path(first)))
        same = Path(first).resolve() == Path(second).resolve()
        b = a if same else stack.enter_context(open_folder(Path(second)))
        if (kind := _COMPARISONS.get(a.manifest.kind)) is None:
            raise InputError(
                f"{first} holds a {a.manifest.kind} run, not a survey or a number study"
            )
        if a.manifest.kind != b.manifest.kind:
            raise InputError(
                f"{first} holds a {a.manifest.kind} run, and {second} a {b.manifest.kind} run"
            )
        comparison = import_module(f"lmchoice.{_REPORTS[kind]}")
        contents = comparison.compare(a, b)
    if out is None:
        return dict(comparison.summarise(contents))
    with open_folder(Path(out), create=kind) as folder:
        folder.manifest.contents = contents
        return _report(folder).summary


def _report(folder: RunFolder) -> Run:
    from lmchoice.report.publish import publish

    if (module := _REPORTS.get(folder.manifest.kind)) is None:
        raise StorageError(f"{folder.path} holds a {folder.manifest.kind} run: upgrade lmchoice")
    report = import_module(f"lmchoice.{module}").build_report(folder)
    publish(report, folder)
    return Run(folder.path, dict(report.summary))
