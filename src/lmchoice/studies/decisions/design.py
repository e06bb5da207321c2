"""Seeded menus, and the orders in which they are shown."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice, permutations
from math import comb, factorial

import numpy as np
from numpy.typing import NDArray

from lmchoice.decisions.data import Floats
from lmchoice.errors import InputError

Shown = tuple[int, ...]  # rows of the pool, in display order

_TRIES = 200  # for a menu without a dominant lottery, before any will do


def dominance(lotteries: Floats) -> NDArray[np.bool_]:
    """[i, j] says whether lottery i first-order dominates lottery j."""
    below = lotteries.cumsum(axis=1).round(9)
    no_worse = np.ones((len(below), len(below)), dtype=bool)
    for column in below.T:
        no_worse &= column[:, None] <= column
    return no_worse & ~no_worse.T


def presentations(
    pool: int,
    menus: int,
    sizes: Sequence[int],
    orders: int | None,
    seed: Sequence[int],
    lotteries: Floats | None = None,
) -> list[Shown]:
    """Distinct menus, with `orders` presentations each, or all. More menus extend the same list.

    With `lotteries`, every other menu of each size lacks a dominant one if that can be managed.
    Only such menus show how the consequences are valued.
    """
    if max(sizes) > pool:
        raise InputError(f"a menu of {max(sizes)} is larger than its pool of {pool}")
    room = {size: comb(pool, size) for size in sorted(sizes)}
    if menus > sum(room.values()):
        raise InputError(
            f"a pool of {pool} has only {sum(room.values()):,} menus of those sizes, not "
            f"{menus:,}: lower `menus` in the study file, or add alternatives"
        )
    random = np.random.default_rng(seed)
    beats = None if lotteries is None else dominance(lotteries)
    taken: dict[int, set[frozenset[int]]] = {size: set() for size in room}
    shown: list[Shown] = []
    open_sizes = (size for size in cycle(room) if len(taken[size]) < room[size])
    for number, size in enumerate(islice(open_sizes, menus)):
        contested = beats is not None and len(taken[size]) % 2 == 0
        for tries, menu in enumerate(_fresh(pool, size, taken[size], random)):
            if not contested or beats is None or tries == _TRIES or not has_dominant(menu, beats):
                break
        taken[size].add(frozenset(menu))
        shown += _orders(menu, orders, np.random.default_rng([*seed, number]))
    return shown


def in_orders(menus: Sequence[Shown], orders: int | None, seed: Sequence[int]) -> list[Shown]:
    """The presentations of given menus. Each one's first order is its own."""
    if orders is None and max(map(len, menus)) > 6:
        raise InputError("`orders: all` suits menus of up to 6")
    rngs = (np.random.default_rng([*seed, number]) for number in range(len(menus)))
    return [
        each for menu, rng in zip(menus, rngs, strict=True) for each in _orders(menu, orders, rng)
    ]


def has_dominant(menu: Shown, beats: NDArray[np.bool_]) -> bool:
    return bool((beats[np.ix_(menu, menu)].sum(axis=1) == len(menu) - 1).any())


def _fresh(
    pool: int, size: int, taken: set[frozenset[int]], random: np.random.Generator
) -> Iterator[Shown]:
    while True:
        if frozenset(menu := tuple(random.choice(pool, size, replace=False).tolist())) not in taken:
            yield menu


def _orders(menu: Shown, count: int | None, random: np.random.Generator) -> list[Shown]:
    """Rotations come first, since they put each member in a new position every time."""
    if count is None:
        return list(permutations(menu))
    found: dict[Shown, None] = {}
    while len(found) < min(count, factorial(len(menu))):
        found |= dict.fromkeys(menu[turn:] + menu[:turn] for turn in range(len(menu)))
        menu = tuple(random.permutation(menu).tolist())
    return list(islice(cycle(found), count))
