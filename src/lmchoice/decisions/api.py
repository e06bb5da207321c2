"""`lmchoice.fit` and `lmchoice.check`. The commands of those names call these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lmchoice.cluster import connect
from lmchoice.decisions.data import MAX_PRESENTATIONS, Condition
from lmchoice.decisions.inputs.pools import Source
from lmchoice.decisions.inputs.reading import Data, as_sources, read_conditions, read_predictors
from lmchoice.decisions.reports import check as check_report
from lmchoice.decisions.reports import fit as fit_report
from lmchoice.decisions.seu.analysis import analyse, check_plan, overview
from lmchoice.decisions.seu.cache import Cache, Progress
from lmchoice.decisions.seu.planning import Design, resized
from lmchoice.decisions.seu.power import Effect, power
from lmchoice.decisions.seu.recovery import MAX_SIMULATIONS, Scenario, recover
from lmchoice.decisions.seu.settings import Plan, Sampler
from lmchoice.errors import InputError
from lmchoice.report.parts import Report
from lmchoice.report.publish import publish
from lmchoice.store.folder import RunFolder, check_spares, open_folder, software
from lmchoice.store.records import key_of

if TYPE_CHECKING:
    import xarray

_PACKAGES = ("numba", "nutpie", "pymc", "arviz")
_POWER_SIZES = (50, 100, 200)
_POWER_TEMPERATURES = (0.0, 0.3, 0.7, 1.0, 1.5)


class Results(Mapping[str, Any]):
    """The document that `--json` prints, as a mapping. `tables` has it as DataFrames."""

    def __init__(
        self, document: dict[str, Any], tables: dict[str, pd.DataFrame], out: Path | None
    ) -> None:
        self._document, self.tables, self.out = document, tables, out

    def __getitem__(self, key: str) -> Any:
        return self._document[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._document)

    def __len__(self) -> int:
        return len(self._document)

    def __repr__(self) -> str:
        frame = fit_report.estimates(self) if "fits" in self else check_report.overview(self)
        return frame.to_string(index=False)

    def draws(self, index: int = 0, *, robust: bool = True) -> "xarray.DataTree":
        """The draws of `self["fits"][index]`, in ArviZ's layout."""
        import xarray

        if self.out is None:
            raise InputError("draws are kept in a run folder: fit with out=DIR")
        fit = self["fits"][index]
        path = self.out / (fit["robust"] if robust else fit)["draws_file"]
        with xarray.open_datatree(path, engine="h5netcdf") as tree:
            return tree.load()


def fit(
    data: Data,
    choice_models: str | Sequence[str] | None = None,
    *,
    temperatures: Sequence[float] | None = None,
    features: Source | None = None,
    lotteries: Source | None = None,
    orders: str | Path | None = None,
    risky_orders: str | Path | None = None,
    consequences: int | None = None,
    priors: Mapping[str, tuple[float, float]] | None = None,
    hierarchical: bool = False,
    design: Source | Mapping[str, Sequence[float]] | None = None,
    compare: bool = False,
    sensitivity: bool = False,
    sampler: Sampler | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Results:
    """Fit SEU models to choices: Stan JSON files, long tables, or `Condition`s.

    The default model is m_21 if every condition has risky choices, and otherwise m_01. `design`
    implies `hierarchical`. With `out`, draws and a report are kept, and no fit is repeated.
    """
    sources = as_sources(data)
    if out is not None:
        check_spares(Path(out), [*sources, features, lotteries, orders, risky_orders, design])
    conditions = read_conditions(
        sources,
        features=features,
        lotteries=lotteries,
        orders=orders,
        risky_orders=risky_orders,
        consequences=consequences,
        temperatures=temperatures,
    )
    names = _names(choice_models, "m_21" if all(each.risky for each in conditions) else "m_01")
    if design is not None and not isinstance(design, Mapping):
        design = read_predictors(design, conditions)
    plan = Plan(
        names,
        priors or {},
        sampler or Sampler(),
        hierarchical=names if hierarchical or design is not None else (),
        design=design,
        compare=compare,
        sensitivity=sensitivity,
    )
    check_plan(conditions, plan)
    results = _run(
        "fit",
        out,
        lambda folder: analyse(conditions, plan, folder, progress),
        fit_report.build_report,
    )
    return Results(
        fit_report.summary(results), fit_report.tables(results), Path(out) if out else None
    )


def check(
    design: Design | Data | None = None,
    choice_models: str | Sequence[str] | None = None,
    *,
    simulations: int | None = None,
    menus: int | Sequence[int] = (),
    priors: Mapping[str, tuple[float, float]] | None = None,
    alpha: float | None = None,
    slope: float | None = None,
    temperatures: Sequence[float] | None = None,
    kappa: float | None = None,
    copy: float = 0.0,
    position_bias: float = 0.0,
    exact: bool = False,
    seed: int = 0,
    out: str | Path | None = None,
    progress: Progress | None = None,
    ray: str | None = None,
) -> Results:
    """Simulate choosers on a design, or on the first condition of some data, and fit them.

    With `slope` or `kappa`, the result is the power to detect it at each number of `menus`.
    Otherwise it is parameter recovery and calibration, with truths drawn from the prior.
    `ray` is the address of a cluster to share the simulations.
    """
    for_power = slope is not None or kappa is not None
    runs = simulations if simulations is not None else 40 if for_power else 100
    if not 2 <= runs <= MAX_SIMULATIONS:
        raise InputError(f"the simulations must number 2 to {MAX_SIMULATIONS:,}, got {runs}")
    if temperatures is not None and slope is None:
        raise InputError("temperatures are for the power to detect a slope: give the slope too")
    rng = np.random.default_rng(Sampler(seed=seed).seed)
    menus = [menus] if isinstance(menus, int) else menus
    if design is not None and not isinstance(design, Design):
        sources = as_sources(design)
        if out is not None:
            check_spares(Path(out), sources)
        design = read_conditions(sources)[0]
    condition = _design(design or Design(), menus, for_power, rng)
    has_risky = isinstance(design, Condition) and design.risky
    default = "m_31" if kappa is not None else "m_21" if has_risky else "m_01"
    plan = Plan(_names(choice_models, default), priors or {})
    check_plan([condition], plan)
    scenario = Scenario(copy, position_bias, exact, {} if alpha is None else {"alpha": alpha})
    heat = () if slope is None else tuple(temperatures or _POWER_TEMPERATURES)
    effects = [
        (model, Effect(alpha or float(np.exp(model.priors["alpha"].mu)), slope, heat, kappa))
        for model in plan.models
        if for_power
    ]
    for model, effect in effects:
        effect.check_model(model, condition)

    def compute(folder: RunFolder | None) -> dict[str, Any]:
        cache, sizes = Cache(folder, progress, cluster), menus or _POWER_SIZES
        recovered = [] if for_power else plan.models
        return {
            "design": overview(plan.models[0].used(condition)),
            "scenario": asdict(scenario),
            "recovery": [recover(m, condition, scenario, runs, seed, cache) for m in recovered],
            "power": [
                power(m, condition, e, scenario, sizes, runs, seed, cache) for m, e in effects
            ],
        }

    with connect(ray) as cluster:
        results = _run("check", out, compute, check_report.build_report)
    return Results(results, check_report.tables(results), Path(out) if out else None)


def _names(given: str | Sequence[str] | None, default: str) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or [default])


def _design(
    design: Design | Condition, menus: Sequence[int], for_power: bool, rng: np.random.Generator
) -> Condition:
    condition = design.condition(rng) if isinstance(design, Design) else design
    repeats = max(np.bincount(each.menu).max() for each in condition.contexts.values())
    if any(not 2 <= size <= MAX_PRESENTATIONS // repeats for size in menus):
        raise InputError(f"the menus must number 2 to {MAX_PRESENTATIONS // repeats:,}")
    if for_power or not menus:
        return condition
    if len(menus) > 1:
        raise InputError("several numbers of menus are for power: give a slope or a κ to detect")
    return resized(condition, menus[0], rng)


def _run(
    kind: str,
    out: str | Path | None,
    compute: Callable[[RunFolder | None], dict[str, Any]],
    build_report: Callable[[RunFolder], Report],
) -> dict[str, Any]:
    provenance = {"software": software(_PACKAGES)}
    if out is None:
        return compute(None) | provenance
    with open_folder(Path(out), create=kind) as folder:
        results = compute(folder) | provenance
        folder.records.put({(key := key_of("results", results)): results})
        folder.manifest.contents = {"results": key}
        publish(build_report(folder), folder)
    return results
