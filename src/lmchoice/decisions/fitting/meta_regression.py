"""The hierarchical model in two stages: a regression on separate fits' log-sensitivities.

Each fit's posterior is taken to be normal. Given σ the rest is then conjugate, so σ is drawn from a
grid and no chain is needed.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from lmchoice.decisions.data import Floats

_GRID = (np.arange(200) + 0.5) / 40  # σ, in units of its prior's scale
_INTERCEPT_SD = 10.0


class Draws(NamedTuple):
    effects: Floats  # (draws, predictors)
    sigma: Floats  # (draws,)
    levels: Floats  # (draws, conditions)


def meta_regression(
    logs: Floats, design: Floats, effect_scale: float, spread_scale: float, seed: int
) -> Draws:
    """From draws (conditions, draws), and the centred predictors (conditions, predictors)."""
    rng, means, variances = np.random.default_rng(seed), logs.mean(axis=1), logs.var(axis=1)
    x, centre = np.column_stack([np.ones(len(design)), design]), means.mean()
    prior = np.diag(np.r_[_INTERCEPT_SD, [effect_scale] * design.shape[1]] ** -2.0)
    weights = 1 / (variances + (spread_scale * _GRID[:, None]) ** 2)  # (grid, conditions)
    precision = prior + np.einsum("jp,gj,jq->gpq", x, weights, x)
    pull, covariance = weights * (means - centre) @ x, np.linalg.inv(precision)
    mean = np.einsum("gpq,gq->gp", covariance, pull)
    misfit = weights @ (means - centre) ** 2 - (pull * mean).sum(axis=1)
    log_mass = np.log(weights).sum(axis=1) - np.linalg.slogdet(precision)[1] - misfit - _GRID**2
    at = rng.choice(len(_GRID), (logs.shape[1],), p=softmax(log_mass / 2))

    noise = rng.standard_normal((len(at), x.shape[1]))
    gamma = mean[at] + np.einsum("dpq,dq->dp", np.linalg.cholesky(covariance)[at], noise)
    sigma, trend = spread_scale * _GRID[at], centre + gamma @ x.T
    kept = sigma[:, None] ** 2 * weights[at]  # of each fit's own departure from the trend
    levels = rng.normal(trend + kept * (means - trend), np.sqrt(kept * variances))
    return Draws(gamma[:, 1:], sigma, levels)
