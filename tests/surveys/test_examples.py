"""The examples, as they are but for the smallest real model."""

from pathlib import Path

import pandas as pd
import pytest
from conftest import SMOL

import lmchoice
from lmchoice.studies.kinds import read_study

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, out, **changes):
    done = lmchoice.run(EXAMPLES / name / "survey.yaml", out, models=[SMOL], **changes)
    assert not [text for text in done.summary["cautions"] if "not used" in text]
    return done


def test_the_judge_scores_as_pick_does(tmp_path, smol):
    run("judge", tmp_path)
    study = read_study(EXAMPLES / "judge" / "survey.yaml")
    text = "Question: Why does the Moon shine?\nAnswer: Its surface is on fire."
    asked = {"system": study.system, "prefill": study.prefill, "stop": study.stop}
    d = lmchoice.pick(smol, text, range(1, 11), **asked)
    rows = pd.read_csv(tmp_path / "tables" / "rows.csv").set_index("row")
    assert rows.score["moon-2"] == pytest.approx(d.probabilities @ range(1, 11), rel=1e-4)


def test_every_group_of_personas_has_a_target(tmp_path):
    questions = run("personas", tmp_path, orders=1).summary["questions"]
    assert len(questions) == 3 * 7
    assert all(0 < each["tv"] < 1 for each in questions)
    assert questions[0]["weight"] == 944


def test_names_repeat_less_as_the_temperature_rises(tmp_path):
    lines = {each["decoding"]: each for each in run("names", tmp_path).summary["diversity"]}
    assert (
        9999
        == lines["greedy"]["duplicates"]
        > lines["T=0.5"]["duplicates"]
        > lines["T=1"]["duplicates"]
    )
    assert lines["T=2"]["valid_mass"] < lines["T=1"]["valid_mass"]
    assert sum(each["best"] for each in lines.values()) == 1
