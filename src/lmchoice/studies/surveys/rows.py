"""What each row of a survey asks, and what it is to be compared with."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_64_hexdigest

from lmchoice.answers.orders import shown_questions
from lmchoice.answers.question import OPTIONS_HERE, Prompt, Question
from lmchoice.errors import InputError
from lmchoice.options_file import as_typed
from lmchoice.studies.surveys.forms import Form, Forms
from lmchoice.studies.surveys.limits import check_size
from lmchoice.studies.surveys.prompts import Prompts
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.sheet import Column, Place, Sheet
from lmchoice.studies.surveys.targets import Target, TargetReader, Written

_LONGEST_NAME = 100


@dataclass(frozen=True, slots=True)
class Row:
    name: str  # its id or its number, in each table
    key: str  # what matches it to a row of another run
    question: str
    form: int
    groups: tuple[str, ...]
    weight: float
    target: tuple[float, ...] | None
    either: bool = False  # as in `Target`

    @property
    def has_right_answer(self) -> bool:
        return self.target is not None and (self.either or 1 in self.target)


class Rows:
    """Prompts are written only when they are asked for."""

    def __init__(self, survey: Survey, models: int = 1) -> None:
        self._survey, self.sheet = survey, (sheet := Sheet(survey))
        self._prompts = Prompts(survey, sheet)
        self.groups = ("group",) * sheet.has("group") if survey.groups is None else survey.groups
        self._groups = [sheet.column(name, "`groups`") for name in self.groups]
        self._ids, self._weights = (
            sheet.each(name, stored=role == "weight") if (name := sheet.name_for(role)) else []
            for role in ("id", "weight")
        )
        self._question, self._forms = sheet.playing("question"), Forms(survey, sheet)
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
            self.respondents = [_respondent(people, place) for place in self._places]
        forms = list(map(self._form_number, self._places))
        self._forms.check_aliases_used()
        self.rows = list(map(self._row, self._places, forms, self._targets(forms)))
        if not any(row.weight for row in self.rows):
            raise InputError("every row has a weight of 0")
        self.notes += [*self._notes(), *self._prompts.notes(), *self._forms.notes(forms)]

    def has_column(self, name: str) -> bool:
        return self.sheet.has(name)

    def where(self, index: int) -> str:
        return self.sheet.where(self._places[index])

    def prompt(self, index: int) -> Prompt:
        """With {options} where their list goes."""
        return self._prompts.writer(self._places[index])(OPTIONS_HERE)

    def shown(self, index: int, question: Question) -> list[Question]:
        """The row's prompts, one for each showing of its options."""
        return shown_questions(question, self._prompts.writer(self._places[index]))

    def _form_number(self, place: Place) -> int:
        with self.sheet.blaming(place):
            write = self._prompts.writer(place)
            prompt = write("a")
            if self._survey.labels or self._survey.orders:
                other = write("b")
                if prompt.turns == other.turns:
                    raise InputError(
                        "labels and orders need {options} in the prompt, for their list"
                    )
            return self._forms.number_at(place, bool(prompt.prefill))

    def _targets(self, forms: list[int]) -> list[Target | None]:
        """Each row's own. A cell is read once for each form that it comes with."""
        if self._survey.open or not (column := self.sheet.playing("target")):
            return [None] * len(forms)
        reader = TargetReader(self._survey, self.forms, column.table.stored.number)
        cells = [(column[place], form) for place, form in zip(self._places, forms, strict=True)]
        written: dict[tuple[str, int], tuple[Written, Place]] = {}
        for cell, place in zip(cells, self._places, strict=True):
            if cell[0] and cell not in written:
                with self.sheet.blaming(place):
                    written[cell] = reader.parse(*cell), place
        # Numbers that every row shares, and that the model writes, are a scale and not a list.
        listed = self._survey.labels and not self._survey.range
        reader.settle(
            ((value, form) for (_, form), (value, _) in written.items()),
            may_be_indices=bool(listed or self._forms.options_column or self._forms.option_columns),
        )
        targets = {}
        for cell, (value, place) in written.items():
            with self.sheet.blaming(place):
                targets[cell] = reader.read(value, cell[1])
        self.notes += reader.notes()
        return list(map(targets.get, cells))

    def _row(self, place: Place, form: int, target: Target | None) -> Row:
        ids = {column.number: column[place] for column in self._ids}
        name = " / ".join(ids.get(table, str(row + 1)) for table, row in enumerate(place)) or "1"
        return Row(
            name,
            self._key(name, place, self.forms[form]),
            self._question_name(place, self.forms[form]),
            form,
            tuple(self._spelled(n, column[place]) for n, column in enumerate(self._groups)),
            math.prod(_weight(column, place) for column in self._weights),
            *(target or (None, False)),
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
        digest = xxh3_64_hexdigest(
            repr((self._prompts.cells(place), sorted(form.options))).encode()
        )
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


def _respondent(columns: list[Column], place: Place) -> tuple[str, ...]:
    for column in (column for column in columns if not column[place]):
        raise column.error(place, "the respondent is blank")
    return tuple(column[place] for column in columns)


def _weight(column: Column, place: Place) -> float:
    try:
        weight = column.table.number(column[place])
    except ValueError as error:
        raise column.error(place, f"the weight is {column[place][:40]!r}, {error}") from None
    if not 0 <= weight <= 1e15:
        raise column.error(place, f"the weight must be from 0 to 1e15, got {weight:g}")
    return weight
