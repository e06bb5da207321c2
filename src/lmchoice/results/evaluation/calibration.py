"""Temperature scaling with a bias for each class: fitted, held out, saved and applied."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import softmax

from lmchoice.answers.metrics import Floats
from lmchoice.errors import InputError, keyword
from lmchoice.files import write_json
from lmchoice.report.prose import listed
from lmchoice.results.evaluation.judged import NONE, Judged
from lmchoice.results.intervals import Flags, Ints
from lmchoice.tables import decode, read_bytes

FOLDS = 5
FEWEST_CALIBRATED = 20  # labelled rows, or clusters of them

_KIND = "lmchoice calibration 1"
_FLOOR = 1e-6  # a probability that was rounded or sampled as 0 must be able to rise
_PRIOR_SD = 3.0  # of each bias about 0 and of the slope about 1, so that a fit always exists


@dataclass(frozen=True)
class Calibration:
    """Calibrated probabilities are softmax(`slope` * log(probabilities) + `biases`).

    Attributes:
        classes: The options, in the order of `biases`.
        slope: One over the temperature. Below 1, the judge was too sure; at 0, it tells nothing.
        biases: What is added to each class's logit.
        rows: How many labelled rows it was fitted on.
    """

    classes: tuple[str, ...]
    slope: float
    biases: tuple[float, ...]
    rows: int

    def apply(self, probabilities: ArrayLike, classes: Sequence[str] | None = None) -> Floats:
        """The calibrated probabilities, in the shape of those given.

        Args:
            probabilities: One for each class, or a row of those for each item.
            classes: Their order, if it is not that of `self.classes`.
        """
        given = np.asarray(probabilities, dtype=float)
        biases = self._biases_of(self.classes if classes is None else classes)
        if given.shape[-1:] != biases.shape or ((given < 0) | (given > 1 + 1e-9)).any():
            raise InputError(f"give a probability from 0 to 1 for each of {listed(self.classes)}")
        return np.asarray(softmax(self.slope * _logs(given) + biases, axis=-1))

    def calibrated(self, judged: Judged) -> Floats:
        """Its rows' probabilities. A class that a row does not have keeps 0."""
        p = self.apply(_probabilities(judged), judged.classes) * _offered(judged)
        return np.asarray(p / p.sum(1, keepdims=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON.

        Args:
            path: The file.
        """
        write_json(Path(path), {"kind": _KIND, **asdict(self)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        """Read what `save` wrote.

        Args:
            path: The file.
        """
        text = decode(read_bytes(Path(path)), str(path))
        try:
            saved = json.loads(text)
            classes, biases = tuple(map(str, saved["classes"])), tuple(map(float, saved["biases"]))
            loaded = cls(classes, float(saved["slope"]), biases, int(saved["rows"]))
            is_whole = len(classes) == len(biases) and np.isfinite([loaded.slope, *biases]).all()
            if saved["kind"] == _KIND and is_whole:
                return loaded
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            pass
        raise InputError(f"{path} is not a calibration that lmchoice saved")

    def _biases_of(self, classes: Sequence[str]) -> Floats:
        if sorted(classes) != sorted(self.classes):
            raise InputError(
                f"the calibration is for the options {listed(self.classes, 8)}, and these rows "
                f"have {listed(classes, 8)}"
            )
        by_class = dict(zip(self.classes, self.biases, strict=True))
        return np.array([by_class[name] for name in classes])


def fit_calibration(judged: Judged) -> tuple[Calibration, Floats]:
    """The fit to all labelled rows, and probabilities in which no row saw its own label.

    Each labelled row gets those of a fit that left out its fold. A cluster stays in one fold.
    """
    usable = (judged.truth != NONE) & ~np.isnan(_probabilities(judged)[:, 0]) & (judged.weights > 0)
    folds, units = _folds(judged, usable)
    if units < FEWEST_CALIBRATED:
        raise InputError(
            f"too few labelled rows to calibrate: there are {units} independent ones with a "
            f"verdict, and it takes {FEWEST_CALIBRATED}"
        )
    if len(np.unique(judged.truth[usable])) < 2:
        raise InputError("the labelled rows have a single class, so nothing can be calibrated")
    whole = _fit(judged.take(np.flatnonzero(usable)))
    held_out = whole.calibrated(judged)
    for fold in range(FOLDS):
        rows = np.flatnonzero(folds == fold)
        others = _fit(judged.take(np.flatnonzero(usable & (folds != fold))))
        held_out[rows] = others.calibrated(judged.take(rows))
    return whole, held_out


def _folds(judged: Judged, usable: Flags) -> tuple[Ints, int]:
    """Each usable row's fold, or -1; and how many clusters or rows they were made from."""
    ways = judged.clusters.ways or [np.arange(len(judged))]
    units, distinct = pd.factorize(ways[0][usable])
    folds = np.full(len(judged), -1)
    folds[usable] = np.random.default_rng(0).permutation(len(distinct))[units] % FOLDS
    return folds, len(distinct)


def _fit(judged: Judged) -> Calibration:
    """The mode of the posterior. Arrays are [classes, rows], along which sums are quickest."""
    rows, logs = np.arange(len(judged)), _logs(_probabilities(judged)).T.copy()
    absent = np.where(_offered(judged).T, 0, -np.inf)
    shares, start = judged.weights / judged.weights.sum(), np.r_[1.0, np.zeros(len(logs))]
    precision = (shares @ shares) / _PRIOR_SD**2

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logits = parameters[0] * logs + parameters[1:, None] + absent
        p, moved = softmax(logits, axis=0), parameters - start
        value = -shares @ np.log(np.maximum(p[judged.truth, rows], 1e-300))
        p[judged.truth, rows] -= 1
        gradient = np.r_[(p * logs).sum(0) @ shares, p @ shares]
        return value + precision * (moved @ moved) / 2, gradient + precision * moved

    bounds = [(0, None), *[(None, None)] * len(logs)]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-11).x
    return Calibration(judged.classes, float(best[0]), tuple(best[1:].tolist()), len(judged))


def _probabilities(judged: Judged) -> Floats:
    if judged.probabilities is None:
        raise InputError(
            "calibration needs a probability for each option: evaluate a survey's results, or "
            f"give {keyword('probabilities', 'probability')}"
        )
    return judged.probabilities


def _offered(judged: Judged) -> Flags:
    sizes = np.full(len(judged), len(judged.classes)) if judged.sizes is None else judged.sizes
    return np.arange(len(judged.classes)) < sizes[:, None]


def _logs(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, _FLOOR))
