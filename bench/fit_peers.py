"""What `fit` is timed against: a tuned Stan program, and a bare PyMC script.

python -m bench.fit_peers STAN_JSON ...     runs the bare script
"""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
# For K = 3. The linear trend comes first, which suits a diagonal mass matrix.
CONTRASTS = np.array([[-1, 0, 1], [1, -2, 1]]) / np.sqrt([[2], [6]])


def reduced(path: Path) -> dict:
    """The exact reduction of a Stan JSON file, written without lmchoice."""
    data = json.loads(path.read_text())
    left, lengths, _ = np.linalg.svd(np.array(data["w"]), full_matrices=False)
    rows = np.array(data["I"])
    picked = [np.flatnonzero(row)[y - 1] for row, y in zip(rows, data["y"], strict=True)]
    menus, shown = np.unique(rows, axis=0, return_counts=True)
    return {
        "features": left * lengths,
        "contrasts": CONTRASTS,
        "menus": menus,
        "shown": shown,
        "chosen": np.bincount(picked, minlength=data["R"]),
    }


def build_stan(name: str) -> Path:
    """CmdStan comes from conda-forge, if it is not there yet."""
    environment = Path(os.environ.get("CMDSTAN_ENVIRONMENT", ROOT / "build" / "cmdstan"))
    if not (environment / "bin" / "cmdstan").is_dir():
        create = ["micromamba", "create", "-y", "-q", "-p", environment, "-c", "conda-forge"]
        subprocess.run([*create, "cmdstan"], check=True)
    program = environment / name
    shutil.copy2(ROOT / "bench" / f"{name}.stan", program.with_suffix(".stan"))
    flags = ["STANCFLAGS=--O1", "STAN_NO_RANGE_CHECKS=true", "STAN_CPP_OPTIMS=true"]
    make = ["make", "-s", "-C", environment / "bin" / "cmdstan", *flags, program]
    subprocess.run(["micromamba", "run", "-p", environment, *make], check=True)
    return program


def stan_data(path: Path) -> dict:
    """For fit_reduced.stan, whose last variable is α."""
    arrays = reduced(path)
    last = np.cumsum(arrays["menus"].sum(axis=1))
    data = {name: arrays[name].tolist() for name in ("features", "contrasts", "shown", "chosen")}
    data |= {"K": arrays["contrasts"].shape[1], "M": len(last), "cells": int(last[-1])}
    data |= dict(zip(("R", "rank"), arrays["features"].shape, strict=True))
    data |= {"members": (np.nonzero(arrays["menus"])[1] + 1).tolist(), "last": last.tolist()}
    data["first"] = [1, *(last[:-1] + 1).tolist()]
    return data


def run_stan(
    program: Path, data: dict, seed: int, scratch: Path, metric: str = "diag_e"
) -> tuple[np.ndarray, float]:
    """Draws (chains, draws, variables), and the CPU seconds that they took."""
    (scratch / "data.json").write_text(json.dumps(data))
    chains, before = [], children_seconds()
    for chain in range(1, 5):
        output = scratch / "chain.csv"
        settings = f"sample num_warmup=400 adapt delta=0.85 algorithm=hmc metric={metric}"
        settings += f" id={chain} random seed={seed + 1}"
        files = ["data", f"file={scratch / 'data.json'}", "output", f"file={output}", "refresh=0"]
        subprocess.run([program, *settings.split(), *files], check=True, capture_output=True)
        rows = [line for line in output.read_text().splitlines() if not line.startswith("#")]
        chains.append([list(map(float, row.split(",")[7:])) for row in rows[1:]])
    return np.array(chains), children_seconds() - before


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def bare(path: Path) -> float:
    """Compile and sample one condition, with no checks. Returns the median of α."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    arrays = reduced(path)
    steps, size = arrays["contrasts"].shape
    members = np.argsort(-arrays["menus"], axis=1)[:, : arrays["menus"].sum(axis=1).max()]
    absent = np.where(np.take_along_axis(arrays["menus"], members, axis=1), 0, -1e30)
    with pm.Model() as model:
        alpha = pm.LogNormal("alpha", 3, 0.75)
        weights = pm.Normal("weights", shape=(arrays["features"].shape[1], steps))
        utility = np.tri(size, steps, -1) @ pm.Dirichlet("delta", np.ones(steps))
        beliefs = pt.special.softmax(arrays["features"] @ weights @ arrays["contrasts"], axis=1)
        value = alpha * (beliefs @ utility)
        totals = pt.logsumexp(value[members] + absent, axis=1)
        pm.Potential("choices", arrays["chosen"] @ value - arrays["shown"] @ totals)
    trace = nutpie.sample(
        nutpie.compile_pymc_model(model),
        chains=4,
        cores=os.cpu_count(),
        tune=400,
        target_accept=0.85,
        seed=0,
        progress_bar=False,
    )
    return float(trace["posterior"]["alpha"].median())


if __name__ == "__main__":
    print([round(bare(Path(name)), 1) for name in sys.argv[1:]])
