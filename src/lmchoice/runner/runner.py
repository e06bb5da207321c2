"""Computing a study's missing cells, one model at a time."""

import gc
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from lmchoice.answers.contract import Backend
from lmchoice.answers.replies import Cost
from lmchoice.backends.access import Access, service_of
from lmchoice.backends.opening import open_model
from lmchoice.errors import InputError, LmchoiceError, ModelError, StorageError
from lmchoice.runner.batches import Batch, Preparation
from lmchoice.runner.cells import Cell, ModelRef, Outcome
from lmchoice.runner.progress import Progress
from lmchoice.store.folder import RunFolder
from lmchoice.store.records import key_of

_KEPT_OPEN = 4  # tokenizers held between planning and computing; more are opened again


@dataclass(frozen=True)
class Machine:
    """How this machine runs a study. None of it can be set by a study file."""

    access: Access = field(default_factory=Access)
    free_weights: bool = False
    dry_run: bool = False
    quiet: bool = False


class DryRunError(Exception):
    """Ends a dry run where the work would begin."""

    def __init__(self, costs: dict[str, Cost]) -> None:
        self.costs = costs  # by served model


@dataclass
class _Work:
    """One model's share of a run."""

    ref: ModelRef
    places: list[int] = field(default_factory=list)  # of its cells among all
    outcomes: list[Outcome | None] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    parameters: int = 0

    @property
    def size(self) -> int:
        return self.parameters * sum(batch.tokens for batch in self.batches)


class Runner:
    def __init__(self, folder: RunFolder, precision: str, machine: Machine) -> None:
        self.folder = folder
        self.failures: dict[str, str] = {}  # the cause, by model
        self.machine = machine
        self.progress = Progress(machine.quiet)
        self._precision = precision
        self._services: set[str | None] = set()
        self._opened: dict[ModelRef, Backend] = {}

    def run(self, cells: Sequence[Cell]) -> list[Outcome | None]:
        """Each cell's outcome, or None where its model failed. Other models go on."""
        works = self._planned(cells)
        self.admit(self._costs(works))
        with self.progress.tracking(sum(work.size for work in works)):
            for work in works:
                with self.isolating(work.ref), self.progress.part(work.ref.name, work.size):
                    self._compute(work)

        outcomes = self._outcomes(works, len(cells))
        if not any(outcomes):
            raise self.nothing_ran()
        return outcomes

    def check(self, cells: Sequence[Cell]) -> tuple[dict[str, Cost], list[Outcome | None]]:
        """Plan cells without computing them, so that what cannot work fails now.

        Gives what each served model would cost, and the outcomes that are already stored.
        """
        works = self._planned(cells)
        return self._costs(works), self._outcomes(works, len(cells))

    def admit(self, costs: dict[str, Cost]) -> None:
        """The last gate before spending: a dry run ends here, as does a large job with no cap."""
        if self.machine.dry_run:
            raise DryRunError(costs)
        self.machine.access.meter.check_unasked(sum(cost.requests for cost in costs.values()))

    def nothing_ran(self) -> ModelError:
        kept = "\nWhat has arrived is kept, and the same command resumes." * bool(
            self.machine.access.meter.sent
        )
        return ModelError("no model could be run:\n" + "\n".join(self.failures.values()) + kept)

    def _outcomes(self, works: list[_Work], count: int) -> list[Outcome | None]:
        outcomes: list[Outcome | None] = [None] * count
        for work in works:
            for place, outcome in zip(work.places, work.outcomes, strict=False):
                if outcome and (
                    not work.batches or all(key in self.folder.records for key in outcome.records)
                ):
                    outcomes[place] = outcome
        return outcomes

    def open(self, ref: ModelRef) -> Backend:
        """The model without its weights."""
        if (model := self._opened.get(ref)) is None:
            access = replace(self.machine.access, revision=ref.revision, file_url=ref.base_url)
            if service_of(ref.name):
                access = replace(access, device="auto")
            else:
                access = replace(access, precision=self._precision, base_url=None)
            model = open_model(ref.name, access, embeds=ref.embeds)
            # Free memory varies, and a resumed run must not change precision with it.
            if (key := _precision_key(model)) and key in self.folder.records:
                model.resume_in(self.folder.records[key])  # type: ignore[attr-defined]
            if len(self._opened) < _KEPT_OPEN:
                self._opened[ref] = model
        return model

    def _planned(self, cells: Sequence[Cell]) -> list[_Work]:
        """All models are planned first, so that a gated one or an overlong prompt shows at once."""
        works: dict[ModelRef, _Work] = {}
        for place, cell in enumerate(cells):
            works.setdefault(cell.model, _Work(cell.model)).places.append(place)
        self._services |= {service_of(ref.name) for ref in works} - {None}
        if works and self.machine.access.base_url and len(self._services) != 1:
            raise InputError(
                "--base-url suits a study with one kind of served model; otherwise give each its "
                "address in the study file or the environment"
            )
        for work in (work for work in works.values() if work.ref.name not in self.failures):
            with self.isolating(work.ref):
                model = self.open(work.ref)
                prepared = Preparation(model, [cells[p] for p in work.places], self.folder.records)
                work.outcomes, work.batches = prepared.outcomes, prepared.batches
                work.parameters = model.parameters if work.batches else 0
        return list(works.values())

    def _costs(self, works: list[_Work]) -> dict[str, Cost]:
        costs: dict[str, Cost] = {}
        for work in (work for work in works if service_of(work.ref.name) and work.outcomes):
            name = work.ref.name
            costs[name] = sum((batch.cost for batch in work.batches), costs.get(name, Cost()))
        return costs

    def _compute(self, work: _Work) -> None:
        if not work.batches:
            return
        model, scratch = self.open(work.ref), self.folder.path / ".weights"
        try:
            if any(outcome and outcome.source != model.source for outcome in work.outcomes):
                raise ModelError(
                    f"{work.ref.name} or its precision changed during the run: run again"
                )
            chosen = {}
            if key := _precision_key(model):
                self.progress.say(f"{work.ref.name}: loading in {model.source.precision}")
                chosen = {key: model.source.precision} if self._precision == "auto" else {}
            model.load(scratch if self.machine.free_weights else None)
            self.progress.restart_clock()
            for batch in work.batches:
                for share, records in batch.compute(model):
                    self.folder.records.put(records | chosen)
                    self.progress.advance(share * work.parameters * batch.tokens)
        finally:
            model.unload()
            shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def isolating(self, ref: ModelRef) -> Iterator[None]:
        """An error in the block is that model's failure, and the run goes on."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, LmchoiceError) else repr(error)
            self.failures[ref.name] = cause if ref.name in cause else f"{ref.name}: {cause}"
            self.progress.say(f"failed: {self.failures[ref.name]}")
        if ref.name in self.failures:
            gc.collect()  # the traceback held the weights until now


def _precision_key(model: Backend) -> str | None:
    """Only a local model has a precision to choose."""
    identity = getattr(model, "identity", None)
    return None if identity is None else key_of("precision", identity)
