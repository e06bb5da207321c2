"""Model comparison by held-out menus.

Leaving out one row would leak its repeats, so the unit is a menu with all its presentations.
Importance sampling (PSIS) stands in for a refit where it can be trusted. The menus where it cannot,
for any candidate, are dealt into folds that every candidate is refitted without.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from lmchoice.decisions.data import Context
from lmchoice.decisions.seu.cache import Cache
from lmchoice.decisions.seu.encoding import Problem
from lmchoice.decisions.seu.forward import menu_log_likelihood
from lmchoice.decisions.seu.posterior import fit_key, replicas, sample
from lmchoice.decisions.seu.settings import Plan, Sampler
from lmchoice.decisions.seu.wording import NOT_CONVERGED

Menu = tuple[int, Context, int]  # the condition, the context, and the menu within them


def compare(
    candidates: Mapping[str, Problem], plan: Plan, cache: Cache, name: str
) -> list[dict[str, Any]]:
    """One table for the contexts of each candidate, with all the candidates that cover them."""
    scores: dict[str, dict[Menu, float]] = {}
    sound, failing = {}, set()
    for label, problem in candidates.items():
        key, doing = fit_key(problem, plan.sampler), f"{name}: {label}, leaving menus out"
        record = cache.record("psis", key, doing, partial(_psis, problem, plan.sampler, cache))
        menus = menus_of(problem)
        scores[label], sound[label] = dict(zip(menus, record["elpd"], strict=True)), record["sound"]
        failing |= {menus[index] for index in record["failing"]}

    folds = [sorted(failing)[start :: plan.folds] for start in range(min(plan.folds, len(failing)))]
    for label, problem in candidates.items():
        for number, fold in enumerate(folds, 1):
            if held := [menu for menu in fold if menu in scores[label]]:
                record = cache.record(
                    "refit",
                    [fit_key(problem, plan.sampler), held],
                    f"{name}: {label}, refit {number} of {len(folds)}",
                    partial(_refit, problem, held, plan.sampler),
                )
                scores[label] |= zip(held, record["elpd"], strict=True)
                sound[label] &= record["sound"]

    scopes = {frozenset(each) for each in scores.values()}
    tables = [_table(scores, sound, scope, failing) for scope in sorted(scopes, key=len)[::-1]]
    return [table for table in tables if len(table["models"]) > 1]


def menus_of(problem: Problem) -> list[Menu]:
    """In the order of `menu_log_likelihood`."""
    return [
        (index, context, menu)
        for index, condition in enumerate(problem.conditions)
        for context, choices in condition.contexts.items()
        for menu in range(choices.menus)
    ]


def _psis(problem: Problem, sampler: Sampler, cache: Cache) -> dict[str, Any]:
    """With exact probabilities, the first set of drawn choices is scored."""
    from lmchoice.decisions.seu.nuts import leave_out_weights

    posterior = cache.posterior(problem, sampler)
    logs = menu_log_likelihood(*posterior.replicas[0])
    weights, shape = leave_out_weights(logs)
    settled = np.ptp(logs, axis=1) < 0.01  # so sure that the weights have no tail to fit
    trusted = settled | (shape <= min(0.7, 1 - 1 / np.log10(logs.shape[1])))
    elpd = np.where(trusted & ~settled, logsumexp(weights + logs, axis=1), logs.mean(axis=1))
    return {
        "elpd": elpd.tolist(),
        "failing": np.flatnonzero(~trusted).tolist(),
        "sound": posterior.diagnostics["converged"],
    }


def _refit(problem: Problem, held: list[Menu], sampler: Sampler) -> dict[str, Any]:
    whole = replicas(problem, sampler.seed)[0]
    remaining = [
        condition.with_choices(
            {
                context: choices.only(
                    ~np.isin(choices.menu, [m for i, c, m in held if (i, c) == (index, context)])
                )
                for context, choices in condition.contexts.items()
            }
        )
        for index, condition in enumerate(whole.conditions)
    ]
    posterior = sample(replace(whole, conditions=remaining), sampler.for_refits())
    rows = {menu: row for row, menu in enumerate(menus_of(whole))}
    logs = menu_log_likelihood(whole, posterior.z)[[rows[menu] for menu in held]]
    elpd = logsumexp(logs, axis=1) - np.log(logs.shape[1])
    return {"elpd": elpd.tolist(), "sound": posterior.diagnostics["converged"]}


def _table(
    scores: Mapping[str, Mapping[Menu, float]],
    sound: Mapping[str, bool],
    scope: frozenset[Menu],
    refitted: set[Menu],
) -> dict[str, Any]:
    """Best first. A difference's standard error is that of the paired differences."""
    menus = sorted(scope)
    columns = {
        label: np.array([each[menu] for menu in menus])
        for label, each in scores.items()
        if scope <= each.keys()
    }
    ranked = sorted(columns, key=lambda label: -columns[label].sum())
    return {
        "contexts": sorted({context for _, context, _ in menus}, reverse=True),
        "menus": len(menus),
        "refitted_menus": len(refitted & scope),
        "models": [
            {
                "model": label,
                "elpd": float(columns[label].sum()),
                "se": float(columns[label].std() * np.sqrt(len(menus))),
                "difference": float((gap := columns[label] - columns[ranked[0]]).sum()),
                "difference_se": float(gap.std() * np.sqrt(len(menus))),
                "flags": [] if sound[label] else [NOT_CONVERGED],
            }
            for label in ranked
        ],
    }
