"""A survey's thinking: its traces, and its answers at each budget."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from lmchoice.answers.distribution import Distribution
from lmchoice.report.curves import draw_curves
from lmchoice.report.parts import Figure, Part, Text, tabled
from lmchoice.report.traces import trace_parts
from lmchoice.results.metrics import RUN, weighted_means
from lmchoice.studies.surveys.answer import row_answer
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.rows import Row

_TRACES_A_ROW = 4  # in the table; the records hold them all
_CURVES = 6  # rows that get a panel of their own
_MEANS = {"accuracy": "accuracy", "valid_mass": "valid mass", "cut": "traces cut"}


class Thinking:
    """Collects the tables `traces` and `budgets`."""

    def __init__(self) -> None:
        self._traces: list[dict[str, object]] = []
        self._budgets: list[dict[str, object]] = []

    def add(self, model: str, row: Row, form: Form, results: Sequence[Distribution]) -> None:
        for d in results:
            about = {"model": model, "decoding": str(d.decoding), "row": row.name}
            traces = d.sample.traces[:_TRACES_A_ROW] if d.sample else ()
            self._traces += (about | trace.to_dict(d.options) for trace in traces)
            for budget, part in d.curve.items() if d.smaller_budgets else ():
                answer, ends = row_answer(row, form, [part], 0), part.interval
                figures = {
                    "valid_mass": part.valid_mass,
                    "cut": part.sample and part.sample.thoughts_cut / part.sample.size,
                    "accuracy": answer.figures.get("accuracy", [None])[0],
                    "weight": row.weight,
                }
                self._budgets += (
                    about
                    | {"think_budget": budget, "option": option}
                    | {"probability": answer.probabilities[0, i]}
                    | {"lower": ends and ends[0][i], "upper": ends and ends[1][i]}
                    | figures
                    for i, option in enumerate(d.options)
                )

    def frames(self) -> dict[str, pd.DataFrame]:
        return {"traces": pd.DataFrame(self._traces), "budgets": pd.DataFrame(self._budgets)}


def section(tables: Mapping[str, pd.DataFrame], setting: str) -> Iterator[Part]:
    """The curves are for one `setting`."""
    if "budgets" in tables:
        lines = tables["budgets"][tables["budgets"].decoding == setting]
        yield Text(
            "One set of traces gives every budget: a trace that is longer is cut there and closed, "
            "and the model then answers."
        )
        once = lines.drop_duplicates([*RUN, "row", "think_budget"])
        means = weighted_means(once, ["model", "think_budget"], list(_MEANS)).dropna(
            axis=1, how="all"
        )
        long = means.rename(columns=_MEANS).stack().reset_index()
        long.columns = pd.Index(["panel", "think_budget", "option", "probability"])
        yield _figure("budgets", "Means over the rows, by the budget for thinking.", long)
        panels = lines.assign(panel="row " + lines.row.astype(str))
        if lines.model.nunique() > 1:
            panels["panel"] = lines.model + ": " + panels.panel
        first = panels[panels.panel.isin(panels.panel.unique()[:_CURVES])]
        caption = "The first rows' answers by the budget for thinking, with 95% intervals."
        yield _figure("budget_rows", caption, first)
        yield from tabled("Means by budget", means.reset_index(), "budgets")
    if "traces" in tables:
        yield from trace_parts(tables["traces"])


def _figure(name: str, caption: str, lines: pd.DataFrame) -> Figure:
    height = 2.6 * -(-lines.panel.nunique() // 2)
    return Figure(name, caption, lambda canvas: draw_curves(canvas, lines), (7, height))
