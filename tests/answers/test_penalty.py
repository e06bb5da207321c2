"""The repetition penalty, against transformers' own processor.

Searches and the natural event meet it in test_search.py and test_natural.py.
"""

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import LINE, Oracle, assert_agrees, warp

import lmchoice
from lmchoice import Decoding
from lmchoice.answers.blocks import under_settings
from lmchoice.answers.contract import Session
from lmchoice.answers.exact import score
from lmchoice.answers.plan import plan
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.replies import Request
from lmchoice.answers.tree import TreeBuilder
from lmchoice.answers.validation import agreement, count_answers
from lmchoice.runner.keys import exact_keys

MIXED = [
    Decoding(repetition_penalty=1.3),
    Decoding(),
    Decoding(0, repetition_penalty=3),
    Decoding(0.7, top_k=200, repetition_penalty=1.3),
    Decoding(2, top_p=0.99, stack="llama.cpp", repetition_penalty=0.5),
]


@pytest.fixture(scope="module")
def oracle(tiny_folder):
    return Oracle(tiny_folder, ["</s>", "<|done|>"])


def test_prompts_in_one_batch_agree_with_the_oracle_under_mixed_penalties(tiny_model, oracle):
    texts, options = ["Pick 1", "Pick 1 or 2\n", "Pick 3"], ("1", "2", "11", "121", "33")
    plans = [plan(tiny_model, Question(Prompt(text), options, LINE)) for text in texts]
    for text, results in zip(texts, score(tiny_model, plans, MIXED), strict=True):
        assert_agrees(results, oracle, oracle.prompt(text))
        assert not np.allclose(results[0].joint, results[1].joint, rtol=0.02, atol=0)


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=5), min_size=1), st.randoms())
def test_each_node_of_any_tree_is_penalised_for_its_own_sequence(sequences, random):
    builder = TreeBuilder()
    tree, _ = builder.finish([builder.add(sequence) for sequence in sequences])
    nodes = random.sample(range(len(tree)), len(tree))
    values = torch.randn(len(tree), 6, generator=torch.Generator().manual_seed(0))
    session, order = Session(lambda *_: iter([(nodes, values[nodes])])), []
    for block, logits in under_settings(None, session, tree, None, MIXED):
        expected = [warp(values[block], d, list(map(tree.sequence, block))) for d in MIXED]
        probs = logits.probabilities(torch.arange(len(block))[:, None], torch.arange(6))
        np.testing.assert_allclose(probs, torch.stack(expected, -1), rtol=1e-4)
        order += block
    assert order == sorted(nodes)


def test_sampled_replies_agree_with_the_exact_result(smol):
    asked = {"prompt": "Yes, no, yes, no, yes,", "options": ["yes", "no"], "raw": True, "stop": ","}
    plain, penalised = lmchoice.sweep(smol, **asked, decodings=[Decoding(), MIXED[0]])
    planned = plan(smol, plain.question)
    counts = count_answers(planned, smol.generate(plain.prompt.tokens, MIXED[0], 2, count=200))
    assert agreement(penalised.joint, counts, 200, 0).p_value > 0.001
    assert agreement(plain.joint, counts, 200, 0).p_value < 0.001


def test_greedy_replies_are_transformers_own_though_padded_and_staged(tmp_path):
    folder = tiny.save(tmp_path, sliding_window=None)
    model, oracle = lmchoice.load(folder), Oracle(folder, ["</s>", "<|done|>"])
    texts = ["a", "A much longer prompt than the rest", "Pick 1", "b c"]
    for penalty in 0.2, 1.5:
        setting = Decoding(0, repetition_penalty=penalty)
        requests = [Request(Prompt(text, raw=True), setting, 70) for text in texts]
        replies = dict(pair for batch in model.replies(requests) for pair in batch)
        for place, text in enumerate(texts):
            ids = torch.tensor([oracle.prompt(text, raw=True)])
            tokens = oracle.network.generate(
                ids, max_new_tokens=70, repetition_penalty=penalty, eos_token_id=oracle.ends
            )[0, ids.shape[1] :].tolist()
            written = [token for token in tokens if token not in oracle.ends]
            assert replies[place].text == model.vocabulary.decode(written)


def test_a_penalty_of_one_is_none_and_any_other_makes_greedy_another_setting(tiny_model):
    assert Decoding(repetition_penalty=1) == Decoding()
    settings = tuple(Decoding(0, repetition_penalty=r) for r in (None, 1.2, 1.3))
    planned = plan(tiny_model, Question(Prompt("Pick"), ("1",), LINE))
    assert len(set(exact_keys(tiny_model.source, planned, settings))) == 3
    assert str(settings[1]) == "greedy, repetition-penalty 1.2"
    frame = lmchoice.to_frame(lmchoice.sweep(tiny_model, "Pick", [1], decodings=settings))
    np.testing.assert_array_equal(frame.repetition_penalty, [np.nan, 1.2, 1.3])
