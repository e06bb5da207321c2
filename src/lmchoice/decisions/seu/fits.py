"""One model fitted to one condition, in its published and its robust form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmchoice.decisions.data import Condition, Floats
from lmchoice.decisions.seu import identifiability, predictive, trends
from lmchoice.decisions.seu.cache import Cache, draws_file
from lmchoice.decisions.seu.encoding import Displays, Problem
from lmchoice.decisions.seu.posterior import Posterior, fit_key
from lmchoice.decisions.seu.presets import ChoiceModel, LogNormal
from lmchoice.decisions.seu.settings import Sampler
from lmchoice.decisions.seu.wording import ESTIMATE, NOT_CONVERGED, SYMBOLS

_STRONG_PULL = 0.25  # of the prior on a log-sensitivity


@dataclass(frozen=True)
class FittedForm:
    """The sensitivities' draws under one form of a model, and its entry in the results."""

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
    kinds: dict[str, str]  # of each context's reading
    notes: list[str]

    def entry(self) -> dict[str, Any]:
        return {
            "condition": self.condition.name,
            "temperature": self.condition.temperature,
            "factors": dict(self.condition.factors),
            "choice_model": self.model.name,
            "priors": {name: prior._asdict() for name, prior in self.model.priors.items()},
            **self.published.entry,
            "robust": self.robust.entry,
            "notes": self.notes,
        }

    def reading(self, parameter: str) -> str:
        return identifiability.read_parameter(parameter, self.model, self.kinds)

    @property
    def readings(self) -> dict[str, str]:
        return {name: self.reading(name) for name in self.published.draws}


def fit_condition(model: ChoiceModel, condition: Condition, sampler: Sampler, cache: Cache) -> Fit:
    published = described(model, condition, sampler, cache)
    robust = described(robust_form(model, condition), condition, sampler, cache)
    contexts = {c: identifiability.Reading(*each) for c, each in published["readings"].items()}
    kinds = {context: each.kind for context, each in contexts.items()}
    by_parameter = {
        p: identifiability.read_parameter(p, model, kinds) for p in published["parameters"]
    }
    forms = as_form(published, by_parameter), as_form(robust, by_parameter)
    forms[0].entry["ppc"] = published["ppc"]

    notes = [*condition.notes, *(each.note for each in contexts.values() if each.note)]
    for label, form in zip(("published", "robust"), forms, strict=True):
        if problems := form.entry["diagnostics"]["problems"]:
            notes.append(
                f"The {label} form of {model.name} has not converged ({', '.join(problems)}). "
                "Do not rely on its numbers."
            )
    for name, each in forms[1].entry["parameters"].items():
        if each["reading"] == ESTIMATE and name in model.priors:
            notes += _prior_notes(name, each, model.priors[name])
    return Fit(condition, model, *forms, kinds, notes)


def draws_keys(model: ChoiceModel, condition: Condition, sampler: Sampler) -> list[str]:
    """The keys of the published form's fit, and of the robust form's."""
    forms = model, robust_form(model, condition)
    return [fit_key(Problem(form, [form.used(condition)]), sampler) for form in forms]


def robust_form(model: ChoiceModel, condition: Condition) -> ChoiceModel:
    """With no display order and no repeats, the robust form is the published one."""
    for choices in model.used(condition).contexts.values():
        if choices.ordered or choices.responses.sum() > choices.menus + 0.5:
            return model.as_robust()
    return model


def described(
    model: ChoiceModel, condition: Condition, sampler: Sampler, cache: Cache, why: str = ""
) -> dict[str, Any]:
    """A fit's stored record. It holds no names, so that renaming a condition costs nothing."""
    problem = Problem(model, [model.used(condition)])
    form = "robust" if model.robust else "published"
    record: dict[str, Any] = cache.record(
        "description",
        fit_key(problem, sampler),
        f"{condition.name}: {model.name}, {why or form}",
        lambda: _describe(cache.posterior(problem, sampler)),
    )
    return record | {"draws_file": draws_file(problem, sampler) if cache.keeps else None}


def as_form(record: dict[str, Any], by_parameter: dict[str, str]) -> FittedForm:
    diagnostics = record["diagnostics"]
    parameters = {
        name: {
            **each,
            "reading": by_parameter[name],
            "flags": flags(by_parameter[name], diagnostics),
        }
        for name, each in record["parameters"].items()
    }
    kept = ("diagnostics", "delta", "position", "repeats", "values", "densities", "draws_file")
    entry = {
        "divergences": diagnostics["divergences"],
        "converged": diagnostics["converged"],
        "parameters": parameters,
        **{key: record[key] for key in kept},
    }
    return FittedForm({name: np.array(draws) for name, draws in record["draws"].items()}, entry)


def flags(reading: str, diagnostics: dict[str, Any]) -> list[str]:
    """What must stand beside a number wherever it is shown."""
    return [reading] * (reading != ESTIMATE) + [NOT_CONVERGED] * (not diagnostics["converged"])


def _describe(posterior: Posterior) -> dict[str, Any]:
    problem, constrained_params = posterior.replicas[0][0], posterior.constrained_params
    draws = {name: constrained_params[name].ravel() for name in posterior.parameters}
    record = {
        "parameters": {
            name: {
                **trends.summary(values),
                **posterior.mixing_of[name][0],
                "contraction": 1 - np.log(values).var() / problem.model.prior_of(name).sigma ** 2,
            }
            for name, values in draws.items()
        },
        "draws": {name: posterior.thinned(name).tolist() for name in draws},
        "densities": {name: trends.density(values) for name, values in draws.items()},
        "diagnostics": posterior.diagnostics,
        "delta": [
            trends.interval(step) for step in np.moveaxis(constrained_params["delta"], -1, 0)
        ],
        "position": {
            d.context: _position(constrained_params, d) for d in problem.displays if d.positional
        },
        "repeats": {
            each.context: found
            for each in problem.displays
            if problem.model.robust and (found := _repeats(constrained_params, each))
        },
        "values": predictive.values(posterior),
    }
    if not problem.model.robust:
        record["ppc"], flawless = predictive.predictive_checks(posterior)
        record["readings"] = {
            context: identifiability.read_context(choices, context, flawless[context])
            for context, choices in problem.conditions[0].contexts.items()
        }
    return record


def _position(constrained_params: dict[str, Floats], displays: Displays) -> list[dict[str, float]]:
    """b for the second position onwards."""
    width = (displays.shown >= 0).sum(axis=1).max()
    return [
        trends.interval(constrained_params["position"][..., displays.slot, w])
        for w in range(1, width)
    ]


def _repeats(
    constrained_params: dict[str, Floats], displays: Displays
) -> dict[str, dict[str, float]]:
    """The chance that a second showing copies the first, for the kinds of repeat that occur."""
    occurs = {
        "same_order" if displays.positional else "any_order": displays.counts.sum(axis=1).max() > 1,
        "other_order": np.bincount(displays.menu).max() > 1,
    }
    pull = constrained_params["repeat_weight"][..., displays.slot, :]
    return {
        kind: trends.interval(pull[..., index] / (1 + pull[..., index]))
        for index, (kind, present) in enumerate(occurs.items())
        if present
    }


def _prior_notes(name: str, found: dict[str, float], prior: LogNormal) -> list[str]:
    """The pull is what dividing a normal posterior by the prior would undo."""
    symbol, contraction = SYMBOLS[name], found["contraction"]
    if contraction < 0.5:
        return [f"The choices remove less than half of the prior's variance in log {symbol}."]
    pull = (np.log(found["median"]) - prior.mu) * (1 - contraction) / contraction
    if abs(pull) < _STRONG_PULL:
        return []
    return [
        f"The prior {prior} holds {symbol} {'down' if pull > 0 else 'up'}, by a factor of roughly "
        f"{np.exp(abs(pull)):.1f}."
    ]
