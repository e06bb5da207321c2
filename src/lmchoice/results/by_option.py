"""The table of distributions: a line for each result and option."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats


class OptionValues(NamedTuple):
    """One result's cells in the table: each has an entry for each option, or is None if blank.

    It is far smaller than a `Distribution`, so a large survey can hold one for every line.
    """

    option: Sequence[str]
    joint: Floats | None
    probability: Floats | None
    lower: Floats | None = None
    upper: Floats | None = None
    counts: NDArray[np.int64] | None = None
    target: Floats | None = None

    @classmethod
    def of(cls, d: Distribution, target: Floats | None = None) -> Self:
        lower, upper = d.interval or (None, None)
        counts = d.sample.counts if d.sample else None
        return cls(d.options, d.joint, d.probabilities, lower, upper, counts, target)


def by_option(
    labels: pd.DataFrame, values: Sequence[OptionValues], columns: Sequence[str]
) -> pd.DataFrame:
    """Each line of `labels`, repeated for the options of its entry in `values`.

    `columns` names the table's, in order. Each is one of `labels`, a field of `OptionValues`
    (`count` for `counts`), or `position`: an option's place in its line, from 1.
    """
    sizes = [len(line.option) for line in values]

    def column(name: str) -> Any:
        if name in labels:
            return labels[name].array.repeat(sizes)
        if name == "option":
            return [option for line in values for option in line.option]
        if name == "position":
            return np.concatenate([np.arange(1, size + 1) for size in sizes])
        if name == "count":
            return pd.Series(numbers("counts")).astype("Int64")
        return numbers(name)

    def numbers(field: str) -> Floats:
        blanks = {size: np.full(size, np.nan) for size in set(sizes)}
        blocks = zip((getattr(line, field) for line in values), sizes, strict=True)
        return np.concatenate([blanks[size] if block is None else block for block, size in blocks])

    return pd.DataFrame({name: column(name) for name in columns}, copy=False)
