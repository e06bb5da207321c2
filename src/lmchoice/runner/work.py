"""One model's share of a run, planned a window of cells at a time so that memory stays flat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from lmchoice.answers.contract import Backend
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.replies import Cost
from lmchoice.errors import ModelError
from lmchoice.runner.batches import Batch, Preparation
from lmchoice.runner.cells import AskCell, Cell, Outcome
from lmchoice.runner.free import going_free
from lmchoice.runner.models import ModelRef
from lmchoice.store.folder import RunFolder

WINDOW = 500


@dataclass
class Work:
    ref: ModelRef
    cells: Sequence[Cell] | Mapping[int, Cell]  # the whole run's; or by place, those gone free
    folder: RunFolder
    places: list[int] = field(default_factory=list)  # of its own cells among them
    outcomes: list[Outcome | None] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)
    count: int = 0  # of batches to compute
    parameters: int = 0
    size: int = 0  # the batches' tokens, times the parameters
    _first: list[Batch] = field(default_factory=list)
    _later: list[list[int]] = field(default_factory=list)  # windows to plan again in their turn
    _direct: dict[int, Outcome] = field(default_factory=dict)  # all, once some have gone free
    _settings: dict[int, tuple[Decoding, ...]] = field(default_factory=dict)  # theirs, before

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

    def go_free(self, model: Backend) -> bool:
        """Once the batches are done: plan the free replies that their results call for, if any."""
        outcomes = {p: each for p, each in zip(self.places, self.outcomes, strict=False) if each}
        if later := going_free(self.cells, outcomes, self.folder.records):
            self._direct = outcomes
            self._settings = {p: cast(AskCell, self.cells[p]).decodings for p in later}
            self.cells, self.places, self.outcomes = later, list(later), []
            self._first, self._later = [], []
            self.plan(model)
        return bool(later and self.count)

    def planned(self) -> Iterator[tuple[Cell, Outcome]]:
        pairs = zip(self.places, self.outcomes, strict=False)
        return ((self.cells[place], outcome) for place, outcome in pairs if outcome)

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
                yield place, self._joined(place, outcome) if self._direct else outcome
        yield from (pair for pair in self._direct.items() if pair[0] not in self._settings)

    def _joined(self, place: int, free: Outcome) -> Outcome:
        """With the exact results of the settings that stayed direct."""
        direct, gone = self._direct[place], cast(AskCell, self.cells[place]).decodings
        keys = dict(zip(self._settings[place], direct.keys, strict=True))
        keys |= zip(gone, free.keys, strict=True)
        ordered = tuple(keys[decoding] for decoding in self._settings[place])
        return replace(free, keys=ordered, replies=max(direct.replies, free.replies))

    def _prepared(self, model: Backend, window: list[int]) -> Preparation:
        return Preparation(model, [self.cells[place] for place in window], self.folder)
