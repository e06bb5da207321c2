"""The parts of a study file that every kind of study shares."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    create_model,
    model_serializer,
    model_validator,
)

from lmchoice.answers.decoding import PARAMETERS, STANDARD_SWEEP, Decoding, Stack
from lmchoice.answers.question import as_stop, template_value
from lmchoice.backends.served.endpoint import check_url
from lmchoice.runner.models import ModelRef
from lmchoice.runner.studyfile import Settings

# {name} is a value, {{name}} is the text {name}, and {{{name}}} is a value between braces.
_BRACED = re.compile(r"\{(?:(\{)(\{)?)?([^{}\n]{1,200})\}(?(1)\})(?(2)\})")
_WORD = re.compile(r"\w+")


def fill(template: str, values: Mapping[str, object]) -> str:
    """Replace each {name}. Other braces, and braces within the values, stay as they are.

    A name that is more than one word is a placeholder only if `values` has it.
    """

    def filled(match: re.Match[str]) -> str:
        name = match[3]
        if name not in values and not _WORD.fullmatch(name):
            return match[0]
        if _is_literal(match):
            return f"{{{name}}}"
        return f"{{{values[name]}}}" if match[2] else str(values[name])

    return _BRACED.sub(filled, template)


def placeholders_in(template: str, is_known: Callable[[str], bool] = lambda _: False) -> list[str]:
    """The names to fill: each single word between braces, and any other text that `is_known`."""
    names = (match[3] for match in _BRACED.finditer(template) if not _is_literal(match))
    return [name for name in names if _WORD.fullmatch(name) or is_known(name)]


def literals_in(template: str) -> list[str]:
    """The texts between doubled braces."""
    return [match[3] for match in _BRACED.finditer(template) if _is_literal(match)]


def _is_literal(match: re.Match[str]) -> bool:
    return bool(match[1]) and not match[2]


def placeholders(*, allowed: Iterable[str] = (), required: Iterable[str] = ()) -> AfterValidator:
    known = sorted({*allowed, *required})

    def check(template: str) -> str:
        found = set(placeholders_in(template))
        if unknown := sorted(found.difference(known)):
            choices = ", ".join(f"{{{name}}}" for name in known) or "none"
            raise ValueError(f"unknown placeholder {{{unknown[0]}}}; here there is {choices}")
        if absent := sorted(set(required) - found):
            raise ValueError(f"the text must contain {{{absent[0]}}}")
        return template

    return AfterValidator(check)


def check_distinct(values: Iterable[Hashable], what: str) -> None:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"the {what} {repeated[0]} is given twice")


def _distinct(values: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    check_distinct(values, "value")
    return values


def _beside_the_file(name: str, info: ValidationInfo) -> str:
    folder = getattr(info.context, "folder", None)
    return str(folder / name) if folder is not None and (folder / name).is_dir() else name


def _from_the_file(name: str, info: ValidationInfo) -> str:
    folder = getattr(info.context, "folder", None)
    return name if folder is None else str(folder / Path(name).expanduser())


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _typed(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    return template_value(value) if isinstance(value, str) else value


Distinct = AfterValidator(_distinct)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Name = Annotated[str, Field(min_length=1, max_length=200)]
Share = Annotated[float, Field(ge=0, le=1)]
ModelName = Annotated[str, Field(min_length=1), AfterValidator(_beside_the_file)]
FilePath = Annotated[str, Field(min_length=1), AfterValidator(_from_the_file)]
BaseUrl = Annotated[str, AfterValidator(check_url)]
StopRules = Annotated[tuple[str, ...], OneOrMore, AfterValidator(as_stop)]
TemplateArgs = Annotated[dict[str, Any], BeforeValidator(_typed)]


class ModelEntry(Settings):
    """A name alone will do."""

    name: ModelName
    revision: Name | None = None
    base_url: BaseUrl | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value

    @property
    def ref(self) -> ModelRef:
        return ModelRef(self.name, self.revision, self.base_url)

    @property
    def label(self) -> str:
        return self.name + (f"@{self.revision}" if self.revision else "")


_DECODING_FIELDS: dict[str, Any] = {
    p.name: (p.kind | None if p.default is None else p.kind, p.default) for p in PARAMETERS
}
if TYPE_CHECKING:
    _DecodingFields = Settings
else:
    _DecodingFields = create_model("_DecodingFields", __base__=Settings, **_DECODING_FIELDS)


class DecodingEntry(_DecodingFields):
    """One setting in a study file, with a key for each decoding parameter."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        self.under("transformers")
        return self

    @model_serializer
    def _as_written(self) -> dict[str, float | None]:
        return self.under("transformers").to_dict()

    def under(self, stack: Stack) -> Decoding:
        return Decoding(**dict(self), stack=stack)


def _named_decodings(value: object) -> object:
    if value == "standard":
        return [decoding.to_dict() for decoding in STANDARD_SWEEP]
    if isinstance(value, str):
        raise ValueError(f"give `standard` or a list of settings, not {value!r}")
    return value


Decodings = Annotated[
    tuple[DecodingEntry, ...],
    BeforeValidator(_named_decodings),
    Field(min_length=1, max_length=500),
    Distinct,
]


def _budgets(value: Any) -> object:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return None if value is None else [value]


ThinkBudgets = Annotated[tuple[int, ...] | None, BeforeValidator(_budgets)]


class Study(Settings):
    """What every study file may set."""

    completed_by_builtin: ClassVar[bool] = True  # a key that is left out takes its value from there

    kind: str
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    stack: Stack = "transformers"
    seed: Annotated[int, Field(ge=0)] = 0
