"""Designs that exist only on paper, to simulate before any choice is collected."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from lmchoice.decisions.data import (
    MAX_CONSEQUENCES,
    MAX_POOL,
    MAX_PRESENTATIONS,
    Choices,
    Condition,
    Floats,
)
from lmchoice.errors import InputError

FEATURE_LENGTH = 0.55  # about that of centred sentence embeddings of one task's items


@dataclass(frozen=True)
class Design:
    """Random pools, and for each context `menus` menus of 2 to 4, each in random orders."""

    menus: int = 100
    presentations: int = 3
    items: int = 30
    dimensions: int = 32
    lotteries: int = 30
    consequences: int = 3

    def __post_init__(self) -> None:
        limits = {
            "presentations": (1, 1000),
            "menus": (2, MAX_PRESENTATIONS // max(self.presentations, 1)),
            "items": (4, MAX_POOL),
            "dimensions": (1, MAX_POOL),
            "lotteries": (4, MAX_POOL),
            "consequences": (2, MAX_CONSEQUENCES),
        }
        for name, (least, most) in limits.items():
            if not (
                least <= (value := getattr(self, name)) <= most and isinstance(value, Integral)
            ):
                raise InputError(f"{name} must be from {least} to {most:,}, got {value}")

    def condition(self, rng: np.random.Generator) -> Condition:
        """Its responses are placeholders, for a `Simulator` to replace."""
        features = rng.standard_normal((self.items, self.dimensions))
        features *= FEATURE_LENGTH / np.sqrt(self.dimensions)
        lotteries = rng.dirichlet(np.ones(self.consequences), self.lotteries)
        uncertain, risky = (
            _menus(pool, rng.integers(2, 5, self.menus).tolist(), self.presentations, rng)
            for pool in (features - features.mean(axis=0), lotteries)
        )
        return Condition("planned", uncertain, risky)

    def with_money(self, rng: np.random.Generator) -> Condition:
        """Lotteries alone, each with outcomes of its own from -50 to 100."""
        risky = self.condition(rng).risky
        assert risky
        amounts = np.sort(rng.integers(-50, 101, risky.pool.shape)).astype(np.float64)
        return Condition("planned", risky=replace(risky, outcomes=amounts))


def usual_repeats(choices: Choices) -> int:
    """How often a menu is shown. In a small pool, menus that coincide by chance raise this."""
    return max(1, int(np.median(np.bincount(choices.menu))))


def resized(
    design: Condition, menus: int, rng: np.random.Generator, repeats: int | None = None
) -> Condition:
    """New random menus from a condition's pools, with its sizes and, by default, its repeats."""
    contexts = {}
    for context, choices in design.contexts.items():
        sizes = rng.choice((choices.shown >= 0).sum(axis=1), menus).tolist()
        new = _menus(choices.pool, sizes, repeats or usual_repeats(choices), rng)
        contexts[context] = replace(choices, shown=new.shown, responses=new.responses)
    return design.with_choices(contexts)


def _menus(pool: Floats, sizes: list[int], repeats: int, rng: np.random.Generator) -> Choices:
    members = [rng.choice(len(pool), size, replace=False) for size in sizes]
    shown = [rng.permutation(menu).tolist() for menu in members for _ in range(repeats)]
    return Choices.of(pool, shown, [0] * len(shown))
