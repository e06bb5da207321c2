"""Parameter recovery and simulation-based calibration: fit choosers whose truth is known."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import Condition, Floats
from lmchoice.decisions.fitting import forward, trends
from lmchoice.decisions.fitting.cache import Cache
from lmchoice.decisions.fitting.posterior import sample
from lmchoice.decisions.fitting.scenarios import Scenario
from lmchoice.decisions.fitting.settings import Sampler
from lmchoice.decisions.fitting.simulation import Simulator
from lmchoice.decisions.fitting.wording import is_logged

RANKS = 100  # a truth's rank among 99 thinned draws is one of these
BINS = 10
MAX_SIMULATIONS = 10_000


def brief_sampler(seed: int) -> Sampler:
    """Short chains: over many simulations their noise averages out."""
    return Sampler(chains=2, tune=200, draws=300, retries=1, seed=seed, rough=True)


def simulation_key(model: ChoiceModel, design: Condition) -> list[object]:
    """What a model and a design add to it. Each later part joins only where it matters."""
    used, own, robust = model.used(design), model.key_fields(), model.robust_form([design])
    if robust.key_fields() | {"robust": False} != own:
        own["robust form"] = robust.key_fields()
    if any(each.responses.max() > 1 for each in used.contexts.values()):
        own["counts"] = True
    return [own, used.fingerprint]


def recover(
    model: ChoiceModel, design: Condition, scenario: Scenario, runs: int, seed: int, cache: Cache
) -> dict[str, Any]:
    """For the published and the robust form: each parameter's errors, coverage and ranks."""
    inputs = [*simulation_key(model, design), scenario.key_fields(), seed]
    jobs = [partial(_simulate, model, design, scenario, seed, index) for index in range(runs)]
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
    model: ChoiceModel, design: Condition, scenario: Scenario, seed: int, index: int
) -> dict[str, Any]:
    rng, simulator = np.random.default_rng([seed, index]), Simulator(model, design)
    z = simulator.chooser(rng, scenario.planted, scenario.first_position)
    data = simulator.respond(z, rng, scenario)
    truth = forward.constrained_params(simulator.problem, z)
    result: dict[str, Any] = {}
    forms = model.plain_form(data), model.robust_form([data])
    for label, form in zip(("published", "robust"), forms, strict=True):
        if result and form == forms[0]:
            result[label] = result["published"]
            continue
        posterior = sample(form.problem([data]), brief_sampler(seed))
        draws = posterior.flat
        found = {p: _against(truth[p][0], draws[p][:, 0]) for p in posterior.parameters}
        for k in range(steps := np.size(truth.get("delta", 0)) - 1):  # the last step follows
            name = f"delta_{k + 1}" if steps > 1 else "delta"
            found[name] = _against(truth["delta"][k], draws["delta"][:, k])
        result[label] = {"parameters": found, "unconverged": not posterior.diagnostics["converged"]}
    return result


def _against(truth: float, draws: Floats) -> dict[str, float]:
    thinned = draws[np.linspace(0, len(draws) - 1, RANKS - 1).astype(np.int64)]
    return {"truth": float(truth), **trends.interval(draws), "rank": int((thinned < truth).sum())}


def _summary(results: list[dict[str, Any]]) -> dict[str, Any]:
    parameters = {}
    for name in results[0]["parameters"]:
        if not all(name in each["parameters"] for each in results):
            continue
        runs = [each["parameters"][name] for each in results]
        column = {key: np.array([run[key] for run in runs]) for key in runs[0]}
        covered = (column["q05"] <= column["truth"]) & (column["truth"] <= column["q95"])
        logged = is_logged(name, column["q05"].min())
        scale = np.log if logged else np.asarray
        error = scale(column["median"]) - scale(column["truth"])
        counts = np.bincount(column["rank"] * BINS // RANKS, minlength=BINS)
        parameters[name] = {
            "coverage": proportion(covered.tolist()),
            "of_logarithm": logged,  # says the scale of the next three
            "bias": float(error.mean()),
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
