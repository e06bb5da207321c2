"""The functions that `import lmchoice` offers for asking one question."""

import os
from collections.abc import Iterable, Mapping
from typing import cast

from lmchoice.answers.asking import ask
from lmchoice.answers.contract import Backend
from lmchoice.answers.decoding import STANDARD_SWEEP, Decoding, Stack
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.events import LINE_STOP
from lmchoice.answers.question import Labels, Orders, Prompt, Question, Search, as_options, as_stop
from lmchoice.answers.replies import Meter, Sampling
from lmchoice.backends.access import Access
from lmchoice.backends.opening import open_model
from lmchoice.errors import InputError


def load(
    model: str | os.PathLike[str],
    *,
    revision: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    base_url: str | None = None,
    concurrency: int = Access.concurrency,
    max_requests: int | None = None,
    timeout: float = Access.timeout,
) -> Backend:
    """Load a Hugging Face model by id or folder, or name a served one, such as "openai:NAME".

    For a local model, `device` is cpu, cuda, cuda:N or mps; auto takes a GPU if there is one.
    `precision` is float32, bfloat16 or float16; auto takes float32 if it fits, and otherwise
    bfloat16. A checkpoint's own Python code runs only with `trust_remote_code`.

    For a served model, `max_requests` caps all that is ever sent through the result.
    """
    access = Access(
        revision,
        device,
        precision,
        trust_remote_code,
        base_url,
        concurrency=concurrency,
        timeout=timeout,
        meter=Meter(max_requests),
    )
    backend = open_model(model, access)
    backend.load()
    return backend


def pick(
    model: Backend | str | os.PathLike[str],
    prompt: str,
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
    stop: str | Iterable[str] = LINE_STOP,
    template_args: Mapping[str, object] | None = None,
    samples: int | None = None,
    seed: int = 0,
    max_tokens: int | None = None,
    labels: Labels | None = None,
    orders: Orders | None = None,
    tolerance: float | None = None,
    max_nodes: int | None = None,
) -> Distribution:
    """The probability that the model replies with each option and then stops.

    Temperature 0 is greedy, and `stack` sets the order of the filters. `raw` skips the chat
    template, and `prefill` begins the reply. A stop rule is "end", "newline" or any other text.

    The result is exact if the backend allows, and otherwise comes from 100 replies. With `samples`
    it always comes from that many, of at most `max_tokens` each.

    {options} in the prompt becomes the list of options. With `labels`, the model answers with a
    letter or number. With `orders`, the result is the mean over orders, and has an `audit`.

    With a `tolerance`, a search counts every tokenisation and gives bounds. With `options` None, it
    finds the most probable answers. It reads at most `max_nodes` unfinished replies.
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
    prompt: str,
    options: Iterable[int | str] | None,
    *,
    decodings: Iterable[Decoding] = STANDARD_SWEEP,
    raw: bool = False,
    system: str | None = None,
    prefill: str = "",
    stop: str | Iterable[str] = LINE_STOP,
    template_args: Mapping[str, object] | None = None,
    samples: int | None = None,
    seed: int = 0,
    max_tokens: int | None = None,
    labels: Labels | None = None,
    orders: Orders | None = None,
    tolerance: float | None = None,
    max_nodes: int | None = None,
) -> list[Distribution]:
    """`pick` under each of `decodings` (the standard 29). Exact results take one pass."""
    settings = list(decodings)
    if not settings or not all(isinstance(each, Decoding) for each in settings):
        raise InputError("decodings must be one or more lmchoice.Decoding objects")
    asked = Prompt(prompt, raw, system, prefill, dict(template_args or {}))
    search = Search.of(options is None, tolerance, max_nodes)
    listed = () if options is None else as_options(options, searched=search is not None)
    question = Question(asked, listed, as_stop(stop), labels, orders, open=options is None)
    sampling = Sampling(samples, seed, max_tokens)
    return ask(_opened(model), question, settings, sampling, search)


def _opened(model: Backend | str | os.PathLike[str]) -> Backend:
    named = isinstance(model, str | os.PathLike) or not hasattr(model, "exact_for")
    return open_model(cast(str, model)) if named else cast(Backend, model)
