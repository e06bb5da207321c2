"""Trends, pairs and contexts from one model's fits, for the published and the robust form."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lmchoice.decisions.data import Floats
from lmchoice.decisions.fitting import trends
from lmchoice.decisions.fitting.fits import Fit, FittedForm
from lmchoice.decisions.fitting.wording import LOWER_BOUND, MAY_BE_ZERO, UNLIKE

_BOUNDS = {LOWER_BOUND: 1, MAY_BE_ZERO: -1}  # the way in which the truth may lie further out


def slopes(fits: Sequence[Fit]) -> list[dict[str, Any]]:
    """A trend for each series over temperature, and each parameter."""
    return [
        {
            **_heading(members, name),
            "temperatures": temperatures,
            **_both(members, _slope, name, temperatures),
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
            **_both([fits[i], fits[j]], _pair, name, fits[i].exact == fits[j].exact),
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


def _slope(name: str, temperatures: list[float], forms: Sequence[FittedForm]) -> dict[str, Any]:
    signs = np.sign(np.array(temperatures) - np.mean(temperatures)).tolist()
    return trends.trend(temperatures, _draws(forms, name)) | _standing(forms, {name: signs})


def _is_kappa(name: str) -> bool:
    return name == "kappa"


def _pair(name: str, alike: bool, forms: Sequence[FittedForm]) -> dict[str, Any]:
    standing = _standing(forms, {name: [1, -1]})
    if not alike:
        standing = {"flags": [*standing["flags"], UNLIKE], "can_show": []}
    return trends.contrast(*_draws(forms, name)) | standing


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


def _standing(forms: Sequence[FittedForm], signs: Mapping[str, Sequence[float]]) -> dict[str, Any]:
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
