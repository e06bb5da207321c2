"""Means over rows, with 95% intervals."""

import numpy as np
import pandas as pd

from lmchoice.answers.metrics import DISTANCES

RUN = ["model", "decoding"]

# The columns of `rows` that are averaged, and whether each is a share, from 0 to 1.
AVERAGED = {
    "valid_mass": True,
    "answered": True,
    "accuracy": True,
    "error_rate": True,
    "score": False,
    **{name: name == "tv" for name in DISTANCES},
    "flip_rate": True,
    "unread_shift": True,
}
_OVER_ALL_ROWS = "valid_mass", "answered", "unread_shift"


def weighted_means(frame: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """By the column `weight`, over the lines that have a value."""
    by, values = [frame[key] for key in keys], frame[columns].astype(float)
    totals = values.mul(frame.weight, axis=0).groupby(by, sort=False).sum()
    return totals / values.notna().mul(frame.weight, axis=0).groupby(by, sort=False).sum()


def mean_metrics(rows: pd.DataFrame) -> pd.DataFrame:
    """A line for each model, setting and metric. Excluded rows count only towards valid mass."""
    rows = rows.assign(answered=~rows.excluded)
    lines = []
    for run, own in rows.groupby(RUN, sort=False):
        for name in (name for name in AVERAGED if name in own):
            counted = own if name in _OVER_ALL_ROWS else own[own.answered]
            values = counted[name].to_numpy(float, na_value=np.nan)
            weights = counted.weight.to_numpy(float)
            if (known := ~np.isnan(values) & (weights > 0)).any():
                interval = _mean_and_interval(values[known], weights[known], AVERAGED[name])
                lines.append((name, *interval, int(known.sum()), *run))
    return pd.DataFrame(lines, columns=["metric", "estimate", "lower", "upper", "n", *RUN])


def _mean_and_interval(
    values: np.ndarray, weights: np.ndarray, is_share: bool
) -> tuple[float, float, float]:
    """Over rows as an independent sample, of Kish's effective size.

    Wilson's interval if every value is 0 or 1, and otherwise Student's.
    """
    from scipy.special import ndtri, stdtrit

    shares = weights / weights.sum()
    mean, size = float(shares @ values), float(1 / (shares @ shares))
    if size < 1.5:
        return mean, np.nan, np.nan
    if is_share and np.isin(values, (0, 1)).all():
        spread = ndtri(0.975) ** 2 / size
        centre = (mean + spread / 2) / (1 + spread)
        half = np.sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
    else:
        variance = (shares**2) @ (values - mean) ** 2 * size / (size - 1)
        centre, half = mean, stdtrit(size - 1, 0.975) * np.sqrt(variance)
    lowest, highest = (0, 1) if is_share else (-np.inf, np.inf)
    return mean, float(max(centre - half, lowest)), float(min(centre + half, highest))
