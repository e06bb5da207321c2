"""What a posterior says of the responses: predictive checks, and what explains the log-odds."""

from typing import Any

import numpy as np
from scipy.special import softmax

from lmchoice.decisions.data import Floats
from lmchoice.decisions.fitting import forward, trends
from lmchoice.decisions.fitting.forward import Batch
from lmchoice.decisions.fitting.posterior import Posterior
from lmchoice.decisions.fitting.simulation import choice_counts, residuals
from lmchoice.decisions.fitting.wording import SOURCES
from lmchoice.decisions.responses.encoding import Displays
from lmchoice.decisions.responses.log_odds import centred

STATISTICS = ("ll", "modal", "prob")
TIE = 1e-9
_MOST_NUMBERS = 20_000_000  # over all the draws that a check reads
_FEWEST_DRAWS, _DRAWS_FOR_SHARES = 200, 400


def predictive_checks(posterior: Posterior) -> tuple[dict[str, float], dict[str, bool]]:
    """P(replicated ≥ observed) for each statistic of a plain form, or of a fit to probabilities.

    Also, for each context, whether some draw makes every choice the best on its menu.
    """
    problem, rng = posterior.problem, np.random.default_rng(posterior.sampler.seed)
    z = forward.thinned(posterior.z, max(_FEWEST_DRAWS, _MOST_NUMBERS // forward.work(problem)))
    excess: dict[str, list[Floats]] = {each.context: [] for each in problem.displays}
    flawless = dict.fromkeys(excess, False)
    for batch in forward.batches(problem, z):
        noise = forward.habits(problem, batch.z)[1]
        for each in problem.displays:
            observed, replicated = _statistics(batch, each, noise[:, each.slot], rng)
            excess[each.context].append(replicated - observed)
            flawless[each.context] |= not each.exact and bool(
                observed[1].max() == each.counts.sum()
            )
    joined = {context: np.concatenate(parts, axis=1) for context, parts in excess.items()}
    p_values = {
        f"{name}_{context}": float((values >= -TIE).mean())
        for context, by_statistic in joined.items()
        for name, values in zip(STATISTICS, by_statistic, strict=True)
    }
    if len(joined) == 2:
        p_values["ll_combined"] = float((np.sum(list(joined.values()), axis=0)[0] >= -TIE).mean())
    return p_values, flawless


def variance_shares(posterior: Posterior, displays: Displays) -> dict[str, Any]:
    """The log-odds are the sum of three parts. This is each one's share of their mean squares."""
    problem, squares = posterior.problem, []
    for batch in forward.batches(problem, forward.thinned(posterior.z, _DRAWS_FOR_SHARES)):
        position = forward.habits(problem, batch.z)[0][:, None, displays.slot] * displays.positional
        logits, rest = batch.logits[:, displays.span], batch.residuals[:, displays.span]
        parts = (centred(each, displays.present) for each in (logits - position, position, rest))
        squares.append([(part**2).sum(axis=(1, 2)) for part in parts])
    totals = np.concatenate(squares, axis=1)
    return dict(zip(SOURCES, map(trends.interval, totals / totals.sum(axis=0)), strict=True))


def _statistics(
    batch: Batch, each: Displays, noise: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """(3, draws) for the observed responses, and for ones replicated under each draw."""
    probs, logs = batch.probs[:, each.span], batch.logs[:, each.span]
    modal = (probs >= probs.max(axis=-1, keepdims=True) - TIE) & each.present
    if each.exact:
        counts = softmax(batch.logits[:, each.span] + residuals(each, noise, rng), axis=-1)
    else:
        counts = choice_counts(each.counts.sum(axis=1).astype(np.int64), probs, rng)
    marks = np.stack([logs, modal, probs])
    return np.einsum("sdgw,gw->sd", marks, each.counts), np.einsum("sdgw,dgw->sd", marks, counts)
