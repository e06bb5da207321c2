"""The choice model, defined once. Sampling, simulation and every check call these functions.

Every unknown is a function of one vector `z` of standard normals, so a prior draw is
`rng.standard_normal(size)`. Presets, priors, the robust terms and the design matrix are all data
(see `encoding.py`), so one compilation serves every model, and Numba keeps it on disk.

Each stage is followed by its derivative, which reuses the stage's results. They share this file
because Numba's cache notices edits only to the file of the function that it holds. Automatic
differentiation of the same model took twice as long, and half a minute to compile on every run.

Axes: J conditions, K consequences, R items, S lotteries, W positions, G distinct displays. A
"slot" is one context of one condition: 2j for uncertain choices, and 2j + 1 for risky ones.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np

from lmchoice.decisions.data import Floats, Integers

# b ~ N(0, τ), with τ = 2 · logistic(N(0, 2.5)). A fixed τ = 2 would inflate the sensitivities of a
# chooser with no position bias: by a tenth, where 100 menus are all the evidence.
POSITION_SCALE, POSITION_GATE = 2.0, 2.5
REPEAT_SCALE = 3.0  # log λ ~ N(0, 3): most of the mass is near independence or near copying

# Columns of `Data.displays`. The pool's rows follow, in the order shown.
SLOT, POSITIONAL, SIZE, MEMBERS = range(4)
# Columns of `Data.factors`. A denominator has the position -1 and a negative weight.
DISPLAY, POSITION, SAME, OTHER, WEIGHT = range(5)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compiled(function: _Function) -> _Function:
    """Sums may be reordered, so a loop that sums must not also copy from one array to another.

    Such a loop is vectorised or not by how near the arrays happen to lie. The last digit of its sum
    then varies from call to call, and a seed no longer fixes the draws.
    """
    options = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
    return cast(_Function, numba.njit(cache=True, **options)(function))


class Data(NamedTuple):
    blocks: Integers  # where each part of z begins, in the order of `Blocks`, and where z ends
    features: Floats  # (J, R, rank)
    lotteries: Floats  # (J, S, K)
    contrasts: Floats  # (K, K - 1) orthonormal, each summing to 0
    prior: Floats  # (2J, 1 + effects) a log-sensitivity's prior mean, then its loadings
    spread: Floats  # (2, 2) from a condition's two departures to its log α and log ω
    displays: Integers  # (G, 3 + W)
    factors: Floats  # (factors of the likelihood, 5)


class Blocks(NamedTuple):
    """The parts of z, or of its gradient."""

    weights: Floats  # (J · (K - 1) · rank,) contrasts of β: softmax ignores the rest
    utility: Floats  # (K - 2,)
    effects: Floats  # γ, or for one condition its two sensitivities
    spread: Floats  # (2,) σ, with a free sign; empty for one condition
    departure: Floats  # (2J,) each condition's own z; empty for one condition
    position: Floats  # (2J · W,) for each slot τ, then b from the second position on
    repeat_weight: Floats  # (2J · 2,)


class Chooser(NamedTuple):
    utility: Floats  # (K,) from 0 to 1
    contrasts: Floats  # (K, K - 1) β is these times the weights
    scores: Floats  # (J, R, K - 1) the weights times the features
    beliefs: Floats  # (J, R, K)
    values: Floats  # (2J, max(R, S)) expected utilities η
    sensitivity: Floats  # (2J,) α, ω
    position: Floats  # (2J, W) added to the logits; 0 at the first position
    repeat_weight: (
        Floats  # (2J, 2) λ, the pull of an earlier choice in the same order, and in another
    )


@_compiled
def evaluate(z: Floats, data: Data) -> tuple[Chooser, Floats, Floats, Floats]:
    """The chooser; the probabilities (G, W) at a menu's first showing, and their logarithms; and
    the logarithm of each factor of the likelihood."""
    parts = _split(z, data.blocks)
    utility = _utility(parts.utility)
    contrasts = _turned(data.contrasts, utility)
    scores, beliefs = _beliefs(parts.weights, contrasts, data.features)
    position, repeat_weight = _habits(parts, len(data.prior))
    values = _values(utility, beliefs, data.lotteries)
    sensitivity = _sensitivity(parts, data)
    chooser = Chooser(
        utility, contrasts, scores, beliefs, values, sensitivity, position, repeat_weight
    )
    probs, logs = _chances(chooser, data.displays)
    return chooser, probs, logs, _factors(probs, logs, repeat_weight, data)


@_compiled
def log_density(z: Floats, data: Data) -> tuple[float, Floats]:
    """The log-posterior of z, up to a constant, and its gradient."""
    chooser, probs, _, factors = evaluate(z, data)
    total, gradient = 0.0, np.empty(len(z))
    for i in range(len(z)):
        total -= z[i] ** 2 / 2
    for i in range(len(z)):  # apart from the sum: see `_compiled`
        gradient[i] = -z[i]
    for factor in factors:
        total += factor

    parts, d = _split(z, data.blocks), _split(gradient, data.blocks)
    d_logs = _factors_back(probs, chooser.repeat_weight, data, d.repeat_weight)
    d_scaled, d_position = _chances_back(d_logs, probs, chooser, data.displays)
    _position_back(d_position, parts.position, d.position)
    d_utility = _values_back(d_scaled, chooser, data, d.weights)
    _sensitivity_back(d_scaled, chooser, parts, data, d)
    _utility_back(d_utility, chooser.utility, parts.utility, d.utility)
    return total, gradient


@_compiled
def _split(z: Floats, at: Integers) -> Blocks:
    a, b, c, d, e, f, g, h = at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]
    return Blocks(z[a:b], z[b:c], z[c:d], z[d:e], z[e:f], z[f:g], z[g:h])


@_compiled
def _above(z: float) -> float:
    """P(N(0, 1) > z): a uniform draw."""
    return math.erfc(z / math.sqrt(2)) / 2


@_compiled
def _utility(z: Floats) -> Floats:
    """cumsum([0, δ]) with δ ~ Dirichlet(1), by breaking a stick."""
    utility = np.empty(len(z) + 2)
    utility[0], utility[-1] = 0.0, 1.0
    for k in range(len(z)):
        utility[k + 1] = 1 - (1 - utility[k]) * _above(z[k]) ** (1 / (len(z) - k))
    return utility


@_compiled
def _utility_back(d_utility: Floats, utility: Floats, z: Floats, d_z: Floats) -> None:
    later = 0.0
    for k in range(len(z) - 1, -1, -1):
        later += d_utility[k + 1] * (1 - utility[k + 1])
        hazard = math.exp(-(z[k] ** 2) / 2) / math.sqrt(2 * math.pi) / _above(z[k])
        d_z[k] += later * hazard / (len(z) - k)


@_compiled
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


@_compiled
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


@_compiled
def _direction(utility: Floats) -> tuple[Floats, float]:
    """The centred utility as a unit vector, and its length."""
    along, mean = np.empty(len(utility)), utility.sum() / len(utility)
    length = math.sqrt(_dot(utility, utility) - len(utility) * mean**2)
    for k in range(len(utility)):
        along[k] = (utility[k] - mean) / length
    return along, length


@_compiled
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@_compiled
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


@_compiled
def _values(utility: Floats, beliefs: Floats, lotteries: Floats) -> Floats:
    """η = ψ · υ for items, and x · υ for lotteries."""
    values = np.zeros((2 * len(beliefs), max(beliefs.shape[1], lotteries.shape[1])))
    for slot in range(len(values)):
        pool = lotteries if slot % 2 else beliefs
        for a in range(pool.shape[1]):
            for k in range(len(utility)):
                values[slot, a] += pool[slot // 2, a, k] * utility[k]
    return values


@_compiled
def _values_back(d_scaled: Floats, chooser: Chooser, data: Data, d_weights: Floats) -> Floats:
    """Through `_values`, `_beliefs` and `_turned`, from the gradient in sensitivity × η."""
    conditions, items, rank = data.features.shape
    size = len(chooser.utility)
    d_utility, d_contrasts = np.zeros(size), np.zeros((size, size - 1))
    by_contrast = d_weights.reshape(conditions, size - 1, rank)
    for j in range(conditions):
        for s in range(data.lotteries.shape[1]):
            d_value = d_scaled[2 * j + 1, s] * chooser.sensitivity[2 * j + 1]
            for k in range(size):
                d_utility[k] += d_value * data.lotteries[j, s, k]
        for r in range(items):
            d_value = d_scaled[2 * j, r] * chooser.sensitivity[2 * j]
            for k in range(size):
                d_utility[k] += d_value * chooser.beliefs[j, r, k]
            for c in range(size - 1):
                d_score = 0.0
                for k in range(size):
                    surplus = chooser.utility[k] - chooser.values[2 * j, r]
                    d_logit = d_value * chooser.beliefs[j, r, k] * surplus
                    d_score += d_logit * chooser.contrasts[k, c]
                    d_contrasts[k, c] += d_logit * chooser.scores[j, r, c]
                for i in range(rank):
                    by_contrast[j, c, i] += d_score * data.features[j, r, i]
    _turned_back(d_contrasts, data.contrasts, chooser.utility, d_utility)
    return d_utility


@_compiled
def _sensitivity(z: Blocks, data: Data) -> Floats:
    """Log-normal, around a linear model where there are several conditions."""
    sensitivity = np.empty(len(data.prior))
    for slot in range(len(sensitivity)):
        level = data.prior[slot, 0]
        for e in range(len(z.effects)):
            level += data.prior[slot, 1 + e] * z.effects[e]
        for p in range(len(z.spread)):
            level += data.spread[slot % 2, p] * z.spread[p] * z.departure[slot - slot % 2 + p]
        sensitivity[slot] = math.exp(level)
    return sensitivity


@_compiled
def _sensitivity_back(d_scaled: Floats, chooser: Chooser, z: Blocks, data: Data, d: Blocks) -> None:
    for slot in range(len(d_scaled)):
        d_level = 0.0
        for a in range(d_scaled.shape[1]):
            d_level += d_scaled[slot, a] * chooser.values[slot, a] * chooser.sensitivity[slot]
        for e in range(len(z.effects)):
            d.effects[e] += d_level * data.prior[slot, 1 + e]
        for p in range(len(z.spread)):
            own = slot - slot % 2 + p
            d.spread[p] += d_level * data.spread[slot % 2, p] * z.departure[own]
            d.departure[own] += d_level * data.spread[slot % 2, p] * z.spread[p]


@_compiled
def _habits(z: Blocks, slots: int) -> tuple[Floats, Floats]:
    """The position term b, and the urn's λ, whose derivative is in `_factors_back`."""
    own = z.position.reshape(slots, -1)
    position, repeat_weight = np.zeros(own.shape), np.zeros((slots, 2))
    for slot in range(slots):
        scale = position_scale(own[slot, 0])
        for w in range(1, own.shape[1]):
            position[slot, w] = scale * own[slot, w]
        for kind in range(2):
            repeat_weight[slot, kind] = math.exp(REPEAT_SCALE * z.repeat_weight[2 * slot + kind])
    return position, repeat_weight


@_compiled
def position_scale(z: float) -> float:
    return POSITION_SCALE / (1 + math.exp(-POSITION_GATE * z))


@_compiled
def _position_back(d_position: Floats, z: Floats, d_z: Floats) -> None:
    own, d_own = z.reshape(d_position.shape), d_z.reshape(d_position.shape)
    for slot in range(len(own)):
        scale = position_scale(own[slot, 0])
        d_scale = POSITION_GATE * scale * (1 - scale / POSITION_SCALE)
        for w in range(1, len(own[slot])):
            d_own[slot, w] += d_position[slot, w] * scale
            d_own[slot, 0] += d_position[slot, w] * own[slot, w] * d_scale


@_compiled
def _chances(chooser: Chooser, displays: Integers) -> tuple[Floats, Floats]:
    """softmax(sensitivity × η + b). Both results are 0 at positions that a menu lacks."""
    shape = len(displays), displays.shape[1] - MEMBERS
    probs, logs = np.zeros(shape), np.zeros(shape)
    for g in range(len(displays)):
        slot, size = displays[g, SLOT], displays[g, SIZE]
        peak, total = -np.inf, 0.0
        for w in range(size):
            logs[g, w] = chooser.sensitivity[slot] * chooser.values[slot, displays[g, MEMBERS + w]]
            logs[g, w] += displays[g, POSITIONAL] * chooser.position[slot, w]
            peak = max(peak, logs[g, w])
        for w in range(size):
            logs[g, w] -= peak  # α can pass 1,400, where exp alone overflows
            probs[g, w] = math.exp(logs[g, w])
            total += probs[g, w]
        log_total = math.log(total)
        for w in range(size):
            logs[g, w] -= log_total
            probs[g, w] /= total
    return probs, logs


@_compiled
def _chances_back(
    d_logs: Floats, probs: Floats, chooser: Chooser, displays: Integers
) -> tuple[Floats, Floats]:
    d_scaled, d_position = np.zeros(chooser.values.shape), np.zeros(chooser.position.shape)
    for g in range(len(displays)):
        slot, size, total = displays[g, SLOT], displays[g, SIZE], 0.0
        for w in range(size):
            total += d_logs[g, w]
        for w in range(size):
            d_logit = d_logs[g, w] - total * probs[g, w]
            d_scaled[slot, displays[g, MEMBERS + w]] += d_logit
            d_position[slot, w] += displays[g, POSITIONAL] * d_logit
    return d_scaled, d_position


@_compiled
def _factors(probs: Floats, logs: Floats, repeat_weight: Floats, data: Data) -> Floats:
    """The repeats of a menu follow a Pólya urn.

    With p from `_chances`, an alternative that was chosen s times before in the same order, and
    o times in other orders, has the probability

        (p + λs · s + λo · o) / (1 + λs · S + λo · O),

    where S and O count all the earlier choices. λ = 0 makes repeats independent, and a large λ
    makes them copies, which add nothing. The published models have s = o = 0 throughout.
    """
    factors = data.factors
    result = np.empty(len(factors))
    for f in range(len(factors)):
        g, w = int(factors[f, DISPLAY]), int(factors[f, POSITION])
        if factors[f, SAME] or factors[f, OTHER]:
            slot = data.displays[g, SLOT]
            pull = (
                repeat_weight[slot, 0] * factors[f, SAME]
                + repeat_weight[slot, 1] * factors[f, OTHER]
            )
            result[f] = factors[f, WEIGHT] * math.log((probs[g, w] if w >= 0 else 1) + pull)
        else:
            result[f] = factors[f, WEIGHT] * logs[g, w]
    return result


@_compiled
def _factors_back(
    probs: Floats, repeat_weight: Floats, data: Data, d_repeat_weight: Floats
) -> Floats:
    factors = data.factors
    d_logs = np.zeros(probs.shape)
    for f in range(len(factors)):
        g, w = int(factors[f, DISPLAY]), int(factors[f, POSITION])
        if factors[f, SAME] or factors[f, OTHER]:
            slot = data.displays[g, SLOT]
            same, other = (
                repeat_weight[slot, 0] * factors[f, SAME],
                repeat_weight[slot, 1] * factors[f, OTHER],
            )
            share = factors[f, WEIGHT] / ((probs[g, w] if w >= 0 else 1) + same + other)
            d_repeat_weight[2 * slot] += REPEAT_SCALE * share * same
            d_repeat_weight[2 * slot + 1] += REPEAT_SCALE * share * other
            if w >= 0:
                d_logs[g, w] += share * probs[g, w]
        else:
            d_logs[g, w] += factors[f, WEIGHT]
    return d_logs


def pack(data: Data) -> Floats:
    """One vector for `entry_point`: three lengths for each array, then their bytes."""
    lengths = np.array([(*array.shape, 1, 1)[:3] for array in data], np.int64)
    return np.concatenate([array.ravel().view(np.float64) for array in (lengths, *data)])


@cache
def entry_point() -> Any:
    """`log_density` as a C function. A sampler's wrapper then has nothing to compile again."""
    doubles, length = numba.types.CPointer(numba.float64), numba.int64
    signature = numba.float64(doubles, doubles, length, doubles, length)
    return numba.cfunc(signature, cache=True)(_packed_log_density)


def _packed_log_density(z: Any, gradient: Any, size: int, packed: Any, length: int) -> float:
    """Entries of z past the model's own are standard normals that nothing reads."""
    rest = numba.carray(packed, length)
    n = rest[:24].view(np.int64).reshape(8, 3)
    blocks, rest = _take(rest[24:], n[0])
    features, rest = _take(rest, n[1])
    lotteries, rest = _take(rest, n[2])
    contrasts, rest = _take(rest, n[3])
    prior, rest = _take(rest, n[4])
    spread, rest = _take(rest, n[5])
    displays, rest = _take(rest, n[6])
    data = Data(
        blocks.view(np.int64),
        features.reshape(n[1, 0], n[1, 1], n[1, 2]),
        lotteries.reshape(n[2, 0], n[2, 1], n[2, 2]),
        contrasts.reshape(n[3, 0], n[3, 1]),
        prior.reshape(n[4, 0], n[4, 1]),
        spread.reshape(n[5, 0], n[5, 1]),
        displays.view(np.int64).reshape(n[6, 0], n[6, 1]),
        rest.reshape(n[7, 0], n[7, 1]),
    )
    value, slopes = log_density(numba.carray(z, size), data)
    for i in range(size):
        gradient[i] = slopes[i]
    return value


@_compiled
def _take(vector: Floats, lengths: Integers) -> tuple[Floats, Floats]:
    size = lengths[0] * lengths[1] * lengths[2]
    return vector[:size], vector[size:]
