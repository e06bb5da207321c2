"""A table of features: numbers, categories, and columns that only identify a row."""

import re
from itertools import pairwise

import numpy as np

from lmchoice.decisions.data import Floats
from lmchoice.decisions.inputs.columns import amounts, is_words
from lmchoice.errors import InputError
from lmchoice.report.prose import listed
from lmchoice.tables import Table, column_key

MAX_LEVELS = 50
_MOST_NAMED = 12
_IDENTIFIER = re.compile(r"id_.+|.+[_.](?:id|uuid|idx)|uuid|idx")
_CAMEL_IDENTIFIER = re.compile(r".*[a-z](?:Id|ID)")
_COUNTER = re.compile(
    r"x(?:\.\d+)?|\.{3}\d+|#|(?:.+[_.])?(?:no|nr|num|number|row|key|code)\.?|item"
)


def read_features(table: Table, columns: list[str]) -> tuple[Floats, tuple[str, ...], list[str]]:
    """The matrix, its columns' names, and notes that say how each column was read."""
    items = table.text("alternative").nunique()
    values: dict[str, Floats] = {}
    kinds: dict[str, list[str]] = {"features": [], "identifiers": [], "text": []}
    for name in columns:
        cells = table.text(name, blanks=True)
        levels = sorted(set(cells), key=str.casefold)
        if _identifies(name, levels, items):
            kinds["identifiers"].append(name)
        elif not is_words(table, name) and any(levels):
            values[name] = amounts(table, name)
            kinds["features"].append(name)
        elif "" in levels or not 2 <= len(levels) <= min(MAX_LEVELS, items - 1):
            kinds["text"].append(name)
        else:
            _check_spellings(table, name, levels)
            values |= {f"{name}={each}": np.asarray(cells == each, float) for each in levels[1:]}
            kinds["features"].append(f"{name} (categories, against {levels[0]})")
    if not values:
        raise InputError(f"{table.source} has no columns of features")
    notes = [f"The features are {listed(kinds.pop('features'), _MOST_NAMED)}."]
    notes += [
        f"Columns of {kind} left out of the features: {', '.join(names)}."
        for kind, names in kinds.items()
        if names
    ]
    return np.column_stack(list(values.values())), tuple(values), notes


def _identifies(name: str, levels: list[str], items: int) -> bool:
    """By its name; or, where the name might be a feature's, if it also numbers the rows."""
    key = column_key(name)
    if len(levels) >= items and (_IDENTIFIER.fullmatch(key) or _CAMEL_IDENTIFIER.fullmatch(name)):
        return True
    whole = all(re.fullmatch(r"[0-9]{1,18}", level) for level in levels)
    if not (whole and len(levels) >= items and _COUNTER.fullmatch(key)):
        return False
    return key in ("no", "no.", "nr", "nr.", "#", "row") or max(map(int, levels)) - min(
        map(int, levels)
    ) < len(levels)


def _check_spellings(table: Table, name: str, levels: list[str]) -> None:
    for first, second in pairwise(levels):
        if first.casefold() == second.casefold():
            raise InputError(
                f"{table.source}: {name} has both {first!r} and {second!r}; spell them alike, or "
                "tell them apart by more than their case"
            )
