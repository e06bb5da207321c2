import pytest

from lmchoice.studies.numbers.lines import Line, labels, pair_up, paper_lines

INSPECTED = {"mine": (False, "small"), "sft": (True, "small"), "other": (True, "large")}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/M-Instruct a/M", [("a/M", "a/M-Instruct")]),
        ("a/M a/M-Base", [("a/M-Base", "a/M")]),
        ("a/M-pt a/N-it a/M-it", [(None, "a/N-it"), ("a/M-pt", "a/M-it")]),
        ("Qwen/Qwen2.5-3B", [("Qwen/Qwen2.5-3B", None)]),
        ("sft mine", [("mine", "sft")]),
        ("other mine", [(None, "other"), ("mine", None)]),
        ("missing", [(None, "missing")]),
    ],
)
def test_names_are_paired_only_on_evidence(names, expected):
    assert [(x.base, x.tuned) for x in pair_up(names.split(), INSPECTED.get)] == expected


def test_the_papers_18_lines_are_found_again_from_their_names():
    lines = [Line(**each) for each in paper_lines()]
    names = [name for line in lines for name in (line.base, line.tuned) if name]
    assert pair_up(names, INSPECTED.get) == lines
    assert len(set(labels(lines))) == len(lines) == 18


def test_labels_stay_distinct():
    assert labels([Line(tuned="a/M-it"), Line(tuned="b/M-it")]) == ["a/M-it", "b/M-it"]
    assert len(set(labels([Line(tuned="m", tuned_revision=r) for r in "ab"]))) == 2
