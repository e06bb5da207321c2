"""Exact results under the natural event, against definitions written with no help from lmchoice."""

import re
import zlib
from functools import cache
from itertools import product

import numpy as np
import pytest
import tiny
import torch
from conftest import SMOL
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Oracle, warp
from scripted import Scripted
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import TokenizersBackend

import lmchoice
from lmchoice import Decoding
from lmchoice.answers.validation import agreement
from lmchoice.backends.huggingface import block_attention
from lmchoice.backends.huggingface.codec import Codec
from lmchoice.backends.huggingface.passes import Budget, plain_pass
from lmchoice.backends.vocabulary import Vocabulary

SETTINGS = [Decoding(), Decoding(0.4), Decoding(2, top_k=9), Decoding(0)]

# Every reply of up to four of these tokens, with NUL for the end of the turn.
TOKENS = ["\0", "1", "7", "a", "A", " ", "\n", ".", ",", "(", ")", "-", "**", " b", ")."]
LONGEST = 4
OPTIONS = ["1", "7", "17", "1.7", "aa", "aa, b", "a)", "-7"]


def by_definition(reply, options):
    """The index of the longest option that the text opens with."""
    for option in sorted(options, key=len, reverse=True):
        forms = "|".join(map(re.escape, {option, option.capitalize(), option.upper()}))
        for wrapper in "", r"\*\*", r"\(", r"\*\*\(":
            ending = r"[\0\n.,)]|\*\*"
            if option[-1].isdigit():
                ending = r"[\0\n)]|\*\*" + ("" if "(" in wrapper else r"|[.,](?!\d)")
            if option == "1":
                ending = rf"(?!(\*\*)?[.)](\*\*)?([aA]| b))(?:{ending})"
            if re.match(rf" ?{wrapper}(?:{forms})(?:{ending})", reply):
                return options.index(option)
    return None


@pytest.fixture(scope="module")
def vocabulary():
    names = ["</s>", *(text.replace(" ", "Ġ").replace("\n", "Ċ") for text in TOKENS[1:]), "*", "b"]
    merges = [("*", "*"), ("Ġ", "b"), (")", ".")]
    core = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    return Vocabulary(Codec(TokenizersBackend(tokenizer_object=core, eos_token="</s>")), 17, {0})


def wild_weights(seed):
    """Heavy tails, so that branches lie on both sides of the tolerance. A space is only first."""

    @cache
    def weights(tokens):
        random = np.random.default_rng([seed, zlib.crc32(bytes(tokens))])
        row = np.append(np.exp(random.normal(0, 4, len(TOKENS))), [0, 0])
        row[TOKENS.index(" ")] *= not tokens
        return row if len(tokens) < LONGEST else np.eye(len(row))[0]

    return weights


@cache
def every_reply(seed):
    """Each text, and its probability under each of the settings."""
    weights, level, replies = wild_weights(seed), {(): np.ones(len(SETTINGS))}, {}
    for length in range(LONGEST):
        logits = torch.tensor(np.array([weights(tokens) for tokens in level])).log().float()
        p = np.stack([warp(logits, decoding).numpy() for decoding in SETTINGS], -1)
        before, level = level, {}
        for (row, tokens), token in product(enumerate(before), range(len(TOKENS))):
            mass = before[tokens] * p[row, token]
            if token and length < LONGEST - 1:
                level[*tokens, token] = mass
            else:
                text = "".join(TOKENS[each] for each in (*tokens, token, 0))
                replies[text] = replies.get(text, 0) + mass
    return replies


@cache
def brute_force(seed, options):
    joint = np.zeros((len(SETTINGS), len(options)))
    for text, mass in every_reply(seed).items():
        if any(map(text.lower().__contains__, options)) and mass.any():
            index = by_definition(text, options)
            joint[:, index or 0] += mass * (index is not None)
    return joint


@pytest.mark.parametrize("seed", range(3))
def test_what_is_skipped_moves_no_option_by_a_ten_thousandth(vocabulary, seed, monkeypatch):
    truth, model = brute_force(seed, tuple(OPTIONS)), Scripted(vocabulary, wild_weights(seed))
    together = lmchoice.sweep(model, "Q:", OPTIONS, decodings=SETTINGS)
    model.read = 0
    alone = lmchoice.pick(model, "Q:", OPTIONS, reply="direct")
    for d, expected in zip([alone, *together], [truth[0], *truth], strict=True):
        np.testing.assert_allclose(d.joint, expected, rtol=1e-4, atol=0)
    assert truth[0].all()

    read, model.read = model.read, 0
    monkeypatch.setattr("lmchoice.answers.pruning.TOLERANCE", 1e-200)
    np.testing.assert_allclose(
        lmchoice.pick(model, "Q:", OPTIONS, reply="direct").joint, truth[0], rtol=1e-5
    )
    assert read < 0.8 * model.read


@settings(max_examples=12)
@given(
    st.sets(st.sampled_from(OPTIONS), min_size=1, max_size=4), st.sampled_from([1, 5, 30, 10**4])
)
def test_a_search_bounds_the_same_event_wherever_it_stops(vocabulary, options, max_nodes):
    options, model = tuple(sorted(options)), Scripted(vocabulary, wild_weights(0))
    limits = {"tolerance": 1e-12, "max_nodes": max_nodes}
    found = lmchoice.sweep(model, "Q:", options, decodings=SETTINGS, **limits)
    for d, truth in zip(found, brute_force(0, options), strict=True):
        assert (d.joint <= truth * 1.0001).all()
        assert (truth <= d.ceiling * 1.0001 + 1e-15).all()
        assert max_nodes < 10**4 or np.allclose(d.joint, truth, rtol=1e-4, atol=1e-11)


def natural_joint(oracle, prompt, option, decoding):
    """One uncached pass for every way to write the option, and nothing skipped."""
    texts = oracle.texts
    ending = re.compile(
        r'([\r\n.,:;!?)\]}"—…”。]|\*\*|</| +[\r\n(!?;—%s])[^A-Za-z0-9]*\Z'
        % ("" if option.isdigit() else ":–-")
    )
    closing = np.array([bool(ending.match(text)) for text in texts])
    closing[oracle.ends] = True
    marks = [token for token, text in enumerate(texts) if text in (".", ",", ":")]
    no_digit = np.array([not text[:1].isdigit() for text in texts])

    def after(tokens):
        sequences = [prompt + tokens[:n] for n in range(len(tokens) + 1)]
        p = warp(oracle.logits(prompt, tokens), decoding, sequences).numpy()
        return p[range(len(tokens)), tokens].prod() * p[-1, : len(texts)]

    total = 0
    wrappers = ["**", '"', "(", "[", "[[", "**(", *([] if option.isdigit() else ["'", "“"])]
    for lead, form in product(["", " ", *wrappers], {option, option.title(), option.upper()}):
        p, counted = after(tokens := oracle.cut(lead + form)), closing.copy()
        if lead[-1:] in ("*", "'"):
            counted |= [text[:1] == lead[-1] and not re.search(r"[^\W_]", text) for text in texts]
        if option.isdigit() and lead.strip("* "):
            counted &= [not text.startswith((".", ",", ":")) for text in texts]
        elif option.isdigit():
            counted[marks] = False
            total += sum(after((*tokens, mark))[no_digit].sum() for mark in marks)
        total += p[counted].sum()
    return total


@pytest.mark.parametrize(
    ("text", "options"),
    [("Is ice cold? Say yes or no.", ["yes", "no"]), ("Pick 2, 7 or 27.", ["2", "7", "27"])],
)
@pytest.mark.slow
def test_a_real_model_agrees_with_plain_passes_over_every_spelling(smol, text, options):
    oracle = Oracle(SMOL, ["<|im_end|>"])
    oracle.texts = oracle.tokenizer.batch_decode([[i] for i in range(len(oracle.tokenizer))])
    decodings = [Decoding(), Decoding(repetition_penalty=1.2), Decoding(0.7, top_p=0.95)]
    for d in lmchoice.sweep(smol, text, options, decodings=decodings):
        expected = [natural_joint(oracle, oracle.prompt(text), o, d.decoding) for o in options]
        np.testing.assert_allclose(d.joint, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Is the moon a star? Answer yes or no.", ["yes", "no"]),
        ("Which is a fruit?\nA. Brick\nB. Pear\nC. Glass\nAnswer with the letter.", list("ABC")),
        ("Pick a number from 1 to 5. Reply with just the number.", range(1, 6)),
    ],
)
@pytest.mark.slow
def test_real_replies_open_as_the_exact_result_says(smol, text, options):
    exact, strict = (
        lmchoice.pick(smol, text, options, stop=s, reply="direct")
        for s in (None, ["end", "newline"])
    )
    opened = lmchoice.pick(smol, text, options, samples=800, max_tokens=5).sample.opening_counts
    assert exact.valid_mass > 0.15
    assert agreement(exact.joint, opened, 800, 0).p_value > 0.01
    assert agreement(strict.joint, opened, 800, 0).p_value < 0.001


WITHOUT_WINDOW = {"mistral": {"sliding_window": 200}, "gemma3_text": {"sliding_window": 200}}


@pytest.mark.parametrize("kind", [*tiny.TREE, "lfm2", "mamba", "bloom"])
@pytest.mark.slow
def test_rounds_give_what_plain_passes_do(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(block_attention, "_WORTH_A_TRUNK", 6)
    model = lmchoice.load(tiny.save(tmp_path, kind, **WITHOUT_WINDOW.get(kind, {})))
    asked = "Pick {options} by the red river", ["7", "cat", "17"]
    found = [lmchoice.pick(model, *asked, orders=3, reply="direct").audit.joint]
    model.budget = Budget(tokens=40, rows=30, cache_bytes=2**14)
    found.append(lmchoice.pick(model, *asked, orders=3, reply="direct").audit.joint)
    model.tree_logits, model.budget = plain_pass, Budget(4096, 4096, 2**20)
    for joint in found:
        np.testing.assert_allclose(
            joint,
            lmchoice.pick(model, *asked, orders=3, reply="direct").audit.joint,
            rtol=1e-3,
            atol=0,
        )


def test_the_usual_architectures_attend_in_blocks(smol, tmp_path):
    suits = block_attention.has_onednn()
    assert smol.attends_in_blocks == suits
    assert not lmchoice.load(tiny.save(tmp_path / "capped", "gemma2")).attends_in_blocks
    for kind in "qwen3", "olmo2", "gpt2":
        assert (
            lmchoice.load(tiny.save(tmp_path / kind, kind), device="cpu").attends_in_blocks == suits
        )
