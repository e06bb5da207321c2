"""What every choice model provides. Nothing here loads the sampler."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from lmchoice.decisions.data import Condition

if TYPE_CHECKING:
    from lmchoice.decisions.fitting.problem import Problem

# Below this z, an open tail takes (z - TAIL_FROM)² from a log-sensitivity. That makes the prior
# about flat in the sensitivity itself, down to zero, so that it does not hold a weak effect up.
TAIL_FROM = -1.5


@dataclass(frozen=True)
class ChoiceModel(ABC):
    """`robust` adds the terms for display position and for repeated menus."""

    name: str
    robust: bool = field(default=False, kw_only=True)

    def as_robust(self) -> Self:
        return replace(self, robust=True)

    def robust_form(self, conditions: Sequence[Condition]) -> Self:
        """Choices with no display order and no repeats need no other form than the plain one."""
        contexts = [each for c in conditions for each in self.used(c).contexts.values()]
        plain = all(
            not (each.exact or each.ordered) and each.responses.sum() == each.clusters
            for each in contexts
        )
        return self if plain else self.as_robust()

    def plain_form(self, condition: Condition) -> Self:
        """Every choice independent, and no position term. Probabilities have no such form."""
        return self.robust_form([condition]) if self.used(condition).exact else self

    @abstractmethod
    def used(self, condition: Condition) -> Condition:
        """The part of a condition that this model describes. Refuses one that it cannot."""

    @abstractmethod
    def problem(self, conditions: Sequence[Condition]) -> "Problem":
        """For conditions as `used` gives them."""

    @abstractmethod
    def unknowns(self, condition: Condition) -> int:
        """About how many numbers a draw holds, for a condition as `used` gives it."""

    @abstractmethod
    def key_fields(self) -> dict[str, object]:
        """All that determines it. These names are part of the stored format."""

    @abstractmethod
    def contexts_of(self, parameter: str) -> tuple[str, ...]:
        """The contexts whose responses can measure a parameter."""

    @property
    def stated_priors(self) -> Mapping[str, Mapping[str, float]]:
        """The mean and sd of the logarithm, for the priors that a user can set."""
        return {}
