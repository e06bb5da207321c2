"""Options from a file."""

from pathlib import Path

from lmchoice.answers.question import MAX_OPTION_CHARACTERS, as_options
from lmchoice.errors import InputError


def read_options(path: Path) -> tuple[str, ...]:
    """One option a line. Blank lines, and spaces around an option, do not count."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(2 * MAX_OPTION_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    if len(text) > 2 * MAX_OPTION_CHARACTERS:
        raise InputError(f"{path} is too long; the limit is {MAX_OPTION_CHARACTERS:,} characters")
    try:
        return as_options(line.strip() for line in text.split("\n") if line.strip())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
