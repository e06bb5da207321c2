"""Results by key, in one SQLite file."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lmchoice.errors import StorageError

_SMALLEST_PAGE = 512
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def key_of(kind: str, determinants: object) -> str:
    """A name for a result, from plain data that holds all that determines it and nothing else."""
    text = json.dumps(determinants, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:32]}"


class Records:
    """JSON values by key. A record is never changed or removed."""

    def __init__(self, path: Path, *, begun: bool = False) -> None:
        """`begun` says that the file has been used before, so that an empty one is damaged."""
        self._path = path
        if (
            begun and path.is_file() and path.stat().st_size < _SMALLEST_PAGE
        ):  # SQLite would begin it anew
            raise self._damaged("it is empty")
        with self._explaining(), ExitStack() as unless_sound:
            self._database = sqlite3.connect(path)
            unless_sound.callback(self.close)
            # A commit is then one append, with no wait for the disk: safe against a killed process,
            # while a power cut can lose the last few. Exclusive, so that network drives work too.
            for pragma in "locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL":
                self._database.execute(f"PRAGMA {pragma}")
            # Damage to the index raises nothing: it hides records, which would be bought again.
            [verdict] = self._database.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise self._damaged(verdict.splitlines()[-1])
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value TEXT NOT NULL)"
            )
            unless_sound.pop_all()

    def __contains__(self, key: str) -> bool:
        with self._explaining():
            query = "SELECT 1 FROM records WHERE key = ?"
            return self._database.execute(query, (key,)).fetchone() is not None

    def has_any(self, prefix: str) -> bool:
        """Whether a key begins with `prefix`."""
        with self._explaining():
            query = "SELECT 1 FROM records WHERE key >= ? AND key < ? LIMIT 1"
            return self._database.execute(query, (prefix, prefix + "\x7f")).fetchone() is not None

    def __getitem__(self, key: str) -> Any:
        return self.get_many([key])[0]

    def get_many(self, keys: Iterable[str]) -> list[Any]:
        values = []
        with self._explaining():
            for key in keys:
                query = "SELECT value FROM records WHERE key = ?"
                if (row := self._database.execute(query, (key,)).fetchone()) is None:
                    raise StorageError(f"{self._path} lacks the record {key}: run the study again")
                try:
                    values.append(json.loads(row[0]))
                except (ValueError, TypeError) as error:
                    raise self._damaged(f"the record {key} cannot be read") from error
        return values

    def put(self, values: Mapping[str, object]) -> None:
        """Store all of `values` or, after a crash, none."""
        rows = [
            (key, json.dumps(value, separators=(",", ":"), allow_nan=False))
            for key, value in values.items()
        ]
        with self._explaining(), self._database:
            self._database.executemany("INSERT OR IGNORE INTO records VALUES (?, ?)", rows)

    def copy_to(self, other: "Records") -> None:
        rows = self._database.execute("SELECT key, value FROM records")
        with other._explaining(), other._database:
            other._database.executemany("INSERT OR IGNORE INTO records VALUES (?, ?)", rows)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                raise self._damaged(str(error)) from error
            raise StorageError(f"cannot use {self._path}: {error!s:.200}") from error

    def _damaged(self, cause: str) -> StorageError:
        return StorageError(
            f"{self._path} is damaged ({cause}). Restore it from a copy; or move it away, and the "
            "run's own command computes or buys every record again"
        )


class PassingRecords(Records):
    """Values as they were given, for as long as this object lasts."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get_many(self, keys: Iterable[str]) -> list[Any]:
        return [self._values[key] for key in keys]

    def put(self, values: Mapping[str, object]) -> None:
        self._values.update(values)
