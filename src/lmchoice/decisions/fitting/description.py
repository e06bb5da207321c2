"""A posterior as plain data: the record that is stored for a fit."""

from math import prod
from typing import Any

import numpy as np

from lmchoice.decisions.data import Floats
from lmchoice.decisions.fitting import forward, predictive, trends
from lmchoice.decisions.fitting.identifiability import evidence_of
from lmchoice.decisions.fitting.posterior import Posterior
from lmchoice.decisions.fitting.wording import is_logged
from lmchoice.decisions.responses.encoding import Displays

MOST_COMPARED = 50  # with more parameters than this, only the spread's draws are kept
_PRIOR_DRAWS = 400
_VALUES_FOR_EVIDENCE = 10_000_000


def describe(posterior: Posterior) -> dict[str, Any]:
    problem, names = posterior.problem, posterior.parameters
    compared = names if len(names) <= MOST_COMPARED else [n for n in names if "[" not in n]
    prior = forward.constrained_params(
        problem, problem.prior_draws(np.random.default_rng(0), _PRIOR_DRAWS)
    )
    position, noise = forward.habits(problem, posterior.z)
    exact = [each for each in problem.displays if each.exact]
    record = {
        "parameters": {name: _parameter(posterior, name, prior[name][:, 0]) for name in names},
        "draws": {name: posterior.thinned(name).tolist() for name in compared},
        "densities": {name: trends.density(posterior.flat[name][:, 0]) for name in compared},
        "diagnostics": posterior.diagnostics,
        "position": {d.context: _position(position, d) for d in problem.displays if d.positional},
        "repeats": {
            each.context: found
            for each in problem.displays
            if problem.model.robust and not each.exact and (found := _repeats(noise, each))
        },
        "residuals": {each.context: _residuals(noise, each) for each in exact},
        "variance": {each.context: predictive.variance_shares(posterior, each) for each in exact},
        "participants": _participants(posterior) if problem.participants else None,
        "spread": None,
        **problem.details(posterior.z.reshape(-1, problem.size), posterior.flat),
    }
    if "spread" in posterior.flat:
        record["spread"] = trends.interval(posterior.flat["spread"][:, 0])
    few = forward.thinned(posterior.z, max(100, _VALUES_FOR_EVIDENCE // prod(problem.shape)))
    rows = [problem.row(each, 0) for each in problem.displays]
    values = np.concatenate([problem.values(z)[:, rows] for z in forward.pieces(problem, few)])
    record["evidence"] = {
        each.context: evidence_of(each.choices, values[:, i, : len(each.choices.pool)])
        for i, each in enumerate(problem.displays)
    }
    if exact or not problem.model.robust:
        record["ppc"], record["flawless"] = predictive.predictive_checks(posterior)
    return record


def _parameter(posterior: Posterior, name: str, prior: Floats) -> dict[str, Any]:
    draws, positive = posterior.flat[name][:, 0], bool(prior.min() > 0)
    found = trends.summary(draws)
    scale = np.log if positive else np.asarray
    if stated := posterior.problem.model.stated_priors.get(name):
        left = np.log(draws).var() / stated["sigma"] ** 2
    else:  # a ratio's prior has no variance
        widths = [np.ptp(np.quantile(scale(each), [0.05, 0.95])) for each in (draws, prior)]
        left = (widths[0] / widths[1]) ** 2
    return {
        **found,
        **posterior.mixing_of[name][0],
        "contraction": float(1 - left),
        "positive": positive,
        "prior_mass": float(((found["q05"] <= prior) & (prior <= found["q95"])).mean()),
    }


def _position(position: Floats, displays: Displays) -> list[dict[str, float]]:
    """b for the second position onwards."""
    width = displays.present.sum(axis=1).max()
    return [trends.interval(position[..., displays.slot, w]) for w in range(1, width)]


def _kinds_of_repeat(displays: Displays) -> tuple[bool, bool]:
    """Whether a display has several choices, and whether a menu has several displays."""
    return displays.counts.sum(axis=1).max() > 1.5, np.bincount(displays.menu).max() > 1


def _repeats(noise: Floats, displays: Displays) -> dict[str, dict[str, float]]:
    """The chance that a second showing copies the first, for the kinds of repeat that occur."""
    names = "same_order" if displays.positional else "any_order", "other_order"
    pull = noise[..., displays.slot, :]
    return {
        name: trends.interval(pull[..., index] / (1 + pull[..., index]))
        for index, name in enumerate(names)
        if _kinds_of_repeat(displays)[index]
    }


def _residuals(noise: Floats, displays: Displays) -> dict[str, dict[str, float]]:
    """Their standard deviations. With one order of each menu, only that of their sum is known."""
    by_order, by_menu = np.moveaxis(noise[..., displays.slot, :], -1, 0)
    if _kinds_of_repeat(displays)[1]:
        return {"by_menu": trends.interval(by_menu), "by_order": trends.interval(by_order)}
    return {"by_menu_and_order": trends.interval(np.hypot(by_menu, by_order))}


def _participants(posterior: Posterior) -> dict[str, Any]:
    """Each one's own parameters, and their sd over participants: of the logarithm, if positive."""
    own = {name: posterior.flat[name][:, 1:] for name in posterior.parameters}
    if "steps" in posterior.flat:
        steps = np.moveaxis(posterior.flat["steps"][:, 1:], -1, 0)
        own |= {f"delta_{k}": step for k, step in enumerate(steps[:-1], 1)}
    sd, each = {}, {}
    for name, draws in own.items():
        logged = is_logged(name, draws.min())
        if (spread := (np.log(draws) if logged else draws).std(axis=1, ddof=1)).max() > 1e-9:
            sd[name] = trends.interval(spread) | {"of_logarithm": logged}
            each[name] = [trends.interval(column) for column in draws.T]
    return {"sd": sd, "each": each}
