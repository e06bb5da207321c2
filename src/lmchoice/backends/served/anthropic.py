"""Anthropic's Messages API, which gives replies and no probabilities."""

from functools import cached_property
from typing import Any

import anthropic

from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.service import Service, messages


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

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        prompt, decoding = request.prompt, request.decoding
        answer = self.client.messages.with_raw_response.create(
            model=self.served_name,
            max_tokens=request.max_tokens,
            messages=[each for each in messages(prompt) if each["role"] != "system"],
            system=prompt.system or anthropic.omit,
            # The SDK has no arguments for these. A filter that is off has no value to send, and
            # some models refuse any top-p beside a temperature.
            extra_body=decoding.in_effect,
        ).http_response.json()
        text = "".join(block["text"] for block in answer["content"] if block["type"] == "text")
        return Reply(text, self.finish(answer["stop_reason"]), answer["model"])
