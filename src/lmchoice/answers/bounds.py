"""Bounds on whole answers, from the top-k lists along sampled replies.

Each list splits the mass at one reply-so-far among its next tokens. Mass counts for an answer only
where the answer is seen to stop. All that the lists do not follow stays open to every answer that
it could still become, so a first token's probability is only ever a ceiling.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from lmchoice.answers.events import spellings, stop_texts
from lmchoice.answers.metrics import Floats
from lmchoice.answers.opening import Opening, names_of, span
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


class Rule(Protocol):
    """An event, as it bears on a reply so far."""

    def possible(self, text: bytes) -> list[int]:
        """The options that it could still give."""

    def ended(self, text: bytes) -> int | None:
        """The option that it gives if it ends here."""

    def closed(self, text: bytes, piece: bytes) -> int | None:
        """The option that it gives once `piece` is added, whatever follows."""


def bounds(
    question: Question, replies: Iterable[Reply], rule: Rule | None = None
) -> tuple[Floats, Floats] | None:
    """The least and most that each option's joint probability can be; None without usable lists.

    They are for the question's own event, unless a `rule` gives another.
    """
    root = _merge(replies)
    if root is None:
        return None
    if rule is None:
        rule = _Natural(question) if question.stop is None else _Strict(question, question.stop)
    lower, unsettled = np.zeros((2, len(question.options)))
    pending: list[tuple[bytes, float, _Node | None]] = [(b"", 1.0, root)]
    while pending:
        text, mass, node = pending.pop()
        if not (possible := rule.possible(text)):
            continue
        node = node or _Node()
        unsettled[possible] += mass * max(0, 1 - sum(node.tokens.values()) - (node.end or 0))
        if (option := rule.ended(text)) is not None:
            lower[option] += mass * (node.end or 0)
        for token, p in node.tokens.items():
            if (option := rule.closed(text, piece := token.encode("latin-1"))) is not None:
                lower[option] += mass * p
            else:
                below = None if token in node.alike else node.below.get(token)
                pending.append((text + piece, mass * p, below))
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


class _Strict:
    def __init__(self, question: Question, stop: Sequence[str]) -> None:
        names = names_of(question.options, question.aliases)
        self._owners = {text.encode(): i for name, i in names.items() for text in spellings(name)}
        self._ordered = sorted(self._owners)
        self._stops = tuple(text.encode() for rule in stop for text in stop_texts(rule))
        self._at_end = "end" in stop

    def possible(self, text: bytes) -> list[int]:
        return _beginning_with(self._ordered, self._owners, text)

    def ended(self, text: bytes) -> int | None:
        return self._owners.get(text) if self._at_end else None

    def closed(self, text: bytes, piece: bytes) -> int | None:
        return self._owners.get(text) if piece.startswith(self._stops) else None


class _Natural:
    def __init__(self, question: Question) -> None:
        self._opening = Opening.of(question)

    def possible(self, text: bytes) -> list[int]:
        opening = self._opening
        if opening.decide(text, final=False)[1]:
            return []
        return _beginning_with(opening.ordered, opening.owners, opening.stem(text))

    def ended(self, text: bytes) -> int | None:
        found, _ = self._opening.decide(text, final=True)
        return None if found is None else found.option

    def closed(self, text: bytes, piece: bytes) -> int | None:
        found, settled = self._opening.decide(text + piece, final=False)
        return found.option if found and settled else None


def _beginning_with(ordered: Sequence[bytes], owners: dict[bytes, int], text: bytes) -> list[int]:
    return list({owners[answer] for answer in ordered[slice(*span(ordered, text))]})


def _bytes(text: str) -> str:
    return text.encode(errors="replace").decode("latin-1")
