"""Two runs of the same cells, such as float32 against bfloat16."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas

from lmchoice.answers.metrics import total_variation
from lmchoice.errors import InputError
from lmchoice.report.parts import Bullets, Figure, Report, Section, Table, records
from lmchoice.store.folder import RunFolder
from lmchoice.studies.numbers.results import LABELS, NumberResults

_MATCHED = [*LABELS[1:], "decoding"]


def compare(a: RunFolder, b: RunFolder) -> dict[str, Any]:
    """Plain data: a line for each row that both runs have, and neither excludes everywhere."""
    first, second = NumberResults.read(a), NumberResults.read(b)
    if set(first.study.stop) != set(second.study.stop):
        raise InputError("the runs have different stop rules, so they measure different events")
    left, right = (each.rows.drop_duplicates(_MATCHED) for each in (first, second))
    both = left.merge(right, on=_MATCHED, suffixes=("", "_b"))
    asked = [[(d.prompt.text, d.options) for d, *_ in each.found] for each in (first, second)]
    same = [asked[0][a] == asked[1][b] for a, b in zip(both.cell, both.cell_b, strict=True)]
    both = both[np.array(same, dtype=bool)]
    if both.empty:
        raise InputError("the runs share no cell: the same model, prompt, options and setting")
    usable = both[(both.excluded != "everywhere") & (both.excluded_b != "everywhere")]
    ours = map(first.probabilities, usable.cell, usable.setting)
    others = map(second.probabilities, usable.cell_b, usable.setting_b)
    table = usable[[*_MATCHED, "temperature", "mode", "mode_b"]].assign(
        tv=[float(total_variation(a, b)) for a, b in zip(ours, others, strict=True)]
    )
    return {
        "rows": table.rename(columns={"mode": "mode_a"}).to_dict("list"),
        "shared": len(both),
        "valid_in_one": int(
            ((both.excluded == "everywhere") != (both.excluded_b == "everywhere")).sum()
        ),
        "sources": [
            {"run": run, **source, "stack": each.study.stack}
            for run, each in (("a", first), ("b", second))
            for source in each.sources
        ],
    }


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
        "kind": "comparison",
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

    sections = [
        Section("Findings", [Bullets(summary["findings"])]),
        Section(
            "Agreement",
            [
                Figure("agreement", "Distance between the runs, by temperature.", draw),
                Table("By temperature", table, "by_temperature"),
                Table(
                    "Largest differences", rows.sort_values("tv", ascending=False).head(20), "rows"
                ),
            ],
        ),
        Section("Provenance", [Table("Checkpoints", pd.DataFrame(contents["sources"]))]),
    ]
    tables = {"by_temperature": table, "rows": rows}
    return Report("Two runs compared", "The same cells in runs a and b", sections, summary, tables)
