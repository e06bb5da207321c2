"""A whole analysis: the fits of a plan, and its extras, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import MAX_CONDITIONS, Condition
from lmchoice.decisions.fitting import across, trends
from lmchoice.decisions.fitting.cache import Cache, Progress
from lmchoice.decisions.fitting.comparison import compare
from lmchoice.decisions.fitting.fits import fit_condition
from lmchoice.decisions.fitting.hierarchy import alike, designs, fit_hierarchy, in_one_fit
from lmchoice.decisions.fitting.problem import Problem
from lmchoice.decisions.fitting.settings import MAX_NUMBERS, Plan
from lmchoice.decisions.seu.presets import SeuModel
from lmchoice.decisions.seu.prior_predictive import maximiser_rates
from lmchoice.decisions.seu.sensitivity import vary
from lmchoice.errors import InputError, keyword
from lmchoice.store.folder import RunFolder

MAX_COMPARED = 25_000  # menus; each keeps 400 draws or more
MAX_VALUES = 2_000_000  # participants × alternatives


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
            _calibration(model, conditions[0], plan, cache)
            for model in models
            if plan.calibrate and isinstance(model, SeuModel)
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
            if plan.sensitivity and isinstance(fits[0].model, SeuModel)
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
    if plan.sensitivity and not any(isinstance(model, SeuModel) for model in plan.models):
        raise InputError(
            f"{keyword('sensitivity')} varies the priors of the SEU models. A model in PyMC has "
            "its priors in its file: fit a copy of it with others"
        )
    names = {model.name for model in plan.models}
    if plan.compare and "logit" in names and len(names) > 1 and any(c.risky for c in conditions):
        raise InputError(
            "logit takes lotteries as named items: compare the other models without it"
        )
    for model in plan.models:
        _check_sizes(model, [model.used(each) for each in conditions], plan)


def _check_sizes(model: ChoiceModel, used: Sequence[Condition], plan: Plan) -> None:
    if model.name in plan.hierarchical:
        kept, given = alike(used, plan.design)
        designs([used[index] for index in kept], given)
    largest = sum if model.name in plan.hierarchical and in_one_fit(model, used) else max
    menus = largest(sum(choices.clusters for choices in c.contexts.values()) for c in used)
    if plan.compare and menus > MAX_COMPARED:
        raise InputError(f"models are compared on up to {MAX_COMPARED:,} menus, not {menus:,}")
    unknowns = largest(model.unknowns(c) + _zeros(c) for c in used)
    if unknowns * plan.sampler.chains * plan.sampler.draws > MAX_NUMBERS:
        raise InputError(
            f"{model.name} would have {unknowns:,} unknowns, too many to keep "
            f"{plan.sampler.chains * plan.sampler.draws:,} draws of: reduce the draws, or the "
            "features, participants, conditions or probabilities of zero"
        )
    for c in used:
        if len(c.participants) * max(len(each.pool) for each in c.contexts.values()) > MAX_VALUES:
            raise InputError(f"{c.name}: the limit is {MAX_VALUES:,} participants × alternatives")


def _zeros(condition: Condition) -> int:
    exact = (each for each in condition.contexts.values() if each.exact)
    return sum(int(((each.responses == 0) & (each.shown >= 0)).sum()) for each in exact)


def overview(condition: Condition) -> dict[str, Any]:
    """A condition's sizes."""
    return {
        "name": condition.name,
        "temperature": condition.temperature,
        "factors": dict(condition.factors),
        "consequences": condition.consequences,
        "participants": len(condition.participants),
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


def _calibration(model: SeuModel, design: Condition, plan: Plan, cache: Cache) -> dict[str, Any]:
    rows = cache.record(
        "calibration",
        [model.key_fields(), model.used(design).fingerprint, plan.sampler.seed],
        f"{model.name}: prior calibration",
        partial(maximiser_rates, model, design, plan.sampler.seed),
    )
    return {"choice_model": model.name, "condition": design.name, "grid": rows}


def _candidates(models: Sequence[ChoiceModel], condition: Condition) -> dict[str, Problem]:
    """Every robust form, and one published form to show what the robust terms are worth."""
    forms = [model.robust_form([condition]) for model in models]
    fullest = max(models, key=lambda model: len(model.used(condition).contexts))
    labelled = {
        f"{form.name} {'robust' if form.robust else 'published'}": form
        for form in (*forms, fullest.plain_form(condition))
    }
    return {label: form.problem([form.used(condition)]) for label, form in labelled.items()}


def _notes(conditions: Sequence[Condition]) -> list[str]:
    notes = []
    everything = [choices for each in conditions for choices in each.contexts.values()]
    if not all(choices.ordered for choices in everything):
        notes.append(
            "Where the display order is not known, the robust form allows for repeated menus "
            "but has no position term."
        )
    if len({choices.exact for choices in everything}) > 1:
        notes.append(
            "Some responses are probabilities, and some are choices, as greedy decoding gives. "
            "From probabilities, a sensitivity is the slope of the log-odds. From choices it is "
            "that of their rates, which residuals make smaller. No trend joins the two."
        )
    if any(map(_zeros, conditions)):
        notes.append(
            "A probability of zero is taken to lie somewhere below the least that is shown, as "
            "after top-p or rounding. Models are compared on the menus that have none."
        )
    for group in trends.series(conditions):
        members = [conditions[index] for index in group]
        if len({each.temperature for each in members}) > 1 and not trends.temperatures_of(members):
            notes.append(
                f"No trend is given for the series of {members[0].name}: its temperatures are not "
                "all known and different. Tell such conditions apart by model or prompt."
            )
    return notes
