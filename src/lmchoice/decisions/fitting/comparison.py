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

from lmchoice.decisions.data import Context, Floats
from lmchoice.decisions.fitting import forward
from lmchoice.decisions.fitting.cache import Cache
from lmchoice.decisions.fitting.posterior import fit_key, sample
from lmchoice.decisions.fitting.problem import Problem
from lmchoice.decisions.fitting.settings import MAX_NUMBERS, Plan, Sampler
from lmchoice.decisions.fitting.wording import NOT_CONVERGED

Menu = tuple[int, Context, int]  # the condition, the context, and the cluster within them
Scores = dict[Menu, tuple[float, float]]  # the log-probability, and the squared error

_SCORES = 2  # raise it when the records below hold something else
_MENU_DRAWS = MAX_NUMBERS // 2


def compare(
    candidates: Mapping[str, Problem], plan: Plan, cache: Cache, name: str
) -> list[dict[str, Any]]:
    """One table for the contexts of each candidate, with all the candidates that cover them."""
    scores: dict[str, Scores] = {}
    sound, failing = {}, set()
    for label, problem in candidates.items():
        key, doing = fit_key(problem, plan.sampler), f"{name}: {label}, leaving menus out"
        make = partial(_psis, problem, plan.sampler, cache)
        record, menus = cache.record("psis", [key, _SCORES], doing, make), _menus_of(problem)
        own = {menu: i for i, menu in enumerate(menus) if menu}
        scores[label] = {menu: record["scores"][i] for menu, i in own.items()}
        sound[label] = record["sound"]
        failing |= {menu for i in record["failing"] if (menu := menus[i])}

    folds = [sorted(failing)[start :: plan.folds] for start in range(min(plan.folds, len(failing)))]
    for label, problem in candidates.items():
        for number, fold in enumerate(folds, 1):
            if held := [menu for menu in fold if menu in scores[label]]:
                record = cache.record(
                    "refit",
                    [fit_key(problem, plan.sampler), held, _SCORES],
                    f"{name}: {label}, refit {number} of {len(folds)}",
                    partial(_refit, problem, held, plan.sampler),
                )
                scores[label] |= zip(held, record["scores"], strict=True)
                sound[label] &= record["sound"]

    scopes = {frozenset(each) for each in scores.values() if each}
    tables = [_table(scores, sound, scope, failing) for scope in sorted(scopes, key=len)[::-1]]
    return [table for table in tables if len(table["models"]) > 1]


def _menus_of(problem: Problem) -> list[Menu | None]:
    """In the order of `menu_log_likelihood`. One with a probability of zero has no density."""
    return [
        None if lost else (each.condition, each.context, menu)
        for each in problem.displays
        for menu, lost in enumerate(np.bincount(each.menu, each.zeros.any(axis=1)).tolist())
    ]


def _squared_errors(problem: Problem, z: Floats, log_weights: Floats) -> Floats:
    """(menus,) between the observed shares and the mean prediction under each menu's weights."""
    menu, start = problem.display_clusters, 0
    predicted = np.zeros(problem.responses.observed.shape)
    for batch in forward.batches(problem, z):
        weights = np.exp(log_weights[menu, start : start + len(batch.z)])
        predicted += np.einsum("gd,dgw->gw", weights, batch.probs)
        start += len(batch.z)
    errors = []
    for each in problem.displays:  # by presentation, so that merging displays changes nothing
        choices, own = each.choices, predicted[each.span][each.display]
        place = (choices.shown[:, :, None] == each.shown[each.display][:, None]).argmax(axis=2)
        shares = choices.responses / choices.responses.sum(axis=1, keepdims=True)
        squares = (np.take_along_axis(own, place, 1) - shares) ** 2
        means = squares.mean(axis=1, where=choices.shown >= 0)
        errors.append(np.bincount(choices.cluster, means) / np.bincount(choices.cluster))
    return np.concatenate(errors)


def _psis(problem: Problem, sampler: Sampler, cache: Cache) -> dict[str, Any]:
    from lmchoice.decisions.fitting.nuts import leave_out_weights

    posterior = cache.posterior(problem, sampler)
    z = forward.thinned(posterior.z, _MENU_DRAWS // len(_menus_of(problem)))
    logs = forward.menu_log_likelihood(problem, z)
    weights, shape = leave_out_weights(logs)
    settled = np.ptp(logs, axis=1) < 0.01  # so sure that the weights have no tail to fit
    trusted = settled | (shape <= min(0.7, 1 - 1 / np.log10(logs.shape[1])))
    weights[settled | ~trusted] = -np.log(len(z))
    scores = [logsumexp(weights + logs, axis=1), _squared_errors(problem, z, weights)]
    return {
        "scores": np.column_stack(scores).tolist(),
        "failing": np.flatnonzero(~trusted).tolist(),
        "sound": posterior.diagnostics["converged"],
    }


def _refit(problem: Problem, held: list[Menu], sampler: Sampler) -> dict[str, Any]:
    rows = {menu: row for row, menu in enumerate(_menus_of(problem))}
    wanted = [rows[menu] for menu in held]
    posterior = sample(replace(problem, held_out=tuple(wanted)), sampler.for_refits())
    z = forward.thinned(posterior.z, _MENU_DRAWS // len(rows))
    logs = forward.menu_log_likelihood(problem, z)
    equal = np.broadcast_to(-np.log(len(z)), logs.shape)
    scores = [logsumexp(equal + logs, axis=1), _squared_errors(problem, z, equal)]
    sound = posterior.diagnostics["converged"]
    return {"scores": np.column_stack(scores)[wanted].tolist(), "sound": sound}


def _table(
    scores: Mapping[str, Scores],
    sound: Mapping[str, bool],
    scope: frozenset[Menu],
    refitted: set[Menu],
) -> dict[str, Any]:
    """Best first. A difference's standard error is that of the paired differences."""
    menus = sorted(scope)
    both = {
        label: np.array([each[menu] for menu in menus]).T
        for label, each in scores.items()
        if scope <= each.keys()
    }
    columns = {label: each[0] for label, each in both.items()}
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
                "squared_error": float(both[label][1].mean()),
                "flags": [] if sound[label] else [NOT_CONVERGED],
            }
            for label in ranked
        ],
    }
