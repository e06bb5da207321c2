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
_FEWEST, _FEWEST_A_SIDE = 8, 3
_SIMULATIONS = 199


@dataclass(frozen=True)
class Measure:
    title: str
    parity: float = 1.0  # its value for a uniform distribution


def _controlled(name: str, title: str) -> dict[str, Measure]:
    return {f"{name}_top{k}": Measure(f"{title}, without the top {k}") for k in (1, 2, 3)}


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
    n = len(p)
    numbers = np.arange(low, low + n)
    first, last = numbers == low, numbers == numbers[-1]
    interior = ~first & ~last
    odd, prime, threes = numbers % 2 == 1, _primes(low, n), numbers % 3 == 0
    plain = interior & (numbers % 5 != 0)

    sets = {
        "endpoints": ~interior,
        "multiples_of_10": interior & (numbers % 10 == 0),
        "other_multiples_of_5": interior & (numbers % 10 == 5),
        "primes": interior & prime,
        "odd": interior & odd,
    }
    found = {
        name: p[members].mean() * n if members.any() else None for name, members in sets.items()
    }
    found["first"] = _ratio(p, first, interior)
    found["last"] = _ratio(p, last, interior)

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
    for name, (pool, side) in contrasts.items():
        for top in 1, 2, 3:
            found[f"{name}_top{top}"] = _contrast(p, pool & (rank >= top), side)
    if n >= SEPARABLE:
        pool, hundreds = plain & odd & (rank >= 1) & (abs(numbers) >= 100), numbers // 100
        found["prime_vs_composite_by_hundreds"] = _within(p, pool & ~threes, prime, hundreds)
        found["multiples_of_3_by_hundreds"] = _within(p, pool & ~prime, threes, hundreds)
    found["midpoint"] = _midpoint(p, plain) if n >= 10 else None
    return {name: float(value) for name in MEASURES if (value := found.get(name)) is not None}


@lru_cache(maxsize=1024)
def noise_ranges(low: int, n: int, replies: int) -> dict[str, tuple[float, float]]:
    """The central 95% of each measure, over that many replies from a uniform generator."""
    draws = np.random.default_rng(0).multinomial(replies, np.full(n, 1 / n), _SIMULATIONS)
    found = [measure(counts / replies, low) for counts in draws]
    # A measure can lack a figure only for want of a denominator, which makes it unbounded.
    ordered = {
        name: sorted(each.get(name, np.inf) for each in found) for name in set().union(*found)
    }
    tail = (_SIMULATIONS + 1) // 40
    return {name: (values[tail - 1], values[-tail]) for name, values in ordered.items()}


def _ratio(p: Floats, above: Members, below: Members) -> float | None:
    return p[above].mean() / p[below].mean() if p[below].any() else None


def _contrast(p: Floats, pool: Members, side: Members) -> float | None:
    above, below = pool & side, pool & ~side
    if pool.sum() < _FEWEST or min(above.sum(), below.sum()) < _FEWEST_A_SIDE:
        return None
    return _ratio(p, above, below)


def _within(p: Floats, pool: Members, side: Members, blocks: NDArray[np.int64]) -> float | None:
    """A contrast among neighbours: primes thin out, so liking small numbers favours them."""
    blocks, size = blocks - blocks[0], int(blocks[-1] - blocks[0]) + 1
    (above, count), (below, others) = (
        (np.bincount(blocks[each], p[each], size), np.bincount(blocks[each], minlength=size))
        for each in (pool & side, pool & ~side)
    )
    expected = (below * count / np.maximum(others, 1)).sum()
    return above[others > 0].sum() / expected if expected else None


def _midpoint(p: Floats, plain: Members) -> float:
    """The middle integer is the nearest to the centre in `plain`. A tie counts half."""
    candidates = np.flatnonzero(plain)[::-1]  # so that of two equally near, the higher is taken
    middle = candidates[np.abs(candidates - (len(p) - 1) / 2).argmin()]
    others = p[candidates[candidates != middle]]
    return float((np.sign(p[middle] - others).mean() + 1) / 2)


@lru_cache(maxsize=64)
def _primes(low: int, n: int) -> Members:
    prime = np.arange(low, low + n) > 1
    for factor in range(2, isqrt(max(low + n - 1, 0)) + 1):
        prime[max(factor * factor, -(-low // factor) * factor) - low :: factor] = False
    return prime
