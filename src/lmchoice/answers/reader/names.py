"""Which option stands at a place in a reply, whatever its dress. Nothing here judges the place."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from lmchoice.answers.question import Question
from lmchoice.answers.reader.characters import plain
from lmchoice.answers.reader.numerals import NUMERAL, WORDS, number_at

UNSPACED = "\u0e00-\u0e7f\u2e80-\ua4cf\uac00-\ud7af"  # scripts in which a word may run straight on
EMOJI = "✅✓✔👉👍👎🎲🎉➡→\ufe0f\u20e3😀-😏🙂"
CONTESTANTS = "assistant|response|output|model|candidate|summary|essay|story|system|text|solution"

_WORD = rf"[^\W_{UNSPACED}]++"
_TOKEN = re.compile(rf"{_WORD}|\S")
# "Strongly agree" is also "**strongly**  agree", "strongly_agree" and "strongly-agree".
_NEXT_TOKEN = re.compile(
    rf"(?:[ \t*_]{{0,8}}+|(?<=[^\W\d]{{2}})-(?=[^\W\d]))({_WORD}|[^\s-])|( ?-)"
)
_OPENER = re.compile(
    rf"[ \t]{{1,40}}+|[*_`$#]{{1,6}}+|[\"'“„«「【(\[{{{EMOJI}]|\\[(\[]|<(?:b|strong|em)>"
    r"|\\(?:boxed|text|textbf|mathbf|mathrm) ?\{"
    rf"|(?P<noun>(?:{CONTESTANTS}|option|choice|answer|letter|number|lottery|alternative)"
    r"(?:_|\b(?=[ *(]))|选项)"
    r"|(?P<article>(?:an?|the|la|el) (?:(?:clear|definite|resounding|solid) )?)"
)
_CLOSERS = re.compile(r"(?:[*_`$\"”“»」】)\]}]|'(?![a-z])|\\[)\]]|</(?:b|strong|em)>){0,12}+")
_MAX_OPENERS = 12
_ROOT = 0


class Mention(NamedTuple):
    options: tuple[int, ...]  # several for twins, and none for a number that is not an option
    start: int
    end: int
    after: int  # past its closing dress
    number: bool
    noun: bool  # it is called "Option B" or "Assistant B"


class Names:
    """The options, their aliases, and what they stand for if they are labels."""

    def __init__(self, question: Question) -> None:
        self.labelled = bool(question.meanings)
        self.count = len(question.options)
        self.letters = all(len(option) == 1 and option.isalpha() for option in question.options)
        self.capitals = self.letters and all(option.isupper() for option in question.options)
        self._numbers: dict[Decimal, list[int]] = {}
        self._words = Trie()
        self.meanings = Trie()
        own = [(alias, index) for index, names in enumerate(question.aliases) for alias in names]
        for name, index in *zip(question.options, range(self.count), strict=True), *own:
            if NUMERAL.fullmatch(name := plain(name)):
                self._numbers.setdefault(Decimal(name), []).append(index)
            else:
                self._words.add(name, index)
        for index, meaning in enumerate(question.meanings):
            self.meanings.add(plain(meaning), index)
        self.top = max(self._numbers, default=None)
        self.signed = min(self._numbers, default=0) < 0

    def at(self, text: str, lower: str, position: int) -> Mention | None:
        """The longest name at `position`. `text` is plain, and `lower` is it in lower case."""
        longest, noun = None, False
        for _ in range(_MAX_OPENERS):
            options, end, number = self._name(text, lower, position)
            if end > (longest.end if longest else position):
                longest = Mention(options, position, end, closed(lower, end), number, noun)
            opener = _OPENER.match(lower, position)
            if opener is None or (opener["article"] and longest and text[position].isupper()):
                break
            position, noun = opener.end(), noun or bool(opener["noun"])
        return longest

    def _name(self, text: str, lower: str, position: int) -> tuple[tuple[int, ...], int, bool]:
        options, end = self._words.longest(text, lower, position)
        is_number = False
        if self._numbers and (number := number_at(lower, position)) and number[1] > end:
            value, end = number
            options, is_number = tuple(dict.fromkeys(self._numbers.get(value, ()))), True
            if lower.endswith(".000", 0, end) and value * 1000 in self._numbers:
                options = ()  # much of the world writes a thousand like that
        if self.labelled:
            meant, meaning_end = self.meanings.longest(text, lower, position)
            if meaning_end > end:
                return meant, meaning_end, False
        return options, end, is_number

    def may_name_another(self, lower: str, option: int | None) -> bool:
        """False only if no option but `option` is named anywhere in `lower`."""
        for token in set(_TOKEN.findall(lower)):
            if self._numbers and (token[0].isdigit() or token in WORDS):
                return True
            if self._words.begins_another(token, option):
                return True
            if self.labelled and self.meanings.begins_another(token, option):
                return True
        return False


class Trie:
    """Names by their words, so that the cost of a look-up does not grow with their number."""

    def __init__(self) -> None:
        self._edges: dict[tuple[int, str], int] = {}
        self._names: dict[int, list[tuple[str, int]]] = {}
        self._first: dict[str, int | None] = {}  # the one option that begins with a token, if one

    def add(self, name: str, option: int) -> None:
        name = name.strip()
        bare = name.rstrip(".!?。") or name
        for form in {bare, unicodedata.normalize("NFC", bare), unicodedata.normalize("NFD", bare)}:
            node = _ROOT
            for token, _ in _tokens(form.lower(), 0):
                if node == _ROOT and self._first.setdefault(token, option) != option:
                    self._first[token] = None
                node = self._edges.setdefault((node, token), len(self._edges) + 1)
            self._names.setdefault(node, []).append((name, option))

    def begins_another(self, token: str, option: int | None) -> bool:
        return self._first.get(token, option) != option

    def longest(self, text: str, lower: str, position: int) -> tuple[tuple[int, ...], int]:
        """The options of the longest name at `position`, and its end; or none, and `position`."""
        node, names, end = _ROOT, None, position
        for token, token_end in _tokens(lower, position) if self._edges else ():
            if (node := self._edges.get((node, token), _ROOT)) == _ROOT:
                break
            if node in self._names:
                names, end = self._names[node], token_end
        if names is None:
            return (), position
        if len(names) > 1:  # they differ only by case or spacing, or are twins
            names = [pair for pair in names if text.startswith(pair[0], position)] or names
        return _distinct(option for _, option in names), end


def closed(lower: str, position: int) -> int:
    """Where any closing dress at `position` ends."""
    closers = _CLOSERS.match(lower, position)
    return closers.end() if closers else position


def _tokens(lower: str, position: int) -> Iterator[tuple[str, int]]:
    """Each word or mark from `position` to the end of the line, and where it ends."""
    token = _TOKEN.match(lower, position)
    while token:
        yield token[token.lastindex or 0].lstrip(), token.end()
        token = _NEXT_TOKEN.match(lower, token.end())


def _distinct(options: Iterable[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(options))
