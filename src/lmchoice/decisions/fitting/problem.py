"""A model with its data: what the sampler and every summary work on."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import Condition, Floats, Integers
from lmchoice.decisions.responses import likelihood, native
from lmchoice.decisions.responses.encoding import Displays, distinct_displays, encode, merged

LEAST_SD = 0.003  # of the residuals by order, in units of the log-odds' scale


@dataclass(frozen=True)
class Problem(ABC):
    """Its unknowns are one vector z: first the model's own, and then the habits.

    A *chooser* is a condition; or, with participants, the typical one and then each of them.
    """

    model: ChoiceModel
    conditions: Sequence[Condition]  # as `model.used` gives them
    held_out: tuple[int, ...] = field(default=(), kw_only=True)  # clusters that sampling ignores

    @property
    @abstractmethod
    def own(self) -> int:
        """How many entries of z are the model's own."""

    @property
    @abstractmethod
    def parameters(self) -> tuple[str, ...]:
        """The names of those that are reported."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The rows and columns of one draw's `values`."""

    @abstractmethod
    def row(self, displays: Displays, chooser: Any) -> Any:
        """Which row of the values a chooser has in the context of these displays."""

    @abstractmethod
    def values(self, z: Floats) -> Floats:
        """(draws, rows, alternatives) on the scale of logits, from (draws, size)."""

    @abstractmethod
    def constrained(self, z: Floats) -> dict[str, Floats]:
        """Each parameter as (draws, choosers), and whatever else the model has to show."""

    @abstractmethod
    def prior_draws(self, rng: np.random.Generator, count: int) -> Floats:
        """(count, size)"""

    @abstractmethod
    def coordinates(self) -> dict[str, int]:
        """For each parameter that can be planted, the entry of z that sets it; in that order."""

    @abstractmethod
    def run(self, search: bool, **settings: Any) -> tuple[Floats, dict[str, Floats]]:
        """As `nuts.run`, with the model's own part as z and the habits as they were sampled."""

    @abstractmethod
    def key_fields(self) -> dict[str, object]:
        """What determines a fit, beside the data and the sampler."""

    def sample(self, search: bool = False, **settings: Any) -> tuple[Floats, dict[str, Floats]]:
        """Draws of z (chains, draws, size), and the sampler's statistics.

        `search` says that earlier chains disagreed, so that it pays to look for the best modes.
        """
        z, statistics = self.run(search, **settings)
        z, information = np.array(z, order="C"), self.responses.information
        for row in z.reshape(-1, self.size)[:, self.own :] if information.any() else ():
            row[:] = likelihood.standard(row, information)
        return z, statistics

    def watched(self, z: Floats, constrained: dict[str, Floats]) -> list[Floats]:
        """(draws, some) what else the chains must agree on."""
        return [constrained[name][:, 1:] for name in self.parameters if self.participants]

    def least_sd(self, displays: Displays) -> float:
        return LEAST_SD

    def details(self, z: Floats, constrained: dict[str, Floats]) -> dict[str, Any]:
        """What this kind of model adds to a fit's record."""
        return {"delta": [], "values": {}}

    @property
    def participants(self) -> int:
        return len(self.conditions[0].participants)

    @cached_property
    def displays(self) -> list[Displays]:
        return distinct_displays(self.conditions, self.model.robust)

    @cached_property
    def responses(self) -> likelihood.Responses:
        rows = [self.row(each, each.chooser) for each in self.displays]
        floors = [self.least_sd(each) for each in self.displays]
        return encode(self.displays, rows, self.shape, urn=self.model.robust, least_sd=floors)

    @property
    def packed_responses(self) -> Floats:
        data, kept = self.responses, ~np.isin(self.term_clusters, self.held_out)
        factors, menus = np.split(kept, [len(data.factors)])
        data = data._replace(factors=data.factors[factors], menus=data.menus[menus])
        return native.pack(likelihood.density, merged(data))

    @property
    def habit_count(self) -> int:
        data = self.responses
        return len(data.scales) * (int(data.observed.shape[1]) + 2) + len(data.zeros)

    @property
    def size(self) -> int:
        """The length of z."""
        return self.own + self.habit_count

    @cached_property
    def display_clusters(self) -> Integers:
        """The cluster of each display, numbered on from one context to the next."""
        first = np.cumsum([0, *(each.choices.clusters for each in self.displays)])
        return np.concatenate([each.menu + first[i] for i, each in enumerate(self.displays)])

    @cached_property
    def term_clusters(self) -> Integers:
        """That of each term of the likelihood."""
        displays = np.r_[self.responses.factors[:, likelihood.DISPLAY], self.responses.menus[:, 0]]
        return np.asarray(self.display_clusters[displays.astype(np.int64)])
