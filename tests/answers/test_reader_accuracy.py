"""The reader on whole sets of replies. Reading no option is a loss, and another a misread."""

import json
import re
from functools import cache
from pathlib import Path

from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.reader import Reader


@cache
def reader(options):
    return Reader(Question(Prompt("?"), options))


def score(cases):
    """The share of replies misread, and the share of answers read."""
    misread = read = answers = 0
    for options, reply, right in cases:
        answer = reader(tuple(options)).read(reply).answer
        answers += right is not None
        if isinstance(answer, int):
            read += options[answer] == right
            misread += options[answer] != right
    return misread / len(cases), read / answers


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def integers(low, high):
    return [str(number) for number in range(int(low), int(high) + 1)]


def hard_replies():
    text = Path(__file__).with_name("hard_replies.txt").read_text(encoding="utf-8")
    for group in text.split("\n== ")[1:]:
        title, *lines = group.strip().split("\n")
        listed = title.split(": ", 1)[1]
        options = integers(*listed.split("..")) if ".." in listed else listed.split(", ")
        for right, reply in (line.split(" | ", 1) for line in lines):
            yield options, reply.replace("¶", "\n"), None if right == "-" else right


def test_hard_replies_of_our_own():
    misread, read = score(list(hard_replies()))
    assert misread <= 0.01
    assert read >= 0.7


def test_hard_replies_from_outside(shared):
    cases = [
        (row.get("options") or integers(*row["range"]), row["reply"], row["right"])
        for row in rows(shared.parent / "cases/replies.jsonl")
    ]
    misread, read = score(cases)
    assert misread <= 0.01
    assert read >= 0.65


def test_llmbar_verdicts_agree_with_its_authors(shared):
    options = "Output (a)", "Output (b)"
    verdicts = rows(shared / "llmbar/verdicts.jsonl")
    for judge in {(row["judge"], row["style"]) for row in verdicts}:
        cases = [
            (options, row["reply"], row["winner"] and options[(row["winner"] - 1) ^ row["swapped"]])
            for row in verdicts
            if (row["judge"], row["style"]) == judge
        ]
        misread, read = score(cases)
        assert misread == 0
        assert read >= 0.98


def test_mmlu_pro_answers_are_read_and_none_is_invented(shared):
    letters, single = tuple("ABCDEFGHIJ"), []
    for row in rows(shared / "mmlu-pro-replies/replies.jsonl"):
        stated = set(re.findall(r"answer is (?:\(|\$\\boxed\{)?([A-J])\b", row["reply"]))
        answer = reader(letters).read(row["reply"]).answer
        assert isinstance(answer, str) or letters[answer] in stated
        if len(stated) == 1:
            single.append((letters, row["reply"], stated.pop()))
    assert len(single) > 1000
    assert score(single)[1] >= 0.98
