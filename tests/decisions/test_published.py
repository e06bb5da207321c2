"""Against Jeff Helzner's published data, draws and tables, and posteriors from his programs."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from lmchoice import fit
from lmchoice.decisions.data import Choices, Condition
from lmchoice.decisions.fitting import trends
from lmchoice.decisions.fitting.cache import Cache
from lmchoice.decisions.fitting.fits import described
from lmchoice.decisions.fitting.settings import Sampler
from lmchoice.decisions.inputs.reading import read_conditions
from lmchoice.decisions.seu.presets import PRESETS
from lmchoice.decisions.seu.prior_predictive import maximiser_rates

pytestmark = pytest.mark.slow

TEMPERATURES = [0, 0.3, 0.7, 1, 1.5]
TAGS = ["T0_0", "T0_3", "T0_7", "T1_0", "T1_5"]


def loaded(path):
    return json.loads(path.read_text(encoding="utf-8"))


def only_array(path):
    with np.load(path) as arrays:
        return arrays[arrays.files[0]]


def test_insurance(shared, cli):
    folder = shared / "gpt4o-insurance"
    files = [folder / f"stan_data_{tag}.json" for tag in TAGS]
    orders = "--orders", folder / "problems.json"
    result = cli("fit", *files, "--temperatures", "0,0.3,0.7,1,1.5", *orders, "--json")
    document, reference = json.loads(result.out), loaded(folder / "primary_analysis.json")
    for found, row, tag in zip(document["fits"], reference["summary_table"], TAGS, strict=True):
        alpha = found["parameters"]["alpha"]
        assert alpha["median"] == pytest.approx(row["median"], rel=0.05)
        assert alpha["ess_bulk"] >= 1000
        assert alpha["flags"] == found["robust"]["parameters"]["alpha"]["flags"] == []
        for name, p in loaded(folder / f"ppc_{tag}.json")["p_values"].items():
            assert found["ppc"][f"{name}_uncertain"] == pytest.approx(p, abs=0.05)
    (trend,) = document["trends"]
    assert trend["slope"]["median"] == pytest.approx(reference["slope"]["slope"], abs=2)
    assert trend["p_monotone"] == pytest.approx(reference["monotonicity_prob"], abs=0.03)
    assert trend["p_negative"] > trend["robust"]["p_negative"] > 0.5


def test_display_orders_match_the_logged_replies(shared):
    folder = shared / "gpt4o-insurance"
    (condition,) = read_conditions(folder / "stan_data_T0_0.json", orders=folder / "problems.json")
    logged = [each["position_chosen"] for each in loaded(folder / "choices_T0_0.json")["choices"]]
    assert (condition.uncertain.responses.argmax(axis=1) + 1).tolist() == logged


@pytest.mark.parametrize("tag", TAGS)
def test_ellsberg(shared, tag):
    folder = shared / "gpt4o-ellsberg"
    (condition,) = read_conditions(folder / f"stan_data_{tag}.json")
    found = described(PRESETS["m_02"], condition, Sampler(), Cache())["parameters"]["alpha"]
    published = np.median(only_array(folder / f"alpha_draws_{tag}.npz"))
    assert found["median"] == pytest.approx(published, rel=0.05)


def test_synthetic_risky(shared):
    folder = shared / "synthetic-risky"
    references = loaded(folder / "reference_posterior.json")
    for found in fit(folder / "stan_data.json", list(references))["fits"]:
        reference = references[found["choice_model"]]
        assert found["ppc"] == pytest.approx(reference["ppc"], abs=0.05)
        for name, quantiles in reference["parameters"].items():
            for key, value in quantiles.items():
                ours = (
                    [d[key] for d in found["delta"]]
                    if name == "delta"
                    else found["parameters"][name][key]
                )
                assert ours == pytest.approx(value, rel=0.08)


@pytest.fixture(scope="module")
def draws(shared):
    return lambda name, model: np.array(
        [only_array(shared / "gpt4o-risky" / f"{name}_draws_{model}_{tag}.npz") for tag in TAGS]
    )


@pytest.fixture(scope="module")
def printed(shared):
    """Check rows of values against a table of the paper, to the digits that it prints."""
    paper = (shared.parent / "papers" / "seu-sensitivity.txt").read_text(encoding="utf-8")

    def compare(number, rows, labels):
        block = paper.split(f"\nTable {number}: ")[1].split("\n\n")[1].splitlines()[1:]
        for line, row in zip(block, rows, strict=True):
            figures = " ".join(re.split(r"\t|:", line)[labels:])
            for cell, value in zip(re.findall(r"-?\d+\.\d+|[●○]+", figures), row, strict=True):
                digits = len(cell.partition(".")[2])
                assert cell == (value if isinstance(value, str) else f"{value:.{digits}f}"), line

    return compare


def spanned(found):
    return [found["median"], found["q05"], found["q95"]]


def test_tables_of_posteriors(draws, printed):
    keys = "median", "mean", "sd", "q05", "q95"
    printed(4, [[trends.summary(row)[key] for key in keys] for row in draws("alpha", "m_11")], 2)
    for number, model, names in (
        (5, "m_21", ["alpha", "omega"]),
        (6, "m_31", ["alpha", "kappa", "omega"]),
    ):
        by_temperature = zip(*(draws(name, model) for name in names), strict=True)
        rows = [
            [v for each in row for v in spanned(trends.summary(each))] for row in by_temperature
        ]
        printed(number, rows, 2)


@pytest.mark.parametrize(
    ("number", "name", "model"), [(10, "alpha", "m_11"), (14, "omega", "m_21")]
)
def test_tables_of_pairs(draws, printed, number, name, model):
    values, choices = draws(name, model), Choices.of([[0], [1]], [[0, 1]], [0])
    pairs = trends.comparable_pairs([Condition("", choices, temperature=t) for t in TEMPERATURES])
    found = [trends.contrast(values[i], values[j]) for i, j in pairs]
    printed(number, [[each["p_higher"], each["strength"]] for each in found], 2)


def test_tables_of_contexts(draws, printed):
    free = trends.between_contexts(draws("alpha", "m_21"), draws("omega", "m_21"))
    printed(11, [[e["p_higher"], *spanned(e["difference"])] for e in free["by_condition"]], 2)
    mean = spanned(free["aggregate"]["difference"])
    printed(12, [mean[:1], mean[1:], [free["aggregate"]["p_higher"]]], 1)
    linked = trends.between_contexts(draws("alpha", "m_31"), draws("omega", "m_31"))["by_condition"]
    printed(
        13, [[e["kappa"]["median"], e["p_higher"], *spanned(e["kappa"])[1:]] for e in linked], 2
    )


@pytest.mark.parametrize("name", ["m_1", "m_2", "m_3"])
def test_prior_grids(shared, name):
    folder, model = shared / "gpt4o-risky", PRESETS[name]
    lotteries = loaded(folder / "risky_alternatives.json")["risky_alternatives"]
    ids = [each["id"] for each in lotteries]
    problems = loaded(folder / "risky_problems.json")["problems"]
    menus = [list(map(ids.index, each["order"])) for p in problems for each in p["presentations"]]
    risky = Choices.of([each["probabilities"] for each in lotteries], menus, [0] * len(menus))
    uncertain = read_conditions(shared / "gpt4o-insurance" / "stan_data_T0_0.json")[0].uncertain

    published = pd.read_csv(folder / f"{name}_grid_results.csv")
    published = published[published["n_ok"] > 0].to_dict("records")  # some of m_3's runs failed
    priors = [tuple((r[f"{p}_mean"], r[f"{p}_sd"]) for p in model.priors) for r in published]
    grid = dict(zip(model.priors, zip(*priors, strict=True), strict=True))
    ours = {
        tuple((p["mu"], p["sigma"]) for p in row["priors"].values()): row["rates"]
        for row in maximiser_rates(model, Condition("a", uncertain, risky), grid=grid)
    }
    for prior, row in zip(priors, published, strict=True):
        for context, found in ours[prior].items():
            mean, sd = (row[f"seu_rate_{context}_{key}"] for key in ("mean", "sd"))
            error = np.sqrt(sd**2 / row["n_ok"] + found["sd"] ** 2 / 400)
            assert abs(found["mean"] - mean) < 3 * error, (prior, context)
