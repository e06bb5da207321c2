"""What each row of a survey asks, and what it is to be compared with."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_64_hexdigest

from lmchoice.answers.orders import shown_questions
from lmchoice.answers.question import OPTIONS_HERE, Prompt, Question
from lmchoice.errors import InputError
from lmchoice.options_file import as_typed
from lmchoice.studies.surveys.forms import Form, Forms
from lmchoice.studies.surveys.limits import check_size
from lmchoice.studies.surveys.order_correction import reordered_rows
from lmchoice.studies.surveys.prompts import Prompts
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.sheet import Column, Place, Sheet
from lmchoice.studies.surveys.truth import Truth, TruthReader

_LONGEST_NAME = 100
_FEWEST_SAMPLED = 10  # rows of a crossed table; fewer are levels that were chosen, not a sample


@dataclass(frozen=True, slots=True)
class Row:
    name: str  # its id or its number, in each table
    key: str  # what matches it to a row of another run
    question: str
    form: int
    groups: tuple[str, ...]
    weight: float
    target: tuple[float, ...] | None
    either: bool = False  # this and the next three are as in `Truth`
    true_score: float | None = None
    votes: tuple[int, ...] = ()
    ratings: tuple[float | None, ...] = ()
    systems: tuple[str, ...] = ()  # who wrote each response of a pair

    @property
    def has_right_answer(self) -> bool:
        return self.target is not None and (self.either or 1 in self.target)


class Rows:
    """Prompts are written only when they are asked for."""

    def __init__(self, survey: Survey, models: int = 1) -> None:
        self._survey, self.sheet = survey, (sheet := Sheet(survey))
        self._worded = {name: Prompts(each, sheet) for name, each in survey.worded.items()}
        self._prompts = next(iter(self._worded.values()))
        self.groups = ("group",) * sheet.has("group") if survey.groups is None else survey.groups
        self._groups = [sheet.column(name, "`groups`") for name in self.groups]
        self._ids, self._weights = (
            sheet.each(name, stored=role == "weight") if (name := sheet.name_for(role)) else []
            for role in ("id", "weight")
        )
        self._question, self._forms = sheet.playing("question"), Forms(survey, sheet)
        self._systems = [sheet.column(name, "`systems`") for name in survey.systems]
        check_size(survey, sheet, self._forms, models)

        self.forms = self._forms.all
        self.notes: list[str] = []
        self._spellings: dict[tuple[int, str], str] = {}
        self._questions = _Names()
        self._seen: dict[str, int] = {}
        self._places = list(sheet.places())
        people = [sheet.column(name, "`respondent`") for name in survey.respondent]
        self.respondents: Sequence[object] = range(len(self._places))
        if people:
            self.respondents = [
                tuple(_filled(column, place, "respondent") for column in people)
                for place in self._places
            ]
        forms = list(map(self._form_number, self._places))
        self._forms.check_aliases_used()
        truths = TruthReader(survey, sheet, self._forms, self._places, forms)
        self.rows = list(map(self._row, self._places, forms, truths.read()))
        if not any(row.weight for row in self.rows):
            raise InputError("every row has a weight of 0")
        self.clusters = self._clusters()
        if survey.is_cheap:
            self._sample_orders()
        unfilled = dict.fromkeys(note for each in self._worded.values() for note in each.notes())
        self.notes += [*truths.notes, *self._notes(), *unfilled, *self._forms.notes(forms)]

    def has_column(self, name: str) -> bool:
        return self.sheet.has(name)

    def where(self, index: int) -> str:
        return self.sheet.where(self._places[index])

    def prompt(self, index: int, wording: str | None) -> Prompt:
        """With {options} where their list goes."""
        return self._worded[wording].writer(self._places[index])(OPTIONS_HERE)

    def shown(self, index: int, question: Question, wording: str | None = None) -> list[Question]:
        """The row's prompts, one for each showing of its options."""
        return shown_questions(question, self._worded[wording].writer(self._places[index]))

    def _form_number(self, place: Place) -> int:
        survey, prefilled = self._survey, False
        with self.sheet.blaming(place):
            for write in (each.writer(place) for each in self._worded.values()):
                prefilled = bool((prompt := write("a")).prefill)
                is_listed = survey.labels or survey.orders or survey.option_template
                if is_listed and prompt.turns == write("b").turns:
                    raise InputError(
                        "labels and orders need {options} in the prompt, for their list"
                    )
            return self._forms.number_at(place, prefilled)

    def _clusters(self) -> list[list[int]]:
        """For each way in which rows are alike, a number for each row."""
        ways: list[Sequence[object]] = []
        if self._survey.cluster is not None:
            columns = (self.sheet.column(name, "`cluster`") for name in self._survey.cluster)
            ways = [[_filled(c, place, "cluster") for place in self._places] for c in columns]
        elif self._survey.respondent:
            ways = [self.respondents]
        elif len(sizes := list(map(len, self.sheet.tables))) > 1:
            sampled = (
                n for n, size in enumerate(sizes) if size >= min(_FEWEST_SAMPLED, max(sizes))
            )
            ways = [[place[number] for place in self._places] for number in sampled]
        return [pd.factorize(np.fromiter(way, object))[0].tolist() for way in ways]

    def _sample_orders(self) -> None:
        forms, keys = [self.forms[row.form] for row in self.rows], [row.key for row in self.rows]
        for index in reordered_rows(self._survey, forms, keys):
            row = self.rows[index]
            self.rows[index] = replace(row, form=self._forms.with_sampled_orders(row.form))

    def _row(self, place: Place, form: int, truth: Truth) -> Row:
        ids = {column.number: column[place] for column in self._ids}
        name = " / ".join(ids.get(table, str(row + 1)) for table, row in enumerate(place)) or "1"
        return Row(
            name,
            self._key(name, place, self.forms[form]),
            self._question_name(place, self.forms[form]),
            form,
            tuple(self._spelled(n, column[place]) for n, column in enumerate(self._groups)),
            math.prod(_weight(column, place) for column in self._weights),
            *truth,
            tuple(as_typed(_filled(column, place, "system")) for column in self._systems),
        )

    def _key(self, name: str, place: Place, form: Form) -> str:
        """Its id, if each table has ids. Otherwise its content, so that rows may be moved about."""
        if self._ids:
            if not all(column[place] for column in self._ids):
                raise InputError(f"{self.sheet.where(place)}: the id is blank")
            if name in self._seen:
                raise InputError(f"{self.sheet.where(place)}: the id {name!r} is given twice")
            self._seen[name] = 1
            if len(self._ids) == len(place):
                return name
        cells = self._prompts.cells(place)
        if len(self._worded) > 1:
            cells = sorted({cell for each in self._worded.values() for cell in each.cells(place)})
        digest = xxh3_64_hexdigest(repr((cells, sorted(form.options))).encode())
        self._seen[digest] = self._seen.get(digest, 0) + 1
        return f"{digest}-{self._seen[digest]}"

    def _question_name(self, place: Place, form: Form) -> str:
        """Rows are one question only if they have the same options and scores, in any order."""
        if column := self._question or self._prompts.columns.get(
            self._prompts.whole("prompt") or ""
        ):
            if not (text := as_typed(column[place])):
                raise column.error(place, "the question is blank")
        else:
            text = " | ".join(form.options[:5]) + " | ..." * (len(form.options) > 5)
        scale = Counter(zip(form.options, form.scores or form.options, strict=True))
        return self._questions.of(text, frozenset(scale.items()), exact=not self._question)

    def _spelled(self, group: int, value: str) -> str:
        """A group's name as it first appears, whatever the letter case."""
        return self._spellings.setdefault((group, loosely(value)), as_typed(value) or "(blank)")

    def _notes(self) -> Iterator[str]:
        if self._question and self._questions.split:
            yield (
                f"The question {self._questions.split[0]!r} comes with different options or "
                "scores, so it counts as more than one."
            )


class _Names:
    """A short name for each distinct question."""

    def __init__(self) -> None:
        self.split: list[str] = []  # texts that came with a second scale
        self._names: dict[tuple[str, Any], str] = {}
        self._scales: dict[Any, Any] = {}
        self._first: dict[str, Any] = {}
        self._taken: dict[str, int] = {}

    def of(self, text: str, scale: Any, *, exact: bool) -> str:
        digest = xxh3_64_hexdigest((text if exact else text.casefold()).encode())
        scale = self._scales.setdefault(scale, scale)
        if (digest, scale) not in self._names:
            if self._first.setdefault(digest, scale) != scale:
                self.split.append(text[:_LONGEST_NAME])
            if exact and len(text) > _LONGEST_NAME:  # whole prompts often differ only at the end
                text = f"{text[: _LONGEST_NAME // 3]} ... {text[-_LONGEST_NAME * 2 // 3 :]}"
            self._taken[text] = count = self._taken.get(text, 0) + 1
            self._names[digest, scale] = text + f" ({count})" * (count > 1)
        return self._names[digest, scale]


def loosely(name: str) -> str:
    """What two spellings of a question's or a group's name have in common."""
    return as_typed(name).casefold()


def _filled(column: Column, place: Place, what: str) -> str:
    if not column[place]:
        raise column.error(place, f"the {what} is blank")
    return column[place]


def _weight(column: Column, place: Place) -> float:
    try:
        weight = column.table.number(column[place])
    except ValueError as error:
        raise column.error(place, f"the weight is {column[place][:40]!r}, {error}") from None
    if not 0 <= weight <= 1e15:
        raise column.error(place, f"the weight must be from 0 to 1e15, got {weight:g}")
    return weight
