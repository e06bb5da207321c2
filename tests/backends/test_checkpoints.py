"""Multimodal, Mistral and quantised checkpoints, and a model that spans GPUs."""

import json
import shutil

import numpy as np
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Regex, pre_tokenizers
from transformers import AutoConfig, AutoModelForImageTextToText

import lmchoice
from lmchoice import ModelError
from lmchoice.answers.question import Prompt
from lmchoice.backends.huggingface import hardware
from lmchoice.backends.huggingface.checkpoint import Checkpoint
from lmchoice.backends.opening import open_model

CUDA = torch.device("cuda")
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
EYES = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 4}
QWEN_EYES = {**EYES, "depth": 1, "num_heads": 1, "out_hidden_size": 32}
MULTIMODAL = {
    "mistral3": ({}, {**EYES, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 8}),
    "qwen2_5_vl": (MROPE, QWEN_EYES),
    "qwen3_vl": (MROPE, {**QWEN_EYES, "deepstack_visual_indexes": []}),
}
MISTRAL4 = {
    "num_key_value_heads": 4,
    "q_lora_rank": 8,
    "kv_lora_rank": 8,
    "v_head_dim": 8,
    "qk_nope_head_dim": 4,
    "qk_rope_head_dim": 4,
    "moe_intermediate_size": 8,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
}


def save_multimodal(folder, kind, tokenizer):
    shape = tiny.SHAPE | {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
    if kind == "mistral4":
        config = AutoConfig.for_model(kind, **shape | MISTRAL4, pad_token_id=None)
    else:
        text, vision = MULTIMODAL[kind]
        config = AutoConfig.for_model(kind, text_config=shape | text, vision_config=dict(vision))
    torch.manual_seed(0)
    network = AutoModelForImageTextToText.from_config(config).eval().requires_grad_(False)
    for weight in (weight for weight in network.parameters() if weight.ndim > 1):
        weight.normal_(0, 0.25)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return network


@pytest.mark.parametrize("kind", [*MULTIMODAL, "mistral4"])
def test_a_multimodal_checkpoint_answers_a_text_prompt(tmp_path, kind):
    tokenizer = tiny.byte_tokenizer()
    network, model = save_multimodal(tmp_path, kind, tokenizer), lmchoice.load(tmp_path)
    # Prompts of two lengths are padded, and some of these models keep positions between calls.
    found = lmchoice.pick_many(
        model, ["Pick", "Pick a red cat"], ["x"], temperature=0, samples=1, max_tokens=3
    )
    for d, text in zip((found[0], found[1]), ["Pick", "Pick a red cat"], strict=True):
        tokens = list(model.render(Prompt(text)).tokens)
        for _ in range(3):
            tokens.append(int(network(input_ids=torch.tensor([tokens])).logits[0, -1].argmax()))
        assert d.sample.replies[0][0] == model.vocabulary.decode(tokens[-3:])
    tiny.assert_first_tokens_are(model, network, tokenizer)


def test_a_processors_template_is_found_and_given_the_parts_that_it_needs(tmp_path, tiny_model):
    save_multimodal(tmp_path, "mistral3", tiny.byte_tokenizer(None))
    in_parts = tiny.CHAT.replace("m.content | trim", "m.content[0]['text']")
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": in_parts}))
    prompt = Prompt("Pick", system="Be brief.")
    assert lmchoice.load(tmp_path).render(prompt) == tiny_model.render(prompt)


def test_a_model_that_needs_an_image_is_refused(tmp_path):
    tokenizer, small = tiny.byte_tokenizer(), {**tiny.SHAPE, "num_hidden_layers": 1}
    text = small | {"vocab_size": len(tokenizer), "bos_token_id": 0, "sep_token_id": 1}
    config = AutoConfig.for_model("blip", text_config=text, vision_config=small)
    AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="cannot answer a prompt with no image"):
        lmchoice.load(tmp_path)


def declare(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_the_tokenizer_of_mistral_common_is_not_taken(tmp_path, monkeypatch):
    folder = tiny.save(tmp_path, "mistral")
    (tmp_path / "tekken.json").write_text("{}")
    expected = lmchoice.load(folder).render(Prompt("Pick"))
    auto = transformers.models.auto.tokenization_auto
    monkeypatch.setitem(auto.TOKENIZER_MAPPING_NAMES, "mistral", "MistralCommonBackend")
    monkeypatch.setattr(
        auto, "_use_mistral_format", lambda *_, mistral_format, **__: mistral_format is None
    )
    assert lmchoice.load(folder).render(Prompt("Pick")) == expected


@pytest.mark.parametrize(("marker", "pieces"), [("[INST]", ["1", "2"]), ("<|user|>", ["12"])])
def test_the_wrong_regex_of_mistrals_own_tokenizer_is_mended(tmp_path, monkeypatch, marker, pieces):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.add_tokens([marker], special_tokens=True)
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(r"\p{N}{1,3}"), "isolated"), pre_tokenizers.ByteLevel(False)]
    )
    tiny.save(tmp_path, "mistral", tokenizer)
    declare(tmp_path, transformers_version="4.50.0")
    saved = json.loads((tmp_path / "tokenizer.json").read_text())
    vocabulary = saved["model"]["vocab"]  # transformers looks only at a large one
    vocabulary |= {f"word{n}": n + len(tokenizer) for n in range(100_000)}
    (tmp_path / "tokenizer.json").write_text(json.dumps(saved))
    core = Checkpoint(str(tmp_path), None, False).read_tokenizer().backend_tokenizer
    assert [piece for piece, _ in core.pre_tokenizer.pre_tokenize_str("12")] == pieces


def to_fp8(weights):
    """Gives what the weights then stand for."""
    meant = dict(weights)
    for key in [key for key in weights if key.endswith("proj.weight")]:
        scale = weights[key].abs().max() / 400
        weights[key] = (weights[key] / scale).to(torch.float8_e4m3fn)
        weights[f"{key}_scale_inv"] = scale.expand([n // 8 for n in weights[key].shape]).clone()
        meant[key] = weights[key].float() * scale
    return meant


def to_mxfp4(weights):
    """Random codes, two to a byte, each of which is a sign and one of eight sizes."""
    meant, sizes = dict(weights), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for key in [key for key in weights if key.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(key).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32), dtype=torch.uint8)
        weights[f"{key}_blocks"] = codes[..., 0::2] | codes[..., 1::2] << 4
        weights[f"{key}_scales"] = torch.full(codes.shape[:3], 127 - 4, dtype=torch.uint8)
        meant[key] = (torch.cat([sizes, -sizes])[codes.long()] / 16).flatten(2).mT.contiguous()
    return meant


def save_quantised(folder, method):
    """Gives the folders of the quantised model and of the plain one that it stands for."""
    kind, change = {"fp8": ("llama", to_fp8), "mxfp4": ("gpt_oss", to_mxfp4)}[method]
    tiny.save(folder / "plain", kind, intermediate_size=32)
    shutil.copytree(folder / "plain", folder / method)
    weights = load_file(folder / "plain/model.safetensors")
    save_file(change(weights), folder / "plain/model.safetensors")
    save_file(weights, folder / method / "model.safetensors")
    declare(
        folder / method, quantization_config={"quant_method": method, "weight_block_size": [8, 8]}
    )
    return folder / method, folder / "plain"


@pytest.mark.parametrize("method", ["fp8", "mxfp4"])
def test_weights_that_would_need_the_hubs_kernels_are_expanded(tmp_path, method, monkeypatch):
    quantised, plain = save_quantised(tmp_path, method)
    asked = []
    quantiser = transformers.quantizers.auto.AUTO_QUANTIZER_MAPPING[method]
    # Left to itself, it expands them only where there is no GPU.
    monkeypatch.setattr(
        quantiser,
        "validate_environment",
        lambda self, **_: asked.append(self.quantization_config.dequantize),
    )
    found, expected = (lmchoice.pick(f, "Pick", range(5), stop="end") for f in (quantised, plain))
    assert (asked, found.source.precision) == ([True], f"float32+{method}")
    np.testing.assert_allclose(found.joint, expected.joint, rtol=1e-4)


def test_a_method_that_must_fetch_kernels_needs_leave_to(tiny_folder, tmp_path):
    declare(
        shutil.copytree(tiny_folder, tmp_path / "m"), quantization_config={"quant_method": "eetq"}
    )
    with pytest.raises(
        ModelError, match=r"fetched from the hub\. Allow that with `trust_remote_code"
    ):
        lmchoice.load(tmp_path / "m")


@pytest.fixture
def gpus(monkeypatch):
    """Set the gigabytes that are free on each."""
    free = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free))
    monkeypatch.setattr(hardware, "free_bytes", lambda device: free[device.index or 0] * 1e9)
    return free


def large(folder, **more):
    """Qwen2.5-32B's shape, with no weights."""
    shape = {"hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64}
    shape |= {"num_attention_heads": 40, "num_key_value_heads": 8, "vocab_size": 152064}
    AutoConfig.for_model("qwen2", **shape, **more).save_pretrained(folder)
    return Checkpoint(str(folder), None, False)


def test_a_packed_checkpoint_is_sized_by_its_bits(tmp_path, gpus):
    checkpoint = large(tmp_path, quantization_config={"quant_method": "awq", "bits": 4})
    gpus[:] = [24]
    assert checkpoint.precision_that_fits(CUDA) == "float16"
    gpus[:] = [16]  # 31.2 billion weights of 4.5 bits, 1.6 billion of 16, and working room
    with pytest.raises(ModelError, match=r"needs about 22\.2 GB"):
        checkpoint.precision_that_fits(CUDA)


def test_what_is_loaded_by_name_is_sized_and_recorded_by_its_bits(tmp_path, gpus):
    large(tmp_path, quantization_config={"quant_method": "awq", "bits": 4})
    tiny.byte_tokenizer().save_pretrained(tmp_path)
    gpus[:] = [48]
    assert open_model(tmp_path).source.precision == "float16+awq-4bit"


def test_a_model_spans_the_gpus_only_if_one_is_too_small(tmp_path, gpus):
    checkpoint = large(tmp_path)
    gpus[:] = [80, 80]
    assert checkpoint.precision_that_fits(CUDA) == "bfloat16"
    assert hardware.placement(CUDA, 67e9) == {"device_map": CUDA}
    gpus[:] = [40, 1, 41]
    assert checkpoint.precision_that_fits(CUDA) == "bfloat16"
    assert hardware.placement(CUDA, 67e9)["max_memory"] == {0: 38.5e9, 2: 39.5e9}
    for device, free in (torch.device("cuda:0"), None), (CUDA, 40e9):  # named; or a Ray worker's
        with pytest.raises(ModelError, match=r"40\.0 GB is free"):
            checkpoint.precision_that_fits(device, free)


def test_weights_that_overflow_the_gpus_are_not_left_on_disk(tiny_folder, monkeypatch):
    placed = {"model": "cpu", "lm_head": "disk"}
    monkeypatch.setattr(hardware, "placement", lambda device, needed: {"device_map": placed})
    with pytest.raises(ModelError, match=r"not enough memory .* GPUs together"):
        lmchoice.load(tiny_folder)
