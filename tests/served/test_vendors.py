"""Gemini, Mistral and OpenRouter through `openai:`, and each service's limits and refusals.

A vendor's own address is answered by a transport in this process, so nothing is connected to.
"""

import json
import time
from functools import partial
from queue import SimpleQueue
from types import SimpleNamespace

import httpx2
import openai
import pytest
from fake_server import Fake, error

import lmchoice
from lmchoice import InputError, ServiceError
from lmchoice.backends.served import dispatch

GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"
MISTRAL = "https://api.mistral.ai/v1"
OPENROUTER = "https://openrouter.ai/api/v1"


def completion(content="7", finish="stop", **more):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish}
    return 200, {"model": "m-1", "choices": [choice], **more}


@pytest.fixture
def vendor(monkeypatch):
    """Set `answer`, from a request's body to a status and a body; and `cards` for /models."""
    state = SimpleNamespace(answer=lambda body: completion(), cards=[], seen=[], headers=[])

    def handle(request):
        state.headers.append(request.headers)
        if request.method == "GET":
            return httpx2.Response(200, json={"data": state.cards})
        state.seen.append(json.loads(request.content))
        status, body = state.answer(state.seen[-1])
        return httpx2.Response(status, json=body)

    client = partial(httpx2.Client, transport=httpx2.MockTransport(handle), trust_env=False)
    monkeypatch.setattr(openai, "DefaultHttpxClient", client)
    return state


@pytest.fixture
def clock(monkeypatch):
    """Waiting between tries takes no time. Gives the seconds that it would have taken so far."""
    skipped = [0.0]

    class Queue(SimpleQueue):
        def get(self, timeout=None):
            if timeout and timeout > 0.05:
                skipped[0], timeout = skipped[0] + timeout, 0.001
            return super().get(timeout=timeout)

    monkeypatch.setattr(dispatch, "SimpleQueue", Queue)
    monkeypatch.setattr(
        dispatch, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + skipped[0])
    )
    return lambda: skipped[0]


def pick(name, url, **asked):
    model = lmchoice.load(f"openai:{name}", base_url=url)
    return lmchoice.pick(model, "Pick", [3, 7], **{"samples": 2} | asked)


def google_error(status, message, *details):
    return status, [{"error": {"code": status, "message": message, "details": details}}]


def gemini(body):
    known = {"model", "messages", "max_completion_tokens", "reasoning_effort"}
    if unknown := body.keys() - known - {"temperature", "top_p"}:
        return google_error(400, f'Invalid JSON payload received. Unknown name "{min(unknown)}"')
    if body["reasoning_effort"] in ("none", "minimal") and "3.8" in body["model"]:
        return google_error(400, "Thinking level MINIMAL is not supported for this model.")
    return completion()


def test_gemini_is_sent_only_what_it_takes_and_its_least_effort_is_found(vendor):
    vendor.answer = gemini
    d = pick("gemini-3.8-flash", GEMINI, samples=None, max_replies=2)
    assert d.sample.counts.tolist() == [0, 2]
    assert [body["reasoning_effort"] for body in vendor.seen] == ["none", "minimal", "low", "low"]
    assert not any("temperature" in body for body in vendor.seen)
    assert "settings of its own" in d.prompt.notes[0]
    assert "cannot stop thinking" in d.prompt.notes[1]


def test_a_temperature_goes_only_to_a_gemini_that_heeds_it(vendor):
    vendor.answer = gemini
    with pytest.raises(InputError, match="temperature, which the model would ignore"):
        pick("gemini-3.8-flash", GEMINI, temperature=0)
    assert not vendor.seen
    pick("gemini-2.5-flash", GEMINI, temperature=0.5)
    assert (vendor.seen[0]["temperature"], vendor.seen[0]["top_p"]) == (0.5, 1)


def test_what_gemini_filters_is_a_refusal_and_its_hidden_thinking_is_noted(vendor):
    vendor.answer = lambda _: (200, {"choices": [{"finish_reason": "content_filter: SAFETY"}]})
    assert pick("gemini-2.5-flash", GEMINI).sample.misses["refused"] == 2
    usage = {"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 90}
    vendor.answer = lambda _: completion(usage=usage)
    assert "not asked to" in pick("gemini-2.5-flash", GEMINI).prompt.notes[-1]


def quota(period):
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    message = "You exceeded your current quota, please check your plan and billing details."
    return google_error(429, message, {"violations": [violation]}, {"retryDelay": "37s"})


def test_geminis_limit_for_a_minute_is_waited_out_and_that_for_a_day_is_not(vendor, clock):
    vendor.answer = lambda _: quota("Minute") if len(vendor.seen) == 1 else completion()
    assert pick("gemini-2.5-flash", GEMINI).sample.size == 2
    assert (len(vendor.seen), clock()) == (3, pytest.approx(37, abs=1))
    vendor.answer = lambda _: quota("Day")
    with pytest.raises(ServiceError, match=r"used up.*check your plan"):
        pick("gemini-2.5-flash", GEMINI)
    assert len(vendor.seen) == 4


def test_a_limit_of_a_whole_minute_with_no_retry_after_is_waited_out(vendor, clock):
    vendor.answer = lambda _: completion() if clock() > 61 else (429, {"message": "Slow down"})
    assert pick("m", MISTRAL).sample.size == 2
    vendor.answer = lambda _: (429, {"message": "Slow down"})
    with pytest.raises(ServiceError, match=r"Slow down \(11 tries\)"):
        pick("m", MISTRAL)


def invalid_field(name):
    detail = [{"loc": ["body", name], "msg": "Extra inputs are not permitted"}]
    return 422, {"object": "error", "message": {"detail": detail}}


@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        (google_error(400, "API key not valid: sk-test-4f9a"), r"API key not valid: \[key\]$"),
        (invalid_field("seed"), "body.seed: Extra inputs"),
        ((200, {"error": {"code": 403, "message": "Flagged"}}), r"\(403\).*Flagged"),
    ],
)
def test_an_error_in_any_shape_is_shown(vendor, refusal, said):
    vendor.answer = lambda _: refusal
    with pytest.raises(ServiceError, match=said):
        pick("m", GEMINI)
    assert len(vendor.seen) == 1


def mistral(body):
    if "max_completion_tokens" in body:
        return invalid_field("max_completion_tokens")
    if body["temperature"] == 0 and body["top_p"] != 1:
        return 400, {"message": "top_p must be 1 when using greedy sampling."}
    if "reasoning_effort" in body and body["model"] == "plain":
        return 400, {"message": "reasoning_effort is not enabled for this model", "param": None}
    if body.get("reasoning_effort", "none") == "none":
        return completion()
    trace = {"type": "thinking", "thinking": [{"type": "text", "text": "It is 3."}]}
    return completion([trace, {"type": "text", "text": "7"}])


def test_mistral_is_sent_its_own_cap_and_its_trace_is_kept_apart(vendor):
    vendor.answer = mistral
    assert pick("plain", MISTRAL, temperature=0, top_p=0.5).sample.counts.tolist() == [0, 2]
    assert vendor.seen[-1]["max_tokens"] == 1024
    d = pick("thinker", MISTRAL, think=True)
    assert (d.sample.replies, d.sample.traces[0].thought) == ([("7", 2, 1)], "It is 3.")


def test_openrouter_must_honour_what_is_sent_and_names_the_provider(vendor):
    def answer(body):
        if "logprobs" in body:  # one provider has them, and another the rest
            message = "No endpoints found that can handle the requested parameters."
            return 404, {"error": {"code": 404, "message": message}}
        return completion(provider="AB"[len(vendor.seen) % 2])

    taken = ["max_tokens", "temperature", "top_logprobs"]
    vendor.answer, vendor.cards = answer, [{"id": "lab/m", "supported_parameters": taken}]
    with pytest.raises(InputError, match="cannot honour top-p"):
        pick("lab/m:free", OPENROUTER, top_p=0.5)
    with pytest.raises(InputError, match="cannot be made to think"):
        pick("lab/m", OPENROUTER, think=True)
    d = pick("lab/m", OPENROUTER, samples=None, max_replies=2)
    own = {"model", "messages", "plugins", "provider"}
    assert vendor.seen[-1].keys() - own == {"temperature", "max_tokens"}
    assert all(body["provider"] == {"require_parameters": True} for body in vendor.seen)
    assert "More than one model answered: m-1 via A, m-1 via B." in d.prompt.notes
    vendor.cards[0]["supported_parameters"] = [*taken, "reasoning"]
    pick("lab/m", OPENROUTER)
    assert vendor.seen[-1]["reasoning"] == {"effort": "none"}


def test_a_vendors_key_goes_to_its_own_host_and_no_other_key_does(
    vendor, keys, monkeypatch, tmp_path
):
    monkeypatch.setenv("MISTRAL_API_KEY", "key-of-mistral")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {keys}")
    urls = [MISTRAL, GEMINI, "http://api.mistral.ai/v1", "https://api.mistral.ai.example/v1"]
    for url in urls:
        vendor.headers.clear()
        study = {"kind": "survey", "prompt": "Pick", "options": [3, 7], "samples": 1}
        study["models"] = [{"name": "openai:m", "base_url": url}]
        (tmp_path / "s.yaml").write_text(json.dumps(study))
        lmchoice.run(tmp_path / "s.yaml", tmp_path / "run")
        sent = {headers.get("authorization") for headers in vendor.headers}
        assert sent == {"Bearer key-of-mistral" if url == MISTRAL else None}
        assert not any("x-gateway" in headers for headers in vendor.headers)
    assert not any(b"key-of" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_sglang_is_told_to_turn_off_the_checkpoints_filters():
    with Fake(owner="sglang") as server:
        d = pick("m", f"{server.url}/v1")
    off = {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "top_p": 1, "temperature": 1}
    assert server.seen[0].body.items() >= off.items()
    assert not d.prompt.notes


def test_claude_gets_top_p_without_a_temperature_that_does_nothing():
    def fault(number, body):
        return {"temperature", "top_p"} <= body.keys() and error(400, message="Use only one")

    with Fake(fault=fault) as server:
        ask = partial(lmchoice.pick, lmchoice.load("anthropic:m", base_url=server.url), samples=1)
        ask("Pick", [1], top_p=0.9)
        ask("Pick", [1], top_p=1, temperature=0.5)
        with pytest.raises(ServiceError, match="Use only one"):
            ask("Pick", [1], top_p=0.9, temperature=0.5)
    assert (server.seen[0].body["top_p"], server.seen[1].body["temperature"]) == (0.9, 0.5)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://0.0.0.0:11434"),
        ("[::1]/ollama", "http://[::1]:11434/ollama"),
        ("box:8000", "http://box:8000"),
        ("https://box", "https://box"),
    ],
)
def test_ollama_host_with_no_port_means_ollamas_own(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert lmchoice.load("ollama:m").source.endpoint == url


def test_a_key_of_openais_own_goes_to_no_other_vendor(vendor, monkeypatch):
    monkeypatch.delenv("MISTRAL_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-proj-made-up")
    with pytest.raises(InputError, match="set MISTRAL_API_KEY"):
        pick("m", MISTRAL)
    assert vendor.headers == []
