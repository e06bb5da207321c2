"""A question in tokens: all that can be settled, or refused, without the model's weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lmchoice.answers.branches import TokenEvent
from lmchoice.answers.contract import Model, Rendered, Tokens
from lmchoice.answers.question import Question
from lmchoice.answers.replies import DEFAULT_THINK_BUDGET, Cost, Request
from lmchoice.answers.token_events import token_event
from lmchoice.answers.tree import common_length
from lmchoice.errors import InputError, keyword


@dataclass(frozen=True)
class Plan:
    question: Question
    prompt: Rendered
    event: TokenEvent
    context: int  # the most tokens that the model can read
    requests: tuple[int, bool] = 0, True  # if served: how many it takes, and whether that is sure

    @property
    def is_natural(self) -> bool:
        return self.question.stop is None

    @property
    def answers(self) -> dict[Tokens, int]:
        """Each distinct spelling, and the index of its option."""
        return {tokens: answer.option for tokens, answer in self.event.spellings.items()}

    @property
    def stop_tokens(self) -> tuple[int, ...]:
        return () if self.event.stops is None else tuple(self.event.stops.ids.tolist())

    @property
    def branches(self) -> int:
        """How many unfinished replies the model reads.

        Under the natural event it is an estimate: some are skipped, and some are added to look past
        an ending.
        """
        return self.event.prefixes

    @property
    def tokens(self) -> int:
        """How many the model reads to score it."""
        return len(self.prompt.tokens) + self.branches - 1

    @property
    def reply_length(self) -> int:
        """Enough tokens for any spelling and its stop."""
        return self.event.longest + 1

    @property
    def cost(self) -> Cost:
        """For a server, which is asked about each branch in turn."""
        count, is_sure = self.requests
        guessed = count if self.is_natural or not is_sure else 0
        return Cost(count, count * len(self.prompt.tokens), count, guessed)


def plan(model: Model, question: Question) -> Plan:
    prompt = model.render(question.prompt)
    check_fits(model.context, len(prompt.tokens), "the prompt")
    event = token_event(model.vocabulary, question, prompt)
    check_fits(
        model.context, len(prompt.tokens) + event.longest, "with its longest answer, the prompt"
    )
    return Plan(question, prompt, event, model.context)


def added_tokens(plans: Sequence[Plan]) -> Iterator[int]:
    """For each, the tokens that it does not share with the one before."""
    before: Tokens = ()
    for planned in plans:
        yield planned.tokens - common_length(before, planned.prompt.tokens)
        before = planned.prompt.tokens


def room_for_reply(request: Request, context: int, prompt: Tokens) -> int:
    """The most tokens of its reply. A default cap gives way to the context; the user's does not."""
    wanted = 1 if request.default_cap else request.max_tokens
    check_fits(context, len(prompt) + wanted, "with its reply, the prompt")
    budget, most = request.think_budget or 0, most_thinking(context - len(prompt))
    if request.prompt.think and most < budget != DEFAULT_THINK_BUDGET:
        raise InputError(
            f"the model's context leaves room for {most:,} tokens of thinking, not {budget:,}: "
            f"lower {keyword('think_budget')}"
        )
    return min(request.max_tokens, context - len(prompt))


def most_thinking(room: int) -> int:
    """The largest budget that leaves some of a reply's `room` for its answer."""
    return room - min(96, room // 2)


def check_fits(context: int, length: int, what: str) -> None:
    if length > context:
        raise InputError(
            f"{what} has {length:,} tokens, past the model's context of {context:,}; "
            "nothing is ever truncated, so shorten it"
        )
