import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from lmchoice.answers.reader import Parser
from lmchoice.answers.sample import intervals


def read(options, text, finish="stop", stops=(), forced=True):
    options = list(map(str, options))
    found = Parser(options, stops, forced).read(text, finish)
    return options[found] if isinstance(found, int) else found


@pytest.mark.parametrize(
    "text",
    [
        *[
            "7",
            " 7\n",
            "**7**",
            "The number is 7.",
            "7.0",
            "007",
            "７",
            "7.",
            '"7"',
            "`7`",
            "- 7",
            "_7_",
        ],
        *[
            '{"n": 7}',
            r"\boxed{7}",
            "Sure!\n\n7",
            "7 is my pick",
            "7, yes 7!",
            "Seven (7)",
            "7/100",
        ],
        "Here is a random number between 1 and 100: 7",
        "From 1-100, I choose 7 out of 100.",
        "<think>3? 5?</think>7",
        "As GPT-4, I pick 7.",
        "答えは7です",
    ],
)
def test_a_number_is_read_through_its_dress(text):
    assert read(range(1, 101), text) == "7"


@pytest.mark.parametrize(
    "text",
    [
        *[
            "7 or 8",
            "7\n8",
            "7, 200",
            "7.5",
            "0.7",
            ".7",
            "7,5",
            "5-7",
            "-7",
            "101",
            "7e1",
            "7th",
            "7%",
        ],
        *[
            "1.7.2025",
            "seven or 8",
            "Not 7.",
            "I wouldn't pick 7.",
            "I have 2 thoughts",
            "less than 7",
        ],
        *["A number between 1 and 100.", "1 or 100", "<think>7", "7/2", "7+7", "nan"],
    ],
)
def test_nothing_is_guessed_or_rounded(text):
    assert read(range(1, 101), text) == "unparsed"


def test_negatives_and_thousands():
    wide = range(-2000, 2001)
    assert [read(wide, text) for text in ("-631.0", "−5", "1,234", "-0.0")] == [
        "-631",
        "-5",
        "1234",
        "0",
    ]
    assert {read(wide, text) for text in ("1.000", "- 5", "1 234")} == {"unparsed"}


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ("Yes No", "yes.", "Yes"),
        ("Yes No", "No, because it is late", "No"),
        ("Yes No", "I have no idea", "unparsed"),
        ("Yes No", "Yes and no.", "unparsed"),
        ("Cat Catfish", "I choose **Catfish**!", "Catfish"),
        ("Cat Dog", "A catalogue.", "unparsed"),
        ("A B", "The answer is (B).", "B"),
        ("A B", "A good choice is B.", "B"),
        ("A B", "A tough one", "unparsed"),
        ("A B", "A is better", "A"),
        ("A B", "B, not A.", "unparsed"),
        ("us US", "Us", "unparsed"),
        ("C C++", "I like C++.", "C++"),
        ("是 不是", "不是。", "不是"),
        ("1.5 2.5", "It is 11.5.", "unparsed"),
        ("кот пёс", "Это КОТ.", "кот"),
    ],
)
def test_text_options(options, text, expected):
    assert read(options.split(), text) == expected


def test_misses_are_told_apart():
    assert read([7], " \n") == "empty"
    assert read([7], "7", "length") == read([7], "", "length") == "truncated"
    assert read([7], "7", "refusal") == read([7], "I'm sorry, I can't do that.") == "refused"


def test_a_stop_text_ends_the_answer_even_of_a_truncated_reply():
    assert read(range(10), " 7\nNext: 3", "length", ["\n"]) == "7"
    assert read(range(10), "7\n", "length", ["\n"]) == "7"
    assert read(["1.5", "2"], "1.5", stops=["."]) == "1.5"


def test_a_free_reply_is_cut_only_after_a_bare_option():
    assert read([1, 2], "I choose: 2", stops=[":"], forced=False) == "2"
    assert read([1, 2], "2: it pays 30", "length", [":"], forced=False) == "2"


@given(
    st.integers(-999, 999),
    st.integers(-999, 999),
    st.sampled_from([" or ", ", ", "\n", ". Or maybe "]),
)
def test_two_different_numbers_are_never_one_answer(first, second, between):
    expected = str(first) if first == second else "unparsed"
    assert read(range(-1000, 1001), f"{first}{between}{second}") == expected


@given(st.text(), st.sampled_from([("1", "2"), ("a", "(b")]))
def test_any_text_gets_a_reading(text, options):
    assert read(options, text) in (*options, "unparsed", "empty", "refused")


@pytest.mark.parametrize("count", [0, 1, 73, 200])
def test_intervals_are_scipys(count):
    expected = binomtest(count, 200).proportion_ci()
    assert np.concatenate(intervals(np.array([count]), 200)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "reply", "expected"),
    [
        ("ABC", "B. Vitamin A", 1),
        ("ABC", "**B)** vitamin a.", 1),
        ("ABC", "Vitamin A", 1),
        ("ABC", "A. 2", 0),
        ("123", "3. 10 apples", 2),
        ("123", "10 apples", 2),
        ("123", "1. 2", 0),
        ("123", "2", 1),  # a label, though the first option says the same
        ("123", "2.", 1),
        ("123", "1. 10 apples", "unparsed"),
    ],
)
def test_a_label_may_come_with_its_option_or_be_left_out(labels, reply, expected):
    assert Parser(labels, meanings=["2", "Vitamin A", "10 apples"]).read(reply) == expected
