"""Win rates, Bradley–Terry ratings and pulls, against scikit-learn and planted judges."""

import numpy as np
import pandas as pd
import pytest
from liker import Liker
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import lmchoice

pytestmark = pytest.mark.slow  # the likelihood is compiled on its first use

ELO = 400 / np.log(10)
SYSTEMS = {"systems": ["a", "b"]}


def arena(rows=400, seed=0):
    random = np.random.default_rng(seed)
    a = random.integers(4, size=rows)
    b, lengths = (a + random.integers(1, 4, size=rows)) % 4, random.integers(20, 400, (2, rows))
    logit = 0.5 * (a - b) + 0.7 + 0.4 * np.log2(lengths[0] / lengths[1])
    won = np.where(random.random(rows) < expit(logit), "model_a", "model_b")
    won = np.where(random.random(rows) < 0.1, random.choice(["tie", "tie (bothbad)"], rows), won)
    return pd.DataFrame({"a": a, "b": b, "won": won, "x": lengths[0], "y": lengths[1]})


def ratings(made, source="judge"):
    table = made.tables["ratings"]
    return table[table.source == source].set_index("system").sort_index()


def test_ratings_and_pulls_are_a_logistic_regressions_with_ties_as_half():
    frame = arena()
    made = lmchoice.evaluate(frame, "won", lengths=["x", "y"], **SYSTEMS)
    first = frame.won.map({"model_a": 1, "model_b": 0}).fillna(0.5).to_numpy()
    design = np.c_[
        np.eye(4)[frame.a] - np.eye(4)[frame.b], np.ones(400), np.log2(frame.x / frame.y)
    ]
    for column, terms in ("rating", 5), ("adjusted", 6):
        fitted = LogisticRegression(C=4, fit_intercept=False, tol=1e-10).fit(
            np.tile(design[:, :terms], (2, 1)), [1] * 400 + [0] * 400, np.r_[first, 1 - first]
        )
        np.testing.assert_allclose(
            (ratings(made)[column] - 1000) / ELO, fitted.coef_[0, :4], atol=1e-5
        )
    pulls = made.metrics.set_index("metric").estimate[["position_pull", "length_pull"]]
    np.testing.assert_allclose(pulls, fitted.coef_[0, 4:], atol=1e-5)
    assert ratings(made).win_rate["0"] == pytest.approx(
        np.r_[first[frame.a == 0], 1 - first[frame.b == 0]].mean()
    )


def test_copies_of_a_pair_do_not_narrow_a_rating():
    frame = arena().assign(item=range(400))
    widths = [
        (own := ratings(lmchoice.evaluate(f, "won", cluster="item", **SYSTEMS))).rating_upper
        - own.rating_lower
        for f in (frame, pd.concat([frame] * 4))
    ]
    np.testing.assert_allclose(widths[1], widths[0], rtol=0.02)


def test_a_survey_in_both_orders_recovers_a_planted_judge(tmp_path):
    frame = arena(150)
    frame = frame.assign(
        one=frame.x.map(lambda size: "q" * size), two=frame.y.map(lambda size: "r" * size)
    )
    lead = 0.5 * (frame.a - frame.b) + 0.4 * np.log2(frame.x / frame.y)
    frame["likes"] = frame.one + lead.map("={:.6f}".format)
    frame["won"] = np.where(frame.a > frame.b, "A", "B")
    results = lmchoice.pick_many(
        Liker(position={0: 0.7}), frame, prompt="{likes}\n{options}", labels="letters",
        orders="all", option_columns=["one", "two"], truth="won", out=tmp_path, **SYSTEMS,
    )  # fmt: skip
    found = results.metrics.set_index("metric").estimate
    assert found[["position_pull", "length_pull"]].tolist() == pytest.approx([0.7, 0.4], rel=0.03)
    np.testing.assert_allclose(ratings(results).adjusted.diff()[1:] / ELO, 0.5, rtol=0.03)
    assert ratings(results, "truth").win_rate[["0", "3"]].tolist() == [0, 1]
    assert any("'3' wins or loses all" in note for note in results.notes)
    assert (tmp_path / "figures" / "ratings.svg").exists()


def test_swapped_rows_are_put_back_in_the_pairs_order():
    frame = pd.DataFrame({"id": np.repeat(range(20), 2), "swapped": [False, True] * 20})
    frame = frame.assign(a="new", b="old", t="A", won=[*"ABAAABAB"] * 5)
    made = lmchoice.evaluate(frame, "won", "t", swapped="swapped", **SYSTEMS)
    found = made.metrics.set_index("metric").estimate
    assert found[["accuracy", "accuracy_given_order", "flip_rate"]].tolist() == [0.875, 1, 0.25]
    assert ratings(made).win_rate.tolist() == [0.875, 0.125]
    assert found["position_pull"] > 0


@pytest.mark.parametrize(
    ("systems", "absent", "cause"),
    [
        ({"a": "new", "b": "old"}, "position_pull", "position cannot be told apart"),
        (
            {"a": [*"pqxy"] * 100, "b": [*"qpyx"] * 100},
            "rating",
            "no chain of pairs leads from 'p' to 'x'",
        ),
    ],
)
def test_what_the_pairs_cannot_show_is_left_out_and_named(systems, absent, cause):
    made = lmchoice.evaluate(arena().assign(**systems), "won", **SYSTEMS)
    assert absent not in [*made.metrics.metric, *ratings(made)]
    assert cause in " ".join(made.notes)


def test_labels_without_ties_leave_the_judges_ties_in_its_ratings():
    frame = arena().assign(label=["model_a", "model_b"] * 200)
    alone, labelled = (
        lmchoice.evaluate(frame, "won", *more, **SYSTEMS) for more in ([], ["label"])
    )
    np.testing.assert_allclose(ratings(labelled).rating, ratings(alone).rating)
