"""One look for all figures, and their files."""

import io
import warnings
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.figure import Figure as Canvas

from lmchoice.report.parts import Figure

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#8a8f98"

_STYLE: Any = {
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9.5,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse the default Type 3
    "svg.fonttype": "none",  # text stays text, in any script
    "svg.hashsalt": "lmchoice",
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
}


def palette(names: Iterable[str]) -> dict[str, str]:
    """A colour for each distinct name, in order of first appearance."""
    return dict(zip(dict.fromkeys(names), cycle(COLOURS)))


def render(figure: Figure) -> dict[str, bytes]:
    """The figure as SVG and PDF. The same figure always gives the same bytes."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas = Canvas(figsize=figure.size, layout="constrained")
        figure.draw(canvas)
        for kind, date in ("svg", "Date"), ("pdf", "CreationDate"):
            buffer = io.BytesIO()
            canvas.savefig(buffer, format=kind, metadata={date: None})
            canvas.set_layout_engine("none")  # laid out once is enough
            files[kind] = buffer.getvalue()
    return files
