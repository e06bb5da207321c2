"""From a model's name to its backend, which is imported only now."""

import os
import sys
from importlib import import_module
from typing import cast

from lmchoice.answers.contract import Backend
from lmchoice.backends.access import LoadOptions, service_of
from lmchoice.errors import InputError


def is_network(model: object) -> bool:
    """Whether it is a torch module. If torch was never imported, nothing is."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def open_model(
    name: str | os.PathLike[str], access: LoadOptions | None = None, *, embeds: bool = False
) -> Backend:
    """A model that has fetched no weights and spent nothing, so a bad question costs little."""
    if is_network(name):
        raise InputError(
            f"a live {type(name).__name__} needs its tokenizer: pass "
            "lmchoice.load(network, tokenizer=tokenizer) as the model"
        )
    if not isinstance(name, str | os.PathLike):
        raise InputError(
            f"a model is a name, a folder, or what lmchoice.load gives; got {name!r:.60}"
        )
    name, access = os.fspath(name), access or LoadOptions()
    if (service := service_of(name)) is None:
        if access.base_url or access.file_url:
            raise InputError(f"a base URL goes with a served model, such as openai:{name}")
        if embeds:
            from lmchoice.backends.huggingface.embedder import Embedder

            return cast(Backend, Embedder(name, access))
        from lmchoice.backends.huggingface.model import HuggingFaceModel

        return HuggingFaceModel(name, access)
    if name == f"{service}:":
        raise InputError(f"give the model's name after {name}")
    if (access.revision, access.device, access.precision) != (None, "auto", "auto"):
        raise InputError(
            f"{name} is served, so its revision, device and precision are the server's"
        )
    backend: Backend = import_module(f"lmchoice.backends.served.{service}").Model(name, access)
    return backend
