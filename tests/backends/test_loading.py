import json
import math
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import tiny
import torch
from conftest import SMOL
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import T5Config

import lmchoice
from lmchoice import InputError, ModelError
from lmchoice.backends.huggingface import hardware
from lmchoice.backends.huggingface.checkpoint import Checkpoint
from lmchoice.runner.cells import EmbedCell
from lmchoice.runner.models import ModelRef
from lmchoice.runner.runner import Runner, RunOptions
from lmchoice.store.folder import passing_folder


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def test_the_result_records_revision_precision_and_device(smol):
    source = lmchoice.pick(smol, "Pick", [1], reply="direct").source
    assert f"snapshots/{source.revision}/" in hf_hub_download(SMOL, "config.json")
    assert (source.model, source.precision, source.device) == (SMOL, "float32", "cpu")


def test_a_folders_revision_follows_its_content(tiny_model, folder):
    assert lmchoice.load(folder).source.revision == tiny_model.source.revision
    weights = load_file(folder / "model.safetensors")
    weights["model.norm.weight"][3] += 1e-3
    save_file(weights, folder / "model.safetensors")
    assert lmchoice.load(folder).source.revision != tiny_model.source.revision


@pytest.mark.parametrize(("free", "precision"), [(40e9, "float32"), (30e9, "bfloat16")])
def test_precision_is_the_best_that_fits(free, precision):
    assert hardware.choose_precision("m", 8 * 10**9, free, ("float32", "bfloat16")) == precision


def test_a_model_too_large_for_memory_is_refused(folder, monkeypatch):
    monkeypatch.setattr(hardware, "free_bytes", lambda device: 1e6)
    with pytest.raises(ModelError, match="not enough memory"):
        lmchoice.load(folder)


def test_a_float16_checkpoint_is_run_in_float32(tmp_path):
    model = lmchoice.load(tiny.save(tmp_path, edit=lambda network: network.half()))
    assert (model.source.precision, str(model.network.dtype)) == ("float32", "torch.float32")


def test_float16_overflow_is_an_error_that_names_the_precision(tmp_path, cli):
    folder = tiny.save(
        tmp_path,
        "gemma3_text",
        edit=lambda n: n.model.embed_tokens.weight.clamp_(-0.5, 0.5).mul_(1e5),
    )
    assert cli("pick", folder, "Pick", "--range", 1, 3).status == 0
    failed = cli("pick", folder, "Pick", "--range", 1, 3, "--precision", "float16")
    assert failed.status == 2
    assert "NaN or infinite logits in float16" in failed.err


def test_one_nan_logit_is_an_error(tmp_path):
    folder = tiny.save(tmp_path, edit=lambda network: network.lm_head.weight[99].fill_(math.nan))
    with pytest.raises(ModelError, match="NaN or infinite logits in float32"):
        lmchoice.pick(folder, "Pick", [1])


def test_the_generation_config_does_not_change_the_default_decoding(tiny_model, folder):
    settings = {"do_sample": True, "temperature": 0.2, "top_k": 2, "repetition_penalty": 3.0}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    plain, configured = (lmchoice.pick(each, "Pick 1", range(9)) for each in (tiny_model, folder))
    np.testing.assert_array_equal(plain.joint, configured.joint)


def drop_head(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: T5Config().save_pretrained(f), "encoder-decoder"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "cannot read the configuration"),
        (lambda f: (f / "config.json").write_text('{"model_type": "vit"}'), "not a causal"),
        (lambda f: [p.unlink() for p in f.glob("tokenizer*")], "tokenizer"),
        (lambda f: (f / "model.safetensors").unlink(), "cannot read the weights"),
        (lambda f: os.truncate(f / "model.safetensors", 5000), "cannot read the weights"),
        (drop_head, "lm_head.weight.* left random"),
        (shutil.rmtree, "not found"),
    ],
)
def test_a_checkpoint_that_cannot_be_used_is_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(ModelError, match=message):
        lmchoice.load(folder)


def quantise(folder, dtype, scale_name=None, file="model.safetensors"):
    """Store each projection as codes, and its scale under `scale_name`."""
    weights = load_file(folder / "model.safetensors")
    for key in [key for key in weights if key.endswith("proj.weight")]:
        scale = weights[key].abs().max() / 127
        weights[key] = (weights[key] / scale).to(dtype)
        if scale_name:
            weights[key.removesuffix("weight") + scale_name] = scale
    (folder / "model.safetensors").unlink()
    (torch.save if file.endswith(".bin") else save_file)(weights, folder / file)
    if "-of-" in file:
        index = {"metadata": {}, "weight_map": dict.fromkeys(weights, file)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def declare(folder, file, **settings):
    path = folder / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


FP8 = torch.float8_e4m3fn


def as_declared_fp8(folder, scale_name):
    quantise(folder, FP8, scale_name)
    declare(folder, "config.json", quantization_config={"quant_method": "fp8"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: quantise(f, FP8, "weight_scale"), "proj.weight_scale would be dropped"),
        (lambda f: quantise(f, torch.float16, "weight_scale_inv"), "scale_inv would be dropped"),
        (lambda f: quantise(f, FP8), "stored as F8_E4M3"),
        (lambda f: quantise(f, FP8, file="model-1-of-1.safetensors"), "stored as F8_E4M3"),
        (lambda f: quantise(f, torch.int8, "step"), "stored as I8"),
        (lambda f: quantise(f, torch.int8, file="pytorch_model.bin"), "stored as int8"),
        (lambda f: as_declared_fp8(f, "weight_scale"), "proj.weight_scale would be dropped"),
        (lambda f: as_declared_fp8(f, None), "stored as F8_E4M3"),
        (
            lambda f: declare(f, "hf_quant_config.json", quantization={"quant_algo": "FP8"}),
            "ModelOpt's method 'FP8'",
        ),
        (
            lambda f: declare(f, "config.json", quantization_config={"quant_method": "homemade"}),
            "the method 'homemade'",
        ),
    ],
)
def test_quantised_weights_are_never_loaded_as_plain_ones(folder, change, cause):
    change(folder)
    with pytest.raises(ModelError, match=f"is quantised .*{cause}"):
        lmchoice.pick(folder, "Pick", [1])
    with pytest.raises(ModelError, match=f"is quantised .*{cause}"):
        Checkpoint(str(folder), None, False, causal=False).read_encoder()


def test_tensors_that_change_no_weight_are_no_cause_for_refusal(tiny_model, folder):
    weights = load_file(folder / "model.safetensors")
    weights["model.position_ids"] = torch.arange(4)
    weights["vision.block.scale"] = torch.ones(1)
    weights["model.layers.0.self_attn.k_proj.k_scale"] = torch.ones(1)
    save_file(weights, folder / "model.safetensors")
    declare(folder, "hf_quant_config.json", quantization={"quant_algo": None})
    plain, extended = (
        lmchoice.pick(model, "Pick", range(9), reply="direct") for model in (tiny_model, folder)
    )
    np.testing.assert_array_equal(plain.joint, extended.joint)


def test_a_bad_question_is_refused_before_the_weights_are_read(folder):
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match="past the model's context"):
        lmchoice.pick(folder, "~" * 300, [1])


class Hub(BaseHTTPRequestHandler):
    """Answers as the hub does for a repository that is gated, or is not there."""

    def do_HEAD(self):
        self.send_response(401 if "gated" in self.path else 404)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("name", "message"), [("some/gated", "is gated: accept"), ("some/other", "no such model")]
)
def test_a_gated_or_missing_model_exits_2(tmp_path, name, message):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        place = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "lmchoice", "pick", name, "Pick", "--range", "1", "2"]
        done = subprocess.run(command, env=os.environ | place, capture_output=True, text=True)
        hub.shutdown()
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_no_kernel_is_taken_from_the_hub(tiny_model):
    assert not tiny_model.network.use_kernels


def test_the_runner_can_use_a_local_embedder():
    model = ModelRef("sentence-transformers/all-MiniLM-L6-v2", embeds=True)
    runner = Runner(passing_folder(), "auto", RunOptions(quiet=True, all_or_nothing=True))
    [outcome] = runner.run([EmbedCell(model, "A text.")])
    assert np.linalg.norm(runner.folder.records[outcome.records[0]]) == pytest.approx(1)
