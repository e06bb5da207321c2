"""Probabilities as measurements of logits: their scale, and what a zero says."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmchoice.decisions.data import Choices, Condition, Floats

_FEWEST_WITH_ODDS = 10


class Scale(NamedTuple):
    """Root mean squares of the centred log-probabilities. Priors are set in these units, so that
    dividing every logit by a temperature divides every estimate by it."""

    whole: float
    unit: float  # without the positions' means


def log_probabilities(choices: Choices) -> Floats:
    """(presentations, width) relative to each one's largest; for a zero, the most that it can be.

    Decoding drops the least likely options, so a zero is below all that were kept. Under top-k
    that is all that is known. Otherwise it is also below a threshold: under top-p, the least that
    a complete presentation has; under min-p, the least ratio to the largest that is seen anywhere.
    """
    shown, probs = choices.shown >= 0, choices.responses
    sizes, kept = shown.sum(axis=1), (probs > 0).sum(axis=1)
    least = np.where(probs > 0, probs, 1).min(axis=1)
    bound = least
    if kept.max() < 2 or (kept != np.minimum(sizes, kept.max())).any():
        whole = kept == sizes
        floor = least[whole if whole.sum() >= _FEWEST_WITH_ODDS else ...].min()
        most = probs.max(axis=1)
        threshold = np.maximum(floor / (1 - min(floor, 0.5)), (least / most).min() * most)
        bound = np.minimum(least, _rounded_to(probs, floor) / 2 or threshold)
    logs = np.log(np.where(probs > 0, probs, bound[:, None]))
    return np.asarray((logs - logs.max(axis=1, keepdims=True)) * shown)


def _rounded_to(probs: Floats, least: float) -> float:
    """The step of a grid, or 0. Rows that were scaled to sum to 1 have left it, so most will do."""
    inside = probs[(probs > 0) & (probs < 1)]
    for step in 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6, max(least, 1e-6):
        off = np.abs(inside - step * np.rint(inside / step))
        if least > step / 2 and len(inside) > 1 and (off < 1e-9).mean() > 0.5:
            return step
    return 0.0


def centred(logs: Floats, shown: np.ndarray) -> Floats:
    """Less the mean of each display, along the last axis; 0 where nothing is `shown`."""
    logs = np.where(shown, logs, 0)
    return np.asarray((logs - logs.sum(-1, keepdims=True) / shown.sum(-1, keepdims=True)) * shown)


def scale_of(choices: Choices) -> Scale:
    shown = choices.shown >= 0
    logs, sizes = centred(log_probabilities(choices), shown), shown.sum(axis=1)
    rest = logs.copy()
    for size in np.unique(sizes) if choices.ordered else ():
        if (like := sizes == size).sum() >= _FEWEST_WITH_ODDS:
            rest[like] -= rest[like].mean(axis=0)
    whole, unit = (float(np.sqrt((each**2).sum() / shown.sum())) for each in (logs, rest))
    whole = max(whole, 1e-6)
    return Scale(whole, max(unit, whole / 1000))


def with_odds_or_choices(condition: Condition) -> Condition:
    """Probabilities that are nearly all 0 or 1 have too few log-odds, and become choices."""
    contexts, notes = dict(condition.contexts), list(condition.notes)
    for context, choices in contexts.items():
        probs = choices.responses
        likeliest = probs == probs.max(axis=1, keepdims=True)
        odds = ((probs > 0) & ~likeliest).any(axis=1).sum()
        zeros = ((probs == 0) & (choices.shown >= 0)).any(axis=1).sum()
        if choices.exact and odds < min(_FEWEST_WITH_ODDS, zeros):
            contexts[context] = replace(choices, responses=likeliest.astype(np.float64))
            notes.append(
                f"Only {odds} of the {context} presentations have log-odds, as the rest of the "
                "probabilities are 0, 1 or tied. The likeliest options are fitted as choices."
            )
    return replace(condition.with_choices(contexts), notes=tuple(notes))
