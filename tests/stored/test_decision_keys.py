"""The keys of fits and simulations are those of the first release, so none is computed again."""

from dataclasses import asdict, make_dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from lmchoice.decisions.catalogue import choice_models
from lmchoice.decisions.data import Choices, Condition
from lmchoice.decisions.fitting import analysis, recovery
from lmchoice.decisions.fitting.cache import Cache
from lmchoice.decisions.fitting.posterior import fit_key
from lmchoice.decisions.fitting.settings import Plan, Sampler
from lmchoice.decisions.seu import power
from lmchoice.decisions.seu.problem import Pooling, SeuProblem

RELEASED = {
    "fit": "fit-80b06fd4b96bca45b50c5e1820cdc849",
    "pooled": "fit-d039541ec062491703ee292ea3bbd5de",
    "recovery": "simulation-51be0053bdb2daa232a9421ec8d92d0d",
    "power": "power-dd3324a26ae0a80be961eba95679ad48",
    "calibration": "calibration-3b897a6d65dd16a35ae2e7d2a83e026d",
}


class LookedUpError(Exception):
    pass


class Spy:
    """Records that end the work at its first look-up."""

    def __contains__(self, key):
        raise LookedUpError(key)


def first_key(work):
    with pytest.raises(LookedUpError) as looked_up:
        work(Cache(SimpleNamespace(records=Spy())))
    return str(looked_up.value)


def keys(alter):
    shown = np.array([[0, 1], [1, 2], [2, 0]])
    choices = Choices(np.eye(3), shown, np.array([[1.0, 0], [0, 1], [1, 0]]), ordered=True)
    design = Condition("c", uncertain=choices)
    model = alter(choice_models(("m_01",), {"alpha": (2.0, 0.5)})[0])
    sampler, pooling = alter(Sampler(draws=300, seed=5)), alter(Pooling(((-1.0,), (1.0,))))
    scenario = alter(recovery.Scenario(0.25, 0.5, planted={"alpha": 9.0}))
    effect = alter(power.Effect(20.0, -5.0, (0.0, 1.0)))
    return {
        "fit": fit_key(SeuProblem(model, [design]), sampler),
        "pooled": fit_key(SeuProblem(model.as_robust(), [design, design], pooling), sampler),
        "recovery": first_key(lambda c: recovery.recover(model, design, scenario, 2, 5, c)),
        "power": first_key(lambda c: power.power(model, design, effect, scenario, [9], 2, 5, c)),
        "calibration": first_key(
            lambda c: analysis._calibration(model, design, Plan(sampler=sampler), c)
        ),
    }


def with_a_new_field(settings):
    grown = make_dataclass("Grown", [("added", int, 0)], bases=(type(settings),), frozen=True)
    return grown(**asdict(settings))


@pytest.mark.parametrize("alter", [lambda settings: settings, with_a_new_field])
def test_keys_are_as_released(alter):
    assert keys(alter) == RELEASED
