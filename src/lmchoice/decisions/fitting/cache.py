"""Finished work, kept in a run folder so that none is repeated."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lmchoice.cluster import Cluster, Job, Needs
from lmchoice.decisions.fitting import forward
from lmchoice.decisions.fitting.posterior import Posterior, fit_key, sample
from lmchoice.decisions.fitting.problem import Problem
from lmchoice.decisions.fitting.settings import METHOD, Sampler
from lmchoice.files import replacing
from lmchoice.store.folder import RunFolder
from lmchoice.store.records import key_of

if TYPE_CHECKING:
    import xarray

Progress = Callable[[str], None]

_WORKER_BYTES = 1e9  # PyMC, the compiled model and one fit


class Cache:
    """Without a folder everything is computed, and nothing is kept but any `draws`, by fit key."""

    def __init__(
        self,
        folder: RunFolder | None = None,
        progress: Progress | None = None,
        cluster: Cluster | None = None,
        draws: dict[str, "xarray.DataTree"] | None = None,
    ) -> None:
        self._draws = draws
        self._cluster = cluster
        self._folder = folder
        self._progress = progress

    @property
    def keeps(self) -> bool:
        return self._folder is not None

    def record(self, kind: str, determinants: object, doing: str, make: Callable[[], Any]) -> Any:
        """The stored JSON value, or a new one from `make`. Progress hears `doing` only then."""
        key = key_of(kind, [determinants, METHOD])
        if self._folder and key in self._folder.records:
            return self._folder.records[key]
        if self._progress:
            self._progress(doing)
        return self._keep(key, make())

    def simulations(
        self, kind: str, shared: list[Any], doing: str, jobs: Sequence[Job]
    ) -> list[Any]:
        """A record for each job, which `shared` and its index determine. A cluster shares them."""
        keys = {job: key_of(kind, [[*shared, index], METHOD]) for index, job in enumerate(jobs)}
        stored = self._folder.records if self._folder else None
        values = {job: stored[key] for job, key in keys.items() if stored and key in stored}
        for job, value in self._results([job for job in jobs if job not in values]):
            values[job] = self._keep(keys[job], value)
            if self._progress:
                self._progress(f"{doing}: simulation {len(values)} of {len(jobs)}")
        return [values[job] for job in jobs]

    def _results(self, jobs: list[Job]) -> Iterator[tuple[Job, Any]]:
        if self._cluster is None or not jobs:
            yield from ((job, job()) for job in jobs)
            return
        needs = Needs(memory=_WORKER_BYTES, most=len(jobs))
        for _, job, result in self._cluster.run({"simulations": iter(jobs)}, needs):
            if isinstance(result, Exception):
                raise result
            yield job, result

    def _keep(self, key: str, made: object) -> Any:
        value = json.loads(json.dumps(made, allow_nan=False))
        if self._folder:
            self._folder.records.put({key: value})
        return value

    def posterior(self, problem: Problem, sampler: Sampler) -> Posterior:
        """A fit whose draws are kept, as `draws_file` names them."""
        if not self._folder:
            posterior = sample(problem, sampler)
            if self._draws is not None:
                self._draws[fit_key(problem, sampler)] = _as_tree(posterior)
            return posterior
        self._folder.subfolder("draws")
        path = self._folder.path / draws_file(problem, sampler)
        if stored := _load(path, problem, sampler):
            return stored
        posterior = sample(problem, sampler)
        with replacing(path) as scratch:
            _as_tree(posterior).to_netcdf(scratch, engine="h5netcdf")
        return posterior


def draws_file(problem: Problem, sampler: Sampler) -> str:
    return f"draws/{fit_key(problem, sampler)}.nc"


def _as_tree(posterior: Posterior) -> "xarray.DataTree":
    """ArviZ's layout, built with xarray, which both of its major versions read."""
    import xarray as xr

    problem, params = posterior.problem, posterior.constrained_params
    chains, draws, _ = posterior.z.shape
    coordinates: dict[str, Any] = {"chain": range(chains), "draw": range(draws)}
    named: dict[str, tuple[list[str], Any]] = {"z": (["unknown"], posterior.z.astype(np.float32))}
    groups: dict[str, dict[str, Any]] = {}
    for name in posterior.parameters:
        stem, _, label = name.partition("[")
        groups.setdefault(stem, {})[label[:-1]] = params[name]
    for stem, members in groups.items():  # a vector's entries are one variable again
        axes, values = [], next(iter(members.values()))
        if "" not in members:
            axes, values = [f"{stem}_of"], np.stack(list(members.values()), axis=-1)
            coordinates[axes[0]] = list(members)
        named[stem] = ["condition", *axes], values[:, :, : len(problem.conditions)]
        if problem.participants:
            named[f"{stem}_by_participant"] = ["participant", *axes], values[:, :, 1:]
    if "delta" in params:
        named["delta"] = ["step"], params["delta"]
    if problem.model.robust:
        by_slot = (chains, draws, len(problem.conditions), 2, -1)
        position, noise = (each.reshape(by_slot) for each in forward.habits(problem, posterior.z))
        named["b"] = ["condition", "context", "position"], position
        coordinates |= {"context": ["uncertain", "risky"], "order": ["same", "other"]}
        for exact in {each.exact for each in problem.displays}:
            named["sigma" if exact else "lambda"] = ["condition", "context", "order"], noise
    unknowns = xr.Dataset(
        {name: (["chain", "draw", *axes], values) for name, (axes, values) in named.items()},
        coordinates,
        {"attempts": posterior.attempts},
    )
    statistics = xr.Dataset(
        {name: (["chain", "draw"], values) for name, values in posterior.statistics.items()},
        {name: coordinates[name] for name in ("chain", "draw")},
    )
    if len(problem.conditions) == 1:
        unknowns = unknowns.squeeze("condition")
    return xr.DataTree.from_dict({"posterior": unknowns, "sample_stats": statistics})


def _load(path: Path, problem: Problem, sampler: Sampler) -> Posterior | None:
    """None if the file is missing or damaged: the same seed gives the same draws again."""
    import xarray as xr

    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            z, attempts = tree["posterior"]["z"].values, tree["posterior"].attrs["attempts"]
            statistics = {str(n): v.values for n, v in tree["sample_stats"].data_vars.items()}
    except (OSError, KeyError, ValueError):
        return None
    return Posterior(problem, sampler, np.array(z, np.float64), statistics, int(attempts))
