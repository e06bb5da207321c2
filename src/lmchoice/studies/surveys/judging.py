"""A survey's answers and truths as `Judged` rows, for each model and setting."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from string import ascii_uppercase
from typing import Any

import numpy as np

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats, normalised
from lmchoice.results.evaluation.judged import (
    MAX_CELLS,
    NONE,
    Group,
    Judged,
    first_share,
    top_answers,
)
from lmchoice.results.intervals import Ints
from lmchoice.studies.surveys.answer import Answer, credit
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.results import SurveyResults
from lmchoice.studies.surveys.rows import Row


class Layout:
    """The survey's classes: its options if every row has the same, and otherwise their places."""

    def __init__(self, results: SurveyResults) -> None:
        self.results, forms, survey = results, results.forms, results.survey
        first = forms[0].options
        self.by_place = survey.is_pairwise or len(set(first)) < len(first)
        self.by_place |= any(set(form.options) != set(first) for form in forms)
        self.by_place |= any(len(form.options) != len(first) for form in forms)
        self.classes = first
        if self.by_place:
            size = max(len(form.options) for form in forms) - bool(survey.tie)
            lettered = survey.labels != "numbers" and size <= len(ascii_uppercase)
            names = ascii_uppercase[:size] if lettered else map(str, range(1, size + 1))
            self.classes = (*names, *["tie"] * bool(survey.tie))
        self._numbers = {name: number for number, name in enumerate(first)}
        cells = len(results.rows) * len(self.classes) * len(results.settings) * len(results.models)
        self.fits = not survey.open and cells <= MAX_CELLS

    @cached_property
    def columns(self) -> list[Ints]:
        """For each form, the class of each option."""
        return [
            np.arange(len(form.options))
            if self.by_place
            else np.array([self._numbers[option] for option in form.options])
            for form in self.results.forms
        ]

    @cached_property
    def shared(self) -> dict[str, Any]:
        """The fields of `Judged` that no model changes."""
        rows, forms = self.results.rows, self.results.forms
        fields: dict[str, Any] = {
            "names": np.array([row.name for row in rows], dtype=object),
            "keys": np.array([row.key for row in rows], dtype=object),
            "weights": np.array([row.weight for row in rows], dtype=float),
            "cluster_codes": self.results.cluster_codes,
            "truth": np.array([self._class(row, _right_place(row)) for row in rows]),
            "classes": self.classes,
            "by_place": self.by_place,
            "excludes": True,
            "sizes": np.array([len(forms[row.form].options) for row in rows]),
        }
        if rows[0].votes:
            votes = [[self._class(row, vote) for vote in row.votes] for row in rows]
            fields["rater_classes"] = np.array(votes)
        if self.results.has_one_scale:
            scores = np.array([_true_score(row, forms[row.form]) for row in rows], dtype=float)
            fields["true_score"] = None if np.isnan(scores).all() else scores
            if all(row.ratings for row in rows):
                fields["rater_scores"] = np.array([row.ratings for row in rows], dtype=float)
        if self.results.has_truth and fields.get("true_score") is None:
            # A row whose target is shares has no right answer, and is not waiting for a label.
            fields["weights"] *= [row.target is None or row.has_right_answer for row in rows]
        if self.results.survey.is_pairwise:
            lengths = [list(map(len, forms[row.form].options[:2])) for row in rows]
            fields["lengths"] = np.array(lengths, dtype=float)
        if rows[0].systems:
            fields["systems"] = np.array([row.systems for row in rows], dtype=object)
        return fields

    def _class(self, row: Row, place: int) -> int:
        return NONE if place == NONE else int(self.columns[row.form][place])


class Verdicts:
    """Collects one model's answers. Arrays are [settings, rows, ...]."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._results = layout, layout.results
        shape = len(self._results.settings), len(self._results.rows)
        self._probabilities = np.zeros((*shape, len(layout.classes)))
        self._scores = np.full(shape, np.nan)
        self._right, self._wins = np.full((2, *shape, 2), np.nan)

    def add(self, index: int, answer: Answer, asked: Sequence[Distribution]) -> None:
        """`asked` has the row's result at each setting, before any correction for order."""
        row, p = self._results.rows[index], answer.probabilities
        if row.either and row.target:  # options that are alike are one class
            twins, p = np.flatnonzero(row.target), p.copy()
            p[:, twins[0]], p[:, twins[1:]] = p[:, twins].sum(1), 0
        self._probabilities[:, index, self._layout.columns[row.form]] = p
        self._probabilities[~answer.usable, index] = np.nan
        if answer.form.scores is not None:
            scores = answer.probabilities @ answer.form.scores
            self._scores[:, index] = np.where(answer.usable, scores, np.nan)
        for setting in np.flatnonzero(answer.usable).tolist():
            self._add_orders(setting, index, asked[setting])

    def _add_orders(self, setting: int, index: int, d: Distribution) -> None:
        row, survey = self._results.rows[index], self._results.survey
        if not (survey.is_reordered or survey.is_pairwise):
            return
        by_order = normalised(d.joint[None])
        if d.audit:
            by_order = d.audit.probabilities[: d.audit.design.orders]
        if row.has_right_answer:  # an order with no verdict is wrong
            right = np.nan_to_num(credit(by_order, np.array(row.target)))
            self._right[setting, index] = right[0], np.nan if survey.is_cheap else right.mean()
        if survey.is_pairwise:
            self._wins[setting, index, : len(by_order)] = first_share(by_order)

    def groups(self, model: str) -> Iterator[Group]:
        survey = self._results.survey
        for number, setting in enumerate(self._results.settings):
            answer, confidence = top_answers(probabilities := self._probabilities[number])
            judged = Judged(
                **self._layout.shared,
                answer=answer,
                probabilities=probabilities,
                confidence=confidence,
                score=self._scores[number] if self._results.has_one_scale else None,
                right_by_order=self._right[number] if survey.is_reordered else None,
                wins=self._wins[number] if survey.is_pairwise else None,
            )
            yield Group({"model": model, "decoding": str(setting)}, judged)


def _right_place(row: Row) -> int:
    return int(np.argmax(row.target)) if row.target and row.has_right_answer else NONE


def _true_score(row: Row, form: Form) -> float | Floats | None:
    if row.true_score is not None or row.target is None or form.scores is None:
        return row.true_score
    return float(np.dot(row.target, form.scores))
