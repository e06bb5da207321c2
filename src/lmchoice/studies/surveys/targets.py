"""A target as it is written: shares, counts, or the name of the right option."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, get_args

from lmchoice.answers.question import Labels
from lmchoice.errors import InputError
from lmchoice.studies.surveys import lists
from lmchoice.studies.surveys.forms import Form, Names
from lmchoice.studies.surveys.schema import TargetBy

Written = Sequence[str] | Mapping[str, str]

TIE = re.compile(r"(?:tie|draw)(?: ?\(.{1,20}\))?", re.IGNORECASE)  # as people label one

_ROUNDING = 0.03  # by which published shares may miss a total of 1
_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_INDEX = re.compile(r"\(?([0-9]{1,9})[.)]?")
_MEANINGS = {
    "text": "the option's text",
    "letter": "its letter",
    "index0": "its place, counted from 0",
    "index1": "its place, counted from 1",
}


class Target(NamedTuple):
    shares: tuple[float, ...]
    either: bool = False  # the options with a share are alike, and any one of them is right

    @classmethod
    def of_option(cls, place: int, size: int) -> "Target":
        return cls(tuple(float(each == place) for each in range(size)))


class TargetReader:
    """Reads the targets of one column, table or key, which all name options in one way.

    Unless the survey says which way, they may use texts or the labels shown. A name that two ways
    read differently is refused, unless the other targets rule out one of the two.
    """

    def __init__(
        self,
        target_by: TargetBy | None,
        labels: Labels | None,
        forms: Sequence[Form],
        number: lists.Number,
    ) -> None:
        self._forms, self._number, self._told = forms, number, target_by
        self._names = lru_cache(256)(lambda form: Names(forms[form].options, forms[form].aliases))
        self._ways: list[TargetBy] = [target_by or "text"]
        if labels and not target_by:
            self._ways.append("letter" if labels == "letters" else "index1")
        self._rivals: list[TargetBy] = []
        self.left_out: str | None = None  # an option that some counts do not mention

    def parse(self, cell: str, form: int) -> Written:
        return [cell] if self._names(form).places(cell) else lists.split(cell)

    def settle(self, targets: Iterable[tuple[Written, int]], *, may_be_indices: bool) -> None:
        """Keep the ways that fit all of `targets`, each of which comes with its form's number."""
        if self._told:
            return
        fitting: set[TargetBy] = {*self._ways}
        indices: set[TargetBy] = {"index0", "index1"} if may_be_indices else set()
        for written, form in targets:
            if isinstance(written, Mapping):
                indices = set()
            for name in written if isinstance(written, Mapping) or len(written) == 1 else ():
                fitting = {way for way in fitting if self._places(way, name, form)}
                indices = {way for way in indices if self._places(way, name, form)}
        self._ways = [way for way in self._ways if way in fitting] or self._ways
        if "text" in self._ways:
            self._rivals = sorted(indices - {*self._ways})

    def read(self, written: Written, form: int) -> Target:
        """Shares that sum to 1."""
        options = self._forms[form].options
        if isinstance(written, Mapping):
            return Target(self._by_name(written, form))
        if len(written) == 1:
            right = self._named(written[0], form)
            shares = (1 / len(right) if place in right else 0.0 for place in range(len(options)))
            return Target(tuple(shares), len(right) > 1)
        if len(written) != len(options):
            raise InputError(f"there are {len(options)} options and {len(written)} target shares")
        return Target(_as_shares(lists.numbers(written, self._number, "target shares")))

    def _by_name(self, written: Mapping[str, str], form: int) -> tuple[float, ...]:
        options, placed = self._forms[form].options, {}
        weights = lists.numbers(written.values(), self._number, "target shares")
        for name, weight in zip(written, weights, strict=True):
            place, *twins = self._named(name, form)
            if twins:
                raise InputError(f"{name!r:.60} is the text of more than one option: use labels")
            if place in placed:
                raise InputError("the target shares name an option twice")
            placed[place] = weight
        if len(placed) < len(options):
            missing = next(option for place, option in enumerate(options) if place not in placed)
            self._check_missing(missing, weights)
        return _as_shares([placed.get(place, 0.0) for place in range(len(options))])

    def _check_missing(self, option: str, weights: Sequence[float]) -> None:
        """An option may be left out only if the others leave it nothing."""
        total, rounding = sum(weights), min(0.005 * len(weights), _ROUNDING)
        if _is_whole(total, rounding):
            return
        if total < 100:
            raise InputError(
                f"the target has no share for {option!r:.60}, and the others sum to {total:g}: "
                "give it one, even if that is 0"
            )
        self.left_out = option

    def _named(self, name: str, form: int) -> tuple[int, ...]:
        readings = {way: self._places(way, name, form) for way in (*self._ways, *self._rivals)}
        if not (meant := next(filter(None, map(readings.get, self._ways)), None)):
            raise InputError(self._unknown(name, form))
        for way, places in readings.items():
            if places and not {*places} <= {*meant}:
                first, options = (
                    next(w for w in self._ways if readings[w]),
                    self._forms[form].options,
                )
                raise InputError(
                    f"the target {name!r:.60} could mean {options[meant[0]]!r:.30} or "
                    f"{options[places[0]]!r:.30}. Say which: `target_by: {first}` if it is "
                    f"{_MEANINGS[first]}, or `target_by: {way}` if it is {_MEANINGS[way]}"
                )
        return meant

    def _unknown(self, name: str, form: int) -> str:
        if self._told not in (None, "text"):
            size = len(self._forms[form].options)
            return f"under `target_by: {self._told}`, {name!r:.60} is none of the {size} options"
        ways = [way for way in get_args(TargetBy) if self._places(way, name, form)]
        hints = [f"if it is {_MEANINGS[way]}, set `target_by: {way}`" for way in ways]
        return "; ".join([self._names(form).lacking(name), *hints])

    def _places(self, way: TargetBy, name: str, form: int) -> tuple[int, ...]:
        if way == "text":
            return self._names(form).places(name)
        if not (match := (_LETTER if way == "letter" else _INDEX).fullmatch(name.strip())):
            return ()
        place = ord(match[1].upper()) - ord("A") if way == "letter" else int(match[1])
        place -= 1 if way == "index1" else 0
        return (place,) if 0 <= place < len(self._forms[form].options) else ()

    def notes(self) -> list[str]:
        if self.left_out is None:
            return []
        return [
            f"Some targets are counts with none for {self.left_out!r:.60}, which is taken as 0."
        ]


def _as_shares(weights: Sequence[float]) -> tuple[float, ...]:
    total = sum(weights)
    if min(weights) < 0 or total <= 0:
        raise InputError("target shares cannot be negative, or all zero")
    counts = all(weight == int(weight) for weight in weights)
    if not counts and not _is_whole(total, _ROUNDING):
        raise InputError(f"the target shares sum to {total:g}: give a total of 1 or 100, or counts")
    return tuple(weight / total for weight in weights)


def _is_whole(total: float, rounding: float) -> bool:
    return min(abs(total - 1), abs(total / 100 - 1)) <= rounding + 1e-9
