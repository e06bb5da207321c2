"""Attention over a tree on a CPU, which leaves out most of what a mask would only hide.

A masked call compares every query with every key. Here the queries are cut into *groups*. A group's
*trunk*, which all its queries see, is read once with no mask. Each block of neighbouring queries
then reads only the other keys that it sees.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from lmchoice.backends.huggingface.linear import has_onednn, onednn_linear
from lmchoice.backends.huggingface.tree_pass import Chunk, shares_keys

_NAME = "lmchoice_sdpa"
# These three only plan the work. The result is the same whatever they are.
_WORTH_A_TRUNK = 512  # blocks times keys; below this its extra calls cost more than they save
_WORTH_A_GROUP = 2**14, 16  # pairs of query and key that it must move to a trunk; more per key
_CACHED_SCORES = 2**18  # worked on at a time, so that they stay in the processor's cache


def install(network: Any) -> bool:
    """Let a call take `block_attention=`. Any other call runs as it did. False if it cannot."""
    config = network.config.get_text_config()
    suits = network.device.type == "cpu" and network.dtype == torch.float32 and has_onednn()
    if not (suits and config._attn_implementation in ("sdpa", _NAME)):
        return False
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, _mask)
    config._attn_implementation = _NAME
    return True


def _mask(*, config: Any, **options: Any) -> Tensor | None:
    """With no mask, layers that skip to the last queries would take them for the first.

    transformers guards against that only under the name "sdpa".
    """
    if shares_keys(config):
        options["allow_is_causal_skip"] = False
    return sdpa_mask(**options)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    *,
    block_attention: "BlockAttention | None" = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if block_attention is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return block_attention(query[0], key[0], value[0], scale, mask.item())[None], None


class BlockAttention:
    """For the call that reads `chunk`, whose keys are in `slots`. A block has `block` queries."""

    def __init__(self, chunk: Chunk, slots: Tensor, block: int) -> None:
        self.layers_read = 0
        self._chunk, self._slots, self._block = chunk, slots, block
        self._groups: dict[tuple[float, int], list[_Group]] = {}

    def __call__(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: float
    ) -> Tensor:
        """One layer, for the last so many of the chunk's queries: [queries, heads, width].

        `query` is [heads, queries, width], and the others are [key heads, all slots, width].
        """
        self.layers_read += 1
        count = query.shape[1]
        if (window, count) not in self._groups:
            visible = self._chunk.within(window)[-count:]
            self._groups[window, count] = [
                _Group(visible[start:end], start, start - count, self._slots, self._block)
                for start, end in _cut_into_groups(visible.numpy())
            ]
        result = query.new_empty(count, len(query), values.shape[-1])
        # Heads that share their keys become more rows of one head: [heads, queries, group, width].
        query = query.unflatten(0, (len(keys), -1)).transpose(1, 2)
        by_head = result.unflatten(1, (len(keys), -1)).transpose(0, 1)
        for group in self._groups[window, count]:
            by_head[:, group.queries] = group.attend(query[:, group.queries], keys, values, scale)
        return result


def _cut_into_groups(visible: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """Runs of queries. In depth-first order a run's trunk is the least that neighbours share."""
    shared = np.count_nonzero(visible[1:] & visible[:-1], axis=1)
    pending, (fixed, per_key) = [(0, len(visible))], _WORTH_A_GROUP
    while pending:
        start, end = pending.pop()
        if end - start > 2:
            # The trunk's gain on each side, for a cut after each query but the first and last.
            between = shared[start : end - 1]
            trunk = between.min()
            before = np.minimum.accumulate(between)[:-1] - trunk
            after = np.minimum.accumulate(between[::-1])[::-1][1:] - trunk
            sizes = np.arange(2, end - start)
            moved = before * (sizes - 1) + after * (end - start - sizes)
            if moved.max() > fixed + per_key * trunk:
                cut = start + int(sizes[moved.argmax()])
                pending += (cut, end), (start, cut)
                continue
        yield start, end


class _Group:
    """Queries from `start` on. `visible` is [queries, keys], and the first's own key is `own`."""

    def __init__(self, visible: Tensor, start: int, own: int, slots: Tensor, block: int) -> None:
        count = len(visible)
        self.queries = slice(start, start + count)
        in_trunk = torch.from_numpy(visible.numpy().all(0))
        in_trunk[own : own + count or None] = False  # so that every query has a key outside it
        in_trunk &= in_trunk.sum() * count >= _WORTH_A_TRUNK * block
        # One more, whose score is replaced by that of the query's other keys.
        self._trunk = torch.cat([slots[in_trunk], slots[-1:]]) if in_trunk.any() else None

        outside = torch.from_numpy(visible.numpy().any(0)) & ~in_trunk
        others = visible[:, outside]
        blocks = torch.nn.functional.pad(others, (0, 0, 0, -count % block)).unflatten(
            0, (-1, block)
        )
        if blocks.any(1).sum(1).max() > others.shape[1] / 2:  # as along one long prompt
            blocks = others[None]
        seen = blocks.any(1)  # [blocks, keys]
        chosen = seen.argsort(dim=1, descending=True, stable=True)[:, : int(seen.sum(1).max())]
        self._others = slots[outside][chosen]  # [blocks, width]
        allowed = blocks.gather(2, chosen[:, None].expand(-1, blocks.shape[1], -1))
        self._mask = torch.where(allowed, 0.0, torch.finfo(torch.float32).min)[None]
        self._masks: dict[int, Tensor] = {}  # by the number of heads that share their keys

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """`query` and the result are [key heads, queries, heads that share one, width]."""
        heads, count, sharing, width = query.shape
        if sharing not in self._masks:
            self._masks[sharing] = self._mask.repeat_interleave(sharing, 2)
        rows = query.new_empty(heads, self._mask.shape[1] * self._mask.shape[2], sharing, width)
        torch.mul(query, scale, out=rows[:, :count])
        rows[:, count:] = 0
        rows = rows.flatten(1, 2)
        output, log_sums = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            rows.unflatten(1, (len(self._others), -1)),
            _gathered(keys, self._others),
            _gathered(values, self._others),
            attn_mask=self._masks[sharing],
            scale=1.0,
        )
        result: Tensor = output.flatten(1, 2)
        if self._trunk is not None:
            trunk = _gathered(keys, self._trunk), _gathered(values, self._trunk)
            _add_trunk(result, log_sums.flatten(1), rows, *trunk)
        return result.reshape(heads, -1, sharing, values.shape[-1])[:, :count]


def _gathered(held: Tensor, slots: Tensor) -> Tensor:
    """[heads, *slots.shape, width]. In memory each slot's heads lie together."""
    found = held.transpose(0, 1).index_select(0, slots.flatten())
    return found.view(*slots.shape, *found.shape[1:]).movedim(-2, 0)


def _add_trunk(
    output: Tensor, log_sums: Tensor, rows: Tensor, keys: Tensor, values: Tensor
) -> None:
    """In place. A row's other keys act as one more key, whose score is the log of their weight."""
    values[:, -1] = 0
    keys, values = keys.contiguous(), values.contiguous()
    step = max(64, _CACHED_SCORES // keys.shape[1])
    for head in range(len(rows)):
        for start in range(0, rows.shape[1], step):
            part = head, slice(start, start + step)
            scores = onednn_linear(keys[head], None, rows[part])
            scores[:, -1] = log_sums[part]
            weights = torch.softmax(scores, -1, out=scores)
            output[part].mul_(weights[:, -1:]).add_(onednn_linear(values[head].T, None, weights))
