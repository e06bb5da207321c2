"""The user's own word on where a reply holds its answer: a regular expression, or json:KEY."""

from typing import NamedTuple

import regex

from lmchoice.answers.reader.json_objects import json_objects
from lmchoice.errors import InputError

_JSON = "json:"
_SECONDS_A_REPLY = 2.0


class Extracted(NamedTuple):
    text: str
    start: int
    end: int
    closed: bool  # more of the reply could not have made it longer


def check_extract(pattern: object) -> None:
    """Raise `InputError` unless `pattern` is None, a regular expression, or json:KEY."""
    if pattern is not None:
        Extractor(pattern)


class Extractor:
    """Finds the last place in a reply that `pattern` names."""

    def __init__(self, pattern: object) -> None:
        if not isinstance(pattern, str) or not pattern.strip():
            raise InputError(
                f"extract must be a regular expression or json:KEY, got {pattern!r:.60}"
            )
        self._key = pattern.removeprefix(_JSON).strip() if pattern.startswith(_JSON) else None
        if self._key is None:
            self._expression = _compiled(pattern)
        elif not all(self._key.split(".")):
            raise InputError(
                f"extract {pattern!r:.60} lacks a key: write json:score, or json:result.score"
            )

    def find(self, reply: str, start: int, end: int) -> Extracted | None:
        """Only `reply[start:end]` can hold the answer; the rest is thinking."""
        if self._key is not None:
            return self._field(reply[start:end], start)
        extracted = self._match(reply[start:end], start)
        if extracted is None and end - start < len(reply):
            # The pattern may itself name the end of the thinking.
            extracted = self._match(reply[:end], 0)
        return extracted if extracted and extracted.start >= start else None

    def _field(self, text: str, offset: int) -> Extracted | None:
        last = None
        for scanned in json_objects(text):
            for field in scanned.fields:
                if ".".join(field.path) == self._key:
                    last = Extracted(field.value, offset + field.start, offset + field.end, True)
        return last

    def _match(self, text: str, offset: int) -> Extracted | None:
        last = None
        try:
            for match in self._expression.finditer(text, timeout=_SECONDS_A_REPLY):
                # Of alternatives, each with a group of its own, the one that matched.
                groups = range(1, self._expression.groups + 1) or range(1)
                group = next((number for number in groups if match[number]), None)
                if group is not None:
                    start, end = match.span(group)
                    # "7." at a cut could have become "7.5".
                    closed = text[end : end + 2] not in ("", ".", ",", " ", "/")
                    last = Extracted(match[group], offset + start, offset + end, closed)
        except TimeoutError:
            raise InputError(
                f"extract {self._expression.pattern!r:.60} took more than {_SECONDS_A_REPLY:g} s "
                f"on a reply of {len(text):,} characters: it backtracks too much, so simplify it"
            ) from None
        return last


def _compiled(pattern: str) -> "regex.Pattern[str]":
    try:
        return regex.compile(pattern)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(f"extract {pattern!r:.60} is not a regular expression: {error}") from None
