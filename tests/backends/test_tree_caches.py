"""The passes that keep nodes in slots, on random trees, against plain passes of another copy."""

import functools
import random

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

import lmchoice
from lmchoice.answers.tree import TreeBuilder
from lmchoice.backends.huggingface import (
    block_attention,
    delta_rule,
    hybrid_pass,
    linear,
    selection,
)
from lmchoice.backends.huggingface.passes import Budget, plain_pass, stepwise_pass
from lmchoice.backends.huggingface.tree_pass import tree_pass


@pytest.fixture
def small_steps(monkeypatch):
    """So that a small tree has many groups, trunks, states and stems."""
    monkeypatch.setattr(block_attention, "_WORTH_A_TRUNK", 1)
    monkeypatch.setattr(block_attention, "_WORTH_A_GROUP", (12, 0))
    monkeypatch.setattr(delta_rule, "_BLOCK", 5)
    monkeypatch.setattr(hybrid_pass, "_WORTH_A_STEM", 6)
    monkeypatch.setattr(hybrid_pass, "_SPARED", 2)


def tree_of(sequences):
    builder = TreeBuilder()
    return builder.finish([builder.add(each) for each in sequences])[0]


def growing_trees(seed):
    """Each has some sequences of the last again, and others that part from them anywhere."""
    generator = random.Random(seed)

    def tokens(most):
        return tuple(generator.choices(range(6, 300), k=generator.randint(1, most)))

    sequences = [tokens(3) + tuple(range(20, 50))]
    for cut in 0, 0, 40, 3:
        for _ in range(8):
            before = generator.choice(sequences)
            sequences.append(before[: max(0, len(before) - generator.randint(0, cut))] + tokens(9))
        yield tree_of(sequences[-11:])


def assert_plain(blocks, tree, network):
    done = []
    for nodes, logits in blocks:
        done += nodes
        for node, row in zip(nodes, logits, strict=True):
            assert all(each in done for each in tree.lineage(node) if tree.wanted[each])
            expected = network(torch.tensor([tree.sequence(node)]), use_cache=False).logits[0, -1]
            torch.testing.assert_close(row, expected, rtol=0, atol=2e-4)
    assert sorted(done) == [node for node in range(len(tree)) if tree.wanted[node]]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """A model, and another copy of its network, with nothing of lmchoice's."""

    @functools.cache
    def load(kind, **changes):
        folder = tiny.save(
            tmp_path_factory.mktemp(kind),
            kind,
            edit=tiny.remember_long,
            max_position_embeddings=2048,
            **changes,
        )
        plain = AutoModelForCausalLM.from_pretrained(folder)
        return lmchoice.load(folder, device="cpu"), plain.eval().requires_grad_(False)

    return load


def cache_for(model, slots, in_blocks):
    in_blocks = in_blocks and block_attention.install(model.network)
    return selection.CACHES[model.tree_logits](model._slot, slots * model._slot.size, in_blocks)


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize(("slots", "in_blocks"), [(24, False), (60, True)])
@pytest.mark.parametrize("kind", ["mistral", "gemma4", "qwen3_5"])
def test_trees_that_grow_have_the_logits_of_plain_passes(loaded, kind, slots, in_blocks):
    model, plain = loaded(kind)
    cache = cache_for(model, slots, in_blocks)
    budget = Budget(min(slots // 4, 30), rows=7, cache_bytes=slots * model._slot.size)
    with model.running():
        for tree in growing_trees(f"{kind}{slots}"):
            assert_plain(cache(model.network, tree, budget), tree, plain)


@pytest.mark.parametrize("run", [tree_pass, plain_pass])
def test_other_passes_stay_right_once_attention_is_replaced(loaded, run):
    model, plain = loaded("gemma4")
    block_attention.install(model.network)
    *_, tree = growing_trees(0)
    with model.running():
        assert_plain(run(model.network, tree, Budget(13, 3, 0)), tree, plain)


@pytest.mark.parametrize("kind", ["mistral", "qwen3_5"])
def test_long_prompts_at_the_usual_sizes(loaded, kind):
    window = {"sliding_window": 300} if kind == "mistral" else {}
    model, plain = loaded(kind, **window)
    generator = random.Random(kind)
    rubric, *items = (generator.choices(range(300), k=size) for size in (500, 700, 90, 40, 330))
    tree = tree_of([*(rubric + item[:end] for item in items for end in (-2, None)), items[0]])
    with model.running():
        assert_plain(cache_for(model, 4000, True)(model.network, tree, model.budget), tree, plain)


def test_a_hybrid_reads_a_rubric_once_and_keeps_no_records_of_it(loaded):
    model, _ = loaded("qwen3_5")
    rubric, read = tuple(range(300)) * 3, []
    embedding = model.network.get_input_embeddings()
    cache, budget = cache_for(model, 200, False), Budget(50, 50, 200 * model._slot.size)
    prompts = [(*rubric, 7, item, 8, 9) for item in range(12)]
    rounds = prompts, [(*each, n) for each in prompts for n in range(4)], [(*rubric, 1, 2)]
    hook = embedding.register_forward_pre_hook(lambda _, given: read.append(given[0].numel()))
    with model.running(), hook:
        for sequences in rounds:
            list(cache(model.network, tree_of(sequences), budget))
    assert sum(read) == len(tree_of([each for sequences in rounds for each in sequences]))
    assert len(read) == 5
    assert all(len(records.keys) < 300 for _, records in cache._below._recurrent.values())


def test_the_trial_would_show_a_state_that_transformers_lays_out_otherwise(tmp_path, monkeypatch):
    def transposed(layer, cache, of=delta_rule.Start.of):
        start = of(layer, cache)
        return start._replace(state=start.state.mT)

    monkeypatch.setattr(delta_rule.Start, "of", transposed)
    folder = tiny.save(tmp_path, "qwen3_5", edit=tiny.remember_long, linear_value_head_dim=8)
    assert lmchoice.load(folder).tree_logits is stepwise_pass


def test_gemma_4s_later_layers_read_only_the_wanted_nodes(loaded):
    model, _ = loaded("gemma4_text")
    cache, read = cache_for(model, 99, True), []
    last = model.network.model.layers[-1]
    with model.running(), last.register_forward_hook(lambda *given: read.append(given[2].shape)):
        list(cache(model.network, tree_of([range(9), range(3), range(5, 30)]), model.budget))
    assert read == [(1, 3, 32)]


def test_a_live_multimodal_hybrid_takes_the_pass_unless_its_layers_are_wrapped(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny.save(tmp_path))
    torch.manual_seed(0)
    network = AutoModelForImageTextToText.from_config(tiny.config_for("qwen3_5", tokenizer)).eval()
    layers = delta_rule.delta_layers(network)
    live = lmchoice.load(network, tokenizer=tokenizer)
    tiny.assert_first_tokens_are(live, network, tokenizer)
    assert live.tree_logits is hybrid_pass.hybrid_pass
    assert layers
    assert not any("forward" in vars(layer) for layer in layers)

    layers[0].forward = lambda own=layers[0].forward, **given: 2 * own(**given)
    tiny.assert_first_tokens_are(live, network, tokenizer)
    assert live.tree_logits is stepwise_pass


def test_packing_leaves_one_copy_of_each_weight(loaded):
    model, plain = loaded("llama", tie_word_embeddings=True)
    weights = list(model.network.parameters())
    assert sum(each.numel() for each in weights) == plain.num_parameters()
    assert sum(each.is_mkldnn for each in weights) == 14 * linear.has_onednn()


@pytest.mark.parametrize("stop", [None, "end"])
@pytest.mark.parametrize("kind", ["gemma4", "qwen3_5"])
def test_a_table_reads_its_rubric_once_and_attends_in_blocks(loaded, kind, stop, monkeypatch):
    (model, _), read, blocks = loaded(kind), [], []
    assert model.attends_in_blocks == linear.has_onednn()
    cut = block_attention._cut_into_groups
    monkeypatch.setattr(block_attention, "_cut_into_groups", lambda x: blocks.append(x) or cut(x))
    texts = [f"{'~' * 600} {row}" for row in range(3)]
    embedding = model.network.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, given: read.append(given[0].numel())):
        lmchoice.pick_many(model, texts, ["7", "8"], stop=stop, reply="direct", quiet=True)
    assert 600 < sum(read) < 1200
    assert bool(blocks) == linear.has_onednn()
