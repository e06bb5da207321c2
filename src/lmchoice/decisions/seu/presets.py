"""The named SEU models, and their priors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import CONTEXTS, MAX_CONSEQUENCES, MAX_POOL, Choices, Condition
from lmchoice.decisions.responses.log_odds import scale_of
from lmchoice.errors import InputError, keyword

if TYPE_CHECKING:
    from lmchoice.decisions.seu.problem import SeuProblem

MAX_FEATURE_LENGTH = 50
_WIDE = 1.5  # the sd of a logarithm, where the robust form replaces a prior
_SENSITIVITY_IN_UNITS = 8  # expected utilities differ by about an eighth


class LogNormal(NamedTuple):
    """The mean and standard deviation of the logarithm."""

    mu: float
    sigma: float

    def __str__(self) -> str:
        return f"LogNormal({self.mu:g}, {self.sigma:g})"


@dataclass(frozen=True)
class SeuModel(ChoiceModel):
    """`risky` says what governs risky choices: nothing, α itself, a free ω, or ω = κα."""

    risky: Literal["alpha", "omega", "kappa"] | None
    priors: Mapping[str, LogNormal]
    given: frozenset[str] = frozenset()  # the priors that a user set, which every form keeps
    open: frozenset[str] = frozenset()  # those with an open lower tail

    @property
    def link(self) -> list[list[float]]:
        """From log α and the model's other free parameter, to log α and log ω."""
        return [[1.0, 0.0], [float(self.risky != "omega"), float(self.risky in ("omega", "kappa"))]]

    @property
    def stated_priors(self) -> Mapping[str, Mapping[str, float]]:
        return {name: prior._asdict() for name, prior in self.priors.items()}

    def with_priors(self, priors: Mapping[str, tuple[float, float]]) -> Self:
        """Priors on parameters that this model lacks are passed over."""
        mine = {
            name: LogNormal(*map(float, priors[name])) for name in self.priors if name in priors
        }
        return replace(self, priors={**self.priors, **mine}, given=self.given | set(mine))

    def robust_form(self, conditions: Sequence[Condition]) -> Self:
        """Its priors let risky choices be near chance, do not pull κ towards 1, and follow the
        scale of any log-odds."""
        priors = dict(self.priors)
        opened: set[str] = {name for name in priors.keys() - self.given if name == self.risky}
        used = [each for c in conditions for each in self.used(c).contexts.items()]
        for name in self.priors.keys() - self.given:
            own = [c for context, c in used if context in self.contexts_of(name) and c.exact]
            if name == "kappa":
                priors[name] = LogNormal(0.0, _WIDE)
            elif own:
                level = np.mean([np.log(_SENSITIVITY_IN_UNITS * scale_of(c).unit) for c in own])
                priors[name] = LogNormal(round(float(level), 6), _WIDE)
                opened.add(name)
        form = self.as_robust() if opened else super().robust_form(conditions)
        return replace(form, priors=priors, open=frozenset(opened))

    def used(self, condition: Condition) -> Condition:
        if self.risky and not condition.risky:
            raise InputError(
                f"{self.name} needs risky choices, and {condition.name!r} has none: "
                "use m_01, m_02 or m_0"
            )
        if self.risky in (None, "kappa") and not condition.uncertain:
            raise InputError(
                f"{self.name} needs uncertain choices, and {condition.name!r} has none: use m_21"
            )
        if condition.uncertain and condition.consequences > MAX_CONSEQUENCES:
            raise InputError(f"{self.name} takes up to {MAX_CONSEQUENCES} consequences")
        contexts = dict(condition.contexts)
        if contexts.pop("risky", None) and self.risky and condition.risky:
            contexts["risky"] = self._on_common_consequences(condition.risky, condition.name)
        if condition.uncertain:
            self._check_features(condition.uncertain, condition.name)
        if max(len(each.pool) for each in contexts.values()) > MAX_POOL:
            raise InputError(f"{self.name} takes up to {MAX_POOL:,} alternatives in a context")
        return condition.with_choices(contexts)

    def problem(self, conditions: Sequence[Condition]) -> "SeuProblem":
        from lmchoice.decisions.seu.problem import SeuProblem

        return SeuProblem(self, conditions)

    def unknowns(self, condition: Condition) -> int:
        rank = min(condition.uncertain.pool.shape) if condition.uncertain else 0
        own = (condition.consequences - 1) * rank
        return own + len(condition.participants) * (own + condition.consequences)

    def key_fields(self) -> dict[str, object]:
        priors = {name: [prior.mu, prior.sigma] for name, prior in self.priors.items()}
        fields = {"name": self.name, "risky": self.risky, "robust": self.robust, "priors": priors}
        return fields | ({"open": sorted(self.open)} if self.open else {})

    def contexts_of(self, parameter: str) -> tuple[str, ...]:
        if parameter == "kappa" or parameter == self.risky == "alpha":
            return CONTEXTS
        return ("risky",) if parameter == "omega" else ("uncertain",)

    def parameters(self, condition: Condition) -> tuple[str, ...]:
        """What this model can learn from a condition. Log-odds fix the items' spread, not α."""
        spread = ("spread",) if condition.uncertain and condition.uncertain.exact else ()
        if self.risky == "omega":
            return ("alpha", "omega", *spread) if condition.uncertain else ("omega",)
        return ("alpha", "kappa", "omega", *spread) if self.risky == "kappa" else ("alpha", *spread)

    def _on_common_consequences(self, choices: Choices, condition: str) -> Choices:
        amounts = choices.outcomes
        if amounts is None:
            return choices
        if not 2 <= amounts.shape[1] <= MAX_CONSEQUENCES or (amounts != amounts[0]).any():
            raise InputError(
                f"{self.name} takes lotteries over up to {MAX_CONSEQUENCES} shared consequences, "
                f"and those of {condition!r} are not: use ev, crra or cpt"
            )
        return replace(choices, outcomes=None)

    def _check_features(self, choices: Choices, condition: str) -> None:
        """β is N(0, 1), so long features make beliefs certain, and a posterior of cliffs."""
        if not choices.pool.size:
            raise InputError(f"{self.name} needs {keyword('features')}; for named items use logit")
        if (length := np.linalg.norm(choices.pool, axis=1).mean()) > MAX_FEATURE_LENGTH:
            raise InputError(
                f"{condition}: the features have a mean length of {length:,.0f}, and the limit is "
                f"{MAX_FEATURE_LENGTH}. The priors suit a length near 1: centre and rescale them, "
                "by the same factor in every condition. For part-worths in any units, use logit"
            )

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
        SeuModel("m_01", None, {"alpha": _CALIBRATED}),
        SeuModel("m_02", None, {"alpha": LogNormal(3.5, 0.75)}),
        SeuModel("m_11", "alpha", {"alpha": _CALIBRATED}),
        SeuModel("m_21", "omega", {"alpha": _CALIBRATED, "omega": _CALIBRATED}),
        SeuModel("m_31", "kappa", {"alpha": _CALIBRATED, "kappa": _RATIO}),
        SeuModel("m_0", None, {"alpha": _UNIT}),
        SeuModel("m_1", "alpha", {"alpha": _UNIT}),
        SeuModel("m_2", "omega", {"alpha": _UNIT, "omega": _UNIT}),
        SeuModel("m_3", "kappa", {"alpha": _UNIT, "kappa": _RATIO}),
    )
}


def scale_is_free(used: Condition) -> bool:
    """Whether there are weights enough to give the items any values at all."""
    assert used.uncertain
    offered = used.uncertain.pool[used.uncertain.offered]
    return bool((used.consequences - 1) * np.linalg.matrix_rank(offered) >= len(offered) - 1)
