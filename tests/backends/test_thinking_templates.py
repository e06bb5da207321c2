"""Chat templates of reasoning models, with thinking off and on."""

import pytest
import thinkers
import tiny

import lmchoice
from lmchoice import Decoding, InputError
from lmchoice.answers.question import Prompt
from lmchoice.answers.reader.thoughts import without_thoughts
from lmchoice.backends.opening import open_model

THINK = Prompt("Pick", think=True)


@pytest.fixture(scope="module")
def harmony(tmp_path_factory):
    return open_model(thinkers.harmony(tmp_path_factory.mktemp("harmony")))


@pytest.mark.parametrize("samples", [None, 3])
def test_harmony_is_scored_and_sampled_in_its_final_channel(harmony, samples):
    d = lmchoice.pick(harmony, "Pick", [3, 7], samples=samples)
    assert d.joint.tolist() == pytest.approx([0, 1], abs=1e-4)
    assert d.prompt.text.endswith(thinkers.FINAL)
    assert "final channel" in d.prompt.notes[0]
    assert harmony.render(Prompt("Pick", prefill="So")).text.endswith(f"{thinkers.FINAL}So")


def test_harmony_thinks_past_the_end_of_a_message(harmony):
    rendered = harmony.render(THINK)
    assert rendered.text.endswith("<|start|>assistant")
    assert ("Reasoning: medium" in rendered.text, rendered.notes) == (True, ())
    [tokens] = harmony.generate(rendered.tokens, Decoding(0), 30)
    text = harmony.vocabulary.decode(tokens[:-1])
    assert (text[:8], without_thoughts(text)) == ("3<|end|>", "7")


def test_the_same_token_still_ends_a_turn_in_other_formats(tmp_path):
    tokenizer = tiny.byte_tokenizer(tiny.CHAT.replace("<|done|>", "<|end|>"))
    tokenizer.add_tokens(["<|end|>"], special_tokens=True)
    model = open_model(tiny.save(tmp_path, tokenizer=tokenizer))
    assert tokenizer.convert_tokens_to_ids("<|end|>") in model.vocabulary.end_tokens


@pytest.mark.parametrize(
    ("template", "closed"),
    [
        (thinkers.SWITCHED, "\n</think>"),
        (thinkers.SWITCHED.replace("thinking", "enable_thinking"), "\n</think>"),
        (thinkers.ALWAYS, "<think>\n</think>\n\n"),
    ],
)
def test_either_name_of_the_switch_follows_think(tmp_path, template, closed):
    model = open_model(thinkers.tagged(tmp_path, template))
    assert model.render(Prompt("Pick")).text.endswith(closed)
    by_argument = Prompt("Pick", template_args={"enable_thinking": True})
    for prompt in THINK, by_argument:
        assert model.render(prompt).text.endswith("<|assistant|>\n<think>")
    with pytest.raises(InputError, match="'enable_thinking' turns off"):
        model.render(Prompt("Pick", template_args={"enable_thinking": False}, think=True))
