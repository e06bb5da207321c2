"""Two runs of the same rows: another model, prompt or setting."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas

from lmchoice.answers.metrics import total_variation
from lmchoice.errors import InputError
from lmchoice.report.parts import Bullets, Caution, Figure, Report, Section, Table, records, tabled
from lmchoice.report.prose import counted, listed
from lmchoice.store.folder import RunFolder
from lmchoice.surveys.pools import EVERYONE
from lmchoice.surveys.results import Results
from lmchoice.surveys.tables import RUN, analyse, weighted_means

KIND = "survey comparison"

_PAIR = ["model_a", "model_b", "decoding_a", "decoding_b"]
_FIGURES = ["valid_mass", "score", "row_tv", "pooled_tv", "flip_rate"]


def compare(first: RunFolder, second: RunFolder) -> dict[str, Any]:
    """Plain data: a line for each row, model and setting that both runs have."""
    a, b = Results(first), Results(second)
    models = _paired([m["name"] for m in a.models], [m["name"] for m in b.models], "model")
    settings = _paired(list(map(str, a.settings)), list(map(str, b.settings)), "decoding setting")
    pairs = pd.DataFrame([(*m, *s) for m in models for s in settings], columns=_PAIR)
    left, right = _rows(a), _rows(b)
    both = pairs.merge(left.add_suffix("_a")).merge(
        right.add_suffix("_b").rename(columns={"key_b": "key_a", "options_b": "options_a"})
    )
    if both.empty:
        raise InputError(
            "the runs share no row with the same options. Rows match by the column `id`, or "
            "without one by the cells that go into the prompt"
        )
    moved = [float(total_variation(p, q)) for p, q in zip(both.p_a, both.p_b, strict=True)]
    both = both.assign(tv=np.where(both.excluded_a | both.excluded_b, np.nan, moved))
    names = "mode", *_FIGURES, "unread_shift", "kind"
    sides = [f"{name}_{run}" for name in names for run in "ab"]
    table = both[[*_PAIR, "row_a", "weight_a", "tv", *sides]]
    matched = both.key_a.nunique()
    return {
        "rows": records(table.rename(columns={"row_a": "row", "weight_a": "weight"})),
        "unmatched": [len(a.rows) - matched, len(b.rows) - matched],
        "left_out": [
            name
            for side, each in enumerate((a, b))
            for name in (*(m["name"] for m in each.models), *map(str, each.settings))
            if name not in {pair[side] for pair in (*models, *settings)}
        ],
        "same_stop": set(a.survey.stop or ()) == set(b.survey.stop or ()),
        "same_extract": a.survey.extract == b.survey.extract,
        "same_aliases": bool((both.aliases_a == both.aliases_b).all()),
        "events": [a.event, b.event],
        "sources": [
            {"run": run, **m["source"]} for run, r in (("a", a), ("b", b)) for m in r.models
        ],
    }


def _paired(first: Sequence[str], second: Sequence[str], what: str) -> list[tuple[str, str]]:
    """By name. Where no name is shared, a run with only one is set against each of the other's."""
    if shared := [(name, name) for name in first if name in second]:
        return shared
    if min(len(first), len(second)) > 1:
        raise InputError(f"the runs share no {what}, and each has several")
    return [(one, other) for one in first for other in second]


def _rows(results: Results) -> pd.DataFrame:
    """A line for each row, model and setting, with its probabilities by sorted option."""
    tables = analyse(results).tables
    own = [row for _ in results.models for row in results.rows for _ in results.settings]
    options = [form.options for form in results.forms]
    orders, names = (
        [np.argsort(each, kind="stable") for each in options],
        [repr(sorted(each)) for each in options],
    )
    ends = np.cumsum([len(options[row.form]) for row in own])
    vectors = np.split(tables["distributions"].probability.to_numpy(float), ends[:-1])
    aliases = [
        repr(sorted(zip(form.options, map(sorted, form.aliases), strict=False)))
        for form in results.forms
    ]
    about = "row", "weight", "excluded", "mode", "unread_shift", "kind"
    rows = tables["rows"].reindex(columns=[*RUN, *about, *_FIGURES])
    pooled = tables["groups"][tables["groups"].group == EVERYONE]
    return rows.assign(
        pooled_tv=rows[RUN].merge(pooled).mean_tv if results.has_targets else np.nan,
        row_tv=tables["rows"].tv if results.has_targets else np.nan,
        key=[row.key for row in own],
        options=[names[row.form] for row in own],
        aliases=[aliases[row.form] for row in own],
        p=pd.Series(
            [p[orders[row.form]] for p, row in zip(vectors, own, strict=True)], dtype=object
        ),
    )


def _overall(rows: pd.DataFrame) -> pd.DataFrame:
    """Valid mass is over all shared rows, and the rest over those that both runs answer."""
    rows = rows.astype({"tv": float}).assign(same_mode=(rows.mode_a == rows.mode_b).astype(float))
    answered = ["same_mode", *(f"{name}_{run}" for name in _FIGURES[1:] for run in "ab")]
    rows[answered] = rows[answered].astype(float).mask(rows.tv.isna(), axis=0)
    table = rows.groupby(_PAIR, sort=False).agg(
        rows=("tv", "size"),
        compared=("tv", "count"),
        median_tv=("tv", "median"),
        max_tv=("tv", "max"),
    )
    means = weighted_means(rows, _PAIR, ["valid_mass_a", "valid_mass_b", *answered])
    return table.join(means).reset_index()


def summarise(contents: dict[str, Any]) -> dict[str, Any]:
    rows = pd.DataFrame(contents["rows"])
    overall = _overall(rows)
    cautions = []
    if any(contents["unmatched"]):
        cautions.append(
            "{:,} rows of run a and {:,} of run b have no match.".format(*contents["unmatched"])
        )
    if contents["left_out"]:
        cautions.append(f"Only one run has {listed(contents['left_out'], most=5)}.")
    cautions += _event_cautions(contents)
    if (shift := rows.filter(like="unread_shift").astype(float).max().max()) > 0:
        cautions.append(
            f"Some replies gave no option. They could move a row's shares by up to "
            f"{100 * shift:.1f} points."
        )
    if (rows[["kind_a", "kind_b"]] != "exact").any(axis=None):
        cautions.append("Some results are sampled, so a part of each difference is noise.")
    return {
        "kind": KIND,
        "findings": list(_findings(overall.head(10))),
        "cautions": cautions,
        "overall": records(overall),
        "sources": contents["sources"],
    }


def _event_cautions(contents: dict[str, Any]) -> Iterator[str]:
    """A comparison of format 1 knows only whether the stop rules were the same."""
    if not (contents["same_stop"] and contents.get("same_extract", True)):
        named = " (a: {}; b: {})".format(*contents["events"]) if "events" in contents else ""
        yield f"The runs count different events{named}, so they count different replies."
    if not contents.get("same_aliases", True):
        yield "The runs give options different aliases, so they count different replies."


def _findings(overall: pd.DataFrame) -> Iterator[str]:
    names = {
        "valid_mass": "valid mass",
        "score": "score",
        "row_tv": "TV of rows from their targets",
        "pooled_tv": "TV of questions from their targets",
        "flip_rate": "flip rate",
    }
    for _, line in overall.iterrows():
        a, b = (f"{line[f'model_{run}']} at {line[f'decoding_{run}']}" for run in "ab")
        moved = "no row is answered in both"
        if line.compared:
            moved = (
                f"over {counted(line.compared, 'row')}, the median TV between them is "
                f"{line.median_tv:.4f} (at most {line.max_tv:.4f}), and {line.same_mode:.1%} have "
                "the same mode"
            )
        changes = [
            f"{title} {line[f'{name}_a']:.3f} to {line[f'{name}_b']:.3f}"
            for name, title in names.items()
            if line[[f"{name}_a", f"{name}_b"]].notna().all()
        ]
        yield f"{a}{f' against {b}' * (a != b)}: {moved}. Means, from a to b: {'; '.join(changes)}."


def build_report(folder: RunFolder) -> Report:
    contents = folder.contents
    rows, summary = pd.DataFrame(contents["rows"]).astype({"tv": float}), summarise(contents)
    tables = {"overall": pd.DataFrame(summary["overall"]), "rows": rows}

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot()
        axes.hist(rows.tv.dropna(), bins=40, range=(0, max(rows.tv.fillna(0).max(), 1e-3)))
        axes.set(xlabel="TV between the runs", ylabel="rows")

    sections = [
        Section("Findings", [*map(Caution, summary["cautions"]), Bullets(summary["findings"])]),
        Section(
            "Agreement",
            [
                Figure("agreement", "How far each row's answer moves.", draw),
                *tabled("Overall", tables["overall"].dropna(axis=1, how="all"), "overall"),
                *tabled(
                    "Largest differences", rows.nlargest(20, "tv").dropna(axis=1, how="all"), "rows"
                ),
            ],
        ),
        Section("Provenance", [Table("Models", pd.DataFrame(contents["sources"]))]),
    ]
    return Report(
        "Two surveys compared", "The same rows in runs a and b", sections, summary, tables
    )
