"""Lists within a table's cell: a row's options, their scores, and their target shares."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence

from lmchoice.answers.options_file import as_typed
from lmchoice.answers.question import as_options
from lmchoice.errors import InputError

Number = Callable[[str], float]  # reads a number as its table writes them, or raises ValueError

_ROUNDING = 0.03  # by which published shares may miss a total of 1
_NUMERAL = re.compile(r"[+-]?[0-9]{1,15}(\.[0-9]+)?")


def split(cell: str) -> list[str] | dict[str, str]:
    """JSON, a list as Python prints it, or texts with | between them; failing that, ; or lines."""
    if cell[:1] + cell[-1:] in ("[]", "{}") and (value := _literal(cell)) is not None:
        if isinstance(value, dict):
            return {str(key): str(each) for key, each in value.items()}
        if not all(isinstance(each, str | int | float) for each in value):
            raise InputError("the list must hold only texts and numbers")
        return [json.dumps(each) if isinstance(each, bool) else str(each) for each in value]
    mark = next((mark for mark in "|;" if mark in cell), "\n")
    return [each.strip() for each in cell.split(mark)]


def _literal(cell: str) -> list[object] | dict[object, object] | None:
    for read in lambda text: json.loads(text, parse_float=str), ast.literal_eval:
        try:
            if isinstance(value := read(cell), list | dict):
                return value
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def options(values: Sequence[str] | Mapping[str, str]) -> tuple[str, ...]:
    if isinstance(values, Mapping) or len(values) < 2:
        raise InputError("give two or more options, with | between them or as a JSON list")
    return as_options(map(as_typed, values))


def own_scores(options: Sequence[str], ordinal: bool) -> tuple[float, ...] | None:
    """Numbers are their own scores. Other options have 1, 2, 3 ... if they are a scale."""
    if all(map(_NUMERAL.fullmatch, options)):
        return tuple(map(float, options))
    return tuple(map(float, range(1, len(options) + 1))) if ordinal else None


def by_option(
    values: Sequence[str] | Mapping[str, str], options: Sequence[str], number: Number, what: str
) -> tuple[float, ...]:
    """A number for each option. In a mapping, one that is left out has 0."""
    if isinstance(values, Mapping):
        placed = {place_of(name, options): value for name, value in values.items()}
        if len(placed) < len(values):
            raise InputError(f"the {what} name an option twice")
        values = [placed.get(place, "0") for place in range(len(options))]
    if len(values) != len(options):
        raise InputError(f"there are {len(options)} options and {len(values)} {what}")
    numbers = []
    for value in values:
        try:
            numbers.append(number(value))
        except ValueError as error:
            raise InputError(f"one of the {what} is {value[:40]!r}, {error}") from None
    return tuple(numbers)


def target(
    values: Sequence[str] | Mapping[str, str], options: Sequence[str], number: Number
) -> tuple[float, ...]:
    """Shares that sum to 1, from shares, percentages, counts, or the one right option."""
    if not isinstance(values, Mapping) and len(values) == 1:
        values = {values[0]: "1"}
    return as_shares(by_option(values, options, number, "target shares"))


def as_shares(weights: Sequence[float]) -> tuple[float, ...]:
    total = sum(weights)
    if min(weights) < 0 or total <= 0:
        raise InputError("target shares cannot be negative, or all zero")
    counts = all(weight == int(weight) for weight in weights)
    if not counts and min(abs(total - 1), abs(total / 100 - 1)) > _ROUNDING + 1e-9:
        raise InputError(f"the target shares sum to {total:g}: give a total of 1 or 100, or counts")
    return tuple(weight / total for weight in weights)


def place_of(name: str, options: Sequence[str]) -> int:
    """Letter case counts only if it must."""
    if (name := as_typed(name)) in options:
        return options.index(name)
    alike = [i for i, option in enumerate(options) if option.casefold() == name.casefold()]
    if len(alike) != 1:
        listed = ", ".join(f"{option!r:.30}" for option in options[:8])
        raise InputError(
            f"{name!r:.60} is not one of the options: {listed}{', ...' * (len(options) > 8)}"
        )
    return alike[0]
