"""The model run forward over many draws of z: for summaries, checks and simulation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmchoice.decisions.data import Choices, Condition, Floats, Integers
from lmchoice.decisions.seu.encoding import Problem
from lmchoice.decisions.seu.model import Chooser, Data, evaluate, position_scale
from lmchoice.decisions.seu.presets import ChoiceModel

_NUMBERS_AT_ONCE = 1_000_000
_WATCHED = 30


class Batch(NamedTuple):
    """What `model.evaluate` gives, with a leading axis of draws."""

    chooser: Chooser
    probs: Floats
    logs: Floats
    factors: Floats


def batches(data: Data, z: Floats) -> Iterator[Batch]:
    """Draws (..., size), flattened, in batches that bound the memory."""
    z = np.array(z, np.float64, order="C").reshape(-1, z.shape[-1])
    each = (
        data.displays.size + len(data.factors) + data.features[..., :1].size * len(data.contrasts)
    )
    step = max(1, _NUMBERS_AT_ONCE // (each + data.lotteries.size))
    for start in range(0, len(z), step):
        choosers, *rest = zip(
            *(evaluate(row, data) for row in z[start : start + step]), strict=True
        )
        yield Batch(Chooser(*map(np.array, zip(*choosers, strict=True))), *map(np.array, rest))


def constrained_params(problem: Problem, z: Floats) -> dict[str, Floats]:
    """The named unknowns at draws (..., size), with those leading axes.

    alpha, omega and kappa are (..., J); delta is (..., K - 1); position is (..., 2J, W);
    repeat_weight is (..., 2J, 2); gaps are (..., J, some), between the expected utilities of the
    first items.
    """
    data = problem.data
    bare = data._replace(displays=data.displays[:0], factors=data.factors[:0])
    kept = [
        (
            c.sensitivity,
            c.utility,
            c.position,
            c.repeat_weight,
            np.diff(c.values[:, 0::2, :_WATCHED]),
        )
        for c, *_ in batches(bare, z)
    ]
    sensitivity, utility, position, repeat_weight, gaps = (
        np.concatenate(parts).reshape(*z.shape[:-1], *parts[0].shape[1:])
        for parts in zip(*kept, strict=True)
    )
    alpha, omega = sensitivity[..., 0::2], sensitivity[..., 1::2]
    return {
        "alpha": alpha,
        "omega": omega,
        "kappa": omega / alpha,
        "delta": np.diff(utility),
        "position": position,
        "repeat_weight": repeat_weight,
        "gaps": gaps,
    }


def menu_log_likelihood(problem: Problem, z: Floats) -> Floats:
    """(menus, draws) the log-probability of all of a menu's choices, context after context."""
    order = np.argsort(problem.factor_menus, kind="stable")
    starts = np.unique(problem.factor_menus[order], return_index=True)[1]
    sums = [np.add.reduceat(b.factors[:, order], starts, axis=1) for b in batches(problem.data, z)]
    return np.concatenate(sums).T


def choose(probs: Floats, rng: np.random.Generator) -> Integers:
    """One position for each row of probabilities."""
    cumulative = probs.cumsum(axis=-1)
    threshold = rng.random((*probs.shape[:-1], 1)) * cumulative[..., -1:]
    return np.asarray((cumulative <= threshold).sum(axis=-1))


class Simulator:
    """Choosers who follow a model, facing the menus of a condition. Its responses are unused."""

    def __init__(self, model: ChoiceModel, design: Condition) -> None:
        self._design = model.used(design)
        in_order = {c: replace(each, ordered=True) for c, each in self._design.contexts.items()}
        self.problem = Problem(model.as_robust(), [self._design.with_choices(in_order)])

    def chooser(
        self,
        rng: np.random.Generator,
        *,
        alpha: float | None = None,
        omega: float | None = None,
        first_position: float = 0.0,
    ) -> Floats:
        """A z from the prior, but for what is planted. `first_position` is that logit's bonus."""
        z = rng.standard_normal(self.problem.size)
        position = self.problem.block(z, "position").reshape(2, -1)
        position[:, 0], position[:, 1:] = 0, -first_position / position_scale(0.0)
        effects = self.problem.block(z, "effects")
        for slot, value in enumerate((alpha, omega)):
            row = self.problem.data.prior[slot]
            if value is not None and row[1 + slot]:
                effects[slot] += (np.log(value) - row[0] - row[1:] @ effects) / row[1 + slot]
        return z

    def respond(
        self, z: Floats, rng: np.random.Generator, *, copy: float = 0.0, exact: bool = False
    ) -> Condition:
        """Choices, or with `exact` their probabilities.

        `copy` is the chance that a repeat copies the choice at the menu's first showing.
        """
        probs = evaluate(z, self.problem.data)[1]
        contexts = {}
        for each in self.problem.displays:
            choices = self._design.contexts[each.context]
            responses = probs[each.span][each.display, : choices.shown.shape[1]]
            if not exact:
                responses = _chosen(choices, choose(responses, rng), copy, rng)
            contexts[each.context] = replace(choices, responses=responses)
        return self._design.with_choices(contexts)


def _chosen(choices: Choices, position: Integers, copy: float, rng: np.random.Generator) -> Floats:
    own = choices.shown[np.arange(len(position)), position]
    first = np.unique(choices.menu, return_index=True)[1][choices.menu]
    chosen = np.where(rng.random(len(own)) < copy, own[first], own)
    return np.asarray(choices.shown == chosen[:, None], np.float64)
