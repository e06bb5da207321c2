"""What the order of the options, and their labels, do to an answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers import metrics
from lmchoice.answers.metrics import Floats
from lmchoice.answers.orders import Design, design_of
from lmchoice.answers.question import Question

_SIMULATIONS = 200


@dataclass(frozen=True, eq=False)
class Audit:
    """`joint` is [showings, options], by option whatever the order.

    The orders asked for come first. With labels, a few showings follow in which the labels are
    moved as well, since nothing else can tell a liking for "A" from a liking for the first line.
    """

    question: Question
    joint: Floats
    samples: int | None = None  # replies to each showing, if they were counted

    @property
    def design(self) -> Design:
        return design_of(self.question)

    @property
    def orders(self) -> list[tuple[str, ...]]:
        """The options, as each order lists them."""
        showings = self.design.showings[: self.design.orders]
        return [tuple(self.question.options[i] for i in each.options) for each in showings]

    @cached_property
    def probabilities(self) -> Floats:
        """[showings, options], given a valid answer. NaN where there is none."""
        return metrics.normalised(self.joint)

    @cached_property
    def modes(self) -> list[str | None]:
        """Each order's most probable option."""
        rows = self.joint[: self.design.orders]
        return [metrics.mode(row, self.question.options) if row.any() else None for row in rows]

    @property
    def unanswered(self) -> int:
        """How many orders have no valid answer."""
        return self.modes.count(None)

    @cached_property
    def flip_rate(self) -> float | None:
        """The share of pairs of answered orders whose modes differ."""
        modes = [self.question.options.index(mode) for mode in self.modes if mode is not None]
        return _disagreement(np.array(modes)) if len(modes) > 1 else None

    @cached_property
    def noise_flip_rate(self) -> float | None:
        """If sampled: the mean flip rate of as many replies, were the order to change nothing."""
        if self.samples is None or self.flip_rate is None:
            return None
        counts = np.rint(self.joint[: self.design.orders] * self.samples).astype(np.int64)
        sizes, pooled = counts.sum(1)[counts.any(1)], counts.sum(0) / counts.sum()
        generator = np.random.default_rng(0)
        drawn = (generator.multinomial(sizes, pooled).argmax(1) for _ in range(_SIMULATIONS))
        return float(np.mean([_disagreement(modes) for modes in drawn]))

    @cached_property
    def worst(self) -> tuple[int, float] | None:
        """The order that is furthest from the order-averaged answer, and its TV from that."""
        total = self.joint[: self.design.orders].sum(0)
        if not total.any():
            return None
        rows = self.probabilities[: self.design.orders]
        distances = metrics.total_variation(rows, total / total.sum())
        return int(np.nanargmax(distances.round(12))), float(np.nanmax(distances))

    @cached_property
    def preference(self) -> dict[str, Floats | None]:
        """The mean share that goes to each option, position and label.

        Each is taken over showings in which it alone moves, and evenly. So one that the model
        ignores is exactly uniform. `line` is by position with the labels left in their places.
        A figure is None if a showing that it needs has no valid answer, which would unbalance it.
        """
        design, by_option = self.design, self.probabilities
        options, labels = (np.array(each) for each in zip(*design.showings, strict=True))
        by_position = np.take_along_axis(by_option, options, 1)
        by_label = np.take_along_axis(by_position, labels.argsort(1), 1)
        found = {
            "content": by_option[: design.orders],
            "position": by_position[[*design.positions]],
        }
        if self.question.labels:
            found |= {"label": by_label[[*design.labels]], "line": by_position[: design.orders]}
        return {name: None if np.isnan(x).any() else x.mean(0) for name, x in found.items()}

    def pull(self, factor: str) -> float | None:
        """How far a `preference` is from none: its TV from uniform."""
        shares = self.preference.get(factor)
        return None if shares is None else float(metrics.total_variation(shares))

    def to_dict(self) -> dict[str, Any]:
        orders, worst = self.orders, None
        if self.worst is not None:
            place, tv = self.worst
            worst = {"order": orders[place], "tv": tv, "mode": self.modes[place]}
        return {
            "flip_rate": self.flip_rate,
            **({} if self.samples is None else {"noise_flip_rate": self.noise_flip_rate}),
            "unanswered": self.unanswered,
            "worst": worst,
            "preference": {
                name: None if shares is None else {"shares": shares.tolist(), "tv": self.pull(name)}
                for name, shares in self.preference.items()
            },
            "orders": [
                {"order": order, "joint": joint.tolist(), "mode": mode}
                for order, joint, mode in zip(orders, self.joint, self.modes, strict=False)
            ],
        }


def _disagreement(modes: NDArray[np.int64]) -> float:
    counts = np.bincount(modes)
    return float(1 - counts @ (counts - 1) / (len(modes) * (len(modes) - 1)))
