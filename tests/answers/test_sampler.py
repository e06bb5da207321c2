import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import warp

from lmchoice import STANDARD_SWEEP, Decoding, InputError
from lmchoice.answers.sampler import Logits

decodings = st.builds(
    Decoding,
    temperature=st.sampled_from([0, 0.05, 0.3, 1.0, 1.7, 50]),
    top_p=st.none() | st.sampled_from([0.013, 0.51, 0.903, 0.9971, 1.0]),
    top_k=st.none() | st.sampled_from([1, 2, 40, 256, 257, 10**6]),
    min_p=st.none() | st.sampled_from([0.0, 0.001, 0.21, 1.0]),
    stack=st.sampled_from(["transformers", "vllm", "llama.cpp"]),
)


def probabilities(values, decoding, others=()):
    logits = Logits(values, [*others, decoding])
    rows, tokens = torch.arange(len(values))[:, None], torch.arange(values.shape[1])
    return logits.probabilities(rows, tokens)[..., -1]


def by_hand(p, **setting):
    return probabilities(torch.tensor([p]).log(), Decoding(**setting))[0].tolist()


@given(decodings, st.sampled_from([5, 255, 256, 257, 3000]), st.integers(0, 999), st.booleans())
def test_any_setting_matches_the_warpers(decoding, width, seed, in_sweep):
    values = torch.randn(3, width, generator=torch.Generator().manual_seed(seed)) * 3 - 40
    values[:, 1] = -math.inf
    found = probabilities(values, decoding, STANDARD_SWEEP[:6] if in_sweep else ())
    torch.testing.assert_close(found, warp(values, decoding), rtol=1e-4, atol=1e-300)


@given(decodings.filter(lambda d: d.stack != "llama.cpp"), st.integers(0, 999))
def test_bfloat16_logits_full_of_ties_match_the_warpers(decoding, seed):
    values = (torch.randn(3, 2000, generator=torch.Generator().manual_seed(seed)) + 20).bfloat16()
    found, expected = probabilities(values, decoding), warp(values, decoding)
    # Which of the tied tokens a warper keeps is up to its sort; how many is not.
    ranked = values.sort(descending=True, stable=True).indices
    torch.testing.assert_close(
        found.gather(1, ranked), expected.sort(descending=True).values, rtol=1e-4, atol=1e-300
    )


@settings(max_examples=15)
@given(st.lists(decodings, min_size=2, max_size=40), st.integers(0, 999))
def test_settings_taken_together_are_as_each_alone(listed, seed):
    values = (torch.randn(1, 60_000, generator=torch.Generator().manual_seed(seed)) * 3).bfloat16()
    rows, tokens = torch.arange(9), values[0].topk(300).indices
    alone = [Logits(values, [d]).probabilities(rows[:1], tokens) for d in listed]
    together = Logits(values.expand(9, -1), listed)
    found = together.probabilities(rows[:, None], tokens)
    torch.testing.assert_close(found[-1], torch.cat(alone, dim=1), rtol=1e-5, atol=0)
    torch.testing.assert_close(together.mass(rows, tokens), found.sum(1))


@given(st.integers(0, 999), st.sampled_from([0.05, 0.95]))
def test_the_mass_in_and_outside_a_large_set_is_the_sum_over_its_tokens(seed, share):
    random = torch.Generator().manual_seed(seed)
    values = (torch.randn(3, 6000, generator=random) * 4).round(decimals=seed % 3)  # with ties
    logits, rows, every = Logits(values, STANDARD_SWEEP), torch.arange(3), torch.arange(6000)
    inside = torch.rand(6000, generator=random) < share
    p = logits.probabilities(rows[:, None], every)
    for found, expected in (logits.mass, p[:, inside]), (logits.mass_outside, p[:, ~inside]):
        torch.testing.assert_close(found(rows, every[inside]), expected.sum(1), rtol=2e-5, atol=0)


def test_the_stack_decides_whether_top_p_sees_the_temperature():
    p = [0.5, 0.3, 0.15, 0.05]
    assert by_hand(p, temperature=0.5, top_p=0.9) == pytest.approx([25 / 34, 9 / 34, 0, 0])
    assert by_hand(p, temperature=0.5, top_p=0.9, stack="llama.cpp") == pytest.approx(
        [100 / 145, 36 / 145, 9 / 145, 0]
    )


def test_vllm_applies_min_p_before_top_p():
    p = [0.5, 0.3, 0.1, 0.1]
    assert by_hand(p, top_p=0.6, min_p=0.5) == pytest.approx([5 / 8, 3 / 8, 0, 0])
    assert by_hand(p, top_p=0.6, min_p=0.5, stack="vllm") == [1, 0, 0, 0]


def test_ties_at_the_kth_value_are_kept_except_by_llama_cpp():
    p = [0.2, 0.4, 0.2, 0.2]
    assert by_hand(p, top_k=2) == pytest.approx(p)
    assert by_hand(p, top_k=2, stack="vllm") == pytest.approx(p)
    assert by_hand(p, top_k=2, stack="llama.cpp") == pytest.approx([1 / 3, 2 / 3, 0, 0])


def test_top_p_drops_the_token_whose_mass_ahead_equals_p():
    assert sum(x > 0 for x in by_hand([0.25] * 4, top_p=0.5)) == 2


@pytest.mark.parametrize(("temperature", "expected"), [(1e-300, [0, 1, 0]), (1e300, [0.5, 0.5, 0])])
def test_extreme_temperatures_reach_their_limits(temperature, expected):
    assert by_hand([0.3, 0.7, 0.0], temperature=temperature) == pytest.approx(expected)


@given(st.sampled_from([7, 3000, 5000]), st.integers(0, 999))
def test_leaders_are_the_top_tokens(width, seed):
    values = torch.randn(4, width, generator=torch.Generator().manual_seed(seed))
    values[0, -1] = 9
    assert torch.equal(Logits(values, []).leaders(5), values.topk(5).indices)


def test_the_standard_sweep_has_29_distinct_settings():
    assert len(set(STANDARD_SWEEP)) == len(STANDARD_SWEEP) == 29


@pytest.mark.parametrize(
    "setting",
    [
        {"temperature": -0.1},
        {"temperature": math.nan},
        {"temperature": math.inf},
        {"temperature": "1"},
        {"top_p": 0},
        {"top_p": 95},
        {"top_k": 0},
        {"top_k": 1.5},
        {"top_k": True},
        {"min_p": 1.1},
        {"stack": "ollama"},
    ],
)
def test_a_setting_out_of_range_is_named_with_its_value(setting):
    [(name, value)] = setting.items()
    with pytest.raises(InputError, match=f"{name.replace('_', '-')} must .* got {value!r}"):
        Decoding(**setting)
