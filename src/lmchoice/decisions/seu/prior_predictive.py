"""What a prior implies: how often its choosers would pick the best of a menu."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from lmchoice.decisions.data import Condition, Floats
from lmchoice.decisions.fitting.forward import Batch, batches
from lmchoice.decisions.fitting.predictive import TIE
from lmchoice.decisions.fitting.simulation import with_one_choice
from lmchoice.decisions.responses.encoding import Displays
from lmchoice.decisions.seu.presets import LogNormal, SeuModel

Grid = Mapping[str, Sequence[tuple[float, float]]]

_SENSITIVITIES = [(0, 1), (1, 1), (2, 1), (2.5, 1), (3, 0.75), (3.5, 0.75), (4, 0.5), (5, 0.5)]
GRID: Grid = {
    "alpha": _SENSITIVITIES,
    "omega": _SENSITIVITIES,
    "kappa": [(-0.5, 0.5), (0, 0.25), (0, 0.5), (0, 1), (0.5, 0.5)],
}
DRAWS = 400
_MOST_PRESENTATIONS = 1000  # a rate needs no more; the rest are left out evenly


def maximiser_rates(
    model: SeuModel, design: Condition, seed: int = 0, grid: Grid = GRID, draws: int = DRAWS
) -> list[dict[str, Any]]:
    """The SEU-maximiser rate on a design's menus, for each prior of the grid and the model's own.

    All priors share their random numbers, so that differences between them are precise.
    """
    names = list(model.priors)
    axes = [sorted({model.priors[n], *(LogNormal(*each) for each in grid[n])}) for n in names]
    problem = model.problem([_one_choice_each(model.used(design))])
    z = np.random.default_rng(seed).standard_normal((draws, problem.size))
    weights = {each.context: each.counts.sum() for each in problem.displays}
    known: dict[tuple[str, bytes], Floats] = {}
    rows = []
    for priors in product(*axes):
        varied = model.with_priors(dict(zip(names, priors, strict=True))).problem(
            problem.conditions
        )
        rates: dict[str, Floats] = {}
        for each in problem.displays:
            # A context's rate depends on its own sensitivity's prior alone.
            key = each.context, varied.prior[each.slot].tobytes()
            if key not in known:
                rng = np.random.default_rng([seed, each.slot])
                known[key] = np.concatenate([_rate(b, each, rng) for b in batches(varied, z)])
            rates[each.context] = known[key]
        combined = np.average(list(rates.values()), axis=0, weights=list(weights.values()))
        named = {**rates, "combined": combined} if len(rates) > 1 else rates
        rows.append(
            {
                "priors": {name: p._asdict() for name, p in zip(names, priors, strict=True)},
                "in_use": priors == tuple(model.priors.values()),
                "rates": {context: _summary(values) for context, values in named.items()},
            }
        )
    return rows


def _one_choice_each(design: Condition) -> Condition:
    contexts = {}
    for context, choices in design.contexts.items():
        count = len(choices.shown)
        kept = choices.only(np.arange(count) % -(-count // _MOST_PRESENTATIONS) == 0)
        contexts[context] = replace(with_one_choice(kept), participant=None)
    return replace(design.with_choices(contexts), participants=())


def _rate(batch: Batch, each: Displays, rng: np.random.Generator) -> Floats:
    """(draws,) the share of simulated choices that have their menu's highest expected utility."""
    values = batch.logits[:, each.span]
    best = values >= values.max(axis=-1, keepdims=True) - TIE
    chance = np.minimum((batch.probs[:, each.span] * best).sum(axis=-1), 1)
    shown = each.counts.sum(axis=1).astype(np.int64)
    return np.asarray(rng.binomial(shown, chance).sum(axis=1) / shown.sum())


def _summary(rates: Floats) -> dict[str, float]:
    q05, q95 = np.quantile(rates, [0.05, 0.95]).tolist()
    return {"mean": float(rates.mean()), "sd": float(rates.std()), "q05": q05, "q95": q95}
