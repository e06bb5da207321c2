"""The data behind a page's distribution chart. assets/page.js draws it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmchoice.answers import wording
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats
from lmchoice.report.parts import Explorer


@dataclass(frozen=True)
class View:
    """One question's distributions."""

    at: tuple[str, ...]  # a value for each selector
    found: Sequence[Distribution]  # for each setting
    flags: Sequence[str]  # for each setting, a warning or ""
    beside: tuple[int, str] | None = None  # another view to draw as an outline, and its name


def explorer(
    selectors: Sequence[str], settings: Sequence[str], views: Sequence[View], start: tuple[int, int]
) -> Explorer:
    """`start` is the view and the setting shown first."""
    option_sets: dict[tuple[str, ...], int] = {}
    flags = {"": 0}
    packed = [
        {
            "at": view.at,
            "options": option_sets.setdefault(view.found[0].options, len(option_sets)),
            "prompt": view.found[0].prompt.text,
            "flags": [flags.setdefault(flag, len(flags)) for flag in view.flags],
            "beside": view.beside,
            "rows": list(map(_row, view.found)),
        }
        for view in views
    ]
    return Explorer(
        {
            "selectors": selectors,
            "settings": settings,
            "optionSets": list(option_sets),
            "flags": list(flags),
            "views": packed,
            "start": start,
        }
    )


def _row(d: Distribution) -> list[object]:
    """A headline, then probabilities and any interval's ends."""
    line = " · ".join(filter(None, [d.kind, wording.headline(d), wording.counts(d)]))
    arrays = [] if d.probabilities is None else [d.probabilities, *(d.interval or ())]
    return [line, *map(_millionths, arrays)]


def _millionths(values: Floats) -> object:
    """Whole numbers keep the page small."""
    return np.rint(values * 1e6).astype(int).tolist()
