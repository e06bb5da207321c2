"""The text that is being read, and what its sentences do: assert, suppose or quote."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from lmchoice.answers.reader.characters import plain
from lmchoice.answers.reader.names import Mention, Names

_WINDOW = 240  # characters; no rule looks further along a sentence, which keeps reading linear
_BOUNDARY = r"[.!?][\"”')*$]{0,3}\s|(?:\$\$|\\\])\s|[\n。]|</?[a-z_]{1,20}>|\|>"
_SENTENCE_END = re.compile(_BOUNDARY)
_MOVES_ON = re.compile(rf"{_BOUNDARY}| (?:because|since|which) ")
_LAST_SENTENCE_END = re.compile(rf".*(?:{_BOUNDARY})", re.DOTALL)
_WORD_START = re.compile(r"(?<=[\s,;])[^\s,;]")
_SUPPOSED = re.compile(
    r"\b(?:if|unless|whether|suppos(?:e|ing)|otherwise|maybe|perhaps|at first|initially"
    r"|for (?:example|instance)|in terms of|format"
    r"|(?:do not|don't) (?:think|believe)(?!.*\b(?:so|but|therefore)\b)"
    r"|according to (?:the )?(?:student|assistant|user|candidate|response|reference))\b"
)
_REPORTED = re.compile(
    r"\b(?:sa(?:id|ys)|wr(?:ote|ites)|(?:claim|state|conclude)[sd]|answered|replied)[:,][ *]*\Z"
)
# What may come before a clause that its writer asserts.
CLAUSE_START = re.compile(
    r"(?:\A|[,;:—–]|所以|因此|故"
    r"|\b(?:so|thus|hence|therefore|then|and|but|now|overall|donc|also(?= ist)|daher)\b,?"
    r"|\b(?:means|meaning|implies|(?:we|i) (?:can )?(?:see|find|get|conclude|know))(?: that)?\b)"
    r"[ \t*_#>(\-]{0,12}+"
    r"(?:(?:i (?:think|believe|feel|guess|would say|would argue)|i'd say|it seems)(?: that)? )?"
    r"[*_]{0,3}+"
)


class Rank(IntEnum):
    """How plainly a place gives the answer. The plainest kind in a reply decides it."""

    DOUBT = 0  # never an answer, but it unsettles another that came before: "Or maybe 8."
    STATEMENT = 1  # I pick B
    OPENING = 2
    SENTENCE = 3  # the answer is B
    HEADING = 4  # Answer: B
    FINAL = 5  # Final answer: B
    MARKUP = 6  # [[B]], a tag or a JSON key


class Claim(NamedTuple):
    """A place that gives an answer. `option` is None for one such as "A or B", or 4/5 of 10."""

    rank: Rank
    option: int | None
    start: int
    end: int


class Passage:
    """A reply without its thinking, or a part of one. It is `cut` if it was never finished."""

    def __init__(self, names: Names, text: str, cut: bool = False) -> None:
        self.names = names
        self.text = plain(text)
        self.lower = self.text.lower()
        self.cut = cut

    def mention(self, position: int) -> Mention | None:
        return self.names.at(self.text, self.lower, position)

    def mentions(self, start: int, end: int) -> Iterator[Mention]:
        """Each name that begins a word from `start` to `end`."""
        while word := _WORD_START.search(self.lower, start, end):
            mention = self.mention(word.start())
            start = mention.end if mention else word.end()
            if mention:
                yield mention

    def preceding(self, position: int) -> str:
        """The last few sentences up to `position`, in lower case."""
        return self.lower[max(0, position - _WINDOW) : position]

    def before(self, position: int) -> str:
        """The sentence up to `position`, in lower case."""
        start = max(0, position - _WINDOW)
        boundary = _LAST_SENTENCE_END.match(self.lower, start, position)
        return self.lower[boundary.end() if boundary else start : position]

    def after(self, position: int) -> str:
        """The sentence from `position` on, in lower case."""
        boundary = _SENTENCE_END.search(self.lower, position, position + _WINDOW)
        return self.lower[position : boundary.start() if boundary else position + _WINDOW]

    def in_first_sentence(self, position: int) -> bool:
        return len(self.before(position)) == position

    def in_last_sentence(self, position: int) -> bool:
        return position + len(self.after(position)) >= self._last_word_end

    def in_last_paragraph(self, position: int) -> bool:
        return position > self._last_line_break

    def is_settled(self, position: int) -> bool:
        """Whether enough follows `position` that a cut cannot have changed what ends there."""
        if not self.cut or len(self.lower) - position > _WINDOW:
            return True
        return bool(_MOVES_ON.search(self.lower, position))

    def is_asserted(self, position: int) -> bool:
        """False in a sentence that supposes, and in a quotation."""
        before = self.before(position)
        if _SUPPOSED.search(before) or _REPORTED.search(before):
            return False
        line = self.lower[max(1, position - _WINDOW) : position].rpartition("\n")[2]
        if line.startswith("> ") or line.count("“") > line.count("”"):
            return False
        quote = line.rfind('"')
        return quote < 0 or line[quote - 1 : quote] not in " (:"

    def begins_clause(self, position: int) -> bool:
        """Whether an asserted clause begins at `position`."""
        return position in self.clause_starts(position) and self.is_asserted(position)

    def clause_starts(self, position: int) -> list[int]:
        """Where clauses begin, in the sentence up to `position`."""
        before = self.before(position)
        start = position - len(before)
        return [start + lead.end() for lead in CLAUSE_START.finditer(before)]

    @cached_property
    def _last_line_break(self) -> int:
        return self.lower.rfind("\n", 0, self._last_word_end)

    @cached_property
    def _last_word_end(self) -> int:
        return len(self.lower.rstrip(" \t\r\n.!?。*_\"”')`"))
