"""Power: how often a design of a given size would detect a slope in α, or a κ other than 1."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from lmchoice.decisions.data import Condition
from lmchoice.decisions.fitting import trends
from lmchoice.decisions.fitting.cache import Cache
from lmchoice.decisions.fitting.posterior import sample
from lmchoice.decisions.fitting.recovery import brief_sampler, proportion, simulation_key
from lmchoice.decisions.fitting.scenarios import Effect, Scenario
from lmchoice.decisions.fitting.simulation import Simulator
from lmchoice.decisions.seu.planning import resized, usual_repeats
from lmchoice.decisions.seu.presets import SeuModel

WANTED = 0.8


def power(
    model: SeuModel,
    design: Condition,
    effect: Effect,
    scenario: Scenario,
    sizes: Sequence[int],
    runs: int,
    seed: int,
    cache: Cache,
    repeats: int | None = None,
) -> dict[str, Any]:
    """An effect is detected if its robust 90% interval lies wholly on the true side of none.

    `repeats` is how often each menu is shown, if that is not to be read from the design.
    """
    inputs = [*simulation_key(model, design), effect.key_fields(), scenario.key_fields(), seed]
    if repeats and {repeats} != set(map(usual_repeats, design.contexts.values())):
        inputs.append({"repeats": repeats})
    rows = []
    for menus in sorted(set(sizes)):
        one = partial(_simulate, model, design, repeats, effect, scenario)
        jobs = [partial(one, [seed, menus, index]) for index in range(runs)]
        results = cache.simulations("power", [*inputs, menus], f"{model.name}, {menus} menus", jobs)
        rows += [
            {
                "effect": name,
                "menus": menus,
                "power": proportion([each["detected"][name] for each in results]),
                "unconverged_fits": sum(each["unconverged"] for each in results),
            }
            for name in results[0]["detected"]
        ]
    enough = {row["effect"]: None for row in rows} | {
        row["effect"]: row["menus"] for row in rows[::-1] if row["power"]["share"] >= WANTED
    }
    return {
        "choice_model": model.name,
        "simulations": runs,
        "effect": {**asdict(effect), "temperatures": list(effect.temperatures)},
        "by_size": rows,
        "menus_needed": enough,
    }


def _simulate(
    model: SeuModel,
    design: Condition,
    repeats: int | None,
    effect: Effect,
    scenario: Scenario,
    seed: list[int],
) -> dict[str, Any]:
    """One study: new menus, and one chooser whose α alone changes with temperature."""
    rng = np.random.default_rng(seed)
    simulator = Simulator(model, resized(design, seed[1], rng, repeats))
    fits = []
    for alpha in effect.alphas:
        planted = {"alpha": alpha, "omega": alpha * (effect.kappa or 1)}
        z = simulator.chooser(np.random.default_rng([*seed, 1]), planted, scenario.first_position)
        data = simulator.respond(z, rng, scenario)
        fits.append(sample(model.robust_form([data]).problem([data]), brief_sampler(seed[0])))
    alphas, omegas = (np.array([fit.thinned(name) for fit in fits]) for name in ("alpha", "omega"))
    detected = {}
    if effect.slope is not None:
        found = trends.trend(effect.temperatures, alphas)["slope"]
        detected["slope"] = _detected(found, effect.slope)
    if effect.kappa is not None:
        found = trends.between_contexts(alphas, omegas)["aggregate"]["difference"]
        detected["kappa"] = _detected(found, 1 - effect.kappa)
    unconverged = sum(not fit.diagnostics["converged"] for fit in fits)
    return {"detected": detected, "unconverged": unconverged}


def _detected(interval: dict[str, float], truth: float) -> bool:
    """With no true effect, either side counts: the result is the rate of false alarms."""
    return (truth <= 0 and interval["q95"] < 0) or (truth >= 0 and interval["q05"] > 0)
