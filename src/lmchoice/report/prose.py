"""Small pieces of the sentences that reports compute."""

from collections.abc import Mapping, Sequence


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{int(count):,} {noun}s"


def listed(items: Sequence[str], most: int | None = None) -> str:
    """Items beyond `most` are only counted."""
    if most is not None and len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return "".join(items) if len(items) < 2 else f"{', '.join(items[:-1])} and {items[-1]}"


def versions(software: Mapping[str, str]) -> str:
    return f"Software: {', '.join(f'{name} {number}' for name, number in software.items())}."
