"""The figures that describe an answer, whether a row's or a pool's."""

from collections.abc import Sequence

import numpy as np

from lmchoice.answers import metrics
from lmchoice.answers.metrics import Floats
from lmchoice.answers.sample import noise_tv
from lmchoice.results.reply_counts import REPLY_COUNTS
from lmchoice.studies.surveys.answer import Answer

NAMES = (
    "valid_mass", "mode", "p_mode", *metrics.DISTANCES, "noise_tv", "uniform_tv", "accuracy",
    "error_rate",
    "score", "score_sd", "score_se", "target_score", "wasserstein", *REPLY_COUNTS, "unread_shift",
)  # fmt: skip
POOL_NAMES = "baseline_tv", "answered", "tv_upper", "shares_tv"


def measure(answer: Answer, from_uniform: bool) -> dict[str, object]:
    """Each of `NAMES` that applies, with an entry for each setting.

    Distances are `from_uniform`, or from any target. Nothing else takes uniform for a target.
    """
    p, options, target = answer.probabilities, answer.form.options, answer.target
    figures: dict[str, object] = {
        "valid_mass": answer.valid_mass,
        "mode": [None if np.isnan(row[0]) else metrics.mode(row, options) for row in p],
        "p_mode": p.max(1),
    }
    sampled = np.isfinite(answer.replies) & (answer.replies > 0) & ~np.isnan(p[:, 0])
    goal = np.full(p.shape, 1 / len(options)) if from_uniform else target
    if goal is not None:
        figures |= {name: distance(p, goal) for name, distance in metrics.DISTANCES.items()}
        figures["uniform_tv"] = metrics.total_variation(goal)  # what a blind guess would score
        if sampled.any():
            figures["noise_tv"] = [
                noise_tv(shares, max(1, round(count))) if counted else np.nan
                for shares, count, counted in zip(goal, answer.replies, sampled, strict=True)
            ]
    if answer.form.scores is not None:
        scores = np.array(answer.form.scores)
        mean = p @ scores
        spread = np.sqrt((p * (scores - mean[:, None]) ** 2).sum(1))
        figures |= {"score": mean, "score_sd": spread}
        if sampled.any():
            figures["score_se"] = spread / np.sqrt(np.where(sampled, answer.replies, np.nan))
        if target is not None:
            figures["target_score"] = target @ scores
            figures["wasserstein"] = wasserstein(p, target, answer.form.scores)
    if answer.counts is not None:
        figures |= dict(zip(REPLY_COUNTS, answer.counts.T, strict=True))
    figures |= answer.figures
    if goal is None and "error_rate" not in figures:
        figures.pop("tv_upper", None)
    return figures


def wasserstein(p: Floats, target: Floats, scores: Sequence[float]) -> Floats:
    """The earth mover's distance: how far along the scale the mean answer must be moved."""
    order = np.argsort(scores)
    gaps = np.diff(np.take(scores, order))
    return np.asarray(np.abs((p - target)[..., order].cumsum(-1)[..., :-1]) @ gaps)


def diversity(answer: Answer, draws: int) -> dict[str, object]:
    """For draws that each take a row by its weight. Only an exact result knows its rare answers."""
    distinct, duplicates, effective = np.full((3, len(answer.joint)), np.nan)
    for setting, joint in enumerate(answer.joint):
        if answer.replies[setting] == np.inf:
            distinct[setting] = metrics.expected_distinct(joint, draws)
            if joint.any():
                p = joint / joint.sum()
                duplicates[setting] = draws - metrics.expected_distinct(p, draws)
                effective[setting] = len(p) * np.exp(-metrics.entropy_deficit(p))
    # The first of equals, with rounding apart.
    best = np.arange(len(distinct)) == np.nan_to_num(distinct).round(6).argmax()
    return {
        "valid_mass": answer.valid_mass,
        "effective_options": effective,
        "duplicates": duplicates,
        "distinct_valid": distinct,
        "best": best & (distinct > 0),
    }
