"""What a report is made of. Every string is plain text, and the page escapes it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure as Canvas


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """A table as plain data for a summary, with null where it has no value."""
    return list(json.loads(frame.to_json(orient="records", double_precision=15)))


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Caution:
    """Something that a reader must know before using the numbers near it."""

    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    """Shown with its column names as headings. `file` names the CSV table that has all of it."""

    caption: str
    frame: pd.DataFrame
    file: str | None = None
    folded: bool = False


@dataclass(frozen=True)
class Figure:
    """`draw` fills an empty canvas of `size` inches. It is saved as figures/`name`.svg and .pdf."""

    name: str
    caption: str
    draw: Callable[[Canvas], None]
    size: tuple[float, float] = (7.0, 3.2)


@dataclass(frozen=True)
class Explorer:
    """Bar charts of distributions, chosen with selectors. `explorer.py` builds `data`."""

    data: Mapping[str, Any]


Part = Text | Caution | Bullets | Table | Figure | Explorer


def constant_columns(
    frame: pd.DataFrame, among: Iterable[str] = ("model", "decoding")
) -> list[str]:
    """Those that have one value throughout, which a table can leave to the page's subtitle."""
    return [name for name in among if name in frame and frame[name].nunique() == 1]


def tabled(
    caption: str, frame: pd.DataFrame, file: str | None = None, *, folded: bool = False
) -> list[Part]:
    """A tidy table with its column names as words, or nothing if it is empty."""
    shown = frame.rename(
        columns=lambda name: re.sub(r"\b(tv|kl)\b", lambda m: m[0].upper(), name.replace("_", " "))
    )
    return [] if frame.empty else [Table(caption, shown, file, folded)]


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    sections: Sequence[Section]
    summary: Mapping[str, Any]  # becomes summary.json
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # become tables/NAME.csv
