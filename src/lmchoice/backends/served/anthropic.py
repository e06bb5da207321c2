"""Anthropic's Messages API, which gives replies and no probabilities."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import anthropic

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.service import Service, messages
from lmchoice.backends.served.switches import NO_SWITCH, Switch, thinking_room
from lmchoice.backends.served.traces import with_thinking
from lmchoice.errors import InputError, ServiceError, keyword

_LEAST_BUDGET = 1024


class Model(Service):
    defaults = ProviderDefaults(
        "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"
    )
    prompt_params = frozenset({"prefill"})
    max_temperature = 1.0

    @cached_property
    def client(self) -> Any:
        self.require_key()
        return anthropic.Anthropic(
            api_key=self.endpoint.key or "none",
            base_url=self.endpoint.url.removesuffix("/v1"),
            max_retries=0,
            timeout=self.access.timeout,
            http_client=anthropic.DefaultHttpxClient(
                **self.endpoint.http_options(self.access.timeout)
            ),
        )

    @cached_property
    def _thinking_types(self) -> dict[str, bool]:
        """Whether the model takes each type of `thinking`. Empty if the server does not say."""
        try:
            retrieve = self.client.models.with_raw_response.retrieve
            card = self.look_up(lambda: retrieve(self.served_name).http_response.json())
            types = card["capabilities"]["thinking"]["types"]
            return {name: bool(each["supported"]) for name, each in types.items() if each}
        except (ServiceError, KeyError, TypeError, AttributeError):
            return {}

    def _switches(self, request: Request) -> Sequence[Switch]:
        known, budget = self._thinking_types, thinking_room(request)
        if not request.prompt.think:
            ways = [_switch("disabled"), _switch("between_tools")]
            if not any(known.get(way.value) for way in ways):
                ways.append(_switch("adaptive", effort="low"))
            return [*(way for way in ways if known.get(way.value, True)), NO_SWITCH]
        ways = [_switch("adaptive")]
        if budget >= _LEAST_BUDGET:
            ways.insert(0, _switch("enabled", budget=budget))
        elif known.get("enabled") and not known.get("adaptive"):
            raise InputError(
                f"{self.name} needs a {keyword('think_budget')} of at least {_LEAST_BUDGET:,}, "
                f"not {budget:,}"
            )
        return [way for way in ways if known.get(way.value, True)]

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        return self.switchboard.send(request, lambda switch: self._message(request, switch))

    def _message(self, request: Request, switch: Switch) -> Reply:
        prompt = request.prompt
        sampling = {} if switch.fixes_sampling else _sampling(request.decoding)
        answer = self.client.messages.with_raw_response.create(
            model=self.served_name,
            max_tokens=switch.cap(request),
            messages=[each for each in messages(prompt) if each["role"] != "system"],
            system=prompt.system or anthropic.omit,
            extra_body={**sampling, **switch.fields},
        ).http_response.json()
        text, thought = (
            "".join(block[kind] for block in answer["content"] if block["type"] == kind)
            for kind in ("text", "thinking")
        )
        reply = Reply(text, self.finish(answer["stop_reason"]), answer["model"], thought=thought)
        details = (answer.get("usage") or {}).get("output_tokens_details") or {}
        return with_thinking(reply, request, switch, int(details.get("thinking_tokens") or 0))


def _sampling(decoding: Decoding) -> dict[str, float]:
    """Most models refuse top-p beside a temperature, so either gives way if it does nothing."""
    fields = dict(decoding.in_effect)
    if fields.get("top_p") == 1:
        del fields["top_p"]
    if "top_p" in fields and fields["temperature"] == 1:
        del fields["temperature"]
    return fields


def _switch(kind: str, *, budget: int | None = None, effort: str | None = None) -> Switch:
    thinking: dict[str, object] = {"type": kind}
    if budget is not None:
        thinking["budget_tokens"] = budget
    if kind == "adaptive":
        thinking["display"] = "summarized"  # by default the trace may be withheld
    fields = {"thinking": thinking} | ({"output_config": {"effort": effort}} if effort else {})
    thinks = kind in ("enabled", "adaptive")
    return Switch(kind, fields, thinks, fixes_sampling=thinks, refusal="thinking")
