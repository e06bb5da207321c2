"""A log's columns as groups of `Judged` rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lmchoice.answers.metrics import Floats, normalised
from lmchoice.errors import InputError, keyword
from lmchoice.options_file import as_typed
from lmchoice.report.prose import counted, listed
from lmchoice.results.evaluation.judged import (
    MAX_CELLS,
    MAX_GROUPS,
    NONE,
    Group,
    Judged,
    first_share,
    majority,
    mean_of_known,
)
from lmchoice.results.intervals import Flags, Ints
from lmchoice.studies.logs.labels import LabelReader, Labels, Reading, text_at
from lmchoice.studies.logs.reading import Log, column_at, read_log
from lmchoice.studies.surveys.forms import Names
from lmchoice.studies.surveys.targets import TIE
from lmchoice.tables import column_key
from lmchoice.views.wording import quote

_ROUNDING = 0.02  # by which rounded probabilities may exceed a total of 1


@dataclass(frozen=True)
class Columns:
    """The column that plays each part. `lmchoice.evaluate` explains them."""

    answer: str | None = None
    truth: Sequence[str] = ()
    by: Sequence[str] = ()
    cluster: Sequence[str] = ()
    id: str | None = None
    weight: str | None = None
    finish: str | None = None
    probabilities: Mapping[str, str] = field(default_factory=dict)
    confidence: str | None = None
    swapped: str | None = None
    systems: Sequence[str] = ()
    lengths: Sequence[str] = ()

    @property
    def is_pair(self) -> bool:
        return bool(self.swapped or self.systems or self.lengths)

    @property
    def others(self) -> list[str]:
        """All but the answer and its finish reason."""
        single = self.id, self.weight, self.confidence, self.swapped
        several = *self.truth, *self.by, *self.cluster, *self.systems, *self.lengths
        return [*several, *self.probabilities.values(), *filter(None, single)]


def read_groups(
    source: Path | pd.DataFrame, columns: Columns, reading: Reading
) -> tuple[list[Group], list[str]]:
    """With the notes on how they were read."""
    first = columns.answer or next(iter(columns.probabilities.values()), None)
    log = _without_empty_rows(read_log(source, first, columns.finish, columns.others), columns)
    has_answers = columns.answer is not None or not columns.probabilities
    if reading.options is None and len(columns.probabilities) > 1:
        reading = replace(reading, options=tuple(columns.probabilities))
    labels = LabelReader(log, columns.truth, reading, has_answers).read()
    notes = [*log.notes, *labels.notes]
    judged = _with_probabilities(_judged(log, columns, labels), log, columns, has_answers, notes)
    by = pd.DataFrame({name: text_at(log, name).array for name in columns.by})
    members = members_of(by, len(judged))
    swapped = _swapped(log, columns.swapped)
    judged = _identified(judged, log, columns, members, swapped, notes)
    if columns.is_pair:
        judged = _as_pairs(judged, log, columns, swapped)
        if reading.options is None:
            notes.append(f"{quote(judged.classes[0])} is taken to be the response shown first.")
    groups = [Group(labels, judged.take(rows)) for labels, rows in members]
    return [
        Group(g.labels, _with_flips(g.judged)) for g in groups
    ] if columns.swapped else groups, notes


def members_of(by: pd.DataFrame, rows: int) -> list[tuple[dict[str, str], Ints]]:
    """Each group's labels and rows, in order of first appearance. With no columns, there is one."""
    if by.columns.empty:
        return [({}, np.arange(rows))]
    names = list(by.columns)
    codes = by.groupby(names, sort=False).ngroup().to_numpy()
    if codes.max() >= MAX_GROUPS:
        raise InputError(f"grouping by {', '.join(names)} gives more than {MAX_GROUPS:,} groups")
    parts = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return [(dict(zip(names, map(as_typed, by.iloc[own[0]]), strict=True)), own) for own in parts]


def _without_empty_rows(log: Log, columns: Columns) -> Log:
    """Spreadsheets save rows that hold nothing."""
    if not (empty := (log.replies.text == "").to_numpy()).any():
        return log
    for name in columns.others:
        empty = empty & (text_at(log, name) == "").to_numpy()
    if empty.all():
        raise InputError(f"{log.table.source} has no rows with an answer or a truth")
    return replace(log, replies=log.replies[~empty])


def _numbers(log: Log, path: str, what: str, most: float, *, blanks: bool = False) -> Floats:
    table = column_at(log.table, path)
    values = pd.Series(table.numbers(path, blanks=True), table.frame.index).loc[log.replies.index]
    if (bad := (values < 0) | (values > most) | (values.isna() & (not blanks))).any():
        value = values.iloc[place := int(bad.argmax())]
        cell = "blank" if np.isnan(value) else f"{value:g}"
        raise log.table.error(
            values.index[place], f"{path} is {cell}; {what} is from 0 to {most:g}"
        )
    return np.asarray(values, dtype=np.float64)


def _judged(log: Log, columns: Columns, labels: Labels) -> Judged:
    rows, has_raters = len(log.replies), len(columns.truth) > 1
    weights = _numbers(log, columns.weight, "a weight", 1e15) if columns.weight else np.ones(rows)
    if not weights.any():
        raise InputError("every row has a weight of 0")
    codes = [pd.factorize(text_at(log, name, blanks=False))[0] for name in columns.cluster]
    scores = labels.true_scores
    return Judged(
        names=(names := log.replies.index.astype(str).to_numpy(object)),
        keys=names,
        weights=weights,
        cluster_codes=np.array(codes, dtype=np.int64).reshape(-1, rows).T,
        answer=labels.answer,
        truth=majority(labels.truth),
        classes=labels.classes,
        score=labels.score,
        true_score=None if scores is None or not columns.truth else mean_of_known(scores),
        rater_classes=labels.truth if has_raters and labels.classes else None,
        rater_scores=scores if has_raters else None,
    )


def _with_probabilities(
    judged: Judged, log: Log, columns: Columns, has_answers: bool, notes: list[str]
) -> Judged:
    if judged.score is not None and _is_probability(judged):
        notes.append("The answers are taken as probabilities that the truth is 1.")
        true = judged.truth if judged.true_score is None else judged.true_score
        truth = np.nan_to_num(true, nan=NONE).astype(np.int64)
        p = np.c_[1 - judged.score, judged.score]
        return replace(judged, classes=("0", "1"), truth=truth).with_probabilities(p)
    if not (columns.probabilities or columns.confidence):
        return judged
    if not judged.classes:
        raise InputError("probabilities go with classes, and these scores are fractional")
    if columns.confidence:
        own = _numbers(log, columns.confidence, "a probability", 1, blanks=True)
        own = np.where(judged.answered, own, np.nan)
        if len(judged.classes) != 2:
            return replace(judged, confidence=own)
        second = np.where(judged.answer == 1, own, 1 - own)
        return replace(judged, confidence=own, probabilities=np.c_[1 - second, second])
    p = _probabilities(judged.classes, log, columns.probabilities)
    if not has_answers:
        scores = None if judged.score is None else p @ np.array(judged.classes, dtype=float)
        return replace(judged.with_probabilities(p), score=scores)
    p[~judged.answered] = np.nan
    return replace(judged, probabilities=p, confidence=p[np.arange(len(p)), judged.answer])


def _is_probability(judged: Judged) -> bool:
    """Fractions from 0 to 1, set against labels that are 0 or 1."""
    if judged.classes or not judged.scores_are_shares:
        return False
    true = judged.true_score
    return bool(true is None or np.isin(true[judged.labelled], (0, 1)).all())


def _probabilities(classes: Sequence[str], log: Log, columns: Mapping[str, str]) -> Floats:
    """Given a valid answer, so a row's are scaled to sum to 1. Of two classes, one will do."""
    if len(log.replies) * len(classes) > MAX_CELLS:
        raise InputError(f"there are more than {MAX_CELLS:,} probabilities")
    if len(classes) == 1:
        raise InputError(
            f"the labels have a single class, {quote(classes[0])}: give the others too, with "
            f"{keyword('options', 'option')}"
        )
    names, p = Names(classes), np.zeros((len(log.replies), len(classes)))
    places = [names.place(option) for option in columns]
    for place, path in zip(places, columns.values(), strict=True):
        p[:, place] = _numbers(log, path, "a probability", 1, blanks=True)
    missing = [name for place, name in enumerate(classes) if place not in places]
    if len(classes) == 2 and missing:
        p[:, 1 - places[0]] = 1 - p[:, places[0]]
    elif missing:
        raise InputError(f"no column has the probability of {listed(list(map(quote, missing)), 5)}")
    if (over := (totals := p.sum(1)) > 1 + _ROUNDING).any():
        row = log.replies.index[int(over.argmax())]
        raise log.table.error(row, f"the probabilities sum to {totals[over.argmax()]:g}")
    return np.asarray(p / np.where(totals > 0, totals, np.nan)[:, None])


def _swapped(log: Log, path: str | None) -> Flags:
    if path is None:
        return np.zeros(len(log.replies), dtype=bool)
    if ((values := _numbers(log, path, "a flag, such as true or false,", 1)) % 1).any():
        raise InputError(f"{path} must be true or false, or 1 or 0")
    return np.asarray(values == 1)


def _identified(
    judged: Judged,
    log: Log,
    columns: Columns,
    members: Sequence[tuple[object, Ints]],
    swapped: Flags,
    notes: list[str],
) -> Judged:
    """With its rows' names and keys. Rows of a group that share an id are one cluster."""
    name = columns.id or (
        "id" if log.table.has("id") and (text_at(log, "id") != "").all() else None
    )
    group, place = np.empty((2, len(judged)), dtype=np.int64)
    for number, (_, rows) in enumerate(members):
        group[rows], place[rows] = number, np.arange(1, len(rows) + 1)
    ids = judged.names if name is None else text_at(log, name, blanks=False).to_numpy(object)
    codes = pd.factorize(ids)[0]
    repeats = pd.Series(codes).groupby([group, codes, swapped]).cumcount().to_numpy()
    if name and repeats.any():
        first = int((repeats > 0).argmax())
        if columns.id:
            raise log.table.error(
                log.replies.index[first],
                f"duplicate id: {ids[first]!r:.60} is given twice. If such rows are one item, "
                f"name the column with {keyword('cluster')} instead",
            )
        if name not in map(column_key, columns.cluster):
            notes.append(
                f"There are duplicate ids, such as {quote(ids[first])}, in "
                f"{counted(int((repeats > 0).sum()), 'row')}. Rows that share one are one item. "
                f"If they are different judges', separate them with {keyword('by')}."
            )
    keys = (place.astype(str).astype(object) if name is None else ids).copy()
    keys[swapped] += " swapped"
    if name:
        keys[repeats > 0] += [f" ({number + 1})" for number in repeats[repeats > 0].tolist()]
    if repeats.any() or (name and swapped.any()):
        is_new = all((pd.factorize(way)[0] != codes).any() for way in judged.cluster_codes.T)
        judged = replace(
            judged, cluster_codes=np.c_[judged.cluster_codes, codes[:, None][:, :is_new]]
        )
    elif swapped.any() and not columns.cluster:
        notes.append(f"Without {keyword('id')}, the two orders of a pair count as separate items.")
    return replace(judged, names=ids, keys=keys)


def _as_pairs(judged: Judged, log: Log, columns: Columns, swapped: Flags) -> Judged:
    """Answers name a response by where it was shown. This puts them in the pair's own order."""
    classes = judged.classes
    if len(classes) < 2 or not all(map(TIE.fullmatch, classes[2:])) or TIE.fullmatch(classes[1]):
        raise InputError(
            "a pair's options are its two responses, and then perhaps 'tie'; here they are "
            f"{listed(list(map(quote, classes)), 6)}"
        )
    answer, p = judged.answer, judged.probabilities
    answer = np.where(swapped & ((answer == 0) | (answer == 1)), 1 - answer, answer)
    share = np.select([answer == 0, answer == 1, judged.answered], [1, 0, 0.5], np.nan)
    if p is not None:
        p = np.where(swapped[:, None], p[:, [1, 0, *range(2, len(classes))]], p)
        share = share if columns.answer else first_share(p)
    wins = np.where(np.c_[~swapped, swapped], share[:, None], np.nan)
    judged = replace(judged, answer=answer, probabilities=p, wins=wins)
    if columns.swapped:
        given = np.where(swapped, np.nan, judged.right)
        judged = replace(judged, right_by_order=np.c_[given, np.full(len(given), np.nan)])
    if columns.systems:
        names = [text_at(log, name, blanks=False).to_numpy(object) for name in columns.systems]
        judged = replace(judged, systems=np.stack(names, axis=1))
    if columns.lengths:
        judged = replace(judged, lengths=_lengths(log, columns.lengths))
    return judged


def _lengths(log: Log, paths: Sequence[str]) -> Floats:
    """The numbers, if both columns hold nothing else; or the lengths of their texts."""
    cells = [text_at(log, path) for path in paths]
    if all(own.str.fullmatch(r"[0-9][0-9., ]*|").all() for own in cells):
        return np.stack([_numbers(log, path, "a length", 1e15) for path in paths], axis=1)
    return np.stack([own.str.len().to_numpy(float) for own in cells], axis=1)


def _with_flips(judged: Judged) -> Judged:
    """For each id with a verdict in both orders: how often those two differ."""
    assert judged.wins is not None
    items, (rows, classes, parts) = pd.factorize(judged.names)[0], judged.votes
    counts = np.zeros((2, items.max() + 1, len(judged.classes)))
    np.add.at(counts, (np.isnan(judged.wins[rows, 0]).astype(int), items[rows], classes), parts)
    given, swapped = normalised(counts)
    return replace(judged, flipped=(1 - (given * swapped).sum(1))[items])
