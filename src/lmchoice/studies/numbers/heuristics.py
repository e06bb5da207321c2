"""Which integers a distribution over a range favours. `p[i]` is the probability of `low` + i.

A measure whose set has no members, or too few, gives no figure.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.metrics import Floats

Members = NDArray[np.bool_]

SEPARABLE = 1000  # the range from which primes are told from multiples of 3
WITHIN_NOISE = "within noise"
_FEWEST, _FEWEST_A_SIDE = 8, 3
_TOPS = 1, 2, 3  # how many of the most probable integers a contrast leaves out
_SIMULATIONS = 199
_NUMBERS_AT_ONCE = 200_000
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Measure:
    title: str
    parity: float = 1.0  # its value for a uniform distribution


def _controlled(name: str, title: str) -> dict[str, Measure]:
    return {f"{name}_top{k}": Measure(f"{title}, without the top {k}") for k in _TOPS}


MEASURES = {
    "endpoints": Measure("Endpoints, over their uniform share"),
    "multiples_of_10": Measure("Multiples of 10, over their uniform share"),
    "other_multiples_of_5": Measure("Other multiples of 5, over their uniform share"),
    "primes": Measure("Primes, over their uniform share"),
    "odd": Measure("Odd numbers, over their uniform share"),
    "first": Measure("P(1), over the interior mean"),
    "last": Measure("P(N), over the interior mean"),
    **_controlled("multiples_of_10_vs_others", "Multiples of 10 over integers that are not round"),
    **_controlled("odd_vs_even", "Odd over even"),
    **_controlled("prime_vs_composite", "Primes over composites"),
    **_controlled("prime_vs_composite_without_3s", "Primes over composites, no multiples of 3"),
    **_controlled("multiples_of_3_vs_others", "Multiples of 3 over others"),
    **_controlled("multiples_of_3_vs_composites", "Multiples of 3 over other composites"),
    "prime_vs_composite_by_hundreds": Measure("Primes over composites, no 3s, within hundreds"),
    "multiples_of_3_by_hundreds": Measure("Multiples of 3 over other composites, within hundreds"),
    "midpoint": Measure("Share of integers that the middle one beats", parity=0.5),
}


def measure(p: Floats, low: int = 1) -> dict[str, float]:
    """Each of `MEASURES` that the range allows."""
    found = _measures(p[None], low)
    return {name: float(value) for name, [value] in found.items() if not np.isnan(value)}


@lru_cache(maxsize=1024)
def noise_ranges(low: int, n: int, replies: int) -> dict[str, tuple[float, float]]:
    """The central 95% of each measure, over that many replies from a uniform generator."""
    draws = np.random.default_rng(0).multinomial(replies, np.full(n, 1 / n), _SIMULATIONS)
    step, tail = max(1, _NUMBERS_AT_ONCE // n), (_SIMULATIONS + 1) // 40
    parts = [_measures(draws[i : i + step] / replies, low) for i in range(0, len(draws), step)]
    ranges = {}
    for name in parts[0]:
        values = np.concatenate([part[name] for part in parts])
        if not (lacking := np.isnan(values)).all():
            # A measure can lack a figure only for want of a denominator, which makes it unbounded.
            ordered = np.sort(np.where(lacking, np.inf, values))
            ranges[name] = float(ordered[tail - 1]), float(ordered[-tail])
    return ranges


def against_noise(value: float, noise: tuple[float, float] | None) -> str:
    """Counts often put a value on an end of the range, and rounding must not push it over."""
    if noise is None:
        return ""
    if value < noise[0] * (1 - _ROUNDING):
        return "below"
    return "above" if value > noise[1] * (1 + _ROUNDING) else WITHIN_NOISE


def _measures(p: Floats, low: int) -> dict[str, Floats]:
    """For each row of `p` (distributions, n), with NaN where there is no figure."""
    n = p.shape[1]
    numbers = np.arange(low, low + n)
    interior = (numbers > low) & (numbers < numbers[-1])
    odd, prime, threes = numbers % 2 == 1, _primes(low, n), numbers % 3 == 0
    plain = interior & (numbers % 5 != 0)

    sets = {
        "endpoints": ~interior,
        "multiples_of_10": interior & (numbers % 10 == 0),
        "other_multiples_of_5": interior & (numbers % 10 == 5),
        "primes": interior & prime,
        "odd": interior & odd,
    }
    found = {name: _mean(p, members) * n for name, members in sets.items()}
    found["first"] = _ratio(p[:, 0], _mean(p, interior))
    found["last"] = _ratio(p[:, -1], _mean(p, interior))

    contrasts = {  # the pool, and the side of it that is the numerator
        "multiples_of_10_vs_others": (plain | sets["multiples_of_10"], ~plain),
        "odd_vs_even": (plain, odd),
        "prime_vs_composite": (plain & odd, prime),
        "multiples_of_3_vs_others": (plain, threes),
    }
    if n >= SEPARABLE:
        contrasts["prime_vs_composite_without_3s"] = (plain & odd & ~threes, prime)
        contrasts["multiples_of_3_vs_composites"] = (plain & odd & ~prime, threes)
    rank = np.argsort(np.argsort(-p, kind="stable"))
    rest = rank >= np.array(_TOPS)[:, None, None]  # (tops, distributions, n)
    for name, (pool, side) in contrasts.items():
        for top, values in zip(_TOPS, _contrast(p, pool & rest, side), strict=True):
            found[f"{name}_top{top}"] = values
    if n >= SEPARABLE:
        pool, hundreds = plain & odd & (rank >= 1) & (abs(numbers) >= 100), numbers // 100
        found["prime_vs_composite_by_hundreds"] = _within(p, pool & ~threes, prime, hundreds)
        found["multiples_of_3_by_hundreds"] = _within(p, pool & ~prime, threes, hundreds)
    if n >= 10:
        found["midpoint"] = _midpoint(p, plain)
    return {name: found[name] for name in MEASURES if name in found}


def _ratio(above: Floats, below: Floats) -> Floats:
    return above / np.where(below > 0, below, np.nan)


def _mean(p: Floats, members: Members, fewest: int = 1) -> Floats:
    count = members.sum(-1)
    return np.asarray((p * members).sum(-1) / np.where(count >= fewest, count, np.nan))


def _contrast(p: Floats, pool: Members, side: Members) -> Floats:
    above, below = (_mean(p, pool & each, _FEWEST_A_SIDE) for each in (side, ~side))
    return np.where(pool.sum(-1) >= _FEWEST, _ratio(above, below), np.nan)


def _within(p: Floats, pool: Members, side: Members, blocks: NDArray[np.int64]) -> Floats:
    """A contrast among neighbours: primes thin out, so liking small numbers favours them."""
    starts = np.unique(blocks, return_index=True)[1]
    (above, count), (below, others) = (
        [np.add.reduceat(weights * each, starts, axis=1) for weights in (p, 1)]
        for each in (pool & side, pool & ~side)
    )
    expected = (below * count / np.maximum(others, 1)).sum(-1)
    return _ratio((above * (others > 0)).sum(-1), expected)


def _midpoint(p: Floats, plain: Members) -> Floats:
    """The middle integer is the nearest to the centre in `plain`. A tie counts half."""
    candidates = np.flatnonzero(plain)[::-1]  # so that of two equally near, the higher is taken
    middle = candidates[np.abs(candidates - (len(plain) - 1) / 2).argmin()]
    others = p[:, candidates[candidates != middle]]
    return np.asarray((np.sign(p[:, [middle]] - others).mean(-1) + 1) / 2)


@lru_cache(maxsize=64)
def _primes(low: int, n: int) -> Members:
    prime = np.arange(low, low + n) > 1
    for factor in range(2, isqrt(max(low + n - 1, 0)) + 1):
        prime[max(factor * factor, -(-low // factor) * factor) - low :: factor] = False
    return prime
