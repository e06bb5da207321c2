"""Thresholds on agreement with the truth, for CI. What could not be measured does not pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from lmchoice.errors import InputError, keyword
from lmchoice.results.intervals import Interval

NAMES = "min_accuracy", "min_kappa", "min_spearman", "max_ece"
ROUNDING = 1e-9

_LEAST_ANSWERED = 0.5  # of the labelled rows' weight


@dataclass(frozen=True)
class Thresholds:
    """`limits` has some of `NAMES`. With `hold_interval`, all of the interval must meet each."""

    limits: Mapping[str, float] = field(default_factory=dict)
    hold_interval: bool = False

    @classmethod
    def of(cls, given: Mapping[str, object], hold_interval: bool) -> "Thresholds":
        """From those of `NAMES` that `given` has, and that are not None."""
        limits = {}
        for name in (name for name in NAMES if given.get(name) is not None):
            if not (isinstance(limit := given[name], Real) and 0 <= float(limit) <= 1):
                raise InputError(f"{keyword(name)} must be from 0 to 1, got {limit!r:.40}")
            limits[name] = float(limit)
        return cls(limits, hold_interval)

    def check(self, metrics: Mapping[str, Interval], answered: float) -> Iterator[dict[str, Any]]:
        """A line for each, whose `problem` says why it is not met.

        A row with no verdict counts as wrong. The other metrics leave such rows out, so they are
        not taken as measured unless half of the labelled rows are `answered`.
        """
        for name, limit in self.limits.items():
            metric, is_floor = name[4:], name.startswith("min")
            if metric == "accuracy" and "accuracy_all" in metrics:
                metric = "accuracy_all"
            line = {"threshold": name, "limit": limit, "value": None, "could_be": None}
            problem: str | None = f"{metric} cannot be measured"
            if answered < _LEAST_ANSWERED and name != "min_accuracy":
                problem = f"{problem}, as {answered:.0%} of the labelled rows have a verdict"
            elif found := metrics.get(metric):
                end = found.lower if is_floor else found.upper
                line |= {"value": found.estimate, "could_be": end}
                problem = self._problem(metric, found.estimate, end, limit, is_floor)
            yield line | {"answered": answered, "passed": problem is None, "problem": problem}

    def _problem(
        self, metric: str, value: float, end: float, limit: float, is_floor: bool
    ) -> str | None:
        sign, beyond = (-1, f"below {limit:g}") if is_floor else (1, f"above {limit:g}")
        if sign * (value - limit) > ROUNDING:
            return f"{metric} is {value:.4g}, {beyond}"
        if self.hold_interval and not sign * (end - limit) <= ROUNDING:
            return f"{metric} is {value:.4g}, but its interval reaches {end:.4g}, {beyond}"
        return None
