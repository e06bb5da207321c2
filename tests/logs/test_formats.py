"""Nested logs, known layouts, finish reasons, and what is said of unread replies."""

import json
import shlex

import pandas as pd
import pytest

import lmchoice
from lmchoice import InputError


def completion(*texts, reason="stop", refusal=None, model="m1"):
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": text, "refusal": refusal},
            "finish_reason": reason,
        }
        for index, text in enumerate(texts)
    ]
    return {"model": model, "choices": choices}


def batch_line(body, status=200):
    return {"custom_id": "r", "response": {"status_code": status, "body": body}, "error": None}


BATCH = [
    {"custom_id": "r", "response": None, "error": {"code": "batch_expired"}},
    batch_line(completion("4")),
    batch_line(completion("2", model="m2")),
    batch_line(completion("4", reason="length")),
    batch_line(completion(None, refusal="Not that.")),
    batch_line(completion(None)),
    batch_line({"error": {"message": "2 many requests"}}, 429),
]


@pytest.fixture
def save(tmp_path):
    def write(records):
        (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
        return path

    return write


@pytest.fixture
def tally(cli):
    def run(path, flags=""):
        done = cli("tally", path, "--range", 0, 4, "--json", *shlex.split(flags))
        assert done.status == 0, done.err
        return json.loads(done.out)

    return run


def outcome(document):
    [result] = document["results"]
    return [result[name] for name in ("counts", "refused", "empty", "truncated", "failed")]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--column response.body.choices.0.message.content",
        "--column response.body.choices[-1].message.content",
    ],
)
def test_batch_output_counts_every_request(save, tally, flags):
    document = tally(save(BATCH), flags)
    assert outcome(document) == [[0, 0, 1, 0, 1], 1, 1, 3, 2]
    assert "Requests that failed count as cut short: 2" in " ".join(document["notes"])


def test_every_choice_and_every_endpoint_of_a_batch(save, tally):
    def response(part, **more):
        reasoning = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "0"}]}
        return {"output": [reasoning, {"type": "message", "content": [part]}]} | more

    three = {"type": "output_text", "text": "3"}
    bodies = [
        completion("1", "1", "2"),
        {"choices": [{"index": 0, "text": "4", "finish_reason": "stop"}]},
        response(three, status="completed"),
        response(three, status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
        response({"type": "refusal", "refusal": "No."}, status="completed"),
    ]
    assert outcome(tally(save(map(batch_line, bodies)))) == [[0, 2, 1, 1, 1], 1, 0, 1, 0]


def test_groups_by_a_path(save, tally):
    results = tally(save(BATCH), "--by response.body.model")["results"]
    sizes = [(result["group"]["response.body.model"], result["samples"]) for result in results]
    assert sizes == [("", 2), ("m1", 4), ("m2", 1)]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_inspect_log(tmp_path, tally, indent):
    def sample(content, reason="stop", **more):
        choice = {"message": {"role": "assistant", "content": content}, "stop_reason": reason}
        return {"id": 0, "metadata": {"set": "a"}, "output": {"choices": [choice]}} | more

    samples = [
        sample("1"),
        sample([{"type": "reasoning", "reasoning": "0"}, {"type": "text", "text": "2"}]),
        sample("3", error={"message": "the scorer failed"}),
        sample("4", "max_tokens"),
        sample("", "content_filter"),
        sample("", output={"choices": [], "completion": ""}, error={"message": "timed out"}),
    ]
    log = {"version": 2, "status": "cancelled", "eval": {"model": "m1"}, "samples": samples}
    (path := tmp_path / "log.json").write_text(json.dumps(log, indent=indent))
    document = tally(path, "--by eval.model --by metadata.set")
    assert outcome(document) == [[0, 1, 1, 1, 0], 1, 0, 2, 1]
    assert document["results"][0]["group"] == {"eval.model": "m1", "metadata.set": "a"}
    assert "'cancelled'" in document["notes"][0]


@pytest.mark.parametrize("form", ["frame", "jsonl", "parquet", "json in csv", "python in csv"])
def test_a_structure_is_reached_by_a_path_and_never_read_as_text(tmp_path, form):
    frame = pd.DataFrame({"raw": [completion("3"), completion("1", reason="length")]})
    log = frame if form == "frame" else tmp_path / "log"
    {
        "frame": lambda: None,
        "jsonl": lambda: frame.to_json(log, orient="records", lines=True),
        "parquet": lambda: frame.to_parquet(log),
        "json in csv": lambda: frame.map(json.dumps).to_csv(log, index=False),
        "python in csv": lambda: frame.to_csv(log, index=False),
    }[form]()
    [counted] = lmchoice.tally(log, "raw.choices.0.message.content", range(4))
    assert (counted.sample.counts.tolist(), counted.sample.unread) == ([0, 0, 0, 1], 1)
    for wrong in "raw", "raw.choices", "raw.choices.1.message.content", None:
        with pytest.raises(InputError, match=r"lead to text: raw\.choices\.0\.message\.content"):
            lmchoice.tally(log, wrong, range(4))


def test_a_column_with_a_dot_and_a_reply_in_json_are_plain(save, tally):
    log = save([{"a.b": '{"role": "judge", "score": 3, "n": 1}', "a": {"b": "2"}}])
    assert outcome(tally(log, "--column a.b --extract json:score"))[0] == [0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("reasons", "valid", "note"),
    [
        (["STOP", "FinishReason.MAX_TOKENS", "model_length"], 1, None),
        (["end_turn", "gave_up", "gave_up"], 1, "2 with 'gave_up'"),
        (["stop", "abort", "error"], 1, "1 with 'abort' and 1 with 'error'"),
        (["stop", None, ""], 1, "no finish reason count as cut short, as others have one: 2"),
        (["length", None, ""], 2, None),
        ([None, None, None], 3, None),
    ],
)
def test_only_a_known_reason_means_finished(reasons, valid, note):
    log = pd.DataFrame({"said": "1", "why": reasons})
    [counted] = lmchoice.tally(log, "said", range(20), finish_column="why")
    assert (counted.sample.counts[1], counted.sample.misses["truncated"]) == (valid, 3 - valid)
    assert [note in text for text in counted.distribution.prompt.notes] == ([True] if note else [])


def test_a_column_of_finish_reasons_is_used_unasked():
    log = pd.DataFrame({"said": "1", "Finish Reason": ["stop", "length"]})
    assert lmchoice.tally(log, "said", range(20))[0].sample.unread == 1
    assert lmchoice.tally(log, "said", range(20), finish_column="")[0].sample.unread == 0
    other = pd.DataFrame({"said": "1", "stop_reason": ["side effects"]})
    assert lmchoice.tally(other, "said", range(20))[0].sample.unread == 0


def test_empty_replies_in_one_column_are_counted(tmp_path, tally):
    frame = pd.DataFrame({"said": ["1", None, "", "2", None]})
    assert lmchoice.tally(frame, "said", range(3))[0].sample.misses["empty"] == 3
    frame.to_csv(tmp_path / "log.csv", index=False)
    assert outcome(tally(tmp_path / "log.csv", "--column said"))[:3] == [[0, 1, 1, 0, 0], 0, 3]
    (tmp_path / "log.csv").write_text("said\n1\n\n\n2\n\n")
    assert "not counted (2 of them)" in tally(tmp_path / "log.csv", "--column said")["notes"][0]


def test_half_an_emoji_reaches_the_report(save, tally, tmp_path):
    log = save([{"said": "hm \ud83e", "who": "\ud83e"}, {"said": "2", "who": "\ud83e"}])
    [result] = tally(log, f"--column said --by who --out {tmp_path / 'run'}")["results"]
    assert (result["samples"], result["group"]) == (2, {"who": "\ufffd"})
    assert "hm \ufffd" in (tmp_path / "run/report.html").read_text()


def test_aliases_and_a_pattern_are_kept_in_the_folder(save, cli, tmp_path):
    log = save({"said": text} for text in ["no => oui", "no => yes", "yes => no", "yes"])
    flags = "--column said --option yes --option no --alias yes=oui --extract '=> (\\w+)'"
    assert cli("tally", log, *shlex.split(flags), "--out", tmp_path / "run").status == 0
    (table := tmp_path / "run/tables/distributions.csv").unlink()
    lmchoice.rebuild_report(tmp_path / "run")
    assert pd.read_csv(table)["count"].tolist() == [2, 1]
    with pytest.raises(InputError, match="regular expression"):
        lmchoice.tally(tmp_path / "not read", "said", ["yes"], extract="(")


def test_unread_replies_are_everywhere_and_decide_nothing(save, cli, tmp_path):
    said = {"mute": ["1"] * 9 + ["Pass."] * 91, "fair": ["1", "2", "3"] * 10 + [""] * 10}
    log = save({"who": who, "said": text} for who in said for text in said[who])
    asked = "tally", log, "--column", "said", "--range", 1, 3
    printed = cli(*asked, "--by", "who", "--out", tmp_path / "run").out
    assert all(text in printed for text in ("mute has no verdict", "'Pass.'", "16.7%"))
    assert "points" in cli(*asked).out
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert [group["mode"] for group in summary["groups"]] == [None, "1"]
    findings = " ".join(summary["findings"])
    for text in "16.7 percentage points, in fair", "rests on mute", "'Pass.' (91", "noise is fair":
        assert text in findings
    for name in "groups", "distributions", "heuristics":
        table = pd.read_csv(tmp_path / f"run/tables/{name}.csv").query("group == 'fair'")
        assert (set(table["empty"]), set(table.unread_shift.round(6))) == ({10}, {0.166667})
    assert set(pd.read_csv(tmp_path / "run/tables/heuristics.csv").group) == {"fair"}


def test_a_report_in_which_nothing_was_answered(tmp_path):
    lmchoice.tally(pd.DataFrame({"said": ["Pass."]}), "said", range(3), out=tmp_path)
    assert "No finding rests on this log" in (page := (tmp_path / "report.html").read_text())
    assert "Pass." in page
    assert "median TV" not in page


def test_a_log_that_the_report_would_replace_is_refused(tmp_path, cli):
    lmchoice.tally(pd.DataFrame({"said": ["1"]}), "said", range(3), out=tmp_path)
    before = (log := tmp_path / "tables/replies.csv").read_bytes()
    done = cli("tally", log, "--column", "count", "--range", 5, 9, "--out", tmp_path)
    assert (done.status, "overwrite the input" in done.err, log.read_bytes()) == (2, True, before)
