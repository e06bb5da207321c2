"""Finding the header in rows of cells, and the table below it."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

import pandas as pd

from lmchoice.errors import InputError
from lmchoice.tables.table import column_key

HEAD_ROWS = 100  # the header is looked for among these


def find_header(head: Sequence[Sequence[str]], expect: Sequence[str]) -> tuple[int, int]:
    """How many of the expected names the likeliest header has, and its index in `head`."""
    wanted = [column_key(name) for name in expect]
    matches = [sum(map({column_key(c) for c in row}.__contains__, wanted)) for row in head]
    if any(matches):
        return max(matches), matches.index(max(matches))
    widths = [sum(bool(cell.strip()) for cell in row) for row in head]
    usual = Counter(width for width in widths if width).most_common(1)
    least = max(min(usual[0][0], 2), usual[0][0] - 1) if usual else 0  # a corner may be blank
    return 0, next((i for i, width in enumerate(widths) if width >= least), 0)


def below_header(
    grid: Sequence[list[str]], source: str, expect: Sequence[str], keep_empty: bool = False
) -> tuple[pd.DataFrame, list[int]]:
    """The table, and the position in `grid` of each of its columns.

    Leaves out blank rows and columns, and the header's copies where files were joined. With
    `keep_empty`, an empty cell under a lone header is a row, though a blank line is not.
    """
    if not any(map(any, grid)):
        raise InputError(f"{source} is empty")
    start = find_header(grid[:HEAD_ROWS], expect)[1]
    header, numbers, body = grid[start], [], []
    width = len(header)
    for number, row in enumerate(islice(grid, start + 1, None), start + 2):
        is_cell = keep_empty and width == len(row) == 1
        if not (is_cell or "".join(row).strip()) or (width > 1 and row == header):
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
    return frame.loc[:, used], [position for position in range(width) if used[position]]
