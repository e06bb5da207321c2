"""A run folder, held by one process at a time. docs/run-folder.md gives its format."""

import json
import os
import platform
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lmchoice.errors import StorageError
from lmchoice.files import check_not_input, write_json
from lmchoice.store.records import PassingRecords, Records

FORMAT = 2

_MANIFEST = "run.json"
_LOCK = ".lmchoice.lock"
_RECORDS = "records.sqlite"
_PAGES = ("report.html", "summary.json")
_FILES = (_MANIFEST, *(_RECORDS + end for end in ("", "-wal", "-shm", "-journal")), *_PAGES)
_SUBFOLDERS = ("tables", "figures", "draws")
_IN_MEMORY = Path(":memory:")  # SQLite's own name for a database with no file
_SCRATCH = ".lmchoice-scratch"  # begins a scratch folder's name, and names the mark within it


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
        self._written = _report_files(manifest)

    @property
    def is_on_disk(self) -> bool:
        return self.path != _IN_MEMORY

    @property
    def contents(self) -> Any:
        """What the last finished run left in the manifest."""
        if self.manifest.contents is None:
            raise StorageError(f"the run in {self.path} has not finished: give its command again")
        return self.manifest.contents

    def save_manifest(self) -> None:
        """This claims the `outputs`, so it comes before they are written. None may be a user's."""
        claimed = _report_files(self.manifest)
        for name in sorted(claimed):
            path = self.path / name
            if path.is_symlink() or (name not in self._written and path.exists()):
                raise StorageError(
                    f"the report would overwrite {path}, which lmchoice did not write: "
                    "move it, and give the command again"
                )
        write_json(self.path / _MANIFEST, vars(self.manifest))
        self._written = claimed

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new folder, removed after the block or, after a kill, on the next opening."""
        with _explaining(self.path):
            path = Path(tempfile.mkdtemp(prefix=f"{_SCRATCH}-", dir=self.path))
            (path / _SCRATCH).touch()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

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
                stack.enter_context(FileLock(path / _LOCK, timeout=0))
            except Timeout:
                raise StorageError(f"another process is using the run folder {path}") from None
            if create and not is_run_folder(path):
                write_json(path / _MANIFEST, vars(Manifest(create)))
            manifest = _read_manifest(path / _MANIFEST)
        if create and manifest.kind != create:
            raise StorageError(
                f"{path} holds a {manifest.kind} run: give another folder for {create}"
            )
        for mark in list(path.glob(f"{_SCRATCH}-*/{_SCRATCH}")):
            shutil.rmtree(mark.parent, ignore_errors=True)
        finished = manifest.contents is not None
        records = stack.enter_context(closing(Records(path / _RECORDS, begun=finished)))
        yield RunFolder(path, manifest, records)


@contextmanager
def memory_folder(kind: str) -> Iterator[RunFolder]:
    """A run folder that is written nowhere, for work whose results are only returned."""
    with closing(Records(_IN_MEMORY)) as records:
        yield RunFolder(_IN_MEMORY, Manifest(kind), records)


def passing_folder() -> RunFolder:
    """Like `memory_folder`, for one question: its records are not even turned into text."""
    return RunFolder(_IN_MEMORY, Manifest("question"), PassingRecords())


def rescue(folder: RunFolder) -> Path:
    """Copy the records of a folder in memory to a new one on disk, from which work can resume."""
    path = Path(tempfile.mkdtemp(prefix="lmchoice-"))
    with open_folder(path, create=folder.manifest.kind) as copy:
        folder.records.copy_to(copy.records)
    return path


def check_spares(path: Path, inputs: Iterable[object]) -> None:
    """Refuse a run in the folder `path` that would overwrite or remove a file that it reads.

    Those of `inputs` that are not paths, such as None or a DataFrame, are passed over.
    """
    files = [Path(source) for source in inputs if isinstance(source, str | os.PathLike)]
    with _explaining(path):
        if is_run_folder(path):
            for name in *_FILES, *_read_manifest(path / _MANIFEST).outputs:
                check_not_input(path / name, files)


def is_run_folder(path: Path) -> bool:
    return (path / _MANIFEST).exists()


def software(packages: Iterable[str]) -> dict[str, str]:
    """Versions, for the provenance of a result."""
    return {"python": platform.python_version(), **{p: version(p) for p in ("lmchoice", *packages)}}


def _check_can_begin(path: Path, kind: str | None) -> None:
    if kind is None:
        raise StorageError(f"{path} is not a run folder: it has no {_MANIFEST}")
    if taken := [name for name in (*_FILES, *_SUBFOLDERS) if os.path.lexists(path / name)]:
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
        manifest = Manifest(**{"begun_in": data["format"], **data, "format": FORMAT})
        if not all(isinstance(name, str) for name in [manifest.kind, *manifest.outputs]):
            raise TypeError("its kind and outputs must be texts")
        return manifest
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise StorageError(
            f"{path} is damaged, or is not the manifest of a run folder "
            f"({type(error).__name__}: {error}): restore it from a copy, or give another folder"
        ) from error


def _report_files(manifest: Manifest) -> set[str]:
    return {*manifest.outputs, *_PAGES} if manifest.outputs else set()


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot use the folder {path}: {error.strerror or error}") from error
