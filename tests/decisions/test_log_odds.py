"""Probabilities as responses, from choosers with residuals."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from decisions.test_fitting import analysed, covers
from scipy import stats
from scipy.special import softmax

import lmchoice
from lmchoice.decisions.data import Choices, Condition
from lmchoice.decisions.fitting.meta_regression import meta_regression
from lmchoice.decisions.reports.findings import cautions, findings
from lmchoice.decisions.responses.log_odds import with_odds_or_choices
from lmchoice.studies.decisions.temperature import temperature_curve

SMOLLM3 = Path(__file__).parents[3] / "shared" / "data" / "smollm3-risky"
UTILITY = np.array([0, 0.35, 1])


def chooser(seed=0, omega=10.0, sd=1.0, menus=100, noise="standard_normal", values=None):
    """The lotteries, the orders, and their logits at T = 1. The first position gets 1.5."""
    rng = np.random.default_rng(seed)
    pool, orders, logits = rng.dirichlet(np.ones(3), 30), [], []
    values = omega * pool @ UTILITY if values is None else values

    def residuals(size):
        return sd * (rng.standard_t(3, size) / 3**0.5 if noise == "t" else rng.normal(size=size))

    for _ in range(menus):
        members, shared = rng.choice(30, rng.integers(2, 5), replace=False), residuals(30)
        for turn in range(len(members))[:3]:
            orders.append(order := np.roll(members, turn))
            first = 1.5 * (np.arange(len(order)) == 0)
            logits.append(values[order] + shared[order] + residuals(len(order)) + first)
    return pool, orders, logits


def heated(made, temperature=1.0, change=lambda p: p):
    pool, orders, logits = made
    probs = [change(softmax(each / temperature)) for each in logits]
    choices = Choices.of(pool, orders, [p / p.sum() for p in probs])
    return with_odds_or_choices(
        Condition(f"T={temperature}", risky=choices, temperature=temperature)
    )


def top_p(p):
    order = np.argsort(-p)
    return p * (np.cumsum(p[order]) - p[order] < 0.9)[np.argsort(order)]


def omega_of(fit):
    return fit["robust"]["parameters"]["omega"]


@pytest.mark.slow
def test_omega_follows_one_over_t_and_the_variance_is_shared_out():
    made = chooser(menus=300)
    greedy = heated(made, 1, lambda p: 1.0 * (p == p.max()))
    conditions = [
        replace(greedy, name="greedy", temperature=0),
        *(heated(made, t) for t in (0.3, 1, 2)),
    ]
    results = analysed(conditions, hierarchical=("m_21",))
    fits = results["fits"][1:]
    assert [omega_of(f)["median"] * f["temperature"] for f in fits] == pytest.approx(
        [10] * 3, rel=0.05
    )
    assert not temperature_curve(results["fits"]).departs.any()
    (trend,) = results["trends"]
    assert trend["temperatures"] == [0.3, 1, 2]
    assert len(results["hierarchical"][0]["forms"]["linear"]["conditions"]) == 3
    assert not any("greedy" in text for text in findings(results))

    pool, orders, logits = made
    parts = [[10 * pool[o] @ UTILITY, 1.5 * (np.arange(len(o)) == 0)] for o in orders]
    parts = [[*part, own - sum(part)] for part, own in zip(parts, logits, strict=True)]
    squares = np.sum([np.var(part, axis=1) * len(part[0]) for part in parts], axis=0)
    found = [each["median"] for each in fits[0]["robust"]["variance"]["risky"].values()]
    assert found == pytest.approx(squares / squares.sum(), abs=0.025)
    sds = [each["median"] for each in fits[1]["robust"]["residuals"]["risky"].values()]
    assert sds == pytest.approx([1, 1], rel=0.1)


@pytest.mark.slow
def test_a_true_departure_is_found_and_sampled_choices_show_none():
    made, rng = chooser(sd=1.5, menus=400), np.random.default_rng(0)
    bent = [heated(made, 1), replace(heated(made, 1.5), temperature=2)]
    assert temperature_curve(analysed(bent)["fits"]).departs.tolist() == [False, True]
    sampled = [heated(made, t, lambda p: rng.multinomial(1, p)) for t in (0.2, 0.7, 1.5, 3)]
    curve = temperature_curve(analysed(sampled)["fits"])
    assert not curve.departs.any()
    assert curve.q95[0] * 0.2 < curve.q05[3] * 3  # far from 1 / T


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        top_p,
        lambda p: p.round(2),
        lambda p: p * (p >= np.sort(p)[-2]),
        lambda p: p * (p > p.max() / 10),
    ],
    ids=["top-p", "rounded", "top-k", "min-p"],
)
def test_zeros_are_censored_and_not_dropped(change):
    made = chooser(omega=15, sd=0.7)
    cut = heated(made, change=change)
    assert ((cut.risky.responses == 0) & (cut.risky.shown >= 0)).sum() > 100
    whole, found = map(omega_of, analysed([replace(heated(made), name="whole"), cut])["fits"])
    assert found["median"] == pytest.approx(whole["median"], rel=0.1)


def test_greedy_probabilities_with_a_tie_are_choices():
    pool, orders, logits = chooser()
    logits[0][:] = 0
    found = heated((pool, orders, logits), change=lambda p: 1.0 * (p == p.max()))
    assert not found.exact
    assert "fitted as choices" in found.notes[0]


@pytest.mark.slow
def test_intervals_hold_under_heavy_tails():
    conditions = [
        replace(
            heated(chooser(seed, noise="t", menus=60)),
            name=str(seed),
            temperature=None,
            factors={"a": str(seed), "b": str(seed)},
        )
        for seed in range(30)
    ]
    found = list(map(omega_of, analysed(conditions)["fits"]))
    assert sum(covers(each, 10) for each in found) >= stats.binom.ppf(0.01, 30, 0.9)
    assert abs(np.mean([np.log(each["median"] / 10) for each in found])) < 0.03


@pytest.mark.slow
def test_no_effect_may_be_zero_with_its_small_figure():
    found = omega_of(analysed([heated(chooser(omega=0))])["fits"][0])
    assert (found["reading"], found["q95"] < 2) == ("may be zero", True)


@pytest.mark.slow
def test_alpha_is_said_to_be_not_identified_where_only_the_spread_is():
    rng = np.random.default_rng(1)
    features = rng.normal(0, 0.1, (30, 32))
    values = 40 * softmax(features @ rng.normal(size=(32, 3)), axis=1) @ UTILITY
    items = replace(heated(chooser(values=values, sd=0.5)).risky, pool=features)
    results = analysed([Condition("a", items, heated(chooser()).risky)])
    found = results["fits"][0]["robust"]["parameters"]
    assert [each["reading"] for each in found.values()] == [
        "not identified",
        "estimate",
        "estimate",
    ]
    assert found["spread"]["median"] == pytest.approx(values.std(), rel=0.05)
    assert any("only the prior on the weights fixes α" in text for text in cautions(results))
    assert "α against ω (m_21): no conclusion" in " ".join(findings(results))


@pytest.mark.slow
def test_few_features_identify_alpha_and_kappa():
    rng = np.random.default_rng(0)
    features = rng.normal(0, 0.3, (30, 3))
    values = 25 * softmax(features @ rng.normal(size=(3, 3)), axis=1) @ UTILITY
    items = replace(heated(chooser(values=values, sd=0.2)).risky, pool=features)
    data = Condition("a", items, heated(chooser(omega=5, sd=0.2)).risky)
    found = analysed([data], "m_31")["fits"][0]["robust"]["parameters"]
    assert found["alpha"]["reading"] == "estimate"
    assert covers(found["alpha"], 25)
    assert covers(found["kappa"], 0.2)


def test_two_stage_pooling_is_calibrated():
    rng, x, ranks = np.random.default_rng(0), np.linspace(-1.5, 1.5, 6)[:, None], []
    for seed in range(300):
        gamma, sigma = rng.normal(0, 0.5), abs(rng.normal(0, 0.3))
        levels, errors = 3 + gamma * x[:, 0] + sigma * rng.normal(size=6), rng.uniform(0.05, 0.4, 6)
        logs = rng.normal(levels, errors)[:, None] + errors[:, None] * stats.zscore(
            rng.normal(size=200)
        )
        draws = meta_regression(logs, x, 0.5, 0.3, seed)
        pairs = (draws.effects[:, 0], gamma), (draws.sigma, sigma), (draws.levels[:, 0], levels[0])
        ranks.append([(each < truth).mean() for each, truth in pairs])
    assert min(stats.kstest(each, "uniform").pvalue for each in np.transpose(ranks)) > 0.01


@pytest.mark.slow
@pytest.mark.skipif(not SMOLLM3.exists(), reason="the shared data are absent")
def test_a_real_models_weak_effect_is_measured():
    fits = lmchoice.fit(SMOLLM3 / "choices.csv", lotteries=SMOLLM3 / "lotteries.csv")["fits"]
    assert [omega_of(fit)["flags"] for fit in fits] == [[]] * 3
    scaled = [omega_of(fit)["median"] * fit["temperature"] for fit in fits]
    assert 0.3 < min(scaled) < max(scaled) < min(0.8, 1.1 * min(scaled))
