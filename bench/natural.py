"""The natural event: its time beside the strict one's, and its verdicts beside sampled replies."""

from functools import partial
from unittest.mock import patch

import lmchoice
from bench.pick import JOBS, LINE, MEDIUM, SMALL, load
from bench.surveys import RUBRIC, judged_items
from bench.timing import run_parts, side_by_side, verdict
from lmchoice.answers import exact
from lmchoice.answers.plan import plan
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.validation import agreement

JUDGES = {
    "yes or no": ("Is the answer right? Reply Yes or No.", "", ("Yes", "No")),
    "1 to 10": ("Score it from 1 to 10.", "Score:", tuple(map(str, range(1, 11)))),
}
MOODS = ["positive", "negative", "neutral"]
FIRST_QUESTIONS = [
    ("Is the sun a planet? Answer yes or no.", ["yes", "no"]),
    ("Can a penguin fly? Answer yes or no.", ["yes", "no"]),
    ("True or false: spiders have six legs.", ["true", "false"]),
    ("Ice floats on water. Answer true or false.", ["true", "false"]),
    (
        "Which planet is the largest?\nA. Mars\nB. Jupiter\nC. Venus\nD. Earth\n"
        "Answer with the letter.",
        list("ABCD"),
    ),
    (
        "Which of these is a metal?\nA. Oxygen\nB. Salt\nC. Copper\nD. Glass\n"
        "Reply with only the letter.",
        list("ABCD"),
    ),
    ("Is this review positive, negative or neutral?\nThe soup was cold and the staff rude.", MOODS),
    ("Sentiment, in one word (positive, negative or neutral): I loved every page of it.", MOODS),
]
SAMPLES = 200


def scored(model, prompts, options, stop):
    plans = [plan(model, Question(prompt, options, stop)) for prompt in prompts]
    return exact.score(model, plans, [lmchoice.Decoding()])


def branches_read(job):
    with patch.object(
        exact._Tally, "advance", autospec=True, side_effect=exact._Tally.advance
    ) as spy:
        job()
    return spy.call_count


def speed(_):
    """The model is loaded. A table is 16 prompts that share a rubric."""
    model = load(SMALL)
    pick = partial(lmchoice.pick, model, reply="direct")
    jobs = {name: partial(pick, *job) for name, job in JOBS.items()}
    jobs["yes or no"] = partial(pick, *FIRST_QUESTIONS[0])
    jobs["1 to 100, 29 settings"] = partial(lmchoice.sweep, model, *JOBS["1 to 100"])
    for name, (ask, prefill, options) in JUDGES.items():
        prompts = [Prompt(f"{item}\n{ask}", False, RUBRIC, prefill) for item in judged_items(16)]
        jobs[f"judge table, {name}"] = partial(scored, model, prompts, options)
    for name, job in jobs.items():
        events = {"natural": partial(job, stop=None), "strict": partial(job, stop=LINE)}
        read = {event: branches_read(run) for event, run in events.items()}
        seconds = side_by_side(events, rounds=3)
        print(
            f"{name}:", "; ".join(f"{e} {seconds[e]:.2f} s, {read[e]:,} branches" for e in events)
        )
        verdict("  natural over strict", seconds["natural"] / seconds["strict"], "x", at_most=1.3)


def told(d):
    shares = "" if d.mode is None else f" {d.probability(d.mode):.0%}"
    return f"{d.mode or 'no verdict'}{shares} ({d.valid_mass:.2f})"


def verdicts(_):
    """With a direct reply. p tests the exact result against how the sampled replies open."""
    for name in MEDIUM, "allenai/OLMo-2-0425-1B-Instruct":
        ask = partial(lmchoice.pick, load(name))
        for text, options in FIRST_QUESTIONS:
            natural, sampled = (
                ask(text, options, reply="direct"),
                ask(text, options, samples=SAMPLES, max_tokens=48),
            )
            p = agreement(natural.joint, sampled.sample.opening_counts, SAMPLES, 0).p_value
            print(
                f"{name}, {text[:30]!r}: strict {told(ask(text, options, stop=LINE))}; "
                f"natural {told(natural)}; sampled {told(sampled)} {sampled.sample.counts}; "
                f"p {p:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    run_parts(speed=speed, verdicts=verdicts)
