"""All conditions in one fit: log α = γ0 + Xγ + σz, and likewise log ω or log κ.

Each condition has its own β, position term and urn, and δ is shared. Predictors are centred and
scaled before fitting, so that γ's prior means the same in any units; effects are reported per
original unit. Probabilities, participants and the models in PyMC are pooled in two stages instead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import Condition, Floats
from lmchoice.decisions.fitting import trends
from lmchoice.decisions.fitting.across import unlike
from lmchoice.decisions.fitting.cache import Cache, draws_file
from lmchoice.decisions.fitting.comparison import compare
from lmchoice.decisions.fitting.fits import Fit, flags
from lmchoice.decisions.fitting.identifiability import SENSITIVITIES
from lmchoice.decisions.fitting.meta_regression import meta_regression
from lmchoice.decisions.fitting.posterior import fit_key
from lmchoice.decisions.fitting.settings import Plan, Sampler
from lmchoice.decisions.seu.presets import SeuModel
from lmchoice.decisions.seu.problem import Pooling, SeuProblem
from lmchoice.errors import InputError

CURVATURE = "temperature²"
MOST_BAYES_FACTOR = 100.0  # draws cannot resolve a density that is smaller still


def designs(
    conditions: Sequence[Condition], given: Mapping[str, Sequence[float]] | None
) -> dict[str, dict[str, Floats]]:
    """The predictors of the linear form, and of the curved one where temperature allows it."""
    if len(conditions) < 2:
        raise InputError("the hierarchical model needs two or more conditions")
    if len({(each.consequences, *each.contexts) for each in conditions}) > 1:
        raise InputError(
            "the hierarchical model needs the same consequences and contexts throughout"
        )
    linear = {
        name: np.array(values, np.float64)
        for name, values in (_predictors(conditions) if given is None else given).items()
    }
    columns = [np.ones(len(conditions))]
    for name, values in linear.items():
        if values.shape != (len(conditions),) or not np.isfinite(values).all():
            raise InputError(f"the predictor {name!r} needs a finite number for each condition")
        if not _beyond(values, columns).any():
            raise InputError(f"the predictor {name!r} is constant, or follows from those before it")
        columns.append(values)
    bend = _beyond(linear["temperature"] ** 2, columns) if "temperature" in linear else np.zeros(1)
    return {"linear": linear} | ({"curved": linear | {CURVATURE: bend}} if bend.any() else {})


def alike(
    conditions: Sequence[Condition], given: Mapping[str, Sequence[float]] | None
) -> tuple[list[int], Mapping[str, Sequence[float]] | None]:
    """The conditions to pool, and their predictors: those with probabilities, if two have them."""
    exact = sum(each.exact for each in conditions) > 1
    kept = [index for index, each in enumerate(conditions) if each.exact == exact]
    if given is None or any(np.shape(each) != (len(conditions),) for each in given.values()):
        return kept, given
    return kept, {name: [values[index] for index in kept] for name, values in given.items()}


def in_one_fit(model: ChoiceModel, conditions: Sequence[Condition]) -> bool:
    return isinstance(model, SeuModel) and not any(c.exact or c.participants for c in conditions)


def fit_hierarchy(fits: Sequence[Fit], plan: Plan, cache: Cache) -> dict[str, Any]:
    """`fits` are one model's separate fits, whose readings carry over."""
    kept, given = alike([fit.model.used(fit.condition) for fit in fits], plan.design)
    fits = [fits[index] for index in kept]
    conditions = [fit.model.used(fit.condition) for fit in fits]
    model = fits[0].model.robust_form(conditions).as_robust()
    # σ and the departures make a funnel, which needs smaller steps from the start.
    sampler = replace(plan.sampler, accept=max(plan.sampler.accept, 0.92))
    problems, forms = {}, {}
    for label, predictors in designs(conditions, given).items():
        scaled = [(values - values.mean()) / values.std() for values in predictors.values()]
        pooling = Pooling(tuple(tuple(float(each[j]) for each in scaled) for j in range(len(fits))))
        file = None
        if isinstance(model, SeuModel) and in_one_fit(model, conditions):
            problems[label] = problem = SeuProblem(model, conditions, pooling)
            record = cache.record(
                "hierarchy",
                fit_key(problem, sampler),
                f"{model.name}: hierarchical, {label}",
                partial(_describe, problem, sampler, cache),
            )
            file = draws_file(problem, sampler) if cache.keeps else None
        else:
            record = _in_two_stages(fits, pooling, sampler.seed)
        forms[label] = _named(record, predictors, fits) | {"draws_file": file}
    held_out = []
    if plan.compare and len(problems) > 1:
        held_out = compare(problems, replace(plan, sampler=sampler), cache, model.name)
    return {"choice_model": model.name, "forms": forms, "comparison": held_out}


def _in_two_stages(fits: Sequence[Fit], pooling: Pooling, seed: int) -> dict[str, Any]:
    """Its diagnostics are those of the worst of the separate fits."""
    found, scales = {}, (pooling.effect_scale, pooling.spread_scale)
    for name in fits[0].robust.draws:
        if name in (*SENSITIVITIES, "kappa"):
            logs = np.log([fit.robust.draws[name] for fit in fits])
            draws = meta_regression(logs, np.array(pooling.design), *scales, seed)
            found[name] = {
                "effects": [_effect(each, pooling.effect_scale) for each in draws.effects.T],
                "sigma": trends.interval(draws.sigma),
                "conditions": [trends.interval(np.exp(each)) for each in draws.levels.T],
            }
    everything = [fit.robust.entry["diagnostics"] for fit in fits]
    worst = max(everything, key=lambda each: (not each["converged"], each["rhat"]))
    return {"parameters": found, "diagnostics": worst}


def _predictors(conditions: Sequence[Condition]) -> dict[str, list[float]]:
    """Temperature, and each level of a factor against its first."""
    found = {}
    known = [each.temperature for each in conditions if each.temperature is not None]
    if len(known) == len(conditions) and len(set(known)) > 1:
        found["temperature"] = known
    for factor in dict.fromkeys(name for each in conditions for name in each.factors):
        levels = [each.factors.get(factor) for each in conditions]
        for level in list(dict.fromkeys(levels))[1:]:
            found[f"{factor}: {level} vs {levels[0]}"] = [float(each == level) for each in levels]
    return found


def _beyond(values: Floats, columns: list[Floats]) -> Floats:
    """The part of `values` that the columns do not explain; zeros if that is only rounding."""
    basis = np.linalg.qr(np.column_stack(columns))[0]
    rest = values - basis @ (basis.T @ values)
    return np.asarray(rest * (np.abs(rest).max() > 1e-9 * np.abs(values).max()))


def _loadings(model: SeuModel, parameters: Sequence[str]) -> dict[str, Floats]:
    """Each log-sensitivity in terms of the two free parameters."""
    alpha, omega = np.array(model.link)
    every = {"alpha": alpha, "omega": omega, "kappa": omega - alpha}
    return every if len(parameters) > 1 else {name: every[name] for name in parameters}


def _describe(problem: SeuProblem, sampler: Sampler, cache: Cache) -> dict[str, Any]:
    posterior = cache.posterior(problem, sampler)
    pooling = problem.pooling
    assert pooling
    z = posterior.z.reshape(-1, problem.size)
    gamma = problem.block(z, "effects").reshape(len(z), -1, 2)[:, 1:] * pooling.effect_scale
    sigma = problem.block(z, "spread") * pooling.spread_scale
    found = {}
    for name, loading in _loadings(problem.model, posterior.parameters).items():
        prior_sd = pooling.effect_scale * float(np.linalg.norm(loading))
        found[name] = {
            "effects": [_effect(draws, prior_sd) for draws in (gamma @ loading).T],
            "sigma": trends.interval(np.linalg.norm(sigma * loading, axis=1)),
            "conditions": [
                trends.interval(d) for d in np.moveaxis(posterior.constrained_params[name], -1, 0)
            ],
        }
    return {"parameters": found, "diagnostics": posterior.diagnostics}


def _effect(draws: Floats, prior_sd: float) -> dict[str, float]:
    """The Bayes factor for an effect against none is Savage and Dickey's ratio of densities."""
    at_zero = float(stats.gaussian_kde(draws)(0.0)[0]) if draws.std() else 0.0
    prior = float(stats.norm.pdf(0, scale=prior_sd))
    return {
        **trends.interval(draws),
        "p_negative": float((draws < 0).mean()),
        "bayes_factor": prior / max(at_zero, prior / MOST_BAYES_FACTOR),
    }


def _named(
    record: dict[str, Any], predictors: dict[str, Floats], fits: Sequence[Fit]
) -> dict[str, Any]:
    """A stored record with its names, units and flags."""
    effects, spreads, levels = [], [], []
    for name, found in record["parameters"].items():
        marks = [flags(fit.readings[name], record["diagnostics"]) for fit in fits]
        every = {flag for each in (*marks, unlike(fits, name)) for flag in each}
        common = {"parameter": name, "flags": sorted(every)}
        for (predictor, values), effect in zip(predictors.items(), found["effects"], strict=True):
            units = {key: effect[key] / float(values.std()) for key in ("median", "q05", "q95")}
            effects.append({**common, "predictor": predictor, **effect, **units})
        spreads.append({**common, **found["sigma"]})
        levels += [
            {"parameter": name, "condition": fit.condition.name, **level, "flags": own}
            for fit, level, own in zip(fits, found["conditions"], marks, strict=True)
        ]
    diagnostics = record["diagnostics"]
    return {"effects": effects, "sigma": spreads, "conditions": levels, "diagnostics": diagnostics}
