"""The named models, and their priors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lmchoice.decisions.data import Condition
from lmchoice.errors import InputError


class LogNormal(NamedTuple):
    """The mean and standard deviation of the logarithm."""

    mu: float
    sigma: float

    def __str__(self) -> str:
        return f"LogNormal({self.mu:g}, {self.sigma:g})"


@dataclass(frozen=True)
class ChoiceModel:
    """`risky` says what governs risky choices: nothing, α itself, a free ω, or ω = κα.

    `robust` adds the terms for display position and for repeated menus.
    """

    name: str
    risky: Literal["alpha", "omega", "kappa"] | None
    priors: Mapping[str, LogNormal]
    robust: bool = False

    @property
    def link(self) -> list[list[float]]:
        """From log α and the model's other free parameter, to log α and log ω."""
        return [[1.0, 0.0], [float(self.risky != "omega"), float(self.risky in ("omega", "kappa"))]]

    def as_robust(self) -> "ChoiceModel":
        return replace(self, robust=True)

    def with_priors(self, priors: Mapping[str, tuple[float, float]]) -> "ChoiceModel":
        """Priors on parameters that this model lacks are passed over."""
        mine = {
            name: LogNormal(*map(float, priors.get(name, p))) for name, p in self.priors.items()
        }
        return replace(self, priors=mine)

    def used(self, condition: Condition) -> Condition:
        """The part of a condition that this model describes."""
        if self.risky and not condition.risky:
            raise InputError(
                f"{self.name} needs risky choices, and {condition.name!r} has none: "
                "use m_01, m_02 or m_0"
            )
        if self.risky in (None, "kappa") and not condition.uncertain:
            raise InputError(
                f"{self.name} needs uncertain choices, and {condition.name!r} has none: use m_21"
            )
        return condition if self.risky else replace(condition, risky=None)

    def parameters(self, condition: Condition) -> tuple[str, ...]:
        """The sensitivities that this model can learn from a condition."""
        if self.risky == "omega":
            return ("alpha", "omega") if condition.uncertain else ("omega",)
        return ("alpha", "kappa", "omega") if self.risky == "kappa" else ("alpha",)

    def prior_of(self, parameter: str) -> LogNormal:
        """Also that which α and κ imply for ω."""
        if parameter in self.priors:
            return self.priors[parameter]
        alpha, kappa = self.priors["alpha"], self.priors["kappa"]
        return LogNormal(alpha.mu + kappa.mu, math.hypot(alpha.sigma, kappa.sigma))


_UNIT, _CALIBRATED, _RATIO = LogNormal(0.0, 1.0), LogNormal(3.0, 0.75), LogNormal(0.0, 0.5)
PRESETS = {
    model.name: model
    for model in (
        ChoiceModel("m_01", None, {"alpha": _CALIBRATED}),
        ChoiceModel("m_02", None, {"alpha": LogNormal(3.5, 0.75)}),
        ChoiceModel("m_11", "alpha", {"alpha": _CALIBRATED}),
        ChoiceModel("m_21", "omega", {"alpha": _CALIBRATED, "omega": _CALIBRATED}),
        ChoiceModel("m_31", "kappa", {"alpha": _CALIBRATED, "kappa": _RATIO}),
        ChoiceModel("m_0", None, {"alpha": _UNIT}),
        ChoiceModel("m_1", "alpha", {"alpha": _UNIT}),
        ChoiceModel("m_2", "omega", {"alpha": _UNIT, "omega": _UNIT}),
        ChoiceModel("m_3", "kappa", {"alpha": _UNIT, "kappa": _RATIO}),
    )
}


def choice_models(
    names: tuple[str, ...], priors: Mapping[str, tuple[float, float]]
) -> list[ChoiceModel]:
    """The presets of these names, with any of their priors replaced."""
    if unknown := [name for name in names if name not in PRESETS]:
        raise InputError(f"there is no choice model {unknown[0]!r}; use {', '.join(PRESETS)}")
    models = [PRESETS[name] for name in dict.fromkeys(names)]
    for parameter, (mu, sigma) in priors.items():
        if not any(parameter in model.priors for model in models):
            raise InputError(f"no prior on {parameter!r} belongs to {' or '.join(names)}")
        if not (-10 <= mu <= 10 and 0 < sigma <= 5):
            raise InputError(
                f"the prior on {parameter} is on its logarithm, with a mean from -10 to 10 and a "
                f"standard deviation above 0 and up to 5; got {mu:g} and {sigma:g}"
            )
    return [model.with_priors(priors) for model in models]
