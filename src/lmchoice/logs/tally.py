"""A log of replies as sampled distributions."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.question import Prompt, Question, as_options, integer_range
from lmchoice.answers.reader import Reader
from lmchoice.answers.replies import Finish
from lmchoice.answers.sample import Sample
from lmchoice.answers.wording import printable
from lmchoice.errors import InputError
from lmchoice.store.folder import open_folder
from lmchoice.tables import Table, read_table

MAX_GROUPS = 20_000
MAX_COUNTS = 20_000_000  # groups times their options
_REMEMBERED = 10_000  # readings of replies, for each range

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "refusal": "refusal",
    "content_filter": "refusal",
}


@dataclass(frozen=True)
class Tally:
    """One group's replies. Tables and JSON leave their decoding blank: a log does not say."""

    group: dict[str, str]
    distribution: Distribution

    @property
    def sample(self) -> Sample:
        assert self.distribution.sample is not None
        return self.distribution.sample

    @cached_property
    def label(self) -> str:
        return ", ".join(map(printable, self.group.values())) or "all"

    def to_dict(self) -> dict[str, Any]:
        return {"group": self.group, **self.distribution.to_dict()}


def tally(
    log: str | os.PathLike[str] | pd.DataFrame,
    column: str,
    options: Iterable[int | str] | None = None,
    *,
    range_columns: tuple[str, str] | None = None,
    by: str | Sequence[str] = (),
    finish_column: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> list[Tally]:
    """Count the replies in `column` of a CSV, JSON Lines, xlsx or Parquet file, or a DataFrame.

    Give `options`, or the two `range_columns` that hold each row's lowest and highest integer. Rows
    are grouped by `by` and by their range, in order of first appearance. `finish_column` tells
    which replies were cut off or refused. With `out`, that folder gets a report.
    """
    if (options is None) == (range_columns is None):
        raise InputError(
            "give the options in one way: a list or range of them, or two range columns"
        )
    if range_columns is not None and (isinstance(range_columns, str) or len(range_columns) != 2):
        raise InputError(f"range_columns names two columns, low and high; got {range_columns!r}")
    if not isinstance(log, str | os.PathLike | pd.DataFrame):
        raise InputError(f"a log is a file's path or a DataFrame; got {type(log).__name__}")
    fixed = None if options is None else as_options(options)
    names = list(dict.fromkeys([*([by] if isinstance(by, str) else by), *(range_columns or ())]))
    source = log if isinstance(log, pd.DataFrame) else Path(log)
    table = read_table(source, [column, *names, *filter(None, [finish_column])])
    contents = {
        "log": Path(table.source).name,
        "options": fixed,
        "range_columns": range_columns,
        "groups": _groups(table, column, names, range_columns or (), finish_column),
    }
    tallies = read_tallies(contents)
    if out is not None:
        from lmchoice.logs.report import report_of
        from lmchoice.report.publish import publish

        with open_folder(Path(out), create="tally") as folder:
            folder.manifest.contents = contents
            publish(report_of(tallies), folder)
    return tallies


def _groups(
    table: Table, column: str, names: list[str], ends: Sequence[str], finish_column: str | None
) -> list[dict[str, Any]]:
    """Each group's labels, and its distinct replies as [text, finish, count]."""
    labels = [
        _integers(table, name) if name in ends else table.text(name, blanks=True) for name in names
    ]
    finish = table.text(finish_column, blanks=True) if finish_column else ""
    frame = pd.DataFrame({**dict(enumerate(labels)), -2: table.raw(column), -1: finish})
    counts = frame.groupby(list(frame.columns), sort=False).size()
    groups: dict[tuple[str, ...], dict[tuple[str, Finish], int]] = {}
    for (*label, text, ending), count in zip(counts.index.tolist(), counts.tolist(), strict=True):
        replies = groups.setdefault(tuple(normalize("NFC", str(each)) for each in label), {})
        reply = text, _FINISHES.get(ending.lower(), "stop")
        replies[reply] = replies.get(reply, 0) + count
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


def read_tallies(contents: dict[str, Any]) -> list[Tally]:
    """Parse the replies that `contents` holds raw."""

    @cache
    def asked(*ends: int) -> tuple[Question, Reader]:
        options = as_options(integer_range(*ends) if ends else contents["options"])
        reader = Reader(question := Question(Prompt("logged"), options))
        # Groups mostly give the same few replies.
        reader.read = lru_cache(_REMEMBERED)(reader.read)  # type: ignore[method-assign]
        return question, reader

    source = Source(contents["log"], "log", "", "unknown", "unknown")
    tallies, size = [], 0
    prompt = Rendered("", (), raw=False, notes=_look_alikes(contents["groups"]))
    for entry in contents["groups"]:
        question, reader = asked(
            *(int(entry["group"][name]) for name in contents["range_columns"] or ())
        )
        if (size := size + len(question.options)) > MAX_COUNTS:
            raise InputError(f"the groups have more than {MAX_COUNTS:,} options between them")
        replies = {(text, finish): count for text, finish, count in entry["replies"]}
        sample = Sample.count(reader, len(question.options), replies)
        joint = sample.counts / sample.size
        found = Distribution(question, joint, Decoding(), "sampled", source, prompt, sample=sample)
        tallies.append(Tally(entry["group"], found))
    return tallies


def _look_alikes(groups: list[dict[str, Any]]) -> tuple[str, ...]:
    """Labels that differ only in case or a final stop may be a slip, or the very thing studied."""
    seen: dict[tuple[str, str], str] = {}
    notes: dict[str, None] = {}
    for name, label in (pair for entry in groups for pair in entry["group"].items()):
        first = seen.setdefault((name, normalize("NFKC", label).casefold().rstrip(".")), label)
        if first != label:
            notes[f"{first!r} and {label!r} in {name} are counted as separate groups."] = None
    return tuple(notes)[:10]


def document(tallies: Sequence[Tally]) -> dict[str, Any]:
    """In the shape of `pick --json`. Where ranges differ, each result has its own options."""
    first = tallies[0].distribution
    same = all(each.distribution.options == first.options for each in tallies)
    results = [
        each.to_dict() | ({} if same else {"options": each.distribution.options})
        for each in tallies
    ]
    return {
        "model": first.source.model,
        "options": first.options if same else None,
        "notes": first.prompt.notes,
        "results": results,
    }
