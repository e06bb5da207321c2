"""Token sequences merged by their shared beginnings."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from lmchoice.answers.contract import Tokens

ROOT = -1


def common_length(first: Tokens, second: Tokens) -> int:
    """How many tokens they both begin with."""
    return sum(takewhile(bool, map(eq, first, second)))


@dataclass(frozen=True)
class TokenTree:
    """A forest in depth-first order: node i's descendants are the nodes from i + 1 to ends[i] - 1.

    Siblings are sorted by token, so the tree does not depend on the order of its sequences.
    """

    tokens: list[int]
    parents: list[int]  # ROOT for a first token
    depths: list[int]  # a token's position in its sequence
    ends: list[int]
    wanted: list[bool]  # whether the logits after the node are needed

    def __len__(self) -> int:
        return len(self.tokens)

    def lineage(self, node: int) -> list[int]:
        """The nodes from a first token down to `node`."""
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def sequence(self, node: int) -> Tokens:
        return tuple(self.tokens[each] for each in self.lineage(node))

    def children(self, node: int) -> list[int]:
        nodes = []
        child, end = node + 1, len(self) if node == ROOT else self.ends[node]
        while child < end:
            nodes.append(child)
            child = self.ends[child]
        return nodes


class TreeBuilder:
    """Collects sequences. Its handles become node numbers in `finish`."""

    def __init__(self) -> None:
        self._handles: dict[tuple[int, int], int] = {}  # (parent's handle, token) -> handle

    def __len__(self) -> int:
        return len(self._handles)

    def add(self, tokens: Iterable[int], after: int = ROOT) -> int:
        """Add `tokens` below the handle `after`; return the last one's handle."""
        for token in tokens:
            after = self._handles.setdefault((after, token), len(self._handles))
        return after

    def lacking(self, tokens: Tokens) -> int:
        """How many nodes `add(tokens)` would make."""
        after = ROOT
        for held, token in enumerate(tokens):
            if (after, token) not in self._handles:
                return len(tokens) - held
            after = self._handles[after, token]
        return 0

    def finish(self, wanted: Iterable[int]) -> tuple[TokenTree, list[int]]:
        """The tree, and the node of each handle."""
        below: dict[int, list[tuple[int, int]]] = {}
        for (parent, token), handle in sorted(self._handles.items(), reverse=True):
            below.setdefault(parent, []).append((token, handle))

        size = len(self._handles)
        tree = TokenTree([], [], [], list(range(1, size + 1)), [False] * size)
        nodes = [ROOT] * size
        pending = [(token, handle, ROOT, 0) for token, handle in below.get(ROOT, ())]
        while pending:
            token, handle, parent, depth = pending.pop()
            nodes[handle] = node = len(tree)
            tree.tokens.append(token)
            tree.parents.append(parent)
            tree.depths.append(depth)
            pending += ((token, child, node, depth + 1) for token, child in below.get(handle, ()))
        for node in reversed(range(size)):
            if (parent := tree.parents[node]) != ROOT:
                tree.ends[parent] = max(tree.ends[parent], tree.ends[node])
        for handle in wanted:
            tree.wanted[nodes[handle]] = True
        return tree, nodes
