"""Free replies and thinking on a real, tiny network: in tables, reports and the command."""

import json

import numpy as np
import pandas as pd
import pytest
from fake_server import Fake, Parrot

import lmchoice
from lmchoice.backends.huggingface.local import LocalModel

pytestmark = pytest.mark.slow

PROMPTS = ["cat?", "red cat", "x"]


@pytest.fixture(scope="module")
def model(thinker_folder):
    return lmchoice.load(thinker_folder)


@pytest.mark.parametrize(
    "asked",
    [{}, {"temperature": 1.5, "top_k": 2}, {"think": True}, {"think": True, "think_budget": 3}],
    ids=str,
)
def test_an_estimate_agrees_with_counted_replies(model, asked):
    d = lmchoice.pick(model, "red", [1, 2], margin=0.02, max_tokens=12, **asked)
    counted = lmchoice.pick(model, "red", [1, 2], samples=3000, seed=1, max_tokens=12, **asked)
    assert (d.kind, counted.kind) == ("estimated", "sampled")
    assert d.valid_mass > 0.7
    assert d.joint == pytest.approx(counted.joint, abs=0.04)


def test_each_row_goes_its_own_way_and_resumes(model, tmp_path, monkeypatch, open_report):
    results = lmchoice.pick_many(model, PROMPTS, [1, 2], out=tmp_path, quiet=True)
    assert results.rows.reply.tolist() == ["direct", "free", "free"]
    assert results.rows.kind.tolist() == ["exact", "estimated", "estimated"]
    assert results.tables["groups"].kind.tolist() == ["estimated"]
    assert results.distributions.lower.isna().tolist() == [True] * 2 + [False] * 4
    for d, prompt in zip(results, PROMPTS, strict=True):
        assert d.joint == pytest.approx(lmchoice.pick(model, prompt, [1, 2]).joint, abs=1e-4)
    assert "Replies were free in 2 of 3 rows" in open_report(tmp_path).inner_text("body")

    monkeypatch.setattr(LocalModel, "running", None)
    again = lmchoice.pick_many(model, PROMPTS, [1, 2], out=tmp_path, quiet=True)
    pd.testing.assert_frame_equal(again.rows, results.rows)
    assert not lmchoice.pick_many(model, PROMPTS, [1, 2], out=tmp_path, dry_run=True).local_replies


def test_a_dry_run_leaves_out_rows_that_are_known_to_be_direct(model, tmp_path):
    asked = {"out": tmp_path, "quiet": True, "max_replies": 10, "max_tokens": 20}
    before = lmchoice.pick_many(model, PROMPTS, [1, 2], dry_run=True, **asked)
    lmchoice.pick_many(model, PROMPTS, [1, 2], reply="direct", **asked)
    after = lmchoice.pick_many(model, PROMPTS, [1, 2], dry_run=True, **asked)
    assert [(c.local_replies, c.local_tokens) for c in (before, after)] == [(30, 600), (20, 400)]


def test_several_settings_stay_direct(model):
    results = lmchoice.pick_many(model, ["x"], [1, 2], decodings="standard", quiet=True)
    assert set(results.rows.reply) == {"direct"}


def test_all_orders_go_free_together_and_their_errors_average(model):
    asked = {"labels": "numbers", "orders": "all", "margin": 0, "max_replies": 30}
    d = lmchoice.pick(model, "{options}", ["cat", "red"], **asked)
    [row] = lmchoice.pick_many(model, ["{options}"], ["cat", "red"], quiet=True, **asked)
    assert (d.kind, d.sample.size) == ("estimated", 60)
    assert row.joint == pytest.approx(d.joint, abs=1e-4)
    assert d.interval[0][0] < 0.5 < d.interval[1][0]  # it likes the label 2, whatever stands there
    assert d.audit.preference["line"][1] > 0.5
    assert d.audit.noise_flip_rate is not None


def test_a_survey_keeps_traces_and_draws_the_curve(thinker_folder, tmp_path, cli, open_report):
    rows = [{"prompt": "cat", "target": "2"}, {"prompt": "red x", "target": "2"}]
    study = {"kind": "survey", "models": [thinker_folder], "rows": rows, "options": ["1", "2"]}
    (tmp_path / "s.yaml").write_text(json.dumps(study | {"target_by": "text"}))
    flags = "--think", "--think-budget", 2, "--think-budget", 60, "--max-replies", 40, "--margin", 0
    assert cli("run", tmp_path / "s.yaml", "--out", tmp_path / "run", *flags).status == 0
    tables = {p.stem: pd.read_csv(p) for p in (tmp_path / "run" / "tables").iterdir()}
    curve = tables["budgets"].query("option == 2").groupby("think_budget")[["probability", "cut"]]
    short, whole = curve.mean().itertuples(index=False)
    assert short.probability < 0.25 < 0.3 < whole.probability
    assert short.cut > 0.9 > 0.1 > whole.cut
    assert tables["traces"].thought.str.startswith("<think>").all()
    assert "Some traces, and their answers" in open_report(tmp_path / "run").inner_text("body")
    assert (tmp_path / "run" / "figures" / "budget_rows.svg").exists()


def test_the_command_says_which_reply_was_used(thinker_folder, cli):
    asked = "pick", thinker_folder, "red", "--range", 1, 2
    free = cli(*asked).out
    assert "estimated" in free
    assert "free reply, as only" in free
    assert "2: 'I pick 2.'" in free or "1: 'I pick 1.'" in free
    thought = cli(*asked, "--think", "--think-budget", 2, "--think-budget", 60).out
    assert "By the budget for thinking" in thought
    [result] = json.loads(cli(*asked, "--think", "--json").out)["results"]
    assert (result["kind"], result["reply"]) == ("estimated", "free")
    assert 1900 < result["think_budget"] < 2048  # all that its context leaves
    assert len(result["traces"]) > 0.8 * result["samples"]
    assert "replies sampled here" in cli(*asked, "--dry-run").out
    assert "--think-budget goes with --think" in cli(*asked, "--think-budget", 5).err


def test_counted_replies_are_kept_apart_by_what_is_forced_on_them(model, tmp_path):
    def replies(**asked):
        [d] = lmchoice.pick_many(model, ["x"], [1, 2], samples=4, out=tmp_path, quiet=True, **asked)
        return {text for text, _, _ in d.sample.replies}

    assert not any("Verdict:" in text for text in replies())
    assert all("Verdict:" in text for text in replies(cue="Verdict:"))
    assert replies(think=True, prefill="I") != replies(think=True, prefill="I pick")


def test_a_server_counts_free_replies(tmp_path):
    with Fake(Parrot("Both will do.\nVerdict: 2", "1")) as server:
        model = lmchoice.load("openai:m", base_url=server.url + "/v1")
        counts = [
            lmchoice.pick(model, "x", [1, 2], **asked).sample.counts
            for asked in ({"reply": "free"}, {"cue": "Verdict:"}, {"reply": "direct"})
        ]
        sizes = [
            lmchoice.pick(model, "x", [1, 2], dry_run=True, **asked).requests
            for asked in ({"max_replies": 7}, {"margin": 0.05}, {"margin": 0, "max_replies": 500})
        ]
    assert sizes == [7, 385, 500]
    np.testing.assert_array_equal(counts, [[50, 50], [50, 50], [50, 0]])
