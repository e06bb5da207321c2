"""vLLM's server. It takes token ids but lists no vocabulary, so the tokenizer is read here."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from lmchoice.answers.branches import TokenEvent
from lmchoice.answers.contract import Rendered, Source, Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.listing import fill_out
from lmchoice.answers.plan import room_for_reply
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Reply, Request, Step
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.chat import THINKING_SKIPPED, ends_in_thought, thinking_arguments
from lmchoice.backends.control_tokens import names_in
from lmchoice.backends.huggingface.model import HuggingFaceModel
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.failures import RefusedError
from lmchoice.backends.served.service import messages, steps
from lmchoice.backends.served.switches import Switch, template_switch, thinking_room
from lmchoice.backends.served.token_server import Position, Row, TokenServer
from lmchoice.backends.served.traces import with_thinking
from lmchoice.backends.served.vendors import NO_PENALTIES
from lmchoice.backends.vocabulary import Vocabulary
from lmchoice.errors import InputError, ModelError, ServiceError

_NAMED_AT_ONCE = 128  # vLLM's limit on `logprob_token_ids`, in the versions with the lowest
_TEMPLATE_SLACK = 32  # tokens by which the server's own chat template may be longer
_TRIAL_TEXT = "Seventy-three: 73, -1.5 and 猫.\n"


class Model(TokenServer):
    defaults = ProviderDefaults("http://127.0.0.1:8000", "VLLM_BASE_URL", "VLLM_API_KEY")
    lists_tokens = True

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
        rendered = self._text.render(prompt)
        if rendered.raw or self._renders_alike(prompt):
            return rendered
        used = "checkpoint's" if self._sends_tokens(prompt) else "server's"
        note = (
            "The server's chat template, or its date, gives another prompt than the checkpoint's. "
            f"The {used} is used."
        )
        return replace(rendered, notes=(*rendered.notes, note))

    def _renders_alike(self, prompt: Prompt) -> bool:
        """Asked once for each form of prompt, with a text that stands in for the user's."""
        trial = replace(prompt, text="a", system=prompt.system and "b", history=(), prefill="")
        if repr(trial) not in self._compared:
            body = {
                "model": self.served_name,
                "messages": messages(trial),
                "chat_template_kwargs": thinking_arguments(trial),
            }
            ours, decode = self._text.render(trial), self.vocabulary.decode
            try:
                theirs = tuple(self.ask_about("/tokenize", body)["tokens"])
            except RefusedError:  # it has no template, so none that differs
                theirs = ours.tokens
            is_continued = not THINKING_SKIPPED.isdisjoint(ours.notes)
            self._compared[repr(trial)] = ours.tokens == theirs or (
                is_continued and decode(ours.tokens).startswith(decode(theirs))
            )
        return self._compared[repr(trial)]

    @cached_property
    def _compared(self) -> dict[str, bool]:
        return {}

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
            return self.look_up(lambda: self._listing((0,), how))
        except RefusedError:
            return {}

    def requests_for(self, event: TokenEvent, decodings: Collection[Decoding]) -> tuple[int, bool]:
        return event.prefixes if self._lists_all else _named_requests(event), True

    def _rows(self, positions: Sequence[Position]) -> list[Row]:
        size = self.vocabulary.size
        if self._lists_all:
            return self.all(
                lambda at: self._row(self._listing(at.tokens, {"logprobs": size}), range(size)),
                positions,
            )
        parts = [
            (place, at.needed[start : start + _NAMED_AT_ONCE])
            for place, at in enumerate(positions)
            for start in range(0, len(at.needed), _NAMED_AT_ONCE)
        ]

        def ask(part: tuple[int, list[int]]) -> dict[int, float]:
            how = {"logprobs": 1, "logprob_token_ids": part[1]}
            return self._listing(positions[part[0]].tokens, how)

        listed = [dict[int, float]() for _ in positions]
        for (place, _), found in zip(parts, self.all(ask, parts), strict=True):
            listed[place] |= found
        return [self._row(own, at.needed) for own, at in zip(listed, positions, strict=True)]

    def _row(self, listed: dict[int, float], needed: Iterable[int]) -> Row:
        if not listed.keys() >= set(needed):
            raise ServiceError(f"{self.root_url} left out log-probabilities that were asked for")
        return fill_out(listed, self.vocabulary.size)

    def _listing(self, tokens: Tokens, how: dict[str, Any]) -> dict[int, float]:
        # By id, because tokens that decode alike would overwrite each other.
        choice = self._complete(tokens, Decoding(), 1, {"return_tokens_as_token_ids": True, **how})
        listed = choice["logprobs"]["top_logprobs"][0]
        return {_token_id(name): value for name, value in listed.items()}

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
        shortfall = self._shortfall_notes(request, self.context + 1 - len(rendered.tokens))
        text = rendered.text if self._sends_tokens(request.prompt) else shown.text
        # With no tokens, so that a reply's key is the same with and without the tokenizer.
        return replace(shown, text=text, notes=(*shown.notes, *rendered.notes, *shortfall))

    def _switches(self, request: Request) -> Sequence[Switch]:
        # With the tokenizer here, gpt-oss is led to its final channel and needs no level.
        needs_level = self._local is None and not request.prompt.raw
        plain = template_switch(self.source.revision if needs_level else "", request)
        if not request.prompt.think or self._sends_tokens(request.prompt):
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
        if not (prompt.raw or self._sends_tokens(prompt)):
            extra |= {
                "max_completion_tokens": cap,
                "continue_final_message": bool(prompt.prefill),
                "add_generation_prompt": not prompt.prefill,
            }
            return self.chat(request, top_logprobs, switch, _settings(decoding) | extra)
        if rendered:
            extra["stop_token_ids"] = sorted(self.vocabulary.end_tokens)
            if prompt.think:
                extra["skip_special_tokens"] = False  # they may mark the end of the trace
            elif top_logprobs:
                extra |= {"logprobs": top_logprobs, "return_tokens_as_token_ids": True}
        sent = rendered.tokens if rendered else prompt.text + prompt.prefill
        choice = self._complete(sent, decoding, cap, extra)
        finish, lists = self.finish(choice["finish_reason"]), self._steps(choice.get("logprobs"))
        opened = bool(prompt.think and rendered and ends_in_thought(rendered.text))
        reply = Reply(choice["text"], finish, self.served_name, lists)
        return with_thinking(reply, request, switch, opened=opened)

    def _sends_tokens(self, prompt: Prompt) -> bool:
        """Those of an exact result. Only the server's chat API closes a trace at its budget."""
        return self._local is not None and (not prompt.think or bool(names_in(self._local, prompt)))

    def _steps(self, listed: dict[str, Any] | None) -> tuple[Step, ...]:
        def entry(name: str, value: float) -> dict[str, Any]:
            piece = self.vocabulary.endings.pieces[_token_id(name)]
            return {"bytes": piece or b"", "logprob": value}

        fields = "tokens", "token_logprobs", "top_logprobs"
        columns = [listed[name] for name in fields] if listed else []
        return steps(
            entry(name, value) | {"top_logprobs": [entry(*each) for each in top.items()]}
            for name, value, top in zip(*columns, strict=True)
        )


def _token_id(name: str) -> int:
    return int(name.removeprefix("token_id:"))


@lru_cache(8)
def _named_requests(event: TokenEvent) -> int:
    """For the tokens that matter after each beginning of a spelling."""
    count, pending = 0, [event.root]
    while pending:
        fork = (branch := pending.pop()).fork
        named = set(fork.onward).union(*(tokens.members for _, tokens in fork.closing))
        count += math.ceil(len(named) / _NAMED_AT_ONCE)
        pending += map(branch.child, range(len(fork.spelled)))
    return count


def _settings(decoding: Decoding) -> dict[str, Any]:
    """All of them: what is not sent falls back to the checkpoint's generation config."""
    return {
        **NO_PENALTIES,
        **decoding.request_fields("vllm"),
        "top_k": decoding.top_k or -1,  # older servers refuse 0
    }
