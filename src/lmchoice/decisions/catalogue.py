"""The choice models by name. A model written in PyMC is imported when it is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import Condition
from lmchoice.decisions.seu.presets import PRESETS, SeuModel
from lmchoice.errors import InputError, keyword

LOTTERY_MODELS = ("ev", "crra", "cpt")
IN_PYMC = (*LOTTERY_MODELS, "logit")  # each is the function of that name, in models/NAME.py


def choice_models(
    wanted: Sequence[str | ChoiceModel],
    priors: Mapping[str, tuple[float, float]],
    price: str | None = None,
) -> list[ChoiceModel]:
    """The models of these names, with any of their priors replaced."""
    by_name: dict[str, ChoiceModel] = {}
    for model in map(_named, wanted):
        if by_name.setdefault(model.name, model) != model:
            raise InputError(f"two choice models are named {model.name}: rename one's function")
    models = list(by_name.values())
    names = " or ".join(model.name for model in models)
    for parameter, (mu, sigma) in priors.items():
        if not any(parameter in model.stated_priors for model in models):
            seu = all(isinstance(model, SeuModel) for model in models)
            advice = "" if seu else ". A model in PyMC has its priors in its file: fit a copy of it"
            raise InputError(f"no prior on {parameter!r} belongs to {names}{advice}")
        if not (-10 <= mu <= 10 and 0 < sigma <= 5):
            raise InputError(
                f"the prior on {parameter} is on its logarithm, with a mean from -10 to 10 and a "
                f"standard deviation above 0 and up to 5; got {mu:g} and {sigma:g}"
            )
    if price is not None and not any(hasattr(model, "price") for model in models):
        raise InputError(f"{keyword('price')} goes with logit, not with {names}")
    return [_with_settings(model, priors, price) for model in models]


def default_name(conditions: Sequence[Condition]) -> str:
    """The model for data of this kind. Lotteries with a column for each consequence get SEU."""
    if all(each.risky for each in conditions):
        alone = [c.risky for c in conditions if c.risky and not c.uncertain]
        return "cpt" if any(c.outcomes is not None and not c.columns for c in alone) else "m_21"
    return "m_01" if any(c.uncertain and c.uncertain.pool.size for c in conditions) else "logit"


def _named(wanted: str | ChoiceModel) -> ChoiceModel:
    if isinstance(wanted, ChoiceModel):
        return wanted
    if wanted in IN_PYMC:
        model: ChoiceModel = getattr(import_module(f"lmchoice.decisions.models.{wanted}"), wanted)
        return model
    if wanted not in list(PRESETS):
        raise InputError(
            f"there is no choice model {wanted!r:.60}; use {', '.join([*PRESETS, *IN_PYMC])}"
        )
    return PRESETS[wanted]


def _with_settings(
    model: ChoiceModel, priors: Mapping[str, tuple[float, float]], price: str | None
) -> ChoiceModel:
    if isinstance(model, SeuModel):
        return model.with_priors(priors)
    if price is not None and hasattr(model, "price"):
        return replace(model, price=price)  # type: ignore[call-arg]
    return model
