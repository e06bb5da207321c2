"""JSON Lines, and JSON that is a list of objects or one object."""

import json
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from lmchoice.errors import InputError
from lmchoice.tables.table import Table, as_text


def is_json(text: str) -> bool:
    return bool(re.match(r'\s*+(\[\s*+)?\{\s*+"', text))


def read_json(text: str, source: str) -> Table:
    if re.match(r"\s*+(\[|\{[ \t]*+[\r\n])", text):  # a list, or an object over several lines
        value = _decoded(text, source, 1)
        records = dict(enumerate(value if isinstance(value, list) else [value], 1))
    else:
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        records = {row: _decoded(line, source, row) for row, line in lines if line.strip()}
    return from_records(records, source)


def from_records(records: Mapping[int, Any], source: str) -> Table:
    """`records` are objects, by their row's number. Lists and objects within them stay whole."""
    for row, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{source}, row {row}: not a JSON object")
    frame = pd.DataFrame(
        {
            as_text(key): pd.Series([record.get(key) for record in records.values()], dtype=object)
            for key in dict.fromkeys(key for record in records.values() for key in record)
        },
        index=range(len(records)),
    )
    return Table(source, frame.set_axis(list(records)))


def _decoded(text: str, source: str, row: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}, row {row}: not a complete JSON object ({error})") from None
