"""Summaries of probability vectors. Those that give an array work along the last axis."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SUPPORT_FLOOR = 1e-12


def normalised(weights: Floats, axis: int = -1) -> Floats:
    """Shares that sum to 1, or NaN where there is no weight."""
    total = weights.sum(axis, keepdims=True)
    return np.asarray(weights / np.where(total > 0, total, np.nan))


def total_variation(probabilities: Floats, target: Floats | None = None) -> Floats:
    """Half the L1 distance to `target`, which is uniform by default."""
    other = 1 / probabilities.shape[-1] if target is None else target
    return np.asarray(np.abs(probabilities - other).sum(-1) / 2)


def kl_divergence(probabilities: Floats, target: Floats | None = None) -> Floats:
    """KL(probabilities ‖ target) in nats; from uniform by default. NaN where it is infinite."""
    other = 1 / probabilities.shape[-1] if target is None else target
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.where(probabilities == 0, 0, probabilities * np.log(probabilities / other))
    total = terms.sum(-1)
    return np.where(np.isinf(total), np.nan, np.maximum(total, 0))


# Distances from a target, each of which is a column wherever results are rows.
DISTANCES = {"tv": total_variation, "kl": kl_divergence}


def entropy_deficit(probabilities: Floats) -> Floats:
    """ln N minus the entropy, in nats."""
    logs = np.log(np.where(probabilities > 0, probabilities, 1))
    deficit = np.log(probabilities.shape[-1]) + (probabilities * logs).sum(-1)
    return np.asarray(np.maximum(deficit, 0))


def mode(weights: Floats, options: Sequence[str]) -> str:
    """The heaviest option; among equals the shortest, then the first alphabetically."""
    best: Iterable[str] = (options[i] for i in np.flatnonzero(weights == weights.max()).tolist())
    return min(best, key=lambda option: (len(option), option))


def support(probabilities: Floats) -> NDArray[np.int64]:
    return np.asarray((probabilities > SUPPORT_FLOOR).sum(-1))


def expected_distinct(chances: Floats, draws: int) -> float:
    """How many different answers `draws` independent draws hold. `chances` may sum to below 1."""
    with np.errstate(divide="ignore"):
        return float(-np.expm1(draws * np.log1p(-np.minimum(chances, 1))).sum())
