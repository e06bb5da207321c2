"""Whether a survey meets its thresholds. What could not be measured does not.

A distance or a flip rate must hold whatever barely answered rows and unread replies meant.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.results.evaluation.thresholds import ROUNDING
from lmchoice.results.metrics import RUN
from lmchoice.studies.surveys.pools import EVERYONE
from lmchoice.studies.surveys.results import SurveyResults
from lmchoice.studies.surveys.tables import MOSTLY
from lmchoice.views.wording import percent, quote

# What to call the figure that each one is held against.
_FIGURES = {"max_tv": "TV", "min_valid_mass": "valid mass", "max_flip_rate": "the flip rate"}


def check(results: SurveyResults, tables: Mapping[str, pd.DataFrame]) -> list[dict[str, Any]]:
    """A line for each threshold, model and setting, with the worst case."""
    return [
        line
        for name in _FIGURES
        if (limit := getattr(results.survey, name)) is not None
        for line in _check(name, limit, _subjects(name, results, tables))
    ]


def _subjects(
    name: str, results: SurveyResults, tables: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """Each with its `value`, NaN if it has none, and the `bound` that this could reach."""
    if name == "max_flip_rate":
        table = tables["groups"][tables["groups"].group == EVERYONE].assign(question=None)
        value, bound = table.flip_rate, table.flip_rate_upper
    else:
        table = tables["questions"][tables["questions"].weight > 0]
        if name == "min_valid_mass":
            return table.assign(value=table.valid_mass, bound=table.valid_mass)
        table = _aimed(results, table) if results.has_targets else table
        value, bound = table.filter(["tv", "error_rate"]).max(axis=1), table.tv_upper
    return table.assign(value=value.where(table.answered >= MOSTLY), bound=bound)


def _aimed(results: SurveyResults, questions: pd.DataFrame) -> pd.DataFrame:
    aimed = {
        (pool.question, pool.group)
        for pool in results.pools
        if pool.target is not None
        or all(results.rows[i].target for i in pool.rows)
        or any(results.rows[i].has_right_answer for i in pool.rows)
    }
    pools = zip(questions.question, questions.group, strict=True)
    held = np.array([pool in aimed for pool in pools])
    # With shares on only some rows of each question nothing can be held, and that fails.
    return questions[held] if held.any() else questions


def _check(name: str, limit: float, subjects: pd.DataFrame) -> Iterator[dict[str, Any]]:
    sign = -1 if name.startswith("min") else 1
    for (model, decoding), lines in subjects.groupby(RUN, sort=False):
        excess, possible = (sign * (lines[c].to_numpy(float) - limit) for c in ("value", "bound"))
        excess = np.nan_to_num(excess, nan=2)
        failing = np.fmax(excess, possible) > ROUNDING
        is_doubtful = failing.any() and excess.max() <= ROUNDING
        worst = lines.iloc[int(np.nanargmax(possible if is_doubtful else excess))]
        yield {
            "threshold": name,
            "limit": limit,
            "model": model,
            "decoding": decoding,
            "passed": not failing.any(),
            "checked": len(lines),
            "failed": int(failing.sum()),
            "worst": _plain(worst.value),
            "could_be": _plain(worst.bound),
            "answered": _plain(worst.answered),
            "question": worst.question,
            "group": worst.group,
        }


def in_survey_form(line: Mapping[str, Any]) -> dict[str, Any]:
    """A check against the truth, with the keys that `check` gives."""
    same = {name: line[name] for name in ("threshold", "limit")} | dict(line["group"])
    counts = {"passed": line["passed"], "checked": 1, "failed": int(not line["passed"])}
    figures = {"worst": line["value"], "could_be": line["could_be"], "answered": line["answered"]}
    return same | counts | figures | {"question": None, "group": EVERYONE}


def _plain(value: float) -> float | None:
    return None if pd.isna(value) else float(value)


def describe(line: Mapping[str, Any]) -> str:
    """For one that failed."""
    what, worst, limit = _FIGURES[line["threshold"]], line["worst"], line["limit"]
    is_floor, why = line["threshold"].startswith("min"), ""
    problem = f"{what} cannot be measured"
    if worst is None:
        if line["answered"] < MOSTLY:
            why = f" Only {percent(line['answered'])} of the rows were more than barely answered."
    elif is_floor or worst > limit + ROUNDING:
        problem = f"{what} is {worst:.4g}, {'below' if is_floor else 'above'} {limit:g}"
    else:
        why = (
            f" It is {worst:.4g} over what was answered, but unread replies and barely answered "
            f"rows could make it {line['could_be']:.4g}, above {limit:g}."
        )
    if line["question"] is not None:
        problem += f", for {quote(line['question'])} ({line['group']})"
        problem += f"; {line['failed']:,} of {line['checked']:,} fail"
    return f"{line['model']} at {line['decoding']}: {problem}.{why}"
