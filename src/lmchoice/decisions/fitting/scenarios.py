"""The truths that a check simulates: how choosers behave, and the effects to detect."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from lmchoice.decisions.data import Condition
from lmchoice.decisions.seu.presets import SeuModel
from lmchoice.errors import InputError


@dataclass(frozen=True)
class Scenario:
    """How the simulated choosers behave. What is not in `planted` is drawn from the prior."""

    copy: float = 0.0  # the chance that a repeat copies the menu's first choice
    first_position: float = 0.0  # a bonus to the first position's logit
    exact: bool = False  # whether the responses are probabilities
    planted: Mapping[str, float] = field(default_factory=dict)  # by the parameter's name
    residual: float = 0.0  # the sd of what is added to a logit by menu, and again by order

    def __post_init__(self) -> None:
        if not 0 <= self.copy <= 1:
            raise InputError(f"the chance of copying must be from 0 to 1, got {self.copy}")
        if self.copy and self.exact:
            raise InputError("exact probabilities cannot copy each other: leave out one of the two")
        if not abs(self.first_position) <= 20:
            raise InputError(f"the position bias must be from -20 to 20, got {self.first_position}")
        if not 0 <= self.residual <= 20:
            raise InputError(f"the residuals' sd must be from 0 to 20, got {self.residual}")
        for name, value in self.planted.items():
            if not 0 < value <= 1e5:
                raise InputError(f"{name} must be above 0 and at most 100,000, got {value}")

    def key_fields(self) -> dict[str, object]:
        """These names are part of the stored format. A new one joins only where it is set."""
        fields = {name: getattr(self, name) for name in ("copy", "first_position", "exact")}
        later = {"residual": self.residual, "log-odds": self.exact}
        return fields | {"planted": {**self.planted}} | {k: v for k, v in later.items() if v}


@dataclass(frozen=True)
class Effect:
    """`slope` is the change in α per unit of temperature, from `alpha` at the lowest one."""

    alpha: float
    slope: float | None = None
    temperatures: tuple[float, ...] = ()
    kappa: float | None = None

    def __post_init__(self) -> None:
        if self.kappa is not None and not 0.001 <= self.kappa <= 1000:
            raise InputError(f"κ must be from 0.001 to 1,000, got {self.kappa}")
        if self.slope is None:
            return
        if (
            len(set(self.temperatures)) < 2
            or not np.isfinite([self.slope, *self.temperatures]).all()
        ):
            raise InputError("a slope needs to be a number, with two or more temperatures")
        if min(self.alphas) <= 0:
            raise InputError(
                f"a slope of {self.slope:g} takes α from {self.alpha:g} to {min(self.alphas):g}: "
                "give a higher α at the lowest temperature"
            )

    def key_fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("alpha", "slope", "temperatures", "kappa")}

    @property
    def alphas(self) -> list[float]:
        if self.slope is None:
            return [self.alpha]
        return [self.alpha + self.slope * (t - min(self.temperatures)) for t in self.temperatures]

    def check_model(self, model: SeuModel, design: Condition) -> None:
        if self.kappa is not None and not {"alpha", "omega"} <= set(model.parameters(design)):
            raise InputError(
                f"{model.name} cannot estimate κ here: use m_21 or m_31, with both contexts"
            )
        if "alpha" not in model.parameters(design):
            raise InputError(f"{model.name} cannot estimate α without uncertain choices")
