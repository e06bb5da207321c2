"""A decision endpoint's cells as work: one request for each question."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import cast

from lmchoice.answers.contract import Backend, Decides
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Cost
from lmchoice.errors import InputError
from lmchoice.runner.batches import Batch, Part
from lmchoice.runner.cells import AskCell, Cell, CheckCell, Outcome
from lmchoice.runner.keys import decision_key
from lmchoice.store.records import Records


class DecisionPreparation:
    """Like `Preparation`, for a backend that writes no replies and has no tokens."""

    def __init__(self, backend: Backend, asked: Sequence[Cell], records: Records) -> None:
        self._backend, self._records = cast(Decides, backend), records
        self._missing: dict[str, Question] = {}
        self._tokens = 0
        self.outcomes = list(map(self._outcome, asked))
        cost = Cost(len(self._missing), self._tokens)
        batch = Batch(self._tokens, cost, partial(_decide, self._missing))
        self.batches = [batch] if self._missing else []

    def _outcome(self, cell: Cell) -> Outcome | None:
        source = self._backend.source
        if isinstance(cell, CheckCell):
            return None
        if not isinstance(cell, AskCell):
            raise InputError(
                f"{source.model} only chooses among options, so it writes no assessment and "
                "embeds no text (in a decision study, give `contexts: [risky]`)"
            )
        try:
            self._check(cell)
            posed = self._backend.posed(cell.question)
        except InputError as error:
            raise InputError(f"{cell.origin}: {error}" if cell.origin else str(error)) from None
        key = decision_key(source, posed, cell.question)
        if key not in self._missing and key not in self._records:
            self._missing[key] = cell.question
            self._tokens += len(posed.text.encode()) // 4
        kept = posed if cell.keeps_prompt else replace(posed, text="")
        return Outcome(source, kept, (key,) * len(cell.decodings))

    def _check(self, cell: AskCell) -> None:
        name, sampling = self._backend.source.model, cell.sampling
        if cell.search or sampling.samples or sampling.max_tokens:
            raise InputError(
                f"{name} writes no replies, so it takes no samples, limit on tokens or search"
            )
        for decoding in cell.decodings:
            if not self._backend.exact_for(decoding):
                raise InputError(
                    f"{name} gives its own probabilities, and cannot honour {decoding}: leave that "
                    "out (in a study, ask for temperature 1 alone)"
                )


def _decide(questions: dict[str, Question], backend: Backend) -> Iterator[Part]:
    keys = list(questions)
    for arrived in cast(Decides, backend).decisions(list(questions.values())):
        yield len(arrived) / len(keys), {keys[place]: asdict(each) for place, each in arrived}
