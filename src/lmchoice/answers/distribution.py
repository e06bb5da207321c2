"""The result of asking: probabilities over the options, and how they were obtained."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from lmchoice.answers import metrics
from lmchoice.answers.contract import Rendered, Source, Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.metrics import Floats
from lmchoice.answers.question import Question

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["exact", "bounded", "sampled"]

LOW_MASS = 0.5  # below this, most replies are none of the options


@dataclass(frozen=True)
class Detour:
    """Where mass leaves the options: a reply's beginning, or a token after a complete answer."""

    text: str
    probability: float
    after_answer: bool
    tokens: Tokens


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """What a model answers to one question under one decoding setting.

    `joint[i]` is the probability that the reply is `options[i]` and then stops. `probabilities`
    is the same given that the reply is one of the options. It, the mode and the metrics are None
    where no option can be reached.
    """

    question: Question
    joint: Floats
    decoding: Decoding
    kind: Kind
    source: Source
    prompt: Rendered
    tied: bool = False  # greedy decoding met equal top logits, and took the lowest token id
    detours: tuple[Detour, ...] = ()  # the largest, first

    def __post_init__(self) -> None:
        self.joint.flags.writeable = False

    @property
    def options(self) -> tuple[str, ...]:
        return self.question.options

    @cached_property
    def valid_mass(self) -> float:
        return min(float(self.joint.sum()), 1.0)

    @cached_property
    def probabilities(self) -> Floats | None:
        if self.valid_mass == 0:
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

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON: one entry of `results` in `lmchoice pick --json`."""
        return {
            "decoding": self.decoding.to_dict(),
            "stack": self.decoding.stack,
            "kind": self.kind,
            "joint": self.joint.tolist(),
            "probabilities": None if self.probabilities is None else self.probabilities.tolist(),
            **self.summary(),
            "tied": self.tied,
            "detours": [
                {"text": d.text, "probability": d.probability, "after_answer": d.after_answer}
                for d in self.detours
            ],
        }

    def to_frame(self) -> pd.DataFrame:
        """A row per option."""
        return to_frame([self])

    def __repr__(self) -> str:
        found = "" if self.tv is None else f", mode={self.mode!r}, tv={self.tv:.3f}"
        return (
            f"<Distribution: {self.kind}, {len(self.options)} options, {self.decoding}, "
            f"valid_mass={self.valid_mass:.3g}{found}>"
        )

    def _repr_html_(self) -> str:
        from lmchoice.answers.notebook import to_html

        return to_html(self)


def to_frame(distributions: Iterable[Distribution]) -> pd.DataFrame:
    """A tidy table with a row per distribution and option."""
    import pandas as pd

    frames = [
        pd.DataFrame(
            {
                "option": d.options,
                "probability": d.probabilities,
                "joint": d.joint,
                "valid_mass": d.valid_mass,
                "kind": d.kind,
                **d.decoding.to_dict(),
                "stack": d.decoding.stack,
                **asdict(d.source),
            }
        ).astype({"probability": float, "top_p": float, "top_k": "Int64", "min_p": float})
        for d in distributions
    ]
    return pd.concat(frames, ignore_index=True)
