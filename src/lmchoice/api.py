"""The functions that `import lmchoice` offers for asking one question."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from lmchoice.answers.asking import ask
from lmchoice.answers.contract import Backend
from lmchoice.answers.decoding import STANDARD_SWEEP, Decoding, Stack
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.messages import Conversation
from lmchoice.answers.question import (
    Labels,
    Orders,
    Prompt,
    Question,
    Search,
    as_aliases,
    as_options,
    as_stop,
)
from lmchoice.answers.replies import Sampling
from lmchoice.errors import InputError
from lmchoice.loading import as_backend

AliasMap = Mapping[Any, int | str | Iterable[int | str]]


def pick(
    model: Backend | str | os.PathLike[str],
    prompt: str | Conversation,
    options: Iterable[int | str] | None,
    *,
    temperature: float = 1.0,
    top_p: float | None = None,
    top_k: int | None = None,
    min_p: float | None = None,
    stack: Stack = "transformers",
    raw: bool = False,
    system: str | None = None,
    prefill: str = "",
    stop: str | Iterable[str] | None = None,
    aliases: AliasMap | None = None,
    extract: str | None = None,
    template_args: Mapping[str, object] | None = None,
    samples: int | None = None,
    seed: int = 0,
    max_tokens: int | None = None,
    labels: Labels | None = None,
    orders: Orders | None = None,
    tolerance: float | None = None,
    max_nodes: int | None = None,
) -> Distribution:
    """The probability that the model answers with each option.

    The result is exact if the backend allows, and otherwise comes from 100 replies.

    Args:
        model: What `load` gives, or a name or folder for it to load.
        prompt: The user's message, or chat messages: mappings with a role and content. A last
            assistant message begins the reply. {options} in a message becomes the list of options,
            and {{options}} stands for that very text.
        options: Texts or integers. With None, a search finds the most probable answers.
        temperature: 0 is greedy.
        top_p: Keep the top tokens that hold this mass.
        top_k: Keep so many of the most probable tokens.
        min_p: Keep tokens at least this many times as probable as the best.
        stack: Whose order of filters to follow: "transformers", "vllm" or "llama.cpp".
        raw: Continue the prompt as it is, with no chat template.
        system: A system message.
        prefill: Text that begins the reply.
        stop: Without it, a reply counts if it opens with an option as a person would see it. With
            it, only the bare option counts, followed by "end", "newline" or any other text given.
        aliases: Other names that count for an option, such as {"yes": ["yeah", "correct"]}.
        extract: Where a reply holds its answer: a regular expression, or "json:KEY". Replies are
            then counted, as no exact result can be had.
        template_args: Arguments of the chat template.
        samples: Count so many replies, whatever else is possible.
        seed: For replies, where the backend takes one.
        max_tokens: The longest that a reply may be.
        labels: "letters" or "numbers": the model answers with a label of the list at {options}.
        orders: "all" or a number. The result is the mean over orders, and has an `audit`.
        tolerance: Search every tokenisation, until at most this mass is unexplored.
        max_nodes: The most unfinished replies that a search reads.
    """
    [found] = sweep(
        model,
        prompt,
        options,
        decodings=[Decoding(temperature, top_p, top_k, min_p, stack)],
        raw=raw,
        system=system,
        prefill=prefill,
        stop=stop,
        aliases=aliases,
        extract=extract,
        template_args=template_args,
        samples=samples,
        seed=seed,
        max_tokens=max_tokens,
        labels=labels,
        orders=orders,
        tolerance=tolerance,
        max_nodes=max_nodes,
    )
    return found


def sweep(
    model: Backend | str | os.PathLike[str],
    prompt: str | Conversation,
    options: Iterable[int | str] | None,
    *,
    decodings: Iterable[Decoding] = STANDARD_SWEEP,
    raw: bool = False,
    system: str | None = None,
    prefill: str = "",
    stop: str | Iterable[str] | None = None,
    aliases: AliasMap | None = None,
    extract: str | None = None,
    template_args: Mapping[str, object] | None = None,
    samples: int | None = None,
    seed: int = 0,
    max_tokens: int | None = None,
    labels: Labels | None = None,
    orders: Orders | None = None,
    tolerance: float | None = None,
    max_nodes: int | None = None,
) -> list[Distribution]:
    """`pick` under each of `decodings` (the standard 29), which share the model's work.

    The other parameters are those of `pick`.
    """
    settings = list(decodings)
    if not settings or not all(isinstance(each, Decoding) for each in settings):
        raise InputError("decodings must be one or more lmchoice.Decoding objects")
    asked = Prompt.of(prompt, raw=raw, system=system, prefill=prefill, template_args=template_args)
    search = Search.of(options is None, tolerance, max_nodes)
    listed: tuple[str, ...] = ()
    if options is not None:
        listed = as_options(options, searched=search is not None, labelled=labels is not None)
    question = Question(
        asked,
        listed,
        None if stop is None else as_stop(stop),
        labels,
        orders,
        open=options is None,
        aliases=as_aliases(aliases, listed),
        extract=extract,
    )
    sampling = Sampling(samples, seed, max_tokens)
    return ask(as_backend(model), question, settings, sampling, search)
