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

from lmchoice.answers.audit import Audit
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats, normalised, total_variation
from lmchoice.answers.orders import fixing_option
from lmchoice.errors import InputError
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.schema import Survey

EXTRA_PROMPTS = 0.3  # a row, at most

_FEWEST, _MOST = 3, 200  # rows that are reordered, for each number of options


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

    def __init__(self, reordered: Iterable[Distribution]) -> None:
        audits = defaultdict(list)
        for d in reordered:
            if d.audit and d.kind == "exact" and (d.audit.by_line > 0).all():
                audits[d.decoding, d.question.movable].append(d.audit)
        self._evening: dict[object, Floats] = {}  # what each line's probability is multiplied by
        self._notes: dict[object, str] = {}
        for key, own in audits.items():
            if len(own) >= _FEWEST:
                likings = np.mean([np.log(audit.by_line) for audit in own], axis=(0, 1))
                self._evening[key] = np.exp(likings.min() - likings)
                self._notes[key] = _note(own, self._evening[key], str(key[0]))

    def applied(self, d: Distribution) -> Distribution:
        """The result itself if it cannot be corrected. Valid mass, and a tie's share, stay."""
        moving = d.question.movable
        if d.audit or d.kind != "exact" or (key := (d.decoding, moving)) not in self._evening:
            return d
        if fixing_option(d.question, asked=True) or not d.joint[:moving].all():
            return d
        joint = d.joint.copy()
        joint[:moving] = normalised(joint[:moving] * self._evening[key]) * joint[:moving].sum()
        prompt = replace(d.prompt, notes=(*d.prompt.notes, self._notes[key]))
        return replace(d, joint=joint, prompt=prompt)


def _note(audits: Sequence[Audit], evening: Floats, setting: str) -> str:
    """It says how well the correction does where that can be seen: a liking may not be steady."""
    shown = np.array([each.options[: len(evening)] for each in audits[0].design.showings])
    by_line = np.array([audit.by_line for audit in audits])
    means = np.array([audit.preference["content"] for audit in audits])[:, shown]
    before, after = (
        total_variation(p, means).mean() for p in (by_line, normalised(by_line * evening))
    )
    return (
        f"At {setting}, rows of {len(evening)} options that were put in one order are corrected "
        f"for the liking for each line, so they are not exact. In the {len(audits):,} reordered "
        f"rows, one order is {before:.3f} in TV from the mean over orders, and {after:.3f} once "
        "corrected."
    )
