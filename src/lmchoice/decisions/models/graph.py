"""A model's function joined to the likelihood, compiled, and run on a condition's data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace

from lmchoice.decisions.choice_model import TAIL_FROM
from lmchoice.decisions.data import Choices, Floats
from lmchoice.decisions.fitting import nuts
from lmchoice.decisions.fitting.problem import Problem
from lmchoice.decisions.models.parts import Items, Lotteries, Sizes, Vary
from lmchoice.decisions.responses.encoding import Displays
from lmchoice.decisions.responses.log_odds import scale_of
from lmchoice.errors import InputError

# The sd of the logits over the pool is log-normal, in units of the responses, with an open tail.
SPREAD_MEDIAN, SPREAD_SIGMA, SPREAD_VARIATION = 2.0, 2.0, 0.5
_RESERVED = {"alpha", "omega", "kappa", "delta", "spread", "steps", "b", "lambda", "sigma", "z"}
_PRIOR_DRAWS = 1000
_MOST_FOR_LOW_RANK = 200


class Graph:
    """One function at one set of sizes."""

    def __init__(self, function: Callable[..., Any], sizes: Sizes, arrays: dict[str, Any]) -> None:
        kind = Items if sizes.items or sizes.attributes else Lotteries
        choosers = 1 + sizes.participants
        coords = {"chooser": choosers, "item": sizes.items, "attribute": sizes.attributes}
        with pm.Model(coords={k: range(n) for k, n in coords.items() if n}, model=None) as model:
            self._data = {name: pytensor.shared(each, name) for name, each in arrays.items()}
            vary = Vary(sizes.participants)
            values = pt.as_tensor(function(kind(self._data, sizes), vary))
            if values.ndim != 2:
                raise InputError(f"{function.__name__} must return (alternatives, choosers)")
            if taken := sorted(_RESERVED & model.named_vars.keys()):
                raise InputError(
                    f"{function.__name__} names a variable {taken[0]!r}, which has another meaning "
                    "in the results: rename it"
                )
            values = values + pt.zeros((1, choosers))
            if kind is Lotteries:
                values = _times_omega(values, self._data["unit"][0], vary)
            self.own_rvs = list(model.free_RVs)
            reported = {rv.name: vary.varied.get(rv.name, rv[..., None]) for rv in self.own_rvs}
            reported = {each.name: each for each in model.deterministics} | reported
            self._reported = {k: v for k, v in reported.items() if not k.startswith("_")}
            self._unconstrained = [_unconstrained(model, rv) for rv in self.own_rvs]
            self._values, habits = values.T, pm.Flat("_habits", shape=sizes.habits)
            point = pt.concatenate([self._values.ravel(), habits])
            pm.Potential("_responses", nuts.Density()(point, self._data["responses"])[0])
            pm.Deterministic("z", pt.concatenate([*map(pt.flatten, self._unconstrained), habits]))
        self.model, self.dims = model, dict(model.named_vars_to_dims)

    @cached_property
    def prior(self) -> list[Floats]:
        """Draws of each of the model's own variables, as the sampler moves them."""
        with nuts.compiling():
            drawn = pm.draw(self._unconstrained, _PRIOR_DRAWS, 0, mode="FAST_COMPILE")
        return [np.asarray(each) for each in drawn]

    @cached_property
    def sampler(self) -> Any:
        return nuts.compiled(self.model)

    @cached_property
    def _forward(self) -> Any:
        z, start = pt.dvector(), 0
        inputs = {each: each.type() for each in self._data.values()}
        given = dict(inputs)
        for rv, draws in zip(self.own_rvs, self.prior, strict=True):
            value = self.model.rvs_to_values[rv]
            part = z[start : start + draws[0].size].reshape(draws.shape[1:])
            given[value], start = pt.specify_shape(part, value.type.shape), start + draws[0].size
        outputs = self.model.replace_rvs_by_values([self._values, *self._reported.values()])
        function = pytensor.function(
            [z, *inputs.values()], clone_replace(outputs, given), "NUMBA", on_unused_input="ignore"
        )
        function.trust_input = True
        return function

    def forward(self, z: Floats, arrays: dict[str, Any]) -> tuple[Floats, dict[str, Floats]]:
        """The values (draws, choosers, alternatives), and what is reported, at (draws, size)."""
        data = [arrays[name] for name in self._data]
        with nuts.compiling():
            outputs = [self._forward(row, *data) for row in z]
        values, *reported = map(np.array, zip(*outputs, strict=True))
        return values, dict(zip(self._reported, reported, strict=True))


@lru_cache(32)
def _graphs(function: Callable[..., Any], source: str, sizes: Sizes) -> list[Graph]:
    return []


@dataclass(frozen=True)
class PymcProblem(Problem):
    model: Any  # a PymcModel

    @property
    def _choices(self) -> Choices:
        return next(iter(self.conditions[0].contexts.values()))

    @property
    def _has_items(self) -> bool:
        return self._choices.outcomes is None

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        choices = self._choices
        unit = scale_of(choices).unit if choices.exact else 1.0
        own = (Items if self._has_items else Lotteries).arrays(choices)
        arrays = own | {"unit": np.array([unit]), "responses": np.zeros(1)}
        return {name: np.ascontiguousarray(each) for name, each in arrays.items()}

    @cached_property
    def _graph(self) -> Graph:
        choices = self._choices
        # Zeros vary in number from one condition to the next, and should not each need a graph.
        habits = nuts.padded(self.habit_count) if len(self.responses.zeros) else self.habit_count
        sizes = Sizes(self.participants, habits)
        if self._has_items:
            count, price = choices.pool.shape[1], self.model.price_of(choices)
            sizes = sizes._replace(items=0 if count else len(choices.pool), attributes=count)
            sizes = sizes._replace(price=price)
        if not (held := _graphs(self.model.function, self.model.source, sizes)):
            packed = {"responses": self.packed_responses}
            held.append(Graph(self.model.function, sizes, self._arrays | packed))
        return held[0]

    @cached_property
    def own(self) -> int:
        return sum(draws[0].size for draws in self._graph.prior)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """All that is reported and not constant, as a price's worth in prices is."""
        found = self.constrained(self.prior_draws(np.random.default_rng(0), 5))
        return tuple(
            name
            for name, draws in found.items()
            if np.ptp(draws[:, 0]) > 1e-12 * np.abs(draws[:, 0]).max()
        )

    @property
    def shape(self) -> tuple[int, int]:
        return 1 + self.participants, len(self._choices.pool)

    def row(self, displays: Displays, chooser: Any) -> Any:
        return chooser

    def values(self, z: Floats) -> Floats:
        return np.ascontiguousarray(self._graph.forward(z, self._arrays)[0])

    def constrained(self, z: Floats) -> dict[str, Floats]:
        values, reported = self._graph.forward(z, self._arrays)
        labels = {"item": self._choices.names, "attribute": self._choices.columns}
        found = {}
        for name, draws in reported.items():
            if draws.ndim <= 2:
                found[name] = draws.reshape(len(z), -1)
                continue
            draws = draws.reshape(len(z), -1, draws.shape[-1])
            own = labels.get(self._graph.dims.get(name, [""])[0], range(1, draws.shape[1] + 1))
            found |= {f"{name}[{label}]": draws[:, i] for i, label in enumerate(own)}
        if self._has_items:
            found["spread"] = values[..., self._choices.offered].std(axis=-1)
        return {name: np.broadcast_to(each, values.shape[:2]) for name, each in found.items()}

    def prior_draws(self, rng: np.random.Generator, count: int) -> Floats:
        """Each variable's draws are taken from a fixed set, together, to keep any dependence."""
        rows = rng.integers(_PRIOR_DRAWS, size=count)
        own = [draws[rows].reshape(count, -1) for draws in self._graph.prior]
        return np.hstack([*own, rng.standard_normal((count, self.habit_count))])

    def coordinates(self) -> dict[str, int]:
        graph = self._graph
        starts = np.cumsum([0, *(draws[0].size for draws in graph.prior)]).tolist()
        names = ["omega" if rv.name == "_spread" else rv.name for rv in graph.own_rvs]
        return {n: at for n, at in zip(names, starts, strict=False) if n in self.parameters}

    def run(self, search: bool, **settings: Any) -> tuple[Floats, dict[str, Floats]]:
        sampler = self._graph.sampler
        arrays = self._arrays | {"responses": self.packed_responses}
        read = (each.name for each in sampler.logp_func.get_shared())
        with_data = sampler.with_data(**{name: arrays[name] for name in read})
        if search or (self.own > 1 and not self._has_items):  # values that are not linear
            with_data = nuts.from_best_modes(
                with_data, self.size, settings["seed"], thorough=search
            )
        return nuts.run(with_data, self.size, low_rank=self.size <= _MOST_FOR_LOW_RANK, **settings)

    def key_fields(self) -> dict[str, object]:
        labels = [self._choices.columns or self._choices.names] if self._has_items else []
        return {"model": [self.model.key_fields(), *labels]}


def _times_omega(values: Any, unit: Any, vary: Vary) -> Any:
    """The sampler moves the logits' spread, which hardly depends on the other parameters. ω, in
    the outcomes' own units, does."""
    z = pm.Normal("_spread")
    level = SPREAD_SIGMA * z - pt.minimum(z - TAIL_FROM, 0) ** 2
    spread = SPREAD_MEDIAN * unit * pt.exp(vary(level, SPREAD_VARIATION))
    mean, square = values.mean(axis=0), (values**2).mean(axis=0)
    omega = spread / pt.sqrt(square - mean**2 * (1 - 1e-6) + 1e-200)
    return values * pm.Deterministic("omega", omega)


def _unconstrained(model: Any, rv: Any) -> Any:
    transform = model.rvs_to_transforms[rv]
    return rv if transform is None else transform.forward(rv, *rv.owner.inputs)
