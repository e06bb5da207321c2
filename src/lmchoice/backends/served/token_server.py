"""What servers that take token ids share: requests for each node of a tree, or each reply."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lmchoice.answers.branches import TokenEvent
from lmchoice.answers.contract import PROMPT_PARAMS, Needed, Session, Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.replies import Request
from lmchoice.answers.tree import TokenTree
from lmchoice.backends.served.openai import OpenAIProtocol
from lmchoice.backends.served.switches import thinking_room

_ROWS = 32  # of logits held at a time

Row = NDArray[np.float32]  # logits, over the vocabulary


class Position(NamedTuple):
    """A text so far, and the next tokens whose probabilities must be right."""

    tokens: Tokens
    needed: list[int]


class TokenServer(OpenAIProtocol):
    prompt_params = PROMPT_PARAMS

    @property
    def root_url(self) -> str:
        return self.endpoint.url.removesuffix("/v1")

    @property
    def api_url(self) -> str:
        return f"{self.root_url}/v1"

    def exact_for(self, decoding: Decoding) -> bool:
        return not decoding.needs_raw_logits and self._lists_enough_for(decoding)

    @abstractmethod
    def _lists_enough_for(self, decoding: Decoding) -> bool:
        """Whether the server gives every log-probability that `decoding` depends on."""

    @abstractmethod
    def _rows(self, positions: Sequence[Position]) -> list[Row]:
        """The logits after each."""

    @abstractmethod
    def _continuation(self, prompt: Tokens, decoding: Decoding, length: int, seed: int) -> Tokens:
        """One sampled reply, with its end token if it ended."""

    @abstractmethod
    def requests_for(
        self, event: TokenEvent, decodings: Collection[Decoding]
    ) -> tuple[int, bool]: ...

    def narrowed(self, decodings: Collection[Decoding]) -> "TokenServer":
        return self

    def _shortfall_notes(self, request: Request, room: int) -> tuple[str, ...]:
        """`room` is how many tokens the context has after the prompt."""
        if not request.prompt.think or room >= thinking_room(request):
            return ()
        return ("The server's context has no room for the whole budget of thinking.",)

    def ask_about(self, path: str, body: object = None) -> Any:
        return self.look_up(lambda: self.call(self.root_url + path, body))

    def logits(self, tree: TokenTree, needed: Needed) -> Iterator[tuple[list[int], torch.Tensor]]:
        wanted = [node for node in range(len(tree)) if tree.wanted[node]]
        for start in range(0, len(wanted), _ROWS):
            nodes = wanted[start : start + _ROWS]
            positions = [Position(tree.sequence(node), sorted(needed(node))) for node in nodes]
            yield nodes, torch.from_numpy(np.stack(self._rows(positions)))

    def remembering(self) -> Session:
        """The server has a cache of its own."""
        return Session(self.logits)

    def generate(
        self, prompt: Tokens, decoding: Decoding, length: int, *, count: int = 1, seed: int = 0
    ) -> list[Tokens]:
        seeds = np.random.default_rng(seed).integers(2**31, size=count).tolist()
        return self.all(lambda each: self._continuation(prompt, decoding, length, each), seeds)
