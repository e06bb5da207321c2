"""vLLM's server. It takes token ids but lists no vocabulary, so the tokenizer is read here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.contract import Rendered, Source, Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.listing import fill_out
from lmchoice.answers.plan import room_for_reply
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.chat import THINKING_SKIPPED, ends_in_thought
from lmchoice.backends.control_tokens import names_in
from lmchoice.backends.huggingface.model import HuggingFaceModel
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.service import RefusedError
from lmchoice.backends.served.switches import Switch, template_switch, thinking_room
from lmchoice.backends.served.token_server import TokenServer
from lmchoice.backends.served.traces import with_thinking
from lmchoice.backends.vocabulary import Vocabulary
from lmchoice.errors import InputError, ModelError, ServiceError

_NAMED_AT_ONCE = 128  # vLLM's limit on `logprob_token_ids`
_TEMPLATE_SLACK = 32  # tokens by which the server's own chat template may be longer
_NO_PENALTIES = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_TRIAL_TEXT = "Seventy-three: 73, -1.5 and 猫.\n"


class Model(TokenServer):
    defaults = ProviderDefaults("http://127.0.0.1:8000", "VLLM_BASE_URL", "VLLM_API_KEY")

    @cached_property
    def _card(self) -> dict[str, Any]:
        cards = {each["id"]: each for each in self.ask_about("/v1/models")["data"]}
        if self.served_name not in cards:
            raise ServiceError(f"{self.root_url} serves {', '.join(cards)}, not {self.served_name}")
        return dict(cards[self.served_name])

    @cached_property
    def source(self) -> Source:
        root = str(self._card.get("root") or self.served_name)
        return Source(self.name, "vllm", root, "unknown", "server", self.endpoint.url)

    @property
    def context(self) -> int:
        return int(self._card.get("max_model_len") or self._text.context) - 1

    @cached_property
    def _local(self) -> HuggingFaceModel | None:
        """The served checkpoint without its weights, if it can be had and cuts text alike."""
        try:
            access = LoadOptions(device="cpu", trust_remote_code=self.access.trust_remote_code)
            local = HuggingFaceModel(self.source.revision, access)
            body = {"model": self.served_name, "prompt": _TRIAL_TEXT, "add_special_tokens": False}
            theirs = self.ask_about("/tokenize", body)["tokens"]
        except ModelError:
            return None
        return local if local.codec.encode_plain([_TRIAL_TEXT]) == [tuple(theirs)] else None

    @property
    def _text(self) -> HuggingFaceModel:
        if self._local is None:
            raise ModelError(f"the tokenizer of {self.source.revision} cannot be read here")
        return self._local

    @property
    def vocabulary(self) -> Vocabulary:
        return self._text.vocabulary

    def render(self, prompt: Prompt) -> Rendered:
        return self._text.render(prompt)

    def _lists_enough_for(self, decoding: Decoding) -> bool:
        """Filters and temperatures need the whole vocabulary; the prior needs only named tokens."""
        return self._local is not None and (
            self._lists_all or (decoding.is_prior and self._lists_named)
        )

    @cached_property
    def _lists_all(self) -> bool:
        size = self.vocabulary.size
        return len(self._try_listing({"logprobs": size})) == size

    @cached_property
    def _lists_named(self) -> bool:
        """An older server ignores the field, so see whether the tokens come back."""
        named = list(range(10, 13))
        return self._try_listing({"logprobs": 1, "logprob_token_ids": named}).keys() >= set(named)

    def _try_listing(self, how: dict[str, Any]) -> dict[int, float]:
        try:
            return self.all(lambda _: self._listing((0,), how), [None], metered=False)[0]
        except RefusedError:
            return {}

    def _next_token(self, tokens: Tokens, needed: list[int]) -> NDArray[np.float32]:
        size = self.vocabulary.size
        if self._lists_all:
            listed, needed = self._listing(tokens, {"logprobs": size}), list(range(size))
        else:
            listed = {}
            for start in range(0, len(needed), _NAMED_AT_ONCE):
                named = needed[start : start + _NAMED_AT_ONCE]
                listed |= self._listing(tokens, {"logprobs": 1, "logprob_token_ids": named})
        if not listed.keys() >= set(needed):
            raise ServiceError(f"{self.root_url} left out log-probabilities that were asked for")
        return fill_out(listed, size)

    def _listing(self, tokens: Tokens, how: dict[str, Any]) -> dict[int, float]:
        # By id, because tokens that decode alike would overwrite each other.
        choice = self._complete(tokens, Decoding(), 1, {"return_tokens_as_token_ids": True, **how})
        listed = choice["logprobs"]["top_logprobs"][0]
        return {int(name.removeprefix("token_id:")): value for name, value in listed.items()}

    def _continuation(self, prompt: Tokens, decoding: Decoding, length: int, seed: int) -> Tokens:
        self._order_notes(decoding)
        ends = sorted(self.vocabulary.end_tokens)
        extra = {"seed": seed, "return_token_ids": True, "stop_token_ids": ends}
        return tuple(self._complete(prompt, decoding, length, extra)["token_ids"])

    def _complete(
        self, prompt: Tokens | str, decoding: Decoding, length: int, extra: dict[str, Any]
    ) -> Any:
        body = {"model": self.served_name, "prompt": prompt, "max_tokens": length}
        return self.call("/completions", body | _settings(decoding) | extra)["choices"][0]

    def _order_notes(self, decoding: Decoding) -> tuple[str, ...]:
        # vLLM's own order gives the same result as another where the filters involved commute.
        reordered = decoding.stack != "vllm" and decoding.min_p and decoding.top_p
        late = decoding.stack == "llama.cpp" and decoding.temperature != 1
        if not decoding.greedy and (reordered or (late and (decoding.top_p or decoding.min_p))):
            raise InputError(
                f"{self.name} cannot sample {decoding} in {decoding.stack} order: use "
                "the vllm stack"
            )
        return ()

    def preview(self, request: Request) -> Rendered:
        shown = super().preview(request)
        if self._local is None:
            return shown
        rendered = self.render(request.prompt)
        self._cap(request, self.switchboard.choose(request), rendered)
        skipped = THINKING_SKIPPED.intersection(rendered.notes)
        shortfall = self._shortfall_notes(request, self.context + 1 - len(rendered.tokens))
        return replace(shown, notes=(*shown.notes, *skipped, *shortfall))

    def _switches(self, request: Request) -> Sequence[Switch]:
        # With the tokenizer here, gpt-oss is led to its final channel and needs no level.
        needs_level = self._local is None and not request.prompt.raw
        plain = template_switch(self.source.revision if needs_level else "", request)
        if not request.prompt.think or (self._local and names_in(self._local, request.prompt)):
            return [plain]
        # Only a chat, on a server with a reasoning parser, has its trace closed at the budget.
        name = "thinking_token_budget"
        fields = {**plain.fields, name: thinking_room(request)}
        return [Switch(name, fields, thinks=True, refusal=name), plain]

    def _cap(self, request: Request, switch: Switch, rendered: Rendered | None) -> int:
        """One that the context has room for, if the prompt's tokens can be had."""
        if rendered is None:
            return switch.cap(request)
        length = room_for_reply(request, self.context + 1, rendered.tokens)
        least = 1 if request.default_cap else length
        room = self.context - len(rendered.tokens) - _TEMPLATE_SLACK
        return max(least, min(switch.cap(request), room))

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        return self.switchboard.send(request, lambda way: self._ask(request, top_logprobs, way))

    def _ask(self, request: Request, top_logprobs: int, switch: Switch) -> Reply:
        prompt, decoding = request.prompt, request.decoding
        rendered = self.render(prompt) if self._local else None
        cap = self._cap(request, switch, rendered)
        extra: dict[str, Any] = {"seed": request.own_seed}
        if prompt.raw:
            choice = self._complete(prompt.text + prompt.prefill, decoding, cap, extra)
        elif rendered and self._needs_tokens(prompt, rendered):
            extra["stop_token_ids"] = sorted(self.vocabulary.end_tokens)
            if prompt.think:
                extra["skip_special_tokens"] = False  # they may mark the end of the trace
            choice = self._complete(rendered.tokens, decoding, cap, extra)
        else:
            extra |= {
                "max_completion_tokens": cap,
                "continue_final_message": bool(prompt.prefill),
                "add_generation_prompt": not prompt.prefill,
            }
            return self.chat(request, top_logprobs, switch, _settings(decoding) | extra)
        reply = Reply(choice["text"], self.finish(choice["finish_reason"]), self.served_name)
        opened = bool(prompt.think and rendered and ends_in_thought(rendered.text))
        return with_thinking(reply, request, switch, opened=opened)

    def _needs_tokens(self, prompt: Prompt, rendered: Rendered) -> bool:
        """The server would read a control token in a message, and would not skip the thinking."""
        return bool(names_in(self._text, prompt) or THINKING_SKIPPED.intersection(rendered.notes))


def _settings(decoding: Decoding) -> dict[str, Any]:
    """All of them: what is not sent falls back to the checkpoint's generation config."""
    return {
        **_NO_PENALTIES,
        **decoding.request_fields("vllm"),
        "top_k": decoding.top_k or -1,  # older servers refuse 0
    }
