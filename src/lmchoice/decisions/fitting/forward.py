"""A model run forward over many draws of z, for summaries and checks."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from lmchoice.decisions.data import Floats
from lmchoice.decisions.fitting.problem import Problem
from lmchoice.decisions.responses import likelihood

_NUMBERS_AT_ONCE = 1_000_000


class Batch:
    """What `likelihood.evaluate` gives, with a leading axis of draws."""

    def __init__(self, problem: Problem, z: Floats) -> None:
        self.z, self.values = z, problem.values(z)
        found = [
            likelihood.evaluate(values, row[problem.own :], problem.responses)
            for values, row in zip(self.values, z, strict=True)
        ]
        self.logits, self.terms, self.residuals = map(np.array, zip(*found, strict=True))

    @cached_property
    def logs(self) -> Floats:
        """(draws, G, W) log-probabilities at a menu's first showing; 0 where nothing is shown."""
        return np.where(np.isfinite(self.logits), log_softmax(self.logits, axis=-1), 0)

    @cached_property
    def probs(self) -> Floats:
        return np.asarray(np.exp(self.logs) * np.isfinite(self.logits))


def pieces(problem: Problem, z: Floats) -> Iterator[Floats]:
    """Draws (..., size), flattened, in pieces that bound the memory."""
    z = np.array(z, np.float64, order="C").reshape(-1, z.shape[-1])
    step = max(1, _NUMBERS_AT_ONCE // work(problem))
    return (z[start : start + step] for start in range(0, len(z), step))


def work(problem: Problem) -> int:
    """About how many numbers one draw gives."""
    return (
        problem.responses.displays.size
        + len(problem.responses.factors)
        + int(np.prod(problem.shape))
    )


def batches(problem: Problem, z: Floats) -> Iterator[Batch]:
    return (Batch(problem, piece) for piece in pieces(problem, z))


def thinned(z: Floats, most: int) -> Floats:
    """At most so many of the draws (..., size), evenly spaced, as (draws, size)."""
    z = z.reshape(-1, z.shape[-1])
    return np.ascontiguousarray(z[:: -(-len(z) // most)])


def constrained_params(problem: Problem, z: Floats) -> dict[str, Floats]:
    """`Problem.constrained` at draws (..., size), with those leading axes."""
    parts = [problem.constrained(piece) for piece in pieces(problem, z)]
    return {
        name: np.concatenate([part[name] for part in parts]).reshape(z.shape[:-1] + first.shape[1:])
        for name, first in parts[0].items()
    }


def habits(problem: Problem, z: Floats) -> tuple[Floats, Floats]:
    """b (..., slots, W) and the noise (..., slots, 2), at draws (..., size)."""
    rows = np.ascontiguousarray(z[..., problem.own :]).reshape(-1, z.shape[-1] - problem.own)
    position, noise = likelihood.all_habits(rows, problem.responses)
    lead = z.shape[:-1]
    return position.reshape(lead + position.shape[1:]), noise.reshape(lead + noise.shape[1:])


def menu_log_likelihood(problem: Problem, z: Floats) -> Floats:
    """(clusters, draws) that of all of a menu's responses, context after context."""
    order = np.argsort(problem.term_clusters, kind="stable")
    starts = np.unique(problem.term_clusters[order], return_index=True)[1]
    sums = [np.add.reduceat(b.terms[:, order], starts, axis=1) for b in batches(problem, z)]
    return np.concatenate(sums).T
