"""Whether a survey meets its thresholds. What could not be measured does not."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from lmchoice.answers.wording import quote
from lmchoice.surveys.pools import EVERYONE
from lmchoice.surveys.results import Results
from lmchoice.surveys.tables import RUN

# The table and the column that each one is held against, and what to call the figure.
_CHECKED = {
    "max_tv": ("questions", "tv", "TV"),
    "min_valid_mass": ("questions", "valid_mass", "valid mass"),
    "max_flip_rate": ("groups", "flip_rate", "the flip rate"),
}
_ROUNDING = 1e-9


def check(results: Results, tables: Mapping[str, pd.DataFrame]) -> list[dict[str, Any]]:
    """A line for each threshold, model and setting, with the worst case."""
    return [
        line
        for name in _CHECKED
        if (limit := getattr(results.survey, name)) is not None
        for line in _check(name, limit, _subjects(name, results, tables))
    ]


def _subjects(name: str, results: Results, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    table = tables[_CHECKED[name][0]]
    if name == "max_flip_rate":
        return table[table.group == EVERYONE].assign(question=None)
    if name == "max_tv" and results.has_targets:
        aimed = {
            (pool.question, pool.group)
            for pool in results.pools
            if pool.target is not None or all(results.rows[i].target for i in pool.rows)
        }
        # With targets on only some rows of each question nothing can be held, and that fails.
        if aimed:
            table = table[[each in aimed for each in zip(table.question, table.group, strict=True)]]
    return table[table.weight > 0]


def _check(name: str, limit: float, subjects: pd.DataFrame) -> Iterator[dict[str, Any]]:
    sign = -1 if name.startswith("min") else 1
    for (model, decoding), lines in subjects.groupby(RUN, sort=False):
        values = lines[_CHECKED[name][1]].astype(float)
        excess = (sign * (values - limit)).fillna(2).to_numpy()
        worst = lines.iloc[int(excess.argmax())]
        value = values.iloc[int(excess.argmax())]
        yield {
            "threshold": name,
            "limit": limit,
            "model": model,
            "decoding": decoding,
            "passed": bool(excess.max() <= _ROUNDING),
            "checked": len(lines),
            "failed": int((excess > _ROUNDING).sum()),
            "worst": None if pd.isna(value) else float(value),
            "question": worst.question,
            "group": worst.group,
        }


def describe(line: Mapping[str, Any]) -> str:
    """For one that failed."""
    what = _CHECKED[line["threshold"]][2]
    side = "below" if line["threshold"].startswith("min") else "above"
    found = f"{what} cannot be measured"
    if line["worst"] is not None:
        found = f"{what} is {line['worst']:.4g}, {side} {line['limit']:g}"
    if line["question"] is not None:
        found += f", for {quote(line['question'])} ({line['group']})"
        found += f"; {line['failed']:,} of {line['checked']:,} fail"
    return f"{line['model']} at {line['decoding']}: {found}."
