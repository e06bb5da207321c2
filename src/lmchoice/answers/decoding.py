"""Decoding settings. `sampler.py` applies them to logits.

A parameter is a row of `PARAMETERS` and a field of `Decoding`. Its check, flag, study-file key,
column, and place in keys, seeds and servers' requests all come from that row.
"""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, get_args

from lmchoice.errors import InputError

Stack = Literal["transformers", "vllm", "llama.cpp"]

STEPS: dict[Stack, tuple[str, ...]] = {
    "transformers": ("temperature", "top_k", "top_p", "min_p"),
    "vllm": ("temperature", "min_p", "top_k", "top_p"),
    "llama.cpp": ("top_k", "top_p", "min_p", "temperature"),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: type[int] | type[float]
    accepts: Callable[[float], bool]
    accepted: str  # completes "it must be"
    neutral: float  # the value at which it does nothing
    metavar: str
    help: str
    servers: Mapping[str, str]  # those that take it, and what their requests call it
    default: float | None = None
    is_filter: bool = False  # it keeps the top tokens, so greedy decoding is the same without it
    # Keys, seeds, JSON and tables hold any other only where it is set, so that they stay the same.
    always_written: bool = False

    @property
    def label(self) -> str:
        """As flags and messages spell it."""
        return self.name.replace("_", "-")

    def checked(self, value: Any) -> float | None:
        """A plain number, so that one from a NumPy grid prints and serialises like any other."""
        if value is None and self.default is None:
            return None
        is_number = isinstance(value, Integral if self.kind is int else Real)
        if not is_number or isinstance(value, bool) or not self.accepts(value):
            raise InputError(f"{self.label} must be {self.accepted}, got {value!r}")
        return self.kind(value) if self.always_written or value != self.neutral else None


_OPEN_SERVERS = "llamacpp", "ollama", "vllm"
PARAMETERS = (
    Parameter(
        "temperature",
        float,
        accepts=lambda t: 0 <= t < math.inf,
        accepted="0 (greedy) or a positive number",
        neutral=1.0,
        metavar="T",
        help="0 is greedy.  [default: 1]",
        servers=dict.fromkeys((*_OPEN_SERVERS, "anthropic", "openai"), "temperature"),
        default=1.0,
        always_written=True,
    ),
    Parameter(
        "top_p",
        float,
        accepts=lambda p: 0 < p <= 1,
        accepted="above 0 and at most 1",
        neutral=1.0,
        metavar="P",
        help="Keep the top tokens that hold mass P.",
        servers=dict.fromkeys((*_OPEN_SERVERS, "anthropic", "openai"), "top_p"),
        is_filter=True,
        always_written=True,
    ),
    Parameter(
        "top_k",
        int,
        accepts=lambda k: k >= 1,
        accepted="a whole number from 1 up (leave it out for no limit)",
        neutral=0,
        metavar="K",
        help="Keep the K most probable tokens.",
        servers=dict.fromkeys((*_OPEN_SERVERS, "anthropic"), "top_k"),
        is_filter=True,
        always_written=True,
    ),
    Parameter(
        "min_p",
        float,
        accepts=lambda p: 0 <= p <= 1,
        accepted="from 0 to 1",
        neutral=0.0,
        metavar="P",
        help="Keep tokens at least P times as likely as the best.",
        servers=dict.fromkeys(_OPEN_SERVERS, "min_p"),
        is_filter=True,
        always_written=True,
    ),
    Parameter(
        "repetition_penalty",
        float,
        accepts=lambda r: 0.01 <= r <= 100,
        accepted="from 0.01 to 100 (1 is no penalty)",
        neutral=1.0,
        metavar="R",
        help="Above 1, make tokens of the prompt and the reply so far less likely.",
        servers={
            "llamacpp": "repeat_penalty",
            "ollama": "repeat_penalty",
            "vllm": "repetition_penalty",
        },
    ),
)
_FILTERS = tuple(parameter.name for parameter in PARAMETERS if parameter.is_filter)


@dataclass(frozen=True)
class Decoding:
    """One decoding setting. The default is the model's own distribution.

    Temperature 0 is greedy, and None turns a filter off. `stack` names the sampler to imitate:
    they apply the same filters in different orders. All apply a repetition penalty first, to every
    token of the prompt and the reply so far; 1 is the same as None.
    """

    temperature: float = 1.0
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    stack: Stack = "transformers"
    repetition_penalty: float | None = None

    def __post_init__(self) -> None:
        for parameter in PARAMETERS:
            value = parameter.checked(getattr(self, parameter.name))
            object.__setattr__(self, parameter.name, value)
        if self.stack not in get_args(Stack):
            raise InputError(f"stack must be one of {get_args(Stack)}, got {self.stack!r}")

    @property
    def greedy(self) -> bool:
        return self.temperature == 0

    @property
    def is_prior(self) -> bool:
        """The model's own distribution: temperature 1, with nothing else set."""
        return self.in_effect == {"temperature": 1}

    @property
    def filters(self) -> dict[str, float]:
        """The filters that are set, by field name."""
        return {name: value for name in _FILTERS if (value := getattr(self, name)) is not None}

    @property
    def in_effect(self) -> dict[str, float]:
        """The parameters that are set, by field name; but no filter beside greedy decoding."""
        return {
            name: value
            for name, value in self.to_dict().items()
            if value is not None and not (self.greedy and name in _FILTERS)
        }

    @property
    def needs_raw_logits(self) -> bool:
        """Whether log-probabilities fall short: only the stacks' steps ignore a shift of logits."""
        return not self.in_effect.keys() <= set(STEPS[self.stack])

    def to_dict(self) -> dict[str, float | None]:
        """Temperature and the filters, and any other parameter that is set."""
        values = ((parameter, getattr(self, parameter.name)) for parameter in PARAMETERS)
        return {p.name: value for p, value in values if p.always_written or value is not None}

    def request_fields(self, server: str) -> dict[str, float]:
        """Every parameter that `server` takes, as one left out would get the server's default."""
        values = ((p, getattr(self, p.name)) for p in PARAMETERS if server in p.servers)
        return {p.servers[server]: p.neutral if value is None else value for p, value in values}

    def __str__(self) -> str:
        values = self.in_effect
        temperature = values.pop("temperature")
        others = (f"{name.replace('_', '-')} {value:g}" for name, value in values.items())
        return ", ".join(["greedy" if self.greedy else f"T={temperature:g}", *others])


def column_types(columns: Container[str]) -> dict[str, str]:
    """The pandas type of each parameter among `columns`: one that can hold a missing value."""
    return {
        p.name: "Int64" if p.kind is int else "float64" for p in PARAMETERS if p.name in columns
    }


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
