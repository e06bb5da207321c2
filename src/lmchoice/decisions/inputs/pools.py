"""Tables of features and of lotteries: a row for each alternative, perhaps in each condition."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lmchoice.decisions.data import Context, Floats, as_distributions
from lmchoice.errors import InputError
from lmchoice.tables import Table, column_key, read_table

Source = str | Path | pd.DataFrame

# The columns that tell conditions apart, in any of the tables.
CONDITION_COLUMNS = ("condition", "model", "prompt", "temperature")
_NOT_VALUES = re.compile(
    r"alternative|context|description|id|index|label|name|notes?|text|(unnamed:_\d+)?"
)
_NUMBER_IN_WORDS = r"(?i)nan|n/?a|null|none|[+-]?inf(?:inity)?|true|false|yes|no|#.*"


class Pool(NamedTuple):
    rows: dict[str, int]  # by the alternative's name
    values: Floats


def condition_keys(table: Table) -> pd.DataFrame:
    """Those of the `CONDITION_COLUMNS` that a table has, with its row numbers."""
    columns = {
        name: table.numbers(name) if name == "temperature" else table.text(name)
        for name in CONDITION_COLUMNS
        if table.has(name)
    }
    return pd.DataFrame(columns, index=table.frame.index)


def value_columns(table: Table) -> list[str]:
    """All but those that name or describe a row, and the row numbers that pandas and R add."""
    return [name for name in table.columns if not _NOT_VALUES.fullmatch(column_key(name))]


class Pools:
    """One table's pools. Without a column that tells conditions apart, all share one."""

    def __init__(self, source: Source, context: Context) -> None:
        what = "features" if context == "uncertain" else "lotteries"
        if not isinstance(source, Source):
            raise InputError(
                f"the {what} come as a file's path, or a DataFrame with a column 'alternative'; "
                f"got {type(source).__name__}"
            )
        self.table = table = read_table(source, ["alternative"], name=f"the table of {what}").stored
        self._names = table.text("alternative")
        self._keys = condition_keys(table)
        columns = [name for name in value_columns(table) if column_key(name) not in self._keys]
        words = [name for name in columns if _is_words(table, name)]
        columns = [name for name in columns if name not in words]
        self.notes = [f"Columns of text left out of the {what}: {', '.join(words)}."] * bool(words)
        if not columns:
            raise InputError(f"{table.source} has no columns of {what}")
        self._values = np.column_stack([table.numbers(name) for name in columns])
        if context == "risky":
            _check_order(table, columns)
            self.notes.append(f"The consequences, from worst to best, are {', '.join(columns)}.")
            rows = table.frame.index
            self._values = as_distributions(
                self._values, lambda index: f"{table.source}, row {rows[index]}"
            )
        if (again := self._keys.assign(alternative=self._names).duplicated()).any():
            first = int(again.argmax())
            raise table.error(again.index[first], f"{self._names.iloc[first]!r} is listed twice")

    def of(self, condition: Mapping[str, object]) -> Pool:
        if lacking := [name for name in self._keys if name not in condition]:
            raise InputError(
                f"{self.table.source} has a column {lacking[0]!r}, and the choices do not"
            )
        mine = np.ones(len(self._names), bool)
        for name, column in self._keys.items():
            mine &= (column == condition[str(name)]).to_numpy(bool)
        return Pool({name: i for i, name in enumerate(self._names[mine])}, self._values[mine])


def _is_words(table: Table, name: str) -> bool:
    """A column of remarks, as against one of numbers that are missing or spoiled."""
    cells = table.text(name, blanks=True)
    cells = cells[cells != ""]
    spelled = cells.str.contains("^[^-+−.,0-9]") & ~cells.str.fullmatch(_NUMBER_IN_WORDS)
    return bool(len(cells) and spelled.all())


def _check_order(table: Table, columns: list[str]) -> None:
    """Only their order says which consequence is best, so their numbers must not contradict it."""
    numbers = [int(found[0]) for name in columns if (found := re.search(r"\d{1,3}$", name))]
    if len(numbers) == len(columns) and numbers != sorted(numbers):
        raise InputError(
            f"{table.source}: the columns {', '.join(columns)} are numbered out of order; "
            "put them from the worst consequence to the best, and number them so"
        )
