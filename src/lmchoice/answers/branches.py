"""An event in tokens: a tree of unfinished replies, and the tokens that make each an answer."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmchoice.answers.contract import Tokens
from lmchoice.answers.endings import Ending, Endings, Ids, TokenSet
from lmchoice.answers.opening import Style, ends
from lmchoice.answers.tree import common_length


class Answer(NamedTuple):
    """An option that has been written out, and the text since."""

    option: int
    style: Style | None = None  # None under stop rules
    tail: bytes = b""


@dataclass(frozen=True, eq=False)
class TokenEvent:
    """Under stop rules a spelling is followed by one of `stops`, and otherwise by an ending."""

    spellings: dict[Tokens, Answer]
    stops: TokenSet | None
    endings: Endings | None

    @cached_property
    def sequences(self) -> list[Tokens]:
        """The spellings, sorted, so that those with a given beginning are one run."""
        return sorted(self.spellings)

    @cached_property
    def owners(self) -> Ids:
        return np.array(
            [self.spellings[tokens].option for tokens in self.sequences], dtype=np.int64
        )

    @cached_property
    def longest(self) -> int:
        return max(map(len, self.sequences))

    @cached_property
    def prefixes(self) -> int:
        """How many distinct beginnings the spellings have, the empty one included."""
        count = 1
        before: Tokens = ()
        for tokens in self.sequences:
            count += len(tokens) - common_length(before, tokens)
            before = tokens
        return count

    @cached_property
    def root(self) -> "Branch":
        return Branch(self, (), 0, len(self.spellings), None, None)

    def outcome(self, reply: Tokens) -> tuple[int | None, int]:
        """The option that `reply` gives in this event, if any, and how many tokens decide that."""
        branch = self.root
        for length, token in enumerate(reply, 1):
            if token not in (fork := branch.fork).onward:
                return next((option for option, own in fork.closing if token in own), None), length
            branch = branch.child(fork.onward.index(token))
        return None, len(reply)

    def ending(self, answer: Answer, begun: bytes = b"") -> Ending:
        if self.endings is None or answer.style is None:
            assert self.stops is not None
            return Ending(self.stops, {})
        return self.endings.usual(answer.style, answer.tail, begun)


class Fork(NamedTuple):
    """Where each token leads from a branch. One that is in neither list gives no answer."""

    onward: list[int]  # those that go on to a spelling come first
    spelled: list[tuple[int, int]]  # for each of those, its run of the event's spellings
    pending: dict[int, Answer]  # for an onward token: the answer whose ending it leaves undecided
    settled: dict[int, int]  # for an onward token: the option that counts unless a longer one does
    closing: list[tuple[int, TokenSet]]  # options, each with the tokens that make it the answer


class Branch:
    """A reply so far: the beginning of spellings `low` to `high`, or an answer, or both."""

    def __init__(
        self,
        event: TokenEvent,
        tokens: Tokens,
        low: int,
        high: int,
        answer: Answer | None,
        fallback: int | None,
    ) -> None:
        if low < high and event.sequences[low] == tokens:
            answer, low = event.spellings[tokens], low + 1
        self.tokens, self.low, self.high, self.answer = tokens, low, high, answer
        self.fallback = fallback  # a shorter option that counts, unless a longer one does
        self._event = event
        self._fork: Fork | None = None
        self._children: dict[int, Branch] = {}
        self._reach: tuple[Ids, Ids] | None = None

    @property
    def fork(self) -> Fork:
        if self._fork is None:
            self._fork = self._forked()
        return self._fork

    @property
    def is_list_marker(self) -> bool:
        """It has got as far as "1.", so more text would make it the start of a list."""
        answer = self.answer
        return bool(answer and answer.style and answer.style.list_marker and answer.tail)

    def child(self, place: int) -> "Branch":
        """The branch after `fork.onward[place]`."""
        if place not in self._children:
            fork, token = self.fork, self.fork.onward[place]
            low, high = fork.spelled[place] if place < len(fork.spelled) else (0, 0)
            answer, fallback = fork.pending.get(token), fork.settled.get(token, self.fallback)
            branch = Branch(self._event, (*self.tokens, token), low, high, answer, fallback)
            self._children.setdefault(place, branch)  # another thread may have been first
        return self._children[place]

    @property
    def reach(self) -> tuple[Ids, Ids]:
        """Pairs of an onward token's place, and an option that can still follow it."""
        if self._reach is None:
            fork, owners = self.fork, self._event.owners[self.low : self.high]
            sizes = [high - low for low, high in fork.spelled]
            pairs = set(
                zip(np.repeat(range(len(sizes)), sizes).tolist(), owners.tolist(), strict=True)
            )
            for place, token in enumerate(fork.onward):
                if token in fork.pending:
                    pairs.add((place, fork.pending[token].option))
                if (fallback := fork.settled.get(token, self.fallback)) is not None:
                    pairs.add((place, fallback))
            places, options = np.array(sorted(pairs), dtype=np.int64).reshape(-1, 2).T
            self._reach = places, options
        return self._reach

    def _forked(self) -> Fork:
        runs = dict(self._runs())
        pending, settled, closing = self._merged_endings(runs)
        claimed = {*runs, *pending, *(token for _, tokens in closing for token in tokens.members)}
        own = None
        if (answer := self.answer) is not None:
            own, undecided = self._event.ending(answer)
            tails = {token: tail for token, tail in undecided.items() if token not in claimed}
            if (endings := self._event.endings) and answer.style is not None:
                for token in runs:
                    tail = answer.tail + (endings.pieces[token] or b"")
                    if (verdict := ends(answer.style, tail, False)) is None:
                        tails[token] = tail
                    elif verdict:
                        settled[token] = answer.option
            pending |= {token: Answer(answer.option, answer.style, t) for token, t in tails.items()}
            closing.append((answer.option, own.without(claimed)))
        if self.fallback is not None:
            rest = TokenSet.of((), complement=True) if own is None else ~own
            closing.append((self.fallback, rest.without({*claimed, *pending})))
        onward = [*runs, *(token for token in pending if token not in runs)]
        return Fork(onward, list(runs.values()), pending, settled, closing)

    def _runs(self) -> Iterator[tuple[int, tuple[int, int]]]:
        """Each token that goes on to a spelling, and the run of those that it leads to."""
        sequences, depth, low = self._event.sequences, len(self.tokens), self.low
        while low < self.high:
            token = sequences[low][depth]
            high = bisect_left(sequences, (*self.tokens, token + 1), low, self.high)
            yield token, (low, high)
            low = high

    def _merged_endings(
        self, runs: dict[int, tuple[int, int]]
    ) -> tuple[dict[int, Answer], dict[int, int], list[tuple[int, TokenSet]]]:
        """Tokens such as "%.", which hold both the last of an option and its ending."""
        pending: dict[int, Answer] = {}
        settled: dict[int, int] = {}
        closing: list[tuple[int, TokenSet]] = []
        if (endings := self._event.endings) is None:
            return pending, settled, closing
        last = {
            endings.pieces[token] or b"": self._event.spellings[*self.tokens, token]
            for token, (low, _) in runs.items()
            if len(self._event.sequences[low]) == len(self.tokens) + 1 and endings.can_merge(token)
        }
        taken: set[int] = set()
        for piece in sorted(last, key=len, reverse=True):
            answer = last[piece]
            tokens, undecided = self._event.ending(answer, piece)
            for token in undecided.keys() - taken:
                pending[token] = answer._replace(tail=undecided[token])
            free = tokens.members - taken
            settled |= dict.fromkeys(free & runs.keys(), answer.option)
            if free - runs.keys():
                closing.append((answer.option, tokens.without({*taken, *runs})))
            taken |= free | undecided.keys()
        return pending, settled, closing
