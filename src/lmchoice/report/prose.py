"""Small pieces of the sentences that reports compute."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{int(count):,} {noun}s"


def listed(items: Sequence[str]) -> str:
    return "".join(items) if len(items) < 2 else f"{', '.join(items[:-1])} and {items[-1]}"
