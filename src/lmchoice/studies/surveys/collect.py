"""A survey as cells, and the index of their records that the run folder keeps."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import pandas as pd

from lmchoice.answers.events import LINE_STOP
from lmchoice.answers.orders import design_of
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Cost
from lmchoice.errors import InputError, keyword
from lmchoice.runner.cells import AskCell, Outcome, Showing
from lmchoice.runner.models import ModelRef, labelled
from lmchoice.runner.reading import index_entry, read_averaged
from lmchoice.runner.runner import Runner
from lmchoice.store.folder import Manifest, check_spares, software
from lmchoice.studies.surveys.forms import Form
from lmchoice.studies.surveys.pools import PoolTarget, read_targets
from lmchoice.studies.surveys.questionnaire import Transcripts, stages
from lmchoice.studies.surveys.rows import Row, Rows
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.stored import by_field
from lmchoice.studies.surveys.wordings import arm_label
from lmchoice.views.wording import quote

PROMPTS_KEPT = 200  # rows whose prompt, as the model read it, is in the report
_NO_ANSWER = "(none found)"
_FORMAT_1_EXAMPLE_STOP = (*LINE_STOP, ".", ")")  # what the built-in survey had then


class Arm(NamedTuple):
    """One model under one wording."""

    model: ModelRef
    wording: str | None


class SurveyJob:
    """`models`, if there are any, replace the survey's."""

    def __init__(
        self, survey: Survey, runner: Runner, models: Sequence[ModelRef], notes_unused: bool = True
    ) -> None:
        check_spares(runner.folder.path, [*survey.table, survey.options_file, survey.targets])
        self._runner, self._notes = runner, list[str]()
        models = list(labelled(models or [entry.ref for entry in survey.models]).values())
        self._arms = [Arm(model, wording) for model in models for wording in survey.worded]
        if not models:
            raise InputError(
                f"the survey has no model: set `models`, or give {keyword('models', 'model')}"
            )
        self.survey = self._with_its_event(survey, runner.folder.manifest)
        self.rows = Rows(self.survey, len(models))
        self._targets = read_targets(self.survey, self.rows)
        if notes_unused and (unused := self.rows.sheet.unused()):
            self._notes.append(f"These columns are not used: {', '.join(unused)}.")
        self._stages = stages(self.rows.respondents)
        self._transcripts = self._new_transcripts()

    @property
    def given(self) -> pd.DataFrame:
        return self.rows.sheet.as_given()

    def costs(self) -> dict[str, Cost]:
        """Later questions are planned as if every earlier answer were the first option."""
        transcripts, costs = self._new_transcripts(), dict[str, Cost]()
        for stage in self._stages:
            cells = _Cells(self.survey, self.rows, transcripts, stage)
            for label, cost in self._runner.check(cells)[0].items():
                costs[label] = costs.get(label, Cost()) + cost
            for arm, row in cells.asked() if len(self._stages) > 1 else ():
                transcripts[arm].keep(row, cells.shown(arm, row)[0], 0)
        return costs

    def collect(self) -> dict[str, Any]:
        if len(self._stages) > 1:  # so that no later question is refused after the first are paid
            self._runner.admit(self.costs())
        outcomes = {arm: [list[Outcome]() for _ in self.rows.rows] for arm in self._arms}
        for stage in self._stages:
            self._run_stage(stage, outcomes)
        # Figures pooled over a part of the rows would mislead, so a model is kept only whole.
        finished = [arm for arm in self._arms if all(outcomes[arm])]
        if not finished:
            raise self._runner.nothing_ran()
        forms, rows = self.rows.forms, self.rows.rows
        if self.survey.open:
            forms, rows = self._with_answers([outcomes[arm] for arm in finished])
        return {
            "study": self.survey.as_stored(),
            "software": software(["torch", "transformers"]),
            "failures": self._runner.failures,
            "notes": [*self._notes, *self.rows.notes],
            "groups": self.rows.groups,
            "clusters": self.rows.clusters,
            "forms": by_field(Form, forms),
            "rows": by_field(Row, rows),
            "targets": by_field(PoolTarget, self._targets),
            "models": [self._index(arm, outcomes[arm]) for arm in finished],
        }

    def _run_stage(self, stage: list[int], outcomes: dict[Arm, list[list[Outcome]]]) -> None:
        going = {
            a: t for a, t in self._transcripts.items() if a.model.label not in self._runner.failures
        }
        cells = _Cells(self.survey, self.rows, going, stage)
        arrived = iter(self._runner.run(cells))
        for arm, row in cells.asked():
            form = self.rows.forms[self.rows.rows[row].form]
            own = [next(arrived) for _ in range(form.showings)]
            if not all(own):
                continue
            outcomes[arm][row] = done = list(filter(None, own))
            if self.survey.respondent:
                shown, records = cells.shown(arm, row), self._runner.folder.records
                entries, question = map(index_entry, done), form.question(self.survey)
                [result] = read_averaged(records, entries, question, shown, self.survey.settings)
                going[arm].draw(row, self.rows.rows[row].key, shown[0], result)

    def _with_answers(self, outcomes: list[list[list[Outcome]]]) -> tuple[list[Form], list[Row]]:
        """An open row is a question of its own. Its options are what any model was found to say."""
        forms, rows, records = [], [], self._runner.folder.records
        for number, (row, *by_arm) in enumerate(zip(self.rows.rows, *outcomes, strict=True)):
            found = (answer for [own] in by_arm for answer in records[own.keys[0]]["answers"])
            options = tuple(dict.fromkeys(found)) or (_NO_ANSWER,)
            forms.append(replace(self.rows.forms[row.form], options=options))
            rows.append(replace(row, form=number, question=f"row {row.name}"))
        return forms, rows

    def _new_transcripts(self) -> dict[Arm, Transcripts]:
        respondents = self.rows.respondents
        return {arm: Transcripts(respondents, self.survey.seed) for arm in self._arms}

    def _with_its_event(self, survey: Survey, manifest: Manifest) -> Survey:
        """A folder of format 1 keeps the stop rules that were then the default."""
        if manifest.begun_in > 1 or "stop" in survey.model_fields_set:
            return survey
        last = tuple(manifest.contents["study"]["stop"] or ()) if manifest.contents else ()
        stop = last if last == _FORMAT_1_EXAMPLE_STOP else LINE_STOP
        self._notes.append(
            "This folder was begun before the natural event was the default, so it keeps the stop "
            f"rules {', '.join(map(quote, stop))}. For the natural event, set `stop: null` or use "
            "a new folder."
        )
        return survey.model_copy(update={"stop": stop})

    def _index(self, arm: Arm, by_row: list[list[Outcome]]) -> dict[str, Any]:
        done = [outcome for own in by_row for outcome in own]
        return {
            "name": arm_label(arm.model.label, arm.wording),
            **({"base": arm.model.label, "wording": arm.wording} if arm.wording else {}),
            "source": asdict(done[0].source),
            "notes": list(dict.fromkeys(note for each in done for note in each.prompt.notes)),
            "prompts": [own[0].prompt.text for own in by_row[:PROMPTS_KEPT]],
            "replies": max(each.replies for each in done),
            "keys": [each.keys for each in done],
            **({"drawn": self._transcripts[arm].drawn} if self.survey.respondent else {}),
        }


class _Cells(Sequence[AskCell]):
    """Some rows, by arm, then row, then showing. Each cell is made when it is asked for."""

    def __init__(
        self, survey: Survey, rows: Rows, arms: dict[Arm, Transcripts], chosen: list[int]
    ) -> None:
        self._survey, self._rows, self._chosen = survey, rows, chosen
        self._arms, self._transcripts, self._settings = list(arms), arms, survey.settings
        self._questions = [form.question(survey) for form in rows.forms]
        self._starts = [0, *accumulate(rows.forms[rows.rows[row].form].showings for row in chosen)]
        self.shown = lru_cache(1)(self.shown)  # type: ignore[method-assign]
        self._sampling, self._search = survey.sampling, survey.search
        self._orders = [design_of(question).orders for question in self._questions]

    def asked(self) -> Iterable[tuple[Arm, int]]:
        return ((arm, row) for arm in self._arms for row in self._chosen)

    def shown(self, arm: Arm, row: int) -> list[Question]:
        own = self._rows.shown(row, self._questions[self._rows.rows[row].form], arm.wording)
        return [self._transcripts[arm].continued(row, question) for question in own]

    def __len__(self) -> int:
        return len(self._arms) * self._starts[-1]

    def __getitem__(self, place: int) -> AskCell:  # type: ignore[override]
        number, place = divmod(place, self._starts[-1])
        nth = bisect_right(self._starts, place) - 1
        arm, row, showing = self._arms[number], self._chosen[nth], place - self._starts[nth]
        return AskCell(
            arm.model,
            self.shown(arm, row)[showing],
            self._settings,
            self._sampling,
            self._survey.samples,
            keeps_prompt=row < PROMPTS_KEPT and not showing,
            search=self._search,
            origin=self._rows.where(row),
            showing=Showing(showing, self._orders[self._rows.rows[row].form]),
            in_sweep=len(self._settings) > 1,
        )
