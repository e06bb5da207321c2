"""Studies and simulations on a real local Ray, against the same in one process."""

import json
import socket
from functools import partial

import jobs
import pandas as pd
import pytest
import tiny
import torch

import lmchoice
from lmchoice import InputError, ServiceError, cluster
from lmchoice.cluster import Needs, connect
from lmchoice.decisions.seu.planning import Design

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def one_thread():
    """As each worker has. How torch rounds can depend on how its threads divide a tensor."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def kill_a_worker(monkeypatch, tmp_path):
    real = cluster.Cluster.run

    def run(self, queues, needs):
        marked = {
            k: (jobs.DiesOnce(job, tmp_path / "died") for job in q) for k, q in queues.items()
        }
        return ((key, job.job, result) for key, job, result in real(self, marked, needs))

    monkeypatch.setattr(cluster.Cluster, "run", run)
    yield
    assert (tmp_path / "died").exists()


def tables(folder):
    return {path.name: path.read_bytes() for path in (folder / "tables").iterdir()}


def test_two_workers_share_the_jobs_and_a_failure_ends_only_its_queue(address, tmp_path):
    queues = {
        "a": (partial(jobs.meet, tmp_path, n) for n in range(3)),
        "b": (partial(jobs.meet, tmp_path, n) for n in range(3, 6)),
        "raises": iter([partial(int, "x")]),
        "dies": iter([jobs.die]),
    }
    with connect(address) as joined:
        results = list(joined.run(queues, Needs()))
    met = [result for key, _, result in results if key in "ab"]
    assert sorted(name for name, _ in met) == list(range(6))
    assert len({pid for _, pid in met}) >= 2
    failed = {key: str(result) for key, _, result in results if isinstance(result, ServiceError)}
    assert "ValueError" in failed["raises"]
    assert "3 Ray workers died" in failed["dies"]


def test_a_worker_that_a_job_keeps_killing_goes_on_to_the_next(address):
    queues = {"dies": iter([jobs.die, jobs.die]), "lives": iter([partial(int, "7")])}
    with connect(address) as joined:
        (_, _, failure), (_, _, result) = joined.run(queues, Needs(most=1))
    assert "3 Ray workers died" in str(failure)
    assert result == 7


def test_the_job_of_a_lost_machine_is_finished_on_another(local_ray, tmp_path):
    doomed = local_ray.add_node(num_cpus=1, memory=10**9, object_store_memory=10**8)
    queue = (partial(jobs.hang_on, doomed.node_id, tmp_path / "hung", n) for n in range(3))
    with connect(local_ray.address) as joined:
        results = joined.run({"jobs": queue}, Needs())
        first = next(results)
        local_ray.remove_node(doomed, allow_graceful=True)
        assert sorted(result for _, _, result in (first, *results)) == [0, 1, 2]
    assert (tmp_path / "hung").exists()


def test_a_machine_gets_no_more_workers_than_its_memory_holds(address):
    with connect(address) as joined:
        assert [each["num_cpus"] for each in joined._places(Needs(memory=3e9))] == [1, 1]
        assert [each["num_cpus"] for each in joined._places(Needs(memory=5e9))] == [2]


@pytest.mark.usefixtures("kill_a_worker")
def test_a_survey_gives_the_same_tables_though_a_worker_is_killed(address, tmp_path, tiny_folder):
    broken = tiny.save(tmp_path / "nan", edit=lambda net: net.lm_head.weight.fill_(float("nan")))
    models = [tiny_folder, broken, tiny.save(tmp_path / "other", "gpt2")]
    study = {"kind": "survey", "models": models, "labels": "letters", "orders": "all"}
    study |= {"rows": [{"n": n} for n in range(12)], "prompt": "{n}? {options}", "range": [1, 4]}
    (tmp_path / "s.yaml").write_text(json.dumps(study | {"exclude": 0, "reply": "direct"}))
    alone = lmchoice.run(tmp_path / "s.yaml", tmp_path / "alone", device="cpu")
    spread = lmchoice.run(tmp_path / "s.yaml", tmp_path / "spread", ray=address)
    assert tables(spread.path) == tables(alone.path)
    assert list(spread.failures) == [broken]
    assert spread.failures == alone.failures


def test_the_number_study_gives_the_same_tables_with_its_generations(
    address, cli, tmp_path, tiny_folder
):
    study = {"kind": "numbers", "models": [{"tuned": tiny_folder}], "conditions": ["prefill"]}
    study |= {"ranges": [5, 20], "translations": [], "choices": [], "validation": {"samples": 300}}
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    for name, flags in ("alone", ["--device", "cpu"]), ("spread", ["--ray", address]):
        assert cli("run", tmp_path / "s.yaml", "--out", tmp_path / name, *flags).status == 0
    assert tables(tmp_path / "spread") == tables(tmp_path / "alone")


def test_what_cannot_work_is_refused_at_once(address, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for changes, cause in [
            ({"ray": f"127.0.0.1:{unused.getsockname()[1]}"}, "no Ray cluster answers"),
            ({"ray": "local"}, "give HOST:PORT"),
            ({"ray": address, "device": "cuda"}, "has no GPU"),
            ({"ray": address, "free_weights": True}, "does not go with `ray=`"),
        ]:
            with pytest.raises(InputError, match=cause):
                lmchoice.run("survey", tmp_path / "out", **changes)


@pytest.mark.usefixtures("kill_a_worker")
def test_calibration_fits_are_the_same_though_a_worker_is_killed(address, tmp_path):
    asked = {"design": Design(menus=20, items=8, dimensions=2), "simulations": 3}
    lmchoice.check(**asked, out=tmp_path / "alone")
    lmchoice.check(**asked, out=tmp_path / "spread", ray=address)
    assert tables(tmp_path / "spread") == tables(tmp_path / "alone")


def test_free_replies_and_thinking_are_those_of_one_process(address, thinker_folder):
    for asked in {}, {"think": True, "think_budget": [2, 40], "max_replies": 8}:
        here, there = (
            lmchoice.pick_many(thinker_folder, ["cat", "red?"], [1, 2], ray=ray, **asked)
            for ray in (None, address)
        )
        assert "estimated" in set(there.rows.kind)
        pd.testing.assert_frame_equal(here.distributions, there.distributions, atol=1e-5)
