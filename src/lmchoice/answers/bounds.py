"""Bounds on whole answers, from the top-k lists along sampled replies.

Each list splits the mass at one reply-so-far among its next tokens. Mass counts for an answer only
where the answer is seen to stop. All that the lists do not follow stays open to every answer that
it could still become, so a first token's probability is only ever a ceiling.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lmchoice.answers.events import LINE_STOP, spellings, stop_texts
from lmchoice.answers.metrics import Floats
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Reply, Step

_PLACEHOLDER = -9000.0  # servers write -9999 or -3.4e38 for "not known"
_CONTROL = re.compile(r"(<.+>|\[[A-Z/_]+\])?")  # a list shows these by name, or as nothing
_ROUNDING = 1e-3


@dataclass
class _Node:
    """The next token after one reply-so-far. Calls differ a little, so each takes its least."""

    tokens: dict[str, float] = field(default_factory=dict)
    alike: set[str] = field(default_factory=set)  # texts that several tokens share
    end: float | None = None
    below: dict[str, "_Node"] = field(default_factory=dict)

    def learn(self, step: Step, ends: bool) -> bool:
        """False if the list is not one of probabilities."""
        listed = [*step.listed, *([] if step.taken[0] in dict(step.listed) else [step.taken])]
        if not all(value <= _ROUNDING for _, value in (*listed, step.taken)):
            return False
        if ends and step.taken[1] > _PLACEHOLDER:
            self.end = min(math.exp(step.taken[1]), self.end or 1)
        found: dict[str, float] = {}
        for text, value in listed:
            if (
                value > _PLACEHOLDER
                and not _CONTROL.fullmatch(text)
                and not (ends and text == step.taken[0])
            ):
                if text in found:
                    self.alike.add(text)
                found[text] = found.get(text, 0) + math.exp(value)
        self.tokens |= {text: min(p, self.tokens.get(text, 1)) for text, p in found.items()}
        return sum(self.tokens.values()) + (self.end or 0) <= 1 + _ROUNDING


def bounds(question: Question, replies: Iterable[Reply]) -> tuple[Floats, Floats] | None:
    """The least and most that each option's joint probability can be; None without usable lists."""
    root = _merge(replies)
    if root is None:
        return None
    answers = sorted(
        (_bytes(text), index)
        for index, option in enumerate(question.options)
        for text in spellings(option)
    )
    owner = dict(answers)
    stops = tuple(
        _bytes(text) for rule in (question.stop or LINE_STOP) for text in stop_texts(rule)
    )
    lower, unsettled = np.zeros((2, len(question.options)))
    pending: list[tuple[str, float, _Node | None]] = [("", 1.0, root)]
    while pending:
        text, mass, node = pending.pop()
        if not (possible := _beginning_with(answers, text)):
            continue
        node = node or _Node()
        unsettled[possible] += mass * max(0, 1 - sum(node.tokens.values()) - (node.end or 0))
        if text in owner and "end" in (question.stop or LINE_STOP):
            lower[owner[text]] += mass * (node.end or 0)
        for token, p in node.tokens.items():
            if text in owner and token.startswith(stops):
                lower[owner[text]] += mass * p
            else:
                pending.append(
                    (text + token, mass * p, None if token in node.alike else node.below.get(token))
                )
    lower /= max(1, lower.sum())
    return lower, np.minimum(lower + unsettled, 1 - (lower.sum() - lower))


def _merge(replies: Iterable[Reply]) -> _Node | None:
    root = _Node()
    for reply in replies:
        node, written, text = root, "", _bytes(reply.text)
        for place, step in enumerate(reply.steps, 1):
            ends = (
                reply.finish == "stop"
                and place == len(reply.steps)
                and written.strip() == text.strip()
            )
            if not node.learn(step, ends and bool(_CONTROL.fullmatch(step.taken[0]))):
                return None
            written += step.taken[0]
            node = node.below.setdefault(step.taken[0], _Node())
        if reply.steps and not written.lstrip().startswith(text.strip()[:8]):
            return None  # the lists are of other text, such as hidden reasoning
    return root if root.tokens else None


def _beginning_with(answers: Sequence[tuple[str, int]], text: str) -> list[int]:
    first, last = (bisect_left(answers, (each,)) for each in (text, text + "\u0100"))
    return list({index for _, index in answers[first:last]})


def _bytes(text: str) -> str:
    return text.encode(errors="replace").decode("latin-1")
