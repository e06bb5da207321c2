"""Conditions and a model as the arrays that `model.py` reads. This is where the data shrink.

Features are rotated onto their row space, which leaves β's prior as it is. Identical displays
become one, with counts.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lmchoice.decisions.data import (
    CONTEXTS,
    Choices,
    Condition,
    Context,
    Floats,
    Integers,
    group_rows,
)
from lmchoice.decisions.seu.model import (
    DISPLAY,
    MEMBERS,
    OTHER,
    POSITION,
    SAME,
    SLOT,
    WEIGHT,
    Blocks,
    Data,
)
from lmchoice.decisions.seu.presets import ChoiceModel

_EXACT_RUN = 32


@dataclass(frozen=True)
class Pooling:
    """The hierarchical prior: log α = γ0 + design · γ + σ z, and likewise log ω or log κ."""

    design: tuple[tuple[float, ...], ...]  # (conditions, columns)
    effect_scale: float = 0.5  # γ ~ N(0, this)
    spread_scale: float = 0.3  # σ ~ HalfNormal(this)


@dataclass(frozen=True)
class Displays:
    """The distinct displays of one context of one condition."""

    condition: int
    context: Context
    shown: Integers  # (displays, W) rows of the pool, then -1
    counts: Floats  # (displays, W)
    menu: Integers  # (displays,)
    display: Integers  # (presentations,) which display each is
    positional: bool  # whether the position term applies
    start: int  # where they begin among all G displays

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.shown))

    @property
    def slot(self) -> int:
        """Its place on an axis of conditions and contexts."""
        return 2 * self.condition + CONTEXTS.index(self.context)


@dataclass(frozen=True)
class Problem:
    """One model for one condition, or with `pooling` for several."""

    model: ChoiceModel
    conditions: Sequence[Condition]  # as `model.used` gives them
    pooling: Pooling | None = None

    @cached_property
    def displays(self) -> list[Displays]:
        found: list[Displays] = []
        for index, condition in enumerate(self.conditions):
            for context, choices in condition.contexts.items():
                positional = self.model.robust and choices.ordered
                arrays = _distinct(choices, positional, self._width)
                start = found[-1].span.stop if found else 0
                found.append(Displays(index, context, *arrays, positional, start))
        return found

    @cached_property
    def data(self) -> Data:
        features, lotteries = self._pools()
        prior = self.prior
        spread = np.array(self.model.link) * (self.pooling.spread_scale if self.pooling else 0)
        (count, _, rank), size = features.shape, lotteries.shape[-1]
        sizes = {
            "weights": count * (size - 1) * rank,
            "utility": size - 2,
            "effects": prior.shape[1] - 1,
            "spread": 2 if self.pooling else 0,
            "departure": 2 * count if self.pooling else 0,
            "position": 2 * count * self._width,
            "repeat_weight": 2 * count * 2,
        }
        displays = [
            [each.slot, each.positional, sum(member >= 0 for member in shown), *shown]
            for each in self.displays
            for shown in each.shown.tolist()
        ]
        factors = [row for each in self.displays for row in _factors(each, self.model.robust)]
        arrays: tuple[Any, ...] = (
            np.cumsum([0, *(sizes[name] for name in Blocks._fields)], dtype=np.int64),
            features,
            lotteries,
            _contrasts(size),
            prior,
            spread,
            np.array(displays, np.int64).reshape(-1, MEMBERS + self._width),
            np.array(factors, np.float64).reshape(-1, WEIGHT + 1),  # a refit may have no menu left
        )
        return Data(*map(np.ascontiguousarray, arrays))

    @property
    def merged(self) -> Data:
        """The same likelihood for less work: equal denominators are one, whatever their menu."""
        factors = self.data.factors
        below = factors[:, POSITION] < 0
        slots = self.data.displays[factors[:, DISPLAY].astype(np.int64), SLOT]
        which = np.where(below, slots, -1 - np.arange(len(factors)))
        group = group_rows(np.column_stack([which, factors[:, [SAME, OTHER]]]))
        merged = factors[np.unique(group, return_index=True)[1]]
        merged[:, WEIGHT] = np.bincount(group, factors[:, WEIGHT])
        # Like factors side by side keep the processor's branch predictions right.
        kind = (merged[:, POSITION] < 0) * 2 + (merged[:, SAME] + merged[:, OTHER] > 0)
        return self.data._replace(factors=merged[np.argsort(kind, kind="stable")])

    @property
    def size(self) -> int:
        """The length of z."""
        return int(self.data.blocks[-1])

    def block(self, z: Floats, name: str) -> Floats:
        """One of the `Blocks` of draws (..., size)."""
        index = Blocks._fields.index(name)
        return z[..., self.data.blocks[index] : self.data.blocks[index + 1]]

    @cached_property
    def factor_menus(self) -> Integers:
        """The menu of each factor. Menus are numbered on from one context to the next."""
        first = np.cumsum([0, *(each.menu.max() + 1 for each in self.displays)])
        menus = np.concatenate([each.menu + first[i] for i, each in enumerate(self.displays)])
        return np.asarray(menus[self.data.factors[:, DISPLAY].astype(np.int64)])

    @cached_property
    def _width(self) -> int:
        return max(len(each.shown.T) for c in self.conditions for each in c.contexts.values())

    def _pools(self) -> tuple[Floats, Floats]:
        """(J, R, rank) and (J, S, K), padded with zeros where conditions differ."""
        shapes = [c.uncertain.pool.shape if c.uncertain else (0, 0) for c in self.conditions]
        items, rank = max(shape[0] for shape in shapes), max(map(min, shapes))
        stated = max(len(c.risky.pool) if c.risky else 0 for c in self.conditions)
        features = np.zeros((len(self.conditions), items, rank))
        lotteries = np.zeros((len(self.conditions), stated, self.conditions[0].consequences))
        for index, condition in enumerate(self.conditions):
            if condition.uncertain:
                left, lengths, _ = np.linalg.svd(condition.uncertain.pool, full_matrices=False)
                features[index, : len(left), : len(lengths)] = left * lengths
            if condition.risky:
                lotteries[index, : len(condition.risky.pool)] = condition.risky.pool
        return features, lotteries

    @cached_property
    def prior(self) -> Floats:
        """As `Data.prior`."""
        model, pooling, link = self.model, self.pooling, np.array(self.model.link)
        mean, scale = np.array([model.priors["alpha"], model.priors[model.risky or "alpha"]]).T
        columns = [np.tile(np.column_stack([link @ mean, link * scale]), (len(self.conditions), 1))]
        if pooling:
            columns.append(np.kron(np.array(pooling.design), pooling.effect_scale * link))
        return np.ascontiguousarray(np.hstack(columns))


def _contrasts(consequences: int) -> Floats:
    """(K, K - 1) orthonormal columns that sum to 0. The first rises, as any utility does."""
    grid = np.linspace(-1, 1, consequences)
    basis, triangle = np.linalg.qr(np.polynomial.legendre.legvander(grid, consequences - 1))
    return np.asarray(basis * np.sign(np.diag(triangle)))[:, 1:]


def _distinct(
    choices: Choices, positional: bool, width: int
) -> tuple[Integers, Floats, Integers, Integers]:
    """Without a position term, all orders of a menu are one display."""
    padding = ((0, 0), (0, width - choices.shown.shape[1]))
    shown = np.pad(choices.shown, padding, constant_values=-1)
    responses = np.pad(choices.responses, padding)
    if not positional:
        order = np.argsort(np.where(shown < 0, len(choices.pool), shown), axis=1)
        shown = np.take_along_axis(shown, order, axis=1)
        responses = np.take_along_axis(responses, order, axis=1)
    display = group_rows(shown)
    first = np.unique(display, return_index=True)[1]
    counts = np.zeros((len(first), width))
    np.add.at(counts, display, responses)
    return shown[first], counts, choices.menu[first], display


def _factors(displays: Displays, urn: bool) -> Iterator[tuple[int, int, float, float, float]]:
    """The rows of `Data.factors`."""
    before: dict[int, Counter[int]] = {}
    rows = zip(
        displays.menu.tolist(), displays.shown.tolist(), displays.counts.tolist(), strict=True
    )
    for display, (menu, shown, counts) in enumerate(rows, displays.start):
        earlier = before.setdefault(menu, Counter())
        others = earlier.total()
        for position, count in enumerate(counts):
            if count and not urn:
                yield display, position, 0, 0, count
            elif count:
                for same, weight in _run(int(count)):
                    yield display, position, same, earlier[shown[position]], weight
                earlier[shown[position]] += int(count)
        if urn:
            for same, weight in _run(int(sum(counts))):
                if same or others:
                    yield display, -1, same, others, -weight


def _run(count: int) -> Iterator[tuple[float, float]]:
    """Nodes and weights that sum log(c + k) over k = 0 .. count - 1.

    Past the first terms, blocks that grow by a sixteenth take a two-point Gauss rule. The error
    is below 1e-7 a choice, and a count of a million needs 400 terms.
    """
    start = 0
    while start < count:
        length = 1 if start < _EXACT_RUN else min(start // 16, count - start)
        if length == 1:
            yield start, 1
        else:
            middle, spread = start + (length - 1) / 2, ((length**2 - 1) / 12) ** 0.5
            yield from ((middle - spread, length / 2), (middle + spread, length / 2))
        start += length
