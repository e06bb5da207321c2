"""A Hugging Face checkpoint, or an adapter for one, that lmchoice loads itself."""

import gc
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from lmchoice.answers.contract import Needed, Source
from lmchoice.answers.tree import TokenTree
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.huggingface import hardware, linear, quantisation
from lmchoice.backends.huggingface.checkpoint import Checkpoint
from lmchoice.backends.huggingface.cuda_graphs import CudaGraphRunner, can_replay
from lmchoice.backends.huggingface.local import LocalModel
from lmchoice.backends.huggingface.passes import Block
from lmchoice.backends.huggingface.tree_pass import is_hybrid, supports, tree_pass
from lmchoice.errors import InputError


class HuggingFaceModel(LocalModel):
    """Opening reads the config and tokenizer. The weights wait for `load` or the first pass."""

    def __init__(self, name: str, access: LoadOptions) -> None:
        if access.precision not in ("auto", *hardware.PRECISIONS):
            raise InputError(
                f"precision must be auto, {', '.join(hardware.PRECISIONS)}; got "
                f"{access.precision!r}"
            )
        self.name = name
        self._free_elsewhere = access.free_elsewhere
        here = access.free_elsewhere is None
        self.device = hardware.choose_device(access.device) if here else torch.device(access.device)
        self._precision = access.precision
        self._resumed: str | None = None
        self._download_to: Path | None = None
        self.checkpoint = checkpoint = Checkpoint(name, access.revision, access.trust_remote_code)
        tokenizer, end_tokens = checkpoint.read_tokenizer(), checkpoint.read_end_tokens()
        self._adopt(checkpoint.config, checkpoint.vocabulary_size, tokenizer, end_tokens)
        if checkpoint.adapter:
            self._notes = checkpoint.adapter.notes

    @cached_property
    def parameters(self) -> int:
        return int(self.checkpoint.skeleton.num_parameters())

    @cached_property
    def source(self) -> Source:
        precision = self._precision
        if precision == "auto":
            precision = self._resumed or self._fitting()
        precision = quantisation.recorded(precision, self.checkpoint.config)
        revision = self.checkpoint.revision
        return Source(self.name, "transformers", revision, precision, self.device.type)

    @property
    def identity(self) -> tuple[str, str]:
        """What, apart from precision, decides its results."""
        return self.checkpoint.revision, self.device.type

    def resume_in(self, precision: str) -> None:
        """Let `auto` mean what it meant before. Call this before `source` is read."""
        self._resumed = precision

    @cached_property
    def network(self) -> Any:
        if self._precision == "auto":
            self._fitting(self.source.precision)
        network = self.checkpoint.read_network(
            self.source.precision, self.device, self._download_to
        )
        linear.lay_out_as_linear(network)
        linear.use_onednn(network.modules())
        # Other architectures, and adapters, may read a layer's weights or their type themselves.
        plain = self.checkpoint.adapter is None and self._is_plain(network)
        if plain and (supports(network) or is_hybrid(network)):
            linear.pack_weights(network)
        if plain and supports(network):
            linear.use_tensor_cores(network)
        return network

    @cached_property
    def replay(self) -> CudaGraphRunner | None:
        suits = self.tree_logits is tree_pass and can_replay(self.network)
        return CudaGraphRunner() if suits and self._is_plain(self.network) else None

    def load(self, download_to: Path | None = None) -> None:
        """Weights that the shared cache lacks go to `download_to`, if given, and not into it."""
        self._download_to = download_to
        _ = self.tree_logits

    def unload(self) -> None:
        """Free the weights. They are read again if they are needed."""
        for name in "network", "replay", "attends_in_blocks":
            vars(self).pop(name, None)
        gc.collect()
        hardware.release(self.device)

    def logits(self, tree: TokenTree, needed: Needed) -> Iterator[Block]:
        return self._logits(self.replay, tree) if self.replay else super().logits(tree, needed)

    def _fitting(self, settled: str | None = None) -> str:
        return self.checkpoint.precision_that_fits(self.device, self._free_elsewhere, settled)

    def _is_plain(self, network: Any) -> bool:
        """Whether all its layers are on one device, and none runs a quantiser's kernels."""
        return not (hardware.is_spread(network) or getattr(network, "is_quantized", False))
