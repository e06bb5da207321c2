"""The data behind a page's distribution chart. assets/page.js draws it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats
from lmchoice.report.parts import Explorer
from lmchoice.views import wording


@dataclass(frozen=True)
class Bars:
    """One chart, under a line that sums it up."""

    options: tuple[str, ...]
    line: str
    probabilities: Floats | None
    interval: tuple[Floats, Floats] | None = None
    prompt: str = ""
    valid_mass: float | None = None  # the rest is drawn as a bar of other replies

    @classmethod
    def of(cls, d: "Distribution | Bars") -> "Bars":
        if isinstance(d, Bars):
            return d
        line = " · ".join(filter(None, [d.kind, wording.headline(d), wording.counts(d)]))
        return cls(d.options, line, d.probabilities, d.interval, d.prompt.text, d.valid_mass)


@dataclass(frozen=True)
class View:
    """One question's distributions."""

    at: tuple[str, ...]  # a value for each selector
    found: Sequence[Distribution | Bars]  # for each setting
    flags: Sequence[str]  # for each setting, a warning or ""
    beside: tuple[int, str] | None = None  # another view to draw as an outline, and its name
    target: Floats | None = None  # [settings, options], drawn as an outline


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
            "prompt": Bars.of(view.found[0]).prompt,
            "flags": [flags.setdefault(flag, len(flags)) for flag in view.flags],
            "beside": view.beside,
            "rows": [_row(Bars.of(each)) for each in view.found],
            **({} if view.target is None else {"target": _millionths(np.nan_to_num(view.target))}),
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


def _row(bars: Bars) -> list[object]:
    """A headline and the valid mass, then probabilities and any interval's ends."""
    arrays = [] if bars.probabilities is None else [bars.probabilities, *(bars.interval or ())]
    mass = None if bars.valid_mass is None else float(f"{bars.valid_mass:.6g}")
    return [bars.line, mass, *map(_millionths, arrays)]


def _millionths(values: Floats) -> object:
    """Whole numbers keep the page small."""
    return np.rint(values * 1e6).astype(int).tolist()
