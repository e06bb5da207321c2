"""Writing files so that a crash or a full disk leaves the old content or the new, never a part."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lmchoice.errors import StorageError

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would run as a formula. A plain number is not one, whatever its sign.
_FORMULA = r"^(?![+-]?\d+(?:\.\d+)?$)(?=\s*[=+\-@]|[\t\r])"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path to write. It takes the place of `path` if the block succeeds."""
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe, or /dev/stdout
        yield path
        return
    target = path.resolve()
    scratch = target.with_name(f".{target.stem}.part{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def check_writable(path: Path) -> None:
    """Refuse a destination now, not after the work that it is meant to hold."""
    if path.is_dir():
        raise StorageError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise StorageError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise StorageError(f"cannot write {path}: permission denied")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object) -> None:
    """NaN is refused: JSON has no such value."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    with replacing(path) as scratch:
        as_plain_text(frame).to_csv(scratch, index=False, lineterminator="\r\n", compression=None)


def as_plain_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would take for a formula."""

    def guard(value: object) -> object:
        return re.sub(_FORMULA, "'", value) if isinstance(value, str) else value

    frame = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        changed = {
            v: guard(v) for v in frame[name].unique() if isinstance(v, str) and guard(v) != v
        }
        if changed:
            frame[name] = frame[name].astype(object).replace(changed)
    return frame.rename(columns=guard)
