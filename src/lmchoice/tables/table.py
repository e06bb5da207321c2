"""A table's cells, as text or as numbers."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lmchoice.errors import ColumnError, InputError
from lmchoice.tables.numerals import decimal_marks, number

_SURROGATE = re.compile("[\ud800-\udfff]")
_NUMERAL = re.compile(r"-?[0-9]+(?:\.[0-9]+)?%?")


def column_key(name: str) -> str:
    """What two spellings of one header have in common: `Menu ID` and `menu_id` match."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


@dataclass(frozen=True)
class Unshowable:
    """A cell whose number format cannot be followed. It matters only if its text is wanted."""

    code: str


@dataclass(frozen=True)
class Table:
    """`frame` has the headers as written, and the file's row numbers as its index.

    It holds cells as they are stored. `shown` has those that a workbook shows otherwise, by the
    column's position and the row's number. Text is as shown, and numbers are as stored.
    """

    source: str
    frame: pd.DataFrame
    shown: Mapping[int, Mapping[int, str | Unshowable]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.columns)

    @cached_property
    def stored(self) -> "Table":
        """The table without a workbook's formats: for cells that are data, not words to show."""
        return Table(self.source, self.frame) if self.shown else self

    def values(self, name: str) -> pd.Series:
        """A column's cells as they are stored, with any lists and objects whole."""
        return self.frame.iloc[:, self._position(name)]

    def raw(self, name: str) -> "pd.Series[str]":
        """A column's cells as written, or as a workbook shows them. A blank is the empty string."""
        cells = as_texts(self.values(name))
        if not (shown := self.shown.get(self._position(name))):
            return cells
        for row, text in shown.items():
            if isinstance(text, Unshowable):
                raise self.error(
                    row,
                    f"{name} has the number format {text.code!r:.80}, which lmchoice cannot show: "
                    "give the cell a simpler format, or save the sheet as CSV",
                )
        return as_texts(
            pd.Series(
                [shown.get(*cell) for cell in zip(cells.index, cells.tolist(), strict=True)],
                cells.index,
            )
        )

    def text(self, name: str, *, blanks: bool = False) -> "pd.Series[str]":
        """A column's cells without surrounding spaces. A blank is refused unless `blanks`."""
        cells = self.raw(name).str.strip()
        if not blanks and (empty := cells == "").any():
            raise self.error(cells.index[int(empty.argmax())], f"{name} is blank")
        return cells

    def numbers(self, name: str, *, blanks: bool = False) -> NDArray[np.float64]:
        """A column as finite numbers. A blank is refused, or with `blanks` becomes NaN."""
        cells = self.stored.text(name, blanks=blanks)
        codes, distinct = pd.factorize(cells)
        values = np.full(len(distinct), np.nan)
        for i, cell in enumerate(distinct.tolist()):
            try:
                values[i] = self.stored.number(cell) if cell else np.nan
            except ValueError as error:
                row = cells.index[int(np.argmax(codes == i))]
                raise self.error(row, f"{name} is {cell[:40]!r}, {error}") from None
        return values[codes]

    def error(self, row: int, problem: str) -> InputError:
        """An error to raise about one row. `row` comes from the index of `frame`."""
        return InputError(f"{self.source}, row {row}: {problem}")

    def number(self, cell: str) -> float:
        """One number, written as this table writes them. A formatted one gives its stored value."""
        stored = self._behind.get(cell, {cell})
        if len(stored) > 1:
            raise ValueError(
                "which the sheet shows for more than one value: show more decimals, or clear the "
                "cells' format"
            )
        return number(min(stored), lambda: self._decimal_marks)

    def _position(self, name: str) -> int:
        key = column_key(name)
        matches = [i for i, column in enumerate(self.columns) if column_key(column) == key]
        if len(matches) > 1 and self.columns.count(name) == 1:
            matches = [self.columns.index(name)]
        if len(matches) > 1:
            raise InputError(f"{self.source} has {len(matches)} columns named {name!r}")
        if not matches:
            raise lacking(self.source, [name], self.columns)
        return matches[0]

    @cached_property
    def _behind(self) -> dict[str, set[str]]:
        """What each text that a format gives may stand for: also itself, if it is typed too."""
        behind: dict[str, set[str]] = {}
        typed: set[str] = set()
        for position in range(len(self.columns) if self.shown else 0):
            shown, cells = self.shown.get(position, {}), self.frame.iloc[:, position]
            for row, cell in zip(cells.index, cells.tolist(), strict=True):
                if isinstance(text := shown.get(row), str):
                    behind.setdefault(text, set()).add(cell)
                else:
                    typed.update(_NUMERAL.findall(cell))
        for text in typed & behind.keys():
            with suppress(ValueError):
                behind[text].add(as_text(number(text)))
        return behind

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return decimal_marks(as_texts(column) for _, column in self.frame.items())


def as_texts(column: pd.Series) -> "pd.Series[str]":
    if getattr(column.dtype, "storage", None) != "pyarrow" or column.dtype != "string":
        column = pd.Series(map(as_text, column.astype(object)), column.index, dtype=object)
    return column.fillna("").astype(str)


def as_text(cell: object) -> str:
    """Half a surrogate pair, as a cut emoji leaves in JSON, becomes U+FFFD: UTF-8 has no such."""
    if isinstance(cell, str):
        return cell if cell.isascii() else _SURROGATE.sub("\ufffd", cell)
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, float):  # spreadsheets hold 7 as 7.0
        return "" if cell != cell else str(cell).removesuffix(".0")
    if isinstance(cell, np.ndarray):  # a list, as Parquet gives it
        cell = cell.tolist()
    if isinstance(cell, dict | list | tuple):
        return as_text(json.dumps(cell, ensure_ascii=False, default=_plain))
    return str(cell)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def lacking(source: str, missing: Sequence[str], present: Sequence[str]) -> ColumnError:
    listed = ", ".join(repr(name[:40]) for name in present[:20]) + ", ..." * (len(present) > 20)
    return ColumnError(
        f"{source} has no column {' or '.join(map(repr, missing))}; its columns are {listed}"
    )
