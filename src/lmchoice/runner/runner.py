"""Computing a study's missing cells, one model at a time."""

from __future__ import annotations

import gc
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lmchoice.backends.opening import open_model
from lmchoice.errors import LmchoiceError, ModelError, StorageError
from lmchoice.runner.cells import Batch, Cell, ModelRef, Outcome, prepare
from lmchoice.runner.progress import Progress
from lmchoice.store.folder import RunFolder
from lmchoice.store.records import key_of

if TYPE_CHECKING:
    from lmchoice.backends.huggingface.model import HuggingFaceModel

_KEPT_OPEN = 4  # tokenizers held between planning and computing; more are opened again


@dataclass(frozen=True)
class Machine:
    """How this machine runs a study. None of it can be set by a study file."""

    device: str = "auto"
    trust_remote_code: bool = False
    free_weights: bool = False
    quiet: bool = False


@dataclass
class _Work:
    """One model's share of a run."""

    ref: ModelRef
    places: list[int] = field(default_factory=list)  # of its cells among all
    outcomes: list[Outcome] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    parameters: int = 0


class Runner:
    def __init__(self, folder: RunFolder, precision: str, machine: Machine) -> None:
        self.folder = folder
        self.failures: dict[str, str] = {}  # the cause, by model
        self._precision = precision
        self._machine = machine
        self._opened: dict[ModelRef, HuggingFaceModel] = {}
        self.progress = Progress(machine.quiet)

    def run(self, cells: Sequence[Cell]) -> list[Outcome | None]:
        """Each cell's outcome, or None where its model failed. Other models go on."""
        works: dict[ModelRef, _Work] = {}
        for place, cell in enumerate(cells):
            works.setdefault(cell.model, _Work(cell.model)).places.append(place)
        # All are planned first, so that a gated model or an overlong prompt shows at once.
        for work in works.values():
            with self._isolating(work.ref):
                self._plan(work, [cells[place] for place in work.places])

        total = sum(
            work.parameters * batch.tokens for work in works.values() for batch in work.batches
        )
        with self.progress.tracking(total):
            for work in works.values():
                with self._isolating(work.ref):
                    self._compute(work)

        outcomes: list[Outcome | None] = [None] * len(cells)
        for work in works.values():
            for place, outcome in zip(work.places, work.outcomes, strict=False):
                if not work.batches or all(key in self.folder.records for key in outcome.keys):
                    outcomes[place] = outcome
        if not any(outcomes):
            raise ModelError("no model could be run:\n" + "\n".join(self.failures.values()))
        return outcomes

    def open(self, ref: ModelRef) -> HuggingFaceModel:
        """The model without its weights."""
        if (model := self._opened.get(ref)) is None:
            model = open_model(
                ref.name,
                revision=ref.revision,
                device=self._machine.device,
                precision=self._precision,
                trust_remote_code=self._machine.trust_remote_code,
            )
            # Free memory varies, and a resumed run must not change precision with it.
            if (key := _precision_key(model)) in self.folder.records:
                model.resume_in(self.folder.records[key])
            if len(self._opened) < _KEPT_OPEN:
                self._opened[ref] = model
        return model

    def _plan(self, work: _Work, cells: list[Cell]) -> None:
        model = self.open(work.ref)
        work.outcomes, work.batches = prepare(model, cells, self.folder.records)
        work.parameters = model.parameters if work.batches else 0

    def _compute(self, work: _Work) -> None:
        if not work.batches:
            return
        model = self.open(work.ref)
        scratch = self.folder.path / ".weights"
        remaining = sum(batch.tokens for batch in work.batches)
        try:
            if model.source != work.outcomes[0].source:
                raise ModelError(f"{model.name} or its precision changed during the run: run again")
            self.progress.say(f"{model.name}: loading in {model.source.precision}")
            model.load(download_to=scratch if self._machine.free_weights else None)
            chosen = (
                {_precision_key(model): model.source.precision} if self._precision == "auto" else {}
            )
            for batch in work.batches:
                with self.progress.step(model.name, work.parameters * batch.tokens):
                    self.folder.records.put(batch.compute(model) | chosen)
                remaining -= batch.tokens
        finally:
            self.progress.drop(work.parameters * remaining)
            model.unload()
            shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def _isolating(self, ref: ModelRef) -> Iterator[None]:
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


def _precision_key(model: HuggingFaceModel) -> str:
    return key_of("precision", [model.checkpoint.revision, model.device.type])
