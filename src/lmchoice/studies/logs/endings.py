"""What a log's finish reasons mean, and what a reader must be told of them."""

from collections import Counter
from collections.abc import Iterable

from lmchoice.answers.finish import as_finish, ending_of
from lmchoice.answers.replies import Finish
from lmchoice.report.prose import listed
from lmchoice.views.wording import quote

_MOST_NAMED = 5


class Endings:
    """`replies` are all of one log's, as (text, finish reason, count).

    A blank reason is no sign of anything in a log that never says that a reply finished: it records
    no reasons, or only the exceptions. In one that does say so, a blank is a reply that did not.
    """

    def __init__(self, replies: Iterable[tuple[str, str, int]]) -> None:
        self._counts: Counter[str] = Counter()
        for _, reason, count in replies:
            self._counts[reason] += count
        self._endings = {reason: ending_of(reason) for reason in self._counts}
        self._blank_is_cut = "stop" in self._endings.values()

    def finish(self, reason: str) -> Finish:
        ending = self._endings[reason]
        return "stop" if ending == "blank" and not self._blank_is_cut else as_finish(ending)

    def is_failure(self, reason: str) -> bool:
        return self._endings[reason] == "error"

    @property
    def notes(self) -> list[str]:
        sentences = []
        if failed := self._named("error"):
            sentences.append(f"Requests that failed count as cut short: {failed}.")
        if unknown := self._named("unknown"):
            sentences.append(
                f"Replies with an unknown finish reason count as cut short: {unknown}."
            )
        blank = sum(n for reason, n in self._counts.items() if self._endings[reason] == "blank")
        if blank and self._blank_is_cut:
            sentences.append(
                f"Replies with no finish reason count as cut short, as others have one: {blank:,}."
            )
        return sentences

    def _named(self, ending: str) -> str:
        named = [
            f"{count:,} with {quote(reason, 40)}"
            for reason, count in self._counts.most_common()
            if self._endings[reason] == ending
        ]
        return listed(named, _MOST_NAMED)
