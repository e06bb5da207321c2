"""Where probability leaves the options."""

from dataclasses import dataclass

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


class Detours:
    """Masses have one entry for each setting."""

    def __init__(self) -> None:
        self._masses: dict[tuple[Tokens, bool], Floats] = {}

    def note(self, before: Tokens | None, token: int, mass: Floats) -> None:
        """`before` is None after any complete answer, so that those are pooled."""
        key = (*(before or ()), token), before is None
        self._masses[key] = self._masses.get(key, 0) + mass

    def largest(self, vocabulary: Vocabulary, setting: int) -> tuple[Detour, ...]:
        found = [(float(masses[setting]), *key) for key, masses in self._masses.items()]
        return tuple(
            Detour(vocabulary.decode(tokens), mass, after_answer, tokens)
            for mass, tokens, after_answer in sorted(found, key=lambda each: -each[0])[:KEPT]
            if mass >= SMALLEST
        )
