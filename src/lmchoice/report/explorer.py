"""The data behind a page's distribution chart. assets/page.js draws it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmchoice.answers import metrics
from lmchoice.answers.metrics import Floats
from lmchoice.report.parts import Explorer


@dataclass(frozen=True)
class View:
    """One question's distributions."""

    at: tuple[str, ...]  # a value for each selector
    options: Sequence[str]
    joint: Floats  # [settings, options]
    prompt: str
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
            "options": option_sets.setdefault(tuple(view.options), len(option_sets)),
            "prompt": view.prompt,
            "flags": [flags.setdefault(flag, len(flags)) for flag in view.flags],
            "beside": view.beside,
            "rows": _rows(view.joint),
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


def _rows(joint: Floats) -> list[object]:
    """Valid mass, TV, entropy deficit and probabilities: in millionths, for a small page."""
    mass = joint.sum(-1)
    p = joint / np.where(mass > 0, mass, 1)[:, None]
    figures = metrics.total_variation(p).round(3), metrics.entropy_deficit(p).round(3)
    columns = (
        mass.tolist(),
        *(each.tolist() for each in figures),
        np.rint(p * 1e6).astype(int).tolist(),
    )
    return [[float(f"{m:.3g}"), *rest] if m else None for m, *rest in zip(*columns, strict=True)]
