"""`lmchoice.evaluate`: logged answers, or a survey's, against the truth."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from lmchoice.answers.question import as_options
from lmchoice.answers.reader import check_extract
from lmchoice.errors import InputError, keyword
from lmchoice.report.prose import counted, listed
from lmchoice.results.evaluation.assessment import Wanted
from lmchoice.results.evaluation.calibration import Calibration
from lmchoice.results.evaluation.judged import MAX_RATERS, Group
from lmchoice.results.evaluation.thresholds import Thresholds
from lmchoice.results.results import HasResults, Results
from lmchoice.store.folder import check_spares, open_folder
from lmchoice.studies.logs.evaluation import Evaluation, write_folder
from lmchoice.studies.logs.judging import Columns, members_of, read_groups
from lmchoice.studies.logs.labels import Reading
from lmchoice.studies.surveys.reading import read_results
from lmchoice.studies.surveys.schema import TargetBy
from lmchoice.tables import read_table
from lmchoice.tables.table import as_text

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]


def evaluate(
    source: PathLike | pd.DataFrame | Results | HasResults,
    answer: str | None = None,
    truth: Names = (),
    *,
    by: Names = (),
    cluster: Names = (),
    id: str | None = None,
    weight: str | None = None,
    options: Iterable[int | str] | None = None,
    aliases: Mapping[Any, int | str | Iterable[int | str]] | None = None,
    target_by: TargetBy | None = None,
    extract: str | None = None,
    finish_column: str | None = None,
    probabilities: Mapping[Any, str] | None = None,
    confidence: str | None = None,
    swapped: str | None = None,
    systems: Sequence[str] = (),
    lengths: Sequence[str] = (),
    calibrate: bool = False,
    calibration: Calibration | PathLike | None = None,
    max_error: float | None = None,
    width: float | None = None,
    min_accuracy: float | None = None,
    min_kappa: float | None = None,
    min_spearman: float | None = None,
    max_ece: float | None = None,
    hold_interval: bool = False,
    out: PathLike | None = None,
) -> Evaluation:
    """Set answers against the truth. Every figure has a 95% interval.

    Any column of a log may be given as a dotted path into nested data.

    Args:
        source: A log, as a file or a DataFrame. Or a survey's results or run folder, which have
            their own answers and truth, and take only `by`, `cluster` and what follows `lengths`.
        answer: The column of labels, scores or whole replies.
        truth: The column of true labels or scores, or one for each rater. A blank is unlabelled.
        by: Columns whose groups are evaluated apart.
        cluster: Columns whose rows are alike if they share a value, such as an item or a person.
        id: The column that names each row, which may not repeat a name. By default `id` does,
            and rows that share one are a cluster.
        weight: The column that says how much each row counts.
        options: The possible answers; by default, the labels that the truth has.
        aliases: For some options, other names that count as them.
        target_by: How the truth names an option: by its "text", "letter", "index0" or "index1".
        extract: Where a reply holds its answer: a regular expression, or `json:KEY`.
        finish_column: Where each reply's finish reason is, as in `tally`.
        probabilities: For each option, the column with its probability. Of two, one will do.
        confidence: Or the column with the probability that the answer is right.
        swapped: For pairs: the column that is true where the two were shown in reverse.
        systems: For pairs: the two columns that say who wrote each response.
        lengths: For pairs: the two columns with the responses, or with their lengths.
        calibrate: Fit a calibration, and measure it on rows that were held out.
        calibration: Or apply this one, or the one in this file, before anything is measured.
        max_error: Find the rows that can be decided with at most this error rate.
        width: Say how many more labels would make the corrected mean's interval so wide.
        min_accuracy: The least accuracy that passes, with rows that have no verdict as wrong.
        min_kappa: The least kappa that passes.
        min_spearman: The least rank correlation that passes.
        max_ece: The largest calibration error that passes.
        hold_interval: The whole interval must meet those four, not only the estimate.
        out: A folder for a report.
    """
    limits = {"min_accuracy": min_accuracy, "min_kappa": min_kappa}
    limits |= {"min_spearman": min_spearman, "max_ece": max_ece}
    wanted = _wanted(calibrate, calibration, max_error, width, Thresholds.of(limits, hold_interval))
    by_option = {str(option): name for option, name in (probabilities or {}).items()}
    named = _names(truth), _names(by), _names(cluster), id, weight, finish_column, by_option
    columns = Columns(answer, *named, confidence, swapped, _pair(systems), _pair(lengths))
    listed_options = None if options is None else as_options(options)
    reading = Reading(listed_options, aliases, extract, target_by, columns.is_pair)
    if out is not None:
        check_spares(Path(out), [source, calibration])
    if (results := _as_results(source)) is not None:
        if (replace(columns, by=(), cluster=()), reading) != (Columns(), Reading()):
            raise InputError(
                f"a survey has its own answers and truth: of the columns, only {keyword('by')} and "
                f"{keyword('cluster')} go with it"
            )
        name, groups = listed(results.lines.model.unique().tolist(), 3), _groups(results, columns)
        notes = [*dict.fromkeys(results.notes)]
    else:
        log = source if isinstance(source, pd.DataFrame) else Path(source)  # type: ignore[arg-type]
        if options is None and wanted.calibration is not None:
            reading = replace(reading, options=wanted.calibration.classes)
        _check_log(columns, reading, wanted)
        name = as_text(log.name) if isinstance(log, Path) else "the table"
        groups, notes = read_groups(log, columns, reading)
    _check_labels(groups, wanted)
    evaluation = Evaluation.of(name, groups, wanted, notes)
    if out is not None:
        write_folder(evaluation, Path(out))
    return evaluation


def _names(given: object) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError(f"expected a column's name, or a list of names; got {given!r:.60}")
    return tuple(dict.fromkeys(names))


def _pair(given: object) -> tuple[str, ...]:
    if len(names := _names(given)) not in (0, 2):
        raise InputError(f"a pair has two columns, one for each response; got {given!r:.60}")
    return names


def _wanted(
    calibrate: bool,
    calibration: Calibration | PathLike | None,
    max_error: object,
    width: object,
    thresholds: Thresholds,
) -> Wanted:
    if calibrate and calibration is not None:
        raise InputError(f"give either {keyword('calibrate')} or {keyword('calibration')}")
    if not isinstance(calibration, Calibration | None):
        calibration = Calibration.load(calibration)
    amounts: list[float | None] = []
    for name, value, most in ("max_error", max_error, 1), ("width", width, 1e15):
        if not (value is None or (isinstance(value, Real) and 1e-9 <= float(value) < most)):
            raise InputError(
                f"{keyword(name)} must be above 0 and below {most:g}, got {value!r:.40}"
            )
        amounts.append(None if value is None else float(value))
    return Wanted(bool(calibrate), calibration, amounts[0], amounts[1], thresholds)


def _as_results(source: object) -> Results | None:
    """None for a log."""
    if isinstance(source, Results | HasResults):
        return source if isinstance(source, Results) else source.results
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"expected a log, results or a run folder; got {type(source).__name__}")
    if isinstance(source, pd.DataFrame) or not Path(source).is_dir():
        return None
    with open_folder(Path(source)) as folder:
        if folder.manifest.kind != "survey":
            raise InputError(f"{source} holds a {folder.manifest.kind} run, and not a survey")
        return read_results(folder)


def _groups(results: Results, columns: Columns) -> list[Group]:
    if not results.judged:
        raise InputError("only a survey with options has answers to evaluate; or give a log")
    if not (columns.by or columns.cluster):
        return list(results.judged)
    first = results.judged[0]
    is_first = (results.lines[list(first.labels)] == pd.Series(first.labels)).all(axis=1)
    table = read_table(results.rows[is_first.to_numpy()], name="the survey's `rows`")

    def cells(name: str, blanks: bool) -> Any:
        return table.text(f"by_{name}" if table.has(f"by_{name}") else name, blanks=blanks).array

    by = pd.DataFrame({name: cells(name, True) for name in columns.by})
    codes = [pd.factorize(cells(name, False))[0] for name in columns.cluster]
    changes: dict[str, Any] = {"cluster_codes": np.array(codes).T} if codes else {}
    return [
        Group(labels | own, replace(judged, **changes).take(rows))
        for labels, judged in results.judged
        for own, rows in members_of(by, len(judged))
    ]


def _check_log(columns: Columns, reading: Reading, wanted: Wanted) -> None:
    check_extract(reading.extract)
    if not (columns.truth or columns.is_pair or wanted.calibration):
        raise InputError(f"name the column of true labels or scores with {keyword('truth')}")
    if len(columns.truth) > MAX_RATERS:
        raise InputError(f"there are {len(columns.truth)} raters; the limit is {MAX_RATERS}")
    if columns.probabilities and columns.confidence:
        raise InputError(
            f"give either {keyword('probabilities', 'probability')} or {keyword('confidence')}"
        )
    if reading.target_by not in (None, *get_args(TargetBy)):
        raise InputError(f"{keyword('target_by')} must be one of {', '.join(get_args(TargetBy))}")
    if reading.target_by and reading.options is None:
        raise InputError(f"{keyword('target_by')} needs {keyword('options', 'option')}, in order")


def _check_labels(groups: Sequence[Group], wanted: Wanted) -> None:
    """With no labels at all, pairs can still be rated and a calibration applied."""
    counts = [int((judged.labelled & (judged.weights > 0)).sum()) for _, judged in groups]
    needs_none = wanted.calibration is not None or groups[0].judged.wins is not None
    if max(counts) < 2 and not (needs_none and not any(counts)):
        within = " in any group" if len(groups) > 1 else ""
        has = counted(max(counts), "row") if any(counts) else "no row"
        raise InputError(f"too few labelled rows: {has} has a truth{within}, and it takes two")
