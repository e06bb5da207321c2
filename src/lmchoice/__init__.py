"""Measure how language models choose."""

from importlib import import_module
from typing import TYPE_CHECKING

from lmchoice.errors import InputError, LmchoiceError, ModelError, StorageError

if TYPE_CHECKING:
    from lmchoice.answers.decoding import STANDARD_SWEEP, Decoding
    from lmchoice.answers.distribution import Distribution, to_frame
    from lmchoice.api import load, pick, sweep

__all__ = [
    "STANDARD_SWEEP",
    "Decoding",
    "Distribution",
    "InputError",
    "LmchoiceError",
    "ModelError",
    "StorageError",
    "load",
    "pick",
    "sweep",
    "to_frame",
]

# Imported on first use, so that `lmchoice --help` does not wait for NumPy.
_HOMES = {
    "STANDARD_SWEEP": "answers.decoding",
    "Decoding": "answers.decoding",
    "Distribution": "answers.distribution",
    "to_frame": "answers.distribution",
    "load": "api",
    "pick": "api",
    "sweep": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("lmchoice")
        if name not in _HOMES:
            raise AttributeError(f"module 'lmchoice' has no attribute {name!r}")
        return getattr(import_module(f"lmchoice.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
