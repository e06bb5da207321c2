"""Sentence embeddings from a checkpoint in the sentence-transformers layout.

That library is not used: it cuts a long text short without a word, which would change stored
vectors, and it needs scikit-learn.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from lmchoice.answers.contract import Capabilities, Source
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.huggingface.checkpoint import Checkpoint
from lmchoice.errors import InputError, ModelError

_POOLINGS = ("mean_tokens", "cls_token", "lasttoken")


class Embedder:
    """On the CPU in float32, a text at a time, so that a vector depends on its text alone."""

    capabilities = Capabilities()
    meter = None
    parameters = 2 * 10**7  # only weighs its work in a progress bar

    def __init__(self, name: str, access: LoadOptions) -> None:
        self._checkpoint = Checkpoint(name, access.revision, access.trust_remote_code, causal=False)
        self._tokenizer = self._checkpoint.read_tokenizer()
        self.source = Source(name, "transformers", self._checkpoint.revision, "float32", "cpu")
        modules = {
            each["type"].rpartition(".")[2]: each
            for each in self._checkpoint.base.read_json("modules.json") or ()
        }
        if extra := set(modules) - {"Transformer", "Pooling", "Normalize"}:
            raise ModelError(f"{name} has a {extra.pop()} module, which is not supported")
        self._normalises = "Normalize" in modules
        pooling = "Pooling" in modules and self._checkpoint.base.read_json(
            f"{modules['Pooling']['path']}/config.json"
        )
        modes = [
            key.removeprefix("pooling_mode_")
            for key, on in (pooling or {}).items()
            if on is True and "mode_" in key
        ]
        named = {"mean": "mean_tokens", "cls": "cls_token"}.get(
            mode := (pooling or {}).get("pooling_mode", "mean"), mode
        )
        [self._pooling, *more] = modes or [named]
        if more or self._pooling not in _POOLINGS:
            raise ModelError(
                f"{name} pools by {self._pooling} {' '.join(more)}, which is not supported"
            )

    @cached_property
    def _network(self) -> Any:
        return self._checkpoint.read_encoder().float().eval()

    def load(self, download_to: Path | None = None) -> None:
        _ = self._network

    def unload(self) -> None:
        vars(self).pop("_network", None)

    def embeddings(
        self, batches: Sequence[Sequence[str]]
    ) -> Iterator[list[tuple[int, list[list[float]]]]]:
        for place, texts in enumerate(batches):
            yield [(place, list(map(self._embed, texts)))]

    def _embed(self, text: str) -> list[float]:
        inputs = self._tokenizer(text, return_tensors="pt", verbose=False)
        limit = min(
            self._tokenizer.model_max_length,
            getattr(self._checkpoint.config, "max_position_embeddings", 10**9),
        )
        if (length := inputs["input_ids"].shape[1]) > limit:
            raise InputError(
                f"a text of {length} tokens is past the {limit} that {self.source.model} can embed"
            )
        with torch.inference_mode():
            states = self._network(**inputs).last_hidden_state[0]
        vector = {"mean_tokens": states.mean(0), "cls_token": states[0], "lasttoken": states[-1]}[
            self._pooling
        ]
        return list(
            (torch.nn.functional.normalize(vector, dim=0) if self._normalises else vector).tolist()
        )
