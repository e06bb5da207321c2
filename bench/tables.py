"""Tables of prompts through `pick_many`, against the fastest ways to their first tokens.

The peers read only the first token of a reply. lmchoice scores the whole event. `ROWS` in the
environment scales every table: 0.25 is a quarter. `ROUNDS` is how many turns each takes.
"""

import os
import random
from copy import deepcopy
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import lmchoice
from bench import llama_cpp
from bench.natural import branches_read
from bench.pick import ANIMALS, LINE, SMALL, load
from bench.surveys import RUBRIC, judged_items
from bench.timing import run_parts, side_by_side, verdict
from lmchoice.answers.question import Prompt
from lmchoice.answers.tree import common_length
from lmchoice.backends.huggingface import linear, passes

OPTIONS = "Yes", "No"
ASK = "Is this answer correct? Yes or No?"
ROUNDS = int(os.environ.get("ROUNDS", 3))
# A few layers of each layout. They get SmolLM2's vocabulary.
QWEN_3_5 = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
}
GEMMA_4 = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 3,
    "hidden_size_per_layer_input": 128,
    "vocab_size_per_layer_input": 49_152,
}


def scaled(rows):
    return max(2, round(rows * float(os.environ.get("ROWS", 1))))


def judge_table():
    return [f"{item}\n{ASK}" for item in judged_items(scaled(64))]


def short_table():
    generator, verbs = random.Random(0), ["fly", "swim", "climb trees", "see at night", "dig"]
    return [
        f"{generator.randrange(2, 999)} people asked me this: can a "
        f"{generator.choice(ANIMALS.split())} {generator.choice(verbs)}? Answer Yes or No."
        for _ in range(scaled(64))
    ]


def long_table():
    items = judged_items(100 * (rows := scaled(2)))
    return ["\n".join([*items[row::rows], ASK]) for row in range(rows)]


def tokenised(tokenizer, texts, system):
    """The prompts' tokens, and how many they all begin with."""
    before = [{"role": "system", "content": system}] if system else []
    chats = [[*before, {"role": "user", "content": text}] for text in texts]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    return prompts, common_length(min(prompts), max(prompts))


@torch.inference_mode()
def script(network, prompts, shared, ids):
    """What one would write with transformers: the shared beginning cached, and batches of 8."""
    rubric, found = network(torch.tensor([prompts[0][:shared]]), logits_to_keep=1).cache, []
    for start in range(0, len(prompts), 8):
        rests = [prompt[shared:] for prompt in prompts[start : start + 8]]
        width, cache = max(map(len, rests)), deepcopy(rubric)
        cache.batch_repeat_interleave(len(rests))
        tokens = torch.tensor([rest + [0] * (width - len(rest)) for rest in rests])
        last = torch.tensor([[len(rest) - 1] for rest in rests])
        found.append(network(tokens, cache=cache, logits_to_keep=last).logits[:, 0])
    return torch.cat(found).softmax(-1)[:, ids].numpy()


@torch.inference_mode()
def script_for_long(network, prompts, shared, ids):
    """One at a time and with no cache, so that attention needs no mask."""
    found = [network(torch.tensor([p]), use_cache=False, logits_to_keep=1) for p in prompts]
    return torch.cat([each.logits[:, 0] for each in found]).softmax(-1)[:, ids].numpy()


def peak_rate():
    """Operations a second in the fastest float32 matrix product here."""
    x, weight = torch.randn(768, 576), torch.randn(1536, 576)
    products = [lambda: x @ weight.T]
    if linear.has_onednn():
        products.append(partial(linear.onednn_linear, linear.packed(weight), None, x))
    seconds = min(side_by_side(dict(enumerate(products * 50)), rounds=1).values())
    return 2 * x.numel() * len(weight) / seconds


def operations(network, prompts, shared, branches):
    """In the matrix products that a table needs, with `branches` rows of logits."""
    head, config = network.lm_head.weight.numel(), network.config
    layers = sum(weight.numel() for weight in network.model.layers.parameters())
    depths = [*range(shared), *(depth for p in prompts for depth in range(shared, len(p)))]
    depths += [np.mean(list(map(len, prompts)))] * (branches - len(prompts))
    attention = 2 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    return 2 * (layers * len(depths) + attention * sum(depths) + head * branches)


def against_peers(texts, system, their_script, at_least, folder, **keywords):
    model, tokenizer = load(SMALL), AutoTokenizer.from_pretrained(SMALL)
    network = AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32).eval()
    ids = [tokenizer.encode(option)[0] for option in OPTIONS]
    prompts, shared = tokenised(tokenizer, texts, system)
    peers = {"script": partial(their_script, network)} | with_llama_cpp(prompts, shared, folder)
    ask = partial(lmchoice.pick_many, model, texts, OPTIONS, system=system, quiet=True, **keywords)
    found = {}

    def keeping(name, function):
        return lambda: found.update({name: function()})

    jobs = {"lmchoice": ask, "with stop rules": partial(ask, stop=LINE)}
    for name, peer in peers.items():
        jobs[name] = lambda peer=peer: peer(*tokenised(tokenizer, texts, system), ids)
    branches = branches_read(ask)  # which also warms it up
    seconds = side_by_side({name: keeping(name, job) for name, job in jobs.items()}, ROUNDS)
    assert {found["lmchoice"][row].kind for row in range(len(texts))} == {"exact"}
    assert [list(model.render(Prompt(text, False, system)).tokens) for text in texts] == prompts
    for name in peers:
        np.testing.assert_allclose(found[name], found["script"], rtol=0.05)

    length = np.mean(list(map(len, prompts)))
    print(f"{len(texts)} prompts of {length:.0f} tokens, {shared} shared; {branches:,} branches:")
    print(" ", ", ".join(f"{name} {s:.2f} s" for name, s in seconds.items()))
    fastest, rate = min(seconds[name] for name in peers), peak_rate()
    for name in "lmchoice", "with stop rules":
        verdict(f"  the fastest peer over {name}", fastest / seconds[name], "x", at_least=at_least)
    for what, rows in ("the whole event", branches), ("first tokens", len(texts)):
        limit = operations(network, prompts, shared, rows) / rate
        told = f"  over the arithmetic of {what}, {limit:.2f} s at {rate / 1e9:.0f} GFLOP/s"
        verdict(told, seconds["lmchoice"] / limit, "x", at_most=1.25)


def with_llama_cpp(prompts, shared, folder):
    if llama_cpp.installation() is None:
        print("llama.cpp is not on PATH with its library and header, so it is left out")
        return {}
    if not (gguf := folder / "model.gguf").exists():
        llama_cpp.write_gguf(SMALL, gguf)
    longest = max(map(len, prompts)) - shared
    sequences = min(8, max(1, llama_cpp.BATCH // longest))
    context = shared + sequences * longest
    return {"llama.cpp": llama_cpp.LlamaCpp(gguf, context, sequences).first_tokens}


def against_stepwise(kind, shape, at_least, folder):
    """Random weights. The stepwise pass is what any architecture gets that has no tree pass."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), eos_token_id=2, **shape)
    for part in tokenizer, AutoModelForCausalLM.from_config(config):
        part.save_pretrained(folder / kind)
    model, texts, found = load(str(folder / kind)), judge_table(), {}

    def ask(run):
        with patch.object(model, "tree_logits", run):
            results = lmchoice.pick_many(
                model, texts, OPTIONS, system=RUBRIC, reply="direct", quiet=True
            )
        found[run] = results.distributions.joint

    runs = {"tree": model.tree_logits, "stepwise": passes.stepwise_pass}
    seconds = side_by_side({name: partial(ask, run) for name, run in runs.items()}, ROUNDS)
    np.testing.assert_allclose(*found.values(), rtol=1e-3)
    print(f"{kind}, {len(texts)} prompts:", ", ".join(f"{k} {s:.2f} s" for k, s in seconds.items()))
    verdict("  stepwise over tree", seconds["stepwise"] / seconds["tree"], "x", at_least=at_least)


if __name__ == "__main__":
    run_parts(
        judge=partial(against_peers, judge_table(), RUBRIC, script, 1.1),
        short=partial(against_peers, short_table(), None, script, 1, reply="direct"),
        long=partial(against_peers, long_table(), None, script_for_long, 1, reply="direct"),
        hybrid=partial(against_stepwise, "qwen3_5_text", QWEN_3_5, 5),
        gemma=partial(against_stepwise, "gemma4_text", GEMMA_4, 1),
    )
