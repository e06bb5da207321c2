"""The tree pass for small trees on CUDA, where launching kernels takes longer than running them."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lmchoice.answers.tree import ROOT, TokenTree
from lmchoice.backends.huggingface.passes import Block, Budget
from lmchoice.backends.huggingface.tree_pass import GEMMA_4, Nodes, tree_pass

_LARGEST = 512  # nodes; beyond this the device is the slower of the two
_STEP = 64  # trees are padded to a multiple of this, so that few shapes occur
_KEPT = 8  # graphs, each of which holds its own logits
# Those that route tokens to experts, as some of Gemma 4's do.
_ROUTED = GEMMA_4 | {"gpt_oss", "mixtral", "olmoe", "qwen3_moe"}


def can_replay(network: Any) -> bool:
    """Not if the host looks at values on the way, to choose experts or rotary frequencies."""
    rope = str(getattr(network.config.get_text_config(), "rope_parameters", ""))
    varying = network.config.model_type in _ROUTED or "dynamic" in rope or "longrope" in rope
    return bool(network.device.type == "cuda" and not varying)


class CudaGraphRunner:
    """A pass that records a CUDA graph the second time that it meets a shape, and replays it."""

    def __init__(self) -> None:
        self.graphs: dict[tuple[int, int], Callable[[dict[str, Any]], Tensor] | None] = {}
        self._seen: set[tuple[int, int]] = set()
        self._pool = torch.cuda.graph_pool_handle()
        self._lock = threading.Lock()  # a graph has one set of inputs

    def __call__(self, network: Any, tree: TokenTree, budget: Budget) -> Iterator[Block]:
        wanted = [node for node in range(len(tree)) if tree.wanted[node]]
        size, rows = shape = len(tree) + -len(tree) % _STEP, len(wanted) + -len(wanted) % _STEP
        if size > min(_LARGEST, budget.tokens) or rows > budget.rows:
            yield from tree_pass(network, tree, budget)
            return
        nodes = Nodes(_padded(tree, size), network.device)
        every = torch.arange(size, device=network.device)
        inputs = nodes.inputs(network, every, every, wanted + [0] * (rows - len(wanted)))
        with self._lock, torch.cuda.device(network.device):
            if graph := self.graphs.get(shape):
                logits = graph(inputs)
            else:
                logits = network(**inputs, use_cache=False).logits[0]
                if shape in self._seen and shape not in self.graphs and len(self.graphs) < _KEPT:
                    self.graphs[shape] = self._record(network, inputs, logits)
                self._seen.add(shape)
        yield wanted, logits[: len(wanted)]

    def _record(
        self, network: Any, inputs: dict[str, Any], expected: Tensor
    ) -> Callable[[dict[str, Any]], Tensor] | None:
        """None unless a replay gives the very logits of an ordinary call."""
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                logits: Tensor = network(**inputs, use_cache=False).logits[0]
        except RuntimeError:
            return None

        def replay(new: dict[str, Any]) -> Tensor:
            for old, value in zip(_tensors(inputs), _tensors(new), strict=True):
                old.copy_(value)
            graph.replay()
            return logits.clone()

        return replay if replay(inputs).equal(expected) else None


def _tensors(inputs: dict[str, Any]) -> Iterator[Tensor]:
    for value in inputs.values():
        yield from value.values() if isinstance(value, dict) else [value]


def _padded(tree: TokenTree, size: int) -> TokenTree:
    """With first tokens of their own, which no other node sees."""
    more = size - len(tree)
    return replace(
        tree,
        tokens=tree.tokens + tree.tokens[:1] * more,
        parents=tree.parents + [ROOT] * more,
        depths=tree.depths + [0] * more,
        ends=tree.ends + list(range(len(tree) + 1, size + 1)),
        wanted=tree.wanted + [False] * more,
    )
