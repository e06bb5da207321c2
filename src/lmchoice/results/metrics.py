"""Means over rows, with 95% intervals."""

import numpy as np
import pandas as pd

from lmchoice.answers.metrics import DISTANCES
from lmchoice.results.intervals import Clusters, Interval, Scale, Statistic, independent, mean

RUN = ["model", "decoding"]
METRIC_COLUMNS = ["metric", *Interval._fields]

# The columns of `rows` that are averaged.
AVERAGED: dict[str, Scale] = {
    "valid_mass": "share",
    "answered": "share",
    "accuracy": "rate",
    "error_rate": "share",
    "score": "plain",
    **{name: "share" if name == "tv" else "plain" for name in DISTANCES},
    "flip_rate": "share",
    "unread_shift": "share",
}
_OVER_ALL_ROWS = "valid_mass", "answered", "unread_shift"


def weighted_means(frame: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """By the column `weight`, over the lines that have a value."""
    by, values = [frame[key] for key in keys], frame[columns].astype(float)
    totals = values.mul(frame.weight, axis=0).groupby(by, sort=False).sum()
    return totals / values.notna().mul(frame.weight, axis=0).groupby(by, sort=False).sum()


def row_means(lines: pd.DataFrame) -> dict[str, Statistic]:
    """Of one model and setting. Excluded rows count only towards valid mass."""
    excluded, weights = lines.excluded.to_numpy(bool), lines.weight.to_numpy(float)
    means = {}
    for name, scale in AVERAGED.items():
        if name == "answered" or name in lines:
            column = ~lines.excluded if name == "answered" else lines[name]
            values = np.asarray(column.to_numpy(float, na_value=np.nan), dtype=float)
            if name not in _OVER_ALL_ROWS:
                values = np.where(excluded, np.nan, values)
            if name == "kl" and (~np.isfinite(values) & ~excluded & lines.tv.notna()).any():
                continue  # some row's is infinite, and the rest are no fair sample
            if statistic := mean(values, weights, scale):
                means[name] = statistic
    return means


def mean_metrics(rows: pd.DataFrame) -> pd.DataFrame:
    """A line for each model, setting and metric, with the rows as an independent sample."""
    lines = [
        (name, *Clusters(independent(len(own))).interval(statistic), *run)
        for run, own in rows.groupby(RUN, sort=False)
        for name, statistic in row_means(own).items()
    ]
    return pd.DataFrame(lines, columns=[*METRIC_COLUMNS, *RUN])
