"""The comparison of two number studies, such as float32 against bfloat16, by temperature."""

from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure as Canvas

from lmchoice.errors import InputError
from lmchoice.report.parts import Figure, Part, Report, Table, records
from lmchoice.results.comparison import matched
from lmchoice.results.comparison_report import comparison_report
from lmchoice.results.results import Results
from lmchoice.store.folder import RunFolder
from lmchoice.studies.numbers.results import LABELS, NumberResults

KIND = "comparison"

_MATCHED = [*LABELS[1:], "decoding"]


def compare(a: NumberResults, b: NumberResults) -> dict[str, Any]:
    """Plain data: a line for each row that both runs have, and neither excludes everywhere."""
    if set(a.study.stop) != set(b.study.stop):
        raise InputError("the runs have different stop rules, so they measure different events")
    both = matched(_by_prompt(a), _by_prompt(b)).sort_values(["line_a", "line_b"])
    if both.empty:
        raise InputError("the runs share no cell: the same model, prompt, options and setting")
    # A base that several lines share counts once.
    both = both.join(a.rows[[*_MATCHED, "temperature"]], on="line_a").drop_duplicates(_MATCHED)
    table = both.dropna(subset="tv")[[*_MATCHED, "temperature", "mode_a", "mode_b", "tv"]]
    return {
        "rows": table.to_dict("list"),
        "shared": len(both),
        "valid_in_one": int((both.excluded_a != both.excluded_b).sum()),
        "sources": [
            {"run": run, **source, "stack": side.study.stack}
            for run, side in (("a", a), ("b", b))
            for source in side.sources
        ],
    }


def _by_prompt(run: NumberResults) -> Results:
    """Its rows match only if their prompts do, and the prior's stricter threshold is lifted."""
    lines = run.shared.lines.assign(excluded=run.rows.excluded == "everywhere")
    keys = zip(lines.row, lines.task, (d.prompt.text for d in run.shared), strict=True)
    return replace(run.shared, lines=lines, keys=list(map(repr, keys)))


def by_temperature(rows: pd.DataFrame) -> pd.DataFrame:
    warm = rows[rows.temperature > 0]
    groups = [(f"T={t:g}", each) for t, each in warm.groupby("temperature")]
    groups += [("not greedy", warm), ("greedy", rows[rows.temperature == 0])]
    found = [
        (
            name,
            len(each),
            each.tv.median(),
            each.tv.quantile(0.9),
            (each.mode_a == each.mode_b).mean(),
        )
        for name, each in groups
        if len(each)
    ]
    return pd.DataFrame(found, columns=["setting", "rows", "median_tv", "tv_90", "same_mode"])


def summarise(contents: dict[str, Any]) -> dict[str, Any]:
    rows = pd.DataFrame(contents["rows"])
    table = by_temperature(rows)
    sentences = [
        f"Over {row.rows:,} rows that are {row.setting}, the runs differ by a median TV of "
        f"{row.median_tv:.4f} (90th percentile {row.tv_90:.4f}), and {row.same_mode:.1%} have the "
        "same mode."
        for _, row in table[table.setting.isin(["not greedy", "greedy"])].iterrows()
    ]
    sentences.append(
        f"Of {contents['shared']:,} shared rows, {contents['shared'] - len(rows):,} have too "
        f"little valid mass to compare, {contents['valid_in_one']:,} of them in one run only."
    )
    return {
        "kind": KIND,
        "findings": sentences,
        "by_temperature": records(table),
        "sources": contents["sources"],
    }


def build_report(folder: RunFolder) -> Report:
    contents = folder.contents
    rows, summary = pd.DataFrame(contents["rows"]), summarise(contents)
    table = by_temperature(rows)

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot()
        axes.plot(table.setting, table.median_tv, "o", label="median")
        axes.plot(table.setting, table.tv_90, "^", label="90th percentile")
        axes.set(ylabel="TV between the runs", ylim=(0, None))
        axes.legend()

    agreement: list[Part] = [
        Figure("agreement", "Distance between the runs, by temperature.", draw),
        Table("By temperature", table, "by_temperature"),
        Table("Largest differences", rows.sort_values("tv", ascending=False).head(20), "rows"),
    ]
    return comparison_report(summary, agreement, {"by_temperature": table, "rows": rows})
