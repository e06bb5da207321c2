"""Wordings as a factor. Each model and wording is analysed as a model of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from lmchoice.report.prose import listed

# For each table: what names a line, beside its model and setting; and its figures.
_POOLED = "valid_mass", "accuracy", "error_rate", "score"
_SPREAD = {
    "metrics": (["metric", "option"], ["estimate"]),
    "group_metrics": (["group", "metric", "option"], ["estimate"]),
    "ratings": (["source", "system"], ["win_rate", "rating"]),
    "rows": (["row"], [*_POOLED, "p_mode", "tv", "flip_rate"]),
    "distributions": (["row", "option"], ["probability"]),
    "questions": (["question", "group"], [*_POOLED, "p_mode", "tv", "kl", "wasserstein"]),
    "shares": (["question", "group", "option"], ["probability"]),
    "groups": (["group"], [*_POOLED, "mean_tv", "max_tv", "flip_rate"]),
}
_HEADLINES = "accuracy", "spearman", "question_tv", "tv", "score", "valid_mass"


def arm_label(model: str, wording: str | None) -> str:
    return model if wording is None else f"{model} [wording {wording}]"


def add_spreads(tables: Mapping[str, pd.DataFrame], models: Sequence[Mapping[str, Any]]) -> None:
    """Give tables the column `wording`, and each figure's range over a model's wordings."""
    wordings, bases = ({m["name"]: m[key] for m in models} for key in ("wording", "base"))
    for name, table in tables.items():
        table.insert(list(table).index("model") + 1, "wording", table.model.map(wordings))
        keys, figures = _SPREAD.get(name, ([], []))
        by = [table.decoding, *(table[key] for key in keys if key in table)]
        twin = table.groupby([table.model, *by], dropna=False).cumcount()  # options may be alike
        alike = table.groupby([table.model.map(bases), *by, twin], sort=False, dropna=False)
        for figure in (figure for figure in figures if figure in table):
            spread = alike[figure].transform("max") - alike[figure].transform("min")
            title = "spread" if figure == "estimate" else f"{figure}_spread"
            table.insert(list(table).index(figure) + 1, title, spread)


def sentences(metrics: pd.DataFrame, models: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """`metrics` are those of one setting."""
    bases = metrics.model.map({each["name"]: each["base"] for each in models})
    for model, own in metrics.groupby(bases, sort=False):
        ranges = []
        for name in _HEADLINES:
            if len(lines := own[own.metric == name].sort_values("estimate")) > 1:
                low, high = (
                    f"{line.estimate:.3f} (wording {line.wording})"
                    for line in (lines.iloc[0], lines.iloc[-1])
                )
                ranges.append(f"{name} runs from {low} to {high}")
        if ranges:
            yield f"Over {own.wording.nunique()} wordings for {model}, {listed(ranges[:2])}."
