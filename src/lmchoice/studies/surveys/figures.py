"""A survey's figures. Each is given the lines of one decoding setting, except the last."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas

from lmchoice.report.figures import GREY
from lmchoice.report.parts import Figure
from lmchoice.report.prose import shortened
from lmchoice.results.metrics import weighted_means
from lmchoice.studies.surveys.pools import EVERYONE

_MOST_LINES = 30


def _dots(
    name: str, caption: str, lines: pd.DataFrame, column: str, label: str
) -> Iterator[Figure]:
    """A line for each of `lines.label`, with a dot for each model."""
    labels = list(dict.fromkeys(lines.label))[:_MOST_LINES]

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot()
        for model, own in lines[lines.label.isin(labels)].groupby("model", sort=False):
            axes.scatter(
                own[column], own.label.map(labels.index), s=20, label=shortened(str(model), 60)
            )
        axes.set_yticks(range(len(labels)), [shortened(each, 75) for each in labels], fontsize=7.5)
        axes.set(xlabel=label, ylim=(len(labels) - 0.4, -0.6))
        if column == "tv":
            axes.set_xlim(0, 1)
        axes.grid(axis="y", color="#e6e9ed")
        axes.set_axisbelow(True)
        canvas.legend(loc="outside upper center", ncols=2)

    if len(lines) > 1:
        yield Figure(
            name, caption, draw, (7, 1.2 + 0.18 * len(labels) + 0.1 * lines.model.nunique())
        )


def distance(questions: pd.DataFrame, goal: str) -> Iterator[Figure]:
    lines = questions.dropna(subset="tv").sort_values("tv", ascending=False, kind="stable")
    names = [
        shortened(question) + f" ({group})" * (group != EVERYONE)
        for question, group in zip(lines.question, lines.group, strict=True)
    ]
    # Shortened names can coincide; a number keeps their lines apart.
    numbers = lines.groupby(["question", "group"], sort=False).ngroup() + 1
    lines = lines.assign(label=[f"{n}. {name}" for n, name in zip(numbers, names, strict=True)])
    caption = f"The questions and groups that are furthest from {goal}."
    yield from _dots("distance", caption, lines, "tv", f"TV from {goal}")


def scores(groups: pd.DataFrame) -> Iterator[Figure]:
    lines = groups.dropna(subset="score")
    caption = "The mean expected score in each group."
    yield from _dots("scores", caption, lines.assign(label=lines.group), "score", "expected score")


def preferences(shares: pd.DataFrame, rows: pd.DataFrame) -> Iterator[Figure]:
    """For the commonest number of options."""
    factors = ["position", "label"] if (shares.factor == "position").any() else ["line"]
    lines = shares[shares.factor.isin(factors)].dropna(subset="share")
    lines = lines.merge(rows.loc[~rows.excluded, ["model", "row", "weight"]])
    if lines.empty:
        return
    size = int(lines.drop_duplicates("row").options.mode().max())
    lines = lines[lines.options == size]
    means = weighted_means(lines, ["factor", "model", "level"], ["share"]).reset_index()

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(1, means.factor.nunique(), sharey=True, squeeze=False)[0]
        for axes, (factor, panel) in zip(panels, means.groupby("factor", sort=False), strict=True):
            width = 0.8 / panel.model.nunique()
            for number, (model, own) in enumerate(panel.groupby("model", sort=False)):
                x = np.arange(size) - 0.4 + width * (number + 0.5)
                axes.bar(x, own.share, width, label=shortened(str(model), 60) * (axes is panels[0]))
            axes.axhline(1 / size, color=GREY, linestyle="--")
            axes.set_xticks(range(size), panel.level[:size])
            axes.set(xlabel=str(factor))
        panels[0].set(ylabel="mean share")
        canvas.legend(loc="outside upper center", ncols=2)

    caption = (
        f"Where answers go, whatever the option, in rows with {size} options. Dashed: "
        "no preference."
    )
    yield Figure("preferences", caption, draw, (7, 2.8))


def trade_off(diversity: pd.DataFrame) -> Iterator[Figure]:
    first = diversity[diversity.question == diversity.question.iloc[0]]
    lines = first.dropna(subset="effective_options")

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot()
        for model, own in lines.groupby("model", sort=False):
            axes.scatter(
                own.valid_mass, own.effective_options, s=18, label=shortened(str(model), 60)
            )
        best = lines[lines.best]
        axes.scatter(
            best.valid_mass, best.effective_options, s=110, facecolor="none", edgecolor="k"
        )
        for _, each in best.iterrows():
            place = each.valid_mass, each.effective_options
            axes.annotate(each.decoding, place, xytext=(9, 0), textcoords="offset points")
        axes.set(
            xlabel="valid mass",
            ylabel="effective number of options",
            xlim=(0, 1.02),
            ylim=(0, 1.1 * lines.effective_options.max()),
        )
        canvas.legend(loc="outside upper center", ncols=2)

    if len(lines) > 1:
        caption = (
            "Spread against validity under each setting, for the first question. The "
            "best is ringed."
        )
        yield Figure("trade_off", caption, draw)
