"""Parameter recovery and simulation-based calibration: fit choosers whose truth is known."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from lmchoice.decisions.data import Condition, Floats
from lmchoice.decisions.seu import forward, keys, trends
from lmchoice.decisions.seu.cache import Cache
from lmchoice.decisions.seu.encoding import Problem
from lmchoice.decisions.seu.posterior import sample
from lmchoice.decisions.seu.presets import ChoiceModel
from lmchoice.decisions.seu.scenarios import Scenario
from lmchoice.decisions.seu.settings import Sampler

RANKS = 100  # a truth's rank among 99 thinned draws is one of these
BINS = 10
MAX_SIMULATIONS = 10_000


def brief_sampler(seed: int, exact: bool = False) -> Sampler:
    """Short chains: over many simulations their noise averages out."""
    return Sampler(
        chains=2, tune=200, draws=600 if exact else 300, retries=1, seed=seed, rough=True
    )


def recover(
    model: ChoiceModel, design: Condition, scenario: Scenario, runs: int, seed: int, cache: Cache
) -> dict[str, Any]:
    """For the published and the robust form: each parameter's errors, coverage and ranks."""
    simulator = forward.Simulator(model, design)
    fingerprint = model.used(design).fingerprint
    inputs = [keys.model_fields(model), fingerprint, keys.scenario_fields(scenario), seed]
    jobs = [partial(_simulate, model, simulator, scenario, seed, index) for index in range(runs)]
    results = cache.simulations("simulation", inputs, model.name, jobs)
    return {
        "choice_model": model.name,
        "simulations": runs,
        # Only then do the simulations follow the model, so that ranks must be uniform.
        "calibration_applies": scenario == Scenario(),
        **_summary([each["published"] for each in results]),
        "robust": _summary([each["robust"] for each in results]),
    }


def proportion(hits: Sequence[bool]) -> dict[str, float]:
    """A share, with its 90% Wilson interval."""
    low, high = stats.binomtest(int(sum(hits)), len(hits)).proportion_ci(0.9, "wilson")
    return {"share": sum(hits) / len(hits), "q05": float(low), "q95": float(high)}


def _simulate(
    model: ChoiceModel, simulator: forward.Simulator, scenario: Scenario, seed: int, index: int
) -> dict[str, Any]:
    rng = np.random.default_rng([seed, index])
    z = simulator.chooser(rng, first_position=scenario.first_position, **scenario.planted)
    data = simulator.respond(z, rng, copy=scenario.copy, exact=scenario.exact)
    truth = forward.constrained_params(simulator.problem, z)
    result = {}
    for label, form in ("published", model), ("robust", model.as_robust()):
        posterior = sample(Problem(form, [data]), brief_sampler(seed, scenario.exact))
        constrained_params = posterior.constrained_params
        found = {
            p: _against(truth[p][0], constrained_params[p].ravel()) for p in posterior.parameters
        }
        for k in range(design_steps := truth["delta"].size - 1):  # the last step follows
            name = f"delta_{k + 1}" if design_steps > 1 else "delta"
            found[name] = _against(truth["delta"][k], constrained_params["delta"][..., k].ravel())
        result[label] = {"parameters": found, "unconverged": not posterior.diagnostics["converged"]}
    return result


def _against(truth: float, draws: Floats) -> dict[str, float]:
    thinned = draws[np.linspace(0, len(draws) - 1, RANKS - 1).astype(np.int64)]
    return {"truth": float(truth), **trends.interval(draws), "rank": int((thinned < truth).sum())}


def _summary(results: list[dict[str, Any]]) -> dict[str, Any]:
    parameters = {}
    for name in results[0]["parameters"]:
        runs = [each["parameters"][name] for each in results]
        column = {key: np.array([run[key] for run in runs]) for key in runs[0]}
        covered = (column["q05"] <= column["truth"]) & (column["truth"] <= column["q95"])
        scale = np.asarray if name.startswith("delta") else np.log
        error = scale(column["median"]) - scale(column["truth"])
        counts = np.bincount(column["rank"] * BINS // RANKS, minlength=BINS)
        parameters[name] = {
            "coverage": proportion(covered.tolist()),
            "bias": float(error.mean()),  # like the next two, in logarithms except for δ
            "rmse": float(np.sqrt((error**2).mean())),
            "width": float((scale(column["q95"]) - scale(column["q05"])).mean()),
            "rank_counts": counts.tolist(),
            "p_uniform": float(stats.chisquare(counts).pvalue),
            "runs": runs,
        }
    return {
        "parameters": parameters,
        "unconverged_fits": sum(each["unconverged"] for each in results),
    }
