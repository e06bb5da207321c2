"""Which rows a judge may decide alone, at an error rate that the user chooses.

This is "learn then test": each candidate threshold of confidence is a hypothesis, that the rows
above it err too often, and the tests together wrongly reject any at most one time in twenty.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from lmchoice.answers.metrics import Floats
from lmchoice.errors import InputError, keyword
from lmchoice.results.evaluation.judged import Judged
from lmchoice.results.intervals import Flags, shares_of

RISK = 0.05  # that the guarantee fails

_GROWTH = 1.1  # each candidate decides so many times the labelled rows of the one before
_STARTS = 3


class Triage(NamedTuple):
    threshold: float | None  # rows with a higher confidence are decided; None if none can be
    decided: Flags


def fewest_labels(max_error: float) -> int:
    """With fewer, even no error at all would not show that the rate is below `max_error`."""
    return int(np.ceil(np.log(RISK) / np.log1p(-max_error)))


def triage(judged: Judged, max_error: float) -> Triage:
    """The lowest threshold at which the decided rows' error rate is shown to be low enough.

    The candidates are tested from the strictest on, and a rejection hands its level to the next.
    One early error would end such a sequence, so the risk is divided among a few starts.
    """
    if judged.confidence is None:
        raise InputError(
            f"{keyword('max_error')} needs the judge's confidence: evaluate a survey's results, or "
            f"give {keyword('confidence')} or {keyword('probabilities', 'probability')}"
        )
    confidence = np.where(judged.answered, judged.confidence, np.nan)
    labelled = ~np.isnan(confidence + judged.right) & (judged.weights > 0)
    # Which candidates could pass depends on no label, so leaving out the others costs nothing.
    candidates = [
        (threshold, *evidence)
        for threshold in _thresholds(confidence[labelled], fewest_labels(max_error))
        if (evidence := _evidence(judged, labelled & (confidence > threshold), max_error))
    ]
    able = [each for each in candidates if each[1] <= RISK / _STARTS] or candidates[-1:]
    starts = {len(able) * number // _STARTS for number in range(_STARTS)}
    level, best = 0.0, None
    for number, (threshold, _, p_value) in enumerate(able):
        level += RISK / len(starts) if number in starts else 0
        if p_value <= level:
            best = threshold
        else:
            level = 0.0
    return Triage(best, confidence > (np.inf if best is None else best))


def _thresholds(confidence: Floats, fewest: int) -> list[float]:
    """From the highest down, and at last one that decides every row."""
    ranked = np.sort(confidence)[::-1]
    steps = np.arange(np.log(max(len(ranked), 1) / fewest) / np.log(_GROWTH))
    sizes = (fewest * _GROWTH**steps).astype(int)
    return [*dict.fromkeys(ranked[sizes[sizes < len(ranked)]].tolist()), -1.0]


def _evidence(judged: Judged, rows: Flags, max_error: float) -> tuple[float, float] | None:
    """The least p-value that these rows could give, and the one that they do.

    It is the exact binomial test. A cluster counts as one row, as if its rows all erred together.
    """
    if (shares := shares_of(judged.weights, rows)) is None:
        return None
    size = judged.clusters.units(shares)
    errors = size * min(max(1 - float(shares @ np.nan_to_num(judged.right)), 0), 1)
    return (1 - max_error) ** size, float(betainc(size - errors, errors + 1, 1 - max_error))
