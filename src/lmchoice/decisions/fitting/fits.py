"""One model fitted to one condition, in its published and its robust form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import Condition, Floats
from lmchoice.decisions.fitting.cache import Cache, draws_file
from lmchoice.decisions.fitting.description import describe
from lmchoice.decisions.fitting.identifiability import Evidence, read_context, read_parameter
from lmchoice.decisions.fitting.posterior import fit_key
from lmchoice.decisions.fitting.settings import Sampler
from lmchoice.decisions.fitting.wording import (
    ESTIMATE,
    NOT_CONVERGED,
    NOT_MEASURED,
    symbol,
)
from lmchoice.decisions.seu.presets import LogNormal, SeuModel, scale_is_free

_DESCRIPTION = 2  # raise it when `describe` gives something else; the draws are not made again
_STRONG_PULL = 0.25  # of the prior on a log-sensitivity
_FOR_READINGS = ("positive", "prior_mass")
_KEPT = (
    *("diagnostics", "delta", "position", "repeats", "residuals", "variance", "spread"),
    *("participants", "values", "densities", "priors", "draws_file"),
)


@dataclass(frozen=True)
class FittedForm:
    """The parameters' draws under one form of a model, and its entry in the results."""

    draws: dict[str, Floats]
    entry: dict[str, Any]

    def flags(self, parameter: str) -> list[str]:
        return list(self.entry["parameters"][parameter]["flags"])


@dataclass(frozen=True)
class Fit:
    condition: Condition
    model: ChoiceModel
    published: FittedForm
    robust: FittedForm
    readings: dict[str, str]  # by parameter
    notes: list[str]

    @property
    def exact(self) -> bool:
        return self.model.used(self.condition).exact

    def entry(self) -> dict[str, Any]:
        return {
            "condition": self.condition.name,
            "temperature": self.condition.temperature,
            "factors": dict(self.condition.factors),
            "choice_model": self.model.name,
            "responses": "probabilities" if self.exact else "choices",
            **self.published.entry,
            "robust": self.robust.entry,
            "notes": self.notes,
        }


def fit_condition(model: ChoiceModel, condition: Condition, sampler: Sampler, cache: Cache) -> Fit:
    first, second = model.plain_form(condition), model.robust_form([condition])
    published = described(first, condition, sampler, cache)
    robust = published if first == second else described(second, condition, sampler, cache)
    readings, found = _readings(model, model.used(condition), published, robust)
    forms = as_form(published, readings, condition), as_form(robust, readings, condition)
    forms[0].entry["ppc"] = published["ppc"]

    notes = [*condition.notes, *found]
    labels = ["fit"] if first == second else ["published form", "robust form"]
    for label, form in zip(labels, forms, strict=False):
        if problems := form.entry["diagnostics"]["problems"]:
            notes.append(
                f"The {label} of {model.name} has not converged ({', '.join(problems)}). "
                "Do not rely on its numbers."
            )
    for name, prior in second.stated_priors.items():
        if readings.get(name) == ESTIMATE:
            opened = isinstance(second, SeuModel) and name in second.open
            notes += _prior_notes(name, robust["parameters"][name], LogNormal(**prior), opened)
    return Fit(condition, model, *forms, readings, notes)


def draws_keys(model: ChoiceModel, condition: Condition, sampler: Sampler) -> list[str]:
    """The keys of the published form's fit, and of the robust form's."""
    forms = model.plain_form(condition), model.robust_form([condition])
    return [fit_key(form.problem([form.used(condition)]), sampler) for form in forms]


def described(
    model: ChoiceModel, condition: Condition, sampler: Sampler, cache: Cache, why: str = ""
) -> dict[str, Any]:
    """A fit's stored record. It does not name the condition, so that renaming costs nothing."""
    problem = model.problem([model.used(condition)])
    form = "robust" if model.robust else "published"
    record: dict[str, Any] = cache.record(
        "description",
        [fit_key(problem, sampler), _DESCRIPTION],
        f"{condition.name}: {model.name}, {why or form}",
        lambda: describe(cache.posterior(problem, sampler)),
    )
    file = draws_file(problem, sampler) if cache.keeps else None
    return record | {"priors": dict(model.stated_priors), "draws_file": file}


def as_form(record: dict[str, Any], readings: dict[str, str], condition: Condition) -> FittedForm:
    diagnostics = record["diagnostics"]
    parameters = {
        name: {
            **{key: value for key, value in each.items() if key not in _FOR_READINGS},
            "reading": readings[name],
            "flags": flags(readings[name], diagnostics),
        }
        for name, each in record["parameters"].items()
    }
    entry = {
        "divergences": diagnostics["divergences"],
        "converged": diagnostics["converged"],
        "parameters": parameters,
        **{key: record[key] for key in _KEPT},
    }
    if entry["participants"]:
        entry["participants"] = {"names": list(condition.participants), **entry["participants"]}
    return FittedForm({name: np.array(draws) for name, draws in record["draws"].items()}, entry)


def flags(reading: str, diagnostics: dict[str, Any]) -> list[str]:
    """What must stand beside a number wherever it is shown."""
    return [reading] * (reading != ESTIMATE) + [NOT_CONVERGED] * (not diagnostics["converged"])


def _readings(
    model: ChoiceModel, used: Condition, published: dict[str, Any], robust: dict[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """Each parameter's reading, and the notes that explain them."""
    beliefs = used.uncertain if isinstance(model, SeuModel) else None
    contexts = {
        context: read_context(
            choices,
            context,
            Evidence(*robust["evidence"][context]),
            published["flawless"][context],
            beliefs=choices is beliefs,
        )
        for context, choices in used.contexts.items()
    }
    notes = [each.note for each in contexts.values() if each.note]
    free = bool(beliefs and len(model.contexts_of("alpha")) == 1 and scale_is_free(used))
    only_prior = bool(free and beliefs and beliefs.exact)
    readings = {}
    for name, found in robust["parameters"].items():
        kinds = [each.kind for c, each in contexts.items() if c in model.contexts_of(name)]
        readings[name] = read_parameter(
            name, found, kinds, beliefs=bool(beliefs), free_scale=only_prior
        )
        if readings[name] == NOT_MEASURED and set(kinds) == {ESTIMATE} and "[" not in name:
            notes.append(f"These menus hold no information on {symbol(name)}.")
    if prices := [name for name in readings if name.startswith("willingness_to_pay[")]:
        notes += _price_notes(prices, robust["parameters"], readings)
    if free and contexts["uncertain"].kind == ESTIMATE:
        notes.append(
            "With so many features for so few items, a larger α with smaller weights fits equally "
            "well, so only the prior on the weights fixes α. The responses fix the spread of the "
            "items' logits."
        )
    return readings, notes


def _price_notes(worths: list[str], found: dict[str, Any], readings: dict[str, str]) -> list[str]:
    """A ratio to a part-worth that may be zero has no meaning. The price is the one with none."""
    others = {name.replace("willingness_to_pay", "part_worth", 1) for name in worths}
    prices = [name for name in found if name.startswith("part_worth[") and name not in others]
    if all(found[name]["q95"] < 0 for name in prices):
        return []
    readings |= dict.fromkeys(worths, NOT_MEASURED)
    return ["A higher price is not clearly disliked, so willingness to pay is not measured."]


def _prior_notes(name: str, found: dict[str, float], prior: LogNormal, opened: bool) -> list[str]:
    """The pull is what dividing a normal posterior by the prior would undo."""
    contraction, offset = found["contraction"], np.log(found["median"]) - prior.mu
    if opened and offset < -prior.sigma:
        return []
    if contraction < 0.5:
        return [f"The choices remove less than half of the prior's variance in log {symbol(name)}."]
    if abs(pull := offset * (1 - contraction) / contraction) < _STRONG_PULL:
        return []
    return [
        f"The prior {prior} holds {symbol(name)} {'down' if pull > 0 else 'up'}, by a factor of "
        f"roughly {np.exp(abs(pull)):.1f}."
    ]
