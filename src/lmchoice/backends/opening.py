"""From a model's name to its backend."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lmchoice.errors import InputError, ModelError

if TYPE_CHECKING:
    from lmchoice.backends.huggingface.model import HuggingFaceModel

_SERVED = ("openai:", "anthropic:", "ollama:", "vllm:", "llamacpp:")


def open_model(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
) -> HuggingFaceModel:
    """A model that has fetched no weights yet, so that a bad question costs no large download."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a model is a Hugging Face id or a folder, got a {type(name).__name__}")
    name = os.fspath(name)
    if name.startswith(_SERVED):
        raise ModelError(
            f"{name}: served models are not supported; give a Hugging Face id or folder"
        )

    from lmchoice.backends.huggingface.model import HuggingFaceModel

    return HuggingFaceModel(name, revision, device, precision, trust_remote_code)
