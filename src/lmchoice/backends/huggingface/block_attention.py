"""Attention over a tree on a CPU, which leaves out most of what a mask would only hide.

A masked call compares every query with every key. Here the *trunk*, which all queries see, is read
once with no mask. Each block of neighbouring queries then reads only the other keys that it sees.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from lmchoice.backends.huggingface.linear import has_onednn, onednn_linear

_NAME = "lmchoice_sdpa"
_WORTH_A_TRUNK = 512  # blocks times keys; below this its extra calls cost more than they save
_CACHED_SCORES = 2**19  # worked on at a time, so that they stay in the processor's cache


def install(network: Any) -> bool:
    """Let a call take `block_attention=`. Any other call runs as it did. False if it cannot."""
    config = network.config.get_text_config()
    suits = network.device.type == "cpu" and network.dtype == torch.float32 and has_onednn()
    if not (suits and config._attn_implementation in ("sdpa", _NAME)):
        return False
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    config._attn_implementation = _NAME
    return True


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    block_attention: "BlockAttention | None" = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if block_attention is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return block_attention(query[0], key[0], value[0], scale)[None], None


class BlockAttention:
    """For one call of the network. It stores the call's keys and values in `layers` as they come.

    `slots` says where each key is, and ends with those of the queries. `visible` is
    [queries, keys], and `block` the number of queries in a block.
    """

    def __init__(
        self, layers: list[tuple[Tensor, Tensor]], slots: Tensor, visible: Tensor, block: int
    ) -> None:
        self.layers_read = 0
        self._layers, count = layers, len(visible)
        self._new = slots[-count:]
        in_trunk = visible.all(0)
        in_trunk[-count:] = False  # so that every query has a key of its own
        in_trunk &= in_trunk.sum() * count >= _WORTH_A_TRUNK * block
        # One more, whose score is replaced by that of the query's own keys.
        self._trunk = torch.cat([slots[in_trunk], slots[-1:]]) if in_trunk.any() else None

        own = visible[:, ~in_trunk]
        blocks = torch.nn.functional.pad(own, (0, 0, 0, -count % block)).unflatten(0, (-1, block))
        if blocks.any(1).sum(1).max() > own.shape[1] / 2:  # as along one long prompt
            blocks = own[None]
        seen = blocks.any(1)  # [blocks, keys]
        chosen = seen.argsort(dim=1, descending=True, stable=True)[:, : int(seen.sum(1).max())]
        self._own = slots[~in_trunk][chosen]  # [blocks, width]
        allowed = blocks.gather(2, chosen[:, None].expand(-1, blocks.shape[1], -1))
        self._mask = torch.where(allowed, 0.0, torch.finfo(torch.float32).min)[None]
        self._padded = blocks.shape[0] * blocks.shape[1]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """The next layer. Inputs are [heads, queries, width]; the result has queries first."""
        keys, values = self._layers[self.layers_read]
        self.layers_read += 1
        keys.index_copy_(0, self._new, key.transpose(0, 1))
        values.index_copy_(0, self._new, value.transpose(0, 1))

        # Heads that share their keys become more rows of one head: [heads, rows, width].
        heads, count, width = key.shape
        group = len(query) // heads
        rows = query.new_zeros(heads, self._padded, group, width)
        torch.mul(query.unflatten(0, (heads, group)).transpose(1, 2), scale, out=rows[:, :count])
        rows = rows.flatten(1, 2)
        if self._mask.shape[1] * self._mask.shape[2] != rows.shape[1]:
            self._mask = self._mask.repeat_interleave(group, 2)

        own_keys, own_values = (
            each.index_select(0, self._own.flatten()).unflatten(0, self._own.shape).movedim(2, 0)
            for each in (keys, values)
        )
        output, log_sums = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            rows.unflatten(1, (len(self._own), -1)),
            own_keys,
            own_values,
            attn_mask=self._mask,
            scale=1.0,
        )
        result: Tensor = output.flatten(1, 2)
        if self._trunk is not None:
            trunk = (each.index_select(0, self._trunk).transpose(0, 1) for each in (keys, values))
            _add_trunk(result, log_sums.flatten(1), rows, *trunk)
        result = result.unflatten(1, (-1, group))[:, :count]
        return result.transpose(0, 1).flatten(1, 2)


def _add_trunk(
    output: Tensor, log_sums: Tensor, rows: Tensor, keys: Tensor, values: Tensor
) -> None:
    """In place. A row's own keys act as one more key, whose score is the log of their weight."""
    values[:, -1] = 0
    keys, by_width = keys.contiguous(), values.mT.contiguous()
    step = max(128, _CACHED_SCORES // keys.shape[1])
    for head in range(len(rows)):
        for start in range(0, rows.shape[1], step):
            part = head, slice(start, start + step)
            scores = onednn_linear(keys[head], None, rows[part])
            scores[:, -1] = log_sums[part]
            weights = scores.softmax(-1)
            output[part].mul_(weights[:, -1:]).add_(onednn_linear(by_width[head], None, weights))
