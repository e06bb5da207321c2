"""The functions that `import lmchoice` offers for asking one question."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, cast, overload

from lmchoice.answers.contract import Backend
from lmchoice.answers.decoding import STANDARD_SWEEP, Decoding, Stack
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.messages import Conversation
from lmchoice.answers.question import (
    Labels,
    Orders,
    Prompt,
    Question,
    ReplyMode,
    Search,
    as_aliases,
    as_options,
    as_stop,
)
from lmchoice.answers.replies import Cost, Sampling, as_budgets
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.opening import open_model
from lmchoice.errors import InputError
from lmchoice.loading import as_backend
from lmchoice.runner.one_question import ask, cells_for, cost

AliasMap = Mapping[Any, int | str | Iterable[int | str]]
_Arguments = ParamSpec("_Arguments")
_Result_co = TypeVar("_Result_co", covariant=True)


@dataclass(frozen=True)
class DeferredModel:
    """A model that is opened only once the question has been checked, as opening may download."""

    name: str
    access: LoadOptions

    @cached_property
    def backend(self) -> Backend:
        return open_model(self.name, self.access)


class _WithDryRun(Protocol[_Arguments, _Result_co]):
    @overload
    def __call__(self, *args: Any, dry_run: Literal[True], **kwargs: Any) -> Cost: ...
    @overload
    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result_co: ...


def with_dry_run(
    function: Callable[_Arguments, _Result_co | Cost],
) -> _WithDryRun[_Arguments, _Result_co]:
    """For type checkers only: the function gives a `Cost` just where `dry_run=True`."""
    return cast(_WithDryRun[_Arguments, _Result_co], function)


@with_dry_run
def pick(
    model: Backend | DeferredModel | str | os.PathLike[str],
    prompt: str | Conversation,
    options: Iterable[int | str] | None,
    *,
    temperature: float = 1.0,
    top_p: float | None = None,
    top_k: int | None = None,
    min_p: float | None = None,
    repetition_penalty: float | None = None,
    stack: Stack = "transformers",
    raw: bool = False,
    system: str | None = None,
    prefill: str = "",
    stop: str | Iterable[str] | None = None,
    aliases: AliasMap | None = None,
    extract: str | None = None,
    reply: ReplyMode | None = None,
    think: bool = False,
    think_budget: int | Iterable[int] | None = None,
    cue: str | None = None,
    margin: float | None = None,
    max_replies: int | None = None,
    template_args: Mapping[str, object] | None = None,
    samples: int | None = None,
    seed: int = 0,
    max_tokens: int | None = None,
    labels: Labels | None = None,
    orders: Orders | None = None,
    tolerance: float | None = None,
    max_nodes: int | None = None,
    dry_run: bool = False,
) -> Distribution | Cost:
    """The probability that the model answers with each option.

    From a local model the result is exact, or else estimated from free replies. A server that
    gives no exact result has 100 replies counted, unless the first one's top-k lists bound it.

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
        repetition_penalty: Divide the positive logits of tokens in the prompt and the reply so far
            by this, and multiply the negative ones, before any other step.
        stack: Whose order of filters to follow: "transformers", "vllm" or "llama.cpp".
        raw: Continue the prompt as it is, with no chat template.
        system: A system message.
        prefill: Text that begins the reply.
        stop: Without it, a reply counts if it opens with an option as a person would see it. With
            it, only the bare option counts, followed by "end", "newline" or any other text given.
        aliases: Other names that count for an option, such as {"yes": ["yeah", "correct"]}.
        extract: Where a reply holds its answer: a regular expression, or "json:KEY". The reply
            is then free.
        reply: "direct" counts a reply that opens with an option, exactly. "free" estimates the
            final answer of whole replies. "auto" is direct if that covers half of the replies, and
            is the default for one setting of a chat with no stop rule or prefill.
        think: Let a reasoning model think first. The reply is then free.
        think_budget: The most tokens of thinking, 2,048 by default. Several give a curve.
        cue: A text such as "Verdict:", which is put after the model's reasons unless it writes
            that itself. The answer is scored there.
        margin: Take free replies until every 95% interval is within this of its middle. By default
            it is 0.05, and gives way to a small budget.
        max_replies: The most free replies to take; 10,000 if only `margin` is given.
        template_args: Arguments of the chat template.
        samples: Count so many replies, whatever else is possible.
        seed: For replies, where the backend takes one.
        max_tokens: The longest that a reply may be.
        labels: "letters" or "numbers": the model answers with a label of the list at {options}.
        orders: "all" or a number. The result is the mean over orders, and has an `audit`.
        tolerance: Search every tokenisation, until at most this mass is unexplored.
        max_nodes: The most unfinished replies that a search reads.
        dry_run: Check the question and ask nothing. The result is then what a server would be sent:
            `requests`, `input_tokens` and `max_output_tokens`. A local model's free replies are in
            `local_replies` and `local_tokens`.
    """
    results: list[Distribution] | Cost = sweep(
        model,
        prompt,
        options,
        decodings=Decoding(temperature, top_p, top_k, min_p, stack, repetition_penalty),
        raw=raw,
        system=system,
        prefill=prefill,
        stop=stop,
        aliases=aliases,
        extract=extract,
        reply=reply,
        think=think,
        think_budget=think_budget,
        cue=cue,
        margin=margin,
        max_replies=max_replies,
        template_args=template_args,
        samples=samples,
        seed=seed,
        max_tokens=max_tokens,
        labels=labels,
        orders=orders,
        tolerance=tolerance,
        max_nodes=max_nodes,
        dry_run=dry_run,
    )
    return results if isinstance(results, Cost) else results[0]


@with_dry_run
def sweep(
    model: Backend | DeferredModel | str | os.PathLike[str],
    prompt: str | Conversation,
    options: Iterable[int | str] | None,
    *,
    decodings: Iterable[Decoding] | Decoding = STANDARD_SWEEP,
    raw: bool = False,
    system: str | None = None,
    prefill: str = "",
    stop: str | Iterable[str] | None = None,
    aliases: AliasMap | None = None,
    extract: str | None = None,
    reply: ReplyMode | None = None,
    think: bool = False,
    think_budget: int | Iterable[int] | None = None,
    cue: str | None = None,
    margin: float | None = None,
    max_replies: int | None = None,
    template_args: Mapping[str, object] | None = None,
    samples: int | None = None,
    seed: int = 0,
    max_tokens: int | None = None,
    labels: Labels | None = None,
    orders: Orders | None = None,
    tolerance: float | None = None,
    max_nodes: int | None = None,
    dry_run: bool = False,
) -> list[Distribution] | Cost:
    """`pick` under each of `decodings` (the standard 29), which share the model's work.

    Replies are direct unless `reply` says otherwise, or `decodings` is a lone `Decoding` and not a
    list. The other parameters are those of `pick`.
    """
    settings = [decodings] if isinstance(decodings, Decoding) else list(decodings)
    if not settings or not all(isinstance(each, Decoding) for each in settings):
        raise InputError("decodings must be one or more lmchoice.Decoding objects")
    asked = Prompt.of(
        prompt,
        raw=raw,
        system=system,
        prefill=prefill,
        template_args=template_args,
        think=think,
        cue=cue,
    )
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
        reply=reply,
    )
    budgets = as_budgets(think_budget, asked.thinks)
    sampling = Sampling(samples, seed, max_tokens, budgets, margin, max_replies)
    backend = model.backend if isinstance(model, DeferredModel) else as_backend(model)
    in_sweep = not isinstance(decodings, Decoding)
    cells = cells_for(backend, question, settings, sampling, search, in_sweep=in_sweep)
    if dry_run:
        return cost(cells)
    return ask(
        question, cells, quiet=not (isinstance(model, DeferredModel) and sys.stderr.isatty())
    )
