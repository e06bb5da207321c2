from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import tiny
from conftest import SMOL
from hypothesis import assume, given
from hypothesis import strategies as st
from oracle import LINE, Oracle, assert_agrees, warp

import lmchoice
from lmchoice import STANDARD_SWEEP, Decoding, InputError
from lmchoice.answers.events import find_overlap
from lmchoice.answers.exact import score
from lmchoice.answers.plan import plan
from lmchoice.answers.question import Prompt, Question

OTHER_STACKS = [
    Decoding(0.7, top_p=0.9, top_k=30, min_p=0.02, stack=stack)
    for stack in ("transformers", "vllm", "llama.cpp")
]
words = st.lists(
    st.text("catfish17 -é猫.", min_size=1, max_size=6).filter(str.strip),
    min_size=1,
    max_size=12,
    unique=True,
).filter(lambda options: not find_overlap(options, ()))


@pytest.fixture(scope="module")
def smol_oracle():
    return Oracle(SMOL, ["<|im_end|>"])


def test_smollm2_agrees_with_the_oracle_under_every_setting(smol, smol_oracle):
    text, options = "Name a whole number from -2 to 20.", [-2, 1, 2, 7, 10, 17, 20]
    found = lmchoice.sweep(
        smol,
        text,
        options,
        prefill="Answer:",
        stop=LINE,
        decodings=[*STANDARD_SWEEP, *OTHER_STACKS],
    )
    assert_agrees(found, smol_oracle, smol_oracle.prompt(text, prefill="Answer:"))


def test_smollm2_agrees_on_words_with_a_system_message_and_a_text_stop(smol, smol_oracle):
    text, options = "Name an animal.", ["Cat", "Catfish", "sea otter", "猫", "кот", "قطة", "🐈"]
    found = lmchoice.pick(smol, text, options, system="Be brief.", stop=["end", "."])
    assert_agrees([found], smol_oracle, smol_oracle.prompt(text, system="Be brief."), ["end", "."])


@pytest.mark.slow
def test_gpt2_agrees_with_the_oracle():
    name, text = "openai-community/gpt2", "Dice rolls:\nFirst: 4\nSecond: 2\nThird:"
    found = lmchoice.sweep(
        name, text, [1, 3, 6, 12, 1234567, "six", "one hundred"], raw=True, stop=LINE
    )
    oracle = Oracle(name, ["<|endoftext|>"])
    assert_agrees(found, oracle, oracle.prompt(text, raw=True))


@given(words, st.randoms(use_true_random=False))
def test_option_order_changes_nothing(tiny_model, options, random):
    shuffled = random.sample(options, len(options))
    first, second = (
        lmchoice.pick(tiny_model, "Pick", each, stop=LINE) for each in (options, shuffled)
    )
    assert dict(zip(options, first.joint, strict=True)) == dict(
        zip(shuffled, second.joint, strict=True)
    )
    assert first.mode == second.mode


@given(words, st.integers(1, 40), st.integers(1, 9))
def test_chunk_size_changes_nothing(tiny_model, options, tokens, rows):
    chunked = copy(tiny_model)
    chunked.budget = replace(tiny_model.budget, tokens=tokens, rows=rows)
    first, second = (
        lmchoice.pick(each, "Pick a number", options, stop=LINE) for each in (tiny_model, chunked)
    )
    np.testing.assert_allclose(first.joint, second.joint, rtol=1e-4)


@pytest.fixture(scope="module")
def obedient(tmp_path_factory):
    """A model that puts all its mass on 1, 7 and a line break, so that totals come near 1."""
    tokenizer = tiny.byte_tokenizer()

    def edit(network):
        network.lm_head.bias[[tokenizer.convert_tokens_to_ids(t) for t in "17Ċ"]] += 30

    return lmchoice.load(tiny.save(tmp_path_factory.mktemp("phi"), "phi", edit=edit))


@given(
    st.integers(0, 10**6),
    st.sets(st.text("17", min_size=1, max_size=5), max_size=60),
    st.sampled_from([LINE, None]),
)
def test_total_mass_never_exceeds_one(obedient, seed, more, stop):
    options = sorted({"1", "7", "11", "17", "71", "77"} | more)
    for d in lmchoice.sweep(
        obedient, f"Pick {seed}", options, stop=stop, decodings=STANDARD_SWEEP[::3]
    ):
        assert d.joint.min() >= 0
        assert d.joint.sum() <= 1 + 1e-15
        assert d.valid_mass + sum(each.probability for each in d.detours) <= 1 + 1e-6


def test_a_confident_real_model_has_mass_up_to_one_and_no_more(smol):
    text = "1\n2\n3\n4\n5\n6\n"
    masses = [d.valid_mass for d in lmchoice.sweep(smol, text, range(100), raw=True, stop=LINE)]
    assert max(masses) == masses[-1] == 1


@given(words, words)
def test_questions_scored_together_equal_those_scored_alone(tiny_model, first, second):
    assume(not find_overlap(second, ["."]))
    questions = [
        Question(Prompt("Pick a cat"), tuple(first), LINE),
        Question(Prompt("Pick a cat", prefill="cat"), tuple(second), (".",)),
        Question(Prompt("Pick a cat"), tuple(second), LINE),
        Question(Prompt("the river", raw=True), tuple(first), LINE),
    ]
    plans = [plan(tiny_model, each) for each in questions]
    for each, [together] in zip(plans, score(tiny_model, plans, [Decoding()]), strict=True):
        [[alone]] = score(tiny_model, [each], [Decoding()])
        np.testing.assert_allclose(together.joint, alone.joint, rtol=1e-4)


def test_detours_have_the_oracles_probabilities(smol, smol_oracle):
    text = "Pick a number from 1 to 3."
    d = lmchoice.pick(smol, text, [1, 2, 3], stop=LINE)
    prompt = smol_oracle.prompt(text)
    opening = next(each for each in d.detours if not each.after_answer)
    first = warp(smol_oracle.logits(prompt, ()), Decoding())[0]
    assert opening.probability == pytest.approx(first[opening.tokens[0]].item(), rel=1e-3)
    dot = next(each for each in d.detours if each.after_answer and each.text == ".")
    until_dot = copy(smol_oracle)
    until_dot.ends = smol_oracle.cut(".")
    expected = until_dot.joint(prompt, d.options, Decoding(), ["end"]).sum()
    assert dot.probability == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("options", "stop", "message"),
    [
        (["1", "1.5"], ".", "'1' and '1.5' overlap under the stop '.'"),
        (["New", "New York"], " ", "overlap"),
        (["a", "a\nb"], "newline", "overlap"),
        (["a", " a"], "end", "with or without a space"),
        (["a"], ".END", r"no token .* '\.END'; the longest part that would do is '\.'"),
        (["a"], [], "at least one stop rule"),
        (["a"], "", "stop text is empty"),
        ([], "end", "no options"),
        (range(5, 1), "end", r"range\(5, 1\) is empty"),
        (range(10**30), "end", "limit is 100,000"),
        ([7, "7"], "end", "'7' is repeated"),
        (["a", "  "], "end", "option 2 is empty"),
        (["a", None], "end", "NoneType"),
        ([0.5], "end", "float"),
        ("abc", "end", "list or range"),
        (["\udcff"], "end", "not valid Unicode"),
    ],
)
def test_a_question_that_cannot_be_scored_is_refused(tiny_model, options, stop, message):
    with pytest.raises(InputError, match=message):
        lmchoice.pick(tiny_model, "Pick", options, stop=stop)


def test_the_context_can_be_filled_but_not_passed(tiny_model):
    longest = max(map(len, tiny_model.vocabulary.spell(["~", " ~"])))
    fits = "~" * (tiny_model.context - 1 - longest)  # a token each, after the BOS
    assert lmchoice.pick(tiny_model, fits, ["~"], raw=True, stop=LINE).valid_mass > 0
    with pytest.raises(InputError, match=r"longest answer.* 257 tokens, past .* 256"):
        lmchoice.pick(tiny_model, fits + "~", ["~"], raw=True, stop=LINE)
