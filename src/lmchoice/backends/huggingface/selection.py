"""Choosing the fastest pass that is right for a network, by trying it against plain passes."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from lmchoice.answers.tree import TreeBuilder
from lmchoice.backends.huggingface import tree_pass
from lmchoice.backends.huggingface.hybrid_pass import HybridCache, hybrid_pass
from lmchoice.backends.huggingface.passes import Block, Budget, Pass, plain_pass, stepwise_pass
from lmchoice.backends.huggingface.tree_cache import TreeCache
from lmchoice.errors import ModelError

# How far rounding can move logits from a plain pass's, as a share of their spread.
_TOLERANCE = {torch.float64: 1e-3, torch.float32: 1e-3, torch.float16: 0.1, torch.bfloat16: 0.3}
# The passes that have a form which remembers its nodes.
CACHES: dict[Pass, type[TreeCache | HybridCache]] = {
    tree_pass.tree_pass: TreeCache,
    hybrid_pass: HybridCache,
}


class Trial:
    """A small tree, and its logits from plain passes. `tokens` are seven or more distinct ones."""

    def __init__(self, network: Any, tokens: list[int]) -> None:
        a, b, c, d, e, f, g = tokens[:7]
        sequences = [(a, b, c, d, e), (a, b, c, f, g)]
        builder = TreeBuilder()
        handles = [builder.add(each[:length]) for each in sequences for length in (3, 4, 5)]
        self._tree, nodes = builder.finish(handles)
        ids = torch.tensor(sequences, device=network.device)
        self._plain = network(input_ids=ids, use_cache=False).logits[:, 2:].float()  # [2, 3, vocab]
        self._expected = dict(
            zip((nodes[h] for h in handles), self._plain.flatten(0, 1), strict=True)
        )
        self._tolerance = _TOLERANCE.get(network.dtype, 0.0)

    def choose_pass(self, network: Any, name: str) -> Pass:
        if not self._plain.amax(-1).isfinite().all():
            return plain_pass  # scoring reports this, if the user's prompt meets it too
        if not _agree(self._plain[0, 0], self._plain[1, 0], self._tolerance):
            raise ModelError(
                f"{name} is not a causal language model: its logits depend on later tokens"
            )
        candidates: list[Pass] = [tree_pass.tree_pass] if tree_pass.supports(network) else []
        if tree_pass.is_hybrid(network):
            candidates.append(hybrid_pass)
        right = (each for each in (*candidates, stepwise_pass) if self.is_passed_by(each, network))
        return next(right, plain_pass)

    def is_passed_by(self, candidate: Pass, network: Any) -> bool:
        # Two chunks, so that the cache is put to use as well.
        # With no room a hybrid reads a stem, whose state it takes from a cache of transformers'.
        budget = Budget(tokens=4, rows=4, cache_bytes=0 if candidate is hybrid_pass else 2**40)
        try:
            blocks: Iterable[Block] = list(candidate(network, self._tree, budget))
        except Exception:  # whatever the network does not support, a plain pass does without
            return False
        return all(
            _agree(row.float(), self._expected[node], self._tolerance)
            for nodes, logits in blocks
            for node, row in zip(nodes, logits, strict=True)
        )


def longest_cacheable(network: Any) -> float:
    """Past this length some rotary embeddings change for all positions, so cached keys go stale."""
    rope = getattr(network.config.get_text_config(), "rope_parameters", None) or {}
    variants = [rope, *(each for each in rope.values() if isinstance(each, dict))]
    lengths = (
        each["original_max_position_embeddings"]
        for each in variants
        if each.get("rope_type") == "longrope"
    )
    return float(min(lengths, default=float("inf")))


def _agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    usable = expected > -1e4  # some models rule tokens out with a huge negative logit
    difference = (found - expected)[usable]
    return bool(difference.std() <= tolerance * expected[usable].std())
