"""Running a study of any kind, and rebuilding or comparing what runs leave."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

from lmchoice.answers.contract import Backend
from lmchoice.answers.replies import RequestBudget
from lmchoice.backends.access import LoadOptions
from lmchoice.cluster import connect
from lmchoice.errors import InputError, StorageError, keyword
from lmchoice.loading import as_backend
from lmchoice.results.results import HasResults, Results
from lmchoice.runner.job import Job
from lmchoice.runner.models import ModelRef
from lmchoice.runner.runner import Runner, RunOptions
from lmchoice.runner.settings import Study
from lmchoice.store.folder import Manifest, RunFolder, is_run_folder, memory_folder, open_folder
from lmchoice.studies.kinds import KINDS, STUDIES, PathLike, read_study

if TYPE_CHECKING:
    import pandas as pd

    from lmchoice.results.evaluation.judged import Group
    from lmchoice.studies.logs.evaluation import Evaluation

Model = Backend | PathLike
T = TypeVar("T")


@dataclass(frozen=True)
class Run(HasResults):
    """A run folder with its report written. `summary` is what summary.json holds.

    `rows`, `distributions` and `metrics` are those of `results`, read when first asked for.
    """

    path: Path
    summary: dict[str, Any]
    # The folder's index as this run left it: a later run there changes it, but never a record.
    _manifest: Manifest | None = field(default=None, compare=False, repr=False)
    _given: "pd.DataFrame | None" = field(default=None, compare=False, repr=False)

    @property
    def failures(self) -> dict[str, str]:
        """The cause, for each model that could not be run to the end."""
        return dict(self.summary.get("failures", {}))

    @property
    def passed(self) -> bool:
        """Every model finished, and every threshold is met."""
        return not (self.failures or self.summary.get("breaches"))

    @cached_property
    def results(self) -> Results:
        results = _read(self, _stored_results)
        if self._given is None:
            return results
        from lmchoice.studies.surveys.reading import with_columns

        return with_columns(results, self._given)


def run(
    study: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    models: Model | Sequence[Model] = (),
    quick: bool = False,
    precision: str | None = None,
    device: str = "auto",
    free_weights: bool = False,
    trust_remote_code: bool = False,
    base_url: str | None = None,
    concurrency: int = LoadOptions.concurrency,
    max_requests: int | None = None,
    timeout: float = LoadOptions.timeout,
    dry_run: bool = False,
    quiet: bool = False,
    verbose: bool = False,
    ray: str | None = None,
    labels: str | None = None,
    orders: int | str | None = None,
    extract: str | None = None,
    reply: str | None = None,
    think: bool | None = None,
    think_budget: int | Sequence[int] | None = None,
    cue: str | None = None,
    margin: float | None = None,
    max_replies: int | None = None,
    max_tv: float | None = None,
    min_valid_mass: float | None = None,
    max_flip_rate: float | None = None,
    min_accuracy: float | None = None,
    min_kappa: float | None = None,
    min_spearman: float | None = None,
    max_ece: float | None = None,
    hold_interval: bool | None = None,
) -> Run:
    """Compute what a folder lacks of a study, and write its report.

    A model that fails, or meets `max_requests`, is listed in the result's `failures`, and the
    others finish.

    Args:
        study: A YAML file, a built-in's name, or a dict with a file's keys. In a dict, a survey's
            `table` may be a DataFrame.
        out: The run folder.
        models: Names, or what `load` gives, in place of the study's models.
        quick: Use a built-in's smallest useful size.
        precision: In place of the study's: "auto", "float32", "bfloat16" or "float16".
        device: For local models: "auto", "cpu", "cuda", "cuda:N" or "mps".
        free_weights: Delete weights that had to be downloaded, once they have been used.
        trust_remote_code: Run Python code that comes with a model.
        base_url: Where the served models are.
        concurrency: Requests in flight at once.
        max_requests: Send no more than this, retries included.
        timeout: Seconds to wait for one answer.
        dry_run: Compute and write nothing. The summary has what each model would cost.
        quiet: Show no progress.
        verbose: Show the traceback of an unexpected error that stops a model.
        ray: The address of a Ray cluster, for local models given by name.
        labels: In place of a survey's key of that name. So are the rest.
        orders: "all", a number of orders, or "cheap".
        extract: Where a reply holds its answer.
        reply: "auto", "direct" or "free", as in `pick`.
        think: Let a reasoning model think first. The decision study takes this and the next too.
        think_budget: The most tokens of thinking. In a survey, several give a curve.
        cue: The text after a model's reasons, at which its answer is scored.
        margin: How close the intervals of free replies are to be.
        max_replies: The most free replies to each prompt.
        max_tv: The largest distance from a target that passes.
        min_valid_mass: The least valid mass that passes.
        max_flip_rate: The largest flip rate that passes.
        min_accuracy: The least accuracy that passes, with rows that have no verdict as wrong.
        min_kappa: The least kappa that passes.
        min_spearman: The least rank correlation with the true scores that passes.
        max_ece: The largest calibration error that passes.
        hold_interval: The whole 95% interval must meet those four, not only the estimate.
    """
    if isinstance(study, Mapping) and _holds_loaded(study.get("models")):
        study, models = {k: v for k, v in study.items() if k != "models"}, models or study["models"]
    changes = {
        "precision": precision,
        "labels": labels,
        "orders": orders,
        "extract": extract,
        "reply": reply,
        "think": think,
        "think_budget": think_budget,
        "cue": cue,
        "margin": margin,
        "max_replies": max_replies,
        "max_tv": max_tv,
        "min_valid_mass": min_valid_mass,
        "max_flip_rate": max_flip_rate,
        "min_accuracy": min_accuracy,
        "min_kappa": min_kappa,
        "min_spearman": min_spearman,
        "max_ece": max_ece,
        "hold_interval": hold_interval,
    }
    settings = read_study(study, quick=quick, changes=changes)
    if ray is not None and free_weights:
        raise InputError(
            f"{keyword('free_weights')} does not go with {keyword('ray')}: each worker uses its "
            "own cache"
        )
    access = LoadOptions(
        device=device,
        trust_remote_code=trust_remote_code,
        base_url=base_url,
        concurrency=concurrency,
        timeout=timeout,
        meter=RequestBudget(max_requests),
    )
    refs = model_refs(models)
    with connect(ray) as cluster:
        options = RunOptions(access, free_weights, quiet, verbose, cluster)
        return (_plan if dry_run else _run)(settings, Path(out), refs, options)


def model_refs(models: Model | Sequence[Model]) -> list[ModelRef]:
    """One model or several, each by name or loaded."""
    listed: Sequence[Any] = models if isinstance(models, list | tuple) else [models]
    return list(
        dict.fromkeys(
            ModelRef(os.fspath(model))
            if isinstance(model, str | os.PathLike)
            else ModelRef.of(as_backend(model))
            for model in listed
        )
    )


def _holds_loaded(models: Any) -> bool:
    listed = models if isinstance(models, list | tuple) else [models]
    return any(not isinstance(model, str | os.PathLike | Mapping | None) for model in listed)


def _job(
    study: Study, folder: RunFolder, models: list[ModelRef], options: RunOptions
) -> tuple[Job, Runner]:
    runner = Runner(folder, study.precision, options)
    return STUDIES[study.kind]().job(study, runner, models), runner


def _run(study: Study, out: Path, models: list[ModelRef], options: RunOptions) -> Run:
    with open_folder(out, create=study.kind) as folder:
        job, _ = _job(study, folder, models, options)
        folder.manifest.contents = job.collect()
        folder.save_manifest()
        return Run(out, write_report(folder), folder.manifest, job.given)


def _plan(study: Study, out: Path, models: list[ModelRef], options: RunOptions) -> Run:
    opened = (
        open_folder(out, create=study.kind) if is_run_folder(out) else memory_folder(study.kind)
    )
    with opened as folder:
        job, runner = _job(study, folder, models, options)
        costs = job.costs()
    findings = [f"{name}: {cost}." for name, cost in costs.items()]
    summary = {
        "costs": {name: asdict(cost) for name, cost in costs.items()},
        "findings": findings or ["No server would be sent anything."],
        "failures": runner.failures,
    }
    return Run(out, summary)


def rebuild_report(path: PathLike) -> Run:
    """Write a run folder's page, tables and figures again. No model is needed.

    Args:
        path: The run folder.
    """
    with open_folder(Path(path)) as folder:
        return Run(folder.path, write_report(folder), folder.manifest)


def compare(
    first: "Results | HasResults | Evaluation | PathLike",
    second: "Results | HasResults | Evaluation | PathLike",
    out: PathLike | None = None,
) -> dict[str, Any]:
    """How far two sets of results differ, on the rows that they share.

    `differences` has each metric's paired difference, with a 95% interval.

    Args:
        first: What `pick_many`, `run`, `tally` or `evaluate` gave, or a run folder.
        second: The same, of any kind.
        out: A folder for a report.
    """
    from lmchoice.results import comparison
    from lmchoice.results.evaluation import differences
    from lmchoice.studies.numbers import by_temperature
    from lmchoice.studies.numbers.results import NumberResults

    summarise: Callable[[dict[str, Any]], dict[str, Any]]
    if (evaluations := [_evaluation(first), _evaluation(second)]) != [None, None]:
        kind, summarise = differences.KIND, differences.summarise
        contents = differences.compare(*map(_judged, (first, second), evaluations))
    elif _is_number_run(first) and _is_number_run(second):
        kind, summarise = by_temperature.KIND, by_temperature.summarise
        contents = by_temperature.compare(
            _read(first, NumberResults.read), _read(second, NumberResults.read)
        )
    else:
        kind, summarise = comparison.KIND, comparison.summarise
        contents = comparison.compare(as_results(first), as_results(second))
    if out is None:
        return summarise(contents)
    with open_folder(Path(out), create=kind) as folder:
        folder.manifest.contents = contents
        return write_report(folder)


def _read(source: Run | PathLike, reader: Callable[[RunFolder], T]) -> T:
    """What `reader` makes of a run folder as it is, or as a `Run` left it."""
    if not isinstance(source, Run):
        with open_folder(Path(source)) as folder:
            return reader(folder)
    if source._manifest is None:
        raise InputError("a dry run has no results")
    with open_folder(source.path) as folder:
        return reader(RunFolder(source.path, source._manifest, folder.records))


def _is_number_run(source: object) -> TypeGuard[Run | PathLike]:
    if isinstance(source, Run):
        return source.summary.get("kind") == "numbers"
    return isinstance(source, str | os.PathLike) and _read(
        source, lambda folder: folder.manifest.kind == "numbers"
    )


def _evaluation(source: object) -> "Evaluation | None":
    from lmchoice.studies.logs.evaluation import KIND, Evaluation, read_folder

    if isinstance(source, str | os.PathLike):
        return _read(source, lambda f: read_folder(f) if f.manifest.kind == KIND else None)
    return source if isinstance(source, Evaluation) else None


def _judged(source: object, evaluation: "Evaluation | None") -> Sequence["Group"]:
    if evaluation is not None:
        return [each.group for each in evaluation.assessments]
    if not (groups := as_results(source).judged):
        raise InputError("an evaluation can be compared with another, or with a survey")
    return groups


def as_results(source: object) -> Results:
    """Of results themselves, a run or its folder."""
    if isinstance(source, Results | HasResults):
        return source if isinstance(source, Results) else source.results
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected results, a run or a run folder; got {type(source).__name__}")
    return _read(source, _stored_results)


def _stored_results(folder: RunFolder) -> Results:
    name = folder.manifest.kind
    if name not in KINDS or (read_results := KINDS[name]().results) is None:
        raise InputError(f"{folder.path} holds a {name} run, which has no answers")
    return read_results(folder)


def write_report(folder: RunFolder) -> dict[str, Any]:
    """Gives its summary."""
    from lmchoice.report.publish import publish

    if folder.manifest.kind not in KINDS:
        raise StorageError(f"{folder.path} holds a {folder.manifest.kind} run: upgrade lmchoice")
    report = KINDS[folder.manifest.kind]().report(folder)
    publish(report, folder)
    return dict(report.summary)
