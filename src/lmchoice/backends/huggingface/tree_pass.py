"""The fast way to a tree's logits: all its branches in one sequence, kept apart by a mask."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from lmchoice.answers.tree import TokenTree
from lmchoice.backends.huggingface.passes import Block, Budget

GEMMA_4 = frozenset({"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"})
# Architectures in which tokens meet only through masked attention, and positions come only from
# `position_ids`. Each is tested against plain passes; see "Changing things" in the docs.
ARCHITECTURES = GEMMA_4 | {
    "cohere", "cohere2", "gemma", "gemma2", "gemma3", "gemma3_text", "glm4", "gpt2", "gpt_neox",
    "gpt_oss", "granite", "llama", "ministral", "mistral", "mixtral", "olmo", "olmo2", "olmo3",
    "olmoe", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2",
}  # fmt: skip
# Architectures whose other layers are gated delta nets, for `hybrid_pass`.
HYBRIDS = frozenset({"qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen3_5_text"})
# These read the mask for each layer from `layer_types`. In the others a window covers all layers.
_MASK_BY_LAYER = GEMMA_4 | {
    "cohere2", "gemma2", "gemma3", "gemma3_text", "gpt_oss", "ministral", "olmo3", "qwen2",
    "qwen3", "smollm3",
}  # fmt: skip
_WINDOW_EVERYWHERE = frozenset({"mistral", "mixtral", "phi3", "qwen3_moe", "starcoder2"})


def supports(network: Any) -> bool:
    return _built_in_type(network) in ARCHITECTURES


def is_hybrid(network: Any) -> bool:
    return _built_in_type(network) in HYBRIDS


def _built_in_type(network: Any) -> str | None:
    """A class from elsewhere may carry a known name and still work differently."""
    built_in = type(network).__module__.startswith("transformers.models.")
    return network.config.model_type if built_in else None


def tree_pass(network: Any, tree: TokenTree, budget: Budget) -> Iterator[Block]:
    """Run the nodes in order, a chunk at a time.

    In depth-first order, all that a chunk needs from earlier ones is its first node's ancestors.
    So the cache never holds more than one path, and time is linear in the size of the tree.
    """
    nodes = Nodes(tree, network.device)
    cache: Any = DynamicCache()  # built without the config, so that no layer drops old keys
    keys = nodes.tokens[:0]  # the nodes whose keys the cache holds
    for chunk in _chunks(tree, budget):
        if chunk[0]:
            ancestors = torch.nonzero(nodes.ends[keys] > chunk[0])[:, 0]
            keys = keys[ancestors]
            for layer in cache.layers:
                kept = ancestors.to(layer.keys.device)  # a live model's layers may be spread
                layer.keys, layer.values = layer.keys[:, :, kept], layer.values[:, :, kept]
        keys, block = nodes.run(network, chunk, keys, cache)
        if block[0]:
            yield block
        del block


class Chunk(NamedTuple):
    """What one call reads. Its own tokens are the queries, and the last of the keys."""

    tokens: Tensor
    depths: Tensor  # of the keys
    visible: Tensor  # [queries, keys]
    kept: list[int]  # the queries whose logits are wanted

    def inputs(self, network: Any, *, masked: bool = True) -> dict[str, Any]:
        """Unless `masked`, each mask is a stand-in that holds only its layers' window."""

        def mask(window: float) -> Tensor:
            if not masked:
                return torch.full((1, 1, 1, 1), window, dtype=torch.float32)
            hidden = ~self.within(window)
            additive = torch.zeros_like(hidden, dtype=network.dtype)
            return additive.masked_fill_(hidden, torch.finfo(network.dtype).min)[None, None]

        by_count = shares_keys(network.config) and self.kept[0] == len(self.tokens) - len(self.kept)
        return {
            "input_ids": self.tokens[None],
            "position_ids": self.positions[None],
            "attention_mask": _masks(network, mask),
            "logits_to_keep": len(self.kept) if by_count else self.tokens.new_tensor(self.kept),
        }

    @property
    def positions(self) -> Tensor:
        return self.depths[-len(self.tokens) :]

    def within(self, window: float) -> Tensor:
        """[queries, keys]: what a layer with this sliding window sees."""
        if window == math.inf:
            return self.visible
        return self.visible & (self.depths > self.positions[:, None] - int(window))


class Nodes:
    """A tree on the network's device."""

    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        self._wanted = tree.wanted
        self.tokens, self._depths, self.ends = torch.tensor(
            [tree.tokens, tree.depths, tree.ends], device=device
        )

    def run(
        self, network: Any, chunk: Sequence[int], keys: Tensor, cache: Any
    ) -> tuple[Tensor, Block]:
        """Add `chunk` to a cache that holds the nodes `keys`. Gives what it then holds."""
        chunk, places = self.reading_order(network, chunk)
        queries = keys.new_tensor(chunk)
        keys = torch.cat([keys, queries])
        inputs = self.inputs(network, queries, keys, places or [len(chunk) - 1])
        logits = network(**inputs, cache=cache, use_cache=True).logits[0]
        return keys, ([chunk[place] for place in places], logits)

    def reading_order(self, network: Any, chunk: Sequence[int]) -> tuple[Sequence[int], list[int]]:
        """The nodes as the network is to read them, and the places of those that are wanted."""
        if shares_keys(network.config):
            chunk = sorted(chunk, key=self._wanted.__getitem__)
        return chunk, [place for place, node in enumerate(chunk) if self._wanted[node]]

    def visible(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[queries, keys]: whether the key is the query or one of its ancestors."""
        return torch.logical_and(keys <= queries[:, None], queries[:, None] < self.ends[keys])

    def inputs(
        self, network: Any, queries: Tensor, keys: Tensor, kept: list[int]
    ) -> dict[str, Any]:
        """The arguments that read the nodes `queries`, with logits at the places `kept`."""
        return self.chunk(queries, keys, kept).inputs(network)

    def chunk(self, queries: Tensor, keys: Tensor, kept: list[int]) -> Chunk:
        """`keys` ends with `queries`."""
        return Chunk(self.tokens[queries], self._depths[keys], self.visible(queries, keys), kept)


def _chunks(tree: TokenTree, budget: Budget) -> list[Sequence[int]]:
    """Runs of nodes within the budget, of even size so that none is wastefully small."""
    nodes = range(len(tree))
    count = max(math.ceil(len(nodes) / budget.tokens), math.ceil(sum(tree.wanted) / budget.rows))
    size = min(math.ceil(len(nodes) / count), budget.tokens)
    found: list[Sequence[int]] = []
    start = wanted = 0
    for place, node in enumerate(nodes):
        if place - start == size or wanted + tree.wanted[node] > budget.rows:
            found.append(nodes[start:place])
            start, wanted = place, 0
        wanted += tree.wanted[node]
    return [*found, nodes[start:]]


def shares_keys(config: Any) -> bool:
    """Its later layers reuse earlier keys, and so can skip all but a count of last queries."""
    return bool(getattr(config.get_text_config(), "num_kv_shared_layers", 0))


def ignores_window(network: Any) -> bool:
    """Its attention lacks the config's sliding window, which a default cache would keep to."""
    windowed = network.config.model_type in _MASK_BY_LAYER | _WINDOW_EVERYWHERE
    return supports(network) and not windowed and _window(network) is not None


def _window(network: Any) -> int | None:
    return getattr(network.config.get_text_config(), "sliding_window", None)


def _masks(network: Any, mask: Callable[[float], Tensor]) -> Tensor | dict[str, Tensor | None]:
    """transformers uses a ready mask as it is, so a sliding window must be built into it."""
    kind, window = network.config.model_type, _window(network) or math.inf
    if kind in HYBRIDS:
        return {"full_attention": mask(math.inf), "linear_attention": None}
    if kind in _MASK_BY_LAYER:
        return {"full_attention": mask(math.inf), "sliding_attention": mask(window)}
    return mask(window if kind in _WINDOW_EVERYWHERE else math.inf)
