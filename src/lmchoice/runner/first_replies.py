"""Buying one reply of a question first, and the others only if its top-k lists do not bound it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from lmchoice.answers import first_token
from lmchoice.answers.contract import Backend
from lmchoice.answers.replies import Reply
from lmchoice.runner.cells import FIRST, AskCell, Cell, Outcome, by_question, record_keys
from lmchoice.store.records import Records


def held_back(model: Backend, cell: Cell) -> AskCell | None:
    """`cell` with only its first reply, if that might be enough. A sweep stays of one kind."""
    if not (model.capabilities.lists_tokens and isinstance(cell, AskCell)):
        return None
    sampling, [decoding, *others] = cell.sampling, cell.decodings
    is_counted = (sampling.samples, sampling.margin, sampling.max_replies) != (None, None, None)
    if others or is_counted or cell.search:
        return None
    if not (decoding.is_prior and first_token.suits(cell.question)) or model.exact_for(decoding):
        return None
    return replace(cell, sampling=replace(sampling, first_only=True))


def judged(
    cells: Sequence[Cell] | Mapping[int, Cell], outcomes: Mapping[int, Outcome], records: Records
) -> tuple[dict[int, Outcome], dict[int, AskCell]]:
    """Of cells that were held back: the outcomes of those that are bounded, and those that go on.

    All orders of a question go together. One whose first replies have not all come is in neither.
    """
    asked = {place: cast(AskCell, cells[place]) for place in outcomes}
    bounded, later = dict[int, Outcome](), dict[int, AskCell]()
    for places in by_question({place: cell.showing for place, cell in asked.items()}):
        verdicts = [_settles(asked[place], outcomes[place], records) for place in places]
        if False in verdicts:
            later |= {place: asked[place] for place in places}
        elif all(verdicts):
            for place in places:
                bounded[place] = replace(outcomes[place], keys=(FIRST + outcomes[place].keys[0],))
    return bounded, later


def _settles(cell: AskCell, outcome: Outcome, records: Records) -> bool | None:
    """Replies that are already bought are used, so a stored result stays as it was."""
    first, second = record_keys(outcome.keys[0], 2)
    if second in records:
        return False
    if first not in records:
        return None
    return first_token.settles(cell.question, Reply.from_dict(records[first]))
