"""A log of replies as sampled distributions."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.question import Prompt, Question, as_aliases, as_options, integer_range
from lmchoice.answers.reader import Reader, check_extract
from lmchoice.answers.replies import Finish
from lmchoice.answers.sample import Sample
from lmchoice.answers.wording import printable
from lmchoice.errors import InputError
from lmchoice.logs.endings import Endings
from lmchoice.logs.reading import Log, column_at, read_log
from lmchoice.results.results import HasResults, Results
from lmchoice.store.folder import RunFolder, check_spares, open_folder
from lmchoice.tables import Table
from lmchoice.tables.table import as_text

MAX_GROUPS = 20_000
MAX_COUNTS = 20_000_000  # groups times their options
_REMEMBERED = 10_000  # readings of replies, for each range


@dataclass(frozen=True)
class Tally:
    """One group's replies. Tables and JSON leave their decoding blank: a log does not say."""

    group: dict[str, str]
    distribution: Distribution
    failed: int = 0  # how many of the replies that count as cut are requests that failed

    @property
    def sample(self) -> Sample:
        assert self.distribution.sample is not None
        return self.distribution.sample

    @cached_property
    def label(self) -> str:
        return ", ".join(printable(value) or "(blank)" for value in self.group.values()) or "all"

    def to_dict(self) -> dict[str, Any]:
        return {"group": self.group, **self.distribution.to_dict(), "failed": self.failed}


class Tallies(HasResults, list[Tally]):
    """A list of groups. As `results`, each is a row, whose `model` is the log's name."""

    @property
    def results(self) -> Results:
        labels = pd.DataFrame(
            {"model": each.distribution.source.model, "decoding": "not known", "row": each.label}
            for each in self
        )
        results = Results.of(labels, [each.distribution for each in self])
        given = pd.DataFrame([each.group for each in self], index=labels.index)
        return replace(results, given=given, notes=self[0].distribution.prompt.notes)


def read_results(folder: RunFolder) -> Results:
    return read_tallies(folder.contents).results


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


def _write_report(out: Path, contents: dict[str, Any], tallies: list[Tally]) -> None:
    from lmchoice.logs.report import report_of
    from lmchoice.report.publish import publish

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


def read_tallies(contents: dict[str, Any]) -> Tallies:
    """Parse the replies that `contents` holds raw. A folder of format 1 has only some keys."""
    aliases = tuple(map(tuple, contents.get("aliases", ())))

    @cache
    def asked(*ends: int) -> tuple[Question, Reader]:
        options = as_options(integer_range(*ends) if ends else contents["options"])
        question = Question(
            Prompt("logged"), options, aliases=aliases, extract=contents.get("extract")
        )
        reader = Reader(question)
        # Groups mostly give the same few replies.
        reader.read = lru_cache(_REMEMBERED)(reader.read)  # type: ignore[method-assign]
        return question, reader

    source = Source(contents["log"], "log", "", "unknown", "unknown")
    tallies, size = Tallies(), 0
    endings = Endings(reply for entry in contents["groups"] for reply in entry["replies"])
    notes = *contents.get("notes", ()), *endings.notes, *_look_alikes(contents["groups"])
    prompt = Rendered("", (), raw=False, notes=notes)
    for entry in contents["groups"]:
        question, reader = asked(
            *(int(entry["group"][name]) for name in contents["range_columns"] or ())
        )
        if (size := size + len(question.options)) > MAX_COUNTS:
            raise InputError(f"the groups have more than {MAX_COUNTS:,} options between them")
        replies: Counter[tuple[str, Finish]] = Counter()
        for text, reason, count in entry["replies"]:
            replies[text, endings.finish(reason)] += count
        failed = sum(count for _, reason, count in entry["replies"] if endings.is_failure(reason))
        sample = Sample.count(reader, len(question.options), replies)
        joint = sample.counts / sample.size
        counted = Distribution(
            question, joint, Decoding(), "sampled", source, prompt, sample=sample
        )
        tallies.append(Tally(entry["group"], counted, failed))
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
