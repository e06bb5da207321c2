"""What llama.cpp and vLLM are asked for an exact result, and what servers add to a prompt."""

from datetime import datetime

import numpy as np
import pytest
import tiny
import torch
from fake_server import Fake
from gguf_file import write_gguf

import lmchoice
from lmchoice import Decoding, ModelError
from lmchoice.answers.question import Prompt
from lmchoice.answers.sampler import Logits
from lmchoice.backends.served.llamacpp_lists import Extent
from lmchoice.backends.served.token_server import Position

SETTINGS = [
    [Decoding()],
    [Decoding(0.3)],
    [Decoding(2), Decoding(2, top_k=300), Decoding(0)],
    [Decoding(0.7, top_p=0.9), Decoding(0.7, top_p=0.5, stack="vllm")],
    [Decoding(0.5, top_k=5), Decoding(3, top_k=40, top_p=0.9, stack="llama.cpp")],
]


def list_lengths(model, monkeypatch):
    """Grows by the length of each list that the server is asked for."""
    lengths, call = [], model.call

    def counting(url, body=None):
        lengths.extend([body["n_probs"]] if body and "n_probs" in body else [])
        return call(url, body)

    monkeypatch.setattr(model, "call", counting)
    return lengths


@pytest.mark.slow
def test_short_lists_give_what_the_whole_vocabulary_does(llama_server, monkeypatch):
    model = lmchoice.load("llamacpp:m", base_url=llama_server)
    tokens, size = model.render(Prompt("The sky is", raw=True)).tokens, model.vocabulary.size
    monkeypatch.setattr(model._lister, "_fields", {"cache_prompt": False, "id_slot": 0})
    [whole] = model._rows([Position(tokens, [])])
    needed = np.argsort(-whole)[[*range(10), *range(10, size, 100), -1]].tolist()
    views = [model.narrowed(settings) for settings in SETTINGS]
    lengths, first = list_lengths(model, monkeypatch), torch.tensor([0])
    for settings, view in zip(SETTINGS, views, strict=True):
        [short] = view._rows([Position(tokens, needed)])
        found, expected = (
            Logits(torch.from_numpy(row[None]), settings).probabilities(first, torch.tensor(needed))
            for row in (short, whole)
        )
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=0)
    assert 0 < max(lengths) <= 1024


@pytest.mark.slow
def test_a_plain_pick_on_llama_cpp_fetches_the_vocabulary_once(llama_server, smol, monkeypatch):
    model = lmchoice.load("llamacpp:m", base_url=llama_server, concurrency=1)
    lengths = list_lengths(model, monkeypatch)
    asked = {"prompt": "The sky is", "options": ["blue", "clear"], "raw": True, "stop": [".", ","]}
    planned, d = lmchoice.pick(model, **asked, dry_run=True), lmchoice.pick(model, **asked)
    np.testing.assert_allclose(d.joint, lmchoice.pick(smol, **asked).joint, rtol=0.05)
    assert lengths.count(model.vocabulary.size) == 1
    assert planned.requests / 2 <= model.meter.sent <= planned.requests


@pytest.mark.parametrize(
    "settings",
    [
        [Decoding(), Decoding(0.5)],
        [Decoding(min_p=0.1)],
        [Decoding(0.5, top_p=0.9, stack="llama.cpp")],
    ],
)
def test_some_settings_need_the_whole_vocabulary(settings):
    assert Extent.of(settings) is None


DATED = (
    '{% if date_string is not defined %}{% set date_string = "26 Jul 2024" %}{% endif %}'
    "{{ date_string }}" + tiny.CHAT.removeprefix("{{ bos_token }}")
)


@pytest.mark.slow
def test_llama_cpp_adds_neither_todays_date_nor_its_own_grammar(start_llama_server, tmp_path):
    folder = tiny.save(tmp_path, tokenizer=(t := tiny.byte_tokenizer(DATED)), vocab_size=len(t))
    file = write_gguf(folder, tmp_path / "m.gguf")
    asked = {"prompt": "Pick", "options": ["a", "b", "猫"], "stop": "#"}
    found = []
    for flags in [], ["--grammar", 'root ::= "a"']:
        with start_llama_server(*flags, model=file) as url:
            model = lmchoice.load("llamacpp:m", base_url=url, concurrency=1)
            vars(model)["_own_block"] = ""  # the server cannot parse what such weights write
            found.append(lmchoice.pick(model, **asked))
            own = model.ask_about(
                "/apply-template", {"messages": [{"role": "user", "content": "a"}]}
            )
        assert model._has_short_lists == (not flags)
    assert str(datetime.now().year) in own["prompt"]
    short, whole = found
    assert (short.prompt.text, short.prompt.notes) == (
        lmchoice.pick(folder, **asked).prompt.text,
        (),
    )
    np.testing.assert_allclose(short.joint, whole.joint, rtol=0.05)


@pytest.mark.parametrize("preamble", ["", "Today is Monday."])
def test_vllm_samples_from_the_tokens_that_it_scores(brain, preamble):
    settings = [Decoding(), Decoding(0.5)]
    with Fake(brain, owner="vllm", preamble=preamble) as server:
        model = lmchoice.load("vllm:m", base_url=server.url)
        exact, sampled = lmchoice.sweep(
            model, "Pick", [1, 2], decodings=settings, stop="end", max_replies=2
        )
    assert (exact.kind, sampled.kind) == ("exact", "sampled")
    assert tuple(server.seen[-1].body["prompt"]) == exact.prompt.tokens
    assert any("gives another prompt" in note for note in exact.prompt.notes) == bool(preamble)


def test_each_request_for_named_tokens_is_planned_and_counted(brain):
    asked = {"prompt": "Pick", "options": [1, 2], "stop": [chr(n) for n in range(58, 127)]}
    with Fake(brain, owner="vllm") as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr("lmchoice.backends.served.vllm._NAMED_AT_ONCE", 50)
        model = lmchoice.load("vllm:m", base_url=server.url)
        planned = lmchoice.pick(model, **asked, dry_run=True)
        server.seen.clear()
        lmchoice.pick(model, **asked)
        texts = {tuple(each.body["prompt"]) for each in server.seen}
        assert planned.requests == model.meter.sent == len(server.seen) > len(texts)
        capped = lmchoice.load("vllm:m", base_url=server.url, max_requests=len(texts))
        with pytest.raises(lmchoice.InputError, match=f"needs {planned.requests} requests"):
            lmchoice.pick(capped, **asked)


class TestOllamaWithASystemMessage:
    @pytest.fixture
    def ollama_model(self, tmp_path):
        tokenizer = tiny.byte_tokenizer()
        folder = tiny.save(tmp_path / "m", tokenizer=tokenizer, vocab_size=len(tokenizer))
        template = '{{ range .Messages }}{{ .Content }}{{ end }}"""\nSYSTEM """Be a\npirate.'
        return write_gguf(folder, tmp_path / "m.gguf"), template

    @pytest.mark.slow
    def test_it_is_noted_and_a_folder_is_kept_to_one_digest(self, ollama_server, tmp_path):
        def ask(**more):
            model = lmchoice.load("ollama:m", base_url=ollama_server)
            asked = {"samples": 1, "max_tokens": 2, "out": tmp_path / "run", **more}
            return model, lmchoice.pick_many(model, ["Hi"], ["a"], **asked)[0]

        model, d = ask()
        [listed] = model.client.list().models
        assert d.source.revision == f"m@{listed.digest[:12]}"
        assert "Ollama adds the system message of the Modelfile: 'Be a\\npirate.'" in d.prompt.notes
        assert not any("Modelfile" in note for note in ask(system="Be brief.")[1].prompt.notes)
        model.client.create("m", from_="m", system="Be a poet.")
        with pytest.raises(ModelError, match=f"its digest was {listed.digest[:12]}"):
            ask()
