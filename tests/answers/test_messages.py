"""Conversations as prompts, against transformers' own `apply_chat_template`."""

import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from oracle import LINE, Oracle, assert_agrees

import lmchoice
from lmchoice import Decoding, InputError
from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.orders import shown_questions
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.replies import Cost, Request
from lmchoice.runner.keys import reply_key


def chat(*turns):
    """From texts such as "user: Hello"."""
    return [dict(zip(("role", "content"), t.split(": ", 1), strict=True)) for t in turns]


FEW_SHOT = chat("system: Be brief.", "user: One?", "assistant: 1", "user: Two?")


def test_a_conversation_is_scored_as_transformers_renders_it(tiny_folder, tiny_model):
    oracle = Oracle(tiny_folder, ["</s>", "<|done|>"])
    d = lmchoice.pick(tiny_model, FEW_SHOT + chat("assistant: So "), [1, 2, 12], stop=LINE)
    assert d.prompt.tokens == oracle.prompt(FEW_SHOT, prefill="So ")
    assert_agrees([d], oracle, d.prompt.tokens)


@given(
    st.lists(st.tuples(st.sampled_from(["user", "assistant"]), st.text("ab \n猫")), max_size=5),
    st.booleans(),
)
def test_any_turns_give_the_templates_own_tokens(smol, turns, has_system):
    messages = chat("system: Hi") if has_system else []
    messages += [{"role": role, "content": text} for role, text in [*turns, ("user", "Well?")]]
    expected = smol.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert list(smol.render(Prompt.of(messages)).tokens) == expected["input_ids"]


def test_every_form_of_one_conversation_is_one_prompt_with_one_seed(tmp_path):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "or two?"}]
    dressed = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}], "id": "x"},
        {"role": "user", "content": parts, "tool_calls": []},
        {"role": "assistant", "content": [{"type": "text", "text": "So"}], "name": None},
    ]
    pd.DataFrame({"messages": [dressed]}).to_parquet(tmp_path / "chats.parquet")
    stored = pd.read_parquet(tmp_path / "chats.parquet").messages[0]
    assert isinstance(stored[1]["content"], np.ndarray)
    typed = [{"role": "user", "content": np.str_("One\nor two?")}]
    plain = Prompt("One\nor two?", system="Be brief.", prefill="So")
    for prompt in (
        Prompt.of(dressed),
        Prompt.of(stored),
        Prompt.of(typed, system="Be brief.", prefill="So"),
    ):
        assert prompt == plain
        assert Request(prompt, Decoding(), 1).own_seed == Request(plain, Decoding(), 1).own_seed


def test_each_history_has_its_own_key_and_seed_and_counts_in_the_cost():
    source = Source("openai:m", "openai", "", "unknown", "server", "http://127.0.0.1:9")
    histories = [[], ["user: a"], ["assistant: a"], ["user: b"], ["user: " + "long" * 100]]
    requests = [Request(Prompt.of(chat(*h, "user: Q")), Decoding(), 1) for h in histories]
    assert len({reply_key(source, Rendered("", (), False), r) for r in requests}) == 5
    assert len({request.own_seed for request in requests}) == 5
    assert Cost.of(requests[-1:]).input_tokens >= Cost.of(requests[:1]).input_tokens + 100


@pytest.mark.parametrize(
    ("prompt", "keywords", "message"),
    [
        ([], {}, "must end with a user message"),
        (chat("user: a", "assistant: b", "assistant: c"), {}, "must end with a user message"),
        (chat("user: a", "assistant: b", "user:  "), {}, "last user message is empty"),
        (FEW_SHOT, {"system": "x"}, "system message is given twice"),
        (chat("system: a", "developer: b", "user: c"), {}, "as message 1, and as message 2"),
        (chat("user: a", "system: b", "user: c"), {}, "message 2 is a system message"),
        (chat("user: a", "assistant: b"), {"prefill": "x"}, "prefill is given twice"),
        (chat("user: a"), {"raw": True}, "a text, not messages"),
        (chat("user: a", "tool: b"), {}, "message 2 has the role 'tool'"),
        (chat("user: \udc80", "user: b"), {}, "message 1 is not valid Unicode"),
        (chat(*["user: " + "a" * 700_000] * 3), {}, "conversation has 2,100,000 characters"),
        ([{"role": "assistant", "content": None, "tool_calls": [{}]}], {}, "has tool calls"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], {}, "type 'image_url'"),
        ([{"role": "user", "content": "a", "images": ["b"]}], {}, "has images"),
        ([{"role": "user", "content": 7}], {}, "content of message 1 must be a string"),
        ([{"from": "human", "value": "a"}], {}, "needs the keys 'role' and 'content'"),
        (["a", "b"], {}, "message 1 must be a mapping"),
        ({"role": "user", "content": "a"}, {}, "a list of messages"),
        (None, {}, "got NoneType"),
    ],
)
def test_what_cannot_be_given_is_refused_by_name(prompt, keywords, message):
    with pytest.raises(InputError, match=message):
        lmchoice.pick("no/model", prompt, [1], **keywords)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages[-1].content }}", "drops message 1, an earlier turn of the user"),
        (
            "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}",
            "drops message 2, an earlier turn of the assistant",
        ),
        ("{{ messages[0].content }}", "drops the user's message"),
        (
            "{{ raise_exception('One turn') if messages[1] else messages[0].content }}",
            "refused the prompt: One turn",
        ),
        (None, "has no chat template"),
    ],
)
def test_a_template_that_loses_a_turn_is_an_error(tmp_path, template, message):
    folder = tiny.save(tmp_path, tokenizer=tiny.byte_tokenizer(template))
    with pytest.raises(InputError, match=message):
        lmchoice.pick(folder, FEW_SHOT[1:], [1])


def test_a_control_tokens_name_in_an_earlier_turn_is_text(tiny_model):
    done = tiny_model.tokenizer.convert_tokens_to_ids("<|done|>")
    plain, forged = (
        tiny_model.render(Prompt.of(chat(f"user: a{name}", f"assistant: b{name}", "user: c")))
        for name in ("", "<|done|>")
    )
    assert forged.tokens.count(done) == plain.tokens.count(done)
    assert tiny_model.tokenizer.decode(forged.tokens) == forged.text
    assert forged.text.count("<|done|>") == plain.text.count("<|done|>") + 2


def test_options_are_listed_in_earlier_turns():
    prompt = Prompt.of(chat("user: {options}", "assistant: {{options}}", "user: Which?"))
    shown = shown_questions(Question(prompt, ("x", "y"), labels="letters", orders="all"))
    assert [turn.content for turn in shown[1].prompt.history] == ["A. y\nB. x", "{options}"]
