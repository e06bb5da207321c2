"""The units of work in a study, their keys, and the batches that compute the missing ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from lmchoice.answers.contract import Model, Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.plan import Plan, plan
from lmchoice.answers.question import Question
from lmchoice.answers.tree import TreeBuilder
from lmchoice.store.records import Records, key_of

# Raise one of these when a change gives other numbers, so that old records are not taken for new.
_EXACT_METHOD = 1
_SAMPLING_METHOD = 1

_BATCH_TOKENS = 2_000  # seconds of work on a CPU, which is the most that a crash loses
_REPLIES_A_RECORD = 100


@dataclass(frozen=True)
class ModelRef:
    name: str
    revision: str | None = None


@dataclass(frozen=True)
class ExactCell:
    """Its records are one for each decoding: {"joint": [...], "tied": bool}."""

    model: ModelRef
    question: Question
    decodings: tuple[Decoding, ...]


@dataclass(frozen=True)
class SampleCell:
    """Real generations, just long enough for any option and its stop.

    Its records are lists of replies, {"tokens": [...], "text": ...}, with `count` or more in all.
    """

    model: ModelRef
    question: Question
    decoding: Decoding
    count: int
    seed: int


Cell = ExactCell | SampleCell


@dataclass(frozen=True)
class Outcome:
    """Where a cell's records are, and what was asked to get them."""

    source: Source
    plan: Plan
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Batch:
    """Work whose records are stored together, or not at all."""

    tokens: int  # roughly how many the model must read
    compute: Callable[[Model], dict[str, Any]]


def prepare(
    model: Model, cells: Sequence[Cell], records: Records
) -> tuple[list[Outcome], list[Batch]]:
    """Each cell's outcome, and batches for the records that are missing. Reads no weights."""
    outcomes = []
    for cell in cells:
        planned = plan(model, cell.question)
        if isinstance(cell, ExactCell):
            keys = _exact_keys(model.source, planned, cell)
        else:
            keys = _sample_keys(model.source, planned, cell)
        outcomes.append(Outcome(model.source, planned, keys))
    pairs = list(zip(cells, outcomes, strict=True))
    exact = [(cell, outcome) for cell, outcome in pairs if isinstance(cell, ExactCell)]
    sampled = [(cell, outcome) for cell, outcome in pairs if isinstance(cell, SampleCell)]
    return outcomes, [*_exact_batches(exact, records), *_sample_batches(sampled, records)]


def _arithmetic(source: Source, prompt: Rendered) -> dict[str, object]:
    """The model's name is left out: the same weights elsewhere give the same result."""
    return {**asdict(source), "model": None, "prompt": prompt.tokens}


def _setting(decoding: Decoding) -> object:
    if decoding.greedy:
        return "greedy"
    return [decoding.to_dict(), decoding.stack if decoding.filters else None]


def _exact_keys(source: Source, planned: Plan, cell: ExactCell) -> tuple[str, ...]:
    asked = key_of(
        "question",
        [_arithmetic(source, planned.prompt), list(planned.answers.items()), planned.stop_tokens],
    )
    return tuple(key_of("exact", [_EXACT_METHOD, asked, _setting(d)]) for d in cell.decodings)


def _sample_keys(source: Source, planned: Plan, cell: SampleCell) -> tuple[str, ...]:
    request = [_arithmetic(source, planned.prompt), _setting(cell.decoding), _reply_length(planned)]
    return tuple(
        key_of("replies", [_SAMPLING_METHOD, request, cell.seed, first])
        for first in range(0, cell.count, _REPLIES_A_RECORD)
    )


def _reply_length(planned: Plan) -> int:
    return max(map(len, planned.answers)) + 1


def _exact_batches(cells: list[tuple[ExactCell, Outcome]], records: Records) -> Iterator[Batch]:
    """Rounding depends on what shares a pass, so batches are cut without regard to what is done.

    A resumed run then gives the very digits of an unbroken one.
    """
    groups: dict[tuple[Decoding, ...], list[list[Outcome]]] = {}
    seen: set[tuple[str, ...]] = set()
    filled: dict[tuple[Decoding, ...], int] = {}
    for cell, outcome in cells:
        if outcome.keys in seen:
            continue
        seen.add(outcome.keys)
        size = _tokens(outcome.plan)
        if filled.get(cell.decodings, _BATCH_TOKENS) + size > _BATCH_TOKENS:
            groups.setdefault(cell.decodings, []).append([])
            filled[cell.decodings] = 0
        groups[cell.decodings][-1].append(outcome)
        filled[cell.decodings] += size
    for decodings, batches in groups.items():
        for batch in batches:
            if missing := [each for each in batch if not all(key in records for key in each.keys)]:
                size = sum(_tokens(each.plan) for each in missing)
                yield Batch(size, partial(_score, missing, decodings))


def _tokens(planned: Plan) -> int:
    answers = TreeBuilder()
    for tokens in planned.answers:
        answers.add(tokens)
    return len(planned.prompt.tokens) + len(answers)


def _score(
    outcomes: list[Outcome], decodings: tuple[Decoding, ...], model: Model
) -> dict[str, Any]:
    from lmchoice.answers.exact import score  # loads torch

    results = score(model, [each.plan for each in outcomes], decodings)
    return {
        key: {"joint": d.joint.tolist(), "tied": d.tied}
        for outcome, distributions in zip(outcomes, results, strict=True)
        for key, d in zip(outcome.keys, distributions, strict=True)
    }


def _sample_batches(cells: list[tuple[SampleCell, Outcome]], records: Records) -> Iterator[Batch]:
    wanted = {key: (cell, outcome) for cell, outcome in cells for key in outcome.keys}
    for key, (cell, outcome) in wanted.items():
        if key not in records:
            # A generated token costs a CPU about two read in a tree.
            size = 2 * _REPLIES_A_RECORD * _reply_length(outcome.plan)
            yield Batch(size, partial(_sample, key, outcome.plan, cell.decoding))


def _sample(key: str, planned: Plan, decoding: Decoding, model: Model) -> dict[str, Any]:
    seed = int(key[-15:], 16)  # so that no two records share their random numbers
    replies = model.generate(
        planned.prompt.tokens, decoding, _reply_length(planned), count=_REPLIES_A_RECORD, seed=seed
    )
    return {key: [{"tokens": each, "text": model.vocabulary.decode(each)} for each in replies]}
