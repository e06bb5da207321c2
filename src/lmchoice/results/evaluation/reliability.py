"""Whether probabilities mean what they say: scoring rules, and the calibration error."""

from dataclasses import replace
from typing import Any

import numpy as np

from lmchoice.answers.metrics import Floats
from lmchoice.results.evaluation.agreement import Statistics, known
from lmchoice.results.evaluation.judged import NONE, Judged
from lmchoice.results.intervals import Interval, Ints, Z, critical_value, mean, shares_of, sums_by

BINS = 10
_SIMULATIONS = 2000


def true_probabilities(judged: Judged) -> Floats:
    """What each row gives to its true class. NaN with no label, verdict or probabilities."""
    if judged.probabilities is None:
        return np.full(len(judged), np.nan)
    given = judged.probabilities[np.arange(len(judged)), judged.truth]
    return np.where(judged.truth == NONE, np.nan, given)


def scoring_rules(judged: Judged) -> Statistics:
    """The Brier score, which is halved for two classes; and the log loss, unless it is infinite."""
    if (p := judged.probabilities) is None:
        return {}
    true = true_probabilities(judged)
    most = 1 if p.shape[1] == 2 else 2
    brier = mean(np.maximum((p**2).sum(1) - 2 * true + 1, 0) * most / 2, judged.weights, "positive")
    rules = {"brier": brier and replace(brier, most=most)}
    if not (true == 0).any():
        rules["log_loss"] = mean(-np.log(true), judged.weights, "positive")
    return known(rules)


def reliability(judged: Judged) -> list[dict[str, Any]]:
    """For each bin of confidence that has rows: their mean confidence, and their accuracy."""
    if (binned := _binned(judged)) is None:
        return []
    (bins, confidence, shares), lines = binned, []
    for number in np.unique(bins[shares > 0]).tolist():
        own = shares * (bins == number)
        if accuracy := mean(judged.right, own, "rate"):
            estimate, lower, upper, rows = judged.clusters.interval(accuracy)
            about = {"above": number / BINS, "up_to": (number + 1) / BINS, "rows": rows}
            about["confidence"] = float(own @ confidence / own.sum())
            lines.append(about | {"accuracy": estimate, "lower": lower, "upper": upper})
    return lines


def calibration_error(judged: Judged) -> Interval | None:
    """The ECE: the mean gap between confidence and accuracy, over bins of equal width.

    Noise alone makes gaps, so the estimate is too high and the usual interval would never hold 0.
    The lower end allows for that by simulating the noise, with each gap taken to be only what it
    surely is. The upper end is the usual one, less the bias that the simulation shows.
    """
    if (binned := _binned(judged)) is None:
        return None
    bins, confidence, shares = binned
    if np.isnan(widening := critical_value(judged.clusters.units(shares)) / Z):
        return None
    misses = np.nan_to_num(judged.right) - confidence
    gaps = sums_by(bins, shares * misses, BINS)
    influences = np.array([shares * (misses * (bins == n) - gap) for n, gap in enumerate(gaps)])
    covariance = judged.clusters.covariance(influences, shares)
    # A small bin that happens to be all right shows less variance than its confidence implies.
    implied = sums_by(bins, shares**2 * confidence * (1 - confidence), BINS)
    covariance += np.diag(np.maximum(implied - np.diag(covariance), 0))
    sizes, directions = np.linalg.eigh(covariance)
    normal = np.random.default_rng(0).standard_normal((_SIMULATIONS, BINS))
    noise = widening * (normal * np.sqrt(np.maximum(sizes, 0))) @ directions.T
    sure = np.maximum(np.abs(gaps) - np.sqrt(np.diag(covariance)), 0) * np.sign(gaps)
    value, rows = float(np.abs(gaps).sum()), int((shares > 0).sum())
    excess = float(np.quantile(np.abs(sure + noise).sum(1), 0.975) - np.abs(sure).sum())
    bias = float(np.abs(gaps + noise).sum(1).mean()) - value
    shortfall = max(Z * float((noise @ np.sign(gaps)).std()) - bias, 0)
    return Interval(value, max(value - excess, 0), min(value + shortfall, 1), rows)


def _binned(judged: Judged) -> tuple[Ints, Floats, Floats] | None:
    """Each row's bin, confidence and share of the weight. A bin holds its upper edge."""
    if judged.confidence is None:
        return None
    usable = ~np.isnan(judged.confidence + judged.right) & judged.answered
    if (shares := shares_of(judged.weights, usable)) is None:
        return None
    confidence = np.where(usable, judged.confidence, 0)
    return np.searchsorted(np.arange(1, BINS) / BINS, confidence), confidence, shares
