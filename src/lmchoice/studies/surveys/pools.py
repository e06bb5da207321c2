"""The sets of rows whose answers are pooled, and the target of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from lmchoice.answers.metrics import Floats
from lmchoice.errors import InputError
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.rows import Row, Rows, loosely
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.targets import TargetReader
from lmchoice.tables import Table, column_key, number, read_table

EVERYONE = "all"

Group = tuple[tuple[int, str], ...]  # the value of each group column that narrows it


@dataclass(frozen=True, slots=True)
class PoolTarget:
    question: str
    group: Group
    shares: tuple[float, ...]  # in the order of the question's first row


@dataclass(frozen=True, slots=True)
class Pool:
    """One question, for everyone or for one group."""

    question: str
    group: str
    rows: list[int]
    form: Form  # of the question's first row
    target: Floats | None  # if one was given for the pool itself


def pools(
    rows: Sequence[Row],
    forms: Sequence[Form],
    columns: Sequence[str],
    targets: Sequence[PoolTarget],
) -> Iterator[Pool]:
    """By question. Each column is a breakdown, as is each combination that has a target."""
    given = {(target.question, target.group): np.array(target.shares) for target in targets}
    combined = (tuple(column for column, _ in group) for _, group in given)
    breakdowns = dict.fromkeys([(), *((n,) for n in range(len(columns))), *combined])
    for question, members in _by_question(rows).items():
        for breakdown in breakdowns:
            found: dict[Group, list[int]] = {}
            for index in members:
                found.setdefault(tuple((n, rows[index].groups[n]) for n in breakdown), []).append(
                    index
                )
            for group, own in found.items():
                name = ", ".join(f"{columns[n]}={value}" for n, value in group) or EVERYONE
                yield Pool(
                    question, name, own, forms[rows[members[0]].form], given.get((question, group))
                )


def read_targets(survey: Survey, asked: Rows) -> list[PoolTarget]:
    """Those of the study file and its `targets` table. A row's own target is not among them."""
    questions = _by_question(asked.rows)
    forms = {name: asked.rows[members[0]].form for name, members in questions.items()}
    targets: dict[tuple[str, Group], tuple[float, ...]] = {}
    if survey.target is not None:
        reader = TargetReader(survey.target_by, survey.labels, asked.forms, number)
        reader.settle(((survey.target, form) for form in forms.values()), may_be_indices=False)
        for name, form in forms.items():
            try:
                targets[name, ()] = reader.read(survey.target, form).shares
            except InputError as error:
                raise InputError(f"`target`, for the question {name!r}: {error}") from None
        asked.notes += reader.notes()
    if survey.targets is not None:
        table = _targets_table(survey.targets, asked)
        listed = _listed(table, asked.rows, questions, asked.groups)
        reader = TargetReader(survey.target_by, survey.labels, asked.forms, table.stored.number)
        written = ((shares, forms[name]) for (name, _), (_, shares) in listed.items())
        reader.settle(written, may_be_indices=False)
        for (name, group), (row, shares) in listed.items():
            try:
                targets[name, group] = reader.read(shares, forms[name]).shares
            except InputError as error:
                raise table.error(row, f"in the target that begins here, {error}") from None
        asked.notes += reader.notes()
    return [PoolTarget(name, group, shares) for (name, group), shares in targets.items()]


def _targets_table(path: str, asked: Rows) -> Table:
    table = read_table(path, ["option", "share"], may_have=["question", *asked.groups])
    known = set(map(column_key, ["question", "option", "share", *asked.groups]))
    for extra in (name for name in table.columns if column_key(name) not in known):
        if asked.has_column(extra):
            raise InputError(
                f"{table.source} has the column {extra!r}: name it in `groups`, or remove it"
            )
        asked.notes.append(f"The column {extra!r} of {table.source} is not used.")
    return table


def _by_question(rows: Sequence[Row]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        found.setdefault(row.question, []).append(index)
    return found


def _listed(
    table: Table, rows: Sequence[Row], questions: dict[str, list[int]], columns: Sequence[str]
) -> dict[tuple[str, Group], tuple[int, dict[str, str]]]:
    """Each target's first row in the table, and its shares as written. A typo must not drop one."""
    if len(questions) > 1 and not table.has("question"):
        raise InputError(f"{table.source} needs a column 'question', as the survey has several")
    names = {loosely(name): name for name in questions}
    asked = table.text("question").to_dict() if table.has("question") else None
    narrowing = {
        n: table.text(name, blanks=True).to_dict()
        for n, name in enumerate(columns)
        if table.has(name)
    }
    found: dict[tuple[str, Group], tuple[int, dict[str, str]]] = {}

    @cache
    def groups_of(question: str, by: tuple[int, ...]) -> dict[Group, Group]:
        """The question's groups by those columns, under their loose spellings."""
        groups = {tuple((n, rows[i].groups[n]) for n in by) for i in questions[question]}
        return {tuple((n, loosely(value)) for n, value in group): group for group in groups}

    for row, option, share in zip(
        table.frame.index, table.text("option"), table.stored.text("share"), strict=True
    ):
        if (
            name := next(iter(questions)) if asked is None else names.get(loosely(asked[row]))
        ) is None:
            raise table.error(
                row, f"the survey has no question {table.text('question')[row]!r:.80}"
            )
        written = tuple((n, loosely(cells[row])) for n, cells in narrowing.items() if cells[row])
        if (group := groups_of(name, tuple(n for n, _ in written)).get(written)) is None:
            values = ", ".join(f"{columns[n]} {narrowing[n][row]!r}" for n, _ in written)
            raise table.error(row, f"no row of this question has {values}")
        shares = found.setdefault((name, group), (row, {}))[1]
        if option in shares:
            raise table.error(row, f"{option!r} has a share already")
        shares[option] = share
    return found
