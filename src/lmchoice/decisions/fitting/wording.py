"""How results are put in words, in the terminal and in reports alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

ESTIMATE, LOWER_BOUND, NOT_MEASURED = "estimate", "lower bound", "not measured"
MAY_BE_ZERO, NOT_IDENTIFIED, NOT_CONVERGED = "may be zero", "not identified", "not converged"
UNLIKE, OTHER_UNITS = "choices against probabilities", "in different units"
SYMBOLS = {"alpha": "α", "omega": "ω", "kappa": "κ", "delta": "δ"}
SOURCES = ("expected_utility", "position", "neither")  # of the variance in log-odds

Entry = Mapping[str, Any]


def symbol(name: str) -> str:
    """A parameter as it is shown: ω, δ2, loss aversion, part worth[price]."""
    stem, bracket, label = name.partition("[")
    first, _, step = stem.partition("_")
    return (SYMBOLS[first] + step if first in SYMBOLS else stem.replace("_", " ")) + bracket + label


def is_logged(name: str, least: float) -> bool:
    """Whether a parameter is summarised by its logarithm, given the least value that it takes."""
    return bool(not name.startswith("delta") and "[" not in name and least > 0)


def number(value: float) -> str:
    """Three significant digits, without an exponent."""
    magnitude = math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(2 - magnitude, 0) if magnitude > -7 else 3}f}".replace("-", "−")


def spanned(entry: Entry, flags: Sequence[str] = ()) -> str:
    """A median with its 90% interval."""
    text = f"{number(entry['median'])} [{number(entry['q05'])}, {number(entry['q95'])}]"
    return flagged(text, flags)


def measured(entry: Entry) -> str:
    """A parameter, without the figures that the choices do not support."""
    rest = [flag for flag in entry["flags"] if flag == NOT_CONVERGED]
    if NOT_MEASURED in entry["flags"]:
        return flagged(NOT_MEASURED, rest)
    if LOWER_BOUND in entry["flags"]:
        return flagged(f"at least {number(entry['q05'])}", rest)
    return spanned(entry, entry["flags"])


def side(low: float, high: float, of: float = 0) -> int:
    """1 or -1 if an interval lies wholly above or below `of`, and 0 if it does not."""
    return int(low > of) - int(high < of)


def flagged(text: str, flags: Sequence[str]) -> str:
    return f"{text} ({', '.join(flags)})" if flags else text


def series_name(entry: Entry) -> str:
    """A model, with the factors of the series that it was fitted to."""
    return ", ".join([entry["choice_model"], *entry["factors"].values()])


def forms(entry: Entry) -> list[tuple[str, Entry]]:
    return [("robust", entry["robust"]), ("published", entry)]


def share(entry: Entry) -> str:
    return f"{entry['share']:.0%} [{entry['q05']:.0%}, {entry['q95']:.0%}]"
