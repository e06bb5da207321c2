"""How far answers agree with the truth, and raters with each other: on classes and on scales."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from lmchoice.answers.metrics import Floats
from lmchoice.results.evaluation.judged import NONE, Judged
from lmchoice.results.evaluation.ranks import correlations
from lmchoice.results.intervals import Statistic, average, mean, shares_of, sums_by

NO_ANSWER = "(no answer)"

Statistics = dict[str, Statistic]


def known(statistics: dict[str, Statistic | None]) -> Statistics:
    return {name: each for name, each in statistics.items() if each is not None}


def class_statistics(judged: Judged) -> Statistics:
    """Accuracy in its several senses, what guessing the commonest class gets, and kappa."""
    weights, counted = judged.weights, judged.counted

    def rate(values: Floats, rows: Any = True) -> Statistic | None:
        return mean(np.where(rows, values, np.nan), weights, "rate")

    statistics = {"accuracy": rate(judged.right, counted)}
    if ((judged.truth != NONE) & ~judged.answered).any():
        if judged.excludes:
            statistics["accuracy_all"] = rate(judged.right)
        else:
            statistics["accuracy_answered"] = rate(judged.right, judged.answered)
    if judged.right_by_order is not None:
        given, averaged = judged.right_by_order.T
        statistics["accuracy_given_order"] = rate(given, counted)
        statistics["accuracy_mean_order"] = rate(averaged, counted)
    if counted.any():
        commonest = sums_by(judged.truth[counted], weights[counted]).argmax()
        statistics["baseline_accuracy"] = rate(judged.truth == commonest, counted)
    return known(statistics | {"kappa": kappa(judged)})


def kappa(judged: Judged) -> Statistic | None:
    """Cohen's. No answer is a class that is never true. None if there is only one true class."""
    if (shares := shares_of(judged.weights, judged.counted)) is None:
        return None
    (rows, classes, parts), size = judged.votes, len(judged.classes)
    truth, right = np.maximum(judged.truth, 0), np.nan_to_num(judged.right)
    true, said = sums_by(truth, shares, size), sums_by(classes, shares[rows] * parts, size)
    if np.count_nonzero(true) < 2:
        return None
    observed, chance = float(shares @ right), float(true @ said)
    by_chance = said[truth] + sums_by(rows, parts * true[classes], len(judged)) - 2 * chance
    value = (observed - chance) / (1 - chance)
    slopes = (right - observed - (1 - value) * by_chance) / (1 - chance)
    return Statistic(value, shares * slopes, shares, "agreement", chance)


def confusion(judged: Judged) -> list[dict[str, Any]]:
    """How many labelled rows have each truth and answer. A tie counts in part for each class."""
    silent, size = np.flatnonzero(~judged.answered), len(judged.classes) + 1
    rows = np.r_[judged.votes.rows, silent]
    answers = np.r_[judged.votes.classes, np.full(len(silent), size - 1)]
    parts, kept = np.r_[judged.votes.parts, np.ones(len(silent))], judged.truth[rows] != NONE
    cells, which = np.unique((judged.truth[rows] * size + answers)[kept], return_inverse=True)
    counts, weights = (sums_by(which, w[kept]) for w in (parts, parts * judged.weights[rows]))
    totals, names = sums_by(cells // size, weights), (*judged.classes, NO_ANSWER)
    return [
        {
            "truth": names[cell // size],
            "answer": names[cell % size],
            "rows": count,
            "share": weight / totals[cell // size],
        }
        for cell, count, weight in zip(cells, counts, weights, strict=True)
        if weight > 0
    ]


def scale_statistics(score: Floats, true_score: Floats, weights: Floats) -> Statistics:
    """Over the rows that have both. `mean_error` is above 0 if the scores are too high."""
    errors = score - true_score
    return correlations(score, true_score, weights) | known(
        {"mae": mean(np.abs(errors), weights, "positive"), "mean_error": mean(errors, weights)}
    )


def rater_statistics(judged: Judged) -> Statistics:
    """Means over pairs of raters, and over the model with each rater alone.

    These two can be set side by side. Agreement with the raters' consensus cannot: it is higher.
    """
    statistics: Statistics = {}
    if (labels := judged.rater_classes) is not None:
        pairs = (
            replace(judged, answer=one, truth=other, excludes=True)
            for one, other in combinations(labels.T, 2)
        )
        alone = (replace(judged, truth=own) for own in labels.T)
        for prefix, sides in ("rater", pairs), ("model_rater", alone):
            statistics |= _averaged(prefix, map(class_statistics, sides), ["accuracy", "kappa"])
    if (scores := judged.rater_scores) is not None and judged.score is not None:
        with_model = [(judged.score, own) for own in scores.T]
        for prefix, both in ("rater", combinations(scores.T, 2)), ("model_rater", with_model):
            each = (scale_statistics(one, other, judged.weights) for one, other in both)
            statistics |= _averaged(prefix, each, ["spearman", "kendall", "mae"])
    return statistics


def _averaged(
    prefix: str, by_pair: Iterable[Statistics], names: list[str]
) -> Iterator[tuple[str, Statistic]]:
    """A pair counts by the rows that it shares, and only running means are held."""
    means: dict[str, tuple[Statistic, int]] = {}
    for statistics in by_pair:
        for name in filter(statistics.__contains__, names):
            new = statistics[name]
            so_far, rows = means.get(name, (new, 0))
            means[name] = average(so_far, new, new.rows / (rows + new.rows)), rows + new.rows
    return ((f"{prefix}_{name}", means[name][0]) for name in names if name in means)
