"""The ways in which one question's options are shown: their orders, and their labels."""

import random
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import permutations
from math import factorial
from typing import NamedTuple

from lmchoice.answers.positional import positional_option
from lmchoice.answers.question import OPTIONS_HERE, Prompt, Question, with_options

ALL_UP_TO = 720  # orders; `all` means a balanced design beyond this
_INSTEAD_OF_ALL = 120
_IN_OPTION_TEMPLATE = re.compile(r"\{(label|option)\}")

Order = tuple[int, ...]


class Permutation(NamedTuple):
    """For each position, the number of the option there, and of its label."""

    options: Order
    labels: Order


class Design(NamedTuple):
    showings: tuple[Permutation, ...]
    orders: int  # so many of the first are the orders asked for, with the labels in their places
    positions: tuple[int, ...]  # in these only the lines move: each keeps its option and label
    labels: tuple[int, ...]  # in these only the labels move


def design_of(question: Question) -> Design:
    orders = None if fixing_option(question) else question.orders
    separated = question.labels is not None and question.separate_labels
    design = design_for(question.movable, orders, separated)
    if not question.ends_in_tie:
        return design
    last = question.movable
    showings = (
        Permutation((*each.options, last), (*each.labels, last)) for each in design.showings
    )
    return design._replace(showings=tuple(showings))


def fixing_option(question: Question, *, asked: bool = False) -> str | None:
    """If other orders were `asked` for, there or elsewhere: an option whose meaning they change."""
    if question.orders in (None, 1) and not asked:
        return None
    return positional_option(question.options[: question.movable], question.labels == "numbers")


def shown_questions(
    question: Question, write: Callable[[str], Prompt] | None = None
) -> list[Question]:
    """A plain question for each permutation. Its options are what the model is to write.

    `write` makes the prompt from the list of options; by default the list replaces {options}.
    """
    if write is None and not question.lists_options:
        plain = _with_list(question.prompt, OPTIONS_HERE)
        return [question if plain == question.prompt else replace(question, prompt=plain)]
    write = write or partial(_with_list, question.prompt)
    labels, meanings, found = question.answers, question.options if question.labels else (), []
    for permutation in design_of(question).showings:
        lines = [_entry(question, i, labels[n]) for i, n in zip(*permutation, strict=True)]
        answers = question.options
        if question.labels:
            answers = tuple(labels[n] for _, n in sorted(zip(*permutation, strict=True)))
        prompt = write("\n".join(lines))
        found.append(
            replace(
                question,
                prompt=prompt,
                options=answers,
                meanings=meanings,
                lines=permutation.options,
                labels=None,
                orders=None,
            )
        )
    return found


def _entry(question: Question, number: int, label: str) -> str:
    """An option as the list shows it. Braces within its own text stay as they are."""
    parts = {"option": question.options[number], "label": label}
    if question.option_template is None or number >= question.movable:
        return f"{label}. {parts['option']}" if question.labels else parts["option"]
    return _IN_OPTION_TEMPLATE.sub(lambda mark: parts[mark[1]], question.option_template)


def _with_list(prompt: Prompt, listed: str) -> Prompt:
    return prompt.map_turns(lambda text: with_options(text, listed))


@lru_cache(256)
def design_for(size: int, wanted: int | str | None, labelled: bool) -> Design:
    """For `size` options that may stand anywhere. `wanted` is a question's `orders`."""
    given = tuple(range(size))
    if wanted in (None, 1) or size == 1:
        return Design((Permutation(given, given),), 1, (), ())
    if wanted == "all":
        wanted = factorial(size) if factorial(size) <= ALL_UP_TO else _INSTEAD_OF_ALL
    turns = _turns(size)
    orders = _balanced(turns, int(wanted or 0))
    places = {Permutation(order, given): place for place, order in enumerate(orders)}
    if not labelled:
        return Design(tuple(places), len(orders), tuple(range(len(orders))), ())
    moved = tuple(places.setdefault(Permutation(turn, turn), len(places)) for turn in turns)
    relabelled = tuple(places.setdefault(Permutation(given, turn), len(places)) for turn in turns)
    return Design(tuple(places), len(orders), moved, relabelled)


def _turns(size: int) -> list[Order]:
    """Williams's Latin square, relabelled so that it begins with the given order."""
    zigzag = [(place + 1) // 2 if place % 2 else -(place // 2) % size for place in range(size)]
    return [tuple(zigzag.index((each + r) % size) for each in zigzag) for r in range(size)]


def _balanced(turns: list[Order], wanted: int) -> list[Order]:
    """Whole Latin squares, each followed by its mirror image, until there are `wanted` orders."""
    size = len(turns)
    if wanted > factorial(size) - size:
        return list(permutations(range(size)))
    orders: dict[Order, None] = {}
    first, generator = turns[0], random.Random(size)
    while len(orders) < wanted:
        for row in first, first[::-1]:
            if len(orders) < wanted:
                orders |= dict.fromkeys(tuple(turn[option] for option in row) for turn in turns)
        # Only `random` itself is promised to stay the same in later Pythons.
        first = tuple(sorted(range(size), key=lambda _: generator.random()))
    return list(orders)
