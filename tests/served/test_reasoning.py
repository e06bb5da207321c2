"""Each service's reasoning switch, against mocks that think by default and within their cap."""

import json
import sqlite3
from contextlib import closing

import pytest
from fake_server import Fake, Parrot, Thinker, error

import lmchoice
from lmchoice import Decoding, InputError
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Cost, Request
from lmchoice.errors import ServiceError

ADAPTIVE = {"type": "adaptive", "display": "summarized"}
ALWAYS = {
    "openai": ("openai", {"efforts": ("low", "medium")}),
    "anthropic": ("anthropic", {"types": ("adaptive",)}),
    "anthropic, no card": ("anthropic", {"types": ("adaptive",), "describes": False}),
    "ollama": ("ollama", {"family": "gptoss"}),
}


def load(server, service, **options):
    url = server.url + "/v1" * (service == "openai")
    return lmchoice.load(f"{service}:m", base_url=url, **options)


def thinking(budget=1500, temperature=1, **parts):
    prompt = Prompt("Pick", think=True, **parts)
    return Request(prompt, Decoding(temperature), 20, think_budget=budget)


def reply_to(model, request):
    model.preview(request)
    [[(_, reply)]] = model.replies([request])
    return reply


def cap_of(body):
    names = "max_tokens", "max_completion_tokens", "num_predict"
    [cap] = (value for name, value in (body | body.get("options", {})).items() if name in names)
    return cap


def switches(on):
    return {"chat_template_kwargs": {"enable_thinking": on, "thinking": on}}


@pytest.mark.parametrize(
    ("service", "quirks", "sent"),
    [
        ("openai", {}, {"reasoning_effort": "none"}),
        ("openai", {"owner": "deepseek"}, {"thinking": {"type": "disabled"}, "max_tokens": 1024}),
        ("openai", {"owner": "llamacpp"}, switches(False)),
        ("anthropic", {"types": ("disabled", "adaptive")}, {"thinking": {"type": "disabled"}}),
        (
            "anthropic",
            {"types": ("between_tools", "adaptive")},
            {"thinking": {"type": "between_tools"}},
        ),
        ("ollama", {}, {"think": False}),
        ("vllm", {"owner": "vllm"}, switches(False)),
    ],
)
def test_thinking_is_off_by_default_and_the_temperature_is_sent(service, quirks, sent):
    with Fake(Thinker(tokens=5000), **quirks) as server:
        d = lmchoice.pick(load(server, service), "Pick", [3, 7], samples=3, temperature=0.5)
    assert (d.sample.counts.tolist(), len(server.seen)) == ([0, 3], 3)
    for body in (each.body for each in server.seen):
        assert body.items() >= sent.items()
        assert (body.get("options", body)["temperature"], cap_of(body)) == (0.5, 1024)
    assert not any("think" in note for note in d.prompt.notes)


@pytest.mark.parametrize(
    ("service", "quirks", "field"),
    [
        ("openai", {"efforts": ()}, "reasoning_effort"),
        ("anthropic", {"types": (), "describes": False}, "thinking"),
    ],
)
def test_a_model_with_no_switch_refuses_it_once_and_outside_the_cap(service, quirks, field):
    with Fake(Thinker(), **quirks) as server:
        model = load(server, service, max_requests=5)
        d = lmchoice.pick(model, "Pick", [3, 7], samples=5, temperature=0.5)
    assert d.sample.counts.tolist() == [0, 5]
    assert [field in each.body for each in server.seen] == [True] + [False] * 5
    assert not any("think" in note for note in d.prompt.notes)


@pytest.mark.parametrize(
    ("message", "param", "then"),
    [
        ("Unsupported parameter: 'reasoning_effort'.", None, None),
        ("reasoning_effort: extra inputs are not permitted; got 'none'", None, None),
        ("This model has no 'none'; it has 'minimal' and 'low'.", "reasoning_effort", "minimal"),
        ("Reasoning is mandatory here.", None, "minimal"),
    ],
)
def test_a_refusal_of_the_value_is_told_from_one_of_the_field(message, param, then):
    refusal = 400, {"error": {"message": message, "param": param}}
    efforts = ("minimal",) if then else ()
    with Fake(fault=lambda number, _: number == 0 and refusal, efforts=efforts) as server:
        lmchoice.pick(load(server, "openai"), "Pick", [1], samples=1)
    assert [each.body.get("reasoning_effort") for each in server.seen] == ["none", then]


def test_a_refusal_with_another_cause_does_not_drop_the_switch():
    def fault(number, body):
        return number < 2 and error(400, message="Too long for a thinking model")

    with Fake(Thinker(), fault, types=("disabled", "adaptive")) as server:
        model = load(server, "anthropic")
        with pytest.raises(ServiceError, match="Too long"):
            lmchoice.pick(model, "Pick", [7], samples=1)
        lmchoice.pick(model, "Pick", [7], samples=1)
    assert server.seen[-1].body["thinking"] == {"type": "disabled"}


@pytest.mark.parametrize(
    ("service", "quirks", "sent"),
    [
        ("openai", {}, {"reasoning_effort": "medium"}),
        ("openai", {"owner": "deepseek"}, {"thinking": {"type": "enabled"}}),
        ("openai", {"owner": "llamacpp"}, switches(True)),
        ("anthropic", {}, {"thinking": {"type": "enabled", "budget_tokens": 1500}}),
        ("anthropic", {"types": ("adaptive",)}, {"thinking": ADAPTIVE}),
        ("anthropic", {"types": ("adaptive",), "describes": False}, {"thinking": ADAPTIVE}),
        ("ollama", {}, {"think": True}),
        ("ollama", {"family": "gptoss"}, {"think": "medium"}),
        ("vllm", {"owner": "vllm"}, switches(True) | {"thinking_token_budget": 1500}),
        ("vllm", {"owner": "vllm", "budgets": False}, switches(True)),
    ],
)
def test_think_turns_it_on_within_the_budget_and_keeps_the_trace(service, quirks, sent):
    with Fake(Thinker(), **quirks) as server:
        model = load(server, service)
        whole = reply_to(model, thinking())
        server.brain = Thinker(tokens=5000)
        cut = reply_to(model, thinking())
    body = server.seen[-1].body
    assert (body.items() >= sent.items(), cap_of(body)) == (True, 1520)
    trace = "Maybe 3." if quirks or service != "openai" else ""
    assert (whole.text, whole.thought, whole.thought_cut, whole.note) == ("7", trace, False, "")
    assert (cut.text, cut.finish, cut.thought_cut) == ("", "length", True)
    assert Cost.of([thinking()]).max_output_tokens == 1520


@pytest.mark.parametrize("service", ["openai", "anthropic"])
def test_thinking_that_runs_into_the_room_for_the_reply_has_met_its_budget(service):
    with Fake(Thinker(tokens=1510)) as server:
        reply = reply_to(load(server, service), thinking())
    assert (reply.text, reply.thought_cut) == ("7", True)


@pytest.mark.parametrize(
    ("written", "finish", "text", "thought"),
    [
        ("<think>\nMaybe 3.\n</think>\n\n7", "stop", "7", "Maybe 3."),
        ("Maybe 3.</think>7", "stop", "7", "Maybe 3."),
        ("<think>Maybe 3.", "length", "", "Maybe 3."),
        ("3. Or is it", "length", "", "3. Or is it"),
        ("Hm.</think>7. That is", "length", "7. That is", "Hm."),
        (
            "<|channel|>analysis<|message|>3?<|end|><|start|>assistant<|channel|>final<|message|>7",
            "stop",
            "7",
            "3?",
        ),
    ],
)
def test_a_trace_in_the_text_is_taken_out_of_it(written, finish, text, thought):
    with Fake(Parrot(written, finish=finish), owner="vllm") as server:
        reply = reply_to(load(server, "vllm"), thinking())
    assert (reply.text, reply.thought, reply.thought_cut) == (text, thought, not text)


def test_a_model_that_does_not_do_as_it_is_told_gets_a_note():
    with Fake(Parrot("7"), owner="other") as server:
        model = load(server, "openai")
        assert "some replies show none" in reply_to(model, thinking()).note
        server.brain = Parrot("<think>3?</think>7")
        d = lmchoice.pick(model, "Pick", [3, 7], samples=2, temperature=0.5)
    assert d.sample.counts.tolist() == [0, 2]
    assert "not asked to. Some servers ignore temperature" in d.prompt.notes[-1]


@pytest.mark.parametrize(
    ("service", "quirks", "asked", "message"),
    [
        ("openai", {}, thinking(temperature=0.5), "cannot honour T=0.5"),
        ("openai", {"owner": "deepseek"}, thinking(temperature=0), "cannot honour greedy"),
        ("anthropic", {}, thinking(temperature=0.5), "only at temperature 1"),
        ("anthropic", {}, thinking(prefill="A"), "no prefill while it thinks"),
        ("anthropic", {}, thinking(500), "at least 1,024"),
        ("anthropic", {"types": ("disabled",)}, thinking(), "cannot be made to think"),
        ("vllm", {"owner": "vllm"}, thinking(prefill="A"), "no prefill while it thinks"),
        ("ollama", {}, thinking(raw=True), "no raw prompt while it thinks"),
        (
            "openai",
            {"owner": "deepseek"},
            Request(Prompt("Pick"), Decoding(top_p=0.5), 20),
            "cannot honour top-p",
        ),
    ],
)
def test_what_thinking_would_undo_is_refused_before_any_request(service, quirks, asked, message):
    with Fake(**quirks) as server, pytest.raises(InputError, match=message):
        load(server, service).preview(asked)
    assert not server.seen


def test_a_model_that_has_no_thinking_is_not_asked_without_it():
    with Fake(efforts=()) as server, pytest.raises(InputError, match=r"to think.*Unrecognized"):
        reply_to(load(server, "openai"), thinking())
    assert len(server.seen) == 1


@pytest.mark.parametrize(("service", "quirks"), ALWAYS.values(), ids=ALWAYS)
def test_one_that_cannot_stop_gets_the_least_effort_and_room_for_it(service, quirks):
    with Fake(Thinker(tokens=1500), **quirks) as server:
        model = load(server, service)
        cost = lmchoice.pick(model, "Pick", [3, 7], dry_run=True)
        assert not server.seen
        d = lmchoice.pick(model, "Pick", [3, 7])
        body = server.seen[-1].body
        lmchoice.pick(model, "Pick", [3, 7], samples=1, max_tokens=1600)
    assert (d.sample.counts.tolist(), cost.max_output_tokens) == ([0, 100], 100 * 3072)
    field = {"openai": "reasoning_effort", "anthropic": "effort", "ollama": "think"}[service]
    assert body.get("output_config", body)[field] == "low"
    assert (cap_of(body), cap_of(server.seen[-1].body)) == (3072, 1600)
    assert "cannot stop thinking, so it got the least effort and 2,048" in d.prompt.notes[-1]


@pytest.mark.parametrize("service", ["anthropic", "ollama"])
def test_a_dry_run_counts_no_thinking_for_a_model_that_is_known_to_stop(service):
    with Fake() as server:
        cost = lmchoice.pick(load(server, service), "Pick", [7], samples=2, dry_run=True)
    assert cost.max_output_tokens == 2 * 1024


def survey(tmp_path, server, service, **changes):
    study = {"kind": "survey", "prompt": "Pick", "options": [3, 7], "samples": 4} | changes
    (tmp_path / "s.yaml").write_text(json.dumps(study | {"models": f"{service}:m"}))
    url = server.url + "/v1" * (service == "openai")
    return "run", tmp_path / "s.yaml", "--out", tmp_path / "run", "--base-url", url, "--json"


@pytest.mark.parametrize("case", list(ALWAYS)[:3])
def test_a_temperature_study_of_one_that_cannot_stop_is_refused(case):
    service, quirks = ALWAYS[case]
    settings = [Decoding(), Decoding(0.5)]
    with Fake(Thinker(), **quirks) as server, pytest.raises(InputError, match="cannot stop think"):
        lmchoice.sweep(load(server, service), "Pick", [7], decodings=settings, samples=50)
    # Where only a refusal tells, the replies at temperature 1 must not be bought first.
    assert [each.body["temperature"] for each in server.seen] == [0.5] * len(server.seen)
    assert len(server.seen) <= 2


def test_replies_keep_their_places_when_a_later_request_goes_first():
    with Fake(Parrot("{}")) as server:
        settings = [Decoding(), Decoding(0.5)]
        found = lmchoice.sweep(load(server, "openai"), "?", [0, 1], decodings=settings, samples=1)
    assert [d.sample.counts.tolist() for d in found] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(("service", "quirks"), ALWAYS.values(), ids=ALWAYS)
def test_an_empty_cut_first_reply_stops_the_job(cli, tmp_path, service, quirks):
    with Fake(Thinker(), **quirks) as server:
        stopped = cli(*survey(tmp_path, server, service, max_tokens=30))
        caps = [cap_of(each.body) for each in server.seen]
        assert caps == [30] * (1 if quirks.get("describes", service != "openai") else 3)
        summary = json.loads(cli(*survey(tmp_path, server, service)).out)
    assert stopped.status == 2
    assert "3 requests were not sent. Raise --max-tokens" in stopped.err
    assert any("cannot stop thinking" in caution for caution in summary["cautions"])


def test_the_stop_names_the_budget_of_a_model_that_was_asked_to_think():
    with Fake(Thinker(tokens=5000)) as server, pytest.raises(ServiceError, match="think_budget="):
        list(load(server, "openai").replies([thinking()] * 9))
    assert len(server.seen) == 1


def test_the_empty_reply_is_kept_so_that_the_same_command_goes_on(cli, tmp_path):
    rarely_empty = Parrot("", "7", "", "7", finish=lambda number: ("length", "stop")[number % 2])
    with Fake(rarely_empty) as server:
        command = survey(tmp_path, server, "openai")
        assert (cli(*command).status, len(server.seen)) == (2, 1)
        assert (cli(*command).status, len(server.seen)) == (0, 4)


def test_a_later_part_of_a_job_is_not_stopped():
    with Fake(Parrot("7")) as server:
        model = load(server, "openai")
        lmchoice.pick(model, "Pick", [7], samples=2)
        server.brain = Parrot("", finish="length")
        assert lmchoice.pick(model, "Again", [7], samples=2).sample.misses["truncated"] == 2


def forget_notes(folder):
    with closing(sqlite3.connect(folder / "records.sqlite")) as database, database:
        database.execute(
            "UPDATE records SET value = json_remove(value, '$.note') WHERE key LIKE 'reply%'"
        )


def test_replies_from_before_the_switch_are_kept_and_noted(cli, tmp_path):
    with Fake(Thinker()) as server:
        assert "did not turn off" not in cli(*survey(tmp_path, server, "openai")).out
        forget_notes(tmp_path / "run")
        assert "did not turn off" in cli(*survey(tmp_path, server, "openai", samples=6)).out
    assert len(server.seen) == 6


def test_the_number_study_reports_a_model_that_cannot_stop(tmp_path):
    study = {"kind": "numbers", "models": [{"tuned": "openai:m"}], "conditions": ["chat"]}
    study |= {"wordings": [{"name": "w", "chat": "1 to {N}"}], "translations": [], "choices": []}
    study |= {"ranges": [10], "decodings": [{"temperature": 1}], "samples": 2}
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    with Fake(Thinker(), efforts=("low",)) as server:
        lmchoice.run(tmp_path / "s.yaml", tmp_path / "run", base_url=f"{server.url}/v1")
    assert "cannot stop thinking" in (tmp_path / "run/report.html").read_text()
