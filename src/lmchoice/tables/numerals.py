"""Numbers as people write them in tables."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_EITHER_WAY = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1,234: a thousand and more, or one and a bit
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([., '’])[0-9]{3}(?:\2[0-9]{3})*)(?!\2)([.,][0-9]+)?")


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


def decimal_marks(columns: Iterable["pd.Series[str]"]) -> set[str]:
    """The marks that the unambiguous numbers in some columns use."""
    marks = set()
    for column in columns:
        cells = column.drop_duplicates().str.strip().str.replace("−", "-").str.removesuffix("%")
        cells = cells[~cells.str.fullmatch(_EITHER_WAY, na=True)]
        for mark in ".,":
            if cells.str.fullmatch(rf"[+-]?[0-9]*[{mark}][0-9]+(?:[eE][+-]?[0-9]+)?").any():
                marks.add(mark)
    return marks
