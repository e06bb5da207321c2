"""One model's share of a run, planned a window of cells at a time so that memory stays flat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lmchoice.answers.contract import Backend
from lmchoice.answers.replies import Cost
from lmchoice.errors import ModelError
from lmchoice.runner.batches import Batch, Preparation
from lmchoice.runner.cells import Cell, Outcome
from lmchoice.runner.models import ModelRef
from lmchoice.store.folder import RunFolder

WINDOW = 500


@dataclass
class Work:
    ref: ModelRef
    cells: Sequence[Cell]  # the whole run's
    folder: RunFolder
    places: list[int] = field(default_factory=list)  # of its own cells among them
    outcomes: list[Outcome | None] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    count: int = 0  # of batches to compute
    parameters: int = 0
    size: int = 0  # the batches' tokens, times the parameters
    _first: list[Batch] = field(default_factory=list)
    _later: list[list[int]] = field(default_factory=list)  # windows to plan again in their turn

    def plan(self, model: Backend) -> None:
        """Reads no weights and spends nothing. If any cell is refused, there is no work."""
        windows = [self.places[i : i + WINDOW] for i in range(0, len(self.places), WINDOW)]
        outcomes, cost, count, tokens = [], Cost(), 0, 0
        for window in windows:
            prepared = self._prepared(model, window)
            outcomes += prepared.outcomes
            cost = sum((batch.cost for batch in prepared.batches), cost)
            count += len(prepared.batches)
            tokens += sum(batch.tokens for batch in prepared.batches)
            if len(windows) == 1:
                self._first = prepared.batches
            elif prepared.batches:
                self._later.append(window)
            del prepared
        self.outcomes, self.cost, self.count = outcomes, cost, count
        self.parameters = model.parameters if count else 0
        self.size = tokens * self.parameters

    def batches(self, model: Backend) -> Iterator[Batch]:
        if any(outcome and outcome.source != model.source for outcome in self.outcomes):
            raise ModelError(f"{self.ref.label} or its precision changed during the run: run again")
        yield from self._first
        for window in self._later:
            yield from self._prepared(model, window).batches

    def finished(self) -> Iterator[tuple[int, Outcome]]:
        """The cells whose records are all stored, by place."""
        for place, outcome in zip(self.places, self.outcomes, strict=False):
            if outcome and (
                not self.count or all(key in self.folder.records for key in outcome.records)
            ):
                yield place, outcome

    def _prepared(self, model: Backend, window: list[int]) -> Preparation:
        return Preparation(model, [self.cells[place] for place in window], self.folder)
