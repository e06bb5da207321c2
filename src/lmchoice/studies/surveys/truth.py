"""What is true of each row: its target, or the labels or scores that people gave it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmchoice.errors import InputError
from lmchoice.results.evaluation.judged import NONE, majority
from lmchoice.studies.surveys.forms import Form, Forms, Names
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.sheet import Column, Place, Sheet
from lmchoice.studies.surveys.targets import TIE, Target, TargetReader, Written
from lmchoice.tables import column_key

_DECIMAL = re.compile(r"[+-]?[0-9]*[.,][0-9]+")


class Truth(NamedTuple):
    """The fields of a `Row` that hold it."""

    target: tuple[float, ...] | None = None
    either: bool = False  # as in `Target`
    true_score: float | None = None  # if it is not just the target's expected score
    votes: tuple[int, ...] = ()  # each rater's option, or NONE
    ratings: tuple[float | None, ...] = ()  # each rater's score


class TruthReader:
    """`numbers` has the number of the form at each of `places`."""

    def __init__(
        self,
        survey: Survey,
        sheet: Sheet,
        forms: Forms,
        places: Sequence[Place],
        numbers: Sequence[int],
    ) -> None:
        self._survey, self._sheet, self._forms = survey, sheet, forms
        self._rows = list(zip(places, numbers, strict=True))
        self._systems = [sheet.column(name, "`systems`") for name in survey.systems]
        self.notes: list[str] = []

    def read(self) -> list[Truth]:
        columns = [self._sheet.column(name, "`truth`") for name in self._survey.truth]
        if not (columns or self._survey.open):
            columns = list(filter(None, [self._sheet.playing("target")]))
        if not columns:
            return [Truth()] * len(self._rows)
        forms = [self._forms.all[number] for _, number in self._rows]
        if any(map(self._has_decimals, columns)):
            by_row = list(zip(*map(self._scores, columns), strict=True))
            if not all(map(_are_options, by_row, forms)):
                return [_from_scores(scores) for scores in by_row]
            targets = [
                tuple(_option_at(s, f) for s in own) for own, f in zip(by_row, forms, strict=True)
            ]
        else:
            targets = list(zip(*map(self._targets, columns), strict=True))
        if len(columns) == 1:
            return [Truth(*target) if target else Truth() for [target] in targets]
        votes = np.array(list(map(self._votes, self._rows, targets)))
        return list(map(_from_votes, votes.tolist(), majority(votes).tolist(), forms))

    def _has_decimals(self, column: Column) -> bool:
        """Whether it holds scores, of which some are not written as an option is."""
        return self._survey.target_by in (None, "text") and any(
            _DECIMAL.fullmatch(column[place])
            and (form := self._forms.all[number]).scores
            and not Names(form.options, form.aliases).places(column[place])
            for place, number in self._rows
        )

    def _scores(self, column: Column) -> list[float | None]:
        scores: list[float | None] = []
        for place, number in self._rows:
            cell, scale = column[place], self._forms.all[number].scores
            try:
                scores.append(score := column.table.number(cell) if cell else None)
            except ValueError as error:
                raise column.error(place, f"the true score is {cell!r:.40}, {error}") from None
            if score is not None and not (scale and min(scale) <= score <= max(scale)):
                extent = (
                    f"from {min(scale):g} to {max(scale):g}" if scale else "of which it has none"
                )
                raise column.error(place, f"the true score {cell} is off the row's scale, {extent}")
        return scores

    def _targets(self, column: Column) -> list[Target | None]:
        """A cell is read once for each form that it comes with."""
        survey, forms = self._survey, self._forms
        reader = TargetReader(
            survey.target_by, survey.labels, forms.all, column.table.stored.number
        )
        named = [self._by_source(column[place], place, form) for place, form in self._rows]
        written: dict[tuple[str, int], tuple[Written, Place]] = {}
        for (place, form), target in zip(self._rows, named, strict=True):
            if (cell := (column[place], form))[0] and not target and cell not in written:
                with self._sheet.blaming(place):
                    written[cell] = reader.parse(*cell), place
        # Numbers that every row shares, and that the model writes, are a scale and not a list.
        listed = survey.labels and not survey.range
        reader.settle(
            ((value, form) for (_, form), (value, _) in written.items()),
            may_be_indices=bool(listed or forms.options_column or forms.option_columns),
        )
        targets = {}
        for cell, (value, place) in written.items():
            with self._sheet.blaming(place):
                targets[cell] = reader.read(value, cell[1])
        self.notes += reader.notes()
        return [
            target or targets.get((column[place], form))
            for (place, form), target in zip(self._rows, named, strict=True)
        ]

    def _by_source(self, cell: str, place: Place, form: int) -> Target | None:
        """A pair's winner may be a tie, or go by its column or by the system that wrote it."""
        survey, size = self._survey, len(self._forms.all[form].options)
        if not (survey.is_pairwise and cell):
            return None
        if TIE.fullmatch(cell):
            if survey.tie is None:
                raise InputError(
                    f"{self._sheet.where(place)}: the truth is a tie, which is not an option: set "
                    "`tie` to the text that offers it, or leave such rows unlabelled"
                )
            return Target.of_option(size - 1, size)
        if survey.target_by is not None:
            return None
        for names in survey.option_columns, survey.systems, [own[place] for own in self._systems]:
            if (keys := list(map(column_key, names))).count(column_key(cell)) == 1:
                return Target.of_option(keys.index(column_key(cell)), size)
        return None

    def _votes(self, row: tuple[Place, int], targets: Sequence[Target | None]) -> list[int]:
        if any(each and not (each.either or 1 in each.shares) for each in targets):
            raise InputError(f"{self._sheet.where(row[0])}: a rater gives one option, not shares")
        return [int(np.argmax(each.shares)) if each else NONE for each in targets]


def _are_options(scores: Sequence[float | None], form: Form) -> bool:
    return all(score is None or (form.scores or ()).count(score) == 1 for score in scores)


def _option_at(score: float | None, form: Form) -> Target | None:
    if score is None or form.scores is None:
        return None
    return Target.of_option(form.scores.index(score), len(form.options))


def _from_scores(scores: Sequence[float | None]) -> Truth:
    given = [score for score in scores if score is not None]
    mean = sum(given) / len(given) if given else None
    return Truth(true_score=mean, ratings=tuple(scores) if len(scores) > 1 else ())


def _from_votes(votes: list[int], commonest: int, form: Form) -> Truth:
    truth = Truth()
    if form.scores is not None:
        truth = _from_scores([None if vote == NONE else form.scores[vote] for vote in votes])
    target = None if commonest == NONE else Target.of_option(commonest, len(form.options)).shares
    return truth._replace(target=target, votes=tuple(votes))
