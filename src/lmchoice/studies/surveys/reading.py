"""A survey's folder as `Results`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lmchoice.results.results import Results
from lmchoice.store.folder import RunFolder
from lmchoice.studies.surveys import findings
from lmchoice.studies.surveys.results import SurveyResults
from lmchoice.studies.surveys.tables import analyse


def read_results(folder: RunFolder) -> Results:
    """Its lines are by model, then row, then setting."""
    stored = SurveyResults(folder)
    analysis = analyse(stored, kept=len(stored.rows))
    tables = analysis.tables
    return Results(
        tables["rows"],
        [d for rows in analysis.first_rows.values() for row in rows for d in row],
        [row.key for _ in stored.models for row in stored.rows for _ in stored.settings],
        tables={name: table for name, table in tables.items() if name != "rows"},
        notes=[*findings.cautions(stored, tables), *analysis.notes],
        judged=analysis.judged,
    )


def row_numbers(results: Results, rows: int) -> np.ndarray:
    """For each line, the place of its row among the survey's."""
    return np.arange(len(results)) // results.lines.decoding.nunique() % rows


def with_columns(results: Results, given: pd.DataFrame) -> Results:
    """`given` has the user's own columns, with a line for each of the survey's rows."""
    return replace(results, given=given.iloc[row_numbers(results, len(given))])
