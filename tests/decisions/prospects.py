"""Prospect theory written out plainly, with nothing from lmchoice's own, and problems for it."""

import json

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit


def value(lottery, curvature=1.0, loss_aversion=1.0, weighting=1.0):
    """Of a list of (probability, outcome)."""

    def weight(p):
        p = min(max(round(p, 12), 0), 1)
        return p**weighting / (p**weighting + (1 - p) ** weighting) ** (1 / weighting)

    total = 0.0
    for sign, factor in (1, 1), (-1, -loss_aversion):
        beyond = 0.0
        for size, p in sorted(((sign * x, p) for p, x in lottery if sign * x > 0), reverse=True):
            total += factor * size**curvature * (weight(beyond + p) - weight(beyond))
            beyond += p
    return total


def log_odds(problems, omega, **shape):
    """Of B over A."""
    pairs = zip(problems.A, problems.B, strict=True)
    return omega * np.array([value(b, **shape) - value(a, **shape) for a, b in pairs])


def squared_error(problems, parameters):
    return float(((expit(log_odds(problems, **parameters)) - problems.rate) ** 2).mean())


def maximum_likelihood(problems, names):
    def named(logs):
        return dict(zip(names, np.exp(logs), strict=True))

    def loss(logs):
        odds = log_odds(problems, **named(logs))
        each = problems.rate * log_expit(odds) + (1 - problems.rate) * log_expit(-odds)
        return -np.average(each, weights=problems.choices)

    return named(minimize(loss, [-1.0 * (name == "omega") for name in names]).x)


def medians(form):
    return {name: each["median"] for name, each in form["parameters"].items()}


def random_problems(rng, count):
    """Pairs of like expected value, with two to four outcomes on either side of zero."""

    def lottery():
        outcomes = rng.integers(-40, 61, size := rng.integers(2, 5))
        return list(zip(rng.dirichlet(np.ones(size)).tolist(), outcomes.tolist(), strict=True))

    ranked = sorted(
        (lottery() for _ in range(2 * count)), key=lambda x: value(x) + rng.normal(0, 5)
    )
    return pd.DataFrame({"A": ranked[0::2], "B": ranked[1::2]})


def choices13k(folder):
    """The problems with no ambiguity. Each participant chose five times."""
    rows = pd.read_csv(folder / "c13k_selections.csv")
    lotteries = pd.DataFrame(json.loads((folder / "c13k_problems.json").read_text()).values())
    return lotteries.assign(rate=rows.bRate, choices=5 * rows.n)[~rows.Amb]


def tables(problems):
    """The long table, with counts if the problems have `choices`; and that of the lotteries."""
    chosen = {"A": 1 - problems.rate, "B": problems.rate}
    if "choices" in problems:
        chosen = {side: (rate * problems.choices).round() for side, rate in chosen.items()}
    choices = [(i, f"{side}{i}", n) for side, each in chosen.items() for i, n in each.items()]
    lotteries = [
        (f"{s}{i}", x, p) for s in "AB" for i, each in problems[s].items() for p, x in each
    ]
    return (
        pd.DataFrame(choices, columns=["menu", "alternative", "chosen"]),
        pd.DataFrame(lotteries, columns=["alternative", "outcome", "probability"]),
    )
