"""A table of lotteries: a column for each consequence, or a row for each outcome."""

import re
from contextlib import suppress

import numpy as np

from lmchoice.decisions.data import MAX_CONSEQUENCES, Floats, Integers, as_distributions
from lmchoice.decisions.inputs.columns import amount, amounts, is_words
from lmchoice.errors import InputError
from lmchoice.tables import Table

MAX_OUTCOMES = 100  # of one lottery
_NUMBERED = re.compile(r"(.*?)((?:(?<![A-Za-z0-9])[-−])?(?:[$£¥€][-−]?)?[0-9][0-9.,]*)\W*")
_LOSS = re.compile(r"(?i)lose|loss|minus|neg|pay|cost")
_PROBABILITY_OF = re.compile(r"(?i)(?:p|pr|prob|probability)\W?[\W_]?")


def is_long(table: Table) -> bool:
    return table.has("outcome") and table.has("probability")


def read_long(table: Table, lottery: Integers) -> tuple[Floats, Floats]:
    """The probabilities and their amounts, from the lottery that each row belongs to.

    Few amounts become columns that all lotteries share, which the SEU models need.
    """
    outcomes, probs, rows = (
        amounts(table, "outcome"),
        table.numbers("probability"),
        table.frame.index,
    )
    if (probs < 0).any():
        raise table.error(rows[int((probs < 0).argmax())], "a probability is negative")
    distinct, column = np.unique(outcomes, return_inverse=True)
    count = int(lottery.max()) + 1
    if len(distinct) <= MAX_CONSEQUENCES:
        money = np.tile(distinct, (count, 1))
    else:
        pairs, pair = np.unique(lottery * len(distinct) + column, return_inverse=True)
        owner = pairs // len(distinct)
        column = (np.arange(len(pairs)) - np.searchsorted(owner, owner))[pair]
        if column.max() >= MAX_OUTCOMES:
            problem = f"a lottery takes up to {MAX_OUTCOMES} outcomes"
            raise table.error(rows[int(column.argmax())], problem)
        money = np.full((count, column.max() + 1), distinct[-1])
        money[lottery, column] = outcomes
    values = np.zeros(money.shape)
    np.add.at(values, (lottery, column), probs)
    first = rows[np.unique(lottery, return_index=True)[1]]
    return as_distributions(values, lambda index: f"{table.source}, row {first[index]}"), money


def read_wide(
    table: Table, columns: list[str]
) -> tuple[Floats, Floats | None, tuple[str, ...], list[str]]:
    """The probabilities; their amounts, if the headers are amounts; the headers; and notes."""
    if table.has("outcome") or table.has("probability"):
        raise InputError(
            f"{table.source}: a row for each outcome needs the columns alternative, outcome and "
            f"probability; its columns are {', '.join(table.columns[:20])}"
        )
    words = [name for name in columns if is_words(table, name)]
    if not (columns := [name for name in columns if name not in words]):
        raise InputError(f"{table.source} has no columns of lotteries")
    values, rows = np.column_stack([table.numbers(name) for name in columns]), table.frame.index
    money = _header_amounts(table, columns)
    notes = [f"Columns of text left out of the lotteries: {', '.join(words)}."] if words else []
    notes.append(f"The consequences, from worst to best, are {', '.join(columns)}.")
    values = as_distributions(values, lambda index: f"{table.source}, row {rows[index]}")
    return values, np.tile(money, (len(values), 1)) if money else None, tuple(columns), notes


def _header_amounts(table: Table, columns: list[str]) -> list[float] | None:
    """Only their order says which consequence is best, so their numbers must not contradict it."""
    prefixes, numbers = [], []
    for found in filter(None, map(_NUMBERED.fullmatch, columns)):
        with suppress(ValueError):
            numbers.append(amount(re.sub(r",(?=\d{3}\b)", "", found[2]), table))
            prefixes.append(found[1])
    if len(numbers) < len(columns):
        return None
    signed = [-n if _LOSS.search(p) else n for p, n in zip(prefixes, numbers, strict=True)]
    if numbers != sorted(numbers) and signed != sorted(signed):
        raise InputError(
            f"{table.source}: the columns {', '.join(columns)} are numbered out of order; "
            "put them from the worst consequence to the best, and number them so"
        )
    counting = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    labelled = not counting and all(map(_PROBABILITY_OF.fullmatch, prefixes))
    return numbers if labelled or not any(prefixes) else None
