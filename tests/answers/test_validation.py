import json

import numpy as np
import pytest
import tiny
import torch
from asked import ask
from oracle import LINE
from transformers import AutoModelForCausalLM

import lmchoice
from lmchoice import Decoding
from lmchoice.answers.plan import plan
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.validation import agreement, count_answers

QUESTION = Question(Prompt("Pick 1 2 3"), tuple(map(str, range(1, 21))), LINE)


def test_the_test_rejects_at_its_stated_rate():
    random = np.random.default_rng(0)
    joint = random.dirichlet(np.full(31, 0.3))
    p = [
        agreement(joint[:-1], random.multinomial(200, joint)[:-1], 200, s).p_value
        for s in range(100)
    ]
    assert 3 <= sum(each < 0.1 for each in p) <= 19  # 99% of binomial draws


def test_wrong_valid_mass_or_an_impossible_reply_is_rejected():
    assert agreement(np.array([0.2, 0.2]), [300, 300], 1000, 0).p_value < 0.001
    assert agreement(np.array([1.0, 0.0]), [999, 1], 1000, 0).p_value < 0.001
    assert agreement(np.array([0.0, 0.0]), [0, 0], 1000, 0).tv is None


@pytest.fixture(scope="module")
def configured(tmp_path_factory):
    """A model that mostly writes digits and stops, and whose config asks for hidden filters."""
    folder = tmp_path_factory.mktemp("configured")
    tokenizer = tiny.byte_tokenizer()

    def edit(network):
        network.lm_head.bias[tokenizer.convert_tokens_to_ids([*"1234567890Ċ", "<|done|>"])] += 3.5

    tiny.save(folder, "phi", edit=edit)
    settings = {"do_sample": True, "top_k": 50, "repetition_penalty": 2.0, "eos_token_id": 1}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize(
    "decoding", [Decoding(), Decoding(2, 0.95, 30, 0.02), Decoding(2, 0.9, stack="llama.cpp")]
)
def test_samples_match_the_exact_result_whatever_the_checkpoint_configures(configured, decoding):
    model = lmchoice.load(configured)
    planned, [d] = plan(model, QUESTION), ask(model, QUESTION, [decoding])
    replies = model.generate(planned.prompt.tokens, decoding, 4, count=20_000, seed=1)
    assert d.valid_mass > 0.01
    assert agreement(d.joint, count_answers(planned, replies), 20_000, 0).p_value > 0.01


def test_the_hidden_settings_would_have_been_caught(configured):
    model = lmchoice.load(configured)
    planned, [d] = plan(model, QUESTION), ask(model, QUESTION, [Decoding()])
    torch.manual_seed(0)
    ids = torch.tensor([planned.prompt.tokens] * 5000)
    output = AutoModelForCausalLM.from_pretrained(configured).generate(ids, max_new_tokens=4)
    counts = count_answers(planned, output[:, ids.shape[1] :].tolist())
    assert agreement(d.joint, counts, 5000, 0).p_value < 0.001


@pytest.mark.parametrize("kind", ["gemma2", "lfm2", "mamba"])
def test_a_shared_prompt_cache_generates_what_a_lone_reply_does(tmp_path, kind):
    model = lmchoice.load(tiny.save(tmp_path, kind))
    tokens = model.render(QUESTION.prompt).tokens
    assert (
        model.generate(tokens, Decoding(0), 6, count=3)
        == model.generate(tokens, Decoding(0), 6) * 3
    )


@pytest.mark.parametrize("kind", ["qwen3", "lfm2"])
def test_long_replies_written_in_stages_are_those_written_at_once(tmp_path, kind, monkeypatch):
    model = lmchoice.load(tiny.save(tmp_path, kind))
    asked = model.render(QUESTION.prompt).tokens, Decoding(3), 100
    staged = model.generate(*asked, count=12, seed=4)
    monkeypatch.setattr("lmchoice.backends.huggingface.generation._STAGES", [100])
    assert model.generate(*asked, count=12, seed=4) == staged
    assert min(map(len, staged)) < 64 < max(map(len, staged))


def test_sampling_is_seeded_and_leaves_torchs_generator_alone(tiny_model):
    state = torch.get_rng_state()
    first, again, other = (
        tiny_model.generate((0, 9), Decoding(), 3, count=9, seed=s) for s in (1, 1, 2)
    )
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())
