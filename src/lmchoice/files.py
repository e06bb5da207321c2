"""Writing files so that a crash or a full disk leaves the old content or the new, never a part."""

from __future__ import annotations

import json
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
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
    """A scratch path to write. It takes the place of `path` if the block succeeds.

    The scratch file has a name that nothing else has. Where it replaces a file it is private while
    it is written, and then takes that file's permissions.
    """
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe, or /dev/stdout
        yield path
        return
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".lmchoice-{secrets.token_hex(8)}.part{target.suffix[:16]}")
    try:
        old = target.stat() if target.exists() else None
        scratch.touch(0o600 if old else 0o666, exist_ok=False)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if old:
            _copy_permissions(old, scratch)
        scratch.replace(target)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    mode, new = stat.S_IMODE(old.st_mode), path.stat()
    if new.st_gid != old.st_gid:
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # what one group was allowed is not for another
    if new.st_uid != old.st_uid:
        with suppress(OSError):  # only root may give a file away
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):  # some drives have no modes
        path.chmod(mode)


def check_writable(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse a destination now, not after the work that it is meant to hold.

    `inputs` are the files that the work reads, or None for one not given. `path` may be none of
    them, under any name or link.
    """
    if path.is_dir():
        raise StorageError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise StorageError(f"cannot write {path}: there is no folder {path.parent}")
    check_not_input(path, inputs)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise StorageError(f"cannot write {path}: permission denied")


def check_not_input(path: Path, inputs: Iterable[Path | None]) -> None:
    for source in filter(None, inputs):
        if path.is_file() and source.exists() and path.samefile(source):
            raise StorageError(
                f"cannot write {path}: that would overwrite the input {source}; give another name"
            )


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
