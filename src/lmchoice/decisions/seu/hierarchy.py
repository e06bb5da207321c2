"""All conditions in one fit: log α = γ0 + Xγ + σz, and likewise log ω or log κ.

Each condition has its own β, position term and urn, and δ is shared. Predictors are centred and
scaled before fitting, so that γ's prior means the same in any units; effects are reported per
original unit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from lmchoice.decisions.data import Condition, Floats
from lmchoice.decisions.seu import trends
from lmchoice.decisions.seu.cache import Cache, draws_file
from lmchoice.decisions.seu.comparison import compare
from lmchoice.decisions.seu.encoding import Pooling, Problem
from lmchoice.decisions.seu.fits import Fit, flags
from lmchoice.decisions.seu.posterior import fit_key
from lmchoice.decisions.seu.presets import ChoiceModel
from lmchoice.decisions.seu.settings import Plan, Sampler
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


def fit_hierarchy(fits: Sequence[Fit], plan: Plan, cache: Cache) -> dict[str, Any]:
    """`fits` are one model's separate fits, whose readings carry over."""
    model = fits[0].model.as_robust()
    conditions = [model.used(fit.condition) for fit in fits]
    # σ and the departures make a funnel, which needs smaller steps from the start.
    sampler = replace(plan.sampler, accept=max(plan.sampler.accept, 0.92))
    problems, forms = {}, {}
    for label, predictors in designs(conditions, plan.design).items():
        scaled = [(values - values.mean()) / values.std() for values in predictors.values()]
        design = tuple(tuple(float(each[j]) for each in scaled) for j in range(len(fits)))
        problems[label] = problem = Problem(model, conditions, Pooling(design))
        record = cache.record(
            "hierarchy",
            fit_key(problem, sampler),
            f"{model.name}: hierarchical, {label}",
            partial(_describe, problem, sampler, cache),
        )
        forms[label] = _named(record, predictors, fits)
        forms[label]["draws_file"] = draws_file(problem, sampler) if cache.keeps else None
    held_out = []
    if plan.compare and len(problems) > 1:
        held_out = compare(problems, replace(plan, sampler=sampler), cache, model.name)
    return {"choice_model": model.name, "forms": forms, "comparison": held_out}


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


def _loadings(model: ChoiceModel, parameters: Sequence[str]) -> dict[str, Floats]:
    """Each log-sensitivity in terms of the two free parameters."""
    alpha, omega = np.array(model.link)
    every = {"alpha": alpha, "omega": omega, "kappa": omega - alpha}
    return every if len(parameters) > 1 else {name: every[name] for name in parameters}


def _describe(problem: Problem, sampler: Sampler, cache: Cache) -> dict[str, Any]:
    posterior = cache.posterior(problem, sampler)
    layout, pooling = posterior.replicas[0][0], problem.pooling
    assert pooling
    z = posterior.z.reshape(-1, layout.size)
    gamma = layout.block(z, "effects").reshape(len(z), -1, 2)[:, 1:] * pooling.effect_scale
    sigma = layout.block(z, "spread") * pooling.spread_scale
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
        marks = [flags(fit.reading(name), record["diagnostics"]) for fit in fits]
        common = {"parameter": name, "flags": sorted({flag for each in marks for flag in each})}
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
