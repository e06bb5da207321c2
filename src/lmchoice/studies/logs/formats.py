"""Logs whose layout is known, so that no column need be named: OpenAI's and Inspect's."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lmchoice.errors import InputError
from lmchoice.studies.logs.paths import ABSENT, LISTS, at
from lmchoice.tables import Table
from lmchoice.tables.json_records import from_records
from lmchoice.tables.table import as_text


class Logged(NamedTuple):
    text: str
    reason: str  # why it ended, as the service wrote it; blank if the log does not say


FAILED = Logged("", "failed")

Layout = Callable[[dict[str, Any]], list[Logged]]  # from a row to its replies


def inspect_samples(table: Table) -> tuple[Table, list[str]]:
    """An Inspect log as a row for each sample, with notes; any other table as it is.

    Each row also has the log's `eval`, so that replies can be grouped by `eval.model`.
    """
    if len(table) != 1 or not {"eval", "status", "version"} <= set(table.columns):
        return table, []
    log = table.frame.iloc[0].to_dict()
    if not isinstance(samples := log.get("samples"), list) or not samples:
        raise InputError(f"{table.source} is an Inspect log with no samples in it")
    rows = from_records(dict(enumerate(samples, 1)), table.source)
    rows.frame["eval"] = [log["eval"]] * len(rows)
    if log["status"] == "success":
        return rows, []
    return rows, [f"The evaluation's status is {log['status']!r:.40}, so samples may be missing."]


def layout_of(table: Table) -> Layout | None:
    columns = set(table.columns)
    if {"custom_id", "response"} <= columns and _holds(table, "response", "body", "error"):
        return _batch_line
    if {"eval", "output"} <= columns and _holds(table, "output", "completion", "choices"):
        return _inspect_sample
    if "choices" in columns and any(
        at(cell, "0", "finish_reason") is not ABSENT for cell in table.values("choices")
    ):
        return _response
    return None


def _holds(table: Table, column: str, *keys: str) -> bool:
    """Whether all of a column is null or objects, and any object has one of `keys`."""
    cells = [cell for cell in table.values(column) if cell is not None]
    return all(isinstance(cell, dict) for cell in cells) and (
        not cells or any(key in cell for cell in cells for key in keys)
    )


def _batch_line(row: dict[str, Any]) -> list[Logged]:
    if row.get("error") or at(row, "response", "status_code") not in (200, "200", ABSENT):
        return [FAILED]
    return _response(at(row, "response", "body"))


def _response(body: Any) -> list[Logged]:
    """Every choice of a chat or text completion, or the output of the Responses API."""
    if choices := _items(body, "choices"):
        return [_choice(choice, "finish_reason") for choice in choices]
    if not isinstance(at(body, "output"), LISTS):
        return [FAILED]
    messages = [item for item in _items(body, "output") if at(item, "type") == "message"]
    reason = _text(body, "incomplete_details", "reason") or _text(body, "status")
    return [_message(messages[-1] if messages else {}, reason)]


def _inspect_sample(sample: dict[str, Any]) -> list[Logged]:
    """A sample's error may have come after its reply, from a scorer. The reply then counts."""
    if choices := _items(sample, "output", "choices"):
        return [_choice(choice, "stop_reason") for choice in choices]
    if completion := _text(sample, "output", "completion"):
        return [Logged(completion, "")]
    if _text(sample, "output", "error"):  # Inspect's place for a refusal by a filter
        return [Logged("", "content_filter")]
    return [FAILED if sample.get("error") or sample.get("limit") else Logged("", "")]


def _choice(choice: Any, reason_key: str) -> Logged:
    reason = _text(choice, reason_key)
    if isinstance(message := at(choice, "message"), dict):
        return _message(message, reason)
    return Logged(_text(choice, "text"), reason)


def _message(message: dict[str, Any], reason: str) -> Logged:
    if refusal := _text(message, "refusal") or "".join(_parts(message, "refusal")):
        return Logged(refusal, "refusal")
    if any(at(part, "refusal") is True for part in _items(message, "content")):  # Inspect's mark
        reason = "refusal"
    return Logged(_text(message, "content") or "".join(_parts(message, "text")), reason)


def _parts(message: dict[str, Any], key: str) -> Iterator[str]:
    """Reasoning and tool calls are no part of the reply."""
    for part in _items(message, "content"):
        if at(part, "type") in ("text", "output_text", "refusal"):
            yield _text(part, key)


def _items(value: Any, *steps: str) -> list[Any]:
    items = at(value, *steps)
    return list(items) if isinstance(items, LISTS) else []


def _text(value: Any, *steps: str) -> str:
    text = at(value, *steps)
    return as_text(text) if isinstance(text, str) else ""
