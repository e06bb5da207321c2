"""Tiny reasoning models on servers whose prompts lmchoice renders, and on a real Ollama."""

import pytest
import thinkers
import tiny
from fake_server import Brain, Fake
from gguf_file import write_gguf

import lmchoice
from lmchoice import Decoding, InputError
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import DEFAULT_THINK_BUDGET, Request

MODELS = {
    "harmony": thinkers.harmony,
    "switched": lambda folder: thinkers.tagged(folder, thinkers.SWITCHED),
    "always open": lambda folder: thinkers.tagged(folder, thinkers.ALWAYS),
    "opens its own": lambda folder: thinkers.tagged(folder, tiny.CHAT),
}


def think(model, budget, max_tokens=5):
    request = Request(Prompt("Pick", think=True), Decoding(), max_tokens, think_budget=budget)
    notes = model.preview(request).notes
    [[(_, reply)]] = model.replies([request])
    return reply, notes


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_skips_the_thinking_or_keeps_it_apart(start_llama_server, tmp_path, name):
    file = write_gguf(MODELS[name](tmp_path), tmp_path / "m.gguf")
    with start_llama_server(model=file) as url:
        model = lmchoice.load("llamacpp:m", base_url=url)
        for samples in None, 2:
            d = lmchoice.pick(model, "Pick", [3, 7], samples=samples)
            assert d.joint.tolist() == pytest.approx([0, 1], abs=1e-4)
        assert d.sample.replies == [("7", 2, 1)]
        whole, notes = think(model, DEFAULT_THINK_BUDGET)
        assert (whole.text, whole.thought, whole.thought_cut) == ("7", "3", False)
        assert "no room for the whole budget" in notes[-1]
        if name != "harmony":  # whose tiny trace has no header
            cut, _ = think(model, 1, max_tokens=1)
            assert (cut.text, cut.thought, cut.thought_cut) == ("", "3", True)
        with pytest.raises(InputError, match="no prefill while it thinks"):
            model.preview(Request(Prompt("Pick", prefill="A", think=True), Decoding(), 5))


@pytest.mark.parametrize("name", ["harmony", "always open"])
def test_vllm_is_sent_tokens_where_its_own_template_would_think(tmp_path, name):
    brain = Brain(MODELS[name](tmp_path))
    brain.oracle.ends = [brain.oracle.tokenizer.eos_token_id]
    with Fake(brain, owner="vllm") as server:
        d = lmchoice.pick(lmchoice.load("vllm:m", base_url=server.url), "Pick", [3, 7], samples=2)
    assert d.sample.replies == [("7", 2, 1)]
    sent = brain.oracle.tokenizer.decode(server.seen[-1].body["prompt"])
    assert sent.endswith(thinkers.FINAL if name == "harmony" else "</think>\n\n")


def test_a_real_ollama_says_that_a_model_cannot_think(ollama_server):
    model = lmchoice.load("ollama:m", base_url=ollama_server)
    with pytest.raises(InputError, match=r"cannot be made to think.*does not support thinking"):
        think(model, 10)


class TestOllamaWithAThinker:
    @pytest.fixture
    def ollama_model(self, tmp_path):
        template = (
            "{{ range .Messages }}<|{{ .Role }}|>\n"
            "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}<|done|>\n"
            "{{ end }}<|assistant|>\n{{ if and .IsThinkSet (not .Think) }}<think></think>{{ end }}"
        )
        return write_gguf(thinkers.tagged(tmp_path / "m"), tmp_path / "m.gguf"), template

    def test_it_is_switched_off_and_on(self, ollama_server):
        model = lmchoice.load("ollama:m", base_url=ollama_server)
        d = lmchoice.pick(model, "Pick", [3, 7], samples=2)
        assert (d.sample.replies, d.prompt.notes) == ([("7", 2, 1)], ())
        whole, cut = think(model, 10)[0], think(model, 1, max_tokens=1)[0]
        assert (whole.text, whole.thought, whole.thought_cut) == ("7", "3", False)
        assert (cut.text, cut.thought, cut.thought_cut) == ("", "3", True)
