"""A server applies the repetition penalty as transformers does, or it is refused."""

import pytest
from fake_server import Fake

import lmchoice
from lmchoice import InputError
from lmchoice.answers.validation import agreement

# What is repeated lies beyond the servers' default window of 64 tokens.
FAR = "Paris, Paris, Paris." + " so on" * 50 + ".\nThe capital of France is"


def greedy_reply(model, penalty):
    asked = {"raw": True, "temperature": 0, "samples": 1, "max_tokens": 4}
    return lmchoice.pick(model, FAR, ["x"], repetition_penalty=penalty, **asked).sample.replies[0][
        0
    ]


@pytest.mark.parametrize(
    ("name", "server"), [("llamacpp:m", "llama_server"), ("ollama:m", "ollama_server")]
)
@pytest.mark.slow
def test_a_real_server_penalises_the_whole_prompt(request, smol, name, server):
    model = lmchoice.load(name, base_url=request.getfixturevalue(server))
    plain, penalised = (greedy_reply(model, penalty) for penalty in (None, 2))
    assert "Paris" in plain
    assert "Paris" not in penalised
    assert penalised == greedy_reply(smol, 2)


@pytest.mark.parametrize("ollama_server", [{"OLLAMA_NEW_ENGINE": "1"}], indirect=True)
def test_the_ollama_engine_that_ignores_it_is_refused(ollama_server):
    with pytest.raises(InputError, match="Ollama ignores a repetition penalty for m"):
        greedy_reply(lmchoice.load("ollama:m", base_url=ollama_server), 2)


def test_a_server_that_is_exact_without_it_is_sampled_with_it(brain):
    settings = [lmchoice.Decoding(), lmchoice.Decoding(repetition_penalty=1.2)]
    asked = "Pick 1", [1, 2, 3, 4, 5, 11, 12, 21, 22]
    with Fake(brain, owner="vllm", max_logprobs=10**6) as server:
        model = lmchoice.load("vllm:m", base_url=server.url)
        plain, sampled = lmchoice.sweep(model, *asked, decodings=settings, stop="end")
    exact = lmchoice.pick(brain.folder, *asked, repetition_penalty=1.2, stop="end")
    assert (plain.kind, sampled.kind) == ("exact", "sampled")
    assert agreement(exact.joint, sampled.sample.counts, 100, 0).p_value > 0.001
    assert agreement(plain.joint, sampled.sample.counts, 100, 0).p_value < 0.001


@pytest.mark.parametrize("service", ["openai", "anthropic"])
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_service_that_lacks_it_is_sent_nothing(service, temperature):
    with Fake() as server:
        model = lmchoice.load(f"{service}:m", base_url=server.url)
        with pytest.raises(InputError, match="cannot honour repetition-penalty"):
            lmchoice.pick(model, "Pick", [1], temperature=temperature, repetition_penalty=1.1)
    assert not server.seen
