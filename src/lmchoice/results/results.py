"""`Results`: what `pick_many`, a study's run and a tallied log all give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lmchoice.answers import metrics
from lmchoice.answers.distribution import Distribution
from lmchoice.results.by_option import OptionValues, by_option
from lmchoice.results.evaluation.judged import Group
from lmchoice.results.exclusion import is_excluded
from lmchoice.results.metrics import RUN, mean_metrics
from lmchoice.results.reply_counts import REPLY_COUNTS, reply_counts

_BY_OPTION = [*RUN, "row", "option", "joint", "probability", "lower", "upper", "count", "kind"]
_SHOWN_LINES = 10


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A *line* is one row's answer from one model under one setting. `results[i]` is line i.

    Attributes:
        lines: A line's name in `row`, its `model` and `decoding`, and then its figures.
        found: Each line's distribution.
        keys: For each line, what matches its row to one of other results.
        given: For each line, the user's own columns, if there are any.
        tables: Whatever more the source gives, such as a survey's `questions` and `groups`.
        notes: What to be careful of.
        judged: From a survey: each model and setting's answers, as `evaluate` takes them.
    """

    lines: pd.DataFrame
    found: Sequence[Distribution]
    keys: Sequence[str]
    given: pd.DataFrame | None = None
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    judged: Sequence[Group] = ()

    @classmethod
    def of(
        cls, labels: pd.DataFrame, found: Sequence[Distribution], threshold: ArrayLike = 0.0
    ) -> "Results":
        """From a line of `labels` for each distribution, with `row`, `model` and `decoding`.

        `threshold` is the least valid mass that is not excluded: one for all, or each line's own.
        """
        figures = pd.DataFrame(map(_figures, found), index=labels.index)
        figures = figures.astype(dict.fromkeys(REPLY_COUNTS, "Int64"))
        excluded = is_excluded(figures.valid_mass, threshold, figures["mode"].notna())
        lines = labels.assign(weight=1.0, excluded=excluded).join(figures)
        return cls(lines.reset_index(drop=True), found, labels["row"].tolist())

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The user's columns and index, and then `lines`.

        A column of the user's that has one of our names, and other values, ends in `_given`.
        """
        if self.given is None:
            return self.lines
        lines, given = self.lines.set_axis(self.given.index), self.given
        for name in given.columns.intersection(lines.columns):
            if given[name].tolist() == lines[name].tolist():
                lines = lines.drop(columns=name)
            else:
                given = given.rename(columns={name: f"{name}_given"})
        return pd.concat([given, lines], axis=1)

    @cached_property
    def distributions(self) -> pd.DataFrame:
        """A line for each line of `rows` and option, both in the order given."""
        if "distributions" in self.tables:
            return self.tables["distributions"]
        return by_option(self.lines, list(map(OptionValues.of, self.found)), _BY_OPTION)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Figures over the rows, each with a 95% interval, for each model and setting."""
        return self.tables["metrics"] if "metrics" in self.tables else mean_metrics(self.lines)

    def __len__(self) -> int:
        return len(self.found)

    def __iter__(self) -> Iterator[Distribution]:
        return iter(self.found)

    @overload
    def __getitem__(self, line: int) -> Distribution: ...

    @overload
    def __getitem__(self, line: slice) -> Sequence[Distribution]: ...

    def __getitem__(self, line: int | slice) -> Distribution | Sequence[Distribution]:
        return self.found[line]

    def __repr__(self) -> str:
        kinds, excluded = ", ".join(self.lines.kind.unique()), int(self.lines.excluded.sum())
        return (
            f"<Results: {len(self):,} lines, {kinds}, mean valid mass "
            f"{self.lines.valid_mass.mean():.3g}, {excluded:,} excluded>"
        )

    def _repr_html_(self) -> str:
        from html import escape

        rows = self.rows.dropna(axis=1, how="all").head(_SHOWN_LINES)
        texts = (f"<p>{escape(text)}</p>" for text in (repr(self)[1:-1], *self.notes))
        return "".join([*texts, self.metrics.to_html(index=False), rows.to_html()])


class HasResults:
    """Gives the tables of its `results` as its own."""

    @property
    def results(self) -> Results:
        raise NotImplementedError

    @property
    def rows(self) -> pd.DataFrame:
        """A line for each row, model and setting."""
        return self.results.rows

    @property
    def distributions(self) -> pd.DataFrame:
        """A line for each of those and each option."""
        return self.results.distributions

    @property
    def metrics(self) -> pd.DataFrame:
        """Means over the rows, with 95% intervals."""
        return self.results.metrics


def _figures(d: Distribution) -> dict[str, Any]:
    p = d.probabilities
    distances = {
        name: np.nan if p is None else float(distance(p))
        for name, distance in metrics.DISTANCES.items()
    }
    return {
        "valid_mass": d.valid_mass,
        "mode": d.mode,
        "p_mode": np.nan if p is None else p.max(),
        **distances,
        **dict(zip(REPLY_COUNTS, reply_counts(d), strict=True)),
        "unread_shift": d.sample.unread_shift if d.sample else np.nan,
        "kind": d.kind,
        "reply": d.reply,
    }
