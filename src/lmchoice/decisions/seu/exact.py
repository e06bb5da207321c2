"""Choices to fit, where the responses are exact probabilities.

Spreading one choice over the options biases α down: the prior on β expects sampling noise in the
items' values, and reads its absence as low sensitivity. So choices are drawn, and the fits to
several sets are pooled. Each set is the most typical of many, which removes nearly all the luck
of the draw from the sensitivities and leaves the noise that the prior expects.
"""

from dataclasses import replace

import numpy as np

from lmchoice.decisions.data import Choices, Condition, Context
from lmchoice.decisions.seu.forward import choose

REPLICAS = 4
_CANDIDATES = 512


def is_exact(condition: Condition) -> bool:
    return any(choices.exact for choices in condition.contexts.values())


def drawn(condition: Condition, seed: int, replica: int = 0) -> Condition:
    """One choice for each presentation that has probabilities. Every model gets the same."""
    contexts = dict(condition.contexts)
    for context, choices in contexts.items():
        if choices.exact:
            rng = np.random.default_rng([seed, replica, int(choices.fingerprint[:16], 16)])
            contexts[context] = _typical(choices, context, rng)
    return condition.with_choices(contexts)


def _typical(choices: Choices, context: Context, rng: np.random.Generator) -> Choices:
    """The candidate whose totals lie nearest their expectations, by Mahalanobis distance.

    The totals are of surprise, of the first positions and of the chosen lotteries. For a chooser
    who follows the model, they hold all that the choices say of the overall sensitivity.
    """
    probs = choices.responses
    rows, width = np.arange(len(probs)), probs.shape[1]
    columns = [np.log(np.where(probs > 0, probs, 1))[..., None]]
    if choices.ordered:
        columns.append(np.broadcast_to(np.eye(width)[:, 1:4], (*probs.shape, min(width - 1, 3))))
    if context == "risky":
        columns.append(choices.pool[choices.shown][..., 1:])
    marks = np.concatenate(columns, axis=-1)  # (presentations, width, totals)
    marks = marks - np.einsum("pw,pwt->pt", probs, marks)[:, None]
    precision = np.linalg.pinv(np.einsum("pw,pws,pwt->st", probs, marks, marks), 1e-9)

    def distance(position: np.ndarray) -> float:
        total = marks[rows, position].sum(axis=0)
        return float(total @ precision @ total)

    best = min((choose(probs, rng) for _ in range(_CANDIDATES)), key=distance)
    return replace(choices, responses=np.eye(width)[best])
