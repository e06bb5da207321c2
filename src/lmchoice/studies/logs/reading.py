"""Finding a log's replies, and why each ended."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import pandas as pd

from lmchoice.answers.finish import ending_of
from lmchoice.errors import InputError
from lmchoice.studies.logs import formats
from lmchoice.studies.logs.paths import ABSENT, LISTS, at, follow, split, steps_of, text_paths
from lmchoice.tables import Table, read_table
from lmchoice.tables.table import as_text, as_texts

# Where services put a finish reason, from the reply's own level or one above it.
_REASON_PATHS = (
    "finish_reason",
    "finishReason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "finish",
    "choices.0.stop_reason",
    "incomplete_details.reason",
)
# A service's whole response, saved as the text of one cell.
_DUMPED = re.compile(
    r"""\s*+(?:[\[{]|\w++\().*?(?:(?:finish|stop|done)_?reason["']?+ ?+[:=]"""
    r"""|role["']?+ ?+[:=] ?+["']assistant)""",
    re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True)
class Log:
    """`replies` has `text` and `reason`. Its index is that of `table`, once for each reply."""

    table: Table
    replies: pd.DataFrame
    notes: list[str]


def read_log(
    source: Path | pd.DataFrame, column: str | None, finish_column: str | None, by: Sequence[str]
) -> Log:
    """`column`, `finish_column` and `by` are as in `tally`."""
    if isinstance(source, Path) and source.suffix == ".eval":
        raise InputError(f"{source} must be JSON first: inspect log convert --to json")
    paths = list(filter(None, [column, finish_column, *by]))
    names = dict.fromkeys([*paths, *(steps_of(path)[0] for path in paths)])
    table = read_table(source, may_have=list(names), keep_empty=True).stored
    table, notes = formats.inspect_samples(table)
    if len(table.columns) == 1 and (blank := _rows_between(table)):
        notes.append(
            f"Blank lines between the replies are not counted ({blank:,} of them). "
            'In a CSV of one column, an empty reply is written "".'
        )
    if column is None:
        replies = _by_layout(table)
    else:
        replies = _by_path(table, column)
        if finish_column is None and (finish_column := _reason_beside(table, column)):
            notes.append(f"Finish reasons are taken from {finish_column}.")
    if finish_column:
        given = _texts(table, finish_column, follow(table, finish_column)).str.strip()
        given = given.loc[replies.index]
        stands = (given == "") | (replies.reason == "refusal")
        replies["reason"] = replies.reason.where(stands.to_numpy(), given.to_numpy())
    return Log(table, replies, notes)


def column_at(table: Table, path: str) -> Table:
    """A table that has `path` as a column."""
    if table.has(path):
        return table
    return Table(table.source, _blank_if_absent(follow(table, path)).to_frame(path))


def _rows_between(table: Table) -> int:
    return int(table.frame.index[-1] - table.frame.index[0]) + 1 - len(table)


def _by_layout(table: Table) -> pd.DataFrame:
    if (layout := formats.layout_of(table)) is None:
        raise InputError(f"name the column of replies in {table.source}. {text_paths(table)}")
    rows, replies = [], []
    for row, *cells in table.frame.itertuples(name=None):
        for reply in layout(dict(zip(table.columns, cells, strict=True))):
            rows.append(row)
            replies.append(reply)
    return pd.DataFrame(replies, rows, ["text", "reason"])


def _by_path(table: Table, path: str) -> pd.DataFrame:
    """A row that lacks the path is a request that failed, unless it gives another reason."""
    values = follow(table, path)
    replies = pd.DataFrame({"text": _texts(table, path, values), "reason": ""})
    if values.dtype == object:
        replies.loc[[value is ABSENT for value in values], "reason"] = formats.FAILED.reason
    if (place := split(table, path)) and place[1][-1:] == ["content"]:
        column, steps = place
        beside = [at(cell, *steps[:-1], "refusal") for cell in table.values(column).tolist()]
        refused = [isinstance(text, str) and bool(text) for text in beside]
        replies.loc[refused, "text"] = list(map(as_text, compress(beside, refused)))
        replies.loc[refused, "reason"] = "refusal"
    return replies


def _texts(table: Table, path: str, values: pd.Series) -> "pd.Series[str]":
    """A structure is never read as text: its indices and counts would pass for answers."""
    if not isinstance(values.dtype, pd.StringDtype):
        for row, value in zip(values.index, values.tolist(), strict=True):
            if isinstance(value, (dict, *LISTS)):
                raise _not_text(table, path, row)
    texts = as_texts(_blank_if_absent(values))
    # A model may write such a text now and then, but not as a rule.
    distinct = list(filter(None, texts.unique().tolist()))
    if 2 * len(dumps := list(filter(_DUMPED.match, distinct))) > len(distinct):
        raise _not_text(table, path, texts.index[int((texts == dumps[0]).argmax())])
    return texts


def _not_text(table: Table, path: str, row: int) -> InputError:
    column = (split(table, path) or [path])[0]
    paths = text_paths(Table(table.source, table.frame.loc[[row]]), str(column))
    return table.error(row, f"{path} holds a structure, not text. {paths}")


def _blank_if_absent(values: pd.Series) -> pd.Series:
    if values.dtype != object:
        return values
    kept = [None if value is ABSENT else value for value in values.tolist()]
    return pd.Series(kept, values.index, dtype=object)


def _reason_beside(table: Table, path: str) -> str | None:
    """The nearest path that has a usual name for finish reasons, and holds a known one."""
    steps = steps_of(path)
    for end in reversed(range(len(steps))):
        for name in _REASON_PATHS:
            if (place := split(table, beside := ".".join([*steps[:end], name]))) is None:
                continue
            reasons = (at(cell, *place[1]) for cell in table.values(place[0]).tolist())
            if any(
                isinstance(r, str) and ending_of(r) not in ("blank", "unknown") for r in reasons
            ):
                return beside
    return None
