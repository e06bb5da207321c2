"""A log of replies as sampled distributions."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from lmchoice.answers.question import as_aliases, as_options
from lmchoice.answers.reader import check_extract
from lmchoice.errors import InputError
from lmchoice.store.folder import check_spares, open_folder
from lmchoice.studies.logs.reading import Log, column_at, read_log
from lmchoice.studies.logs.tallies import Tallies, read_tallies
from lmchoice.tables import Table
from lmchoice.tables.table import as_text

MAX_GROUPS = 20_000


def tally(
    log: str | os.PathLike[str] | pd.DataFrame,
    column: str | None = None,
    options: Iterable[int | str] | None = None,
    *,
    range_columns: tuple[str, str] | None = None,
    by: str | Sequence[str] = (),
    finish_column: str | None = None,
    aliases: Mapping[Any, int | str | Iterable[int | str]] | None = None,
    extract: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Tallies:
    """Count logged replies: a `Tally` for each group, in order of first appearance.

    Any column may be given as a dotted path into nested data: `choices.0.message.content`.

    Args:
        log: A CSV, TSV, JSON, JSON Lines, xlsx or Parquet file, or a DataFrame.
        column: Where the replies are. OpenAI's output and Inspect's logs need none.
        options: The answers to count. Give these or `range_columns`.
        range_columns: The two columns that hold each row's lowest and highest integer.
        by: Columns to group by. Rows are also grouped by their range.
        finish_column: Where each reply's finish reason is. By default a column beside the replies
            with a usual name, such as `finish_reason`; "" for none.
        aliases: For some of `options`, other names that count as them.
        extract: Where a reply holds its answer: a regular expression, or `json:KEY`.
        out: A folder for a report.
    """
    _check_arguments(log, column, options, range_columns)
    check_extract(extract)
    if aliases and range_columns:
        raise InputError("aliases need one list of options, not a range for each row")
    fixed = None if options is None else as_options(options)
    contents: dict[str, Any] = {
        "options": fixed,
        "range_columns": range_columns,
        "aliases": as_aliases(aliases, fixed or ()),
        "extract": extract,
    }
    if out is not None:
        check_spares(Path(out), [log])
    names = list(dict.fromkeys([*([by] if isinstance(by, str) else by), *(range_columns or ())]))
    read = read_log(
        log if isinstance(log, pd.DataFrame) else Path(log), column, finish_column, names
    )
    contents["log"] = as_text(Path(read.table.source).name)
    contents |= {"notes": read.notes, "groups": _groups(read, names, range_columns or ())}
    tallies = read_tallies(contents)
    if out is not None:
        _write_report(Path(out), contents, tallies)
    return tallies


def _check_arguments(log: object, column: object, options: object, range_columns: Any) -> None:
    if (options is None) == (range_columns is None):
        raise InputError(
            "give the options in one way: a list or range of them, or two range columns"
        )
    if range_columns is not None and (isinstance(range_columns, str) or len(range_columns) != 2):
        raise InputError(f"range_columns names two columns, low and high; got {range_columns!r}")
    if not isinstance(log, str | os.PathLike | pd.DataFrame):
        raise InputError(f"a log is a file's path or a DataFrame; got {type(log).__name__}")
    if not isinstance(column, str | None):
        raise InputError(
            f"column is a name or a dotted path; got {column!r:.60}. "
            "Without a column, give the options as options="
        )


def _write_report(out: Path, contents: dict[str, Any], tallies: Tallies) -> None:
    from lmchoice.report.publish import publish
    from lmchoice.studies.logs.report import report_of

    with open_folder(out, create="tally") as folder:
        folder.manifest.contents = contents
        publish(report_of(tallies), folder)


def _groups(log: Log, names: list[str], ends: Sequence[str]) -> list[dict[str, Any]]:
    """Each group's labels, and its distinct replies as [text, finish reason, count]."""
    frame = log.replies.set_axis([-2, -1], axis="columns")
    for place, name in enumerate(names):
        table = column_at(log.table, name)
        labels = _integers(table, name) if name in ends else table.text(name, blanks=True)
        frame.insert(place, place, labels.loc[frame.index])
    counts = frame.groupby(list(frame.columns), sort=False).size()
    groups: dict[tuple[str, ...], Counter[tuple[str, str]]] = defaultdict(Counter)
    for (*label, text, reason), count in zip(counts.index.tolist(), counts.tolist(), strict=True):
        groups[tuple(normalize("NFC", str(part)) for part in label)][text, reason] += count
        if len(groups) > MAX_GROUPS:
            raise InputError(
                f"grouping by {', '.join(names)} gives more than {MAX_GROUPS:,} groups"
            )
    return [
        {
            "group": dict(zip(names, label, strict=True)),
            "replies": [[*k, n] for k, n in replies.items()],
        }
        for label, replies in groups.items()
    ]


def _integers(table: Table, name: str) -> pd.Series:
    values = table.numbers(name)
    if (bad := (values % 1 != 0) | (abs(values) > 1e15)).any():
        row = bad.argmax()
        raise table.error(
            int(table.frame.index[row]), f"{name} is {values[row]:g}, which cannot end a range"
        )
    return pd.Series(values.astype(int), index=table.frame.index)
