"""Whether the responses measure a parameter at all.

A posterior exists for any data. For a creature of position or a flawless maximiser, its median is
mostly the prior's doing, and must not be reported as a measurement. A chooser near chance is
measured, though: its sensitivity is small, and may be zero.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lmchoice.decisions.data import Choices, Context, Floats
from lmchoice.decisions.fitting.wording import (
    ESTIMATE,
    LOWER_BOUND,
    MAY_BE_ZERO,
    NOT_IDENTIFIED,
    NOT_MEASURED,
)

SENSITIVITIES = ("alpha", "omega", "spread")
_LEAST_SIGNAL = 3.0  # in standard errors; a coin passes it about once in a hundred times
_STRONG_LEAN = 0.3  # of the way from chance to always one position
_ENOUGH_MENUS = 20
_DRAWS_FOR_COVARIANCE = 500
_MOST_PRIOR_MASS = 0.8  # inside a 90% interval that has learnt anything


class Reading(NamedTuple):
    kind: str
    note: str | None = None


class Evidence(NamedTuple):
    """What a robust fit says of one context's values."""

    near_zero: bool  # the 5% quantile of their spread is below a fifth of its median
    p_alike: float  # of a Wald test that they are all equal
    signal: float  # of a score test in their direction, in standard errors over menus


def evidence_of(choices: Choices, values: Floats) -> Evidence:
    """From draws of the values: (draws, alternatives)."""
    offered = values[:, choices.offered]
    offered = offered - offered.mean(axis=1, keepdims=True)
    low, median = np.quantile(offered.std(axis=1), [0.05, 0.5])
    mean, few = offered.mean(axis=0), offered[:: 1 + len(offered) // _DRAWS_FOR_COVARIANCE]
    products = (few - mean) @ (few - mean).T / len(few)
    noise = max(float(np.trace(products)), 1e-300)
    freedom = 1 / max(((products / noise) ** 2).sum(), 1e-9)  # Satterthwaite's
    p_alike = stats.chi2.sf(mean @ mean / noise * freedom, freedom)
    scores = _surplus(choices) @ values.mean(axis=0)
    return Evidence(bool(low < median / 5), float(p_alike), _ratio(scores.sum(), scores @ scores))


def read_context(
    choices: Choices, context: Context, evidence: Evidence, flawless: bool, *, beliefs: bool
) -> Reading:
    """`flawless` is whether some posterior draw makes every choice the best on its menu.

    `beliefs` is whether the values come from features, by way of the beliefs of an SEU model.
    """
    lean, favourite, share = _lean(choices)
    subject = f"The {context} choices" if beliefs or context == "risky" else "The choices"
    habit = f"position {favourite} gets {share:.0%} of them"
    if not (choices.exact or choices.ordered) and lean > 0.95 and not (flawless and not beliefs):
        return Reading(
            NOT_MEASURED,
            f"{subject} follow position in the pool's order ({habit}). Without the display order "
            "this cannot be told from a habit such as always taking the first option.",
        )
    if context == "risky" and evidence.signal < -_LEAST_SIGNAL:
        return Reading(
            NOT_MEASURED,
            f"{subject} favour the worse lotteries. Check that the consequences run from worst "
            "to best.",
        )
    if _is_weak(choices, context, evidence, beliefs):
        # With beliefs, a small spread may as well come from small weights, at any α.
        kind = NOT_MEASURED if not choices.exact and (beliefs or lean > 0.95) else MAY_BE_ZERO
        if choices.ordered and lean > _STRONG_LEAN:
            return Reading(
                kind,
                f"{subject} follow position ({habit}), with no clear regard for what is offered.",
            )
        return Reading(
            kind,
            f"{subject} cannot be told from random ones: no clear preference carries from one menu "
            "to another. The chooser is near chance, or the menus are too few.",
        )
    if flawless or (beliefs and not choices.exact and _follows_a_ranking(choices)):
        return Reading(
            LOWER_BOUND,
            f"{subject} are deterministic: every one maximises the same expected utility. That "
            "bounds sensitivity only from below, and the median and upper end are the prior's.",
        )
    if choices.ordered and lean > _STRONG_LEAN and not choices.exact:
        return Reading(
            ESTIMATE,
            f"{subject} lean heavily on position ({habit}), which the published model mistakes "
            "for low sensitivity. Use the robust figures.",
        )
    return Reading(ESTIMATE)


def read_parameter(
    name: str, found: Mapping[str, Any], kinds: list[str], *, beliefs: bool, free_scale: bool
) -> str:
    """`kinds` are the readings of the contexts that bear on it, and `found` its robust summary.

    `beliefs` is as for `read_context`. `free_scale` is whether any α would give the same log-odds,
    with other weights.
    """
    if name == "kappa":
        whole = NOT_IDENTIFIED if free_scale else ESTIMATE
        return whole if set(kinds) == {ESTIMATE} else NOT_MEASURED
    kind = next(k for k in (ESTIMATE, LOWER_BOUND, MAY_BE_ZERO, NOT_MEASURED) if k in kinds)
    if len(kinds) > 1 and kind == LOWER_BOUND and set(kinds) != {kind}:
        kind = ESTIMATE
    if name == "alpha" and len(kinds) == 1 and kind != LOWER_BOUND:
        if kind != ESTIMATE:
            return NOT_MEASURED if beliefs else kind
        return NOT_IDENTIFIED if free_scale else ESTIMATE
    if kind == NOT_MEASURED or found["prior_mass"] > _MOST_PRIOR_MASS:
        return NOT_MEASURED
    if name in SENSITIVITIES:
        return kind
    if found["positive"]:  # the shape of values that may count for nothing
        return NOT_MEASURED if kind == MAY_BE_ZERO else ESTIMATE
    return NOT_IDENTIFIED if kind == LOWER_BOUND else ESTIMATE


def _is_weak(choices: Choices, context: Context, evidence: Evidence, beliefs: bool) -> bool:
    if context == "risky":  # the score test serves where a user's prior keeps ω from zero
        no_signal = evidence.signal < 1 and choices.menus >= _ENOUGH_MENUS
        return evidence.near_zero or (no_signal and not choices.exact)
    if not beliefs:
        return evidence.p_alike > 0.1
    if choices.exact:
        return evidence.near_zero
    return evidence.p_alike > 0.001 and _agreement(choices) < _LEAST_SIGNAL


def _rates(choices: Choices) -> tuple[Floats, Floats]:
    """Each presentation's shares, and the mean shares of all presentations of its size."""
    shares = choices.responses / choices.responses.sum(axis=1, keepdims=True)
    sizes = (choices.shown >= 0).sum(axis=1)
    rates = np.zeros_like(shares)
    for size in np.unique(sizes):
        rates[sizes == size] = shares[sizes == size].mean(axis=0)
    return shares, rates


def _lean(choices: Choices) -> tuple[float, int, float]:
    """From 0 at chance to 1 at one position for each size; the likeliest position; its share."""
    shares, rates = _rates(choices)
    chance = (1 / (choices.shown >= 0).sum(axis=1)).mean()
    overall = shares.mean(axis=0)
    lean = (rates.max(axis=1).mean() - chance) / (1 - chance) if len(shares) >= 20 else 0
    return float(lean), int(overall.argmax()) + 1, float(overall.max())


def _surplus(choices: Choices) -> Any:
    """(menus, alternatives) what was chosen, less what position alone would predict."""
    shares, rates = _rates(choices)
    present = choices.shown >= 0
    if not choices.ordered:
        rates = present / present.sum(axis=1, keepdims=True)
    menu = np.broadcast_to(choices.menu[:, None], present.shape)[present]
    residual = (shares - rates)[present] / np.bincount(choices.menu)[menu]
    shape = choices.menus, len(choices.pool)
    return coo_array((residual.round(12), (menu, choices.shown[present])), shape).tocsr()


def _agreement(choices: Choices) -> float:
    """How far the menus agree on a direction among the features, in standard errors."""
    left, lengths, _ = np.linalg.svd(choices.pool - choices.pool.mean(0), full_matrices=False)
    kept = lengths > 1e-9 * np.abs(choices.pool).max()
    scores = _surplus(choices) @ (left * lengths / (lengths[0] or 1))[:, kept]
    own = (scores**2).sum(axis=1)
    total = (scores.sum(axis=0) ** 2).sum() - own.sum()
    return _ratio(total, 2 * (((scores.T @ scores) ** 2).sum() - (own**2).sum()))


def _ratio(total: float, variance: float) -> float:
    return float(total / np.sqrt(variance)) if variance > 1e-18 else 0.0


def _follows_a_ranking(choices: Choices) -> bool:
    """Whether no preferences form a cycle, and the features can express any ranking."""
    count = len(choices.pool)
    if np.linalg.matrix_rank(choices.pool - choices.pool.mean(axis=0)) < count - 1:
        return False
    rows, places = np.nonzero(choices.responses)
    beaten = choices.shown[rows]
    winners = np.broadcast_to(choices.shown[rows, places][:, None], beaten.shape)[beaten >= 0]
    graph = coo_array((np.ones(len(winners)), (winners, beaten[beaten >= 0])), (count, count))
    return bool(connected_components(graph, connection="strong")[0] == count)
