"""Results by key, in one SQLite file."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lmchoice.errors import StorageError


def key_of(kind: str, determinants: object) -> str:
    """A name for a result, from plain data that holds all that determines it and nothing else."""
    text = json.dumps(determinants, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:32]}"


class Records:
    """JSON values by key. A record is never changed or removed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explaining():
            self._database = sqlite3.connect(path)
            # A commit is then one append, with no wait for the disk: safe against a killed process,
            # while a power cut can lose the last few. Exclusive, so that network drives work too.
            for pragma in "locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL":
                self._database.execute(f"PRAGMA {pragma}")
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value TEXT NOT NULL)"
            )

    def __contains__(self, key: str) -> bool:
        with self._explaining():
            query = "SELECT 1 FROM records WHERE key = ?"
            return self._database.execute(query, (key,)).fetchone() is not None

    def __getitem__(self, key: str) -> Any:
        return self.get_many([key])[0]

    def get_many(self, keys: Iterable[str]) -> list[Any]:
        values = []
        with self._explaining():
            for key in keys:
                query = "SELECT value FROM records WHERE key = ?"
                if (row := self._database.execute(query, (key,)).fetchone()) is None:
                    raise StorageError(f"{self._path} lacks the record {key}: run the study again")
                values.append(json.loads(row[0]))
        return values

    def put(self, values: Mapping[str, object]) -> None:
        """Store all of `values` or, after a crash, none."""
        rows = [
            (key, json.dumps(value, separators=(",", ":"), allow_nan=False))
            for key, value in values.items()
        ]
        with self._explaining(), self._database:
            self._database.executemany("INSERT OR IGNORE INTO records VALUES (?, ?)", rows)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StorageError(f"cannot use {self._path}: {error}") from error
