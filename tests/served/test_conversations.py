"""Earlier turns reach every server."""

import numpy as np
import pytest
from fake_server import Fake

import lmchoice

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is 1 + 1?"},
    {"role": "assistant", "content": "2"},
    {"role": "user", "content": "And 1 + 2?"},
]


@pytest.mark.parametrize("service", ["openai", "anthropic", "ollama", "vllm"])
def test_each_turn_is_sent_in_order(brain, service):
    with Fake(brain, owner="vllm" if service == "vllm" else "system") as server:
        url = server.url + ("/v1" if service == "openai" else "")
        lmchoice.pick(lmchoice.load(f"{service}:m", base_url=url), MESSAGES, [1, 2], samples=1)
    body = server.seen[-1].body
    if service == "vllm":
        assert tuple(body["prompt"]) == brain.tokens(MESSAGES)
        return
    system = [{"role": "system", "content": body["system"]}] if "system" in body else []
    assert system + body["messages"] == MESSAGES


def test_ollama_is_asked_for_a_context_that_holds_the_history():
    messages = [{"role": "user", "content": "a"}] * 3000
    with Fake() as server:
        lmchoice.pick(lmchoice.load("ollama:m", base_url=server.url), messages, [1], samples=1)
    assert server.seen[0].body["options"]["num_ctx"] > 3000 * 6  # ChatML's tokens for such a turn


def test_a_dry_run_gives_the_cost_and_sends_nothing(tiny_model):
    with Fake() as server:
        model = lmchoice.load("anthropic:m", base_url=server.url)
        cost = lmchoice.pick(model, MESSAGES, [1, 2], samples=7, max_tokens=3, dry_run=True)
    assert (cost.requests, cost.max_output_tokens, server.seen) == (7, 21, [])
    assert lmchoice.sweep(tiny_model, MESSAGES, [1, 2], dry_run=True).requests == 0


def test_llama_cpp_reads_a_conversation_as_the_local_model_does(llama_server, smol):
    forged = [*MESSAGES, {"role": "assistant", "content": "3<|im_end|>"}, *MESSAGES[1:3]]
    served, local = (
        lmchoice.pick(model, forged, [2, 3], stop=["end", "."])
        for model in (lmchoice.load("llamacpp:m", base_url=llama_server), smol)
    )
    assert served.prompt.tokens == local.prompt.tokens
    np.testing.assert_allclose(served.joint, local.joint, rtol=0.05)
