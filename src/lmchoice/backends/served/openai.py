"""OpenAI, and any server that speaks its chat API."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import openai

from lmchoice.answers.contract import Rendered
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.service import Service, messages, steps
from lmchoice.backends.served.switches import NO_SWITCH, Switch, template_switch
from lmchoice.backends.served.traces import with_thinking
from lmchoice.errors import InputError, ServiceError

# Filters that these servers apply unless they are told not to, by the owner that they list.
_HIDDEN_FILTERS: dict[str, dict[str, float]] = {
    "llamacpp": {"top_k": 0, "min_p": 0.0, "repeat_penalty": 1.0},
    "vllm": {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0},
}
_OPENAI_OWNERS = {"openai", "openai-dev", "openai-internal", "system"}
_EFFORT_REFUSED = r"reasoning[_. ]effort|reasoning is mandatory|thinking mode"
_EFFORTS_OFF = ("none", "minimal", "low", "medium", "high")
_EFFORTS_ON = ("medium", "high", "low")

Body = dict[str, Any]


class OpenAIProtocol(Service):
    """The SDK as a client for any of the servers that follow OpenAI's conventions."""

    @property
    def api_url(self) -> str:
        return self.endpoint.url

    @cached_property
    def client(self) -> Any:
        self.require_key()
        return openai.OpenAI(
            api_key=self.endpoint.key or "none",
            base_url=self.api_url,
            max_retries=0,
            timeout=self.access.timeout,
            http_client=openai.DefaultHttpxClient(
                **self.endpoint.http_options(self.access.timeout)
            ),
        )

    def call(self, url: str, body: object = None) -> Any:
        """One try at an address that the SDK has no method for."""
        if body is None:
            found = self.client.get(url, cast_to=object)
        else:
            found = self.client.post(url, cast_to=object, body=body)
        if not isinstance(found, dict | list):
            raise ValueError("the answer is not JSON")
        return found

    def chat(self, request: Request, top_logprobs: int, switch: Switch, extra: Body) -> Reply:
        """`extra` holds the cap on tokens, and whatever else this server needs."""
        body: Body = {}
        if not switch.fixes_sampling:  # if it does, even a neutral value may be refused
            body |= {"frequency_penalty": 0.0, "presence_penalty": 0.0}
            body |= request.decoding.request_fields(self.backend)
        if top_logprobs and not switch.thinks:
            body |= {"logprobs": True, "top_logprobs": top_logprobs}
        answer = self.client.chat.completions.with_raw_response.create(
            model=self.served_name,
            messages=messages(request.prompt),
            extra_body={**body, **switch.fields, **extra},
        ).http_response.json()
        [choice] = answer["choices"]
        message = choice["message"]
        finish = self.finish(choice.get("finish_reason"))
        if message.get("refusal"):
            finish = "refusal"
        text = message.get("content") or message.get("refusal") or ""
        entries = (choice.get("logprobs") or {}).get("content")
        thought = message.get("reasoning_content") or message.get("reasoning") or ""
        served = str(answer.get("model") or "")
        reply = Reply(str(text), finish, served, steps(entries), str(thought))
        details = (answer.get("usage") or {}).get("completion_tokens_details") or {}
        tokens = int(details.get("reasoning_tokens") or 0)
        # A server with no reasoning parser gives a cut trace as text, and it may have no marker.
        may_be_trace = finish == "length" and not (tokens or switch.fixes_sampling)
        return with_thinking(reply, request, switch, tokens, opened=switch.thinks and may_be_trace)

    def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        answer = self.client.embeddings.create(
            model=self.served_name, input=texts, encoding_format="float"
        )
        vectors = {each.index: each.embedding for each in answer.data}
        return [vectors[place] for place in range(len(texts))]


class Model(OpenAIProtocol):
    defaults = ProviderDefaults("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
    max_temperature = 2.0

    def preview(self, request: Request) -> Rendered:
        if self._vendor == "deepseek" and "top_p" in request.decoding.in_effect:
            raise InputError(f"{self.name} cannot honour top-p, which DeepSeek may ignore")
        rendered = super().preview(request)
        if self.endpoint.url == self.defaults.url or self._vendor in _HIDDEN_FILTERS:
            return rendered
        warning = (
            "This server may apply filters of its own, such as top-k, that its API cannot turn off."
        )
        return replace(rendered, notes=(*rendered.notes, warning))

    def _switches(self, request: Request) -> Sequence[Switch]:
        think = request.prompt.think
        if self._vendor in _HIDDEN_FILTERS:
            return [template_switch(self.served_name, request)]
        if self._vendor == "deepseek":
            kind = "enabled" if think else "disabled"
            return [Switch(kind, {"thinking": {"type": kind}}, think, fixes_sampling=think)]
        ways = []
        for effort in _EFFORTS_ON if think else _EFFORTS_OFF:
            thinks = effort != "none"
            fixes = thinks and self._vendor == "openai"
            fields = {"reasoning_effort": effort}
            ways.append(Switch(effort, fields, thinks, fixes, _EFFORT_REFUSED))
        return ways if think else [*ways, NO_SWITCH]

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        # DeepSeek accepts the newer name, and then applies no cap.
        cap = "max_tokens" if self._vendor == "deepseek" else "max_completion_tokens"
        filters = _HIDDEN_FILTERS.get(self._vendor, {})

        def attempt(switch: Switch) -> Reply:
            reply = self.chat(request, top_logprobs, switch, {cap: switch.cap(request), **filters})
            may_have_thought = switch.thinks or reply.note
            if may_have_thought and not (filters or request.decoding.is_prior):
                doubt = "Some servers ignore temperature and top-p while a model thinks."
                return replace(reply, note=f"{reply.note} {doubt}".lstrip())
            return reply

        return self.switchboard.send(request, attempt)

    @cached_property
    def _vendor(self) -> str:
        """Whose API this is: openai, deepseek, llamacpp or vllm. Blank for any other."""
        if self.endpoint.url == self.defaults.url:
            return "openai"
        if urlsplit(self.endpoint.url).hostname == "api.deepseek.com":
            return "deepseek"
        try:
            [listed] = self.all(self.call, ["/models"], metered=False)
            owners = {str(each["owned_by"]) for each in listed["data"]}
        except (ServiceError, KeyError, TypeError):
            return ""  # not every compatible server lists its models
        if "library" in owners:
            raise ServiceError(
                f"{self.endpoint.url} is Ollama, which cannot turn top-k off through this API: "
                f"use ollama:{self.served_name}"
            )
        if owners == {"deepseek"}:
            return "deepseek"
        if owners and owners <= _OPENAI_OWNERS:
            return "openai"
        return next((owner for owner in _HIDDEN_FILTERS if owner in owners), "")
