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
    """`joint` is [permutations, options], by option whatever the order.

    The orders asked for come first. With labels, a few permutations follow in which the labels are
    moved as well, since nothing else can tell a liking for "A" from a liking for the first line.
    """

    question: Question
    joint: Floats
    answered: NDArray[np.bool_]  # by permutation: neither it nor the mean was barely answered
    samples: int | None = None  # replies to each permutation, if they were counted
    is_bounded: bool = False  # `joint` is the least, and the rest may be any option's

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
        """[permutations, options], given a valid answer. NaN where there is no verdict."""
        if self.question.is_default:
            return metrics.normalised(self.joint * self.answered[:, None])
        return metrics.normalised(self.joint)

    @cached_property
    def _top_places(self) -> NDArray[np.int64]:
        """Each order's mode by number, since under labels two options may be alike; or -1."""
        options, rows = self.question.options, self.probabilities[: self.design.orders]
        ranked = np.array(sorted(range(len(options)), key=lambda i: (len(options[i]), options[i])))
        return np.where(np.isnan(rows[:, 0]), -1, ranked[rows[:, ranked].argmax(1)])

    @cached_property
    def modes(self) -> list[str | None]:
        """Each order's most probable option."""
        return [None if place < 0 else self.question.options[place] for place in self._top_places]

    @property
    def unanswered(self) -> int:
        """How many orders give no verdict."""
        return self.modes.count(None)

    @cached_property
    def flip_rate(self) -> float | None:
        """The share of pairs of answered orders whose modes differ."""
        modes = self._top_places[self._top_places >= 0]
        return _disagreement(modes) if len(modes) > 1 else None

    @cached_property
    def flip_rate_upper(self) -> float:
        """The flip rate if each order whose mode is in doubt disagrees with every other.

        It is in doubt if it was barely answered, or if its unread replies could change it.
        """
        count = self.design.orders
        sure = self.answered[:count]
        if self.samples is not None:
            counts = np.sort(np.rint(self.joint[:count] * self.samples), axis=1)
            unread = self.samples - counts.sum(1)
            sure = sure & ((unread == 0) | (counts[:, -1] - counts[:, -2] > unread))
        elif self.is_bounded:
            least = np.sort(self.joint[:count], axis=1)
            sure = sure & (least[:, -1] - least[:, -2] > 1 - least.sum(1))
        agreeing = np.bincount(self._top_places[sure])
        return float(1 - agreeing @ (agreeing - 1) / (count * (count - 1)))

    @cached_property
    def noise_flip_rate(self) -> float | None:
        """If sampled: the mean flip rate of as many replies, were the order to change nothing."""
        if self.samples is None or self.flip_rate is None:
            return None
        counts = np.rint(self.joint[: self.design.orders] * self.samples).astype(np.int64)
        counts = counts[self._top_places >= 0]
        sizes, pooled = counts.sum(1), counts.sum(0) / counts.sum()
        generator = np.random.default_rng(0)
        drawn = (generator.multinomial(sizes, pooled).argmax(1) for _ in range(_SIMULATIONS))
        return float(np.mean([_disagreement(modes) for modes in drawn]))

    @cached_property
    def worst(self) -> tuple[int, float] | None:
        """The order that is furthest from the order-averaged answer, and its TV from that."""
        if self.unanswered == self.design.orders:
            return None
        total = self.joint[: self.design.orders].sum(0)
        rows = self.probabilities[: self.design.orders]
        distances = metrics.total_variation(rows, total / total.sum())
        return int(np.nanargmax(distances.round(12))), float(np.nanmax(distances))

    @property
    def by_line(self) -> Floats:
        """[orders, lines]: the shares among the lines that the options move between."""
        return self._moving[1][: self.design.orders]

    @cached_property
    def _moving(self) -> tuple[Floats, Floats, Floats]:
        """Shares by option, position and label. A tie never moves, so it is left out."""
        size, by_option = self.question.movable, self.probabilities
        if self.question.ends_in_tie:
            by_option = metrics.normalised(by_option[:, :size])
        options, labels = (
            np.array(each)[:, :size] for each in zip(*self.design.showings, strict=True)
        )
        by_position = np.take_along_axis(by_option, options, 1)
        return by_option, by_position, np.take_along_axis(by_position, labels.argsort(1), 1)

    @cached_property
    def preference(self) -> dict[str, Floats | None]:
        """The mean share that goes to each option, position and label.

        Each is taken over permutations in which it alone moves, and evenly. So one that the model
        ignores is exactly uniform. `line` is by position with the labels left in their places,
        and stands for both if they were not separated. A figure is None if a permutation that it
        needs gives no verdict, which would unbalance it.
        """
        design, (by_option, by_position, by_label) = self.design, self._moving
        found = {"content": by_option[: design.orders]}
        if design.labels or not self.question.labels:
            found["position"] = by_position[[*design.positions]]
        if design.labels:
            found["label"] = by_label[[*design.labels]]
        if self.question.labels:
            found["line"] = self.by_line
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
