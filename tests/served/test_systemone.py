"""Decision endpoints, against a mock that follows the published schema, and Laya's server."""

import json
import threading
import time

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from fake_server import SERVED, Fake
from ollama._types import SystemOneRequest, SystemOneResponse
from real_servers import free_port
from safetensors.torch import save_file
from transformers import AutoConfig

import lmchoice
from lmchoice import InputError, ServiceError


def by_place(state, question):
    """Its shares fall with an option's place in the request, whatever the state says."""
    weights = 0.5 ** np.arange(len(question["criteria"]))
    return dict(zip(question["criteria"], weights / weights.sum(), strict=True))


def load(server):
    return lmchoice.load("systemone:m", base_url=server.url)


def test_one_request_in_the_published_shape_gives_the_distribution(cli, keys):
    with Fake(by_place) as server:
        asked = "pick", "systemone:m", "Charged twice.", "--system", "Which team?", "--json"
        asked += "--option", "shipping", "--option", "billing", "--base-url", f"{server.url}/v1"
        assert json.loads(cli(*asked, "--dry-run").out)["requests"] == 1
        document = json.loads(cli(*asked).out)
        [sent] = server.seen
        SystemOneResponse.model_validate(load(server).call("/systemone", sent.body))
    [question] = SystemOneRequest.model_validate(sent.body).questions.values()
    assert (sent.body["state"], question.instructions) == ("Charged twice.", "Which team?")
    assert sent.headers["Authorization"] == f"Bearer {keys}-TYPESAFE"
    [result] = document["results"]
    assert (result["kind"], document["revision"]) == ("exact", SERVED)
    assert result["probabilities"] == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize("labels", [None, "letters"])
def test_an_order_audit_reorders_the_options_that_the_endpoint_reads(labels):
    with Fake(by_place) as server:
        d = lmchoice.pick(load(server), "{options}", ["x", "y", "z"], labels=labels, orders="all")
    assert d.probabilities.tolist() == pytest.approx([1 / 3] * 3)
    assert d.audit.preference["position"].tolist() == pytest.approx([4 / 7, 2 / 7, 1 / 7])
    for body in (each.body for each in server.seen):
        criteria = body["questions"]["answer"]["criteria"].items()
        lines = [f"{name}. {meaning}" if labels else name for name, meaning in criteria]
        assert body["state"].splitlines() == lines


def answering(probabilities, answer=(), **more):
    body = {"answers": {"answer": {"probabilities": probabilities, **dict(answer)}}, **more}
    return Fake(fault=lambda number, _: (200, body))


@pytest.mark.parametrize(
    ("more", "mass"),
    [
        ({}, 1),
        ({"diagnostics": {"answer": {"label_mass": 0.6}}}, 0.6),
        ({"answer": {"x_label_mass": 0.02}}, 0.02),
    ],
)
def test_the_mass_on_the_labels_is_the_valid_mass(more, mass):
    with answering({"a": 0.33, "b": 0.33, "c": 0.33}, **more) as server:
        d = lmchoice.pick(load(server), "?", list("abc"))
    assert d.joint.tolist() == pytest.approx([mass / 3] * 3)
    assert d.barely_answered == (mass < 0.1)


@pytest.mark.parametrize(
    "given", [None, {"a": 1}, {"a": 0.5, "b": 0.4}, {"a": 2, "b": -1}, {"a": 1, "b": 0, "c": 0}]
)
def test_what_is_no_distribution_over_the_options_is_an_error(given):
    with answering(given) as server, pytest.raises(ServiceError, match="no distribution"):
        lmchoice.pick(load(server), "?", ["a", "b"])
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"temperature": 0.5}, "cannot honour T=0.5"),
        ({"samples": 5}, "no samples"),
        ({"tolerance": 0.1}, "search"),
        ({"prefill": "A"}, "leave out `prefill=`"),
        ({"think": True}, "leave out `think=`"),
        ({"reply": "free"}, "leave out `reply=`"),
        ({"options": range(256)}, "at most 255 options"),
    ],
)
def test_what_needs_a_reply_is_refused_before_any_request(asked, message):
    with Fake(by_place) as server, pytest.raises(InputError, match=message):
        lmchoice.pick(load(server), "?", **{"options": ["a", "b"]} | asked)
    assert not server.seen


def test_a_table_is_evaluated_and_nothing_is_bought_twice(tmp_path):
    def judge(state, question):
        return {"yes": 0.9, "no": 0.1} if "good" in state else {"yes": 0.2, "no": 0.8}

    frame = pd.DataFrame({"text": ["good", "bad", "good", "so good"], "label": ["yes", "no"] * 2})
    with Fake(judge) as server:
        for _ in range(2):
            asked = {"prompt": "{text}", "truth": "label", "out": tmp_path / "run"}
            results = lmchoice.pick_many(load(server), frame, ["yes", "no"], **asked)
    assert len(server.seen) == 3
    assert results.metrics.set_index("metric").estimate["accuracy"] == 0.75
    assert results[1].source.revision == SERVED


@pytest.mark.slow
def test_a_decision_study_gives_the_choices_that_a_choice_model_is_fitted_to(tmp_path):
    def answer(number, body):
        shares = by_place(body["state"], body["questions"]["answer"])
        return 200, {"answers": {"answer": {"probabilities": shares, "x_label_mass": 0.9}}}

    study = {"kind": "decisions", "models": "systemone:m", "contexts": ["risky"], "menus": 4}
    study |= {"temperatures": [1], "sizes": [2], "words": False, "exclude": {"from_fits": 1}}
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    with Fake(fault=answer) as server:
        run = lmchoice.run(tmp_path / "s.yaml", tmp_path / "run", base_url=server.url)
    choices = pd.read_csv(run.path / "tables/distributions.csv")
    assert len(choices) >= 2 * len(server.seen) > 0
    assert choices.probability.tolist() == pytest.approx([2 / 3, 1 / 3] * (len(choices) // 2))


@pytest.mark.slow
def test_a_decision_study_with_assessments_is_refused_for_that_cause_alone(tmp_path):
    study = {"kind": "decisions", "models": "systemone:m", "temperatures": [1], "menus": 2}
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    with Fake() as server, pytest.raises(lmchoice.ModelError, match="writes no assessment"):
        lmchoice.run(tmp_path / "s.yaml", tmp_path / "run", base_url=server.url)
    assert not server.seen


@pytest.fixture
def laya_server(tmp_path, monkeypatch):
    """The address of the real server with a tiny random model, and that model in this process."""
    laya, uvicorn = pytest.importorskip("laya"), pytest.importorskip("uvicorn")
    from laya import common, serve

    tokenizer = tiny.byte_tokenizer()
    tokenizer.add_special_tokens({f"{n}_token": f"[{n}]" for n in ("cls", "sep", "mask", "pad")})
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    shape = tiny.SHAPE | {"hidden_size": 64, "vocab_size": len(tokenizer)}
    AutoConfig.for_model("bert", **shape).save_pretrained(tmp_path / "encoder")
    config = {"encoder": "tiny", "head_layers": 1, "max_len": 200, "head_max_len": 100}
    (tmp_path / "rl_agent_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    network = common.build_model(config, str(tmp_path / "encoder"))
    weights = {
        name: 0.15 * torch.randn_like(each) + (each.ndim == 1 and name.endswith("weight"))
        for name, each in network.state_dict().items()
    }
    save_file(weights, tmp_path / "model.safetensors")
    monkeypatch.setenv("LAYA_EXTRA_MODELS", json.dumps({"tiny": str(tmp_path)}))
    monkeypatch.setenv("LAYA_PRELOAD", "0")
    monkeypatch.setenv("LAYA_DEVICE", "cpu")
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(serve.create_app(), "127.0.0.1", port, log_config=None))
    (thread := threading.Thread(target=server.run)).start()
    while thread.is_alive() and not server.started:
        time.sleep(0.01)
    yield f"http://127.0.0.1:{port}", laya.Agent(str(tmp_path), device="cpu")
    server.should_exit = True
    thread.join()


@pytest.mark.slow
def test_a_real_server_gives_its_models_probabilities_in_each_order(laya_server):
    url, agent = laya_server
    model = lmchoice.load("systemone:tiny", base_url=url)
    d = lmchoice.pick(model, "{options}", ["cat", "red", "river"], system="Which?", orders="all")
    for order, joint in zip(d.audit.orders, d.audit.joint, strict=True):
        question = {"type": "choice", "instructions": "Which?", "criteria": dict.fromkeys(order)}
        own = agent.predict("\n".join(order), {"q": question})["answers"]["q"]["probabilities"]
        assert joint.tolist() == pytest.approx([own[option] for option in d.options], abs=2e-4)
    assert np.ptp(d.audit.joint, axis=0).max() > 0.002
    with pytest.raises(ServiceError, match="cut the prompt"):
        lmchoice.pick(model, "word " * 300, ["cat", "red"])


def test_openais_headers_do_not_reach_it(monkeypatch, keys):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: made-up")
    monkeypatch.setenv("OPENAI_ORG_ID", "made-up")
    with Fake(by_place) as server:
        lmchoice.pick(load(server), "Which?", ["x", "y"])
    [sent] = server.seen
    assert "made-up" not in str(dict(sent.headers))
    assert sent.headers["Authorization"] == f"Bearer {keys}-TYPESAFE"


def test_rows_with_an_infinite_divergence_leave_no_mean_of_the_rest():
    rows = pd.DataFrame({"prompt": list("abcd"), "label": list("xyyy")})
    with answering({"x": 1.0, "y": 0.0}) as server:
        found = lmchoice.pick_many(load(server), rows, ["x", "y"], truth="label", quiet=True)
    estimates = found.metrics.set_index("metric").estimate
    assert estimates["accuracy"] == 0.25
    assert "kl" not in estimates
