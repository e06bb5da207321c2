"""What one judge said of some rows, beside what is true of them."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.metrics import Floats
from lmchoice.results.intervals import Clusters, Flags, Ints, sums_by

Texts = NDArray[np.object_]

NONE = -1  # as a class: no verdict, or no label
TIED = -2  # as an answer: it is shared by the most probable classes
MAX_CELLS = 50_000_000  # rows times classes, where there are probabilities
MAX_RATERS = 20
MAX_GROUPS = 2_000


class Votes(NamedTuple):
    """An entry for each row that has a verdict, and one more for each class that ties in it."""

    rows: Ints
    classes: Ints
    parts: Floats


@dataclass(frozen=True, eq=False)
class Judged:
    """Arrays have an entry for each row first. A number that is not known is NaN.

    Attributes:
        names: Each row's name.
        keys: What matches each row to one of another judge.
        weights: How much each row counts.
        cluster_codes: [rows, ways]. Rows with one number in any way are alike.
        answer: The number of a class, `NONE` or `TIED`.
        truth: The number of a class, or `NONE`.
        classes: Their names. There are none if the answers are only scores.
        by_place: The classes are places in a list, since the rows' options differ.
        excludes: A row with no verdict is left out of accuracy; otherwise it counts as wrong.
        probabilities: [rows, classes].
        sizes: How many of the classes each row has, if they are `by_place`.
        confidence: The probability that the judge gives to its own answer.
        score: The judge's score, on a scale.
        true_score: The people's.
        rater_classes: [rows, raters], if several gave labels.
        rater_scores: The same, on a scale.
        right_by_order: [rows, 2]: whether the answer is right in the given order, and the mean of
            that over orders.
        flipped: In a log: whether the verdicts on the row's pair differ between the two orders.
        wins: For pairs, [rows, 2]: the share of the verdict that goes to the first response, with
            half of a tie, when it is shown first and when it is shown second.
        systems: [rows, 2]: who wrote each response.
        lengths: [rows, 2]: how long each is.
    """

    names: Texts
    keys: Texts
    weights: Floats
    cluster_codes: Ints
    answer: Ints
    truth: Ints
    classes: tuple[str, ...] = ()
    by_place: bool = False
    excludes: bool = False
    probabilities: Floats | None = None
    sizes: Ints | None = None
    confidence: Floats | None = None
    score: Floats | None = None
    true_score: Floats | None = None
    rater_classes: Ints | None = None
    rater_scores: Floats | None = None
    right_by_order: Floats | None = None
    flipped: Floats | None = None
    wins: Floats | None = None
    systems: Texts | None = None
    lengths: Floats | None = None

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters(self.cluster_codes.T)

    @cached_property
    def answered(self) -> Flags:
        return np.asarray(self.answer != NONE)

    @cached_property
    def labelled(self) -> Flags:
        """The rows that have a true class or a true score."""
        scored = False if self.true_score is None else ~np.isnan(self.true_score)
        return np.asarray((self.truth != NONE) | scored)

    @cached_property
    def counted(self) -> Flags:
        """The rows that accuracy is over."""
        return np.asarray((self.truth != NONE) & (self.answered | (not self.excludes)))

    @property
    def scores_are_shares(self) -> bool:
        """Whether there are scores, and none lies outside 0 to 1."""
        return self.score is not None and not ((self.score < 0) | (self.score > 1)).any()

    @cached_property
    def votes(self) -> Votes:
        plain, tied = np.flatnonzero(self.answer >= 0), np.flatnonzero(self.answer == TIED)
        if self.probabilities is None or not tied.size:
            return Votes(plain, self.answer[plain], np.ones(len(plain)))
        tops = self.probabilities[tied] == self.probabilities[tied].max(1, keepdims=True)
        rows, classes = np.nonzero(tops)
        return Votes(
            np.r_[plain, tied[rows]],
            np.r_[self.answer[plain], classes],
            np.r_[np.ones(len(plain)), 1 / tops.sum(1)[rows]],
        )

    @cached_property
    def right(self) -> Floats:
        """1 for a right answer, a part for a tie, 0 for a wrong one or none; NaN if unlabelled."""
        rows, classes, parts = self.votes
        credit = sums_by(rows, parts * (classes == self.truth[rows]), len(self))
        return np.where(self.truth == NONE, np.nan, credit)

    def take(self, rows: Ints) -> "Judged":
        """Those rows, in that order."""
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in self._fields() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

    def with_probabilities(self, probabilities: Floats) -> "Judged":
        """With the answers that follow from them, and without what orders did to the old ones."""
        answer, confidence = top_answers(probabilities)
        changed = replace(self, probabilities=probabilities, answer=answer, confidence=confidence)
        return replace(changed, right_by_order=None, flipped=None)

    def to_record(self) -> dict[str, Any]:
        """Plain data, for a run folder."""
        return {name: _packed(value) for name, value in self._fields() if value is not None}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Judged":
        return cls(**{name: _unpacked(value) for name, value in record.items()})

    def _fields(self) -> list[tuple[str, Any]]:
        return [(field.name, getattr(self, field.name)) for field in fields(self)]


class Group(NamedTuple):
    """Rows that are evaluated together, and what sets them apart: a model, or a user's columns."""

    labels: dict[str, str]
    judged: Judged

    @property
    def name(self) -> str:
        return ", ".join(value or "(blank)" for value in self.labels.values())


def top_answers(probabilities: Floats) -> tuple[Ints, Floats]:
    """Each row's most probable class, and its probability. A row of NaN has no verdict."""
    top = probabilities.max(1)
    ties = (probabilities == top[:, None]).sum(1)
    return np.where(ties == 1, probabilities.argmax(1), np.where(ties, TIED, NONE)), top


def first_share(probabilities: Floats) -> Floats:
    """Of each row's verdict on a pair: what goes to the first response, with half of any tie."""
    return np.asarray((1 + probabilities[:, 0] - probabilities[:, 1]) / 2)


def majority(votes: Ints) -> Ints:
    """For [rows, raters] classes: the commonest in each row. `NONE` if there is none, or a tie."""
    counts = np.stack([(votes == own[:, None]).sum(1) * (own != NONE) for own in votes.T], axis=1)
    most, first = counts.max(1), votes[np.arange(len(votes)), counts.argmax(1)]
    # Each rater of the commonest class has that count, so any more of them are of a rival.
    return np.where((counts == most[:, None]).sum(1) == most, first, NONE)


def mean_of_known(values: Floats) -> Floats:
    """Along the last axis. NaN where none is known."""
    known = (~np.isnan(values)).sum(-1)
    return np.asarray(np.nansum(values, -1) / np.where(known, known, np.nan))


def _packed(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == object:
        return {"texts": value.tolist()}
    np.save(buffer := io.BytesIO(), value, allow_pickle=False)
    return {"npy": base64.b64encode(buffer.getvalue()).decode()}


def _unpacked(value: Any) -> Any:
    if not isinstance(value, dict):
        return tuple(value) if isinstance(value, list) else value
    if "texts" in value:
        return np.array(value["texts"], dtype=object)
    return np.load(io.BytesIO(base64.b64decode(value["npy"])), allow_pickle=False)
