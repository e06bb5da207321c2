"""From a study's answers to its fits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lmchoice.decisions.catalogue import LOTTERY_MODELS
from lmchoice.decisions.data import Choices, Condition
from lmchoice.decisions.fitting.analysis import analyse, check_plan
from lmchoice.decisions.fitting.settings import Plan, Sampler
from lmchoice.decisions.responses.log_odds import with_odds_or_choices
from lmchoice.decisions.seu.presets import SeuModel
from lmchoice.errors import InputError
from lmchoice.runner.runner import Runner
from lmchoice.studies.decisions.answers import Answers, read_answers
from lmchoice.studies.decisions.questions import Questions


def plan(questions: Questions) -> Plan:
    study, contexts = questions.study, set(questions.shown)
    alone = "m_02" if questions.stimuli.consequences == 4 else "m_01"
    only = "m_21" if "risky" in contexts else alone
    fitting: tuple[str, ...] = (alone, "m_11", "m_21", "m_31") if len(contexts) == 2 else (only,)
    if questions.stimuli.by_outcome and contexts == {"risky"}:
        fitting = LOTTERY_MODELS
    sampler = Sampler(**study.sampler.model_dump(), seed=study.seed)
    names = study.choice_models or fitting
    return Plan(names, study.priors, sampler, compare=study.compare, sensitivity=study.sensitivity)


def check(questions: Questions) -> None:
    """Refuse, before anything is collected, fits that could not be made."""
    study, stimuli = questions.study, questions.stimuli
    pools = {
        "uncertain": (np.zeros((len(stimuli.items), study.dimensions)), None),
        "risky": (stimuli.lotteries, stimuli.amounts),
    }
    made = {
        context: Choices.of(pools[context][0], shown, [0] * len(shown), outcomes=pools[context][1])
        for context, shown in questions.shown.items()
    }
    condition = Condition(
        "the study", made.get("uncertain"), made.get("risky"), consequences=stimuli.consequences
    )
    check_plan([condition], plan(questions))


def fit(data: dict[str, Any], questions: Questions, runner: Runner) -> dict[str, Any]:
    """The main fits as `analysis`, and numbers against words as `formats`. Either may be None."""
    everything, wanted = list(read_answers(data)), plan(questions)
    usable = [each for each in everything if each.usable and each.pool().size]
    by_setting: dict[object, list[Answers]] = {}
    for each in (each for each in usable if each.role == "main"):
        by_setting.setdefault(each.setting, []).append(each)
    conditions = [
        _condition(group) for group in by_setting.values() if len(group) == len(questions.shown)
    ]

    found: dict[str, Any] = {"analysis": None, "formats": None}
    if conditions:
        if questions.study.hierarchical:
            wanted, unpooled = _with_hierarchy(wanted, conditions)
            data["notes"] += unpooled
        found["analysis"] = analyse(conditions, wanted, runner.folder, runner.progress.say)
    worded = {each.setting for each in usable if each.role == "words"}
    risky = [each for each in usable if each.context == "risky" and each.setting in worded]
    if len(risky) > len(worded):
        priors = {name: prior for name, prior in wanted.priors.items() if name == "omega"}
        name = "ev" if questions.stimuli.by_outcome else "m_21"  # one unit of ω in both formats
        alone = Plan((name,), {} if name == "ev" else priors, wanted.sampler, calibrate=False)
        formats = [_condition([each], format=each.entry["form"]) for each in risky]
        found["formats"] = analyse(formats, alone, runner.folder, runner.progress.say)
    return found


def _with_hierarchy(wanted: Plan, conditions: Sequence[Condition]) -> tuple[Plan, list[str]]:
    fullest = max(
        wanted.models,
        key=lambda m: (
            (m.risky == "omega", bool(m.risky)) if isinstance(m, SeuModel) else (False, False)
        ),
    )
    pooled = replace(wanted, hierarchical=(fullest.name,))
    try:
        check_plan(conditions, pooled)
    except InputError as error:
        return wanted, [f"There is no hierarchical fit: {error}."] * (len(conditions) > 1)
    return pooled, []


def _condition(group: Sequence[Answers], **more: str) -> Condition:
    contexts = {}
    for each in group:
        responses, sizes = each.responses, each.sizes
        rows = np.flatnonzero(each.kept & responses.any(axis=1))
        contexts[each.context] = Choices.of(
            each.pool(),
            [each.shown[row, : sizes[row]].tolist() for row in rows],
            [responses[row, : sizes[row]] for row in rows],
            outcomes=each.data.get("amounts") if each.context == "risky" else None,
        )
        names = tuple(each.data["names"][each.context])
        contexts[each.context] = replace(contexts[each.context], names=names)
    first = group[0]
    condition = Condition(
        ", ".join([first.condition, *more.values()]),
        contexts.get("uncertain"),
        contexts.get("risky"),
        first.entry["temperature"],
        first.factors | more,
        first.data["consequences"],
    )
    return with_odds_or_choices(condition)
