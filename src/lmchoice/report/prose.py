"""Small pieces of the sentences that reports compute."""

from collections.abc import Mapping, Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{int(count):,} {noun}s"


def listed(items: Sequence[str], most: int | None = None) -> str:
    """Items beyond `most` are only counted."""
    if most is not None and len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return "".join(items) if len(items) < 2 else f"{', '.join(items[:-1])} and {items[-1]}"


def shortened(text: str, length: int = 45) -> str:
    """On one line, to fit in a figure."""
    text = " ".join(text.split())
    return text if len(text) <= length else text[: length - 1] + "…"


def versions(software: Mapping[str, str]) -> str:
    return f"Software: {', '.join(f'{name} {number}' for name, number in software.items())}."


def unread_replies(misses: Mapping[Any, int], total: int, shift: float, unit: str) -> str:
    """What became of the replies that gave no option. Empty if there are none.

    `shift` is the most that they could move a share, in the `unit` where that is largest.
    """
    if not any(misses.values()):
        return ""
    kinds = ", ".join(f"{count:,} {why}" for why, count in misses.items() if count)
    return (
        f"Of {total:,} replies, {sum(misses.values()):,} gave no option ({kinds}). Had they been "
        f"answers, they could move a share by up to {100 * shift:.3g} points in one {unit}."
    )
