"""Replies from transformers' own `generate`, which shares no arithmetic with the exact method."""

from copy import deepcopy
from typing import Any

import torch
import transformers
from transformers import GenerationConfig, LogitsProcessorList

from lmchoice.answers.contract import Tokens
from lmchoice.answers.decoding import STEPS, Decoding
from lmchoice.backends.huggingface.passes import Budget, forward, size_in_bytes

_WARPERS = {
    "temperature": "TemperatureLogitsWarper",
    "top_k": "TopKLogitsWarper",
    "top_p": "TopPLogitsWarper",
    "min_p": "MinPLogitsWarper",
}


def generate(
    network: Any,
    prompt: Tokens,
    decoding: Decoding,
    length: int,
    count: int,
    ends: frozenset[int],
    budget: Budget,
    *,
    share_prompt: bool,
) -> list[Tokens]:
    """`count` replies of at most `length` tokens. One that ends keeps its end token.

    With `share_prompt` the prompt is read once, and its cache is copied for each reply.
    """
    settings = GenerationConfig(
        do_sample=not decoding.greedy,
        top_k=None if decoding.greedy else 0,  # left unset, it means 50
        max_new_tokens=length,
        eos_token_id=sorted(ends) or None,
        pad_token_id=min(ends, default=0),
        use_cache=share_prompt,
    )
    cache, size = None, max(1, budget.tokens // (len(prompt) + length))
    if share_prompt and count > 1 and len(prompt) > 1:
        cache = forward(network, [list(prompt[:-1])], keep=1, use_cache=True).cache
        each = size_in_bytes(cache) * (len(prompt) + length) // len(prompt) + 1
        size = max(1, min(budget.rows, 2 * budget.cache_bytes // each))

    replies: list[Tokens] = []
    while rows := min(size, count - len(replies)):
        ids = torch.tensor([prompt] * rows, device=network.device)
        begun = {} if cache is None else {"cache": deepcopy(cache)}
        for copy in begun.values():
            copy.reorder_cache(torch.zeros_like(ids[:, 0]))
        output = network.generate(
            ids,
            generation_config=settings,
            logits_processor=_warpers(decoding),
            attention_mask=torch.ones_like(ids),
            **begun,
        )
        replies += (_through_first_end(row, ends) for row in output[:, len(prompt) :].tolist())
    return replies


def _warpers(decoding: Decoding) -> LogitsProcessorList:
    values = {} if decoding.greedy else {"temperature": decoding.temperature, **decoding.filters}
    steps = (step for step in STEPS[decoding.stack] if step in values)
    return LogitsProcessorList(getattr(transformers, _WARPERS[s])(values[s]) for s in steps)


def _through_first_end(tokens: list[int], ends: frozenset[int]) -> Tokens:
    last = next((place for place, token in enumerate(tokens) if token in ends), len(tokens))
    return tuple(tokens[: last + 1])
