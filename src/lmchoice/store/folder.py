"""A run folder, held by one process at a time. docs/run-folder.md gives its format."""

import json
import platform
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lmchoice.errors import StorageError
from lmchoice.files import write_json
from lmchoice.store.records import Records

FORMAT = 2

_MANIFEST = "run.json"
_OUR_NAMES = ("records.sqlite", "report.html", "summary.json", "tables", "figures", "draws")


@dataclass
class Manifest:
    """What the folder holds. With the records, it is all that a report is built from."""

    kind: str
    contents: Any = None  # the kind's own index of the records; None until a run has finished
    outputs: list[str] = field(default_factory=list)  # files that the last report wrote
    format: int = FORMAT
    begun_in: int = FORMAT  # the format that the folder was made in, whose defaults it keeps


class RunFolder:
    def __init__(self, path: Path, manifest: Manifest, records: Records) -> None:
        self.path = path
        self.manifest = manifest
        self.records = records

    @property
    def contents(self) -> Any:
        """What the last finished run left in the manifest."""
        if self.manifest.contents is None:
            raise StorageError(f"the run in {self.path} has not finished: give its command again")
        return self.manifest.contents

    def save_manifest(self) -> None:
        write_json(self.path / _MANIFEST, vars(self.manifest))

    def subfolder(self, name: str) -> Path:
        with _explaining(self.path):
            (self.path / name).mkdir(exist_ok=True)
        return self.path / name


@contextmanager
def open_folder(path: Path, *, create: str | None = None) -> Iterator[RunFolder]:
    """Lock and open a run folder. `create` is the kind of run that it is to hold, or begin."""
    with ExitStack() as stack:
        with _explaining(path):
            if not is_run_folder(path):
                _check_can_begin(path, create)
                path.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(path / ".lock", timeout=0))
            except Timeout:
                raise StorageError(f"another process is using the run folder {path}") from None
            if create and not is_run_folder(path):
                write_json(path / _MANIFEST, vars(Manifest(create)))
            manifest = _read_manifest(path / _MANIFEST)
        if create and manifest.kind != create:
            raise StorageError(
                f"{path} holds a {manifest.kind} run: give another folder for {create}"
            )
        records = stack.enter_context(closing(Records(path / "records.sqlite")))
        yield RunFolder(path, manifest, records)


def is_run_folder(path: Path) -> bool:
    return (path / _MANIFEST).exists()


def software(packages: Iterable[str]) -> dict[str, str]:
    """Versions, for the provenance of a result."""
    return {"python": platform.python_version(), **{p: version(p) for p in ("lmchoice", *packages)}}


def _check_can_begin(path: Path, kind: str | None) -> None:
    if kind is None:
        raise StorageError(f"{path} is not a run folder: it has no {_MANIFEST}")
    if taken := [name for name in _OUR_NAMES if (path / name).exists()]:
        raise StorageError(
            f"{path} is not a run folder, and a run would overwrite its {taken[0]}: "
            "give another folder"
        )


def _read_manifest(path: Path) -> Manifest:
    try:
        data = json.loads(path.read_text(encoding="utf-8"))
        if data["format"] > FORMAT:
            raise StorageError(
                f"{path.parent} has format {data['format']}, and this lmchoice reads up to "
                f"{FORMAT}: upgrade lmchoice"
            )
        return Manifest(**{"begun_in": data["format"], **data, "format": FORMAT})
    except (ValueError, KeyError, TypeError) as error:
        raise StorageError(f"{path} is not the manifest of a run folder: {error!r}") from error


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot use the folder {path}: {error.strerror or error}") from error
