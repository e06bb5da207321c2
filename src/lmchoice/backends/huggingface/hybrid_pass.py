"""The tree pass for hybrids of attention and gated delta nets, as in Qwen3.5.

A node's records in the recurrent layers are many times its keys and values. So only the end of a
sequence is read as a tree. The *stem* above it is read as one plain sequence, which leaves a state.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from lmchoice.answers.contract import Tokens
from lmchoice.answers.tree import ROOT, TokenTree, TreeBuilder, common_length
from lmchoice.backends.huggingface import delta_rule
from lmchoice.backends.huggingface.delta_rule import Records, Start, TreeDeltaRule
from lmchoice.backends.huggingface.passes import Block, Budget, forward
from lmchoice.backends.huggingface.tree_cache import (
    Layers,
    TreeCache,
    enlarged,
    keys_and_values,
    one_slot,
)
from lmchoice.backends.huggingface.tree_pass import Chunk

_WORTH_A_STEM = 128  # tokens; fewer do not repay a call of their own
_SPARED = 64  # of the shared tokens stay out of a stem, as the next prompts may not have them


def hybrid_pass(network: Any, tree: TokenTree, budget: Budget) -> Iterator[Block]:
    """For one tree, with nothing kept for the next."""
    return HybridCache(one_slot(network), 0, in_blocks=False)(network, tree, budget)


class HybridCache:
    """Like `TreeCache`, below one stem at a time."""

    def __init__(self, slot: Layers, size: int, in_blocks: bool) -> None:
        self._slot, self._size, self._in_blocks = slot, size, in_blocks
        self.capacity = slot.fitting(size)
        self._below: _BelowStem | None = None

    def __call__(self, network: Any, tree: TokenTree, budget: Budget) -> Iterator[Block]:
        most = max(3, self._slot.fitting(budget.cache_bytes))
        budget = replace(budget, tokens=min(budget.tokens, max(4, most // 4)))
        for wanted, shared in _runs(tree, most):
            least = max(tree.depths[node] for node in wanted) + 1 - most
            below = self._stem_in(network, tree.sequence(shared), least)
            part, nodes = _part(tree, wanted, len(below.stem))
            for block, logits in below(network, part, budget):
                yield [nodes[each] for each in block], logits
                del logits
            del below

    def _stem_in(self, network: Any, shared: Tokens, least: int) -> "_BelowStem":
        """A stem of `least` or more of the tokens `shared`: the last one, if it will do."""
        length = len(shared) - _SPARED
        if self._below is not None:
            common = common_length(self._below.stem, shared)
            if least <= common == len(self._below.stem):
                return self._below
            length = common if common >= max(least, _WORTH_A_STEM) else length
        stem = shared[: max(least, length if length >= _WORTH_A_STEM else 0)]
        self._below = None  # to free it first
        self._below = _BelowStem(network, stem, self._slot, self._size, self._in_blocks)
        return self._below


def _runs(tree: TokenTree, most: int) -> Iterator[tuple[list[int], int]]:
    """Runs of wanted nodes, each with an ancestor of them all that is at most `most` above any."""
    run: list[int] = []
    shared, deepest = ROOT, 0
    for node in filter(tree.wanted.__getitem__, range(len(tree))):
        above, deepest = shared, max(deepest, tree.depths[node])
        while above != ROOT and tree.ends[above] <= node:
            above = tree.parents[above]
        if run and deepest - (-1 if above == ROOT else tree.depths[above]) > most:
            yield run, shared
            run = []
        shared, deepest = (above, deepest) if run else (tree.parents[node], tree.depths[node])
        run.append(node)
    yield run, shared


def _part(tree: TokenTree, wanted: list[int], start: int) -> tuple[TokenTree, list[int]]:
    """What leads to `wanted` from the depth `start`, as a tree; and each of its nodes in `tree`."""
    builder, handles = TreeBuilder(), dict[int, int]()
    for node in wanted:
        path = []
        while node != ROOT and node not in handles and tree.depths[node] >= start:
            path.append(node)
            node = tree.parents[node]
        for each in reversed(path):
            handles[each] = builder.add([tree.tokens[each]], handles.get(tree.parents[each], ROOT))
    part, _ = builder.finish(handles[node] for node in wanted)
    return part, sorted(handles)


class _BelowStem(TreeCache):
    """Its trees' first tokens follow `stem`, whose keys and values lie before the first slot."""

    def __init__(
        self, network: Any, stem: Tokens, slot: Layers, size: int, in_blocks: bool
    ) -> None:
        super().__init__(slot, size, in_blocks)
        self.stem, self._modules = stem, delta_rule.delta_layers(network)
        cache = forward(network, [list(stem)], keep=1, use_cache=True).cache if stem else None
        if cache is not None:
            self._layers = keys_and_values(cache)
        self._recurrent = {
            layer.layer_idx: (Start.of(layer, cache), Records.none_for(layer))
            for layer in self._modules
        }

    def _enlarge(self, count: int) -> None:
        super()._enlarge(len(self.stem) + count)
        for number, (start, records) in self._recurrent.items():
            self._recurrent[number] = start, Records(*(enlarged(x, count) for x in records))

    def _forward(
        self, network: Any, read: Chunk, slots: Tensor, block: int, **others: Any
    ) -> Tensor:
        delta_rule.install(self._modules)  # each time, as a live model is handed back without it
        rule, length = TreeDeltaRule(self._recurrent, read, slots), len(self.stem)
        stem = torch.arange(length, device=slots.device)
        whole = read._replace(
            depths=torch.cat([stem, read.depths + length]),
            visible=pad(read.visible, (length, 0), value=True),
        )
        slots = torch.cat([stem, slots + length])
        logits = super()._forward(network, whole, slots, block, delta_rule=rule)
        if rule.layers_read != len(self._recurrent):
            raise NotImplementedError("this network's recurrent layers have other code attached")
        return logits
