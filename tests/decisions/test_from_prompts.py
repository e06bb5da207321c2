"""From a real model's answers to a fit, and the example of the classic paradoxes."""

import runpy
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lmchoice
from lmchoice.decisions.inputs.answers import long_table, long_tables
from lmchoice.decisions.inputs.reading import read_conditions

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "paradoxes" / "paradoxes.py"
FRUIT = ["apple", "fig", "lime", "plum"]
BRIEF = {"chains": 2, "draws": 500}


def test_results_and_their_folder_are_fitted_order_by_order(smol, tmp_path):
    rows = pd.DataFrame({"options": list(map(list, combinations(FRUIT, 2)))})
    asked = {"prompt": "Which is nicer?\n{options}", "labels": "letters", "orders": "all"}
    results = lmchoice.pick_many(smol, rows, **asked, prefill="Answer:", out=tmp_path, quiet=True)
    table = long_table(results).query("menu == 5 and presentation == 2")
    swapped = "Which is nicer?\nA. plum\nB. lime"
    alone = lmchoice.pick(smol, swapped, ["A", "B"], prefill="Answer:")
    assert table.alternative.tolist() == ["plum", "lime"]
    assert table.chosen.tolist() == pytest.approx(alone.probabilities, abs=5e-3)
    fit = lmchoice.fit(results, **BRIEF)["fits"][0]
    assert list(fit["parameters"]) == [*(f"utility[{name}]" for name in FRUIT), "spread"]
    assert fit["parameters"] == lmchoice.fit(tmp_path, **BRIEF)["fits"][0]["parameters"]


def test_labels_stand_for_columns_and_counted_replies_stay_counts(smol):
    rows = pd.DataFrame({"left": ["fig", "lime"], "right": ["plum", "fig"], "participant": [1, 2]})
    rows["context"] = "a market"
    asked = {"prompt": "Is (1) {left} or (2) {right} nicer?", "prefill": "The answer is ("}
    results = lmchoice.pick_many(smol, rows, [1, 2], **asked, samples=9, max_tokens=2, quiet=True)
    (condition,) = read_conditions(long_table(results, ["left", "right"]))
    choices = condition.uncertain
    assert (
        np.take(choices.names, choices.shown).tolist()
        == rows[["left", "right"]].to_numpy().tolist()
    )
    assert choices.responses.tolist() == [d.sample.counts.tolist() for d in results]
    assert condition.participants == ("1", "2")
    other = replace(results, lines=results.lines.assign(model="other"))
    both = read_conditions(long_tables([results, other], ["left", "right"]))
    assert [each.factors["model"] for each in both] == [results.lines.model[0], "other"]
    with pytest.raises(lmchoice.InputError, match="names 1 columns"):
        lmchoice.fit(results, alternatives=["left"])


def test_the_paradoxes_run_and_their_contrasts_find_what_is_planted(smol):
    example = runpy.run_path(EXAMPLE)
    del example["WORDINGS"][2:], example["STAKES"][1:]
    shares = example["ask"](smol)
    assert shares.valid_mass.mean() > 0.1
    assert np.isfinite(example["contrasts"](shares)).all(axis=None)
    planted = {"sure": 0.9, "with blue": 0.2, "saved": 0.7, "own decoy": 0.6}
    planted |= {"x over y": 0.2, "y over z": 0.45, "z over x": 0.3}
    found = example["contrasts"](shares.assign(share=shares.problem.map(planted).fillna(0.5)))
    assert found.contrast.tolist() == pytest.approx([0.4, 0.3, 0.2, 0.1, 0.05])
