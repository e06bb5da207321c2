"""Whether real samples could have come from an exact distribution."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.metrics import Floats, total_variation
from lmchoice.answers.plan import Plan

_SIMULATIONS = 4_999
_SIMULATED_AT_ONCE = 2_000_000  # counts


def count_answers(planned: Plan, replies: Iterable[Sequence[int]]) -> list[int]:
    """How many replies are each option, as the exact method defines it: a spelling, then a stop."""
    counts = [0] * len(planned.question.options)
    stops = set(planned.stop_tokens)
    for reply in replies:
        for length, token in enumerate(reply):
            if (
                token in stops
                and (option := planned.answers.get(tuple(reply[:length]))) is not None
            ):
                counts[option] += 1
                break
    return counts


@dataclass(frozen=True)
class Agreement:
    """Distances are between distributions over valid answers; None if either has none."""

    p_value: float
    tv: float | None
    noise_tv: float | None  # the median that sampling alone gives
    noise_tv_95: float | None


def agreement(joint: Floats, counts: Sequence[int], samples: int, seed: int) -> Agreement:
    """A likelihood-ratio test over the options and "anything else".

    Its null distribution is simulated, because many options expect less than one reply.
    """
    if sum(counts) > samples:
        raise ValueError(f"{sum(counts)} answers cannot come from {samples} replies")
    expected = np.append(joint, max(0.0, 1 - joint.sum()))
    expected /= expected.sum()
    observed = np.append(counts, samples - sum(counts))
    random = np.random.default_rng(seed)
    step = max(1, _SIMULATED_AT_ONCE // len(expected))
    statistics, distances = [], []
    for start in range(0, _SIMULATIONS, step):
        simulated = random.multinomial(samples, expected, min(step, _SIMULATIONS - start))
        statistics.append(_deviance(simulated, expected))
        distances.append(_distance(simulated[:, :-1], joint))
    as_extreme = (np.concatenate(statistics) >= _deviance(observed, expected) - 1e-9).sum()
    p_value = float((as_extreme + 1) / (_SIMULATIONS + 1))
    noise, found = np.concatenate(distances), _distance(observed[None, :-1], joint)
    if not (noise.size and found.size):
        return Agreement(p_value, None, None, None)
    median, high = np.quantile(noise, [0.5, 0.95])
    return Agreement(p_value, float(found[0]), float(median), float(high))


def _deviance(counts: NDArray[np.int64], expected: Floats) -> Floats:
    shares = counts / counts.sum(-1, keepdims=True)
    logs = np.log(np.where(counts > 0, shares, 1)) - np.log(np.maximum(expected, 1e-300))
    return np.asarray(2 * (counts * logs).sum(-1))


def _distance(counts: NDArray[np.int64], joint: Floats) -> Floats:
    """TV for each row of counts that has any."""
    counts = counts[counts.any(-1) & joint.any()]
    return total_variation(counts / counts.sum(-1, keepdims=True), joint / (joint.sum() or 1))
