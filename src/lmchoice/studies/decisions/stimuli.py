"""A task's items, lotteries and menus, and the words in which a model meets them."""

from dataclasses import dataclass, field, replace

import numpy as np

from lmchoice.decisions.data import MAX_CONSEQUENCES, MAX_POOL, Context, Floats
from lmchoice.decisions.inputs.columns import amounts
from lmchoice.decisions.inputs.lotteries import is_long
from lmchoice.decisions.inputs.pools import Pools
from lmchoice.errors import InputError
from lmchoice.runner.settings import fill, placeholders_in
from lmchoice.studies.decisions.chances import chance, vaguely
from lmchoice.studies.decisions.design import Shown
from lmchoice.studies.decisions.schema import MAX_MENU_SIZE, DecisionStudy, Texts
from lmchoice.tables import Table, read_table

MAX_MONEY = 1_000  # lotteries, and distinct outcomes, where those are too many for the SEU models


@dataclass(frozen=True)
class Stimuli:
    names: dict[Context, list[str]]  # of the alternatives, for each context that is studied
    items: list[str] = field(default_factory=list)
    lotteries: Floats = field(
        default_factory=lambda: np.zeros((0, 0))
    )  # (lotteries, K), worst first
    outcomes: list[str] = field(default_factory=list)
    amounts: list[float] | None = None  # of the outcomes, if they are money
    consequences: int = 0
    table: Table | None = None  # of the lotteries
    menus: dict[Context, list[Shown]] = field(default_factory=dict)  # the user's own

    @classmethod
    def read(cls, study: DecisionStudy) -> "Stimuli":
        task = study.task
        found = _read_lotteries(task.lotteries) if task.lotteries else cls({})
        names, items = dict(found.names), []
        if study.matched:
            if not task.lotteries:
                raise InputError(
                    "a matched design is made from the task's lotteries, and it has none"
                )
            names["uncertain"] = names["risky"]
            items = [vaguely(each, found.outcomes) for each in found.lotteries]
        elif task.items:
            names["uncertain"], items = _read_items(task.items)
        menus = (
            _read_menus(task.menus, found.names if study.matched else names) if task.menus else {}
        )
        names = {c: names[c] for c in ("uncertain", "risky") if c in names and c in study.contexts}
        if not names:
            raise InputError(f"the task has no table for the contexts {', '.join(study.contexts)}")
        if not (consequences := len(found.outcomes) or task.consequences):
            raise InputError("a task without lotteries must give its number of `consequences`")
        if task.consequences not in (None, consequences):
            raise InputError(
                f"the lotteries have {consequences} consequences, not {task.consequences}"
            )
        return replace(found, names=names, items=items, consequences=consequences, menus=menus)

    @property
    def by_outcome(self) -> bool:
        """Whether the lotteries came with a row for each outcome."""
        return self.table is not None and is_long(self.table)

    def stated(self, texts: Texts, *, in_words: bool) -> list[str]:
        """Each lottery's text. Under a column for each consequence, by default, all are listed."""
        percents = np.round(self.lotteries * 100, 2)
        tenths, everything = not (percents % 10).any(), not (texts.outcome or self.by_outcome)
        usual = (
            "{outcome}: {probability}" if everything else "{outcome} with a chance of {probability}"
        )
        step, option = 1 if everything else -1, texts.option or "{outcomes}"
        found = []
        for row, shares, cells in zip(self.lotteries, percents, self._cells(option), strict=True):
            parts = [
                {"outcome": outcome, "probability": chance(share, in_words=in_words, tenths=tenths)}
                for outcome, p, share in zip(self.outcomes, row, shares.tolist(), strict=True)
                if p or everything
            ]
            listed = (fill(texts.outcome or usual, part) for part in parts[::step])
            found.append(fill(option, cells | {"outcomes": (texts.separator or "; ").join(listed)}))
        return found

    def _cells(self, option: str) -> list[dict[str, str]]:
        """For each lottery, the first cell that is not blank in each column that `option` names."""
        assert self.table is not None
        table, names = self.table, self.table.text("alternative")
        found: dict[str, dict[str, str]] = {name: {} for name in names}
        for column in set(placeholders_in(option, table.has)) - {"outcomes"}:
            cells = table.text(column, blanks=True)
            for name, cell in zip(names, cells, strict=True):
                if cell and found[name].setdefault(column, cell) != cell:
                    raise InputError(f"{table.source}: {name!r} has more than one {column}")
            if blank := [name for name, own in found.items() if column not in own]:
                raise InputError(f"{table.source}: {blank[0]!r} has no {column}")
        if len({fill(option, own | {"outcomes": name}) for name, own in found.items()}) == 1:
            raise InputError("`option` gives every lottery one text: use {outcomes}, or a column")
        return list(found.values())


def _read_lotteries(path: str) -> Stimuli:
    """Over the outcomes of all of them. An amount is worded as the table first writes it."""
    pools = Pools(path, "risky")
    table, pool = pools.table, pools.of({})
    names: dict[Context, list[str]] = {"risky": list(pool.rows)}
    if len(pool.rows) > MAX_POOL:
        raise InputError(f"{path} has {len(pool.rows):,} lotteries; the limit is {MAX_POOL:,}")
    if not is_long(table):
        money = None if pool.outcomes is None else pool.outcomes[0].tolist()
        return Stimuli(names, [], pool.values, list(pool.columns), money, table=table)
    assert pool.outcomes is not None
    distinct, first = np.unique(amounts(table, "outcome"), return_index=True)
    if len(distinct) > MAX_CONSEQUENCES and max(len(distinct), len(pool.rows)) > MAX_MONEY:
        raise InputError(f"{path}: a study takes up to {MAX_MONEY:,} money lotteries and outcomes")
    lotteries = np.zeros((len(pool.rows), len(distinct)))
    places = np.arange(len(lotteries))[:, None], np.searchsorted(distinct, pool.outcomes)
    np.add.at(lotteries, places, pool.values)
    outcomes = table.text("outcome").iloc[first].tolist()
    return Stimuli(names, [], lotteries, outcomes, distinct.tolist(), table=table)


def _read_items(path: str) -> tuple[list[str], list[str]]:
    table = read_table(path, ["alternative", "description"])
    names = table.text("alternative")
    if len(table) > MAX_POOL:
        raise InputError(f"{path} has {len(table):,} items; the limit is {MAX_POOL:,}")
    if (again := names.duplicated()).any():
        raise table.error(
            names.index[int(again.argmax())], f"{names[again].iloc[0]!r} is listed twice"
        )
    return names.tolist(), table.text("description").tolist()


def _read_menus(path: str, names: dict[Context, list[str]]) -> dict[Context, list[Shown]]:
    table = read_table(path, ["menu", "alternative"])
    members: dict[str, list[str]] = {}
    for label, name in zip(table.text("menu"), table.text("alternative"), strict=True):
        members.setdefault(label, []).append(name)
    rows = {context: {name: i for i, name in enumerate(own)} for context, own in names.items()}
    found: dict[Context, list[Shown]] = {}
    for label, menu in members.items():
        if stray := [name for name in menu if not any(name in own for own in rows.values())]:
            raise InputError(f"{path}: {stray[0]!r}, in menu {label!r}, is no item or lottery")
        if not 2 <= len(set(menu)) == len(menu) <= MAX_MENU_SIZE:
            raise InputError(f"{path}: menu {label!r} needs 2 to {MAX_MENU_SIZE} distinct members")
        if not (homes := [context for context, own in rows.items() if own.keys() >= set(menu)]):
            raise InputError(f"{path}: menu {label!r} mixes items with lotteries")
        for context in homes:
            found.setdefault(context, []).append(tuple(rows[context][name] for name in menu))
    return found
