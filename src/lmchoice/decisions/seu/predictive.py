"""What a posterior says of the choices: predictive checks, and the values behind them."""

from typing import Any

import numpy as np
from scipy.special import entr

from lmchoice.decisions.data import Floats
from lmchoice.decisions.seu.encoding import Displays
from lmchoice.decisions.seu.forward import Batch, batches
from lmchoice.decisions.seu.posterior import Posterior

STATISTICS = ("ll", "modal", "prob")
TIE = 1e-9
_DRAWS_FOR_VALUES = 200


def predictive_checks(posterior: Posterior) -> tuple[dict[str, float], dict[str, bool]]:
    """P(replicated ≥ observed) for each statistic of a published model.

    Also, for each context, whether some draw makes every choice the best on its menu.
    """
    rng = np.random.default_rng(posterior.sampler.seed)
    excess: dict[str, list[Floats]] = {}
    flawless: dict[str, list[bool]] = {}
    for problem, z in posterior.replicas:
        for each in problem.displays:
            flawless.setdefault(each.context, []).append(False)
        for batch in batches(problem.data, z):
            for each in problem.displays:
                observed, replicated = _statistics(batch, each, rng)
                excess.setdefault(each.context, []).append(replicated - observed)
                flawless[each.context][-1] |= bool(observed[1].max() == each.counts.sum())
    joined = {context: np.concatenate(parts, axis=1) for context, parts in excess.items()}
    p_values = {
        f"{name}_{context}": float((values >= -TIE).mean())
        for context, by_statistic in joined.items()
        for name, values in zip(STATISTICS, by_statistic, strict=True)
    }
    if len(joined) == 2:
        p_values["ll_combined"] = float((np.sum(list(joined.values()), axis=0)[0] >= -TIE).mean())
    return p_values, {context: bool(np.mean(found) >= 0.5) for context, found in flawless.items()}


def values(posterior: Posterior) -> dict[str, dict[str, Any]]:
    """For each context, as posterior means: the alternatives' expected utilities, the entropy of
    their probabilities (nats), and each menu's gap between its best two."""
    problem = posterior.replicas[0][0]
    z = posterior.z.reshape(-1, problem.size)
    z = z[:: max(1, len(z) // _DRAWS_FOR_VALUES)]
    found: dict[str, dict[str, Any]] = {}
    for each in problem.displays:
        pool = problem.conditions[0].contexts[each.context].pool
        shown = each.shown[np.unique(each.menu, return_index=True)[1]]
        utility, entropy, gap = np.zeros(len(pool)), np.zeros(len(pool)), np.zeros(len(shown))
        for chooser, *_ in batches(problem.data, z):
            eta = chooser.values[:, each.slot, : len(pool)]
            ranked = np.sort(np.where(shown >= 0, eta[:, shown], -1), axis=-1)
            beliefs = chooser.beliefs[:, 0] if each.context == "uncertain" else [pool] * len(eta)
            utility += eta.sum(axis=0) / len(z)
            entropy += entr(beliefs).sum(axis=(0, 2)) / len(z)
            gap += (ranked[..., -1] - ranked[..., -2]).sum(axis=0) / len(z)
        found[each.context] = {
            "expected_utility": utility.round(5).tolist(),
            "entropy": entropy.round(5).tolist(),
            "gap": gap.round(5).tolist(),
        }
    return found


def _statistics(batch: Batch, each: Displays, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """(3, draws) for the observed choices, and for choices replicated under each draw."""
    probs, logs = batch.probs[:, each.span], batch.logs[:, each.span]
    modal = (probs >= probs.max(axis=-1, keepdims=True) - TIE) & (each.shown >= 0)
    # NumPy gives the last column whatever rounding leaves, so the first position goes there.
    counts = rng.multinomial(each.counts.sum(axis=1).astype(np.int64), probs[..., ::-1])[..., ::-1]
    marks = np.stack([logs, modal, probs])
    return np.einsum("sdgw,gw->sd", marks, each.counts), np.einsum("sdgw,dgw->sd", marks, counts)
