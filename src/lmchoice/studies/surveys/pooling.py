"""One answer from those of a pool's rows, and how far what was not answered could move it."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.distribution import is_answered
from lmchoice.answers.metrics import Floats, normalised, total_variation
from lmchoice.studies.surveys.answer import Answer
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.measures import wasserstein
from lmchoice.studies.surveys.pools import Pool
from lmchoice.studies.surveys.rows import Row

Distance = Callable[[Floats, Floats], Floats]  # of shares from a target, along the last axis


class Pooling:
    """A pool's rows, with their options in the pool's order. Arrays are [rows, settings, ...].

    `sources` has a name for each row, which rows with the very same prompts share.
    """

    def __init__(
        self, pool: Pool, rows: Sequence[Row], answers: Sequence[Answer], sources: Sequence[str]
    ) -> None:
        self._form, self._answers, self._sources = pool.form, answers, sources
        self._p = self._stacked([answer.probabilities for answer in answers])
        self._joint = self._stacked([answer.joint for answer in answers])
        self._mass = np.array([answer.valid_mass for answer in answers])
        self._usable = np.array([answer.usable for answer in answers])
        self._right = np.array([row.has_right_answer for row in rows])
        self._sampled = np.array([_has_replies(answer) for answer in answers])
        weights = np.array([row.weight for row in rows], dtype=float)[:, None]
        self._weights = normalised(np.broadcast_to(weights, self._mass.shape), 0)
        self._shares = normalised(weights * self._usable, 0)

        blank = np.zeros(self._p.shape[1:])
        self._targets = self._stacked([blank if a.target is None else a.target for a in answers])
        self._by_rows = pool.target is None and all(a.target is not None for a in answers)
        self._target = None if pool.target is None else np.broadcast_to(pool.target, blank.shape)
        if self._by_rows:
            self._target = _mean(self._targets, self._shares)

    def answer(self) -> Answer:
        """The weighted mean of the rows' answers, each given that it is valid.

        So a row counts by its weight, however seldom the model answers it in the form asked for.
        """
        # Rows with the same prompts share their replies, so their errors do not average out.
        _, first, which = np.unique(self._sources, return_index=True, return_inverse=True)
        together = np.zeros((len(first), self._shares.shape[1]))
        np.add.at(together, which, self._shares)
        variance = (together**2 / np.maximum([self._answers[i].replies for i in first], 1)).sum(0)
        with np.errstate(divide="ignore"):
            replies = 1 / variance
        p = _mean(self._p, self._shares)
        counts = None
        if self._sampled.any():
            counts = np.nansum(
                [c for i in first if (c := self._answers[i].counts) is not None], axis=0
            )
            counts = np.where(self._sampled.T.any(1, keepdims=True), counts, np.nan)
        return Answer(
            self._form,
            p,
            (self._mass * self._weights).sum(0).clip(max=1),
            self._target,
            replies,
            _mean(self._joint * self._p.any(2, keepdims=True), self._weights),
            ~np.isnan(p[:, 0]),
            counts,
            {**self._right_answers(p), **self._unanswered(p)},
        )

    def _right_answers(self, p: Floats) -> dict[str, Floats]:
        """Rows that have a right answer are each held to it, so that errors cannot cancel."""
        if not self._right.any():
            return {}
        own = [a.figures for a, right in zip(self._answers, self._right, strict=True) if right]
        shares = normalised(self._shares[self._right], 0)
        figures = {
            name: (np.nan_to_num([row[name] for row in own]) * shares).sum(0)
            for name in ("accuracy", "error_rate")
        }
        if self._by_rows:
            figures["shares_tv"] = total_variation(p, self._target)
            figures["tv"] = self._held(total_variation, self._p, self._shares)
            uniform = np.full(self._p.shape, 1 / p.shape[1])
            figures["uniform_tv"] = self._held(total_variation, uniform, self._shares)
            figures["noise_tv"] = figures["kl"] = np.full(len(p), np.nan)  # KL is infinite
            if (scores := self._form.scores) is not None:
                figures["wasserstein"] = self._held(
                    lambda p, target: wasserstein(p, target, scores), self._p, self._shares
                )
        return figures

    def _unanswered(self, p: Floats) -> dict[str, Floats]:
        """`tv_upper` holds whatever unread replies and barely answered rows would have said."""
        answered = self._usable & is_answered(self._mass)
        partial = self._sampled | np.array([a.bounded for a in self._answers], dtype=bool)
        known = np.where(partial[..., None], self._joint, self._p) * answered[..., None]
        if self._by_rows:
            upper = self._held(_most_tv, known, self._weights)
        else:
            target = 1 / p.shape[1] if self._target is None else self._target
            upper = _most_tv(_mean(known, self._weights), np.asarray(target))
        figures = {"answered": (answered * self._weights).sum(0), "tv_upper": upper}
        if self._right.any():
            errors = _most_tv(known[self._right], self._targets[self._right])
            wrong = (errors * normalised(self._weights[self._right], 0)).sum(0)
            figures["tv_upper"] = wrong if self._target is None else np.fmax(upper, wrong)
        if self._sampled.any():
            # An exact row has no unread replies, unless it has no verdict either.
            is_read = ~self._sampled & self._usable
            least = _mean(np.where(is_read[..., None], self._p, self._joint), self._weights)
            most = least + (1 - least.sum(1, keepdims=True))
            moved = np.maximum(p - least, most - p).max(1).round(12)
            shift = np.where(np.isnan(moved), self._weights.sum(0), moved)  # 1, if none answered
            figures["unread_shift"] = np.where(self._sampled.any(0), np.abs(shift), np.nan)
        return figures

    def _held(self, distance: Distance, values: Floats, weights: Floats) -> Floats:
        """The mean distance: row by row where there is a right answer, and pooled for the rest."""
        right, rest = self._right, ~self._right
        total = (distance(values[right], self._targets[right]) * weights[right]).sum(0)
        among = normalised(weights[rest], 0)
        pooled = distance(_mean(values[rest], among), _mean(self._targets[rest], among))
        return np.asarray(total + np.nan_to_num(pooled) * weights[rest].sum(0))

    def _stacked(self, values: Sequence[Floats]) -> Floats:
        aligned = [
            own if answer.form is self._form else own[:, _places(answer.form, self._form)]
            for own, answer in zip(values, self._answers, strict=True)
        ]
        return np.nan_to_num(np.array(aligned), copy=False)


def _has_replies(answer: Answer) -> NDArray[np.bool_]:
    """For each setting."""
    if answer.counts is None:
        return np.zeros(len(answer.replies), dtype=bool)
    return np.asarray(~np.isnan(answer.counts[:, 0]))


def _mean(values: Floats, weights: Floats) -> Floats:
    return np.asarray((values * weights[..., None]).sum(0))


def _most_tv(known: Floats, target: Floats) -> Floats:
    """The TV if all that `known` lacks of a total of 1 went to the option that suits least."""
    gaps, unknown = known - target, 1 - known.sum(-1, keepdims=True)
    return np.asarray((np.abs(gaps).sum(-1) + (np.abs(gaps + unknown) - np.abs(gaps)).max(-1)) / 2)


@lru_cache(1024)
def _places(form: Form, wanted: Form) -> list[int]:
    """Where `form` has each option of `wanted`. Those that are alike stay in their order."""
    places = {name: place for place, name in enumerate(_distinct_names(form))}
    return [places[name] for name in _distinct_names(wanted)]


def _distinct_names(form: Form) -> list[tuple[object, int]]:
    seen = Counter[object]()
    names: list[tuple[object, int]] = []
    for option in zip(form.options, form.scores or form.options, strict=True):
        seen[option] += 1
        names.append((option, seen[option]))
    return names
