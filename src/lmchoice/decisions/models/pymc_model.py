"""A PyMC function as a choice model: which data it takes, and what it refuses."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.data import CONTEXTS, Choices, Condition
from lmchoice.decisions.models.graph import PymcProblem
from lmchoice.decisions.models.parts import Items, Lotteries, Vary
from lmchoice.decisions.responses.log_odds import centred
from lmchoice.errors import InputError, keyword
from lmchoice.tables import column_key

MAX_COEFFICIENTS = 1_000
_PLAIN = int, float, str, tuple, list, dict, np.ndarray, np.generic
_PRICES = ("price", "cost")


@dataclass(frozen=True)
class PymcModel(ChoiceModel):
    function: Callable[[Any, Vary], Any]
    source: str  # a hash of the file that holds it, so that an edit is fitted anew

    def problem(self, conditions: Sequence[Condition]) -> PymcProblem:
        return PymcProblem(self, conditions)

    def unknowns(self, condition: Condition) -> int:
        return 5 * (1 + len(condition.participants))

    def key_fields(self) -> dict[str, object]:
        return {"name": self.name, "source": self.source, "robust": self.robust}

    def contexts_of(self, parameter: str) -> tuple[str, ...]:
        return CONTEXTS


@dataclass(frozen=True)
class LotteryModel(PymcModel):
    def used(self, condition: Condition) -> Condition:
        if not condition.risky or condition.risky.outcomes is None:
            raise InputError(
                f"{self.name} needs money lotteries, and {condition.name!r} has none: give "
                f"{keyword('lotteries')} a table with the columns alternative, outcome and "
                "probability, or one whose headers are the amounts"
            )
        if not (condition.risky.outcomes * condition.risky.pool).any():
            raise InputError(f"{condition.name}: every outcome of every lottery is 0")
        return replace(condition, uncertain=None)


@dataclass(frozen=True)
class ItemModel(PymcModel):
    price: str | None = None  # the attribute; by default one named price or cost

    def used(self, condition: Condition) -> Condition:
        """Lotteries count as named items, where there are no others."""
        context, choices = next(iter(condition.contexts.items()))
        if context == "risky" or not choices.pool.size:
            choices = _as_named(choices, condition.name)
        else:
            count = choices.pool.shape[1]
            columns = choices.columns or tuple(f"x{i}" for i in range(1, count + 1))
            _check_attributes(choices := replace(choices, columns=columns), condition.name)
        self.price_of(choices)
        return condition.with_choices({"uncertain": choices})

    def unknowns(self, condition: Condition) -> int:
        pool = next(iter(condition.contexts.values())).pool
        return (pool.shape[1] or len(pool)) * (1 + len(condition.participants))

    def key_fields(self) -> dict[str, object]:
        return super().key_fields() | {"price": self.price}

    def price_of(self, choices: Choices) -> int | None:
        wanted = _PRICES if self.price is None else [column_key(self.price)]
        places = [i for i, name in enumerate(choices.columns) if column_key(name) in wanted]
        if self.price is not None and not places:
            raise InputError(
                f"the price {self.price!r} is not a numeric attribute; the attributes are "
                f"{', '.join(choices.columns[:20]) or 'none'}"
            )
        return places[0] if len(places) == 1 else None


def lottery_model(function: Callable[[Lotteries, Vary], Any]) -> LotteryModel:
    """Make a choice model for money lotteries, which `fit` and `check` take like any other.

    Args:
        function: Declares its parameters in PyMC, and returns each lottery's value. A choice
            follows the softmax of `omega` times that. Names that begin with _ are not reported.
    """
    return LotteryModel(function.__name__, function, _source(function))


def item_model(function: Callable[[Items, Vary], Any]) -> ItemModel:
    """Make a choice model for named items or attributes.

    Args:
        function: Declares its parameters in PyMC, and returns each item's logit.
    """
    return ItemModel(function.__name__, function, _source(function))


def _source(function: Callable[..., Any]) -> str:
    """Its file or notebook cell, with the plain values that it reads from outside."""
    try:
        text = "".join(inspect.findsource(function)[0]).replace("\r\n", "\n")
    except OSError:
        raise InputError(f"write the model {function.__name__} in a file or a notebook") from None
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    outside = [function.__globals__.get(name) for name in _names_in(function.__code__)]
    read = [
        each.tolist() if isinstance(each, np.ndarray | np.generic) else each
        for each in (*outside, *cells, function.__defaults__)
        if isinstance(each, _PLAIN)
    ]
    return hashlib.sha256(repr([text, read]).encode()).hexdigest()


def _names_in(code: CodeType) -> list[str]:
    """Also those in its lambdas and inner functions."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _as_named(choices: Choices, condition: str) -> Choices:
    """Only the items that are offered. They must all be linked by menus."""
    kept, shown = choices.offered, choices.shown
    names = tuple(choices.names[i] if choices.names else str(i + 1) for i in kept)
    if len(kept) > MAX_COEFFICIENTS:
        raise InputError(
            f"{condition} has {len(kept):,} named items, and the limit is {MAX_COEFFICIENTS:,}: "
            f"describe them with {keyword('features')} or {keyword('lotteries')}"
        )
    shown = np.where(shown < 0, -1, np.searchsorted(kept, shown))
    first, others = np.broadcast_to(shown[:, :1], shown.shape)[shown >= 0], shown[shown >= 0]
    links = coo_array((np.ones(len(first)), (first, others)), (len(kept), len(kept)))
    count, part = connected_components(links, directed=False)
    if count > 1:
        raise InputError(
            f"{condition}: no chain of menus leads from {names[0]!r} to {names[part.argmax()]!r}, "
            "so their utilities cannot be compared: add a menu that links them, or fit them apart"
        )
    pool = np.zeros((len(kept), 0))
    return replace(choices, pool=pool, shown=shown, outcomes=None, names=names, columns=())


def _check_attributes(choices: Choices, condition: str) -> None:
    """Only differences within a menu show in a choice."""
    if len(choices.columns) > MAX_COEFFICIENTS:
        raise InputError(f"{condition}: the limit is {MAX_COEFFICIENTS:,} attributes and levels")
    shown = choices.members
    differences = centred(choices.pool.T[:, shown], shown >= 0)[:, shown >= 0].T
    lengths = np.linalg.norm(choices.pool[shown[shown >= 0]], axis=0)
    left = np.zeros(len(lengths))
    left[: min(differences.shape)] = np.abs(np.diag(np.linalg.qr(differences, mode="r")))
    if (lost := left <= 1e-9 * lengths).any():
        raise InputError(
            f"{condition}: within menus, the attribute {choices.columns[lost.argmax()]!r} is "
            "constant or follows from those before it, so it has no part-worth: leave it out"
        )
