"""How far the robust results move under other priors, and other scales of the features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from lmchoice.decisions.data import Condition
from lmchoice.decisions.fitting import across
from lmchoice.decisions.fitting.cache import Cache
from lmchoice.decisions.fitting.fits import Fit, as_form, described
from lmchoice.decisions.fitting.settings import Sampler
from lmchoice.decisions.seu.presets import LogNormal, SeuModel

AS_FITTED = "as fitted"


def vary(fits: Sequence[Fit], sampler: Sampler, cache: Cache) -> list[dict[str, Any]]:
    """One entry for each variation of one model's fits, beginning with the fits themselves."""
    found = [_entry(AS_FITTED, fits)]
    brief = replace(sampler.for_refits(), draws=max(20, sampler.chains * sampler.draws // 4))
    # Wider priors on either side. κ's stays centred, since no direction is the default.
    variations = [("lower, wider priors", -0.5, 1.0), ("higher, wider priors", 1.0, 1.0)]
    if any(fit.condition.uncertain for fit in fits):
        variations += [("features halved", 0.0, 0.5), ("features doubled", 0.0, 2.0)]
    for label, shift, scale in variations:
        refits = []
        for fit in fits:
            condition = _rescaled(fit.condition, scale)
            model = _shifted(cast(SeuModel, fit.model).robust_form([condition]), shift)
            record = described(model, condition, brief, cache, label)
            form = as_form(record, fit.readings, condition)
            refits.append(replace(fit, published=form, robust=form))
        found.append(_entry(label, refits))
    return found


def _shifted(model: SeuModel, shift: float) -> SeuModel:
    priors = {
        name: LogNormal(mu, sigma * 2)
        if name == "kappa"
        else LogNormal(mu + shift, sigma * (4 / 3))
        for name, (mu, sigma) in model.priors.items()
    }
    return replace(model, priors=priors) if shift else model


def _rescaled(condition: Condition, scale: float) -> Condition:
    if not (choices := condition.uncertain):
        return condition
    return replace(condition, uncertain=replace(choices, pool=choices.pool * scale))


def _entry(label: str, fits: Sequence[Fit]) -> dict[str, Any]:
    def robust_only(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [{k: v for k, v in (e | e["robust"]).items() if k != "robust"} for e in entries]

    return {
        "choice_model": fits[0].model.name,
        "variation": label,
        "priors": fits[0].robust.entry["priors"],
        "fits": [
            {"condition": fit.condition.name, "parameters": fit.robust.entry["parameters"]}
            for fit in fits
        ],
        "trends": robust_only(across.slopes(fits)),
        "contexts": robust_only(across.contexts(fits)),
    }
