"""What the exact method needs from a backend."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from lmchoice.answers.decoding import Decoding
    from lmchoice.answers.question import Prompt
    from lmchoice.answers.tree import TokenTree

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Source:
    """Which weights gave a result, and in what arithmetic."""

    model: str
    backend: str
    revision: str  # a hub commit, or a fingerprint of a local folder
    precision: str
    device: str  # the type only: cpu, cuda or mps


@dataclass(frozen=True)
class Rendered:
    """A prompt as the model reads it. `notes` say what the user might not expect of it."""

    text: str
    tokens: Tokens
    raw: bool
    notes: tuple[str, ...] = ()


class Vocabulary(Protocol):
    @property
    def end_tokens(self) -> frozenset[int]:
        """Every token that ends a turn or a text."""

    def tokens_beginning(self, texts: tuple[str, ...]) -> frozenset[int]:
        """Every token whose text begins with one of `texts`."""

    def spell(self, texts: Sequence[str]) -> list[Tokens]:
        """Cut each text into tokens that, as a continuation, write exactly that text."""

    def decode(self, tokens: Sequence[int]) -> str:
        """The text that `tokens` write as a continuation."""


class Model(Protocol):
    """A source of full logits. Only `logits` and `generate` need the weights."""

    @property
    def source(self) -> Source: ...

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def context(self) -> int:
        """The most tokens that the model can read."""

    def render(self, prompt: Prompt) -> Rendered: ...

    def logits(self, tree: TokenTree) -> Iterator[tuple[list[int], Tensor]]:
        """Blocks of wanted nodes, with the logits after each: [nodes, vocabulary].

        Every wanted node comes once, and never in an earlier block than its ancestors.
        """

    def generate(
        self, prompt: Tokens, decoding: Decoding, length: int, *, count: int = 1, seed: int = 0
    ) -> list[Tokens]:
        """`count` real replies of at most `length` tokens, each with its end token if it ended."""
