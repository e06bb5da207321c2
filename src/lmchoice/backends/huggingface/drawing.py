"""Drawing tokens through transformers' own warpers, which the exact method does not use."""

from collections.abc import Sequence
from typing import Any, cast

import torch
import transformers
from torch import Tensor

from lmchoice.answers.decoding import STEPS, Decoding
from lmchoice.errors import ModelError

_WARPERS = {
    "temperature": "TemperatureLogitsWarper",
    "top_k": "TopKLogitsWarper",
    "top_p": "TopPLogitsWarper",
    "min_p": "MinPLogitsWarper",
}
_SEGMENT = 256  # tokens; a draw finds its segment first, so that no sum runs over a whole row
_CACHED_VALUES = 2**19  # logits that a CPU works on at a time


def draw_tokens(
    logits: Tensor,
    sequences: Sequence[Sequence[int]],
    decoding: Decoding,
    uniforms: Sequence[Sequence[float]],
) -> list[list[int]]:
    """For each row of `logits`, a token for each of its `uniforms`, by the inverse of the CDF.

    `sequences` are the tokens that each row follows, which only a penalty reads.
    """
    step = max(1, _CACHED_VALUES // logits.shape[1]) if logits.is_cpu else len(logits)
    drawn: list[list[int]] = []
    for start in range(0, len(logits), step):
        part = slice(start, start + step)
        scores = _warped(logits[part].float(), sequences[part], decoding)
        counts = [len(each) for each in uniforms[part]]
        if decoding.greedy:
            drawn += ([t] * n for t, n in zip(scores.argmax(-1).tolist(), counts, strict=True))
        else:
            tokens = _inverted(scores, counts, [u for each in uniforms[part] for u in each])
            drawn += (each.tolist() for each in tokens.cpu().split(counts))
    return drawn


def _warped(scores: Tensor, sequences: Sequence[Sequence[int]], decoding: Decoding) -> Tensor:
    if not scores.amax(-1).isfinite().all():
        raise ModelError("the model gave NaN or infinite logits while generating: try float32")
    if decoding.repetition_penalty:
        width = max(map(len, sequences))
        seen = [[*each, *[each[0]] * (width - len(each))] for each in sequences]
        penalty = transformers.RepetitionPenaltyLogitsProcessor(decoding.repetition_penalty)
        scores = cast(Any, penalty)(torch.tensor(seen, device=scores.device), scores)
    values = {} if decoding.greedy else decoding.in_effect
    for step in STEPS[decoding.stack]:
        if step in values and (step, values[step]) != ("temperature", 1):
            scores = getattr(transformers, _WARPERS[step])(values[step])(None, scores)
    return scores


def _inverted(scores: Tensor, counts: list[int], uniforms: list[float]) -> Tensor:
    """`uniforms` has `counts[row]` for each row in turn."""
    weights = (scores.cpu() if scores.is_mps else scores).softmax(-1)  # MPS has no float64
    segments = torch.nn.functional.pad(weights, (0, -weights.shape[1] % _SEGMENT))
    segments = segments.unflatten(1, (-1, _SEGMENT))
    rows = torch.repeat_interleave(torch.tensor(counts)).to(weights.device)
    shares = torch.tensor(uniforms, dtype=torch.float64, device=weights.device)
    segment, shares = _located(segments.sum(-1)[rows], shares)
    return segment * _SEGMENT + _located(segments[rows, segment], shares)[0]


def _located(weights: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The cell in which each share of its row's weight falls, and the share within that cell."""
    running = torch.nn.functional.pad(weights.cumsum(-1, dtype=torch.float64), (1, 0))
    goal = shares.clamp(max=1 - 2**-40)[:, None] * running[:, -1:]
    above = torch.searchsorted(running, goal, right=True)
    low, high = running.gather(1, above - 1), running.gather(1, above)
    return above[:, 0] - 1, ((goal - low) / (high - low))[:, 0]
