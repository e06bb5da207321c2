"""Where probability leaves the options."""

from dataclasses import dataclass
from typing import Any

from lmchoice.answers.contract import Tokens, Vocabulary
from lmchoice.answers.metrics import Floats

LEADERS = 12  # tokens examined at each position
SMALLEST = 0.005
KEPT = 6


@dataclass(frozen=True)
class Detour:
    """A reply's beginning that is no option's, or a token after a complete answer."""

    text: str
    probability: float
    after_answer: bool
    tokens: Tokens
    list_like: bool = False  # all that goes on from "1." as a list or a decimal would

    def to_dict(self) -> dict[str, Any]:
        told = {
            "text": self.text,
            "probability": self.probability,
            "after_answer": self.after_answer,
        }
        return told | ({"list_like": True} if self.list_like else {})


class Detours:
    """Masses have one entry for each setting."""

    def __init__(self) -> None:
        self._masses: dict[tuple[Tokens, bool, bool], Floats] = {}

    def note(self, before: Tokens | None, token: int, mass: Floats) -> None:
        """`before` is None after any complete answer, so that those are pooled."""
        key = (*(before or ()), token), before is None, False
        self._masses[key] = self._masses.get(key, 0) + mass

    def note_list(self, marker: Tokens, mass: Floats) -> None:
        self._masses[marker, False, True] = mass

    def largest(self, vocabulary: Vocabulary, setting: int) -> tuple[Detour, ...]:
        found = [(float(masses[setting]), *key) for key, masses in self._masses.items()]
        return tuple(
            Detour(vocabulary.decode(tokens), mass, after_answer, tokens, list_like)
            for mass, tokens, after_answer, list_like in sorted(found, key=lambda each: -each[0])[
                :KEPT
            ]
            if mass >= SMALLEST
        )
