"""Helzner's Stan data: `M K D R w I y`, and for risky choices `N S x J z`."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lmchoice.decisions.data import Choices, Condition, Floats, as_distributions
from lmchoice.errors import InputError
from lmchoice.tables import decode, read_bytes


class _Names(NamedTuple):
    rows: str
    alternatives: str
    columns: str
    pool: str
    menus: str
    chosen: str


_UNCERTAIN, _RISKY = _Names(*"MRDwIy"), _Names(*"NSKxJz")


def read_json(path: Path) -> Any:
    try:
        return json.loads(decode(read_bytes(path), str(path)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def from_stan(
    data: dict[str, Any], path: Path, name: str, orders: Path | None, risky_orders: Path | None
) -> Condition:
    """`orders` and `risky_orders` are the study's problem files, which hold the display orders."""
    size = data.get("K")
    if not isinstance(size, int | float) or size % 1 or size < 2:
        raise InputError(f"{path} needs K, the number of consequences (2 or more); got {size!r}")
    uncertain, risky = (
        _context(data, names, path, listing) if _has(data, names) else None
        for names, listing in ((_UNCERTAIN, orders), (_RISKY, risky_orders))
    )
    if risky_orders and not risky:
        raise InputError(f"{path} has no risky choices for the orders in {risky_orders}")
    return Condition(name, uncertain, risky, consequences=int(size))


def _has(data: dict[str, Any], names: _Names) -> bool:
    return data.get(names.rows) != 0 and any(key in data for key in names[3:])


def _context(data: dict[str, Any], names: _Names, path: Path, orders: Path | None) -> Choices:
    pool = _array(data, names.pool, (names.alternatives, names.columns), path)
    included = _array(data, names.menus, (names.rows, names.alternatives), path)
    chosen = _array(data, names.chosen, (names.rows,), path)
    if names is _RISKY:
        pool = as_distributions(pool, lambda index: f"{path}, row {index + 1} of x")

    def where(index: int) -> str:
        return f"{path}, row {index + 1} of {names.menus}"

    menus, picks = [], []
    for index, (row, choice) in enumerate(zip(included, chosen, strict=True)):
        if not np.isin(row, (0, 1)).all():
            raise InputError(f"{where(index)}: a menu is a row of 0s and 1s")
        menus.append(np.flatnonzero(row).tolist())
        if (size := len(menus[-1])) < 2:
            raise InputError(f"{where(index)}: a menu needs 2 or more alternatives, not {size}")
        if choice not in range(1, size + 1):
            raise InputError(
                f"{path}, row {index + 1} of {names.chosen}: the choice {choice:g} is outside its "
                f"menu of {size}; choices count from 1 among the menu's members"
            )
        picks.append(menus[-1][int(choice) - 1])
    if orders:
        menus = _in_display_order(menus, len(pool), orders, path)
    positions = [menu.index(pick) for menu, pick in zip(menus, picks, strict=True)]
    return Choices.of(pool, menus, positions, ordered=orders is not None, where=where)


def _array(data: dict[str, Any], key: str, lengths: tuple[str, ...], path: Path) -> Floats:
    if missing := [name for name in (key, *lengths) if name not in data]:
        raise InputError(f"{path} lacks {missing[0]!r}")
    rows, wanted = data[key], tuple(data[name] for name in lengths)
    if not isinstance(rows, list) or len(rows) != wanted[0] or not rows:
        found = f"has {len(rows)}" if isinstance(rows, list) else "is no list"
        raise InputError(
            f"{path}: {key} should have {lengths[0]} = {wanted[0]!r} rows, and {found}"
        )
    for index, row in enumerate(rows):
        try:
            values = np.array(row, np.float64)
        except (TypeError, ValueError, OverflowError):
            values = np.array(np.nan)
        if not np.isfinite(values).all():
            raise InputError(f"{path}, row {index + 1} of {key}: NaN, or not a finite number")
        if values.shape != wanted[1:]:
            expected = f"{lengths[1]} = {wanted[1]!r} numbers" if wanted[1:] else "one number"
            raise InputError(f"{path}, row {index + 1} of {key}: should be {expected}")
    return np.array(rows, np.float64)


def _in_display_order(
    menus: list[list[int]], pool: int, orders: Path, path: Path
) -> list[list[int]]:
    """The pool's order is that of the sorted identifiers, which each row's menu then confirms."""
    problems = read_json(orders)
    try:
        listed = [each["order"] for menu in problems["problems"] for each in menu["presentations"]]
        rows = {name: i for i, name in enumerate(sorted({n for order in listed for n in order}))}
    except (KeyError, TypeError):
        raise InputError(
            f"{orders} should list 'problems', each with 'presentations' that have an 'order'"
        ) from None
    if len(listed) != len(menus) or len(rows) != pool:
        raise InputError(
            f"{orders} has {len(listed)} presentations of {len(rows)} alternatives, and {path} has "
            f"{len(menus)} of {pool}, so they cannot be matched: give the choices as a long table"
        )
    shown = [[rows[name] for name in order] for order in listed]
    for index, (order, menu) in enumerate(zip(shown, menus, strict=True)):
        if sorted(order) != menu:
            raise InputError(f"{path}, row {index + 1}: not the menu that {orders} has there")
    return shown
