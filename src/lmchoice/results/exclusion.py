"""Which results are left out of an analysis."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def is_excluded(
    valid_mass: ArrayLike, threshold: ArrayLike, has_verdict: ArrayLike = True
) -> NDArray[np.bool_]:
    """True where valid mass is zero or below `threshold`, or the result gives no verdict.

    The arguments broadcast, so a study may hold some of its results to a stricter threshold.
    """
    mass = np.asarray(valid_mass)
    return np.asarray(~((mass > 0) & (mass >= np.asarray(threshold)) & np.asarray(has_verdict)))
