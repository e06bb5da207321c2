"""The functions that `import lmchoice` offers."""

import os
from collections.abc import Iterable, Mapping, Sequence

from lmchoice.answers.contract import Model
from lmchoice.answers.decoding import STANDARD_SWEEP, Decoding, Stack
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.events import DEFAULT_STOP
from lmchoice.answers.plan import plan
from lmchoice.answers.question import Prompt, Question, as_options, as_stop
from lmchoice.backends.opening import open_model
from lmchoice.errors import InputError


def load(
    model: str | os.PathLike[str],
    *,
    revision: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
) -> Model:
    """Load a causal Hugging Face model, by id or folder.

    `device` is cpu, cuda, cuda:N or mps; auto takes a GPU if there is one. `precision` is float32,
    bfloat16 or float16; auto takes float32 if it fits, and otherwise bfloat16. A checkpoint's own
    Python code runs only with `trust_remote_code`.
    """
    return open_model(
        model,
        revision=revision,
        device=device,
        precision=precision,
        trust_remote_code=trust_remote_code,
    ).load()


def pick(
    model: Model | str | os.PathLike[str],
    prompt: str,
    options: Iterable[int | str],
    *,
    temperature: float = 1.0,
    top_p: float | None = None,
    top_k: int | None = None,
    min_p: float | None = None,
    stack: Stack = "transformers",
    raw: bool = False,
    system: str | None = None,
    prefill: str = "",
    stop: str | Iterable[str] = DEFAULT_STOP,
    template_args: Mapping[str, object] | None = None,
) -> Distribution:
    """The exact probability that the model replies with each option and then stops.

    Temperature 0 is greedy, and `stack` sets the order of the filters. `raw` skips the chat
    template, and `prefill` begins the reply. A stop rule is "end", "newline" or any other text.
    """
    asked = Prompt(prompt, raw, system, prefill, dict(template_args or {}))
    question = Question(asked, as_options(options), as_stop(stop))
    return ask(model, question, [Decoding(temperature, top_p, top_k, min_p, stack)])[0]


def sweep(
    model: Model | str | os.PathLike[str],
    prompt: str,
    options: Iterable[int | str],
    *,
    decodings: Iterable[Decoding] = STANDARD_SWEEP,
    raw: bool = False,
    system: str | None = None,
    prefill: str = "",
    stop: str | Iterable[str] = DEFAULT_STOP,
    template_args: Mapping[str, object] | None = None,
) -> list[Distribution]:
    """`pick` under each of `decodings`, the 29 standard ones by default, from one pass."""
    settings = list(decodings)
    if not settings or not all(isinstance(each, Decoding) for each in settings):
        raise InputError("decodings must be one or more lmchoice.Decoding objects")
    asked = Prompt(prompt, raw, system, prefill, dict(template_args or {}))
    return ask(model, Question(asked, as_options(options), as_stop(stop)), settings)


def ask(
    model: Model | str | os.PathLike[str], question: Question, decodings: Sequence[Decoding]
) -> list[Distribution]:
    from lmchoice.answers.exact import score  # loads torch

    if isinstance(model, str | os.PathLike):
        model = open_model(model)
    elif not hasattr(model, "render"):
        raise InputError(f"model must be a name or come from lmchoice.load, got {type(model)}")
    return score(model, [plan(model, question)], decodings)[0]
