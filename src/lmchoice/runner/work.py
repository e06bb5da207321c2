"""One model's share of a run, planned a window of cells at a time so that memory stays flat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from lmchoice.answers.contract import Backend, ServedModel
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.replies import Cost
from lmchoice.errors import ModelError
from lmchoice.runner import first_replies
from lmchoice.runner.batches import Batch, Preparation
from lmchoice.runner.cells import AskCell, Cell, Outcome
from lmchoice.runner.decision_endpoints import DecisionPreparation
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
    _on_trial: set[int] = field(default_factory=set)  # those with all but one reply held back
    _exact: set[Decoding] = field(default_factory=set)  # the settings of its exact results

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
        """Once the batches are done: plan the replies that their results call for, if any."""
        later = self._judge_first_replies()
        outcomes = {p: each for p, each in zip(self.places, self.outcomes, strict=False) if each}
        if later := later or going_free(self.cells, outcomes, self.folder.records):
            self._direct = outcomes
            self._settings = {p: cast(AskCell, self.cells[p]).decodings for p in later}
            self.cells, self.places, self.outcomes = later, list(later), []
            self._first, self._later = [], []
            self.plan(model)
        return bool(later and self.count)

    def _judge_first_replies(self) -> dict[int, AskCell]:
        """Mark the outcomes that one reply bounds. Gives the cells that need the other replies."""
        if not self._on_trial:
            return {}
        tried = {
            place: outcome
            for place, outcome in zip(self.places, self.outcomes, strict=True)
            if outcome and place in self._on_trial
        }
        bounded, later = first_replies.judged(self.cells, tried, self.folder.records)
        self.outcomes = [bounded.get(p, o) for p, o in zip(self.places, self.outcomes, strict=True)]
        self._on_trial -= {*bounded, *later}
        return later

    def narrowed(self, model: Backend) -> Backend:
        """`model` as its batches need it: under some settings a server can list fewer tokens."""
        is_asked_for_logits = model.capabilities.served and self._exact
        return cast(ServedModel, model).narrowed(self._exact) if is_asked_for_logits else model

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
            if not outcome or place in self._on_trial:
                continue
            if not self.count or all(key in self.folder.records for key in outcome.records):
                yield place, self._joined(place, outcome) if self._direct else outcome
        for place, outcome in self._direct.items():
            if place not in self._settings and place not in self._on_trial:
                yield place, outcome

    def _joined(self, place: int, free: Outcome) -> Outcome:
        """With the exact results of the settings that stayed direct."""
        direct, gone = self._direct[place], cast(AskCell, self.cells[place]).decodings
        keys = dict(zip(self._settings[place], direct.keys, strict=True))
        keys |= zip(gone, free.keys, strict=True)
        ordered = tuple(keys[decoding] for decoding in self._settings[place])
        return replace(free, keys=ordered, replies=max(direct.replies, free.replies))

    def _prepared(self, model: Backend, window: list[int]) -> Preparation | DecisionPreparation:
        cells = [self.cells[place] for place in window]
        if model.capabilities.decides:
            return DecisionPreparation(model, cells, self.folder.records)
        for number, cell in enumerate(cells):
            if not self._direct and (first := first_replies.held_back(model, cell)):
                cells[number] = first
                self._on_trial.add(window[number])
        prepared = Preparation(model, cells, self.folder)
        for cell, outcome in zip(cells, prepared.outcomes, strict=True):
            if isinstance(cell, AskCell) and outcome:
                keys = zip(cell.decodings, outcome.keys, strict=True)
                self._exact.update(d for d, key in keys if key.startswith("exact"))
        return prepared
