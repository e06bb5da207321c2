"""Shares against the budget for thinking, as a figure."""

import pandas as pd
from matplotlib.figure import Figure as Canvas

_MOST_OPTIONS = 4  # in a panel: those that get highest
_LONGEST_NAME = 40


def draw_curves(canvas: Canvas, lines: pd.DataFrame) -> None:
    """`lines` has panel, think_budget, option and probability; and perhaps lower and upper."""
    panels = list(lines.groupby("panel", sort=False))
    columns = min(2, len(panels))
    for number, (title, own) in enumerate(panels, 1):
        axes = canvas.add_subplot(-(-len(panels) // columns), columns, number)
        budgets = sorted(own.think_budget.unique())
        peaks = own.groupby("option", sort=False).probability.max().fillna(0)
        for option in peaks.index[peaks.rank(ascending=False, method="first") <= _MOST_OPTIONS]:
            curve = own[own.option == option]
            x = curve.think_budget.map(budgets.index)
            [line] = axes.plot(x, curve.probability, marker="o", markersize=3)
            line.set_label(f" {_short(option)}")  # matplotlib would hide one that began with _
            if "lower" in curve:
                ends = curve.lower.astype(float), curve.upper.astype(float)
                axes.fill_between(x, *ends, color=line.get_color(), alpha=0.12, linewidth=0)
        axes.set_xticks(range(len(budgets)), [f"{budget:,}" for budget in budgets])
        axes.set(xlabel="tokens of thinking", ylabel="share", ylim=(-0.03, 1.03))
        axes.set_title(_short(title))
        axes.legend(fontsize=7.5, loc="upper left", bbox_to_anchor=(1, 1))


def _short(name: object) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
