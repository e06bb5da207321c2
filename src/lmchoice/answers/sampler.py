"""The probability that a sampler gives a token, for many settings from one block of logits.

Every filter keeps a leading run of the tokens sorted by logit. So a setting, at one position, is
just a count of kept tokens and their total weight. One sort and one pass of exponentials per
temperature serve all settings; nothing else touches the whole vocabulary. Settings are columns of
the same tensors, because a GPU's time goes by the number of calls more than by their size.

A token's *gap* is the top logit minus its own, and its *weight* is exp(-gap / temperature).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lmchoice.answers.decoding import STEPS, Decoding

_SEGMENT = 256  # weights are summed in float32 within a segment, and in float64 across them
_CACHED_VALUES = 400_000  # what a CPU works on at a time, so that it stays in cache
_SMALLEST_EXPONENT = -80.0  # no weight below this can change a sum; float32 is slow near underflow
_SAFE_DIFFERENCE = 0.05  # 1 - p below this has too few of float32's digits left


class _Cut(NamedTuple):
    """What settings keep at each position. Tensors are [rows, settings]."""

    edge: Tensor  # the gap of the last kept token
    kept_at_edge: Tensor  # how many tokens with that very gap are kept
    splits_tie: Tensor  # whether others with that gap are dropped
    total: Tensor  # the weight of all that is kept, float64


class Logits:
    """Logits at a block of positions, [rows, vocabulary], under each of `decodings`."""

    def __init__(self, logits: Tensor, decodings: Sequence[Decoding]) -> None:
        if logits.device.type == "mps":  # which has no float64
            logits = logits.cpu()
        self._logits, self.device = logits.float(), logits.device
        self.rows, self.width = logits.shape
        self._at_once = _CACHED_VALUES if logits.is_cpu else max(logits.numel(), _CACHED_VALUES)
        self._top = self._logits.amax(-1, keepdim=True)
        if not self._top.isfinite().all():
            raise FloatingPointError("a row of logits has NaN, +inf or nothing but -inf")
        self._greedy = torch.tensor([d.greedy for d in decodings], device=self.device)
        temperatures = [d.temperature or 1.0 for d in decodings]
        self._temperatures = torch.tensor(temperatures, dtype=torch.float64, device=self.device)
        self._cut = self._cut_for(decodings)

    @property
    def greedy_ties(self) -> Tensor:
        """Where a greedy setting meets equal top logits, [rows, settings]."""
        return self._cut.splits_tie & self._greedy

    def leaders(self, count: int) -> Tensor:
        """The ids of the most probable tokens, [rows, count], best first."""
        whole = self.width // _SEGMENT
        if whole <= count:
            return self._logits.topk(min(count, self.width)).indices
        # The best tokens lie in the segments with the best maxima, or in the ragged end.
        best = self._logits[:, : whole * _SEGMENT].unflatten(1, (whole, -1)).amax(-1).topk(count)
        ids = torch.arange(self.width, device=self.device)
        inside = (best.indices[..., None] * _SEGMENT + ids[:_SEGMENT]).flatten(1)
        ids = torch.cat([inside, ids[whole * _SEGMENT :].expand(self.rows, -1)], dim=1)
        return ids.gather(1, self._logits.gather(1, ids).topk(count).indices)

    def probabilities(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """P(token) at each row: float64, [..., settings]. The two broadcast against each other."""
        gaps = (self._top[rows, 0] - self._logits[rows, tokens])[..., None]
        edge = self._cut.edge[rows]
        kept = gaps <= edge
        tied = (gaps == edge) & self._cut.splits_tie[rows]
        if tied.any():
            *where, settings = tied.nonzero(as_tuple=True)
            rows_, tokens_ = (each[tuple(where)] for each in torch.broadcast_tensors(rows, tokens))
            kept[tied] = self._survives_tie(rows_, tokens_, settings)
        return (gaps.double() / -self._temperatures).exp_().mul_(kept).div_(self._cut.total[rows])

    def mass(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """The probability of any of `tokens` at each of `rows`, [rows, settings]."""
        if len(tokens) < _SEGMENT or not self._logits.is_cpu:
            return self._summed(rows, tokens)
        temperatures, columns = self._temperatures.unique(return_inverse=True)
        step = max(1, self._at_once // 2 // (len(tokens) * len(temperatures)))
        parts = rows.split(step)
        return torch.cat([self._from_sorted(part, tokens, temperatures, columns) for part in parts])

    def mass_outside(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """The probability of any token but `tokens`, [rows, settings]."""
        rest = 1 - self.mass(rows, tokens)
        if (imprecise := (rest < _SAFE_DIFFERENCE).any(1)).any():
            others = torch.ones(self.width, dtype=torch.bool, device=self.device)
            others[tokens] = False
            rest[imprecise] = self.mass(rows[imprecise], others.nonzero()[:, 0])
        return rest

    def _from_sorted(
        self, rows: Tensor, tokens: Tensor, temperatures: Tensor, columns: Tensor
    ) -> Tensor:
        """For many tokens: a setting keeps a leading run of them too, so settings share sums."""
        gaps = self._top[rows] - self._logits[rows[:, None], tokens]  # [rows, tokens]
        edge = self._cut.edge[rows]
        if edge.isfinite().any():
            gaps.numpy().sort()
        weights = (gaps.double()[:, None] / -temperatures[:, None]).exp_()
        running = torch.nn.functional.pad(weights.cumsum(-1), (1, 0))
        kept = torch.searchsorted(gaps, edge, right=True)
        mass = running[torch.arange(len(rows))[:, None], columns, kept] / self._cut.total[rows]
        on_edge = self._cut.splits_tie[rows] & (torch.searchsorted(gaps, edge) < kept)
        if (tied := on_edge.any(1)).any():
            mass[tied] = self._summed(rows[tied], tokens)
        return mass

    def _summed(self, rows: Tensor, tokens: Tensor) -> Tensor:
        step = max(1, self._at_once // 2 // max(1, len(tokens) * len(self._temperatures)))
        parts = rows[:, None].split(step)
        return torch.cat([self.probabilities(part, tokens).sum(1) for part in parts])

    def _survives_tie(self, rows: Tensor, tokens: Tensor, settings: Tensor) -> Tensor:
        """Whether each token, which lies exactly on its setting's edge, is among those kept.

        Real samplers leave this to an unstable sort. Here the lowest ids stay, as in greedy.
        """
        count = len(self._temperatures)
        pairs, which = (rows * count + settings).unique(return_inverse=True)
        place = torch.empty_like(rows, dtype=torch.int32)
        for start in range(0, len(pairs), step := max(1, self._at_once // self.width)):
            at, setting = pairs[start : start + step] // count, pairs[start : start + step] % count
            on_edge = self._top[at] - self._logits[at] == self._cut.edge[at, setting, None]
            here = (start <= which) & (which < start + step)
            place[here] = on_edge.cumsum(-1, dtype=torch.int32)[which[here] - start, tokens[here]]
        return place <= self._cut.kept_at_edge[rows, settings]

    def _cut_for(self, decodings: Sequence[Decoding]) -> _Cut:
        shape = self.rows, len(decodings)
        cut = _Cut(
            self._logits.new_full(shape, math.inf),
            self._logits.new_ones(shape, dtype=torch.long),
            self._logits.new_zeros(shape, dtype=torch.bool),
            self._logits.new_ones(shape, dtype=torch.float64),
        )
        alike: dict[str, list[int]] = {}
        for column, d in enumerate(decodings):
            way = "greedy" if d.greedy else d.stack if d.filters else "plain"
            alike.setdefault(way, []).append(column)
        if greedy := alike.pop("greedy", None):
            two_best = self._logits.gather(1, self.leaders(2))
            cut.edge[:, greedy] = 0
            cut.splits_tie[:, greedy] = two_best[:, :1] == two_best[:, 1:]
        if not alike:
            return cut

        if list(alike) == ["plain"]:
            cut.total[:, alike["plain"]] = self._totals([decodings[c] for c in alike["plain"]])
            return cut
        gaps = _Gaps(self._top, self._logits, decodings, self._at_once)
        if plain := alike.pop("plain", None):
            cut.total[:, plain] = gaps.total([decodings[column].temperature for column in plain])
        step = max(8, self._at_once // (4 * self.rows * _SEGMENT))
        for columns in alike.values():
            for start in range(0, len(columns), step):
                part = columns[start : start + step]
                for whole, found in zip(cut, gaps.cut([decodings[c] for c in part]), strict=True):
                    whole[:, part] = found
        return cut

    def _totals(self, settings: list[Decoding]) -> Tensor:
        """With no filter a row's gaps are not needed again, so a few are held at a time."""
        step, temperatures = max(1, self._at_once // self.width), [d.temperature for d in settings]
        parts = zip(self._top.split(step), self._logits.split(step), strict=True)
        return torch.cat(
            [_Gaps(*part, settings, self._at_once).total(temperatures) for part in parts]
        )


class _Gaps:
    """Each row's gaps, in order if any setting has a filter, and running sums of their weights."""

    def __init__(
        self, top: Tensor, logits: Tensor, decodings: Sequence[Decoding], at_once: int
    ) -> None:
        rows, self._width = logits.shape
        padded = -(-(self._width + 1) // _SEGMENT) * _SEGMENT  # a gap or more past the last token
        self._gaps = logits.new_empty(rows, padded)
        self._gaps[:, self._width :] = math.inf
        torch.sub(top, logits, out=self._gaps[:, : self._width])
        sampled = [d for d in decodings if not d.greedy]
        if any(d.filters for d in sampled):
            if logits.is_cpu:
                self._gaps.numpy().sort()  # in place, and some twenty times faster than torch's
            else:
                self._gaps = self._gaps.sort().values
        self._segments = self._gaps.view(rows, -1, _SEGMENT)
        self._each_row = torch.arange(rows, device=logits.device)[:, None]

        untempered = {1.0 for d in sampled if d.top_p and STEPS[d.stack][0] != "temperature"}
        self._temperatures = sorted({*(d.temperature for d in sampled), *untempered})
        parts = self._segments.split(max(1, at_once // self._width))
        sums = torch.cat(
            [torch.stack([_segment_sums(part, t) for t in self._temperatures], 1) for part in parts]
        )
        # The weight of all tokens before each segment, then of all.
        # [rows, temperatures, segments + 1]
        self._running = torch.nn.functional.pad(sums.double().cumsum(-1), (1, 0))

    def total(self, temperatures: list[float]) -> Tensor:
        return self._running[:, self._places(temperatures), -1]

    def cut(self, settings: Sequence[Decoding]) -> _Cut:
        """`settings` have filters, and share a stack."""
        kept = self._each_row.new_full((len(self._gaps), len(settings)), self._width)
        applied = [1.0] * len(settings)  # the temperatures: 1 until their step comes
        for step in STEPS[settings[0].stack]:
            values = [getattr(d, step) for d in settings]
            idle = (None, 1) if step == "top_p" else (None, 0)
            at = [column for column, value in enumerate(values) if value not in idle]
            limits, temperatures = [values[c] for c in at], [applied[c] for c in at]
            if step == "temperature":
                applied = values
            elif at:
                if step == "top_k":
                    most = self._top_k(limits, keep_ties=settings[0].stack != "llama.cpp")
                elif step == "top_p":
                    most = self._top_p(limits, temperatures, kept[:, at])
                else:
                    most = self._min_p(limits, temperatures)
                kept[:, at] = kept[:, at].minimum(most)
        edge = self._gaps.gather(1, kept - 1)
        return _Cut(
            edge,
            kept_at_edge=kept - torch.searchsorted(self._gaps, edge),
            splits_tie=(self._gaps.gather(1, kept) == edge) & edge.isfinite(),
            total=self._weight_of_first(kept, applied),
        )

    def _places(self, temperatures: list[float]) -> Tensor:
        return self._each_row.new_tensor([self._temperatures.index(t) for t in temperatures])

    def _running_within(self, segment: Tensor, temperatures: list[float]) -> Tensor:
        """The weight of all tokens ahead of each in one segment: [rows, settings, _SEGMENT]."""
        gaps = self._segments[self._each_row, segment, :-1].double()
        weights = (gaps / -gaps.new_tensor(temperatures)[:, None]).exp_()
        before = self._running[self._each_row, self._places(temperatures), segment]
        return torch.cat([before[..., None], weights], dim=-1).cumsum(-1)

    def _weight_of_first(self, count: Tensor, temperatures: list[float]) -> Tensor:
        within = self._running_within(count // _SEGMENT, temperatures)
        return within.gather(-1, count[..., None] % _SEGMENT)[..., 0]

    def _top_k(self, ks: list[int], keep_ties: bool) -> Tensor:
        k = self._each_row.new_tensor([min(k, self._width) for k in ks])
        return torch.searchsorted(self._gaps, self._gaps[:, k - 1], right=True) if keep_ties else k

    def _top_p(self, ps: list[float], temperatures: list[float], kept: Tensor) -> Tensor:
        """Keep a token while the mass ahead of it, among those still kept, is below p."""
        goal = (self._running.new_tensor(ps) * self._weight_of_first(kept, temperatures))[..., None]
        segment = (self._running[:, self._places(temperatures), 1:-1] < goal).sum(-1)
        return segment * _SEGMENT + (self._running_within(segment, temperatures) < goal).sum(-1)

    def _min_p(self, ps: list[float], temperatures: list[float]) -> Tensor:
        """Keep a token whose probability is at least p times the best one's."""
        widest = [min(-math.log(p) * t, 1e38) for p, t in zip(ps, temperatures, strict=True)]
        limits = self._gaps.new_tensor(widest).repeat(len(self._gaps), 1)
        return torch.searchsorted(self._gaps, limits, right=True)


def _segment_sums(segments: Tensor, temperature: float) -> Tensor:
    scale = -min(max(1 / temperature, 1e-30), 1e30)
    return (segments * scale).clamp_(min=_SMALLEST_EXPONENT).exp_().sum(-1)
