"""Whether the choices measure a sensitivity at all.

A posterior exists for any data. For a coin, a creature of position or a flawless maximiser, its
median is mostly the prior's doing, and must not be reported as a measurement.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lmchoice.decisions.data import Choices, Context, Floats
from lmchoice.decisions.seu.presets import ChoiceModel
from lmchoice.decisions.seu.wording import ESTIMATE, LOWER_BOUND, NOT_MEASURED

_LEAST_SIGNAL = 3.0  # in standard errors; a coin passes it about once in a hundred times
_STRONG_LEAN = 0.3  # of the way from chance to always one position


class Reading(NamedTuple):
    kind: str
    note: str | None = None


def read_context(choices: Choices, context: Context, flawless: bool) -> Reading:
    """`flawless` is whether some posterior draw makes every choice the best on its menu."""
    lean, favourite, share = _lean(choices)
    signal = _signal(choices, context)
    subject = f"The {context} choices"
    habit = f"position {favourite} gets {share:.0%} of them"
    if not choices.ordered and lean > 0.95 and not (flawless and context == "risky"):
        return Reading(
            NOT_MEASURED,
            f"{subject} follow position in the pool's order ({habit}). Without the display order "
            "this cannot be told from a habit such as always taking the first option.",
        )
    if context == "risky" and signal < -_LEAST_SIGNAL:
        return Reading(
            NOT_MEASURED,
            f"{subject} favour the worse lotteries. Check that the consequences run from worst "
            "to best.",
        )
    if signal < _LEAST_SIGNAL and choices.ordered and lean > _STRONG_LEAN:
        return Reading(
            NOT_MEASURED,
            f"{subject} follow position ({habit}), with no detectable regard for what is offered.",
        )
    if signal < _LEAST_SIGNAL:
        return Reading(
            NOT_MEASURED,
            f"{subject} cannot be told from random ones: no preference carries from one menu to "
            "another. The chooser is near chance, or the menus are too few.",
        )
    if flawless or (context == "uncertain" and _follows_a_ranking(choices)):
        return Reading(
            LOWER_BOUND,
            f"{subject} are deterministic: every one maximises the same expected utility. That "
            "bounds sensitivity only from below, and the median and upper end are the prior's.",
        )
    if choices.ordered and lean > _STRONG_LEAN:
        return Reading(
            ESTIMATE,
            f"{subject} lean heavily on position ({habit}), which the published model mistakes "
            "for low sensitivity. Use the robust figures.",
        )
    return Reading(ESTIMATE)


def read_parameter(parameter: str, model: ChoiceModel, kinds: Mapping[str, str]) -> str:
    """`kinds` holds the kind of each context's reading."""
    if parameter == "kappa":
        return ESTIMATE if set(kinds.values()) == {ESTIMATE} else NOT_MEASURED
    if model.risky == "alpha":
        return next(iter(kinds.values())) if len(set(kinds.values())) == 1 else ESTIMATE
    return kinds["uncertain" if parameter == "alpha" else "risky"]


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


def _signal(choices: Choices, context: Context) -> float:
    """A score test of zero sensitivity, in standard errors, with menus as the units.

    A menu's score is what was chosen, less what position alone would predict. For lotteries its
    direction is known. For features it is not, so the test is whether menus agree on one.
    """
    shares, rates = _rates(choices)
    present = choices.shown >= 0
    if not choices.ordered:
        rates = present / present.sum(axis=1, keepdims=True)
    menu = np.broadcast_to(choices.menu[:, None], present.shape)[present]
    residual = (shares - rates)[present] / np.bincount(choices.menu)[menu]
    surplus = coo_array(
        (residual.round(12), (menu, choices.shown[present])), (choices.menus, len(choices.pool))
    ).tocsr()
    if context == "risky":
        scores = surplus @ (choices.pool @ np.linspace(0, 1, choices.pool.shape[1]))
        total, variance = scores.sum(), (scores**2).sum()
    else:
        left, lengths, _ = np.linalg.svd(choices.pool - choices.pool.mean(0), full_matrices=False)
        kept = lengths > 1e-9 * np.abs(choices.pool).max()
        scores = surplus @ (left * lengths / (lengths[0] or 1))[:, kept]
        own = (scores**2).sum(axis=1)
        total = (scores.sum(axis=0) ** 2).sum() - own.sum()
        variance = 2 * (((scores.T @ scores) ** 2).sum() - (own**2).sum())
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
