"""The one reader of replies. It is lenient about dress, and never guesses between candidates."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

from lmchoice.answers.events import stop_texts
from lmchoice.answers.question import Question
from lmchoice.answers.reader.extract import Extractor, check_extract
from lmchoice.answers.reader.thoughts import answer_region, without_thoughts
from lmchoice.answers.replies import Finish

__all__ = ["MISSES", "Miss", "Reader", "Reading", "check_extract", "without_thoughts"]

Miss = Literal["unparsed", "refused", "empty", "truncated"]
MISSES: tuple[Miss, ...] = ("unparsed", "refused", "empty", "truncated")

_DRESS = " \t\r\n*_`'\"“”‘’«»()[]{}<>$.,:;!。"
_NUMBER = re.compile(
    r"(?<![A-Za-z\d.])(?<![A-Za-z]-)(?<![A-Za-z\d]_)"
    r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![^\s*(])(?=\.\d))(?:\.\d+)*(?![A-Za-z\d]|\.\d)"
)
_NUMBER_WORDS = "two three four five six seven eight nine ten eleven twelve"
_WORDS = {word: value for value, word in enumerate(_NUMBER_WORDS.split(), 2)}
# An answer ends its clause. "I have no idea" does not answer "no", nor "2 thoughts" 2.
_STANDS = re.compile(
    r"[ \t]*(?:\Z|[\r\n*_`'\"”’»)\]}<$.,:;!(。、，！—–]|- )"
    r"| (?:is|it is|because|since|as|was|seems|looks)\b",
    re.IGNORECASE,
)
_DENIED = re.compile(
    r"\b(?:not|never|cannot|\w+n['’]t|except|than|unlike|besides)(?: [\w']+){0,2}[ *\"'`]*\Z",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\bI(?:['’]m| am) (?:sorry|unable|not able)|\bI (?:can['’]t|cannot|won['’]t|apologi[sz]e)",
    re.IGNORECASE,
)
_ARTICLE = re.compile(r"(?:a|A|I)(?: (?!(?:is|or|and|because)\b)[a-z]|['’][a-z])")


class Reading(NamedTuple):
    answer: int | Miss  # the index of an option, or why there is none
    span: tuple[int, int] | None = None  # where the answer stands in the reply, in characters


class Reader:
    """Reads the replies to one plain question: its options are what the model is to write."""

    def __init__(self, question: Question) -> None:
        forced = question.prompt.forces_position
        rules = (rule for rule in question.stop or () if rule != "newline" or forced)
        stops = [text for rule in rules for text in stop_texts(rule)]
        self._parser = Parser(question.options, stops, forced, question.meanings)
        self._extractor = None if question.extract is None else Extractor(question.extract)

    def read(self, text: str, finish: Finish = "stop") -> Reading:
        if self._extractor and finish != "refusal" and text.strip():
            place = self._extractor.find(text, *answer_region(text, forced=False))
            if place is None or not (finish == "stop" or place.closed):
                return Reading("unparsed" if finish == "stop" else "truncated")
            if isinstance(answer := self._parser.read(place.text), int):
                return Reading(answer, (place.start, place.end))
            return Reading("unparsed")
        return Reading(self._parser.read(text, finish))


class Parser:
    """A bare option followed by one of `stops` is that option, as in the exact method.

    If the answer's position is `forced`, as in a completion, nothing after a stop is read at all.
    If the options are labels, a reply may also be one of their `meanings`, or a whole line.
    """

    def __init__(
        self,
        options: Sequence[str],
        stops: Sequence[str] = (),
        forced: bool = False,
        meanings: Sequence[str] = (),
    ) -> None:
        self._index = {option: index for index, option in enumerate(options)}
        self._stop = re.compile("|".join(map(re.escape, stops))) if stops else None
        self._forced = forced
        labels = {label.casefold() for label in options[: len(meanings)]}
        self._lines: dict[str, set[int]] = {}
        for index, (label, meaning) in enumerate(zip(options, meanings, strict=False)):
            for line in f"{label} {meaning}", *[meaning] * (_bare(meaning) not in labels):
                self._lines.setdefault(_bare(line), set()).add(index)
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,99}", option) for option in options)
        self._integers = {Decimal(option): i for option, i in self._index.items()} if whole else {}

    def read(self, text: str, finish: Finish = "stop") -> int | Miss:
        """The index of the option that a reply gives, or why it gives none."""
        if finish == "refusal":
            return "refused"
        answer = without_thoughts(text).lstrip()
        stops = [found.start() for found in self._stop.finditer(answer, 1)] if self._stop else []
        bare = [answer[:end] for end in (len(answer), *stops[:8]) if answer[:end] in self._index]
        if bare and (finish == "stop" or bare[0] != answer):
            answer = bare[0]
        elif stops and self._forced:
            answer = answer[: stops[0]]
        elif finish == "length":
            return "truncated"  # 7 might have gone on to be 73
        answer = answer.strip()
        if not answer:
            return "unparsed" if text.strip() else "empty"
        if answer in self._index:
            return self._index[answer]
        if self._lines and len(meant := self._lines.get(_bare(answer), ())) == 1:
            return min(meant)
        found = self._number(answer) if self._integers else self._text(answer)
        if found is None:
            return "refused" if _REFUSAL.search(answer) else "unparsed"
        return found

    def _number(self, text: str) -> int | None:
        text = self._echo.sub(lambda m: " range " * bool(m[1]), re.sub(r"[−–－](?=\d)", "-", text))
        matches = list(_NUMBER.finditer(text))
        if re.search(r"\d\.\d+\.\d|\d ?[+×^/] ?\d|\d(?:-|\*| \* )\d", text):  # a date, or a sum
            return None
        values = {Decimal(match[0].replace(",", "")) for match in matches}
        words = {_WORDS[word] for word in re.findall(r"[a-z]+", text.lower()) if word in _WORDS}
        if len(values) != 1 or not words <= values:
            return None
        [value] = values
        also_thousands = (
            any(m[0].endswith(".000") for m in matches) and value * 1000 in self._integers
        )
        also_negative = re.search(r"-\s+\d", text) and -value in self._integers and value != 0
        # Scripts without spaces go straight on after a number.
        stands = any(_stands(m) or text[m.end() : m.end() + 1] >= "\u2e80" for m in matches)
        if also_thousands or also_negative or not stands or any(map(_denied, matches)):
            return None
        return self._integers.get(value)

    @cached_property
    def _echo(self) -> re.Pattern[str]:
        """The question's own range, said back: "from 1 to 10", "out of 10"."""
        low, high = (
            f"(?:{int(end)}|{int(end):,})" for end in (min(self._integers), max(self._integers))
        )
        span = rf"between {low} and {high}|(?<![\d.,-]){low} ?(?:to|through|-|\.\.) ?{high}"
        return re.compile(
            rf"(?:({span})|(?<=\d)\**(?: out of | ?/ ?){high})(?!\d|[.,]\d)", re.IGNORECASE
        )

    def _text(self, text: str) -> int | None:
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
        if (found := self._named(text.strip(_DRESS))) is not None:
            return found
        matches = list(self._mentions(text))
        named = {self._named(match[0]) for match in matches}
        if len(named) != 1 or not any(map(_stands, matches)) or any(map(_denied, matches)):
            return None
        return named.pop()

    def _named(self, text: str) -> int | None:
        """The option that `text` is, ignoring letter case unless that leaves two."""
        if text in self._index:
            return self._index[text]
        alike = self._by_letters.get(text.casefold(), [])
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _by_letters(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for option, index in self._index.items():
            found.setdefault(option.casefold(), []).append(index)
        return found

    def _mentions(self, text: str) -> Iterator[re.Match[str]]:
        for match in self._any_option.finditer(text):
            if len(match[0]) > 1 or not _ARTICLE.match(text, match.start()):
                yield match

    @cached_property
    def _any_option(self) -> re.Pattern[str]:
        """Longest first, so that "New York" is not also "York"."""
        longest_first = sorted(self._index, key=len, reverse=True)
        letter = r"[^\W_\u0e00-\u0e7f\u2e80-\ua4cf\uac00-\ud7af]"  # of a script that uses spaces
        before, after = (
            rf"(?<!{letter})(?<!{letter}['’-])(?<!\d[.,])",
            rf"(?!{letter}|['’-]{letter}|[.,]\d)",
        )
        return re.compile(
            f"{before}(?:{'|'.join(map(re.escape, longest_first))}){after}", re.IGNORECASE
        )


def _bare(line: str) -> str:
    """A line of the list, without its dress and the mark after its label."""
    return re.sub(r"^(\w+)[*.):]+ +\**", r"\1 ", line.strip(_DRESS)).strip(_DRESS).casefold()


def _stands(match: re.Match[str]) -> bool:
    return bool(_STANDS.match(match.string, match.end()))


def _denied(match: re.Match[str]) -> bool:
    return bool(_DENIED.search(match.string, max(0, match.start() - 60), match.start()))
