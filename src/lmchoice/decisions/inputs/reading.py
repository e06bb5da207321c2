"""Conditions from whatever `fit` and `check` were given."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import pandas as pd

from lmchoice.decisions.data import CONTEXTS, Condition
from lmchoice.decisions.inputs.columns import value_columns
from lmchoice.decisions.inputs.long import COLUMNS, from_long
from lmchoice.decisions.inputs.pools import Pools, Source
from lmchoice.decisions.inputs.stan import from_stan, read_json
from lmchoice.decisions.responses.log_odds import with_odds_or_choices
from lmchoice.errors import InputError
from lmchoice.tables import column_key, read_table

Data = Source | Condition | Sequence[Source | Condition]


def read_conditions(
    data: Data,
    *,
    features: Source | None = None,
    lotteries: Source | None = None,
    orders: str | Path | None = None,
    risky_orders: str | Path | None = None,
    consequences: int | None = None,
    temperatures: Sequence[float] | None = None,
) -> list[Condition]:
    """In the order of `data`. `temperatures` has one value for each condition."""
    sources = as_sources(data)
    tables = zip(CONTEXTS, (features, lotteries), strict=True)
    pools = {context: Pools(each, context) for context, each in tables if each is not None}
    listings = [Path(each) if each else None for each in (orders, risky_orders)]
    conditions, kinds = [], set()
    for source, name in zip(sources, _names(sources), strict=True):
        if isinstance(source, Condition):
            conditions.append(source)
        elif isinstance(source, str | Path) and (stan := _stan_data(Path(source))) is not None:
            kinds.add("stan")
            conditions.append(from_stan(stan, Path(source), name, *listings))
        else:
            kinds.add("table")
            table = read_table(source, COLUMNS, name="the table of choices").stored
            conditions += from_long(table, pools, name, consequences or 0)
    if pools and "table" not in kinds:
        raise InputError("features and lotteries go with a long table of choices; none was given")
    if any(listings) and "stan" not in kinds:
        raise InputError("files of orders go with Stan JSON; a table has a column 'position'")
    for each in conditions:
        if consequences not in (None, each.consequences):
            raise InputError(
                f"{each.name} has {each.consequences} consequences, not {consequences}"
            )
    conditions = list(map(with_odds_or_choices, conditions))
    return conditions if temperatures is None else _with_temperatures(conditions, temperatures)


def as_sources(data: Data, others: Any = ()) -> list[Any]:
    """`others` are further types that a source may have."""
    several = isinstance(data, Iterable) and not isinstance(data, str | pd.DataFrame | Mapping)
    sources: list[Any] = list(cast(Iterable[Any], data)) if several else [data]
    for each in sources:
        if not isinstance(each, (str, Path, pd.DataFrame, Condition, others)):
            raise InputError(
                "choices come as a file's path, a DataFrame or a Condition; "
                f"got {type(each).__name__}"
            )
    return sources


def _stan_data(path: Path) -> dict[str, object] | None:
    content = read_json(path) if path.suffix.lower() == ".json" else None
    return content if isinstance(content, dict) else None


def _names(sources: Sequence[Source | Condition]) -> list[str]:
    """Files' stems, or their paths where two stems are alike."""
    paths = [Path(each if isinstance(each, str | Path) else "choices") for each in sources]
    stems = [path.stem for path in paths]
    return stems if len(set(stems)) == len(stems) else [str(p.with_suffix("")) for p in paths]


def _with_temperatures(
    conditions: list[Condition], temperatures: Sequence[float]
) -> list[Condition]:
    if not isinstance(temperatures, Sized):
        raise InputError(
            f"temperatures is a list, with one for each condition; got {temperatures!r}"
        )
    if len(temperatures) != len(conditions):
        raise InputError(
            f"there are {len(temperatures)} temperatures for {len(conditions)} conditions: "
            + ", ".join(each.name for each in conditions[:10])
        )
    for each, value in zip(conditions, temperatures, strict=True):
        if each.temperature not in (None, value):
            raise InputError(f"{each.name} has the temperature {each.temperature:g}, not {value:g}")
    return [replace(c, temperature=float(t)) for c, t in zip(conditions, temperatures, strict=True)]


def read_predictors(source: Source, conditions: Sequence[Condition]) -> dict[str, list[float]]:
    """A design matrix: a column `condition`, and a column of numbers for each predictor."""
    table = read_table(source, ["condition"], name="the design matrix").stored
    names = table.text("condition")
    if (again := names.duplicated()).any():
        raise table.error(names.index[int(again.argmax())], "the condition is listed twice")
    rows = {name: row for row, name in enumerate(names)}
    if lacking := [each.name for each in conditions if each.name not in rows]:
        raise InputError(f"{table.source} has no row for the condition {lacking[0]!r}")
    order = [rows[each.name] for each in conditions]
    return {
        "temperature" if column_key(name) == "temperature" else name: table.numbers(name)[
            order
        ].tolist()
        for name in value_columns(table)
        if column_key(name) != "condition"
    }
