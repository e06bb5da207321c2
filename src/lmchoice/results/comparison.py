"""Two runs of the same rows: another model, prompt or setting."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers.metrics import normalised, total_variation
from lmchoice.answers.question import Aliases
from lmchoice.errors import InputError
from lmchoice.report.parts import records
from lmchoice.report.prose import counted, listed
from lmchoice.results.evaluation import differences
from lmchoice.results.evaluation.judged import Judged
from lmchoice.results.intervals import Clusters, independent
from lmchoice.results.metrics import RUN, row_means, weighted_means
from lmchoice.results.results import Results
from lmchoice.views import wording

KIND = "survey comparison"

_PAIR = ["model_a", "model_b", "decoding_a", "decoding_b"]
_FIGURES = ["valid_mass", "score", "row_tv", "pooled_tv", "flip_rate"]


def compare(a: Results, b: Results) -> dict[str, Any]:
    """Plain data: a line for each row, model and setting that both have."""
    names = [[side.lines[column].unique().tolist() for side in (a, b)] for column in RUN]
    models = differences.paired_by_name(names[0][0], names[0][1], "model")
    settings = differences.paired_by_name(names[1][0], names[1][1], "decoding setting")
    pairs = pd.DataFrame([(*m, *s) for m in models for s in settings], columns=_PAIR)
    if any(side.found[0].source.backend == "log" for side in (a, b)):
        # A log holds no prompts, so its groups go by their names, or else stand alone.
        alone = a.lines.row.nunique() == b.lines.row.nunique() == 1
        a, b = (
            replace(side, keys=[""] * len(side) if alone else side.lines.row.tolist())
            for side in (a, b)
        )
    both = matched(a, b, pairs)
    if both.empty:
        raise InputError(
            "the runs share no row with the same options. Rows match by the column `id`, or "
            "without one by the cells that go into the prompt; a log's groups match by their names"
        )
    sides = [
        f"{name}_{run}" for name in ("mode", *_FIGURES, "unread_shift", "kind") for run in "ab"
    ]
    table = both[[*_PAIR, "row_a", "weight_a", "tv", *sides]]
    first, second = (side.found[0].question for side in (a, b))
    return {
        "rows": records(table.rename(columns={"row_a": "row", "weight_a": "weight"})),
        **_differences(a, b, both),
        "unmatched": [len(set(side.keys)) - both.key.nunique() for side in (a, b)],
        "left_out": [
            name
            for side in (0, 1)
            for name in (*names[0][side], *names[1][side])
            if name not in {pair[side] for pair in (*models, *settings)}
        ],
        "same_stop": set(first.stop or ()) == set(second.stop or ()),
        "same_extract": first.extract == second.extract,
        "same_aliases": bool((both.aliases_a == both.aliases_b).all()),
        "events": [wording.event(first), wording.event(second)],
        "sources": [
            {"run": run, **asdict(source)}
            for run, side in (("a", a), ("b", b))
            for source in dict.fromkeys(d.source for d in side)
        ],
    }


def matched(a: Results, b: Results, pairs: pd.DataFrame | None = None) -> pd.DataFrame:
    """A line for each two lines with the same `key` and options. Columns end in `_a` or `_b`.

    `pairs` has the models and settings to set against each other; by default, those of one name.
    `line` is a line's number in its results. `tv` is the total variation distance between the
    two, and NaN if either is excluded.
    """
    if pairs is None:
        runs = a.lines[RUN].drop_duplicates()
        pairs = runs.add_suffix("_a").join(runs.add_suffix("_b"))
    left, right = (
        _rows(side).set_index(["key", "options"]).add_suffix(suffix).reset_index()
        for side, suffix in ((a, "_a"), (b, "_b"))
    )
    both = pairs.merge(left).merge(right)
    moved = [float(total_variation(p, q)) for p, q in zip(both.p_a, both.p_b, strict=True)]
    return both.assign(tv=np.where(both.excluded_a | both.excluded_b, np.nan, moved))


def _differences(a: Results, b: Results, both: pd.DataFrame) -> dict[str, Any]:
    """Of each metric, for each two models and settings. A row that either excludes, both do."""
    lines, labels_differ = [], False
    for pair, own in both.groupby(_PAIR, sort=False):
        numbers = own.line_a.to_numpy(), own.line_b.to_numpy()
        alike = {"excluded": own.tv.isna().to_numpy(), "weight": own.weight_a.to_numpy()}
        first, second = (
            row_means(side.lines.iloc[chosen].assign(**alike))
            for side, chosen in zip((a, b), numbers, strict=True)
        )
        first.pop("answered", None)
        if own.options.nunique() > 1 and not (a.judged and a.judged[0].judged.score is not None):
            first.pop("score", None)  # a mean over different scales means nothing
        ours, theirs = map(_judged_rows, (a, b), numbers)
        either = ours or theirs
        clusters = either.clusters if either else Clusters(independent(len(own)))
        if ours and theirs:
            against = differences.paired_statistics(ours, theirs)
            first, second = first | against[0], second | against[1]
            clusters = differences.joint_clusters(ours, theirs)
            labels_differ |= differences.differing_labels(ours, theirs) > 0
        names = dict(zip(_PAIR, pair, strict=True))
        lines += [line | names for line in differences.difference_lines(first, second, clusters)]
    return {"differences": lines, "labels_differ": labels_differ}


def _judged_rows(results: Results, lines: np.ndarray) -> Judged | None:
    """Those lines, which are all of one model and setting."""
    run = results.lines[RUN].iloc[lines[0]].to_dict()
    for labels, judged in results.judged:
        if labels == run:
            return judged.take(results.lines.groupby(RUN).cumcount().to_numpy()[lines])
    return None


def _rows(results: Results) -> pd.DataFrame:
    """Its lines, each with its probabilities by sorted option."""

    @cache
    def described(options: tuple[str, ...], aliases: Aliases) -> tuple[Any, str, str]:
        names = sorted(zip(options, map(sorted, aliases), strict=False))
        return np.argsort(options, kind="stable"), repr(sorted(options)), repr(names)

    forms = [described(d.options, d.question.aliases) for d in results]
    vectors = [normalised(d.joint)[order] for d, (order, _, _) in zip(results, forms, strict=True)]
    about = "row", "weight", "excluded", "mode", "unread_shift", "kind"
    rows = results.lines.reindex(columns=[*RUN, *about, *_FIGURES])
    if "uniform_tv" in results.lines:  # its TV is from targets
        groups = results.tables["groups"]
        whole = rows[RUN].merge(groups.drop_duplicates(RUN))  # each run's first group is everyone
        rows = rows.assign(row_tv=results.lines.tv, pooled_tv=whole.mean_tv)
    return rows.assign(
        line=np.arange(len(results)),
        key=results.keys,
        options=[options for _, options, _ in forms],
        aliases=[aliases for _, _, aliases in forms],
        p=pd.Series(vectors, dtype=object),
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
    if contents.get("labels_differ"):
        cautions.append("The runs' truths differ in some rows, and each is held to its own.")
    paired = contents.get("differences", [])
    if (shift := rows.filter(like="unread_shift").astype(float).max().max()) > 0:
        cautions.append(
            f"Some replies gave no option. They could move a row's shares by up to "
            f"{100 * shift:.1f} points."
        )
    if (rows[["kind_a", "kind_b"]] != "exact").any(axis=None):
        cautions.append("Some results are sampled, so a part of each difference is noise.")
    return {
        "kind": KIND,
        "findings": [*_findings(overall.head(10)), *differences.sentences(paired)],
        "cautions": cautions,
        "overall": records(overall),
        "differences": paired,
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
