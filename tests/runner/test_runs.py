"""Whole runs on tiny models: resuming, editing and failing."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing

import pandas as pd
import pytest
import tiny
import torch
from conftest import SMOL
from huggingface_hub import try_to_load_from_cache
from oracle import LINE

import lmchoice
from lmchoice.backends.huggingface import hardware
from lmchoice.backends.huggingface.checkpoint import Checkpoint
from lmchoice.backends.huggingface.model import HuggingFaceModel
from lmchoice.store.folder import open_folder

pytestmark = pytest.mark.slow

WORDING = {"name": "w", "chat": "Pick 1 to {N}", "prefill": "A:", "base": "1 to {N}:"}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")

    def edit(network):
        network.lm_head.bias[tiny.byte_tokenizer().convert_tokens_to_ids([*"1234567890Ċ"])] += 6

    return {
        "base": tiny.save(folder / "one", "phi", tiny.byte_tokenizer(None), edit, seed=1),
        "tuned": tiny.save(folder / "two", "phi", edit=edit, seed=2),
    }


def write_study(path, pair, **changes):
    study = {
        "kind": "numbers",
        "models": [pair],
        "ranges": [5, 30, 1000],
        "wordings": [WORDING],
        "translation_ranges": [5],
        "translations": [{**WORDING, "name": "t", "chat": "Elige 1 a {N}"}],
        "choices": [
            {**WORDING, "name": "c", "options": ["1", "no"], "chat": "{options}", "base": "A"}
        ],
        "validation": {"samples": 630},
        "exclude": {"everywhere": 1e-12, "from_prior": 0.001},
    }
    path.write_text(json.dumps(study | changes))
    return path


def tables(path):
    return {
        file.name: file.read_bytes()
        for file in [*(path / "tables").iterdir(), path / "summary.json"]
    }


def stored(path):
    with closing(sqlite3.connect(path / "records.sqlite")) as database:
        return database.execute("SELECT count(*) FROM records").fetchone()[0]


@pytest.fixture(scope="module")
def study(pair, tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study") / "study.yaml", pair)


@pytest.fixture(scope="module")
def finished(study):
    return lmchoice.run(study, study.parent / "run")


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.path, tmp_path / "copy")


@pytest.fixture
def passes(monkeypatch):
    """The trees that models are asked for, and the number of replies."""
    seen = []
    for name in "logits", "generate":
        original = getattr(HuggingFaceModel, name)

        def spy(self, first, *more, original=original, **options):
            seen.append(options.get("count", first))
            return original(self, first, *more, **options)

        monkeypatch.setattr(HuggingFaceModel, name, spy)
    return seen


def test_a_runs_numbers_are_picks(finished, pair):
    rows = pd.read_csv(finished.path / "tables/distributions.csv")
    assert len(rows) == 3 * 29 * (5 + 30 + 1000 + 5 + 2)
    rows = rows.query("n == 30 and decoding == 'T=2, top-k 40'").set_index("condition")
    asked = {
        "base": (pair["base"], "1 to 30:", {"raw": True}),
        "chat": (pair["tuned"], "Pick 1 to 30", {}),
        "prefill": (pair["tuned"], "Pick 1 to 30", {"prefill": "A:"}),
    }
    for condition, (model, text, how) in asked.items():
        d = lmchoice.pick(model, text, range(1, 31), temperature=2, top_k=40, stop=LINE, **how)
        assert rows.joint[condition].tolist() == pytest.approx(d.joint, rel=1e-4, abs=0)


def test_each_checkpoint_is_validated_beside_a_control(finished):
    checks = finished.summary["validation"]
    assert [(c["condition"], c["samples"]) for c in checks] == [
        ("base", 630),
        ("prefill", 630),
        (None, 630),
    ]
    assert checks[-1]["verdict"] == "agrees"
    assert all(c["verdict"] != "disagrees" for c in checks)


def test_a_wrong_exact_result_is_caught_by_validation(copy):
    with open_folder(copy) as folder:
        folder.manifest.contents["validation"][0]["counts"][4] += 60
        folder.save_manifest()
    assert any("DISAGREE" in each for each in lmchoice.rebuild_report(copy).summary["findings"])


def test_a_finished_run_asks_nothing_again_and_keeps_every_draw(study, finished, copy, passes):
    lmchoice.run(study, copy)
    assert passes == []
    assert tables(copy) == tables(finished.path)
    replies = pd.read_csv(copy / "tables/replies.csv").groupby("condition")["count"]
    assert replies.sum().tolist() == [630, 630]
    assert replies.size().min() > 100


def test_an_edit_computes_only_what_changed(pair, copy, passes):
    (copy / "tables/mine.csv").write_text("kept")
    before = stored(copy)
    lmchoice.run(
        write_study(copy / "s.yaml", pair, ranges=[5, 7, 30], validation={"samples": 701}), copy
    )
    assert stored(copy) - before == 3 * 29 + 2
    assert [each for each in passes if isinstance(each, int)] == [100, 100]
    assert max(len(each) for each in passes if not isinstance(each, int)) < 70
    assert set(pd.read_csv(copy / "tables/rows.csv").n) == {2, 5, 7, 30}
    lmchoice.run(write_study(copy / "s.yaml", pair, validation=False), copy)
    assert not (copy / "figures/validation.svg").exists()
    assert (copy / "tables/mine.csv").read_text() == "kept"


def test_changed_weights_are_never_served_old_results(pair, tmp_path):
    study = write_study(tmp_path / "s.yaml", {"base": "m"}, ranges=[5], validation=False)
    found = []
    for seed in 1, 2:
        tiny.save(tmp_path / "m", seed=seed)
        found.append(tables(lmchoice.run(study, tmp_path / "run").path)["distributions.csv"])
    assert found[0] != found[1]


def test_a_resume_keeps_its_precision_when_memory_is_short(study, finished, copy, monkeypatch):
    monkeypatch.setattr(hardware, "free_bytes", lambda device: 0)
    assert tables(lmchoice.run(study, copy).path) == tables(finished.path)


def hear_ctrl_c():
    """A job in the background starts with it ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def command(study, out):
    return [sys.executable, "-m", "lmchoice", "run", str(study), "--out", str(out)]


def test_after_ctrl_c_and_kill_9_the_same_command_gives_the_same_tables(study, finished, tmp_path):
    out = tmp_path / "run"
    for ending, status in (signal.SIGINT, 130), (signal.SIGKILL, -9):
        before = stored(out) if out.exists() else 0
        with subprocess.Popen(
            command(study, out), stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c
        ) as process:
            assert any("remaining" in line for line in process.stderr)  # after the first batch
            process.send_signal(ending)
            assert "Traceback" not in process.stderr.read()
        assert process.returncode == status
        assert before < stored(out) < stored(finished.path)
    done = subprocess.run(command(study, out), capture_output=True, text=True, check=True)
    assert "remaining" in done.stderr
    assert tables(out) == tables(finished.path)


def test_after_a_full_disk_the_same_command_gives_the_same_tables(study, finished, tmp_path):
    out = tmp_path / "run"
    for limit, file in (300_000, "records.sqlite"), (4_000_000, "distributions.csv"):

        def fill_up(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        done = subprocess.run(
            command(study, out), capture_output=True, text=True, preexec_fn=fill_up
        )
        assert done.returncode == 2
        assert file in done.stderr.splitlines()[-1]
    assert not any((out / "tables").iterdir())
    assert tables(lmchoice.run(study, out).path) == tables(finished.path)


def test_failed_models_are_reported_while_the_others_finish(pair, tmp_path, cli, monkeypatch):
    hungry = tiny.save(tmp_path / "hungry-it", "gpt2")
    # A real allocation that no machine can meet.
    monkeypatch.setattr(
        "transformers.GPT2Model.forward", lambda *_, **__: torch.empty(2**60, dtype=torch.int8)
    )
    study = write_study(tmp_path / "s.yaml", pair, ranges=[5], validation=False)
    models = [f"--model={name}" for name in ("./absent", hungry, pair["tuned"], pair["base"])]
    done = cli("run", study, "--out", tmp_path / "run", "--json", *models)
    summary = json.loads(done.out)
    assert done.status == 3
    assert "not found" in summary["failures"]["./absent"]
    assert "ran out of memory" in summary["failures"][hungry]
    assert summary["tuning"][0]["count"] == 1
    assert "ran out of memory" in (tmp_path / "run/report.html").read_text()

    nothing = cli("run", study, "--out", tmp_path / "run", models[0])
    assert (nothing.status, "no model could be run" in nothing.err) == (2, True)
    assert json.loads((tmp_path / "run/summary.json").read_text()) == summary


def test_one_model_is_in_memory_at_a_time(pair, tmp_path, monkeypatch):
    weights, alive, read = [], [], Checkpoint.read_network

    def counting(*arguments):
        alive.append(sum(each() is not None for each in weights))
        network = read(*arguments)
        weights.append(weakref.ref(network.lm_head.weight))
        return network

    monkeypatch.setattr(Checkpoint, "read_network", counting)
    lmchoice.run(write_study(tmp_path / "s.yaml", pair, ranges=[5]), tmp_path / "run")
    assert alive == [0, 0]


def test_downloaded_weights_are_freed_and_cached_ones_are_not(pair, smol, tmp_path):
    small = {"ranges": [5], "translations": [], "choices": [], "validation": False}
    study = write_study(tmp_path / "s.yaml", {"tuned": SMOL}, **small)
    fresh = os.environ | {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    subprocess.run([*command(study, tmp_path / "a"), "--free-weights"], env=fresh, check=True)
    assert max(file.stat().st_size for file in tmp_path.rglob("*")) < 10_000_000
    lmchoice.run(study, tmp_path / "b", free_weights=True)
    assert try_to_load_from_cache(SMOL, "model.safetensors")


def test_float32_against_bfloat16(study, finished, tmp_path):
    rough = lmchoice.run(study, tmp_path / "rough", precision="bfloat16")
    summary = lmchoice.compare(finished.path, rough.path)
    at_one = next(row for row in summary["by_temperature"] if row["setting"] == "T=1")
    assert 0 < at_one["median_tv"] < 0.05
    assert {each["precision"] for each in summary["sources"]} == {"float32", "bfloat16"}


def test_a_report_is_rebuilt_without_torch(finished, copy):
    shutil.rmtree(copy / "tables")
    program = (
        f"import sys, lmchoice; lmchoice.rebuild_report({str(copy)!r}); assert 'torch' not "
        "in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert tables(copy) == tables(finished.path)
    assert (copy / "report.html").read_bytes() == (finished.path / "report.html").read_bytes()


def test_folders_that_cannot_be_used_are_refused_untouched(study, copy, tmp_path, cli):
    with open_folder(copy):
        assert "another process" in cli("run", study, "--out", copy).err
    (tmp_path / "report.html").write_text("mine")
    assert "would overwrite its report.html" in cli("run", study, "--out", tmp_path).err
    assert "not a run folder" in cli("report", tmp_path).err
    assert (tmp_path / "report.html").read_text() == "mine"
    (copy / "run.json").write_text('{"format": 99}')
    assert "upgrade lmchoice" in cli("report", copy).err
