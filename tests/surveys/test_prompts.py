"""What reaches the model, from a survey's texts and cells."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from liker import Talker

from lmchoice import InputError
from lmchoice.runner.settings import fill
from lmchoice.studies.surveys.rows import Rows
from lmchoice.studies.surveys.schema import Survey


def sent(rows, **keys):
    """Each row's first prompt, and the notes."""
    study = Survey(kind="survey", models=["m"], rows=rows, **{"options": ["up", "down"]} | keys)
    built = Rows(study)
    questions = [built.forms[row.form].question(study) for row in built.rows]
    return [built.shown(n, q)[0].prompt for n, q in enumerate(questions)], " ".join(built.notes)


def texts(rows, **keys):
    prompts, notes = sent(rows, **keys)
    return [prompt.text for prompt in prompts], notes


def test_a_placeholder_may_be_spelled_as_its_header_is():
    row = {"Home town": "Lund", "last-name": "Ek", "pay ($)": "9"}
    prompt = '{home town} {Last-Name} { home_town } {pay ($)} {your view} {"a": {last_name}}'
    [text], notes = texts([row], prompt=prompt)
    assert text == 'Lund Ek Lund 9 {your view} {"a": Ek}'
    assert notes == "{your view} in the prompt names no column, so it is sent as it is."


def test_doubled_braces_are_text_and_are_named_if_they_hold_a_column():
    [text], notes = texts([{"n": "3"}], prompt='{{options}} {{x}} {{n}} {{{n}}} {{"k": 1}}')
    assert text == '{options} {x} {n} {3} {{"k": 1}}'
    assert notes.startswith("{{n}} in the prompt is sent as the text {n}.")


@given(st.text("{}x \n", max_size=20))
def test_a_value_is_never_filled_again(value):
    assert fill("<{x}>", {"x": value}) == f"<{value}>"


def test_cells_are_templates_only_when_that_is_asked():
    rows = [{"ask": "At {years}, {{really}}? {options}", "years": "40"}]
    plain, notes = texts(rows, prompt="Q: {ask}")
    assert plain == ["Q: At {years}, {{really}}? {options}"]
    assert "hold {years}" in notes
    assert "`templates: [ask]`" in notes
    filled = texts(rows, prompt="Q: {ask}", templates="ask")
    assert filled == (["Q: At 40, {really}? up\ndown"], "")
    with pytest.raises(InputError, match=r"row 1: \{age\} in 'ask' needs a column 'age'"):
        texts([{"ask": "{age}"}], prompt="{ask}", templates="ask")
    with pytest.raises(InputError, match="no prompt uses"):
        texts(rows, prompt="{ask}", templates="years")


def test_a_judged_text_keeps_the_word_options():
    code = "print(f'{options}')"
    assert texts([{"prompt": code}], system="{options}", labels="letters") == ([code], "")
    assert texts([{"prompt": code}], templates=[]) == ([code], "")
    assert texts([{"prompt": code + "\n{options}"}])[0] == [code + "\nup\ndown"]
    some, notes = texts([{"prompt": code}, {"prompt": "pass"}])
    assert some == [code, "pass"]
    assert "is sent as it is" in notes
    every = [{"prompt": "{{options}} or {options}"}]
    assert texts(every, labels="numbers")[0] == ["{options} or 1. up\n2. down"]


@pytest.mark.parametrize(
    ("cell", "keys", "text"),
    [
        (" Q: x\nA:\n", {"raw": True}, " Q: x\nA:\n"),
        ("Q: x\r\n", {"raw": True, "prompt": "{prompt}A:"}, "Q: x\nA:"),
        (" x ", {"raw": True, "prompt": "Q: {prompt}?"}, "Q: x?"),
        ("\n  if x:\n    y\n", {"prompt": "```\n{prompt}\n```"}, "```\n  if x:\n    y\n```"),
        ("\treturn 1", {}, "\treturn 1"),
        ("  padded \n", {}, "padded"),
    ],
)
def test_only_padding_is_trimmed(cell, keys, text):
    assert texts([{"prompt": cell}], **keys)[0] == [text]


def test_a_prefill_keeps_its_last_line_break():
    [prompt], _ = sent([{"prompt": "Go", "start": "```\n"}], prefill="{start}")
    assert prompt.prefill == "```\n"


def test_a_raw_prompt_in_a_file_reaches_the_model_whole(survey):
    files = {"t.jsonl": json.dumps({"prompt": "up\n\n"})}
    keys = {"labels": None, "prompt": "{prompt}", "options": ["up", "down"], "samples": 1}
    survey(talker := Talker(), files=files, table="t.jsonl", raw=True, **keys)
    assert list(talker.prompts.values()) == ["up\n\n"]
