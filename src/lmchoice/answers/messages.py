"""Chat messages, from the role and content mappings that APIs and data sets use."""

from collections.abc import Iterable, Mapping, Set, Sized
from typing import Any, Literal, NamedTuple

from lmchoice.errors import InputError

Role = Literal["system", "user", "assistant"]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
# Fields that a model would be shown. Any other, such as an id or a time, is the user's own record.
_UNSUPPORTED_FIELDS = {
    "tool_calls": "tool calls",
    "function_call": "tool calls",
    "tools": "tools",
    "images": "images",
    "audio": "audio",
    "name": "a speaker's name",
    "reasoning": "reasoning",
    "reasoning_content": "reasoning",
    "thinking": "reasoning",
}


class Message(NamedTuple):
    role: Role
    content: str


Conversation = Iterable[Mapping[str, Any] | Message]


def as_messages(conversation: object) -> list[Message]:
    """Messages of plain text. A developer message counts as a system message."""
    if not _is_list(conversation) or not isinstance(conversation, Iterable):
        raise InputError(
            "the prompt must be a string, or a list of messages that each have a role and "
            f"content; got {type(conversation).__name__}"
        )
    return [_as_message(entry, f"message {n}") for n, entry in enumerate(conversation, 1)]


def _as_message(entry: object, where: str) -> Message:
    fields = entry._asdict() if isinstance(entry, Message) else entry
    if not isinstance(fields, Mapping):
        raise InputError(f"{where} must be a mapping with a role and content, got {entry!r:.60}")
    for name, what in _UNSUPPORTED_FIELDS.items():
        if _is_set(fields.get(name)):
            raise InputError(f"{where} has {what} ({name!r}), and only its text can be given")
    if "role" not in fields or "content" not in fields:
        raise InputError(
            f"{where} needs the keys 'role' and 'content', and has {list(fields)!r:.80}"
        )
    role = fields["role"]
    if not isinstance(role, str) or role not in _ROLES:
        raise InputError(f"{where} has the role {role!r:.40}; the roles are {', '.join(_ROLES)}")
    return Message(_ROLES[role], _as_text(fields["content"], where))


def _as_text(content: Any, where: str) -> str:
    """Parts are joined by line breaks, as vLLM and llama.cpp join them."""
    if isinstance(content, str):
        return str(content)  # not NumPy's subclass, whose repr would change a seed
    if not _is_list(content):
        raise InputError(f"the content of {where} must be a string, got {content!r:.60}")
    texts = []
    for part in content:
        if not isinstance(part, Mapping):
            raise InputError(f"a part of {where} needs a type and a text, got {part!r:.60}")
        if (kind := part.get("type")) not in _TEXT_PARTS:
            raise InputError(f"{where} has a part of type {kind!r:.40}, and only text can be given")
        if not isinstance(part.get("text"), str):
            raise InputError(f"a text part of {where} has no text")
        texts.append(part["text"])
    return "\n".join(texts)


def _is_list(value: object) -> bool:
    """A NumPy array is one too, though it is no Sequence."""
    ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
    return ordered and getattr(value, "ndim", 1) == 1


def _is_set(value: object) -> bool:
    """A table gives every message every field: None, NaN or empty where it has none."""
    return len(value) > 0 if isinstance(value, Sized) else not isinstance(value, float | None)
