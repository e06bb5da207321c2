"""One result, by option, from the results of a question's permutations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmchoice.answers.audit import Audit
from lmchoice.answers.detours import KEPT, Detour
from lmchoice.answers.distribution import Distribution, Searched, is_answered
from lmchoice.answers.free.estimate import Estimate
from lmchoice.answers.orders import design_of, fixing_option
from lmchoice.answers.question import Question
from lmchoice.answers.reader import Miss
from lmchoice.answers.sample import Sample


def averaged(question: Question, shown: Sequence[Distribution]) -> Distribution:
    """`shown` has one setting's result, all of one kind, for each of `shown_questions`."""
    first = shown[0]
    if option := fixing_option(question):
        note = (
            f"The option {option[:60]!r} points at others by their place, so the options keep "
            "their order, and there is no audit."
        )
        first = replace(first, prompt=replace(first.prompt, notes=(*first.prompt.notes, note)))
    by_budget = zip(*(d.smaller_budgets for d in shown), strict=True)
    smaller = tuple(averaged(question, each) for each in by_budget)
    if len(shown) == 1:
        return (
            first if question.open else replace(first, question=question, smaller_budgets=smaller)
        )
    orders = shown[: design_of(question).orders]
    joint = np.array([d.joint for d in shown])
    notes = tuple(dict.fromkeys(note for d in shown for note in d.prompt.notes))
    ceilings = [d.ceiling for d in orders if d.ceiling is not None]
    answered = is_answered(joint.sum(1)) & is_answered(joint[: len(orders)].mean(0).sum())
    return replace(
        first,
        question=question,
        joint=joint[: len(orders)].mean(0),
        prompt=replace(first.prompt, notes=notes),
        tied=any(d.tied for d in orders),
        detours=_mean_detours(orders),
        sample=first.sample and _pooled([d.sample for d in orders if d.sample]),
        ceiling=np.mean(ceilings, axis=0) if ceilings else None,
        search=first.search and _mean_search([d.search for d in orders if d.search]),
        audit=Audit(question, joint, answered, _replies_each(orders), first.by_first_token),
        estimate=first.estimate and Estimate.of_mean([d.estimate for d in orders if d.estimate]),
        smaller_budgets=smaller,
    )


def _replies_each(orders: Sequence[Distribution]) -> int | None:
    """How many replies to each order were counted, or would be as precise if they were."""
    first = orders[0]
    if first.estimate is None:
        return first.sample.size if first.sample else None
    sizes = [d.effective_replies / d.valid_mass for d in orders if d.valid_mass]
    return round(size) if np.isfinite(size := np.median(sizes or [np.inf])) else None


def _mean_detours(orders: Sequence[Distribution]) -> tuple[Detour, ...]:
    """Of those that each order kept, so a small one comes out low."""
    masses: dict[Detour, float] = {}
    for detour in (detour for d in orders for detour in d.detours):
        way = replace(detour, probability=0)
        masses[way] = masses.get(way, 0) + detour.probability / len(orders)
    largest = sorted(masses, key=lambda way: -masses[way])[:KEPT]
    return tuple(replace(way, probability=masses[way]) for way in largest)


def _pooled(samples: list[Sample]) -> Sample:
    replies = Counter[tuple[str, int | Miss]]()
    for sample in samples:
        for text, times, reading in sample.replies:
            replies[text, reading] += times
    return Sample(
        np.sum([sample.counts for sample in samples], axis=0),
        {miss: sum(sample.misses[miss] for sample in samples) for miss in samples[0].misses},
        [(text, times, reading) for (text, reading), times in replies.most_common()],
        np.sum([sample.opening_counts for sample in samples], axis=0),
        [trace for sample in samples for trace in sample.traces],
    )


def _mean_search(searches: list[Searched]) -> Searched:
    unexplored = float(np.mean([each.unexplored for each in searches]))
    return Searched(unexplored, searches[0].tolerance, sum(each.nodes for each in searches))
