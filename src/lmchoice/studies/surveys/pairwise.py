"""Pairs of responses: each system's win rate and rating, and the pull of position and of length.

The ratings are Bradley and Terry's: the `logit` choice model with a utility for each system.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers.metrics import Floats
from lmchoice.errors import InputError
from lmchoice.results.evaluation.assessment import Assessment, Lines
from lmchoice.results.evaluation.judged import NONE, Judged, first_share, mean_of_known
from lmchoice.results.intervals import Interval, Statistic, mean, sums_by
from lmchoice.views.wording import quote

MAX_SYSTEMS = 500

_ELO, _MEAN_RATING = 400 / np.log(10), 1000.0  # points for a logit; and the systems' mean


def add_pairwise(made: Assessment) -> Assessment:
    """If its rows are pairs: with `ratings` and the pulls, by the judge and by the truth."""
    judged = made.group.judged
    if judged.wins is None:
        return made
    labels = np.select(
        [judged.truth == 0, judged.truth == 1, judged.truth != NONE], [1, 0, 0.5], np.nan
    )
    for source, wins in ("judge", judged.wins), ("truth", labels[:, None]):
        if (pairs := _Pairs(judged, wins)).rows.size < 2:
            continue
        prefix = "true_" * (source == "truth")
        made.add({prefix + name: pull for name, pull in pairs.pulls().items()})
        made.tables.setdefault("ratings", []).extend(
            {"source": source} | x for x in pairs.ratings()
        )
        made.notes += (f"By the {source}, {note}" for note in pairs.notes)
    return made


class _Pairs:
    """`wins` is [rows, orders]: the first response's share as given, and then if swapped.

    Each verdict is a line of the design, in the pair's own order.
    """

    def __init__(self, judged: Judged, wins: Floats) -> None:
        self._judged, self._mean_wins = judged, mean_of_known(wins)
        if wins is judged.wins and judged.excludes and (p := judged.probabilities) is not None:
            self._mean_wins = first_share(p)  # a survey's are averaged or corrected for order
        self.notes: list[str] = []
        known = ~np.isnan(wins) & (judged.weights > 0)[:, None]
        self.rows, order = np.nonzero(known)
        self._first = wins[known]
        self._weights = (judged.weights / np.maximum(known.sum(1), 1))[self.rows]
        self._columns: dict[str, Floats] = {}
        if wins.shape[1] > 1:
            self._columns["position"] = np.where(order, -1.0, 1.0)
        self._has_both_orders = len(set(order.tolist())) > 1
        if judged.lengths is not None:
            doublings = np.log2(np.maximum(judged.lengths[self.rows], 1))
            self._columns["length"] = doublings[:, 0] - doublings[:, 1]
        self._names, self._sides = list[str](), np.zeros((len(self.rows), 0), dtype=np.int64)
        if judged.systems is not None:
            codes, names = pd.factorize(judged.systems[self.rows].ravel())
            self._names, self._sides = names.tolist(), codes.reshape(-1, 2)
        if len(self._names) > MAX_SYSTEMS:
            raise InputError(f"there are {len(self._names):,} systems; the limit is {MAX_SYSTEMS}")
        self._fits: dict[tuple[str, ...], Any] = {}
        self._terms = self._separable() if self.rows.size > 1 else ()

    def pulls(self) -> dict[str, Statistic]:
        """In logits: for being shown first, and for being twice as long."""
        # In one order and with no systems, first may only mean better.
        is_fair = self._has_both_orders or bool(self._names)
        size, every = len(self._names) + len(self._terms), np.ones(len(self.rows), dtype=bool)
        return {
            f"{term}_pull": self._statistic(self._terms, np.eye(size)[len(self._names) + n], every)
            for n, term in enumerate(self._terms)
            if term == "length" or is_fair
        }

    def ratings(self) -> Lines:
        """The best first. `rating` allows for position, and `adjusted` for length as well."""
        lines, count, judged = Lines(), len(self._names), self._judged
        models = {"rating": tuple(term for term in self._terms if term != "length")}
        models |= {"adjusted": self._terms} if "length" in self._terms else {}
        if count and not self._is_linked():
            models = {}
        for number, name in enumerate(self._names):
            plays = (self._sides == number).sum(1) == 1
            own = np.full(len(judged), np.nan)
            wins = self._mean_wins[self.rows[plays]]
            own[self.rows[plays]] = np.where(self._sides[plays, 0] == number, wins, 1 - wins)
            if (rate := mean(own, judged.weights, "share")) is None:
                continue
            figures = {"win_rate": judged.clusters.interval(rate)}
            for title, terms in models.items():
                contrast = np.r_[np.eye(count)[number] - 1 / count, np.zeros(len(terms))]
                ends = judged.clusters.interval(self._statistic(terms, contrast, plays))
                estimate, lower, upper = (_MEAN_RATING + _ELO * each for each in ends[:3])
                figures[title] = Interval(estimate, lower, upper, ends.n)
            if rate.value in (0, 1) and models:
                self.notes.append(
                    f"{quote(name)} wins or loses all, so only a prior bounds its rating."
                )
            lines.append({"system": name, "pairs": rate.rows} | _flat(figures))
        return sorted(lines, key=lambda line: -line.get("rating", line["win_rate"]))

    def _design(self, terms: Sequence[str]) -> Any:
        from scipy.sparse import csr_array, hstack

        lines, width = self._sides.shape
        places = np.arange(lines).repeat(width), self._sides.ravel()
        systems = csr_array(
            (np.tile([1.0, -1.0][:width], lines), places), (lines, len(self._names))
        )
        return hstack([systems, *(csr_array(self._columns[t][:, None]) for t in terms)], "csr")

    def _separable(self) -> tuple[str, ...]:
        """Those of position and length that do not follow from the systems."""
        names, count = list(self._columns), len(self._names)
        design = self._design(names)
        products, kept = (design.T @ design).toarray(), list(range(count))
        for column, name in enumerate(names, count):
            known, across = products[np.ix_(kept, kept)], products[kept, column]
            explained = (
                across @ np.linalg.pinv(known, 1e-10, hermitian=True) @ across if kept else 0
            )
            if products[column, column] - explained > 1e-8 * products[column, column]:
                kept.append(column)
            elif products[column, column]:
                self.notes.append(
                    f"{name} cannot be told apart from the systems, so their ratings include its "
                    f"pull.{' Judge each pair in both orders.' * (name == 'position')}"
                )
        return tuple(names[column - count] for column in kept[count:])

    def _is_linked(self) -> bool:
        from scipy.sparse.csgraph import connected_components

        design = self._design(())
        parts, part = connected_components(design.T @ design, directed=False)
        if parts > 1:
            self.notes.append(
                f"no chain of pairs leads from {quote(self._names[0])} to "
                f"{quote(self._names[part.argmax()])}, so there are win rates but no ratings."
            )
        return bool(parts == 1)

    def _statistic(self, terms: tuple[str, ...], contrast: Floats, lines: Any) -> Statistic:
        """Of the coefficients under those terms. It rests on `lines` of the design."""
        from lmchoice.decisions.fitting.mode import find_mode

        if terms not in self._fits:
            scale = self._weights.sum() / len(np.unique(self.rows))  # a mean row is one choice
            self._fits[terms] = find_mode(self._design(terms), self._first, self._weights / scale)
        mode, size = self._fits[terms], len(self._judged)
        influence, unseen = mode.influence(contrast)
        shares = sums_by(self.rows, self._weights * lines, size)
        value, by_row = float(contrast @ mode.coefficients), sums_by(self.rows, influence, size)
        return Statistic(value, by_row, shares / shares.sum(), unseen=unseen)


def _flat(figures: dict[str, Interval]) -> dict[str, float | None]:
    return {
        name + end: None if np.isnan(value) else float(value)
        for name, interval in figures.items()
        for end, value in zip(("", "_lower", "_upper"), interval, strict=False)
    }
