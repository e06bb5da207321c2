"""What each row of a survey asks, and what it is to be compared with."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from lmchoice.answers.options_file import as_typed, read_options
from lmchoice.answers.orders import shown_questions
from lmchoice.answers.question import OPTIONS_HERE, Prompt, Question, as_options, integer_range
from lmchoice.errors import InputError
from lmchoice.runner.settings import fill, placeholders_in
from lmchoice.surveys import lists
from lmchoice.surveys.schema import Survey
from lmchoice.surveys.sheet import TEXTS, Column, Place, Sheet
from lmchoice.tables import column_key

_LONGEST_NAME = 100


class Form(NamedTuple):
    """What many rows have in common."""

    options: tuple[str, ...]
    scores: tuple[float, ...] | None
    forced: bool  # the answer is to be the very next text

    def question(self, survey: Survey) -> Question:
        """With a stand-in for the prompt: enough to show the options, and to read results."""
        prompt = Prompt(OPTIONS_HERE, raw=self.forced)
        return Question(prompt, self.options, survey.stop, survey.labels, survey.orders)


@dataclass(frozen=True, slots=True)
class Row:
    name: str  # its id or its number, in each table
    key: str  # what matches it to a row of another run
    question: str
    form: int
    groups: tuple[str, ...]
    weight: float
    target: tuple[float, ...] | None


class Rows:
    """Prompts are written only when they are asked for."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._sheet = survey, (sheet := Sheet(survey))
        self._texts = {name: getattr(survey, name) or "" for name in TEXTS}
        # {options} counts in a column of whole prompts. In any other cell it is text.
        self._whole = {text.strip()[1:-1] for text in self._texts.values()}
        self._values = {
            name: sheet.column(name, f"{{{name}}} in the {part}")
            for part, text in self._texts.items()
            for name in placeholders_in(text)
            if name != "options"
        }
        self.groups = ("group",) * sheet.has("group") if survey.groups is None else survey.groups
        self._groups = [sheet.column(name, "`groups`") for name in self.groups]
        self._ids, self._weights = (
            sheet.each(name) if (name := sheet.name_for(role)) else [] for role in ("id", "weight")
        )
        self._question, self._options = sheet.playing("question"), sheet.playing("options")
        self._scores, self._target = sheet.playing("scores"), sheet.playing("target")
        self._option_columns = [] if self._options else sheet.option_columns()
        self._usual = _usual_options(survey)
        self._read_form = lru_cache(1024)(self._read_form)  # type: ignore[method-assign]

        self.forms: dict[Form, int] = {}
        self._spellings: dict[tuple[int, str], str] = {}
        self._questions = _Names()
        self._seen: dict[str, int] = {}
        self._places = list(sheet.places())
        self.rows = list(map(self._row, self._places))
        if not any(row.weight for row in self.rows):
            raise InputError("every row has a weight of 0")
        self.notes = [*self._notes()]

    def has_column(self, name: str) -> bool:
        return self._sheet.has(name)

    def where(self, index: int) -> str:
        return self._sheet.where(self._places[index])

    def shown(self, index: int, question: Question) -> list[Question]:
        """The row's prompts, one for each showing of its options."""
        return shown_questions(question, self._writer(self._places[index]))

    def _writer(self, place: Place) -> Callable[[str], Prompt]:
        def write(listed: str) -> Prompt:
            values = {
                name: column[place].replace(OPTIONS_HERE, listed)
                if name in self._whole
                else column[place]
                for name, column in self._values.items()
            }
            text, system, prefill = (
                fill(t, values | {"options": listed}) for t in self._texts.values()
            )
            return Prompt(
                text, self._survey.raw, system or None, prefill, self._survey.template_args
            )

        return write

    def _row(self, place: Place) -> Row:
        with _blaming(self._sheet.where, place):
            write = self._writer(place)
            prompt, other = write("a"), write("b")
            if (self._survey.labels or self._survey.orders) and (
                (prompt.text, prompt.system) == (other.text, other.system)
            ):
                raise InputError("labels and orders need {options} in the prompt, for their list")
            listed = tuple(c[place] for c in self._option_columns if c[place])
            cell, scored = (each[place] if each else "" for each in (self._options, self._scores))
            form = self._read_form(listed, cell, scored, prompt.forces_position)
            target = None
            if self._target and (cell := self._target[place]):
                given = [cell] if cell in form.options else lists.split(cell)
                target = lists.target(given, form.options, self._target.table.number)
        ids = {column.number: column[place] for column in self._ids}
        name = " / ".join(ids.get(table, str(row + 1)) for table, row in enumerate(place)) or "1"
        return Row(
            name,
            self._key(name, place, form),
            self._question_name(place, form),
            self.forms.setdefault(form, len(self.forms)),
            tuple(self._spelled(n, column[place]) for n, column in enumerate(self._groups)),
            math.prod(_weight(column, place) for column in self._weights),
            target,
        )

    def _read_form(self, listed: tuple[str, ...], cell: str, scored: str, forced: bool) -> Form:
        options = lists.options(listed or lists.split(cell)) if listed or cell else self._usual
        if options is None:
            raise InputError(
                "there are no options: give a column `options`, or set them in the study"
            )
        scores = self._survey.scores or lists.own_scores(options, self._survey.ordinal)
        if self._scores and scored:
            if isinstance(given := lists.split(scored), dict) and len(given) < len(options):
                raise InputError(f"there are {len(options)} options and {len(given)} scores")
            scores = lists.by_option(given, options, self._scores.table.number, "scores")
        if scores and len(scores) != len(options):
            raise InputError(f"there are {len(options)} options and {len(scores)} scores")
        (form := Form(options, scores, forced)).question(self._survey)  # which checks it
        return form

    def _key(self, name: str, place: Place, form: Form) -> str:
        """Its id, if each table has ids. Otherwise its content, so that rows may be moved about."""
        if self._ids:
            if not all(column[place] for column in self._ids):
                raise InputError(f"{self._sheet.where(place)}: the id is blank")
            if name in self._seen:
                raise InputError(f"{self._sheet.where(place)}: the id {name!r} is given twice")
            self._seen[name] = 1
            if len(self._ids) == len(place):
                return name
        cells = sorted((column_key(n), column[place]) for n, column in self._values.items())
        digest = xxh3_64_hexdigest(repr((cells, sorted(form.options))).encode())
        self._seen[digest] = self._seen.get(digest, 0) + 1
        return f"{digest}-{self._seen[digest]}"

    def _question_name(self, place: Place, form: Form) -> str:
        """Rows are one question only if they have the same options and scores, in any order."""
        if column := self._question or self._values.get(self._survey.prompt.strip()[1:-1]):
            if not (text := as_typed(column[place])):
                raise column.error(place, "the question is blank")
        else:
            text = " | ".join(form.options[:5]) + " | ..." * (len(form.options) > 5)
        scale = frozenset(zip(form.options, form.scores or form.options, strict=True))
        return self._questions.of(text, scale, exact=not self._question)

    def _spelled(self, group: int, value: str) -> str:
        """A group's name as it first appears, whatever the letter case."""
        return self._spellings.setdefault((group, loosely(value)), as_typed(value) or "(blank)")

    def _notes(self) -> Iterator[str]:
        if unused := self._sheet.unused():
            yield f"These columns are not used: {', '.join(unused)}."
        for name, column in self._values.items():
            if name not in self._whole and (blanks := column.cells.count("")):
                yield f"{{{name}}} is blank in {blanks:,} of the rows of {column.table.source}."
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


def _usual_options(survey: Survey) -> tuple[str, ...] | None:
    if survey.range:
        return as_options(integer_range(*survey.range))
    return read_options(Path(survey.options_file)) if survey.options_file else survey.options


def _weight(column: Column, place: Place) -> float:
    try:
        weight = column.table.number(column[place])
    except ValueError as error:
        raise column.error(place, f"the weight is {column[place][:40]!r}, {error}") from None
    if not 0 <= weight <= 1e15:
        raise column.error(place, f"the weight must be from 0 to 1e15, got {weight:g}")
    return weight


@contextmanager
def _blaming(where: Callable[[Place], str], place: Place) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where(place)}: {error}") from None
