"""Ways to a tree's logits that assume nothing about how a network mixes its tokens."""

import inspect
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from lmchoice.answers.tree import ROOT, TokenTree

Block = tuple[list[int], Tensor]  # nodes, and the logits after each: [nodes, vocabulary]

_BYTES_A_LOGIT = 48  # with its copies, and the indices and scratch space of a sort
_SHORT = 16  # tokens; stepping through so many beats reading the prompt again for each branch


@dataclass(frozen=True)
class Budget:
    """The most that one forward call may take on."""

    tokens: int
    rows: int  # of logits
    cache_bytes: int

    @classmethod
    def for_device(cls, device: torch.device, vocabulary: int) -> "Budget":
        """Past these sizes matrix products gain nothing, while attention grows."""
        if device.type == "cuda":
            return cls(tokens=2048, rows=max(1, 2**27 // vocabulary), cache_bytes=2**33)
        return cls(tokens=384, rows=max(1, 2**25 // vocabulary), cache_bytes=2**29)

    def halved(self) -> "Budget":
        return Budget(max(1, self.tokens // 2), max(1, self.rows // 2), self.cache_bytes // 2)

    def within(self, free: float, vocabulary: int) -> "Budget":
        """Halved until it suits `free` bytes. In halves, so that a small change in them is none."""
        needed = self.rows * vocabulary * _BYTES_A_LOGIT + 3 * self.cache_bytes
        return (
            self if needed <= free or self.tokens == 1 else self.halved().within(free, vocabulary)
        )


Pass = Callable[[Any, TokenTree, Budget], Iterator[Block]]


def plain_pass(network: Any, tree: TokenTree, budget: Budget) -> Iterator[Block]:
    """Run each whole sequence from its start: no cache, no mask and no padding."""
    leaves = [node for node in range(len(tree)) if tree.ends[node] == node + 1]
    done: set[int] = set()
    for depth, group in groupby(
        sorted(leaves, key=tree.depths.__getitem__), tree.depths.__getitem__
    ):
        same_length = list(group)
        size = max(1, min(budget.tokens, budget.rows) // (depth + 1))
        for start in range(0, len(same_length), size):
            paths = [tree.lineage(leaf) for leaf in same_length[start : start + size]]
            row_of = {
                node: row
                for row, path in enumerate(paths)
                for node in path
                if tree.wanted[node] and node not in done
            }
            if not row_of:
                continue
            done.update(row_of)
            from_end = [tree.depths[node] - depth - 1 for node in row_of]
            tokens = [[tree.tokens[node] for node in path] for path in paths]
            logits = forward(network, tokens, keep=-min(from_end), use_cache=False).logits
            yield list(row_of), logits[list(row_of.values()), from_end]


def stepwise_pass(network: Any, tree: TokenTree, budget: Budget) -> Iterator[Block]:
    """Run the prompt once, then a token at a time, copying the cache wherever branches part.

    This is how beam search runs a model, so it suits recurrent layers too.
    """
    for node in _starts(tree):
        output = forward(network, [list(tree.sequence(node))], keep=1, use_cache=True)
        if tree.wanted[node]:
            yield [node], output.logits[:, -1]
        # One batch of caches waits at each level, so the levels share the budget.
        levels = max(tree.depths[node : tree.ends[node]]) - tree.depths[node] + 2
        size = max(
            1, min(budget.rows, budget.cache_bytes // (levels * size_in_bytes(output.cache) + 1))
        )
        pending = _batches_below(tree, [node], output.cache, size)
        while pending:
            cache, rows, nodes = pending.pop()
            cache = deepcopy(cache)
            cache.reorder_cache(torch.tensor(rows, device=network.device))
            tokens = [[tree.tokens[each]] for each in nodes]
            output = forward(network, tokens, keep=1, use_cache=True, cache=cache)
            if wanted := [row for row, each in enumerate(nodes) if tree.wanted[each]]:
                yield [nodes[row] for row in wanted], output.logits[wanted, -1]
            pending += _batches_below(tree, nodes, output.cache, size)


def forward(
    network: Any, tokens: list[list[int]], *, keep: int, use_cache: bool, cache: Any = None
) -> Any:
    """One call on sequences of equal length, with logits for at least the last `keep` positions."""
    extra: dict[str, Any] = {} if cache is None else {"cache": cache}
    if "logits_to_keep" in inspect.signature(network.forward).parameters:
        extra["logits_to_keep"] = keep
    ids = torch.tensor(tokens, device=network.device)
    return network(input_ids=ids, use_cache=use_cache, **extra)


def _starts(tree: TokenTree) -> Iterator[int]:
    """The highest nodes that are wanted, or from which several short branches part."""
    node = ROOT + 1
    while node < len(tree):
        end = tree.ends[node]
        parts = node + 1 < end and tree.ends[node + 1] < end
        if tree.wanted[node] or (
            parts and max(tree.depths[node:end]) <= tree.depths[node] + _SHORT
        ):
            yield node
            node = end
        else:
            node += 1


def _batches_below(
    tree: TokenTree, parents: list[int], cache: Any, size: int
) -> list[tuple[Any, list[int], list[int]]]:
    """The children of `parents` in batches, each with its parents' cache and their rows in it."""
    rows, nodes = [], []
    for row, parent in enumerate(parents):
        below = tree.children(parent)
        rows += [row] * len(below)
        nodes += below
    return [(cache, rows[i : i + size], nodes[i : i + size]) for i in range(0, len(nodes), size)]


def size_in_bytes(value: object) -> int:
    """The size of the tensors in a cache, whatever its layers call them."""
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, dict):
        return size_in_bytes(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(size_in_bytes, value))
    return size_in_bytes(vars(value)) if hasattr(value, "reorder_cache") else 0
