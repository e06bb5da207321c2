"""Conditions and an SEU model as the arrays that `model.py` reads.

Features are rotated onto their row space, which leaves β's prior as it is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import entr

from lmchoice.decisions.data import Floats
from lmchoice.decisions.fitting import forward, trends
from lmchoice.decisions.fitting.problem import LEAST_SD, Problem
from lmchoice.decisions.responses import native
from lmchoice.decisions.responses.encoding import Displays
from lmchoice.decisions.seu import model as kernel
from lmchoice.decisions.seu.model import Blocks, Data
from lmchoice.decisions.seu.presets import SeuModel, scale_is_free

_WATCHED = 30
_DRAWS_FOR_VALUES = 200
# Log-odds that items fit perfectly leave the weights a curved sheet too thin to sample.
_LEAST_SD_OF_ITEMS = 0.1
_CHOICES_TO_FIX_A_WEIGHT = 30
# τ ~ HalfNormal(this): for the weights, the z of δ, and the logarithm of each sensitivity.
_VARIATION = 0.5, 0.7, 0.5, 0.5


@dataclass(frozen=True)
class Pooling:
    """The hierarchical prior: log α = γ0 + design · γ + σ z, and likewise log ω or log κ."""

    design: tuple[tuple[float, ...], ...]  # (conditions, columns)
    effect_scale: float = 0.5  # γ ~ N(0, this)
    spread_scale: float = 0.3  # σ ~ HalfNormal(this)

    def key_fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("design", "effect_scale", "spread_scale")}


@dataclass(frozen=True)
class SeuProblem(Problem):
    """One model for one condition, or with `pooling` for several."""

    model: SeuModel
    pooling: Pooling | None = None

    @cached_property
    def data(self) -> Data:
        features, lotteries = self._pools()
        model, prior = self.model, self.prior
        spread = np.array(model.link) * (self.pooling.spread_scale if self.pooling else 0)
        (count, _, rank), size = features.shape, lotteries.shape[-1]
        own = {
            "weights": count * (size - 1) * rank,
            "utility": size - 2,
            "effects": prior.shape[1] - 1,
            "spread": 2 if self.pooling else 0,
            "departure": 2 * count if self.pooling else 0,
        }
        sizes = own | {
            "variation": len(_VARIATION) if self.participants else 0,
            "participants": self.participants * sum(own.values()),
        }
        free = "alpha", model.risky or "alpha"
        sigmas = np.array([model.priors[name].sigma for name in free])
        tails = np.zeros(own["effects"])
        tails[:2] = [name in model.open for name in free] / sigmas
        group = np.repeat(range(4), [own["weights"], size - 2, 1, sum(own.values())])
        group = group[: sum(own.values())]
        arrays: tuple[Any, ...] = (
            np.cumsum([0, *(sizes[name] for name in Blocks._fields)], dtype=np.int64),
            features,
            lotteries,
            _contrasts(size),
            prior,
            spread,
            tails,
            self._coupling(size, rank),
            np.column_stack([group, (_VARIATION / np.r_[1, 1, sigmas])[group]]),
        )
        return Data(*map(np.ascontiguousarray, arrays))

    @cached_property
    def prior(self) -> Floats:
        """As `Data.prior`."""
        model, pooling, link = self.model, self.pooling, np.array(self.model.link)
        mean, scale = np.array([model.priors["alpha"], model.priors[model.risky or "alpha"]]).T
        columns = [np.tile(np.column_stack([link @ mean, link * scale]), (len(self.conditions), 1))]
        if pooling:
            columns.append(np.kron(np.array(pooling.design), pooling.effect_scale * link))
        return np.ascontiguousarray(np.hstack(columns))

    def block(self, z: Floats, name: str) -> Floats:
        """One of the `Blocks` of draws (..., size)."""
        index = Blocks._fields.index(name)
        return z[..., self.data.blocks[index] : self.data.blocks[index + 1]]

    @property
    def own(self) -> int:
        return int(self.data.blocks[-1])

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return self.model.parameters(self.conditions[0])

    @property
    def shape(self) -> tuple[int, int]:
        choosers = len(self.conditions) + self.participants
        return 2 * choosers, max(self.data.features.shape[1], self.data.lotteries.shape[1])

    def row(self, displays: Displays, chooser: Any) -> Any:
        return 2 * chooser + displays.slot % 2

    def least_sd(self, displays: Displays) -> float:
        if displays.context == "risky":
            return LEAST_SD
        if scale_is_free(self.conditions[displays.condition]):
            return _LEAST_SD_OF_ITEMS
        showings = displays.present.sum() / len(displays.choices.offered)
        return float(_LEAST_SD_OF_ITEMS * max(1, np.sqrt(showings) / 2))

    def values(self, z: Floats) -> Floats:
        sensitivity, _, values = kernel.all_choosers(z, self.data)
        return np.asarray(sensitivity[..., None] * values)

    def constrained(self, z: Floats) -> dict[str, Floats]:
        """Also `steps` (draws, choosers, K - 1), whose first is δ; and `gaps` (draws, choosers,
        some) between the expected utilities of the first items."""
        sensitivity, utility, values = kernel.all_choosers(z, self.data)
        alpha, omega = sensitivity[:, 0::2], sensitivity[:, 1::2]
        found = {"alpha": alpha, "omega": omega, "kappa": omega / alpha}
        if items := self.conditions[0].uncertain:
            found["spread"] = alpha * values[:, 0::2, items.offered].std(axis=-1)
        steps, gaps = np.diff(utility), np.diff(values[:, 0::2, :_WATCHED])
        return found | {
            "delta": steps[:, 0],
            "steps": steps,
            "gaps": gaps[:, : len(self.conditions)],
        }

    def watched(self, z: Floats, constrained: dict[str, Floats]) -> list[Floats]:
        """β itself has mirror images that no choice can tell apart, so what it implies is."""
        implied = [constrained["delta"], constrained["gaps"].reshape(len(z), -1)]
        effects = [self.block(z, "effects")] if self.pooling else []
        return [*super().watched(z, constrained), *implied, *effects]

    def details(self, z: Floats, constrained: dict[str, Floats]) -> dict[str, Any]:
        delta = [trends.interval(step) for step in constrained["delta"].T]
        few = forward.thinned(z, _DRAWS_FOR_VALUES)
        choosers = [kernel.chooser(row, self.data) for row in few]
        return {"delta": delta, "values": {d.context: _values(choosers, d) for d in self.displays}}

    def prior_draws(self, rng: np.random.Generator, count: int) -> Floats:
        return rng.standard_normal((count, self.size))

    def coordinates(self) -> dict[str, int]:
        first = int(self.data.blocks[Blocks._fields.index("effects")])
        others = [name for name in ("omega", "kappa") if name in self.parameters]
        return {"alpha": first} | dict.fromkeys(others, first + 1)

    def run(self, search: bool, **settings: Any) -> tuple[Floats, dict[str, Floats]]:
        from lmchoice.decisions.fitting import nuts

        packed = native.pack(kernel.density, [*self.data, self.packed_responses])
        model, first = nuts.of_density(packed, self.size), self.conditions[0]
        # Other SEU fits have one mode, or mirror images that are equally good.
        if first.uncertain and first.uncertain.exact and not scale_is_free(first):
            model = nuts.from_best_modes(model, self.size, settings["seed"])
        x, statistics = nuts.run(model, self.size, **settings)
        if self.data.coupling.any():
            x = np.array([[kernel.standard(row.copy(), self.data) for row in chain] for chain in x])
        return x, statistics

    def key_fields(self) -> dict[str, object]:
        model, fields = self.model, self.model.key_fields()
        pooling = self.pooling and self.pooling.key_fields()
        own = {name: value for name, value in fields.items() if name in ("priors", "open")}
        return {"model": [model.risky, model.robust, pooling], **own}

    def _coupling(self, size: int, rank: int) -> Floats:
        """Where responses say little of each weight, z itself is the better shape to sample."""
        coupling = np.zeros(size - 1)
        everything = [each.uncertain for each in self.conditions if each.uncertain]
        if everything and all(
            each.exact or each.responses.sum() >= _CHOICES_TO_FIX_A_WEIGHT * rank
            for each in everything
        ):
            few = (size - 1) * rank < max(len(each.pool) for each in everything)
            coupling[0], coupling[1:] = 1, 0.5 * few
        return coupling

    def _pools(self) -> tuple[Floats, Floats]:
        """(J, R, rank) and (J, S, K), padded with zeros where conditions differ."""
        shapes = [c.uncertain.pool.shape if c.uncertain else (0, 0) for c in self.conditions]
        items, rank = max(shape[0] for shape in shapes), max(map(min, shapes))
        stated = max(len(c.risky.pool) if c.risky else 0 for c in self.conditions)
        features = np.zeros((len(self.conditions), items, rank))
        lotteries = np.zeros((len(self.conditions), stated, self.conditions[0].consequences))
        for index, condition in enumerate(self.conditions):
            if condition.uncertain:
                left, lengths, _ = np.linalg.svd(condition.uncertain.pool, full_matrices=False)
                features[index, : len(left), : len(lengths)] = left * lengths
            if condition.risky:
                lotteries[index, : len(condition.risky.pool)] = condition.risky.pool
        return features, lotteries


def _contrasts(consequences: int) -> Floats:
    """(K, K - 1) orthonormal columns that sum to 0. The first rises, as any utility does."""
    grid = np.linspace(-1, 1, consequences)
    basis, triangle = np.linalg.qr(np.polynomial.legendre.legvander(grid, consequences - 1))
    return np.asarray(basis * np.sign(np.diag(triangle)))[:, 1:]


def _values(choosers: list[kernel.Chooser], displays: Displays) -> dict[str, list[float]]:
    """Posterior means of the alternatives' expected utilities, of the entropy of their
    probabilities (nats), and of each menu's gap between its best two."""
    choices = displays.choices
    shown = choices.members
    totals = np.zeros(len(choices.pool)), np.zeros(len(choices.pool)), np.zeros(len(shown))
    for each in choosers:
        eta = each.values[displays.slot, : len(choices.pool)]
        ranked = np.sort(np.where(shown >= 0, eta[shown], -1), axis=-1)
        beliefs = each.beliefs[0] if displays.context == "uncertain" else choices.pool
        parts = eta, entr(beliefs).sum(axis=1), ranked[:, -1] - ranked[:, -2]
        for total, part in zip(totals, parts, strict=True):
            total += part / len(choosers)
    names = "expected_utility", "entropy", "gap"
    return {name: total.round(5).tolist() for name, total in zip(names, totals, strict=True)}
