"""`lmchoice.load`: a model that is ready to be asked."""

import os
from typing import cast

from lmchoice.answers.contract import Backend
from lmchoice.answers.replies import Meter
from lmchoice.backends.access import Access
from lmchoice.backends.opening import open_model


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


def as_backend(model: Backend | str | os.PathLike[str]) -> Backend:
    """What `load` gave, or a model opened by name, whose weights wait until they are needed."""
    named = isinstance(model, str | os.PathLike) or not hasattr(model, "exact_for")
    return open_model(cast(str, model)) if named else cast(Backend, model)
