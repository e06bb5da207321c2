"""What is needed from a backend: replies from any, and logits for the exact method."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from lmchoice.answers.decoding import PARAMETERS

if TYPE_CHECKING:
    from pathlib import Path

    from torch import Tensor

    from lmchoice.answers.branches import TokenEvent
    from lmchoice.answers.decoding import Decoding
    from lmchoice.answers.endings import Endings
    from lmchoice.answers.question import Prompt, Question
    from lmchoice.answers.replies import Reply, Request, RequestBudget
    from lmchoice.answers.tree import TokenTree

Tokens = tuple[int, ...]
Needed = Callable[[int], Collection[int]]  # the tokens whose probabilities are used, after a node


@dataclass(frozen=True)
class Source:
    """Which weights gave a result, and in what arithmetic."""

    model: str
    backend: str
    revision: str  # a hub commit, a fingerprint of a folder, or the name that a server reports
    precision: str
    device: str  # the type only: cpu, cuda, mps or server
    endpoint: str | None = None


@dataclass(frozen=True)
class Rendered:
    """A prompt as the model reads it. `notes` say what the user might not expect of it."""

    text: str
    tokens: Tokens
    raw: bool
    notes: tuple[str, ...] = ()
    unasked_thinking: int = 0  # the tokens that a served model gets if it cannot stop thinking


PROMPT_PARAMS = frozenset({"prefill", "raw", "template_args"})  # which some servers do not take


@dataclass(frozen=True)
class Capabilities:
    """What a backend can do, known without loading or asking it. The defaults are a local model's.

    Which settings it gives exactly may take a request to find out, so that is `Backend.exact_for`.
    """

    served: bool = False  # its work is requests, which are metered and may cost money
    can_search: bool = True  # it gives all logits cheaply, after thousands of unfinished replies
    supported_params: frozenset[str] = PROMPT_PARAMS | {p.name for p in PARAMETERS}
    max_temperature: float = math.inf
    decides: bool = False  # it is a `Decides`
    lists_tokens: bool = False  # its replies may come with top-k lists


class Vocabulary(Protocol):
    @property
    def end_tokens(self) -> frozenset[int]:
        """Every token that ends a turn or a text."""

    @property
    def endings(self) -> Endings:
        """The bytes that each token writes, and the tokens that can end an answer."""

    def tokens_beginning(self, texts: tuple[str, ...]) -> frozenset[int]:
        """Every token whose text begins with one of `texts`."""

    def spell(self, texts: Sequence[str]) -> list[Tokens]:
        """Cut each text into tokens that, as a continuation, write exactly that text."""

    def spell_some(self, texts: Sequence[str]) -> dict[str, Tokens]:
        """Like `spell`, but a text that cannot be written is left out and is no error."""

    def decode(self, tokens: Sequence[int]) -> str:
        """The text that `tokens` write as a continuation."""


class Backend(Protocol):
    """Any model. Until `load`, or the first call that needs them, it holds no weights."""

    @property
    def source(self) -> Source: ...

    @property
    def capabilities(self) -> Capabilities: ...

    @property
    def parameters(self) -> int:
        """A measure of how slow it is."""

    @property
    def meter(self) -> RequestBudget | None:
        """What counts its requests, if it sends any."""

    def load(self, download_to: Path | None = None) -> None: ...

    def unload(self) -> None: ...

    def exact_for(self, decoding: Decoding) -> bool:
        """Whether it has exact results under `decoding`. A backend that has any is a `Model`."""

    def preview(self, request: Request) -> Rendered:
        """The prompt as it will be sent. Refuses a request that it cannot carry out in full."""

    def replies(self, requests: Sequence[Request]) -> Iterator[list[tuple[int, Reply]]]:
        """Lists of (a request's place, its reply), as they are ready."""


class Embeds(Protocol):
    def embeddings(
        self, batches: Sequence[Sequence[str]]
    ) -> Iterator[list[tuple[int, list[list[float]]]]]:
        """Lists of (a batch's place, a vector for each of its texts), as they are ready."""


@dataclass(frozen=True)
class Decision:
    """What a decision endpoint gives for one question."""

    joint: list[float]  # for each option
    served: str  # the model that answered


class Decides(Backend, Protocol):
    """A decision endpoint: it writes no reply, and gives a probability for each option."""

    def posed(self, question: Question) -> Rendered:
        """All that will be sent, as text. Refuses a question that it cannot be asked."""

    def decisions(self, questions: Sequence[Question]) -> Iterator[list[tuple[int, Decision]]]:
        """Lists of (a question's place, its answer), as they are ready."""


@dataclass(frozen=True)
class Generation:
    """A reply to write, or to go on with, until it ends or has `length` tokens."""

    prompt: Tokens
    decoding: Decoding
    length: int
    seed: int
    written: int = 0  # so many of the prompt's last tokens are the reply so far

    def random(self) -> np.random.Generator:
        """A uniform number for each token still to come: the same in any batch, after any pause."""
        generator = np.random.default_rng(self.seed)
        generator.random(self.written)
        return generator


# Lists of (a job's place, its whole reply), as they end. A reply keeps its end token.
Sampler = Callable[[Sequence[Generation]], Iterator[list[tuple[int, Tokens]]]]


class Session(NamedTuple):
    """A way to the logits of several trees, each of which grows from those before it."""

    logits: Callable[[TokenTree, Needed], Iterator[tuple[list[int], Tensor]]]
    capacity: float = float("inf")  # how many nodes it can remember


class Model(Backend, Protocol):
    """A source of logits."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def context(self) -> int:
        """The most tokens that the model can read."""

    def render(self, prompt: Prompt) -> Rendered: ...

    def logits(self, tree: TokenTree, needed: Needed) -> Iterator[tuple[list[int], Tensor]]:
        """Blocks of wanted nodes, with the logits after each: [nodes, vocabulary].

        Every wanted node comes once, and never in an earlier block than its ancestors. A server
        that cannot list all tokens gets the probabilities of those `needed` right.
        """

    def remembering(self) -> Session:
        """Like `logits`, but it need not read again what an earlier tree held."""

    def generate(
        self, prompt: Tokens, decoding: Decoding, length: int, *, count: int = 1, seed: int = 0
    ) -> list[Tokens]:
        """`count` real replies of at most `length` tokens, each with its end token if it ended."""


class ServedModel(Model, Protocol):
    """A source of logits that is sent requests for them."""

    def requests_for(self, event: TokenEvent, decodings: Collection[Decoding]) -> tuple[int, bool]:
        """How many requests would read every branch of `event`, and whether that is certain."""

    def narrowed(self, decodings: Collection[Decoding]) -> ServedModel:
        """The same server, whose logits need be right only under `decodings`."""


class SamplingModel(Model, Protocol):
    """A model in this process, whose replies can be paused, changed and scored at any token."""

    def sampling(self) -> tuple[Sampler, Session]:
        """A sampler, and a session that need not read again what the sampler wrote."""

    def markup(self, text: str) -> Tokens:
        """`text` as a continuation, in which the name of a control token is that token."""
