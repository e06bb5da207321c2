"""What one model says to one row, or to a pool of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats, normalised, total_variation
from lmchoice.results.exclusion import is_excluded
from lmchoice.results.reply_counts import reply_counts
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.rows import Row


@dataclass(frozen=True, slots=True)
class Answer:
    """Arrays have an entry for each setting."""

    form: Form
    probabilities: Floats  # [settings, options]; NaN where there is no verdict
    valid_mass: Floats
    target: Floats | None  # [settings, options]
    replies: Floats  # how many valid ones its precision is worth; infinite if exact
    joint: Floats  # [settings, options]
    usable: NDArray[np.bool_]  # it may be pooled
    counts: Floats | None  # [settings, REPLY_COUNTS], NaN where exact; None if every setting is
    figures: Mapping[str, Floats] = field(default_factory=dict)  # those that shares cannot give
    bounded: NDArray[np.bool_] | None = None  # by one reply, so that `joint` is only the least


def credit(probabilities: Floats, target: Floats) -> Floats:
    """For each line: 1 if its top option is right, a part if several tie, NaN with no verdict."""
    tops = probabilities >= probabilities.max(1, keepdims=True) - 1e-12
    return np.asarray((normalised(tops.astype(float)) * (target > 0)).sum(1))


def row_answer(row: Row, form: Form, results: Sequence[Distribution], exclude: float) -> Answer:
    """`results` has one for each setting. Below a valid mass of `exclude`, it is not usable."""
    joint = np.array([d.joint for d in results])
    valid_mass = joint.sum(1).clip(max=1)
    verdict = np.array([d.probabilities is not None for d in results])
    p = normalised(joint * verdict[:, None])
    target = None if row.target is None else np.broadcast_to(row.target, joint.shape)
    figures, counts = {}, None
    if target is not None and row.has_right_answer:
        if row.either:  # the model may divide its answer between them as it likes
            own = normalised(p * (target > 0))
            target = np.where(np.isnan(own), target, own)
        figures["error_rate"] = total_variation(p, target)
        figures["accuracy"] = credit(p, target)
    if any(d.sample for d in results):
        counts = np.array([reply_counts(d) for d in results])
        figures["unread_shift"] = np.array(
            [d.sample.unread_shift if d.sample else np.nan for d in results]
        )
    replies = np.array([d.effective_replies for d in results])
    bounded = np.array([d.by_first_token for d in results])
    usable = ~is_excluded(valid_mass, exclude, verdict)
    return Answer(form, p, valid_mass, target, replies, joint, usable, counts, figures, bounded)
