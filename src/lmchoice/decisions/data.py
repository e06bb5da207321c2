"""What the models are fitted to: conditions, each with choices in one or two contexts."""

import hashlib
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmchoice.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Context = Literal["uncertain", "risky"]
CONTEXTS: tuple[Context, Context] = ("uncertain", "risky")

MAX_CONDITIONS = 200
MAX_MENU = 50
MAX_ALTERNATIVES = 200_000
MAX_POOL = 5_000  # for the SEU models
MAX_CONSEQUENCES = 20  # likewise
MAX_PRESENTATIONS = 200_000
MAX_COUNT = 1_000_000
SUM_TOLERANCE = 0.011  # thirds are often saved as 0.33

_NUMBER = (int, float, np.number, np.bool_)


@dataclass(frozen=True, eq=False)
class Choices:
    """The presentations of one context. Build it with `Choices.of`, which checks them.

    A presentation is one menu shown in one order. Presentations with the same members are
    repeats of one menu.
    """

    pool: Floats  # (alternatives, D) features, or (alternatives, K) lotteries, worst outcome first
    shown: Integers  # (presentations, width) rows of the pool in display order, then -1
    responses: Floats  # (presentations, width) counts, or probabilities; 0 where nothing is shown
    ordered: bool  # whether `shown` really is the display order
    outcomes: Floats | None = None  # like `pool`: the amount that each probability is of, rising
    participant: Integers | None = None  # (presentations,) whose each is, counted from 0
    names: tuple[str, ...] = ()  # of the pool's rows, if they have any
    columns: tuple[str, ...] = ()  # of the pool's columns, likewise

    @classmethod
    def of(
        cls,
        pool: ArrayLike,
        menus: Sequence[Sequence[int]],
        responses: Sequence[Any],
        *,
        ordered: bool = True,
        outcomes: ArrayLike | None = None,
        where: Callable[[int], str] = lambda index: f"presentation {index + 1}",
    ) -> Self:
        """Check some presentations. Leave out any that got no answer.

        Args:
            pool: A row for each alternative: its features, or its probabilities.
            menus: For each presentation, rows of `pool`, counted from 0, in display order.
            responses: For each presentation, the position chosen, counted from 0; or one count or
                one probability for each position.
            ordered: Whether `menus` really are in display order.
            outcomes: For money lotteries, the amount that each column of `pool` is the
                probability of: one row for all, or a row for each lottery.
            where: Names a presentation in errors.
        """
        values = _as_pool(pool)
        if len(menus) != len(responses):
            raise InputError(f"there are {len(menus)} menus and {len(responses)} responses")
        if not 0 < len(menus) <= MAX_PRESENTATIONS:
            raise InputError(
                f"a condition takes 1 to {MAX_PRESENTATIONS:,} presentations, got {len(menus):,}"
            )
        for index, (menu, response) in enumerate(zip(menus, responses, strict=True)):
            if problem := _menu_problem(menu, len(values)) or _response_problem(response, menu):
                raise InputError(f"{where(index)}: {problem}")
        shown = np.full((len(menus), max(map(len, menus))), -1)
        amounts = np.zeros(shown.shape)
        for index, (menu, response) in enumerate(zip(menus, responses, strict=True)):
            shown[index, : len(menu)] = menu
            if np.ndim(response):
                amounts[index, : len(menu)] = response
            else:
                amounts[index, int(response)] = 1
        if (amounts % 1).any():
            amounts = as_distributions(amounts, where)
        if outcomes is None:
            return cls(values, shown, amounts, ordered)
        values, money = _by_amount(values, outcomes)
        return cls(values, shown, amounts, ordered, money)

    @cached_property
    def exact(self) -> bool:
        """Whether the responses are probabilities, which have no sample size."""
        return bool((self.responses % 1).any())

    @cached_property
    def menu(self) -> Integers:
        """(presentations,) the menu that each shows, counted from 0."""
        return group_rows(np.sort(self.shown, axis=1))

    @property
    def menus(self) -> int:
        return int(self.menu.max(initial=-1)) + 1

    @property
    def members(self) -> Integers:
        """(menus, width) each menu once, as it was first shown."""
        return self.shown[np.unique(self.menu, return_index=True)[1]]

    @cached_property
    def offered(self) -> Integers:
        """The rows of the pool that are on some menu."""
        return np.unique(self.shown[self.shown >= 0])

    @cached_property
    def cluster(self) -> Integers:
        """(presentations,) the groups that may depend on each other, counted from 0.

        They are the menus. Only a participant's own choices can copy each other, so there a menu
        is a group for each participant.
        """
        if self.participant is None or self.exact:
            return self.menu
        return group_rows(np.column_stack([self.participant, self.menu]))

    @property
    def clusters(self) -> int:
        return int(self.cluster.max(initial=-1)) + 1

    def only(self, presentations: NDArray[np.bool_]) -> Self:
        who = None if self.participant is None else self.participant[presentations]
        shown, responses = self.shown[presentations], self.responses[presentations]
        return replace(self, shown=shown, responses=responses, participant=who)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.pool.shape, self.shown.shape, self.ordered)).encode())
        for array in self.pool, self.shown, self.responses, self.outcomes, self.participant:
            if array is not None:
                digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Condition:
    """One chooser under one setting.

    Conditions whose `factors` are equal, such as `{"model": "a", "prompt": "terse"}`, form a
    series over temperature. `consequences` is K: that of the lotteries if there are any, else 3.
    """

    name: str
    uncertain: Choices | None = None
    risky: Choices | None = None
    temperature: float | None = None
    factors: Mapping[str, str] = field(default_factory=dict)
    consequences: int = 0
    notes: tuple[str, ...] = ()  # what a reader must know of the data; shown with the results
    participants: tuple[str, ...] = ()  # the names that `Choices.participant` counts

    def __post_init__(self) -> None:
        if not self.contexts:
            raise InputError(f"condition {self.name!r} has no choices")
        if self.temperature is not None and not 0 <= self.temperature < np.inf:
            raise InputError(f"a temperature must be 0 or more, got {self.temperature}")
        stated = self.risky.pool.shape[1] if self.risky else None
        object.__setattr__(self, "consequences", self.consequences or stated or 3)
        money = self.risky is not None and self.risky.outcomes is not None
        if not (money or 2 <= self.consequences <= MAX_CONSEQUENCES):
            raise InputError(
                f"{self.name}: there must be 2 to {MAX_CONSEQUENCES} consequences, "
                f"got {self.consequences}"
            )
        if self.risky:
            if stated != self.consequences:
                raise InputError(
                    f"{self.name}: the lotteries have {stated} consequences, "
                    f"not {self.consequences}"
                )
            pool = as_distributions(self.risky.pool, lambda i: f"{self.name}, lottery {i + 1}")
            object.__setattr__(self, "risky", replace(self.risky, pool=pool))

    @property
    def contexts(self) -> dict[Context, Choices]:
        both = zip(CONTEXTS, (self.uncertain, self.risky), strict=True)
        return {context: choices for context, choices in both if choices}

    @property
    def exact(self) -> bool:
        """Whether any of the responses are probabilities."""
        return any(choices.exact for choices in self.contexts.values())

    def with_choices(self, contexts: Mapping[Context, Choices]) -> Self:
        """The same condition, with these contexts and no others."""
        return replace(self, uncertain=contexts.get("uncertain"), risky=contexts.get("risky"))

    @property
    def fingerprint(self) -> list[object]:
        """All that a fit reads. A new name or temperature needs no new fit."""
        return [self.consequences, {c: each.fingerprint for c, each in self.contexts.items()}]


def as_distributions(rows: Floats, where: Callable[[int], str]) -> Floats:
    """Rows that sum to 1, from rows that do so up to rounding."""
    totals = rows.sum(axis=1, keepdims=True)
    if (negative := (rows < 0).any(axis=1)).any():
        raise InputError(f"{where(int(negative.argmax()))}: a probability is negative")
    if (wrong := np.abs(totals - 1) > SUM_TOLERANCE).any():
        index = int(wrong.argmax())
        raise InputError(f"{where(index)}: the probabilities sum to {totals[index, 0]:g}, not 1")
    return np.where(np.abs(totals - 1) < 1e-12, rows, rows / totals)


def group_rows(rows: NDArray[Any]) -> Integers:
    """Number the distinct rows from 0, in order of first appearance."""
    _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[group.ravel()]


def _as_pool(given: ArrayLike) -> Floats:
    try:
        pool = np.array(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"a pool is rows of numbers, all of one length: {error}") from None
    if pool.ndim != 2 or not 0 < len(pool) <= MAX_ALTERNATIVES:
        raise InputError(
            f"a pool has one row of numbers for each of up to {MAX_ALTERNATIVES:,} alternatives; "
            f"got the shape {pool.shape}"
        )
    if not (finite := np.isfinite(pool).all(axis=1)).all():
        raise InputError(f"row {finite.argmin() + 1} of the pool holds NaN or an infinity")
    return pool


def _by_amount(pool: Floats, outcomes: ArrayLike) -> tuple[Floats, Floats]:
    """The probabilities and their amounts, each row in the order of its amounts."""
    try:
        amounts = np.broadcast_to(np.array(outcomes, np.float64), pool.shape)
    except (TypeError, ValueError):
        amounts = np.array(np.nan)
    if not np.isfinite(amounts).all():
        raise InputError(f"the outcomes are a finite amount for each of the pool's {pool.shape}")
    order = np.argsort(amounts, axis=1, kind="stable")
    return np.take_along_axis(pool, order, 1), np.take_along_axis(amounts, order, 1)


def _menu_problem(menu: Sequence[int], pool: int) -> str | None:
    if not isinstance(menu, Sized) or not all(isinstance(member, _NUMBER) for member in menu):
        return f"a menu is a list of the pool's rows, counted from 0; got {menu!r:.60}"
    if not 2 <= len(menu) <= MAX_MENU:
        return f"a menu needs 2 to {MAX_MENU} alternatives, and this has {len(menu)}"
    if len(set(menu)) < len(menu):
        return "the menu shows one alternative twice"
    if not all(0 <= member < pool and member % 1 == 0 for member in menu):
        return f"the menu {list(menu)} is not within the pool's rows 0 to {pool - 1}"
    return None


def _response_problem(response: Any, menu: Sequence[int]) -> str | None:
    if not np.ndim(response):
        if response in range(len(menu)):
            return None
        return f"the choice {response} is outside the menu's positions 0 to {len(menu) - 1}"
    if len(response) != len(menu):
        return f"{len(response)} responses for {len(menu)} alternatives"
    if not all(isinstance(amount, _NUMBER) and 0 <= amount <= MAX_COUNT for amount in response):
        return f"each response must be a probability or a count from 0 to {MAX_COUNT:,}"
    return None if any(response) else "nothing is chosen; leave out a presentation with no answer"
