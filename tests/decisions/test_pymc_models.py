"""ev, crra, cpt, logit and a user's own model, against plain versions and planted values."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from decisions import prospects
from decisions.test_fitting import covers
from scipy.special import expit

import lmchoice
from lmchoice import InputError
from lmchoice.decisions.catalogue import choice_models
from lmchoice.decisions.fitting.settings import Sampler
from lmchoice.decisions.fitting.simulation import Simulator
from lmchoice.decisions.inputs.reading import read_conditions
from lmchoice.decisions.models import lottery_model
from lmchoice.decisions.seu.planning import Design

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CHOICES13K = ROOT.parent / "shared" / "data" / "choices13k"
QUICK = Sampler(chains=2, tune=250, draws=400, rough=True)
TRUTH = {"omega": 0.6, "curvature": 0.75, "loss_aversion": 2.0, "weighting": 0.7}


def planted(count=200, choices=30, seed=0, **truth):
    rng = np.random.default_rng(seed)
    problems = prospects.random_problems(np.random.default_rng(0), count)
    rate = expit(prospects.log_odds(problems, **TRUTH | truth))
    if not choices:
        return problems.assign(rate=rate)
    return problems.assign(rate=rng.binomial(choices, rate) / choices, choices=choices)


def fitted(problems, models=None, **settings):
    choices, lotteries = prospects.tables(problems)
    return lmchoice.fit(choices, models, lotteries=lotteries, sampler=QUICK, **settings)


@pytest.mark.parametrize("name", ["ev", "crra", "cpt"])
def test_values_equal_the_plain_formula_and_gradients_their_differences(name):
    problems = planted(12)
    problems.at[0, "A"] = [(0.25, 7), (0.25, 0), (0.25, 7), (0.25, -7), (0.0, 99)]
    problems.at[1, "A"], problems.at[2, "A"] = [(1.0, 0)], [(1.0, -3)]
    choices, lotteries = prospects.tables(problems)
    (model,), rng = choice_models([name], {}), np.random.default_rng(1)
    problem = model.problem(read_conditions(choices, lotteries=lotteries))
    z = problem.prior_draws(rng, 1)
    found = {key: each[0, 0] for key, each in problem.constrained(z).items()}
    omega = found.pop("omega")
    expected = [omega * prospects.value(each, **found) for each in [*problems.A, *problems.B]]
    np.testing.assert_allclose(problem.values(z)[0, 0], expected, rtol=1e-8, atol=1e-10)

    density = problem._graph.sampler.logp_func
    arrays = problem._arrays | {"responses": problem.packed_responses}
    for shared in density.get_shared():
        shared.set_value(arrays[shared.name])
    steps = 1e-6 * np.eye(problem.size)
    slopes = [(density(z[0] + h)[0] - density(z[0] - h)[0]) / 2e-6 for h in steps]
    np.testing.assert_allclose(density(z[0])[1], slopes, rtol=1e-4, atol=1e-4)


def test_counts_recover_cpt_and_held_out_menus_prefer_it(tmp_path, open_report):
    results = fitted(planted(), ["ev", "crra", "cpt"], compare=True, out=tmp_path)
    assert prospects.medians(results["fits"][2]["robust"]) == pytest.approx(TRUTH, rel=0.12)
    rows = [row for row in results["comparison"][0]["models"] if "robust" in row["model"]]
    assert [row["model"] for row in rows] == ["cpt robust", "crra robust", "ev robust"]
    own = prospects.squared_error(planted(), prospects.medians(results["fits"][2]["robust"]))
    assert own < rows[0]["squared_error"] < 1.1 * own < rows[1]["squared_error"]
    assert results.draws(2)["posterior"]["weighting"].dims == ("chain", "draw")
    text = open_report(tmp_path).inner_text("main")
    assert "cpt robust leads" in text or "cpt robust clearly" in text
    assert "α" not in text
    assert " nan" not in text.lower()


def test_probabilities_recover_cpt_in_any_currency():
    problems = planted(choices=0)
    for side in "AB":
        problems[side] = [[(p, 1000 * x) for p, x in each] for each in problems[side]]
    (fit,) = fitted(problems)["fits"]
    expected = TRUTH | {"omega": TRUTH["omega"] / 1000 ** TRUTH["curvature"]}
    assert prospects.medians(fit["robust"]) == pytest.approx(expected, rel=0.01)


def test_gains_alone_do_not_measure_loss_aversion():
    problems = prospects.random_problems(np.random.default_rng(0), 60)
    for side in "AB":
        problems[side] = [[(p, abs(x)) for p, x in each] for each in problems[side]]
    (fit,) = fitted(problems.assign(rate=expit(prospects.log_odds(problems, **TRUTH))))["fits"]
    flagged = {name for name, each in fit["robust"]["parameters"].items() if each["flags"]}
    assert flagged == {"loss_aversion"}


@pytest.mark.skipif(not CHOICES13K.exists(), reason="the shared data are absent")
def test_peoples_choices_are_predicted_as_well_as_by_maximum_likelihood():
    problems = prospects.choices13k(CHOICES13K).sample(900, random_state=7)
    train, test, errors = problems[:300], problems[300:], []
    for fit in fitted(train, ["ev", "crra", "cpt"])["fits"]:
        errors.append(prospects.squared_error(test, prospects.medians(fit["robust"])))
        plain = prospects.maximum_likelihood(train, fit["parameters"])
        assert errors[-1] < 1.01 * prospects.squared_error(test, plain)
    assert errors == sorted(errors, reverse=True)


def test_participants_have_their_own_preferences():
    curvatures = np.exp(np.linspace(-0.7, 0.1, 6))
    tables = [
        prospects.tables(
            planted(60, 20, i, curvature=c, omega=4 / 20**c, loss_aversion=1, weighting=1)
        )
        for i, c in enumerate(curvatures)
    ]
    choices = pd.concat(each.assign(Participant=f"p{i}") for i, (each, _) in enumerate(tables))
    results = lmchoice.fit(choices, "crra", lotteries=tables[0][1], sampler=QUICK)
    own = results.tables["participants"].query("form == 'robust' and parameter == 'curvature'")
    assert own.participant.tolist() == [f"p{i}" for i in range(6)]
    assert own["median"].tolist() == pytest.approx(curvatures, rel=0.2)
    found = results["fits"][0]["robust"]
    assert covers(found["participants"]["sd"]["curvature"], np.log(curvatures).std(ddof=1))
    assert covers(found["parameters"]["curvature"], np.exp(-0.3))


def test_participants_in_an_seu_model():
    rng, omegas = np.random.default_rng(0), [3, 6, 12, 24]
    pool = pd.DataFrame(rng.dirichlet(np.ones(3), 20), columns=["bad", "fair", "good"])
    rows = []
    for who, omega in enumerate(omegas):
        for menu in range(60):
            a, b = rng.choice(20, 2, replace=False)
            wins = rng.binomial(10, expit(omega * (pool.loc[a] - pool.loc[b]) @ [0, 0.4, 1]))
            rows += [(who, menu, a, wins), (who, menu, b, 10 - wins)]
    choices = pd.DataFrame(rows, columns=["participant", "menu", "alternative", "chosen"])
    results = lmchoice.fit(choices, lotteries=pool.reset_index(names="alternative"), sampler=QUICK)
    own = results["fits"][0]["robust"]["participants"]["each"]["omega"]
    assert [each["median"] for each in own] == pytest.approx(omegas, rel=0.25)


def pairwise(utility, rng, menus=400, first=0.0):
    rows = []
    for menu in range(menus):
        a, b = rng.choice(list(utility), 2, replace=False)
        wins = rng.binomial(5, expit(utility[a] - utility[b] + first))
        rows += [(menu, a, 1, wins), (menu, b, 2, 5 - wins)]
    return pd.DataFrame(rows, columns=["menu", "alternative", "position", "chosen"])


def test_named_items_need_no_other_table(tmp_path, open_report):
    utility = {"<b>fig</b>": -1.2, "kiwi [ripe]": -0.3, "lime": 0.2, "plum_$1$": 1.3}
    rng = np.random.default_rng(0)
    hot = pairwise({name: value / 2 for name, value in utility.items()}, rng, first=0.5)
    choices = pd.concat(
        [pairwise(utility, rng, first=1).assign(temperature=1), hot.assign(temperature=2)]
    )
    results = lmchoice.fit(choices, sampler=QUICK, out=tmp_path)
    found = results["fits"][0]["robust"]
    assert [found["parameters"][f"utility[{name}]"]["median"] for name in utility] == pytest.approx(
        list(utility.values()), abs=0.2
    )
    assert found["position"]["uncertain"][0]["median"] == pytest.approx(-1, abs=0.2)
    assert results["trends"][-1]["robust"]["slope"]["q95"] < 0
    assert list(results.draws()["posterior"]["utility_of"].values) == list(utility)
    assert "utility[<b>fig</b>]" in open_report(tmp_path).inner_text("main")
    apart = choices[
        choices.groupby(["temperature", "menu"]).alternative.transform(
            lambda s: s.isin(["lime", "plum_$1$"]).nunique() == 1
        )
    ]
    with pytest.raises(InputError, match="no chain of menus"):
        lmchoice.fit(apart)


@pytest.mark.parametrize("per_dollar", [-0.004, 0.001])
def test_part_worths_and_willingness_to_pay(per_dollar):
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"brand": ["Oak", "Elm", "Yew"] * 10, "cost": rng.integers(200, 1400, 30)})
    items = items.assign(alternative=[f"i{i}" for i in range(30)], sku_id=range(100, 130))
    values = items.brand.map({"Elm": 0, "Oak": 1, "Yew": -0.6}) + per_dollar * items.cost
    choices = pairwise(dict(zip(items.alternative, values, strict=True)), rng)
    features = items.assign(cost=items.cost.map("${:,}".format))
    found = lmchoice.fit(choices, "logit", features=features, sampler=QUICK)["fits"][0]["robust"][
        "parameters"
    ]
    assert found["part_worth[brand=Oak]"]["median"] == pytest.approx(1, abs=0.2)
    assert found["part_worth[cost]"]["median"] == pytest.approx(per_dollar, abs=0.0004)
    worth = found["willingness_to_pay[brand=Oak]"]
    assert covers(worth, 250) if per_dollar < 0 else worth["flags"] == ["not measured"]
    with pytest.raises(InputError, match="'twice' is constant or follows"):
        lmchoice.fit(choices, "logit", features=items.assign(twice=2 * items.cost))
    with pytest.raises(InputError, match="the price 'brand' is not a numeric attribute"):
        lmchoice.fit(choices, "logit", features=items, price="brand")


def test_a_model_of_ones_own_in_one_file(tmp_path, cli):
    def worth(lottery):
        p, x = np.transpose(lottery)
        return p @ x - 0.4 * np.sqrt(p @ (x - p @ x) ** 2)

    problems = prospects.random_problems(np.random.default_rng(0), 50)
    problems["rate"] = expit(0.2 * (problems.B.map(worth) - problems.A.map(worth)))
    for name, frame in zip("cl", prospects.tables(problems), strict=True):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    file = ROOT / "examples" / "own_model" / "mean_sd.py"
    done = cli(
        "fit",
        tmp_path / "c.csv",
        "--lotteries",
        tmp_path / "l.csv",
        "--choice-model",
        file,
        "--json",
    )
    (fit,) = json.loads(done.out)["fits"]
    assert prospects.medians(fit["robust"]) == pytest.approx(
        {"omega": 0.2, "aversion": 0.4}, rel=0.01
    )
    assert file.read_text().partition('"""\n\n')[2] in (ROOT / "docs" / "own-model.md").read_text()
    (tmp_path / "mean_sd.py").write_text(file.read_text().replace("0, 1)", "0, 2)"))
    keys = [
        runpy.run_path(each)["mean_sd"].key_fields() for each in (file, tmp_path / "mean_sd.py")
    ]
    assert keys[0] != keys[1]
    own = runpy.run_path(file)["mean_sd"]
    simulator = Simulator(own, Design().with_money(rng := np.random.default_rng(0)))
    z = simulator.chooser(rng, {"aversion": 0.5, "omega": 2})
    found = {name: each[0, 0] for name, each in simulator.problem.constrained(z[None]).items()}
    assert found == pytest.approx({"aversion": 0.5, "omega": 2})


def test_own_models_are_told_apart_and_keep_off_our_names(monkeypatch):
    def cpt(lotteries, vary):
        power = vary(pm.LogNormal("alpha", 0, 1))
        return lotteries.expect(lambda x: power * x - TRUTH["omega"])

    before = lottery_model(cpt)
    monkeypatch.setitem(TRUTH, "omega", 5)
    assert lottery_model(cpt).key_fields() != before.key_fields()
    with pytest.raises(InputError, match="two choice models are named cpt"):
        fitted(planted(5), [before, "cpt"])
    with pytest.raises(InputError, match="names a variable 'alpha'"):
        fitted(planted(5), before)


def test_omega_is_not_compared_across_curvatures():
    tables = [
        prospects.tables(planted(60, 0, curvature=c, loss_aversion=1, weighting=1))
        for c in (0.6, 0.9)
    ]
    choices = pd.concat(
        each.assign(condition=name) for name, (each, _) in zip("ab", tables, strict=True)
    )
    pairs = lmchoice.fit(choices, "crra", lotteries=tables[0][1], sampler=QUICK)["pairs"]
    assert {p["parameter"]: p["robust"]["flags"] for p in pairs} == {
        "omega": ["in different units"],
        "curvature": [],
    }


def test_check_plants_and_recovers():
    truth = {"omega": 0.5, "curvature": 0.7}
    results = lmchoice.check(None, "crra", simulations=12, planted=truth, exact=True, residual=0.5)
    for name, found in results["recovery"][0]["robust"]["parameters"].items():
        assert [run["truth"] for run in found["runs"]] == pytest.approx([truth[name]] * 12)
        assert found["coverage"]["share"] > 0.6
        assert abs(found["bias"]) < 0.05
