"""Ollama's native API. Its OpenAI-compatible one cannot turn top-k off."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import ollama

from lmchoice.answers.contract import Rendered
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
# A Modelfile's instruction, and its text: in quotes if that has several lines.
_INSTRUCTION = re.compile(
    r'^([A-Z]+) (?:user |assistant |system )?(?:"""(.*?)"""$|"([^"]*)"$|([^\n]*))', re.M | re.S
)


class Model(Service):
    defaults = ProviderDefaults("http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_API_KEY", 11434)
    prompt_params = frozenset({"raw"})
    lists_tokens = True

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
        _ = self.digest  # once, and not by each thread
        return super().replies(requests)

    @cached_property
    def _ignores_penalty(self) -> bool:
        """One of Ollama's engines accepts a penalty and drops it, and no API says which one runs.

        A model that goes on with a cycle of words, even under the highest penalty, is on that one.
        """
        trial = Request(Prompt(_CYCLE * 8, raw=True), Decoding(0, repetition_penalty=100), 3)
        reply = self.look_up(lambda: self._reply(trial, 0))
        continued = reply.text.split()
        return len(continued) > 1 and " ".join(continued) in _CYCLE

    @cached_property
    def _card(self) -> Any:
        """None if the server will not describe the model."""
        try:
            return self.look_up(lambda: self.client.show(self.served_name))
        except ServiceError:
            return None

    @cached_property
    def digest(self) -> str:
        """Of the weights and the Modelfile together."""
        names = self.served_name.lower(), f"{self.served_name.lower()}:latest"
        try:
            listed = self.look_up(self.client.list).models if self._card else ()
        except ServiceError:
            return ""
        return next((m.digest or "" for m in listed if (m.model or "").lower() in names), "")

    def preview(self, request: Request) -> Rendered:
        rendered = super().preview(request)
        return replace(rendered, notes=(*rendered.notes, *self._added_turns(request.prompt)))

    def _added_turns(self, prompt: Prompt) -> Iterator[str]:
        """Notes on what the Modelfile puts before a chat."""
        modelfile = (self._card and not prompt.raw and self._card.modelfile) or ""
        given = {name: "".join(text) for name, *text in _INSTRUCTION.findall(modelfile)}
        if given.get("SYSTEM") and not prompt.system:
            yield f"Ollama adds the system message of the Modelfile: {given['SYSTEM']!r:.200}"
        if "MESSAGE" in given:
            yield "Ollama puts the turns of the Modelfile before the prompt."

    @property
    def _has_only_levels(self) -> bool:
        """gpt-oss takes a level of effort, and ignores true and false."""
        if self._card is None:
            return "gpt-oss" in self.served_name
        return bool(self._card.details and self._card.details.family in ("gptoss", "gpt-oss"))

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
        served = f"{answer.model}@{self.digest[:12]}" if self.digest else answer.model
        reply = Reply(text, self.finish(answer.done_reason), served, steps(entries), thought)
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
