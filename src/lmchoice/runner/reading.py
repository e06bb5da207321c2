"""An AskCell's results, back from the folder. Replies are parsed here, not when they are stored."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lmchoice.answers.averaging import averaged
from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.detours import Detour
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.from_replies import from_first_token, from_replies
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Reply
from lmchoice.runner.cells import FIRST, AskCell, Outcome, record_keys
from lmchoice.runner.free import read_free
from lmchoice.runner.searches import with_bounds
from lmchoice.store.records import Records


def exact_record(d: Distribution, whole: bool) -> dict[str, Any]:
    """Under the natural event it keeps what the model says instead, for the report to show."""
    record: dict[str, Any] = {"joint": d.joint.tolist(), "tied": d.tied}
    if whole or d.question.stop is None:
        record["detours"] = [vars(each) if whole else each.to_dict() for each in d.detours]
    return record


def index_entry(outcome: Outcome) -> dict[str, Any]:
    """What a manifest keeps of a cell, so that it can be read with no model."""
    return {
        "source": asdict(outcome.source),
        "prompt": outcome.prompt.text,
        "notes": outcome.prompt.notes,
        "keys": outcome.keys,
        "replies": outcome.replies,
    }


def read_averaged(
    records: Records,
    entries: Iterable[dict[str, Any]],
    question: Question,
    shown: Sequence[Question],
    decodings: Sequence[Decoding],
) -> list[Distribution]:
    """For each setting, the mean over a question's showings. `entries` has one for each."""
    by_showing = [
        read_cell(records, entry, showing, decodings, may_bound=False)
        for entry, showing in zip(entries, shown, strict=False)
    ]
    return [averaged(question, results) for results in zip(*by_showing, strict=True)]


def read_cell(
    records: Records,
    entry: dict[str, Any],
    question: Question,
    decodings: Sequence[Decoding],
    *,
    may_bound: bool = True,
) -> list[Distribution]:
    prompt = Rendered(entry["prompt"], (), question.prompt.raw, tuple(entry["notes"]))
    outcome = Outcome(Source(**entry["source"]), prompt, entry["keys"], entry["replies"])
    return _read(records, outcome, question, decodings, may_bound)


def read_outcome(
    records: Records, outcome: Outcome, cell: AskCell, *, may_bound: bool
) -> list[Distribution]:
    """Like `read_cell`, in the run that computed it. An open question gets the answers found."""
    question = cell.question
    if question.open:
        question = replace(question, options=tuple(records[outcome.keys[0]]["answers"]))
    return _read(records, outcome, question, cell.decodings, may_bound)


def _read(
    records: Records,
    outcome: Outcome,
    question: Question,
    decodings: Sequence[Decoding],
    may_bound: bool,
) -> list[Distribution]:
    source, prompt, found = outcome.source, outcome.prompt, []
    for key, decoding in zip(outcome.keys, decodings, strict=True):
        stored = records.get_many(record_keys(key, outcome.replies))
        if key.startswith("reply"):
            replies = list(map(Reply.from_dict, stored))
            d = from_replies(question, decoding, source, prompt, replies, may_bound=may_bound)
        elif key.startswith(FIRST):
            d = from_first_token(question, decoding, source, prompt, Reply.from_dict(stored[0]))
        elif key.startswith("decision"):
            served = replace(source, revision=stored[0]["served"])
            d = Distribution(
                question, np.array(stored[0]["joint"]), decoding, "exact", served, prompt
            )
        elif key.startswith("free"):
            d = read_free(stored[0], question, decoding, source, prompt)
        else:
            joint, tied = np.array(stored[0]["joint"]), stored[0]["tied"]
            detours = tuple(Detour(**{"tokens": (), **e}) for e in stored[0].get("detours", ()))
            d = Distribution(question, joint, decoding, "exact", source, prompt, tied, detours)
        found.append(with_bounds(d, stored[0]) if key.startswith("search") else d)
    return found
