"""The distribution of the final answer, from replies that were scored at the answer's place.

A reply's *value* is a vector over the options. It starts as the reply's own reading: 1 for the
option that the whole reply gives. Wherever an option follows a lead-in, the 1 of that option is
taken away, and the exact shares of all are added. That change has a mean of zero, whatever the rest
of the reply does. So the mean value is unbiased for what counting would find; and where the place
was indeed the answer, the noise of drawing it is gone.

Replies that open with an option are a stratum of their own, whose mass is known exactly.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lmchoice.answers.metrics import Floats
from lmchoice.answers.replies import Reply


class ScoredReply(NamedTuple):
    reply: Reply
    opening: int | None  # the option that it opens with, in the event that was scored exactly
    places: Sequence[tuple[int, int]]  # an option, and the number of the lead-in that it follows


class Scored(NamedTuple):
    """All the replies to one question, under one setting and one budget for thinking."""

    replies: Sequence[ScoredReply]
    shares: Sequence[Mapping[int, float]]  # by option, after each lead-in
    openings: Floats | None  # the exact joint probabilities of opening with each option
    cap: int  # on a reply's tokens
    budget: int | None


@dataclass(frozen=True, eq=False)
class Estimate:
    """The Monte Carlo error of a `joint`, and what went into it."""

    variances: Floats  # of each joint probability
    covariances: Floats  # of each with the valid mass
    weight: float  # the mass that one reply stands for
    sharpness: float  # the mean squared length of a value: 1 where replies are merely counted
    unseen: float  # the mass allowed for a kind of reply that the sample missed
    unsampled: float  # the mass of any stratum that got no reply
    exact_mass: float  # of the replies that open with an option, if those were scored apart
    scored: int  # how many of the other replies were scored after a lead-in
    cap: int

    def share_variances(self, joint: Floats) -> Floats:
        """Of each option's share of the valid mass, by the delta method."""
        p = joint / joint.sum()
        spread = self.variances - 2 * p * self.covariances + p**2 * self.covariances.sum()
        return np.asarray(spread.clip(min=0) / joint.sum() ** 2)

    def intervals(self, joint: Floats) -> tuple[Floats, Floats]:
        """95%, for each option's share of the valid mass."""
        total = float(joint.sum())
        allowances = self.unseen / total, self.weight / total, self.unsampled / total
        return _beta_intervals(joint / total, self.share_variances(joint), *allowances)

    def mass_interval(self, valid_mass: float) -> tuple[float, float]:
        mass, variance = np.array([[valid_mass], [max(0.0, self.covariances.sum())]])
        lower, upper = _beta_intervals(mass, variance, self.weight / 2, self.weight, self.unsampled)
        return float(lower[0]), float(upper[0])

    def widest_margin(self, valid_mass: float) -> float:
        """The most that its error can add to a share, when it is averaged with other results."""
        of_rest = self.variances - 2 * self.covariances + self.covariances.sum()
        return float(1.96 * np.sqrt(max(0.0, self.variances.max(), of_rest.max())) / valid_mass)

    def worth(self, joint: Floats) -> float:
        """How many valid replies, merely counted, would be as precise."""
        p, weight = joint / joint.sum(), self.weight / joint.sum()
        spread, noise = (
            p @ (1 - p),
            self.share_variances(joint).sum() + self.sharpness * weight**2 / 2,
        )
        return max(1.0, spread / noise, 1 / weight) if weight else np.inf

    def to_dict(self) -> dict[str, Any]:
        return {"exact_mass": self.exact_mass, "scored": self.scored, "max_tokens": self.cap}

    @classmethod
    def of_mean(cls, parts: Sequence["Estimate"]) -> "Estimate":
        """For the mean of independent results."""
        count = len(parts)
        return cls(
            np.sum([each.variances for each in parts], axis=0) / count**2,
            np.sum([each.covariances for each in parts], axis=0) / count**2,
            max(each.weight for each in parts) / count,
            sum(each.sharpness for each in parts) / count,
            max(each.unseen for each in parts) / count,
            sum(each.unsampled for each in parts) / count,
            sum(each.exact_mass for each in parts) / count,
            sum(each.scored for each in parts),
            max(each.cap for each in parts),
        )


def estimated(
    scored: Scored, readings: Sequence[object], options: int, *, greedy: bool
) -> tuple[Floats, Estimate]:
    """The joint probabilities. `readings` has each reply's option, or anything else if none."""
    joint = np.zeros(options) if scored.openings is None else scored.openings.copy()
    exact_mass = min(1.0, float(joint.sum()))
    opened, others = strata = list[Counter[int]](), list[Counter[int]]()
    for each, reading in zip(scored.replies, readings, strict=True):
        (others if each.opening is None else opened).append(_value(each, reading, scored.shares))
    moments, weights, unsampled = np.zeros((2, options)), [], 0.0
    for values, mass in zip(strata, (exact_mass, 1 - exact_mass), strict=True):
        weights.append(mass / len(values) if values else 0.0)
        unsampled += 0.0 if values else mass
        if values:
            mean, spread = _moments(values, options)
            joint += mass * mean
            moments += mass**2 * spread
    lengths = [sum(x * x for x in value.values()) for value in others if any(value.values())]
    sharpness = min(1.0, float(np.mean(lengths))) if lengths else 1.0
    estimate = Estimate(
        variances=moments[0],
        covariances=moments[1],
        weight=max(weights),
        sharpness=sharpness,
        unseen=max(weights[0], weights[1] * sharpness) / 2,
        unsampled=unsampled,
        exact_mass=exact_mass,
        scored=sum(bool(each.places) for each in scored.replies),
        cap=scored.cap,
    )
    # A rare option can come out a little below zero. The others make that up.
    total, joint = np.clip(joint.sum(), 0, 1), joint.clip(min=0)
    joint *= total / joint.sum() if total > 1e-12 else 0
    return joint, replace(estimate, weight=0.0) if greedy else estimate


def _value(
    scored: ScoredReply, reading: object, shares: Sequence[Mapping[int, float]]
) -> Counter[int]:
    value = Counter({reading: 1} if isinstance(reading, int) else {})
    if scored.opening is not None:
        value[scored.opening] -= 1
    for option, lead_in in scored.places:
        value[option] -= 1
        value.update(shares[lead_in])
    return value


def _moments(values: list[Counter[int]], size: int) -> tuple[Floats, Floats]:
    """The mean; and its variances, above its covariances with its own sum."""
    count, totals = len(values), np.array([value.total() for value in values], dtype=float)
    options = np.array([option for value in values for option in value], dtype=np.int64)
    entries = np.array([x for value in values for x in value.values()], dtype=float)
    by_total = entries * np.repeat(totals, [len(value) for value in values])
    mean, squares, products = (
        np.bincount(options, each, size) / count for each in (entries, entries**2, by_total)
    )
    spread = np.stack([squares - mean**2, products - mean * totals.mean()])
    return mean, spread / max(1, count - 1)


def _beta_intervals(
    p: Floats, variances: Floats, unseen: float, weight: float, unsampled: float
) -> tuple[Floats, Floats]:
    """From the beta distribution with their mean and variance, with a mass `unseen` at each end.

    That mass stands for a kind of reply that the sample missed. For plain counts it is half a
    reply, and these are Jeffreys's intervals. They are then widened by what is `unsampled`.
    """
    from scipy.special import betaincinv

    if not weight:
        return p, p
    mean = (p + unseen) / (1 + 2 * unseen)
    variances = (variances + unseen * weight * (mean**2 + (1 - mean) ** 2)) / (1 + 2 * unseen) ** 2
    size = mean * (1 - mean) / variances
    lower, upper = (betaincinv(size * mean, size * (1 - mean), q) for q in (0.025, 0.975))
    return (np.fmin(lower, p) - unsampled).clip(0), (np.fmax(upper, p) + unsampled).clip(max=1)
