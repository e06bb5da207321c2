"""The JSON objects in a reply, with the place of each value.

A JSON library gives no offsets and takes only whole, valid documents. Models write objects among
prose, with single quotes, bare keys or raw line breaks, and get cut off in the middle of them.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_MAX_DEPTH = 32
_OBJECT = re.compile(r"""\{(?=\s*+(?:"[^"\n]{0,99}+"|'[^'\n]{0,99}+'|[^\W\d]\w{1,99}+)\s*+:)""")
_TOKEN = re.compile(
    r"""[{}\[\]:,]|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[^\s{}\[\]:,"'][^\n{}\[\]:,"]*+""",
    re.DOTALL,
)
# What follows a whole value. In `7,5` or `"7" or "8"`, the first part is not one.
_AFTER_VALUE = re.compile(r"\s*+(?:[}\]]|,(?!\d++\s*+(?:\}|,\s*+[\"']))|//|#)|[ \t\r]*+\n")


class Field(NamedTuple):
    """A string, number or constant. `start` and `end` leave out a string's quotes."""

    path: tuple[str, ...]  # keys, and places in lists
    start: int
    end: int
    value: str  # with its escapes undone


class JsonObject(NamedTuple):
    start: int
    end: int
    closed: bool
    fields: list[Field]


def json_objects(text: str) -> Iterator[JsonObject]:
    """Each outermost object in `text`."""
    position = 0
    while brace := _OBJECT.search(text, position):
        yield (scanned := _scan(text, brace.start()))
        position = scanned.end


def _scan(text: str, start: int) -> JsonObject:
    fields: list[Field] = []
    path: list[str | int] = []  # an integer in a list, and a key in an object
    previous = ""
    for token in _TOKEN.finditer(text, start):
        if (written := token[0]) in ("{", "["):
            path.append("" if written == "{" else 0)
        elif written in ("}", "]"):
            path.pop()
            if not path:
                return JsonObject(start, token.end(), True, fields)
        elif written == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else ""
        elif written == ":":
            if isinstance(path[-1], str):
                path[-1] = _unquoted(previous)
        elif (
            (previous == ":" or isinstance(path[-1], int))
            and len(path) <= _MAX_DEPTH
            and _is_whole(token)
        ):
            quote = int(written[0] in "\"'")
            end = token.start() + len(written.rstrip()) - quote
            value = _unquoted(written)
            fields.append(Field(tuple(map(str, path)), token.start() + quote, end, value))
        previous = written
    return JsonObject(start, len(text), False, fields)


def _is_whole(token: re.Match[str]) -> bool:
    if token.end() == len(token.string):
        return len(token[0]) > 1 and token[0][0] == token[0][-1] == '"'
    return bool(_AFTER_VALUE.match(token.string, token.end()))


def _unquoted(written: str) -> str:
    if not written.startswith(('"', "'")):
        return written.strip()
    if "\\" in written:
        try:
            return str(json.loads(written, strict=False))
        except ValueError:  # single quotes, or LaTeX with its backslashes not doubled
            pass
    return written[1:-1]
