"""A tree's logits, a block at a time, under each decoding setting."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from lmchoice.answers.contract import Model, Needed, Session
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.sampler import Logits
from lmchoice.answers.tree import ROOT, TokenTree
from lmchoice.errors import ModelError


def under_settings(
    model: Model, session: Session, tree: TokenTree, needed: Needed, decodings: Sequence[Decoding]
) -> Iterator[tuple[list[int], Logits]]:
    """Blocks of wanted nodes, none before its ancestors, with a row of `Logits` for each."""
    for nodes, values in session.logits(tree, needed):
        try:
            if any(decoding.repetition_penalty for decoding in decodings):
                yield from _penalised(tree, nodes, values, decodings)
            else:
                yield nodes, Logits(values, decodings)
        except FloatingPointError:
            source = model.source
            half = source.precision.startswith("float16")
            remedy = "use float32 or bfloat16" if half else "check its weights"
            raise ModelError(
                f"{source.model} gave NaN or infinite logits in {source.precision}: {remedy}"
            ) from None
        del values  # before the next block is computed


def _penalised(
    tree: TokenTree, nodes: list[int], values: Tensor, decodings: Sequence[Decoding]
) -> Iterator[tuple[list[int], Logits]]:
    """Each penalty needs a copy of the logits, so the block is cut into as many parts."""
    rows = np.argsort(nodes).tolist()  # depth first, so that no node precedes its ancestors
    step = max(1, len(rows) // len({decoding.repetition_penalty for decoding in decodings}))
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        in_order = [nodes[row] for row in part]
        seen = _seen_tokens(tree, in_order, values.shape[1])
        yield in_order, _PenalisedLogits(values[part].float(), seen, decodings)


def _seen_tokens(tree: TokenTree, nodes: list[int], width: int) -> Tensor:
    """Whether each token is in each node's sequence, [nodes, width]. `nodes` must be sorted."""
    seen, visited = np.zeros((len(nodes), width), dtype=bool), {ROOT}
    for row, node in enumerate(nodes):
        ancestor = node
        while ancestor not in visited:
            visited.add(ancestor)
            # Its descendants are one run of rows, and this row is the first.
            end = bisect_left(nodes, tree.ends[ancestor])
            token = tree.tokens[ancestor]
            seen[row:end, token : token + 1] = True  # a slice: some tokens are read, never written
            ancestor = tree.parents[ancestor]
    return torch.from_numpy(seen)


class _PenalisedLogits(Logits):
    """A penalty reorders the tokens, so only settings with the same one share a `Logits`."""

    def __init__(self, logits: Tensor, seen: Tensor, decodings: Sequence[Decoding]) -> None:
        columns: dict[float, list[int]] = {}
        for column, decoding in enumerate(decodings):
            columns.setdefault(decoding.repetition_penalty or 1.0, []).append(column)
        at = seen.to(logits.device).nonzero(as_tuple=True)
        repeated = logits[at]
        self._parts = []
        for penalty, own in columns.items():
            changed = torch.where(repeated < 0, repeated * penalty, repeated / penalty)
            self._parts.append(Logits(logits.index_put(at, changed), [decodings[c] for c in own]))
        self.device, (self.rows, self.width) = self._parts[0].device, logits.shape
        grouped = [column for own in columns.values() for column in own]
        self._as_given = torch.tensor(grouped, device=self.device).argsort()

    @property
    def greedy_ties(self) -> Tensor:
        return self._joined([part.greedy_ties for part in self._parts])

    def leaders(self, count: int) -> Tensor:
        """Those that come nearest to the top under any penalty."""
        if len(self._parts) == 1:
            return self._parts[0].leaders(count)
        nearness = reduce(torch.maximum, (part._logits - part._top for part in self._parts))
        return nearness.topk(min(count, self.width)).indices

    def probabilities(self, rows: Tensor, tokens: Tensor) -> Tensor:
        return self._joined([part.probabilities(rows, tokens) for part in self._parts])

    def mass(self, rows: Tensor, tokens: Tensor) -> Tensor:
        return self._joined([part.mass(rows, tokens) for part in self._parts])

    def _joined(self, by_penalty: list[Tensor]) -> Tensor:
        return torch.cat(by_penalty, -1)[..., self._as_given]
