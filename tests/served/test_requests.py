"""The real SDKs against faults, refusals and limits."""

import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import tiny
from fake_server import SERVED, Fake, Parrot, error

import lmchoice
from lmchoice.answers.contract import Capabilities

VENDORS = ["openai", "anthropic", "ollama"]


def address(server, service="openai"):
    return server.url + "/v1" * (service == "openai")


@pytest.fixture
def pick(cli):
    def run(server, service, flags=""):
        where = "--base-url", address(server, service)
        return cli("pick", f"{service}:m", "Pick", "--range", 0, 99, *where, *shlex.split(flags))

    return run


@pytest.mark.parametrize("service", VENDORS)
def test_every_fault_is_retried_and_each_reply_counted_once(pick, service):
    faults = {2: error(500), 4: "drop", 6: "hang", 8: "garbage", 10: error(429), 12: error(529)}
    with Fake(Parrot("{}"), lambda number, body: faults.get(number)) as server:
        document = json.loads(pick(server, service, "--samples 30 --timeout 1 --json").out)
    [result] = document["results"]
    assert (result["kind"], result["samples"], document["revision"]) == ("sampled", 30, SERVED)
    assert result["counts"] == [int(n < 36 and n not in faults) for n in range(100)]


@pytest.mark.parametrize("service", VENDORS[:2])
def test_retry_after_is_obeyed_by_all_when_all_are_limited(pick, service):
    def fault(number, body):
        return error(429, Retry_After=1) if 1 <= number <= 8 else None

    with Fake(fault=fault, latency=0.05) as server:
        assert pick(server, service, "--samples 40").status == 0
    assert server.seen[9].at - server.seen[1].at >= 1


@pytest.mark.parametrize(
    ("service", "fault", "message"),
    [
        (
            "openai",
            error(401, message="Incorrect key: sk-test-4f9a1c77e2b05d36-OPENAI"),
            "check OPENAI_API_KEY",
        ),
        ("anthropic", error(401), "check ANTHROPIC_API_KEY"),
        ("openai", error(429, "insufficient_quota"), "quota or credit is used up"),
        ("anthropic", error(400, message="Your credit balance is too low"), "used up"),
        (
            "openai",
            error(400, message="Unsupported value: 'temperature' for sk-test-4f9a****"),
            "temperature",
        ),
        ("ollama", error(404, message="model not found"), "model not found"),
        ("openai", error(307, Location="/elsewhere"), "refused the request (307)"),
    ],
)
def test_what_no_retry_can_cure_stops_after_one_request(pick, service, fault, message):
    with Fake(fault=lambda number, body: fault) as server:
        done = pick(server, service, "--samples 50")
    assert (done.status, len(server.seen)) == (2, 1)
    assert message in done.err
    assert "4f9a" not in done.err


@pytest.mark.parametrize(
    ("service", "flags", "message"),
    [
        ("openai", "--top-k 5", "cannot honour top-k"),
        ("openai", "--sweep", "cannot honour top-k"),
        ("openai", "--prefill A", "cannot honour prefill"),
        ("openai", "--raw", "cannot honour raw"),
        ("openai", "--temperature 0.5 --top-p 0.5 --stack llama.cpp", "llama.cpp order"),
        ("anthropic", "--temperature 1.5", "temperatures up to 1"),
        ("anthropic", "--min-p 0.1", "cannot honour min-p"),
        ("ollama", "--template-arg a=1", "cannot honour template-args"),
        ("vllm", "--min-p 0.1 --top-p 0.5", "use the vllm stack"),
        ("openai", "--precision float16", "the server's"),
        ("openai", "--samples 0", "samples must"),
        ("openai", "--samples 30 --max-requests 29", "needs 30 requests"),
        ("openai", "--samples 10001", "--max-requests"),
        ("openai", "--base-url http://me:secret@127.0.0.1/v1", "no password"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_request(pick, service, flags, message):
    with Fake() as server:
        done = pick(server, service, flags)
    assert (done.status, server.seen) == (2, [])
    assert message in done.err


@pytest.mark.parametrize(
    ("service", "brain", "counted"),
    [
        ("openai", Parrot("No.", finish="refusal"), "refused"),
        ("anthropic", Parrot("", finish="refusal"), "refused"),
        ("anthropic", Parrot(""), "empty"),
        *((service, Parrot("7", finish="length"), "truncated") for service in VENDORS),
        *((service, Parrot("7", finish="newly_coined"), "truncated") for service in VENDORS),
        *((service, Parrot("7", finish=None), "truncated") for service in VENDORS[:2]),
        ("openai", Parrot("7", finish="model_length"), "truncated"),
        ("openai", Parrot("7", finish="SAFETY"), "refused"),
        ("ollama", Parrot("7 or 8"), "unparsed"),
    ],
)
def test_misses_are_counted_apart_with_their_text(pick, service, brain, counted):
    with Fake(brain) as server:
        [result] = json.loads(pick(server, service, "--samples 5 --json").out)["results"]
        assert f"5 replies: 0 valid, 5 {counted}" in pick(server, service, "--samples 5").out
    assert (result[counted], result["valid_mass"], result["tv"]) == (5, 0, None)
    assert result["replies"] == [{"text": brain.texts[0], "count": 5, "option": None}]


@pytest.mark.parametrize(
    ("service", "reason"),
    [("openai", "error"), ("openai", "abort"), ("anthropic", "server_timeout"), ("ollama", "")],
)
def test_a_reply_that_ends_in_an_error_is_asked_for_again(pick, service, reason):
    with Fake(Parrot("{}", finish=lambda number: reason if number in (1, 4) else "stop")) as server:
        [result] = json.loads(pick(server, service, "--samples 6 --json").out)["results"]
    assert result["counts"] == [int(n < 8 and n not in (1, 4)) for n in range(100)]


def test_a_reply_that_ends_in_an_error_is_never_stored(cli, tmp_path):
    study = write_study(tmp_path / "s.yaml", {"tuned": "openai:m"}, ranges=[100], samples=3)
    with Fake(Parrot("7", finish="abort")) as server:
        command = "run", study, "--out", tmp_path / "run", "--base-url", address(server)
        failed = cli(*command)
        assert (failed.status, "the reason 'abort'" in failed.err) == (2, True)
        server.brain = Parrot("73")
        assert cli(*command).status == 0
    [row] = pd.read_csv(tmp_path / "run/tables/rows.csv").itertuples()
    assert (row.mode, row.valid_mass) == (73, 1)


def test_replies_bought_before_a_failure_are_kept(pick, cli):
    with Fake(
        Parrot("7"), lambda number, body: number >= 20 and error(429, "insufficient_quota")
    ) as server:
        done = pick(server, "openai", "--samples 50")
    file = Path(re.search(r"are in (\S+),", done.err)[1])
    tallied = json.loads(cli("tally", file, "--column", "reply", "--option", 7, "--json").out)
    file.unlink()
    assert tallied["results"][0]["counts"] == [20]


def test_a_dry_run_counts_what_the_real_one_sends(pick, brain):
    for service, server in ("openai", Fake()), ("vllm", Fake(brain, owner="vllm")):
        with server:
            planned = json.loads(pick(server, service, "--stop end --dry-run --json").out)
            before = len(server.seen)
            pick(server, service, "--stop end")
        assert before == (2 if service == "vllm" else 0)  # vLLM is asked what it can list
        assert planned["requests"] == len(server.seen) - 2 * before
        assert planned["input_tokens"] > planned["requests"]


def test_embeddings_come_back_in_order():
    for service in "openai", "ollama":
        with Fake() as server:
            model = lmchoice.load(f"{service}:m", base_url=address(server, service))
            [[(_, vectors)]] = model.embeddings([["a", "aaa"]])
        assert [vector[0] for vector in vectors] == [1.5, 3.5]


def write_study(path, line, **changes):
    study = {
        "kind": "numbers",
        "models": [line],
        "conditions": ["chat"],
        "ranges": [10, 1000],
        "decodings": [{"temperature": 1}],
        "wordings": [{"name": "w", "chat": "1 to {N}"}],
        "translations": [],
        "choices": [],
        "samples": 30,
    }
    path.write_text(json.dumps(study | changes))
    return path


def test_a_study_stops_at_its_cap_and_never_buys_a_reply_twice(cli, tmp_path, keys):
    out, study = tmp_path / "run", write_study(tmp_path / "s.yaml", {"tuned": "openai:m"})
    with Fake(Parrot("7", "**7**", "3")) as server:
        command = "run", study, "--out", out, "--base-url", address(server)
        assert "openai:m: 60 requests" in cli(*command, "--dry-run").out
        assert not out.exists()
        capped = cli(*command, "--max-requests", 45)
        assert (capped.status, len(server.seen), "cap of 45" in capped.err) == (3, 45, True)
        assert "openai:m: 15 requests" in cli(*command, "--dry-run").out
        assert (cli(*command).status, cli(*command).status, len(server.seen)) == (0, 0, 60)
        write_study(study, {"tuned": "openai:m"}, samples=33)
        summary = json.loads(cli(*command, "--json").out)
    assert len(server.seen) == 66
    rows = pd.read_csv(out / "tables/rows.csv")
    assert (
        rows[["kind", "samples", "mode", "valid_mass"]].to_numpy().tolist()
        == [["sampled", 33, 7, 1]] * 2
    )
    assert "Sampling noise alone" in summary["cautions"][-1]
    assert summary["models"][0]["revision"] == SERVED
    assert server.seen[0].headers["Authorization"] == f"Bearer {keys}-OPENAI"
    assert not any(keys.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())


@pytest.mark.parametrize("service", [*VENDORS, "vllm"])
def test_no_key_goes_to_a_host_that_only_a_study_file_names(tmp_path, keys, monkeypatch, service):
    for name in "OPENAI", "ANTHROPIC":
        monkeypatch.setenv(f"{name}_CUSTOM_HEADERS", f"X-Gateway: {keys}")
    with Fake(owner="vllm") as server:
        line = {"tuned": f"{service}:m", "base_url": address(server, service)}
        study = write_study(tmp_path / "s.yaml", line, samples=1, ranges=[10])
        assert lmchoice.run(study, tmp_path / "a").failures == {}
        lmchoice.run(study, tmp_path / "b", base_url=line["base_url"])
    unasked, asked = (str(each.headers) for each in server.seen)
    assert keys not in unasked
    assert f"{keys}-{service.upper()}" in asked


@pytest.mark.slow
def test_after_kill_9_only_the_requests_in_flight_are_repeated(tmp_path):
    study = write_study(tmp_path / "s.yaml", {"tuned": "openai:m"}, ranges=[1000], samples=300)
    with Fake(Parrot("{}"), latency=0.03) as server:
        command = [sys.executable, "-m", "lmchoice", "run", study, "--out", tmp_path / "run"]
        command += ["--base-url", address(server), "--concurrency", "6"]
        with subprocess.Popen(command) as process:
            while len(server.seen) < 100 and process.poll() is None:
                time.sleep(0.002)
            process.kill()
        assert len(server.seen) < 300
        subprocess.run(command, check=True)
    assert 300 <= len(server.seen) <= 306
    [row] = pd.read_csv(tmp_path / "run/tables/rows.csv").itertuples()
    assert (row.samples, row.support + row.unparsed) == (300, 300)


def test_sampling_noise_is_not_reported_as_a_heuristic(tmp_path):
    study = write_study(tmp_path / "s.yaml", {"tuned": "openai:m"}, ranges=[100], samples=20)
    with Fake(Parrot("1", *(str(4 * n + 3) for n in range(19)))) as server:
        summary = lmchoice.run(study, tmp_path / "run", base_url=address(server)).summary
    found = {each["measure"]: each for each in summary["heuristics"]}
    assert (found["endpoints"]["median"], found["endpoints"]["leaning"]) == (
        pytest.approx(2.5),
        "not clear",
    )
    assert found["odd"]["leaning"] == "favoured"


@pytest.mark.slow
def test_a_study_on_llama_cpp_is_exact_and_validated(llama_server, tmp_path, open_report):
    wording = {"name": "w", "chat": "Pick 1 to {N}.", "prefill": "Number:"}
    settings = {"conditions": ["prefill"], "ranges": [3], "validation": {"samples": 100}}
    study = write_study(
        tmp_path / "s.yaml", {"tuned": "llamacpp:m"}, wordings=[wording], **settings
    )
    run = lmchoice.run(study, tmp_path / "run", base_url=llama_server)
    assert run.summary["validation"][0]["verdict"] == "agrees"
    assert "exact · valid mass" in open_report(run.path).locator(".explorer").inner_text()


def test_orders_on_a_server_are_sampled_and_counted_before_they_are_sent(cli):
    with Fake(Parrot("B.")) as server:
        asked = "pick", "openai:m", "{options}", "--base-url", address(server), "--json"
        flags = "--range", 1, 3, "--labels", "letters", "--orders", "all", "--samples", 2
        planned = json.loads(cli(*asked, *flags, "--dry-run").out)["requests"]
        [result] = json.loads(cli(*asked, *flags).out)["results"]
        assert planned == len(server.seen) == 2 * (6 + 4)
        assert (result["kind"], result["counts"]) == ("sampled", [4, 4, 4])
        assert result["audit"]["preference"]["label"]["shares"] == [0, 1, 0]
        assert "needs a local model" in cli(*asked, "--open").err
        assert len(server.seen) == planned


def test_a_survey_that_meets_the_cap_resumes_and_reports_no_part_of_it(cli, tmp_path):
    study = {"kind": "survey", "rows": [{"prompt": "a"}, {"prompt": "b"}], "range": [1, 9]}
    (tmp_path / "s.yaml").write_text(json.dumps(study | {"samples": 5, "models": "openai:m"}))
    with Fake(Parrot("7")) as server:
        asked = "run", tmp_path / "s.yaml", "--out", tmp_path / "o", "--base-url", address(server)
        assert cli(*asked, "--max-requests", 7, "--concurrency", 1).status == 2
        assert not (tmp_path / "o" / "report.html").exists()
        summary = json.loads(cli(*asked, "--json").out)
        assert len(server.seen) == 10
    assert (summary["groups"][0]["score"], summary["sources"][0]["revision"]) == (7, SERVED)


def test_base_url_is_checked_over_all_of_a_decision_studys_models(cli, tmp_path):
    study = tmp_path / "s.yaml"
    study.write_text(
        json.dumps({"kind": "decisions", "embedding": "openai:e", "assessment_tokens": 5})
    )
    folder = tiny.save(tmp_path / "long", max_position_embeddings=4096)
    with Fake() as server:
        asked = "run", study, "--out", tmp_path / "o", "--base-url", address(server), "--dry-run"
        assert "openai:e" in cli(*asked, "--model", folder).out
        assert "one kind of served model" in cli(*asked, "--model", "llamacpp:m").err
        assert not server.seen


def test_capabilities_are_known_before_any_request(tiny_model):
    with Fake() as server:
        served = lmchoice.load("anthropic:m", base_url=server.url).capabilities
    taken = frozenset({"temperature", "top_p", "top_k", "prefill"})
    assert (served, server.seen) == (Capabilities(True, False, taken, 1.0), [])
    local = tiny_model.capabilities
    assert (local.served, local.can_search) == (False, True)
    assert local.supported_params >= taken | {"min_p", "raw", "template_args"}
