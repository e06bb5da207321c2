"""What a column of a table of alternatives holds: names, words, numbers or money."""

import re

import numpy as np
import pandas as pd

from lmchoice.decisions.data import Floats
from lmchoice.tables import Table, column_key

_NOT_VALUES = re.compile(
    r"alternative|context|description|id|index|label|name|notes?|text|(unnamed:_\d+)?"
)
_NUMBER_IN_WORDS = r"(?i)nan|n/?a|null|none|[+-]?inf(?:inity)?|true|false|yes|no|#.*"
_MONEY = r"([-+−]?)\s*([$£¥€]?)\s*([-+−]?[0-9.,][0-9.,'’ \xa0]*?)\s*([$£¥€]?)"


def value_columns(table: Table) -> list[str]:
    """All but those that name or describe a row, and the row numbers that pandas and R add."""
    return [name for name in table.columns if not _NOT_VALUES.fullmatch(column_key(name))]


def is_words(table: Table, name: str) -> bool:
    """A column of remarks or categories, as against one of numbers that are missing or spoiled."""
    cells = table.text(name, blanks=True)
    cells = cells[cells != ""].drop_duplicates()
    lettered = cells.str.contains("^[^-+−.,0-9$£¥€]|[A-DF-Za-df-z]") | cells.str.fullmatch(r"\$+")
    in_words = cells.str.fullmatch(_NUMBER_IN_WORDS)
    return bool(lettered.all() and not in_words.all())


def amount(text: str, table: Table) -> float:
    """A number, perhaps with a sign of currency. A ValueError says why it is none."""
    if not (found := re.fullmatch(_MONEY, text.strip())):
        return table.number(text)
    sign, before, digits, _ = found.groups()
    if before in ("$", "£", "¥") and re.fullmatch(r"[-+−]?\d{1,3}(,\d{3})+(\.\d+)?", digits):
        digits = digits.replace(",", "")
    return table.number(sign + digits)


def amounts(table: Table, name: str) -> Floats:
    """A column of numbers, which may have signs of currency."""
    cells = table.text(name)
    if not cells.str.contains("[$£¥€]").any():
        return table.numbers(name)
    codes, distinct = pd.factorize(cells)
    values = np.zeros(len(distinct))
    for index, cell in enumerate(distinct):
        try:
            values[index] = amount(cell, table)
        except ValueError as error:
            row = cells.index[int(np.argmax(codes == index))]
            raise table.error(row, f"{name} is {cell[:40]!r}, {error}") from None
    return np.asarray(values[codes])
