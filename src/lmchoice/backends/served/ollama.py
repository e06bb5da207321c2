"""Ollama's native API. Its OpenAI-compatible one cannot turn top-k off."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import ollama

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.service import Service, messages, steps
from lmchoice.backends.served.switches import Switch
from lmchoice.backends.served.traces import with_thinking
from lmchoice.errors import InputError, ServiceError

_SMALLEST_CONTEXT = 2048  # of Ollama's defaults
_MODELFILE_TOKENS = 2**16  # room for a system message and turns that Ollama adds itself
_CYCLE = " red green blue yellow"


class Model(Service):
    defaults = ProviderDefaults("http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_API_KEY")
    prompt_params = frozenset({"raw"})

    @cached_property
    def client(self) -> Any:
        url = self.endpoint.url.removesuffix("/v1")
        return ollama.Client(url, **self.endpoint.http_options(self.access.timeout))

    def replies(self, requests: Sequence[Request]) -> Iterator[list[tuple[int, Reply]]]:
        if any(r.decoding.repetition_penalty for r in requests) and self._ignores_penalty:
            raise InputError(
                f"Ollama ignores a repetition penalty for {self.served_name}: leave it out, or "
                "serve the model with llama.cpp"
            )
        return super().replies(requests)

    @cached_property
    def _ignores_penalty(self) -> bool:
        """One of Ollama's engines accepts a penalty and drops it, and no API says which one runs.

        A model that goes on with a cycle of words, even under the highest penalty, is on that one.
        """
        trial = Request(Prompt(_CYCLE * 8, raw=True), Decoding(0, repetition_penalty=100), 3)
        [reply] = self.all(lambda request: self._reply(request, 0), [trial], metered=False)
        continued = reply.text.split()
        return len(continued) > 1 and " ".join(continued) in _CYCLE

    @cached_property
    def _has_only_levels(self) -> bool:
        """gpt-oss takes a level of effort, and ignores true and false."""
        try:
            [card] = self.all(self.client.show, [self.served_name], metered=False)
        except ServiceError:
            return "gpt-oss" in self.served_name
        return bool(card.details and card.details.family in ("gptoss", "gpt-oss"))

    def _switches(self, request: Request) -> Sequence[Switch]:
        think = request.prompt.think
        if not request.prompt.raw and self._has_only_levels:
            level = "medium" if think else "low"
            return [Switch(level, {"think": level}, thinks=True)]
        refusal = "support thinking" if think else ""
        return [Switch(str(think), {"think": think}, think, refusal=refusal)]

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        return self.switchboard.send(
            request, lambda switch: self._ask(request, 0 if switch.thinks else top_logprobs, switch)
        )

    def _ask(self, request: Request, top_logprobs: int, switch: Switch) -> Reply:
        prompt = request.prompt
        common = {
            "model": self.served_name,
            "options": _options(request, switch.cap(request)),
            **switch.fields,
            "logprobs": bool(top_logprobs),
            "top_logprobs": top_logprobs or None,
        }
        if prompt.raw:
            answer = self.client.generate(prompt=prompt.text + prompt.prefill, raw=True, **common)
        else:
            answer = self.client.chat(messages=messages(prompt), **common)
        if not answer.done or not answer.done_reason:  # blank, where its runner went away
            raise ValueError("the reply is not finished")
        text = (answer.response if prompt.raw else answer.message.content) or ""
        entries = [entry.model_dump() for entry in answer.logprobs or ()]
        thought = (answer if prompt.raw else answer.message).thinking or ""
        reply = Reply(text, self.finish(answer.done_reason), answer.model, steps(entries), thought)
        return with_thinking(reply, request, switch)

    def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        answer = self.client.embed(model=self.served_name, input=texts, truncate=False)
        return [list(vector) for vector in answer.embeddings]


def _options(request: Request, cap: int) -> dict[str, float]:
    prompt, decoding = request.prompt, request.decoding
    options = {
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        **decoding.request_fields("ollama"),
        "num_predict": cap,
        "seed": request.own_seed,
    }
    # Ollama silently cuts a prompt that passes its context. A token holds at least a byte.
    most = prompt.size_in_bytes + cap + 256 + 16 * len(prompt.history)
    if decoding.repetition_penalty:
        # The default is 64 tokens, and llama.cpp's sampler reads the documented -1 as 0.
        options["repeat_last_n"] = most + _MODELFILE_TOKENS
    return options | ({"num_ctx": 2 ** most.bit_length()} if most > _SMALLEST_CONTEXT else {})
