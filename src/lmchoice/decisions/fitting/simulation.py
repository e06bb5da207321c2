"""Choosers whose truth is known."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import newton
from scipy.special import softmax

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import Choices, Condition, Floats, Integers, group_rows
from lmchoice.decisions.fitting.forward import Batch
from lmchoice.decisions.fitting.scenarios import Scenario
from lmchoice.decisions.responses.encoding import Displays
from lmchoice.decisions.responses.likelihood import position_scale
from lmchoice.decisions.responses.log_odds import with_odds_or_choices
from lmchoice.errors import InputError


def choose(probs: Floats, rng: np.random.Generator) -> Integers:
    """One position for each row of probabilities."""
    cumulative = probs.cumsum(axis=-1)
    threshold = rng.random((*probs.shape[:-1], 1)) * cumulative[..., -1:]
    return np.asarray((cumulative <= threshold).sum(axis=-1))


def choice_counts(totals: Integers | int, probs: Floats, rng: np.random.Generator) -> Floats:
    """How often each position is taken, in so many choices from each row of probabilities."""
    # NumPy gives the last column whatever rounding leaves, so the first position goes there.
    return np.asarray(rng.multinomial(totals, probs[..., ::-1])[..., ::-1])


def residuals(displays: Displays, sd: Floats, rng: np.random.Generator) -> Floats:
    """(draws, displays, W), from (draws, 2) standard deviations: by order, and by menu."""
    shown, menu = displays.shown, displays.choices.menu[displays.first]
    cell = group_rows(np.column_stack([menu.repeat(shown.shape[1]), shown.ravel()]))
    by_order = rng.standard_normal((len(sd), *shown.shape))
    by_menu = rng.standard_normal((len(sd), cell.max() + 1))[:, cell.reshape(shown.shape)]
    return sd[:, 0, None, None] * by_order + sd[:, 1, None, None] * by_menu


def with_one_choice(choices: Choices) -> Choices:
    """The same presentations, with a placeholder for each response."""
    first = np.zeros(choices.shown.shape)
    first[:, 0] = 1
    return replace(choices, responses=first)


class Simulator:
    """Choosers who follow a model, facing the menus of a condition.

    Its responses say only how many choices each presentation gets.
    """

    def __init__(self, model: ChoiceModel, design: Condition) -> None:
        self._design = model.used(design)
        in_order = {
            context: replace(with_one_choice(each), ordered=True)
            for context, each in self._design.contexts.items()
        }
        self.problem = model.as_robust().problem([self._design.with_choices(in_order)])

    def check_planted(self, planted: Mapping[str, float]) -> None:
        if unknown := [name for name in planted if name not in self.problem.coordinates()]:
            raise InputError(
                f"{self.problem.model.name} has no parameter {unknown[0]!r} to plant; it has "
                f"{', '.join(self.problem.coordinates()) or 'none that can be'}"
            )

    def chooser(
        self,
        rng: np.random.Generator,
        planted: Mapping[str, float] | None = None,
        first_position: float = 0.0,
    ) -> Floats:
        """A z from the prior, but for what is planted. `first_position` is that logit's bonus."""
        problem = self.problem
        z = problem.prior_draws(rng, 1)[0]
        position = z[problem.own : problem.size - 4].reshape(2, -1)
        position[:, 0], position[:, 1:] = 0, -first_position / position_scale(0.0)
        for name, index in problem.coordinates().items():
            if planted and name in planted:
                self._plant(z, index, name, planted[name])
        return np.asarray(z)

    def _plant(self, z: Floats, index: int, name: str, truth: float) -> None:
        def at(value: float) -> float:
            z[index] = value
            return float(self.problem.constrained(z[None])[name][0, 0])

        scale: Callable[[float], float] = np.log if at(-5) > 0 else float
        with np.errstate(all="ignore"):
            root = newton(lambda v: scale(at(v)) - scale(truth), 0, x1=0.1, tol=1e-10, disp=False)
            if not np.isclose(at(root), truth, 1e-6, 0):
                raise InputError(f"{name} cannot be {truth:g} under its prior")

    def respond(self, z: Floats, rng: np.random.Generator, scenario: Scenario) -> Condition:
        """Choices, or their probabilities."""
        logits, contexts = Batch(self.problem, z[None]).logits[0], {}
        for each in self.problem.displays:
            choices, own = self._design.contexts[each.context], logits[each.span]
            if scenario.residual:
                own = own + residuals(each, np.full((1, 2), scenario.residual), rng)[0]
            responses = softmax(own, axis=1)[each.display, : choices.shown.shape[1]]
            if not scenario.exact:
                responses = _chosen(choices, each.choices.cluster, responses, scenario.copy, rng)
            contexts[each.context] = replace(choices, responses=responses)
        return with_odds_or_choices(self._design.with_choices(contexts))


def _chosen(
    choices: Choices, cluster: Integers, probs: Floats, copy: float, rng: np.random.Generator
) -> Floats:
    own = choices.shown[np.arange(len(probs)), choose(probs, rng)]
    first = own[np.unique(cluster, return_index=True)[1][cluster]]
    chosen = np.where(rng.random(len(own)) < copy, first, own)
    counts = np.asarray(choices.shown == chosen[:, None], np.float64)
    more = 0 if choices.exact else choices.responses.sum(axis=1).astype(np.int64) - 1
    if np.any(more):
        mixed = copy * (choices.shown == first[:, None]) + (1 - copy) * probs
        counts += choice_counts(more, mixed, rng)
    return counts
