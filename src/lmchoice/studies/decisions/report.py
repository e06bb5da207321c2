"""A decision study's report: what needs no model first, and then the fits."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas

from lmchoice.decisions.fitting.wording import LOWER_BOUND, NOT_MEASURED, symbol
from lmchoice.decisions.reports import fit as fit_report
from lmchoice.decisions.reports.findings import cautions as fit_cautions
from lmchoice.decisions.reports.findings import findings as fit_findings
from lmchoice.report.figures import COLOURS, GREY
from lmchoice.report.parts import (
    Bullets,
    Caution,
    Figure,
    Part,
    Report,
    Section,
    Table,
    Text,
    records,
    tabled,
)
from lmchoice.report.prose import counted, listed, unread_replies, versions
from lmchoice.report.traces import trace_parts
from lmchoice.store.folder import RunFolder
from lmchoice.studies.decisions.answers import Answers, read_answers
from lmchoice.studies.decisions.design import dominance, has_dominant
from lmchoice.studies.decisions.findings import Tables, explanations, model_free
from lmchoice.studies.decisions.tables import tables as study_tables
from lmchoice.studies.decisions.temperature import curve_findings

_SUMMARISED = (
    "consistency",
    "inconsistency",
    "changes",
    "temperature_curve",
    "formats",
    "beliefs_and_gaps",
    "models",
)
_MOST_BARS = 40


def build_report(folder: RunFolder) -> Report:
    data = fit_report.stored(folder)
    everything, analysis = list(read_answers(data)), data["analysis"]
    tables = study_tables(data, everything)
    plain, cautions = model_free(tables), _cautions(data, tables)
    fitted = fit_report.sections(analysis) if analysis else []
    sections = [
        Section("What the choices show", [*map(Caution, cautions), Bullets(plain)]),
        Section("Dominance, position and agreement", _model_free(tables)),
        Section("Sources of inconsistency", _inconsistency(tables)),
        *(Section("What the fits show", each.parts) for each in fitted[:1]),
        Section("Temperature", _temperature(tables)),
        Section("Why ω might be below α", _explanations(tables)),
        *fitted[1:],
        Section(
            "Thinking and reasons", [*trace_parts(tables["traces"])] if "traces" in tables else []
        ),
        Section("Valid mass and missing replies", _missing(data, tables)),
        Section("Provenance", _provenance(data, everything, tables)),
    ]
    curve = (
        list(curve_findings(tables["temperature_curve"])) if "temperature_curve" in tables else []
    )
    summary = {
        "kind": "decisions",
        **(fit_report.summary(analysis) if analysis else {"fits": [], "trends": []}),
        "findings": [
            *plain,
            *(fit_findings(analysis) if analysis else ()),
            *curve,
            *explanations(tables),
        ],
        "cautions": cautions + (fit_cautions(analysis) if analysis else []),
        "failures": data["failures"],
        **{name: records(tables[name]) if name in tables else [] for name in _SUMMARISED},
    }
    conditions = tables["consistency"].condition.nunique()
    subtitle = (
        f"{listed(list(tables['consistency'].model.unique()))} · {counted(conditions, 'condition')}"
    )
    everything_tabled = tables | (fit_report.tables(analysis) if analysis else {})
    return Report(
        "How these models decide",
        subtitle,
        [each for each in sections if each.parts],
        summary,
        everything_tabled,
    )


def _cautions(data: dict[str, Any], tables: Tables) -> list[str]:
    found = [f"Not run to the end, and left out: {cause}" for cause in data["failures"].values()]
    poor = tables["consistency"].query("role == 'main' and not fitted")
    if len(poor):
        cells = [
            f"{row.condition} ({row.context}, {row.valid_mass:.2g})" for _, row in poor.iterrows()
        ]
        found.append(
            f"Too few replies are valid to fit: {listed(cells)}. A prefill, or other stop "
            "rules, may help."
        )
    found += filter(None, [_unread(data)])
    if cut := sum(entry.get("thoughts_cut", 0) for entry in data["answers"]):
        found.append(
            f"{cut:,} of {sum(entry.get('replies', 0) for entry in data['answers']):,} traces met "
            "the budget for thinking, and were cut. `think_budget` lets them run longer."
        )
    if data["assessments"] and not data["dimensions"]:
        found.append(
            "The assessments are all alike, or all missing, so there are no features to fit."
        )
    if not data["analysis"]:
        found.append("No condition could be fitted.")
    return found + list(data["notes"])


def _unread(data: dict[str, Any]) -> str:
    misses, total, shift = Counter[str](), 0, 0.0
    for entry in (entry for entry in data["answers"] if entry["kind"] != "exact"):
        asked = sum(joint is not None for joint in entry["joint"])
        replies = entry.get("replies", data["study"]["samples"] * asked)
        for _, _, times, why in entry["missed"]:
            misses[why] += times
        unread = sum(times for _, _, times, _ in entry["missed"])
        total, shift = total + replies, max(shift, unread / max(replies, 1))
    return unread_replies(misses, total, shift, "condition")


def _table(
    tables: Tables, name: str, caption: str, columns: str = "", *, folded: bool = False
) -> list[Part]:
    """Without empty columns, or those that `condition` repeats."""
    if name not in tables:
        return []
    frame = tables[name][columns.split()] if columns else tables[name]
    if "role" in frame:
        frame = frame.drop(columns=["model", "prompt", "temperature"], errors="ignore")
    return tabled(caption, frame.dropna(axis="columns", how="all"), name, folded=folded)


def _model_free(tables: Tables) -> list[Part]:
    columns = (
        "condition context role first_position chance agree_same_order agree_other_order "
        "same_position dominated dominated_chance"
    )
    return [
        Text(
            "Agreement is the chance that two separate choices from one menu are the same "
            "alternative. “Same position” is the chance that they are in the same place though the "
            "order differs. “Dominated” is the rate of choosing a lottery that another on the menu "
            "beats for any utility. The role “words” has probabilities in words, and “frozen” has "
            "the assessments of the lowest temperature. Intervals are 90%, over menus."
        ),
        *_table(tables, "consistency", "Without a model", columns),
        *_table(tables, "changes", "Change in dominated choices, paired by menu"),
        *_table(tables, "positions", "Choice rates by position and menu size", folded=True),
    ]


def _inconsistency(tables: Tables) -> list[Part]:
    if "inconsistency" not in tables:
        return [Text("Splitting it needs two orders of a menu, and two replies to one of them.")]
    shown = tables["inconsistency"].head(_MOST_BARS)[::-1]

    def draw(canvas: Canvas) -> None:
        axes, left, y = canvas.add_subplot(), np.zeros(len(shown)), np.arange(len(shown))
        for name in "answer_token", "order", "assessments":
            widths = shown[name].fillna(0).clip(lower=0).to_numpy()
            axes.barh(y, widths, left=left, label=name.replace("_", " "))
            left += widths
        axes.set_yticks(y, list(shown.context + ", " + shown.condition))
        axes.set(xlim=(0, 1), xlabel="chance that two presentations of a menu disagree")
        canvas.legend(loc="outside upper center", ncols=3)

    return [
        Text(
            "First only the answer token is drawn again. Then the order changes too. Then one "
            "presentation has the lowest temperature's assessments, and the other its own. Each "
            "part is what that step adds, and noise can make it slightly negative."
        ),
        Figure(
            "inconsistency", "Where disagreement comes from.", draw, (7, 1.2 + 0.22 * len(shown))
        ),
        *_table(tables, "inconsistency", "The parts", folded=True),
    ]


def _temperature(tables: Tables) -> list[Part]:
    if "temperature_curve" not in tables or tables["temperature_curve"].temperature.nunique() < 2:
        return []
    curve = tables["temperature_curve"]
    measured = curve[curve.reading != NOT_MEASURED]
    if measured.empty:
        return [
            Text("No sensitivity is measured at any temperature, so there is no curve to draw.")
        ]

    caption = (
        "Robust medians and 90% intervals, beside what sampling the answer alone would give. For "
        "probabilities that is 1/T, through the temperature nearest 1. For choices it is the best "
        "c/√(T² + s²), since residuals blur them too. A triangle is a lower bound, and a hollow "
        "point is from greedy choices among probabilities, which it cannot be compared with."
    )
    sentences = list(curve_findings(curve))
    return [
        *([Bullets(sentences)] if sentences else []),
        Figure("temperature", caption, partial(_draw_curves, measured)),
        *_table(tables, "temperature_curve", "The curve", folded=True),
    ]


def _draw_curves(measured: pd.DataFrame, canvas: Canvas) -> None:
    names = list(measured.parameter.unique())
    for axes, name in zip(canvas.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        by_series = measured[measured.parameter == name].groupby("series")
        for number, (series, rows) in enumerate(by_series):
            colour, bound = COLOURS[number % len(COLOURS)], rows.reading == LOWER_BOUND
            point, label = rows[~bound], str(series) or "measured"
            axes.vlines(point.temperature, point.q05, point.q95, color=colour)
            axes.plot(point.temperature, point["median"], "o", color=colour, label=label)
            if rows.responses.nunique() > 1:
                unlike = point[point.responses == "choices"]
                axes.plot(unlike.temperature, unlike["median"], "o", color=colour, mfc="white")
            axes.plot(rows.temperature[bound], rows.q05[bound], "^", color=colour)
            if len(known := rows.dropna(subset="sampling_alone").sort_values("temperature")):
                t = np.linspace(known.temperature.min(), known.temperature.max(), 50)
                # Under either reference, 1 / sensitivity² is linear in T².
                line = np.interp(t**2, known.temperature**2, known.sampling_alone**-2) ** -0.5
                ink = colour if series else GREY
                axes.plot(t, line, "--", color=ink, label="" if number else "sampling alone")
        axes.set(xlabel="temperature", title=symbol(name), ylim=(0, None))
    canvas.axes[0].legend()


def _explanations(tables: Tables) -> list[Part]:
    sentences = explanations(tables)
    return [
        *([Bullets(sentences)] if sentences else []),
        *_table(tables, "formats", "ω with probabilities as numbers, over ω with them in words"),
        *_table(
            tables,
            "beliefs_and_gaps",
            "Entropy of beliefs (nats), and the gap between each menu's best two",
        ),
    ]


def _missing(data: dict[str, Any], tables: Tables) -> list[Part]:
    limits = data["study"]["exclude"]
    return [
        Text(
            f"A presentation with valid mass below {limits['everywhere']:g} is missing, as is a "
            f"reply that names no option. A cell whose mean is below {limits['from_fits']:g} is "
            "not fitted. Nothing missing is ever given a default."
        ),
        *_table(
            tables,
            "consistency",
            "Valid mass",
            "condition context role kind valid_mass missing fitted",
        ),
        *_table(tables, "missing", "What is missing", folded=True),
    ]


def _provenance(data: dict[str, Any], everything: list[Answers], tables: Tables) -> list[Part]:
    study = data["study"]
    counts = [f"{len({frozenset(m) for m in own})} {c}" for c, own in data["shown"].items()]
    facts = [f"There are {listed(counts)} menus, and the seed is {study['seed']}."]
    if "risky" in data["shown"]:
        beats = dominance(np.array(data["lotteries"]))
        menus = {tuple(sorted(each)) for each in data["shown"]["risky"]}
        facts.append(
            f"{sum(not has_dominant(each, beats) for each in menus)} risky menus lack a "
            "dominant lottery."
        )
    if data["variance_kept"]:
        cut = sum(each["finish"] == "length" for each in data["assessments"])
        facts.append(
            f"Assessments are {study['assessments']}; {cut} of {len(data['assessments'])} were cut "
            f"at {study['assessment_tokens']} tokens. {data['dimensions']} components of "
            f"{study['embedding']['name']} keep {data['variance_kept']:.0%} of their variance."
        )
    facts += dict.fromkeys(note for each in everything for note in each.entry["notes"])
    facts.append(versions(data["software"]))
    facts.append("The design and models follow Jeff Helzner's SEU Sensitivity Project.")
    examples = pd.DataFrame(
        {key: each.entry[key] for key in ("model", "prompt", "form", "example")}
        for each in everything
    ).drop_duplicates(["model", "prompt", "form"])
    return [
        *_table(tables, "models", "Models"),
        Bullets(facts),
        Table("A prompt of each kind", examples, folded=True),
        *_table(tables, "assessments", "Assessments", folded=True),
    ]
