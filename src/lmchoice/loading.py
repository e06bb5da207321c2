"""`lmchoice.load`: a model that is ready to be asked."""

import os
from typing import TYPE_CHECKING, Any, cast

from lmchoice.answers.contract import Backend
from lmchoice.answers.replies import RequestBudget
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.opening import is_network, open_model
from lmchoice.errors import InputError

if TYPE_CHECKING:
    from torch import nn


def load(
    model: "str | os.PathLike[str] | nn.Module",
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    base_url: str | None = None,
    concurrency: int = LoadOptions.concurrency,
    max_requests: int | None = None,
    timeout: float = LoadOptions.timeout,
) -> Backend:
    """Make a model ready to be asked many questions.

    Args:
        model: The hub id or folder of a model or of a PEFT adapter; a served model, such as
            "openai:NAME"; or a live transformers or PEFT model. A live model runs where and as it
            is, is left as it was found, and answers with the weights that it has at each call.
        tokenizer: A live model's transformers tokenizer.
        revision: A branch, tag or commit on the hub.
        device: cpu, cuda, cuda:N or mps. auto takes a GPU if there is one. Under auto or cuda, a
            model that is too large for one GPU spans them all.
        precision: float32, bfloat16 or float16. auto takes float32 if it fits, or else bfloat16.
        trust_remote_code: Let a checkpoint's own Python code run.
        base_url: A served model's address.
        concurrency: The most requests to a server at a time.
        max_requests: The most requests that are ever sent through the result.
        timeout: Seconds to wait for each request.
    """
    if is_network(model):
        from lmchoice.backends.huggingface.live import LiveModel

        given = {"revision": revision, "base_url": base_url}
        given |= {"device": None if device == "auto" else device}
        given |= {"precision": None if precision == "auto" else precision}
        for keyword, value in given.items():
            if value is not None:
                raise InputError(f"a live model is used as it is, so leave out {keyword}={value!r}")
        return LiveModel(model, tokenizer)
    access = LoadOptions(
        revision,
        device,
        precision,
        trust_remote_code,
        base_url,
        concurrency=concurrency,
        timeout=timeout,
        meter=RequestBudget(max_requests),
    )
    if tokenizer is not None and isinstance(model, str | os.PathLike):
        raise InputError(f"tokenizer= goes with a live model; {os.fspath(model)} has its own")
    backend = open_model(cast(str, model), access)
    backend.load()
    return backend


def as_backend(model: Backend | str | os.PathLike[str]) -> Backend:
    """What `load` gave, or a model opened by name, whose weights wait until they are needed.

    Every job begins here, so this is where a live model looks at what its weights are now.
    """
    if isinstance(model, str | os.PathLike) or not hasattr(model, "exact_for"):
        return open_model(cast(str, model))
    if getattr(model, "is_live", False):
        cast(Any, model).refresh()
    return model
