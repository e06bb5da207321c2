"""A survey's file. builtin.yaml explains each key."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.question import Labels, as_options, check_listing, typed_orders
from lmchoice.answers.reader import check_extract
from lmchoice.answers.replies import DEFAULT_SAMPLES, MAX_SAMPLES
from lmchoice.runner.settings import (
    DecodingEntry,
    Decodings,
    Distinct,
    FilePath,
    ModelEntry,
    Name,
    OneOrMore,
    Share,
    StopRules,
    Study,
    TemplateArgs,
)

Role = Literal["id", "question", "options", "target", "scores", "weight", "aliases"]
TargetBy = Literal["text", "letter", "index0", "index1"]


def _orders(value: object) -> object:
    orders = typed_orders(value)
    check_listing(None, orders, 0)
    return orders


def _extract(pattern: str | None) -> str | None:
    check_extract(pattern)
    return pattern


def _options(values: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    return as_options(values, labelled=info.data.get("labels") is not None)


class Survey(Study):
    completed_by_builtin: ClassVar[bool] = False  # its built-in is an example, not a protocol

    models: Annotated[tuple[ModelEntry, ...], OneOrMore, Distinct] = ()
    table: Annotated[tuple[FilePath, ...], OneOrMore] = ()
    rows: tuple[dict[str, Any], ...] = ()
    columns: dict[Role, Name | None] = Field(default_factory=dict)
    groups: Annotated[tuple[Name, ...], OneOrMore, Distinct] | None = None

    prompt: str = "{prompt}"
    system: str | None = None
    prefill: str | None = None
    templates: Annotated[tuple[Name, ...], OneOrMore] | None = None
    raw: bool = False
    template_args: TemplateArgs = Field(default_factory=dict)
    stop: StopRules | None = None
    extract: Annotated[str | None, AfterValidator(_extract)] = None
    labels: Labels | None = None
    orders: Annotated[int | Literal["all"] | None, BeforeValidator(_orders)] = None

    options: Annotated[tuple[str, ...], AfterValidator(_options)] | None = None
    options_file: FilePath | None = None
    range: tuple[int, int] | None = None
    aliases: dict[str, Annotated[tuple[str, ...], OneOrMore]] = Field(default_factory=dict)
    scores: tuple[float, ...] | None = None
    ordinal: bool = False
    target: Annotated[tuple[str, ...] | dict[str, str] | None, OneOrMore] = None
    target_by: TargetBy | None = None
    targets: FilePath | None = None

    decodings: Decodings = (DecodingEntry(),)
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = DEFAULT_SAMPLES
    max_tokens: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    exclude: Share = 1e-4
    draws: Annotated[int, Field(ge=2, le=10**12)] | None = None
    max_tv: Share | None = None
    min_valid_mass: Share | None = None
    max_flip_rate: Share | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(each is not None for each in (self.options, self.options_file, self.range)) > 1:
            raise ValueError("give the options in one way: options, options_file or range")
        if self.max_flip_rate is not None and self.orders in (None, 1):
            raise ValueError("a threshold on the flip rate needs `orders`")
        return self

    @property
    def settings(self) -> tuple[Decoding, ...]:
        """Those that differ: any filter leaves greedy decoding as it is."""
        distinct = {str(d): d for d in (entry.under(self.stack) for entry in self.decodings)}
        return tuple(distinct.values())
