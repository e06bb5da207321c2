"""A survey's report."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers import wording
from lmchoice.report.explorer import Bars, View, explorer
from lmchoice.report.parts import (
    Bullets,
    Caution,
    Part,
    Report,
    Section,
    Table,
    Text,
    records,
    tabled,
)
from lmchoice.report.prose import counted, versions
from lmchoice.store.folder import RunFolder
from lmchoice.surveys import figures, findings, measures, thresholds
from lmchoice.surveys.collect import PROMPTS_KEPT
from lmchoice.surveys.results import Answer, Results
from lmchoice.surveys.tables import Analysis, analyse

_CHARTED_NUMBERS = 200_000  # in each of the page's two charts
_UNFOLDED = 30  # lines of a table
_IN_SUMMARY = 1_000  # lines of a table; its CSV file has them all


def build_report(folder: RunFolder) -> Report:
    results = Results(folder)
    widest = max(len(form.options) for form in results.forms)
    fitting = _CHARTED_NUMBERS // (widest * len(results.settings) * len(results.models))
    analysis = analyse(results, kept=min(fitting, PROMPTS_KEPT))
    tables, lead = analysis.tables, findings.at_lead(results, analysis.tables)
    summary = _summary(results, analysis)
    checks = summary["thresholds"]
    opening: list[Part] = [
        Caution(f"Threshold not met. {text}") for text in summary["breaches"][:5]
    ]
    opening += [*map(Caution, summary["cautions"]), Bullets(summary["findings"])]
    opening += [Table("Thresholds, each with its worst case", pd.DataFrame(checks))] * bool(checks)
    sections: dict[str, Iterable[Part]] = {
        "Findings": opening,
        "Questions": _questions(results, analysis, lead),
        "Groups": [
            *figures.scores(lead["groups"]),
            *_table("Means over each group's rows", tables, "groups"),
        ],
        "Order": _order(tables, lead),
        "Diversity": _diversity(results, tables),
        "Rows": _rows(results, analysis),
        "Provenance": [
            Table("Models", pd.DataFrame(summary["sources"]).dropna(axis=1, how="all")),
            Text(f"Stop rules: {', '.join(map(wording.quote, results.survey.stop))}."),
            Text(versions(summary["software"])),
        ],
    }
    sizes = (
        (len(results.rows), "row"),
        (len(results.models), "model"),
        (len(results.settings), "setting"),
    )
    subtitle = " · ".join([*(counted(*each) for each in sizes), *tables["rows"].kind.unique()])
    listed = [Section(title, found) for title, parts in sections.items() if (found := list(parts))]
    return Report("Survey", subtitle, listed, summary, tables)


def _summary(results: Results, analysis: Analysis) -> dict[str, Any]:
    tables = analysis.tables
    checks = thresholds.check(results, tables)
    return {
        "kind": "survey",
        "passed": all(line["passed"] for line in checks) and not results.contents["failures"],
        "breaches": [thresholds.describe(line) for line in checks if not line["passed"]],
        "thresholds": checks,
        "findings": findings.findings(results, tables),
        "cautions": [*findings.cautions(results, tables), *analysis.notes],
        "failures": results.contents["failures"],
        **{
            name: records(tables[name].head(_IN_SUMMARY))
            for name in ("groups", "questions", "diversity")
            if name in tables
        },
        "sources": analysis.sources,
        "software": results.contents["software"],
    }


def _table(
    caption: str, tables: Mapping[str, pd.DataFrame], name: str, *, folded: bool = False
) -> list[Part]:
    """Without the columns that say nothing, or the same as the subtitle."""
    frame = tables[name].dropna(axis=1, how="all")
    same = [c for c in ("model", "decoding", "kind") if c in frame and frame[c].nunique() == 1]
    return tabled(caption, frame.drop(columns=same), name, folded=folded or len(frame) > _UNFOLDED)


def _questions(
    results: Results, analysis: Analysis, lead: Mapping[str, pd.DataFrame]
) -> Iterator[Part]:
    goal = "the target" if results.has_targets else "uniform"
    yield Text(
        "A question's shares are the weighted mean over its rows, of each row's shares among valid "
        f"answers. TV is the share of answers that would have to change to match {goal}."
    )
    views = [
        View(
            (model, pool.question, pool.group),
            _bars(answer, goal, analysis.kinds[model]),
            [""] * len(results.settings),
            target=answer.target if results.has_targets else None,
        )
        for model, answers in analysis.first_pools.items()
        for pool, answer in zip(results.pools, answers, strict=False)
    ]
    yield from _chart(results, ["model", "question", "group"], views, len(results.pools))
    yield from figures.distance(lead["questions"], goal)
    yield from _table("Every question and group", analysis.tables, "questions")


def _bars(answer: Answer, goal: str, kinds: list[str]) -> list[Bars]:
    measured, bars = pd.DataFrame(measures.measure(answer)), []
    for p, kind, line in zip(answer.probabilities, kinds, measured.to_dict("records"), strict=True):
        parts = [kind, f"valid mass {wording.mass(line['valid_mass'])}"]
        parts += [f"TV from {goal} {line['tv']:.3f}"] if pd.notna(line.get("tv")) else []
        parts += [f"expected score {line['score']:.2f}"] if pd.notna(line.get("score")) else []
        bars.append(Bars(answer.form.options, " · ".join(parts), None if np.isnan(p[0]) else p))
    return bars


def _chart(results: Results, selectors: list[str], views: list[View], total: int) -> Iterator[Part]:
    if views:
        settings = [str(each) for each in results.settings]
        yield explorer(selectors, settings, views, (0, findings.lead_setting(results)))
    if (shown := len(views) // len(results.models)) < total:
        yield Text(
            f"The chart holds the first {shown:,} of {total:,}. The CSV tables hold them all."
        )


def _order(tables: Mapping[str, pd.DataFrame], lead: Mapping[str, pd.DataFrame]) -> Iterator[Part]:
    if "preferences" not in tables:
        return
    yield Text(
        "Every other figure in this report is a mean over orders. The flip rate is the chance that "
        "two different orders have different top answers. A preference is the TV from none, over "
        "prompts in which only the options, only the lines or only the labels move."
    )
    yield from figures.preferences(lead["preferences"], lead["rows"])
    columns = [
        "model",
        "row",
        "question",
        "valid_mass",
        "mode",
        "flip_rate",
        "worst_tv",
        "worst_order",
    ]
    worst = lead["rows"].astype({"worst_tv": float}).nlargest(10, "worst_tv")
    shown = {"rows": worst[[*columns, "content_tv", "position_tv", "label_tv"]]}
    yield from _table(
        f"The rows that order moves most, at {lead['rows'].decoding.iloc[0]}", shown, "rows"
    )


def _diversity(results: Results, tables: Mapping[str, pd.DataFrame]) -> Iterator[Part]:
    if "diversity" in tables:
        yield Text(
            f"Duplicates are those expected among {results.survey.draws:,} valid draws. The best "
            "setting gives the most different valid answers in as many replies, valid or not. "
            "The effective number of options is e to the entropy."
        )
        yield from figures.trade_off(tables["diversity"])
        yield from _table("Every setting", tables, "diversity")


def _rows(results: Results, analysis: Analysis) -> Iterator[Part]:
    views = []
    for model, rows in analysis.first_rows.items():
        for row, found in zip(results.rows, rows, strict=False):
            answer = results.answer(row, found)
            flags = [
                "" if usable else "Too little valid mass to be pooled."
                for usable in results.usable(answer)
            ]
            goal = "the target" if row.target else "uniform"
            bars = [
                replace(each, interval=d.interval, prompt=d.prompt.text)
                for each, d in zip(_bars(answer, goal, analysis.kinds[model]), found, strict=True)
            ]
            views.append(
                View((model, row.name), bars, flags, target=answer.target if row.target else None)
            )
    yield from _chart(results, ["model", "row"], views, len(results.rows))
    yield from _table("Every row", analysis.tables, "rows", folded=True)
