"""Reading a study file, with errors that give the line."""

import os
from collections.abc import Iterable, Mapping, Set
from difflib import get_close_matches
from itertools import islice
from numbers import Number
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from lmchoice.errors import InputError
from lmchoice.runner.yaml_pitfalls import pitfall

MAX_CHARACTERS = 1_000_000
_MAX_VALUES = 200_000  # aliases can make a short file stand for far more

_TYPED_KEYS = "rows", "template_args"

Place = tuple[str | int, ...]


class Settings(BaseModel):
    """The base of every part of a study file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


class StudyFile:
    """YAML whose scalars all stay text until the schema says what they are.

    YAML's own guesses would turn the option `no` into false, and `010` into 8.
    """

    def __init__(self, text: str, name: str, folder: Path | None = None) -> None:
        self.name = name
        self.folder = folder  # what relative paths in the file start from
        self._text = text
        self._lines: dict[Place, int] = {}
        try:
            root = yaml.compose(text, yaml.SafeLoader)
            data = None if root is None else self._convert(root, ())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{name}, line {line}: not valid YAML: {error.problem}") from error
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{name} is not valid YAML: {error}") from error
        if not isinstance(data, dict):
            raise InputError(
                f"{name} holds no settings: `lmchoice init` writes a study to start from"
            )
        self.data: dict[str, Any] = data

    @classmethod
    def read(cls, path: Path) -> "StudyFile":
        from lmchoice.tables import decode, read_bytes  # loads pandas

        text = decode(read_bytes(path), str(path))
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"{path} is too long; the limit is {MAX_CHARACTERS:,} characters")
        return cls(text, str(path), path.parent)

    @classmethod
    def of(cls, study: Mapping[str, Any], name: str) -> "StudyFile":
        """From Python's values, taken as a file would give them. Tables stay as they are."""
        file = cls("{}", name)
        file.data = {
            str(key): value if key in _TYPED_KEYS else _as_written(value)
            for key, value in study.items()
        }
        return file

    def validate(
        self, schema: type[S], defaults: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> S:
        try:
            return schema.model_validate({**defaults, **self.data, **overrides}, context=self)
        except ValidationError as invalid:
            # A mistyped key also leaves the right one missing; the first is the cause.
            errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
            raise InputError(self._explain(schema, errors[0])) from None

    def at(self, place: Place) -> str:
        """The file's name, with the line of `place` or of the nearest thing that holds it."""
        while place and place not in self._lines:
            place = place[:-1]
        return f"{self.name}, line {self._lines[place]}" if place else self.name

    def _explain(self, schema: type[Settings], error: Mapping[str, Any]) -> str:
        place = error["loc"]
        if error["type"] == "extra_forbidden":
            valid = _keys_at(schema, place[:-1])
            nearest = get_close_matches(str(place[-1]).lower(), valid, n=1, cutoff=0)[0]
            return (
                f"{self.at(place)}: unknown key {place[-1]!r}; did you mean {nearest!r}? "
                f"Valid keys here: {', '.join(valid)}"
            )
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "model_type":
            message = f"expected the keys {', '.join(_keys_at(schema, place))}"
        if error["type"] != "value_error" and isinstance(error["input"], str | None):
            message += f", got {error['input']!r:.60}"
        key = ".".join(part for part in place if isinstance(part, str))
        return f"{self.at(place)}: {key}: {message}" if key else f"{self.name}: {message}"

    def _convert(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(self._lines) > _MAX_VALUES:
            raise InputError(f"{self.name} holds more than {_MAX_VALUES:,} values")
        if problem := pitfall(node, self._text, place):
            raise InputError(f"{self.at(place)}: {problem}")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, i)) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        mapping = {}
        for key, value in node.value:
            name = str(key.value)
            self._lines[*place, name] = key.start_mark.line + 1
            if name in mapping:
                raise InputError(f"{self.at((*place, name))}: the key {name!r} is given twice")
            mapping[name] = self._convert(value, (*place, name))
        return mapping


def _keys_at(schema: type[Settings], place: Place) -> list[str]:
    for part in place:
        if isinstance(part, str):
            schema = _settings_within(schema.model_fields[part].annotation) or schema
    return list(schema.model_fields)


def _settings_within(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_settings_within, get_args(annotation))), None)


def _as_written(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str | Number):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): _as_written(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):  # a message
        return _as_written(value._asdict())
    is_list = isinstance(value, Iterable) and getattr(value, "ndim", 1) == 1
    if not is_list or isinstance(value, bytes | Set):
        return value
    return [_as_written(item) for item in islice(value, _MAX_VALUES)]
