"""Replies: what is asked for, and what comes back."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral, Real
from typing import Any, Literal

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.opening import names_of
from lmchoice.answers.question import Prompt, Question
from lmchoice.errors import InputError, keyword

DEFAULT_SAMPLES = 100
MAX_SAMPLES = 1_000_000
# Default caps on a reply's tokens: where the answer comes first, and where reasons may come first.
CAPS: dict["DefaultCap", int] = {"short": 32, "long": 1024}
DEFAULT_THINK_BUDGET = 2048
DEFAULT_MARGIN = 0.05
USUAL_MOST_REPLIES = 10_000  # if only a margin is stated
MAX_FREE_REPLIES = 100_000
_MOST_BUDGETS = 32
UNASKED_REQUESTS = 10_000  # the most that one job may plan unless its user names a cap
_UNSWITCHED = (  # the note of a served reply that was stored without one
    "Some replies were bought by a version that did not turn off a hosted model's thinking. "
    "If this model thinks by default, use a new run folder."
)

DefaultCap = Literal["short", "long"]
Finish = Literal["stop", "length", "refusal"]
# A token's bytes, as Latin-1 so that JSON can hold any; and its log-probability.
Choice = tuple[str, float]


@dataclass(frozen=True)
class Request:
    """One reply wanted. Replicates of a request differ only in their random numbers."""

    prompt: Prompt
    decoding: Decoding
    max_tokens: int
    seed: int = 0
    replicate: int = 0
    top_logprobs: bool = False  # ask for the most probable tokens at each step, if they can be had
    default_cap: DefaultCap | None = None  # if `max_tokens` is no choice of the user's
    think_budget: int | None = None  # if the model may think: tokens for that, beyond `max_tokens`
    answer_tokens: int = CAPS["short"]  # for what follows a cue
    held_back: int = 0  # replicates that are sent only if this one's lists do not bound the answer

    @property
    def own_seed(self) -> int:
        """31 bits, as servers want. A shared seed would tie different rows' noise together."""
        p, d = self.prompt, self.decoding
        # This text is part of the stored format. A new field may join it only where it is set.
        history = f", history={[tuple(turn) for turn in p.history]!r}" if p.history else ""
        think = f", think=True, think_budget={self.think_budget!r}" if p.think else ""
        setting = ", ".join(f"{name}={value!r}" for name, value in d.to_dict().items())
        named = (
            f"(Prompt(text={p.text!r}, raw={p.raw!r}, system={p.system!r}, "
            f"prefill={p.prefill!r}, template_args={p.template_args!r}{history}{think}), "
            f"Decoding({setting}, stack={d.stack!r}), {self.seed!r}, {self.replicate!r})"
        )
        return int.from_bytes(hashlib.sha256(named.encode()).digest()[:4]) >> 1


@dataclass(frozen=True)
class Step:
    taken: Choice
    listed: tuple[Choice, ...]


@dataclass(frozen=True)
class Reply:
    """As it arrived. `text` is what follows any prefill, and `served` the model that answered."""

    text: str
    finish: Finish = "stop"
    served: str = ""
    steps: tuple[Step, ...] = ()
    thought: str = ""  # the trace of its thinking, if that came apart from `text`
    thought_cut: bool = False  # the thinking met its budget
    note: str = ""  # for any result that it is part of

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Reply":
        steps = (Step(tuple(s["taken"]), tuple(map(tuple, s["listed"]))) for s in data["steps"])
        data = {"note": _UNSWITCHED if data.get("served") else "", **data}
        return replace(cls(**data), steps=tuple(steps))


@dataclass(frozen=True)
class Sampling:
    """With `samples` None, replies are taken only where nothing better can be had."""

    samples: int | None = None
    seed: int = 0
    max_tokens: int | None = None
    think_budgets: tuple[int, ...] = (DEFAULT_THINK_BUDGET,)  # from `as_budgets`
    margin: float | None = None  # free replies are taken until no interval's half is wider
    max_replies: int | None = None
    first_only: bool = False  # the other replicates are held back

    def __post_init__(self) -> None:
        limits = {"samples": (1, MAX_SAMPLES), "seed": (0, 2**63), "max_tokens": (1, 1_000_000)}
        limits["max_replies"] = 2, MAX_FREE_REPLIES
        if self.margin is not None and not (
            isinstance(self.margin, Real) and 0 <= self.margin < 0.5
        ):
            raise InputError(f"the margin is a share from 0 to below 0.5, got {self.margin!r}")
        if self.margin is not None:
            object.__setattr__(self, "margin", float(self.margin))
        if self.margin == 0 and self.max_replies is None:
            raise InputError(f"a margin of 0 is never reached: give {keyword('max_replies')} too")
        if self.samples and (self.margin, self.max_replies) != (None, None):
            raise InputError(
                f"{keyword('samples')} counts just so many replies, so it takes no "
                f"{keyword('margin')} and no {keyword('max_replies')}"
            )
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Integral) and low <= int(value) <= high
            ):
                raise InputError(f"{name} must be from {low} to {high:,}, got {value!r}")
            if value is not None:
                object.__setattr__(self, name, int(value))

    def to_count(self, usual: int) -> int:
        """How many replies to take where they are only counted. A margin is at a share of half."""
        if self.margin is None:
            return min(usual, self.max_replies or usual)
        enough = math.ceil((0.98 / max(self.margin, 1e-6)) ** 2)
        return min(enough, self.max_replies or USUAL_MOST_REPLIES)

    def requests(
        self, question: Question, decoding: Decoding, count: int = DEFAULT_SAMPLES
    ) -> list[Request]:
        """`count` is how many to take if `samples` does not say."""
        comes_first = question.forces_position and question.extract is None
        cap: DefaultCap = "short" if comes_first else "long"
        # A token holds at least a byte.
        names = names_of(question.options, question.aliases)
        longest = max(len(name.encode()) for name in names)
        longest += min(max((len(text.encode()) for text in question.meanings), default=0), 500)
        length = self.max_tokens or max(CAPS[cap], longest + 12)
        default = None if self.max_tokens else cap
        # Servers list probabilities from before their filters, so only the prior can use them.
        top_logprobs = self.samples is None and decoding.is_prior and question.extract is None
        top_logprobs &= not (question.prompt.think or question.prompt.cue)
        budget = max(self.think_budgets) if question.prompt.think else None
        first = Request(
            question.prompt, decoding, length, self.seed, 0, top_logprobs, default, budget
        )
        first = replace(first, answer_tokens=max(first.answer_tokens, longest + 12))
        if self.first_only:
            return [replace(first, held_back=count - 1)]
        return [replace(first, replicate=number) for number in range(self.samples or count)]


def as_budgets(given: int | Iterable[int] | None, prompt_thinks: bool) -> tuple[int, ...]:
    """Distinct budgets for thinking, in tokens, the smallest first."""
    if given is None:
        return (DEFAULT_THINK_BUDGET,)
    if not prompt_thinks:
        raise InputError(f"{keyword('think_budget')} goes with {keyword('think')}")
    budgets = list(islice(given, _MOST_BUDGETS + 1)) if isinstance(given, Iterable) else [given]
    if not 0 < len(budgets) <= _MOST_BUDGETS:
        raise InputError(f"give from 1 to {_MOST_BUDGETS} budgets for thinking")
    for budget in budgets:
        if not (isinstance(budget, Integral) and 0 <= budget <= 1_000_000):
            raise InputError(f"a budget for thinking is from 0 to 1,000,000 tokens, got {budget!r}")
    return tuple(sorted(set(map(int, budgets))))


@dataclass(frozen=True)
class Cost:
    """What some work will ask of a server, or sample here. Input tokens are an estimate."""

    requests: int = 0
    input_tokens: int = 0
    max_output_tokens: int = 0
    estimated_requests: int = 0  # so many of `requests` are a guess: they depend on the answers
    local_replies: int = 0  # free replies that a local model may have to write; more if short
    local_tokens: int = 0  # the most in all of them
    contingent_requests: int = 0  # so many of `requests` are saved where one reply gives bounds

    @classmethod
    def of(cls, requests: list[Request]) -> "Cost":
        def size(prompt: Prompt) -> int:  # four bytes a token, and the chat template's own
            return prompt.size_in_bytes // 4 + 12 + 5 * len(prompt.history)

        inputs = sum((1 + r.held_back) * size(r.prompt) for r in requests)
        outputs = sum((1 + r.held_back) * (r.max_tokens + (r.think_budget or 0)) for r in requests)
        held_back = sum(request.held_back for request in requests)
        return cls(len(requests) + held_back, inputs, outputs, contingent_requests=held_back)

    @property
    def first_requests(self) -> int:
        """Those that are sent whatever the replies are."""
        return self.requests - self.contingent_requests

    @property
    def local(self) -> "Cost":
        """For a model that is sent no requests."""
        return Cost(local_replies=self.local_replies, local_tokens=self.local_tokens)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __str__(self) -> str:
        if self.local_replies and not self.requests:
            return (
                f"no requests, but about {self.local_replies:,} replies sampled here if they go "
                f"free, with at most {self.local_tokens:,} tokens"
            )
        if self.contingent_requests:
            return (
                f"at most {self.requests:,} requests ({self.first_requests:,} if first tokens "
                f"settle the answers), about {self.input_tokens:,} input tokens, at most "
                f"{self.max_output_tokens:,} output tokens"
            )
        about = "about " if self.estimated_requests else ""
        return (
            f"{about}{self.requests:,} requests, about {self.input_tokens:,} input tokens, "
            f"{about or 'at most '}{self.max_output_tokens:,} output tokens"
        )


@dataclass
class RequestBudget:
    """Counts requests for generation or embedding, retries included, against a cap."""

    cap: int | None = None
    sent: int = 0

    def __post_init__(self) -> None:
        if self.cap is not None and self.cap < 0:
            raise InputError(f"the cap on requests must be 0 or more, got {self.cap}")

    @property
    def exhausted(self) -> bool:
        return self.cap is not None and self.sent >= self.cap

    def check_room(self, planned: int) -> None:
        if self.cap is not None and self.sent + planned > self.cap:
            raise InputError(
                f"this needs {planned:,} requests, and the cap leaves {self.cap - self.sent:,}"
            )

    def check_unasked(self, planned: int) -> None:
        if self.cap is None and planned > UNASKED_REQUESTS:
            raise InputError(
                f"this would send {planned:,} requests. {keyword('dry_run')} gives its size; "
                f"to go on, allow it with {keyword('max_requests')}"
            )
