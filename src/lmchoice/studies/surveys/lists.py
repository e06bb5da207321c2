"""Lists within a table's cell: a row's options, their aliases, scores and target shares."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from lmchoice.answers.question import as_options
from lmchoice.errors import InputError
from lmchoice.options_file import as_typed
from lmchoice.runner.yaml_pitfalls import comma_in_number

Number = Callable[[str], float]  # reads a number as its table writes them, or raises ValueError

_NUMERAL = re.compile(r"[+-]?[0-9]{1,15}(\.[0-9]+)?")
_AS_JSON = 'write the cell as a JSON list, such as ["Yes; always", "No; never"]'


def split(cell: str) -> list[str] | dict[str, str]:
    """JSON, a list as Python prints it, or texts with | between them; failing that, ; or lines."""
    if (value := literal(cell)) is None:
        return _separated(cell)
    if isinstance(value, dict):
        return {str(key): str(item) for key, item in value.items()}
    is_unquoted = '"' not in cell and "'" not in cell
    if is_unquoted and (problem := comma_in_number(cell[1:-1].split(","))):
        raise InputError(problem)
    return _texts(value)


def option_texts(cell: str) -> list[str] | dict[str, str]:
    """As `split`. Some benchmarks have an object whose `text` is the list, beside its labels."""
    if isinstance(value := literal(cell), dict) and isinstance(texts := value.get("text"), list):
        return _texts(texts)
    return split(cell)


def _separated(cell: str) -> list[str]:
    mark = next((mark for mark in "|;" if mark in cell), "\n")
    items, lines = [item.strip() for item in cell.split(mark)], cell.split("\n")
    # Texts with | between them may run over lines, but not if each line could be one.
    if any("\n" in item for item in items) and (mark == ";" or all(mark in x for x in lines)):
        raise InputError(f"either {mark} or the line breaks could separate this list: {_AS_JSON}")
    if any(map(_open_brackets, items[:-1])) and not _open_brackets(cell) and len(lines) == 1:
        raise InputError(f"a {mark} between brackets may or may not end an item: {_AS_JSON}")
    return items


def _open_brackets(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def literal(cell: str) -> list[object] | dict[object, object] | None:
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    for read in lambda text: json.loads(text, parse_float=str), ast.literal_eval:
        try:
            if isinstance(value := read(cell), list | dict):
                return value
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _texts(values: Sequence[object]) -> list[str]:
    if not all(isinstance(item, str | int | float) for item in values):
        raise InputError("the list must hold only texts and numbers")
    return [json.dumps(item) if isinstance(item, bool) else str(item) for item in values]


def options(values: Sequence[str] | Mapping[str, str], labelled: bool) -> tuple[str, ...]:
    if isinstance(values, Mapping) or len(values) < 2:
        raise InputError("give two or more options, with | between them or as a JSON list")
    return as_options(map(as_typed, values), labelled=labelled)


def aliases(cell: str) -> list[tuple[str, list[str]]]:
    """Options with their other names, from a JSON object or `Yes = Yeah, Sure | No = Nope`."""
    if isinstance(value := literal(cell), dict):
        return [
            (str(option), _texts(names if isinstance(names, list) else [names]))
            for option, names in value.items()
            if names is not None  # Parquet gives each row the keys of every other
        ]
    entries = []
    for entry in filter(None, _separated(cell)):
        option, mark, names = entry.partition("=" if "=" in entry else ":")
        if not mark or value is not None:
            raise InputError(
                "write aliases as `Yes = Yeah, Sure | No = Nope`, or as a JSON object; if the "
                "column holds something else, set `columns: {aliases: null}`"
            )
        entries.append((option, re.split(r"(?<![0-9]),|,(?![0-9])", names)))  # 1,000 is one
    return entries


def own_scores(options: Sequence[str], ordinal: bool) -> tuple[float, ...] | None:
    """Numbers are their own scores. Other options have 1, 2, 3 ... if they are a scale."""
    if all(map(_NUMERAL.fullmatch, options)):
        return tuple(map(float, options))
    return tuple(map(float, range(1, len(options) + 1))) if ordinal else None


def numbers(values: Iterable[str], number: Number, what: str) -> tuple[float, ...]:
    read = []
    for value in values:
        try:
            read.append(number(value))
        except ValueError as error:
            raise InputError(f"one of the {what} is {value[:40]!r}, {error}") from None
    return tuple(read)
