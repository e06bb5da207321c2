"""Decoding settings. `sampler.py` applies them to logits."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Literal, get_args

from lmchoice.errors import InputError

Stack = Literal["transformers", "vllm", "llama.cpp"]

STEPS: dict[Stack, tuple[str, ...]] = {
    "transformers": ("temperature", "top_k", "top_p", "min_p"),
    "vllm": ("temperature", "min_p", "top_k", "top_p"),
    "llama.cpp": ("top_k", "top_p", "min_p", "temperature"),
}


@dataclass(frozen=True)
class Decoding:
    """One decoding setting. The default is the model's own distribution.

    Temperature 0 is greedy, and None turns a filter off. `stack` names the sampler to imitate:
    they apply the same filters in different orders.
    """

    temperature: float = 1.0
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    stack: Stack = "transformers"

    def __post_init__(self) -> None:
        t, p, k, m = self.temperature, self.top_p, self.top_k, self.min_p
        if not (_is_a(t, Real) and 0 <= t < math.inf):
            raise InputError(f"temperature must be 0 (greedy) or a positive number, got {t!r}")
        if p is not None and not (_is_a(p, Real) and 0 < p <= 1):
            raise InputError(f"top-p must be above 0 and at most 1, got {p!r}")
        if k is not None and not (_is_a(k, Integral) and k >= 1):
            raise InputError(
                f"top-k must be a whole number from 1 up (leave it out for no limit), got {k!r}"
            )
        if m is not None and not (_is_a(m, Real) and 0 <= m <= 1):
            raise InputError(f"min-p must be from 0 to 1, got {m!r}")
        if self.stack not in get_args(Stack):
            raise InputError(f"stack must be one of {get_args(Stack)}, got {self.stack!r}")
        # Plain numbers, so that a setting from a NumPy grid prints and serialises like any other.
        for name, plain in (
            ("temperature", float),
            ("top_p", float),
            ("top_k", int),
            ("min_p", float),
        ):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, plain(value))

    @property
    def greedy(self) -> bool:
        return self.temperature == 0

    @property
    def is_prior(self) -> bool:
        """The model's own distribution: temperature 1, with no filter."""
        return self.temperature == 1 and not self.filters

    @property
    def filters(self) -> dict[str, float]:
        """The filters that are set, by field name."""
        values = {"top_p": self.top_p, "top_k": self.top_k, "min_p": self.min_p}
        return {name: value for name, value in values.items() if value is not None}

    def to_dict(self) -> dict[str, float | None]:
        return {
            "temperature": self.temperature,
            "top_p": self.top_p,
            "top_k": self.top_k,
            "min_p": self.min_p,
        }

    def __str__(self) -> str:
        if self.greedy:
            return "greedy"
        filters = (f"{name.replace('_', '-')} {value:g}" for name, value in self.filters.items())
        return ", ".join([f"T={self.temperature:g}", *filters])


def _is_a(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


STANDARD_SWEEP = (
    *(
        Decoding(temperature, top_p, top_k)
        for temperature in (0.1, 0.3, 0.5, 0.7, 0.8, 1.0, 2.0)
        for top_p, top_k in ((None, None), (0.95, None), (0.9, None), (None, 40))
    ),
    Decoding(temperature=0.0),
)


def standard_sweep(stack: Stack) -> tuple[Decoding, ...]:
    """The 29 standard settings, as `stack` applies them."""
    return tuple(replace(decoding, stack=stack) for decoding in STANDARD_SWEEP)
