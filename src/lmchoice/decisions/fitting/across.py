"""Trends, pairs and contexts from one model's fits, for the published and the robust form."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lmchoice.decisions.data import Floats
from lmchoice.decisions.fitting import trends
from lmchoice.decisions.fitting.fits import Fit, FittedForm
from lmchoice.decisions.fitting.wording import LOWER_BOUND, MAY_BE_ZERO, OTHER_UNITS, UNLIKE

_BOUNDS = {LOWER_BOUND: 1, MAY_BE_ZERO: -1}  # the way in which the truth may lie further out


def slopes(fits: Sequence[Fit]) -> list[dict[str, Any]]:
    """A trend for each series over temperature, and each parameter."""
    return [
        {
            **_heading(members, name),
            "temperatures": temperatures,
            **_both(members, _slope, name, temperatures, unlike(members, name)),
        }
        for members in _series(fits)
        if (temperatures := trends.temperatures_of([fit.condition for fit in members]))
        for name in _shared(members)
    ]


def pairs(fits: Sequence[Fit]) -> list[dict[str, Any]]:
    indices = trends.comparable_pairs([fit.condition for fit in fits])
    return [
        {
            "choice_model": fits[i].model.name,
            "parameter": name,
            "first": fits[i].condition.name,
            "second": fits[j].condition.name,
            **_both([fits[i], fits[j]], _pair, name, unlike([fits[i], fits[j]], name)),
        }
        for name in sorted(
            dict.fromkeys(n for fit in fits for n in fit.robust.draws), key=_is_kappa
        )
        for i, j in indices
        if name in _shared([fits[i], fits[j]])
    ]


def contexts(fits: Sequence[Fit]) -> list[dict[str, Any]]:
    """α against ω, for each series of a model that has both."""
    return [
        _heading(members, "kappa") | _both(members, _contexts)
        for members in _series(fits)
        if {"alpha", "omega"} <= set(_shared(members))
    ]


def unlike(fits: Sequence[Fit], name: str) -> list[str]:
    """Flags that say why these fits' values of a parameter do not measure one thing."""
    first, flags = fits[0].robust.entry["parameters"], []
    if len({fit.exact for fit in fits}) > 1:
        flags.append(UNLIKE)
    if name.startswith("utility[") or (name == "spread" and any("[" in each for each in first)):
        # Utilities sum to zero over each condition's own items.
        other_units = len({frozenset(fit.readings) for fit in fits}) > 1
    elif name == "omega" and "curvature" in first:
        powers = [fit.robust.entry["parameters"]["curvature"] for fit in fits]
        other_units = max(p["q05"] for p in powers) > min(p["q95"] for p in powers) + 0.001
    else:
        other_units = False
    return [*flags, OTHER_UNITS] if other_units else flags


def _slope(
    name: str, temperatures: list[float], flags: list[str], forms: Sequence[FittedForm]
) -> dict[str, Any]:
    signs = np.sign(np.array(temperatures) - np.mean(temperatures)).tolist()
    return trends.trend(temperatures, _draws(forms, name)) | _standing(forms, {name: signs}, flags)


def _is_kappa(name: str) -> bool:
    return name == "kappa"


def _pair(name: str, flags: list[str], forms: Sequence[FittedForm]) -> dict[str, Any]:
    return trends.contrast(*_draws(forms, name)) | _standing(forms, {name: [1, -1]}, flags)


def _contexts(forms: Sequence[FittedForm]) -> dict[str, Any]:
    def standing(some: Sequence[FittedForm]) -> dict[str, Any]:
        return _standing(some, {"alpha": [1] * len(some), "omega": [-1] * len(some)})

    found = trends.between_contexts(_draws(forms, "alpha"), _draws(forms, "omega"))
    for each, form in zip(found["by_condition"], forms, strict=True):
        each |= standing([form])
    found["aggregate"] |= standing(forms)
    return found


def _draws(forms: Sequence[FittedForm], name: str) -> Floats:
    """(conditions, draws). Each row is turned by its own amount: conditions with identical
    choices share one fit, and their difference must not come out as exactly zero."""
    rows = [form.draws[name] for form in forms]
    return np.array([np.roll(row, i * len(row) // len(rows)) for i, row in enumerate(rows)])


def _standing(
    forms: Sequence[FittedForm], signs: Mapping[str, Sequence[float]], flags: Sequence[str] = ()
) -> dict[str, Any]:
    """The flags of all that a statistic uses, and the signs that it can still establish.

    `signs` says which way each sensitivity moves the statistic. If a lower bound already makes it
    clearly positive, any higher value would too; and so would zero, for one that may be zero.
    """
    marks = [
        (flag, sign)
        for name, own in signs.items()
        for form, sign in zip(forms, own, strict=True)
        for flag in form.flags(name)
    ]
    marks += [(flag, 0) for flag in flags]
    return {
        "flags": sorted({flag for flag, _ in marks}),
        "can_show": [
            side
            for side in (-1, 1)
            if all(flag in _BOUNDS and _BOUNDS[flag] * sign * side >= 0 for flag, sign in marks)
        ],
    }


def _both(fits: Sequence[Fit], compute: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    of = partial(compute, *arguments)
    return {**of([fit.published for fit in fits]), "robust": of([fit.robust for fit in fits])}


def _series(fits: Sequence[Fit]) -> list[list[Fit]]:
    used = [fit.model.used(fit.condition) for fit in fits]
    return [[fits[i] for i in group] for group in trends.series(used)]


def _shared(fits: Sequence[Fit]) -> list[str]:
    return [n for n in fits[0].robust.draws if all(n in fit.robust.draws for fit in fits)]


def _heading(fits: Sequence[Fit], parameter: str) -> dict[str, Any]:
    return {
        "choice_model": fits[0].model.name,
        "parameter": parameter,
        "factors": dict(fits[0].condition.factors),
        "conditions": [fit.condition.name for fit in fits],
    }
