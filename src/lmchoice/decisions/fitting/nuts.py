"""NUTS on a compiled density or a PyMC model, and its diagnostics.

The major versions of PyMC, PyTensor and ArviZ differ from one Python to the next.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from inspect import signature
from typing import Any

import numba
import numpy as np
from scipy.special import logsumexp

from lmchoice.decisions.data import Floats
from lmchoice.decisions.responses.native import log_density
from lmchoice.errors import InputError

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    import arviz
    import nutpie
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt
    from pytensor.gradient import grad_undefined
    from pytensor.graph.basic import Apply
    from pytensor.graph.op import Op
    from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

_STATISTICS = {
    "diverging": "diverging",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
    "energy": "energy",
    "lp": "logp",
    "n_steps": "n_steps",
}
_LOW_RANK: dict[str, Any] = (
    {"adaptation": "low_rank"}
    if "adaptation" in signature(nutpie.sample).parameters
    else {"low_rank_modified_mass_matrix": True}  # its name in nutpie 0.16.8
)
_AS_GOOD = 4.0  # a difference in two chains' mean log-density
_PADDING = 16  # z is lengthened to a multiple of this, so that like models share a wrapper


def padded(size: int) -> int:
    return size + -size % _PADDING


@contextmanager
def compiling() -> Iterator[None]:
    """Little is computed outside Numba, and that is not worth a C compiler."""
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"), warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
        yield


def compiled(model: Any) -> Any:
    """What nutpie calls, for a PyMC model whose unknowns are all in a variable z."""
    with compiling():
        return nutpie.compile_pymc_model(model, backend="numba", var_names=["z"])


def of_density(packed: Floats, size: int) -> Any:
    """The same for a density that `native.pack` gave."""
    return _wrapper(padded(size)).with_data(data=packed)


def from_best_modes(model: Any, size: int, seed: int, *, thorough: bool = True) -> Any:
    """The model, with chains that start where the best of several short ones ended.

    A chain could otherwise stay in a poor mode, or all of them agree on one. Where several are
    about as good, chains start in each, and R-hat shows it.
    """
    chains, tune, draws, depth = (20, 150, 30, 7) if thorough else (6, 50, 10, 4)
    x, statistics = run(
        model, size, chains=chains, tune=tune, draws=draws, accept=0.8, depth=depth, seed=seed
    )
    heights = statistics["lp"].mean(axis=1)
    starts = np.ones(((good := heights > heights.max() - _AS_GOOD).sum(), model.n_dim))
    starts[:, :size] = x[good, -1]  # nutpie refuses a start where any slope is 0
    return replace(model, initial_point_func=lambda seed: starts[seed % len(starts)].copy())


def run(
    model: Any,
    size: int,
    *,
    chains: int,
    tune: int,
    draws: int,
    accept: float,
    depth: int,
    seed: int,
    low_rank: bool = False,
) -> tuple[Floats, dict[str, Floats]]:
    """Draws of z (chains, draws, size), and the sampler's statistics under ArviZ's names."""
    sampler = nutpie.sample(
        model,
        chains=chains,
        tune=tune,
        draws=draws,
        target_accept=accept,
        maxdepth=depth,
        seed=seed,
        save_warmup=False,
        progress_bar=False,
        blocking=False,  # a blocking call would swallow Ctrl-C and return half a trace
        **(_LOW_RANK if low_rank else {}),
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    except RuntimeError as error:
        if "initialization points failed" not in str(error):
            raise
        raise InputError(
            "the choice model's values, or their gradient, are not finite at any starting point: "
            "look for the root or the logarithm of 0"
        ) from None
    statistics = trace["sample_stats"]
    return trace["posterior"]["z"].values[..., :size], {
        ours: statistics[theirs].values for ours, theirs in _STATISTICS.items()
    }


def rhat(draws: Floats, *, ranked: bool = True) -> float:
    """Of (chains, draws). Ranks make it robust to heavy tails, and ten times slower."""
    return float(arviz.rhat(draws, method="rank" if ranked else "split"))


def effective_sizes(draws: Floats) -> tuple[float, float]:
    """In the bulk, and at the 5% and 95% quantiles."""
    tail = arviz.ess(draws, method="tail", prob=(0.05, 0.95))
    return float(arviz.ess(draws, method="bulk")), float(tail)


def least_bfmi(energy: Floats) -> float:
    return float(np.min(arviz.bfmi(energy)))


def leave_out_weights(log_likelihood: Floats) -> tuple[Floats, Floats]:
    """Pareto-smoothed log-weights (menus, draws) that remove each menu, and each one's k."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if hasattr(arviz, "psislw"):
            weights, shape = arviz.psislw(-log_likelihood)
        else:  # ArviZ 1 takes the log-likelihood itself
            from arviz_stats.base import array_stats

            weights, shape = array_stats.psislw(log_likelihood)
    return weights - logsumexp(weights, axis=1, keepdims=True), shape


class Density(Op):  # type: ignore[misc]
    """`native.log_density` as a node of a graph: its outputs are the value and the gradient."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, list(inputs), [pt.dscalar(), inputs[0].type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        value, outputs[1][0] = log_density(*map(np.ascontiguousarray, inputs))
        outputs[0][0] = np.array(value)

    def pullback(self, inputs: Any, outputs: Any, gradients: Any) -> list[Any]:
        return [gradients[0] * outputs[1], grad_undefined(self, 1, inputs[1])]

    L_op = pullback  # its name before PyTensor 3


@register_funcify_default_op_cache_key(Density)  # type: ignore[untyped-decorator]
def _density_in_numba(op: Density, **_: Any) -> Any:
    def density(point: Floats, packed: Floats) -> tuple[Floats, Floats]:
        value, gradient = log_density(np.ascontiguousarray(point), np.ascontiguousarray(packed))
        return np.array(value), gradient

    return numba.njit(density), 1  # raise the number when this or `log_density` changes


@cache
def _wrapper(size: int) -> Any:
    """It takes any density, but a z of one length."""
    with pm.Model(model=None) as model:
        data = pytensor.shared(np.zeros(0), name="data")
        pm.Potential("density", Density()(pm.Flat("z", shape=size), data)[0])
    return compiled(model)
