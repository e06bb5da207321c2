"""Every way to a tree's logits, against plain passes."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from oracle import LINE, Oracle, assert_agrees

import lmchoice
from lmchoice import Decoding, ModelError
from lmchoice.answers.exact import score
from lmchoice.answers.plan import plan
from lmchoice.answers.question import Prompt, Question
from lmchoice.backends.huggingface import passes, tree_pass
from lmchoice.backends.huggingface.hybrid_pass import hybrid_pass

TEXT = "Pick a number, or say which of the cat and the catfish swims by the red river."
OPTIONS = [1, 7, 17, 170, -1, "Cat", "Catfish", "the red river swims by a cat", "猫"]
SETTINGS = [Decoding(), Decoding(2, top_p=0.999), Decoding(0.7, top_k=320)]
ENDS = ["</s>", "<|done|>"]


def check(folder, expected_pass, oracle=None, **loading):
    model = lmchoice.load(folder, **loading)
    oracle = oracle or Oracle(folder, ENDS, **loading)
    prompt = oracle.prompt(TEXT)
    assert len(prompt) >= 5 * tiny.WINDOW
    assert model.tree_logits is expected_pass
    assert_agrees(
        lmchoice.sweep(model, TEXT, OPTIONS, decodings=SETTINGS, stop=LINE), oracle, prompt
    )
    model.budget = passes.Budget(tokens=7, rows=3, cache_bytes=2**20)
    assert_agrees([lmchoice.pick(model, TEXT, OPTIONS[::-1], stop=LINE)], oracle, prompt)
    return model


def test_every_architecture_given_the_tree_pass_is_tested_here():
    assert set(tiny.TREE) == tree_pass.ARCHITECTURES
    assert set(tiny.HYBRIDS) == tree_pass.HYBRIDS


@pytest.mark.parametrize("kind", tiny.TREE)
def test_the_tree_pass_agrees_with_the_oracle(tmp_path, kind):
    check(tiny.save(tmp_path, kind), tree_pass.tree_pass)


@pytest.mark.parametrize("kind", tiny.HYBRIDS)
def test_the_hybrid_pass_agrees_with_the_oracle(tmp_path, kind):
    check(tiny.save(tmp_path, kind, edit=tiny.remember_long), hybrid_pass)


@pytest.mark.parametrize("kind", tiny.OTHERS)
def test_other_architectures_go_step_by_step_and_agree(tmp_path, kind):
    check(tiny.save(tmp_path, kind), passes.stepwise_pass)


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "qwen3_5"])
@pytest.mark.parametrize("count", [1, 3, 9])
def test_replies_past_a_sliding_window_follow_the_same_logits_as_exact_results(
    tmp_path, kind, count
):
    folder = tiny.save(tmp_path, kind)
    model, oracle = lmchoice.load(folder), Oracle(folder, ENDS)
    prompt = tuple(oracle.prompt(TEXT))
    [reply] = set(model.generate(prompt, Decoding(0), 12, count=count))
    logits = oracle.network(torch.tensor([prompt + reply]), use_cache=False).logits
    assert tuple(logits[0, len(prompt) - 1 : -1].argmax(-1).tolist()) == reply


def test_mistral_with_a_sentencepiece_tokenizer(tmp_path):
    tokenizer = tiny.sentencepiece_tokenizer(tmp_path / "pieces")
    folder = tiny.save(tmp_path / "model", "mistral", tokenizer)
    check(
        folder, tree_pass.tree_pass, Oracle(folder, ["</s>"], tmp_path / "pieces/tokenizer.model")
    )


@pytest.mark.parametrize(
    ("kind", "without"),
    [
        ("mistral", {"sliding_window": 200}),
        ("gemma2", {"sliding_window": 200}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": None}),
    ],
)
def test_these_tiny_models_would_show_a_skipped_window_or_cap(tmp_path, kind, without):
    real = lmchoice.pick(tiny.save(tmp_path / "a", kind), TEXT, OPTIONS, stop=LINE)
    skipped = lmchoice.pick(tiny.save(tmp_path / "b", kind, **without), TEXT, OPTIONS, stop=LINE)
    assert not np.allclose(real.joint, skipped.joint, rtol=0.05, atol=0)


def test_a_listed_architecture_that_fails_its_trial_takes_another_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_pass, "ARCHITECTURES", {"lfm2"})
    check(tiny.save(tmp_path, "lfm2"), passes.stepwise_pass)


def test_rotary_embeddings_that_change_with_length_are_not_cached(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    folder = tiny.save(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=16)
    check(folder, tree_pass.tree_pass)


@pytest.mark.parametrize("run", [tree_pass.tree_pass, passes.stepwise_pass, passes.plain_pass])
def test_prompts_of_different_lengths_batched_equal_each_alone(tmp_path, run):
    folder = tiny.save(tmp_path, "gpt2")
    model, oracle = lmchoice.load(folder), Oracle(folder, ENDS)
    model.tree_logits = run
    prompts = [
        Prompt("Pick"),
        Prompt(TEXT),
        Prompt(TEXT, prefill="Answer:"),
        Prompt("no", raw=True),
    ]
    plans = [plan(model, Question(each, ("1", "17", "Answer"), LINE)) for each in prompts]
    for each, found in zip(prompts, score(model, plans, SETTINGS), strict=True):
        assert_agrees(found, oracle, oracle.prompt(each.text, each.raw, prefill=each.prefill))


OWN_CODE = """
from pathlib import Path
import torch
from transformers import LlamaConfig, LlamaForCausalLM

Path({marker!r}).touch()

class EchoConfig(LlamaConfig):
    model_type = "echo"

class Echo(LlamaForCausalLM):
    "Llama, with a running mean over earlier tokens that no mask or cache knows of."
    config_class = EchoConfig

    def forward(self, input_ids, **options):
        print("echo")
        x = self.model.embed_tokens(input_ids)
        steps = torch.arange(1, x.shape[1] + 1, device=x.device)[:, None]
        return super().forward(inputs_embeds=x + x.cumsum(1) / steps, **options)
"""


@pytest.fixture
def own_code(tmp_path):
    folder = tmp_path / "echo"
    tiny.save(folder)
    (folder / "echo.py").write_text(OWN_CODE.format(marker=str(tmp_path / "ran")))
    config = json.loads((folder / "config.json").read_text())
    classes = {"AutoConfig": "echo.EchoConfig", "AutoModelForCausalLM": "echo.Echo"}
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "echo", "auto_map": classes})
    )
    return folder


def test_a_models_own_code_runs_only_when_allowed(own_code, cli):
    command = "pick", own_code, "Pick", "--range", 1, 3, "--json"
    refused = cli(*command)
    assert refused.status == 2
    assert "--trust-remote-code" in refused.err
    assert not (own_code.parent / "ran").exists()
    assert json.loads(cli(*command, "--trust-remote-code").out)["options"] == ["1", "2", "3"]
    assert (own_code.parent / "ran").exists()


def test_an_unknown_architecture_gets_plain_passes(own_code):
    check(own_code, passes.plain_pass, trust_remote_code=True)


def test_a_model_that_reads_ahead_is_refused(tmp_path):
    with pytest.raises(ModelError, match="not a causal language model"):
        lmchoice.load(tiny.save(tmp_path, "bert"))


@pytest.mark.parametrize("kind", ["llama", "gemma2", "qwen3", "gemma4", "qwen3_5"])
def test_bfloat16_keeps_the_tree_pass_and_stays_close(tmp_path, kind):
    folder = tiny.save(tmp_path, kind)
    model = lmchoice.load(folder, precision="bfloat16")
    rough, fine = (lmchoice.pick(each, TEXT, range(10), stop=LINE) for each in (model, folder))
    assert model.tree_logits is (hybrid_pass if kind in tiny.HYBRIDS else tree_pass.tree_pass)
    assert (rough.source.precision, fine.source.precision) == ("bfloat16", "float32")
    assert 0 < np.abs(rough.probabilities - fine.probabilities).sum() / 2 < 0.05


@pytest.mark.parametrize("stop", [LINE, None])
def test_no_block_of_logits_passes_the_budget(tiny_folder, stop):
    model = lmchoice.load(tiny_folder)
    model.budget = replace(model.budget, rows=5)
    sizes, _ = [], model.attends_in_blocks  # whose trial has a budget of its own
    model.network.lm_head.register_forward_hook(lambda _, __, out: sizes.append(out.shape[1]))
    lmchoice.pick(model, "Pick", range(200), stop=stop)
    assert max(sizes) == 5


def test_greedy_takes_the_lowest_id_of_a_tie_and_says_so(tmp_path, cli):
    tokenizer = tiny.byte_tokenizer()
    one, seven, line = map(tokenizer.convert_tokens_to_ids, "17Ċ")

    def edit(network):
        # With the layers silenced, the next token depends on the last alone.
        for layer in network.model.layers:
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
        network.model.embed_tokens.weight[:] = torch.eye(32)[0]
        network.model.embed_tokens.weight[[one, seven]] = torch.eye(32)[1]
        network.lm_head.weight.zero_()
        network.lm_head.weight[[one, seven], 0] = 1
        network.lm_head.weight[line, 1] = 1

    folder = tiny.save(tmp_path, edit=edit)
    d = lmchoice.pick(folder, "Pick", [7, 1], temperature=0)
    assert (d.joint.tolist(), d.tied) == ([0, 1], True)
    assert not lmchoice.pick(folder, "Pick", [7, 1]).tied
    assert "equal logits" in cli("pick", folder, "Pick", "--range", 1, 7, "--temperature", 0).err
