"""A question in tokens: all that can be settled, or refused, without the model's weights."""

from dataclasses import dataclass

from lmchoice.answers.contract import Model, Rendered, Tokens
from lmchoice.answers.events import spellings, stop_tokens
from lmchoice.answers.question import Question
from lmchoice.errors import InputError


@dataclass(frozen=True)
class Plan:
    question: Question
    prompt: Rendered
    answers: dict[Tokens, int]  # each distinct spelling, and the index of its option
    stop_tokens: tuple[int, ...]


def plan(model: Model, question: Question) -> Plan:
    prompt = model.render(question.prompt)
    _check_fits(model, len(prompt.tokens), "the prompt")
    owners = [
        (index, text) for index, option in enumerate(question.options) for text in spellings(option)
    ]
    spelled = model.vocabulary.spell([text for _, text in owners])
    answers = {tokens: index for (index, _), tokens in zip(owners, spelled, strict=True)}
    _check_fits(
        model, len(prompt.tokens) + max(map(len, answers)), "with its longest answer, the prompt"
    )

    stops = stop_tokens(model.vocabulary, question.stop)
    _check_no_end_inside(question, answers, model.vocabulary.end_tokens.intersection(stops))
    return Plan(question, prompt, answers, tuple(stops))


def _check_fits(model: Model, length: int, what: str) -> None:
    if length > model.context:
        raise InputError(
            f"{what} has {length:,} tokens, past the model's context of {model.context:,}; "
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
