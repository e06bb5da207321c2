"""xlsx workbooks."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.styles.numbers import BUILTIN_FORMATS

from lmchoice.errors import InputError
from lmchoice.tables.header import HEAD_ROWS, below_header, find_header
from lmchoice.tables.number_formats import display
from lmchoice.tables.table import Table, Unshowable, as_text

_BUILT_IN = {
    # Short dates are shown in the order of the reader's own region, so they take one that is clear.
    BUILTIN_FORMATS[14]: "yyyy-mm-dd",
    BUILTIN_FORMATS[22]: "yyyy-mm-dd h:mm",
    # openpyxl's copy of the Accounting format lacks its semicolons.
    BUILTIN_FORMATS[44]: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
}


def read_workbook(data: bytes, source: str, expect: Sequence[str]) -> Table:
    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        return _read_sheet(_choose_sheet(book, source, expect), source, expect)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, LookupError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{source} is not a readable xlsx workbook: {error}") from error


def _choose_sheet(book: Any, source: str, expect: Sequence[str]) -> Any:
    heads = {
        sheet: [[as_text(cell.value) for cell in row] for row in islice(_rows(sheet), HEAD_ROWS)]
        for sheet in book.worksheets
    }
    filled = [sheet for sheet, head in heads.items() if any(map(any, head))]
    matched = {sheet: find_header(heads[sheet], expect)[0] for sheet in filled}
    most = max([*matched.values(), 1]) if expect else 0
    fitting = [sheet for sheet in filled if matched[sheet] == most]
    if len(fitting) > 1:
        titles = ", ".join(repr(sheet.title) for sheet in fitting)
        raise InputError(f"{source} has several sheets that could be the table: {titles}")
    return (fitting or filled or book.worksheets)[0]


def _read_sheet(sheet: Any, source: str, expect: Sequence[str]) -> Table:
    grid: list[list[str]] = []
    formatted: dict[int, dict[int, str | Unshowable]] = {}
    for number, row in enumerate(_rows(sheet), 1):
        grid.append([as_text(cell.value) for cell in row])
        for position, cell in enumerate(row):
            if cell.value is not None and (shown := _shown(cell)) != grid[-1][position]:
                formatted.setdefault(position, {})[number] = shown
    frame, positions = below_header(grid, source, expect)
    rows = set(frame.index.tolist())
    shown_cells = {
        column: {row: text for row, text in formatted[position].items() if row in rows}
        for column, position in enumerate(positions)
        if position in formatted
    }
    return Table(source, frame, shown_cells)


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would drop rows
    yield from sheet.iter_rows()


def _shown(cell: Any) -> str | Unshowable:
    code = cell.number_format
    try:
        return display(cell.value, _BUILT_IN.get(code, code))
    except (ValueError, ArithmeticError):
        return Unshowable(code)
