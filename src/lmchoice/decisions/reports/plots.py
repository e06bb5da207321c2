"""The figures of an analysis. Robust results are solid, and published ones hollow or dashed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from lmchoice.decisions.fitting.wording import (
    NOT_MEASURED,
    SOURCES,
    Entry,
    flagged,
    forms,
    series_name,
    symbol,
)
from lmchoice.report.figures import GREY, palette
from lmchoice.report.parts import Figure
from lmchoice.text import harmless

_MOST_CURVES, _MOST_ENTRIES = 12, 60
_WIDTH = 7.5


def forest(fits: Sequence[Entry], parameter: str) -> Figure:
    fits = [fit for fit in fits if parameter in fit["parameters"]]
    caption = (
        f"{symbol(parameter)} in each condition: medians and 90% intervals. "
        "Solid marks are robust, and hollow ones published."
    )
    size = _WIDTH, min(1.1 + 0.24 * len(fits), 30)
    return Figure(f"forest-{parameter}", caption, partial(_forest, fits, parameter), size)


def entries(fits: Sequence[Entry], stem: str) -> Figure:
    """A parameter with an entry for each item or attribute."""
    own = [(f, [n for n in f["parameters"] if n.startswith(f"{stem}[")]) for f in fits]
    fits = [fit for fit, names in own if names]
    names = list(dict.fromkeys(name for _, names in own for name in names))
    caption = f"{symbol(stem).capitalize()}: robust medians and 90% intervals; a cross is flagged."
    if len(names) > _MOST_ENTRIES or len(fits) > _MOST_CURVES:
        caption += f" At most {_MOST_ENTRIES} entries of {_MOST_CURVES} fits are shown."
    fits, names = fits[:_MOST_CURVES], names[:_MOST_ENTRIES]
    size = _WIDTH, min(1.3 + (0.16 + 0.06 * len(fits)) * len(names), 30)
    return Figure(f"forest-{stem}", caption, partial(_entries, fits, names), size)


def variance(fits: Sequence[Entry]) -> Figure:
    rows = [(f, c, each) for f in fits for c, each in f["robust"].get("variance", {}).items()]
    caption = "What the log-odds follow: shares of their variance, as medians."
    if len(rows) > _MOST_ENTRIES:
        caption += f" The first {_MOST_ENTRIES} are shown."

    def draw(canvas: Canvas, shown: Sequence[Any] = rows[:_MOST_ENTRIES]) -> None:
        axes, left = canvas.subplots(), np.zeros(len(shown))
        colours = palette(["the options' values", "position"]) | {"neither": GREY}
        for source, colour in zip(SOURCES, colours.values(), strict=True):
            widths = np.array([shares[source]["median"] for *_, shares in shown])
            axes.barh(range(len(shown)), widths, left=left, color=colour)
            left += widths
        labels = [
            ", ".join(
                [_short(fit["condition"]), fit["choice_model"], *[context][: len(fit["priors"])]]
            )
            for fit, context, _ in shown
        ]
        axes.set_yticks(range(len(shown)), labels)
        axes.set(xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6), xlabel="share of the variance")
        legend(canvas, colours)

    return Figure("variance", caption, draw, (_WIDTH, 1.2 + 0.22 * min(len(rows), _MOST_ENTRIES)))


def densities(fits: Sequence[Entry], parameter: str) -> Figure:
    fits = [fit for fit in fits if parameter in fit["parameters"]]
    caption = f"Posterior densities of {symbol(parameter)}: robust (solid) and published (dashed)."
    if len(_distinct(fits, "condition")) > _MOST_CURVES:
        caption += f" The first {_MOST_CURVES} conditions are shown."
    size = _WIDTH, 0.5 + 1.9 * len(_distinct(fits, "choice_model"))
    return Figure(f"density-{parameter}", caption, partial(_densities, fits, parameter), size)


def across_models(results: Entry, parameter: str) -> Figure:
    caption = (
        f"{symbol(parameter)} over temperature, with 90% intervals; crosses mark flagged fits. "
        "Models fitted to the same choices agree partly for that reason: it is no replication."
    )
    return Figure(f"temperature-{parameter}", caption, partial(_across, results, parameter))


def slopes(trends: Sequence[Entry]) -> Figure:
    caption = "Posterior of the slope on temperature: robust (solid) and published (dashed)."
    size = _WIDTH, 0.5 + 1.8 * len(_distinct(trends, "parameter"))
    return Figure("slopes", caption, partial(_slopes, trends), size)


def predictive(fits: Sequence[Entry]) -> Figure:
    caption = "Predictive p-values: a mark for each condition, and a cross if it has not converged."
    return Figure("predictive-checks", caption, partial(_predictive, fits), (_WIDTH, 2.8))


def calibration(entry: Entry) -> Figure:
    name, names = entry["choice_model"], list(entry["grid"][0]["priors"])
    draw = _rate_lines if len(names) == 1 else _rate_grid
    detail = "its mean and 90% range" if len(names) == 1 else "its mean over both contexts"
    caption = (
        f"{name}: the share of choices that maximise expected utility under each log-normal prior "
        f"({detail}). The prior in use is outlined."
    )
    return Figure(f"calibration-{name}", caption, partial(draw, entry["grid"], names))


def legend(
    owner: Axes | Canvas, colours: dict[str, Any], place: str = "outside upper center"
) -> None:
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    labels = [f" {label}" for label in colours]  # Matplotlib hides a label that begins with _
    options: dict[str, Any] = {"loc": place, "ncols": min(len(labels), 4)}
    if isinstance(owner, Axes):
        options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": 8}
    owner.legend(handles, labels, **options)


def log_axis(axes: Axes, which: str) -> None:
    """Labelled with plain numbers, however narrow the range."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _distinct(entries: Sequence[Entry], key: str) -> list[str]:
    return list(dict.fromkeys(entry[key] for entry in entries))


def _flags(fit: Entry, parameter: str) -> list[str]:
    """Those of either form."""
    return sorted({f for _, form in forms(fit) for f in form["parameters"][parameter]["flags"]})


def _short(name: str) -> str:
    """A control character would make the whole SVG unreadable."""
    name = harmless(name).replace("\n", " ")
    return name if len(name) <= 36 else f"{name[:16]}…{name[-19:]}"


def _forest(fits: Sequence[Entry], parameter: str, canvas: Canvas) -> None:
    axes = canvas.subplots()
    colours = palette(_distinct(fits, "choice_model"))
    labels = []
    for row, fit in enumerate(fits):
        colour = colours[fit["choice_model"]]
        for (label, form), shift in zip(forms(fit), (-0.17, 0.17), strict=True):
            found = form["parameters"][parameter]
            ink = GREY if found["flags"] else colour
            axes.plot([found["q05"], found["q95"]], [row + shift] * 2, color=ink, lw=1.1)
            face = ink if label == "robust" else "white"
            axes.plot(found["median"], row + shift, "o", color=ink, mfc=face, ms=4)
        name = f"{_short(fit['condition'])}, {fit['choice_model']}"
        labels.append(flagged(name, _flags(fit, parameter)))
    if parameter == "kappa":
        axes.axvline(1, color=GREY, lw=0.8, ls=":")
    axes.set_yticks(range(len(fits)), labels)
    axes.set(ylim=(len(fits) - 0.4, -0.6), xlabel=symbol(parameter))
    if all(form["parameters"][parameter]["q05"] > 0 for fit in fits for _, form in forms(fit)):
        log_axis(axes, "x")


def _entries(fits: Sequence[Entry], names: Sequence[str], canvas: Canvas) -> None:
    axes = canvas.subplots()
    colours = palette(labels := [_short(f"{f['condition']}, {f['choice_model']}") for f in fits])
    for index, (fit, label) in enumerate(zip(fits, labels, strict=True)):
        shift = (index - (len(fits) - 1) / 2) * 0.6 / len(fits)
        for row, name in enumerate(names):
            found = fit["robust"]["parameters"].get(name)
            if found and NOT_MEASURED not in found["flags"]:
                ink, y = colours[label], row + shift
                axes.plot([found["q05"], found["q95"]], [y, y], color=ink, lw=1.1)
                axes.plot(found["median"], y, "x" if found["flags"] else "o", color=ink, ms=4)
    axes.axvline(0, color=GREY, lw=0.8, ls=":")
    axes.set_yticks(range(len(names)), [_short(name.partition("[")[2][:-1]) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=symbol(names[0].partition("[")[0]))
    legend(canvas, colours)


def _curves(axes: Axes, curves: Sequence[Entry], colour: Any) -> None:
    for curve, style in zip(curves, ("-", "--"), strict=True):
        axes.plot(curve["x"], curve["y"], style, color=colour, lw=1.4 if style == "-" else 0.8)
    axes.set(yticks=[])
    axes.spines["left"].set_visible(False)


def _densities(fits: Sequence[Entry], parameter: str, canvas: Canvas) -> None:
    models, names = _distinct(fits, "choice_model"), _distinct(fits, "condition")[:_MOST_CURVES]
    shades = dict(zip(names, colormaps["viridis"](np.linspace(0, 0.85, len(names))), strict=True))
    panels = canvas.subplots(len(models), sharex=True, squeeze=False)[:, 0]
    for axes, model in zip(panels, models, strict=True):
        colours = {}
        for fit in fits:
            if fit["choice_model"] == model and (name := fit["condition"]) in shades:
                flags = _flags(fit, parameter)
                colours[flagged(_short(name), flags)] = shades[name]
                if NOT_MEASURED not in flags:
                    _curves(axes, [f["densities"][parameter] for _, f in forms(fit)], shades[name])
        axes.set_title(model, loc="left")
        legend(axes, colours)
    panels[-1].set_xlabel(symbol(parameter))


def _across(results: Entry, parameter: str, canvas: Canvas) -> None:
    fits = {(fit["choice_model"], fit["condition"]): fit for fit in results["fits"]}
    lines = [each for each in results["trends"] if each["parameter"] == parameter]
    colours = palette(_short(series_name(each)) for each in lines)
    for column, axes in enumerate(panels := canvas.subplots(1, 2, sharey=True)):
        for index, each in enumerate(lines):
            chosen = [
                forms(fits[each["choice_model"], name])[column] for name in each["conditions"]
            ]
            found = [form["parameters"][parameter] for _, form in chosen]
            temperatures = np.array(each["temperatures"])
            shift = (index - (len(lines) - 1) / 2) * 0.06 * np.ptp(temperatures) / len(lines)
            temperatures = temperatures + shift
            colour = colours[_short(series_name(each))]
            axes.vlines(
                temperatures, [f["q05"] for f in found], [f["q95"] for f in found], colour, lw=1
            )
            axes.plot(temperatures, [f["median"] for f in found], color=colour, lw=1)
            for x, f in zip(temperatures, found, strict=True):
                axes.plot(x, f["median"], "x" if f["flags"] else "o", color=colour, ms=5)
            axes.set(title=chosen[0][0], xlabel="temperature")
    panels[0].set_ylabel(symbol(parameter))
    if all(each["robust"]["log_slope"] and each["log_slope"] for each in lines):
        log_axis(panels[0], "y")
    legend(canvas, colours)


def _slopes(trends: Sequence[Entry], canvas: Canvas) -> None:
    parameters = _distinct(trends, "parameter")
    inks = palette(map(series_name, trends))
    panels = canvas.subplots(len(parameters), squeeze=False)[:, 0]
    for axes, parameter in zip(panels, parameters, strict=True):
        colours = {}
        for each in [each for each in trends if each["parameter"] == parameter][:_MOST_CURVES]:
            flags = sorted({flag for _, form in forms(each) for flag in form["flags"]})
            colours[flagged(_short(series_name(each)), flags)] = inks[series_name(each)]
            _curves(axes, [form["density"] for _, form in forms(each)], inks[series_name(each)])
        axes.axvline(0, color=GREY, lw=0.8, ls=":")
        axes.set_xlabel(f"change in {symbol(parameter)} per unit of temperature")
        legend(axes, colours)


def _predictive(fits: Sequence[Entry], canvas: Canvas) -> None:
    axes = canvas.subplots()
    names = list(dict.fromkeys(name for fit in fits for name in fit["ppc"]))
    colours = palette(models := _distinct(fits, "choice_model"))
    for fit in fits:
        shift = (models.index(fit["choice_model"]) - (len(models) - 1) / 2) * 0.5 / len(models)
        places = [names.index(name) + shift for name in fit["ppc"]]
        mark, colour = "o" if fit["converged"] else "x", colours[fit["choice_model"]]
        axes.plot(places, list(fit["ppc"].values()), mark, color=colour, ms=4, alpha=0.7)
    axes.axhline(0.5, color=GREY, lw=0.8, ls="--")
    axes.set_xticks(range(len(names)), [name.replace("_", "\n") for name in names])
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(-0.02, 1.02), ylabel="P(replicated ≥ observed)")
    legend(canvas, colours)


def _prior(prior: Entry) -> str:
    return f"{prior['mu']:g}, {prior['sigma']:g}"


def _rate_lines(grid: Sequence[Entry], names: Sequence[str], canvas: Canvas) -> None:
    axes = canvas.subplots()
    colours = palette(grid[0]["rates"])
    for index, (context, colour) in enumerate(colours.items()):
        rates = [row["rates"][context] for row in grid]
        places = np.arange(len(grid)) + 0.15 * (index - (len(colours) - 1) / 2)
        axes.vlines(places, [r["q05"] for r in rates], [r["q95"] for r in rates], colour, lw=1)
        axes.plot(places, [r["mean"] for r in rates], "o", color=colour, ms=4)
    used = [row["in_use"] for row in grid].index(True)
    axes.axvspan(used - 0.4, used + 0.4, fill=False, ec=GREY)
    axes.set_xticks(range(len(grid)), [_prior(row["priors"][names[0]]) for row in grid])
    axes.set(xlabel="mean and sd of log α", ylabel="SEU-maximiser rate", ylim=(0, 1.02))
    legend(canvas, colours)


def _rate_grid(grid: Sequence[Entry], names: Sequence[str], canvas: Canvas) -> None:
    axes = canvas.subplots()
    across, down = (list(dict.fromkeys(_prior(row["priors"][n]) for row in grid)) for n in names)
    rates = np.array([list(row["rates"].values())[-1]["mean"] for row in grid])
    axes.pcolormesh(rates.reshape(len(across), -1).T, cmap="Blues", vmin=0.3, vmax=1.3)
    for index, row in enumerate(grid):
        x, y = divmod(index, len(down))
        box = {"fill": False, "pad": 3} if row["in_use"] else None
        axes.text(x + 0.5, y + 0.5, f"{rates[index]:.2f}", ha="center", va="center", bbox=box)
    axes.set_xticks(np.arange(len(across)) + 0.5, across)
    axes.set_yticks(np.arange(len(down)) + 0.5, down)
    axes.set_xlabel(f"mean and sd of log {symbol(names[0])}")
    axes.set_ylabel(f"mean and sd of log {symbol(names[1])}")
