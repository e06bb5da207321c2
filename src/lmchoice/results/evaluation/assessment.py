"""Everything that is measured of groups of judged rows, as tables and notes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.errors import InputError
from lmchoice.report.prose import counted, listed
from lmchoice.results.evaluation import agreement, reliability
from lmchoice.results.evaluation.agreement import Statistics
from lmchoice.results.evaluation.calibration import Calibration, fit_calibration
from lmchoice.results.evaluation.judged import NONE, TIED, Group, Judged
from lmchoice.results.evaluation.prediction_powered import (
    FEWEST_CORRECTED,
    Correction,
    corrections,
)
from lmchoice.results.evaluation.ranks import FEWEST_RANKED
from lmchoice.results.evaluation.thresholds import Thresholds
from lmchoice.results.evaluation.triage import fewest_labels, triage
from lmchoice.results.intervals import FEWEST_UNITS, Flags, Interval, mean, shares_of
from lmchoice.views.wording import quote

Lines = list[dict[str, Any]]

_FEW_UNITS = 20  # with fewer rows or clusters, the intervals are rough
_CALIBRATED = "accuracy", "brier", "log_loss", "ece"


@dataclass(frozen=True)
class Wanted:
    """What is asked for beyond the metrics. `lmchoice.evaluate` explains each."""

    calibrate: bool = False
    calibration: Calibration | None = None
    max_error: float | None = None
    width: float | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)


@dataclass
class Assessment:
    """Of one group. `by_row` has columns with an entry for each of its rows."""

    group: Group
    metrics: dict[str, Interval] = field(default_factory=dict)
    rates: dict[str, dict[str, Interval]] = field(default_factory=dict)  # metrics, by class
    tables: dict[str, Lines] = field(default_factory=dict)
    by_row: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    checks: Lines = field(default_factory=list)
    calibration: Calibration | None = None

    def add(self, statistics: Statistics) -> None:
        """Those that have rows enough for an interval."""
        ends = map(self.group.judged.clusters.interval, statistics.values())
        self.metrics |= {
            n: e for n, e in zip(statistics, ends, strict=True) if np.isfinite(e).all()
        }

    def metric_lines(self) -> Lines:
        by_option: dict[Any, dict[str, Interval]] = {None: self.metrics, **self.rates}
        return [
            {"metric": name, **ends._asdict(), **({} if option is None else {"option": option})}
            for option, metrics in by_option.items()
            for name, ends in metrics.items()
        ]


def statistics(judged: Judged) -> Statistics:
    """All that two judges of the same rows can be compared in."""
    found = agreement.known(
        {"answered": mean(has_verdict(judged).astype(float), judged.weights, "rate")}
    )
    if judged.classes:
        found |= agreement.class_statistics(judged) | reliability.scoring_rules(judged)
    if judged.flipped is not None:
        found |= agreement.known({"flip_rate": mean(judged.flipped, judged.weights, "rate")})
    if judged.score is not None:
        found |= agreement.known({"score": mean(judged.score, judged.weights)})
    if judged.score is not None and judged.true_score is not None:
        found |= agreement.scale_statistics(judged.score, judged.true_score, judged.weights)
    return found


def assess(group: Group, wanted: Wanted) -> Assessment:
    judged = group.judged
    if wanted.calibration is not None:
        judged = judged.with_probabilities(wanted.calibration.calibrated(judged))
    made = Assessment(Group(group.labels, judged))
    made.add(statistics(judged))
    if ece := reliability.calibration_error(judged):
        made.metrics["ece"] = ece
    made.add(agreement.rater_statistics(judged))
    made.tables["confusion"] = agreement.confusion(judged)
    made.tables["reliability"] = reliability.reliability(judged)
    made.notes += _limits(judged, made.metrics)
    _correct(made, judged, wanted.width)
    made.by_row = _by_row(judged, with_probabilities=wanted.calibration is not None)
    try:
        if wanted.calibrate:
            _calibrate(made, judged)
        if wanted.max_error is not None:
            _triage(made, judged, wanted.max_error)
    except InputError as error:
        raise InputError(f"in {group.name}: {error}" if group.labels else str(error)) from None
    answered = mean(np.where(judged.labelled, has_verdict(judged), np.nan), judged.weights)
    made.checks = list(wanted.thresholds.check(made.metrics, answered.value if answered else 1))
    return made


def has_verdict(judged: Judged) -> Flags:
    return judged.answered if judged.score is None else judged.answered | ~np.isnan(judged.score)


def _limits(judged: Judged, metrics: Mapping[str, Interval]) -> Iterator[str]:
    """Why a metric is missing, or should be read with care."""
    if (shares := shares_of(judged.weights, judged.labelled)) is None:
        yield "No row is labelled, so nothing is measured against the truth."
        return
    units, unit = judged.clusters.units(shares), "cluster" if judged.clusters.ways else "row"
    if units < _FEW_UNITS - 0.5:
        effect = "most intervals cannot be had" if units < FEWEST_UNITS else "intervals are rough"
        yield f"Too few labelled rows: they are worth {counted(round(units), unit)}, so {effect}."
    if len(true := np.unique(judged.truth[judged.counted & (judged.weights > 0)])) == 1:
        yield (
            f"The labels have a single class, {quote(judged.classes[true[0]])}, so there is no "
            "kappa, and always giving that answer would be right every time."
        )
    if judged.true_score is not None and "spearman" not in metrics and units >= FEWEST_UNITS:
        yield (
            f"There is no rank correlation: it takes {FEWEST_RANKED} labelled rows with a score, "
            "and neither the scores nor the labels may all be the same."
        )
    if impossible := int((reliability.true_probabilities(judged) == 0).sum()):
        yield (
            f"There is no log loss: it is infinite, since the truth has a probability of 0 in "
            f"{counted(impossible, 'row')}."
        )
    if judged.rater_classes is not None and (
        split := int(((judged.rater_classes != NONE).any(1) & (judged.truth == NONE)).sum())
    ):
        yield f"The raters have no majority in {counted(split, 'row')}, which accuracy leaves out."


def _correct(made: Assessment, judged: Judged, width: float | None) -> None:
    """Rows whose raters are split are no random sample, so they cannot pass for unlabelled."""
    rated = judged.labelled
    if judged.rater_classes is not None:
        rated = rated | (judged.rater_classes != NONE).any(1)
    has_unrated = bool((judged.weights[~rated] > 0).any())
    found = list(corrections(judged, rated)) if has_unrated else []
    for option, correction in found:
        three = {
            "corrected_mean": correction.corrected,
            "labelled_mean": correction.labelled,
            "model_mean": correction.model,
        }
        ends = {name: judged.clusters.interval(each) for name, each in three.items()}
        if np.isfinite(list(ends.values())).all():
            (made.metrics if option is None else made.rates.setdefault(option, {})).update(ends)
            if width is not None:
                line = _labels_needed(correction, width, judged) | {"option": option}
                made.tables.setdefault("labels_needed", []).append(line)
    if not all(correction.looks_random for _, correction in found):
        made.notes.append(
            "The judge answers the labelled rows unlike the others, so they do not look like a "
            "random sample. If they are not one, the corrected mean is biased."
        )
    if has_unrated and 0 < rated.sum() < FEWEST_CORRECTED:
        made.notes.append(
            f"Too few labelled rows for a corrected mean: it takes {FEWEST_CORRECTED}."
        )
    elif width is not None and not found:
        made.notes.append("There is no corrected mean to narrow: it needs some unlabelled rows.")


def _labels_needed(correction: Correction, width: float, judged: Judged) -> dict[str, Any]:
    has, needed = correction.labelled.rows, correction.labels_needed(width, judged.clusters)
    ends = judged.clusters.interval(correction.corrected)
    more = None if needed is None else max(needed - has, 1)
    now = ends.upper - ends.lower
    return {"width": width, "width_now": now, "labels": has, "more": 0 if now <= width else more}


def _calibrate(made: Assessment, judged: Judged) -> None:
    made.calibration, probabilities = fit_calibration(judged)
    held_out = assess(Group({}, judged.with_probabilities(probabilities)), Wanted())
    made.metrics |= {f"calibrated_{n}": e for n, e in held_out.metrics.items() if n in _CALIBRATED}
    made.tables["calibrated_reliability"] = held_out.tables["reliability"]
    for name, column in zip(judged.classes, probabilities.T, strict=True):
        made.by_row[f"calibrated_{name}"] = column


def _triage(made: Assessment, judged: Judged, max_error: float) -> None:
    threshold, decided = triage(judged, max_error)
    made.by_row["decided"] = decided
    made.add(agreement.known({"decided": mean(decided.astype(float), judged.weights, "rate")}))
    line = {"max_error": max_error, "confidence_above": threshold and max(threshold, 0)}
    made.tables["triage"] = [
        line | {"decided": int(decided.sum()), "to_review": int((~decided).sum())}
    ]
    shares = shares_of(judged.weights, judged.counted & judged.answered)
    if (units := 0 if shares is None else judged.clusters.units(shares)) < (
        fewest := fewest_labels(max_error)
    ) - 1e-6:
        made.notes.append(
            f"Too few labelled rows to guarantee an error rate of {max_error:g}: that takes at "
            f"least {fewest:,} independent ones, and these are worth {units:,.0f}."
        )


def _by_row(judged: Judged, with_probabilities: bool) -> dict[str, Any]:
    columns: dict[str, Any] = {"row": judged.names}
    if judged.classes:
        names = np.empty(len(judged.classes) + 2, dtype=object)
        names[:TIED], names[TIED] = judged.classes, "(tied)"
        columns |= {"answer": names[judged.answer], "truth": names[judged.truth]}
        columns["right"] = judged.right
    numbers = "confidence", "score", "true_score"
    columns |= {name: value for name in numbers if (value := getattr(judged, name)) is not None}
    if with_probabilities and judged.probabilities is not None:
        pairs = zip(judged.classes, judged.probabilities.T, strict=True)
        columns |= {f"calibrated_{name}": column for name, column in pairs}
    return columns


def labelled_frame(parts: Sequence[tuple[Group, Any]]) -> pd.DataFrame:
    """Each group's lines, and then its labels. One named as a column ends in `_given`."""
    if all(isinstance(lines, list) for _, lines in parts):
        frame = pd.DataFrame([line for _, lines in parts for line in lines])
        sizes = [len(lines) for _, lines in parts]
    else:
        frame = pd.concat([pd.DataFrame(columns) for _, columns in parts], ignore_index=True)
        sizes = [len(group.judged) for group, _ in parts]
    labels = pd.DataFrame([group.labels for group, _ in parts], index=range(len(parts)))
    labels = labels.take(np.repeat(labels.index, sizes)).reset_index(drop=True)
    return frame.join(labels.rename(columns={name: f"{name}_given" for name in frame}))


def tables_of(assessments: Sequence[Assessment]) -> dict[str, pd.DataFrame]:
    """`metrics`, and each other table that has a line."""
    parts = defaultdict(list)
    for each in assessments:
        for name, lines in {"metrics": each.metric_lines(), **each.tables}.items():
            if lines:
                parts[name].append((each.group, lines))
    return {name: labelled_frame(own) for name, own in parts.items()}


def notes_of(assessments: Sequence[Assessment]) -> list[str]:
    """Each note once, with the groups that it is about unless that is all of them."""
    about = defaultdict(list)
    for each in assessments:
        for note in each.notes:
            about[note].append(each.group.name)
    return [
        note if len(names) == len(assessments) else f"{listed(list(map(quote, names)), 3)}: {note}"
        for note, names in about.items()
    ]


def checks_of(assessments: Sequence[Assessment]) -> tuple[Lines, list[str]]:
    """A line for each group and threshold, and a sentence for each that is not met."""
    checks = [(each.group, line) for each in assessments for line in each.checks]
    breaches = [
        f"{group.name}: {line['problem']}." if group.labels else f"{line['problem']}."
        for group, line in checks
        if not line["passed"]
    ]
    return [line | {"group": group.labels} for group, line in checks], breaches
