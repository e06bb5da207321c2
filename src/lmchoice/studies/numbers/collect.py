"""A number study as cells, and the index of their records that the run folder keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

from lmchoice.answers.replies import Cost, Sampling
from lmchoice.answers.validation import count_answers
from lmchoice.backends.access import service_of
from lmchoice.errors import InputError, LmchoiceError
from lmchoice.runner.cells import AskCell, Cell, CheckCell, Outcome
from lmchoice.runner.models import ModelRef, labelled
from lmchoice.runner.reading import index_entry
from lmchoice.runner.runner import Runner
from lmchoice.store.folder import software
from lmchoice.studies.numbers.lines import labels, pair_up
from lmchoice.studies.numbers.schema import INTEGERS, Choice, NumberStudy, Wording

Labelled = tuple[dict[str, Any], AskCell]


class NumberJob:
    """`models`, if there are any, replace the study's."""

    given = None

    def __init__(self, study: NumberStudy, runner: Runner, models: Sequence[ModelRef]) -> None:
        if any(model.loaded for model in models):
            raise InputError(
                "the number study pairs its models by name: give names, not loaded ones"
            )
        if models:
            lines = pair_up([model.name for model in models], partial(_inspect, runner))
            for line in lines:
                runner.progress.say(f"base: {line.base or 'none'}; tuned: {line.tuned or 'none'}")
            study = study.model_copy(update={"models": tuple(lines)})
        self._study, self._runner, self._asked = study, runner, list(_cells(study))
        if not self._asked:
            raise InputError(f"no model suits the conditions {', '.join(study.conditions)}")
        self._checks = _validation_cells(study, self._asked)
        self._cells: list[Cell] = [*(cell for _, cell in self._asked), *self._checks.values()]

    def costs(self) -> dict[str, Cost]:
        return self._runner.check(self._cells)[0]

    def collect(self) -> dict[str, Any]:
        study, runner = self._study, self._runner
        outcomes = runner.run(self._cells)
        entries = {
            place: label | index_entry(outcome)
            for place, ((label, _), outcome) in enumerate(zip(self._asked, outcomes, strict=False))
            if outcome is not None
        }
        numbers = {place: number for number, place in enumerate(entries)}
        checked = zip(self._checks.items(), outcomes[len(self._asked) :], strict=True)
        return {
            "study": study.model_dump(mode="json"),
            "software": software(["torch", "transformers"]),
            "failures": runner.failures,
            "decodings": [asdict(decoding) for decoding in study.settings],
            "cells": list(entries.values()),
            "validation": [
                {"cell": numbers[place], **_tally(cell, outcome, runner)}
                for (place, cell), outcome in checked
                if outcome is not None and place in entries
            ],
        }


def _inspect(runner: Runner, name: str) -> tuple[bool, object] | None:
    if service_of(name):
        return None
    try:
        model: Any = runner.open(ModelRef(name))
    except LmchoiceError:  # the run meets this again, and reports it
        return None
    config = model.checkpoint.config.get_text_config()
    sizes = (getattr(config, each, None) for each in ("hidden_size", "num_hidden_layers"))
    return bool(model.tokenizer.chat_template), (config.model_type, *sizes)


def _cells(study: NumberStudy) -> Iterator[Labelled]:
    asked: list[tuple[Wording | Choice, int]] = [
        *((wording, n) for wording in study.wordings for n in sorted(study.ranges)),
        *((each, n) for each in study.translations for n in sorted(study.translation_ranges)),
        *((choice, len(choice.options)) for choice in study.choices),
    ]
    question, settings = cache(study.question), study.settings
    sampling = Sampling(seed=study.seed, max_tokens=study.max_tokens)
    checkpoints = (line.checkpoint(each) for line in study.models for each in study.conditions)
    models = labelled(filter(None, checkpoints))
    for line, name in zip(study.models, labels(study.models), strict=True):
        for condition in study.conditions:
            if (checkpoint := line.checkpoint(condition)) is None:
                continue
            model = models[checkpoint]
            for texts, n in asked:
                label = {
                    "line": name,
                    "model": model.label,
                    "condition": condition,
                    "task": texts.name if isinstance(texts, Choice) else INTEGERS,
                    "wording": texts.name,
                    "n": n,
                }
                yield (
                    label,
                    AskCell(
                        model, question(texts, condition, n), settings, sampling, study.samples
                    ),
                )


def _validation_cells(study: NumberStudy, cells: list[Labelled]) -> dict[int, CheckCell]:
    """One for each checkpoint, by the place of the exact cell that it is to confirm."""
    plan = study.validation
    n = min(sorted(study.ranges), key=lambda each: abs(each - plan.range))
    chosen: dict[ModelRef, int] = {}
    for condition in ("prefill", "base", "chat") if plan.samples else ():
        for place, (label, cell) in enumerate(cells):
            if (label["condition"], label["wording"], label["n"]) == (
                condition,
                study.wordings[0].name,
                n,
            ):
                chosen.setdefault(cell.model, place)
    decoding = plan.decoding.under(study.stack)
    return {
        place: CheckCell(model, cells[place][1].question, decoding, plan.samples, study.seed)
        for model, place in sorted(chosen.items(), key=lambda item: item[1])
    }


def _tally(cell: CheckCell, outcome: Outcome, runner: Runner) -> dict[str, Any]:
    """Counted here because it takes the tokenizer, which a rebuilt report does not have."""
    assert outcome.plan is not None
    records = runner.folder.records.get_many(outcome.keys)
    replies = [reply["tokens"] for record in records for reply in record][: cell.count]
    return {
        "decoding": asdict(cell.decoding),
        "samples": cell.count,
        "counts": count_answers(outcome.plan, replies),
        "keys": outcome.keys,
    }
