"""Trends, pairs and contexts from one model's fits, for the published and the robust form."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lmchoice.decisions.data import Floats
from lmchoice.decisions.seu import trends
from lmchoice.decisions.seu.fits import Fit, Form


def slopes(fits: Sequence[Fit]) -> list[dict[str, Any]]:
    """A trend for each series over temperature, and each sensitivity."""
    found = []
    for members in _series(fits):
        if heat := trends.temperatures_of([fit.condition for fit in members]):
            found += [
                _heading(members, name) | {"temperatures": heat} | _slopes(members, name, heat)
                for name in _shared(members)
            ]
    return found


def pairs(fits: Sequence[Fit]) -> list[dict[str, Any]]:
    indices = trends.comparable_pairs([fit.condition for fit in fits])
    return [
        {
            "choice_model": fits[i].model.name,
            "parameter": name,
            "first": fits[i].condition.name,
            "second": fits[j].condition.name,
            **_both([fits[i], fits[j]], [name], lambda draws: trends.contrast(*draws)),
        }
        for name in ("alpha", "omega", "kappa")
        for i, j in indices
        if name in _shared([fits[i], fits[j]])
    ]


def contexts(fits: Sequence[Fit]) -> list[dict[str, Any]]:
    """α against ω, for each series of a model that has both."""
    return [
        _heading(members, "kappa") | _both(members, ["alpha", "omega"], trends.between_contexts)
        for members in _series(fits)
        if {"alpha", "omega"} <= set(_shared(members))
    ]


def over(
    forms: Sequence[Form], names: Sequence[str], compute: Callable[..., Any]
) -> dict[str, Any]:
    """`compute` of each parameter's draws (conditions, draws), with the flags of all it used."""
    draws: list[Floats] = [np.array([form.draws[name] for form in forms]) for name in names]
    flags = {flag for form in forms for name in names for flag in form.flags(name)}
    return {**compute(*draws), "flags": sorted(flags)}


def _slopes(fits: Sequence[Fit], name: str, temperatures: list[float]) -> dict[str, Any]:
    return _both(fits, [name], lambda draws: trends.trend(temperatures, draws))


def _both(fits: Sequence[Fit], names: Sequence[str], compute: Callable[..., Any]) -> dict[str, Any]:
    robust = over([fit.robust for fit in fits], names, compute)
    return {**over([fit.published for fit in fits], names, compute), "robust": robust}


def _series(fits: Sequence[Fit]) -> list[list[Fit]]:
    return [[fits[i] for i in group] for group in trends.series([fit.condition for fit in fits])]


def _shared(fits: Sequence[Fit]) -> list[str]:
    return [name for name in fits[0].readings if all(name in fit.readings for fit in fits)]


def _heading(fits: Sequence[Fit], parameter: str) -> dict[str, Any]:
    return {
        "choice_model": fits[0].model.name,
        "parameter": parameter,
        "factors": dict(fits[0].condition.factors),
        "conditions": [fit.condition.name for fit in fits],
    }
