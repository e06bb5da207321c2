"""95% intervals over rows, which may be weighted and may share an item or a person.

A statistic comes with each row's *influence*: how far that row moves it, to first order. The sum of
their squares is the sandwich estimate of its variance. Summed first within clusters, they allow for
rows that are alike; subtracted row by row, they give a paired difference.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lmchoice.answers.metrics import Floats

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

# How the interval is made. A `rate` is a mean of rights and wrongs, and a `share` any other mean
# from 0 to 1. An `agreement` is a rate that was rescaled, or corrected with other rows.
Scale = Literal["plain", "share", "rate", "agreement", "positive", "correlation"]

Z = 1.959963984540054  # the normal distribution's 97.5% point
FEWEST_UNITS = 1.5  # no variance can be had from fewer effective rows or clusters


@dataclass(frozen=True, eq=False)
class Statistic:
    """Arrays have an entry for each row, which is 0 for a row that does not count."""

    value: float
    influence: Floats
    shares: Floats  # each row's share of the weight
    scale: Scale = "plain"
    chance: float = 0.0  # of an `agreement`: the rate at which its value is 0
    unseen: float = 0.0  # variance that no row shows, such as a prior's
    most: float = np.inf  # that it can be

    @property
    def rows(self) -> int:
        return int(np.count_nonzero(self.shares))


class Interval(NamedTuple):
    """A statistic as it is reported. The ends are NaN if there are too few rows for any."""

    estimate: float
    lower: float
    upper: float
    n: int


def sums_by(codes: Ints, values: Floats, size: int = 0) -> Floats:
    """The total of the values with each code, for at least `size` codes."""
    return np.bincount(codes, values, size).astype(float, copy=False)


def shares_of(weights: Floats, counted: Flags) -> Floats | None:
    """Weights that sum to 1 over the rows that are `counted`. None if these have no weight."""
    kept = weights * counted
    return kept / total if (total := kept.sum()) > 0 else None


def mean(values: Floats, weights: Floats, scale: Scale = "plain") -> Statistic | None:
    """The weighted mean of the values that are not NaN, if there are any."""
    known = ~np.isnan(values)
    if (shares := shares_of(weights, known)) is None:
        return None
    values = np.where(known, values, 0)
    value = float((weights * values).sum() / (weights * known).sum())
    if scale == "share" and ((values == 0) | (values == 1)).all():
        scale = "rate"
    return Statistic(value, shares * (values - value), shares, scale)


def average(first: Statistic, second: Statistic, part: float) -> Statistic:
    """Of two statistics of one scale on the same rows, in which the second has that `part`."""
    return Statistic(
        first.value + part * (second.value - first.value),
        first.influence + part * (second.influence - first.influence),
        first.shares + part * (second.shares - first.shares),
        first.scale,
        first.chance + part * (second.chance - first.chance),
    )


class Clusters:
    """`codes` is [ways, rows]: rows with one number in any way are alike. It may have no ways."""

    def __init__(self, codes: Ints) -> None:
        ways = [pd.factorize(way)[0] for way in codes]
        # Within one person, say, only the items are a sample.
        varying = [way for way in ways if way.any()] or ways[:1]
        self.ways = [way for way in varying if way.max(initial=-1) + 1 < len(way)]

    def units(self, shares: Floats) -> float:
        """Kish's effective number of clusters, in the way that has fewest; or else of rows."""
        totals = [sums_by(way, shares) for way in self.ways] or [shares]
        return min(float(1 / (each @ each)) for each in totals)

    def covariance(self, influences: Floats, shares: Floats) -> Floats:
        """Of several statistics, from [statistics, rows] influences.

        Several ways are joined as by Cameron, Gelbach and Miller, and never give a smaller variance
        than one of them alone.
        """
        each = [_sandwich(influences, shares, way) for way in self.ways or [None]]
        if len(each) == 1:
            return each[0]
        both = sum(each) - (len(each) - 1) * _sandwich(influences, shares, self._cells)
        lacking = np.max([np.diag(one) for one in each], axis=0) - np.diag(both)
        return np.asarray(both + np.diag(np.maximum(lacking, 0)))

    def variance(self, statistic: Statistic) -> float:
        seen = self.covariance(statistic.influence[None], statistic.shares)[0, 0]
        return float(seen) + statistic.unseen

    @cached_property
    def _cells(self) -> Ints:
        cells = self.ways[0]
        for way in self.ways[1:]:
            cells = pd.factorize(cells * (way.max() + 1) + way)[0]
        return np.asarray(cells)

    def interval(self, statistic: Statistic) -> Interval:
        lower, upper = self._ends(statistic)
        value = statistic.value
        return Interval(value, float(min(lower, value)), float(max(upper, value)), statistic.rows)

    def difference(self, first: Statistic, second: Statistic) -> Interval:
        """The second less the first, paired by row."""
        shares = (first.shares + second.shares) / 2
        change = Statistic(second.value - first.value, second.influence - first.influence, shares)
        units, variance = self.units(shares), self.variance(change)
        if first.scale == second.scale == "rate":
            # Agresti and Min's half a pair each way, so that no disagreement is not certainty.
            variance += 1 / units**2
        half = critical_value(units) * np.sqrt(variance)
        return Interval(change.value, change.value - half, change.value + half, change.rows)

    def _ends(self, statistic: Statistic) -> tuple[float, float]:
        value, scale = statistic.value, statistic.scale
        units, variance = self.units(statistic.shares), self.variance(statistic)
        if scale in ("rate", "agreement"):
            return self._wilson(statistic, variance, units)
        half = critical_value(units) * np.sqrt(variance)
        if scale == "correlation":
            return _fisher(value, half, units)
        if scale == "positive" and value > 0:  # such means are skewed, and their logs less so
            return value * np.exp(-half / value), np.minimum(
                value * np.exp(min(half / value, 50)), statistic.most
            )
        if scale == "share":
            return np.maximum(value - half, 0), np.minimum(value + half, 1)
        return value - half, value + half

    def _wilson(self, statistic: Statistic, variance: float, units: float) -> tuple[float, float]:
        """With Korn and Graubard's effective number of rows, unless the rows are independent."""
        chance, size = statistic.chance, units
        rate = min(max(chance + statistic.value * (1 - chance), 0), 1)
        is_plain = statistic.scale == "rate" and not self.ways
        if not is_plain and units >= FEWEST_UNITS and min(variance, rate, 1 - rate) > 1e-14:
            size = rate * (1 - rate) / (variance * (1 - chance) ** 2)
            size *= (Z / critical_value(units)) ** 2
            if statistic.scale == "rate":
                size = min(size, float(1 / (statistic.shares @ statistic.shares)))
        spread = Z**2 / size
        centre = (rate + spread / 2) / (1 + spread)
        half = np.sqrt(spread * rate * (1 - rate) + spread**2 / 4) / (1 + spread)
        lower, upper = ((end - chance) / (1 - chance) for end in (centre - half, centre + half))
        return max(lower, -1 if chance else 0), min(upper, 1)


def independent(rows: int) -> Ints:
    """The codes of rows that are in no cluster."""
    return np.zeros((0, rows), dtype=np.int64)


def critical_value(units: float) -> float:
    """Student's 97.5% point, for so many effective rows or clusters. NaN if they are too few."""
    from scipy.special import stdtrit

    return float(stdtrit(units - 1, 0.975)) if units >= FEWEST_UNITS else np.nan


def _sandwich(influences: Floats, shares: Floats, way: Ints | None) -> Floats:
    """A heavy cluster pulls the estimate towards itself, so its own square is scaled up."""
    if way is not None:
        influences = np.array([sums_by(way, each) for each in influences])
        shares = sums_by(way, shares)
    return np.asarray(influences / np.maximum(1 - shares, 1e-12) @ influences.T)


def _fisher(value: float, half: float, units: float) -> tuple[float, float]:
    """On Fisher's z scale. A perfect correlation shows no variance, so it takes the usual one."""
    if abs(value) > 1 - 1e-9:
        value, half = np.sign(value) * (1 - 1 / units), Z / np.sqrt(max(units - 3, 1))
    else:
        half /= 1 - value**2
    return np.tanh(np.arctanh(value) - half), np.tanh(np.arctanh(value) + half)
