"""Replies as a growing tree: the model reads a prompt, or a beginning that replies share, once.

A *row* is one unfinished sequence, with all the replies that have reached it. Rows are read in
*waves*. A reply leaves its wave as it ends, and a wave that has shrunk takes in rows that wait.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lmchoice.answers.contract import Generation, Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.tree import TreeBuilder
from lmchoice.backends.huggingface.drawing import draw_tokens
from lmchoice.backends.huggingface.passes import Budget
from lmchoice.backends.huggingface.tree_cache import Tips, TreeCache

_MOST_ROWS = 256  # past this a CPU's matrix products gain nothing
_FILLED = 0.75  # of the cache, as a wave begins; the rest is for what it writes

Finished = list[tuple[int, Tokens]]


class _Writer(NamedTuple):
    place: int
    job: Generation
    random: np.random.Generator


class _Row(NamedTuple):
    tokens: Tokens
    writers: list[_Writer]


@dataclass(frozen=True)
class TreeSampler:
    network: Any
    ends: frozenset[int]
    budget: Budget
    cache: TreeCache

    @property
    def most_rows(self) -> int:
        on_cpu = self.network.device.type == "cpu"
        return min(self.budget.rows, _MOST_ROWS if on_cpu else self.budget.tokens)

    def run(self, jobs: Sequence[Generation]) -> Iterator[Finished]:
        """Lists of (a job's place, its reply), as they end. A reply keeps its end token."""
        by_prompt: dict[Tokens, list[_Writer]] = {}
        for place, job in enumerate(jobs):
            by_prompt.setdefault(job.prompt, []).append(_Writer(place, job, job.random()))
        waiting = [_Row(*each) for each in sorted(by_prompt.items(), reverse=True)]  # a stack
        while waiting:
            yield from self._wave(waiting)

    def _wave(self, waiting: list[_Row]) -> Iterator[Finished]:
        rows, tips, logits = self._begin(waiting)
        largest = len(rows)
        while True:
            finished, parents, rows = self._drawn(rows, logits)
            if finished:
                yield finished
            waiting += reversed(rows[self.most_rows :])
            del rows[self.most_rows :], parents[self.most_rows :]
            largest = max(largest, len(rows))
            if not 0 < len(rows) <= self.cache.room or (waiting and 2 * len(rows) <= largest):
                waiting += reversed(rows)
                return
            last = [row.tokens[-1] for row in rows]
            tips, logits = self.cache.extend(self.network, tips, parents, last)

    def _begin(self, waiting: list[_Row]) -> tuple[list[_Row], Tips, Tensor]:
        """Take as many rows as fit, and read what the cache lacks of them."""
        builder, taken = TreeBuilder(), dict[int, _Row]()
        while waiting and len(taken) < self.most_rows:
            size = len(builder) + builder.lacking(waiting[-1].tokens) + len(taken)
            if taken and size > _FILLED * self.cache.capacity:
                break
            row = waiting.pop()
            if (first := taken.setdefault(builder.add(row.tokens), row)) is not row:
                first.writers.extend(row.writers)
        tree, nodes = builder.finish(taken)
        row_at = {nodes[handle]: row for handle, row in taken.items()}
        blocks = list(self.cache(self.network, tree, self.budget))
        leaves = [node for block, _ in blocks for node in block]
        logits = torch.cat([values for _, values in blocks])
        return (
            [row_at[node] for node in leaves],
            self.cache.tips(self.network, tree, leaves),
            logits,
        )

    def _drawn(self, rows: list[_Row], logits: Tensor) -> tuple[Finished, list[int], list[_Row]]:
        """A token for each reply. Gives those that end, and the next rows with their parents."""
        settings: dict[Decoding, dict[int, list[_Writer]]] = {}
        for number, row in enumerate(rows):
            for writer in row.writers:
                settings.setdefault(writer.job.decoding, {}).setdefault(number, []).append(writer)
        finished: Finished = []
        going: dict[tuple[int, int], list[_Writer]] = {}
        for decoding, by_row in settings.items():
            drawn = draw_tokens(
                logits if len(by_row) == len(rows) else logits[list(by_row)],
                [rows[number].tokens for number in by_row],
                decoding,
                [[writer.random.random() for writer in own] for own in by_row.values()],
            )
            for (number, own), tokens in zip(by_row.items(), drawn, strict=True):
                before = rows[number].tokens
                for writer, token in zip(own, tokens, strict=True):
                    start = len(writer.job.prompt) - writer.job.written
                    if token in self.ends or len(before) + 1 - start == writer.job.length:
                        finished.append((writer.place, (*before[start:], token)))
                    else:
                        going.setdefault((number, token), []).append(writer)
        edges = sorted(going)
        grown = [
            _Row((*rows[number].tokens, token), going[number, token]) for number, token in edges
        ]
        return finished, [number for number, _ in edges], grown
