"""Putting a question to a backend in the best way that it allows."""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import cast

from lmchoice.answers.averaging import averaged
from lmchoice.answers.contract import Backend, Model, Rendered, capabilities_of
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.from_replies import from_replies
from lmchoice.answers.orders import shown_questions
from lmchoice.answers.plan import Plan, plan
from lmchoice.answers.question import Question, Search
from lmchoice.answers.reader import check_extract
from lmchoice.answers.replies import DEFAULT_SAMPLES, Cost, Reply, Request, Sampling
from lmchoice.errors import InputError, LmchoiceError

MAX_REPLIES = 30_000_000
MAX_SEARCHED_RESULTS = 5_000_000


@dataclass(frozen=True)
class Route:
    """How each setting will be answered. Making one is free, and refuses what cannot work."""

    plan: Plan | None
    exact: tuple[Decoding, ...]
    sampled: dict[Decoding, tuple[Rendered, list[Request]]]

    @property
    def requests(self) -> list[Request]:
        return [request for _, requests in self.sampled.values() for request in requests]

    @property
    def cost(self) -> Cost:
        """If the backend is a server."""
        return Cost.of(self.requests) + (self.plan.cost if self.plan else Cost())


def route(
    backend: Backend,
    question: Question,
    decodings: Sequence[Decoding],
    sampling: Sampling,
    count: int = DEFAULT_SAMPLES,
) -> Route:
    """`count` replies are taken where no exact result can be had."""
    distinct = dict.fromkeys(decodings)
    counted = sampling.samples is not None or question.extract is not None
    exact = tuple(d for d in distinct if not counted and backend.exact_for(d))
    sampled = {d: sampling.requests(question, d, count) for d in distinct if d not in exact}
    previews = {d: (backend.preview(requests[0]), requests) for d, requests in sampled.items()}
    for shown, requests in (pair for pair in previews.values() if pair[0].unasked_thinking):
        requests[:] = [replace(each, think_budget=shown.unasked_thinking) for each in requests]
    return Route(plan(cast(Model, backend), question) if exact else None, exact, previews)


def cost(
    backend: Backend,
    question: Question,
    decodings: Sequence[Decoding],
    sampling: Sampling,
    search: Search | None = None,
) -> Cost:
    """What `ask` would send to a server."""
    check_extract(question.extract)
    if search is not None:
        check_search(backend, question, len(decodings), sampling)
        return Cost()
    costs = [route(backend, each, decodings, sampling).cost for each in shown_questions(question)]
    return sum(costs, Cost()) if capabilities_of(backend).served else Cost()


def ask(
    backend: Backend,
    question: Question,
    decodings: Sequence[Decoding],
    sampling: Sampling | None = None,
    search: Search | None = None,
) -> list[Distribution]:
    """A result for each setting: by option, and averaged over any orders."""
    check_extract(question.extract)
    sampling, shown = sampling or Sampling(), shown_questions(question)
    if search is None:
        results = _ask_all(backend, shown, decodings, sampling)
    else:
        results = _search_all(backend, shown, decodings, sampling, search)
    return [averaged(question, each) for each in zip(*results, strict=True)]


def _ask_all(
    backend: Backend, questions: list[Question], decodings: Sequence[Decoding], sampling: Sampling
) -> list[list[Distribution]]:
    if len(questions) * len(decodings) * (sampling.samples or 1) > MAX_REPLIES:
        raise InputError(f"this takes too many replies; the limit is {MAX_REPLIES:,} in all")
    routes = [route(backend, question, decodings, sampling) for question in questions]
    if meter := backend.meter:
        total = sum((way.cost for way in routes), Cost())
        meter.check_unasked(total.requests)
        planned = total.requests - total.estimated_requests
        if meter.cap is not None and meter.sent + planned > meter.cap:
            raise InputError(
                f"this needs {planned:,} requests, and the cap leaves {meter.cap - meter.sent:,}"
            )
    found: list[dict[Decoding, Distribution]] = [{} for _ in routes]
    if exact := routes[0].exact:
        from lmchoice.answers.exact import score  # loads torch

        scored = score(cast(Model, backend), [way.plan for way in routes if way.plan], exact)
        found = [dict(zip(exact, each, strict=True)) for each in scored]
    requests = [request for way in routes for request in way.requests]
    may_bound = sampling.samples is None and len(routes) == 1  # orders must be of one kind
    with _keeping(backend, requests) as arrived:
        for batch in backend.replies(requests) if requests else ():
            arrived.update(batch)
        replies = (arrived[place] for place in range(len(requests)))
        for question, way, results in zip(questions, routes, found, strict=True):
            for decoding, (prompt, wanted) in way.sampled.items():
                own = [next(replies) for _ in wanted]
                results[decoding] = from_replies(
                    question, decoding, backend.source, prompt, own, may_bound=may_bound
                )
    return [[results[decoding] for decoding in decodings] for results in found]


def _search_all(
    backend: Backend,
    questions: list[Question],
    decodings: Sequence[Decoding],
    sampling: Sampling,
    limits: Search,
) -> list[list[Distribution]]:
    check_search(backend, questions[0], len(decodings), sampling)
    from lmchoice.answers.search import SearchPlan, search  # loads torch

    model = cast(Model, backend)
    return [
        search(model, SearchPlan.of(model, question, sampling.max_tokens), decodings, limits)
        for question in questions
    ]


def check_search(backend: Backend, question: Question, settings: int, sampling: Sampling) -> None:
    if not capabilities_of(backend).can_search:
        raise InputError(
            "an open question or a tolerance needs a local model: a search reads the whole "
            "vocabulary after thousands of unfinished replies"
        )
    if sampling.samples is not None or question.extract is not None:
        raise InputError(
            "an open question or a tolerance is searched, so it takes no samples, and has no "
            "replies to extract from"
        )
    if (size := len(question.options) * settings) > MAX_SEARCHED_RESULTS:
        raise InputError(
            f"the options and settings make {size:,} results; the limit is {MAX_SEARCHED_RESULTS:,}"
        )


@contextmanager
def _keeping(backend: Backend, requests: list[Request]) -> Iterator[dict[int, Reply]]:
    """A place for the replies, which are saved if getting or reading them fails."""
    replies: dict[int, Reply] = {}
    try:
        yield replies
    except (LmchoiceError, KeyboardInterrupt) as error:
        if not (replies and capabilities_of(backend).served):
            raise
        kept = _keep(requests, replies)
        if isinstance(error, LmchoiceError):
            raise type(error)(f"{error}\n{kept}") from None
        print(kept, file=sys.stderr)
        raise


def _keep(requests: list[Request], replies: dict[int, Reply]) -> str:
    """Save replies that may have been paid for, and say where."""
    with tempfile.NamedTemporaryFile(
        "w", prefix="lmchoice-", suffix=".jsonl", delete=False
    ) as file:
        for place, reply in sorted(replies.items()):
            row = {
                "decoding": str(requests[place].decoding),
                "reply": reply.text,
                "finish": reply.finish,
            }
            print(json.dumps(row), file=file)
    return (
        f"The {len(replies):,} replies that did arrive are in {file.name}, which `lmchoice "
        "tally` reads."
    )
