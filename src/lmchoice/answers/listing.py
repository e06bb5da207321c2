"""A row of logits from the log-probabilities of only some tokens."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from lmchoice.errors import ServiceError

_ZERO = -9999.0  # how vLLM writes minus infinity
_ROUNDING = 0.02  # of separate passes in half precision


def fill_out(listed: Mapping[int, float], size: int) -> NDArray[np.float32]:
    """The other tokens share what is left. At the model prior, the listed ones are then exact."""
    values = np.array(list(listed.values()), dtype=float)
    values[values <= _ZERO] = -np.inf
    others = size - len(listed)
    left = 1 - np.exp(np.minimum(values, 1)).sum()
    if others and not left > -_ROUNDING:
        raise ServiceError(
            "the server's log-probabilities add up to more than 1: it may send logits"
        )
    row = np.full(size, np.log(left / others) if others and left > 0 else -np.inf, dtype=np.float32)
    row[list(listed)] = values
    return row
