"""The tree pass for work in rounds, whose every tree grows from the ones before it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from transformers import DynamicCache

from lmchoice.answers.tree import ROOT, TokenTree
from lmchoice.backends.huggingface.block_attention import BlockAttention
from lmchoice.backends.huggingface.delta_rule import Records, delta_layers
from lmchoice.backends.huggingface.passes import Block, Budget, forward
from lmchoice.backends.huggingface.tree_pass import Chunk, Nodes

_MOST_SLOTS = 2**17
# Queries in a block of attention. Neighbours in a tree share most keys, and replies fewer.
_TREE_BLOCK, _TIP_BLOCK = 16, 4

KeysAndValues = dict[int, tuple[Tensor, Tensor]]  # by layer, each [slots, heads, width]


class Layers(NamedTuple):
    """What a network's layers keep of one node."""

    attention: KeysAndValues  # those of one token, which show their shapes
    size: int  # in bytes, with any recurrent layers' records

    def fitting(self, size: int) -> int:
        """How many slots `size` bytes hold."""
        return min(size // self.size, _MOST_SLOTS)


def one_slot(network: Any) -> Layers:
    layers = keys_and_values(forward(network, [[0]], keep=1, use_cache=True).cache)
    records = map(Records.none_for, delta_layers(network))
    tensors = (tensor for each in (*layers.values(), *records) for tensor in each)
    return Layers(layers, sum(math.prod(x.shape[1:]) * x.element_size() for x in tensors))


def keys_and_values(cache: Any) -> KeysAndValues:
    """Those of one sequence in a cache of transformers', for each layer that has its own."""
    return {
        number: (layer.keys[0].transpose(0, 1), layer.values[0].transpose(0, 1))
        for number, layer in enumerate(cache.layers)
        if getattr(layer, "keys", None) is not None
    }


def enlarged(held: Tensor, count: int) -> Tensor:
    """With `count` rows. On a CPU, memory that is reserved and never written costs nothing."""
    if len(held) >= count:  # an earlier attempt got this far before memory ran out
        return held
    larger = held.new_empty(count, *held.shape[1:])
    larger[: len(held)] = held
    return larger


class _SlotCache(DynamicCache):
    """What one call's attention layers take for their cache. It puts their new keys in `new` slots.

    It gives back the keys of `slots`; or without them, all that it holds.
    """

    def __init__(self, layers: KeysAndValues, new: Tensor, slots: Tensor | None) -> None:
        super().__init__()
        self._held, self._new, self._given = layers, new, slots

    def update(  # type: ignore[override]
        self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[Tensor, ...]:
        return tuple(map(self._updated, self._held[layer], (keys, values)))

    def _updated(self, held: Tensor, new: Tensor) -> Tensor:
        # A live model's layers may be spread over devices.
        held.index_copy_(0, self._new.to(held.device), new[0].transpose(0, 1))
        if self._given is not None:
            held = held.index_select(0, self._given.to(held.device))
        return held.transpose(0, 1)[None]


class Tips(NamedTuple):
    """The ends of some cached sequences, from which they can grow a token at a time."""

    slots: list[int]  # of each one's last node
    depths: Tensor  # of the same
    key_slots: Tensor  # of every node on any of them
    key_depths: Tensor
    visible: Tensor  # [sequences, keys]


class TreeCache:
    """A pass that keeps each node's keys and values in a slot, so that it reads no node twice.

    When `size` bytes of slots are used up, it forgets what the present tree does not hold; and
    failing that, all but one path. With `in_blocks` it attends through `BlockAttention`.
    """

    def __init__(self, slot: Layers, size: int, in_blocks: bool) -> None:
        self.capacity = slot.fitting(size)  # how many nodes it can remember, beside one path
        self._in_blocks, self._reserved = in_blocks, 0
        self._layers = {number: (k[:0], v[:0]) for number, (k, v) in slot.attention.items()}
        self._slots: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._free: list[int] = []

    def __call__(self, network: Any, tree: TokenTree, budget: Budget) -> Iterator[Block]:
        if self._in_blocks:  # attention no longer grows with the square of a chunk
            budget = replace(budget, tokens=2 * budget.tokens)
        self._reserve(max(tree.depths), 2 * budget.tokens)
        slot_of = self._known(tree)
        unread = sum(tree.wanted[node] or node not in slot_of for node in range(len(tree)))
        if unread > len(self._free):
            slot_of = self._forget_all_but(tree, slot_of, [*slot_of][1:])
        # Chunks of even size, so that none is wastefully small.
        count = max(math.ceil(unread / budget.tokens), math.ceil(sum(tree.wanted) / budget.rows))
        size, nodes, start = math.ceil(unread / count), Nodes(tree, network.device), 0
        while chunk := _next_chunk(tree, slot_of, start, size, budget.rows):
            if len(chunk) > len(self._free):
                slot_of = self._forget_all_but(tree, slot_of, tree.lineage(chunk[0])[:-1])
                chunk = _next_chunk(tree, slot_of, chunk[0], size, budget.rows)
            block = self._read(network, tree, nodes, chunk, slot_of)
            start = chunk[-1] + 1
            if block[0]:
                yield block
            del block

    def _read(
        self, network: Any, tree: TokenTree, nodes: Nodes, chunk: list[int], slot_of: dict[int, int]
    ) -> Block:
        """A node is listed only once it is stored, as a call may run out of memory."""
        above, fresh = _ancestors(tree, chunk), reversed(self._free)
        taken = {node: slot_of[node] if node in slot_of else next(fresh) for node in chunk}
        queries, places = nodes.reading_order(network, chunk)
        slots = nodes.tokens.new_tensor([*map(slot_of.get, above), *map(taken.get, queries)])
        keys = nodes.tokens.new_tensor([*above, *queries])
        read = nodes.chunk(keys[len(above) :], keys, places or [len(chunk) - 1])
        logits = self._forward(network, read, slots, _TREE_BLOCK)
        for node in chunk:
            if node not in slot_of:
                slot_of[node] = self._slot(slot_of[tree.parents[node]], tree.tokens[node])
        return [queries[place] for place in places], logits

    @property
    def room(self) -> int:
        """How many nodes it can take before it must forget any."""
        return len(self._free)

    def tips(self, network: Any, tree: TokenTree, leaves: list[int]) -> Tips:
        """For some nodes of the tree that was read last, all of which must have fitted."""
        slot_of, nodes = self._known(tree), Nodes(tree, network.device)
        every = torch.arange(len(tree)).to(nodes.tokens)
        read = nodes.chunk(every[leaves], every, [])
        slots = every.new_tensor([slot_of[node] for node in range(len(tree))])
        return Tips(slots[leaves].tolist(), read.depths[leaves], slots, read.depths, read.visible)

    def extend(
        self, network: Any, tips: Tips, parents: list[int], tokens: list[int]
    ) -> tuple[Tips, Tensor]:
        """Read each token after its parent among `tips`. Gives the new tips, and their logits."""
        new = [self._slot(tips.slots[p], token) for p, token in zip(parents, tokens, strict=True)]
        visible, depths = tips.visible[parents], tips.depths[parents] + 1
        used, own = visible.any(0), torch.eye(len(new)).to(visible)
        tips = Tips(
            new,
            depths,
            torch.cat([tips.key_slots[used], depths.new_tensor(new)]),
            torch.cat([tips.key_depths[used], depths]),
            torch.cat([visible[:, used], own], 1),
        )
        read = Chunk(depths.new_tensor(tokens), tips.key_depths, tips.visible, [*range(len(new))])
        return tips, self._forward(network, read, tips.key_slots, _TIP_BLOCK)

    def _slot(self, parent: int, token: int) -> int:
        if (parent, token) not in self._slots:
            self._slots[parent, token] = self._free.pop()
        return self._slots[parent, token]

    def _forward(
        self, network: Any, read: Chunk, slots: Tensor, block: int, **others: Any
    ) -> Tensor:
        """`slots` are those of the keys. A block of attention has `block` queries."""
        inputs, new = read.inputs(network, masked=not self._in_blocks), slots[-len(read.tokens) :]
        if self._in_blocks:
            inputs["block_attention"] = attention = BlockAttention(read, slots, block)
        cache = _SlotCache(self._layers, new, None if self._in_blocks else slots)
        logits = network(**inputs, **others, cache=cache, use_cache=True).logits[0]
        if self._in_blocks and attention.layers_read < len(self._layers):
            raise NotImplementedError("this network does not pass its arguments on to attention")
        return cast(Tensor, logits)

    def _reserve(self, depth: int, beside: int) -> None:
        """Room for a path and `beside` more nodes, at least."""
        if self._reserved < max(self.capacity, depth + beside):
            count = depth + max(self.capacity, beside + beside // 8)  # later trees are deeper
            self._enlarge(count)
            self._free = [*range(count - 1, self._reserved - 1, -1), *self._free]
            self._reserved = count

    def _enlarge(self, count: int) -> None:
        for number, (keys, values) in self._layers.items():
            self._layers[number] = enlarged(keys, count), enlarged(values, count)

    def _known(self, tree: TokenTree) -> dict[int, int]:
        slot_of = {ROOT: ROOT}
        for node, (parent, token) in enumerate(zip(tree.parents, tree.tokens, strict=True)):
            if parent in slot_of and (edge := (slot_of[parent], token)) in self._slots:
                slot_of[node] = self._slots[edge]
        return slot_of

    def _forget_all_but(
        self, tree: TokenTree, slot_of: dict[int, int], kept: Sequence[int]
    ) -> dict[int, int]:
        """`kept` holds the ancestors of each of its nodes too."""
        before = self._slots.values()
        self._slots = {(slot_of[tree.parents[n]], tree.tokens[n]): slot_of[n] for n in kept}
        self._free += sorted(set(before).difference(self._slots.values()), reverse=True)
        return {ROOT: ROOT} | {node: slot_of[node] for node in kept}


def _next_chunk(
    tree: TokenTree, slot_of: dict[int, int], start: int, size: int, rows: int
) -> list[int]:
    """The next `size` nodes to read from `start` on, or fewer if more than `rows` are wanted."""
    unread = (n for n in range(start, len(tree)) if tree.wanted[n] or n not in slot_of)
    chunk: list[int] = []
    for node in islice(unread, size):
        if (rows := rows - tree.wanted[node]) < 0:
            break
        chunk.append(node)
    return chunk


def _ancestors(tree: TokenTree, chunk: Sequence[int]) -> list[int]:
    """Those of any node in `chunk` that are not in it themselves."""
    seen, found = {ROOT, *chunk}, []
    for node in chunk:
        while (node := tree.parents[node]) not in seen:
            seen.add(node)
            found.append(node)
    return sorted(found)
