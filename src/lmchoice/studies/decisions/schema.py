"""A decision study's file. builtin.yaml explains each key, and holds its default."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lmchoice.answers.replies import as_budgets
from lmchoice.decisions.data import MAX_CONDITIONS, MAX_CONSEQUENCES, Context
from lmchoice.runner.settings import (
    Distinct,
    ModelEntry,
    Name,
    OneOrMore,
    Share,
    StopRules,
    Study,
    TemplateArgs,
    check_distinct,
    placeholders,
)
from lmchoice.runner.studyfile import Settings, StudyFile

TASKS = ("insurance", "ellsberg", "money")
MAX_MENU_SIZE = 20
MAX_PRESENTATIONS = 500_000  # over all conditions

_TASK_FOLDER = Path(__file__).parent / "tasks"


def _beside_the_file(name: str, info: ValidationInfo) -> str:
    return str((getattr(info.context, "folder", None) or Path()) / Path(name).expanduser())


File = Annotated[str, AfterValidator(_beside_the_file)]
Choose = Annotated[str, placeholders(required=["options"])]


class Texts(Settings):
    system: Annotated[str, placeholders()] | None = None
    assess: Annotated[str, placeholders(required=["item"])] | None = None
    choose: Choose | None = None
    choose_lottery: Choose | None = None  # if the risky menus need other words than `choose`
    prefill: Annotated[str, placeholders()] | None = None
    cue: Annotated[str, placeholders()] | None = None  # the model gives reasons, and then this
    # A lottery's words. `option` may use {outcomes}, and any column of the lotteries.
    option: Annotated[str, Field(min_length=1)] | None = None
    outcome: Annotated[str, placeholders(required=["outcome", "probability"])] | None = None
    separator: str | None = None  # between outcomes


class Task(Texts):
    items: File | None = None
    lotteries: File | None = None
    menus: File | None = None  # in place of random ones
    # Lotteries settle this, where there are any.
    consequences: Annotated[int, Field(ge=2, le=MAX_CONSEQUENCES)] | None = None


class Variant(Texts):
    name: Name


class Thresholds(Settings):
    everywhere: Share = 1e-4
    from_fits: Share = 0.1


class SamplerEntry(Settings):
    chains: int = 4
    tune: int = 400
    draws: int = 1000
    rough: bool = False


def _named_task(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value not in TASKS:
        raise ValueError(f"give {', '.join(TASKS)}, or your own tables and prompts; not {value!r}")
    data = StudyFile.read(_TASK_FOLDER / f"{value}.yaml").data
    return data | {
        key: str(_TASK_FOLDER / data[key]) for key in ("items", "lotteries") if key in data
    }


AutoOrNames = BeforeValidator(lambda v: () if v == "auto" else [v] if isinstance(v, str) else v)
AllOrCount = BeforeValidator(lambda value: None if value == "all" else value)


class DecisionStudy(Study):
    models: Annotated[tuple[ModelEntry, ...], OneOrMore, Field(min_length=1)]
    temperatures: Annotated[
        tuple[Annotated[float, Field(ge=0)], ...], OneOrMore, Field(min_length=1), Distinct
    ]
    prompts: Annotated[tuple[Variant, ...], Field(min_length=1)]
    task: Annotated[Task, BeforeValidator(_named_task)]
    contexts: Annotated[tuple[Context, ...], OneOrMore, Field(min_length=1), Distinct]
    words: bool
    matched: bool
    menus: Annotated[int, Field(ge=2, le=20_000)]
    sizes: Annotated[
        tuple[Annotated[int, Field(ge=2, le=MAX_MENU_SIZE)], ...],
        OneOrMore,
        Field(min_length=1),
        Distinct,
    ]
    orders: Annotated[Annotated[int, Field(ge=1, le=720)] | None, AllOrCount]
    assessments: Literal["regenerated", "frozen", "both"]
    assessment_tokens: Annotated[int, Field(ge=1, le=100_000)]
    embedding: ModelEntry
    dimensions: Annotated[int, Field(ge=1, le=512)]
    choices: Literal["exact", "sampled"]
    samples: Annotated[int, Field(ge=1, le=10_000)]
    max_tokens: Annotated[int, Field(ge=1, le=1_000_000)] | None
    think: bool = False
    think_budget: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    traces: Annotated[int, Field(ge=2, le=10_000)] = 4
    stop: StopRules
    template_args: TemplateArgs
    exclude: Thresholds
    choice_models: Annotated[tuple[str, ...], AutoOrNames, Distinct]
    priors: dict[str, tuple[float, float]]
    hierarchical: bool
    compare: bool
    sensitivity: bool
    sampler: SamplerEntry

    @field_validator("think_budget", mode="before")
    @classmethod
    def _one_budget(cls, value: object) -> object:
        """The command gives a list."""
        return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        as_budgets(self.think_budget, self.think)
        check_distinct(
            [f"{each.label} {each.base_url or ''}".strip() for each in self.models], "model"
        )
        check_distinct([each.name for each in self.prompts], "prompt name")
        if self.orders is None and max(self.sizes) > 6:
            raise ValueError("`orders: all` suits menus of up to 6")
        conditions = len(self.models) * len(self.prompts) * len(self.temperatures)
        orders = self.orders or math.factorial(max(self.sizes))
        if conditions > MAX_CONDITIONS or conditions * self.menus * orders > MAX_PRESENTATIONS:
            raise ValueError(
                f"the limits are {MAX_CONDITIONS} conditions, and {MAX_PRESENTATIONS:,} "
                "presentations of each context over all of them"
            )
        return self

    def texts(self, variant: Variant) -> Texts:
        """The task's texts, but for those that `variant` gives, even as null."""
        given = variant.model_dump(include=variant.model_fields_set - {"name"})
        return Texts.model_construct(
            **self.task.model_dump(include=set(Texts.model_fields)) | given
        )
