"""The probability that a sampler gives a token, for many settings from one block of logits.

Every filter keeps a leading run of the tokens sorted by logit. So a setting, at one position, is
just a count of kept tokens and their total weight. One sort and one pass of exponentials per
temperature serve all settings; nothing else touches the whole vocabulary.

A token's *gap* is the top logit minus its own, and its *weight* is exp(-gap / temperature).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lmchoice.answers.decoding import STEPS, Decoding

_SEGMENT = 256  # weights are summed in float32 within a segment, and in float64 across them
_CACHED_VALUES = 400_000  # what a CPU exponentiates at a time, so that it stays in cache
_SMALLEST_EXPONENT = -80.0  # no weight below this can change a sum; float32 is slow near underflow


@dataclass(frozen=True)
class Cut:
    """What one setting keeps at each position. Tensors are [rows]."""

    temperature: float
    edge: Tensor  # the gap of the last kept token
    kept_at_edge: Tensor  # how many tokens with that very gap are kept
    splits_tie: Tensor  # whether others with that gap are dropped
    total: Tensor  # the weight of all that is kept, float64


class Logits:
    """Logits at a block of positions, [rows, vocabulary], ready for any of `decodings`."""

    def __init__(self, logits: Tensor, decodings: Sequence[Decoding]) -> None:
        if logits.device.type == "mps":  # which has no float64
            logits = logits.cpu()
        self._logits = logits.float()
        self.rows, self.width = logits.shape
        self._top = self._logits.amax(-1, keepdim=True)

        padded = -(-(self.width + 1) // _SEGMENT) * _SEGMENT  # at least one gap past the last token
        self._gaps = self._logits.new_empty(self.rows, padded)
        self._gaps[:, self.width :] = math.inf
        torch.sub(self._top, self._logits, out=self._gaps[:, : self.width])
        self._segments = self._gaps.view(self.rows, -1, _SEGMENT)
        self._each_row = torch.arange(self.rows, device=logits.device)
        self._needs_order = any(d.filters and not d.greedy for d in decodings)
        self._ordered = False
        self._running: dict[float, Tensor] = {}

    @property
    def finite(self) -> bool:
        """False if a row has NaN or +inf, or nothing but -inf."""
        return bool(self._top.isfinite().all())

    def leaders(self, count: int) -> Tensor:
        """The ids of the most probable tokens, [rows, count], best first."""
        whole = self.width // _SEGMENT
        if whole <= count:
            return self._logits.topk(min(count, self.width)).indices
        # The best tokens lie in the segments with the best maxima, or in the ragged end.
        best = self._logits[:, : whole * _SEGMENT].unflatten(1, (whole, -1)).amax(-1).topk(count)
        ids = torch.arange(self.width, device=self._logits.device)
        inside = (best.indices[..., None] * _SEGMENT + ids[:_SEGMENT]).flatten(1)
        ids = torch.cat([inside, ids[whole * _SEGMENT :].expand(self.rows, -1)], dim=1)
        return ids.gather(1, self._logits.gather(1, ids).topk(count).indices)

    def cut(self, decoding: Decoding) -> Cut:
        if decoding.greedy or not decoding.filters:
            return self._unsorted_cut(decoding)
        self._order()
        kept = torch.full_like(self._each_row, self.width)
        temperature = 1.0  # until its turn comes
        for step in STEPS[decoding.stack]:
            if step == "temperature":
                temperature = decoding.temperature
            elif step == "top_k" and decoding.top_k is not None:
                kept = kept.minimum(self._top_k(decoding.top_k, decoding.stack != "llama.cpp"))
            elif step == "top_p" and decoding.top_p is not None and decoding.top_p < 1:
                kept = kept.minimum(self._top_p(decoding.top_p, temperature, kept))
            elif step == "min_p" and decoding.min_p:
                kept = kept.minimum(self._min_p(decoding.min_p, temperature))
        edge = self._gaps[self._each_row, kept - 1]
        return Cut(
            decoding.temperature,
            edge,
            kept_at_edge=kept - self._count_below(edge, inclusive=False),
            splits_tie=(self._gaps[self._each_row, kept] == edge) & edge.isfinite(),
            total=self._weight_of_first(kept, decoding.temperature),
        )

    def probabilities(self, cut: Cut, rows: Tensor, tokens: Tensor) -> Tensor:
        """P(token) at each row, float64. `rows` and `tokens` broadcast against each other."""
        rows, tokens = rows.to(self._top.device), tokens.to(self._top.device)
        gaps = self._top[rows, 0] - self._logits[rows, tokens]
        edge = cut.edge[rows]
        kept = gaps <= edge
        tied = (gaps == edge) & cut.splits_tie[rows]
        if tied.any():
            rows_, tokens_ = (each[tied] for each in torch.broadcast_tensors(rows, tokens))
            kept[tied] = self._survives_tie(cut, rows_, tokens_)
        return torch.exp(gaps.double() / -cut.temperature) * kept / cut.total[rows]

    def _unsorted_cut(self, decoding: Decoding) -> Cut:
        one = torch.ones_like(self._each_row)
        if not decoding.greedy:
            total = self._running_weight(decoding.temperature)[:, -1]
            return Cut(decoding.temperature, one * math.inf, one, ~one.bool(), total)
        two_best = self._logits.gather(1, self.leaders(2))
        return Cut(1.0, one * 0.0, one, two_best[:, 0] == two_best[:, 1], one.double())

    def _survives_tie(self, cut: Cut, rows: Tensor, tokens: Tensor) -> Tensor:
        """Whether each token, which lies exactly on its row's edge, is among those kept.

        Real samplers leave this to an unstable sort. Here the lowest ids stay, as in greedy.
        """
        distinct, which = rows.unique(return_inverse=True)
        on_edge = self._top[distinct] - self._logits[distinct] == cut.edge[distinct, None]
        place = on_edge.cumsum(-1, dtype=torch.int32)[which, tokens]
        return place <= cut.kept_at_edge[rows]

    def _order(self) -> None:
        if self._ordered:
            return
        if self._gaps.is_cpu:
            self._gaps.numpy().sort()  # in place, and some twenty times faster than torch's
        else:
            self._gaps.copy_(self._gaps.sort().values)
        self._ordered = True

    def _running_weight(self, temperature: float) -> Tensor:
        """The weight of all tokens before each segment, then of all: [rows, segments + 1]."""
        if temperature not in self._running:
            if self._needs_order:
                self._order()
            scale = -min(max(1 / temperature, 1e-30), 1e30)
            step = max(1, _CACHED_VALUES // self.width) if self._gaps.is_cpu else self.rows
            sums = torch.cat(
                [
                    (part * scale).clamp_(min=_SMALLEST_EXPONENT).exp_().sum(-1)
                    for part in self._segments.split(step)
                ]
            )
            self._running[temperature] = torch.nn.functional.pad(sums.double().cumsum(-1), (1, 0))
        return self._running[temperature]

    def _running_within(self, segment: Tensor, temperature: float) -> Tensor:
        """The weight of all tokens ahead of each in one segment a row: [rows, _SEGMENT]."""
        weights = torch.exp(self._segments[self._each_row, segment, :-1].double() / -temperature)
        before = self._running_weight(temperature)[self._each_row, segment]
        return torch.cat([before[:, None], weights], dim=1).cumsum(-1)

    def _weight_of_first(self, count: Tensor, temperature: float) -> Tensor:
        within = self._running_within(count // _SEGMENT, temperature)
        return within[self._each_row, count % _SEGMENT]

    def _count_below(self, gap: Tensor, *, inclusive: bool) -> Tensor:
        return torch.searchsorted(self._gaps, gap[:, None], right=inclusive)[:, 0]

    def _top_k(self, k: int, keep_ties: bool) -> Tensor:
        k = min(k, self.width)
        if keep_ties:
            return self._count_below(self._gaps[:, k - 1].clone(), inclusive=True)
        return torch.full_like(self._each_row, k)

    def _top_p(self, p: float, temperature: float, kept: Tensor) -> Tensor:
        """Keep a token while the mass ahead of it, among those still kept, is below p."""
        goal = (p * self._weight_of_first(kept, temperature))[:, None]
        segment = (self._running_weight(temperature)[:, 1:-1] < goal).sum(-1)
        return segment * _SEGMENT + (self._running_within(segment, temperature) < goal).sum(-1)

    def _min_p(self, p: float, temperature: float) -> Tensor:
        """Keep a token whose probability is at least p times the best one's."""
        widest = min(-math.log(p) * temperature, 1e38)
        return self._count_below(torch.full_like(self._top[:, 0], widest), inclusive=True)
