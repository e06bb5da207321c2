"""What became of a result's replies."""

import numpy as np

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.reader import MISSES

REPLY_COUNTS = ("replies", *MISSES)


def reply_counts(d: Distribution) -> list[float]:
    """One for each of `REPLY_COUNTS`. NaN unless it is sampled."""
    if d.sample is None:
        return [np.nan] * len(REPLY_COUNTS)
    return [d.sample.size, *(d.sample.misses[miss] for miss in MISSES)]
