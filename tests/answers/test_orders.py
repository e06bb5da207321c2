"""Labels, orders, and what the audit makes of a chooser whose likings are known."""

import json
from collections import Counter
from itertools import permutations
from math import factorial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from liker import Liker
from oracle import Oracle
from scipy.special import softmax

import lmchoice
from lmchoice import Decoding, InputError
from lmchoice.answers.orders import design_of
from lmchoice.answers.question import Prompt, Question

TEXT = "Which?\n{options}\nAnswer."
FRUIT = ["fig", "pear", "plum", "lime", "date", "kiwi", "sloe"]


def design(size, orders, labels="numbers"):
    options = tuple(f"o{i}" for i in range(size))
    return design_of(Question(Prompt(TEXT), options, labels=labels, orders=orders))


def is_even(pairs, size):
    counts = Counter(pairs)
    return len(counts) == size**2 and len(set(counts.values())) == 1


@given(st.integers(2, 12), st.integers(2, 130) | st.just("all"))
def test_every_design_is_balanced(size, wanted):
    found = design(size, wanted)
    orders = [each.options for each in found.showings[: found.orders]]
    assert orders[0] == tuple(range(size))
    assert len(set(orders)) == len(orders)
    assert all(sorted(order) == list(range(size)) for order in orders)
    assert is_even((pair for order in orders for pair in enumerate(order)), size)
    if wanted == "all":
        assert len(orders) == factorial(size) if size <= 6 else 120 <= len(orders) < 120 + size
    else:
        assert len(orders) == min(-(-wanted // size) * size, factorial(size))
    moved, relabelled = ([found.showings[i] for i in each] for each in found[2:])
    assert all(each.options == each.labels for each in moved)
    assert all(each.options == orders[0] for each in relabelled)
    for showings in moved, relabelled:
        assert is_even((pair for each in showings for pair in enumerate(each.labels)), size)


@pytest.mark.parametrize(("size", "wanted"), [(4, 4), (5, 10), (8, 8), (9, 18)])
def test_each_option_follows_each_other_equally_often(size, wanted):
    orders = [each.options for each in design(size, wanted, None).showings]
    neighbours = Counter(order[i : i + 2] for order in orders for i in range(size - 1))
    assert len(neighbours) == size * (size - 1)
    assert len(set(neighbours.values())) == 1


@pytest.mark.parametrize("labels", ["letters", "numbers", None])
def test_the_joint_is_the_mean_over_orders_by_option(tiny_folder, tiny_model, labels):
    oracle, options = Oracle(tiny_folder, ["</s>", "<|done|>"]), ["cat", "1.5", "river"]
    names = {"letters": "ABC", "numbers": "123"}.get(labels)
    expected = []
    for order in permutations(options):
        lines = [f"{n}. {o}" for n, o in zip(names, order, strict=True)] if names else order
        prompt = oracle.prompt(TEXT.replace("{options}", "\n".join(lines)))
        joint = dict(zip(order, oracle.joint(prompt, names or order, Decoding()), strict=True))
        expected.append([joint[option] for option in options])
    asked = {"labels": labels, "stop": ["end", "newline"]}
    one = lmchoice.pick(tiny_model, TEXT, options, **asked)
    every = lmchoice.pick(tiny_model, TEXT, options, **asked, orders="all")
    assert one.options == every.options == tuple(options)
    np.testing.assert_allclose(one.joint, expected[0], rtol=1e-3)
    np.testing.assert_allclose(every.joint, np.mean(expected, axis=0), rtol=1e-3)
    bounded = lmchoice.pick(tiny_model, TEXT, options, labels=labels, orders=3, tolerance=1e-6)
    exact = lmchoice.pick(tiny_model, TEXT, options, labels=labels, orders=3, reply="direct")
    assert (exact.joint <= bounded.ceiling * 1.001).all()


@pytest.mark.parametrize("size", [2, 3, 4, 7])
@pytest.mark.parametrize("factor", ["content", "position", "label"])
def test_a_liking_shows_under_its_own_name_alone(size, factor):
    likes = {"content": "pear", "position": 1, "label": "B"}
    liker = Liker(**{factor: {likes[factor]: 1.5}})
    audit = lmchoice.pick(liker, TEXT, FRUIT[:size], labels="letters", orders=size).audit
    for name in likes:
        expected = softmax(1.5 * (np.arange(size) == 1) * (name == factor))
        np.testing.assert_allclose(audit.preference[name], expected, atol=1e-6)
    assert audit.flip_rate == (factor != "content")


@pytest.mark.parametrize("size", [2, 3, 4, 5])
@pytest.mark.parametrize("ignored", ["content", "position", "label"])
def test_what_is_ignored_is_uniform_however_strong_the_other_two(size, ignored):
    likes = {"content": {"pear": 3.0}, "position": {0: 2.0, 1: -1.0}, "label": {"B": 2.5}}
    liker = Liker(**likes | {ignored: {}})
    audit = lmchoice.pick(liker, TEXT, FRUIT[:size], labels="letters", orders=size).audit
    assert audit.pull(ignored) < 1e-6
    assert all(audit.pull(name) > 0.01 for name in likes if name != ignored)


def test_the_flip_rate_and_worst_order_by_hand():
    liker = Liker(content={"fig": 1.0}, position={0: 2.0})
    d = lmchoice.pick(liker, TEXT, FRUIT[:3], labels="letters", orders="all")
    assert d.audit.modes == [order[0] for order in d.audit.orders]
    assert d.audit.flip_rate == pytest.approx(12 / 15)
    place, tv = d.audit.worst
    assert d.audit.orders[place] == ("fig", "pear", "plum")
    assert tv == pytest.approx(np.abs(softmax([3, 0, 0]) - d.probabilities).sum() / 2, abs=1e-6)


def test_sampled_orders_are_pooled_and_set_beside_their_noise():
    liker = Liker(content={"fig": 0.1})
    d = lmchoice.pick(liker, TEXT, FRUIT[:3], labels="letters", orders="all", samples=30)
    assert (d.kind, d.sample.size) == ("sampled", 180)
    np.testing.assert_allclose(d.joint, d.sample.counts / 180)
    assert d.audit.noise_flip_rate > 0.4
    sure = Liker(content={"plum": 30})
    d = lmchoice.pick(sure, TEXT, FRUIT[:3], labels="letters", orders="all", samples=5)
    assert d.sample.counts.tolist() == [0, 0, 30]
    assert d.audit.flip_rate == d.audit.noise_flip_rate == 0


def test_orders_with_no_answer_give_nulls_and_never_nan():
    liker = Liker(position={0: 1.0}, content={"fig": 1.0}, babble=1.5)
    d = lmchoice.pick(
        liker, TEXT, FRUIT[:3], labels="letters", orders="all", temperature=0, reply="direct"
    )
    audit = json.loads(json.dumps(d.to_dict(), allow_nan=False))["audit"]
    assert (audit["unanswered"], audit["flip_rate"]) == (4, 0)
    known = [name for name, found in audit["preference"].items() if found is not None]
    assert known == ["label"]  # as the given order has an answer
    assert "4 give no verdict" in d._repr_html_()


def test_an_option_that_says_options_stays_text():
    liker = Liker()
    lmchoice.pick(liker, "Go.", ["{options}", "{x}"], labels="letters", system="{options}")
    assert list(liker.prompts.values()) == ["A. {options}\nB. {x}\nGo."]


@pytest.mark.parametrize(
    ("text", "options", "changes", "cause"),
    [
        ("Which?", FRUIT, {"labels": "letters"}, r"need \{options\}"),
        ("Which?", FRUIT, {"orders": "all"}, r"need \{options\}"),
        (TEXT, FRUIT, {"labels": "roman"}, "letters or numbers"),
        (TEXT, FRUIT, {"orders": 0}, "from 1 to 5,040"),
        (TEXT, FRUIT, {"orders": True}, "from 1 to 5,040"),
        (TEXT, range(27), {"labels": "letters"}, "26 letters"),
        (TEXT, range(101), {"orders": 2}, "at most 100 options"),
    ],
)
def test_a_listing_that_cannot_work_is_refused(text, options, changes, cause):
    with pytest.raises(InputError, match=cause):
        lmchoice.pick(Liker(), text, options, **changes)


@pytest.mark.parametrize(
    "option",
    [
        "All of the above", "none of the above.", "All the above", "Both of the above are wrong",
        "All of the above cause rain", "None of these", "Any of the preceding options",
        "Not listed above", "All of the following", "The first two", "Both A and B", "A & C",
        "(a) and (b) only", "A, B and C", "Neither B nor C", "Either A or B will do", "Same as A",
        "Options 1 and 3", "A and B are correct", "A+B", "Ninguna de las anteriores", "以上都不对",
    ],
)  # fmt: skip
def test_options_that_point_at_others_keep_their_order(option):
    liker = Liker()
    d = lmchoice.pick(liker, TEXT, [*FRUIT[:3], option], labels="letters", orders="all")
    assert list(liker.prompts.values()) == [
        f"Which?\nA. fig\nB. pear\nC. plum\nD. {option}\nAnswer."
    ]
    assert d.audit is None
    assert "keep their order" in d.prompt.notes[0]


@pytest.mark.parametrize(
    "option",
    [
        "Above average", "65 and above", "All below 18", "None", "Both", "Vitamins A and C",
        "x and y", "1 or 2", "I and II only", "A is better than B", "Option A", "The first answer",
        "Both A and R are true", "A or B testing", "Some previous experience", "One above par",
        "A long essay. " * 10 + "I like all of the above.",
    ],
)  # fmt: skip
def test_other_options_are_reordered(option):
    question = Question(Prompt(TEXT), (*FRUIT[:3], option), labels="letters", orders=4)
    assert design_of(question).orders == 4


def test_numbers_point_at_lines_that_are_numbered():
    question = Question(Prompt(TEXT), ("fig", "pear", "1 and 2"), labels="numbers", orders=3)
    assert design_of(question).orders == 1


def test_twin_options_are_told_apart_in_the_audit():
    liker = Liker(position={0: 1.0})
    d = lmchoice.pick(liker, TEXT, ["fig", "fig"], labels="letters", orders="all")
    assert d.probabilities == pytest.approx([0.5, 0.5])
    assert d.audit.flip_rate == 1


def test_a_barely_answered_order_has_no_verdict_unless_a_stop_is_given():
    liker = Liker(content={"fig": 2.0}, position={0: 1.0, 1: -9.0}, babble=4.0)
    asked = {"labels": "letters", "orders": "all", "reply": "direct"}
    audit = lmchoice.pick(liker, TEXT, FRUIT[:2], **asked).audit
    assert (audit.modes, audit.flip_rate, audit.pull("content")) == (["fig", None], None, None)
    strict = lmchoice.pick(liker, TEXT, FRUIT[:2], **asked, stop="end").audit
    assert (strict.modes, strict.flip_rate) == (["fig", "pear"], 1)
