"""A task's items and lotteries, and the words in which a model meets them."""

from dataclasses import dataclass

import numpy as np

from lmchoice.decisions.data import MAX_POOL, Context, Floats
from lmchoice.decisions.inputs.columns import value_columns
from lmchoice.decisions.inputs.pools import Pools
from lmchoice.errors import InputError
from lmchoice.studies.decisions.schema import DecisionStudy
from lmchoice.tables import read_table

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_LIKELIHOODS = {  # by the highest probability that each covers
    0.005: "out of the question",
    0.15: "very unlikely",
    0.25: "unlikely",
    0.35: "fairly unlikely",
    0.45: "a little less likely than not",
    0.55: "as likely as not",
    0.65: "a little more likely than not",
    0.75: "fairly likely",
    0.85: "likely",
    0.995: "very likely",
    1.01: "certain",
}


@dataclass(frozen=True)
class Stimuli:
    names: dict[Context, list[str]]  # of the alternatives, for each context that is studied
    items: list[str]
    lotteries: Floats  # (lotteries, K), worst consequence first
    outcomes: list[str]
    consequences: int

    @classmethod
    def read(cls, study: DecisionStudy) -> "Stimuli":
        task = study.task
        names: dict[Context, list[str]] = {}
        items, lotteries, outcomes = [], np.zeros((0, 0)), []
        if task.lotteries:
            pools = Pools(task.lotteries, "risky")
            rows, lotteries, *_ = pools.of({})
            names["risky"], outcomes = list(rows), value_columns(pools.table)
            if len(outcomes) != lotteries.shape[1]:
                raise InputError(
                    f"{task.lotteries}: every column but the alternative must be a consequence"
                )
        if study.matched:
            if not task.lotteries:
                raise InputError(
                    "a matched design is made from the task's lotteries, and it has none"
                )
            names["uncertain"], items = (
                names["risky"],
                [_vaguely(each, outcomes) for each in lotteries],
            )
        elif task.items:
            names["uncertain"], items = _read_items(task.items)
        names = {
            context: names[context]
            for context in ("uncertain", "risky")
            if context in names and context in study.contexts
        }
        if not names:
            raise InputError(f"the task has no table for the contexts {', '.join(study.contexts)}")
        if not (consequences := len(outcomes) or task.consequences):
            raise InputError("a task without lotteries must give its number of `consequences`")
        if task.consequences not in (None, consequences):
            raise InputError(
                f"the lotteries have {consequences} consequences, not {task.consequences}"
            )
        return cls(names, items, lotteries, outcomes, consequences)

    def stated(self, *, in_words: bool) -> list[str]:
        """Each lottery's text. Both forms carry the same figures."""
        percents = np.round(self.lotteries * 100, 2)
        tenths = not (percents % 10).any()

        def chance(percent: float) -> str:
            if not in_words:
                return f"{percent:g}%"
            count, whole = (percent / 10, "ten") if tenths else (percent, "a hundred")
            about = "about " * (count != round(count))
            return f"{about}{_spelled(round(count))} time{'s' * (round(count) != 1)} in {whole}"

        return [
            "; ".join(
                f"{outcome}: {chance(p)}" for outcome, p in zip(self.outcomes, row, strict=True)
            )
            for row in percents.tolist()
        ]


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


def _vaguely(lottery: Floats, outcomes: list[str]) -> str:
    words = (next(text for top, text in _LIKELIHOODS.items() if p < top) for p in lottery)
    return (
        "; ".join(f"{outcome} is {text}" for outcome, text in zip(outcomes, words, strict=True))
        + "."
    )


def _spelled(number: int) -> str:
    if number == 100:
        return "a hundred"
    if number < 20:
        return _UNITS.split()[number]
    return _TENS.split()[number // 10 - 2] + (f"-{_spelled(number % 10)}" if number % 10 else "")
