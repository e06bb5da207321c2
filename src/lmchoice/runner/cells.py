"""The units of work in a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.plan import Plan
from lmchoice.answers.question import Question, Search
from lmchoice.answers.replies import DEFAULT_SAMPLES, Request, Sampling
from lmchoice.runner.models import ModelRef

GENERATIONS_A_RECORD = 100
FIRST = "first-"  # before a reply's key: the result is bounded by the first reply alone


class Showing(NamedTuple):
    """A cell's place among those that show one question's options in different ways."""

    showing: int = 0
    orders: int = 1  # the result is the mean of so many of the first


def by_question(showings: Mapping[int, Showing]) -> list[list[int]]:
    """The places of each question's cells. `showings` has each cell's, by its place, in order."""
    questions: list[list[int]] = []
    for place, each in showings.items():
        if each.showing == 0:
            questions.append([])
        questions[-1].append(place)
    return questions


@dataclass(frozen=True)
class AskCell:
    """A question under some settings. Each gets an exact or a free record, or `count` replies."""

    model: ModelRef
    question: Question
    decodings: tuple[Decoding, ...]
    sampling: Sampling = field(default_factory=Sampling)
    count: int = DEFAULT_SAMPLES
    keeps_prompt: bool = True  # in its outcome; a large survey's prompts would fill memory
    search: Search | None = None  # if so, each setting gets a record of bounds
    origin: str = ""  # where the user wrote it, for an error to name
    showing: Showing = field(default_factory=Showing)
    in_sweep: bool = False  # if so, its reply is direct unless the question says otherwise
    whole: bool = False  # keep what only `pick` shows: tokens, and all that a search found
    openings: Mapping[Decoding, Sequence[float] | None] = field(default_factory=dict)  # if known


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
    records, and one that begins with `FIRST` for the first of them. `record_keys` names them.
    """

    source: Source
    prompt: Rendered
    keys: tuple[str, ...]
    replies: int = 0
    plan: Plan | None = None
    auto: Showing | None = None  # if its exact results will say whether it goes free

    @property
    def records(self) -> list[str]:
        return [each for key in self.keys for each in record_keys(key, self.replies)]


def record_keys(key: str, replies: int) -> list[str]:
    if key.startswith(FIRST):
        return record_keys(key.removeprefix(FIRST), 1)
    return [f"{key}-{number}" for number in range(replies)] if key.startswith("reply") else [key]
