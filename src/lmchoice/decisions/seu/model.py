"""The subjective expected utility model, defined once. Sampling and every check call it.

Every unknown is a function of one vector `z` of standard normals, so a prior draw is
`rng.standard_normal(size)`. Presets, priors and the design matrix are all data (see `problem.py`),
so one compilation serves every model, and Numba keeps it on disk.

Each stage is followed by its derivative, which reuses the stage's results. They share this file
because Numba's cache notices edits only to the file of the function that it holds. Automatic
differentiation of the same model took twice as long.

Axes: J conditions, K consequences, R items, S lotteries, P participants. A "slot" is one context
of one condition: 2j for uncertain choices, and 2j + 1 for risky ones.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from lmchoice.decisions.choice_model import TAIL_FROM
from lmchoice.decisions.data import Floats, Integers
from lmchoice.decisions.responses.native import compiled, log_density, take, take_matrix


class Data(NamedTuple):
    blocks: Integers  # where each part of z begins, in the order of `Blocks`, and where they end
    features: Floats  # (J, R, rank)
    lotteries: Floats  # (J, S, K)
    contrasts: Floats  # (K, K - 1) orthonormal, each summing to 0
    prior: Floats  # (2J, 1 + effects) a log-sensitivity's prior mean, then its loadings
    spread: Floats  # (2, 2) from a condition's two departures to its log α and log ω
    tails: Floats  # (effects,) how fast each one's lower tail opens; 0 for a normal prior
    coupling: Floats  # (K - 1,) the sampler moves each contrast's weights times α to this power
    variation: Floats  # (a chooser's z, 2) which τ each varies by over participants, and its scale


class Blocks(NamedTuple):
    """The parts of z, or of its gradient. The habits follow them."""

    weights: Floats  # (J · (K - 1) · rank,) contrasts of β: softmax ignores the rest
    utility: Floats  # (K - 2,)
    effects: Floats  # γ, or for one condition its two sensitivities
    spread: Floats  # (2,) σ, with a free sign; empty for one condition
    departure: Floats  # (2J,) each condition's own z; empty for one condition
    variation: Floats  # (4,) τ, with a free sign; empty without participants
    participants: Floats  # (P · a chooser's z,) each one's departure from the parts above


class Chooser(NamedTuple):
    utility: Floats  # (K,) from 0 to 1
    contrasts: Floats  # (K, K - 1) β is these times the weights
    scores: Floats  # (J, R, K - 1) the weights times the features
    beliefs: Floats  # (J, R, K)
    values: Floats  # (2J, max(R, S)) expected utilities η
    sensitivity: Floats  # (2J,) α, ω


@compiled
def choosers(z: Floats, data: Data) -> Floats:
    """(1 + P, a chooser's z): the typical chooser's own z, and then each participant's."""
    parts, size = _split(z, data.blocks), len(data.variation)
    own = np.empty((1 + len(parts.participants) // size, size))
    for p in range(len(own)):
        for i in range(size):
            own[p, i] = z[i]
            if p:
                scale = data.variation[i, 1] * parts.variation[int(data.variation[i, 0])]
                own[p, i] += scale * parts.participants[(p - 1) * size + i]
    return own


@compiled
def _choosers_back(d_own: Floats, z: Floats, data: Data, d_z: Floats) -> None:
    parts, d, size = _split(z, data.blocks), _split(d_z, data.blocks), len(data.variation)
    for p in range(len(d_own)):
        for i in range(size):
            d_z[i] += d_own[p, i]
            if p:
                group, at = int(data.variation[i, 0]), (p - 1) * size + i
                d.participants[at] += d_own[p, i] * data.variation[i, 1] * parts.variation[group]
                d.variation[group] += d_own[p, i] * data.variation[i, 1] * parts.participants[at]


@compiled
def chooser(z: Floats, data: Data) -> Chooser:
    """From one row of `choosers`."""
    parts = _split(z, data.blocks)
    utility = _utility(parts.utility)
    contrasts = _turned(data.contrasts, utility)
    scores, beliefs = _beliefs(parts.weights, contrasts, data.features)
    values = _values(utility, beliefs, data.lotteries)
    return Chooser(utility, contrasts, scores, beliefs, values, _sensitivity(parts, data))


@compiled
def all_choosers(z: Floats, data: Data) -> tuple[Floats, Floats, Floats]:
    """For each row of z: the sensitivities (rows,), the utilities (1 + P, K) and η (rows, width),
    where the rows are every chooser's slots."""
    count, slots = len(choosers(z[0], data)), len(data.prior)
    width = max(data.features.shape[1], data.lotteries.shape[1])
    sensitivity, values = (
        np.empty((len(z), count * slots)),
        np.empty((len(z), count * slots, width)),
    )
    utility = np.empty((len(z), count, len(data.contrasts)))
    for i in range(len(z)):
        own = choosers(z[i], data)
        for p in range(count):
            found = chooser(own[p], data)
            for k in range(len(data.contrasts)):
                utility[i, p, k] = found.utility[k]
            for slot in range(slots):
                sensitivity[i, p * slots + slot] = found.sensitivity[slot]
                for a in range(width):
                    values[i, p * slots + slot, a] = found.values[slot, a]
    return sensitivity, utility, values


@compiled
def _chooser_back(d_scaled: Floats, found: Chooser, z: Floats, data: Data, d_z: Floats) -> None:
    """From the gradient in sensitivity × η."""
    parts, d = _split(z, data.blocks), _split(d_z, data.blocks)
    d_utility = _values_back(d_scaled, found, data, d.weights)
    _utility_back(d_utility, found.utility, parts.utility, d.utility)
    d_levels = np.empty(len(d_scaled))
    for slot in range(len(d_scaled)):
        d_levels[slot] = _dot(d_scaled[slot], found.values[slot]) * found.sensitivity[slot]
    _sensitivity_back(d_levels, parts, data, d)


@compiled
def _log_posterior(z: Floats, data: Data, responses: Floats) -> tuple[float, Floats]:
    """Up to a constant, and its gradient. `responses` is their packed likelihood."""
    own, end = choosers(z, data), data.blocks[-1]
    found = [chooser(own[p], data) for p in range(len(own))]
    slots, width = found[0].values.shape
    split = len(own) * slots * width
    point = np.empty(split + len(z) - end)
    for p in range(len(own)):
        values, sensitivity = found[p].values, found[p].sensitivity
        for slot in range(slots):
            for a in range(width):
                point[(p * slots + slot) * width + a] = sensitivity[slot] * values[slot, a]
    for i in range(end, len(z)):
        point[split + i - end] = z[i]
    total, d_point = log_density(point, responses)

    gradient, d_own = np.empty(len(z)), np.zeros(own.shape)
    for i in range(len(z)):
        gradient[i] = -z[i] if i < end else d_point[split + i - end]
    d_scaled = d_point[:split].reshape(len(own), slots, width)
    for p in range(len(own)):
        _chooser_back(d_scaled[p], found[p], own[p], data, d_own[p])
    _choosers_back(d_own, z, data, gradient)
    return total - _dot(z[:end], z[:end]) / 2, gradient


@compiled
def _coupled(x: Floats, data: Data) -> Floats:
    """(J, K - 1) the logarithm of what turns the sampler's weights into z's.

    Where the choices fix α times the weights, z is a funnel. That product is not.
    """
    sensitivity = _sensitivity(_split(x, data.blocks), data)
    logs = np.empty((len(data.features), len(data.coupling)))
    for j in range(len(logs)):
        for c in range(len(data.coupling)):
            logs[j, c] = data.coupling[c] * (data.prior[2 * j, 0] - math.log(sensitivity[2 * j]))
    return logs


@compiled
def standard(x: Floats, data: Data) -> Floats:
    """The z at a point of the sampler's."""
    z, logs, rank = x.copy(), _coupled(x, data).ravel(), data.features.shape[2]
    for row in range(len(logs)):
        factor = math.exp(logs[row])
        for i in range(row * rank, (row + 1) * rank):
            z[i] *= factor
    return z


@compiled
def _sampled_density(x: Floats, data: Data, responses: Floats, gradient: Floats) -> float:
    z, logs, rank = standard(x, data), _coupled(x, data), data.features.shape[2]
    total, d_z = _log_posterior(z, data, responses)
    for i in range(len(x)):
        gradient[i] = d_z[i]
    d_levels, steps = np.zeros(len(data.prior)), len(data.coupling)
    for row in range(logs.size):
        j, c, own = row // steps, row % steps, slice(row * rank, (row + 1) * rank)
        total += rank * logs[j, c]  # the Jacobian
        d_levels[2 * j] -= data.coupling[c] * (rank + _dot(d_z[own], z[own]))
        factor = math.exp(logs[j, c])
        for i in range(row * rank, (row + 1) * rank):
            gradient[i] *= factor
    _sensitivity_back(d_levels, _split(x, data.blocks), data, _split(gradient, data.blocks))
    return total


@compiled
def _split(z: Floats, at: Integers) -> Blocks:
    a, b, c, d, e, f, g, h = at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]
    return Blocks(z[a:b], z[b:c], z[c:d], z[d:e], z[e:f], z[f:g], z[g:h])


@compiled
def _above(z: float) -> float:
    """P(N(0, 1) > z): a uniform draw."""
    return math.erfc(z / math.sqrt(2)) / 2


@compiled
def _utility(z: Floats) -> Floats:
    """cumsum([0, δ]) with δ ~ Dirichlet(1), by breaking a stick."""
    utility = np.empty(len(z) + 2)
    utility[0], utility[-1] = 0.0, 1.0
    for k in range(len(z)):
        utility[k + 1] = 1 - (1 - utility[k]) * _above(z[k]) ** (1 / (len(z) - k))
    return utility


@compiled
def _utility_back(d_utility: Floats, utility: Floats, z: Floats, d_z: Floats) -> None:
    later = 0.0
    for k in range(len(z) - 1, -1, -1):
        later += d_utility[k + 1] * (1 - utility[k + 1])
        hazard = math.exp(-(z[k] ** 2) / 2) / math.sqrt(2 * math.pi) / _above(z[k])
        d_z[k] += later * hazard / (len(z) - k)


@compiled
def _turned(contrasts: Floats, utility: Floats) -> Floats:
    """The contrasts, rotated so that the first lies along the utility. β's prior is unchanged.

    Choices then inform one row of the weights far more than the others, whatever δ is. That suits
    a diagonal mass matrix, and frees δ to move.
    """
    along = _direction(utility)[0]
    turned = np.empty(contrasts.shape)
    for c in range(contrasts.shape[1]):
        lean = _dot(along, contrasts[:, c]) / (1 + _dot(along, contrasts[:, 0]))
        for k in range(len(along)):
            turned[k, c] = contrasts[k, c] - lean * (along[k] + contrasts[k, 0]) if c else along[k]
    return turned


@compiled
def _turned_back(d_turned: Floats, contrasts: Floats, utility: Floats, d_utility: Floats) -> None:
    along, length = _direction(utility)
    first, d_along = contrasts[:, 0], d_turned[:, 0].copy()
    room = 1 + _dot(along, first)
    for c in range(1, contrasts.shape[1]):
        lean = _dot(along, contrasts[:, c]) / room
        d_lean = -_dot(d_turned[:, c], along) - _dot(d_turned[:, c], first)
        for k in range(len(along)):
            d_along[k] += (
                d_lean * (contrasts[k, c] - lean * first[k]) / room - lean * d_turned[k, c]
            )
    radial, mean = _dot(d_along, along), d_along.sum() / len(along)
    for k in range(len(along)):
        d_utility[k] += (d_along[k] - radial * along[k] - mean) / length


@compiled
def _direction(utility: Floats) -> tuple[Floats, float]:
    """The centred utility as a unit vector, and its length."""
    along, mean = np.empty(len(utility)), utility.sum() / len(utility)
    length = math.sqrt(_dot(utility, utility) - len(utility) * mean**2)
    for k in range(len(utility)):
        along[k] = (utility[k] - mean) / length
    return along, length


@compiled
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def _beliefs(weights: Floats, contrasts: Floats, features: Floats) -> tuple[Floats, Floats]:
    """β w along each contrast, and ψ = softmax(β w)."""
    conditions, items, rank = features.shape
    size = len(contrasts)
    by_contrast = weights.reshape(conditions, size - 1, rank)
    scores, beliefs = np.empty((conditions, items, size - 1)), np.zeros((conditions, items, size))
    for j in range(conditions):
        for r in range(items):
            for c in range(size - 1):
                score = 0.0
                for i in range(rank):
                    score += by_contrast[j, c, i] * features[j, r, i]
                scores[j, r, c] = score
                for k in range(size):
                    beliefs[j, r, k] += contrasts[k, c] * score
            peak, total = beliefs[j, r, 0], 0.0
            for k in range(size):
                peak = max(peak, beliefs[j, r, k])
            for k in range(size):
                beliefs[j, r, k] = math.exp(beliefs[j, r, k] - peak)
                total += beliefs[j, r, k]
            for k in range(size):
                beliefs[j, r, k] /= total
    return scores, beliefs


@compiled
def _values(utility: Floats, beliefs: Floats, lotteries: Floats) -> Floats:
    """η = ψ · υ for items, and x · υ for lotteries."""
    values = np.zeros((2 * len(beliefs), max(beliefs.shape[1], lotteries.shape[1])))
    for slot in range(len(values)):
        pool = lotteries if slot % 2 else beliefs
        for a in range(pool.shape[1]):
            for k in range(len(utility)):
                values[slot, a] += pool[slot // 2, a, k] * utility[k]
    return values


@compiled
def _values_back(d_scaled: Floats, found: Chooser, data: Data, d_weights: Floats) -> Floats:
    """Through `_values`, `_beliefs` and `_turned`, from the gradient in sensitivity × η."""
    conditions, items, rank = data.features.shape
    size = len(found.utility)
    d_utility, d_contrasts = np.zeros(size), np.zeros((size, size - 1))
    by_contrast = d_weights.reshape(conditions, size - 1, rank)
    for j in range(conditions):
        for s in range(data.lotteries.shape[1]):
            d_value = d_scaled[2 * j + 1, s] * found.sensitivity[2 * j + 1]
            for k in range(size):
                d_utility[k] += d_value * data.lotteries[j, s, k]
        for r in range(items):
            d_value = d_scaled[2 * j, r] * found.sensitivity[2 * j]
            for k in range(size):
                d_utility[k] += d_value * found.beliefs[j, r, k]
            for c in range(size - 1):
                d_score = 0.0
                for k in range(size):
                    surplus = found.utility[k] - found.values[2 * j, r]
                    d_logit = d_value * found.beliefs[j, r, k] * surplus
                    d_score += d_logit * found.contrasts[k, c]
                    d_contrasts[k, c] += d_logit * found.scores[j, r, c]
                for i in range(rank):
                    by_contrast[j, c, i] += d_score * data.features[j, r, i]
    _turned_back(d_contrasts, data.contrasts, found.utility, d_utility)
    return d_utility


@compiled
def _sensitivity(z: Blocks, data: Data) -> Floats:
    """Log-normal but for any open tail; for several conditions, around a linear model."""
    sensitivity = np.empty(len(data.prior))
    for slot in range(len(sensitivity)):
        level = data.prior[slot, 0]
        for e in range(len(z.effects)):
            below = min(z.effects[e] - TAIL_FROM, 0.0)
            level += data.prior[slot, 1 + e] * (z.effects[e] - data.tails[e] * below**2)
        for p in range(len(z.spread)):
            level += data.spread[slot % 2, p] * z.spread[p] * z.departure[slot - slot % 2 + p]
        sensitivity[slot] = math.exp(level)
    return sensitivity


@compiled
def _sensitivity_back(d_levels: Floats, z: Blocks, data: Data, d: Blocks) -> None:
    """From the gradient in the logarithms."""
    for slot in range(len(d_levels)):
        for e in range(len(z.effects)):
            slope = 1 - 2 * data.tails[e] * min(z.effects[e] - TAIL_FROM, 0.0)
            d.effects[e] += d_levels[slot] * data.prior[slot, 1 + e] * slope
        for p in range(len(z.spread)):
            own = slot - slot % 2 + p
            d.spread[p] += d_levels[slot] * data.spread[slot % 2, p] * z.departure[own]
            d.departure[own] += d_levels[slot] * data.spread[slot % 2, p] * z.spread[p]


def density(x: Any, gradient: Any, size: int, packed: Any, length: int) -> float:
    """For `native.pack`, with `Data` and then the packed likelihood."""
    blocks, rest = take(numba.carray(packed, length)[1:])
    features, rest = take(rest)
    lotteries, rest = take(rest)
    contrasts, rest = take_matrix(rest)
    prior, rest = take_matrix(rest)
    spread, rest = take_matrix(rest)
    tails, rest = take(rest)
    coupling, rest = take(rest)
    variation, rest = take_matrix(rest)
    data = Data(
        blocks.ravel().view(np.int64),
        features,
        lotteries,
        contrasts,
        prior,
        spread,
        tails.ravel(),
        coupling.ravel(),
        variation,
    )
    return _sampled_density(numba.carray(x, size), data, rest[3:], numba.carray(gradient, size))
