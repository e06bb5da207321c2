"""The report on two sets of results."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure as Canvas

from lmchoice.report.parts import Bullets, Caution, Figure, Part, Report, Section, Table, tabled
from lmchoice.results.comparison import summarise
from lmchoice.results.evaluation import differences
from lmchoice.store.folder import RunFolder


def build_report(folder: RunFolder) -> Report:
    contents = folder.contents
    rows, summary = pd.DataFrame(contents["rows"]).astype({"tv": float}), summarise(contents)
    tables = {"overall": pd.DataFrame(summary["overall"]), "rows": rows}
    paired = pd.DataFrame(summary["differences"])
    tables |= {"differences": paired} if len(paired) else {}

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot()
        axes.hist(rows.tv.dropna(), bins=40, range=(0, max(rows.tv.fillna(0).max(), 1e-3)))
        axes.set(xlabel="TV between the runs", ylabel="rows")

    agreement = [
        *differences.parts(paired),
        Figure("agreement", "How far each row's answer moves.", draw),
        *tabled("Overall", tables["overall"].dropna(axis=1, how="all"), "overall"),
        *tabled("Largest differences", rows.nlargest(20, "tv").dropna(axis=1, how="all"), "rows"),
    ]
    return comparison_report(summary, agreement, tables)


def comparison_report(
    summary: Mapping[str, Any], agreement: Sequence[Part], tables: Mapping[str, pd.DataFrame]
) -> Report:
    """The findings and sources of `summary`, around the parts that show the `agreement`."""
    cautions = map(Caution, summary.get("cautions", ()))
    sections = [
        Section("Findings", [*cautions, Bullets(summary["findings"])]),
        Section("Agreement", agreement),
        Section("Provenance", [Table("Models", pd.DataFrame(summary["sources"]))]),
    ]
    return Report("Two runs compared", "The same rows in runs a and b", sections, summary, tables)
