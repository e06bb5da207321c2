"""Collecting a decision study's choices, and fitting them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.reader import without_thoughts
from lmchoice.answers.replies import Cost
from lmchoice.answers.sample import Sample, Trace
from lmchoice.errors import ModelError
from lmchoice.runner.cells import Cell, EmbedCell, Outcome
from lmchoice.runner.models import ModelRef, labelled
from lmchoice.runner.reading import index_entry, read_cell
from lmchoice.runner.runner import Runner
from lmchoice.runner.settings import ModelEntry
from lmchoice.store.folder import check_spares, software
from lmchoice.store.records import key_of
from lmchoice.studies.decisions import fitting
from lmchoice.studies.decisions.features import principal_components
from lmchoice.studies.decisions.questions import Arm, Block, Questions
from lmchoice.studies.decisions.schema import DecisionStudy
from lmchoice.studies.decisions.stimuli import Stimuli

Said = dict[tuple[Arm, float, int], dict[str, Any]]  # each stored assessment


class DecisionJob:
    """`models`, if there are any, replace the study's."""

    given = None

    def __init__(self, study: DecisionStudy, runner: Runner, models: Sequence[ModelRef]) -> None:
        check_spares(runner.folder.path, [study.task.items, study.task.lotteries, study.task.menus])
        refs = list(labelled(models or [entry.ref for entry in study.models]).values())
        if models:
            entries = tuple(ModelEntry.model_construct(name=ref.label) for ref in refs)
            study = study.model_copy(update={"models": entries})
        self._runner, self._questions = runner, Questions(study, Stimuli.read(study))
        self._questions.check_texts()
        fitting.check(self._questions)
        runner.expect([*refs, study.embedding.ref])
        self._arms, self._notes = _arms(study, refs, runner)

    def costs(self) -> dict[str, Cost]:
        return _check_everything(self._questions, self._arms, self._runner)

    def collect(self) -> dict[str, Any]:
        self._runner.admit(self.costs())
        return _collect(self._questions, self._arms, self._runner, self._notes)


def _collect(
    questions: Questions, arms: list[Arm], runner: Runner, notes: list[str]
) -> dict[str, Any]:
    study = questions.study
    wanted, risky = questions.assessments(arms), list(questions.risky(arms))
    outcomes = runner.run([*wanted.values(), *_cells(risky)])
    said = _stored(runner, wanted, outcomes)
    answers = _answers(runner, risky, outcomes[len(wanted) :])

    texts = {place: _as_option(reply) for place, reply in said.items()}
    uncertain = list(
        questions.uncertain([a for a in arms if a.model.label not in runner.failures], texts)
    )
    embedding = _embed_cells(study, texts)
    outcomes = runner.run([*embedding.values(), *_cells(uncertain)]) if embedding else []
    if study.embedding.label in runner.failures:
        raise ModelError(runner.failures[study.embedding.label])
    answers = _answers(runner, uncertain, outcomes[len(embedding) :]) + answers
    if not (answers := [each for each in answers if each["model"] not in runner.failures]):
        raise runner.nothing_ran()

    data = {
        "study": study.model_dump(mode="json", exclude={"task": {"items", "lotteries", "menus"}}),
        "software": software(["torch", "transformers", "pymc", "nutpie"]),
        "failures": runner.failures,
        "notes": notes,
        "names": questions.stimuli.names,
        "items": questions.stimuli.items,
        "lotteries": questions.stimuli.lotteries.tolist(),
        "outcomes": questions.stimuli.outcomes,
        "by_outcome": questions.stimuli.by_outcome,
        "amounts": questions.stimuli.amounts,
        "consequences": questions.stimuli.consequences,
        "shown": questions.shown,
        "answers": answers,
        **_features(study, said, texts, _stored(runner, embedding, outcomes)),
    }
    data |= fitting.fit(data, questions, runner)
    runner.folder.records.put({(key := key_of("results", data)): data})
    return {"results": key}


def _arms(
    study: DecisionStudy, models: list[ModelRef], runner: Runner
) -> tuple[list[Arm], list[str]]:
    arms, notes = [], []
    for model in models:
        with runner.isolating(model):
            backend = runner.open(model)
            exact = study.choices == "exact" and all(
                backend.exact_for(Decoding(t)) for t in study.temperatures
            )
            supported = backend.capabilities.supported_params
            if study.think and backend.capabilities.served:
                exact, supported = False, supported - {"prefill"}
            for variant in study.prompts:
                texts = study.texts(variant)
                counted = bool(texts.cue) and backend.capabilities.served
                if texts.cue:  # the reply begins with its reasons
                    texts = texts.model_copy(update={"prefill": None})
                if texts.prefill and "prefill" not in supported:
                    texts = texts.model_copy(update={"prefill": None})
                    notes.append(f"{model.label} takes no prefill, so it was asked without one.")
                arms.append(Arm(model, variant.name, texts, exact and not counted))
    return arms, list(dict.fromkeys(notes))


def _check_everything(questions: Questions, arms: list[Arm], runner: Runner) -> dict[str, Cost]:
    """Plan the later stages too, with assessments of full length standing in for unwritten ones."""
    study, wanted = questions.study, questions.assessments(arms)
    costs, outcomes = runner.check(list(wanted.values()))
    said = _stored(runner, wanted, outcomes)
    filler = " word" * max(0, study.assessment_tokens - 4)
    texts = {
        place: _as_option(said[place]) if place in said else f"{number}{filler}"
        for number, place in enumerate(wanted)
    }
    blocks = [*questions.risky(arms), *questions.uncertain(arms, texts)]
    later, _ = runner.check([*_cells(blocks), *_embed_cells(study, texts).values()])
    for name, cost in later.items():
        costs[name] = costs.get(name, Cost()) + cost
    if study.embedding.label in runner.failures:
        raise ModelError(runner.failures[study.embedding.label])
    if all(arm.model.label in runner.failures for arm in arms):
        raise runner.nothing_ran()
    return costs


def _cells(blocks: Sequence[Block]) -> list[Cell]:
    return [cell for block in blocks for cell in block.cells if cell]


def _embed_cells(study: DecisionStudy, texts: dict[Any, str]) -> dict[str, EmbedCell]:
    model = replace(study.embedding.ref, embeds=True)
    return {text: EmbedCell(model, text) for text in texts.values() if text}


def _stored(
    runner: Runner, cells: dict[Any, Any], outcomes: Sequence[Outcome | None]
) -> dict[Any, Any]:
    """The one record of each of the first cells."""
    pairs = zip(cells, outcomes, strict=False)
    return {place: runner.folder.records[each.records[0]] for place, each in pairs if each}


def _as_option(reply: dict[str, Any]) -> str:
    """On one line, so that it cannot pass for several options. Empty if it is missing."""
    return "" if reply["finish"] == "refusal" else " ".join(without_thoughts(reply["text"]).split())


def _features(
    study: DecisionStudy, said: Said, texts: dict[Any, str], vectors: dict[str, Any]
) -> dict[str, Any]:
    usable = [place for place in said if texts[place] in vectors]
    scores, share = np.zeros((0, 0)), None
    if usable:
        scores, share = principal_components(
            np.array([vectors[texts[p]] for p in usable]), study.dimensions
        )
    features = dict(zip(usable, scores.tolist(), strict=True))
    assessments = [
        {
            "model": arm.model.label,
            "prompt": arm.prompt,
            "temperature": temperature,
            "item": item,
            "text": reply["text"],
            "finish": reply["finish"],
            "features": features.get((arm, temperature, item)),
        }
        for (arm, temperature, item), reply in said.items()
    ]
    return {"assessments": assessments, "dimensions": scores.shape[1], "variance_kept": share}


def _answers(
    runner: Runner, blocks: Sequence[Block], outcomes: Sequence[Outcome | None]
) -> list[dict[str, Any]]:
    """An entry for each block and temperature, with a response to each presentation."""
    remaining, entries = iter(outcomes), []
    for block in blocks:
        thinks = any(c and (c.question.prompt.think or c.question.prompt.cue) for c in block.cells)
        scored = "estimated" if thinks else "exact"
        read: list[list[Distribution] | None] = []
        for cell in block.cells:
            if cell and (outcome := next(remaining, None)):
                entry, records = index_entry(outcome), runner.folder.records
                read.append(
                    read_cell(records, entry, cell.question, list(cell.decodings), may_bound=False)
                )
            else:
                read.append(None)
        for place, temperature in enumerate(block.temperatures):
            found = [each[place] if each else None for each in read]
            first = next(filter(None, found), None)
            entries.append(
                {
                    "model": block.arm.model.label,
                    "prompt": block.arm.prompt,
                    "temperature": temperature,
                    "context": block.context,
                    "form": block.form,
                    "assessed_at": block.assessed_at,
                    "kind": scored if block.arm.exact else "sampled",
                    "source": first and asdict(first.source),
                    "example": first and first.prompt.text,
                    "notes": list(dict.fromkeys(n for d in found if d for n in d.prompt.notes)),
                    "joint": [d and d.joint.tolist() for d in found],
                    "missed": [
                        [number, text, times, why]
                        for number, d in enumerate(found)
                        for text, times, why in (d.sample.replies if d and d.sample else ())
                        if not isinstance(why, int)
                    ],
                    **(_thinking(found) if thinks else {}),
                }
            )
    return entries


def _first_trace(sample: Sample) -> Trace:
    """A reply that only gives reasons has no thought."""
    return sample.traces[0] if sample.traces else Trace("", False, *sample.replies[0][::2])


def _thinking(found: Sequence[Distribution | None]) -> dict[str, Any]:
    """Each presentation's intervals, summed variance, replies by option and first trace."""
    return {
        "intervals": [d and d.interval and [ends.tolist() for ends in d.interval] for d in found],
        "variances": [
            d.estimate.share_variances(d.joint).sum() if d and d.estimate and d.valid_mass else 0.0
            for d in found
        ],
        "counts": [d.sample.counts.tolist() if d and d.sample else [] for d in found],
        "replies": sum(d.sample.size for d in found if d and d.sample),
        "thoughts_cut": sum(d.sample.thoughts_cut for d in found if d and d.sample),
        "traces": [
            {"presentation": number, **_first_trace(d.sample).to_dict(d.options)}
            for number, d in enumerate(found, 1)
            if d and d.sample and (d.sample.traces or (d.question.prompt.cue and d.sample.replies))
        ],
    }
