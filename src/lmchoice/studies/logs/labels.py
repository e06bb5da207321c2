"""A log's answers and truths as classes or scores, whichever their cells are."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, floor
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers.metrics import Floats
from lmchoice.answers.question import Prompt, Question, as_aliases
from lmchoice.answers.reader import Reader
from lmchoice.errors import InputError, keyword
from lmchoice.options_file import as_typed
from lmchoice.report.prose import listed
from lmchoice.results.evaluation.judged import NONE
from lmchoice.results.intervals import Ints
from lmchoice.studies.logs.endings import Endings
from lmchoice.studies.logs.reading import Log, column_at
from lmchoice.studies.surveys.forms import Form, Names
from lmchoice.studies.surveys.lists import own_scores
from lmchoice.studies.surveys.schema import TargetBy
from lmchoice.studies.surveys.targets import TIE, TargetReader
from lmchoice.tables.table import as_text
from lmchoice.views.wording import quote

MAX_CLASSES = 10_000

_LIKE_A_NUMBER = re.compile(r"[+\-−]?[0-9.,][0-9.,' ]*(?:[eE][+-]?[0-9]+)?%?")
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_YES, _NO = ("yes", "true", "1"), ("no", "false", "0")
_MOST_BARE = 20  # different answers, in a column of labels
_WIDEST_SCALE = 1000


@dataclass(frozen=True)
class Reading:
    """How the cells are to be read. `lmchoice.evaluate` explains each."""

    options: tuple[str, ...] | None = None
    aliases: Mapping[Any, Any] | None = None
    extract: str | None = None
    target_by: TargetBy | None = None
    is_pair: bool = False


@dataclass
class Labels:
    """Classes are numbers, or NONE; scores are NaN if blank. A truth is [rows, raters]."""

    answer: Ints
    truth: Ints
    classes: tuple[str, ...] = ()
    score: Floats | None = None
    true_scores: Floats | None = None
    notes: list[str] = field(default_factory=list)


class Cells:
    """Each distinct cell of some columns, so that it is read only once."""

    def __init__(self, log: Log, columns: Sequence[str]) -> None:
        self._log, self._names = log, columns
        texts = [text_at(log, name).to_numpy(object) for name in columns]
        stacked = np.stack(texts, axis=1) if texts else np.full((len(log.replies), 1), "")
        codes, distinct = pd.factorize(stacked.ravel())
        self._codes = codes.reshape(stacked.shape)
        self.distinct: list[str] = list(map(as_typed, distinct.tolist()))
        self.filled = list(filter(None, dict.fromkeys(self.distinct)))

    def mapped(self, read: Callable[[str], Any], blank: Any) -> Any:
        """[rows, columns]. An error in `read` names the first row that has the cell."""
        values = []
        for cell in self.distinct:
            try:
                values.append(read(cell) if cell else blank)
            except ValueError as error:
                raise self.error(cell, str(error)) from None
        return np.array(values)[self._codes]

    def error(self, cell: str, problem: str) -> InputError:
        row, column = np.argwhere(self._codes == self.distinct.index(cell))[0]
        return self._log.table.error(
            self._log.replies.index[row], f"unknown label in {self._names[column]}: {problem}"
        )


def text_at(log: Log, path: str, *, blanks: bool = True) -> "pd.Series[str]":
    """A cell for each reply."""
    cells = column_at(log.table, path).text(path, blanks=True).loc[log.replies.index]
    if not blanks and (empty := cells == "").any():
        raise log.table.error(cells.index[int(empty.argmax())], f"{path} is blank")
    return cells


class LabelReader:
    """`has_answers` is false if the replies are not to be read, as probabilities stand for them."""

    def __init__(self, log: Log, truth: Sequence[str], reading: Reading, has_answers: bool) -> None:
        self._log, self._reading, self._has_answers = log, reading, has_answers
        self._truths = Cells(log, truth)
        groups = log.replies.groupby(["text", "reason"], sort=False)
        self._codes, counts = groups.ngroup().to_numpy(), groups.size()
        pairs: list[tuple[str, str]] = counts.index.tolist()
        self._replies = [(*pair, count) for pair, count in zip(pairs, counts.tolist(), strict=True)]
        self._endings = Endings(self._replies)
        self._unread = Counter[str]()

    def read(self) -> Labels:
        labels = self._scores() if self._is_numeric() else self._classes()
        labels.notes += [*self._endings.notes, *self._check_unread(labels)]
        labels.notes += _never_given(labels) if self._has_answers else []
        return labels

    @cached_property
    def _bare_answers(self) -> list[str]:
        """The answers, if they are a few labels rather than replies."""
        texts = list(filter(None, dict.fromkeys(as_typed(text) for text, _, _ in self._replies)))
        is_bare = len(texts) <= _MOST_BARE and all(len(text.split()) <= 3 for text in texts)
        return texts if is_bare and self._has_answers and self._reading.extract is None else []

    def _is_numeric(self) -> bool:
        options, cells = self._reading.options, self._truths.filled or self._bare_answers
        if self._reading.is_pair or self._reading.target_by is not None:
            return False
        if options is not None:
            return own_scores(options, False) is not None
        return 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)

    def _classes(self) -> Labels:
        given = self._reading.options
        options, aliases = self._found_options() if given is None else (given, {})
        aliases |= {str(k): v for k, v in (self._reading.aliases or {}).items()}
        form = Form(options, None, False, as_aliases(aliases, options))
        names = Names(options, form.aliases)
        reader = TargetReader(self._reading.target_by, None, [form], float)

        def place(cell: str) -> int:
            if given is None:
                return names.place(cell)
            try:
                return reader.read([cell], 0).shares.index(1)
            except InputError as error:  # which speaks of a survey's key
                said = re.sub(r"`target_by: (\w+)`", rf"{keyword('target_by')} \1", str(error))
                raise InputError(said) from None

        truth = self._truths.mapped(place, NONE)
        answers = self._answers(form, lambda cell: (*names.places(cell), None)[0], float)
        return Labels(np.nan_to_num(answers, nan=NONE).astype(np.int64), truth, options)

    def _found_options(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        """The labels in order, whatever their letter case, with any tie last."""
        cells = self._truths.filled
        if len({cell.casefold() for cell in cells}) < 2:
            cells = [*cells, *self._bare_answers]
        elif self._reading.is_pair:  # a judge may call a tie where no label does
            cells = [*cells, *filter(TIE.fullmatch, self._bare_answers)]
        spellings = {cell.casefold(): cell for cell in reversed(cells)}
        if not 0 < len(spellings) <= MAX_CLASSES:
            raise InputError(
                f"the labels have {len(spellings):,} classes, and there may be from 1 to "
                f"{MAX_CLASSES:,}: give {keyword('options', 'option')}"
            )
        said = {cell.casefold() for cell in self._bare_answers}
        for cell in (c for c in self._truths.filled if c.casefold() in _MISSING - said):
            raise self._truths.error(
                cell,
                f"{cell!r} may mean that there is none. Leave the cell blank; or, if it is a "
                f"class, list the classes with {keyword('options', 'option')}",
            )
        if spellings.keys() <= {*_YES, *_NO}:
            sides = [[spellings[w] for w in words if w in spellings] for words in (_YES, _NO)]
            options = tuple((*own, w[0])[0] for own, w in zip(sides, (_YES, _NO), strict=True))
            return options, dict(zip(options, (_YES, _NO), strict=True))
        ties = [spellings.pop(name) for name in sorted(spellings) if TIE.fullmatch(name)]
        options = (*(spellings[name] for name in sorted(spellings)), *ties[:1])
        return options, {ties[0]: ties[1:]} if ties[1:] else {}

    def _scores(self) -> Labels:
        """Whole numbers are classes too."""
        given = own_scores(self._reading.options, False) if self._reading.options else None
        low, high = (min(given), max(given)) if given else (-np.inf, np.inf)

        def true_score(cell: str) -> float:
            try:
                value = self._log.table.number(cell)
            except ValueError as error:
                raise ValueError(f"{cell!r:.40}, {error}") from None
            if not low <= value <= high:
                raise ValueError(f"{cell} is off the scale, from {low:g} to {high:g}")
            return value

        def bare_score(cell: str) -> float | None:
            try:
                value = self._log.table.number(cell)
            except ValueError:
                return None
            return value if low <= value <= high else np.nan

        truths = self._truths.mapped(true_score, np.nan)
        options = self._reading.options or _scale_of(truths)
        words = {"1": _YES, "0": _NO} if sorted(options) == ["0", "1"] else {}
        form = Form(options, None, False, as_aliases(self._reading.aliases or words, options))
        scores = self._answers(form, bare_score, lambda place: float(options[place]))
        values = np.unique(np.r_[given or (), truths.ravel(), scores])
        values, blank = values[~np.isnan(values)], np.full(truths.shape, NONE)
        if (values % 1 != 0).any() and not (given and len(values) == len(given)):
            return Labels(blank[:, 0], blank, (), scores, truths)
        answer, truth = (
            np.where(np.isnan(each), NONE, np.searchsorted(values, each))
            for each in (scores, truths)
        )
        return Labels(answer, truth, tuple(map(as_text, values.tolist())), scores, truths)

    def _answers(
        self, form: Form, bare: Callable[[str], float | None], of_option: Callable[[int], float]
    ) -> Floats:
        """A value for each row, or NaN. A cell that is not `bare` is read as a reply."""
        if not self._has_answers:
            return np.full(len(self._codes), np.nan)
        extract, values = self._reading.extract, []
        reader = Reader(
            Question(Prompt("logged"), form.options, aliases=form.aliases, extract=extract)
        )
        for text, reason, count in self._replies:
            finish = self._endings.finish(reason)
            value = bare(as_typed(text)) if finish == "stop" and extract is None else None
            if value is None:
                place = reader.read(text, finish).answer
                value = of_option(place) if isinstance(place, int) else np.nan
            if value != value:
                self._unread[text] += count
            values.append(value)
        return np.array(values, dtype=float)[self._codes]

    def _check_unread(self, labels: Labels) -> list[str]:
        if not self._unread:
            return []
        count, total = self._unread.total(), len(self._codes)
        commonest = listed([quote(text, 40) for text, _ in self._unread.most_common(3)])
        wanted = "no score"
        if labels.classes:
            wanted = f"none of the labels {listed(list(map(quote, labels.classes)), 6)}"
        problem = f"{count:,} of {total:,} answers give {wanted}, such as {commonest}"
        if count == total or (self._reading.options is None and 2 * count > total):
            raise InputError(
                f"unknown answers: {problem}. "
                f"Name them with {keyword('options', 'option')}, and tie "
                f"them to the truth's labels with {keyword('target_by')} or "
                f"{keyword('aliases', 'alias')}; or say where they are with {keyword('extract')}"
            )
        fate = "count as wrong in accuracy and kappa" if labels.classes else "are left out"
        return [f"{problem}. They {fate}."]


def _never_given(labels: Labels) -> list[str]:
    """It may be a slip of the pen, or the answers may be numbered from another start."""
    unknown = np.setdiff1d(labels.truth, np.r_[labels.answer, NONE])
    if not unknown.size or len(labels.classes) > _MOST_BARE:
        return []
    names = listed([quote(labels.classes[number]) for number in unknown], 5)
    return [f"The judge never gives the label {names}. Check that it is not an unknown label."]


def _scale_of(truths: Floats) -> tuple[str, ...]:
    """The numbers to look for in replies: the integers that the labels span, or else the labels."""
    known = np.unique(truths[~np.isnan(truths)])
    if known.size and known[-1] - known[0] > _WIDEST_SCALE:
        return tuple(map(as_text, known[:MAX_CLASSES].tolist()))
    ends = (floor(known[0]), ceil(known[-1])) if known.size else (0, 1)
    return tuple(map(str, range(ends[0], ends[1] + 1)))
