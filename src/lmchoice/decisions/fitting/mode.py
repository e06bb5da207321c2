"""The mode of the `logit` model for pairs, with each pair's influence, where sampling is too slow.

Its likelihood is the one that every choice model ends in. A response may be a share, as a tie or a
probability is, so the intervals must come from the influences and not from the curvature alone.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from lmchoice.decisions.data import Floats
from lmchoice.decisions.responses import likelihood, native

PRIOR_SD = 2.0  # of a utility, or of the effect of one standard deviation of an attribute

_STEP = 1e-5  # of a logit, for the curvature
_MOST_STEPS = 100
_HABITS = 4  # of one slot: two for its positions, and two for noise


@dataclass(frozen=True)
class Mode:
    coefficients: Floats
    _inverse: Floats  # of the posterior's curvature
    _design: csr_array
    _scores: Floats  # each pair's derivative of the log-likelihood, by its logit

    def influence(self, contrast: Floats) -> tuple[Floats, float]:
        """On `contrast @ coefficients`: each pair's, and the variance that the prior adds."""
        direction = self._inverse @ contrast
        return self._scores * (self._design @ direction), float(direction @ direction) / PRIOR_SD**2


def find_mode(design: csr_array, first: Floats, weights: Floats) -> Mode:
    """By Newton's method.

    Args:
        design: (pairs, attributes): those of the first alternative less those of the second.
        first: The share of each pair's response that goes to the first.
        weights: How many choices each pair counts as.
    """
    data = native.pack(likelihood.density, _responses(first, weights))
    precision = np.eye(design.shape[1]) / PRIOR_SD**2
    coefficients, step, best = np.zeros(design.shape[1]), np.zeros(design.shape[1]), -np.inf
    for _ in range(_MOST_STEPS):
        tried = coefficients + step
        density, scores = _log_likelihood(logits := design @ tried, data)
        if (density := density - tried @ precision @ tried / 2) < best - 1e-9 * abs(best):
            step /= 2
            continue
        information = (scores - _log_likelihood(logits + _STEP, data)[1]) / _STEP
        inverse = np.linalg.inv((design.T @ (design * information[:, None])).toarray() + precision)
        coefficients, best = tried, density
        step = inverse @ (design.T @ scores - precision @ tried)
        if np.abs(step).max() < 1e-7:
            break
    return Mode(coefficients, inverse, design, scores)


def _responses(first: Floats, weights: Floats) -> likelihood.Responses:
    """Pair i shows alternative i, and then one whose value is always 0."""
    count = len(first)
    displays = np.zeros((count, likelihood.MEMBERS + 2), np.int64)
    displays[:, likelihood.SIZE] = 2
    displays[:, likelihood.MEMBERS], displays[:, likelihood.MEMBERS + 1] = np.arange(count), count
    factors = np.zeros((count, 2, likelihood.WEIGHT + 1))
    factors[..., likelihood.DISPLAY] = np.arange(count)[:, None]
    factors[..., likelihood.POSITION], factors[..., likelihood.LENGTH] = (0, 1), 1
    factors[..., likelihood.WEIGHT] = np.c_[first, 1 - first] * weights[:, None]
    no_probabilities = np.zeros((0, 2), np.int64)
    return likelihood.Responses(
        shape=np.array([[1, count + 1]]),
        scales=np.zeros((1, 3)),
        information=np.zeros((1, 2)),
        displays=displays,
        factors=factors.reshape(2 * count, -1),
        menus=no_probabilities,
        observed=np.zeros((0, 2)),
        zeros=no_probabilities,
    )


def _log_likelihood(logits: Floats, packed: Floats) -> tuple[float, Floats]:
    """And its derivative by each logit. The habits play no part, and stay at 0."""
    value, gradient = native.log_density(np.r_[logits, np.zeros(1 + _HABITS)], packed)
    return value, gradient[: len(logits)]
