import io
import json

import pytest

import lmchoice

MESSAGES = [
    {"role": "user", "content": "猫?"},
    {"role": "assistant", "content": "1"},
    {"role": "user", "content": "Pick"},
]
QUESTION = "--range", 1, 2, "--stop", "end", "--json"


def test_a_file_and_standard_input_give_pythons_numbers(cli, tiny_folder, tmp_path, monkeypatch):
    expected = pytest.approx(
        lmchoice.pick(tiny_folder, MESSAGES, [1, 2], stop="end").joint, 1e-5, 0
    )
    file = tmp_path / "chat.json"
    file.write_text(json.dumps({"messages": MESSAGES}, ensure_ascii=False), "utf-8-sig")
    picked = json.loads(cli("pick", tiny_folder, "--messages", file, *QUESTION).out)
    assert picked["results"][0]["joint"] == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(MESSAGES).encode())))
    drawn = json.loads(cli("draw", tiny_folder, "--messages", "-", *QUESTION).out)
    assert drawn["distribution"]["joint"] == expected


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("[]", ["pick", "m", "Hi"], "either a PROMPT or --messages"),
        ("[]", ["draw"], "--messages needs a MODEL"),
        ("[]", ["pick", "m", "--csv", "chat.json"], "would overwrite the input"),
        ("[{", ["pick", "m"], "chat.json is not one JSON list of messages"),
        ('"Hi"', ["pick", "m"], "must hold a JSON list"),
        ('{"messages": [], "temperature": 0}', ["pick", "m"], "'temperature' beside its messages"),
        ('[{"role": "user"}]', ["pick", "m"], "chat.json: message 1 needs the keys"),
    ],
)
def test_a_mistake_is_named(cli, tmp_path, monkeypatch, content, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chat.json").write_text(content)
    done = cli(*arguments, "--messages", "chat.json", *QUESTION)
    assert done.status == 2
    assert message in done.err
