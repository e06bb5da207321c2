"""Dotted paths, such as `choices.0.message.content`, into the cells of a log."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.errors import InputError
from lmchoice.tables import Table

LISTS = (list, tuple, np.ndarray)  # the last is how Parquet gives one
ABSENT = object()  # what a path gives where it leads nowhere

_INDEX = re.compile(r"-?[0-9]{1,9}")
_SAMPLED_ROWS = 20
_DEEPEST = 12
_MOST_NAMED = 12
_LIKELY = re.compile(r"(?:content|text|completion|reply|response|answer|output)$", re.IGNORECASE)


def steps_of(path: str) -> list[str]:
    """`a[0].b` is `a.0.b`."""
    return re.sub(r"\[(-?[0-9]+)\]", r".\1", path).split(".")


def split(table: Table, path: str) -> tuple[str, list[str]] | None:
    """The column that a path begins with, and its further steps. A column's name may have dots."""
    if table.has(path):
        return path, []
    steps = steps_of(path)
    for end in range(len(steps), 0, -1):
        if table.has(column := ".".join(steps[:end])):
            return column, steps[end:]
    return None


def follow(table: Table, path: str) -> pd.Series:
    """Each row's value at `path`, or ABSENT. A path that leads nowhere in any row is refused."""
    column, steps = split(table, path) or (path, [])
    cells = table.values(column)
    if not steps:
        return cells
    values = [at(cell, *steps) for cell in cells.tolist()]
    if all(value is ABSENT for value in values):
        raise InputError(f"no row of {table.source} has {path!r}. {text_paths(table, column)}")
    return pd.Series(values, cells.index, dtype=object)


def at(value: Any, *steps: str) -> Any:
    """A negative index counts from the end. A step goes into text that spells a list or object."""
    for step in steps:
        if isinstance(value, str):
            value = _spelled(value)
        if isinstance(value, dict):
            value = value.get(step, ABSENT)
        elif isinstance(value, LISTS) and _INDEX.fullmatch(step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else ABSENT
        else:
            return ABSENT
    return value


def text_paths(table: Table, column: str | None = None) -> str:
    """A sentence that says which paths lead to text, the likeliest first."""
    head = Table(table.source, table.frame.head(_SAMPLED_ROWS))
    cells: Iterable[tuple[Any, pd.Series]] = head.frame.items()
    if column is not None:
        cells = [(column, head.values(column))]
    paths = dict.fromkeys(
        path
        for name, values in cells
        for value in values.tolist()
        for path in islice(_leaves(value, [name]), 1000)
    )
    if not paths:
        return "Its first rows hold no text there."
    ranked = sorted(paths, key=lambda path: not _LIKELY.search(path))
    more = ", ..." if len(ranked) > _MOST_NAMED else ""
    return f"These lead to text: {', '.join(path[:120] for path in ranked[:_MOST_NAMED])}{more}"


def _leaves(value: Any, steps: Sequence[str]) -> Iterator[str]:
    value = _spelled(value) if isinstance(value, str) else value
    if isinstance(value, (dict, *LISTS)):
        children = value.items() if isinstance(value, dict) else enumerate(value[:3])
        for step, child in children if len(steps) < _DEEPEST else ():
            yield from _leaves(child, [*steps, str(step)])
    elif value is not None and value is not pd.NA:
        yield ".".join(steps)


def _spelled(text: str) -> Any:
    """The structure that a CSV cell holds as JSON, or as Python prints it; or else the text."""
    if text.lstrip().startswith(("{", "[")):
        for read in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return read(text)
    return text
