"""A survey's answers, read back from its folder: for each row, and pooled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lmchoice.answers.averaging import averaged
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats, normalised
from lmchoice.answers.orders import shown_questions
from lmchoice.runner.reading import read_cell
from lmchoice.store.folder import RunFolder
from lmchoice.surveys.pools import Pool, pools
from lmchoice.surveys.rows import Form, Row
from lmchoice.surveys.schema import Survey


@dataclass(frozen=True, slots=True)
class Answer:
    """What one model says to one row, or to a pool. Arrays have an entry for each setting."""

    form: Form
    probabilities: Floats  # [settings, options]; NaN where there is no usable answer
    valid_mass: Floats
    target: Floats | None  # [settings, options]
    replies: Floats  # how many valid ones its precision is worth; infinite if exact
    joint: Floats  # [settings, options]


class Results:
    def __init__(self, folder: RunFolder) -> None:
        self.contents, self._records = folder.contents, folder.records
        self.survey = Survey.model_validate(self.contents["study"])
        self.settings = list(self.survey.settings)
        self.groups: list[str] = self.contents["groups"]
        self.forms = [Form(tuple(o), s and tuple(s), f) for o, s, f in self.contents["forms"]]
        self.rows = [
            Row(name, key, question, form, tuple(groups), weight, target and tuple(target))
            for name, key, question, form, groups, weight, target in self.contents["rows"]
        ]
        self.models: list[dict[str, Any]] = self.contents["models"]
        self.has_targets = bool(self.contents["targets"]) or any(r.target for r in self.rows)

    @cached_property
    def pools(self) -> list[Pool]:
        targets = [
            (question, tuple(map(tuple, group)), shares)
            for question, group, shares in self.contents["targets"]
        ]
        return list(pools(self.rows, self.forms, self.groups, targets))

    def distributions(self, model: dict[str, Any]) -> Iterator[tuple[str, list[Distribution]]]:
        """For each row: a name that rows with the very same prompts share, and its results."""
        keys, form, shown = iter(model["keys"]), None, []
        for index, row in enumerate(self.rows):
            if row.form != form:
                form, question = row.form, self.forms[row.form].question(self.survey)
                shown = shown_questions(question)
            prompt = model["prompts"][index] if index < len(model["prompts"]) else ""
            entries = [model | {"prompt": prompt, "keys": next(keys)} for _ in shown]
            found = [
                read_cell(self._records, entry, each, self.settings, may_bound=False)
                for entry, each in zip(entries, shown, strict=True)
            ]
            yield (
                entries[0]["keys"][0],
                [averaged(question, each) for each in zip(*found, strict=True)],
            )

    def answer(self, row: Row, found: Sequence[Distribution]) -> Answer:
        joint = np.array([d.joint for d in found])
        return Answer(
            self.forms[row.form],
            normalised(joint),
            joint.sum(1).clip(max=1),
            self._target(row.target, joint.shape),
            np.array([d.sample.counts.sum() if d.sample else np.inf for d in found]),
            joint,
        )

    def usable(self, answer: Answer) -> np.ndarray:
        return (answer.valid_mass >= self.survey.exclude) & (answer.valid_mass > 0)

    def pooled(self, pool: Pool, answers: Sequence[Answer], sources: Sequence[str]) -> Answer:
        """The weighted mean of its rows' answers, each given that it is valid.

        So a row counts by its weight, however seldom the model answers it in the form asked for.
        """
        own = [answers[index] for index in pool.rows]
        weights = np.array([self.rows[index].weight for index in pool.rows])
        shares = normalised(weights[:, None] * np.array([self.usable(each) for each in own]), 0)

        def mean(values: Sequence[Floats], by: Floats) -> Floats:
            aligned = [
                _aligned(v, each.form, pool.form) for v, each in zip(values, own, strict=True)
            ]
            return np.asarray((np.nan_to_num(aligned) * by[..., None]).sum(0))

        joint = mean([each.joint for each in own], normalised(weights[:, None], 0))
        target = self._target(pool.target, joint.shape)
        targets = [each.target for each in own if each.target is not None]
        if target is None and len(targets) == len(own):
            target = mean(targets, shares)
        # Rows with the same prompts share their replies, so their errors do not average out.
        _, first, which = np.unique(
            [sources[i] for i in pool.rows], return_index=True, return_inverse=True
        )
        together = np.zeros((len(first), shares.shape[1]))
        np.add.at(together, which, shares)
        variance = (together**2 / np.maximum([own[i].replies for i in first], 1)).sum(0)
        with np.errstate(divide="ignore"):
            probabilities = mean([each.probabilities for each in own], shares)
            return Answer(
                pool.form, probabilities, joint.sum(1).clip(max=1), target, 1 / variance, joint
            )

    def _target(
        self, shares: Sequence[float] | Floats | None, shape: tuple[int, ...]
    ) -> Floats | None:
        """Uniform only in a survey that has no targets at all."""
        if shares is None and self.has_targets:
            return None
        return np.broadcast_to(1 / shape[1] if shares is None else shares, shape)


def _aligned(values: Floats, form: Form, wanted: Form) -> Floats:
    if form.options == wanted.options:
        return values
    places = {option: place for place, option in enumerate(form.options)}
    return values[:, [places[option] for option in wanted.options]]
