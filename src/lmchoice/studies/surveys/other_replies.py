"""What models wrote in place of an option."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from lmchoice.answers.distribution import LOW_MASS, Distribution
from lmchoice.views import wording

_LISTED = 100  # replies, for each model and setting
_LONGEST = 300  # characters of a reply
_TRACKED = 50_000  # different replies; past this the rarest are forgotten, so memory stays flat


def said_instead(d: Distribution) -> str | None:
    """The commonest other replies with their shares, if most replies are no option."""
    if d.valid_mass >= LOW_MASS:
        return None
    others = [f"{wording.percent(share)} {text}" for share, text in wording.missed(d)[:3]]
    return "; ".join(others) or None


class UnreadReplies:
    """Counts the sampled replies that gave no option."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], Counter[tuple[str, str]]] = {}
        self._first_rows: dict[tuple[str, str], dict[tuple[str, str], str]] = {}
        self._seen: set[tuple[str, str]] = set()

    def add(self, model: str, row: str, results: Sequence[Distribution], source: str) -> None:
        """One row's results. Rows with the same `source` share their replies, which count once."""
        samples = [(d.decoding, d.sample) for d in results if d.sample and d.sample.unread]
        if not samples or (model, source) in self._seen:
            return
        self._seen.add((model, source))
        for decoding, sample in samples:
            run = model, str(decoding)
            counts = self._counts.setdefault(run, Counter())
            first_rows = self._first_rows.setdefault(run, {})
            for text, times, reading in sample.replies:
                if isinstance(reading, str):
                    counts[reply := (text[:_LONGEST], reading)] += times
                    first_rows.setdefault(reply, row)
            if len(counts) > _TRACKED:
                self._counts[run] = Counter(dict(counts.most_common(_TRACKED // 10)))
                self._first_rows[run] = {reply: first_rows[reply] for reply in self._counts[run]}

    def frame(self) -> pd.DataFrame:
        """The commonest first, each with the first row that had it."""
        lines = [
            (*run, *reply, times, self._first_rows[run][reply])
            for run, counts in self._counts.items()
            for reply, times in counts.most_common(_LISTED)
        ]
        return pd.DataFrame(lines, columns=["model", "decoding", "reply", "reason", "count", "row"])
