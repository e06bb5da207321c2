"""A live model gives what its saved checkpoint does, and is left exactly as it was."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import peft
import pytest
import tiny
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from tiny import assert_first_tokens_are, lora
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.neftune import activate_neftune

import lmchoice
from lmchoice import Decoding, InputError, ModelError
from lmchoice.answers.tree import TreeBuilder
from lmchoice.backends.huggingface import fingerprint, linear
from lmchoice.backends.huggingface.passes import Budget
from lmchoice.backends.huggingface.tree_pass import tree_pass

ASKED = "Pick a number by the red river", ["7", "17", "cat"]


@pytest.fixture
def network(tiny_folder):
    return AutoModelForCausalLM.from_pretrained(tiny_folder, attention_dropout=0.5)


@pytest.fixture
def tokenizer(tiny_folder):
    return AutoTokenizer.from_pretrained(tiny_folder)


def joint(model, **options):
    return lmchoice.pick(model, *ASKED, **{"reply": "direct"} | options).joint


def revision(model):
    return lmchoice.pick(model, "Pick", ["7"], stop="end").source.revision


def train_step(network, length=12):
    ids = torch.arange(6, 6 + length)[None]
    network(input_ids=ids, labels=ids).loss.backward()


def state_of(network, tokenizer):
    """Objects by their identity, and tensors and containers by their contents too."""

    def described(value):
        if isinstance(value, torch.Tensor):
            flags = value.requires_grad, value.is_inference(), value._version, value.stride()
            gradient = value.grad is not None and value.grad.tolist()
            return id(value), value.data_ptr(), flags, value.tolist(), gradient
        if isinstance(value, dict):
            return id(value), [(name, described(item)) for name, item in value.items()]
        if isinstance(value, torch.nn.Module) or not hasattr(value, "to_dict"):
            return id(value)
        return id(value), repr(vars(value))

    return (
        [described(vars(module)) for module in network.modules()],
        torch.get_rng_state().tolist(),
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        torch.is_autocast_enabled("cpu"),
        tokenizer.backend_tokenizer.to_str(),
        tokenizer.backend_tokenizer.encode_special_tokens,
    )


def in_training(network, tokenizer):
    """With as many settings as possible that must neither apply nor be lost."""
    network.train().gradient_checkpointing_enable()
    network.config.use_cache, network.config.output_hidden_states = False, True
    network.generation_config.update(do_sample=True, top_k=1, repetition_penalty=9.0)
    network.get_output_embeddings().eval().requires_grad_(False)
    train_step(network)
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer(["a"], truncation=True, max_length=3, padding="max_length")
    return network


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2", "gemma3", "mixtral", "lfm2", "bloom"])
def test_a_model_in_training_answers_as_its_checkpoint_and_is_untouched(tmp_path, kind):
    loaded = lmchoice.load(folder := tiny.save(tmp_path, kind), device="cpu")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    network = in_training(AutoModelForCausalLM.from_pretrained(folder), tokenizer)
    with torch.autocast("cpu", torch.bfloat16):
        before = state_of(network, tokenizer)
        live = lmchoice.load(network, tokenizer=tokenizer)
        results = joint(live), joint(live, stop="end")
        replies = live.generate((7, 8, 9), Decoding(), 6, count=9)
        assert state_of(network, tokenizer) == before
    np.testing.assert_allclose(results, [joint(loaded), joint(loaded, stop="end")], rtol=1e-3)
    assert replies == loaded.generate((7, 8, 9), Decoding(), 6, count=9)
    assert live.tree_logits is loaded.tree_logits
    train_step(network)


@pytest.mark.parametrize("wrap", [lambda network: network, lora], ids=["plain", "lora"])
def test_the_fast_paths_are_taken(network, tokenizer, wrap, monkeypatch):
    network.config._attn_implementation = "flash_attention_2"
    live, layers = lmchoice.load(wrap(network), tokenizer=tokenizer), set()
    fast = linear._onednn_forward
    monkeypatch.setattr(linear, "_onednn_forward", lambda m, x: layers.add(m) or fast(m, x))
    joint(live)
    assert live.tree_logits is tree_pass
    assert live.attends_in_blocks == linear.has_onednn()
    if linear.has_onednn():
        assert layers == {m for m in network.modules() if type(m) is torch.nn.Linear}
    assert network.config._attn_implementation == "flash_attention_2"


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_error_in_the_middle_of_a_pass_leaves_no_trace(network, tokenizer, error):
    def fail_on_a_question(_, inputs):
        if inputs[0].shape[1] > 90:
            raise error

    in_training(network, tokenizer).model.norm.register_forward_pre_hook(fail_on_a_question)
    live, before = lmchoice.load(network, tokenizer=tokenizer), state_of(network, tokenizer)
    with pytest.raises(error):
        lmchoice.pick(live, "~" * 100, ["7"])
    assert state_of(network, tokenizer) == before


def test_the_model_is_the_callers_while_a_generator_is_suspended(network, tokenizer):
    live = lmchoice.load(in_training(network, tokenizer), tokenizer=tokenizer)
    live.budget, builder = Budget(tokens=2, rows=2, cache_bytes=2**20), TreeBuilder()
    tree, _ = builder.finish([builder.add((7, token)) for token in range(9)])
    before, blocks = state_of(network, tokenizer), 0
    for _ in live.logits(tree, lambda node: ()):
        assert state_of(network, tokenizer) == before
        blocks += 1
    assert blocks > 2


def test_a_buffer_that_a_long_prompt_replaces_is_put_back(tmp_path, tokenizer):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 16}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [3.0] * 4, "factor": 16.0}
    network = AutoModelForCausalLM.from_pretrained(tiny.save(tmp_path, rope_parameters=rope))
    before = state_of(network, tokenizer)
    with torch.inference_mode():
        lmchoice.pick(lmchoice.load(network, tokenizer=tokenizer), "~" * 40, ["7"])
    assert state_of(network, tokenizer) == before


def test_asking_changes_no_step_of_training(network, tokenizer):
    def trained(network, asks):
        torch.manual_seed(0)
        optimiser = torch.optim.SGD(network.train().parameters(), lr=0.1)
        live = lmchoice.load(network, tokenizer=tokenizer) if asks else None
        for _ in range(3):
            ids = torch.randint(300, (2, 9))
            loss = network(input_ids=ids, labels=ids).loss
            if live:
                joint(live)
                lmchoice.pick(live, *ASKED, samples=3, max_tokens=3)
            loss.backward()
            optimiser.step()
        return network.state_dict()

    expected = trained(copy.deepcopy(network), asks=False)
    torch.testing.assert_close(trained(network, asks=True), expected, rtol=0, atol=0)


def step(model, _):
    train_step(model)
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def rescale(model, _):
    model.base_model.model.model.layers[0].self_attn.q_proj.scale_layer(3)


def switch(model, _):
    model.add_adapter("other", peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    model.set_adapter("other")


CHANGES = {
    "step": step,
    "data": lambda model, _: model.get_output_embeddings().weight.data[40].mul_(2),
    "buffer": lambda model, _: model.base_model.model.model.rotary_emb.inv_freq.mul_(2),
    "scale": rescale,
    "switch": switch,
    "disable": lambda model, _: model.disable_adapter_layers(),
    "merge": lambda model, _: model.merge_adapter(),
    "merge and unload": lambda model, _: model.merge_and_unload(),
    "unload": lambda model, _: model.unload(),
    "config": lambda model, _: setattr(model.config, "max_position_embeddings", 99),
    "ends": lambda model, _: setattr(model.generation_config, "eos_token_id", [1, 77]),
    "template": lambda _, tokenizer: setattr(tokenizer, "chat_template", "A" + tiny.CHAT),
    "tokens": lambda _, tokenizer: tokenizer.add_tokens(["Pic"]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_result_is_for_the_model_as_it_is_now(network, tokenizer, change):
    model = lora(network)
    live = lmchoice.load(model, tokenizer=tokenizer)
    before = revision(live)
    CHANGES[change](model, tokenizer)
    assert revision(live) != before
    assert revision(live) == revision(lmchoice.load(model, tokenizer=tokenizer))
    assert_first_tokens_are(live, network.eval(), tokenizer)


def test_a_disabled_adapter_gives_the_base_model(network, tokenizer, tiny_model):
    model = lora(network)
    live = lmchoice.load(model, tokenizer=tokenizer)
    adapted = lmchoice.pick(live, *ASKED, reply="direct")
    with model.disable_adapter():
        np.testing.assert_allclose(joint(live), joint(tiny_model), rtol=1e-3)
    assert not np.allclose(adapted.joint, joint(tiny_model), rtol=0.05, atol=0)
    assert revision(live) == adapted.source.revision
    model.merge_adapter()
    with model.disable_adapter(), pytest.raises(ModelError, match="merged and disabled"):
        joint(live)


def test_what_changes_no_answer_changes_no_revision(network, tokenizer, tmp_path):
    tokenizer.pad_token = tokenizer.eos_token
    live = lmchoice.load(network, tokenizer=tokenizer)
    before = revision(live)
    in_training(network, tokenizer).enable_input_require_grads()
    network.lm_head.weight.data = network.lm_head.weight.data.T.contiguous().T
    activate_neftune(network, 5)
    network.generate(torch.tensor([[7]]), max_new_tokens=2)
    network.save_pretrained(tmp_path)
    assert revision(live) == before


def test_the_revision_is_the_same_in_another_process(tiny_folder, tokenizer):
    program = (
        "import sys, lmchoice, tiny, transformers as t; folder = sys.argv[1]\n"
        "model = tiny.lora(t.AutoModelForCausalLM.from_pretrained(folder))\n"
        "live = lmchoice.load(model, tokenizer=t.AutoTokenizer.from_pretrained(folder))\n"
        "print(live.source.revision)"
    )
    program = f"import sys; sys.path[:] = {sys.path!r}\n{program}"
    done = subprocess.run([sys.executable, "-c", program, tiny_folder], capture_output=True)
    model = lora(AutoModelForCausalLM.from_pretrained(tiny_folder))
    assert done.stdout.decode().strip() == revision(lmchoice.load(model, tokenizer=tokenizer))


def test_a_folder_reuses_results_only_for_the_same_weights(
    network, tokenizer, tmp_path, monkeypatch
):
    def asked(live):
        results = lmchoice.pick_many(
            live, [ASKED[0], "Pick"], ASKED[1], out=tmp_path, reply="direct"
        )
        return results[0].joint

    live = lmchoice.load(network, tokenizer=tokenizer)
    first, weights = asked(live), copy.deepcopy(network.state_dict())
    step(network, None)
    np.testing.assert_allclose(asked(live), joint(live), rtol=1e-3)
    assert not np.allclose(asked(live), first, rtol=0.05, atol=0)
    network.load_state_dict(weights)
    monkeypatch.setattr(type(live), "_logits", lambda *_: pytest.fail("it was computed again"))
    np.testing.assert_array_equal(asked(lmchoice.load(network, tokenizer=tokenizer)), first)


def test_a_job_reads_the_weights_once(network, tokenizer, monkeypatch):
    live, reads, read = lmchoice.load(network, tokenizer=tokenizer), [], fingerprint.of_network
    monkeypatch.setattr(fingerprint, "of_network", lambda n: reads.append(n) or read(n))
    lmchoice.sweep(live, "Pick {options}", ASKED[1], orders="all")
    assert reads == [network]


@pytest.mark.parametrize("how", ["hook", "forward", "decorated", "class"])
def test_the_users_own_code_applies_and_counts_in_the_revision(
    network, tokenizer, how, monkeypatch
):
    live, layer, scale = lmchoice.load(network, tokenizer=tokenizer), network.lm_head, [2.0]
    revisions = {revision(live)}
    if how == "hook":
        layer.register_forward_hook(lambda _, __, output: output * scale[0])
    elif how == "class":
        plain = type(norm := network.model.norm).forward
        monkeypatch.setattr(type(norm), "forward", lambda m, x: plain(m, x) * scale[0])
    else:
        scaled = partial(lambda plain, x: plain(x) * scale[0], layer.forward)
        layer.forward = torch.no_grad()(scaled) if how == "decorated" else scaled
    for scale[0] in 2.0, 3.0, 2.0:
        assert_first_tokens_are(live, network, tokenizer)
        revisions.add(revision(live))
    assert len(revisions) == 3


def distributed(model, request):
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    request.addfinalizer(torch.distributed.destroy_process_group)
    return torch.nn.parallel.DistributedDataParallel(model)


def never(graph, inputs):
    raise AssertionError("it was compiled")


def compiled_inside(model, _):
    layers = model.get_base_model().model.layers
    layers[0] = torch.compile(layers[0], backend=never)
    layers[1].compile(backend=never)
    return model


def mixed_precision(model, request):
    request.addfinalizer(lambda: AcceleratorState._reset_state(reset_partial_state=True))
    Accelerator(cpu=True, mixed_precision="bf16").prepare(model.get_base_model())
    return model


WRAPPERS = {
    "DataParallel": lambda model, _: torch.nn.DataParallel(model, device_ids=[]),
    "DistributedDataParallel": distributed,
    "compile": lambda model, _: torch.compile(model, backend=never),
    "compiled layers": compiled_inside,
    "mixed precision": mixed_precision,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers_change_nothing(network, tokenizer, wrapper, request):
    model = lora(network)
    expected = lmchoice.pick(lmchoice.load(model, tokenizer=tokenizer), *ASKED, reply="direct")
    wrapped = lmchoice.load(WRAPPERS[wrapper](model, request), tokenizer=tokenizer)
    result = lmchoice.pick(wrapped, *ASKED, reply="direct")
    np.testing.assert_array_equal(result.joint, expected.joint)
    assert result.source == expected.source


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_model_runs_in_its_own_dtype(network, tokenizer, dtype):
    live = lmchoice.load(network, tokenizer=tokenizer)
    network.to(getattr(torch, dtype))
    assert lmchoice.pick(live, *ASKED, reply="direct").source.precision == dtype
    assert live.tree_logits is tree_pass
    assert_first_tokens_are(live, network, tokenizer, rtol=1e-4 if dtype == "float64" else 0.1)


@pytest.mark.parametrize("on_disk", ["model.embed_tokens", "model.layers.1"])
def test_offloaded_weights_are_run_and_hashed(tiny_folder, tokenizer, tmp_path, on_disk):
    parts = "embed_tokens", "layers.0", "layers.1", "norm", "rotary_emb"
    places = dict.fromkeys(["lm_head", *(f"model.{part}" for part in parts)], "cpu")
    read = partial(AutoModelForCausalLM.from_pretrained, tiny_folder)
    network = read(device_map=places | {on_disk: "disk"}, offload_folder=tmp_path)
    result, expected = (
        lmchoice.pick(lmchoice.load(n, tokenizer=tokenizer), *ASKED, reply="direct")
        for n in (network, read())
    )
    np.testing.assert_allclose(result.joint, expected.joint, rtol=1e-3)
    assert result.source == expected.source
    assert next(network.get_submodule(on_disk).parameters()).is_meta


def test_a_live_model_is_never_freed_or_sent_away(network, tokenizer, tiny_model):
    live = lmchoice.load(network, tokenizer=tokenizer)
    before = state_of(network, tokenizer)
    live.unload()
    assert state_of(network, tokenizer) == before
    np.testing.assert_allclose(joint(live), joint(tiny_model), rtol=1e-3)
    assert (live.is_live, tiny_model.is_live) == (True, False)
    with pytest.raises(InputError, match="cannot go to Ray"):
        pickle.dumps(live)


def test_mistakes_say_what_to_do(network, tokenizer, tiny_folder):
    with pytest.raises(InputError, match=r"lmchoice.load\(network, tokenizer=tokenizer\)"):
        lmchoice.pick(network, *ASKED, reply="direct")
    with pytest.raises(InputError, match="needs its transformers tokenizer"):
        lmchoice.load(network)
    with pytest.raises(InputError, match="goes with a live model"):
        lmchoice.load(tiny_folder, tokenizer=tokenizer)
    with pytest.raises(InputError, match="leave out precision='float16'"):
        lmchoice.load(network, tokenizer=tokenizer, precision="float16")
    with pytest.raises(InputError, match="not a Sequential"):
        lmchoice.load(torch.nn.Sequential(network), tokenizer=tokenizer)
    with pytest.raises(ModelError, match="LlamaModel is not a causal"):
        lmchoice.load(AutoModel.from_pretrained(tiny_folder), tokenizer=tokenizer)
    with pytest.raises(ModelError, match="meta device"):
        lmchoice.load(copy.deepcopy(network).to("meta"), tokenizer=tokenizer)
    network.lm_head.bfloat16()
    with pytest.raises(ModelError, match="cannot be run as it is"):
        lmchoice.load(network, tokenizer=tokenizer)


def test_a_sharded_model_is_refused(network, tokenizer, request):
    from torch.distributed.fsdp import fully_shard

    distributed(torch.nn.Linear(1, 1), request)
    fully_shard(network, mesh=torch.distributed.init_device_mesh("cpu", (1,)))
    with pytest.raises(ModelError, match="sharded"):
        lmchoice.load(network, tokenizer=tokenizer)
