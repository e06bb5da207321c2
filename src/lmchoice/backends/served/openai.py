"""OpenAI, and any server that speaks its chat API."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import openai

from lmchoice.answers.contract import Rendered
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.served import vendors
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.failures import ReportedError
from lmchoice.backends.served.service import Service, messages, steps
from lmchoice.backends.served.switches import NO_SWITCH, Switch, template_switch
from lmchoice.backends.served.traces import with_thinking
from lmchoice.errors import InputError, ServiceError

_EFFORT_REFUSED = r"reasoning[_. ]effort|reasoning is mandatory|thinking (mode|level|budget)"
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
        # The SDK adds OpenAI's organisation and custom headers, which are not for other services.
        own = self.defaults.key_variable == "OPENAI_API_KEY"
        guarded = self.endpoint if own else replace(self.endpoint, trusted=False)
        return openai.OpenAI(
            api_key=self.endpoint.key or "none",
            base_url=self.api_url,
            max_retries=0,
            timeout=self.access.timeout,
            http_client=openai.DefaultHttpxClient(**guarded.http_options(self.access.timeout)),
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

    def chat(self, request: Request, top_logprobs: int, switch: Switch, fields: Body) -> Reply:
        """`fields` holds the settings, the cap on tokens, and whatever else this server needs."""
        if top_logprobs and not switch.thinks:
            fields = fields | {"logprobs": True, "top_logprobs": top_logprobs}
        answer = self.client.chat.completions.with_raw_response.create(
            model=self.served_name,
            messages=messages(request.prompt),
            extra_body={**fields, **switch.fields},
        ).http_response.json()
        if answer.get("error"):
            raise ReportedError(answer["error"])
        [choice] = answer["choices"]
        # Gemini adds the name of its filter to the reason, and then sends no message.
        finish = self.finish(str(choice.get("finish_reason")).partition(":")[0])
        message = choice.get("message", {}) if finish == "refusal" else choice["message"]
        if message.get("refusal"):
            finish = "refusal"
        text, thought = _text_and_thought(message.get("content") or message.get("refusal") or "")
        thought = message.get("reasoning_content") or message.get("reasoning") or thought
        entries = (choice.get("logprobs") or {}).get("content")
        # OpenRouter's providers of one model differ, in their quantisation for one.
        served = " via ".join(
            str(answer[each]) for each in ("model", "provider") if answer.get(each)
        )
        reply = Reply(text, finish, served, steps(entries), str(thought))
        tokens = _thinking_tokens(answer.get("usage") or {})
        # A server with no reasoning parser gives a cut trace as text, and it may have no marker.
        may_be_trace = finish == "length" and not (tokens or switch.fixes_sampling)
        return with_thinking(reply, request, switch, tokens, opened=switch.thinks and may_be_trace)

    def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        answer = self.client.embeddings.create(
            model=self.served_name, input=texts, encoding_format="float"
        )
        vectors = {each.index: each.embedding for each in answer.data}
        return [vectors[place] for place in range(len(texts))]


def _text_and_thought(content: Any) -> tuple[str, str]:
    """Mistral's reasoning models give a list of chunks."""
    if not isinstance(content, list):
        return str(content), ""
    text = "".join(chunk["text"] for chunk in content if chunk["type"] == "text")
    traces = (chunk["thinking"] for chunk in content if chunk["type"] == "thinking")
    return text, "".join(_text_and_thought(trace)[0] for trace in traces)


def _thinking_tokens(usage: Body) -> int:
    """Gemini counts them only in the total."""
    if counted := (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
        return int(counted)
    total, read, written = (usage.get(f"{n}_tokens") for n in ("total", "prompt", "completion"))
    return max(0, int(total - read - (written or 0))) if total and read else 0


class Model(OpenAIProtocol):
    defaults = ProviderDefaults(
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        "OPENAI_API_KEY",
        vendor_keys=vendors.KEY_VARIABLES,
    )
    max_temperature = 2.0
    lists_tokens = True

    def preview(self, request: Request) -> Rendered:
        if names := self._vendor.unhonoured(request.decoding):
            raise InputError(
                f"{self.name} cannot honour {names[0].replace('_', '-')}, which the model would "
                "ignore: leave it out (in a study, through `decodings` or `temperatures`)"
            )
        rendered = super().preview(request)
        return replace(rendered, notes=(*rendered.notes, *filter(None, [self._vendor.caveat])))

    def _switches(self, request: Request) -> Sequence[Switch]:
        think, vendor = request.prompt.think, self._vendor
        if vendor.switch == "template":
            return [template_switch(self.served_name, request)]
        if vendor.switch == "thinking":
            kind = "enabled" if think else "disabled"
            return [Switch(kind, {"thinking": {"type": kind}}, think, fixes_sampling=think)]
        ways = []
        for effort in (_EFFORTS_ON if think else _EFFORTS_OFF) if vendor.switch else ():
            thinks = effort != "none"
            value = {"effort": effort} if vendor.switch == "reasoning" else effort
            fixes = thinks and vendor.name == "openai"
            ways.append(Switch(effort, {vendor.switch: value}, thinks, fixes, _EFFORT_REFUSED))
        return ways if think else [*ways, NO_SWITCH]

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        vendor = self._vendor

        def attempt(switch: Switch) -> Reply:
            # Where thinking fixes the sampling, even a neutral value may be refused.
            settings = {} if switch.fixes_sampling else vendor.settings(request.decoding)
            fields = {**settings, **vendor.extra, vendor.cap_field: switch.cap(request)}
            reply = self.chat(request, top_logprobs if vendor.lists_tokens else 0, switch, fields)
            may_have_thought = switch.thinks or reply.note
            if may_have_thought and not (vendor.switch == "template" or request.decoding.is_prior):
                doubt = "Some servers ignore temperature and top-p while a model thinks."
                return replace(reply, note=f"{reply.note} {doubt}".lstrip())
            return reply

        return self.switchboard.send(request, attempt)

    @cached_property
    def _vendor(self) -> vendors.Vendor:
        vendor = vendors.recognise(self.endpoint.url, self.served_name, self._cards)
        if vendor.name == vendors.OLLAMA.name:
            raise ServiceError(
                f"{self.endpoint.url} is Ollama, which cannot turn top-k off through this API: "
                f"use ollama:{self.served_name}"
            )
        return vendor

    def _cards(self) -> vendors.Cards:
        try:
            return [dict(card) for card in self.look_up(lambda: self.call("/models"))["data"]]
        except (ServiceError, KeyError, TypeError, ValueError):
            return []  # not every compatible server lists its models
