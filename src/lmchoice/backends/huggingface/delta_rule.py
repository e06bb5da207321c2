"""Qwen3.5's gated delta net over a tree, with no copy of its state for each branch.

A head's state after a node is a sum over the node's ancestors j, itself included:

    S = sum_j  exp(G - G_j)  k_j u_j^T        u = beta (v - k^T S'),   output = q^T S

G is the sum of the log decays down to a node, and S' is S without the node's own term. So a node
is recorded as its k, u and G, and a query reads its ancestors through a mask, as in attention.
Within a block of nodes the u's depend on each other, by a triangular system.
"""

from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from transformers.activations import ACT2FN

from lmchoice.backends.huggingface.tree_pass import Chunk

_BLOCK = 64  # nodes that are solved together; and the fewest that are worth summing into a state


class Records(NamedTuple):
    """One layer's, with a row for each slot."""

    inputs: Tensor  # the layer's own, which are smaller than what its convolution makes of them
    keys: Tensor  # [slots, key heads, width]
    updates: Tensor  # u: [slots, heads, width]
    decays: Tensor  # the node's log decay, and G: [slots, 2, heads], float64, as G grows large

    @classmethod
    def none_for(cls, layer: Any) -> "Records":
        like = layer.A_log
        return cls(
            layer.conv1d.weight.new_empty(0, layer.hidden_size),
            like.new_empty(0, layer.num_k_heads, layer.head_k_dim, dtype=torch.float32),
            like.new_empty(0, layer.num_v_heads, layer.head_v_dim, dtype=torch.float32),
            like.new_empty(0, 2, layer.num_v_heads, dtype=torch.float64),
        )


class Start(NamedTuple):
    """What one layer holds before the tree's first tokens, where G is 0."""

    state: Tensor  # [heads, key width, value width]
    window: Tensor  # the convolution's last inputs, oldest first: [kernel - 1, channels]

    @classmethod
    def of(cls, layer: Any, cache: Any = None) -> "Start":
        """From a cache of transformers', or else for the start of a text."""
        reach = layer.conv_kernel_size - 1
        if cache is None:
            shape = layer.num_v_heads, layer.head_k_dim, layer.head_v_dim
            state = layer.A_log.new_zeros(shape, dtype=torch.float32)
            return cls(state, layer.conv1d.weight.new_zeros(reach, layer.conv_dim))
        state = cache.get_recurrent_state(layer.layer_idx, state_idx=0)[0].float()
        window = cache.get_conv_state(layer.layer_idx, state_idx=0)[0].T
        return cls(state, window[len(window) - reach :].clone())


def delta_layers(network: nn.Module) -> list[Any]:
    return [each for each in network.modules() if type(each).__name__.endswith("GatedDeltaNet")]


def install(layers: list[Any]) -> None:
    """Let a call take `delta_rule=`. Any other call runs as it did."""
    for layer in layers:
        if "forward" not in vars(layer):
            layer.forward = partial(_forward, layer)


def _forward(
    layer: Any,
    hidden_states: Tensor,
    *others: Any,
    delta_rule: "TreeDeltaRule | None" = None,
    **options: Any,
) -> Any:
    if delta_rule is None:
        return type(layer).forward(layer, hidden_states, *others, **options)
    return delta_rule(layer, hidden_states[0])[None]


class _Block(NamedTuple):
    """Neighbouring queries. Ancestors that they all share may be summed into a state."""

    queries: slice
    kept: int  # how many of the states so far lie on its path
    summed: Tensor  # the slots that make a further state from the last of those, in order of depth
    others: Tensor  # the slots of the ancestors in no state, and then its own
    hidden: Tensor  # [queries, others]


class TreeDeltaRule:
    """For the call that reads `chunk`, in depth-first order, whose keys are in `slots`."""

    def __init__(
        self, layers: dict[int, tuple[Start, Records]], chunk: Chunk, slots: Tensor
    ) -> None:
        self.layers_read = 0
        self._layers, self._slots, self._new = layers, slots, slots[-len(chunk.tokens) :]
        self._paths = chunk.visible.double()
        self._blocks = _blocks(chunk, slots)
        start, _ = next(iter(layers.values()))
        self._earlier, self._taps = _taps(chunk, slots, len(start.window))

    def __call__(self, layer: Any, hidden: Tensor) -> Tensor:
        """One layer, from and to [queries, hidden size]."""
        self.layers_read += 1
        start, records = self._layers[layer.layer_idx]
        records.inputs[self._new] = hidden
        mixed = self._convolved(layer, torch.cat([hidden, records.inputs[self._earlier]]), start)
        queries, keys, values = mixed.float().split([layer.key_dim] * 2 + [layer.value_dim], -1)
        queries, keys = (_unit(x.unflatten(1, (layer.num_k_heads, -1))) for x in (queries, keys))
        records.keys[self._new] = keys
        steps = -layer.A_log.float().exp() * softplus(
            layer.in_proj_a(hidden).float() + layer.dt_bias
        )
        records.decays[self._new, 0] = steps.double()
        records.decays[self._new, 1] = self._paths @ records.decays[self._slots, 0]
        output = self._solved(
            start.state,
            records,
            torch.stack([keys, queries * layer.head_k_dim**-0.5]),
            values.unflatten(1, (layer.num_v_heads, -1)),
            layer.in_proj_b(hidden).sigmoid().float(),
        )
        gate = layer.in_proj_z(hidden).reshape(-1, layer.head_v_dim)
        gated = layer.norm(output.flatten(0, 1).to(hidden.dtype), gate)
        return cast(Tensor, layer.out_proj(gated.view(len(hidden), -1)))

    def _convolved(self, layer: Any, inputs: Tensor, start: Start) -> Tensor:
        rows = torch.cat([layer.in_proj_qkv(inputs), start.window])
        *earlier, own = layer.conv1d.weight[:, 0].T.contiguous()  # each [channels]
        mixed = rows[: len(self._new)] * own
        for weight, tap in zip(reversed(earlier), self._taps, strict=True):
            mixed.addcmul_(rows.index_select(0, tap), weight)
        return cast(Tensor, ACT2FN[layer.activation](mixed))

    def _solved(
        self, first: Tensor, records: Records, readers: Tensor, values: Tensor, beta: Tensor
    ) -> Tensor:
        """Records each u, and gives the outputs. `readers` is the keys and the queries, stacked."""
        output, heads = torch.empty_like(values), len(first)
        states = [(first, records.decays.new_zeros(heads))]  # each with its G
        for block in self._blocks:
            del states[block.kept :]
            if len(block.summed):
                states.append(_summed(*states[-1], records, block.summed))
            state, at_state = states[-1]
            size = len(block.hidden)
            # From here on heads come first, and then a block's keys and its queries as two halves.
            reading = readers[:, block.queries].permute(2, 0, 1, 3).flatten(1, 2)
            totals = records.decays[block.others, 1].T
            own = totals[:, -size:, None]
            scores = _per_head(reading @ records.keys[block.others].permute(1, 2, 0), heads)
            scores.unflatten(1, (2, -1)).mul_(_decay(own - totals[:, None], block.hidden)[:, None])
            read = _per_head(reading, heads) @ state
            read.unflatten(1, (2, -1)).mul_(_decay(own - at_state[:, None, None])[:, None])
            earlier = records.updates[block.others[:-size]].transpose(0, 1)
            read.baddbmm_(scores[..., :-size], earlier)
            rate = beta[block.queries].T[..., None]
            updates = torch.linalg.solve_triangular(
                rate * scores[:, :size, -size:],
                rate * (values[block.queries].transpose(0, 1) - read[:, :size]),
                upper=False,
                unitriangular=True,
            )
            records.updates[block.others[-size:]] = updates.transpose(0, 1)
            found = torch.baddbmm(read[:, size:], scores[:, size:, -size:], updates)
            output[block.queries] = found.transpose(0, 1)
        return output


def _summed(state: Tensor, before: Tensor, records: Records, path: Tensor) -> tuple[Tensor, Tensor]:
    """The state and G at the end of `path`, from those just above it."""
    totals = records.decays[path, 1]
    updates = records.updates[path] * _decay(totals[-1] - totals)[..., None]
    keys = _per_head(records.keys[path].permute(1, 2, 0), len(state))
    carried = state * _decay(totals[-1] - before)[:, None, None]
    return carried.baddbmm_(keys, updates.transpose(0, 1)), totals[-1]


def _decay(logs: Tensor, hidden: Tensor | None = None) -> Tensor:
    """Below e^-40 it can change no float32 sum, and is 0: arithmetic is slow near underflow."""
    logs = logs.float()
    gone = logs < -40 if hidden is None else (logs < -40) | hidden
    return logs.clamp_(-40, 0).exp_().masked_fill_(gone, 0)


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt_()


def _per_head(by_key_head: Tensor, heads: int) -> Tensor:
    """Neighbouring heads share their keys."""
    sharing = heads // len(by_key_head)
    return by_key_head if sharing == 1 else by_key_head.repeat_interleave(sharing, 0)


def _blocks(chunk: Chunk, slots: Tensor) -> list[_Block]:
    blocks, count = [], len(chunk.tokens)
    lasts: list[int] = []  # the last key in each state but the first
    for start in range(0, count, _BLOCK):
        visible = chunk.visible[start : start + _BLOCK]
        own = torch.arange(len(visible), device=slots.device) + len(slots) - count + start
        shared, seen = visible.all(0), visible.any(0)
        shared[own] = seen[own] = False
        while lasts and not shared[lasts[-1]]:
            lasts.pop()
        kept = len(lasts) + 1
        if lasts:
            seen &= chunk.depths > chunk.depths[lasts[-1]]
        path = (shared & seen).nonzero()[:, 0]
        path = path[chunk.depths[path].argsort()] if len(path) >= _BLOCK else path[:0]
        lasts += path[-1:].tolist()
        seen[path] = False
        others = torch.cat([seen.nonzero()[:, 0], own])
        queries = slice(start, start + _BLOCK)
        blocks.append(_Block(queries, kept, slots[path], slots[others], ~visible[:, others]))
    return blocks


def _taps(chunk: Chunk, slots: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """The slots outside the chunk that its convolution reads; and each query's ancestors.

    Those are [reach, queries], nearest first: rows among the queries, those slots and a `Start`'s.
    """
    count, above = len(chunk.tokens), len(slots) - len(chunk.tokens)
    depths = chunk.positions - torch.arange(1, reach + 1, device=slots.device)[:, None]
    keys = (chunk.visible & (chunk.depths == depths[..., None])).byte().argmax(-1)
    earlier = keys[(depths >= 0) & (keys < above)].unique()
    rows = torch.where(keys < above, count + torch.searchsorted(earlier, keys), keys - above)
    return slots[earlier], torch.where(depths < 0, count + len(earlier) + reach + depths, rows)
