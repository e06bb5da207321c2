"""OpenAI, and any server that speaks its chat API."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import openai

from lmchoice.answers.contract import Rendered
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.service import Service, messages, steps
from lmchoice.errors import ServiceError

# Filters that these servers apply unless they are told not to, by the owner that they list.
_HIDDEN_FILTERS: dict[str, dict[str, float]] = {
    "llamacpp": {"top_k": 0, "min_p": 0.0, "repeat_penalty": 1.0},
    "vllm": {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0},
}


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

    def chat(self, request: Request, top_logprobs: int, extra: dict[str, Any]) -> Reply:
        listing = {"logprobs": True, "top_logprobs": top_logprobs} if top_logprobs else {}
        answer = self.client.chat.completions.with_raw_response.create(
            model=self.served_name,
            messages=messages(request.prompt),
            frequency_penalty=0.0,
            presence_penalty=0.0,
            max_completion_tokens=request.max_tokens,
            extra_body=request.decoding.request_fields(self.backend) | extra,
            **listing,
        ).http_response.json()
        [choice] = answer["choices"]
        message = choice["message"]
        finish = self.finish(choice.get("finish_reason"))
        if message.get("refusal"):
            finish = "refusal"
        text = message.get("content") or message.get("refusal") or ""
        entries = (choice.get("logprobs") or {}).get("content")
        return Reply(str(text), finish, str(answer.get("model") or ""), steps(entries))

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
        rendered = super().preview(request)
        if self.endpoint.url == self.defaults.url or self._neutralisers:
            return rendered
        warning = (
            "This server may apply filters of its own, such as top-k, that its API cannot turn off."
        )
        return replace(rendered, notes=(*rendered.notes, warning))

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        return self.chat(request, top_logprobs, self._neutralisers)

    @cached_property
    def _neutralisers(self) -> dict[str, float]:
        if self.endpoint.url == self.defaults.url:
            return {}
        try:
            [listed] = self.all(self.call, ["/models"], metered=False)
            owners = {str(each["owned_by"]) for each in listed["data"]}
        except (ServiceError, KeyError, TypeError):
            return {}  # not every compatible server lists its models
        if "library" in owners:
            raise ServiceError(
                f"{self.endpoint.url} is Ollama, which cannot turn top-k off through this API: "
                f"use ollama:{self.served_name}"
            )
        return next((_HIDDEN_FILTERS[owner] for owner in owners if owner in _HIDDEN_FILTERS), {})
