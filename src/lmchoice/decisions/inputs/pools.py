"""Tables of features and of lotteries: a row for each alternative, perhaps in each condition."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lmchoice.decisions.data import Context, Floats
from lmchoice.decisions.inputs.columns import value_columns
from lmchoice.decisions.inputs.features import read_features
from lmchoice.decisions.inputs.lotteries import is_long, read_long, read_wide
from lmchoice.errors import InputError
from lmchoice.tables import Table, column_key, read_table

Source = str | Path | pd.DataFrame

# The columns that tell conditions apart, in any of the tables.
CONDITION_COLUMNS = ("condition", "model", "prompt", "temperature")


class Pool(NamedTuple):
    rows: dict[str, int]  # by the alternative's name
    values: Floats
    outcomes: Floats | None = None  # of money lotteries
    columns: tuple[str, ...] = ()


def condition_keys(table: Table) -> pd.DataFrame:
    """Those of the `CONDITION_COLUMNS` that a table has, with its row numbers."""
    columns = {
        name: table.numbers(name) if name == "temperature" else table.text(name)
        for name in CONDITION_COLUMNS
        if table.has(name)
    }
    return pd.DataFrame(columns, index=table.frame.index)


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
        labels = condition_keys(table).assign(alternative=table.text("alternative"))
        columns = [name for name in value_columns(table) if column_key(name) not in labels]
        self.outcomes: Floats | None = None
        if context == "uncertain":
            self._values, self.columns, self.notes = read_features(table, columns)
        elif is_long(table):
            lottery = labels.groupby(list(labels), sort=False).ngroup().to_numpy().astype(np.int64)
            self._values, self.outcomes = read_long(table, lottery)
            labels, self.columns, self.notes = labels.drop_duplicates(), (), []
        else:
            self._values, self.outcomes, self.columns, self.notes = read_wide(table, columns)
        self._names, self._keys = labels["alternative"], labels.drop(columns="alternative")
        if (again := labels.duplicated()).any():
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
        rows = {name: i for i, name in enumerate(self._names[mine])}
        outcomes = None if self.outcomes is None else self.outcomes[mine]
        return Pool(rows, self._values[mine], outcomes, self.columns)
