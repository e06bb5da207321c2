"""A survey's report."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.reader import MISSES
from lmchoice.report.explorer import Bars, View, explorer
from lmchoice.report.parts import (
    Bullets,
    Caution,
    Part,
    Report,
    Section,
    Table,
    Text,
    constant_columns,
    records,
    tabled,
)
from lmchoice.report.prose import counted, shortened, versions
from lmchoice.results.evaluation import sections as against_truth
from lmchoice.results.evaluation.assessment import checks_of
from lmchoice.store.folder import RunFolder
from lmchoice.studies.surveys import (
    figures,
    findings,
    measures,
    pairwise_report,
    thinking,
    thresholds,
)
from lmchoice.studies.surveys.answer import Answer
from lmchoice.studies.surveys.collect import PROMPTS_KEPT
from lmchoice.studies.surveys.other_replies import said_instead
from lmchoice.studies.surveys.results import SurveyResults
from lmchoice.studies.surveys.tables import FACTORS, Analysis, analyse
from lmchoice.views import wording

_CHARTED_NUMBERS = 200_000  # in each of the page's two charts
_UNFOLDED = 30  # lines of a table
_IN_SUMMARY = 1_000  # lines of a table; its CSV file has them all


def build_report(folder: RunFolder) -> Report:
    results = SurveyResults(folder)
    widest = max(len(form.options) for form in results.forms)
    fitting = _CHARTED_NUMBERS // (widest * len(results.settings) * len(results.models))
    analysis = analyse(results, kept=min(fitting, PROMPTS_KEPT))
    tables, lead = analysis.tables, findings.at_lead(results, analysis.tables)
    summary = _summary(results, analysis)
    checks, setting = summary["thresholds"], lead["rows"].decoding.iloc[0]
    assessed = [each for each in analysis.assessments if each.group.labels["decoding"] == setting]
    opening: list[Part] = [
        Caution(f"Threshold not met. {text}") for text in summary["breaches"][:5]
    ]
    opening += [*map(Caution, summary["cautions"]), Bullets(summary["findings"])]
    opening += [Table("Thresholds, each with its worst case", pd.DataFrame(checks))] * bool(checks)
    sections: dict[str, Iterable[Part]] = {
        "Findings": opening,
        "Metrics": _metrics(tables),
        "Against the truth": [
            *against_truth.confusion_parts(assessed),
            *against_truth.reliability_parts(assessed),
        ],
        "Pairs": pairwise_report.parts(assessed),
        "Questions": _questions(results, analysis, lead),
        "Groups": [
            *figures.scores(findings.mostly_answered(lead["groups"])),
            *_table("Means over each group's rows", tables, "groups"),
        ],
        "Order": _order(tables, lead, results.survey.is_cheap),
        "Other replies": _other_replies(tables),
        "Thinking": thinking.section(tables, setting),
        "Diversity": _diversity(results, tables),
        "Rows": _rows(results, analysis),
        "Provenance": [
            Table("Models", pd.DataFrame(summary["sources"]).dropna(axis=1, how="all")),
            Text(f"What counts as an answer: {results.event}."),
            Text(versions(summary["software"])),
        ],
    }
    wordings = len(results.survey.worded)
    sizes = (
        (len(results.rows), "row"),
        (len({each.get("base", each["name"]) for each in results.models}), "model"),
        *[(wordings, "wording")] * (wordings > 1),
        (len(results.settings), "setting"),
    )
    subtitle = " · ".join([*(counted(*each) for each in sizes), *tables["rows"].kind.unique()])
    listed = [Section(title, found) for title, parts in sections.items() if (found := list(parts))]
    return Report("Survey", subtitle, listed, summary, tables)


def _summary(results: SurveyResults, analysis: Analysis) -> dict[str, Any]:
    tables = analysis.tables
    checks = thresholds.check(results, tables)
    breaches = [thresholds.describe(line) for line in checks if not line["passed"]]
    against, unmet = checks_of(analysis.assessments)
    checks += map(thresholds.in_survey_form, against)
    return {
        "kind": "survey",
        "event": results.event,
        "passed": all(line["passed"] for line in checks) and not results.contents["failures"],
        "breaches": [*breaches, *unmet],
        "thresholds": checks,
        "findings": findings.findings(results, analysis),
        "cautions": [*findings.cautions(results, tables), *analysis.notes],
        "failures": results.contents["failures"],
        **{
            name: records(tables[name].head(_IN_SUMMARY))
            for name in ("metrics", "ratings", "groups", "questions", "unread", "diversity")
            if name in tables
        },
        "sources": list({repr(each): each for each in analysis.sources}.values()),
        "software": results.contents["software"],
    }


def _table(
    caption: str, tables: Mapping[str, pd.DataFrame], name: str, *, folded: bool = False
) -> list[Part]:
    """Without the columns that say nothing, or the same as the subtitle."""
    frame = tables[name].dropna(axis=1, how="all")
    same = constant_columns(frame, ("model", "decoding", "kind", "reply"))
    if "mode" in frame:  # an option may be a whole response
        frame = frame.assign(mode=frame["mode"].map(lambda text: shortened(text, 100), "ignore"))
    return tabled(caption, frame.drop(columns=same), name, folded=folded or len(frame) > _UNFOLDED)


def _metrics(tables: Mapping[str, pd.DataFrame]) -> Iterator[Part]:
    yield from against_truth.metric_parts(tables["metrics"])
    if "group_metrics" in tables:
        yield from _table("Against the truth, by group", tables, "group_metrics", folded=True)


def _questions(
    results: SurveyResults, analysis: Analysis, lead: Mapping[str, pd.DataFrame]
) -> Iterator[Part]:
    goal = "the target" if results.has_targets else "uniform"
    yield Text(
        "A question's shares are the weighted mean over its rows, of each row's shares among valid "
        f"answers. TV is the share of answers that would have to change to match {goal}."
    )
    if "accuracy" in analysis.tables["questions"]:
        yield Text(
            "A row that has a right answer is held to it, so that errors do not cancel. Shares TV "
            "is the distance between the pooled shares alone."
        )
    views = [
        View(
            (model, pool.question, pool.group),
            _bars(answer, results.from_uniform, kinds),
            [""] * len(results.settings),
            target=answer.target,
        )
        for model, answers in analysis.first_pools.items()
        for pool, (answer, kinds) in zip(results.pools, answers, strict=False)
    ]
    yield from _chart(results, ["model", "question", "group"], views, len(results.pools))
    yield from figures.distance(findings.mostly_answered(lead["questions"]), goal)
    yield from _table("Every question and group", analysis.tables, "questions")


def _bars(answer: Answer, from_uniform: bool, kinds: list[str]) -> list[Bars]:
    measured, bars = pd.DataFrame(measures.measure(answer, from_uniform)), []
    goal = "uniform" if from_uniform else "the target"
    for p, kind, line in zip(answer.probabilities, kinds, measured.to_dict("records"), strict=True):
        parts = [kind, f"valid mass {wording.mass(line['valid_mass'])}"]
        parts += [f"TV from {goal} {line['tv']:.3f}"] if pd.notna(line.get("tv")) else []
        parts += [f"expected score {line['score']:.2f}"] if pd.notna(line.get("score")) else []
        if line.get("unread_shift", 0) > 0:
            unread = sum(line[miss] for miss in MISSES)
            parts.append(f"{unread:,.0f} of {line['replies']:,.0f} replies gave no option")
        shares = None if np.isnan(p[0]) else p
        mass = None if pd.isna(line["valid_mass"]) else line["valid_mass"]
        bars.append(Bars(answer.form.options, " · ".join(parts), shares, valid_mass=mass))
    return bars


def _chart(
    results: SurveyResults, selectors: list[str], views: list[View], total: int
) -> Iterator[Part]:
    if views:
        settings = [str(each) for each in results.settings]
        yield explorer(selectors, settings, views, (0, findings.lead_setting(results)))
    if (shown := len(views) // len(results.models)) < total:
        yield Text(
            f"The chart holds the first {shown:,} of {total:,}. The CSV tables hold them all."
        )


def _order(
    tables: Mapping[str, pd.DataFrame], lead: Mapping[str, pd.DataFrame], is_cheap: bool
) -> Iterator[Part]:
    if "preferences" not in tables:
        return
    scope = "Every other figure in this report is a mean over orders, unless it names an order."
    if is_cheap:
        scope = "This is about the few rows that were reordered; the rest are corrected from them."
    yield Text(
        f"{scope} The flip rate is the chance that "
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
    audited = lead["rows"].astype({"worst_tv": float}).dropna(subset="worst_tv")
    worst = audited.nlargest(10, "worst_tv")
    worst = worst.assign(worst_order=worst.worst_order.map(lambda text: shortened(text, 100)))
    shown = {"rows": worst.filter([*columns, *(f"{factor}_tv" for factor in FACTORS)])}
    yield from _table(
        f"The rows that order moves most, at {lead['rows'].decoding.iloc[0]}", shown, "rows"
    )


def _other_replies(tables: Mapping[str, pd.DataFrame]) -> Iterator[Part]:
    low = tables["rows"].dropna(subset="instead").nsmallest(_UNFOLDED, "valid_mass")
    shown = {"rows": low[["model", "decoding", "row", "valid_mass", "instead"]]}
    yield from _table("What was written instead, in the least answered rows", shown, "rows")
    if "unread" in tables:
        yield Text(
            "Shares are among the replies that gave an option. Unread shift is the most that one "
            "could move, if every other reply had given an option too."
        )
        yield from _table("The commonest replies that gave no option", tables, "unread")


def _diversity(results: SurveyResults, tables: Mapping[str, pd.DataFrame]) -> Iterator[Part]:
    if "diversity" in tables:
        yield Text(
            f"Duplicates are those expected among {results.survey.draws:,} valid draws. The best "
            "setting gives the most different valid answers in as many replies, valid or not. "
            "The effective number of options is e to the entropy."
        )
        yield from figures.trade_off(tables["diversity"])
        yield from _table("Every setting", tables, "diversity")


def _rows(results: SurveyResults, analysis: Analysis) -> Iterator[Part]:
    views = []
    for model, rows in analysis.first_rows.items():
        for row, found in zip(results.rows, rows, strict=False):
            answer = results.answer(row, found)
            plain = _bars(answer, results.from_uniform, [d.kind for d in found])
            bars = [
                replace(each, interval=d.interval, prompt=d.prompt.text)
                for each, d in zip(plain, found, strict=True)
            ]
            flags = list(map(_flag, found, answer.usable))
            views.append(View((model, row.name), bars, flags, target=answer.target))
    yield from _chart(results, ["model", "row"], views, len(results.rows))
    yield from _table("Every row", analysis.tables, "rows", folded=True)


def _flag(d: Distribution, usable: bool) -> str:
    if usable:
        return ""
    instead = said_instead(d)
    return "Too little valid mass to be pooled." + (f" Instead: {instead}." if instead else "")
