"""A long table of choices: one row for each alternative of each presentation."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmchoice.decisions.data import CONTEXTS, MAX_CONDITIONS, Choices, Condition, Context
from lmchoice.decisions.inputs.pools import Pool, Pools, condition_keys
from lmchoice.errors import InputError
from lmchoice.tables import Table

COLUMNS = ("menu", "alternative", "chosen")
_FLAGS: dict[Context, str] = {"uncertain": "features", "risky": "lotteries"}


class _Row(NamedTuple):
    number: int
    menu: str
    presentation: str
    alternative: str
    position: float
    chosen: float
    context: str
    participant: str


def from_long(
    table: Table, pools: Mapping[Context, Pools], name: str, size: int
) -> list[Condition]:
    """Conditions in order of first appearance. `name` serves where no column names them.

    With no `pools`, the alternatives are named items.
    """

    def optional(column: str) -> list[str]:
        return table.text(column).tolist() if table.has(column) else [""] * len(table)

    position = table.numbers("position") if table.has("position") else np.zeros(len(table))
    rows = map(
        _Row,
        table.frame.index.tolist(),
        table.text("menu").tolist(),
        optional("presentation"),
        table.text("alternative").tolist(),
        (position - min(position.min(), 1)).tolist(),  # counted from 0 or from 1
        table.numbers("chosen", blanks=True).tolist(),
        map(str.casefold, optional("context")),
        optional("participant") if table.has("participant") else optional("participant_id"),
    )
    keys = condition_keys(table)
    groups: dict[tuple[Any, ...], list[_Row]] = {}
    for key, row in zip(keys.to_numpy(object).tolist(), rows, strict=True):
        groups.setdefault(tuple(key), []).append(row)
    if len(groups) > MAX_CONDITIONS:
        raise InputError(
            f"{table.source}: the columns {', '.join(keys.columns)} make {len(groups):,} "
            f"conditions, and the limit is {MAX_CONDITIONS}; rename any that is not a setting"
        )

    conditions = []
    for key, members in groups.items():
        values = dict(zip(keys.columns, key, strict=True))
        own = {context: each.of(values) for context, each in pools.items()}
        people = _numbered(row.participant for row in members if not np.isnan(row.chosen))
        people = people if len(people) > 1 else {}
        contexts, missing = _contexts(table, members, own or _named_items(members), people)
        label, factors = _label(values, keys)
        notes = [note for context in pools if context in contexts for note in pools[context].notes]
        notes += [f"Presentations left out for having no answer: {missing}."] * bool(missing)
        conditions.append(
            Condition(
                label or name,
                contexts.get("uncertain"),
                contexts.get("risky"),
                values.get("temperature"),
                factors,
                size,
                tuple(notes),
                tuple(people),
            )
        )
    return conditions


def _numbered(labels: Iterable[str]) -> dict[str, int]:
    """By label, so that sorting the file's rows changes nothing."""
    ordered = sorted(set(labels), key=lambda label: _natural((label,)))
    return {label: index for index, label in enumerate(ordered)}


def _named_items(rows: list[_Row]) -> dict[Context, Pool]:
    names = _numbered(row.alternative for row in rows)
    return {"uncertain": Pool(names, np.zeros((len(names), 0)))}


def _label(values: dict[str, Any], keys: pd.DataFrame) -> tuple[str, dict[str, str]]:
    """A condition's name and factors. `condition` is a factor if it does not settle the rest."""
    factors = {name: value for name, value in values.items() if name != "temperature"}
    if "condition" in keys and keys["condition"].nunique() == len(keys.drop_duplicates()):
        return factors.pop("condition"), factors
    temperature = [f"T={values['temperature']:g}"] if "temperature" in values else []
    return ", ".join([*factors.values(), *temperature]), factors


def _contexts(
    table: Table, rows: list[_Row], pools: dict[Context, Pool], people: dict[str, int]
) -> tuple[dict[Context, Choices], int]:
    """One condition's choices, and how many presentations had no answer."""
    found: dict[Context, dict[tuple[str, str, str], list[_Row]]] = {}
    for row in rows:
        presentations = found.setdefault(_context_of(table, row, pools), {})
        presentations.setdefault((row.participant, row.menu, row.presentation), []).append(row)
    contexts, missing = {}, 0
    for context, presentations in found.items():
        # By label, so that sorting the file's rows changes nothing.
        listed = [presentations[k] for k in sorted(presentations, key=_natural)]
        _check_menus(table, listed)
        answered = [each for each in listed if not all(np.isnan(row.chosen) for row in each)]
        missing += len(listed) - len(answered)
        if answered:
            who = np.array([people[each[0].participant] for each in answered]) if people else None
            contexts[context] = replace(_choices(table, answered, pools[context]), participant=who)
    return contexts, missing


def _context_of(table: Table, row: _Row, pools: dict[Context, Pool]) -> Context:
    allowed = [context for context in CONTEXTS if row.context in ("", context)]
    if not allowed:
        raise table.error(row.number, f"context is {row.context!r}, not uncertain or risky")
    homes = [c for c in allowed if c in pools and row.alternative in pools[c].rows]
    if len(homes) == 1:
        return homes[0]
    if homes:
        problem = "is among both the features and the lotteries: add a column 'context'"
    else:
        tables = (_FLAGS[c] + ("" if c in pools else " (none were given)") for c in allowed)
        problem = f"is not among its condition's {' or '.join(tables)}"
    raise table.error(row.number, f"the alternative {row.alternative!r} {problem}")


def _check_menus(table: Table, presentations: list[list[_Row]]) -> None:
    """A lost or stray row would otherwise pass for another menu."""
    members: dict[tuple[str, str], set[str]] = {}
    for rows in presentations:
        names: set[str] = set()
        for row in rows:
            if row.alternative in names:
                raise table.error(
                    row.number,
                    f"{row.alternative!r} appears twice in one presentation of menu {row.menu!r}; "
                    "each repeat needs its own value in the column 'presentation'",
                )
            names.add(row.alternative)
        if strays := names ^ members.setdefault((rows[0].participant, rows[0].menu), names):
            stray = min(strays)
            row = next((row for row in rows if row.alternative == stray), rows[0])
            raise table.error(
                row.number, f"{stray!r} is outside menu {row.menu!r} in some of its presentations"
            )


def _choices(table: Table, presentations: list[list[_Row]], pool: Pool) -> Choices:
    ordered = table.has("position")
    single = all(row.chosen in (0, 1) for rows in presentations for row in rows)
    for rows in presentations:
        rows.sort(key=lambda row: (row.position, pool.rows[row.alternative]))
        for place, row in enumerate(rows):
            if not row.chosen >= 0:
                raise table.error(row.number, "chosen is blank or negative")
            if ordered and row.position != place and len(rows) > 1:
                problem = f"the positions in menu {row.menu!r} skip or repeat a number"
                raise table.error(row.number, problem)
        if single and len(picked := [row for row in rows if row.chosen]) > 1:
            raise table.error(
                picked[1].number, "a second alternative is chosen in one presentation"
            )
    choices = Choices.of(
        pool.values,
        [[pool.rows[row.alternative] for row in rows] for rows in presentations],
        [[row.chosen for row in rows] for rows in presentations],
        ordered=ordered,
        where=lambda i: f"{table.source}, row {min(row.number for row in presentations[i])}",
    )
    return replace(choices, outcomes=pool.outcomes, names=tuple(pool.rows), columns=pool.columns)


def _natural(labels: tuple[str, ...]) -> list[list[Any]]:
    """Sorts P2 before P10."""
    return [
        [(len(part), part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", label))]
        for label in labels
    ]
