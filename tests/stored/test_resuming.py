"""A folder of format 1, with a served and a local model, resumes with nothing bought again."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import lmchoice
from lmchoice.answers.replies import Reply


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The requests that reach the service, which is never contacted."""
    with zipfile.ZipFile(Path(__file__).with_name("resumable-1.zip")) as archive:
        archive.extractall(tmp_path)
    requests = []

    def reply(_, request, lists):
        requests.append(request)
        return Reply("B", served="m-1")

    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr("lmchoice.backends.served.openai.Model._reply", reply)
    monkeypatch.chdir(tmp_path)
    return requests


def stored(kind):
    with closing(sqlite3.connect(f"{kind}/records.sqlite")) as database:
        return dict(database.execute("SELECT key, value FROM records"))


def resume(kind, *change):
    file = Path(f"{kind}.yaml")
    file.write_text(file.read_text().replace(*change or ("", "")))
    assert lmchoice.run(file, kind, device="cpu").passed
    return pd.read_csv(f"{kind}/tables/distributions.csv")


@pytest.mark.parametrize("kind", ["survey", "numbers"])
def test_it_asks_and_computes_nothing_however_often_it_is_resumed(asked, kind):
    before = stored(kind)
    for _ in range(2):
        resume(kind)
    assert (asked, stored(kind)) == ([], before)


def test_exact_results_keep_their_event_and_replies_are_read_anew(asked):
    before, after = pd.read_csv("survey/tables/distributions.csv"), resume("survey")
    exact = before.kind == "exact"
    assert after.joint[exact].tolist() == before.joint[exact].tolist()
    # "I prefer A over B." was read as B, and "A. It is sweeter, and it keeps" as cut.
    assert before["count"][~exact].tolist() == [0, 4, 0, 4]
    assert after["count"][~exact].tolist() == [4, 2, 4, 2]


def test_the_natural_event_can_be_asked_for_and_keeps_the_replies(asked):
    before = resume("survey")
    after = resume("survey", "samples: 8", "samples: 8\nstop: null\nreply: direct")
    exact = before.kind == "exact"
    assert (after.joint[exact] > 2 * before.joint[exact]).all()
    assert not asked


def test_more_samples_buy_only_those_that_are_missing(asked):
    resume("survey", "samples: 8", "samples: 9")
    assert [request.replicate for request in asked] == [8, 8]


def test_a_longer_option_buys_no_reply_again(asked):
    study = "kind: survey\nmodels: openai:m\nprompt: Well?\nsamples: 3\noptions: [A, B{}]\n"
    for more in "", ", " + "long " * 300:
        Path("new.yaml").write_text(study.format(more))
        lmchoice.run("new.yaml", "new")
    assert len(asked) == 3
