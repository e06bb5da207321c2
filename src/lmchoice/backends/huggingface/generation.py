"""Replies from transformers' own `generate`, which shares no pass with the exact method."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import DynamicCache, GenerationConfig

from lmchoice.answers.contract import Generation, Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.backends.huggingface.drawing import draw_tokens
from lmchoice.backends.huggingface.passes import Budget, forward, size_in_bytes
from lmchoice.backends.huggingface.tree_pass import ignores_window

_STAGES = 64, 256, 2**63  # the lengths at which replies that have ended are left behind
# So many replies to one prompt, and copying its cache beats padding it among others.
_WORTH_SHARING = 8


@dataclass(frozen=True)
class Generator:
    network: Any
    ends: frozenset[int]
    budget: Budget
    cached: bool  # its cache is known to work, and to survive copying
    pads: bool  # it is known to ignore padding

    def run(self, jobs: Sequence[Generation]) -> Iterator[list[tuple[int, Tokens]]]:
        """Batches of (a job's place, its reply). A reply that ends keeps its end token.

        A batch runs until its last reply ends. So long ones are written in stages, and only those
        that have not ended go on. A reply's random numbers are the same however it is staged.
        """
        waiting = dict(enumerate(jobs))
        for stage in _STAGES:
            places = [place for place, job in waiting.items() if job.written < stage]
            staged = [
                replace(job, length=min(job.length, stage) - job.written)
                for job in map(waiting.__getitem__, places)
            ]
            for batch in self._run(staged):
                finished = []
                for number, tokens in batch:
                    job = waiting.pop(place := places[number])
                    prompt, written = job.prompt + tokens, job.written + len(tokens)
                    if tokens[-1] in self.ends or written == job.length:
                        finished.append((place, prompt[-written:]))
                    else:
                        waiting[place] = replace(job, prompt=prompt, written=written)
                yield finished

    def _run(self, jobs: Sequence[Generation]) -> Iterator[list[tuple[int, Tokens]]]:
        alike: dict[tuple[Tokens, int], list[int]] = {}
        for place, job in enumerate(jobs):
            alike.setdefault((job.prompt, job.length), []).append(place)
        mixed: dict[tuple[int, int], list[int]] = {}
        for (prompt, length), places in alike.items():
            if (
                self.cached
                and len(places) < _WORTH_SHARING
                and (self.pads or jobs[places[0]].written)
            ):
                # A network that cannot ignore padding takes prompts of one length together.
                mixed.setdefault((length, 0 if self.pads else len(prompt)), []).extend(places)
            elif self.cached and len(places) > 1 and len(prompt) > 1:
                cache = self._cache_of(prompt[:-1])
                yield from self._batches(jobs, places, size_in_bytes(cache) / len(prompt), cache)
            else:
                yield from self._batches(
                    jobs, places, 2 * self.budget.cache_bytes / self.budget.tokens
                )
        for places in mixed.values():
            cache = self._cache_of((0,)) if len(places) > 1 else None
            longest_first = sorted(places, key=lambda place: -len(jobs[place].prompt))
            yield from self._batches(jobs, longest_first, size_in_bytes(cache))

    def _new_cache(self) -> DynamicCache | None:
        """None leaves it to the network."""
        return DynamicCache() if self.cached and ignores_window(self.network) else None

    def _cache_of(self, tokens: Tokens) -> Any:
        empty = self._new_cache()
        return forward(self.network, [list(tokens)], keep=1, use_cache=True, cache=empty).cache

    def _batches(
        self, jobs: Sequence[Generation], places: list[int], token_bytes: float, cache: Any = None
    ) -> Iterator[list[tuple[int, Tokens]]]:
        start = 0
        while start < len(places):
            first = jobs[places[start]]
            fitting = (
                2 * self.budget.cache_bytes / (token_bytes * (len(first.prompt) + first.length) + 1)
            )
            if cache is None:  # each prompt is read in full, so activations count too
                fitting = min(fitting, 16 * self.budget.tokens / len(first.prompt))
            batch = places[start : start + max(1, min(self.budget.rows, int(fitting)))]
            yield list(
                zip(batch, self._generate([jobs[place] for place in batch], cache), strict=True)
            )
            start += len(batch)

    def _generate(self, jobs: list[Generation], cache: Any) -> list[Tokens]:
        width, pad, device = len(jobs[0].prompt), min(self.ends, default=0), self.network.device
        ids = torch.tensor(
            [(pad,) * (width - len(job.prompt)) + job.prompt for job in jobs], device=device
        )
        real = torch.tensor([len(job.prompt) for job in jobs], device=device)
        if cache is None:
            cache = self._new_cache()
        else:
            cache = deepcopy(cache)
            cache.reorder_cache(torch.zeros_like(real))
        settings = GenerationConfig(
            max_new_tokens=jobs[0].length,
            eos_token_id=sorted(self.ends) or None,
            pad_token_id=pad,
            use_cache=self.cached,
        )
        output = self.network.generate(
            ids,
            generation_config=settings,
            attention_mask=(torch.arange(width, 0, -1, device=device) <= real[:, None]).long(),
            logits_processor=transformers.LogitsProcessorList([_Draw(jobs, width)]),
            **({} if cache is None else {"cache": cache}),
        )
        return [self._through_first_end(row) for row in output[:, width:].tolist()]

    def _through_first_end(self, tokens: list[int]) -> Tokens:
        last = next(
            (place for place, token in enumerate(tokens) if token in self.ends), len(tokens)
        )
        return tuple(tokens[: last + 1])


class _Draw:
    """Samples each row from its own seed and setting, so that a reply does not depend on its batch.

    It leaves only the drawn token possible, for greedy search to take.
    """

    def __init__(self, jobs: list[Generation], width: int) -> None:
        self._random = [job.random() for job in jobs]
        self._padding = [width - len(job.prompt) for job in jobs]
        self._rows: dict[Decoding, list[int]] = {}
        for row, job in enumerate(jobs):
            self._rows.setdefault(job.decoding, []).append(row)

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        only, padded = torch.full_like(logits, -torch.inf), ids.tolist()
        for decoding, rows in self._rows.items():
            sequences = [padded[row][self._padding[row] :] for row in rows]
            uniforms = [[self._random[row].random()] for row in rows]
            drawn = draw_tokens(logits[rows], sequences, decoding, uniforms)
            only[rows, [token for [token] in drawn]] = 0
        return only
