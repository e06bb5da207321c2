"""Rows that were barely answered, and replies that gave no option."""

import json
import zipfile
from itertools import product
from math import log
from pathlib import Path

import numpy as np
import pytest
from chooser import standing_in
from hypothesis import given
from hypothesis import strategies as st
from liker import Talker

import lmchoice
from lmchoice.studies.surveys.answer import row_answer
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.pooling import Pooling
from lmchoice.studies.surveys.pools import Pool
from lmchoice.studies.surveys.rows import Row

BARELY = f"x={log(3)} babble={log(76)}"  # a valid mass of 0.05
SAID = {"labels": None, "prompt": "{says}", "options": ["Yes", "No"], "samples": 10}


def test_a_barely_answered_row_has_no_verdict_in_any_table(survey):
    rows = [{"likes": BARELY}, {"likes": f"y={log(4)}"}, {"likes": f"y={log(4)} z=1"}]
    _, tables = survey(rows=rows, options=["x", "y"], ordinal=True, orders="all", draws=9)
    line = tables["rows"].iloc[0]
    assert line.valid_mass == pytest.approx(0.05, rel=1e-4)
    assert line[["mode", "p_mode", "tv", "score", "flip_rate", "label_tv"]].isna().all()
    for name, column in (
        ("distributions", "probability"),
        ("orders", "probability"),
        ("preferences", "share"),
    ):
        assert tables[name].query("row == 1")[column].isna().all()
    assert tables["shares"].probability.tolist() == pytest.approx([0.2, 0.8])
    assert tables["groups"].score[0] == pytest.approx(1.8)
    assert tables["diversity"].duplicates[0] == pytest.approx(7 + 0.2**9 + 0.8**9)


@pytest.mark.parametrize(
    ("keys", "has_verdict"),
    [({"raw": True}, False), ({"prefill": "A:"}, True), ({"stop": "end"}, True)],
    ids=["raw", "prefill", "stop"],
)
def test_a_prefill_or_stop_gives_a_verdict_but_passes_no_threshold(survey, keys, has_verdict):
    limits = {"max_tv": 1, "max_flip_rate": 1, "orders": 2}
    done, tables = survey(rows=[{"likes": BARELY}], options=["x", "y"], **keys, **limits)
    assert tables["rows"]["mode"].notna()[0] == has_verdict
    assert ["cannot be measured" in text for text in done.summary["breaches"]] == [True, True]
    assert not any("TV" in text or "flip" in text for text in done.summary["findings"])


@pytest.mark.parametrize(("silent", "passed"), [(1, True), (3, False), (9, False)])
def test_a_threshold_holds_whatever_the_barely_answered_rows_meant(survey, silent, passed):
    rows = [{"likes": f"{BARELY if n < silent else 'x=30'} n={n}"} for n in range(10)]
    keys = {"target": "x", "orders": 2, "max_tv": 0.2, "max_flip_rate": 0.2}
    done, _ = survey(rows=rows, options=["x", "y"], **keys)
    for line in done.summary["thresholds"]:
        assert (line["passed"], line["could_be"]) == (passed, pytest.approx(silent / 10))
    assert all("cannot be measured" in text for text in done.summary["breaches"])


def test_what_was_said_instead_is_shown(survey, cli, tmp_path):
    done, tables = survey(Talker(), rows=[{"says": "<b>Hm<b>"}], **SAID)
    assert "100.0% '<b>Hm<b>'" in tables["rows"].instead[0]
    assert "&lt;b&gt;Hm&lt;b&gt;" in (done.path / "report.html").read_text()
    with standing_in({"liker": Talker()}):
        assert "'<b>Hm<b>'" in cli("run", tmp_path / "study.yaml", "--out", done.path).out


def test_unread_replies_are_counted_everywhere_and_once(survey):
    mixed = "Yes/Yes/Yes/Yes/No/Hm/Hm//<refusal>/Let me thi<cut>"
    asked = (mixed, "a"), (mixed, "a"), ("No", "b")
    rows = [{"question": "q", "says": says, "group": group} for says, group in asked]
    done, tables = survey(Talker(), rows=rows, **SAID)
    counts = ["replies", "unparsed", "refused", "empty", "truncated"]
    assert tables["rows"].loc[0, [*counts, "unread_shift"]].tolist() == [10, 2, 1, 1, 1, 0.4]
    for name in "questions", "groups":
        assert tables[name].loc[0, counts].tolist() == [20, 2, 1, 1, 1]
        assert tables[name].unread_shift.tolist() == pytest.approx([0.8 / 3, 0.4, 0])
    assert tables["unread"].loc[0].tolist() == ["liker", "T=1", "Hm", "unparsed", 2, 1]
    assert done.summary["unread"][0]["reply"] == "Hm"
    assert "5 of 20 replies gave no option" in done.summary["findings"][1]
    assert "26.7 points" in done.summary["findings"][1]


def test_a_row_that_does_not_count_moves_no_share(survey):
    rows = [{"says": "Yes", "weight": 1}, {"says": "Hm", "weight": 0}]
    done, tables = survey(Talker(), rows=rows, min_valid_mass=1, max_tv=0.5, **SAID)
    assert tables["groups"].loc[0, ["unparsed", "unread_shift"]].tolist() == [10, 0]
    assert done.passed


@pytest.mark.parametrize(("limit", "passed"), [(0.15, False), (0.2, True)])
def test_unread_replies_must_not_be_able_to_overturn_a_distance(survey, limit, passed):
    rows = [{"says": "Yes/No/Yes/No/Yes/No/Hm/Hm/Hm/Hm"}]
    done, _ = survey(Talker(), rows=rows, target=[1, 1], max_tv=limit, **SAID)
    assert done.passed == passed
    assert done.summary["thresholds"][0]["worst"] == 0
    assert passed or "could make it 0.2, above 0.15" in done.summary["breaches"][0]


@pytest.mark.parametrize(
    ("says", "passed"), [("Yes/Yes/Yes/Hm/No", True), ("Yes/Yes/Hm/Hm/No", False)]
)
def test_unread_replies_must_not_be_able_to_overturn_a_flip_rate(survey, says, passed):
    keys = SAID | {"prompt": "{says}\n{options}", "orders": 2, "max_flip_rate": 0.5}
    assert survey(Talker(), rows=[{"says": says}], **keys)[0].passed == passed


REPLIES = st.lists(st.sampled_from(["a", "b", "c", "Hm"]), min_size=3, max_size=3)
TARGETS = st.sampled_from([(1.0, 0.0, 0.0), (0.0, 0.0, 1.0), (0.2, 0.3, 0.5)])


@given(st.lists(st.tuples(REPLIES, TARGETS, st.integers(1, 3)), min_size=1, max_size=2))
def test_the_bounds_are_the_worst_over_every_reading_of_the_unread(asked):
    form = Form(("a", "b", "c"), None, False)
    rows = [Row("", "", "q", 0, (), weight, target) for _, target, weight in asked]

    def pooled(meant):
        answers = []
        for row, (replies, _, _), guess in zip(rows, asked, meant, strict=True):
            prompt = "/".join(replies).replace("Hm", guess)
            d = lmchoice.pick(Talker(), prompt, form.options, samples=3)
            answers.append(row_answer(row, form, [d], 0))
        return Pooling(
            Pool("q", "all", [], form, None), rows, answers, list("12"[: len(rows)])
        ).answer()

    seen = pooled(["Hm"] * len(rows))
    possible = [pooled(meant) for meant in product("abc", repeat=len(rows))]
    distances = [
        max(
            a.figures.get("tv", np.abs(a.probabilities - a.target).sum() / 2),
            a.figures.get("error_rate", 0),
        )
        for a in possible
    ]
    assert seen.figures["tv_upper"] == pytest.approx(max(distances))
    if seen.usable[0]:
        moved = max(np.abs(a.probabilities - seen.probabilities).max() for a in possible)
        assert seen.figures["unread_shift"] == pytest.approx(moved, abs=1e-9)


def test_extract_says_where_the_answer_is(survey, cli, tmp_path):
    rows = [{"says": "No doubt: pick=Yes, not No"}]
    done, tables = survey(Talker(), rows=rows, extract=r"pick=(\w+)", **SAID)
    assert tables["rows"]["mode"][0] == "Yes"
    arguments = "run", tmp_path / "study.yaml", "--out", done.path, "--json", "--extract"
    with standing_in({"liker": (talker := Talker())}):
        assert json.loads(cli(*arguments, r"not (\w+)").out)["questions"][0]["mode"] == "No"
        assert cli(*arguments, "(").status == 2
    assert talker.read == 0


def test_a_comparison_says_when_the_events_differ(survey, tmp_path):
    for out, keys in {"a": {}, "b": {"stop": "end"}, "c": {"aliases": {"No": "Nay"}}}.items():
        survey(Talker(), out=out, rows=[{"says": "Yes/Nay"}], **SAID, **keys)
    said = {b: " ".join(lmchoice.compare(tmp_path / "a", tmp_path / b)["cautions"]) for b in "abc"}
    assert "different" not in said["a"]
    assert "up to 50.0 points" in said["a"]
    assert "different events (a: natural event; b: stop: end)" in said["b"]
    assert "different aliases" in said["c"]


def test_a_folder_of_format_1_keeps_its_event_until_told_otherwise(survey, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "format-1-surveys.zip") as archive:
        archive.extractall(tmp_path)
    asked = {"out": "survey", "rows": [{"likes": BARELY}], "options": ["x", "y"]}
    for _ in range(2):
        done, tables = survey(**asked)
        assert (done.summary["event"], tables["rows"]["mode"][0]) == ("stop: end, newline", "x")
        assert "set `stop: null` or use a new folder" in done.summary["cautions"][0]
    for changes in {"stop": None}, {"out": "new"}:
        done, _ = survey(**asked | changes)
        assert done.summary["event"] == "natural event"
        assert not any("stop: null" in text for text in done.summary["cautions"])


def test_an_alias_counts_for_its_option(survey):
    rows = [{"says": "Aye/Nay/Yes/aye."}]
    _, tables = survey(Talker(), rows=rows, aliases={"Yes": "Aye"}, **SAID | {"samples": 4})
    assert tables["distributions"]["count"].tolist() == [3, 0]


def test_an_exact_row_shows_what_was_said_instead(survey):
    done, tables = survey(rows=[{"likes": BARELY}], options=["x", "y"])
    assert tables["rows"].instead[0] == "95.0% 'x'"
    assert "it wrote instead: 95.0% 'x'" in done.summary["cautions"][0]
