"""The best way in which a backend can answer a question."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from lmchoice.answers.contract import Backend, Model, Rendered, ServedModel
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.plan import Plan, plan
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Request, Sampling
from lmchoice.errors import InputError

MAX_SEARCHED_RESULTS = 5_000_000


@dataclass(frozen=True)
class Route:
    """How each setting will be answered. Making one is free, and refuses what cannot work."""

    plan: Plan | None
    exact: tuple[Decoding, ...]
    estimated: dict[Decoding, Rendered]
    sampled: dict[Decoding, tuple[Rendered, list[Request]]]


def route(
    backend: Backend,
    question: Question,
    decodings: Sequence[Decoding],
    sampling: Sampling,
    count: int,
) -> Route:
    """`count` replies are taken where neither an exact result nor an estimate can be had."""
    is_free = question.answers_late or question.reply == "free"
    may_score = sampling.samples is None and not (is_free and backend.capabilities.served)
    scored = tuple(d for d in dict.fromkeys(decodings) if may_score and backend.exact_for(d))
    count = sampling.to_count(count)
    sampled = {d: sampling.requests(question, d, count) for d in decodings if d not in scored}
    if sampled and len(sampling.think_budgets) > 1:
        raise InputError(
            "a curve over budgets cuts each trace short, which needs a local model and no count of "
            "samples: give one budget"
        )
    previews = {d: (backend.preview(requests[0]), requests) for d, requests in sampled.items()}
    for shown, requests in (pair for pair in previews.values() if pair[0].unasked_thinking):
        requests[:] = [replace(each, think_budget=shown.unasked_thinking) for each in requests]
    if is_free:
        estimated = {d: backend.preview(sampling.requests(question, d, 1)[0]) for d in scored}
        return Route(None, (), estimated, previews)
    planned = plan(cast(Model, backend), question) if scored else None
    if planned and backend.capabilities.served:
        requests_taken = cast(ServedModel, backend).requests_for(planned.event, scored)
        planned = replace(planned, requests=requests_taken)
    return Route(planned, scored, {}, previews)


def check_search(backend: Backend, question: Question, settings: int, sampling: Sampling) -> None:
    if not backend.capabilities.can_search:
        raise InputError(
            "an open question or a tolerance needs a local model: a search reads the whole "
            "vocabulary after thousands of unfinished replies"
        )
    if sampling.samples is not None or question.extract is not None:
        raise InputError(
            "an open question or a tolerance is searched, so it takes no samples, and has no "
            "replies to extract from"
        )
    if question.prompt.think or question.prompt.cue or question.reply in ("auto", "free"):
        raise InputError(
            "an open question or a tolerance searches the start of the reply, so it takes no free "
            "reply, no cue and no thinking"
        )
    if (size := len(question.options) * settings) > MAX_SEARCHED_RESULTS:
        raise InputError(
            f"the options and settings make {size:,} results; the limit is {MAX_SEARCHED_RESULTS:,}"
        )
