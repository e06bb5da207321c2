"""Telling a served model to think or not, and learning from its refusals which way it takes.

A record's key says what was asked for, and not which way was taken: that follows from the model.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lmchoice.answers.replies import DEFAULT_THINK_BUDGET, Reply, Request
from lmchoice.backends.chat import thinking_arguments
from lmchoice.backends.served.endpoint import Endpoint
from lmchoice.backends.served.failures import described
from lmchoice.errors import InputError, keyword

_OTHER_SETTING = re.compile(r"temperature|top_[pk]|logprob|prefill|assistant message")
_UNKNOWN_FIELD = re.compile(r"unrecognized|unknown (field|name|param)|extra (field|input)")
_MUST_THINK = re.compile(r"mandatory|cannot be disabled|only works in thinking")


@dataclass(frozen=True)
class Switch:
    """One way to ask for thinking, or for none."""

    value: str  # as a refusal would quote it
    fields: Mapping[str, Any] = field(default_factory=dict)  # of the request's body
    thinks: bool = False
    fixes_sampling: bool = False  # the service then ignores or refuses temperature and filters
    refusal: str = ""  # a pattern in any refusal of these fields; blank if none is expected

    def cap(self, request: Request) -> int:
        """The most tokens of thinking and reply together."""
        return request.max_tokens + (thinking_room(request) if self.thinks else 0)


NO_SWITCH = Switch("")


def thinking_room(request: Request) -> int:
    """Tokens beyond `max_tokens`. Thinking that nobody asked for gets none past a user's cap."""
    if request.think_budget is not None:
        return request.think_budget
    return DEFAULT_THINK_BUDGET if request.prompt.think or request.default_cap else 0


def template_switch(model: str, request: Request) -> Switch:
    """For a server that renders the chat template itself. gpt-oss's has only levels of effort."""
    arguments = thinking_arguments(request.prompt)
    if "gpt-oss" not in model.lower() or request.prompt.think:
        return Switch("template", {"chat_template_kwargs": arguments}, request.prompt.think)
    effort = {"reasoning_effort": arguments.get("reasoning_effort", "low")}
    return Switch("template", {"chat_template_kwargs": arguments | effort, **effort}, thinks=True)


class Switchboard:
    """The switches of the model `name`. `ways` gives those that may suit a request, best first."""

    def __init__(
        self, name: str, ways: Callable[[Request], Sequence[Switch]], endpoint: Endpoint
    ) -> None:
        self._name, self._ways, self._endpoint = name, ways, endpoint
        self._refused: set[str] = set()
        self._accepted: set[str] = set()

    def choose(self, request: Request, refused: Collection[str] = (), cause: str = "") -> Switch:
        """The best that has not been refused. Raises if `request` cannot be honoured under it."""
        if not (ways := self._remaining(request, refused)):
            raise InputError(
                f"{self._name} cannot be made to think as asked, so leave out {keyword('think')} "
                f"or change {keyword('think_budget')}{cause and ': '}{cause}"
            )
        if ways[0].thinks:
            self._check_beside_thinking(request, ways[0])
        return ways[0]

    def unasked_room(self, request: Request) -> int:
        """The most tokens of thinking that `request` may get without asking for any."""
        may_think = not request.prompt.think and any(way.thinks for way in self._possible(request))
        return thinking_room(request) if may_think else 0

    def riskiest(self, requests: Sequence[Request]) -> int:
        """The place of one that must be refused if the model proves unable to stop thinking; or 0.

        Sent first, it stops the job before anything is bought.
        """
        if requests and any(way.fixes_sampling for way in self._possible(requests[0])):
            for place, request in enumerate(requests):
                if request.prompt.prefill or not request.decoding.is_prior:
                    return place
        return 0

    def send(self, request: Request, attempt: Callable[[Switch], Reply]) -> Reply:
        """`attempt` under each switch in turn, until one is taken. A refusal costs nothing."""
        refused, said = set[str](), ""
        while True:
            switch = self.choose(request, refused, said)
            try:
                reply = attempt(switch)
            except Exception as error:
                said = described(error, self._endpoint)
                is_refusal = getattr(error, "status_code", 0) in (400, 422)
                about = f"{said} {getattr(error, 'param', None) or ''}"  # OpenAI names it apart
                if not (is_refusal and (values := self._ruled_out(request, switch, about))):
                    raise
                refused |= values
            else:
                # Only now: a refusal that had some other cause must not change later requests.
                self._refused |= refused
                self._accepted.add(switch.value)
                return reply

    def _remaining(self, request: Request, refused: Collection[str]) -> list[Switch]:
        gone = {*self._refused, *refused}
        return [way for way in self._ways(request) if way.value not in gone]

    def _possible(self, request: Request) -> list[Switch]:
        ways = self._remaining(request, ())
        return ways[:1] if ways and ways[0].value in self._accepted else ways

    def _ruled_out(self, request: Request, switch: Switch, said: str) -> set[str]:
        """A refusal is of one value, of the whole field, or of something else."""
        said = said.lower()
        if (
            switch.value in self._accepted
            or not (switch.refusal and re.search(switch.refusal, said))
            or _OTHER_SETTING.search(said)
        ):
            return set()
        values = {way.value for way in self._ways(request) if way.refusal == switch.refusal}
        # An error's own fields may print as `None`, which is no quotation of the value "none".
        words = set(re.findall(r"\w+", re.sub(r"': none\b", "", said)))
        of_value = not values.isdisjoint(words) or _MUST_THINK.search(said)
        return {switch.value} if of_value and not _UNKNOWN_FIELD.search(said) else values

    def _check_beside_thinking(self, request: Request, switch: Switch) -> None:
        prompt, decoding = request.prompt, request.decoding
        if prompt.think:
            when, remedy = "while it thinks", f"leave out either that or {keyword('think')}"
        else:
            when, remedy = "as it cannot stop thinking", "leave that out, or use another model"
        if prompt.raw or prompt.prefill:
            what = "raw prompt" if prompt.raw else "prefill"
            raise InputError(f"{self._name} takes no {what} {when}: {remedy}")
        if switch.fixes_sampling and not decoding.is_prior:
            raise InputError(
                f"{self._name} samples only at temperature 1, with no filter, {when}, so it "
                f"cannot honour {decoding}: {remedy}"
            )
