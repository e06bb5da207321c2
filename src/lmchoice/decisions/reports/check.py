"""The report of `lmchoice check`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas
from scipy import stats

from lmchoice.decisions.fitting.wording import Entry, flagged, forms, is_logged, share, symbol
from lmchoice.decisions.reports.fit import stored
from lmchoice.decisions.reports.plots import legend, log_axis
from lmchoice.report.figures import GREY, palette
from lmchoice.report.parts import Bullets, Figure, Part, Report, Section, Table, Text
from lmchoice.store.folder import RunFolder

_FEWEST_FOR_RANKS = 50  # five to a bin, as the chi-square test needs


def build_report(folder: RunFolder) -> Report:
    results = stored(folder)
    parts: list[Part] = [Bullets(findings(results)), Table("Results", overview(results))]
    sections = [Section("Findings", parts), *map(_recovery, results["recovery"])]
    if results["power"]:
        caption = "The chance of detecting the effect, with its 90% interval. The line is 80%."
        sections.append(Section("Power", [Figure("power", caption, partial(_power, results))]))
    return Report("Checks by simulation", _setting(results), sections, results, tables(results))


def findings(results: Entry) -> list[str]:
    found = []
    for each in results["recovery"]:
        name, parameters = each["choice_model"], each["parameters"]
        if _is_tested(each, "published"):
            limit = 0.01 / len(parameters)
            bad = [symbol(p) for p, v in parameters.items() if v["p_uniform"] < limit]
            verdict = (
                f"are not uniform for {', '.join(bad)}" if bad else "pass a test of uniformity"
            )
            found.append(f"{name}: the calibration ranks {verdict}.")
        for label, form in forms(each):
            short = [
                symbol(p) for p, v in form["parameters"].items() if v["coverage"]["q95"] < 0.85
            ]
            verdict = f"cover {', '.join(short)} too seldom" if short else "show no clear shortfall"
            found.append(f"{name}, {label}: the 90% intervals {verdict}.")
    for each in results["power"]:
        for effect, menus in each["menus_needed"].items():
            what = f"{each['choice_model']}, {effect} = {each['effect'][effect]:g}"
            verdict = f"{menus} menus is the least size tried that" if menus else "no size tried"
            found.append(f"{what}: {verdict} reaches 80% power.")
    return found


def overview(results: Entry) -> pd.DataFrame:
    recovery = [
        {
            "Model": each["choice_model"],
            "Form": flagged(label, _unconverged(form)),
            "Parameter": symbol(name),
            "Coverage": share(found["coverage"]),
            "Bias": f"{found['bias']:+.3f}",
            "RMSE": f"{found['rmse']:.3f}",
            "Width": f"{found['width']:.3f}",
            "Ranks, p": f"{found['p_uniform']:.3f}" if _is_tested(each, label) else "–",
        }
        for each in results["recovery"]
        for label, form in forms(each)
        for name, found in form["parameters"].items()
    ]
    power = [
        {
            "Model": each["choice_model"],
            "Effect": f"{row['effect']} = {each['effect'][row['effect']]:g}",
            "Menus": str(row["menus"]),
            "Power": flagged(share(row["power"]), _unconverged(row)),
        }
        for each in results["power"]
        for row in each["by_size"]
    ]
    return pd.DataFrame(recovery + power)


def tables(results: Entry) -> dict[str, pd.DataFrame]:
    def simulations() -> Iterator[dict[str, Any]]:
        for each in results["recovery"]:
            for label, form in forms(each):
                for name, found in form["parameters"].items():
                    head = {"choice_model": each["choice_model"], "form": label, "parameter": name}
                    yield from (
                        head | {"simulation": i} | run for i, run in enumerate(found["runs"], 1)
                    )

    power = [
        {"choice_model": each["choice_model"], **row}
        for each in results["power"]
        for row in each["by_size"]
    ]
    frames = {
        "simulations": pd.DataFrame(simulations()),
        "power": pd.json_normalize(power, sep="_"),
    }
    return {name: frame for name, frame in frames.items() if len(frame)}


def _is_tested(entry: Entry, form: str) -> bool:
    enough = entry["simulations"] >= _FEWEST_FOR_RANKS
    return bool(form == "published" and entry["calibration_applies"] and enough)


def _unconverged(entry: Entry) -> list[str]:
    return [f"{count} not converged"] if (count := entry["unconverged_fits"]) else []


def _setting(results: Entry) -> str:
    scenario = results["scenario"]
    responses = "exact probabilities" if scenario["exact"] else "sampled choices"
    pools = ", ".join(
        f"{each['alternatives']} {context} alternatives"
        + ("" if results["power"] else f" in {each['presentations']} presentations")
        for context, each in results["design"]["contexts"].items()
    )
    return (
        f"The design ({results['design']['name']}) has {pools}. Responses are {responses}; "
        f"a repeat copies with chance {scenario['copy']:g}; "
        f"the first position gets a bonus of {scenario['first_position']:g}; "
        f"residuals have an sd of {scenario.get('residual', 0):g}."
    )


def _recovery(entry: Entry) -> Section:
    name = entry["choice_model"]
    caption = "Medians against the truth. Errors are of logarithms, but for δ and signed values."
    parts: list[Part] = [Figure(f"recovery-{name}", caption, partial(_scatter, entry), (7.5, 2.8))]
    if entry["calibration_applies"]:
        caption = "The truth's rank among the published form's draws. Bars belong in the 99% band."
        parts.append(Figure(f"ranks-{name}", caption, partial(_ranks, entry), (7.5, 2.2)))
    else:
        parts.append(
            Text("These choosers do not come from the prior, so ranks need not be uniform.")
        )
    return Section(f"{name}: {entry['simulations']} simulations", parts)


def _scatter(entry: Entry, canvas: Canvas) -> None:
    names = list(entry["parameters"])[:4]
    colours = palette(["robust", "published"])
    for axes, name in zip(canvas.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for label, form in forms(entry)[::-1]:
            runs = pd.DataFrame(form["parameters"][name]["runs"])
            axes.plot(runs["truth"], runs["median"], ".", color=colours[label], ms=3, alpha=0.7)
        ends = runs[["truth", "median"]].to_numpy()
        axes.plot(*[[ends.min(), ends.max()]] * 2, color=GREY, lw=0.8)
        axes.set(xlabel=f"true {symbol(name)}")
        if is_logged(name, ends.min()):
            log_axis(axes, "x")
            log_axis(axes, "y")
    legend(canvas, colours)


def _ranks(entry: Entry, canvas: Canvas) -> None:
    names = list(entry["parameters"])[:4]
    for axes, name in zip(canvas.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        counts = entry["parameters"][name]["rank_counts"]
        axes.axhspan(
            *stats.binom.interval(0.99, sum(counts), 1 / len(counts)), color=GREY, alpha=0.25
        )
        axes.bar(np.arange(len(counts)), counts, width=0.85)
        axes.set(xlabel=f"rank of {symbol(name)}", xticks=[])


def _power(results: Entry, canvas: Canvas) -> None:
    axes = canvas.subplots()
    lines = {
        f"{each['choice_model']}, {effect}": [r for r in each["by_size"] if r["effect"] == effect]
        for each in results["power"]
        for effect in each["menus_needed"]
    }
    colours = palette(lines)
    for name, rows in lines.items():
        menus, found = [row["menus"] for row in rows], pd.DataFrame(row["power"] for row in rows)
        axes.plot(menus, found["share"], "o-", color=colours[name], ms=4)
        axes.vlines(menus, found["q05"], found["q95"], colours[name], lw=1)
    axes.axhline(0.8, color=GREY, lw=0.8, ls="--")
    axes.set(xlabel="menus in each context and condition", ylabel="power", ylim=(0, 1.02))
    legend(canvas, colours)
