"""A survey's forms, rows and targets, as its manifest keeps them: a list for each field."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from lmchoice.answers.orders import design_for
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.schema import Survey

T = TypeVar("T")


def by_field(kind: type[Any], items: Sequence[object]) -> dict[str, list[object]]:
    """Instances of the dataclass `kind` as plain data, in which each name is written once.

    A field that has its default in all of them is left out.
    """
    columns = ((field, [getattr(item, field.name) for item in items]) for field in fields(kind))
    return {f.name: own for f, own in columns if not items or own.count(f.default) < len(own)}


def restored(kind: type[T], stored: Mapping[str, list[Any]] | list[list[Any]]) -> list[T]:
    """Back from `by_field`, or from format 1, which has the first fields of each in order."""
    if isinstance(stored, list):
        return [kind(*map(_frozen, values)) for values in stored]
    items = zip(*stored.values(), strict=True)
    return [kind(**dict(zip(stored, map(_frozen, values), strict=True))) for values in items]


def restored_forms(stored: Mapping[str, list[Any]] | list[list[Any]], survey: Survey) -> list[Form]:
    """Format 1 reordered any options, and did not tell a prefill from a raw prompt."""
    if not isinstance(stored, list):
        return restored(Form, stored)
    return [
        Form(
            tuple(options),
            _frozen(scores),
            prefilled=forced and bool(survey.prefill),
            showings=len(design_for(len(options), survey.orders, bool(survey.labels)).showings),
        )
        for options, scores, forced in stored
    ]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
