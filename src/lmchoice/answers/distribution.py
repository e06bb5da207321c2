"""The result of asking: probabilities over the options, and how they were obtained."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers import metrics
from lmchoice.answers.audit import Audit
from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding, column_types
from lmchoice.answers.detours import Detour
from lmchoice.answers.free.estimate import Estimate
from lmchoice.answers.metrics import Floats
from lmchoice.answers.question import Question
from lmchoice.answers.sample import Sample, intervals, noise_tv
from lmchoice.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["exact", "bounded", "estimated", "sampled"]

LOW_MASS = 0.5  # below this, most replies are none of the options
BARELY_ANSWERED = 0.1  # below this, the replies that are an option do not speak for the rest


def is_answered(valid_mass: Floats | float) -> NDArray[np.bool_]:
    """More than barely, whatever the event. A tenth is, however it was rounded."""
    return np.asarray(valid_mass) >= BARELY_ANSWERED * (1 - 1e-6)


@dataclass(frozen=True)
class Searched:
    """How far a search went."""

    unexplored: float  # the mass of replies not followed to their end
    tolerance: float
    nodes: int  # how many unfinished replies the model read
    unlisted: float | None = None  # if open: the most that any answer not listed can have

    @property
    def reached(self) -> bool:
        return self.unexplored <= self.tolerance


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """What a model answers to one question under one decoding setting.

    `joint[i]` is the probability that the reply gives `options[i]`: that it opens with it or, under
    stop rules, that it is the bare option and then stops. `probabilities` is the same given that
    the reply gives an option. It, the mode and the metrics are None where no option can be
    reached, or where the question is `barely_answered`.

    If `kind` is "sampled", `joint` is each option's share of the replies. If it is "bounded",
    `joint` is the least that each can be. If it is "estimated", `joint` is the probability that a
    free reply gives each, wherever it does. `interval` gives the uncertainty of any of the three.
    """

    question: Question
    joint: Floats
    decoding: Decoding
    kind: Kind
    source: Source
    prompt: Rendered
    tied: bool = False  # greedy decoding met equal top logits, and took the lowest token id
    detours: tuple[Detour, ...] = ()  # the largest, first
    sample: Sample | None = None  # if sampled or estimated: the replies, as they were read
    ceiling: Floats | None = None  # if bounded: the most that each joint probability can be
    search: Searched | None = None  # if a search gave the bounds
    audit: Audit | None = None  # if this is the mean over several orders of the options
    estimate: Estimate | None = None  # if estimated
    think_budget: int | None = None  # if estimated after thinking
    smaller_budgets: tuple[Distribution, ...] = ()  # from the same traces, cut shorter
    by_first_token: bool = False  # if bounded: a reply counts once it has begun just one option

    def __post_init__(self) -> None:
        self.joint.flags.writeable = False

    @property
    def options(self) -> tuple[str, ...]:
        return self.question.options

    @property
    def reply(self) -> Literal["direct", "free"]:
        """Whether only an answer at the start of the reply counts, or one anywhere in it."""
        question = self.question
        at_start = question.reply == "direct" or (
            question.forces_position and not question.answers_late
        )
        return "direct" if self.sample is None or at_start else "free"

    @property
    def curve(self) -> dict[int, Distribution]:
        """The result at each budget for thinking, the smallest first. This one is the last."""
        every = (*self.smaller_budgets, self)
        return {d.think_budget: d for d in every if d.think_budget is not None}

    @cached_property
    def valid_mass(self) -> float:
        return min(float(self.joint.sum()), 1.0)

    @property
    def valid_mass_upper(self) -> float:
        """The most that valid mass can be. It exceeds `valid_mass` only if bounded."""
        if self.ceiling is None:
            return self.valid_mass
        reachable = self.valid_mass + self.search.unexplored if self.search else 1.0
        return min(float(self.ceiling.sum()), reachable, 1.0)

    @property
    def barely_answered(self) -> bool:
        """With no stop rule or prefill, so few replies are an option that no verdict is given."""
        return self.question.is_default and not is_answered(self.valid_mass)

    @cached_property
    def probabilities(self) -> Floats | None:
        if self.valid_mass == 0 or self.barely_answered:
            return None
        probabilities: Floats = self.joint / self.joint.sum()
        probabilities.flags.writeable = False
        return probabilities

    @property
    def mode(self) -> str | None:
        return None if self.probabilities is None else metrics.mode(self.joint, self.options)

    @property
    def tv(self) -> float | None:
        """Total variation distance from uniform."""
        p = self.probabilities
        return None if p is None else float(metrics.total_variation(p))

    @property
    def tv_normalized(self) -> float | None:
        """`tv` over its largest possible value, 1 - 1/N. None for a single option."""
        tv, count = self.tv, len(self.options)
        return None if tv is None or count == 1 else min(tv / (1 - 1 / count), 1.0)

    @property
    def entropy_deficit(self) -> float | None:
        """ln N minus the entropy, in nats."""
        p = self.probabilities
        return None if p is None else float(metrics.entropy_deficit(p))

    @property
    def support(self) -> int | None:
        """How many options have a probability above 1e-12."""
        p = self.probabilities
        return None if p is None else int(metrics.support(p))

    @cached_property
    def interval(self) -> tuple[Floats, Floats] | None:
        """The ends for each of `probabilities`: sure if bounded, None if exact, or else 95%."""
        if self.probabilities is None:
            return None
        if self.estimate is not None:
            return self.estimate.intervals(self.joint)
        if self.sample is not None:
            return intervals(self.sample.counts, int(self.sample.counts.sum()))
        if self.ceiling is None:
            return None
        least_others, most_others = (each.sum() - each for each in (self.joint, self.ceiling))
        most = np.minimum(self.joint + most_others, self.valid_mass_upper)
        return self.joint / np.maximum(most, 1e-300), self.ceiling / np.maximum(
            self.ceiling + least_others, 1e-300
        )

    @property
    def margin(self) -> float | None:
        """Half the width of the widest `interval`."""
        if self.interval is None:
            return None
        return float((self.interval[1] - self.interval[0]).max() / 2)

    @property
    def effective_replies(self) -> float:
        """How many valid replies, merely counted, are as precise. Infinite if there are none."""
        if self.estimate is not None:
            return self.estimate.worth(self.joint) if self.valid_mass else 0.0
        return np.inf if self.sample is None else float(self.sample.counts.sum())

    @property
    def noise_tv(self) -> float | None:
        """If sampled: the mean TV that as many valid replies from a uniform chooser would show."""
        if self.sample is None or self.probabilities is None:
            return None
        count, size = self.effective_replies, len(self.options)
        return 0.0 if np.isinf(count) else noise_tv(np.full(size, 1 / size), round(count))

    @property
    def tv_bounds(self) -> tuple[float, float] | None:
        """If bounded: TV lies between these."""
        if self.ceiling is None or self.interval is None or self.tv is None:
            return None
        (lower, upper), share = self.interval, 1 / len(self.options)
        least = max(np.maximum(lower - share, 0).sum(), np.maximum(share - upper, 0).sum())
        most = min(np.maximum(upper - share, 0).sum(), np.maximum(share - lower, 0).sum())
        moved = 1 - self.valid_mass / self.valid_mass_upper  # the most that the rest can shift it
        return float(max(least, self.tv - moved)), float(min(most, self.tv + moved))

    def duplicates(self, draws: int) -> float | None:
        """How many of `draws` valid answers are expected to repeat an earlier one.

        None unless the result is exact: bounds and samples miss the rare answers that decide it.
        """
        p = self.probabilities if self.kind == "exact" else None
        return None if p is None else draws - metrics.expected_distinct(p, draws)

    def probability(self, option: int | str) -> float | None:
        """One option's entry in `probabilities`."""
        if str(option) not in self.options:
            raise KeyError(f"{option!r} is not one of the options")
        p = self.probabilities
        return None if p is None else float(p[self.options.index(str(option))])

    def summary(self) -> dict[str, Any]:
        """Valid mass, mode and metrics, by name."""
        names = "valid_mass", "mode", "tv", "tv_normalized", "entropy_deficit", "support"
        return {name: getattr(self, name) for name in names}

    def known_decoding(self) -> tuple[dict[str, float | None], str | None]:
        """The setting and its stack. A log does not say what they were."""
        if self.source.backend == "log":
            return dict.fromkeys(self.decoding.to_dict()), None
        return self.decoding.to_dict(), self.decoding.stack

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON: one entry of `results` in `lmchoice pick --json`."""
        return {
            **dict(zip(("decoding", "stack"), self.known_decoding(), strict=True)),
            "kind": self.kind,
            "reply": self.reply,
            "joint": self.joint.tolist(),
            "probabilities": None if self.probabilities is None else self.probabilities.tolist(),
            **self.summary(),
            **self._uncertainty(),
            **({"audit": self.audit.to_dict()} if self.audit else {}),
            "tied": self.tied,
            "detours": [detour.to_dict() for detour in self.detours],
        }

    def _uncertainty(self) -> dict[str, Any]:
        lower, upper = (
            (None, None) if self.interval is None else (e.tolist() for e in self.interval)
        )
        if self.sample is not None:
            return {
                "lower": lower,
                "upper": upper,
                "noise_tv": self.noise_tv,
                **self._estimation(),
                **self.sample.to_dict(self.options),
            }
        if self.ceiling is not None:
            return {
                "lower": lower,
                "upper": upper,
                "joint_upper": self.ceiling.tolist(),
                "valid_mass_upper": self.valid_mass_upper,
                "tv_bounds": self.tv_bounds,
                **({"by_first_token": True} if self.by_first_token else {}),
                **(asdict(self.search) if self.search else {}),
            }
        return {}

    def _estimation(self) -> dict[str, Any]:
        if self.estimate is None:
            return {}
        found = self.estimate.to_dict() | {"margin": self.margin}
        found["valid_mass_interval"] = self.estimate.mass_interval(self.valid_mass)
        if self.think_budget is not None:
            found["think_budget"] = self.think_budget
        if self.smaller_budgets:
            kept = "think_budget", "joint", "probabilities", "lower", "upper", "valid_mass"
            smaller = [d.to_dict() for d in self.smaller_budgets]
            last = replace(self, smaller_budgets=()).to_dict()
            found["curve"] = [
                {name: each[name] for name in kept} | {"thoughts_cut": each.get("thoughts_cut", 0)}
                for each in (*smaller, last)
            ]
        return found

    def to_frame(self) -> pd.DataFrame:
        """A row per option."""
        return to_frame([self])

    def __repr__(self) -> str:
        setting = f"{self.decoding}, " if self.known_decoding()[1] else ""
        found = "" if self.tv is None else f", mode={self.mode!r}, tv={self.tv:.3f}"
        if self.barely_answered:
            found = ", no verdict" + "".join(
                f"; replies begin {text!r:.40}" for text in self._instead
            )
        return (
            f"<Distribution: {self.kind}, {len(self.options)} options, {setting}"
            f"valid_mass={self.valid_mass:.3g}{found}>"
        )

    @property
    def _instead(self) -> list[str]:
        """The commonest thing that is no option, if any is known."""
        if self.sample is None:
            return [detour.text for detour in self.detours if not detour.after_answer][:1]
        return [text for text, _, read in self.sample.replies if not isinstance(read, int)][:1]

    def _repr_html_(self) -> str:
        from lmchoice.views.notebook import to_html

        return to_html(self)


def to_frame(distributions: Iterable[Distribution]) -> pd.DataFrame:
    """A tidy table with a row per distribution and option."""
    import pandas as pd

    found = list(distributions)
    if not found:
        raise InputError("there are no distributions to put in a table")
    sizes = [len(d.options) for d in found]

    def by_option(values: Iterable[Any]) -> Floats:
        pairs = zip(values, sizes, strict=True)
        return np.concatenate([np.full(size, np.nan) if v is None else v for v, size in pairs])

    options = pd.DataFrame(
        {
            "option": [option for d in found for option in d.options],
            "probability": by_option(d.probabilities for d in found),
            "lower": by_option(d.interval and d.interval[0] for d in found),
            "upper": by_option(d.interval and d.interval[1] for d in found),
            "joint": by_option(d.joint for d in found),
            "joint_upper": by_option(d.ceiling for d in found),
            "count": by_option(d.sample and d.sample.counts for d in found),
        }
    ).astype({"count": "Int64"})
    about = pd.DataFrame(
        {"valid_mass": d.valid_mass, "kind": d.kind}
        | d.known_decoding()[0]
        | {"stack": d.known_decoding()[1], **vars(d.source)}
        for d in found
    )
    about = about.astype(column_types(about.columns))
    return options.join(about.take(np.repeat(about.index, sizes)).reset_index(drop=True))
