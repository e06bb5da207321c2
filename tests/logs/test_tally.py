import json
import shlex

import numpy as np
import pandas as pd
import pytest

import lmchoice

LOG = pd.DataFrame(
    {
        "Model": ["a", "a", "a", "b", "b", "a"],
        "low": [1, 1, 1, 1, -2, 1],
        "high": [3, 3, 3, 3, 0, 3],
        "Reply": ["2.0", "The number is 2.", "2.5", "", "-1", "=1+1 <img src=x>"],
    }
)


@pytest.mark.parametrize("name", ["log.csv", "semi.csv", "log.jsonl", "log.xlsx"])
def test_every_format_gives_the_same_counts(cli, tmp_path, name):
    path = tmp_path / name
    {
        "log.csv": lambda: LOG.to_csv(path, index=False),
        "semi.csv": lambda: path.write_text(
            "My log\n\n" + LOG.to_csv(index=False, sep=";"), "utf-8-sig"
        ),
        "log.jsonl": lambda: LOG.to_json(path, orient="records", lines=True),
        "log.xlsx": lambda: LOG.replace("=1+1 <img src=x>", "no").to_excel(path, index=False),
    }[name]()
    done = cli(
        "tally",
        path,
        "--column",
        "reply",
        "--range-columns",
        "low",
        "high",
        "--by",
        "model",
        "--json",
    )
    found = [
        (r["group"], r["options"], r["counts"], r["unparsed"], r["empty"])
        for r in json.loads(done.out)["results"]
    ]
    assert found == [
        ({"model": "a", "low": "1", "high": "3"}, ["1", "2", "3"], [0, 2, 0], 2, 0),
        ({"model": "b", "low": "1", "high": "3"}, ["1", "2", "3"], [0, 0, 0], 0, 1),
        ({"model": "b", "low": "-2", "high": "0"}, ["-2", "-1", "0"], [0, 1, 0], 0, 0),
    ]


def test_a_data_frame_with_finish_reasons():
    log = pd.DataFrame({"said": [7.0, 7, 7, None], "why": ["stop", "length", "refusal", "stop"]})
    [found] = lmchoice.tally(log, "said", range(10), finish_column="why")
    assert found.distribution.sample.misses == {
        "unparsed": 0,
        "refused": 1,
        "empty": 1,
        "truncated": 1,
    }
    assert (found.distribution.valid_mass, found.to_dict()["decoding"]["temperature"]) == (
        0.25,
        None,
    )


def test_labels_that_only_look_different_are_joined_or_pointed_out():
    log = pd.DataFrame({"who": ["Zoë", "Zoe\u0308", "ZOË"], "said": ["café", "Cafe\u0301.", "thé"]})
    first, second = lmchoice.tally(log, "said", ["café", "thé"], by="who")
    assert first.distribution.sample.counts.tolist() == [2, 0]
    assert "'Zoë' and 'ZOË' in who" in second.distribution.prompt.notes[0]


def test_the_report_finds_a_planted_bias_and_keeps_text_as_text(tmp_path, open_report, cli):
    fair = [str(n) for n in range(31)] * 10
    log = pd.DataFrame(
        {
            "who": ["fair"] * 310 + ["<b>shy"] * 291,
            "said": [*fair, *(n for n in fair if n not in ("0", "30")), "=A1<img src=x>"],
        }
    )
    lmchoice.tally(log, "said", range(31), by="who", out=tmp_path / "run")
    assert cli("report", tmp_path / "run").status == 0
    endpoints = pd.read_csv(tmp_path / "run/tables/heuristics.csv").query("measure == 'endpoints'")
    assert endpoints.verdict.tolist() == ["within noise", "below"]
    assert "'=A1<img src=x>" in (tmp_path / "run/tables/replies.csv").read_text()
    page = open_report(tmp_path / "run")
    page.get_by_label("who").select_option("<b>shy")
    assert "291 replies: 290 valid, 1 unparsed" in page.locator(".explorer").inner_text()
    assert page.locator("main b, img[src=x]").count() == 0


def test_a_value_on_the_end_of_its_noise_range_is_within_it(tmp_path):
    said = np.random.default_rng(0).integers(1, 12, 6000)  # 11 is no option
    log = pd.DataFrame({"who": np.arange(6000) // 30, "said": said})
    lmchoice.tally(log, "said", range(1, 11), by="who", out=tmp_path)
    table = pd.read_csv(tmp_path / "tables/heuristics.csv")
    on_an_end = np.isclose(table.value, table.noise_low) | np.isclose(table.value, table.noise_high)
    assert set(table.verdict[on_an_end]) == {"within noise"}
    assert set(table.verdict[~on_an_end]) == {"below", "within noise", "above"}


def test_the_table_of_distributions_is_that_of_the_results(tmp_path):
    log = LOG.assign(Reply=["2", "2", "3", "", "no", "x"])
    tallies = lmchoice.tally(log, "reply", range_columns=("low", "high"), by="model", out=tmp_path)
    table = pd.read_csv(tmp_path / "tables/distributions.csv", dtype={"option": str})
    expected = lmchoice.to_frame(each.distribution for each in tallies)
    assert list(table.pop("group")) == [each.label for each in tallies for _ in range(3)]
    assert table.unparsed.tolist() == [1] * 3 + [0] * 3 + [1] * 3
    table = table.loc[:, :"kind"]
    pd.testing.assert_frame_equal(table, expected[table.columns], check_dtype=False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--column answer --range 1 3", "no column 'answer'; its columns are"),
        ("--column reply", "in one way"),
        ("--column reply --range-columns high low", "reversed"),
        ("--column reply --range-columns model high", "row 2: model is 'a'"),
    ],
)
def test_bad_input_exits_2(cli, tmp_path, flags, message):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    done = cli("tally", tmp_path / "log.csv", *shlex.split(flags))
    assert done.status == 2
    assert message in done.err


def test_arguments_of_the_wrong_kind_are_named():
    with pytest.raises(lmchoice.InputError, match="two columns, low and high"):
        lmchoice.tally(LOG, "reply", range_columns=("low",))
    with pytest.raises(lmchoice.InputError, match="path or a DataFrame; got list"):
        lmchoice.tally(["1", "2"], "reply", range(3))


def test_maurin_joness_log_as_he_saved_it(shared):
    tallies = lmchoice.tally(
        shared / "number-log/all-results.csv",
        "response",
        range_columns=("range_min", "range_max"),
        by="generation_method",
    )
    found = {each.label: each.distribution for each in tallies}
    gemma = found["gemma-2-2b-it, 0, 100"]
    assert (gemma.mode, gemma.sample.counts[78], gemma.sample.size) == ("78", 73, 200)
    assert sum(d.sample.size for d in found.values()) == 12_589
    controls = [d for name, d in found.items() if name.startswith("python")]
    assert [d.sample.misses["unparsed"] for d in controls] == [200] * 14
