"""A report as one HTML file that needs no network."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from numbers import Integral, Real

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined

from lmchoice.report.parts import Report

MOST_ROWS = 300  # of a table in the page; its CSV file has them all


def to_html(report: Report, figures: Mapping[str, Mapping[str, bytes]]) -> str:
    """`figures` holds each figure's files, by its name and then their kind."""
    assets = files("lmchoice.report") / "assets"
    template, style, script = (
        (assets / name).read_text(encoding="utf-8") for name in ("page.html", "page.css", "page.js")
    )
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"cell": cell, "base64": _base64, "kind": lambda p: type(p).__name__}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.from_string(template).render(
        report=report,
        figures=figures,
        style=style,
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        most_rows=MOST_ROWS,
        is_numeric=pd.api.types.is_numeric_dtype,
    )


def cell(value: object) -> str:
    """A value as a table shows it: three significant digits, and a dash where there is none."""
    if value is None or value is pd.NA or value != value:
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    if 0 < abs(number) < 0.0005:
        return f"{number:.1e}"
    digits = 3 if abs(number) < 10 else 1 if abs(number) < 1000 else 0
    return f"{number:,.{digits}f}"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
