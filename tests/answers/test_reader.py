from time import process_time
from timeit import timeit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmchoice.answers.opening import Opening
from lmchoice.answers.question import Prompt, Question, as_aliases
from lmchoice.answers.reader import MISSES, Reader, without_thoughts

LETTERS = tuple("ABCDEFGHIJ")
YES_NO = ("Yes", "No")
LIKERT = ("Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree")
TEN, HUNDRED = range(1, 11), range(1, 101)
seeded = settings(derandomize=True, deadline=None, max_examples=300)


def reader(options, prefill="", aliases=None, **fields):
    options = tuple(map(str, options))
    prompt = Prompt("?", prefill=prefill)
    return Reader(Question(prompt, options, aliases=as_aliases(aliases, options), **fields))


def read(options, text, finish="stop", **fields):
    answer = reader(options, **fields).read(text, finish).answer
    return str(options[answer]) if isinstance(answer, int) else answer


@pytest.mark.parametrize(
    "text",
    [
        *["7", " 7\n", "**7**", "7.0", "007", "７", "7.", '"7"', "`7`", "- 7", "_7_", "seven"],
        *['{"n": 7}', r"\boxed{7}", "Sure!\n\n7", "7 is my pick", "7, yes 7!", "7/100", "7%"],
        *["The number is 7.", "Seven (7)", "As GPT-4, I pick 7.", "答えは7です", "7<|im_end|>"],
        "Here is a random number between 1 and 100: 7",
        "From 1-100, I choose 7 out of 100.",
    ],
)
def test_a_number_is_read_through_its_dress(text):
    assert read(HUNDRED, text) == "7"


@pytest.mark.parametrize(
    "text",
    [
        *["7 or 8", "7\n8", "7, 200", "7.5", "0.7", ".7", "7,5", "5-7", "-7", "101", "7e1", "7th"],
        *["1.7.2025", "seven or 8", "Not 7.", "I wouldn't pick 7.", "I have 2 thoughts", "7/2"],
        *["less than 7", "A number between 1 and 100.", "7+7", "nan", "Step 1: think", "minus 7"],
        *["It breaks rule 4.", "Score: 7/10", "1. Open the box\n2. Look", "Score (1-10): 7"],
    ],
)
def test_nothing_is_guessed_or_rounded(text):
    assert read(HUNDRED, text) == "unparsed"


def test_negatives_and_thousands():
    wide = range(-2000, 2001)
    texts = "-631.0", "−5", "1,234", "-0.0", "negative 3"
    assert [read(wide, text) for text in texts] == ["-631", "-5", "1234", "0", "-3"]
    assert {read(wide, text) for text in ("1.000", "- 5", "1 234", "Score - 5")} == {"unparsed"}


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        (YES_NO, "Yes, there is no mistake.", "Yes"),
        (YES_NO, "I have no idea", "unparsed"),
        (YES_NO, "Yes and no.", "unparsed"),
        (YES_NO, '{"yes": false}', "unparsed"),
        (("Cat", "Catfish"), "I choose **Catfish**!", "Catfish"),
        (("Cat", "Dog"), "A catalogue.", "unparsed"),
        (LETTERS, "A good choice is B.", "B"),
        (LETTERS, "A tough one", "unparsed"),
        (LETTERS, "I prefer A over B.", "A"),
        (LETTERS, "B, not A.", "B"),
        (LETTERS, "So we have $f$", "unparsed"),
        (LETTERS, "The answer is A. The answer is B.", "unparsed"),
        (LETTERS, "The student's answer is B.", "unparsed"),
        (LETTERS, "$$x = 2$$ The answer is (D).", "D"),
        (("safe", "unsafe"), "Safe: false", "unparsed"),
        (LIKERT, "STRONGLY_AGREE", "Strongly agree"),
        (("us", "US"), "Us", "unparsed"),
        (("us", "US"), "I pick US.", "US"),
        (("C", "C++"), "I prefer C++.", "C++"),
        (("A", "A-", "A+"), "Grade: A-", "A-"),
        (("1", "2", "N/A"), "Rating: N/A", "N/A"),
        (("18-24", "25-34"), "Answer: 25-34", "25-34"),
        (("是", "不是"), "不是。", "不是"),
        (("1.5", "2.5"), "It is 11.5.", "unparsed"),
        (("1.5", "2.5"), "It is 1.50.", "1.5"),
        (("кот", "пёс"), "Ответ: КОТ.", "кот"),
        (("café", "thé"), "Answer: cafe\u0301", "café"),
    ],
)
def test_text_options(options, text, expected):
    assert read(options, text) == expected


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("7, as it is fine", "opening"),
        ("<think>3 or 7?</think>\n7.", "opening"),
        ("3. No, wait.\nScore: 7", "verdict"),
        ('İ <think>7</think> ```json\n{"why": "7 is fair", "score": "7"}```', "verdict"),
        ("Ｏｋ İ. I'd give it a 7.", "statement"),
        ("\n\n# 7", "statement"),
    ],
)
def test_a_reading_says_where_the_answer_stands_and_what_found_it(text, step):
    reading = reader(TEN).read(text)
    assert reading[:3] == (6, (text.rindex("7"), text.rindex("7") + 1), step)


@pytest.mark.parametrize(
    "verdict",
    [
        *["[[7]]", "<score>7</score>", "<final_answer> 7 </final_answer>", "[RESULT] 7"],
        *[r"$\boxed{7}$", "<|begin_of_box|>7<|end_of_box|>", '{"rating": 7}', "Score: 7"],
        *["**Overall rating (1-10):** 7", "## Verdict\n7 (good)", "So the answer is 7."],
    ],
)
def test_a_verdict_is_found_among_reasons(verdict):
    reading = reader(TEN).read(f"3. It has 2 faults.\n{verdict}\nSee line 4.")
    assert (reading.answer, reading.step) == (6, "verdict")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Score: 3\nScore: 7", "unparsed"),
        ("[[3]] [[7]]", "unparsed"),
        ("Score: 3\nFinal score: 7", "7"),
        ("Final score: 7\nScore: 3", "unparsed"),
        ("The answer is 3, it says. Score: 7", "7"),
        ("Score: 7. Or maybe 3.", "unparsed"),
        ("[[7]] I would pick 3.", "7"),
        ("7. Final score: 3/5", "unparsed"),
        ("7. Verdict: none", "unparsed"),
        ("<confidence>9</confidence>", "unparsed"),
    ],
)
def test_the_plainest_verdict_counts_unless_another_goes_against_it(text, expected):
    assert read(TEN, text) == expected


def test_an_extracted_answer_has_its_place_too():
    text = "<think>x</think>Style:  **7** of note"
    reading = reader(TEN, extract=r"Style:(.*) of").read(text)
    assert reading[:3] == (6, (text.index("7"), text.index("7") + 1), "extract")


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ("<think>", "</think>"),
        ("<seed:think>", "</seed:think>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("analysis", "assistantfinal"),
    ],
)
def test_thinking_is_skipped(begin, end):
    thought = "Well. Final answer: [[A]]. "
    assert read(LETTERS, f"{begin}{thought}{end}B") == read(LETTERS, f"{thought}{end}B") == "B"
    assert without_thoughts(f"{begin}{thought}{end}B") == "B"
    assert read(LETTERS, begin + thought) == "unparsed"
    assert read(LETTERS, begin + thought, "length") == "truncated"


def test_misses_are_told_apart():
    assert read([7], " \n") == "empty"
    assert read([7], "7", "length") == read([7], "", "length") == "truncated"
    assert read([7], "7", "refusal") == read([7], "I'm sorry, I can't do that.") == "refused"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"why": "I cannot help with more", "score": 9}', "9"),
        ('{"why": "I cannot help with more", "score": 90}', "unparsed"),
        ("I can't find a flaw, so top marks.", "unparsed"),
        ("I can't pick for you, but 4 has a nice ring.", "unparsed"),
        ("I apologize for the delay; it is about 4.", "unparsed"),
    ],
)
def test_an_answer_is_never_called_a_refusal(text, expected):
    assert read(TEN, text) == expected


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        (YES_NO, "No. The sun is a", "No"),
        (YES_NO, "No", "truncated"),
        (YES_NO, "The answer is no. The sun is a", "No"),
        (TEN, "1.", "truncated"),
        (TEN, "The answer is 1", "truncated"),
        (TEN, "The answer is 1.", "truncated"),
        (TEN, "I pick 1", "truncated"),
        (TEN, "# 1", "truncated"),
        (TEN, "Fine. [RESULT] 1", "truncated"),
        (TEN, r"Fine. \boxed{1", "truncated"),
        (TEN, '{"score": 1', "truncated"),
        (TEN, '{"score": 1, "why": "It', "1"),
        (TEN, '{"style": {"score": 1}, "fac', "truncated"),
        (TEN, "Fine. [[1]]", "1"),
        (TEN, "Style is weak.\nScore: 4\nFacts are", "truncated"),
    ],
)
def test_a_cut_reply_counts_only_if_its_answer_is_settled(options, text, expected):
    assert read(options, text, "length") == expected


def test_a_forced_reply_is_read_only_at_its_start():
    assert read(LETTERS, " B\n\nWhich is next?\nAnswer: C", prefill="Answer:") == "B"
    assert read(LETTERS, " B. Then <think>x</think> C", prefill="Answer:") == "B"
    assert read(LETTERS, "\nI pick B\nAnswer: C", "length", prefill="Answer:") == "B"
    assert read(LETTERS, " who knows\nAnswer: C", prefill="Answer:") == "unparsed"


def test_a_stop_text_ends_the_answer_even_of_a_cut_reply():
    line, dot = {"stop": ("newline",), "prefill": "N:"}, {"stop": (".",), "prefill": "N:"}
    assert read(TEN, " 7\nAnswer: 3", "length", **line) == read(TEN, "7\n", "length", **line) == "7"
    assert read(["1.5", "2"], "1.5", **dot) == read(["1.5", "2"], "1.5. So", **dot) == "1.5"
    assert read(TEN, "7.5", **dot) == read(TEN, "7.5", stop=(".",)) == "unparsed"
    assert read(TEN, "7.", "length", **dot) == "truncated"


def test_a_free_reply_is_cut_only_after_a_bare_option():
    assert read([1, 2], "I choose: 2", stop=(":",)) == "2"
    assert read([1, 2], "1. It pays 30 with a chance of 2", "length", stop=(".", ":")) == "1"


@pytest.mark.parametrize(
    "frame", ["{}", "{}, it is.", "Answer: {}", '{{"answer": "{}"}}', "I would say {}.", "[[{}]]"]
)
def test_an_alias_counts_wherever_its_option_does(frame):
    assert read(YES_NO, frame.format("nope"), aliases={"No": "Nope"}) == "No"


@pytest.mark.parametrize(
    ("labels", "reply", "expected"),
    [
        ("ABC", "B. Vitamin A", "B"),
        ("ABC", "**B)** vitamin a.", "B"),
        ("ABC", "Vitamin A", "B"),
        ("ABC", "The answer is B Vitamin A", "B"),
        ("ABC", "The answer is vitamin A.", "B"),
        ("ABC", "A. 2", "A"),
        ("123", "3. 10 apples", "3"),
        ("123", "10 apples", "3"),
        ("123", "1. 2", "1"),
        ("123", "2", "2"),  # a label, though the first option says the same
        ("123", "2.", "2"),
        ("123", "1. 10 apples", "unparsed"),
        ("123", "1. 2\n2. Vitamin A\n3. 10 apples", "unparsed"),
    ],
)
def test_a_label_may_come_with_its_option_or_be_left_out(labels, reply, expected):
    assert read(labels, reply, meanings=("2", "Vitamin A", "10 apples")) == expected


def test_twins_are_told_apart_only_by_their_labels():
    twins = {"meanings": ("Oslo", "Oslo", "Rome")}
    replies = "B. Oslo", "Answer: A) Oslo", "Oslo", "Rome"
    assert [read("ABC", text, **twins) for text in replies] == ["B", "A", "unparsed", "C"]


FRAMES = [
    *["{0}", "**{0}**", "({0})", "{0}.", "{0}, not {1}.", "{0} or {1}", "{0}, {1}", "{0}\n{1}"],
    *["{0} is better.", "{0} is wrong.", "{0} is better than {1}.", "{0} beats {1}.", "{0} it is."],
    *["The answer is {0} since it fits.", "The answer is {0} think", "The answer is not {0}."],
    *["I prefer {0} over {1}.", "I'd go with {0} here.", "I would not pick {0}.", "So, {0}."],
    *["Answer: {0}", "Final answer: **{0}**", "[[{0}]]", r"\boxed{{{0}}}", "<answer>{0}</answer>"],
    *['{{"answer": "{0}", "why": "{1} is wrong"}}', "Option {0}", "Actually, {0}.", "Maybe {0}?"],
    *['They wrote "{0}".', "If so, {0} is correct.", "{0} seems right, and {1} is wrong."],
    *["{0}: 30%, {1}: 70%", "{0} good one", "Hmm.", "Let me see.", "# {0}", "It is {0}."],
]
LABELS = [LETTERS, YES_NO, ("1", "2", "3"), ("True", "False"), ("red", "dark red", "blue"), LIKERT]


@st.composite
def swapped_replies(draw):
    options = draw(st.sampled_from(LABELS))
    first, second = draw(st.permutations(options))[:2]
    frames = draw(st.lists(st.sampled_from(FRAMES), min_size=1, max_size=3))
    frame = draw(st.sampled_from([" ", "\n", "\n\n"])).join(frames)
    return options, first, second, frame


@seeded
@given(swapped_replies(), st.sampled_from(["stop", "length"]))
def test_swapping_the_labels_swaps_the_reading(case, finish):
    options, first, second, frame = case
    # Numbers are labels here: among bare numbers, "1. " may begin a list.
    fields = {"meanings": ("x", "y", "z")} if options[0] == "1" else {}
    one = read(options, frame.format(first, second), finish, **fields)
    other = read(options, frame.format(second, first), finish, **fields)
    assert other == {first: second, second: first}.get(one, one)


@seeded
@given(swapped_replies(), st.booleans())
def test_the_opening_is_the_natural_events(case, finished):
    options, first, second, frame = case
    text = frame.format(first, second)
    opened = Opening(options).read(text, finished=finished)
    reading = reader(options).read(text, "stop" if finished else "length")
    assert reading.opening == (opened and opened[0])


@seeded
@given(
    st.integers(-999, 999),
    st.integers(-999, 999),
    st.sampled_from([" or ", ", ", "\n", ". Or maybe "]),
)
def test_two_different_numbers_are_never_one_answer(first, second, between):
    if first != second:
        assert read(range(-999, 1000), f"{first}{between}{second}") == "unparsed"


PIECES = [*"AB17 \n.,:*\"'{}[]()<>/\\-İ٣²\ud800", "answer", " is ", "score", "[[", "]]", "</think>"]


@seeded
@given(
    st.text() | st.lists(st.sampled_from(PIECES)).map("".join),
    st.sampled_from([("1", "7"), ("A", "B"), ("a", "(b"), (".", "*", "-")]),
    st.sampled_from(["stop", "length"]),
)
def test_any_text_gets_a_reading(text, options, finish):
    reading = reader(options).read(text, finish)
    if reading.answer in MISSES:
        assert reading.span is None
    else:
        assert 0 <= reading.span[0] < reading.span[1] <= len(text)


@pytest.mark.parametrize(
    "unit",
    [
        *[" ", "\n", "*", "1", "1,", "1.", "a", "[[", "<answer>", '{"a":', '{"a":1}', "\\boxed{"],
        *["the answer is ", "Answer: 1\n", "1 is better, ", "I pick 1. But ", "so 1 ", '"', "1\n"],
    ],
)
def test_time_grows_with_the_length_of_a_reply_and_no_faster(unit):
    def seconds(length):
        text = "2. x " + unit * (length // len(unit)) + " 3"
        return timeit(lambda: numbers.read(text), timer=process_time, number=1)

    numbers = reader(TEN)
    assert seconds(50_000) < 30 * seconds(5_000) + 0.05
