"""Counts of replies, and what sampling leaves uncertain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.metrics import Floats
from lmchoice.answers.reader import MISSES, Miss, Reader
from lmchoice.answers.replies import Finish


class Trace(NamedTuple):
    """One reply's thinking, beside what followed it."""

    thought: str
    cut: bool  # it met its budget, and was closed
    reply: str
    reading: int | Miss

    def to_dict(self, options: Sequence[str]) -> dict[str, object]:
        option = options[self.reading] if isinstance(self.reading, int) else None
        return {"thought": self.thought, "cut": self.cut, "reply": self.reply, "option": option}


@dataclass(frozen=True, eq=False)
class Sample:
    """Every reply is counted once: under an option, or under one of `misses`.

    `opening_counts` has, for each option, the replies whose raw text opens with it, however they
    were read in the end. That is the natural event, which an exact result predicts.
    """

    counts: NDArray[np.int64]
    misses: dict[Miss, int]
    replies: list[tuple[str, int, int | Miss]]  # raw text, how often, its reading; commonest first
    opening_counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    traces: Sequence[Trace] = ()  # of the replies that thought

    def __post_init__(self) -> None:
        if not self.opening_counts.size:
            object.__setattr__(self, "opening_counts", np.zeros_like(self.counts))

    @classmethod
    def count(
        cls, reader: Reader, options: int, replies: Mapping[tuple[str, Finish], int]
    ) -> "Sample":
        """Read `replies`, which says how often each text and finish came, for so many `options`."""
        counts, opening_counts = np.zeros((2, options), dtype=np.int64)
        misses, read = dict.fromkeys(MISSES, 0), []
        for (text, finish), times in replies.items():
            reading = reader.read(text, finish)
            if isinstance(reading.answer, int):
                counts[reading.answer] += times
            else:
                misses[reading.answer] += times
            if reading.opening is not None:
                opening_counts[reading.opening] += times
            read.append((text, times, reading.answer))
        read.sort(key=lambda reply: (-reply[1], reply[0]))
        return cls(counts, misses, read, opening_counts)

    @property
    def size(self) -> int:
        return int(self.counts.sum()) + sum(self.misses.values())

    @property
    def thoughts_cut(self) -> int:
        """How many traces met their budget."""
        return sum(trace.cut for trace in self.traces)

    @property
    def unread(self) -> int:
        """How many replies gave no option, for whatever reason."""
        return sum(self.misses.values())

    @property
    def unread_shift(self) -> float:
        """The most that an option's share could move, if every unread reply had an answer."""
        valid = int(self.counts.sum())
        return self.unread / self.size * (1 - int(self.counts.min()) / valid) if valid else 1.0

    def to_dict(self, options: Sequence[str]) -> dict[str, Any]:
        replies = [
            {
                "text": text,
                "count": times,
                "option": options[read] if isinstance(read, int) else None,
            }
            for text, times, read in self.replies
        ]
        counted: dict[str, Any] = {
            "samples": self.size,
            "counts": self.counts.tolist(),
            "opening_counts": self.opening_counts.tolist(),
        }
        if self.traces:
            counted["thoughts_cut"] = self.thoughts_cut
            counted["traces"] = [trace.to_dict(options) for trace in self.traces]
        return (
            counted
            | {str(name): count for name, count in self.misses.items()}
            | {"unread_shift": self.unread_shift, "replies": replies}
        )


def intervals(counts: NDArray[np.int64], total: int) -> tuple[Floats, Floats]:
    """Clopper and Pearson's 95% interval for each share, which never covers less than it says."""
    from scipy.special import betaincinv

    distinct, which = np.unique(counts, return_inverse=True)
    lower = np.where(
        distinct > 0, betaincinv(np.maximum(distinct, 1), total - distinct + 1, 0.025), 0
    )
    upper = np.where(
        distinct < total, betaincinv(distinct + 1, np.maximum(total - distinct, 1), 0.975), 1
    )
    return lower[which], upper[which]


def noise_tv(shares: Floats, count: int) -> float:
    """The mean TV between `shares` and the frequencies in `count` draws from them."""
    from scipy.special import gammaln, xlog1py, xlogy

    # De Moivre's closed form for a binomial's mean absolute deviation.
    p = shares[shares < 1]
    k = np.floor(count * p) + 1
    ways = gammaln(count + 1) - gammaln(k + 1) - gammaln(count - k + 1)
    return float((k * (1 - p) * np.exp(ways + xlogy(k, p) + xlog1py(count - k, -p))).sum() / count)
