"""The most that one survey may hold, checked before any of its rows is built."""

from collections import Counter
from itertools import product
from math import prod

from lmchoice.answers.orders import design_for
from lmchoice.answers.question import MAX_REORDERED
from lmchoice.errors import InputError
from lmchoice.results.evaluation.judged import MAX_CELLS
from lmchoice.studies.surveys import lists
from lmchoice.studies.surveys.forms import Forms
from lmchoice.studies.surveys.order_correction import EXTRA_PROMPTS
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.sheet import Sheet

MAX_RESULTS = 5_000_000  # prompts, times settings
MAX_PROBABILITIES = 20_000_000


def check_size(survey: Survey, sheet: Sheet, forms: Forms, models: int) -> None:
    """Every row counts as if it were put in every order asked for."""
    repeats, results, probabilities = models * len(survey.worded) * len(survey.settings), 0, 0
    sizes = _rows_by_size(sheet, forms)
    for size, rows in sizes.items():
        orders = survey.orders if 0 < size <= MAX_REORDERED else None  # or the row is refused
        if orders == "cheap":
            prompts = int(rows * (1 + EXTRA_PROMPTS))
        else:
            separated = bool(survey.labels) and survey.separate_labels
            prompts = rows * len(design_for(size, orders, separated).showings)
        results += repeats * prompts
        probabilities += repeats * prompts * size
    # A threshold is checked on a table with room for the most options in every row.
    padded = repeats * sheet.size * (max(sizes) + bool(survey.tie)) * bool(survey.thresholds.limits)
    for count, limit, what in (
        (padded, MAX_CELLS, "probabilities to hold to a threshold"),
        (results, MAX_RESULTS, "distributions"),
        (probabilities, MAX_PROBABILITIES, "probabilities"),
    ):
        if count > limit:
            raise InputError(
                f"the survey has {count:,} {what}, and the limit is {limit:,}: use fewer rows, "
                "orders, wordings, settings or models in one run"
            )


def _rows_by_size(sheet: Sheet, forms: Forms) -> Counter[int]:
    """How many rows have each number of options, from one pass over each table."""
    tables = [Counter({0: len(table)}) for table in sheet.tables]
    if column := forms.options_column:
        tables[column.number].clear()
        for cell, rows in Counter(column.cells).items():
            tables[column.number][_size(cell)] += rows
    for number in {column.number for column in forms.option_columns}:
        own = [column.cells for column in forms.option_columns if column.number == number]
        tables[number] = Counter(len(own) - cells.count("") for cells in zip(*own, strict=True))
    sizes = Counter[int]()
    for combined in product(*(table.items() for table in tables)):
        size = sum(size for size, _ in combined) or len(forms.usual or ())
        sizes[size] += prod(rows for _, rows in combined)
    return sizes


def _size(cell: str) -> int:
    try:
        return len(lists.split(cell)) if cell else 0
    except InputError:
        return 1  # it is refused later, with its row
