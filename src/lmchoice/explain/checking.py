"""`lmchoice.check`"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmchoice.cluster import connect
from lmchoice.decisions.catalogue import default_name
from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import MAX_PRESENTATIONS, Condition
from lmchoice.decisions.fitting.analysis import check_plan, overview
from lmchoice.decisions.fitting.cache import Cache, Progress
from lmchoice.decisions.fitting.recovery import MAX_SIMULATIONS, recover
from lmchoice.decisions.fitting.scenarios import Effect, Scenario
from lmchoice.decisions.fitting.settings import Plan, Sampler
from lmchoice.decisions.fitting.simulation import Simulator
from lmchoice.decisions.inputs.pools import Source
from lmchoice.decisions.inputs.reading import Data, read_conditions
from lmchoice.decisions.reports import check as check_report
from lmchoice.decisions.seu.planning import Design, resized
from lmchoice.decisions.seu.power import power
from lmchoice.decisions.seu.presets import SeuModel
from lmchoice.errors import InputError, keyword
from lmchoice.explain.outputs import ChoiceResults, Models, as_models, computed, given
from lmchoice.explain.sources import as_tables
from lmchoice.store.folder import RunFolder, check_spares

_POWER_SIZES = (50, 100, 200)
_POWER_TEMPERATURES = (0.0, 0.3, 0.7, 1.0, 1.5)


def check(
    design: Design | Data | None = None,
    choice_models: Models = None,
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
    planted: Mapping[str, float] | None = None,
    slope: float | None = None,
    temperatures: Sequence[float] | None = None,
    kappa: float | None = None,
    copy: float = 0.0,
    position_bias: float = 0.0,
    exact: bool = False,
    residual: float = 0.0,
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
        dimensions: Without data: features of an item. The default is 32, and for logit none.
        consequences: How many there are, if the data do not say. The default is 3.
        features: As for `fit`.
        lotteries: As for `fit`.
        orders: For Stan JSON: the file of problems, with their display orders.
        risky_orders: The same for the risky menus.
        priors: The mean and sd of log alpha, omega or kappa, such as {"alpha": (2.5, 1)}.
        alpha: The true α; for a slope, at the lowest temperature.
        planted: Other true values, such as {"omega": 10, "curvature": 0.8}.
        slope: Give the power to detect this slope of α on temperature.
        temperatures: For a slope. The default is 0, 0.3, 0.7, 1 and 1.5.
        kappa: Give the power to detect this κ.
        copy: The chance that a repeat copies a menu's first choice.
        position_bias: A bonus to the logit of the first position.
        exact: Simulate probabilities, not choices.
        residual: The sd of what is added to each logit by menu, and again by order.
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
    files = given(features=features, lotteries=lotteries, orders=orders, risky_orders=risky_orders)
    sizes = given(presentations=presentations, items=items, dimensions=dimensions)
    design = _read_design(design, files, sizes, consequences, out)
    default = default_name([design]) if isinstance(design, Condition) else "m_01"
    plan = Plan(as_models(choice_models, default if kappa is None else "m_31"), priors or {})
    if isinstance(design, Design) and len({type(model) for model in plan.models}) > 1:
        raise InputError("without data, these models need different designs: check them apart")
    condition = _design(design, plan.models[0], "dimensions" in sizes, rng)
    condition = _with_menus(condition, menu_counts, for_power, rng, _planned_repeats(design))
    check_plan([condition], plan)
    truths = dict(planted or {}) | given(alpha=alpha)
    scenario = Scenario(copy, position_bias, exact, truths, residual)
    for model in plan.models if truths else ():
        Simulator(model, condition).check_planted(truths)
    levels = () if slope is None else tuple(temperatures or _POWER_TEMPERATURES)
    effects = [
        _effect(m, condition, truths, slope, levels, kappa) for m in plan.models if for_power
    ]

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
        results = computed("check", out, compute, check_report.build_report)
    return ChoiceResults(results, check_report.tables(results), None if out is None else Path(out))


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
    sources, tables = ([], []) if on_paper else as_tables(design)
    if out is not None:
        check_spares(Path(out), [*sources, *files.values()])
    conditions = read_conditions(tables, **files, consequences=consequences)
    if on_paper:
        sizes = sizes | given(lotteries=sizes.get("items"), consequences=consequences)
        return replace(design if isinstance(design, Design) else Design(), **sizes)
    if sizes:
        raise InputError(f"the data settle {keyword(next(iter(sizes)))}: leave out one of the two")
    if not conditions:
        raise InputError("the list of data is empty")
    return conditions[0]


def _design(
    design: Design | Condition, model: ChoiceModel, features: bool, rng: np.random.Generator
) -> Condition:
    """One on paper takes the form that the model needs."""
    if isinstance(design, Condition):
        return design
    if isinstance(model, SeuModel):
        return design.condition(rng)
    from lmchoice.decisions.models.pymc_model import LotteryModel

    if isinstance(model, LotteryModel):
        return design.with_money(rng)
    items = design.condition(rng).contexts["uncertain"]
    return Condition("planned", items if features else replace(items, pool=items.pool[:, :0]))


def _with_menus(
    condition: Condition,
    menus: Sequence[int],
    for_power: bool,
    rng: np.random.Generator,
    planned_repeats: int | None,
) -> Condition:
    repeats = max(np.bincount(each.menu).max() for each in condition.contexts.values())
    if any(not 2 <= size <= MAX_PRESENTATIONS // repeats for size in menus):
        raise InputError(f"the menus must number 2 to {MAX_PRESENTATIONS // repeats:,}")
    if condition.participants and (menus or for_power):
        raise InputError("a design with participants keeps its own menus, and gives no power")
    if for_power or not menus:
        return condition
    if len(menus) > 1:
        raise InputError("several numbers of menus are for power: give a slope or a κ to detect")
    return resized(condition, menus[0], rng, planned_repeats)


def _effect(
    model: ChoiceModel,
    condition: Condition,
    truths: Mapping[str, float],
    slope: float | None,
    levels: tuple[float, ...],
    kappa: float | None,
) -> tuple[SeuModel, Effect]:
    if not isinstance(model, SeuModel):
        raise InputError(f"power is for a slope of α or a κ, and {model.name} has neither")
    if set(truths) - {"alpha"}:
        raise InputError("for power, only α can be planted")
    alpha = truths.get("alpha", float(np.exp(model.priors["alpha"].mu)))
    effect = Effect(alpha, slope, levels, kappa)
    effect.check_model(model, condition)
    return model, effect


def _planned_repeats(design: Design | Condition) -> int | None:
    return design.presentations if isinstance(design, Design) else None
