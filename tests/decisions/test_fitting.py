"""Fits with a real sampler, to choosers whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from decisions import plain
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from lmchoice import InputError
from lmchoice.decisions.data import Choices, Condition
from lmchoice.decisions.fitting import nuts, trends
from lmchoice.decisions.fitting.analysis import analyse
from lmchoice.decisions.fitting.hierarchy import designs
from lmchoice.decisions.fitting.posterior import sample
from lmchoice.decisions.fitting.settings import Plan, Sampler
from lmchoice.decisions.reports import fit as report
from lmchoice.decisions.reports.findings import cautions, findings
from lmchoice.decisions.seu.presets import PRESETS
from lmchoice.decisions.seu.problem import SeuProblem as Problem

pytestmark = pytest.mark.slow

QUICK = Sampler(chains=2, tune=250, draws=500, rough=True)


def analysed(conditions, *models, **extras):
    return analyse(
        conditions, Plan(models or ("m_21",), **{"sampler": QUICK, "calibrate": False, **extras})
    )


def omega(condition):
    """The published and the robust summary."""
    (fit,) = analysed([replace(condition, uncertain=None)])["fits"]
    return fit["parameters"]["omega"], fit["robust"]["parameters"]["omega"]


def width(found):
    return np.log(found["q95"] / found["q05"])


def covers(found, truth):
    return found["q05"] < truth < found["q95"]


@pytest.fixture(scope="module")
def two_outcomes():
    """With K = 2, ω is the only unknown, and quadrature gives the exact answers."""
    rng = np.random.default_rng(0)
    wins = rng.random(12)
    menus = [rng.choice(12, 3, replace=False).tolist() for _ in range(40)]
    counts = [
        rng.multinomial(2000 if i == 0 else 2, softmax(6 * wins[m])) for i, m in enumerate(menus)
    ]
    choices = Choices.of(np.c_[1 - wins, wins], menus, counts, ordered=False)
    grid = np.linspace(0, 4, 401)
    logs = np.array([list(plain_totals(choices, np.exp(level) * wins)) for level in grid])
    return Condition("a", risky=choices), grid, logs, stats.norm.logpdf(grid, 3, 0.75)


def plain_totals(choices, values):
    logs = np.log(softmax(values[choices.shown], axis=1))
    return np.bincount(choices.menu, (logs * choices.responses).sum(axis=1))


def test_the_posterior_matches_quadrature(two_outcomes):
    condition, grid, logs, prior = two_outcomes
    weights = softmax(logs.sum(axis=1) + prior)
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    draws = np.log(
        sample(Problem(PRESETS["m_21"], [condition]), Sampler()).constrained_params["omega"]
    )
    assert draws.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.08)


def test_held_out_menus_match_quadrature(two_outcomes):
    condition, _, logs, prior = two_outcomes
    joint = logs.sum(axis=1) + prior
    expected = logsumexp(joint) - logsumexp(joint[:, None] - logs, axis=0)
    (table,) = analysed([condition], compare=True, sampler=Sampler())["comparison"]
    (found,) = [row for row in table["models"] if row["model"] == "m_21 published"]
    assert table["refitted_menus"] >= 1  # one menu holds most of the choices
    assert found["elpd"] == pytest.approx(expected.sum(), abs=0.3)
    assert found["se"] == pytest.approx(expected.std() * np.sqrt(len(expected)), rel=0.02)
    leaky = (logsumexp(joint[:, None] + logs, axis=0) - logsumexp(joint)).sum()
    assert leaky > expected.sum() + 0.6


def test_an_only_menu_is_held_out_and_predicted_from_the_prior():
    wins = np.array([0.5, 0.6])
    choices = Choices.of(np.c_[1 - wins, wins], [[0, 1], [1, 0]], [[3, 30], [30, 3]])
    (table,) = analysed([Condition("a", risky=choices)], compare=True, sampler=Sampler(draws=4000))[
        "comparison"
    ]
    grid = np.linspace(-1, 7, 801)
    logs = np.array([plain_totals(choices, np.exp(level) * wins)[0] for level in grid])
    expected = logsumexp(logs, b=softmax(stats.norm.logpdf(grid, 3, 0.75)))
    (found,) = [row for row in table["models"] if row["model"] == "m_21 published"]
    assert table["refitted_menus"] == 1
    assert found["elpd"] == pytest.approx(expected, abs=0.15)


def test_comparison_finds_separate_sensitivities():
    results = analysed([plain.condition(0, 60, 4)], "m_01", "m_11", "m_21", compare=True, folds=2)
    both, uncertain = results["comparison"]
    rows = {row["model"]: row for row in both["models"]}
    assert both["models"][0]["model"] == "m_21 robust"
    assert rows["m_11 robust"]["difference"] < -2 * rows["m_11 robust"]["difference_se"] < 0
    assert "m_01 robust" not in rows
    assert (uncertain["contexts"], len(uncertain["models"])) == (["uncertain"], 4)


def test_copied_repeats_count_once_and_independent_ones_in_full():
    copied = plain.condition(copied=True)
    published, robust = omega(copied)
    once, _ = omega(replace(copied, risky=copied.risky.only(np.arange(180) % 3 == 0)))
    assert width(robust) == pytest.approx(width(once), rel=0.2)
    assert width(robust) > 1.5 * width(published)
    published, robust = omega(plain.condition())
    assert width(robust) == pytest.approx(width(published), rel=0.2)


def test_the_position_term_restores_sensitivity():
    (fit,) = analysed([replace(plain.condition(omega=30, first=3, menus=120), uncertain=None)])[
        "fits"
    ]
    assert fit["parameters"]["omega"]["q95"] < 30
    assert covers(fit["robust"]["parameters"]["omega"], 30)
    assert covers(fit["robust"]["position"]["risky"][0], -3)


@pytest.mark.parametrize(
    ("chooser", "readings", "words"),
    [
        ({"alpha": 0, "omega": 0}, ["not measured", "may be zero"], "cannot be told from random"),
        (
            {"alpha": 0, "omega": 0, "copied": True},
            ["not measured", "may be zero"],
            "cannot be told from random",
        ),
        ({"alpha": 0, "omega": 0, "first": 99}, ["not measured"] * 2, "position 1 gets 100%"),
        ({"alpha": 1e7, "omega": 1e7}, ["lower bound"] * 2, "deterministic"),
    ],
)
def test_odd_choosers_are_described(chooser, readings, words):
    results = analysed(
        [plain.condition(**chooser, temperature=0), plain.condition(name="b", temperature=1)]
    )
    odd, usual = (fit["robust"]["parameters"] for fit in results["fits"])
    assert [each["reading"] for each in odd.values()] == readings
    assert [each["reading"] for each in usual.values()] == ["estimate"] * 2
    assert sum(words in text for text in cautions(results)) == 2
    # A bound at the cooler temperature can still show a change away from it.
    trend = {"lower bound": "falls", "may be zero": "rises", "not measured": "no conclusion"}
    verdicts = [text.split(": ")[1].split(".")[0] for text in findings(results)]
    assert verdicts == [*map(trend.get, readings), "no conclusion"]
    shown = report.estimates(results).Robust
    assert ["[" in text for text in shown[:2]] == [each == "may be zero" for each in readings]
    assert readings[1] != "may be zero" or odd["omega"]["q95"] < 3


@pytest.mark.parametrize("menus", [10, 60])
def test_a_chooser_who_gives_up_expected_value_for_safety_is_measured(menus):
    wins = np.linspace(0.55, 0.95, menus)
    pool = np.vstack([[0, 1, 0], np.c_[1 - wins, 0 * wins, wins]])
    safe = np.random.default_rng(0).binomial(5000 // menus, expit(20 * (0.8 - wins)))
    counts = np.c_[safe, 5000 // menus - safe]
    choices = Choices.of(pool, [[0, i + 1] for i in range(menus)], counts, ordered=False)
    _, found = omega(Condition("a", risky=choices))
    assert found["flags"] == []
    assert found["median"] == pytest.approx(20, rel=0.1)


def test_a_weak_effect_gets_its_small_figure():
    published, robust = omega(plain.condition(omega=1.5, menus=600))
    assert robust["flags"] == []
    assert covers(robust, 1.5)
    assert robust["median"] < published["median"]


def test_lotteries_that_are_all_alike_measure_nothing():
    choices = plain.condition().risky
    _, found = omega(Condition("a", risky=replace(choices, pool=0 * choices.pool + 1 / 3)))
    assert found["reading"] == "not measured"


def test_few_features_converge_at_the_first_attempt():
    (fit,) = analysed([plain.condition(menus=100)], sampler=Sampler())["fits"]
    assert [(f["converged"], f["diagnostics"]["attempts"]) for f in (fit, fit["robust"])] == [
        (True, 1)
    ] * 2


def test_always_first_is_caught_without_display_order():
    data = plain.condition().uncertain
    menus = [sorted(row[row >= 0]) for row in data.shown]
    first = Condition("a", Choices.of(data.pool, menus, [0] * len(menus), ordered=False))
    (fit,) = analysed([first], "m_01")["fits"]
    assert fit["parameters"]["alpha"]["reading"] == "not measured"


def test_reversed_consequences_are_pointed_out():
    results = analysed([replace(plain.condition(omega=-15), uncertain=None)])
    assert "worst to best" in cautions(results)[0]


def test_a_failed_fit_is_retried_and_then_flagged_everywhere():
    conditions = [plain.condition(t, name=f"c{t}", temperature=t) for t in (0, 1)]
    results = analysed(conditions, sampler=Sampler(chains=2, tune=30, draws=30))
    diagnostics = results["fits"][0]["diagnostics"]
    assert (diagnostics["attempts"], diagnostics["converged"]) == (3, False)
    assert diagnostics["draws"] > 60
    for name, frame in report.tables(results).items():
        assert name == "diagnostics" or frame["flags"].str.contains("not converged").all()
    assert report.estimates(results)["Robust"].str.contains("not converged").all()
    assert all("no conclusion" in text for text in findings(results))


def test_a_stalled_chain_is_noticed_without_a_divergence():
    posterior = sample(Problem(PRESETS["m_21"], [plain.condition()]), Sampler())
    assert posterior.diagnostics["converged"]
    z = posterior.z.copy()
    level = posterior.problem.block(z, "effects")[..., 0]
    level[0, :150] = level.max()
    assert any("tail ESS" in text for text in replace(posterior, z=z).diagnostics["problems"])


def test_seeds_fix_the_draws_and_one_wrapper_serves_all_presets():
    data = plain.condition(menus=20)
    first = sample(Problem(PRESETS["m_21"], [data]), QUICK).z
    compiled = nuts._wrapper.cache_info().misses
    np.testing.assert_array_equal(sample(Problem(PRESETS["m_21"], [data]), QUICK).z, first)
    assert (
        sample(Problem(PRESETS["m_21"], [data]), replace(QUICK, seed=1)).z[0, 0] != first[0, 0]
    ).all()
    analysed([data], "m_01", "m_11", "m_31")
    assert nuts._wrapper.cache_info().misses == compiled


def falling(curve):
    return [
        replace(plain.condition(i, omega=curve(t), name=f"T{t}", temperature=t), uncertain=None)
        for i, t in enumerate([0, 0.5, 1, 1.5, 2])
    ]


def test_the_hierarchical_model_tells_a_line_from_a_curve():
    straight, bent = (
        analysed(falling(curve), hierarchical=("m_21",))["hierarchical"][0]["forms"]
        for curve in (lambda t: 30 * np.exp(-0.9 * t), lambda t: 30 * np.exp(-2 * (t - 1) ** 2))
    )
    (slope,) = straight["linear"]["effects"]
    assert covers(slope, -0.9)
    assert slope["q95"] < -0.4
    assert straight["curved"]["effects"][1]["bayes_factor"] < 1
    assert bent["curved"]["effects"][1]["bayes_factor"] > 10
    assert covers(bent["curved"]["effects"][1], -2)


def test_any_design_matrix_in_any_units():
    conditions = [plain.condition(i, omega=[20, 6][i % 2], name=str(i)) for i in range(4)]
    results = analysed(conditions, "m_31", hierarchical=("m_31",), design={"size": [0, 1000] * 2})
    effects = {e["parameter"]: e for e in results["hierarchical"][0]["forms"]["linear"]["effects"]}
    assert covers(effects["omega"], np.log(6 / 20) / 1000)
    assert effects["kappa"]["q95"] < 0
    assert covers(effects["alpha"], 0)
    with pytest.raises(InputError, match="'twice' is constant, or follows"):
        designs(conditions, {"size": [0, 1, 2, 3], "twice": [1, 3, 5, 7]})


def test_crossed_conditions_give_a_trend_for_each_series():
    conditions = [
        replace(
            plain.condition(i, omega=level / (1 + t), name=f"{model}{t}", temperature=t),
            uncertain=None,
            factors={"model": model},
        )
        for i, (model, level, t) in enumerate(
            [("x", 30, 1), ("x", 30, 0), ("y", 6, 0), ("y", 6, 1)]
        )
    ]
    results = analysed(conditions)
    assert [each["conditions"] for each in results["trends"]] == [["x0", "x1"], ["y0", "y1"]]
    pairs = {(each["first"], each["second"]): each["robust"] for each in results["pairs"]}
    assert set(pairs) == {("x0", "x1"), ("y0", "y1"), ("x0", "y0"), ("x1", "y1")}
    assert pairs["x0", "y0"]["ratio"]["q05"] > 2
    assert any("x0 against y0 (m_21): higher in the first" in text for text in findings(results))
    assert list(designs(conditions, None)["linear"]) == ["temperature", "model: y vs x"]


def test_identical_conditions_differ_by_an_interval_around_zero():
    same = replace(plain.condition(), uncertain=None)
    (pair,) = analysed([same, replace(same, name="b")])["pairs"]
    assert pair["robust"]["p_higher"] == pytest.approx(0.5, abs=0.1)
    assert pair["robust"]["difference"]["q05"] < -1 < 1 < pair["robust"]["difference"]["q95"]


def test_slopes_by_hand():
    found = trends.trend([1, 0, 2], np.array([[4.0, 9.0], [8.0, 1.0], [2.0, 3.0]]))
    assert found["slope"]["mean"] == pytest.approx((-3 + 1) / 2)
    assert found["log_slope"]["mean"] == pytest.approx(np.log(2 / 8 * 3 / 1) / 4)
    assert (found["p_negative"], found["p_monotone"]) == (0.5, 0.5)


def test_the_scale_of_features_moves_alpha_and_not_omega():
    varied = analysed([plain.condition()], sensitivity=True)["sensitivity"]
    found = {each["variation"]: each["fits"][0]["parameters"] for each in varied}
    halved, doubled = found["features halved"], found["features doubled"]
    assert halved["alpha"]["median"] > 1.5 * doubled["alpha"]["median"]
    assert halved["omega"]["median"] == pytest.approx(doubled["omega"]["median"], rel=0.07)
    lower, higher = (found[f"{side}, wider priors"]["alpha"] for side in ("lower", "higher"))
    assert lower["median"] < higher["median"]
    assert (
        0.5
        < found["as fitted"]["alpha"]["contraction"]
        < found["as fitted"]["omega"]["contraction"]
    )
