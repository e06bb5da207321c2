"""`pick_many`, against `pick` row by row."""

import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fake_server import Fake, Parrot, error
from liker import Liker, Talker

import lmchoice
from lmchoice import Decoding, InputError, ServiceError

FRUIT = ["fig", "pear"]
LISTED = {"prompt": "{likes}\n{options}", "labels": "letters", "quiet": True}
SHOTS = [{"role": "user", "content": "Pick a cat"}, {"role": "assistant", "content": "1"}]


def assert_as_picked(results, model, prompts, options, **keywords):
    assert len(results) == len(prompts)
    for d, prompt in zip(results, prompts, strict=True):
        alone = lmchoice.pick(model, prompt, options, **keywords)
        np.testing.assert_allclose(d.joint, alone.joint, rtol=1e-3, atol=0)
        assert (d.prompt.text, d.mode) == (alone.prompt.text, alone.mode)


@pytest.mark.parametrize(
    "keywords",
    [
        {"reply": "direct"},
        {"max_tokens": 3, "max_replies": 20},
        {"system": "Say {this} {{so}}.", "prefill": "{x}: ", "temperature": 0.7, "top_k": 300},
        {"stop": "end", "aliases": {1: "cat"}},
        {"samples": 5, "seed": 3, "max_tokens": 2},
    ],
)
def test_each_prompt_and_conversation_gives_what_pick_does(tiny_model, keywords):
    chat = [*SHOTS, {"role": "user", "content": "Now {options}"}]
    prompts = ["Pick", "  {city} {{options}}\r\n", "Pick {options}", chat, "Pick", "[1, 2]"]
    results = lmchoice.pick_many(tiny_model, iter(prompts), [7, 1, 17], quiet=True, **keywords)
    assert_as_picked(results, tiny_model, prompts, [7, 1, 17], **keywords)
    assert results.rows.prompt.tolist() == prompts
    assert results.distributions.option.tolist() == ["7", "1", "17"] * len(prompts)
    assert results[3].question.prompt.history[1].content == "1"


def test_raw_prompts_keep_their_white_space(tiny_model):
    prompts = [" the river\n", "<|user|>\nPick<|done|>"]
    results = lmchoice.pick_many(tiny_model, prompts, range(3), raw=True, quiet=True)
    assert_as_picked(results, tiny_model, prompts, range(3), raw=True)


def test_messages_may_be_a_template_or_a_column(tiny_model, tmp_path):
    template = [
        {"role": "system", "content": "Be {mood}."},
        *SHOTS,
        {"role": "user", "content": "{q}"},
    ]
    frame = pd.DataFrame({"mood": ["brief", "kind"], "q": ["Pick", "a river"]})
    chats = [
        [turn | {"content": turn["content"].format(**row)} for turn in template]
        for row in frame.to_dict("records")
    ]
    pd.DataFrame({"messages": chats}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"messages": chats}).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame({"prompt": chats}).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for table, prompt in (frame, template), *((file, None) for file in tmp_path.iterdir()):
        results = lmchoice.pick_many(tiny_model, table, [1, 2], prompt=prompt, reply="direct")
        assert_as_picked(results, tiny_model, chats, [1, 2])


def test_a_frame_comes_back_with_its_columns_types_and_index():
    frame = pd.DataFrame(
        {"likes": ["fig=2", "pear=2", "fig=1"], "n": [3, 1, 2], "mode": list("xyz"), "gold": "fig"},
        index=[9, 4, 9],
    )
    before, results = (
        frame.copy(),
        lmchoice.pick_many(Liker(), frame, FRUIT, truth="gold", **LISTED),
    )
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(
        results.rows.iloc[:, :4], frame.rename(columns={"mode": "mode_given"})
    )
    assert results.rows["mode"].tolist() == [d.mode for d in results] == ["fig", "pear", "fig"]
    accuracy = results.metrics.set_index("metric").loc["accuracy"]
    assert (accuracy.estimate, accuracy.n) == (pytest.approx(2 / 3), 3)
    assert pickle.loads(pickle.dumps(results)).rows.equals(results.rows)
    assert "fig=2" in results._repr_html_()


def test_lines_are_by_model_then_row_then_setting():
    frame, settings = pd.DataFrame({"likes": ["fig=1", "fig=3"]}), [Decoding(), Decoding(0.5)]
    models = [Liker(), Liker(content={"pear": 1})]
    results = lmchoice.pick_many(models, frame, FRUIT, decodings=settings, **LISTED)
    assert results.rows.model.tolist() == ["liker"] * 4 + ["liker (2)"] * 4
    assert results.rows.likes.tolist() == ["fig=1", "fig=1", "fig=3", "fig=3"] * 2
    odds = [np.log(d.joint[0] / d.joint[1]) for d in results]
    assert odds == pytest.approx([1, 2, 3, 6, 0, 0, 2, 4], abs=1e-5)


def test_it_writes_nothing_without_a_folder_and_resumes_with_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    liker, frame = Liker(), pd.DataFrame({"likes": ["fig=1", "fig=2", "fig=3"]})
    free = lmchoice.pick_many(liker, frame, FRUIT, **LISTED)
    assert not list(tmp_path.iterdir())
    lmchoice.pick_many(liker, frame[:2], FRUIT, out="run", **LISTED)
    liker.read = 0
    kept = lmchoice.pick_many(liker, frame, FRUIT, out="run", **LISTED)
    assert liker.read == 1
    assert kept.rows.equals(free.rows)
    assert lmchoice.rebuild_report("run").distributions.equals(free.distributions)


def test_a_loaded_model_keeps_its_weights(tiny_model):
    network = tiny_model.network
    lmchoice.pick_many(tiny_model, ["Pick"], [1, 2], quiet=True)
    assert vars(tiny_model)["network"] is network


def test_replies_that_were_paid_for_outlive_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with Fake(Parrot("1"), lambda number, _: number == 4 and error(401)) as server:
        asked = "openai:m", ["a", "b"], [1, 2]
        keywords = {"base_url": f"{server.url}/v1", "samples": 3, "concurrency": 1, "quiet": True}
        with pytest.raises(ServiceError, match="refused the key") as raised:
            lmchoice.pick_many(*asked, **keywords)
        out = re.search(r"out='(.*)'", raised.value.__notes__[0])[1]
        assert lmchoice.pick_many(*asked, **keywords, out=out).rows.replies.tolist() == [3, 3]
    assert server.answered == 6


def test_a_questionnaire_keeps_each_respondents_own_answers():
    frame = pd.DataFrame({"who": list("aabbab"), "likes": [f"{f}=40" for f in FRUIT * 3]})
    liker, seen = Liker(), []
    render = liker.render
    liker.render = lambda prompt: seen.append(prompt) or render(prompt)
    results = lmchoice.pick_many(liker, frame, FRUIT, respondent="who", prefill="So:", **LISTED)
    assert results.rows.drawn.tolist() == FRUIT * 3
    asked = [f"{fruit}=40\nA. fig\nB. pear" for fruit in FRUIT]
    for last in seen[-2:]:
        assert [turn.content for turn in last.history] == [asked[0], "So: A", asked[1], "So: B"]


def test_a_questionnaires_answers_are_drawn_and_change_what_follows(tiny_model):
    frame = pd.DataFrame({"who": np.repeat(range(40), 2), "prompt": ["Pick", "a cat"] * 40})
    results = lmchoice.pick_many(
        tiny_model, frame, [1, 7], respondent="who", stop="end", quiet=True
    )
    firsts = results.rows.drawn[::2].tolist()
    assert firsts.count("1") / 40 == pytest.approx(results[0].probability(1), abs=0.2)
    for answer in "17":
        turns = [("user", "Pick"), ("assistant", answer), ("user", "a cat")]
        chat = [{"role": role, "content": text} for role, text in turns]
        alone = lmchoice.pick(tiny_model, chat, [1, 7], stop="end")
        np.testing.assert_allclose(
            results[2 * firsts.index(answer) + 1].joint, alone.joint, rtol=1e-3
        )


@pytest.mark.parametrize(
    ("prompts", "keywords", "cause"),
    [
        ("Is it so?", {}, "for one prompt, use `pick`"),
        ([], {}, "no prompts"),
        (["a", None], {}, "prompt 2: .*NoneType"),
        (["a", " "], {}, "row 2: the prompt is empty"),
        ([{"text": "a"}], {}, "prompt 1 is a dict"),
        (pd.DataFrame({"prompt": ["a", None]}), {}, "row 2: the prompt is empty"),
        (pd.DataFrame({"text": ["a"]}), {}, "needs a column 'prompt', and the columns are 'text'"),
        (pd.DataFrame({"prompt": ["a"]}), {"truth": "gold"}, "needs a column 'gold'"),
        (["a"], {"temprature": 1}, "did you mean 'temperature'"),
        (["a"], {"temperature": 2, "decodings": "standard"}, "either decodings"),
        (["a"], {"max_requests": 5}, "to `load`"),
        (["a"], {"respondent": "prompt", "decodings": "standard"}, "needs one setting"),
    ],
)
def test_what_cannot_be_asked_is_refused_with_its_cause(prompts, keywords, cause):
    with pytest.raises(InputError, match=cause):
        lmchoice.pick_many(Talker(), prompts, [1, 2], quiet=True, **keywords)


def test_a_models_own_error_names_the_row(tiny_model):
    with pytest.raises(InputError, match=r"row 2: the prompt has .* past the model's context"):
        lmchoice.pick_many(tiny_model, ["a", "~" * 300], [1, 2], quiet=True)


def test_a_search_in_a_table_gives_the_bounds_that_pick_does(tiny_model, tmp_path):
    prompts, limits = ["Pick {options}", "a cat {options}"], {"tolerance": 1e-3, "max_nodes": 30}
    asked = {"orders": 2, "stop": "end", **limits}
    results = lmchoice.pick_many(
        tiny_model, prompts, ["cat", 17], out=tmp_path, quiet=True, **asked
    )
    assert_as_picked(results, tiny_model, prompts, ["cat", 17], **asked)
    alone = lmchoice.pick(tiny_model, prompts[1], ["cat", 17], **asked)
    assert (results[1].kind, results[1].search) == ("bounded", alone.search)
    assert results.distributions.upper[2:].tolist() == pytest.approx(alone.interval[1])


def test_with_no_options_each_rows_answers_are_found(smol, tmp_path):
    prompts = [
        f"Q: Name a {thing}.\nA: {seen}\nQ: Name a {thing}.\nA:"
        for thing, seen in (("colour", "Red"), ("metal", "Tin"))
    ]
    results = lmchoice.pick_many(smol, prompts, raw=True, max_nodes=20, out=tmp_path, quiet=True)
    for d, prompt in zip(results, prompts, strict=True):
        alone = lmchoice.pick(smol, prompt, None, raw=True, max_nodes=20)
        assert d.options == alone.options[:100]
        np.testing.assert_allclose([d.joint, d.ceiling], [alone.joint[:100], alone.ceiling[:100]])
    assert results.rows["mode"][0] == "Blue"
    assert results.rows.tv.isna().all()
    assert "Blue" in (tmp_path / "report.html").read_text()


def test_an_open_row_may_find_nothing(tiny_model, tmp_path):
    results = lmchoice.pick_many(tiny_model, ["a"], temperature=0, max_nodes=1, out=tmp_path)
    assert (results[0].mode, results.rows.valid_mass[0]) == (None, 0)


def test_a_dry_run_counts_what_is_still_to_buy_and_writes_nothing(tmp_path):
    with Fake(Parrot("1")) as server:
        keywords = {"base_url": f"{server.url}/v1", "samples": 3, "out": tmp_path / "run"}
        ask = partial(lmchoice.pick_many, "openai:m", options=[1, 2], quiet=True, **keywords)
        assert ask(["a", "b"], dry_run=True).requests == 6
        assert (server.answered, list(tmp_path.iterdir())) == (0, [])
        ask(["a"])
        assert ask(["a", "b"], dry_run=True).requests == 3


def test_an_index_may_repeat_a_column():
    frame = pd.DataFrame({"likes": ["fig=40", "pear=40"], "who": ["a", "b"]})
    indexed = frame.set_index("likes", drop=False).set_index("who", append=True)
    results = lmchoice.pick_many(Liker(), indexed, FRUIT, **LISTED)
    assert results.rows["mode"].tolist() == FRUIT
    assert results.rows.index.equals(indexed.index)
