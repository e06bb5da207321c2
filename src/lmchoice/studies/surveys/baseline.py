"""What a panel that never reads the question would score: the mean target by position."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lmchoice.answers.metrics import Floats, total_variation
from lmchoice.studies.surveys.pools import Pool


def baseline_distances(pools: Sequence[Pool], targets: Sequence[Floats | None]) -> Floats:
    """[pools, settings]: each target's TV from the mean of its group's other questions' targets.

    Those are the questions with as many options. A question's own target is left out, or a survey
    of one question would have a perfect baseline. NaN where there is no target, or no other.
    """
    alike: dict[tuple[str, int], dict[int, Floats]] = defaultdict(dict)
    for number, (pool, target) in enumerate(zip(pools, targets, strict=True)):
        if target is not None:
            alike[pool.group, target.shape[1]][number] = target
    settings = max((len(target) for target in targets if target is not None), default=1)
    distances = np.full((len(pools), settings), np.nan)
    for members in alike.values():
        own = np.array(list(members.values()))  # [questions, settings, options]
        is_known = own.sum(2, keepdims=True) > 0  # a pool that no row answered has no mean target
        others = is_known.sum(0) - is_known
        guesses = (own.sum(0) - own) / np.where(is_known & (others > 0), others, np.nan)
        distances[list(members)] = total_variation(guesses, own)
    return distances
