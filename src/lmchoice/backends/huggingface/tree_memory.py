"""The tree pass for a search, whose every tree grows from the ones before it."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor
from transformers import DynamicCache

from lmchoice.answers.tree import ROOT, TokenTree
from lmchoice.backends.huggingface.passes import Block, Budget, forward
from lmchoice.backends.huggingface.tree_pass import Nodes, chunks, tree_pass


class Memory:
    """A pass that keeps each node's keys and values in a slot, so that it reads no node twice.

    When the slots are used up it forgets them all, and reads again what the next tree needs.
    """

    def __init__(self) -> None:
        self._slots: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._layers: list[tuple[Tensor, Tensor]] = []  # each [1, heads, slots, width]

    def __call__(self, network: Any, tree: TokenTree, budget: Budget) -> Iterator[Block]:
        self._layers = self._layers or _empty_layers(network, budget.cache_bytes)
        capacity = self._layers[0][0].shape[2]
        if len(tree) > capacity:
            yield from tree_pass(network, tree, budget)
            return
        slot_of = self._known(tree)
        if len(self._slots) + len(tree) + 1 - len(slot_of) > capacity:
            self._slots.clear()
            slot_of = self._known(tree)

        nodes = Nodes(tree, network.device)
        unread = [node for node in range(len(tree)) if tree.wanted[node] or node not in slot_of]
        for chunk in chunks(tree, unread, budget):
            above = _ancestors(tree, chunk)
            cache = self._recall(nodes.tokens.new_tensor([slot_of[node] for node in above]))
            _, block = nodes.run(network, chunk, nodes.tokens.new_tensor(above), cache)
            for node in chunk:
                edge = slot_of[tree.parents[node]], tree.tokens[node]
                slot_of[node] = self._slots.setdefault(edge, len(self._slots))
            self._keep(cache, nodes.tokens.new_tensor([slot_of[node] for node in chunk]))
            if block[0]:
                yield block
            del block

    def _known(self, tree: TokenTree) -> dict[int, int]:
        slot_of = {ROOT: ROOT}
        for node, (parent, token) in enumerate(zip(tree.parents, tree.tokens, strict=True)):
            if parent in slot_of and (edge := (slot_of[parent], token)) in self._slots:
                slot_of[node] = self._slots[edge]
        return slot_of

    def _recall(self, slots: Tensor) -> Any:
        cache = DynamicCache()
        for number, (keys, values) in enumerate(self._layers):
            cache.update(keys.index_select(2, slots), values.index_select(2, slots), number)
        return cache

    def _keep(self, cache: Any, slots: Tensor) -> None:
        for (keys, values), layer in zip(self._layers, cache.layers, strict=True):
            keys.index_copy_(2, slots, layer.keys[:, :, -len(slots) :])
            values.index_copy_(2, slots, layer.values[:, :, -len(slots) :])


def _empty_layers(network: Any, size: int) -> list[tuple[Tensor, Tensor]]:
    """As many slots as `size` bytes hold."""
    layers = forward(network, [[0]], keep=1, use_cache=True, cache=DynamicCache()).cache.layers
    slots = min(size // sum(each.keys.nbytes + each.values.nbytes for each in layers), 2**17)

    def empty(one: Tensor) -> Tensor:
        return one.new_empty(1, one.shape[1], slots, one.shape[3])

    return [(empty(each.keys), empty(each.values)) for each in layers]


def _ancestors(tree: TokenTree, chunk: Sequence[int]) -> list[int]:
    """Those of any node in `chunk` that are not in it themselves."""
    seen, found = {ROOT, *chunk}, []
    for node in chunk:
        while (node := tree.parents[node]) not in seen:
            seen.add(node)
            found.append(node)
    return sorted(found)
