"""The sets of rows whose answers are pooled, and the target of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lmchoice.answers.metrics import Floats
from lmchoice.errors import InputError
from lmchoice.surveys import lists
from lmchoice.surveys.rows import Form, Row, Rows, loosely
from lmchoice.surveys.schema import Survey
from lmchoice.tables import Table, column_key, number, read_table

EVERYONE = "all"

Group = tuple[tuple[int, str], ...]  # the value of each group column that narrows it
Target = tuple[str, Group, tuple[float, ...]]  # in the order of the question's first row


@dataclass(frozen=True, slots=True)
class Pool:
    """One question, for everyone or for one group."""

    question: str
    group: str
    rows: list[int]
    form: Form  # of the question's first row
    target: Floats | None  # if one was given for the pool itself


def pools(
    rows: Sequence[Row], forms: Sequence[Form], columns: Sequence[str], targets: Sequence[Target]
) -> Iterator[Pool]:
    """By question. Each column is a breakdown, as is each combination that has a target."""
    given = {(question, group): np.array(shares) for question, group, shares in targets}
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


def read_targets(survey: Survey, asked: Rows) -> list[Target]:
    """Those of the study file and its `targets` table. A row's own target is not among them."""
    rows, forms, columns = asked.rows, list(asked.forms), asked.groups
    questions = _by_question(rows)
    options = {name: forms[rows[members[0]].form].options for name, members in questions.items()}
    found: dict[tuple[str, Group], tuple[float, ...]] = {}
    for name in options if survey.target is not None else ():
        try:
            found[name, ()] = lists.target(survey.target or (), options[name], number)
        except InputError as error:
            raise InputError(f"`target`, for the question {name!r}: {error}") from None
    if survey.targets is not None:
        table = read_table(survey.targets, ["option", "share"], may_have=["question", *columns])
        known = set(map(column_key, ["question", "option", "share", *columns]))
        for extra in (each for each in table.columns if column_key(each) not in known):
            if asked.has_column(extra):
                raise InputError(
                    f"{table.source} has the column {extra!r}: name it in `groups`, or remove it"
                )
            asked.notes.append(f"The column {extra!r} of {table.source} is not used.")
        for (name, group), (row, shares) in _listed(table, rows, questions, columns).items():
            try:
                found[name, group] = lists.target(shares, options[name], table.number)
            except InputError as error:
                raise table.error(row, f"in the target that begins here, {error}") from None
    return [(name, group, shares) for (name, group), shares in found.items()]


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
    asked = table.text("question") if table.has("question") else None
    narrowing = {
        n: table.text(name, blanks=True) for n, name in enumerate(columns) if table.has(name)
    }
    found: dict[tuple[str, Group], tuple[int, dict[str, str]]] = {}
    matched: dict[tuple[str, Group], Group | None] = {}
    for row, option, share in zip(
        table.frame.index, table.text("option"), table.text("share"), strict=True
    ):
        if (
            name := next(iter(questions)) if asked is None else names.get(loosely(asked[row]))
        ) is None:
            raise table.error(
                row, f"the survey has no question {table.text('question')[row]!r:.80}"
            )
        written = tuple((n, loosely(cells[row])) for n, cells in narrowing.items() if cells[row])
        if (name, written) not in matched:
            matched[name, written] = _group_of(written, [rows[i] for i in questions[name]])
        if (group := matched[name, written]) is None:
            values = ", ".join(f"{columns[n]} {narrowing[n][row]!r}" for n, _ in written)
            raise table.error(row, f"no row of this question has {values}")
        shares = found.setdefault((name, group), (row, {}))[1]
        if option in shares:
            raise table.error(row, f"{option!r} has a share already")
        shares[option] = share
    return found


def _group_of(written: Group, rows: Sequence[Row]) -> Group | None:
    for row in rows:
        if all(loosely(row.groups[n]) == value for n, value in written):
            return tuple((n, row.groups[n]) for n, _ in written)
    return None
