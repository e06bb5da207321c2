"""A whole analysis: the fits of a plan, and its extras, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from lmchoice.decisions.data import MAX_CONDITIONS, Condition
from lmchoice.decisions.seu import across, keys, trends
from lmchoice.decisions.seu.cache import Cache, Progress
from lmchoice.decisions.seu.comparison import compare
from lmchoice.decisions.seu.encoding import Problem
from lmchoice.decisions.seu.fits import fit_condition, robust_form
from lmchoice.decisions.seu.hierarchy import designs, fit_hierarchy
from lmchoice.decisions.seu.presets import ChoiceModel
from lmchoice.decisions.seu.prior_predictive import maximiser_rates
from lmchoice.decisions.seu.sensitivity import vary
from lmchoice.decisions.seu.settings import Plan
from lmchoice.errors import InputError
from lmchoice.store.folder import RunFolder

MAX_FEATURE_LENGTH = 50
MAX_NUMBERS = 20_000_000  # in one fit's draws; retries and copies take that towards 2 GB


def analyse(
    conditions: Sequence[Condition],
    plan: Plan,
    folder: RunFolder | None = None,
    progress: Progress | None = None,
    draws: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Results that `json.dumps` accepts; docs/fit.md lists their keys.

    With a folder, each piece is stored as it finishes, and none is computed twice. Without one,
    `draws` receives those of each entry of "fits", under the keys that `fits.draws_keys` gives.
    """
    check_plan(conditions, plan)
    cache, models = Cache(folder, progress), plan.models
    holding = Cache(folder, progress, draws=draws)
    grid = [[fit_condition(m, each, plan.sampler, holding) for m in models] for each in conditions]
    by_model = list(zip(*grid, strict=True))
    return {
        "conditions": [overview(each) for each in conditions],
        "sampler": asdict(plan.sampler),
        "fits": [fit.entry() for row in grid for fit in row],
        "trends": [each for fits in by_model for each in across.slopes(fits)],
        "pairs": [each for fits in by_model for each in across.pairs(fits)],
        "contexts": [each for fits in by_model for each in across.contexts(fits)],
        "calibration": [
            _calibration(model, conditions[0], plan, cache) for model in models if plan.calibrate
        ],
        "hierarchical": [
            fit_hierarchy(fits, plan, cache)
            for fits in by_model
            if fits[0].model.name in plan.hierarchical
        ],
        "comparison": [
            {"condition": each.name, **table}
            for each in conditions
            if plan.compare
            for table in compare(_candidates(models, each), plan, cache, each.name)
        ],
        "sensitivity": [
            each
            for fits in by_model
            if plan.sensitivity
            for each in vary(fits, plan.sampler, cache)
        ],
        "notes": _notes(conditions),
    }


def check_plan(conditions: Sequence[Condition], plan: Plan) -> None:
    """Refuse now whatever would fail later. Placeholder responses will do."""
    if not 0 < len(conditions) <= MAX_CONDITIONS:
        raise InputError(f"give 1 to {MAX_CONDITIONS} conditions; got {len(conditions)}")
    name, count = Counter(each.name for each in conditions).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} conditions are named {name!r}")
    for each in conditions:
        _check_scale(each)
    for model in plan.models:
        used = [model.used(each) for each in conditions]
        if pooled := model.name in plan.hierarchical:
            designs(used, plan.design)
        menus = [sum(choices.menus for choices in c.contexts.values()) for c in used]
        held = (sum(menus) if pooled else max(menus)) * plan.compare
        if held * plan.sampler.chains * plan.sampler.draws > MAX_NUMBERS:
            raise InputError(f"{held:,} menus are too many to compare models on: use fewer draws")
        sizes = [(c.consequences - 1) * min(c.uncertain.pool.shape) for c in used if c.uncertain]
        unknowns = sum(sizes) if pooled else max(sizes, default=0)
        if unknowns * plan.sampler.chains * plan.sampler.draws > MAX_NUMBERS:
            raise InputError(
                f"{model.name} would have {unknowns:,} unknowns, too many to keep "
                f"{plan.sampler.chains * plan.sampler.draws:,} draws of: "
                "reduce the features, the conditions or the draws"
            )


def _check_scale(condition: Condition) -> None:
    """β is N(0, 1), so long features make beliefs certain, and a posterior of cliffs."""
    if condition.uncertain:
        length = np.linalg.norm(condition.uncertain.pool, axis=1).mean()
        if length > MAX_FEATURE_LENGTH:
            raise InputError(
                f"{condition.name}: the features have a mean length of {length:,.0f}, and the "
                f"limit is {MAX_FEATURE_LENGTH}. The priors suit a length near 1: centre and "
                "rescale them, by the same factor in every condition"
            )


def overview(condition: Condition) -> dict[str, Any]:
    """A condition's sizes."""
    return {
        "name": condition.name,
        "temperature": condition.temperature,
        "factors": dict(condition.factors),
        "consequences": condition.consequences,
        "contexts": {
            context: {
                "alternatives": len(choices.pool),
                "features": choices.pool.shape[1] if context == "uncertain" else None,
                "menus": choices.menus,
                "presentations": len(choices.shown),
                "choices": None if choices.exact else int(choices.responses.sum()),
                "order_known": choices.ordered,
            }
            for context, choices in condition.contexts.items()
        },
    }


def _calibration(model: ChoiceModel, design: Condition, plan: Plan, cache: Cache) -> dict[str, Any]:
    rows = cache.record(
        "calibration",
        [keys.model_fields(model), model.used(design).fingerprint, plan.sampler.seed],
        f"{model.name}: prior calibration",
        partial(maximiser_rates, model, design, plan.sampler.seed),
    )
    return {"choice_model": model.name, "condition": design.name, "grid": rows}


def _candidates(models: Sequence[ChoiceModel], condition: Condition) -> dict[str, Problem]:
    """Every robust form, and one published form to show what the robust terms are worth."""
    forms = [robust_form(model, condition) for model in models]
    fullest = max(models, key=lambda model: model.risky is not None)
    return {
        f"{form.name} {'robust' if form.robust else 'published'}": Problem(
            form, [form.used(condition)]
        )
        for form in (*forms, fullest)
    }


def _notes(conditions: Sequence[Condition]) -> list[str]:
    notes = []
    everything = [choices for each in conditions for choices in each.contexts.values()]
    if not all(choices.ordered for choices in everything):
        notes.append(
            "Where the display order is not known, the robust form allows for repeated menus "
            "but has no position term."
        )
    if any(choices.exact for choices in everything):
        notes.append(
            "Probabilities have no sample size. Their intervals are as wide as one sampled "
            "choice for each presentation would make them."
        )
    for group in trends.series(conditions):
        members = [conditions[index] for index in group]
        if len({each.temperature for each in members}) > 1 and not trends.temperatures_of(members):
            notes.append(
                f"No trend is given for the series of {members[0].name}: its temperatures are not "
                "all known and different. Tell such conditions apart by model or prompt."
            )
    return notes
