"""The natural event on text, and on a real vocabulary."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import Scripted

import lmchoice
from lmchoice import InputError
from lmchoice.answers.opening import Opening

YES_NO, LETTERS, TEN = ["yes", "no"], list("ABCD"), list(map(str, range(1, 11)))
NESTED = ["Yes", "Yes, always", "Other", "Other (say)"]
CASES = [
    (YES_NO, {"No, it is a star": "no", "YES": "yes", " Yes!": "yes", "no\nWhy": "no"}),
    (YES_NO, {'"Yes."': "yes", "**No**": "no", "“Yes”": "yes", "'no'": "no", "[[Yes]]": "yes"}),
    (YES_NO, {"No (a star)": "no", "Yes - it is": "yes", "No—a star": "no", "Yes \n": "yes"}),
    (
        YES_NO,
        dict.fromkeys(["No one knows", "Nobody", "No-one", "Yes/No", "Yes or no", "I say no"]),
    ),
    (LETTERS, {"**B.** Jupiter": "B", "(C)": "C", "D) Mars": "D", "**(A)**": "A", "b": "B"}),
    (LETTERS, dict.fromkeys(["A planet", "A's orbit", "(a) First, we", "B-52", "E."])),
    (TEN, {"7.": "7", "7. It is lucky": "7", "10, I think": "10", "4: Agree": "4", "[[9]]": "9"}),
    (TEN, {"1": "1", "1.": "1", "1.\nWhy": "1", "**1**": "1", "[[1]]": "1", "**2. Mars**": "2"}),
    (TEN, dict.fromkeys(["7.5", "7,5", "1,000", "7:30", "7/8", "7-8", "7 - 8", "11", "[3, 4]"])),
    (TEN, dict.fromkeys(["1. First", "1) First", "**1.** First", "**1**. First", "(1) First"])),
    (["1", "1.5"], {"1.5": "1.5", "1.": "1", "1.5.": "1.5", "1.55": None, "1.6": None}),
    (NESTED, {"Yes, always.": "Yes, always", "Yes, at times": "Yes", "Yes, always so": "Yes"}),
    (NESTED, {"Other (say).": "Other (say)", "Other (a cat)": "Other", "Yes": "Yes"}),
    (["US", "us", "them"], {"US.": "US", "us": "us", "Us": None, "Them": None}),
    (["I agree.", "50%"], {"I agree": "I agree.", "I Agree. So": "I agree.", "50%.": "50%"}),
    (["是", "否"], {"是。": "是", "否，不": "否", "是否": None}),
]


@pytest.mark.parametrize(("options", "replies"), CASES)
def test_a_reply_opens_with_what_a_person_would_see(options, replies):
    opening = Opening(options)
    for reply, expected in replies.items():
        found = opening.read(reply)
        assert (found and options[found[0]]) == expected, reply
        if found:
            assert reply[found[1] : found[2]].casefold() == expected.casefold().rstrip(".")


@pytest.mark.parametrize("tolerance", [None, 1e-9])
@pytest.mark.parametrize(("options", "replies"), CASES)
def test_an_exact_result_and_a_search_count_those_very_replies(smol, options, replies, tolerance):
    weights = 2.0 ** -np.arange(len(replies))  # so that no two sets of replies weigh the same
    probs = dict(zip(replies, weights / weights.sum(), strict=True))
    model = Scripted.saying(smol.vocabulary, probs)
    d = lmchoice.pick(model, "Q:", options, tolerance=tolerance, reply="direct")
    expected = [sum(p for reply, p in probs.items() if replies[reply] == o) for o in options]
    np.testing.assert_allclose(d.joint, expected, rtol=1e-5, atol=0)


@given(st.lists(st.sampled_from([*'17aA .,:)(*"\n-—', "**", "a, b"]), max_size=7), st.data())
def test_a_settled_opening_stays_whatever_follows(parts, data):
    opening, text = Opening(["1", "7", "a", "a, b", "1.7"]), "".join(parts).encode()
    final, _ = opening.decide(text, final=True)
    begun = text[: data.draw(st.integers(0, len(text)))]
    found, settled = opening.decide(begun, final=False)
    if settled:
        assert found == final
    elif final:
        assert text[final.start : final.end].startswith(opening.stem(begun))


def test_a_cut_reply_counts_only_if_more_text_could_not_change_it():
    opening = Opening(["7", "no"])
    cut = [opening.read(text, finished=False) for text in ("7", "7.", "No", "7. So", "No. It")]
    assert [found and found[0] for found in cut] == [None, None, None, 0, 1]


def test_a_numbered_line_is_an_answer_under_labels_or_after_a_prefill(smol):
    model = Scripted.saying(smol.vocabulary, {"1. Mars": 0.6, "2. Venus": 0.4})
    plain = lmchoice.pick(model, "Q:", [1, 2], reply="direct")
    assert plain.joint == pytest.approx([0, 0.4])
    assert "60.0% of replies go on from '1.' as a list" in plain._repr_html_().replace("&#39;", "'")
    labelled = lmchoice.pick(model, "{options}", ["Mars", "Venus"], labels="numbers")
    for d in labelled, lmchoice.pick(model, "Q:", [1, 2], prefill="Score:"):
        assert d.joint == pytest.approx([0.6, 0.4])


@pytest.mark.parametrize("tolerance", [None, 1e-9])
@pytest.mark.parametrize(("stop", "yes"), [(None, 0.7), ("end", 0.3)])
def test_an_alias_counts_for_its_option(smol, stop, yes, tolerance):
    model = Scripted.saying(
        smol.vocabulary, {"Yeah, sure": 0.4, "yeah": 0.2, "yes": 0.1, "no": 0.3}
    )
    d = lmchoice.pick(model, "Q:", YES_NO, aliases={"yes": "yeah"}, stop=stop, tolerance=tolerance)
    assert d.joint == pytest.approx([yes, 0.3])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"aliases": {"maybe": ["perhaps"]}}, "'maybe' has aliases, but is not one of"),
        ({"aliases": {"yes": ["ok"], "no": ["ok"]}}, "'ok' names both 'yes' and 'no'"),
        ({"aliases": {"yes": ["no"]}}, "'no' names both"),
        ({"aliases": {"yes": [" "]}}, "is empty"),
        ({"aliases": ["yeah"]}, "aliases map each option"),
        ({"aliases": {"yes": ["no.1"]}, "stop": "."}, "overlap"),
        ({"aliases": {"yes": ["ok"]}, "labels": "letters"}, "take no aliases"),
        ({"extract": "("}, "regular expression"),
    ],
)
def test_aliases_and_patterns_that_cannot_work_are_refused(tiny_model, changes, cause):
    with pytest.raises(InputError, match=cause):
        lmchoice.pick(tiny_model, "{options}", YES_NO, **changes)


def test_a_rare_answer_gives_no_verdict_unless_its_place_was_given(smol):
    model = Scripted.saying(smol.vocabulary, {"yes": 0.09, "Well, no": 0.91})
    d = lmchoice.pick(model, "Q:", YES_NO, reply="direct")
    assert (d.probabilities, d.mode, d.tv, d.probability("yes")) == (None, None, None, None)
    assert d.joint == pytest.approx([0.09, 0])
    assert "no verdict; replies begin 'Well'" in repr(d)
    assert "Well" in d._repr_html_()
    with pytest.raises(InputError, match=r"only 9\.0% of the model's replies"):
        lmchoice.draw(d)
    for given_place in {"stop": "end"}, {"prefill": "A:"}:
        assert lmchoice.pick(model, "Q:", YES_NO, **given_place).mode == "yes"


def test_a_long_list_of_texts_is_followed_in_its_commonest_dress(smol):
    options = [f"{colour} {thing}" for colour in ("red", "blue") for thing in "abcdefgh"]
    usual = {"Red a.": 0.4, "**Red A**": 0.2, '"red a"': 0.1, "RED A": 0.1}
    model = Scripted.saying(smol.vocabulary, usual | {"**RED A**": 0.1, "'red a'": 0.1})
    assert lmchoice.pick(model, "Q:", options).joint[0] == pytest.approx(0.8)
    for asked in {"options": options[:12]}, {"options": options, "tolerance": 1e-9}:
        assert lmchoice.pick(model, "Q:", **asked).joint[0] == pytest.approx(1)
