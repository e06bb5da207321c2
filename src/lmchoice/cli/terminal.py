"""Printing text that came from users or models."""

import json
import sys


def harmless(text: str) -> str:
    """Spell out control characters other than line breaks, so that none reaches the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def note(text: str) -> None:
    print(harmless(text), file=sys.stderr)


def print_json(document: object) -> None:
    """The only thing that `--json` puts on standard output."""
    print(json.dumps(document, allow_nan=False))
