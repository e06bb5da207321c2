"""How a chooser's values become its responses. Every choice model ends in these functions.

A model gives each alternative a value on the scale of logits, and a display adds a term for each
position. Choices then follow the softmax, and their repeats an urn. Probabilities are taken as
measurements of the logits, with normal residuals by menu and by order.

The unknowns of this part, the *habits*, are functions of standard normals: for each slot the
position terms, then for each slot two terms for noise, then one for each probability of zero.
A slot is one context of one condition. G counts distinct displays, and W positions.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from lmchoice.decisions.data import Floats, Integers
from lmchoice.decisions.responses.native import compiled, take_matrix

# For choices b ~ N(0, τ), with τ = 2 · logistic(N(0, 2.5)). A fixed τ = 2 would inflate the
# sensitivities of a chooser with no position bias: by a tenth, with 100 menus.
POSITION_SCALE, POSITION_GATE = 2.0, 2.5
REPEAT_SCALE = 3.0  # log λ ~ N(0, 3): most of the mass is near independence or near copying
RESIDUAL_MEAN, RESIDUAL_SCALE = -1.5, 1.5  # of the logarithm of a residual's sd, in units

# Columns of `Responses.displays`. The pool's rows follow, in the order shown.
ROW, SLOT, POSITIONAL, SIZE, MEMBERS = range(5)
# Columns of `Responses.factors`. A denominator has the position -1 and a negative weight.
DISPLAY, POSITION, SAME, OTHER, LENGTH, WEIGHT = range(6)
# Columns of `Responses.scales`. All are 0 for a slot of choices.
POSITION_SD, UNIT, LEAST_SD = range(3)

_STIRLING_FROM = 6


class Responses(NamedTuple):
    shape: Integers  # (1, 2) the rows and columns of the values
    scales: Floats  # (slots, 3)
    information: Floats  # (slots, W) roughly how precisely choices fix each position's term
    displays: Integers  # (G, 4 + W)
    factors: Floats  # (factors of the choices' likelihood, 6), in the order of their displays
    menus: Integers  # (menus with probabilities, 2) where each one's displays begin and end
    observed: Floats  # (G, W) log-probabilities; for a zero, the most that it can be
    zeros: Integers  # (zeros, 2) their displays and positions


@compiled
def position_scale(z: float) -> float:
    return POSITION_SCALE / (1 + math.exp(-POSITION_GATE * z))


@compiled
def habits(z: Floats, data: Responses) -> tuple[Floats, Floats]:
    """b (slots, W), which is 0 at the first position; and the noise (slots, 2).

    For choices the noise is λ, the pull of an earlier choice in the same order and in another.
    For probabilities it is the sd of the residuals by order and by menu.
    """
    slots, width = len(data.scales), data.observed.shape[1]
    position, noise = np.zeros((slots, width)), np.empty((slots, 2))
    for slot in range(slots):
        unit, own = data.scales[slot, UNIT], z[slot * width :]
        scale = data.scales[slot, POSITION_SD] if unit else position_scale(own[0])
        for w in range(1, width):
            position[slot, w] = scale * own[w]
        for kind in range(2):
            level = z[slots * width + 2 * slot + kind]
            if unit:
                noise[slot, kind] = unit * math.exp(RESIDUAL_MEAN + RESIDUAL_SCALE * level)
            else:
                noise[slot, kind] = math.exp(REPEAT_SCALE * level)
        noise[slot, 0] += data.scales[slot, LEAST_SD]
    return position, noise


@compiled
def all_habits(z: Floats, data: Responses) -> tuple[Floats, Floats]:
    """`habits` for each row."""
    position = np.empty((len(z), len(data.scales), data.observed.shape[1]))
    noise = np.empty((len(z), len(data.scales), 2))
    for i in range(len(z)):
        position[i], noise[i] = habits(z[i], data)
    return position, noise


@compiled
def _habits_back(
    d_position: Floats, d_noise: Floats, noise: Floats, z: Floats, data: Responses, d_z: Floats
) -> None:
    slots, width = d_position.shape
    for slot in range(slots):
        unit, first = data.scales[slot, UNIT], slot * width
        scale = data.scales[slot, POSITION_SD] if unit else position_scale(z[first])
        d_scale = 0.0 if unit else POSITION_GATE * scale * (1 - scale / POSITION_SCALE)
        for w in range(1, width):
            d_z[first + w] += d_position[slot, w] * scale
            d_z[first] += d_position[slot, w] * z[first + w] * d_scale
        for kind in range(2):
            free = noise[slot, kind] - (0.0 if kind else data.scales[slot, LEAST_SD])
            slope = RESIDUAL_SCALE if unit else REPEAT_SCALE
            d_z[slots * width + 2 * slot + kind] += d_noise[slot, kind] * slope * free


class _Point(NamedTuple):
    """What the likelihood reads, or its gradient."""

    values: Floats  # (rows, alternatives)
    position: Floats  # (slots, W)
    noise: Floats  # (slots, 2)
    observed: Floats  # (G, W) with the zeros filled in


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _logit(at: _Point, displays: Integers, g: int, w: int) -> Any:
    value = at.values[displays[g, ROW], displays[g, MEMBERS + w]]
    return value + displays[g, POSITIONAL] * at.position[displays[g, SLOT], w]


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _logit_back(d: _Point, displays: Integers, g: int, w: int, d_logit: float) -> None:
    d.values[displays[g, ROW], displays[g, MEMBERS + w]] += d_logit
    d.position[displays[g, SLOT], w] += displays[g, POSITIONAL] * d_logit


@compiled
def _run(base: float, step: float, length: float) -> tuple[float, float]:
    """The sums of log(x) and of 1 / x, over `length` terms x = base, base + step, ...

    Once x is six steps or more, Stirling's series gives the rest to within 1e-8.
    """
    product, slope = 1.0, 0.0
    while length > 0 and (length < 4 or base < _STIRLING_FROM * step):
        product, slope = product * base, slope * base + product
        base, length = base + step, length - 1
    logs, inverses = math.log(product) if slope else 0.0, slope / product
    if length > 0:
        end = base + length * step
        a, b = step / base, step / end
        aa, bb, growth = a * a, b * b, math.log1p(length * a)
        logs += length * math.log(end) + (1 / a - 0.5) * growth - length
        logs += b * (1 / 12 - bb * (1 / 360 - bb / 1260)) - a * (
            1 / 12 - aa * (1 / 360 - aa / 1260)
        )
        series = aa * (1 / 12 - aa * (1 / 120 - aa / 252)) - bb * (
            1 / 12 - bb * (1 / 120 - bb / 252)
        )
        inverses += (growth + (a - b) / 2 + series) / step
    return logs, inverses


@compiled
def _choices(at: _Point, data: Responses, d: _Point, terms: Floats) -> None:
    """The repeats of a menu follow a Pólya urn.

    With p from the softmax, an alternative that was chosen s times before in the same order, and
    o times in other orders, has the probability

        (p + λs · s + λo · o) / (1 + λs · S + λo · O),

    where S and O count all the earlier choices. λ = 0 makes repeats independent, and a large λ
    makes them copies, which add nothing. The published models have s = o = 0 throughout.
    """
    displays, factors, f = data.displays, data.factors, 0
    logs, probs, d_logs = np.empty((3, displays.shape[1] - MEMBERS))
    while f < len(factors):
        g = int(factors[f, DISPLAY])
        slot, size, peak, total, d_total = displays[g, SLOT], displays[g, SIZE], -np.inf, 0.0, 0.0
        for w in range(size):
            logs[w], d_logs[w] = _logit(at, displays, g, w), 0.0
            peak = max(peak, logs[w])
        for w in range(size):  # α can pass 1,400, where exp alone overflows
            probs[w] = math.exp(logs[w] - peak) if logs[w] < peak else 1.0
            total += probs[w]
        share, log_total = 1 / total, np.nan
        while f < len(factors) and factors[f, DISPLAY] == g:
            w, length, weight = int(factors[f, POSITION]), factors[f, LENGTH], factors[f, WEIGHT]
            if factors[f, SAME] or factors[f, OTHER]:
                p, step = probs[w] * share if w >= 0 else 1.0, at.noise[slot, 0]
                fixed = p + at.noise[slot, 1] * factors[f, OTHER]
                term, inverses = _run(fixed + step * factors[f, SAME], step, length)
                d.noise[slot, 0] += weight * (length - fixed * inverses) / step
                d.noise[slot, 1] += weight * factors[f, OTHER] * inverses
                d_log = weight * p * inverses
            else:
                if math.isnan(log_total):
                    log_total = math.log(total)
                term, d_log = logs[w] - peak - log_total, weight
            if w >= 0:
                d_logs[w] += d_log
                d_total += d_log
            terms[f] = weight * term
            f += 1
        for w in range(size):
            _logit_back(d, displays, g, w, d_logs[w] - d_total * probs[w] * share)


@compiled
def _log_odds(at: _Point, data: Responses, d: _Point, terms: Floats) -> Floats:
    """A log-probability is a logit, plus a residual that all orders of the menu share, plus one
    of its own, plus whatever makes the display sum to 1. Centring each display removes the last.

    The menu's residuals are integrated out: its mean over k displays has the variance
    σ_menu² + σ_order² / k, and the displays vary around it by σ_order². Returns the residuals.
    """
    displays = data.displays
    residuals, means = np.zeros(at.observed.shape), np.zeros(at.values.shape[1])
    for m in range(len(data.menus)):
        first, stop = data.menus[m, 0], data.menus[m, 1]
        slot, size, count = displays[first, SLOT], displays[first, SIZE], stop - first
        for g in range(first, stop):
            centre = 0.0
            for w in range(size):
                residuals[g, w] = at.observed[g, w] - _logit(at, displays, g, w)
                centre += residuals[g, w] / size
            for w in range(size):
                residuals[g, w] -= centre
                means[displays[g, MEMBERS + w]] += residuals[g, w] / count
        by_order, by_menu = at.noise[slot, 0], at.noise[slot, 1]
        inner, outer = 1 / by_order**2, 1 / (by_order**2 + count * by_menu**2)  # precisions
        within, between = 0.0, 0.0
        for g in range(first, stop):
            for w in range(size):
                mean = means[displays[g, MEMBERS + w]]
                own = residuals[g, w] - mean
                within, between = within + own**2, between + mean**2
                d.observed[g, w] = -(own * inner + mean * outer)
                _logit_back(d, displays, g, w, own * inner + mean * outer)
        for w in range(size):
            means[displays[first, MEMBERS + w]] = 0.0
        free = size - 1
        volume = (count - 1) * math.log(inner / (2 * math.pi)) + math.log(outer / (2 * math.pi))
        terms[m] = (free * volume - within * inner - between * outer) / 2
        d_outer = (between * outer - free) * outer
        d.noise[slot, 0] += by_order * ((within * inner - free * (count - 1)) * inner + d_outer)
        d.noise[slot, 1] += count * by_menu * d_outer
    return residuals


@compiled
def _terms(
    values: Floats, z: Floats, data: Responses, d_values: Floats, d_z: Floats
) -> tuple[_Point, Floats, Floats]:
    """The point; the log-likelihood of each factor, then of each menu; and the residuals.

    A zero's log-probability is unknown, and lies a softplus of its own z below its bound.
    """
    position, noise = habits(z, data)
    start = position.size + noise.size
    observed = data.observed.copy() if len(data.menus) else data.observed[:0]
    for i in range(len(data.zeros)):
        g, w = data.zeros[i, 0], data.zeros[i, 1]
        unit = data.scales[data.displays[g, SLOT], UNIT]
        observed[g, w] -= unit * np.logaddexp(0.0, z[start + i])
    at = _Point(values, position, noise, observed)
    d = _Point(d_values, np.zeros(position.shape), np.zeros(noise.shape), np.empty(observed.shape))
    terms = np.empty(len(data.factors) + len(data.menus))
    _choices(at, data, d, terms)
    residuals = _log_odds(at, data, d, terms[len(data.factors) :])
    _habits_back(d.position, d.noise, noise, z, data, d_z)
    for i in range(len(data.zeros)):
        g, w = data.zeros[i, 0], data.zeros[i, 1]
        unit = data.scales[data.displays[g, SLOT], UNIT]
        d_z[start + i] -= d.observed[g, w] * unit / (1 + math.exp(-z[start + i]))
    return at, terms, residuals


@compiled
def evaluate(values: Floats, z: Floats, data: Responses) -> tuple[Floats, Floats, Floats]:
    """The logits (G, W), -inf where nothing is shown; and the terms and residuals of `_terms`."""
    at, terms, residuals = _terms(values, z, data, np.zeros(values.shape), np.zeros(len(z)))
    logits = np.full(data.observed.shape, -np.inf)
    for g in range(len(logits)):
        for w in range(data.displays[g, SIZE]):
            logits[g, w] = _logit(at, data.displays, g, w)
    return logits, terms, residuals


@compiled
def standard(x: Floats, information: Floats) -> Floats:
    """The habits' z at a point of the sampler's.

    Choices fix b = τ z, so z is a funnel. The sampler moves z over its sd given τ, which is not.
    """
    z, width = x.copy(), information.shape[1]
    for slot in range(len(information)):
        scale = position_scale(x[slot * width])
        for w in range(1, width):
            z[slot * width + w] /= math.sqrt(1 + scale**2 * information[slot, w])
    return z


@compiled
def _standard_back(z: Floats, information: Floats, d_z: Floats) -> float:
    """Turns the gradient into the sampler's. Gives the logarithm of the Jacobian."""
    total, width = 0.0, information.shape[1]
    for slot in range(len(information)):
        first = slot * width
        scale = position_scale(z[first])
        for w in range(1, width):
            if information[slot, w] > 0:
                weight = scale**2 * information[slot, w]
                slope = weight / (1 + weight) * POSITION_GATE * (1 - scale / POSITION_SCALE)
                d_z[first] -= slope * (1 + d_z[first + w] * z[first + w])
                d_z[first + w] /= math.sqrt(1 + weight)
                total -= math.log1p(weight) / 2
    return total


@compiled
def _log_density(point: Floats, data: Responses, gradient: Floats) -> float:
    """The log-likelihood, with the habits' prior. That of a zero's log-probability is flat."""
    rows, columns = data.shape[0, 0], data.shape[0, 1]
    split = rows * columns
    z, d_z = standard(point[split:], data.information), gradient[split:]
    gradient[:] = 0.0
    d_values = gradient[:split].reshape(rows, columns)
    total = _terms(point[:split].reshape(rows, columns), z, data, d_values, d_z)[1].sum()
    start = len(data.scales) * (data.observed.shape[1] + 2)
    for i in range(len(z)):
        if start <= i < start + len(data.zeros):
            total -= np.logaddexp(0.0, -z[i])
            d_z[i] += 1 / (1 + math.exp(z[i]))
        else:
            total -= z[i] ** 2 / 2
            d_z[i] -= z[i]
    return float(total + _standard_back(z, data.information, d_z))


def density(point: Any, gradient: Any, size: int, packed: Any, length: int) -> float:
    """For `native.pack`, with `Responses`. The point is the values, and then the habits' z.

    Entries past those are standard normals that nothing reads.
    """
    shape, rest = take_matrix(numba.carray(packed, length)[1:])
    scales, rest = take_matrix(rest)
    information, rest = take_matrix(rest)
    displays, rest = take_matrix(rest)
    factors, rest = take_matrix(rest)
    menus, rest = take_matrix(rest)
    observed, rest = take_matrix(rest)
    zeros, rest = take_matrix(rest)
    data = Responses(
        shape.view(np.int64),
        scales,
        information,
        displays.view(np.int64),
        factors,
        menus.view(np.int64),
        observed,
        zeros.view(np.int64),
    )
    return _log_density(numba.carray(point, size), data, numba.carray(gradient, size))
