"""The figures of a number study. Each function gives none if it has nothing to show."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lmchoice.report.figures import COLOURS, GREY
from lmchoice.report.parts import Figure
from lmchoice.studies.numbers.analyses import Analyses
from lmchoice.studies.numbers.heuristics import MEASURES
from lmchoice.studies.numbers.results import NumberResults

_COLOUR = {"base": COLOURS[0], "tuned": COLOURS[1]}
_MOST_PANELS, _MOST_PAIRS = 6, 40
_SPREAD_KEY = "Dots are medians, thick bars quartiles, and thin bars the range over wordings."
_PANELS = {
    "endpoints": "Endpoints",
    "multiples_of_10": "Multiples of 10",
    "other_multiples_of_5": "Other multiples of 5",
    "odd_vs_even_top1": "Odd over even",
    "prime_vs_composite_top1": "Primes over composites",
    "midpoint": "Share that the midpoint beats",
}


def _focus(analyses: Analyses) -> pd.DataFrame:
    pairs, results = analyses.pairs, analyses.results
    return pairs[(pairs.wording == results.primary) & (pairs.n == results.nearest_range(30))]


def _grid(canvas: Canvas, count: int, columns: int) -> Sequence[Axes]:
    columns = min(columns, count)
    return [canvas.add_subplot(-(-count // columns), columns, i + 1) for i in range(count)]


def paired_distributions(analyses: Analyses) -> list[Figure]:
    pairs, p = _focus(analyses).head(_MOST_PANELS), analyses.results.probabilities
    if pairs.empty:
        return []
    n = pairs.n.iloc[0]

    def draw(canvas: Canvas) -> None:
        panels, x = _grid(canvas, len(pairs), 2), np.arange(1, n + 1)
        for axes, (_, pair) in zip(panels, pairs.iterrows(), strict=True):
            tuned = p(pair.cell_tuned, pair.setting_tuned)
            base = p(pair.cell_base, pair.setting_base)
            edges = np.arange(n + 1) + 0.5
            if n <= 100:
                axes.bar(x, tuned, color=_COLOUR["tuned"], label="tuned, prefill")
            else:
                axes.stairs(tuned, edges, fill=True, color=_COLOUR["tuned"], label="tuned, prefill")
            axes.stairs(base, edges, baseline=None, color=_COLOUR["base"], lw=1.4, label="base")
            axes.axhline(1 / n, color="black", lw=0.8, ls="--", label="uniform")
            axes.set_title(pair.line)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        panels[0].legend()

    which = " for the first pairs" if len(_focus(analyses)) > len(pairs) else ""
    caption = f"The model prior from 1 to {n}, before and after tuning{which}."
    return [Figure("distributions", caption, draw, (7, 0.6 + 2 * -(-len(pairs) // 2)))]


def tuning(analyses: Analyses) -> list[Figure]:
    pairs = _focus(analyses).head(_MOST_PAIRS).sort_values("tv_change")
    if pairs.empty:
        return []
    others = analyses.results.of_wordings(analyses.pairs)
    others = others[(others.n == pairs.n.iloc[0]) & others.line.isin(pairs.line)]

    def draw(canvas: Canvas) -> None:
        axes, y = canvas.add_subplot(), np.arange(len(pairs))
        axes.hlines(y, pairs.tv_base, pairs.tv_tuned, color=GREY, zorder=0)
        height = others.line.map(dict(zip(pairs.line, y, strict=True)))
        for group, colour in _COLOUR.items():
            axes.scatter(others[f"tv_{group}"], height, color=colour, marker="|", alpha=0.6)
            axes.scatter(pairs[f"tv_{group}"], y, color=colour, label=group)
        axes.set_yticks(y, list(pairs.line))
        axes.set(xlim=(0, 1), ylim=(-0.7, len(y) - 0.3), xlabel="TV from uniform")
        canvas.legend(loc="outside upper center", ncols=2)

    caption = f"Distance from uniform at N = {pairs.n.iloc[0]}. Ticks mark the other wordings."
    return [Figure("tuning", caption, draw, (7, 1.1 + 0.23 * len(pairs)))]


def _by_range(axes: Axes, table: pd.DataFrame) -> None:
    ranges = sorted(set(table.n))
    for shift, (group, colour) in zip((-0.13, 0.13), _COLOUR.items(), strict=True):
        rows = table[table.group == group]
        x = np.searchsorted(ranges, rows.n) + shift
        axes.vlines(x, rows.wording_low, rows.wording_high, color=colour, lw=0.9)
        axes.vlines(x, rows.q25, rows.q75, color=colour, lw=4, alpha=0.45)
        axes.plot(x, rows["median"], "o", color=colour, ms=4, label=group)
    axes.set_xticks(range(len(ranges)), [str(n) for n in ranges])
    axes.set(xlim=(-0.5, len(ranges) - 0.5), xlabel="N")


def ranges(analyses: Analyses) -> list[Figure]:
    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot()
        _by_range(axes, analyses.ranges)
        axes.set(ylim=(0, 1), ylabel="TV / (1 − 1/N)")
        canvas.legend(loc="outside upper center", ncols=2)

    caption = f"Normalised distance from uniform, by range. {_SPREAD_KEY}"
    return [] if analyses.ranges.empty else [Figure("ranges", caption, draw, (7, 2.6))]


def heuristics(analyses: Analyses) -> list[Figure]:
    table = analyses.heuristics
    names = [name for name in _PANELS if (table.measure == name).any()]

    def draw(canvas: Canvas) -> None:
        for axes, name in zip(_grid(canvas, len(names), 3), names, strict=True):
            _by_range(axes, table[table.measure == name])
            axes.axhline(MEASURES[name].parity, color="black", lw=0.8, ls="--")
            axes.set_title(_PANELS[name])
            if name == "midpoint":
                axes.set_ylim(-0.04, 1.04)
            else:  # a ratio and its inverse lie equally far from 1, and zero can be drawn
                axes.set_yscale(
                    "function", functions=(lambda r: r / (1 + r), lambda s: s / (1 - s))
                )
                axes.set_yticks(
                    [0, 0.2, 0.5, 1, 2, 5, 50], ["0", "0.2", "0.5", "1", "2", "5", "50"]
                )
                axes.set_ylim(-0.03, 1e9)
        canvas.legend(
            *canvas.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2
        )

    caption = f"Heuristics in the model prior; the dashed line is no preference. {_SPREAD_KEY}"
    return (
        [Figure("heuristics", caption, draw, (7, 0.5 + 2 * -(-len(names) // 3)))] if names else []
    )


def sampler(analyses: Analyses) -> list[Figure]:
    n = analyses.results.nearest_range(30)
    table = analyses.sampler[analyses.sampler.n == n]

    def draw(canvas: Canvas) -> None:
        groups, filters = sorted(set(table.group)), sorted(set(table["filter"]))
        panels = canvas.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for axes, group in zip(panels, groups, strict=True):
            axes.axhline(0, color=GREY, lw=0.8)
            for name in filters:
                rows = table[(table.group == group) & (table["filter"] == name)]
                [line] = axes.plot(rows.temperature, rows["median"], "o-", ms=3, label=name)
                band = rows.temperature, rows.wording_low, rows.wording_high
                axes.fill_between(*band, color=line.get_color(), alpha=0.15, lw=0)
            axes.set(title=group, xlabel="temperature")
        panels[0].set_ylabel("TV added")
        canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)

    caption = f"Median TV that each filter adds at N = {n}. Bands are the range over wordings."
    return [] if table.empty else [Figure("sampler", caption, draw, (7, 2.8))]


def validation(results: NumberResults) -> list[Figure]:
    exact, sampled = [], []
    for check in results.contents["validation"]:
        exact += results.validated_joint(check).tolist()
        sampled += [count / check["samples"] for count in check["counts"]]

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot()
        p = np.linspace(0, min(1, max(*exact, *sampled, 1e-3) * 1.05), 200)
        noise = 2 * np.sqrt(p * (1 - p) / results.study.validation.samples)
        axes.fill_between(p, np.maximum(p - noise, 0), p + noise, color=GREY, alpha=0.2, lw=0)
        axes.plot(exact, sampled, "o", ms=3, alpha=0.7)
        axes.set(xlabel="exact joint probability", ylabel="share of samples")

    caption = "Each option of each validated checkpoint. The band is two standard errors."
    return [Figure("validation", caption, draw, (7, 2.8))] if exact else []
