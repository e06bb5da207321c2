"""What each setting adds to a record's key.

These names are part of the stored format. A new field may join them only where it is set, or every
stored fit and simulation would be computed again.
"""

from lmchoice.decisions.seu.encoding import Pooling
from lmchoice.decisions.seu.presets import ChoiceModel
from lmchoice.decisions.seu.scenarios import Effect, Scenario
from lmchoice.decisions.seu.settings import Sampler

Fields = dict[str, object]


def prior_fields(model: ChoiceModel) -> Fields:
    return {name: [prior.mu, prior.sigma] for name, prior in model.priors.items()}


def model_fields(model: ChoiceModel) -> Fields:
    return {**_named(model, "name", "risky", "robust"), "priors": prior_fields(model)}


def pooling_fields(pooling: Pooling) -> Fields:
    return _named(pooling, "design", "effect_scale", "spread_scale")


def sampler_fields(sampler: Sampler) -> Fields:
    return _named(sampler, "chains", "tune", "draws", "accept", "depth", "retries", "seed", "rough")


def scenario_fields(scenario: Scenario) -> Fields:
    return {**_named(scenario, "copy", "first_position", "exact"), "planted": {**scenario.planted}}


def effect_fields(effect: Effect) -> Fields:
    return _named(effect, "alpha", "slope", "temperatures", "kappa")


def _named(settings: object, *names: str) -> Fields:
    return {name: getattr(settings, name) for name in names}
