"""`evaluate` on logs: what it reads, what it refuses, and what it writes."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lmchoice
from lmchoice import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TRUTH = ["cat", "dog", "cat", "dog"] * 6


def log(answers=TRUTH, truth=TRUTH, **more):
    return pd.DataFrame({"a": pd.Series(answers, dtype=object), "t": truth, **more})


def estimates(frame, **keywords):
    return lmchoice.evaluate(frame, "a", "t", **keywords).metrics.set_index("metric").estimate


@pytest.fixture
def command(cli, tmp_path):
    def run(frame, *flags):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return cli("evaluate", tmp_path / "log.csv", "--answer", "a", "--truth", "t", *flags)

    return run


def test_llmbars_published_accuracies_come_from_the_raw_replies(cli, shared):
    flags = (
        "--answer reply --truth label --target-by index1 --swapped swapped --by judge --by style"
    )
    options = "--option", "Output (a)", "--option", "Output (b)"
    said = cli("evaluate", shared / "llmbar" / "verdicts.jsonl", *flags.split(), *options, "--json")
    lines = [line for line in json.loads(said.out)["metrics"] if line["metric"] == "accuracy"]
    assert {tuple(line["group"].values()): line["estimate"] for line in lines} == pytest.approx(
        {
            ("GPT-4", "Vanilla"): 0.955,
            ("GPT-4", "CoT"): 0.945,
            ("ChatGPT", "Vanilla"): 0.815,
            ("ChatGPT", "CoT"): 0.740,
        }
    )


def test_hannas_published_correlations(shared):
    made = lmchoice.evaluate(shared / "hanna" / "coherence.csv", "chatgpt", "human")
    found = made.metrics.set_index("metric").estimate
    assert found[["spearman", "kendall"]].round(3).tolist() == [0.447, 0.376]


def test_a_hundred_of_hannas_labels_and_the_judge_beat_the_labels_alone(shared):
    frame, covered, narrower = pd.read_csv(shared / "hanna" / "coherence.csv"), 0, 0
    for seed in range(20):
        few = frame.assign(human=frame.human.sample(100, random_state=seed))
        found = lmchoice.evaluate(few, "chatgpt", "human").metrics.set_index("metric")
        both, alone = found.loc["corrected_mean"], found.loc["labelled_mean"]
        covered += both.lower < frame.human.mean() < both.upper
        narrower += both.upper - both.lower < alone.upper - alone.lower
    assert (covered >= 18, narrower) == (True, 20)


def test_replies_are_read_and_one_with_no_answer_is_wrong():
    frame = log(["It is a cat.", "**Dog**", "CAT", "Hard to say."] * 6)
    found = estimates(frame)
    assert found[["accuracy", "accuracy_answered", "answered"]].tolist() == [0.75, 1, 0.75]
    assert "6 of 24 answers" in lmchoice.evaluate(frame, "a", "t").notes[0]


@pytest.mark.parametrize(
    ("answers", "truth", "keywords"),
    [
        (["Yes.", "no", "no"], ["TRUE", "FALSE", "TRUE"], {}),
        (["yes", "No, it is not.", "0"], [1, 0, 1], {}),
        (["1", "0", "0"], ["yes", "No", "Yes"], {}),
        (["Score: 4", "2.0", "I give it 3"], [4, 2, 4], {}),
        (['{"v": "B"}', '{"v": "A"}', '{"v": "A"}'], [*"BAB"], {"extract": "json:v"}),
        ([*"BAC"], [1, 0, 1], {"options": [*"ABC"], "target_by": "index0"}),
        (
            ["pos", "neg", "neg"],
            ["good", "bad", "good"],
            {"aliases": {"good": "pos", "bad": "neg"}},
        ),
    ],
)
def test_answers_and_truths_may_be_spelled_differently(answers, truth, keywords):
    found = estimates(log(answers, truth), **keywords)
    assert (found["answered"], found["accuracy"]) == (1, pytest.approx(2 / 3))


def test_a_cut_number_is_not_read():
    frame = log(
        ["7", "7", "3", "7"], [7, 73, 3, 7], finish_reason=["stop", "length", "stop", "stop"]
    )
    assert estimates(frame)[["answered", "mae"]].tolist() == [0.75, 0]


def test_fractions_against_zeros_and_ones_are_probabilities():
    found = estimates(log([0.9, 0.2, 0.4, 0.5], [1, 0, 1, 0]))
    assert found[["accuracy", "brier"]].tolist() == pytest.approx([2.5 / 4, 0.66 / 4])


def test_a_stated_confidence_is_about_the_answer_given():
    frame = log(["cat", "cat", "dog", "dog"], TRUTH[:4], c=[0.9, 0.3, 0.6, 0.8])
    found = estimates(frame, confidence="c")
    assert found[["accuracy", "brier"]].tolist() == pytest.approx(
        [0.5, (0.01 + 0.09 + 0.36 + 0.04) / 4]
    )


def test_empty_rows_at_the_end_of_a_sheet_are_not_unlabelled_rows():
    assert estimates(pd.concat([log(), log([None] * 3, [None] * 3)])).equals(estimates(log()))


@pytest.mark.parametrize(
    ("frame", "flags", "cause"),
    [
        (
            log(truth=[*TRUTH[1:], "cow"]),
            "--option cat --option dog",
            "row 25: unknown label in t: 'cow'",
        ),
        (log(truth=[*TRUTH[1:], "N/A"]), "", "'N/A' may mean that there is none"),
        (log([1, 2, 3], ["1", "2", "three"]), "", "row 4: unknown label in t: 'three'"),
        (log([1, 2, 3], [1, 2, 9]), "--range 1 5", "9 is off the scale"),
        (log([*"ABA"], [1, 2, 1]), "", "unknown answers: 3 of 3"),
        (log([*"ABA"], [1, 2, 1]), "--option A --option B", "set --target-by index1"),
        (log(TRUTH[:2], ["cat", ""]), "", "too few labelled rows: one row"),
        (log(truth=""), "", "too few labelled rows: no row"),
        (log(id=[*range(23), 5]), "--id id", "row 25: duplicate id: '5'"),
        (log(k=[*range(23), None]), "--cluster k", "row 25: k is blank"),
        (log(["cat"] * 24, "cat", p=0.2), "--probability cat=p", "a single class, 'cat': give"),
        (log(), "--cluster nothing", "no column 'nothing'"),
        (log(p=1.5), "--probability cat=p", "p is 1.5; a probability is from 0 to 1"),
        (log(p=0.8), "--probability cat=p --probability dog=p", "sum to 1.6"),
        (log(p=0.8)[:10], "--probability cat=p --calibrate", "too few labelled rows to calibrate"),
        (log(), "--calibrate", "needs a probability for each option"),
        (log(), "--max-error 0.1", "needs the judge's confidence"),
        (log(), "--max-error 5", "--max-error must be above 0 and below 1"),
        (log(), "--min-accuracy 90", "--min-accuracy must be from 0 to 1"),
        (log([*"abc"], [*"abc"], s=0), "--swapped s", "a pair's options are its two responses"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_with_its_cause(command, frame, flags, cause):
    said = command(frame, *flags.split())
    assert (said.status, said.out) == (2, "")
    assert cause in said.err


@pytest.mark.parametrize(
    ("frame", "flags", "cause"),
    [
        (log(truth="cat"), "", "a single class, 'cat'"),
        (log("cat", "cat").loc[[0] * 5], "", "a single class, 'cat'"),
        (log([3] * 24, [1.5, 2] * 12), "", "no rank correlation"),
        (log(truth=TRUTH[:3] + [""] * 21), "", "Too few labelled rows for a corrected mean"),
        (log(g=[0] * 23 + [1], k=1), "--by g --cluster k", "worth one cluster"),
        (log(g=[0] * 23 + [1], truth=[*TRUTH[:23], ""]), "--by g", "'1': No row is labelled"),
        (log(id=[*range(12)] * 2), "", "duplicate ids, such as '0'"),
        (log([0, 1, 1], [1, 2, 2]), "", "never gives the label '2'"),
        (log(p=1), "--probability cat=p", "no log loss"),
        (log(p=0.8), "--confidence p --max-error 0.05", "at least 59"),
    ],
)
def test_what_cannot_be_measured_is_explained_and_never_nan(command, frame, flags, cause):
    said = command(frame, *flags.split(), "--json")
    assert said.status == 0
    assert cause in said.err
    assert all(m["lower"] <= m["estimate"] <= m["upper"] for m in json.loads(said.out)["metrics"])


def test_a_judge_that_tosses_coins_fails_and_is_called_what_it_is(command):
    coins = log(np.random.default_rng(0).choice(["cat", "dog"], 240), TRUTH * 10)
    said = command(coins, "--min-accuracy", "0.7")
    assert (said.status, "threshold not met: accuracy is 0." in said.err) == (1, True)
    assert "not shown to be better than chance" in said.out
    assert [command(log(), "--min-kappa", "0.9", *f).status for f in ([], ["--hold-interval"])] == [
        0,
        1,
    ]
    assert "spearman cannot be measured" in command(log(), "--min-spearman", "0").err


def test_two_judges_differ_as_in_a_paired_t_test(tmp_path):
    random = np.random.default_rng(1)
    truth, errors = random.normal(size=50), random.normal(size=50)
    frame = log(truth + errors, truth, id=range(50), b=truth + 0.9 * errors + 0.1)
    lmchoice.evaluate(frame, "a", "t", out=tmp_path / "a")
    second = lmchoice.evaluate(frame[::-1], "b", "t")
    lines = pd.DataFrame(lmchoice.compare(tmp_path / "a", second, tmp_path / "c")["differences"])
    paired = stats.ttest_rel(abs(frame.b - truth), abs(errors)).confidence_interval()
    assert lines.set_index("metric").loc["mae", ["lower", "upper"]].tolist() == pytest.approx(
        paired
    )
    with pytest.raises(InputError, match="the truth differs in 50 matched rows"):
        lmchoice.compare(
            *(lmchoice.evaluate(f, "a", "t") for f in (log(truth, truth), log(truth, truth[::-1])))
        )


@pytest.mark.slow
def test_a_report_keeps_text_as_text_and_is_rebuilt_without_the_log(command, tmp_path, open_report):
    names = np.array(["=cmd()", "<img src=x onerror=alert(1)>"] * 40)
    frame = log(names, names, c=np.linspace(0.6, 1, 80))
    flags = "--confidence", "c", "--max-error", "0.2", "--out", tmp_path / "out", "--json"
    said = command(frame, *flags, "--save-calibration", tmp_path / "c.json")
    (tmp_path / "log.csv").unlink()
    assert json.loads(json.dumps(lmchoice.rebuild_report(tmp_path / "out").summary)) == json.loads(
        said.out
    )
    assert lmchoice.Calibration.load(tmp_path / "c.json").rows == 80
    assert "'=cmd()" in (tmp_path / "out" / "tables" / "confusion.csv").read_text()
    assert names[1] in open_report(tmp_path / "out").inner_text("main")
