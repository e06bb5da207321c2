"""Paired differences between two judges of the same rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.errors import InputError
from lmchoice.report.parts import Bullets, Caution, Part, Report, Section, Text, tabled
from lmchoice.report.prose import counted, listed
from lmchoice.results.evaluation.agreement import Statistics, class_statistics
from lmchoice.results.evaluation.assessment import Lines, statistics
from lmchoice.results.evaluation.findings import with_ends
from lmchoice.results.evaluation.judged import NONE, Group, Judged
from lmchoice.results.intervals import Clusters, Interval
from lmchoice.store.folder import RunFolder

KIND = "evaluation comparison"

_HEADLINES = "accuracy", "accuracy_all", "kappa", "brier", "spearman", "mae", "score", "flip_rate"
_MOST_DESCRIBED = 10


def difference_lines(first: Statistics, second: Statistics, clusters: Clusters) -> Lines:
    """For each that both have: `a`, `b`, and b less a with its interval."""
    shared = [name for name in first if name in second and name != "baseline_accuracy"]
    ends = {name: clusters.difference(first[name], second[name]) for name in shared}
    return [
        {"metric": name, "a": first[name].value, "b": second[name].value, **each._asdict()}
        for name, each in ends.items()
        if np.isfinite(each).all()
    ]


def paired_statistics(a: Judged, b: Judged) -> tuple[Statistics, Statistics]:
    """Of the same rows in the same order, over those that both have a label for.

    If either leaves out rows with no verdict, both do, and `accuracy_all` counts them as wrong.
    """
    labelled, answered = a.labelled & b.labelled, a.answered & b.answered
    drops = (a.excludes or b.excludes) and (labelled & ~answered).any()
    weights, sides = a.weights * labelled, []
    for side in a, b:
        own = statistics(replace(side, weights=weights * (answered if drops else 1)))
        own = {name: own[name] for name in own if name not in ("answered", "score")}
        if drops and side.classes:
            every = class_statistics(replace(side, weights=weights, excludes=False))
            own |= {"accuracy_all": every["accuracy"]} if every else {}
        sides.append(own)
    return sides[0], sides[1]


def joint_clusters(a: Judged, b: Judged) -> Clusters:
    """Those of the first, or of the second if the first has none."""
    return a.clusters if a.clusters.ways else b.clusters


def differing_labels(a: Judged, b: Judged) -> int:
    """In how many rows both have a truth, and it is not the same."""
    if a.true_score is not None and b.true_score is not None:
        return int((np.abs(a.true_score - b.true_score) > 1e-9).sum())
    if a.by_place or b.by_place or not (a.classes and b.classes):
        return 0
    ours, theirs = (
        np.array([*map(str.casefold, s.classes)], dtype=object)[s.truth] for s in (a, b)
    )
    return int(((ours != theirs) & (a.truth != NONE) & (b.truth != NONE)).sum())


def paired_by_name(first: Sequence[str], second: Sequence[str], what: str) -> list[tuple[str, str]]:
    """Where no name is shared, a run with only one is set against each of the other's."""
    if shared := [(name, name) for name in first if name in second]:
        return shared
    if min(len(first), len(second)) > 1:
        raise InputError(f"the runs share no {what}, and each has several")
    return [(one, other) for one in first for other in second]


def compare(first: Sequence[Group], second: Sequence[Group]) -> dict[str, Any]:
    """Plain data, for two evaluations. Groups match by name, and rows by id or else by place."""
    ours, theirs = ({g.name: g.judged for g in side} for side in (first, second))
    lines, cautions = Lines(), []
    for name_a, name_b in paired_by_name(list(ours), list(theirs), "group"):
        a, b = ours[name_a], theirs[name_b]
        places = pd.Index(b.keys).get_indexer(pd.Index(a.keys))
        if lone := len(a) + len(b) - 2 * int((places >= 0).sum()):
            cautions.append(f"{counted(lone, 'row')} of {name_a or 'the two'} had no match.")
        a, b = a.take(np.flatnonzero(places >= 0)), b.take(places[places >= 0])
        if differing := differing_labels(a, b):
            raise InputError(
                f"the truth differs in {counted(differing, 'matched row')}, so these are not the "
                "same rows. Rows match by their id, or without one by their place in the group"
            )
        own = difference_lines(*paired_statistics(a, b), joint_clusters(a, b))
        lines += (line | {"group_a": name_a, "group_b": name_b} for line in own)
    if not lines:
        raise InputError("the two share too few labelled rows, which match by id or else by place")
    return {"differences": lines, "cautions": cautions}


def summarise(contents: Mapping[str, Any]) -> dict[str, Any]:
    return {"kind": KIND, "findings": list(sentences(contents["differences"])), **contents}


def sentences(lines: Lines) -> Iterator[str]:
    """One for each pair that was compared, which the keys that end in `_a` and `_b` name."""
    pairs: dict[tuple[str, ...], list[str]] = {}
    for line in (line for line in lines if line["metric"] in _HEADLINES):
        names = (" at ".join(v for k, v in line.items() if k.endswith(end)) for end in ("_a", "_b"))
        ends = Interval(*map(line.__getitem__, Interval._fields))
        pairs.setdefault(tuple(dict.fromkeys(names)), []).append(
            f"{line['metric']} {with_ends(ends)}"
        )
    for pair, changes in list(pairs.items())[:_MOST_DESCRIBED]:
        about = f" ({' against '.join(pair)})" if all(pair) else ""
        yield f"Paired differences, b less a{about}: {listed(changes)}."


def parts(differences: pd.DataFrame) -> list[Part]:
    text = "Each estimate is b less a, on the rows that both have, with a paired 95% interval."
    table = tabled("Differences", differences, "differences")
    return [Text(text), *table] if table else []


def build_report(folder: RunFolder) -> Report:
    summary = summarise(folder.contents)
    table = pd.DataFrame(summary["differences"])
    sections = [
        Section("Findings", [*map(Caution, summary["cautions"]), Bullets(summary["findings"])]),
        Section("Differences", parts(table)),
    ]
    subtitle = "The same rows in a and b"
    return Report("Two evaluations compared", subtitle, sections, summary, {"differences": table})
