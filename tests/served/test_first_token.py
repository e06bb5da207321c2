"""Bounds from one request, where first tokens tell the options apart."""

import json
import math
from contextlib import suppress

import pytest
from fake_server import SERVED, Fake

import lmchoice
from lmchoice import Decoding
from lmchoice.answers import first_token
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.replies import Reply, Step
from lmchoice.answers.validation import agreement


def reply_with(*lists, text=None):
    """It took the first token of each list."""
    listed = [tuple((token, math.log(p)) for token, p in each.items()) for each in lists]
    steps = tuple(Step(each[0], each) for each in listed)
    return Reply(text or "".join(step.taken[0] for step in steps), steps=steps)


@pytest.mark.parametrize(
    ("options", "lists", "lower", "open_mass"),
    [
        (["yes", "no"], [{"Yes": 0.6, " no": 0.29, "No.": 0.1}], [0.6, 0.39], [0.01, 0.01]),
        (["yes", "no"], [{"Yes": 0.97, "Maybe": 0.02, "**": 0.01}], [0.97, 0], [0.01, 0.01]),
        (["A", "B"], [{"**": 0.9, "A": 0.1}, {"B": 0.75, "A": 0.25}], [0.325, 0.675], [0, 0]),
        (["Good", "Neutral"], [{"Good": 0.5, "Neut": 0.48, "N": 0.02}], [0.5, 0.48], [0, 0.02]),
        (["1", "10"], [{"10": 0.7, "1": 0.3}], [0.3, 0.7], [0, 0]),
        (["1", "10", "2"], [{"2": 0.97, "1": 0.03}], [0, 0, 0.97], [0.03, 0.03, 0]),
        (["No", "Not sure"], [{"No": 0.98, "Not": 0.02}], [0.98, 0], [0, 0.02]),
    ],
)  # fmt: skip
def test_listed_mass_counts_for_the_one_option_that_it_begins(options, lists, lower, open_mass):
    question, reply = Question(Prompt("?"), tuple(options)), reply_with(*lists)
    least, most = first_token.bounds_from(question, reply)
    assert least.tolist() == pytest.approx(lower)
    assert (most - least).tolist() == pytest.approx(open_mass)
    assert first_token.settles(question, reply)


@pytest.mark.parametrize(
    "reply",
    [
        Reply("A"),
        reply_with({"A": 0.6, "B": 0.3, "Both": 0.1}),
        reply_with({"A": 0.6, "B": 0.3}),
        reply_with({"Hm": 0.01, "A": 0.99}, text="Hm. A"),
        reply_with({"A": 0.6, "B": 0.4}, {".": 0.5, " careful": 0.5}),
        reply_with({"A": 0.6, "B": 0.4}, text="A is tempting, but the answer is B."),
        reply_with({"A": 0.9, "B": 0.4}),
        Reply("A", steps=(Step(("A", -9999.0), (("A", -9999.0), ("B", -9999.0))),)),
    ],
)
def test_a_reply_that_leaves_doubt_settles_nothing(reply):
    assert not first_token.settles(Question(Prompt("?"), ("A", "B")), reply)


class Judge(Fake):
    """Says A or B at once, and prefers the first line; but reasons first if it is told "hard"."""

    def __init__(self):
        super().__init__(fault=self.answer)

    def answer(self, number, body):
        text = body["messages"][-1]["content"]
        shares = {"Well": 0.9, "A": 0.1} if "hard" in text else {"A": 0.7, "B": 0.29}
        top = [{"token": token, "logprob": math.log(p)} for token, p in shares.items()]
        choice = {
            "message": {"content": "Well, the answer is B." if "hard" in text else "A"},
            "finish_reason": "stop",
        }
        if "logprobs" in body:
            choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
        return 200, {"model": SERVED, "choices": [choice]}

    def model(self, **options):
        return lmchoice.load("openai:m", base_url=f"{self.url}/v1", **options)


def test_the_command_sends_one_request_and_says_what_the_bounds_cover(cli):
    with Judge() as server:
        asked = "pick", "openai:m", "Which?", "--option", "A", "--option", "B"
        asked += "--base-url", f"{server.url}/v1", "--max-requests", 1
        assert "at most 100 requests (1 if first tokens" in cli(*asked, "--dry-run").out
        shown, [result] = cli(*asked), json.loads(cli(*asked, "--json").out)["results"]
    assert len(server.seen) == 2
    assert (result["kind"], result["by_first_token"]) == ("bounded", True)
    assert [*result["joint"], *result["joint_upper"]] == pytest.approx([0.7, 0.29, 0.71, 0.3])
    assert "the option that the first token begins" in shown.out
    assert "They do not cover what follows" in " ".join(shown.err.split())


@pytest.mark.parametrize(
    "asked",
    [{"samples": 3}, {"max_replies": 3}, {"reply": "free"}, {"stop": "end"}, {"temperature": 0.5}],
)
def test_it_is_not_used_where_something_else_is_asked_for(asked):
    with Judge() as server:
        cost = lmchoice.pick(server.model(), "Which?", ["A", "B"], dry_run=True, **asked)
        swept = lmchoice.sweep(
            server.model(), "?", ["A"], decodings=[Decoding(), Decoding(0)], dry_run=True
        )
    assert (cost.requests > 1, cost.contingent_requests, swept.contingent_requests) == (True, 0, 0)


def test_a_table_buys_more_replies_only_for_the_rows_that_need_them(tmp_path):
    (tmp_path / "s.yaml").write_text(
        json.dumps(
            {
                "kind": "survey",
                "models": "openai:m",
                "rows": [{"prompt": "easy"}, {"prompt": "hard"}, {"prompt": "plain"}],
                "options": ["A", "B"],
                "samples": 6,
            }
        )
    )
    with Judge() as server:

        def run(**more):
            url = f"{server.url}/v1"
            return lmchoice.run(tmp_path / "s.yaml", tmp_path / "run", base_url=url, **more)

        with pytest.raises(lmchoice.ModelError, match="cap of 2"):
            run(max_requests=2)
        for _ in range(2):
            results = run()
            assert len(server.seen) == 1 + 6 + 1
    assert results.rows.kind.tolist() == ["bounded", "sampled", "bounded"]
    assert results.rows["mode"].tolist() == ["A", "B", "A"]
    assert results.distributions.upper[0] == pytest.approx(0.71)
    assert any(first_token.NOTE in caution for caution in results.summary["cautions"])


def test_replies_that_a_folder_already_holds_are_still_counted(tmp_path, monkeypatch):
    def ask():
        return lmchoice.pick_many(server.model(), ["easy"], ["A", "B"], out=tmp_path / "run")

    with Judge() as server:
        with monkeypatch.context() as patch:
            patch.setattr(first_token, "suits", lambda question: False)
            ask()
        assert (ask().rows.kind[0], len(server.seen)) == ("sampled", 100)


def test_an_order_audit_takes_one_request_for_each_showing():
    with Judge() as server:
        d = lmchoice.pick(server.model(), "{options}", ["x", "y"], labels="letters", orders="all")
    assert (d.kind, d.audit.flip_rate, len(server.seen)) == ("bounded", 1, 4)
    assert d.joint.tolist() == pytest.approx([0.495, 0.495])


@pytest.mark.slow
def test_the_bounds_agree_with_the_replies_of_a_real_llama_cpp(llama_server):
    shots = [("Is ice hot?", "No"), ("Is snow cold?", "Yes"), ("Is a cat a fish?", "No")]
    chat = [
        {"role": role, "content": text}
        for question, answer in [*shots, ("Is grass green?", "Yes"), ("Is a tomato a fruit?", "")]
        for role, text in [("user", f"{question} Yes or No?"), ("assistant", answer)]
    ]
    asked = {"prompt": chat[:-1], "options": ["Yes", "No"], "max_tokens": 2}
    d = None
    for _ in range(4):  # this API has no seed, and one reply in 300 begins otherwise
        with suppress(lmchoice.InputError):
            model = lmchoice.load("openai:m", base_url=f"{llama_server}/v1", max_requests=1)
            d = d or lmchoice.pick(model, **asked)
    assert (d.kind, d.by_first_token) == ("bounded", True)
    assert (d.ceiling - d.joint).max() < 0.005
    seeded = lmchoice.load("llamacpp:m", base_url=llama_server, concurrency=1)
    counts = lmchoice.pick(seeded, **asked, samples=60).sample.counts
    assert agreement(d.joint, counts, 60, 0).p_value > 0.001


def test_a_word_that_opens_a_sentence_is_not_taken_for_a_longer_option():
    question = Question(Prompt("?"), ("Theft", "Fraud"))
    reply = reply_with({"Fraud": 0.55, "The": 0.44})
    assert first_token.bounds_from(question, reply)[0].tolist() == pytest.approx([0, 0.55])
    assert not first_token.settles(question, reply)


def test_a_threshold_must_hold_wherever_the_open_mass_lies(tmp_path):
    study = {"kind": "survey", "models": "openai:m", "rows": [{"prompt": "Which?"}]}
    with Judge() as server:
        asked = {"base_url": f"{server.url}/v1", "quiet": True}
        runs = [
            lmchoice.run(study | {"options": ["A", "B"]}, tmp_path, max_tv=limit, **asked)
            for limit in (0.209, 0.211)
        ]
    assert [run.passed for run in runs] == [False, True]  # A has 0.70 to 0.71
