"""Adapters, saved and live, against PEFT's own forward."""

import json
import shutil
import sys

import numpy as np
import peft
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from tiny import adapt, assert_first_tokens_are, lora
from transformers import AutoModelForCausalLM, AutoTokenizer

import lmchoice
from lmchoice import ModelError
from lmchoice.backends.huggingface import adapters
from lmchoice.backends.huggingface.tree_pass import tree_pass
from lmchoice.backends.opening import open_model

QUERIES = {"target_modules": ["q_proj"]}
SETTINGS = {
    "ADALORA": {**QUERIES, "total_step": 9},
    "IA3": {"target_modules": ["k_proj", "down_proj"], "feedforward_modules": ["down_proj"]},
    "LN_TUNING": {"target_modules": ["input_layernorm"]},
    "FOURIERFT": {**QUERIES, "n_frequency": 50},
    "MISS": {**QUERIES, "r": 4},
    "OFT": {**QUERIES, "oft_block_size": 8},
    "RANDLORA": {**QUERIES, "r": 4},
    "TRAINABLE_TOKENS": {"token_indices": list(range(300))},
    "VBLORA": {**QUERIES, "vector_length": 8, "num_vectors": 9},
}


@pytest.fixture
def base(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "base")


@pytest.fixture
def network(base):
    return AutoModelForCausalLM.from_pretrained(base)


@pytest.fixture
def tokenizer(base):
    return AutoTokenizer.from_pretrained(base)


@pytest.fixture
def folder(network, tmp_path):
    lora(network).eval().save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter"


def edit_config(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(path, change):
    change(weights := load_file(path))
    save_file(weights, path)


@pytest.mark.parametrize("kind", [*sorted(adapters.KINDS), "DoRA"])
def test_each_kind_agrees_with_peft(network, tokenizer, tiny_model, tmp_path, kind):
    if kind == "DoRA":
        model = lora(network, use_dora=True, use_rslora=True, modules_to_save=["lm_head"])
    else:
        config = peft.PEFT_TYPE_TO_CONFIG_MAPPING[kind]
        model = adapt(network, config(task_type="CAUSAL_LM", **SETTINGS.get(kind, QUERIES)))
    model.eval().save_pretrained(tmp_path / "adapter")
    for loaded in lmchoice.load(tmp_path / "adapter"), lmchoice.load(model, tokenizer=tokenizer):
        assert_first_tokens_are(loaded, model, tokenizer)
        assert loaded.tree_logits is tree_pass
    with pytest.raises(AssertionError):
        assert_first_tokens_are(tiny_model, model, tokenizer)


def test_an_adapter_on_gpt2s_transposed_layers(tmp_path):
    base = tiny.save(tmp_path / "base", "gpt2")
    network = AutoModelForCausalLM.from_pretrained(base)
    model = lora(network, target_modules=["c_attn"], fan_in_fan_out=True).eval()
    model.save_pretrained(tmp_path / "adapter", safe_serialization=False)
    assert_first_tokens_are(tmp_path / "adapter", model, AutoTokenizer.from_pretrained(base))


@pytest.mark.parametrize(
    "config",
    [
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
        peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
        peft.LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[4], **QUERIES),
    ],
    ids=["PROMPT_TUNING", "PREFIX_TUNING", "activated LoRA"],
)
def test_kinds_that_are_not_in_the_layers_are_refused(
    network, tokenizer, tmp_path, config, request
):
    (model := adapt(network, config)).save_pretrained(tmp_path / "adapter")
    message = f"kind {request.node.callspec.id}, which"
    with pytest.raises(ModelError, match=message):
        lmchoice.load(tmp_path / "adapter")
    with pytest.raises(ModelError, match=message):
        lmchoice.load(torch.nn.DataParallel(model, device_ids=[]), tokenizer=tokenizer)


def test_the_revision_follows_the_adapter_and_its_base(base, folder, tiny_model):
    revisions = [tiny_model.source.revision, open_model(folder).source.revision]
    assert revisions[1].endswith(revisions[0])
    for file in folder / "adapter_model.safetensors", base / "model.safetensors":
        edit_weights(file, lambda weights: next(iter(weights.values())).mul_(2))
        revisions.append(open_model(folder).source.revision)
    edit_config(folder, lora_alpha=1)
    assert len({*revisions, open_model(folder).source.revision}) == 5


def test_a_folder_with_both_is_its_model_under_its_adapter(
    base, folder, network, tokenizer, tiny_model, monkeypatch
):
    edit_config(folder, base_model_name_or_path="moved/away")
    shutil.copytree(folder, base, dirs_exist_ok=True)
    assert_first_tokens_are(base, network, tokenizer)
    result = lmchoice.pick(base, "Pick", ["7"])
    assert result.source.revision != open_model(base).checkpoint.base.revision
    assert "already merged" in " ".join(result.prompt.notes)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ModelError, match=r"cannot read the adapter .*peft"):
        lmchoice.load(base)


@pytest.mark.parametrize("trained", [["embed_tokens", "lm_head"], None])
def test_an_adapter_brings_its_own_tokens_and_template(network, tokenizer, tmp_path, trained):
    tokenizer.add_tokens([f"<new{number}>" for number in range(9)])
    tokenizer.chat_template = "<new8>" + tiny.CHAT
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = lora(network, modules_to_save=trained).eval()
    for part in model, tokenizer:
        part.save_pretrained(tmp_path / "adapter")
    assert_first_tokens_are(tmp_path / "adapter", model, tokenizer)
    edit_weights(
        tmp_path / "adapter/adapter_model.safetensors",
        lambda weights: weights.pop("base_model.model.lm_head.weight"),
    )
    with pytest.raises(ModelError, match=r"no output weights|lm_head"):
        lmchoice.load(tmp_path / "adapter")


def test_a_hub_adapter_is_read_at_one_commit(folder, network, tokenizer, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--some--adapter", "ab" * 20
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = lmchoice.load("some/adapter")
    assert model.source.revision.startswith(f"{commit}+xxh3:")
    assert_first_tokens_are(model, network, tokenizer)


def test_the_command_takes_an_adapter(folder, cli):
    done = cli("pick", folder, "Pick", "--range", 1, 3, "--csv", folder.parent / "out.csv")
    assert done.status == 0
    joint = np.genfromtxt(folder.parent / "out.csv", delimiter=",", names=True, usecols="joint")
    np.testing.assert_allclose(joint["joint"], lmchoice.pick(folder, "Pick", [1, 2, 3]).joint)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit_config(f, base_model_name_or_path=None), "names no base model"),
        (lambda f: edit_config(f, base_model_name_or_path=str(f)), "has an adapter itself"),
        (lambda f: shutil.rmtree(f.parent / "base"), "needs its base model, but .*not found"),
        (lambda f: edit_config(f, task_type="SEQ_CLS"), "adapter for SEQ_CLS"),
        (lambda f: edit_config(f, r=3), "cannot read the adapter"),
        (lambda f: edit_config(f, target_modules=["q_proj"]), "no place for .*down_proj"),
        (lambda f: (f / "adapter_config.json").write_text("[]"), "holds no settings"),
        (lambda f: (f / "adapter_model.safetensors").unlink(), "no adapter_model"),
        (lambda f: (f / "adapter_model.safetensors").write_text("?"), "adapter's weights"),
        (lambda f: edit_weights(f / "adapter_model.safetensors", dict.popitem), "lacks the w"),
    ],
)
def test_an_adapter_that_cannot_be_applied_whole_is_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(ModelError, match=message):
        lmchoice.load(folder)
