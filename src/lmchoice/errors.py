"""The errors that a user can fix. The command prints them without a traceback and exits 2."""

from collections.abc import Iterator
from contextlib import contextmanager


class LmchoiceError(Exception):
    """Something the user can fix. The message names the cause."""


class InputError(LmchoiceError, ValueError):
    """A prompt, option, setting or file that cannot be used."""


class ColumnError(InputError):
    """A table that lacks a column."""


class ModelError(LmchoiceError):
    """A model that cannot be found, loaded or run."""


class StorageError(LmchoiceError):
    """A file or run folder that cannot be written or opened."""


class ServiceError(ModelError):
    """A server that refused a request, or could not be made to answer."""


_speaking_to_command = False


@contextmanager
def naming_flags() -> Iterator[None]:
    """Within the block, messages name the command's flags in place of Python's keywords."""
    global _speaking_to_command
    before, _speaking_to_command = _speaking_to_command, True
    try:
        yield
    finally:
        _speaking_to_command = before


def keyword(name: str, flag: str | None = None) -> str:
    """A setting as the reader would type it: `max_nodes=` in Python, --max-nodes in the command.

    `flag` is the command's name for it, if that is not the same with hyphens.
    """
    return f"--{flag or name.replace('_', '-')}" if _speaking_to_command else f"`{name}=`"
