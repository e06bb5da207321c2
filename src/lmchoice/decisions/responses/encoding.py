"""Responses as the arrays that `likelihood.py` reads. This is where the data shrink.

Identical displays become one, with counts. Identical probabilities, which a repeat of one prompt
gives, are one measurement.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lmchoice.decisions.data import (
    CONTEXTS,
    Choices,
    Condition,
    Context,
    Floats,
    Integers,
    group_rows,
)
from lmchoice.decisions.responses.likelihood import (
    DISPLAY,
    LENGTH,
    OTHER,
    POSITION,
    SAME,
    SLOT,
    WEIGHT,
    Responses,
)
from lmchoice.decisions.responses.log_odds import log_probabilities, scale_of

_POSITION_SD = 3.0  # for probabilities, in units of their whole scale
_INFORMATION, _MOST_INDEPENDENT = 0.1, 10  # p (1 - p) of a usual choice; of a display's choices


@dataclass(frozen=True)
class Displays:
    """The distinct displays of one context of one condition."""

    condition: int
    context: Context
    choices: Choices
    positional: bool  # whether the position term applies
    start: int  # where they begin among all G displays
    shown: Integers  # (displays, W) rows of the pool, then -1
    counts: Floats  # (displays, W) or probabilities
    logs: Floats  # (displays, W) of probabilities, as `log_probabilities` gives them
    first: Integers  # (displays,) the first presentation of each
    display: Integers  # (presentations,) which display each is

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.shown))

    @property
    def slot(self) -> int:
        """Its place on an axis of conditions and contexts."""
        return 2 * self.condition + CONTEXTS.index(self.context)

    @property
    def exact(self) -> bool:
        return self.choices.exact

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        return self.shown >= 0

    @cached_property
    def zeros(self) -> NDArray[np.bool_]:
        """Where a probability is zero."""
        return np.asarray(self.present & (self.counts == 0) & self.exact)

    @cached_property
    def menu(self) -> Integers:
        """(displays,) as `Choices.cluster` numbers them."""
        return self.choices.cluster[self.first]

    @cached_property
    def chooser(self) -> Integers:
        """(displays,) the condition's index or, with participants, theirs from 1."""
        who = self.choices.participant
        return np.full(len(self.first), self.condition) if who is None else 1 + who[self.first]


def distinct_displays(conditions: Sequence[Condition], robust: bool) -> list[Displays]:
    """Without a position term, all orders of a menu are one display."""
    width = max(each.shown.shape[1] for c in conditions for each in c.contexts.values())
    found: list[Displays] = []
    for index, condition in enumerate(conditions):
        for context, choices in condition.contexts.items():
            positional = robust and choices.ordered
            start = found[-1].span.stop if found else 0
            arrays = _distinct(choices, positional, width)
            found.append(Displays(index, context, choices, positional, start, *arrays))
    return found


def encode(
    displays: Sequence[Displays],
    rows: Sequence[Integers],
    shape: tuple[int, int],
    *,
    urn: bool,
    least_sd: Sequence[float],
) -> Responses:
    """`rows` says which row of the values, of this `shape`, each display reads.

    `least_sd` is a floor under the residuals by order, in each one's units. Without it a model
    that fits perfectly would have no posterior.
    """
    scales = np.zeros((2 * (displays[-1].condition + 1), 3))
    information = np.zeros((len(scales), displays[0].shown.shape[1]))
    table, menus = [], [np.zeros((0, 2))]
    factors: list[tuple[float, ...]] = []
    for each, row, least in zip(displays, rows, least_sd, strict=True):
        about = np.broadcast_arrays(row, each.slot, each.positional, each.present.sum(axis=1))
        table.append(np.column_stack([*about, each.shown]))
        if each.exact:
            whole, unit = scale_of(each.choices)
            scales[each.slot] = _POSITION_SD * whole, unit, least * unit
            ends = each.start + np.cumsum(np.r_[0, np.bincount(each.menu)])
            menus.append(np.column_stack([ends[:-1], ends[1:]]))
        else:
            factors += _factors(each, urn)
            choices = np.minimum(each.counts.sum(axis=1), _MOST_INDEPENDENT)
            information[each.slot] = _INFORMATION * each.positional * choices @ each.present
    return Responses(
        np.array([shape], np.int64),
        scales,
        information,
        np.concatenate(table, dtype=np.int64),
        np.array(factors, np.float64).reshape(-1, WEIGHT + 1),
        np.concatenate(menus).astype(np.int64),
        np.concatenate([each.logs for each in displays]),
        np.ascontiguousarray(np.argwhere(np.concatenate([each.zeros for each in displays]))),
    )


def merged(data: Responses) -> Responses:
    """The same likelihood for less work: equal denominators are one, whatever their menu."""
    factors = data.factors
    slots = data.displays[factors[:, DISPLAY].astype(np.int64), SLOT]
    which = np.where(factors[:, POSITION] < 0, slots, -1 - np.arange(len(factors)))
    group = group_rows(np.column_stack([which, factors[:, [SAME, OTHER, LENGTH]]]))
    fewer = factors[np.unique(group, return_index=True)[1]]
    fewer[:, WEIGHT] = np.bincount(group, factors[:, WEIGHT])
    return data._replace(factors=fewer)


def _distinct(
    choices: Choices, positional: bool, width: int
) -> tuple[Integers, Floats, Floats, Integers, Integers]:
    padding = ((0, 0), (0, width - choices.shown.shape[1]))
    shown = np.pad(choices.shown, padding, constant_values=-1)
    responses = np.pad(choices.responses, padding)
    logs = np.pad(log_probabilities(choices), padding) if choices.exact else 0 * responses
    if not positional:
        order = np.argsort(np.where(shown < 0, len(choices.pool), shown), axis=1)
        shown = np.take_along_axis(shown, order, 1)
        responses, logs = (np.take_along_axis(each, order, 1) for each in (responses, logs))
    who = np.zeros(len(shown)) if choices.participant is None else choices.participant
    if choices.exact:  # a menu's displays lie together; float32 repeats agree to about 1e-5
        marks = np.rint(logs / scale_of(choices).whole * 1e4)
        keys = np.column_stack([choices.cluster, who, shown, marks])
        display = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    else:
        display = group_rows(np.column_stack([who, shown]))
    first = np.unique(display, return_index=True)[1]
    counts = np.zeros((len(first), width))
    np.add.at(counts, display, responses)
    return shown[first], responses[first] if choices.exact else counts, logs[first], first, display


def _factors(displays: Displays, urn: bool) -> Iterator[tuple[float, ...]]:
    """The rows of `Responses.factors`. A run of like choices is one row, but for a menu's first."""
    before: dict[int, Counter[int]] = {}
    rows = zip(
        displays.menu.tolist(), displays.shown.tolist(), displays.counts.tolist(), strict=True
    )
    for display, (menu, shown, counts) in enumerate(rows, displays.start):
        if not urn:
            yield from ((display, w, 0, 0, 1, count) for w, count in enumerate(counts) if count)
            continue
        earlier = before.setdefault(menu, Counter())
        runs = [(w, earlier[shown[w]], count, 1) for w, count in enumerate(counts) if count]
        for position, other, count, weight in [*runs, (-1, earlier.total(), sum(counts), -1)]:
            if other:
                yield display, position, 0, other, count, weight
                continue
            if position >= 0:
                yield display, position, 0, 0, 1, 1
            if count > 1:
                yield display, position, 1, 0, count - 1, weight
        earlier.update({shown[w]: count for w, _, count, _ in runs})
