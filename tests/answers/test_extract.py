import pytest

from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.reader import Reader, check_extract, extract
from lmchoice.errors import InputError

SCORES = tuple(map(str, range(1, 11)))


def read(pattern, reply, finish="stop", options=SCORES):
    reading = Reader(Question(Prompt("?"), options, extract=pattern)).read(reply, finish)
    return options[reading.answer] if isinstance(reading.answer, int) else reading.answer


@pytest.mark.parametrize(
    ("pattern", "reply", "expected"),
    [
        (r"Style: (\d+)", "Style: 3\nScore: 9", "3"),
        (r"Style: (\d+)", "Style: 3. On reflection, Style: 4", "4"),
        (r"Style: (\d+)", "Score: 9", "unparsed"),
        (r"Style: (\d+)", "9", "unparsed"),
        (r"Style: (\d+)", "Style: 3, or Style: 30", "unparsed"),
        (r"Style: (.*)", "Style: **8/10**.", "8"),
        (r"Style: (.*)", "Style: 7 or 8", "unparsed"),
        (r"\d+", "first 2, then 6", "6"),
        (r"\d*", "first 2, then 6.", "6"),
        (r"<(\d)>|#(\d)", "<2> #5", "5"),
        (r"^\d", "<think>3</think>4 of them", "4"),
        (r"</think>(\d)", "<think>3</think>4 of them", "4"),
        (r"Style: (\d+)", "<think>Style: 3</think>Hard to say.", "unparsed"),
        ("json:style", '{"score": 9, "style": 3}', "3"),
        ("json:style", 'Here:\n```json\n{"style": "3", "why": "a } or \\" in it"}\n```', "3"),
        ("json:style", "{'style': 3.0,}", "3"),
        ("json:style", '{"style": "\\u0033"}', "3"),
        ("json:style", '{"style": 2} I mean {"style": 3}', "3"),
        ("json:style", '{"draft": {"style": 3}}', "unparsed"),
        ("json:style", '{"style": [3, 4]}', "unparsed"),
        ("json:style", '{"style": 7,5}', "unparsed"),
        ("json:style", '{"style": null, "score": 4}', "unparsed"),
        ("json:style", '{"why": "it has {\\"style\\": 3}"}', "unparsed"),
        ("json:marks.1.style", '{"marks": [{"style": 2}, {"style": 6}], "style": 1}', "6"),
        ("json:style", " ", "empty"),
    ],
)
def test_only_the_named_place_is_read(pattern, reply, expected):
    assert read(pattern, reply) == expected


def test_a_cut_reply_counts_only_if_its_place_is_whole():
    assert read("json:style", '{"style": 1, "why": "It is', "length") == "1"
    assert read(r"Style: (\d+)", "Style: 1\nIt is", "length") == "1"
    assert read("json:style", '{"style": 1', "length") == "truncated"
    for reply in "Style: 1", "Style: 1.", "Sty":
        assert read(r"Style: (\d+)", reply, "length") == "truncated"


@pytest.mark.parametrize("pattern", ["(", "[a", "*", "", " ", "json:", "json:a..b", 3, "(?au)x"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(InputError, match="extract"):
        check_extract(pattern)


def test_a_pattern_that_backtracks_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr(extract, "_SECONDS_A_REPLY", 0.05)
    with pytest.raises(InputError, match="backtracks"):
        read(r"(a|aa)+$", "a" * 80 + "!")
