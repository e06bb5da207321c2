"""A folder or a hub repository, and reading its files with errors that name the cause."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers
import xxhash
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from transformers.utils.hub import cached_file
from transformers.utils.peft_utils import find_adapter_config_file

from lmchoice.errors import LmchoiceError, ModelError, keyword

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_FINGERPRINTED = {".safetensors", ".bin", ".json", ".model", ".txt", ".jinja", ".py"}


class Repository:
    """A folder, or one commit on the hub, that holds a model, an adapter or both."""

    def __init__(self, name: str, revision: str | None, trust_remote_code: bool) -> None:
        self.name = name
        self.trust_remote_code = trust_remote_code
        folder = Path(name).expanduser()
        if folder.is_dir() and name:
            if revision is not None:
                raise ModelError(f"{name} is a folder, so it has no revision {revision!r}")
            if not any((folder / file).is_file() for file in (CONFIG, ADAPTER_CONFIG)):
                raise ModelError(
                    f"{name} is not a model folder: it has no {CONFIG} or {ADAPTER_CONFIG}"
                )
            self.location, self.commit = str(folder.resolve()), None
        else:
            self.location, self.commit = name, _resolve_commit(name, revision)

    @cached_property
    def revision(self) -> str:
        """The hub commit, or a hash of every byte of the folder's model files."""
        if self.commit is not None:
            return self.commit
        digest = xxhash.xxh3_128()
        with self.explaining("files"):
            for path in sorted(Path(self.location).iterdir()):
                if path.suffix in _FINGERPRINTED and path.is_file():
                    digest.update(os.fsencode(f"{path.name}\0{path.stat().st_size}\0"))
                    with path.open("rb") as file:
                        while block := file.read(1 << 20):
                            digest.update(block)
        return f"xxh3:{digest.hexdigest()}"

    @cached_property
    def has_adapter(self) -> bool:
        """Asked as transformers asks it, so a cached model still loads while the hub is down."""
        with self.explaining(ADAPTER_CONFIG):
            return find_adapter_config_file(self.location, revision=self.commit) is not None

    def fetch(self, file: str) -> Path | None:
        """None if there is no such file."""
        with self.explaining(file):
            path = cached_file(
                self.location,
                file,
                revision=self.commit,
                _raise_exceptions_for_missing_entries=False,
            )
        return Path(path) if path else None

    def read_json(self, file: str) -> Any:
        """None if there is no such file."""
        path = self.fetch(file)
        with self.explaining(file):
            return json.loads(path.read_bytes()) if path else None

    def weight_files(self, cache: Path | None) -> list[Path]:
        """Those that transformers would read, or none unless all are in the folder or `cache`."""

        def present(file: str) -> Path | None:
            if self.commit is None:
                return path if (path := Path(self.location, file)).is_file() else None
            cached = try_to_load_from_cache(self.location, file, cache, revision=self.commit)
            return Path(cached) if isinstance(cached, str) else None

        for file in "model.safetensors", "pytorch_model.bin":
            if whole := present(file):
                return [whole]
            if index := present(f"{file}.index.json"):
                names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
                shards = list(filter(None, map(present, names)))
                return shards if len(shards) == len(names) else []
        return []

    def read(self, reader: Any, what: str, how: Mapping[str, Any] | None = None) -> Any:
        """`reader` is a class of transformers that has `from_pretrained`, which is given `how`."""
        with self.explaining(what):
            return reader.from_pretrained(
                self.location,
                revision=self.commit,
                trust_remote_code=self.trust_remote_code,
                **(how or {}),
            )

    @contextmanager
    def explaining(self, what: str) -> Iterator[None]:
        """transformers raises many types for a bad checkpoint; all are the user's to fix."""
        try:
            with quiet():
                yield
        except LmchoiceError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error) and not self.trust_remote_code:
                raise ModelError(
                    f"{self.name} needs its own Python code to run. Read that code, then allow it "
                    f"with {keyword('trust_remote_code')}"
                ) from error
            raise ModelError(
                f"cannot read the {what} of {self.name}: {first_line(error)}"
            ) from error


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back transformers' warnings. Those that bear on a result are errors or notes here."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def _resolve_commit(name: str, revision: str | None) -> str:
    """The commit that `revision` names now, so that every file comes from the same one."""
    try:
        return Path(_fetch_config(name, revision)).parent.name
    except hub_errors.GatedRepoError as error:
        raise ModelError(
            f"{name} is gated: accept its terms at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN"
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise ModelError(f"{name} has no revision {revision!r}") from error
    except hub_errors.HFValidationError as error:
        raise ModelError(f"model {name!r} not found: it is not a folder or a hub id") from error
    except hub_errors.RepositoryNotFoundError as error:
        raise ModelError(
            f"model {name!r} not found: it is not a folder, and the hub has no such model "
            "(a private one needs HF_TOKEN)"
        ) from error
    except hub_errors.RemoteEntryNotFoundError as error:
        raise ModelError(
            f"{name} is not a transformers model: it has no {CONFIG} or {ADAPTER_CONFIG}"
        ) from error
    except OSError as error:
        raise ModelError(
            f"model {name!r} not found: it is not a folder or in the cache, and the hub did not "
            f"supply it ({first_line(error.__cause__ or error)}). A gated model needs HF_TOKEN"
        ) from error


def _fetch_config(name: str, revision: str | None) -> str:
    try:
        return hf_hub_download(name, CONFIG, revision=revision)
    except hub_errors.EntryNotFoundError as error:  # on the hub or, when offline, in the cache
        try:
            return hf_hub_download(name, ADAPTER_CONFIG, revision=revision)
        except hub_errors.EntryNotFoundError:
            raise error from error.__cause__
