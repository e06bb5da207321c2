"""A survey's metrics: means over its rows, and its agreement with the truth."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lmchoice.results.evaluation.assessment import (
    Assessment,
    Wanted,
    assess,
    labelled_frame,
    notes_of,
    tables_of,
)
from lmchoice.results.evaluation.judged import MAX_GROUPS, Group
from lmchoice.results.intervals import Clusters, Interval, mean
from lmchoice.results.metrics import METRIC_COLUMNS, RUN, row_means
from lmchoice.studies.surveys.pairwise import add_pairwise
from lmchoice.studies.surveys.results import SurveyResults

Tables = Mapping[str, pd.DataFrame]

_OF_POOLS = {"question_tv": "tv", "uniform_tv": "uniform_tv", "baseline_tv": "baseline_tv"}


@dataclass(frozen=True)
class Evaluated:
    assessments: list[Assessment]  # for each model and setting, if there is a truth or a pair
    tables: dict[str, pd.DataFrame]
    notes: list[str]


def evaluated(results: SurveyResults, groups: Sequence[Group], tables: Tables) -> Evaluated:
    """`groups` has each model and setting, or none. `tables` has `rows` and `questions`."""
    survey, assessments, notes = results.survey, [], []
    wanted = Wanted(thresholds=survey.thresholds)
    is_labelled = bool(groups) and bool(groups[0].judged.labelled.any())
    if is_labelled or survey.is_pairwise or wanted.thresholds.limits:
        assessments = [add_pairwise(assess(group, wanted)) for group in groups]
        notes = notes_of(assessments)
    made = tables_of(assessments)
    made["metrics"] = _metrics(results, assessments, tables)
    if is_labelled and results.groups:
        if len(members := list(_members(results))) * len(groups) <= MAX_GROUPS:
            made["group_metrics"] = _by_group(groups, members)
        else:
            notes.append(f"There are no metrics by group: that is for up to {MAX_GROUPS:,} groups.")
    if results.has_truth and not groups:
        notes.append(
            "Rows times the most options that any has are too many for kappa and the like."
        )
    return Evaluated(assessments, made, notes)


def _metrics(results: SurveyResults, made: Sequence[Assessment], tables: Tables) -> pd.DataFrame:
    clusters, rows = Clusters(results.cluster_codes.T), tables["rows"]
    if not results.has_one_scale:  # a mean over different scales means nothing
        rows = rows.drop(columns="score")
    pools = dict(list(tables["questions"].groupby(RUN, sort=False)))
    assessed: dict[object, Assessment] = {tuple(each.group.labels.values()): each for each in made}
    lines = []
    for run, own in rows.groupby(RUN, sort=False):
        means = {name: clusters.interval(each) for name, each in row_means(own).items()}
        means |= _pool_means(pools[run])
        found = [{"metric": name, **ends._asdict()} for name, ends in means.items()]
        if run in assessed:
            found += (line for line in assessed[run].metric_lines() if line["metric"] not in means)
        lines += [line | dict(zip(RUN, run, strict=True)) for line in found]
    frame = pd.DataFrame(lines)
    return frame[[*METRIC_COLUMNS, *RUN, *frame.columns.intersection(["option"])]]


def _pool_means(pools: pd.DataFrame) -> dict[str, Interval]:
    """The mean distance from the targets beside two baselines', with questions as the sample."""
    if "baseline_tv" not in pools:
        return {}
    pools = pools.dropna(subset=list(_OF_POOLS.values()))
    clusters = Clusters(pd.factorize(pools.question)[0][None])
    means = {
        name: mean(pools[column].to_numpy(float), np.ones(len(pools)), "share")
        for name, column in _OF_POOLS.items()
    }
    ends = {name: clusters.interval(each) for name, each in means.items() if each}
    return {name: each for name, each in ends.items() if np.isfinite(each).all()}


def _members(results: SurveyResults) -> Iterator[tuple[str, np.ndarray]]:
    for number, column in enumerate(results.groups):
        values = pd.Series([row.groups[number] for row in results.rows])
        for value, rows in values.groupby(values, sort=False).indices.items():
            yield f"{column}={value}", np.asarray(rows)


def _by_group(groups: Sequence[Group], members: Sequence[tuple[str, np.ndarray]]) -> pd.DataFrame:
    parts = (
        assess(Group(labels | {"group": name}, judged.take(rows)), Wanted())
        for labels, judged in groups
        for name, rows in members
    )
    return labelled_frame([(part.group, part.metric_lines()) for part in parts])
