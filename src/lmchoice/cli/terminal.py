"""Printing text that came from users or models."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable

from lmchoice.text import harmless


def note(text: str) -> None:
    print(harmless(text), file=sys.stderr)


def print_json(document: object) -> None:
    """The only thing that `--json` puts on standard output."""
    print(json.dumps(document, allow_nan=False))


def print_points(sentences: Iterable[str]) -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    for sentence in sentences:
        print(textwrap.fill(harmless(sentence), width, initial_indent="- ", subsequent_indent="  "))
