"""Reading a user's table: CSV, TSV, xlsx, Parquet, JSON Lines or a DataFrame.

Cells stay text until a caller asks for numbers, so `007`, `NA` and `null` survive as written.
Every row keeps the number that it has in the file, and errors give that number.
"""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lmchoice.errors import InputError
from lmchoice.tables.delimited import read_delimited
from lmchoice.tables.json_records import is_json, read_json
from lmchoice.tables.numerals import number
from lmchoice.tables.table import Table, as_text, column_key, lacking

__all__ = ["Table", "column_key", "decode", "number", "read_bytes", "read_table"]

MAX_BYTES = 2**30


def read_table(
    source: str | Path | pd.DataFrame,
    expect: Sequence[str] = (),
    *,
    may_have: Sequence[str] = (),
    name: str = "the table",
    keep_empty: bool = False,
) -> Table:
    """Read a table that has at least the columns in `expect`, and at least one row.

    Those names and `may_have` also find the header under a title, and a workbook's right sheet.
    The format is told from the content. `name` is what errors call a DataFrame. With
    `keep_empty`, a row that is written and holds nothing is kept, as an empty reply must be.
    """
    if isinstance(source, pd.DataFrame):
        table = _typed(source, name, keep_empty)
    else:
        table = _parse(read_bytes(Path(source)), str(source), [*expect, *may_have], keep_empty)
    if missing := [column for column in expect if not table.has(column)]:
        raise lacking(table.source, missing, table.columns)
    if not len(table):
        raise InputError(f"{table.source} has no rows")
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


def _parse(data: bytes, source: str, expect: Sequence[str], keep_empty: bool) -> Table:
    if (data.startswith(b"PAR1") and data.endswith(b"PAR1")) or source.endswith(".parquet"):
        return _typed(_parquet(data, source), source, keep_empty)
    if data.startswith(b"PK\x03\x04"):
        from lmchoice.tables.workbook import read_workbook  # openpyxl is slow to import

        return read_workbook(data, source, expect)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source} is an old or protected Excel file: save it as xlsx or CSV")
    text = decode(data, source)
    if is_json(text):
        return read_json(text, source)
    return read_delimited(text, source, expect, keep_empty)


def _parquet(data: bytes, source: str) -> pd.DataFrame:
    import pyarrow

    try:
        return pd.read_parquet(io.BytesIO(data))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{source} is not a readable Parquet file: {error}") from error


def _typed(frame: pd.DataFrame, source: str, keep_empty: bool) -> Table:
    """Rows are counted from 1. A named index is a column too, unless one has its name."""
    if named := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(named, allow_duplicates=True)
    frame = frame.set_axis(range(1, len(frame) + 1)).rename(
        columns=lambda c: as_text(str(c)).strip()
    )
    return Table(source, frame if keep_empty else frame.dropna(how="all"))
