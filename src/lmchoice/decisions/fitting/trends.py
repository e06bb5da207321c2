"""Comparisons across conditions and contexts, made draw by draw."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmchoice.decisions.data import Condition, Floats


def interval(draws: ArrayLike) -> dict[str, float]:
    q05, median, q95 = np.quantile(np.asarray(draws), [0.05, 0.5, 0.95]).tolist()
    return {"median": median, "q05": q05, "q95": q95}


def summary(draws: Floats) -> dict[str, float]:
    return {**interval(draws), "mean": float(draws.mean()), "sd": float(draws.std())}


def trend(temperatures: Sequence[float], draws: Floats) -> dict[str, Any]:
    """Least-squares slopes on temperature, from draws (conditions, draws)."""
    centred = np.array(temperatures) - np.mean(temperatures)
    weights = centred / (centred**2).sum()
    slope = weights @ draws
    steps = np.diff(draws[np.argsort(temperatures)], axis=0)
    return {
        "slope": summary(slope),
        "log_slope": summary(weights @ np.log(draws)) if draws.min() > 0 else None,
        "p_negative": float((slope < 0).mean()),
        "p_monotone": float((steps < 0).all(axis=0).mean()),
        "density": density(slope),
    }


def contrast(first: Floats, second: Floats) -> dict[str, Any]:
    """How far the first exceeds the second."""
    higher = float((first > second).mean())
    dots = sum(higher > threshold for threshold in (0.65, 0.8, 0.95))
    return {
        "p_higher": higher,
        "strength": "●" * dots or "○",
        "difference": interval(first - second),
        "ratio": interval(first / second) if min(first.min(), second.min()) > 0 else None,
    }


def between_contexts(alpha: Floats, omega: Floats) -> dict[str, Any]:
    """α against ω in each condition and on average, from draws (conditions, draws).

    κ = ω / α, so P(κ < 1) is `p_higher`. Its average is a geometric mean.
    """
    return {
        "by_condition": [
            {**contrast(a, w), "kappa": interval(w / a)} for a, w in zip(alpha, omega, strict=True)
        ],
        "aggregate": contrast(alpha.mean(axis=0), omega.mean(axis=0))
        | {"kappa": interval(np.exp(np.log(omega / alpha).mean(axis=0)))},
    }


def density(draws: Floats) -> dict[str, list[float]]:
    """A Gaussian kernel estimate at 60 points, for drawing."""
    low, q25, q75, high = np.quantile(draws, [0.001, 0.25, 0.75, 0.997])
    width = max(0.8 * (q75 - q25) * len(draws) ** -0.2, 1e-9)
    grid = np.linspace(low - 2 * width, high, 60)
    heights = np.exp(-(((grid[:, None] - draws) / width) ** 2) / 2).mean(axis=1)
    curve = {"x": grid, "y": heights / (width * np.sqrt(2 * np.pi))}
    return {axis: [float(f"{value:.5g}") for value in values] for axis, values in curve.items()}


def series(conditions: Sequence[Condition]) -> list[list[int]]:
    """The indices of conditions that share their factors, by rising temperature.

    Choices and probabilities measure different things, so no series has both.
    """
    groups: dict[object, list[int]] = {}
    for index, condition in enumerate(conditions):
        groups.setdefault((frozenset(condition.factors.items()), condition.exact), []).append(index)
    return [sorted(g, key=lambda i: conditions[i].temperature or 0) for g in groups.values()]


def temperatures_of(conditions: Sequence[Condition]) -> list[float] | None:
    """None unless there are two or more, all known and all different: else there is no trend."""
    known = [each.temperature for each in conditions if each.temperature is not None]
    return known if len(set(known)) == len(conditions) > 1 else None


def comparable_pairs(conditions: Sequence[Condition]) -> list[tuple[int, int]]:
    """Pairs that differ in at most one of temperature and the factors; the cooler comes first."""
    settings = [{**each.factors, "temperature": each.temperature} for each in conditions]
    pairs = []
    for i, j in combinations(range(len(conditions)), 2):
        if sum(settings[i].get(k) != settings[j].get(k) for k in settings[i] | settings[j]) <= 1:
            swap = (conditions[j].temperature or 0) < (conditions[i].temperature or 0)
            pairs.append((j, i) if swap else (i, j))
    return pairs
