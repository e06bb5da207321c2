"""A survey's file. builtin.yaml explains each key."""

from typing import Annotated, Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.messages import Message
from lmchoice.answers.question import (
    Labels,
    Prompt,
    ReplyMode,
    Search,
    as_options,
    check_listing,
    typed_orders,
)
from lmchoice.answers.reader import check_extract
from lmchoice.answers.replies import DEFAULT_SAMPLES, MAX_SAMPLES, Sampling, as_budgets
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
    ThinkBudgets,
)

Role = Literal["id", "question", "options", "target", "scores", "weight", "aliases", "messages"]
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


def _tables(value: object) -> object:
    return [value] if isinstance(value, str | pd.DataFrame) else value


def _table(value: object, as_path: ValidatorFunctionWrapHandler) -> object:
    return value if isinstance(value, pd.DataFrame) else as_path(value)


TableSource = Annotated[FilePath, WrapValidator(_table)]  # from Python, a DataFrame will do too


class Survey(Study):
    completed_by_builtin: ClassVar[bool] = False  # its built-in is an example, not a protocol

    models: Annotated[tuple[ModelEntry, ...], OneOrMore, Distinct] = ()
    table: Annotated[tuple[TableSource, ...], BeforeValidator(_tables)] = ()
    rows: tuple[dict[str, Any], ...] = ()
    columns: dict[Role, Name | None] = Field(default_factory=dict)
    groups: Annotated[tuple[Name, ...], OneOrMore, Distinct] | None = None

    prompt: str = "{prompt}"
    system: str | None = None
    prefill: str | None = None
    history: tuple[Message, ...] = ()  # the turns before `prompt`, if that was given as messages
    literal: bool = False  # `system` and `prefill` are no templates
    respondent: Annotated[tuple[Name, ...], OneOrMore] = ()
    templates: Annotated[tuple[Name, ...], OneOrMore] | None = None
    raw: bool = False
    template_args: TemplateArgs = Field(default_factory=dict)
    stop: StopRules | None = None
    extract: Annotated[str | None, AfterValidator(_extract)] = None
    reply: ReplyMode | None = None
    think: bool = False
    think_budget: ThinkBudgets = None
    cue: str | None = None
    margin: float | None = None
    max_replies: int | None = None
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
    sampled: bool = False
    open: bool = False
    tolerance: float | None = None
    max_nodes: int | None = None
    max_tokens: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    exclude: Share = 1e-4
    draws: Annotated[int, Field(ge=2, le=10**12)] | None = None
    max_tv: Share | None = None
    min_valid_mass: Share | None = None
    max_flip_rate: Share | None = None

    @model_validator(mode="before")
    @classmethod
    def _split_messages(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and isinstance(data.get("prompt"), list | tuple)):
            return data
        parts = Prompt.of(
            data["prompt"], system=data.get("system"), prefill=data.get("prefill") or ""
        )
        split = {"prompt": parts.text, "system": parts.system, "prefill": parts.prefill or None}
        return data | split | {"history": parts.history}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(each is not None for each in (self.options, self.options_file, self.range)) > 1:
            raise ValueError("give the options in one way: options, options_file or range")
        if self.max_flip_rate is not None and self.orders in (None, 1):
            raise ValueError("a threshold on the flip rate needs `orders`")
        if self.search and self.open and (self.options or self.options_file or self.range):
            raise ValueError("`open` finds the answers itself: leave out the options")
        if self.open and (self.respondent or self.target or self.targets or self.aliases):
            raise ValueError("`open` has no options for a target, an alias or a questionnaire")
        if self.respondent and (len(self.settings) > 1 or self.raw):
            raise ValueError(
                "`respondent` makes a chat of earlier answers: it needs one setting, and no `raw`"
            )
        _ = self.sampling
        return self

    def as_stored(self) -> dict[str, Any]:
        """Plain data for the run folder, which keeps no table."""
        names = [each if isinstance(each, str) else "a DataFrame" for each in self.table]
        return self.model_dump(mode="json", exclude={"rows", "table"}) | {"table": names}

    @property
    def sampling(self) -> Sampling:
        thinks = Prompt("any", template_args=self.template_args, think=self.think).thinks
        budgets, count = (
            as_budgets(self.think_budget, thinks),
            self.samples if self.sampled else None,
        )
        return Sampling(count, self.seed, self.max_tokens, budgets, self.margin, self.max_replies)

    @property
    def search(self) -> Search | None:
        return Search.of(self.open, self.tolerance, self.max_nodes)

    @property
    def texts(self) -> dict[str, str]:
        """Every template, by what a message calls it."""
        turns = {f"message {n}": turn.content for n, turn in enumerate(self.history, 1)}
        return {
            "prompt": self.prompt,
            "system": self.system or "",
            "prefill": self.prefill or "",
        } | turns

    @property
    def settings(self) -> tuple[Decoding, ...]:
        """Those that differ: any filter leaves greedy decoding as it is."""
        distinct = {str(d): d for d in (entry.under(self.stack) for entry in self.decodings)}
        return tuple(distinct.values())
