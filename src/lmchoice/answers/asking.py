"""Putting a question to a backend in the best way that it allows."""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from lmchoice.answers.contract import Backend, Model, Rendered
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.from_replies import from_replies
from lmchoice.answers.plan import Plan, plan
from lmchoice.answers.question import Question
from lmchoice.answers.replies import DEFAULT_SAMPLES, Cost, Reply, Request, Sampling
from lmchoice.errors import InputError, ServiceError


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
    exact = tuple(d for d in distinct if sampling.samples is None and backend.exact_for(d))
    sampled = {d: sampling.requests(question, d, count) for d in distinct if d not in exact}
    previews = {d: (backend.preview(requests[0]), requests) for d, requests in sampled.items()}
    return Route(plan(cast(Model, backend), question) if exact else None, exact, previews)


def ask(
    backend: Backend,
    question: Question,
    decodings: Sequence[Decoding],
    sampling: Sampling | None = None,
) -> list[Distribution]:
    sampling = sampling or Sampling()
    way = route(backend, question, decodings, sampling)
    if meter := backend.meter:
        meter.check_unasked(planned := way.cost.requests)
        if meter.cap is not None and meter.sent + planned > meter.cap:
            raise InputError(
                f"this needs {planned:,} requests, and the cap leaves {meter.cap - meter.sent:,}"
            )
    found = {}
    if way.plan is not None:
        from lmchoice.answers.exact import score  # loads torch

        found = dict(
            zip(way.exact, score(cast(Model, backend), [way.plan], way.exact)[0], strict=True)
        )
    replies = iter(_all_replies(backend, way.requests))
    for decoding, (prompt, requests) in way.sampled.items():
        own = [next(replies) for _ in requests]
        found[decoding] = from_replies(
            question, decoding, backend.source, prompt, own, may_bound=sampling.samples is None
        )
    return [found[decoding] for decoding in decodings]


def _all_replies(backend: Backend, requests: list[Request]) -> list[Reply]:
    replies: dict[int, Reply] = {}
    try:
        for arrived in backend.replies(requests) if requests else ():
            replies.update(arrived)
    except (ServiceError, KeyboardInterrupt) as error:
        if not (replies and backend.meter):
            raise
        kept = _keep(requests, replies)
        if isinstance(error, ServiceError):
            raise ServiceError(f"{error}\n{kept}") from None
        print(kept, file=sys.stderr)
        raise
    return [replies[place] for place in range(len(requests))]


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
