"""`Evaluation`: what `lmchoice.evaluate` gives, its run folder and its report."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from lmchoice.errors import InputError, StorageError, keyword
from lmchoice.report.parts import Bullets, Caution, Part, Report, Section, Text, tabled
from lmchoice.report.prose import counted
from lmchoice.results.evaluation import findings, sections
from lmchoice.results.evaluation.assessment import (
    Assessment,
    Wanted,
    assess,
    checks_of,
    labelled_frame,
    notes_of,
    tables_of,
)
from lmchoice.results.evaluation.calibration import Calibration
from lmchoice.results.evaluation.judged import Group, Judged
from lmchoice.results.evaluation.thresholds import Thresholds
from lmchoice.store.folder import RunFolder, open_folder
from lmchoice.store.records import key_of
from lmchoice.studies.surveys import pairwise, pairwise_report

KIND = "evaluation"

_MOST_DESCRIBED = 10  # groups
_IN_SUMMARY = "confusion", "reliability", "ratings", "triage", "labels_needed"


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Answers set against the truth. Each table ends with the columns that name its groups.

    Attributes:
        source: The name of the log, or of the models.
        groups: What was evaluated, before any calibration was applied.
        wanted: What was asked for beyond the metrics.
        reading_notes: How the source was read.
        assessments: What was found in each group.
    """

    source: str
    groups: Sequence[Group]
    wanted: Wanted
    reading_notes: Sequence[str]
    assessments: Sequence[Assessment]

    @classmethod
    def of(
        cls, source: str, groups: Sequence[Group], wanted: Wanted, notes: Sequence[str]
    ) -> "Evaluation":
        made = [pairwise.add_pairwise(assess(group, wanted)) for group in groups]
        return cls(source, groups, wanted, notes, made)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """`metrics`, and those of `confusion`, `reliability`, `ratings` and the rest that apply."""
        return tables_of(self.assessments)

    @property
    def metrics(self) -> pd.DataFrame:
        """`metric`, `estimate`, `lower`, `upper` and `n`. Intervals are 95%."""
        return self.tables["metrics"]

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's name, answer and truth as they were read, and any calibrated probabilities."""
        return labelled_frame([(each.group, each.by_row) for each in self.assessments])

    @property
    def review(self) -> pd.DataFrame:
        """The rows to send to a person, the least sure first."""
        if self.wanted.max_error is None:
            raise InputError(f"to choose the rows for review, give {keyword('max_error')}")
        undecided = self.rows[~self.rows.decided]
        return undecided.sort_values("confidence", kind="stable", na_position="first")

    @property
    def calibration(self) -> Calibration:
        """The one that was fitted, to save or to apply."""
        if len(self.assessments) > 1:
            raise InputError(
                f"each of the {len(self.assessments):,} groups has a calibration of its own: "
                "evaluate one alone to save it"
            )
        if (fitted := self.assessments[0].calibration) is None:
            raise InputError(f"no calibration was fitted: give {keyword('calibrate')}")
        return fitted

    @property
    def notes(self) -> list[str]:
        """What to be careful of, and why any metric is missing."""
        return [*self.reading_notes, *notes_of(self.assessments)]

    @property
    def passed(self) -> bool:
        """Every threshold is met in every group."""
        return all(line["passed"] for each in self.assessments for line in each.checks)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `--json` prints, and summary.json holds."""
        (checks, breaches), made = checks_of(self.assessments), self.assessments
        by_name = {"metrics": [(each, each.metric_lines()) for each in made]}
        by_name |= {
            name: [(each, each.tables.get(name, [])) for each in made] for name in _IN_SUMMARY
        }
        by_name["calibrations"] = [(m, [asdict(m.calibration)]) for m in made if m.calibration]
        tables = {
            name: [line | {"group": each.group.labels} for each, lines in own for line in lines]
            for name, own in by_name.items()
        }
        return {
            "kind": KIND,
            "passed": self.passed,
            "breaches": breaches,
            "thresholds": checks,
            "findings": self._findings(),
            "cautions": self.notes,
            **{name: lines for name, lines in tables.items() if lines},
        }

    def _findings(self) -> list[str]:
        sentences = []
        for made in self.assessments[:_MOST_DESCRIBED]:
            own = [*findings.sentences(made), *pairwise_report.sentences(made)]
            if len(self.assessments) > 1 and own:
                own = [f"{made.group.name}: {' '.join(own)}"]
            sentences += own
        if more := self.assessments[_MOST_DESCRIBED:]:
            sentences.append(f"The tables also have {counted(len(more), 'more group')}.")
        return sentences

    def __repr__(self) -> str:
        return "\n".join([self.metrics.to_string(index=False, max_rows=60), *self.notes])

    def _repr_html_(self) -> str:
        texts = (f"<p>{escape(text)}</p>" for text in (*self.notes, *self.summary["findings"]))
        return "".join([*texts, self.metrics.to_html(index=False, max_rows=60)])


def write_folder(evaluation: Evaluation, out: Path) -> None:
    """It keeps the rows as they were read, so that a report or a comparison needs no log."""
    from lmchoice.report.publish import publish

    stored = [group.judged.to_record() for group in evaluation.groups]
    keys = [key_of("judged", record) for record in stored]
    with open_folder(out, create=KIND) as folder:
        folder.records.put(dict(zip(keys, stored, strict=True)))
        folder.manifest.contents = {
            "source": evaluation.source,
            "groups": [[g.labels, key] for g, key in zip(evaluation.groups, keys, strict=True)],
            "wanted": asdict(evaluation.wanted),
            "notes": evaluation.reading_notes,
        }
        publish(report_of(evaluation), folder)


def read_folder(folder: RunFolder) -> Evaluation:
    try:
        contents, wanted = folder.contents, dict(folder.contents["wanted"])
        wanted["thresholds"] = Thresholds(**wanted["thresholds"])
        wanted["calibration"] = wanted["calibration"] and Calibration(**wanted["calibration"])
        groups = [
            Group(own, Judged.from_record(folder.records[k])) for own, k in contents["groups"]
        ]
        parts = contents["source"], groups, Wanted(**wanted), contents["notes"]
    except (KeyError, TypeError, ValueError) as error:
        raise StorageError(f"the run in {folder.path} is damaged: evaluate it again") from error
    return Evaluation.of(*parts)


def build_report(folder: RunFolder) -> Report:
    return report_of(read_folder(folder))


def report_of(evaluation: Evaluation) -> Report:
    summary, made = evaluation.summary, evaluation.assessments
    tables = evaluation.tables | {"rows": evaluation.rows}
    opening: list[Part] = [
        Caution(f"Threshold not met. {text}") for text in summary["breaches"][:5]
    ]
    review: list[Part] = []
    if evaluation.wanted.max_error is not None:
        tables["review"] = evaluation.review
        review = [
            Text("The guarantee holds if the labelled rows are a random sample of such rows."),
            *tabled("The threshold", tables["triage"], "triage"),
            *tabled(
                "Rows for a person, the least sure first", tables["review"], "review", folded=True
            ),
        ]
    parts = {
        "Findings": [*opening, *map(Caution, summary["cautions"]), Bullets(summary["findings"])],
        "Metrics": list(sections.metric_parts(tables["metrics"])),
        "Confusion": list(sections.confusion_parts(made)),
        "Calibration": list(sections.reliability_parts(made)),
        "Pairs": list(pairwise_report.parts(made)),
        "Review": review,
        "Rows": tabled("Every row, as it was read", tables["rows"], "rows", folded=True),
    }
    subtitle = f"{evaluation.source} · {counted(len(tables['rows']), 'row')}"
    listed = [Section(title, own) for title, own in parts.items() if own]
    return Report("Against the truth", subtitle, listed, summary, tables)
