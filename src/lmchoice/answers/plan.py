"""A question in tokens: all that can be settled, or refused, without the model's weights."""

from dataclasses import dataclass
from functools import cached_property

from lmchoice.answers.contract import Model, Rendered, Tokens
from lmchoice.answers.events import LINE_STOP, spellings, stop_tokens
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Cost
from lmchoice.answers.tree import TreeBuilder
from lmchoice.errors import InputError


@dataclass(frozen=True)
class Plan:
    question: Question
    prompt: Rendered
    answers: dict[Tokens, int]  # each distinct spelling, and the index of its option
    stop_tokens: tuple[int, ...]

    @cached_property
    def prefixes(self) -> int:
        """How many distinct beginnings the spellings have, the empty one included."""
        builder = TreeBuilder()
        for tokens in self.answers:
            builder.add(tokens)
        return len(builder) + 1

    @property
    def tokens(self) -> int:
        """How many the model reads to score it."""
        return len(self.prompt.tokens) + self.prefixes - 1

    @property
    def reply_length(self) -> int:
        """Enough tokens for any spelling and its stop."""
        return max(map(len, self.answers)) + 1

    @property
    def cost(self) -> Cost:
        """For a server, which is asked about each prefix in turn."""
        return Cost(self.prefixes, self.prefixes * len(self.prompt.tokens), self.prefixes)


def plan(model: Model, question: Question) -> Plan:
    prompt = model.render(question.prompt)
    check_fits(model.context, len(prompt.tokens), "the prompt")
    owners = [
        (index, text) for index, option in enumerate(question.options) for text in spellings(option)
    ]
    spelled = model.vocabulary.spell([text for _, text in owners])
    answers = {tokens: index for (index, _), tokens in zip(owners, spelled, strict=True)}
    check_fits(
        model.context,
        len(prompt.tokens) + max(map(len, answers)),
        "with its longest answer, the prompt",
    )

    stops = stop_tokens(model.vocabulary, question.stop or LINE_STOP)
    _check_no_end_inside(question, answers, model.vocabulary.end_tokens.intersection(stops))
    return Plan(question, prompt, answers, tuple(stops))


def check_fits(context: int, length: int, what: str) -> None:
    if length > context:
        raise InputError(
            f"{what} has {length:,} tokens, past the model's context of {context:,}; "
            "nothing is ever truncated, so shorten it"
        )


def _check_no_end_inside(
    question: Question, answers: dict[Tokens, int], ends: frozenset[int]
) -> None:
    """A generation config can make any token an end, and the model never writes past one."""
    for tokens, index in answers.items():
        if not ends.isdisjoint(tokens):
            raise InputError(
                f"option {question.options[index]!r} holds a token that ends this model's turn"
            )
