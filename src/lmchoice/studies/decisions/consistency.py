"""Measures of choices that need no model. Menus are the units of every interval."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lmchoice.decisions.data import Floats
from lmchoice.studies.decisions.answers import Answers
from lmchoice.studies.decisions.design import dominance


def mean_of(by_menu: Floats, name: str, floor: float = 0.0) -> dict[str, float]:
    """A mean over the menus that have a value, with its 90% interval."""
    values = by_menu[~np.isnan(by_menu)]
    mean = values.mean() if len(values) else np.nan
    half = (
        stdtrit(len(values) - 1, 0.95) * values.std(ddof=1) / len(values) ** 0.5
        if len(values) > 1
        else np.nan
    )
    low, high = np.clip([mean - half, mean + half], floor, 1)
    return {name: mean, f"{name}_low": low, f"{name}_high": high}


def violations(answers: Answers) -> tuple[Floats, Floats]:
    """By menu: the rate of dominated choices, and that of chance. NaN if none is possible."""
    shown, present = answers.shown, answers.shown >= 0
    beaten = (
        dominance(answers.pool())[shown[:, :, None], shown[:, None, :]] & present[:, :, None]
    ).any(axis=1) & present
    counted = answers.kept & beaten.any(axis=1)
    with np.errstate(invalid="ignore"):
        chosen, chance = (
            np.bincount(answers.menu, each * counted) / np.bincount(answers.menu, counted)
            for each in (
                (answers.probabilities * beaten).sum(axis=1),
                beaten.sum(axis=1) / answers.sizes,
            )
        )
    return chosen, chance


def agreements(first: Answers, second: Answers | None = None) -> dict[str, Floats]:
    """By menu: the chance that two separate choices agree. NaN where there are no two such.

    `same_order` and `other_order` are for the same alternative; `position` is for the same position
    under different orders. With `second`, one choice comes from each.
    """
    other, found = second or first, np.full((3, first.menu.max() + 1), np.nan)
    order = np.argsort(first.menu, kind="stable")
    for menu, rows in enumerate(np.split(order, np.flatnonzero(np.diff(first.menu[order])) + 1)):
        members = np.argsort(first.shown[rows], axis=1)
        p, q = (each.probabilities[rows] for each in (first, other))
        alike = np.take_along_axis(p, members, 1) @ np.take_along_axis(q, members, 1).T
        same = (first.shown[rows][:, None] == first.shown[rows]).all(axis=-1)
        both = first.kept[rows][:, None] & other.kept[rows]
        if second is None and (counts := first.counts) is not None:
            # A reply always agrees with itself, so count only pairs of different ones.
            n = counts[rows].sum(axis=1)
            np.fill_diagonal(
                alike, (counts[rows] * (counts[rows] - 1)).sum(axis=1) / np.maximum(n * (n - 1), 1)
            )
            np.fill_diagonal(both, n > 1)
        elif second is None and "variances" in first.entry:  # so does an estimate's noise
            alike -= np.diag(np.take(first.entry["variances"], rows))
        for place, (values, pairs) in enumerate([(alike, same), (alike, ~same), (p @ q.T, ~same)]):
            if (pairs & both).any():
                found[place, menu] = values[pairs & both].mean()
    return dict(zip(("same_order", "other_order", "position"), found, strict=True))


def overview(everything: Sequence[Answers]) -> pd.DataFrame:
    rows = []
    for each in everything:
        agreed = agreements(each)
        rates = (
            each.probabilities[each.kept].mean(axis=0) if each.kept.any() else np.full(1, np.nan)
        )
        row = {
            **each.labels,
            "kind": each.entry["kind"],
            "valid_mass": each.valid_mass,
            "missing": int((~each.kept).sum()),
            "fitted": each.usable,
            "first_position": rates[0],
            "favourite_position": rates.argmax() + 1 if each.kept.any() else np.nan,
            "favourite_share": rates.max(),
            "chance": (1 / each.sizes[each.kept]).mean() if each.kept.any() else np.nan,
            **mean_of(agreed["same_order"], "agree_same_order"),
            **mean_of(agreed["other_order"], "agree_other_order"),
            **mean_of(agreed["position"], "same_position"),
        }
        chosen, chance = violations(each) if each.context == "risky" else np.full((2, 1), np.nan)
        rows.append(
            row | mean_of(chosen, "dominated") | {"dominated_chance": mean_of(chance, "x")["x"]}
        )
    return pd.DataFrame(rows)


def positions(everything: Sequence[Answers]) -> pd.DataFrame:
    rows = []
    for each in everything:
        for size in np.unique(each.sizes[each.kept]):
            rates = each.probabilities[each.kept & (each.sizes == size), :size].mean(axis=0)
            rows.append(
                {
                    **each.labels,
                    "menu_size": size,
                    **{f"position_{i}": r for i, r in enumerate(rates, 1)},
                }
            )
    return pd.DataFrame(rows)


def split(everything: Sequence[Answers]) -> pd.DataFrame:
    """How often two presentations of a menu disagree, as one thing after another is let vary.

    First only the answer token is drawn again; then the order changes too; then one presentation
    has the frozen assessments and the other has its temperature's own.
    """
    frozen = {each.setting: each for each in everything if each.role == "frozen"}
    rows = []
    for each in (each for each in everything if each.role == "main" and each.usable):
        twin = frozen.get(each.setting) if each.context == "uncertain" else None
        within = [agreements(one) for one in (each, twin) if one]
        same, other = (
            np.mean([a[name] for a in within], axis=0) for name in ("same_order", "other_order")
        )
        across = agreements(each, twin)["other_order"] if twin else other
        unchanged = each.context == "risky" or each.entry["assessed_at"] == min(
            each.data["study"]["temperatures"]
        )
        parts = np.array([1 - same, same - other, other - across, 1 - across])
        parts = parts[:, ~np.isnan(parts).any(axis=0)]  # so that the parts add up
        if parts.size:
            answer, order, assessments, total = parts.mean(axis=1)
            figures = {"menus": parts.shape[1], "answer_token": answer, "order": order}
            rows.append(
                each.labels
                | figures
                | {"assessments": assessments if twin or unchanged else np.nan, "total": total}
            )
    return pd.DataFrame(rows)


def changes(everything: Sequence[Answers]) -> pd.DataFrame:
    """Dominance violations, paired by menu, between risky cells that differ in one thing."""
    risky = [
        (each, violations(each)[0])
        for each in everything
        if each.context == "risky" and each.usable
    ]
    rows: list[dict[str, Any]] = []
    for (first, before), (second, after) in combinations(risky, 2):
        differs = [
            k
            for k in ("model", "prompt", "form", "temperature")
            if first.entry[k] != second.entry[k]
        ]
        plain = differs == ["form"] or first.role == "main"
        if len(differs) == 1 and differs != ["temperature"] and plain:
            [changed] = differs
            named = {
                "changed": changed,
                "before": first.entry[changed],
                "after": second.entry[changed],
            }
            rows.append(
                {
                    "condition": first.condition,
                    **named,
                    **mean_of(after - before, "more_dominated", -1),
                }
            )
    return pd.DataFrame(rows)
