"""Free replies, on models whose every reply can be listed."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest
from scripted import Scripted

import lmchoice
from lmchoice import InputError
from lmchoice.answers.question import Prompt, Question, as_options
from lmchoice.answers.reader import Reader

NUMBERS = [1, 2, 3, 10]
# Each reply, with its probability and the answer that a person would take from it.
PLAIN = {
    "1": (0.08, 1),
    "**10**.": (0.07, 10),
    "Sure! I pick 1.": (0.05, 1),
    "Sure! I pick 2.": (0.25, 2),
    "Sure! I pick 10.": (0.1, 10),
    "The answer is 2": (0.05, 2),
    "The answer is **3**": (0.2, 3),
    "I would rather not.": (0.2, None),
}
# Whether the first number is the answer depends on which it is.
FICKLE = {
    "I pick 1.": (0.1, 1),
    "I pick 1. Final answer: 3": (0.25, 3),
    "I pick 2.": (0.25, 2),
    "I pick 3 or 10.": (0.1, None),
    "10": (0.1, 10),
    "10\nFinal answer: 2": (0.1, 2),
    "3 is my pick.": (0.1, 3),
}


def saying(smol, table):
    model = Scripted.saying(smol.vocabulary, {text: p for text, (p, _) in table.items()})
    model.weights = cache(model.weights)
    return model


def truth_of(table, options=NUMBERS):
    return np.array([sum(p for p, answer in table.values() if answer == o) for o in options])


def repeated(model, options, runs, **asked):
    return [lmchoice.pick(model, "Q:", options, reply="free", seed=s, **asked) for s in range(runs)]


def assert_unbiased_and_covering(found, truth):
    joints = np.array([d.joint for d in found])
    errors = joints.std(0, ddof=1) / np.sqrt(len(found))
    assert (np.abs(joints.mean(0) - truth) < 3.5 * errors + 1e-6).all()
    shares = truth / truth.sum()
    covered = np.mean([(d.interval[0] <= shares) & (shares <= d.interval[1]) for d in found])
    masses = [d.estimate.mass_interval(d.valid_mass) for d in found]
    print(f"coverage {covered:.3f}")
    assert 0.92 <= covered <= 0.98
    assert np.mean([low <= truth.sum() <= high for low, high in masses]) >= 0.92


@pytest.mark.slow
@pytest.mark.parametrize("table", [PLAIN, FICKLE], ids=["plain", "fickle"])
@pytest.mark.parametrize("asked", [{"margin": 0, "max_replies": 60}, {"margin": 0.1}], ids=str)
def test_it_is_unbiased_and_its_intervals_cover(small, table, asked):
    found = repeated(saying(small, table), NUMBERS, 300, **asked)
    assert_unbiased_and_covering(found, truth_of(table))


@pytest.fixture(scope="module")
def small(tiny_model):
    """A vocabulary of a few hundred tokens, in which most words take several."""
    return tiny_model


@pytest.mark.slow
def test_against_every_reply_of_a_model_that_follows_no_script(small):
    """Pieces follow one another at random, so answers are stated, spoilt and taken back."""
    pieces = ["I pick", " yes", " no", ".", "\nAnswer:", " or"]
    random, table = np.random.default_rng(0), Counter()
    steps = random.dirichlet(np.ones(len(pieces) + 1), len(pieces))
    steps[[0, 4], 1:3] += [[0.9, 0.5], [0.3, 1.0]]
    steps[1:4, -1] += 0.7
    steps /= steps.sum(1, keepdims=True)
    for length in range(1, 6):
        for path in product(range(len(pieces)), repeat=length):
            p = np.prod(steps[path[:-1], path[1:]]) * (steps[path[-1], -1] if length < 5 else 1)
            table["".join(pieces[i] for i in path)] += p * (0.5, 0.1, 0.1, 0, 0.3, 0)[path[0]]
    reader = Reader(Question(Prompt("Q:"), as_options(["yes", "no"])))
    read = {text: (p, reader.read(text).answer) for text, p in table.items() if p}
    found = repeated(saying(small, read), ["yes", "no"], 300, margin=0, max_replies=80)
    assert_unbiased_and_covering(found, truth_of(read, [0, 1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        {"1": (0.25, 1), "1\nFinal answer: 2": (0.25, 2), "2": (0.5, 2)},
        {"1": (0.46, 1), "1, 2, 3": (0.04, None), "2": (0.49, 2), "no": (0.01, None)},
        {"1": (0.97, 1), "I pick 2.": (0.03, 2)},
        {"1, 2, 3": (0.02, None), "I pick 2.": (0.98, 2)},
    ],
)
def test_intervals_allow_for_a_stratum_that_is_thin_or_everything(small, table):
    found, truth = repeated(saying(small, table), [1, 2, 3], 60), truth_of(table, [1, 2, 3])
    shares = truth / truth.sum()
    within = [(d.interval[0] <= shares + 1e-6) & (shares <= d.interval[1] + 1e-6) for d in found]
    masses = np.array([d.estimate.mass_interval(d.valid_mass) for d in found])
    assert np.mean(within) >= 0.92
    assert np.mean((masses[:, 0] <= truth.sum()) & (truth.sum() <= masses[:, 1] + 1e-6)) >= 0.92


def test_the_margin_holds_for_the_mean_over_orders(small):
    model = saying(small, {"The answer is A.": (0.5, ""), "Hm": (0.5, "")})
    d = lmchoice.pick(model, "{options}", ["w", "x"], labels="letters", orders="all", margin=0.04)
    assert d.margin <= 0.04


def test_the_last_cue_counts_and_a_long_option_fits_after_one(small):
    long = "the first response is a good deal better than the second response"
    second_thoughts = f"Hm.\nVerdict: tie, at first. But wait, that is not so.\nVerdict: {long}"
    d = lmchoice.pick(
        saying(small, {second_thoughts: (1, "")}), "Q:", [long, "tie"], cue="Verdict:"
    )
    assert d.joint == pytest.approx([1, 0])
    forced = small.vocabulary.spell(["Hm.\n\nVerdict:"])[0]
    before, after = (Scripted.saying(small.vocabulary, {t: 1}).weights for t in ("Hm.", f" {long}"))

    def weights(tokens):
        return after(tokens[len(forced) :]) if len(tokens) >= len(forced) else before(tokens)

    d = lmchoice.pick(Scripted(small.vocabulary, weights), "Q:", [long, "tie"], cue="Verdict: ")
    assert d.joint == pytest.approx([1, 0])


def test_scoring_the_place_alone_would_be_wrong_where_an_answer_is_taken_back(small):
    d = lmchoice.pick(saying(small, FICKLE), "Q:", NUMBERS, reply="free", margin=0.02)
    assert d.joint == pytest.approx(truth_of(FICKLE), abs=0.025)
    assert d.joint[0] < 0.15  # though 35% of replies say "I pick 1"
    assert d.margin <= 0.02


@pytest.mark.parametrize(
    "frame", ["I pick {}.", "Rating: [[{}]]", '{{"score": {}}}', "So \\boxed{{{}}}", "<a>{}</a>"]
)
def test_with_one_lead_in_any_number_of_replies_gives_the_exact_shares(smol, frame):
    shares = [0.6, 0.25, 0.149, 0.001]
    table = {frame.format(n): (p, n) for n, p in zip(NUMBERS, shares, strict=True)}
    extract = r"<a>(\d+)</a>" if frame.startswith("<") else None
    d = lmchoice.pick(saying(smol, table), "Q:", NUMBERS, max_replies=5, extract=extract)
    assert (d.kind, d.reply, d.sample.size) == ("estimated", "free", 5)
    assert d.joint == pytest.approx(shares, rel=1e-5)


def test_replies_that_open_with_an_option_add_no_noise(small):
    table = {"1": (0.3, 1), "2.": (0.001, 2), "I pick 3.": (0.699, 3)}
    d = lmchoice.pick(saying(small, table), "Q:", [1, 2, 3])
    assert d.joint == pytest.approx([0.3, 0.001, 0.699], rel=1e-5)
    assert d.estimate.exact_mass == pytest.approx(0.301)


@pytest.mark.parametrize(
    ("opening", "asked", "reply"),
    [
        (0.5, {}, "direct"),
        (0.49, {}, "free"),
        (0.9, {"reply": "free"}, "free"),
        (0.2, {"reply": "direct"}, "direct"),
        (0.2, {"stop": "end"}, "direct"),
        (0.2, {"prefill": "A:"}, "direct"),
        (0.2, {"raw": True}, "direct"),
        (0.2, {"raw": True, "reply": "auto"}, "free"),
    ],
)
def test_auto_is_direct_where_that_covers_half(small, opening, asked, reply):
    model = saying(small, {"yes": (opening, "yes"), "I say no.": (1 - opening, "no")})
    d = lmchoice.pick(model, "Q:", ["yes", "no"], **asked)
    assert (d.to_dict()["reply"], d.kind) == (reply, "exact" if reply == "direct" else "estimated")
    assert d.joint == pytest.approx([opening, (1 - opening) * (reply == "free")], abs=1e-6)


def test_a_sweep_stays_direct_unless_asked_and_then_goes_by_setting(small):
    model = saying(small, {"yes": (0.4, ""), "I say no.": (0.3, ""), "We see.": (0.3, "")})
    asked, settings = (model, "Q:", ["yes", "no"]), [lmchoice.Decoding(0), lmchoice.Decoding()]
    for some in settings, settings[1:]:
        assert {d.kind for d in lmchoice.sweep(*asked, decodings=some)} == {"exact"}
    kinds = [d.kind for d in lmchoice.sweep(*asked, decodings=settings, reply="auto")]
    assert kinds == ["exact", "estimated"]


def test_greedy_takes_one_reply_and_has_no_error(small):
    d = lmchoice.pick(saying(small, PLAIN), "Q:", NUMBERS, temperature=0)
    assert (d.joint.tolist(), d.sample.size, d.margin, d.noise_tv) == ([0, 1, 0, 0], 1, 0, 0)


def test_it_stops_at_the_margin_or_the_budget(small):
    asked = saying(small, PLAIN), "Q:", NUMBERS
    loose, close = (lmchoice.pick(*asked, margin=each) for each in (0.2, 0.03))
    assert loose.sample.size < close.sample.size < 1500
    assert close.margin <= 0.03
    assert close.effective_replies > close.sample.counts.sum()
    assert lmchoice.pick(*asked, margin=0.001, max_replies=77).sample.size == 77
    cost = lmchoice.pick(*asked, max_replies=77, max_tokens=10, dry_run=True)
    assert (cost.requests, cost.local_replies, cost.local_tokens) == (0, 77, 770)
    assert not lmchoice.pick(*asked, reply="direct", dry_run=True).local_replies


def test_the_default_cap_grows_where_answers_come_after_it(smol):
    long = "Let me see. " * 60 + "Answer: no"
    d = lmchoice.pick(saying(smol, {"I say yes.": (0.6, ""), long: (0.4, "")}), "Q:", ["yes", "no"])
    assert (d.valid_mass, d.estimate.cap) == (pytest.approx(1), 384)
    capped = lmchoice.pick(saying(smol, {long: (1, "")}), "Q:", ["yes", "no"], max_tokens=50)
    assert (capped.mode, capped.sample.misses["truncated"]) == (None, capped.sample.size)


CLOSED = "\n</think>\n\n"
THINKING = {
    f"<think>It is so.{CLOSED}Yes.": 0.5,
    f"<think>It is yes, one thinks at first. But it is not so.{CLOSED}No.": 0.5,
}


def thinker(smol):
    """Cut short, it says yes four times in five."""
    model, vocabulary = Scripted.saying(smol.vocabulary, THINKING), smol.vocabulary
    scripted = model.weights
    after = Scripted.saying(vocabulary, {"Yes.": 0.8, "No.": 0.2}).weights

    def weights(tokens):
        text = vocabulary.decode(tokens)
        if any(reply.startswith(text) for reply in THINKING) or CLOSED not in text:
            return scripted(tokens)
        answer = text.rpartition(CLOSED)[2].removeprefix("So:")
        return after(vocabulary.spell([answer])[0] if answer else ())

    model.weights = cache(weights)
    return model


@pytest.mark.slow
def test_a_trace_is_closed_at_its_budget_and_one_set_gives_the_curve(smol):
    asked = {"think": True, "think_budget": [100, 0, 12], "margin": 0, "max_replies": 200}
    d = lmchoice.pick(thinker(smol), "Q:", ["yes", "no"], **asked)
    none, short, whole = d.curve.values()
    assert (list(d.curve), whole) == ([0, 12, 100], d)
    long = whole.sample.counts[1]
    assert 70 < long < 130
    assert [each.sample.thoughts_cut for each in (none, short, whole)] == [200, long, 0]
    assert none.joint == pytest.approx([0.8, 0.2])
    assert short.joint[1] == pytest.approx(0.2 * long / 200)
    assert whole.joint[1] == pytest.approx(long / 200)
    assert {(t.thought, t.reply.strip(), t.reading) for t in d.sample.traces} == {
        (text.partition("\n\n")[0], text.partition("\n\n")[2], n) for n, text in enumerate(THINKING)
    }
    assert [each["think_budget"] for each in d.to_dict()["curve"]] == [0, 12, 100]


def test_thinking_that_was_not_asked_for_is_closed_at_once(smol):
    d = lmchoice.pick(thinker(smol), "Q:", ["yes", "no"])
    assert (d.joint.tolist(), d.curve) == (pytest.approx([0.8, 0.2]), {})


def test_a_prefill_begins_what_follows_the_thinking(smol):
    d = lmchoice.pick(thinker(smol), "Q:", ["yes", "no"], think=True, prefill="So:")
    assert {text for text, _, _ in d.sample.replies} == {"Yes.", "No."}
    assert all(trace.thought.endswith("</think>") for trace in d.sample.traces)
    assert d.valid_mass == pytest.approx(1)


def test_an_answer_within_the_thinking_is_none(smol):
    model = Scripted.saying(smol.vocabulary, {"<think>The answer is yes.": 1})
    assert lmchoice.pick(model, "Q:", ["yes", "no"], think=True).valid_mass == 0


def test_a_cue_is_scored_where_it_is_written_and_else_after_the_reasons(smol):
    vocabulary, reasons = smol.vocabulary, "The answer is B, says the first."
    cued = {f"Short.\n**Verdict:** {label}": p for label, p in (("A", 0.1), ("B", 0.4))}
    scripted = Scripted.saying(vocabulary, cued | {reasons: 0.5}).weights
    after = Scripted.saying(vocabulary, {" A": 0.9, " B": 0.1}).weights

    def weights(tokens):
        _, forced, answer = vocabulary.decode(tokens).partition(f"{reasons}\n\nVerdict:")
        return after(tokens[-1:] if answer else ()) if forced else scripted(tokens)

    d = lmchoice.pick(Scripted(vocabulary, weights), "Q:", ["A", "B"], cue="Verdict:")
    own = sum(n for text, n, _ in d.sample.replies if text.startswith("Short")) / d.sample.size
    assert 0.2 < own < 0.8
    assert d.joint == pytest.approx(own * np.array([0.2, 0.8]) + (1 - own) * np.array([0.9, 0.1]))


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("A is wordy. Verdict: B", 1),
        ("The answer is A, it claims.\n### **verdict**: **B**, by far", 1),
        ("I pick A, at first. My final verdict: B", 1),
        ("**Verdict:**\n\nA", 0),
        ('I will end with "Verdict: A" or the like. I pick B.', 1),
        ("<think>Verdict: A</think>I pick B.", 1),
        ("I pick A.\nVerdict: a tie", "unparsed"),
    ],
)
def test_a_counted_reply_is_read_after_its_cue(reply, answer):
    assert Reader(Question(Prompt("Q:", cue="Verdict:"), ("A", "B"))).read(reply).answer == answer


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"reply": "whole"}, "auto, direct or free"),
        ({"think": 500}, "think_budget"),
        ({"think_budget": 5}, "goes with `think=`"),
        ({"think": True, "think_budget": -1}, "from 0 to"),
        ({"think": True, "think_budget": range(10**9)}, "1 to 32 budgets"),
        ({"think": True, "think_budget": [9, 200]}, "room for 1.. tokens of thinking"),
        ({"think": True, "think_budget": [1, 2], "samples": 3}, "one budget"),
        ({"margin": 5}, "share"),
        ({"margin": 0}, "max_replies"),
        ({"max_replies": 1}, "from 2 to"),
        ({"margin": 0.1, "samples": 9}, "takes no `margin=`"),
        ({"cue": " : "}, "needs some words"),
        ({"cue": "So:", "extract": "x"}, "give one of them"),
        ({"cue": "So:", "reply": "direct"}, "give one of them"),
        ({"tolerance": 0.1, "reply": "free"}, "takes no free"),
    ],
)
def test_what_cannot_work_is_refused(tiny_model, asked, cause):
    with pytest.raises(InputError, match=cause):
        lmchoice.pick(tiny_model, "Q:", [1, 2], **asked)
