"""Measure how language models choose."""

from importlib import import_module
from typing import TYPE_CHECKING

from lmchoice.errors import InputError, LmchoiceError, ModelError, ServiceError, StorageError

if TYPE_CHECKING:
    from lmchoice.answers.decoding import STANDARD_SWEEP, Decoding
    from lmchoice.answers.distribution import Distribution, to_frame
    from lmchoice.answers.draws import Draws, draw
    from lmchoice.api import pick, sweep
    from lmchoice.explain.checking import check
    from lmchoice.explain.fitting import fit
    from lmchoice.loading import load
    from lmchoice.many import pick_many
    from lmchoice.results.evaluation.calibration import Calibration
    from lmchoice.results.results import Results
    from lmchoice.studies.logs.evaluate import evaluate
    from lmchoice.studies.logs.evaluation import Evaluation
    from lmchoice.studies.logs.tallies import Tally
    from lmchoice.studies.logs.tally import tally
    from lmchoice.studies.running import Run, compare, rebuild_report, run

__all__ = [
    "STANDARD_SWEEP",
    "Calibration",
    "Decoding",
    "Distribution",
    "Draws",
    "Evaluation",
    "InputError",
    "LmchoiceError",
    "ModelError",
    "Results",
    "Run",
    "ServiceError",
    "StorageError",
    "Tally",
    "check",
    "compare",
    "draw",
    "evaluate",
    "fit",
    "load",
    "pick",
    "pick_many",
    "rebuild_report",
    "run",
    "sweep",
    "tally",
    "to_frame",
]

# Imported on first use, so that `lmchoice --help` does not wait for NumPy.
_HOMES = {
    "STANDARD_SWEEP": "answers.decoding",
    "Decoding": "answers.decoding",
    "Distribution": "answers.distribution",
    "to_frame": "answers.distribution",
    "load": "loading",
    "pick": "api",
    "sweep": "api",
    "pick_many": "many",
    "Results": "results.results",
    "Draws": "answers.draws",
    "draw": "answers.draws",
    "Run": "studies.running",
    "compare": "studies.running",
    "rebuild_report": "studies.running",
    "run": "studies.running",
    "fit": "explain.fitting",
    "check": "explain.checking",
    "tally": "studies.logs.tally",
    "Tally": "studies.logs.tallies",
    "evaluate": "studies.logs.evaluate",
    "Evaluation": "studies.logs.evaluation",
    "Calibration": "results.evaluation.calibration",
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
