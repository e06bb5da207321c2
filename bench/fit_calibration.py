"""Coverage of 90% intervals, calibration ranks, and recovery from exact probabilities.

    python -m bench.fit_calibration [--out DIR] [--scale 1.0] [CASE ...]

All cases take about 20 CPU minutes. With --out, an interrupted run resumes.
"""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from lmchoice.decisions.fitting.cache import Cache
from lmchoice.decisions.fitting.recovery import recover
from lmchoice.decisions.fitting.scenarios import Scenario
from lmchoice.decisions.seu.planning import Design
from lmchoice.decisions.seu.presets import PRESETS
from lmchoice.store.folder import open_folder


def exact(alpha: float, omega: float) -> Scenario:
    return Scenario(exact=True, first_position=1.5, planted={"alpha": alpha, "omega": omega})


CASES = {
    "independent": ("m_21", Scenario(), 400),
    "copied": ("m_21", Scenario(copy=1), 400),
    "m_01": ("m_01", Scenario(), 200),
    "exact-40-40": ("m_31", exact(40, 40), 30),
    "exact-100-40": ("m_21", exact(100, 40), 30),
    "exact-10-5": ("m_31", exact(10, 5), 30),
}


def run(case: str, scale: float, cache: Cache) -> bool:
    """Print a case's figures, and say whether it met its target."""
    name, scenario, runs = CASES[case]
    design = Design().condition(np.random.default_rng(0))
    result = recover(PRESETS[name], design, scenario, max(2, round(runs * scale)), 0, cache)
    met = True
    for form, found in ("published", result), ("robust", result["robust"]):
        for parameter, each in found["parameters"].items():
            share = each["coverage"]["share"]
            worst = max(abs(run["median"] / run["truth"] - 1) for run in each["runs"])
            print(
                f"{case:13} {name} {form:9} {parameter:6} n={result['simulations']} "
                f"covers {share:6.1%}  bias {each['bias']:+.3f}  rmse {each['rmse']:.3f}  "
                f"worst {worst:6.1%}  width {each['width']:.2f}  "
                f"ranks p={each['p_uniform']:.3f}  unconverged {found['unconverged_fits']}",
                flush=True,
            )
            if form == "published" and result["calibration_applies"]:
                met &= each["p_uniform"] > 0.01
            if form == "robust" and parameter != "delta":
                met &= 0.85 <= share <= (1 if scenario.exact else 0.95)
                met &= not (scenario.exact and parameter == "omega" and worst > 0.1)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--out", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the simulations")
    arguments = parser.parse_args()
    with open_folder(arguments.out, create="check") if arguments.out else nullcontext() as folder:
        cases = arguments.cases or CASES
        missed = [case for case in cases if not run(case, arguments.scale, Cache(folder))]
    if missed:
        sys.exit(f"outside the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
