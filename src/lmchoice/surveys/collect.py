"""A survey as cells, and the index of their records that the run folder keeps."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from itertools import accumulate
from typing import Any

from lmchoice.answers.events import LINE_STOP
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Sampling
from lmchoice.answers.wording import quote
from lmchoice.errors import InputError
from lmchoice.runner.cells import AskCell, Outcome
from lmchoice.runner.runner import Runner
from lmchoice.runner.settings import ModelEntry
from lmchoice.store.folder import Manifest, check_spares, software
from lmchoice.surveys.forms import Form
from lmchoice.surveys.pools import PoolTarget, read_targets
from lmchoice.surveys.rows import Row, Rows
from lmchoice.surveys.schema import Survey
from lmchoice.surveys.stored import by_field

PROMPTS_KEPT = 200  # rows whose prompt, as the model read it, is in the report
_FORMAT_1_EXAMPLE_STOP = (*LINE_STOP, ".", ")")  # what the built-in survey had then


def collect(survey: Survey, runner: Runner, models: Sequence[str]) -> dict[str, Any]:
    """Compute what is missing. `models`, if any, replace the study's."""
    check_spares(runner.folder.path, [*survey.table, survey.options_file, survey.targets])
    if models:
        survey = survey.model_copy(update={"models": tuple(ModelEntry(name=m) for m in models)})
    if not survey.models:
        raise InputError("the survey has no model: set `models`, or give --model")
    notes = []
    if runner.folder.manifest.begun_in == 1 and "stop" not in survey.model_fields_set:
        stop = _format_1_stop(runner.folder.manifest)
        survey = survey.model_copy(update={"stop": stop})
        notes.append(
            "This folder was begun before the natural event was the default, so it keeps the stop "
            f"rules {', '.join(map(quote, stop))}. For the natural event, set `stop: null` or use "
            "a new folder."
        )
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
        "notes": [*notes, *rows.notes],
        "groups": rows.groups,
        "forms": by_field(Form, rows.forms),
        "rows": by_field(Row, rows.rows),
        "targets": by_field(PoolTarget, targets),
        "models": list(filter(None, answered)),
    }


def _format_1_stop(manifest: Manifest) -> tuple[str, ...]:
    last = tuple(manifest.contents["study"]["stop"] or ()) if manifest.contents else ()
    return last if last == _FORMAT_1_EXAMPLE_STOP else LINE_STOP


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
        self.starts = [0, *accumulate(rows.forms[row.form].showings for row in rows.rows)]
        self._shown = lru_cache(1)(self._shown)  # type: ignore[method-assign]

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
