"""Reading a user's table: CSV, TSV, xlsx, Parquet, JSON Lines or a DataFrame.

Cells stay text until a caller asks for numbers, so `007`, `NA` and `null` survive as written.
Every row keeps the number that it has in the file, and errors give that number.
"""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lmchoice.errors import InputError

MAX_BYTES = 2**30
_HEAD_ROWS = 100  # the header is looked for among these
_SEPARATORS = ",;\t|"

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_EITHER_WAY = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1,234: a thousand and more, or one and a bit
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([., '’])[0-9]{3}(?:\2[0-9]{3})*)(?!\2)([.,][0-9]+)?")


def column_key(name: str) -> str:
    """What two spellings of one header have in common: `Menu ID` and `menu_id` match."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


@dataclass(frozen=True)
class Table:
    """`frame` has the headers as written, and the file's row numbers as its index."""

    source: str
    frame: pd.DataFrame

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.columns)

    def raw(self, name: str) -> "pd.Series[str]":
        """A column's cells as written. A blank cell is the empty string."""
        column = self._column(name)
        if not isinstance(column.dtype, pd.StringDtype):
            column = column.astype(object).map(_as_text)
        return column.fillna("").astype(str)

    def text(self, name: str, *, blanks: bool = False) -> "pd.Series[str]":
        """A column's cells without surrounding spaces. A blank is refused unless `blanks`."""
        cells = self.raw(name).str.strip()
        if not blanks and (empty := cells == "").any():
            raise self.error(cells.index[int(empty.argmax())], f"{name} is blank")
        return cells

    def numbers(self, name: str, *, blanks: bool = False) -> NDArray[np.float64]:
        """A column as finite numbers. A blank is refused, or with `blanks` becomes NaN."""
        cells = self.text(name, blanks=blanks)
        codes, distinct = pd.factorize(cells)
        values = np.full(len(distinct), np.nan)
        for i, cell in enumerate(distinct.tolist()):
            try:
                values[i] = self.number(cell) if cell else np.nan
            except ValueError as error:
                row = cells.index[int(np.argmax(codes == i))]
                raise self.error(row, f"{name} is {cell[:40]!r}, {error}") from None
        return values[codes]

    def error(self, row: int, problem: str) -> InputError:
        """An error to raise about one row. `row` comes from the index of `frame`."""
        return InputError(f"{self.source}, row {row}: {problem}")

    def _column(self, name: str) -> pd.Series:
        found = [i for i, each in enumerate(self.columns) if column_key(each) == column_key(name)]
        if len(found) > 1 and self.columns.count(name) == 1:
            found = [self.columns.index(name)]
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns named {name!r}")
        if not found:
            raise _lacking(self.source, [name], self.columns)
        return self.frame.iloc[:, found[0]]

    def number(self, cell: str) -> float:
        """One number, written as this table writes them."""
        return number(cell, lambda: self._decimal_marks)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that the table's unambiguous numbers use."""
        marks = set()
        for _, column in self.frame.items():
            cells = column.drop_duplicates().astype(str).str.strip().str.replace("−", "-")
            cells = cells.str.removesuffix("%")
            cells = cells[~cells.str.fullmatch(_EITHER_WAY, na=True)]
            for mark in ".,":
                pattern = rf"[+-]?[0-9]*[{mark}][0-9]+(?:[eE][+-]?[0-9]+)?"
                if cells.str.fullmatch(pattern).any():
                    marks.add(mark)
        return marks


def number(cell: str, marks: Callable[[], set[str]] = set) -> float:
    """A ValueError says why it is none. `marks` gives the decimal marks in use around it."""
    if cell.casefold() in _TRUTH:
        return _TRUTH[cell.casefold()]
    digits = re.sub(r"\s", " ", cell.replace("−", "-").removesuffix("%").strip())
    if re.fullmatch(_EITHER_WAY, digits):
        if "," in digits and marks() == {"."}:
            digits = digits.replace(",", "")
        elif ("," in digits) != (marks() == {","}):
            raise ValueError("which could be a decimal or thousands: save it without grouping")
    elif grouped := _GROUPED.fullmatch(digits):
        digits = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    digits = digits.replace(",", ".")
    if not re.fullmatch(_PLAIN, digits) or not np.isfinite(value := float(digits)):
        raise ValueError("which is not a finite number")
    return value / 100 if cell.endswith("%") else value


def read_table(
    source: str | Path | pd.DataFrame,
    expect: Sequence[str] = (),
    *,
    may_have: Sequence[str] = (),
    name: str = "the table",
) -> Table:
    """Read a table that has at least the columns in `expect`, and at least one row.

    Those names and `may_have` also find the header under a title, and a workbook's right sheet.
    The format is told from the content. `name` is what errors call a DataFrame.
    """
    if isinstance(source, pd.DataFrame):
        frame = _numbered(source)
    else:
        name = str(source)
        frame = _parse(read_bytes(Path(source)), name, [*expect, *may_have])
    table = Table(name, frame)
    if missing := [column for column in expect if not table.has(column)]:
        raise _lacking(name, missing, table.columns)
    if not len(table):
        raise InputError(f"{name} has no rows")
    return table


def read_bytes(path: Path) -> bytes:
    """All of a user's file, which may be a pipe."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > MAX_BYTES
            data = b"" if too_large else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if too_large or len(data) > MAX_BYTES:
        raise InputError(f"{path} is too large; the limit is {MAX_BYTES / 2**30:g} GiB")
    return data


def decode(data: bytes, source: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source} is not UTF-8 text (line {line}): save it as UTF-8") from error
    if "\0" in text[:100]:
        raise InputError(f"{source} is not UTF-8 text: save it as UTF-8")
    return text


def _parse(data: bytes, source: str, expect: Sequence[str]) -> pd.DataFrame:
    if (data.startswith(b"PAR1") and data.endswith(b"PAR1")) or source.endswith(".parquet"):
        return _parquet(data, source)
    if data.startswith(b"PK\x03\x04"):
        return _workbook(data, source, expect)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source} is an old or protected Excel file: save it as xlsx or CSV")
    text = decode(data, source)
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _json_records(text, source)
    return _delimited(text, source, expect)


def _parquet(data: bytes, source: str) -> pd.DataFrame:
    import pyarrow

    try:
        return _numbered(pd.read_parquet(io.BytesIO(data)))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{source} is not a readable Parquet file: {error}") from error


def _workbook(data: bytes, source: str, expect: Sequence[str]) -> pd.DataFrame:
    import openpyxl

    def rows(sheet: "openpyxl.worksheet.worksheet.Worksheet") -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some programs record a wrong size, which would drop rows
        return ([_as_text(cell) for cell in row] for row in sheet.iter_rows(values_only=True))

    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        heads = {sheet: list(islice(rows(sheet), _HEAD_ROWS)) for sheet in book.worksheets}
        filled = [sheet for sheet, head in heads.items() if any(map(any, head))]
        matched = {sheet: _header(heads[sheet], expect)[0] for sheet in filled}
        most = max([*matched.values(), 1]) if expect else 0
        fitting = [sheet for sheet in filled if matched[sheet] == most]
        if len(fitting) > 1:
            titles = ", ".join(repr(sheet.title) for sheet in fitting)
            raise InputError(f"{source} has several sheets that could be the table: {titles}")
        return _below_header(rows((fitting or filled or book.worksheets)[0]), source, expect)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{source} is not a readable xlsx workbook: {error}") from error


def _json_records(text: str, source: str) -> pd.DataFrame:
    """One object a line, or one list of objects."""
    is_list = text.lstrip().startswith("[")
    records: dict[int, object] = {}
    for row, line in enumerate([text] if is_list else re.split(r"\r\n?|\n", text), 1):
        try:
            if line.strip():
                value = json.loads(line)
                records |= dict(enumerate(value, 1)) if is_list else {row: value}
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{source}, row {row}: not a complete JSON object ({error})") from None
    cells = []
    for row, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{source}, row {row}: not a JSON object")
        cells.append({key: _as_text(value) for key, value in record.items()})
    return pd.DataFrame(cells, index=list(records), dtype="string")


def _delimited(text: str, source: str, expect: Sequence[str]) -> pd.DataFrame:
    csv.field_size_limit(MAX_BYTES)

    def promise(separator: str) -> tuple[int, int]:
        lines = io.StringIO(text[:1_000_000], newline="")
        head = list(islice(csv.reader(lines, delimiter=separator), _HEAD_ROWS))
        matched, index = _header(head, expect)
        width = len(head[index]) if head else 0
        return matched, (width - 1) * sum(len(row) == width for row in head[index:])

    def rows(separator: str) -> Iterator[list[str]]:
        number = 0
        try:
            for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True):
                number += 1
                yield [] if number == 1 and declared else row
        except csv.Error as error:
            raise InputError(f"{source}, row {number + 1}: unmatched quote ({error})") from error

    if declared := re.match(r"sep=([,;\t|])\r?\n", text):  # Excel's own hint
        return _below_header(rows(declared[1]), source, expect)
    best = max(_SEPARATORS, key=promise)
    # In a table of one column, a comma is part of the cell.
    return _below_header(rows(best if promise(best)[1] else "\x1f"), source, expect)


def _header(head: Sequence[Sequence[str]], expect: Sequence[str]) -> tuple[int, int]:
    """How many of the expected names the likeliest header has, and its index in `head`."""
    wanted = [column_key(name) for name in expect]
    matches = [sum(map({column_key(c) for c in row}.__contains__, wanted)) for row in head]
    if any(matches):
        return max(matches), matches.index(max(matches))
    widths = [sum(bool(cell.strip()) for cell in row) for row in head]
    usual = Counter(width for width in widths if width).most_common(1)
    least = max(min(usual[0][0], 2), usual[0][0] - 1) if usual else 0  # a corner may be blank
    return 0, next((i for i, width in enumerate(widths) if width >= least), 0)


def _below_header(rows: Iterable[list[str]], source: str, expect: Sequence[str]) -> pd.DataFrame:
    """Leaves out blank rows and columns, and the header's copies where files were joined."""
    grid = list(rows)
    if not any(map(any, grid)):
        raise InputError(f"{source} is empty")
    start = _header(grid[:_HEAD_ROWS], expect)[1]
    header, numbers, body = grid[start], [], []
    width = len(header)
    for number, row in enumerate(islice(grid, start + 1, None), start + 2):
        if not "".join(row).strip() or (width > 1 and row == header):
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise InputError(
                    f"{source}, row {number}: {len(row)} cells under {width} headers; "
                    "a cell that holds the separator needs quotes"
                )
            row = (row + [""] * width)[:width]
        numbers.append(number)
        body.append(row)
    frame = pd.DataFrame(body, index=numbers, columns=[h.strip() for h in header], dtype="string")
    used = [bool(name) or cells.str.strip().ne("").any() for name, cells in frame.items()]
    return frame.loc[:, used]


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """A typed table, with rows counted from 1. A named index is a column like any other."""
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    frame = frame.set_axis(range(1, len(frame) + 1)).rename(columns=lambda c: str(c).strip())
    return frame.dropna(how="all")


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, float):  # spreadsheets hold 7 as 7.0
        return "" if cell != cell else str(cell).removesuffix(".0")
    if isinstance(cell, np.ndarray):  # a list, as Parquet gives it
        cell = cell.tolist()
    if isinstance(cell, dict | list | tuple):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def _lacking(source: str, missing: Sequence[str], present: Sequence[str]) -> InputError:
    listed = ", ".join(repr(name[:40]) for name in present[:20]) + ", ..." * (len(present) > 20)
    return InputError(
        f"{source} has no column {' or '.join(map(repr, missing))}; its columns are {listed}"
    )
