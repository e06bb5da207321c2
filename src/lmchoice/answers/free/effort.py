"""How many free replies a question gets, and how long they may be. This needs no weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import BARELY_ANSWERED, Distribution
from lmchoice.answers.opening import names_of
from lmchoice.answers.question import Question
from lmchoice.answers.replies import (
    DEFAULT_MARGIN,
    USUAL_MOST_REPLIES,
    Cost,
    Request,
    Sampling,
)

_FIRST_CAP = 96
_MOST_CUT, _MOST_LATE, _ENOUGH_LONG = 0.15, 0.03, 0.1  # see `needs_more_room`
_FIRST_ROUND, _FEWEST = 40, 16  # replies; the second where each is long, or has other orders
_DEFAULT_WORK = 5_000  # some ten seconds, for 360M parameters on two cores
_TOKENS_A_STEP = 25  # a step of a small batch takes a CPU as long as so many tokens of a large one
_GROWTH = 8  # the most, from one round to the next
_OPENING_TOKENS = 12  # a wrapper and an ending


@dataclass(frozen=True, eq=False)
class Task:
    """One plain question under one setting. Its result will be averaged over so many `orders`."""

    question: Question
    decoding: Decoding
    sampling: Sampling
    orders: int = 1
    openings: Sequence[float] | None = None  # its exact result, if that is known

    @cached_property
    def request(self) -> Request:
        """For its seeds and its cap."""
        return self.sampling.requests(self.question, self.decoding, 1)[0]

    @property
    def budgets(self) -> tuple[int, ...]:
        return self.sampling.think_budgets if self.question.prompt.thinks else (0,)

    @property
    def has_openings(self) -> bool:
        """Whether the replies that open with an option can be had exactly, and fit the cap."""
        question = self.question
        names = names_of(question.options, question.aliases)
        longest = max(len(name.encode()) for name in names) + _OPENING_TOKENS
        return not question.answers_late and self.first_cap >= longest

    @property
    def margin(self) -> float:
        margin = self.sampling.margin
        return (DEFAULT_MARGIN if margin is None else margin) * math.sqrt(self.orders)

    @property
    def first_cap(self) -> int:
        is_staged = self._is_default and self.request.default_cap and not self.question.prompt.cue
        return min(_FIRST_CAP, self.request.max_tokens) if is_staged else self.request.max_tokens

    @property
    def first_round(self) -> int:
        prompt = self.question.prompt
        usual = (
            _FEWEST if prompt.thinks or prompt.cue else max(_FEWEST, _FIRST_ROUND // self.orders)
        )
        if self.decoding.greedy:
            return 1
        return self._most if self.margin == 0 else min(usual, self._most)

    @property
    def cost(self) -> Cost:
        """The most tokens that it can take. By default, short replies may be more in number."""
        each = max(self.budgets) + len(self.budgets) * self.request.max_tokens
        each += self.request.answer_tokens * bool(self.question.prompt.cue)
        replies = 1 if self.decoding.greedy else self._most
        if not self._is_default:
            return Cost(local_replies=replies, local_tokens=replies * each)
        usual = self.first_round
        return Cost(local_replies=usual, local_tokens=max(usual * each, _DEFAULT_WORK))

    def most_replies(self, count: int, spent: float, mean: float, longest: int) -> int:
        """After `count`, whose last round had such lengths. A small round is not worth taking."""
        most = 1 if self.decoding.greedy else min(self._most, _GROWTH * count)
        if not self._is_default:
            return most
        more = int((_DEFAULT_WORK / self.orders - spent - work(0, longest)) / max(mean, 1))
        return min(most, count + more) if 2 * more >= count else count

    @property
    def _is_default(self) -> bool:
        return self.sampling.margin is None and self.sampling.max_replies is None

    @property
    def _most(self) -> int:
        return self.sampling.max_replies or USUAL_MOST_REPLIES


def needs_more_room(cut: float, long: float, late: float) -> bool:
    """Whether to double the default cap, from three shares of the first replies.

    So many were `cut`, and so many ended in the cap's second half: `long`. So many would have been
    read otherwise under half of the cap, which shows that answers come `late`. With few that are
    long, nothing shows that they do not.
    """
    return min(cut, late) > _MOST_LATE or (cut > _MOST_CUT and long < _ENOUGH_LONG)


def work(tokens: int, steps: int) -> float:
    """The time that a round takes, in tokens. Unlike a clock, it is the same on every run."""
    return tokens + _TOKENS_A_STEP * steps


def shortfall(d: Distribution, task: Task) -> float:
    """About how many times as many replies it would take to come within the task's margin."""
    assert d.estimate is not None
    if (reached := d.margin) is not None:
        if task.orders > 1:  # their mean also has the noise of each one's valid mass
            reached = max(reached, d.estimate.widest_margin(d.valid_mass))
        return 1.0 if reached <= task.margin else 1.1 * (reached / max(task.margin, 1e-6)) ** 2
    _, most = d.estimate.mass_interval(d.valid_mass)
    return 1.0 if most < BARELY_ANSWERED else 2.0
