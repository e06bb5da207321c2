"""Free replies as work for the runner, and as records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from lmchoice.answers.contract import Backend, Rendered, SamplingModel, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import LOW_MASS, Distribution
from lmchoice.answers.free.effort import Task
from lmchoice.answers.free.estimate import Scored, ScoredReply
from lmchoice.answers.from_replies import from_scored
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Reply
from lmchoice.runner.cells import AskCell, Cell, Outcome, by_question
from lmchoice.store.records import Records


def free_records(
    tasks: Mapping[str, Task], backend: Backend
) -> Iterator[tuple[float, dict[str, Any]]]:
    from lmchoice.answers.free.rounds import Rounds  # loads torch

    rounds = Rounds(cast(SamplingModel, backend), list(tasks.values()))
    yield from ((share, {}) for share in rounds.run())
    yield 0.0, dict(zip(tasks, map(_record, rounds.results()), strict=True))


def _record(by_budget: Sequence[Scored]) -> dict[str, Any]:
    last = by_budget[-1]
    return {
        "openings": None if last.openings is None else last.openings.tolist(),
        "cap": last.cap,
        "shares": [list(shares.items()) for shares in last.shares],
        "budgets": [
            {
                "budget": scored.budget,
                "replies": [
                    {"reply": vars(reply), "opening": opening, "places": places}
                    for reply, opening, places in scored.replies
                ],
            }
            for scored in by_budget
        ],
    }


def read_free(
    record: dict[str, Any], question: Question, decoding: Decoding, source: Source, prompt: Rendered
) -> Distribution:
    openings = None if record["openings"] is None else np.array(record["openings"])
    shares, found = list(map(dict, record["shares"])), []
    for part in record["budgets"]:
        replies = [
            ScoredReply(Reply.from_dict(each["reply"]), each["opening"], each["places"])
            for each in part["replies"]
        ]
        scored = Scored(replies, shares, openings, record["cap"], part["budget"])
        found.append(from_scored(question, decoding, source, prompt, scored))
    return replace(found[-1], smaller_budgets=tuple(found[:-1]))


def going_free(
    cells: Sequence[Cell] | Mapping[int, Cell], outcomes: Mapping[int, Outcome], records: Records
) -> dict[int, AskCell]:
    """Of cells whose reply is auto, those that opening with an option does not cover.

    Each is asked again, under the settings that need it. All orders of a question go together, by
    their mean. A question whose exact result is not stored yet is taken to go free.
    """
    later = {}
    for places in by_question({p: o.auto for p, o in outcomes.items() if o.auto is not None}):
        keys, auto = [outcomes[place].keys for place in places], outcomes[places[0]].auto
        assert auto is not None
        exact = [number for number, key in enumerate(keys[0]) if key.startswith("exact")]
        joints = {number: [_joint(records, own[number]) for own in keys] for number in exact}
        low = [number for number in exact if not _is_covered(joints[number][: auto.orders])]
        for showing, place in enumerate(places if low else ()):
            cell = cast(AskCell, cells[place])
            later[place] = replace(
                cell,
                question=replace(cell.question, reply="free"),
                decodings=tuple(cell.decodings[number] for number in low),
                openings={cell.decodings[number]: joints[number][showing] for number in low},
            )
    return later


def _joint(records: Records, key: str) -> list[float] | None:
    return records[key]["joint"] if key in records else None


def _is_covered(joints: list[list[float] | None]) -> bool:
    """Half is, however it was rounded."""
    return sum(sum(joint or ()) for joint in joints) / len(joints) >= LOW_MASS * (1 - 1e-6)
