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
from lmchoice.results.evaluation.judged import MAX_RATERS
from lmchoice.results.evaluation.thresholds import Thresholds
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
Columns = Annotated[tuple[Name, ...], OneOrMore, Distinct]

MAX_WORDINGS = 100


def _orders(value: object) -> object:
    if (orders := typed_orders(value)) != "cheap":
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
    groups: Columns | None = None
    truth: Annotated[Columns, Field(max_length=MAX_RATERS)] = ()
    cluster: Columns | None = None

    prompt: str = "{prompt}"
    wordings: Annotated[dict[Name, str], Field(max_length=MAX_WORDINGS)] = Field(
        default_factory=dict
    )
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
    orders: Annotated[int | Literal["all", "cheap"] | None, BeforeValidator(_orders)] = None
    separate_labels: bool = True
    option_template: str | None = None

    options: Annotated[tuple[str, ...], AfterValidator(_options)] | None = None
    options_file: FilePath | None = None
    option_columns: Columns = ()
    tie: Annotated[str, Field(min_length=1)] | None = None
    systems: Columns = ()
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
    min_accuracy: Share | None = None
    min_kappa: Share | None = None
    min_spearman: Share | None = None
    max_ece: Share | None = None
    hold_interval: bool = False

    @model_validator(mode="before")
    @classmethod
    def _split_messages(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and isinstance(data.get("prompt"), list | tuple)):
            return data
        if data["prompt"] and all(isinstance(each, str) for each in data["prompt"]):
            numbered = {str(number): text for number, text in enumerate(data["prompt"], 1)}
            if not data.get("wordings"):
                return {k: v for k, v in data.items() if k != "prompt"} | {"wordings": numbered}
        parts = Prompt.of(
            data["prompt"], system=data.get("system"), prefill=data.get("prefill") or ""
        )
        split = {"prompt": parts.text, "system": parts.system, "prefill": parts.prefill or None}
        return data | split | {"history": parts.history}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(each is not None for each in (self.options, self.options_file, self.range)) > 1:
            raise ValueError("give the options in one way: options, options_file or range")
        if self.max_flip_rate is not None and not self.is_reordered:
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

    @model_validator(mode="after")
    def _consistent_layout(self) -> Self:
        template = self.option_template or "{option}" + "{label}" * bool(self.labels)
        is_counted = self.sampled or self.think or self.cue or self.extract or self.reply == "free"
        judging = self.truth or self.is_pairwise or self.option_columns
        for is_wrong, problem in (
            (self.wordings and self.prompt != "{prompt}", "give `prompt` or `wordings`, not both"),
            (
                self.truth and self.columns.get("target"),
                "give `truth` or a target column, not both",
            ),
            (self.open and judging, "`open` has no options for a truth or a pair"),
            (self.open and self.thresholds.limits, "`open` has no truth to meet"),
            (len(self.option_columns) == 1, "`option_columns` names two or more columns"),
            (
                self.option_columns and (self.options or self.options_file or self.range),
                "give the options in one way: `option_columns` holds each row's own",
            ),
            (len(self.systems) not in (0, 2), "`systems` names two columns, one for each response"),
            ("{option}" not in template, "`option_template` must hold {option}"),
            (
                ("{label}" in template) != bool(self.labels),
                "`option_template` must hold {label} if there are `labels`, and only then",
            ),
            (
                self.is_cheap and (is_counted or self.respondent or self.search),
                "`orders: cheap` corrects exact probabilities, so it takes no sampled or free "
                "replies, search or questionnaire: give a number of orders",
            ),
        ):
            if is_wrong:
                raise ValueError(problem)
        return self

    @property
    def thresholds(self) -> Thresholds:
        """Those against the truth."""
        return Thresholds.of(vars(self), self.hold_interval)

    @property
    def is_reordered(self) -> bool:
        return self.orders not in (None, 1)

    @property
    def is_cheap(self) -> bool:
        return self.orders == "cheap"

    @property
    def is_pairwise(self) -> bool:
        """Whether each row's options are two responses, and perhaps a tie."""
        return bool(self.systems or self.tie) or len(self.option_columns) == 2

    @property
    def worded(self) -> dict[str | None, "Survey"]:
        """The survey under each wording, by name; or under None, if it has only `prompt`."""
        each = self.wordings.items()
        return {n: self.model_copy(update={"prompt": text}) for n, text in each} or {None: self}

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
