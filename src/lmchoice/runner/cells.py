"""The units of work in a study, and the keys of their records."""

from dataclasses import asdict, dataclass, field

from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.plan import Plan
from lmchoice.answers.question import Question
from lmchoice.answers.replies import DEFAULT_SAMPLES, Request, Sampling
from lmchoice.store.records import key_of

# Raise one of these when a change gives other numbers, so that old records are not taken for new.
_EXACT_METHOD = 1
_SAMPLING_METHOD = 1

GENERATIONS_A_RECORD = 100


@dataclass(frozen=True)
class ModelRef:
    name: str
    revision: str | None = None
    base_url: str | None = None
    embeds: bool = False


@dataclass(frozen=True)
class AskCell:
    """A question under some settings. Each gets an exact record, or else `count` replies."""

    model: ModelRef
    question: Question
    decodings: tuple[Decoding, ...]
    sampling: Sampling = field(default_factory=Sampling)
    count: int = DEFAULT_SAMPLES
    keeps_prompt: bool = True  # in its outcome; a large survey's prompts would fill memory
    origin: str = ""  # where the user wrote it, for an error to name


@dataclass(frozen=True)
class CheckCell:
    """Real generations as tokens, just long enough for any option and its stop.

    Its records are lists of {"tokens": [...], "text": ...}, with `count` or more in all. It has
    none if the backend gives no exact result for them to check.
    """

    model: ModelRef
    question: Question
    decoding: Decoding
    count: int
    seed: int


@dataclass(frozen=True)
class TextCell:
    """One reply in the model's own words."""

    model: ModelRef
    request: Request


@dataclass(frozen=True)
class EmbedCell:
    """Its record is a vector."""

    model: ModelRef
    text: str


Cell = AskCell | CheckCell | TextCell | EmbedCell


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a cell asked, and where its records are.

    An AskCell has a key for each setting. One that begins with "reply" stands for `replies`
    records, named by `record_keys`.
    """

    source: Source
    prompt: Rendered
    keys: tuple[str, ...]
    replies: int = 0
    plan: Plan | None = None

    @property
    def records(self) -> list[str]:
        return [each for key in self.keys for each in record_keys(key, self.replies)]


def record_keys(key: str, replies: int) -> list[str]:
    return [f"{key}-{number}" for number in range(replies)] if key.startswith("reply") else [key]


def exact_keys(source: Source, planned: Plan, decodings: tuple[Decoding, ...]) -> tuple[str, ...]:
    events = [planned.prompt.tokens, list(planned.answers.items()), planned.stop_tokens]
    asked = key_of("question", [_weights(source), *events])
    return tuple(key_of("exact", [_EXACT_METHOD, asked, _setting(d)]) for d in decodings)


def reply_key(source: Source, rendered: Rendered, request: Request) -> str:
    """The same for all of a request's replicates."""
    asked = rendered.tokens or asdict(request.prompt)
    local = None if source.endpoint else _SAMPLING_METHOD
    parts = [_weights(source), asked, _setting(request.decoding), request.max_tokens, request.seed]
    return key_of("reply", [local, *parts])


def check_keys(source: Source, planned: Plan, cell: CheckCell) -> tuple[str, ...]:
    request = [
        _weights(source),
        planned.prompt.tokens,
        _setting(cell.decoding),
        planned.reply_length,
    ]
    return tuple(
        key_of("generations", [_SAMPLING_METHOD, request, cell.seed, first])
        for first in range(0, cell.count, GENERATIONS_A_RECORD)
    )


def embedding_key(source: Source, text: str) -> str:
    return key_of("embedding", [_weights(source), text])


def _weights(source: Source) -> dict[str, object]:
    """A local model's name is left out: the same weights elsewhere give the same result."""
    return {**asdict(source), "model": source.endpoint and source.model}


def _setting(decoding: Decoding) -> object:
    if decoding.greedy:
        return "greedy"
    return [decoding.to_dict(), decoding.stack if decoding.filters else None]
