"""`lmchoice.fit` and `lmchoice.check`. The commands of those names call these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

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
from lmchoice.decisions.seu.fits import draws_keys
from lmchoice.decisions.seu.planning import Design, resized
from lmchoice.decisions.seu.power import power
from lmchoice.decisions.seu.recovery import MAX_SIMULATIONS, recover
from lmchoice.decisions.seu.scenarios import Effect, Scenario
from lmchoice.decisions.seu.settings import Plan, Sampler
from lmchoice.errors import InputError, keyword
from lmchoice.report.parts import Report
from lmchoice.report.publish import publish
from lmchoice.store.folder import RunFolder, check_spares, open_folder, software
from lmchoice.store.records import key_of

if TYPE_CHECKING:
    import xarray

_PACKAGES = ("numba", "nutpie", "pymc", "arviz")
_POWER_SIZES = (50, 100, 200)
_POWER_TEMPERATURES = (0.0, 0.3, 0.7, 1.0, 1.5)


class ChoiceResults(Mapping[str, Any]):
    """The document that `--json` prints, as a mapping. `tables` has it as DataFrames."""

    def __init__(
        self,
        document: dict[str, Any],
        tables: dict[str, pd.DataFrame],
        out: Path | None,
        held: Sequence[Sequence["xarray.DataTree"]] = (),
    ) -> None:
        self._document, self.tables, self.out = document, tables, out
        self._held = held  # without a folder: for each fit, the published and the robust draws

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
        """A fit's posterior, in ArviZ's layout.

        Args:
            index: The fit's place in `self["fits"]`.
            robust: The robust form's draws, or else the published form's.
        """
        import xarray

        if "fits" not in self:
            raise InputError("a check keeps no draws: they come from lmchoice.fit")
        if self.out is None:
            return self._held[index][bool(robust)].copy(deep=True)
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
    chains: int | None = None,
    tune: int | None = None,
    draws: int | None = None,
    seed: int | None = None,
    sampler: Sampler | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> ChoiceResults:
    """Fit subjective expected utility models to choices among menus.

    Args:
        data: A long table (a path or a DataFrame), a Stan JSON file, a `Condition`, or a list.
        choice_models: m_01, m_02, m_11, m_21, m_31, or m_0 to m_3; one or a list. The default is
            m_21 if every condition has risky choices, and otherwise m_01.
        temperatures: One for each condition, to fit trends.
        features: For a long table: the uncertain items' features.
        lotteries: For a long table: the lotteries' probabilities, worst consequence first.
        orders: For Stan JSON: the file of problems, with their display orders.
        risky_orders: The same for the risky menus.
        consequences: How many there are, if the data do not say. The default is 3.
        priors: The mean and sd of log alpha, omega or kappa, such as {"alpha": (2.5, 1)}.
        hierarchical: Also fit all conditions in one model.
        design: Predictors for the hierarchical model, which it implies: a table with a column
            `condition`, or a mapping from each predictor to its value in each condition.
        compare: Compare the models on held-out menus.
        sensitivity: Refit under other priors, and other scales of the features.
        chains: Markov chains. The default is 4.
        tune: Warm-up steps in each chain. The default is 400.
        draws: Draws kept from each chain. The default is 1,000.
        seed: The same seed gives the same numbers. The default is 0.
        sampler: All the sampler's settings. The four above replace its own, where they are given.
        out: A folder for the draws and a report, in which no fit is repeated. Without it nothing
            is written, and the result holds the draws.
        progress: Called with a line of text as each fit begins.
    """
    sampler = replace(
        sampler or Sampler(), **_given(chains=chains, tune=tune, draws=draws, seed=seed)
    )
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
        sampler,
        hierarchical=names if hierarchical or design is not None else (),
        design=design,
        compare=compare,
        sensitivity=sensitivity,
    )
    check_plan(conditions, plan)
    trees: dict[str, xarray.DataTree] = {}
    compute = partial(analyse, conditions, plan, progress=progress, draws=trees)
    results = _run("fit", out, compute, fit_report.build_report)
    summary, tables = fit_report.summary(results), fit_report.tables(results)
    if out is not None:
        return ChoiceResults(summary, tables, Path(out))
    keys = (draws_keys(model, each, sampler) for each in conditions for model in plan.models)
    return ChoiceResults(summary, tables, None, [[trees[key] for key in forms] for forms in keys])


def check(
    design: Design | Data | None = None,
    choice_models: str | Sequence[str] | None = None,
    *,
    simulations: int | None = None,
    menus: int | Sequence[float] = (),
    presentations: int | None = None,
    items: int | None = None,
    dimensions: int | None = None,
    consequences: int | None = None,
    features: Source | None = None,
    lotteries: Source | None = None,
    orders: str | Path | None = None,
    risky_orders: str | Path | None = None,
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
) -> ChoiceResults:
    """Simulate choosers on a design, or on the first condition of some data, and fit them.

    With `slope` or `kappa`, the result is the power to detect it at each number of `menus`.
    Otherwise it is parameter recovery and calibration, with truths drawn from the prior.

    Args:
        design: Whatever `fit` takes as data, or a `Design`. The default is a random design.
        choice_models: As for `fit`. With `kappa`, the default is m_31.
        simulations: Data sets to simulate. The default is 100, and for power 40.
        menus: Menus in a context; for power, several numbers. The default is the design's own,
            and for power 50, 100 and 200.
        presentations: Without data: orders of each menu. The default is 3.
        items: Without data: alternatives in each context. The default is 30.
        dimensions: Without data: features of an item. The default is 32.
        consequences: How many there are, if the data do not say. The default is 3.
        features: For a long table: the uncertain items' features.
        lotteries: For a long table: the lotteries' probabilities, worst consequence first.
        orders: For Stan JSON: the file of problems, with their display orders.
        risky_orders: The same for the risky menus.
        priors: The mean and sd of log alpha, omega or kappa, such as {"alpha": (2.5, 1)}.
        alpha: The true α; for a slope, at the lowest temperature.
        slope: Give the power to detect this slope of α on temperature.
        temperatures: For a slope. The default is 0, 0.3, 0.7, 1 and 1.5.
        kappa: Give the power to detect this κ.
        copy: The chance that a repeat copies a menu's first choice.
        position_bias: A bonus to the logit of the first position.
        exact: Simulate probabilities, not choices.
        seed: The same seed gives the same numbers.
        out: A folder for the work and a report. A rerun resumes.
        progress: Called with a line of text after each simulation.
        ray: The address of a Ray cluster, to share the simulations.
    """
    for_power = slope is not None or kappa is not None
    runs = simulations if simulations is not None else 40 if for_power else 100
    if not 2 <= runs <= MAX_SIMULATIONS:
        raise InputError(f"the simulations must number 2 to {MAX_SIMULATIONS:,}, got {runs}")
    if temperatures is not None and slope is None:
        raise InputError("temperatures are for the power to detect a slope: give the slope too")
    rng = np.random.default_rng(Sampler(seed=seed).seed)
    menu_counts = _whole_menus(menus)
    files = _given(features=features, lotteries=lotteries, orders=orders, risky_orders=risky_orders)
    sizes = _given(presentations=presentations, items=items, dimensions=dimensions)
    design = _read_design(design, files, sizes, consequences, out)
    condition = _design(design, menu_counts, for_power, rng)
    has_risky = isinstance(design, Condition) and design.risky
    default = "m_31" if kappa is not None else "m_21" if has_risky else "m_01"
    plan = Plan(_names(choice_models, default), priors or {})
    check_plan([condition], plan)
    scenario = Scenario(copy, position_bias, exact, {} if alpha is None else {"alpha": alpha})
    levels = () if slope is None else tuple(temperatures or _POWER_TEMPERATURES)
    effects = [
        (model, Effect(alpha or float(np.exp(model.priors["alpha"].mu)), slope, levels, kappa))
        for model in plan.models
        if for_power
    ]
    for model, effect in effects:
        effect.check_model(model, condition)

    def compute(folder: RunFolder | None) -> dict[str, Any]:
        cache, counts = Cache(folder, progress, cluster), menu_counts or _POWER_SIZES
        recovered = [] if for_power else plan.models
        return {
            "design": overview(plan.models[0].used(condition)),
            "scenario": asdict(scenario),
            "recovery": [recover(m, condition, scenario, runs, seed, cache) for m in recovered],
            "power": [
                power(
                    m, condition, e, scenario, counts, runs, seed, cache, _planned_repeats(design)
                )
                for m, e in effects
            ],
        }

    with connect(ray) as cluster:
        results = _run("check", out, compute, check_report.build_report)
    return ChoiceResults(results, check_report.tables(results), None if out is None else Path(out))


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _whole_menus(menus: Any) -> list[int]:
    counts = np.atleast_1d(() if menus is None else menus).tolist()
    if not all(isinstance(count, int | float) and count % 1 == 0 for count in counts):
        raise InputError(f"{keyword('menus')} takes whole numbers, got {menus!r}")
    return list(map(int, counts))


def _read_design(
    design: Design | Data | None,
    files: dict[str, Any],
    sizes: dict[str, int],
    consequences: int | None,
    out: str | Path | None,
) -> Design | Condition:
    """The first condition of the data, or a design on paper with these sizes."""
    on_paper = design is None or isinstance(design, Design)
    sources = [] if on_paper else as_sources(cast(Data, design))
    if out is not None:
        check_spares(Path(out), [*sources, *files.values()])
    conditions = read_conditions(sources, **files, consequences=consequences)
    if on_paper:
        sizes = sizes | _given(lotteries=sizes.get("items"), consequences=consequences)
        return replace(design if isinstance(design, Design) else Design(), **sizes)
    if sizes:
        raise InputError(f"the data settle {keyword(next(iter(sizes)))}: leave out one of the two")
    if not conditions:
        raise InputError("the list of data is empty")
    return conditions[0]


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
    return resized(condition, menus[0], rng, _planned_repeats(design))


def _planned_repeats(design: Design | Condition) -> int | None:
    return design.presentations if isinstance(design, Design) else None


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
