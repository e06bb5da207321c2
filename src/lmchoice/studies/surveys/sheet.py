"""A survey's tables as one: every combination of their rows, without building it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product, takewhile
from math import prod
from string import ascii_lowercase
from typing import Any, get_args

import numpy as np
import pandas as pd

from lmchoice.errors import InputError
from lmchoice.runner.settings import placeholders_in
from lmchoice.studies.surveys.schema import Role, Survey
from lmchoice.tables import Table, column_key, read_table

MAX_ROWS = 1_000_000

Place = tuple[int, ...]  # a row of each table

_ONE_OPTION = re.compile(r"option_?(\d+|[a-z])")


@dataclass(frozen=True)
class Column:
    table: Table
    number: int  # of its table
    cells: list[str]

    def __getitem__(self, place: Place) -> str:
        return self.cells[place[self.number]]

    def error(self, place: Place, problem: str) -> InputError:
        return self.table.error(self.table.frame.index[place[self.number]], problem)


class Sheet:
    """It notes which columns are asked for, so that the rest can be reported as unused."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._used = survey, set[str]()
        texts = () if survey.literal else (*survey.texts.values(), *survey.wordings.values())
        braced = (name for text in texts for name in placeholders_in(text, lambda _: True))
        self.in_prompt = set(map(column_key, braced))
        roles = (survey.columns.get(role) or role for role in get_args(Role))
        named = *survey.truth, *survey.option_columns, *survey.systems
        hints = sorted({*self.in_prompt, *(survey.groups or ["group"]), *roles, *named})
        self._sources: list[Any] = [*survey.table]
        self.tables = [
            read_table(source, may_have=hints, keep_empty=isinstance(source, pd.DataFrame))
            for source in self._sources
        ]
        if survey.rows:
            self.tables.append(read_table(pd.DataFrame(survey.rows), name="the study's `rows`"))
            self._sources.append(None)
        self.size = prod(map(len, self.tables))
        if self.size > MAX_ROWS:
            raise InputError(f"the survey has {self.size:,} rows; the limit is {MAX_ROWS:,}")
        self._keys = {column_key(name) for table in self.tables for name in table.columns}

    def places(self) -> Iterator[Place]:
        return product(*(range(len(table)) for table in self.tables))

    def as_given(self) -> pd.DataFrame:
        """The user's columns, with a line for each place. A lone DataFrame keeps its index."""
        frames = [
            source if isinstance(source, pd.DataFrame) else table.frame.reset_index(drop=True)
            for source, table in zip(self._sources, self.tables, strict=True)
        ]
        if len(frames) == 1:
            return frames[0].copy()
        places = np.indices([len(frame) for frame in frames]).reshape(len(frames), self.size)
        crossed = [
            f.iloc[rows].reset_index(drop=True) for f, rows in zip(frames, places, strict=True)
        ]
        seen: set[str] = set()
        for number, frame in enumerate(crossed, 1):  # each table may have an `id` and a `weight`
            frame.columns = pd.Index([f"{c}_{number}" if c in seen else c for c in frame.columns])
            seen.update(frame.columns)
        return pd.concat([pd.DataFrame(index=range(self.size)), *crossed], axis=1)

    def where(self, place: Place) -> str:
        rows = (
            f"{t.source}, row {t.frame.index[i]}" for t, i in zip(self.tables, place, strict=True)
        )
        return " with ".join(rows) or "the survey"

    @contextmanager
    def blaming(self, place: Place) -> Iterator[None]:
        """An error in the block names that row."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.where(place)}: {error}") from None

    def has(self, name: str) -> bool:
        return column_key(name) in self._keys

    def holds_lists(self, name: str) -> bool:
        """Whether a column's first cell is a list as JSON, Parquet and DataFrames have them."""
        firsts = (table.values(name).iloc[0] for table in self.tables if table.has(name))
        return any(isinstance(cell, list | tuple | np.ndarray) for cell in firsts)

    def each(self, name: str, *, trimmed: bool = True, stored: bool = False) -> list[Column]:
        """The column of that name in each table that has one. Line ends are made alike.

        With `stored`, a workbook's numbers are as it stores them, not as it shows them.
        """
        self._used.add(column_key(name))
        columns = []
        for number, table in enumerate(self.tables):
            if table.has(name):
                table = table.stored if stored else table
                cells = table.text(name, blanks=True) if trimmed else table.raw(name)
                cells = cells.str.replace("\r\n?", "\n", regex=True)
                columns.append(Column(table, number, cells.tolist()))
        return columns

    def column(self, name: str, wanted_by: str, *, trimmed: bool = True) -> Column:
        if not (found := self.each(name, trimmed=trimmed)):
            listed = ", ".join(repr(c[:40]) for table in self.tables for c in table.columns[:20])
            has = f"the columns are {listed}" if listed else "there is no `table` or `rows`"
            raise InputError(f"{wanted_by} needs a column {name!r}, and {has}")
        if len(found) > 1:
            raise InputError(
                f"{found[0].table.source} and {found[1].table.source} both have {name!r}"
            )
        return found[0]

    def name_for(self, role: Role) -> str | None:
        """The column that plays a part, if any does."""
        if role in self._survey.columns:
            name = self._survey.columns[role]
            if name is not None and not self.has(name):
                self.column(name, f"`columns: {role}`")
            return name
        if role in ("aliases", "messages") and role in self.in_prompt:
            return None
        if role in ("weight", "target", "scores") and role in self.in_prompt and self.has(role):
            raise InputError(
                f"the column {role!r} is in the prompt, and may or may not also be the "
                f"rows' {role}. "
                f"Say which: `columns: {{{role}: {role}}}` or `columns: {{{role}: null}}`"
            )
        return role if self.has(role) else None

    def playing(self, role: Role) -> Column | None:
        return None if (name := self.name_for(role)) is None else self.column(name, role)

    def option_columns(self) -> list[Column]:
        """option_1, option_2 ... or option_a, option_b ..., in the order of the table."""
        names = [c for t in self.tables for c in t.columns if _ONE_OPTION.fullmatch(column_key(c))]
        # If the prompt lists them itself, they are text like any other.
        return [self.column(c, "options") for c in names if column_key(c) not in self.in_prompt]

    def lettered_columns(self) -> list[Column]:
        """A, B, C ..., as far as they go, if there are two or more."""
        names = list(takewhile(self.has, ascii_lowercase))
        return [self.column(name, "options") for name in names] if len(names) > 1 else []

    def unused(self) -> list[str]:
        return [c for t in self.tables for c in t.columns if column_key(c) not in self._used]
