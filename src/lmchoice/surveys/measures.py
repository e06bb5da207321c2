"""The figures that describe an answer, whether a row's or a pool's."""

import numpy as np

from lmchoice.answers import metrics
from lmchoice.answers.metrics import Floats
from lmchoice.answers.sample import noise_tv
from lmchoice.surveys.results import Answer

NAMES = (
    "valid_mass", "mode", "p_mode", "tv", "noise_tv", "uniform_tv",
    "score", "score_sd", "score_se", "target_score", "wasserstein",
)  # fmt: skip


def measure(answer: Answer) -> dict[str, object]:
    """Each of `NAMES` that applies, with an entry for each setting."""
    p, options, target = answer.probabilities, answer.form.options, answer.target
    found: dict[str, object] = {
        "valid_mass": answer.valid_mass,
        "mode": [None if np.isnan(row[0]) else metrics.mode(row, options) for row in p],
        "p_mode": p.max(1),
    }
    sampled = np.isfinite(answer.replies) & (answer.replies > 0)
    if target is not None:
        found["tv"] = metrics.total_variation(p, target)
        found["uniform_tv"] = metrics.total_variation(target)  # what a blind guess would score
        if sampled.any():
            found["noise_tv"] = [
                noise_tv(shares, max(1, round(count))) if counted else np.nan
                for shares, count, counted in zip(target, answer.replies, sampled, strict=True)
            ]
    if answer.form.scores is not None:
        scores = np.array(answer.form.scores)
        mean = p @ scores
        spread = np.sqrt((p * (scores - mean[:, None]) ** 2).sum(1))
        found |= {"score": mean, "score_sd": spread}
        if sampled.any():
            found["score_se"] = spread / np.sqrt(np.where(sampled, answer.replies, np.nan))
        if target is not None:
            found |= {"target_score": target @ scores, "wasserstein": _moved(p - target, scores)}
    return found


def _moved(difference: Floats, scores: Floats) -> Floats:
    """The earth mover's distance: how far along the scale the mean answer must be moved."""
    order = scores.argsort()
    return np.asarray(np.abs(difference[:, order].cumsum(1)[:, :-1]) @ np.diff(scores[order]))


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
