"""The natural event, as text: the reply opens with an option, as a person would see it.

An *opening* is an optional space, an optional *wrapper* such as ** or (, a *form* of the option,
and an *ending*. Everything here is in UTF-8 bytes, because a token can hold part of a character.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from lmchoice.answers.question import Question

# Each one more is another branch for every option of an exact result, so only the usual count.
WRAPPERS = ("", "**", '"', "“", "'", "(", "[", "[[", "**(")
LEADS = tuple(space + wrapper for wrapper in WRAPPERS for space in ("", " "))

_LEADS = sorted((lead.encode() for lead in LEADS), key=len)
_PAST = b"\xff\xff"  # sorts after any text, and after a token that is the last byte itself


def _marks(text: str) -> tuple[bytes, ...]:
    return tuple(mark.encode() for mark in text)


# No hyphen, slash or apostrophe: those go on, as in "No-one", "Yes/No", "7/10" and "A's".
_ENDS = (*_marks('\r\n.,:;!?)]}"—…”。，、：；！？）।،۔'), b"**", b"</")
_ENDS_AFTER_SPACE = _marks("\r\n(!?;—")
_DASHES = _marks("-–:")  # after a number and a space, these could begin a range or a ratio
_BOUNDARY = re.compile(rb"[^A-Za-z0-9]|\Z")
_LIST_ITEM = re.compile(rb"\*{0,2}[.)\]]\*{0,2}(?:[A-Za-z]|[ \t]+\S)")
_MAYBE_LIST_ITEM = re.compile(rb"\*{0,2}(?:[.)\]]\*{0,2}[ \t]*)?")


class Style(NamedTuple):
    """All about a form and its wrapper that bears on what may end it."""

    number: bool  # it ends in a digit, so that ".5" would carry it on
    list_marker: bool  # with ". " and more text, it would be the start of a list
    closer: bytes  # a mark that ends it only inside its own wrapper
    enclosed: bool  # by quotes or brackets, where "7," begins a list of numbers
    ascii: bool


def ends(style: Style, tail: bytes, final: bool) -> bool | None:
    """Whether `tail`, the text after a form, completes an answer. None if more text will decide.

    `final` says that the reply ends after `tail`.
    """
    if style.list_marker:
        if _LIST_ITEM.match(tail):
            return False
        if not final and _MAYBE_LIST_ITEM.fullmatch(tail):
            return None
    if style.number and tail[:1] in (b".", b",", b":"):
        if style.enclosed:
            return False
        return not tail[1:2].isdigit() if tail[1:] or final else None
    marks = (*_ENDS, style.closer) if style.closer else _ENDS
    if (rest := tail.lstrip(b" \t")) != tail:
        marks = _ENDS_AFTER_SPACE + (() if style.number else _DASHES)
    if rest.startswith(marks):
        return True
    if final:
        return not rest
    return None if any(mark.startswith(rest) for mark in marks) else False


class Found(NamedTuple):
    """A form at the start of a text. `start` and `end` are offsets in bytes."""

    option: int
    style: Style
    start: int
    end: int


class Opening:
    """Where a text opens with several options ("Yes" and "Yes, always"), the longest counts.

    `aliases` has the other names of each option. With `no_list`, "1. Paris" is an answer, and not
    the start of a list.
    """

    def __init__(
        self, options: Sequence[str], aliases: Sequence[Sequence[str]] = (), no_list: bool = False
    ) -> None:
        names = names_of(options, aliases)
        self.forms = _forms(names)
        self.owners = {form.encode(): index for form, index in self.forms.items()}
        self._longest = max(map(len, self.owners), default=0)
        letters = {name.lower() for name in names if len(name) == 1} - names.keys()
        self._markers = {each.encode() for each in letters} | (set() if no_list else {b"1"})

    @classmethod
    def of(cls, question: Question) -> "Opening":
        return cls(question.options, question.aliases, question.rules_out_list)

    @cached_property
    def ordered(self) -> list[bytes]:
        """The forms, sorted, so that those with a given beginning are one run."""
        return sorted(self.owners)

    def style(self, lead: bytes, form: bytes) -> Style:
        number, last = form[-1:].isdigit(), lead.strip()[-1:]
        return Style(
            number,
            list_marker=form in self._markers,
            closer=last if last in (b"'", b"*") else b"",
            enclosed=number and last not in (b"", b"*"),
            ascii=(lead + form).isascii(),
        )

    def read(self, reply: str, *, finished: bool = True) -> tuple[int, int, int] | None:
        """The option that `reply` opens with, and where its form starts and ends, in characters.

        A reply that is not `finished` counts only if nothing more could have changed its answer.
        """
        text = reply[: self._longest + 200].encode(errors="replace")
        found, settled = self.decide(text, finished and len(reply) <= self._longest + 200)
        if found is None or not settled:
            return None
        return found.option, len(text[: found.start].decode()), len(text[: found.end].decode())

    def decide(self, text: bytes, final: bool) -> tuple[Found | None, bool]:
        """The answer that stands if no longer one comes, and whether none can."""
        settled = final or not self.next_bytes(text)
        for found in self.matches(text):
            if verdict := ends(found.style, text[found.end :], final):
                return found, settled
            settled = settled and verdict is not None
        return None, settled

    def matches(self, text: bytes) -> list[Found]:
        """Every form that `text` opens with, whatever follows it. The longest comes first."""
        found = []
        for lead, core in _cores(text):
            for boundary in _BOUNDARY.finditer(core[: self._longest + 1], 1):
                if (form := core[: boundary.start()]) in self.owners:
                    ending = len(lead) + len(form)
                    found.append(
                        Found(self.owners[form], self.style(lead, form), len(lead), ending)
                    )
        return sorted(found, key=lambda each: -each.end)

    def next_bytes(self, text: bytes) -> set[bytes]:
        """The bytes with which `text` could go on towards a form that it does not hold yet."""
        following = {lead[len(text) :][:1] for lead in _LEADS if lead.startswith(text)} - {b""}
        for _, core in _cores(text):
            low, high = span(self.ordered, core)
            low += low < high and self.ordered[low] == core
            while low < high:
                longer = self.ordered[low][: len(core) + 1]
                following.add(longer[-1:])
                low = bisect_left(self.ordered, longer + _PAST, low, high)
        return following

    def stem(self, text: bytes) -> bytes:
        """What every form that an unfinished reply can still give begins with."""
        if any(lead.startswith(text) for lead in _LEADS):
            return b""
        alive = [
            text[each.start : each.end]
            for each in self.matches(text)
            if ends(each.style, text[each.end :], False) is not False
        ]
        alive += [core for _, core in _cores(text) if range(*span(self.ordered, core))]
        shortest = min(alive, key=len, default=text)
        return shortest if all(each.startswith(shortest) for each in alive) else b""


def names_of(options: Sequence[str], aliases: Sequence[Sequence[str]]) -> dict[str, int]:
    """Each option and then each alias, with the index of its option."""
    names = {option: index for index, option in enumerate(options)}
    return names | {name: index for index, own in enumerate(aliases) for name in own}


def span(ordered: Sequence[bytes], prefix: bytes) -> tuple[int, int]:
    """Where those that begin with `prefix` lie."""
    low = bisect_left(ordered, prefix)
    return low, bisect_left(ordered, prefix + _PAST, low)


def _cores(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each lead that `text` begins with, shortest first, and the text after it."""
    return ((lead, text[len(lead) :]) for lead in _LEADS if text.startswith(lead))


def _forms(names: dict[str, int]) -> dict[str, int]:
    """Each name in the usual letter cases, and without a full stop, which would be its ending."""
    owners: dict[str, set[int]] = {}
    for name, index in names.items():
        owners.setdefault(_without_full_stop(name), set()).add(index)
    forms = {
        bare if len(owners[bare := _without_full_stop(name)]) == 1 else name: index
        for name, index in names.items()
    }
    by_letters: dict[str, int] = {}
    if any(by_letters.setdefault(form.casefold(), i) != i for form, i in forms.items()):
        return forms  # options differ by case
    return {cased: i for form, i in forms.items() for cased in _cases(form)} | forms


def _without_full_stop(name: str) -> str:
    return name.rstrip(".!?。") or name


def _cases(form: str) -> tuple[str, ...]:
    lower = form.lower()
    if lower == (upper := form.upper()):
        return (form,)
    titled = " ".join(word[:1].upper() + word[1:] for word in lower.split(" "))
    return form, form[:1].upper() + form[1:], lower.capitalize(), titled, lower, upper
