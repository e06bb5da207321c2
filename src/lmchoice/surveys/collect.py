"""A survey as cells, and the index of their records that the run folder keeps."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import asdict, astuple
from functools import lru_cache
from itertools import accumulate
from typing import Any

from lmchoice.answers.orders import design_of
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Sampling
from lmchoice.errors import InputError
from lmchoice.runner.cells import AskCell, Outcome
from lmchoice.runner.runner import Runner
from lmchoice.runner.settings import ModelEntry
from lmchoice.store.folder import software
from lmchoice.surveys.pools import read_targets
from lmchoice.surveys.rows import Rows
from lmchoice.surveys.schema import Survey

MAX_RESULTS = 5_000_000  # prompts, times settings
MAX_PROBABILITIES = 20_000_000
PROMPTS_KEPT = 200  # rows whose prompt, as the model read it, is in the report


def collect(survey: Survey, runner: Runner, models: Sequence[str]) -> dict[str, Any]:
    """Compute what is missing. `models`, if any, replace the study's."""
    if models:
        survey = survey.model_copy(update={"models": tuple(ModelEntry(name=m) for m in models)})
    if not survey.models:
        raise InputError("the survey has no model: set `models`, or give --model")
    rows = Rows(survey)
    targets = read_targets(survey, rows)
    cells = _Cells(survey, rows)
    outcomes, each = runner.run(cells), cells.starts[-1]
    answered = [
        _index(model, outcomes[number * each : (number + 1) * each], cells.starts)
        for number, model in enumerate(survey.models)
    ]
    if not any(answered):
        raise runner.nothing_ran()
    return {
        "study": survey.model_dump(mode="json", exclude={"rows"}),
        "software": software(["torch", "transformers"]),
        "failures": runner.failures,
        "notes": rows.notes,
        "groups": rows.groups,
        "forms": list(rows.forms),
        "rows": list(map(astuple, rows.rows)),
        "targets": targets,
        "models": list(filter(None, answered)),
    }


def _index(model: ModelEntry, outcomes: list[Outcome | None], starts: list[int]) -> dict[str, Any]:
    """Empty unless the model finished: figures pooled over a part of the rows would mislead."""
    done = list(filter(None, outcomes))
    if len(done) < len(outcomes):
        return {}
    return {
        "name": model.label,
        "source": asdict(done[0].source),
        "notes": list(dict.fromkeys(note for each in done for note in each.prompt.notes)),
        "prompts": [done[start].prompt.text for start in starts[:-1][:PROMPTS_KEPT]],
        "replies": done[0].replies,
        "keys": [each.keys for each in done],
    }


class _Cells(Sequence[AskCell]):
    """By model, then row, then showing. Each is made when it is asked for."""

    def __init__(self, survey: Survey, rows: Rows) -> None:
        self._survey, self._rows, self._settings = survey, rows, survey.settings
        self._questions = [form.question(survey) for form in rows.forms]
        showings = [len(design_of(question).showings) for question in self._questions]
        self.starts = [0, *accumulate(showings[row.form] for row in rows.rows)]
        self._shown = lru_cache(1)(self._shown)  # type: ignore[method-assign]

        repeats = len(survey.models) * len(self._settings)
        options = sum(showings[r.form] * len(self._questions[r.form].options) for r in rows.rows)
        for size, limit, what in (
            (repeats * self.starts[-1], MAX_RESULTS, "distributions"),
            (repeats * options, MAX_PROBABILITIES, "probabilities"),
        ):
            if size > limit:
                raise InputError(
                    f"the survey has {size:,} {what}, and the limit is {limit:,}: use fewer rows, "
                    "orders, settings or models in one run"
                )

    def __len__(self) -> int:
        return len(self._survey.models) * self.starts[-1]

    def __getitem__(self, place: int) -> AskCell:  # type: ignore[override]
        model, place = divmod(place, self.starts[-1])
        row, survey = bisect_right(self.starts, place) - 1, self._survey
        return AskCell(
            survey.models[model].ref,
            self._shown(row)[place - self.starts[row]],
            self._settings,
            Sampling(seed=survey.seed, max_tokens=survey.max_tokens),
            survey.samples,
            keeps_prompt=row < PROMPTS_KEPT and place == self.starts[row],
            origin=self._rows.where(row),
        )

    def _shown(self, row: int) -> list[Question]:
        return self._rows.shown(row, self._questions[self._rows.rows[row].form])
