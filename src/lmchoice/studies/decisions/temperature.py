"""Sensitivities over temperature, beside what sampling the answer alone would give."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import norm

from lmchoice.decisions.data import Floats
from lmchoice.decisions.fitting.identifiability import SENSITIVITIES
from lmchoice.decisions.fitting.wording import MAY_BE_ZERO, NOT_IDENTIFIED, Entry, symbol
from lmchoice.report.prose import listed

Mask = NDArray[np.bool_]

_SCALING = ("", MAY_BE_ZERO, NOT_IDENTIFIED)  # flags under which log-odds still go as 1 / T
_FALSE_ALARMS = 0.05  # in one curve
_RESIDUALS = np.r_[0, np.geomspace(0.01, 100, 400)]  # as temperatures


def temperature_curve(fits: Sequence[Entry]) -> pd.DataFrame:
    """`departs` is whether a temperature lies clearly off `sampling_alone`."""
    frame = pd.DataFrame(
        {
            "series": ", ".join(fit["factors"].values()),
            "choice_model": fit["choice_model"],
            "parameter": name,
            "temperature": fit["temperature"],
            "responses": fit.get("responses", ""),
            **{key: found[key] for key in ("median", "q05", "q95", "reading")},
            "flags": "; ".join(found["flags"]),
            "sampling_alone": np.nan,
            "departs": False,
        }
        for fit in fits
        for name, found in fit["robust"]["parameters"].items()
        if name in SENSITIVITIES
    )
    for key, rows in frame.groupby(["series", "parameter", "responses"]) if len(frame) else ():
        sampled, heat = key[-1] == "choices", rows.temperature.to_numpy()
        allowed = _SCALING if key[-1] == "probabilities" else [""]
        sound = rows["flags"].isin(allowed).to_numpy() & (sampled | (heat > 0))
        if (heat[sound] > 0).any():
            level = np.log(rows["median"].to_numpy())
            error = np.log(rows.q95 / rows.q05).to_numpy() / (2 * norm.ppf(0.95))
            expected, doubt = (_of_choices if sampled else _of_log_odds)(heat, level, error, sound)
            limit = norm.isf(_FALSE_ALARMS / 2 / sound.sum()) * np.hypot(error, doubt)
            frame.loc[rows.index, "sampling_alone"] = np.exp(expected)
            frame.loc[rows.index, "departs"] = sound & (np.abs(level - expected) > limit)
    return frame


def curve_findings(curve: pd.DataFrame) -> Iterator[str]:
    """For each curve that has points enough to depart from its reference."""
    known = curve[curve.sampling_alone.notna() & (curve["flags"] == "")]
    for (series, name, responses), rows in known.groupby(["series", "parameter", "responses"]):
        if responses and len(rows) > (2 if responses == "choices" else 1):
            off = [f"{each:g}" for each in rows.temperature[rows.departs]]
            verdict = f"departs at T={listed(off)} from" if off else "shows no clear departure from"
            subject = symbol(str(name)) + (f" ({series})" if series else "")
            yield f"Over temperature, {subject} {verdict} what sampling the answer would give."


def _of_log_odds(heat: Floats, level: Floats, error: Floats, sound: Mask) -> tuple[Floats, float]:
    """1 / T, through the temperature nearest 1. In logarithms, with that point's own error."""
    logs = np.log(np.where(heat > 0, heat, np.nan))
    anchor = np.where(sound, np.abs(logs), np.inf).argmin()
    return level[anchor] + logs[anchor] - logs, float(error[anchor])


def _of_choices(heat: Floats, level: Floats, error: Floats, sound: Mask) -> tuple[Floats, float]:
    """c / √(T² + s²), by weighted least squares. In logarithms.

    A chooser's residuals are divided by T as its values are, so they blur its choices at any T as a
    further temperature s would. Only without residuals does the curve of choices go as 1 / T.
    """
    with np.errstate(divide="ignore"):
        shapes = -np.log(np.hypot(heat, _RESIDUALS[:, None]))
    shapes = shapes[np.isfinite(shapes[:, sound]).all(axis=1)]
    weights, gaps = error[sound] ** -2, level[sound] - shapes[:, sound]
    heights = gaps @ weights / weights.sum()
    best = ((gaps - heights[:, None]) ** 2 @ weights).round(9).argmin()
    return np.where(np.isfinite(shapes[best]), heights[best] + shapes[best], np.nan), 0.0
