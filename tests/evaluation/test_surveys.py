"""Surveys against the truth, in the layouts that benchmarks and panels have."""

import json
import zlib

import numpy as np
import pandas as pd
import pytest
from liker import Liker
from scipy import stats
from sklearn import metrics as oracle

import lmchoice
from lmchoice import InputError
from lmchoice.studies.kinds import read_study
from lmchoice.studies.surveys.rows import Rows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FRUIT = ["fig", "pear", "plum"]


def ask(frame, options=None, liker=None, **keys):
    keys = {"prompt": "{likes}\n{options}", "labels": "letters", "reply": "direct"} | keys
    return lmchoice.pick_many(liker or Liker(), frame, options, quiet=True, **keys)


def figures(results):
    return results.metrics.set_index("metric")


def quiz(rows, seed=0):
    """The right fruit is liked by about 1, and every fruit by some noise."""
    random = np.random.default_rng(seed)
    right = random.integers(3, size=rows)
    logits = random.normal(0, 0.5, (rows, 3)) + np.eye(3)[right]
    likes = [" ".join(f"{f}={x:.3f}" for f, x in zip(FRUIT, row, strict=True)) for row in logits]
    return pd.DataFrame({"likes": likes, "gold": np.take(FRUIT, right)})


def test_a_surveys_metrics_are_those_of_its_probabilities_whatever_each_rows_order():
    frame = quiz(40).assign(options=[FRUIT, FRUIT[::-1]] * 20, half=[0] * 20 + [1] * 20)
    results = ask(frame, truth="gold", groups="half")
    p = [[d.probability(fruit) for fruit in FRUIT] for d in results]
    expected = {
        "kappa": oracle.cohen_kappa_score(frame.gold, results.rows["mode"]),
        "brier": oracle.brier_score_loss(frame.gold, p),
        "log_loss": oracle.log_loss(frame.gold, p),
    }
    assert figures(results).estimate[[*expected]].to_dict() == pytest.approx(expected)
    halves = [oracle.log_loss(frame.gold[n : n + 20], p[n : n + 20]) for n in (0, 20)]
    for table in results.tables["group_metrics"], lmchoice.evaluate(results, by="half").metrics:
        assert table.query("metric == 'log_loss'").estimate.tolist() == pytest.approx(halves)


def test_accuracy_is_given_for_the_first_order_for_any_order_and_for_their_mean():
    frame = pd.DataFrame({"likes": ["fig=1", "pear=1", "pear=1", "pear=3"]})
    results = ask(
        frame.assign(gold=frame.likes.str[:-2]),
        FRUIT[:2],
        Liker(position={0: 2}),
        truth="gold",
        orders="all",
    )
    found = figures(results).estimate[["accuracy", "accuracy_given_order", "accuracy_mean_order"]]
    assert found.tolist() == [1, 0.5, 0.625]


def test_a_row_with_no_verdict_cannot_help_to_meet_a_threshold(tmp_path):
    frame = pd.DataFrame({"likes": ["fig=9"] * 3 + ["babble=9"], "gold": "fig"})
    study = {"kind": "survey", "table": frame, "options": FRUIT, "truth": "gold", "reply": "direct"}
    study |= {"prompt": "{likes}\n{options}", "labels": "letters"}
    done = lmchoice.run(study, tmp_path, models=Liker(), min_accuracy=0.9, quiet=True)
    assert figures(done).estimate[["accuracy", "accuracy_all"]].tolist() == [1, 0.75]
    assert (done.passed, done.summary["passed"]) == (False, False)
    assert "accuracy_all is 0.75, below 0.9" in done.summary["breaches"][0]
    assert figures(lmchoice.evaluate(tmp_path)).estimate["accuracy_all"] == 0.75


def test_human_scores_may_be_fractional_blank_or_several():
    frame = pd.DataFrame({"likes": [f"3={n / 4}" for n in range(30)]})
    random = np.random.default_rng(0)
    frame = frame.assign(**{n: random.integers(1, 4, 30) for n in "xyz"})
    frame["mean"] = frame[[*"xyz"]].mean(axis=1)
    results = ask(frame, range(1, 4), truth="mean")
    found, raters = (
        figures(results).estimate,
        figures(ask(frame, range(1, 4), truth=[*"xyz"])).estimate,
    )
    assert found["kendall"] == pytest.approx(stats.kendalltau(results.rows.score, frame["mean"])[0])
    assert found["mae"] == pytest.approx(abs(results.rows.score - frame["mean"]).mean())
    assert ("accuracy" in found, raters["kendall"]) == (False, pytest.approx(found["kendall"]))
    agreeing = np.mean([frame.x == frame.y, frame.x == frame.z, frame.y == frame.z])
    assert raters["rater_accuracy"] == pytest.approx(agreeing)
    some = figures(ask(frame.assign(mean=frame["mean"][::2]), range(1, 4), truth="mean"))
    assert some.estimate["labelled_mean"] == pytest.approx(frame["mean"][::2].mean())
    with pytest.raises(InputError, match=r"row 1: the true score 7\.5 is off the row's scale"):
        ask(frame.assign(mean=7.5), range(1, 4), truth="mean")


def test_rows_that_share_an_item_are_a_cluster_if_named_or_crossed():
    items, twins = quiz(12), pd.DataFrame({"twin": range(5)})
    crossed = items.reset_index().merge(twins, how="cross")
    study = {"kind": "survey", "table": [items, twins], "options": FRUIT, "truth": "gold"}
    alone = figures(ask(items, FRUIT, truth="gold")).loc["brier"]
    named = figures(ask(crossed, FRUIT, truth="gold", cluster="index")).loc["brier"]
    assert (named.lower, named.n) == (pytest.approx(alone.lower), 60)
    assert figures(ask(crossed, FRUIT, truth="gold")).lower["brier"] > alone.lower + 0.02
    assert Rows(read_study(study | {"prompt": "{likes}"})).clusters == [crossed["index"].tolist()]


LISTS = [["oak", "elm", "ash"], ["tin", "zinc", "lead"]]
COLUMNS = dict(zip("ABC", zip(*LISTS, strict=True), strict=True))


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({**COLUMNS, "key": [*"BC"]}, {}),
        ({**COLUMNS, "key": ["elm", "lead"]}, {}),
        ({"choices": LISTS, "key": [1, 2]}, {"target_by": "index0"}),
        ({"choices": [{"text": np.array(x), "label": "ABC"} for x in LISTS], "key": [*"BC"]}, {}),
        ({f"ending{n}": c for n, c in COLUMNS.items()} | {"key": [2, 3]},
         {"option_columns": ["endingA", "endingB", "endingC"], "target_by": "index1"}),
    ],
)  # fmt: skip
def test_benchmarks_are_read_as_they_are_published(columns, keys):
    results = ask(pd.DataFrame({"likes": ["elm=5", "tin=5"], **columns}), truth="key", **keys)
    assert [list(d.options) for d in results] == LISTS
    assert results.rows.accuracy.tolist() == [1, 0]
    assert results.tables["confusion"][["truth", "answer"]].to_numpy().tolist() == [
        [*"BB"],
        [*"CA"],
    ]


PAIRS = pd.DataFrame(
    {
        "likes": ["x=3", "same=3", "y=3", "y=3"],
        "one": "x",
        "two": "y",
        "by_1": "big",
        "by_2": "small",
    }
)
PAIRWISE = {"option_columns": ["one", "two"], "tie": "same", "orders": "all"}


def test_a_tie_stays_last_and_a_winner_has_many_names():
    frame = PAIRS.assign(won=["one", "tie (bothbad)", "small", "A"])
    results = ask(
        frame, liker=Liker(label={"A": 1}), truth="won", systems=["by_1", "by_2"], **PAIRWISE
    )
    assert results.rows.accuracy.tolist() == [1, 1, 1, 0]
    assert results[0].audit.orders == [("x", "y", "same"), ("y", "x", "same")]
    assert results[0].audit.pull("position") == pytest.approx(0, abs=1e-6)
    assert results[0].audit.pull("label") > 0.02


def test_each_response_gets_the_templates_delimiters():
    template = "<{label}>\n{option}\n</{label}>"
    liker, frame = Liker(), PAIRS[:1].assign(one="a {label}\nb", likes="babble=1")
    ask(frame, liker=liker, option_template=template, separate_labels=False, **PAIRWISE)
    assert sorted(liker.prompts.values()) == [
        "babble=1\n<A>\na {label}\nb\n</A>\n<B>\ny\n</B>\nC. same",
        "babble=1\n<A>\ny\n</A>\n<B>\na {label}\nb\n</B>\nC. same",
    ]


def test_without_the_prompts_that_separate_them_label_and_position_are_one_figure():
    likers = [Liker(label={"A": 1}) for _ in range(2)]
    both, joined = (
        ask(quiz(1), FRUIT, liker, orders="all", separate_labels=separate)
        for liker, separate in zip(likers, (True, False), strict=True)
    )
    assert [liker.read for liker in likers] == [10, 6]
    assert joined[0].joint.tolist() == both[0].joint.tolist()
    assert joined.rows.line_tv[0] == both[0].audit.pull("line")
    assert joined.rows[["label_tv", "position_tv"]].isna().all(axis=None)


def test_cheap_orders_take_out_a_planted_liking_for_few_prompts():
    frame, leaning = quiz(100), Liker(position={0: 1.5}, label={"C": -1})
    cheap = ask(frame, FRUIT, leaning, truth="gold", orders="cheap")
    assert leaning.read == 130
    corrected, fair = cheap.rows.order_corrected, ask(frame, FRUIT, truth="gold")
    assert corrected.sum() == 85
    for row in np.flatnonzero(corrected):
        np.testing.assert_allclose(cheap[row].joint, fair[row].joint, atol=1e-5)
    found = figures(cheap).estimate
    assert found["accuracy"] > found["accuracy_given_order"] + 0.25
    assert any("not exact" in note for note in cheap.notes)


@pytest.mark.slow
def test_cheap_orders_get_most_of_the_gain_where_the_liking_varies_from_row_to_row():
    class Moody(Liker):
        def first_logits(self, text):
            mood = np.random.default_rng(zlib.crc32(text.split("\n")[0].encode()))
            self.position = dict(enumerate(mood.normal([1.2, 0, -0.6], 0.3)))
            return super().first_logits(text)

    one, cheap, every = (
        figures(
            ask(quiz(300), FRUIT, Moody(), truth="gold", orders=n, separate_labels=False)
        ).estimate["accuracy"]
        for n in (1, "cheap", "all")
    )
    assert every - one > 0.15
    assert cheap - one > 0.6 * (every - one)


def test_cheap_orders_leave_alone_what_they_cannot_correct():
    frame = quiz(30).assign(options=[[*FRUIT[:2], "None of the above"], *[FRUIT] * 29])
    results = ask(frame, liker=Liker(position={0: 2}), orders="cheap")
    assert (
        results[0].joint.tolist() == ask(frame[:1], liker=Liker(position={0: 2}))[0].joint.tolist()
    )
    assert any("1 of 30 results are not corrected" in note for note in results.notes)


def test_each_wording_is_held_to_the_truth_and_their_spread_is_given():
    frame, texts = quiz(20), ["{likes}\n{options}", "{likes} plum=9\n{options}"]
    both = ask(frame, FRUIT, truth="gold", prompt=texts)
    alone = [figures(ask(frame, FRUIT, truth="gold", prompt=text)).estimate for text in texts]
    lines = both.metrics.query("metric == 'accuracy'")
    assert lines.wording.tolist() == ["1", "2"]
    assert lines.estimate.tolist() == [each["accuracy"] for each in alone]
    assert lines.spread.tolist() == [alone[0]["accuracy"] - alone[1]["accuracy"]] * 2
    assert both.tables["groups"].accuracy_spread.tolist() == pytest.approx(lines.spread.tolist())
    assert ("plum=9" in both[20].question.prompt.text, both.rows.gold.iloc[20]) == (
        True,
        frame.gold[0],
    )


def test_a_panels_baseline_is_the_other_questions_mean_target():
    targets = ["80|20", "70|30", "30|70", "20|30|50"]
    frame = pd.DataFrame(
        {"question": [*"abcd"], "target": targets, "options": ["x|y"] * 3 + ["x|y|z"]}
    )
    results = ask(frame, prompt="{question}\n{options}")
    np.testing.assert_allclose(results.tables["questions"].baseline_tv, [0.3, 0.15, 0.45, np.nan])
    found = figures(results).estimate[["question_tv", "uniform_tv", "baseline_tv"]]
    assert found.tolist() == pytest.approx([0.7 / 3, 0.7 / 3, 0.3])


def test_rows_with_shares_as_their_target_are_not_unlabelled():
    frame = quiz(30)
    blank, shares = (frame.assign(gold=[*frame.gold[:20], *[cell] * 10]) for cell in ("", "1|1|2"))
    found = [figures(ask(each, FRUIT, truth="gold")).index for each in (blank, shares)]
    assert ["corrected_mean" in names for names in found] == [True, False]


@pytest.mark.slow
def test_a_report_takes_wordings_ties_and_cheap_orders_together(tmp_path):
    frame = pd.concat([PAIRS] * 4).assign(id=range(16), won=[*"ACBB"] * 4)
    keys = {"prompt": ["{likes}\n{options}", "So: {likes}\n{options}"], "orders": "cheap"}
    keys |= {"truth": "won", "systems": ["by_1", "by_2"], "min_accuracy": 0.9, "out": tmp_path}
    results = ask(frame, liker=Liker(position={0: 4}), **PAIRWISE | keys)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["findings"][0].startswith("Over 2 wordings for liker, accuracy runs from")
    assert [line["model"] for line in summary["thresholds"]] == [
        f"liker [wording {n}]" for n in "12"
    ]
    corrected = results.rows[results.rows.order_corrected & (results.rows.likes != "same=3")]
    assert set(corrected.accuracy) == {1}
    assert results.tables["ratings"].rating_spread.max() == pytest.approx(0, abs=20)


def test_two_runs_have_paired_differences():
    frame = quiz(40)
    a, b = (
        ask(frame, FRUIT, truth="gold"),
        ask(frame[::-1], FRUIT, Liker(label={"A": 1}), truth="gold"),
    )
    lines = pd.DataFrame(lmchoice.compare(a, b)["differences"]).set_index("metric")
    paired = stats.ttest_rel(b.rows.error_rate[::-1], a.rows.error_rate).confidence_interval()
    assert lines.loc["error_rate", ["lower", "upper"]].tolist() == pytest.approx(paired)
    for name in "accuracy", "kappa", "brier":
        change = figures(b).estimate[name] - figures(a).estimate[name]
        assert lines.estimate[name] == pytest.approx(change)
    same = pd.DataFrame(lmchoice.compare(a, ask(frame[::-1], FRUIT, truth="gold"))["differences"])
    assert same.set_index("metric").upper[["brier", "accuracy"]].tolist() == pytest.approx(
        [0, 0.05], abs=1e-3
    )


@pytest.mark.parametrize(
    ("frame", "keys", "cause"),
    [
        (PAIRS.assign(won="tie"), {"truth": "won", "tie": None}, "row 1: the truth is a tie"),
        (PAIRS.assign(won="z"), {"truth": "won"}, "row 1: 'z' is not one of the options"),
        (PAIRS.assign(one=""), {}, "row 1: an option is blank"),
        (PAIRS, {"option_template": "<{option}>"}, "must hold {label}"),
        (PAIRS, {"orders": "cheap"}, "too few rows for `orders: cheap`"),
        (PAIRS, {"orders": "cheap", "samples": 5}, "corrects exact probabilities"),
        (PAIRS, {"systems": "by_1"}, "`systems` names two columns"),
        (PAIRS, {"prompt": ["{options}", "{likes}"]}, "need {options} in the prompt"),
        (PAIRS.assign(id=1), {}, "row 2: the id '1' is given twice"),
    ],
)
def test_a_layout_that_cannot_be_right_is_refused(frame, keys, cause):
    with pytest.raises(InputError, match=cause):
        ask(frame, **PAIRWISE | keys)
