"""The parts of a report that set answers against the truth."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from lmchoice.report.figures import COLOURS, GREY
from lmchoice.report.parts import Figure, Part, Table, Text, constant_columns, tabled
from lmchoice.report.prose import shortened
from lmchoice.results.evaluation.agreement import NO_ANSWER
from lmchoice.results.evaluation.assessment import Assessment, Lines

_MOST_GROUPS = 6  # that get a table or a panel of their own
_MOST_CLASSES = 12
_UNFOLDED = 40  # lines of a table


def metric_parts(metrics: pd.DataFrame) -> Iterator[Part]:
    yield Text(
        "Intervals are 95%, and take the rows as a sample of such rows. Those that share an item "
        "or a person count together, where the clusters are known."
    )
    shown = metrics.drop(columns=constant_columns(metrics)).dropna(axis=1, how="all")
    yield from tabled("Every metric", shown, "metrics", folded=len(shown) > _UNFOLDED)


def confusion_parts(assessments: Sequence[Assessment]) -> Iterator[Part]:
    for made in assessments[:_MOST_GROUPS]:
        if not (lines := made.tables["confusion"]):
            continue
        about, cells = f", for {made.group.name}" * (len(assessments) > 1), pd.DataFrame(lines)
        if (cells.rows % 1 == 0).all():
            cells = cells.astype({"rows": int})
        if len(classes := made.group.judged.classes) > _MOST_CLASSES:
            wrong = cells[cells.truth != cells.answer].nlargest(_MOST_CLASSES, "rows")
            yield from tabled(f"The commonest confusions{about}", wrong, "confusion")
            continue
        square = cells.pivot_table("rows", "truth", "answer", "sum", fill_value=0)
        square = square.reindex(
            index=[name for name in classes if name in square.index],
            columns=[*classes, *square.columns.intersection([NO_ANSWER])],
            fill_value=0,
        )
        shown = square.add_prefix("said ").reset_index()
        yield Table(f"Rows by their truth and the answer{about}", shown, "confusion")


def reliability_parts(assessments: Sequence[Assessment]) -> Iterator[Part]:
    shown = [made for made in assessments if made.tables["reliability"]][:_MOST_GROUPS]
    columns = min(len(shown), 3)

    def draw(canvas: Canvas) -> None:
        for number, made in enumerate(shown, 1):
            axes = canvas.add_subplot(-(-len(shown) // columns), columns, number)
            axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
            _points(axes, made.tables["reliability"], COLOURS[0], "as given")
            if held_out := made.tables.get("calibrated_reliability"):
                _points(axes, held_out, COLOURS[1], "calibrated")
                axes.legend(loc="upper left")
            title = [shortened(made.group.name, 36)] * (len(assessments) > 1)
            title += [f"ECE {ece.estimate:.3f}"] if (ece := made.metrics.get("ece")) else []
            axes.set(xlim=(0, 1.02), ylim=(0, 1.02), aspect="equal", title="\n".join(title))
            axes.set(xlabel="confidence", ylabel="accuracy")

    if shown:
        caption = (
            "Accuracy in each bin of confidence, with 95% intervals. Below the dashed line, the "
            "judge is too sure. A dot's area is its share of the rows."
        )
        yield Figure("reliability", caption, draw, (7, 3.2 * -(-len(shown) // columns)))


def _points(axes: Axes, lines: Lines, colour: str, label: str) -> None:
    bins = pd.DataFrame(lines)
    axes.vlines(bins.confidence, bins.lower, bins.upper, color=colour, linewidth=1)
    areas = np.maximum(150 * bins.rows / bins.rows.sum(), 4)
    axes.scatter(bins.confidence, bins.accuracy, areas, color=colour, label=label)
