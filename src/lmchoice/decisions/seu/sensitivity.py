"""How far the robust results move under other priors, and other scales of the features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lmchoice.decisions.data import Condition
from lmchoice.decisions.seu import across
from lmchoice.decisions.seu.cache import Cache
from lmchoice.decisions.seu.fits import Fit, as_form, described, robust_form
from lmchoice.decisions.seu.presets import ChoiceModel
from lmchoice.decisions.seu.settings import Sampler

AS_FITTED = "as fitted"


def vary(fits: Sequence[Fit], sampler: Sampler, cache: Cache) -> list[dict[str, Any]]:
    """One entry for each variation of one model's fits, beginning with the fits themselves."""
    found = [_entry(AS_FITTED, fits)]
    brief = replace(sampler.for_refits(), draws=max(20, sampler.chains * sampler.draws // 4))
    for label, model, scale in _variations(fits):
        refits = []
        for fit in fits:
            condition = _rescaled(fit.condition, scale)
            record = described(robust_form(model, condition), condition, brief, cache, label)
            form = as_form(record, fit.readings)
            refits.append(replace(fit, model=model, published=form, robust=form))
        found.append(_entry(label, refits))
    return found


def _variations(fits: Sequence[Fit]) -> Iterator[tuple[str, ChoiceModel, float]]:
    """Wider priors on either side. κ's stays centred, since no direction is the default."""
    model = fits[0].model
    for label, shift in ("lower, wider priors", -0.5), ("higher, wider priors", 1.0):
        priors = {
            name: (mu + shift * (name != "kappa"), sigma * (2 if name == "kappa" else 4 / 3))
            for name, (mu, sigma) in model.priors.items()
        }
        yield label, model.with_priors(priors), 1.0
    if any(fit.condition.uncertain for fit in fits):
        yield "features halved", model, 0.5
        yield "features doubled", model, 2.0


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
        "priors": {name: prior._asdict() for name, prior in fits[0].model.priors.items()},
        "fits": [
            {"condition": fit.condition.name, "parameters": fit.robust.entry["parameters"]}
            for fit in fits
        ],
        "trends": robust_only(across.slopes(fits)),
        "contexts": robust_only(across.contexts(fits)),
    }
