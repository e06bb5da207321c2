"""Rank correlations with weights, ties and each row's influence, which SciPy does not give."""

import numpy as np

from lmchoice.answers.metrics import Floats
from lmchoice.results.intervals import Flags, Ints, Statistic, shares_of, sums_by

FEWEST_RANKED = 4


def correlations(x: Floats, y: Floats, weights: Floats) -> dict[str, Statistic]:
    """Spearman's rho and Kendall's tau-b, over the rows that have both.

    Empty if those are too few, or either value is the same in all of them.
    """
    known = ~(np.isnan(x) | np.isnan(y)) & (weights > 0)
    if known.sum() < FEWEST_RANKED or (shares := shares_of(weights, known)) is None:
        return {}
    # Means of the same scores, added in another order, must still tie.
    a, b = (np.unique(values[known].round(12), return_inverse=True)[1] for values in (x, y))
    if not (a.any() and b.any()):
        return {}
    statistics = {}
    for name, moments in ("spearman", _rank_moments), ("kendall", _sign_moments):
        value, own = _normalised(moments(a, b, shares[known]), shares[known])
        influence = np.zeros(len(x))
        influence[known] = own
        statistics[name] = Statistic(value, influence, shares, "correlation")
    return statistics


Moment = tuple[float, Floats]  # its value, and its derivative by each row's weight


def _normalised(moments: list[Moment], shares: Floats) -> tuple[float, Floats]:
    """A covariance over the root of two variances."""
    (both, by_both), (first, by_first), (second, by_second) = moments
    value = float(np.clip(both / np.sqrt(first * second), -1, 1))
    slopes = by_both / np.sqrt(first * second) - value / 2 * (by_first / first + by_second / second)
    return value, shares * (slopes - shares @ slopes)


def _rank_moments(a: Ints, b: Ints, shares: Floats) -> list[Moment]:
    """A row's weight moves the ranks of all the others, as well as adding its own product."""
    u, v = _below_less_above(a, shares), _below_less_above(b, shares)

    def moment(x: Ints, ranks: Floats, y: Ints, others: Floats) -> Moment:
        moved = _below_less_above(x, shares * others) + _below_less_above(y, shares * ranks)
        return float(shares @ (ranks * others)), ranks * others - moved

    return [moment(a, u, b, v), moment(a, u, a, u), moment(b, v, b, v)]


def _sign_moments(a: Ints, b: Ints, shares: Floats) -> list[Moment]:
    """Means over pairs of rows: of concordance, and of not being tied in each variable."""
    untied = [1 - sums_by(ranks, shares)[ranks] for ranks in (a, b)]
    concordance = _concordance(a, b, shares) if a.max() > b.max() else _concordance(b, a, shares)
    return [(float(shares @ each), 2 * each) for each in (concordance, *untied)]


def _below_less_above(ranks: Ints, weights: Floats) -> Floats:
    """For each row: the weight of those with a lower rank, less that of those with a higher."""
    totals = sums_by(ranks, weights)
    return np.asarray((2 * totals.cumsum() - totals - totals.sum())[ranks])


def _concordance(x: Ints, y: Ints, weights: Floats) -> Floats:
    """For each row i, the sum over j of weight[j] * sign(x[i] - x[j]) * sign(y[i] - y[j]).

    Two rows are compared at the highest bit in which their y differ, so a pass for each bit does.
    Rows that share the higher bits stay together, in order of x, as in a wavelet matrix.
    """
    order = np.argsort(x, kind="stable")
    x, y, weights, total = x[order], y[order], weights[order], np.zeros(len(x))
    for bit in reversed(range(int(y.max()).bit_length())):
        high = ((y >> bit) & 1).astype(bool)
        new_block = np.diff(y >> (bit + 1), prepend=-1) != 0
        block, tie = _spans(new_block), _spans(new_block | (np.diff(x, prepend=-1) != 0))
        for side, sign in (high, 1), (~high, -1):
            sums = np.r_[0, (weights * ~side).cumsum()]
            lower, higher = sums[tie[0]] - sums[block[0]], sums[block[1]] - sums[tie[1]]
            total += sign * side * (lower - higher)
        parted = np.r_[np.flatnonzero(~high), np.flatnonzero(high)]
        order, x, y = order[parted], x[parted], y[parted]
        weights, total = weights[parted], total[parted]
    restored = np.empty(len(x))
    restored[order] = total
    return restored


def _spans(begins: Flags) -> tuple[Ints, Ints]:
    """For each row, where its run starts and ends. `begins` marks the first row of each run."""
    edges, run = np.r_[np.flatnonzero(begins), len(begins)], begins.cumsum() - 1
    return edges[run], edges[run + 1]
