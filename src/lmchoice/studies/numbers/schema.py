"""A number study's file. builtin.yaml explains each key, and holds its default."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.question import MAX_OPTIONS, Prompt, Question, as_options
from lmchoice.answers.replies import MAX_SAMPLES
from lmchoice.runner.settings import (
    DecodingEntry,
    Decodings,
    Distinct,
    Name,
    OneOrMore,
    Share,
    StopRules,
    Study,
    TemplateArgs,
    check_distinct,
    fill,
    placeholders,
)
from lmchoice.runner.studyfile import Settings
from lmchoice.studies.numbers.lines import Line, paper_lines

INTEGERS = "integers"  # the task of every cell that is not one of `choices`
MAX_PROBABILITIES = 100_000_000

Condition = Literal["base", "chat", "prefill"]
Range = Annotated[int, Field(ge=2, le=MAX_OPTIONS)]


class Wording(Settings):
    name: Name
    chat: Annotated[str, placeholders(required=["N"])] | None = None
    prefill: Annotated[str, placeholders(allowed=["N"])] | None = None
    base: Annotated[str, placeholders(required=["N"])] | None = None
    origin: Name | None = None


class Choice(Settings):
    name: Name
    options: Annotated[tuple[str, ...], Field(min_length=2), AfterValidator(as_options)]
    chat: Annotated[str, placeholders(allowed=["options"])] | None = None
    prefill: Annotated[str, placeholders(allowed=["options"])] | None = None
    base: Annotated[str, placeholders(allowed=["options"])] | None = None


class Thresholds(Settings):
    everywhere: Share = 1e-4
    from_prior: Share = 0.1


class Validation(Settings):
    samples: Annotated[int, Field(ge=0, le=1_000_000)] = 1000
    range: Range = 30
    decoding: DecodingEntry = DecodingEntry()


def _named_models(value: object) -> object:
    if isinstance(value, str) and value != "paper":
        raise ValueError(f"give `paper`, or a list of lines with base and tuned; not {value!r}")
    return paper_lines() if value == "paper" else value


def _switch(value: object) -> object:
    off = value is None or str(value).lower() in ("false", "no", "off")
    return {"samples": 0} if off else {} if str(value).lower() in ("true", "yes", "on") else value


class NumberStudy(Study):
    models: Annotated[
        tuple[Line, ...], BeforeValidator(_named_models), Field(min_length=1), Distinct
    ]
    conditions: Annotated[tuple[Condition, ...], OneOrMore, Field(min_length=1), Distinct]
    ranges: Annotated[tuple[Range, ...], OneOrMore, Field(min_length=1), Distinct]
    decodings: Decodings
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)]
    max_tokens: Annotated[int, Field(ge=1, le=1_000_000)] | None
    stop: StopRules
    system: str | None
    template_args: TemplateArgs
    named: Annotated[tuple[Annotated[int, Field(ge=1)], ...], OneOrMore, Distinct]
    exclude: Thresholds
    validation: Annotated[Validation, BeforeValidator(_switch)]
    wordings: Annotated[tuple[Wording, ...], Field(min_length=1)]
    translation_ranges: Annotated[tuple[Range, ...], OneOrMore, Distinct]
    translations: tuple[Wording, ...]
    choices: tuple[Choice, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_distinct([INTEGERS, *(each.name for each in self.texts)], "name")
        check_distinct([line.name for line in self.models if line.name], "line name")
        for each in self.texts:
            for condition in self.conditions:
                for key in ("chat", "prefill") if condition == "prefill" else (condition,):
                    if not (getattr(each, key) or "").strip():
                        raise ValueError(
                            f"{each.name!r} needs `{key}` for the {condition} condition"
                        )
        options = len(self.wordings) * sum(self.ranges) + sum(len(c.options) for c in self.choices)
        options += len(self.translations) * sum(self.translation_ranges)
        size = options * len(self.models) * len(self.conditions) * len(self.settings)
        if size > MAX_PROBABILITIES:
            raise ValueError(
                f"the study has {size:,} probabilities, and the limit is {MAX_PROBABILITIES:,}: "
                "use fewer models, settings or large ranges in one run"
            )
        return self

    @property
    def texts(self) -> list[Wording | Choice]:
        return [*self.wordings, *self.translations, *self.choices]

    @property
    def settings(self) -> tuple[Decoding, ...]:
        """Those listed, then any that the analyses need: the prior, and validation's."""
        entries = [*self.decodings, DecodingEntry()]
        entries += [self.validation.decoding] * bool(self.validation.samples)
        return tuple(dict.fromkeys(entry.under(self.stack) for entry in entries))

    def question(self, texts: Wording | Choice, condition: Condition, n: int) -> Question:
        options = texts.options if isinstance(texts, Choice) else as_options(range(1, n + 1))
        values = {"N": n, "options": ", ".join(options)}
        if condition == "base":
            prompt = Prompt(fill(texts.base or "", values), raw=True)
        else:
            prefill = fill(texts.prefill or "", values) if condition == "prefill" else ""
            text = fill(texts.chat or "", values)
            prompt = Prompt(text, False, self.system, prefill, self.template_args)
        return Question(prompt, options, self.stop)
