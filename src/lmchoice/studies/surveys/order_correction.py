"""`orders: cheap`: learn the liking for each line from a few rows, and take it out of the rest.

The few rows are put in one Latin square of orders. Each option is then on each line once, so what
remains in the mean log-probability of a line is the liking for that line and its label. This is the
idea of Zheng and others' PriDe.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64_intdigest

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats
from lmchoice.answers.orders import fixing_option
from lmchoice.errors import InputError
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.schema import Survey

EXTRA_PROMPTS = 0.3  # a row, at most

_FEWEST, _MOST = 3, 200  # rows that are reordered, for each number of options
_CORRECTED = (
    "Rows that were put in one order are corrected for the liking for each line, which was "
    "estimated from the reordered rows. Their probabilities are not exact."
)


def reordered_rows(survey: Survey, forms: Sequence[Form], keys: Sequence[str]) -> Iterator[int]:
    """Given each row's form and key. They are drawn by key, so that most stay as a table grows."""
    by_size = defaultdict(list)
    movable = {form: not fixing_option(form.question(survey), asked=True) for form in set(forms)}
    for row, form in enumerate(forms):
        if movable[form] and (size := len(form.options) - bool(survey.tie)) > 1:
            by_size[size].append(row)
    counts = {size: int(EXTRA_PROMPTS * len(own) / (size - 1)) for size, own in by_size.items()}
    if max(counts.values(), default=0) < _FEWEST:
        raise InputError(
            f"too few rows for `orders: cheap`: reordering {_FEWEST} of them would add over "
            f"{EXTRA_PROMPTS:g} prompts a row. Use `orders: all`"
        )
    for size, own in by_size.items():
        drawn = sorted(own, key=lambda row: xxh3_64_intdigest(keys[row].encode(), survey.seed))
        yield from drawn[: min(counts[size], _MOST) if counts[size] >= _FEWEST else 0]


class OrderCorrection:
    """Of one model, from its results for the reordered rows."""

    def __init__(self, audited: Iterable[Distribution]) -> None:
        logs = defaultdict(list)
        for d in audited:
            if d.audit and d.kind == "exact" and ((shares := d.audit.by_line) > 0).all():
                logs[d.decoding, shares.shape[1]].append(np.log(shares).mean(0))
        self._likings: dict[object, Floats] = {
            key: np.mean(own, axis=0) for key, own in logs.items() if len(own) >= _FEWEST
        }

    def applied(self, d: Distribution) -> Distribution:
        """The result itself if it cannot be corrected. Valid mass, and a tie's share, stay."""
        moving = d.question.movable
        likings = self._likings.get((d.decoding, moving))
        is_fixed = fixing_option(d.question, asked=True)
        if (
            d.audit
            or d.kind != "exact"
            or likings is None
            or is_fixed
            or not d.joint[:moving].any()
        ):
            return d
        joint, evened = d.joint.copy(), d.joint[:moving] * np.exp(likings.min() - likings)
        joint[:moving] = evened * (d.joint[:moving].sum() / evened.sum())
        return replace(
            d, joint=joint, prompt=replace(d.prompt, notes=(*d.prompt.notes, _CORRECTED))
        )
