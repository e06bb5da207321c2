"""Seeded draws over valid answers: the remedy for using a model as a random generator."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats, total_variation
from lmchoice.answers.question import as_options
from lmchoice.answers.sample import noise_tv
from lmchoice.errors import InputError

MAX_DRAWS = 10_000_000


@dataclass(frozen=True)
class Draws:
    """Distances are total variation from the target."""

    answers: list[str]
    seed: int
    source: Literal["model", "target"]
    source_tv: float  # of the distribution that was drawn from
    observed_tv: float  # of these draws
    noise_tv: float  # what as many draws from the target itself would have, on average


def draw(
    source: Distribution | Iterable[int | str],
    count: int = 1,
    *,
    seed: int | None = None,
    target: Sequence[float] | None = None,
) -> Draws:
    """Draw from a Distribution's valid answers or, given only options, from the target.

    `target` holds a weight for each option, and is uniform by default. Without a seed a fresh one
    is made, and returned with the draws.
    """
    options = source.options if isinstance(source, Distribution) else as_options(source)
    shares = check_request(len(options), count, seed, target)
    p = source.probabilities if isinstance(source, Distribution) else shares
    if isinstance(source, Distribution) and source.barely_answered and source.valid_mass:
        raise InputError(
            f"only {source.valid_mass:.1%} of the model's replies give an option, which is too few "
            "to draw from: begin the reply with a prefill, or give stop rules"
        )
    if p is None:
        raise InputError("the model gives no option any probability, so there is nothing to draw")
    seed = secrets.randbits(53) if seed is None else int(seed)
    drawn = np.random.default_rng(seed).choice(len(options), count, p=p)
    return Draws(
        answers=np.array(options, dtype=object)[drawn].tolist(),
        seed=seed,
        source="model" if isinstance(source, Distribution) else "target",
        source_tv=float(total_variation(p, shares)),
        observed_tv=float(total_variation(np.bincount(drawn, minlength=len(p)) / count, shares)),
        noise_tv=noise_tv(shares, count),
    )


def check_request(
    options: int, count: int, seed: int | None, target: Sequence[float] | None
) -> Floats:
    """Refuse what `draw` would, before a model is asked. Returns the target's shares."""
    if not (isinstance(count, Integral) and 1 <= count <= MAX_DRAWS):
        raise InputError(f"the count must be from 1 to {MAX_DRAWS:,}, got {count!r}")
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"the seed must be a whole number from 0 up, got {seed!r}")
    try:
        weights = np.ones(options) if target is None else np.array(target, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the target must be a list of numbers: {error}") from error
    if weights.shape != (options,):
        raise InputError(f"the target has {weights.size} weights for {options} options")
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise InputError("the target's weights must be finite, none negative and not all zero")
    return np.asarray(weights / weights.sum())
