"""The true mean or rate, from a few labels and the judge's answers to all rows.

This is prediction-powered inference with power tuning (PPI++, of Angelopoulos, Duchi and Zrnic):
the labels' own mean, moved by how the judge's mean differs between unlabelled and labelled rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from lmchoice.answers.metrics import Floats
from lmchoice.results.evaluation.judged import Judged
from lmchoice.results.intervals import Clusters, Flags, Scale, Statistic, Z, critical_value, mean

FEWEST_CORRECTED = 10  # labelled rows

_MOST_RATES = 20  # classes
_AFFIRMING = ("yes", "true", "1", "correct", "pass", "positive")
_UNLIKE = 3.3  # standard errors; a random sample is so far out one time in a thousand


@dataclass(frozen=True)
class Correction:
    """Three estimates of one mean: from the labels, from the judge, and from both."""

    labelled: Statistic
    model: Statistic
    corrected: Statistic
    slope: float  # of the truth on the judge's answer
    looks_random: bool  # the judge finds the labelled rows like the others

    def labels_needed(self, width: float, clusters: Clusters) -> int | None:
        """How many labelled rows in all give an interval so wide. None if these rows cannot.

        A part of the variance falls with the labels. The rest is that of the judge's own mean,
        and falls only with more rows.
        """
        now, floor = clusters.variance(self.corrected), clusters.variance(self.model)
        floor = min(floor * self.slope**2, now)
        labels, units = self.labelled.rows, clusters.units(self.labelled.shares)
        ends = clusters.interval(self.corrected)
        if not now > floor:  # no error has been seen, and the interval narrows as 1 / labels
            needed = labels * (ends.upper - ends.lower) / width
        else:
            point = Z
            for _ in range(3):  # Student's point depends on the answer
                if (room := (width / 2 / point) ** 2 - floor) <= 0:
                    return None
                needed = max(labels * (now - floor) / room, FEWEST_CORRECTED)
                point = critical_value(max(units * needed / labels, 2))
        return ceil(needed) if needed <= self.model.rows else None


def corrections(judged: Judged, rated: Flags) -> Iterator[tuple[str | None, Correction]]:
    """For the score, with None; or else for the rate of each class, or of one of two.

    `rated` marks the rows that people saw. One on which they were split is of no class.
    """
    if judged.score is not None and judged.true_score is not None:
        values = judged.true_score[judged.labelled]
        scale: Scale = (
            "rate" if np.isin(values, (0, 1)).all() and judged.scores_are_shares else "plain"
        )
        if correction := correct(judged.true_score, judged.score, judged, scale):
            yield None, correction
        return
    for number in _rated_classes(judged):
        truth = np.where(rated, judged.truth == number, np.nan)
        if correction := correct(truth, _predicted(judged, number), judged, "rate"):
            yield judged.classes[number], correction


def correct(truth: Floats, said: Floats, judged: Judged, scale: Scale) -> Correction | None:
    """None without labelled rows, unlabelled rows and some answers. `truth` is NaN if unlabelled.

    A row with no answer is given the mean one: any rule will do that does not look at the label.
    """
    weights, is_labelled = judged.weights, ~np.isnan(truth)
    if (overall := mean(said, weights)) is None:
        return None
    said = np.where(np.isnan(said), overall.value, said)
    labelled = mean(truth, weights, scale)
    model = mean(said, weights, "share" if scale == "rate" else scale)
    inside, outside = (mean(said, weights * rows) for rows in (is_labelled, ~is_labelled))
    if not (labelled and model and inside and outside) or labelled.rows < FEWEST_CORRECTED:
        return None
    spread = float(model.influence @ (said - model.value)) * model.rows / (model.rows - 1)
    covariance = float(labelled.influence @ (said - inside.value))
    ratio = float((outside.shares @ outside.shares) / (inside.shares @ inside.shares))
    power = float(np.clip(covariance / spread / (1 + ratio), 0, 1)) if spread > 1e-20 else 0.0
    gap = Statistic(
        outside.value - inside.value, outside.influence - inside.influence, labelled.shares
    )
    value = labelled.value + power * gap.value
    corrected = Statistic(
        min(max(value, 0), 1) if scale == "rate" else value,
        labelled.influence + power * gap.influence,
        labelled.shares,
        "agreement" if scale == "rate" else "plain",
    )
    by_chance = spread * float(inside.shares @ inside.shares) * (1 + ratio)
    noise = np.sqrt(max(judged.clusters.variance(gap), by_chance))
    looks_random = bool(abs(gap.value) <= _UNLIKE * noise + 1e-12)
    return Correction(labelled, model, corrected, power * (1 + ratio), looks_random)


def _rated_classes(judged: Judged) -> list[int]:
    """How often the truth is option C says nothing, unless the options are a pair."""
    names = [name.casefold() for name in judged.classes]
    if len(names) > _MOST_RATES or (judged.by_place and judged.wins is None):
        return []
    if len(names) == 2:
        return [int(names[1] in _AFFIRMING)]
    return list(range(len(names)))


def _predicted(judged: Judged, number: int) -> Floats:
    if judged.probabilities is not None:
        return judged.probabilities[:, number]
    return np.where(judged.answered, judged.answer == number, np.nan)
