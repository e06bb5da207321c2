"""CSV and its kin."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice

from lmchoice.errors import InputError
from lmchoice.tables.header import HEAD_ROWS, below_header, find_header
from lmchoice.tables.table import Table

_SEPARATORS = ",;\t|"
_LINE_END = re.compile(r"\r\n?|\n")
_QUOTING_ADVICE = (
    'If the quote is part of the text, put the whole cell in quotes and double it (""); '
    "or save the table as xlsx or JSON Lines"
)


def read_delimited(text: str, source: str, expect: Sequence[str], keep_empty: bool) -> Table:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    declared = re.match(r"sep=([,;\t|])\r?\n", text)  # Excel's own hint
    separator = declared[1] if declared else _likeliest_separator(text, expect)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    grid: list[list[str]] = []
    try:
        grid.extend(reader)
    except csv.Error as error:
        raise InputError(
            f"{source}, row {len(grid) + 1}: unmatched quote ({error}). {_QUOTING_ADVICE}"
        ) from error
    if declared:
        grid[0] = []
    if reader.line_num > len(grid):
        _check_no_rows_swallowed(grid, separator, source, expect, doubles_quotes='""' in text)
    return Table(source, below_header(grid, source, expect, keep_empty)[0])


def _likeliest_separator(text: str, expect: Sequence[str]) -> str:
    def promise(separator: str) -> tuple[int, int]:
        lines = io.StringIO(text[:1_000_000], newline="")
        head = list(islice(csv.reader(lines, delimiter=separator), HEAD_ROWS))
        matched, index = find_header(head, expect)
        width = len(head[index]) if head else 0
        return matched, (width - 1) * sum(len(row) == width for row in head[index:])

    best = max(_SEPARATORS, key=promise)
    # In a table of one column, a comma is part of the cell.
    return best if promise(best)[1] else "\x1f"


def _check_no_rows_swallowed(
    grid: list[list[str]], separator: str, source: str, expect: Sequence[str], doubles_quotes: bool
) -> None:
    """Two stray quotes make one valid cell of all the rows between them.

    So a cell whose lines would pass for rows is refused. Where the rest of the file shows that its
    writer knew how to quote, one such line is taken for chance.
    """
    header = grid[find_header(grid[:HEAD_ROWS], expect)[1]]
    if len(header) < 2:
        return  # any line would pass for a row
    divider = _divider(separator, spaced=header[1].startswith(" "))
    suspects, quotes_well = [], doubles_quotes
    for number, row in enumerate(grid, 1):
        if "\n" not in (joined := separator.join(row)) and "\r" not in joined:
            continue
        first, *rest = _LINE_END.split(joined)
        cells = [len(divider.findall(line)) + 1 for line in rest if line.strip(f"{separator} ")]
        whole = cells.count(len(header))
        # A quote within the cell was doubled, so those around it were meant.
        is_meant = any('"' in cell and _LINE_END.search(cell) for cell in row)
        if not is_meant and 2 * whole > len(cells) and first.count(separator) + 1 >= len(header):
            suspects.append((number, len(rest), whole))
        else:
            quotes_well = True
    for number, lines, whole in suspects:
        if whole > 1 or not quotes_well:
            raise InputError(
                f"{source}, row {number}: a quote opens a cell that takes in the next "
                f"{'line' if lines == 1 else f'{lines:,} lines'}, where there seem to be rows of "
                f"the table. {_QUOTING_ADVICE}"
            )


def _divider(separator: str, spaced: bool) -> re.Pattern[str]:
    """A separator, but not where prose, a number or an indent would have one."""
    if separator == "\t":
        return re.compile(r"(?<!^)\t")
    if separator == "," and not spaced:
        return re.compile(r"(?<![0-9]),(?! )|(?<=[0-9]),(?! |[0-9]{3}(?![0-9]))")
    return re.compile(re.escape(separator) + ("" if spaced else "(?! )"))
