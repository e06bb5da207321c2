"""What all served backends share: checking settings, and sending."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from lmchoice.answers.contract import Capabilities, Rendered, Source
from lmchoice.answers.decoding import PARAMETERS, Decoding
from lmchoice.answers.finish import as_finish, ending_of
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Choice, Finish, Reply, Request, RequestBudget, Step
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.served.dispatch import Dispatch, TransientError
from lmchoice.backends.served.endpoint import Endpoint, ProviderDefaults
from lmchoice.backends.served.failures import classify, described
from lmchoice.backends.served.switches import NO_SWITCH, Switch, Switchboard
from lmchoice.backends.served.traces import empty_reply_error, is_empty_and_cut
from lmchoice.errors import InputError, LmchoiceError, ServiceError

Job = TypeVar("Job")
Result = TypeVar("Result")

TOP_LOGPROBS = 20  # the most that services list at each step
_STEPS_KEPT = 16  # lists are bulky, and only a reply's beginning can be a bare answer
_NO_LISTS = re.compile(r"logprob|no endpoints found that can handle", re.I)


class Service(ABC):
    defaults: ClassVar[ProviderDefaults]
    prompt_params: ClassVar[frozenset[str]] = frozenset()  # those of PROMPT_PARAMS that it takes
    lists_tokens: ClassVar[bool] = False
    max_temperature: ClassVar[float] = float("inf")
    parameters = 10**8  # unknown; this only weighs its work in a progress bar

    def __init__(self, name: str, access: LoadOptions) -> None:
        self.name = name
        self.backend, _, self.served_name = name.partition(":")
        self.access = access
        self.meter: RequestBudget | None = access.meter
        decoding_params = {p.name for p in PARAMETERS if self.backend in p.servers}
        self.capabilities = Capabilities(
            served=True,
            can_search=False,
            supported_params=self.prompt_params | decoding_params,
            max_temperature=self.max_temperature,
            lists_tokens=self.lists_tokens,
        )
        self.endpoint = Endpoint.resolve(self.defaults, access)
        self._top_logprobs = TOP_LOGPROBS
        self.switchboard = Switchboard(name, self._switches, self.endpoint)
        self._ample_caps: set[object] = set()  # those under which a first reply has answered

    def __repr__(self) -> str:
        return f"<lmchoice model {self.name} at {self.endpoint.url}>"

    @abstractmethod
    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        """One try, with `top_logprobs` alternatives at each step."""

    def _switches(self, request: Request) -> Sequence[Switch]:
        """The ways to have the model think as `request` asks, or not think, best first."""
        return [Switch("prompt", thinks=True) if request.prompt.think else NO_SWITCH]

    def finish(self, reason: object) -> Finish:
        """How a reply ended, from the server's `reason`. An unknown or missing one means cut.

        Call it within the try that got the reply: one that ended in an error is asked for again.
        """
        ending = ending_of(reason)
        if ending == "error":
            raise TransientError(
                f"{self.name} at {self.endpoint.url} ended a reply with the reason {reason!r}"
            )
        return as_finish(ending)

    def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        raise ServiceError(f"{self.backend} has no embeddings")

    @property
    def source(self) -> Source:
        """The revision is filled in from the replies, which name the model that gave them."""
        return Source(self.name, self.backend, "", "unknown", "server", self.endpoint.url)

    @property
    def digest(self) -> str:
        """A hash of the model that now has this name, if the server gives one."""
        return ""

    def require_key(self) -> None:
        """A vendor's own host always wants one; a server elsewhere may not."""
        if (
            self.endpoint.url == self.defaults.url
            and self.defaults.url.startswith("https")
            and not self.endpoint.key
        ):
            raise ServiceError(f"{self.name} needs a key: set {self.defaults.key_variable}")

    def exact_for(self, decoding: Decoding) -> bool:
        return False

    def load(self, download_to: Path | None = None) -> None:  # noqa: B027
        """The server holds the weights."""

    def unload(self) -> None:  # noqa: B027
        """The server holds the weights."""

    def preview(self, request: Request) -> Rendered:
        prompt, decoding = request.prompt, request.decoding
        parts = {
            "prefill": prompt.prefill,
            "raw": prompt.raw,
            "template_args": prompt.template_args,
        }
        supported = self.capabilities.supported_params
        for name in (*decoding.in_effect, *(name for name, value in parts.items() if value)):
            if name not in supported and not (name == "prefill" and prompt.raw):
                raise InputError(
                    f"{self.name} cannot honour {name.replace('_', '-')}: leave it out "
                    "(in a study, through `decodings` and `conditions`)"
                )
        if decoding.temperature > self.max_temperature:
            raise InputError(
                f"{self.name} takes temperatures up to {self.max_temperature:g}, "
                f"not {decoding.temperature:g}"
            )
        self.switchboard.choose(request)
        lines = [f"[{each['role']}] {each['content']}" for each in messages(prompt)]
        text = prompt.text + prompt.prefill if prompt.raw else "\n".join(lines)
        room = self.switchboard.unasked_room(request)
        return Rendered(text, (), prompt.raw, self._order_notes(decoding), room)

    def _order_notes(self, decoding: Decoding) -> tuple[str, ...]:
        if len(decoding.filters) + (decoding.temperature != 1) < 2 or decoding.greedy:
            return ()
        if decoding.stack != "transformers":
            raise InputError(f"{self.name} cannot be made to filter in {decoding.stack} order")
        return (f"{self.backend} applies temperature and filters in an order of its own.",)

    def replies(self, requests: Sequence[Request]) -> Iterator[list[tuple[int, Reply]]]:
        """One goes first, alone. If it is empty and cut off, it is handed over and no more go."""
        first = self.switchboard.riskiest(requests)
        order = sorted(range(len(requests)), key=lambda place: place != first)
        for arrived in self.each(self._reply_with_top_logprobs, [requests[i] for i in order]):
            yield [(order[turn], reply) for turn, reply in arrived]
            if (reply := dict(arrived).get(0)) is not None:
                unsent = sum(1 + request.held_back for request in requests) - 1
                self._check_first(requests[first], reply, unsent)

    def _check_first(self, request: Request, reply: Reply, unsent: int) -> None:
        """A long job comes in several parts, and a rare empty reply must not stop a later one."""
        budget = request.think_budget if request.prompt.think else None
        caps = budget, request.default_cap or request.max_tokens
        if not is_empty_and_cut(reply):
            self._ample_caps.add(caps)
        elif unsent and caps not in self._ample_caps:
            raise empty_reply_error(self.name, request, unsent)

    def embeddings(
        self, batches: Sequence[Sequence[str]]
    ) -> Iterator[list[tuple[int, list[list[float]]]]]:
        return self.each(self._embed, batches)

    def each(
        self, send: Callable[[Job], Result], jobs: Sequence[Job], *, metered: bool = True
    ) -> Iterator[list[tuple[int, Result]]]:
        """Results as they arrive, by their job's place."""

        def attempt(job: Job) -> Result:
            try:
                return send(job)
            except (LmchoiceError, TransientError):
                raise
            except Exception as error:
                raise classify(error, self.name, self.endpoint) from None

        meter = self.access.meter if metered else RequestBudget()
        return iter(Dispatch(attempt, jobs, self.access.concurrency, meter))

    def look_up(self, ask: Callable[[], Result]) -> Result:
        """A request that generates nothing, so that it counts against no cap."""
        return self.all(lambda _: ask(), [None], metered=False)[0]

    def all(
        self, send: Callable[[Job], Result], jobs: Sequence[Job], *, metered: bool = True
    ) -> list[Result]:
        found = dict(pair for results in self.each(send, jobs, metered=metered) for pair in results)
        return [found[place] for place in range(len(jobs))]

    def _reply_with_top_logprobs(self, request: Request) -> Reply:
        count = self._top_logprobs if request.top_logprobs else 0
        try:
            return self._reply(request, count)
        except Exception as error:
            is_refusal = getattr(error, "status_code", 0) in (400, 403, 404, 422)
            if count and is_refusal and _NO_LISTS.search(described(error, self.endpoint)):
                self._top_logprobs = 5 if count > 5 else 0  # a bonus; no setting is dropped
                raise TransientError("log-probabilities were refused") from None
            raise


def messages(prompt: Prompt) -> list[dict[str, str]]:
    """For a chat API. An empty system message is not sent."""
    turns = [turn._asdict() for turn in prompt.turns if turn.content or turn.role != "system"]
    return [*turns, {"role": "assistant", "content": prompt.prefill}] if prompt.prefill else turns


def steps(entries: Iterable[Mapping[str, Any]] | None) -> tuple[Step, ...]:
    """From the per-token entries that OpenAI, and those who follow it, send."""

    def choice(entry: Mapping[str, Any]) -> Choice:
        data = entry["token"].encode() if entry.get("bytes") is None else bytes(entry["bytes"])
        value = entry["logprob"]
        known = value is not None and value > -9999
        return data.decode("latin-1"), float(value) if known else -9999.0

    return tuple(
        Step(choice(entry), tuple(map(choice, entry.get("top_logprobs") or ())))
        for entry in islice(entries or (), _STEPS_KEPT)
    )
