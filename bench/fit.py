"""The speed of `lmchoice fit`, against its targets.

    python -m bench.fit [stan] [five] [fifteen] [scaling] [few_features]

It needs the GPT-4o data in ../shared, and micromamba for CmdStan. Keep the machine quiet.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import fit_peers
from bench.timing import watched
from lmchoice.decisions.data import Condition
from lmchoice.decisions.fitting import nuts
from lmchoice.decisions.fitting.posterior import sample
from lmchoice.decisions.fitting.scenarios import Scenario
from lmchoice.decisions.fitting.settings import Sampler
from lmchoice.decisions.fitting.simulation import Simulator
from lmchoice.decisions.inputs.reading import read_conditions
from lmchoice.decisions.seu.planning import Design
from lmchoice.decisions.seu.presets import PRESETS

DATA = fit_peers.ROOT.parent / "shared" / "data" / "gpt4o-insurance"
FILES = sorted(DATA.glob("stan_data_T*.json"))
FIT = [sys.executable, "-m", "lmchoice", "fit", "--json"]
TEMPERATURES = ["--temperatures", "0,0.3,0.7,1,1.5"]


def shown(label: str, command: list) -> tuple[float, float]:
    seconds, gigabytes = watched(command)
    print(f"  {label:52} {seconds:6.1f} s {gigabytes:5.2f} GB", flush=True)
    return seconds, gigabytes


def stan(scratch: Path) -> bool:
    """Bulk ESS of α per CPU second, start-up apart: at least twice Stan's."""
    program = fit_peers.build_stan("fit_reduced")
    problems = [PRESETS["m_01"].problem([each]) for each in read_conditions(FILES)]
    sample(problems[0], Sampler(tune=20, draws=20, retries=0))
    totals = np.zeros((2, 2))
    for seed in range(2):
        for path, problem in zip(FILES, problems, strict=True):
            start = time.process_time()
            alpha = sample(problem, Sampler(seed=seed)).constrained_params["alpha"][..., 0]
            seconds = time.process_time() - start
            draws, theirs = fit_peers.run_stan(program, fit_peers.stan_data(path), seed, scratch)
            runs = (alpha, seconds), (draws[..., -1], theirs)
            found = np.array([[nuts.effective_sizes(draws)[0], cpu] for draws, cpu in runs])
            totals += found
            cells = (
                f"{name} α {np.median(draws):5.1f} ESS {ess:5.0f} in {cpu:4.1f} s"
                for name, (draws, _), (ess, cpu) in zip(("ours", "Stan"), runs, found, strict=True)
            )
            print(f"  {path.stem}: {', '.join(cells)}", flush=True)
    ours, theirs = totals[:, 0] / totals[:, 1]
    print(f"  ESS per CPU second: ours {ours:.0f}, Stan {theirs:.0f}, ratio {ours / theirs:.2f}")
    return bool(ours >= 2 * theirs)


def five(scratch: Path) -> bool:
    """Five conditions with checks and robust fits: no slower than a bare script."""
    bare = [sys.executable, "-m", "bench.fit_peers"]
    shown("bare script, one condition, to warm its cache", [*bare, FILES[0]])
    theirs, _ = shown("bare script", [*bare, *FILES])
    ours, _ = shown("fit", [*FIT, *FILES, *TEMPERATURES])
    full = [
        *FIT,
        *FILES,
        *TEMPERATURES,
        "--orders",
        DATA / "problems.json",
        "--out",
        scratch / "five",
    ]
    shown("fit with display orders, draws and the report", full)
    shown("the same again, from the run folder", full)
    return ours <= theirs


def fifteen(scratch: Path) -> bool:
    """Three models at five temperatures, of the source's size: about 90 s."""
    files = [
        saved(simulated(100, alpha, 0.7 * alpha, seed), scratch / f"t{seed}.json")
        for seed, alpha in enumerate((70, 55, 55, 40, 36))
    ]
    models = ["--choice-model", "m_11,m_21,m_31"]
    return shown("15 published and 15 robust fits", [*FIT, *files, *TEMPERATURES, *models])[0] < 100


def scaling(scratch: Path) -> bool:
    """Ten times the choices: at most ten times the time, in under 2 GB."""
    (small, _), (large, memory) = (
        shown(
            f"m_21, {6 * n:,} choices", [*FIT, saved(simulated(n, 30, 20, 0), scratch / "s.json")]
        )
        for n in (100, 1000)
    )
    return large <= 10 * small and memory < 2


def few_features(scratch: Path) -> bool:
    """6,000 choices among 12 items of four features: under 30 s."""
    data = simulated(1000, 25, 15, 0, items=12, lotteries=12, dimensions=4)
    return shown("m_21", [*FIT, saved(data, scratch / "few.json")])[0] < 30


def simulated(menus: int, alpha: float, omega: float, seed: int, **sizes: int) -> Condition:
    design = Design(menus, **sizes).condition(np.random.default_rng(0))
    simulator = Simulator(PRESETS["m_21"], design)
    rng = np.random.default_rng(seed)
    return simulator.respond(
        simulator.chooser(rng, {"alpha": alpha, "omega": omega}), rng, Scenario(0.3)
    )


def saved(condition: Condition, path: Path) -> Path:
    data: dict[str, object] = {}
    for names, choices in zip(("MRDwIy", "NSKxJz"), condition.contexts.values(), strict=True):
        shown = choices.shown
        members = (shown[:, :, None] == np.arange(len(choices.pool))).sum(axis=1)
        chosen = ((shown >= 0) & (shown <= shown[choices.responses > 0][:, None])).sum(axis=1)
        arrays = (each.tolist() for each in (choices.pool, members, chosen))
        data |= zip(names, (len(shown), *choices.pool.shape, *arrays), strict=True)
    path.write_text(json.dumps(data))
    return path


def main() -> None:
    parts = {part.__name__: part for part in (stan, five, fifteen, scaling, few_features)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    names = parser.parse_args().parts or parts
    if not FILES:
        sys.exit(f"{DATA} is absent")
    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            print(parts[name].__doc__, flush=True)
            missed += [] if parts[name](Path(scratch)) else [name]
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
