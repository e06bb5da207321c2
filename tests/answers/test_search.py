"""The search, against every reply that a tiny vocabulary can write."""

import re
from functools import cache
from itertools import product

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import LINE, warp
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, TokenizersBackend

import lmchoice
from lmchoice import Decoding, InputError
from lmchoice.backends.huggingface.passes import Budget, plain_pass

# In byte-level spelling: Ġ is a space, Ċ a line feed, and Ã© the two bytes of é.
NAMES = ["</s>", "a", "b", "Ġ", "Ċ", ".", "Ã", "©", "ab", "Ġa", "b.", "ĠĊ", "Ã©"]
BYTES = [name.replace("Ġ", " ").replace("Ċ", "\n").encode("latin-1") for name in ["\0", *NAMES[1:]]]
MERGES = [("a", "b"), ("Ġ", "a"), ("b", "."), ("Ġ", "Ċ"), ("Ã", "©")]
LONGEST = 4  # tokens, the last included
SETTINGS = [
    Decoding(),
    Decoding(0.8, top_p=0.95, repetition_penalty=1.7),
    Decoding(0.6, top_k=9),
    Decoding(0),
    Decoding(0, repetition_penalty=0.4),
]
STOPS = [("end", "newline"), ("end", "."), ("b.",), ("end", " "), (" \n", ".")]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    core = Tokenizer(models.BPE({name: i for i, name in enumerate(NAMES)}, MERGES))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    tokenizer = TokenizersBackend(tokenizer_object=core, eos_token="</s>")
    folder = tiny.save(tmp_path_factory.mktemp("small"), "llama", tokenizer, vocab_size=len(NAMES))
    network = AutoModelForCausalLM.from_pretrained(folder)
    replies = torch.tensor(list(product(range(len(NAMES)), repeat=LONGEST)))
    begun = replies[:: len(NAMES), :-1]
    with torch.no_grad():
        prompt = torch.tensor([2, 1]).expand(len(begun), -1)
        logits = network(torch.cat([prompt, begun], 1)).logits[:, 1:]

    @cache
    def probs(decoding):
        sequences = [[2, 1, *reply[:n]] for reply in begun.tolist() for n in range(LONGEST)]
        p = warp(logits.flatten(0, 1), decoding, sequences).view_as(logits)
        p = p.repeat_interleave(len(NAMES), 0)
        return p.gather(2, replies[..., None]).prod(1)[:, 0].numpy()

    texts = [written(reply) for reply in replies.tolist()]
    return lmchoice.load(folder), texts, probs


def written(tokens):
    """A reply's bytes, with NUL for its end."""
    return b"".join(b"".join(BYTES[token] for token in tokens).partition(b"\0")[:2])


def any_stop(stop):
    texts = {"end": b"\0", "newline": b"\n"}
    return b"(?:%s)" % b"|".join(re.escape(texts.get(rule, rule.encode())) for rule in stop)


def brute_force(small, options, stop, decoding):
    _, texts, probs = small
    patterns = [re.compile(b" ?%s *%s" % (o.encode(), any_stop(stop))) for o in options]
    return np.array([probs(decoding) @ [bool(p.match(t)) for t in texts] for p in patterns])


def brute_force_open(small, stop, decoding):
    _, texts, probs = small
    pattern, found = re.compile(b"([^\0]*?)%s" % any_stop(stop)), {}
    for text, chance in zip(texts, probs(decoding), strict=True):
        if (match := pattern.match(text.lstrip(b" "))) and match[1].strip(b" ") and chance:
            answer = match[1].strip(b" ").decode(errors="backslashreplace")
            found[answer] = found.get(answer, 0) + chance
    return found


def searched(small, options, stop, **limits):
    asked = {"decodings": SETTINGS, "stop": stop, "max_tokens": LONGEST - 1}
    return lmchoice.sweep(small[0], "ba", options, **asked, **limits)


@pytest.mark.parametrize("stop", STOPS)
def test_a_full_search_counts_every_tokenisation_and_trailing_space(small, stop):
    options = ["a", "b", "ba", "é", "aé", "aba", *["ab"] * (stop != ("b.",))]
    for d in searched(small, options, stop, tolerance=1e-12):
        expected = brute_force(small, options, stop, d.decoding)
        np.testing.assert_allclose(d.joint, expected, rtol=1e-4, atol=1e-15)
        assert d.kind == "bounded"


@pytest.mark.parametrize("stop", STOPS)
def test_a_full_open_search_finds_every_answer(small, stop):
    for d in searched(small, None, stop, tolerance=1e-12, max_nodes=5000):
        found = {option: p for option, p in zip(d.options, d.joint, strict=True) if p}
        assert found == pytest.approx(brute_force_open(small, stop, d.decoding), rel=1e-4)


@settings(max_examples=40)
@given(
    st.lists(st.text("abé", min_size=1, max_size=3), min_size=1, max_size=6, unique=True),
    st.sampled_from([STOPS[0], STOPS[1], STOPS[4]]),
    st.sampled_from([0.3, 0.03, 1e-3]),
    st.sampled_from([1, 2, 7, 500]),
)
def test_bounds_hold_wherever_the_search_stops(small, options, stop, tolerance, max_nodes):
    for d in searched(small, options, stop, tolerance=tolerance, max_nodes=max_nodes):
        truth = brute_force(small, options, stop, d.decoding)
        assert d.search.nodes <= max_nodes
        assert (d.joint <= truth * 1.0001).all()
        assert (truth <= d.ceiling * 1.0001).all()
        assert truth.sum() <= d.valid_mass_upper * 1.0001
        if d.interval:
            p, (lower, upper) = truth / truth.sum(), d.interval
            assert (lower <= p * 1.0001).all()
            assert (p <= upper * 1.0001).all()
            tv = np.abs(p - 1 / len(p)).sum() / 2
            assert d.tv_bounds[0] - 1e-5 <= tv <= d.tv_bounds[1] + 1e-5


@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.parametrize("max_nodes", [3, 20, 150])
def test_an_open_search_bounds_what_it_found_and_what_it_did_not(small, stop, max_nodes):
    for d in searched(small, None, stop, max_nodes=max_nodes):
        truth = brute_force_open(small, stop, d.decoding)
        assert sum(truth.values()) <= (d.valid_mass + d.search.unexplored) * 1.0001
        listed = np.array([truth.pop(option, 0) for option in d.options])
        assert (d.joint <= listed * 1.0001).all()
        assert (listed <= d.ceiling * 1.0001).all()
        assert max(truth.values(), default=0) <= d.search.unlisted * 1.0001
        assert d.search.unlisted <= d.search.unexplored + 1e-6


def test_a_queue_that_overflows_loses_no_mass(small, monkeypatch):
    monkeypatch.setattr("lmchoice.answers.search._WAITING", 2)
    d = searched(small, None, STOPS[0], max_nodes=60)[0]
    lost = sum(
        chance
        for text, chance in zip(small[1], small[2](d.decoding), strict=True)
        if re.match(b" *[\0\n]", text)
    )
    assert d.valid_mass + d.search.unexplored + lost == pytest.approx(1, abs=2e-3)


def test_a_looser_tolerance_reads_fewer_nodes(small):
    loose, tight = (
        lmchoice.pick(small[0], "ba", ["a", "ab", "aba"], tolerance=each) for each in (0.05, 1e-6)
    )
    assert loose.search.reached
    assert tight.search.reached
    assert loose.search.nodes < tight.search.nodes


@pytest.mark.parametrize("kind", ["llama", "gemma2", "mistral", "gpt2", "lfm2"])
@pytest.mark.parametrize("slots", [40, 10**5])
def test_remembered_keys_give_what_plain_passes_do(tmp_path, kind, slots):
    model = lmchoice.load(tiny.save(tmp_path, kind))
    model.budget = Budget(tokens=9, rows=5, cache_bytes=slots * 256)
    asked = "Pick.", ["cat", "catfish", "Answer now", "猫"]
    found = lmchoice.pick(model, *asked, tolerance=1e-12, raw=True, temperature=5, stop=LINE)
    model.tree_logits = plain_pass
    plain = lmchoice.pick(model, *asked, tolerance=1e-12, raw=True, temperature=5, stop=LINE)
    assert found.search.nodes > 20
    np.testing.assert_allclose(found.joint, plain.joint, rtol=1e-3, atol=1e-12)


def test_byte_fallback_tokens_write_their_bytes(tmp_path):
    folder = tiny.save(tmp_path / "m", "mistral", tiny.sentencepiece_tokenizer(tmp_path / "p"))
    model = lmchoice.load(folder)
    for text in "猫 é", " the cat":
        [tokens] = model.vocabulary.spell([text])
        assert b"".join(model.vocabulary.endings.pieces[token] for token in tokens) == text.encode()


def test_a_real_model_gains_only_a_little_over_two_spellings(smol):
    asked = (
        smol,
        "Q: Name a colour.\nA: Red\nQ: Name a colour.\nA:",
        ["Blue", "Red", "Green", "Purple"],
    )
    exact, bounded = (
        lmchoice.pick(*asked, raw=True, tolerance=each, stop=LINE) for each in (None, 1e-5)
    )
    assert bounded.search.reached
    assert (exact.joint <= bounded.ceiling * 1.001).all()
    assert exact.valid_mass < bounded.valid_mass < exact.valid_mass * 1.5
    found = lmchoice.pick(smol, asked[1], None, raw=True, max_nodes=100)
    assert found.joint[found.options.index(exact.mode)] == pytest.approx(
        bounded.joint.max(), rel=0.1
    )


def test_a_million_integers_take_no_more_nodes_than_allowed(tiny_model):
    d = lmchoice.pick(tiny_model, "Pick.", range(1, 1_000_001), tolerance=1e-9, max_nodes=200)
    few = lmchoice.pick(tiny_model, "Pick.", range(1, 100), reply="direct")
    assert d.search.nodes == 200
    assert not d.search.reached
    assert (few.joint <= d.ceiling[:99] * 1.001).all()


@pytest.mark.parametrize(
    ("options", "changes", "cause"),
    [
        (["a", "a ."], {"stop": "."}, "'a' and 'a .' overlap"),
        (["a "], {"stop": LINE}, "without them"),
        (["a"], {"tolerance": 1}, "tolerance must be"),
        (["a"], {"samples": 5}, "takes no samples"),
        (["a"], {"max_nodes": 0}, "most nodes"),
        (["a"], {"tolerance": None, "max_nodes": 5}, "goes with a tolerance"),
        (range(3_000_000), {}, "2,000,000"),
        (range(300_000), {"tolerance": None}, "with a tolerance"),
        (None, {"labels": "letters"}, "no options to label"),
    ],
)
def test_what_cannot_be_searched_is_refused(tiny_model, options, changes, cause):
    with pytest.raises(InputError, match=cause):
        lmchoice.pick(tiny_model, "Pick.", options, **{"tolerance": 0.1} | changes)
