"""Coverage of 90% intervals, bias, calibration ranks, and false departures from 1/T.

    python -m bench.fit_calibration [--out DIR] [--scale 1.0] [CASE ...]

A case is any whose name begins so. All take about 45 CPU minutes. With --out, a run resumes.
"""

import argparse
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import softmax

from lmchoice.decisions.catalogue import choice_models
from lmchoice.decisions.data import Condition
from lmchoice.decisions.fitting.analysis import analyse
from lmchoice.decisions.fitting.cache import Cache
from lmchoice.decisions.fitting.recovery import brief_sampler, recover
from lmchoice.decisions.fitting.scenarios import Scenario
from lmchoice.decisions.fitting.settings import Plan
from lmchoice.decisions.fitting.simulation import Simulator, choose
from lmchoice.decisions.seu.planning import Design
from lmchoice.store.folder import open_folder
from lmchoice.studies.decisions.temperature import temperature_curve

TEMPERATURES = 0.3, 1, 2
BOTH = Design().condition(np.random.default_rng(0))
RISKY, MONEY = replace(BOTH, uncertain=None), Design().with_money(np.random.default_rng(0))
FEATURES = Design(dimensions=4).condition(np.random.default_rng(0)).uncertain
ATTRIBUTES = Condition("planned", FEATURES)
NAMED = Condition("planned", replace(FEATURES, pool=FEATURES.pool[:, :0]))
PEOPLE = Design(presentations=8).with_money(np.random.default_rng(0))
PEOPLE = replace(
    PEOPLE,
    risky=replace(PEOPLE.risky, participant=np.arange(800) % 8),
    participants=tuple("abcdefgh"),
)


def heated(residual: float, **planted: float) -> list[Scenario]:
    """One chooser's logits, with a bonus of 1 for the first position, at each temperature."""
    return [
        Scenario(0, 1 / t, True, {k: v / t for k, v in planted.items()}, residual / t)
        for t in TEMPERATURES
    ]


EXACT = [Scenario(first_position=1, exact=True, residual=0.5)]
SIMULATIONS = {"ev": 400, "crra": 100, "cpt": 100}
CASES = {  # the model, the design, the scenarios, and the data sets of each
    "independent": ("m_21", BOTH, [Scenario()], 400),
    "copied": ("m_21", BOTH, [Scenario(copy=1)], 400),
    "m_01": ("m_01", BOTH, [Scenario()], 200),
    "kappa": ("m_31", BOTH, [Scenario(planted={"alpha": 20, "omega": 10})], 60),
    **{f"omega-{sd}": ("m_21", RISKY, heated(sd, omega=10), 70) for sd in (0, 0.5, 1)},
    **{f"alpha-{sd}": ("m_21", BOTH, heated(sd, alpha=20, omega=10), 25) for sd in (0, 0.5, 1)},
    **{f"choices-{name}": (name, MONEY, [Scenario()], n) for name, n in SIMULATIONS.items()},
    "planted-crra": (
        "crra",
        MONEY,
        [replace(EXACT[0], planted={"omega": 0.2, "curvature": 0.8})],
        300,
    ),
    **{f"exact-{name}": (name, MONEY, EXACT, 100) for name in ("ev", "crra", "cpt")},
    "choices-named": ("logit", NAMED, [Scenario()], 30),
    "choices-attributes": ("logit", ATTRIBUTES, [Scenario()], 60),
    "exact-named": ("logit", NAMED, EXACT, 30),
    "exact-attributes": ("logit", ATTRIBUTES, EXACT, 60),
    "participants": ("crra", PEOPLE, [Scenario()], 60),
}


def run(case: str, scale: float, cache: Cache) -> bool:
    """Print a case's figures, and say whether it met its target."""
    name, design, scenarios, runs = CASES[case]
    (model,), runs = choice_models([name], {}), max(2, round(runs * scale))
    results = [recover(model, design, each, runs, i, cache) for i, each in enumerate(scenarios)]
    met, exact = True, scenarios[0].exact
    for form in ["robust"] if exact else ["published", "robust"]:
        forms = [each["robust"] if form == "robust" else each for each in results]
        by_stem: dict[str, list] = {}
        for parameter, found in (pair for each in forms for pair in each["parameters"].items()):
            by_stem.setdefault(parameter.partition("[")[0], []).append(found)
        for stem, found in by_stem.items():
            share = np.mean([each["coverage"]["share"] for each in found])
            bias, width = (np.mean([each[key] for each in found]) for key in ("bias", "width"))
            ranks = f"ranks p={found[0]['p_uniform']:.3f}" if len(found) == 1 and not exact else ""
            print(
                f"{case:18} {name:5} {form:9} {stem:13} n={runs * len(scenarios)} covers "
                f"{share:6.1%}  bias {bias:+.3f}  width {width:.3f}  {ranks}  unconverged "
                f"{sum(each['unconverged_fits'] for each in forms)}",
                flush=True,
            )
            if form == "published" and results[0]["calibration_applies"] and len(found) == 1:
                met &= found[0]["p_uniform"] > 0.01
            if form == "robust" and stem != "delta":  # 85 to 95%, up to the simulations' own error
                slack = stats.norm.ppf(0.95) * np.sqrt(0.09 / runs / len(scenarios))
                most = 1 if exact and not scenarios[0].residual else 0.95 + slack
                met &= 0.85 - slack <= share <= most and (
                    not scenarios[0].planted or abs(bias) < 0.05
                )
    return met


def departures(scale: float) -> bool:
    """Choosers whose logits only divide by T, with residuals of sd 1: how many curves depart."""
    (model,), runs = choice_models(["m_21"], {}), max(2, round(30 * scale))
    simulator, counts = Simulator(model, RISKY), np.zeros(3, int)
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        z = simulator.chooser(rng, {"omega": 10}, 1)
        at_one = simulator.respond(z, rng, Scenario(exact=True, residual=1)).risky
        with np.errstate(divide="ignore"):
            probs = [softmax(np.log(at_one.responses) / t, axis=1) for t in (0.3, 0.7, 1, 2)]
        for kind, responses in enumerate([probs, [np.eye(4)[choose(p, rng)] for p in probs]]):
            conditions = [
                Condition(f"T={t}", risky=replace(at_one, responses=each), temperature=t)
                for t, each in zip((0.3, 0.7, 1, 2), responses, strict=True)
            ]
            fits = analyse(conditions, Plan(("m_21",), {}, brief_sampler(seed), False))["fits"]
            counts[kind] += temperature_curve(fits).departs.any()
        counts[2] += temperature_curve([fit | {"responses": ""} for fit in fits]).departs.any()
    print(f"Of {runs} curves, {counts[0]} of probabilities depart, and {counts[1]} of choices")
    print(f"Against plain 1/T, {counts[2]} of those of choices would")
    return counts[:2].max() <= stats.binom.ppf(0.95, runs, 0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = [*CASES, "departures"]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(every))
    parser.add_argument("--out", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the simulations")
    arguments = parser.parse_args()
    cases = [
        case for wanted in arguments.cases or [""] for case in every if case.startswith(wanted)
    ]
    with open_folder(arguments.out, create="check") if arguments.out else nullcontext() as folder:
        missed = [
            case
            for case in cases
            if not (
                run(case, arguments.scale, Cache(folder))
                if case in CASES
                else departures(arguments.scale)
            )
        ]
    if missed:
        sys.exit(f"outside the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
