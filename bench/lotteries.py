"""The models of money lotteries on choices13k: predictions, time, and a Stan program beside them.

    python -m bench.lotteries [held_out] [everything] [stan]

It needs the data in ../shared, and micromamba for CmdStan.
"""

import sys
import time

import numpy as np
import pandas as pd

import lmchoice
from bench import fit_peers
from bench.timing import measured, run_parts, verdict
from lmchoice.decisions.catalogue import LOTTERY_MODELS, choice_models
from lmchoice.decisions.fitting import nuts
from lmchoice.decisions.fitting.posterior import sample
from lmchoice.decisions.fitting.settings import Sampler
from lmchoice.decisions.inputs.reading import read_conditions
from lmchoice.decisions.models import Lotteries
from tests.decisions import prospects

DATA = fit_peers.ROOT.parent / "shared" / "data" / "choices13k"


def held_out(scratch):
    """Fit to 300 problems, and predict 2,000 others from the posterior medians."""
    problems, rows = prospects.choices13k(DATA), []
    for seed in range(3):
        shuffled = problems.sample(2300, random_state=seed)
        train, test = shuffled[:300], shuffled[300:]
        choices, lotteries = prospects.tables(train)
        for fit in lmchoice.fit(choices, LOTTERY_MODELS, lotteries=lotteries)["fits"]:
            found = {"likelihood": prospects.maximum_likelihood(train, fit["parameters"])}
            found |= {
                "published": prospects.medians(fit),
                "robust": prospects.medians(fit["robust"]),
            }
            errors = {name: prospects.squared_error(test, each) for name, each in found.items()}
            rows.append({"model": fit["choice_model"], "split": seed, **errors})
    print(pd.DataFrame(rows).set_index(["model", "split"]).sort_index().round(5))


def everything(scratch):
    choices, lotteries = prospects.tables(problems := prospects.choices13k(DATA))
    choices.to_csv(scratch / "choices.csv"), lotteries.to_csv(scratch / "lotteries.csv")
    files = scratch / "choices.csv", "--lotteries", scratch / "lotteries.csv"
    for name in LOTTERY_MODELS[::-1]:
        before = fit_peers.children_seconds()
        seconds, memory = measured("fit", *files, "--choice-model", name)
        cpu = fit_peers.children_seconds() - before
        what = f"{name}, {len(problems):,} problems ({cpu:.0f} CPU s, {memory:.1f} GB)"
        verdict(what, seconds, "s", at_most=120)


def stan(scratch):
    """The least bulk ESS over the parameters, for a CPU second; compiling apart on both sides."""
    program = fit_peers.build_stan("lotteries")
    choices, lotteries = prospects.tables(prospects.choices13k(DATA).sample(2000, random_state=9))
    (condition,) = read_conditions(choices, lotteries=lotteries)
    for form, model in enumerate(choice_models(LOTTERY_MODELS, {})):
        problem = model.problem([condition])
        sample(problem, Sampler(tune=20, draws=20, retries=0))
        totals = np.zeros((2, 2))
        for seed in range(3):
            start = time.process_time()
            z = problem.sample(chains=4, tune=400, draws=1000, accept=0.85, depth=10, seed=seed)[0]
            ours = z[..., : problem.own], time.process_time() - start
            data = stan_data(condition.risky, form)
            theirs = fit_peers.run_stan(program, data, seed, scratch, "dense_e")
            for total, (draws, seconds) in zip(totals, (ours, theirs), strict=True):
                total += min(nuts.effective_sizes(d)[0] for d in np.moveaxis(draws, -1, 0)), seconds
        ours, theirs = totals[:, 0] / totals[:, 1]
        what = f"{model.name}: ESS per CPU second, {ours:.0f} over Stan's {theirs:.0f}"
        verdict(what, ours / theirs, "x", at_least=2)


def stan_data(choices, form):
    a = Lotteries.arrays(choices)
    starts = np.searchsorted(a["lottery"], np.arange(len(choices.pool) + 1))
    indices = {"upper_level": a["upper"], "lower_level": a["lower"], "starts": starts}
    indices |= {"outcome": a["outcome"], "step_of": a["step"]}
    indices |= {"first": choices.shown[:, 0], "second": choices.shown[:, 1]}
    counts = choices.responses.astype(int)
    data = {name: each + 1 for name, each in indices.items()}
    data |= {"expected_value": a["expected_value"], "levels": a["levels"]}
    data |= {"log_size": np.log(np.abs(a["outcomes"])), "gain": 1 * (a["outcomes"] > 0)}
    data |= {"loss": 1 * (a["outcomes"] < 0), "chose_first": counts[:, 0], "shown": counts.sum(1)}
    sized = "expected_value", "gain", "levels", "upper_level", "outcome", "first"
    sizes = {letter: len(data[name]) for letter, name in zip("AULSTM", sized, strict=True)}
    return {name: each.tolist() for name, each in data.items()} | sizes | {"form": form}


if __name__ == "__main__":
    if not DATA.exists():
        sys.exit(f"{DATA} is absent")
    run_parts(held_out=held_out, everything=everything, stan=stan)
