"""A survey's answers, read back from its folder: for each row, and pooled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.orders import shown_questions
from lmchoice.answers.question import Question
from lmchoice.results.intervals import Ints
from lmchoice.runner.reading import read_averaged
from lmchoice.store.folder import RunFolder
from lmchoice.studies.surveys.answer import Answer, row_answer
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.order_correction import OrderCorrection
from lmchoice.studies.surveys.pooling import Pooling
from lmchoice.studies.surveys.pools import Pool, PoolTarget, pools
from lmchoice.studies.surveys.rows import Row
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.stored import restored, restored_forms
from lmchoice.views import wording


class SurveyResults:
    def __init__(self, folder: RunFolder) -> None:
        self.contents, self._records = folder.contents, folder.records
        self.survey = Survey.model_validate(self.contents["study"])
        self.settings = list(self.survey.settings)
        self.groups: list[str] = self.contents["groups"]
        self.forms = restored_forms(self.contents["forms"], self.survey)
        self.rows = restored(Row, self.contents["rows"])
        self.models: list[dict[str, Any]] = self.contents["models"]
        self._targets = restored(PoolTarget, self.contents["targets"])
        self.has_targets = bool(self._targets) or any(row.target for row in self.rows)
        self.has_truth = any(
            row.has_right_answer or row.true_score is not None or row.votes for row in self.rows
        )
        # The answers that an open search happened to find have no uniform to speak of.
        self.from_uniform = not (self.has_targets or self.has_truth or self.survey.open)
        scales = {form.scores and tuple(sorted(form.scores)) for form in self.forms}
        self.has_one_scale = len(scales - {None}) == 1

    @cached_property
    def cluster_codes(self) -> Ints:
        """[rows, ways]"""
        ways = self.contents.get("clusters", [])
        return np.array(ways, dtype=np.int64).reshape(len(ways), len(self.rows)).T

    @cached_property
    def pools(self) -> list[Pool]:
        return list(pools(self.rows, self.forms, self.groups, self._targets))

    @property
    def event(self) -> str:
        """Which replies count, in words."""
        return wording.event(self.forms[0].question(self.survey))

    def order_correction(self, model: dict[str, Any]) -> OrderCorrection | None:
        if not self.survey.is_cheap:
            return None
        return OrderCorrection(d for _, own in self.distributions(model, True) for d in own)

    def distributions(
        self, model: dict[str, Any], only_reordered: bool = False
    ) -> Iterator[tuple[str, list[Distribution]]]:
        """For each row: a name that rows with the very same prompts share, and its results."""
        keys, form, shown = iter(model["keys"]), None, []
        for index, row in enumerate(self.rows):
            own = list(islice(keys, self.forms[row.form].showings))
            if only_reordered and len(own) == 1:
                continue
            if row.form != form:
                form, question = row.form, self._question(self.forms[row.form])
                shown = shown_questions(question)
            prompt = model["prompts"][index] if index < len(model["prompts"]) else ""
            entries = [model | {"prompt": prompt, "keys": listed} for listed in own]
            yield own[0][0], read_averaged(self._records, entries, question, shown, self.settings)

    def _question(self, form: Form) -> Question:
        """In its given order alone, if it was put only so."""
        question = form.question(self.survey)
        return replace(question, orders=None) if form.showings == 1 else question

    def answer(self, row: Row, results: Sequence[Distribution]) -> Answer:
        return row_answer(row, self.forms[row.form], results, self.survey.exclude)

    def pooled(self, pool: Pool, answers: Sequence[Answer], sources: Sequence[str]) -> Answer:
        """`answers` and `sources` have an entry for each row of the survey."""
        return Pooling(
            pool,
            [self.rows[index] for index in pool.rows],
            [answers[index] for index in pool.rows],
            [sources[index] for index in pool.rows],
        ).answer()
