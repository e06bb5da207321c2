"""llama.cpp's server, which takes token ids and can list its whole vocabulary, so it is exact."""

import os
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lmchoice.answers.branches import TokenEvent
from lmchoice.answers.contract import Rendered, Source, Tokens
from lmchoice.answers.decoding import STEPS, Decoding
from lmchoice.answers.plan import room_for_reply
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.chat import ChatTemplate, empty_thought, ends_in_thought, lets_think
from lmchoice.backends.control_tokens import render_as_text, steers
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.failures import RefusedError
from lmchoice.backends.served.llamacpp_lists import Entries, Extent, Lister
from lmchoice.backends.served.token_server import Position, Row, TokenServer
from lmchoice.backends.served.traces import with_thinking
from lmchoice.backends.vocabulary import Vocabulary
from lmchoice.errors import ServiceError

# The server leaves control tokens out of a reply's text, unless it is told to keep them.
_THINKING_MARKERS = (
    *("<think>", "</think>", "[THINK]", "[/THINK]", "<|channel>", "<channel|>"),
    *("<|start|>", "<|channel|>", "<|message|>", "<|end|>"),
)
_TRIAL_TEXT = "one, two, three,"


class Model(TokenServer):
    defaults = ProviderDefaults("http://127.0.0.1:8080", "LLAMACPP_BASE_URL", "LLAMA_API_KEY")
    _extent: Extent | None = None

    @cached_property
    def _properties(self) -> dict[str, Any]:
        try:
            [listed] = self.ask_about("/v1/models")["data"]
            found = self.ask_about("/props")
            return {
                **found,
                **listed["meta"],
                **found["default_generation_settings"],
                "id": listed["id"],
            }
        except (KeyError, TypeError, ValueError) as error:
            raise ServiceError(f"{self.root_url} is not a llama.cpp server of one model") from error

    @cached_property
    def source(self) -> Source:
        """The server gives no hash of its weights. If the file is here, its date stands in."""
        found = self._properties
        file = Path(found["model_path"])
        revision = f"{found['id']} ({file.name}, {found['size']} bytes"
        revision += f", saved {file.stat().st_mtime:.0f})" if file.is_file() else ")"
        revision += "".join(f" + {_describe(a)}" for a in self._adapters or () if a["scale"])
        return Source(self.name, "llamacpp", revision, "GGUF", "server", self.endpoint.url)

    @cached_property
    def _adapters(self) -> list[dict[str, Any]] | None:
        """The LoRA adapters that it has loaded, with their scales. None if it will not say."""
        try:
            return list(self.ask_about("/lora-adapters"))
        except RefusedError:
            return None

    @property
    def _adapter_fields(self) -> dict[str, Any]:
        """Hold the scales that `source` names, which any client can change while the server runs.

        The server then keeps keys that it computed under the old scales, so its cache is not used.
        """
        scales = [{"id": a["id"], "scale": a["scale"]} for a in self._adapters or ()]
        return {"lora": scales, "cache_prompt": False} if scales else {}

    @property
    def context(self) -> int:
        return int(self._properties["n_ctx"]) - 1  # it needs room for the token that it writes

    def _lists_enough_for(self, decoding: Decoding) -> bool:
        """With speculative decoding the server reports false probabilities."""
        return not self._speculates

    @cached_property
    def _speculates(self) -> bool:
        try:
            return any(slot.get("speculative") for slot in self.ask_about("/slots"))
        except RefusedError:  # the operator has turned that page off
            return str(self._properties["params"].get("speculative.types", "none")) != "none"

    @cached_property
    def _own_settings(self) -> dict[str, Any]:
        body = {"prompt": [0], "n_predict": 1, "ignore_eos": True}
        return dict(self.ask_about("/completion", body)["generation_settings"])

    @property
    def _end_tokens(self) -> set[int]:
        """Asked to ignore the end of text, the server bans every token that ends it."""
        return {each["token"] for each in self._own_settings["logit_bias"]}

    @cached_property
    def _lister(self) -> Lister:
        end = min(self._end_tokens, default=0)
        return Lister(self, self._properties["n_vocab"], end, self._adapter_fields)

    @cached_property
    def _trial(self) -> tuple[Tokens, Entries]:
        """A text, and the whole vocabulary as it is listed after that."""
        tokens = tuple(self.ask_about("/tokenize", {"content": _TRIAL_TEXT})["tokens"])
        lister = self._lister
        return tokens, self.look_up(lambda: lister.whole(tokens))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        pieces = {each["id"]: bytes(each["bytes"]) for each in self._trial[1]}
        return Vocabulary(_Codec(self, pieces), len(pieces), self._end_tokens)

    def render(self, prompt: Prompt) -> Rendered:
        return render_as_text(self, prompt, self._render)

    def control_tokens_in(self, text: str) -> dict[str, int]:
        """The server lists no names, so these are what it finds only when told to look for them."""
        body = {"content": text, "add_special": False, "with_pieces": True}
        parsed, plain = (
            self.ask_about("/tokenize", body | {"parse_special": parse})["tokens"]
            for parse in (True, False)
        )
        ordinary, template = {token["id"] for token in plain}, self._properties["chat_template"]
        named = {token["piece"]: token["id"] for token in parsed if isinstance(token["piece"], str)}
        return {
            name: token
            for name, token in named.items()
            if steers(name, template)
            or (token not in ordinary and token in self.vocabulary.special)
        }

    def _render(self, prompt: Prompt) -> Rendered:
        text, notes = (prompt.text, []) if prompt.raw else self._chat.render(prompt)
        if not (prompt.raw or lets_think(prompt) or "think>" in prompt.prefill) and self._own_block:
            text += self._own_block
            notes.append("This model opens a thinking block itself, so it was given an empty one.")
        text += prompt.prefill
        tokens = tuple(
            self.ask_about("/tokenize", {"content": text, "add_special": True})["tokens"]
        )
        if self.served_name.lower() not in self.source.revision.lower():
            notes.append(f"The server runs {self._properties['id']}, whatever name is asked for.")
        if self._adapters is None:
            notes.append("The server does not list its LoRA adapters, so any are not recorded.")
        return Rendered(text, tokens, prompt.raw, tuple(notes))

    @cached_property
    def _own_block(self) -> str:
        """An empty thinking block, if the model opens one that its template does not."""
        text, _ = self._chat.render(Prompt("What is 17 times 23?"))
        tokens = self.ask_about("/tokenize", {"content": text, "add_special": True})["tokens"]
        body = self._completion(tuple(tokens), Decoding(0), 6, 0, with_markers=True)
        return empty_thought(self.ask_about("/completion", body)["content"])

    @cached_property
    def _chat(self) -> ChatTemplate:
        def apply(turns: list[dict[str, str]], reply: bool, arguments: Mapping[str, object]) -> str:
            body = {"messages": turns, "chat_template_kwargs": dict(arguments)}
            return str(self.ask_about("/apply-template", body)["prompt"])

        return ChatTemplate(self._properties["chat_template"], apply)

    def preview(self, request: Request) -> Rendered:
        self.switchboard.choose(request)
        rendered = self._rendered(request.prompt)
        room_for_reply(request, self.context, rendered.tokens)
        shortfall = self._shortfall_notes(request, self.context - len(rendered.tokens))
        return replace(rendered, notes=(*rendered.notes, *shortfall))

    def _rendered(self, prompt: Prompt) -> Rendered:
        if repr(prompt) not in self._previewed:
            self._previewed[repr(prompt)] = self.render(prompt)
        return self._previewed[repr(prompt)]

    @cached_property
    def _previewed(self) -> dict[str, Rendered]:
        return {}

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        switch, rendered = self.switchboard.choose(request), self._rendered(request.prompt)
        room_for_reply(request, self.context, rendered.tokens)
        length = min(switch.cap(request), self.context - len(rendered.tokens))
        body = self._completion(
            rendered.tokens, request.decoding, length, request.own_seed, with_markers=switch.thinks
        )
        answer = self.call(f"{self.root_url}/completion", body)
        reply = Reply(answer["content"], self.finish(answer["stop_type"]), answer["model"])
        opened = switch.thinks and ends_in_thought(rendered.text)
        return with_thinking(reply, request, switch, opened=opened)

    def _continuation(self, prompt: Tokens, decoding: Decoding, length: int, seed: int) -> Tokens:
        body = self._completion(prompt, decoding, length, seed)
        return tuple(self.call(f"{self.root_url}/completion", body)["tokens"])

    def _completion(
        self, prompt: Tokens, decoding: Decoding, length: int, seed: int, with_markers: bool = False
    ) -> dict[str, Any]:
        return {
            "prompt": prompt,
            "n_predict": length,
            "seed": seed,
            "return_tokens": True,
            # Only the samplers named here run, in this order.
            "samplers": ["penalties", *STEPS[decoding.stack]],
            **decoding.request_fields(self.backend),
            "repeat_last_n": len(prompt) + length,  # the default is 64 tokens
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "dynatemp_range": 0.0,
            "mirostat": 0,
            "ignore_eos": False,
            **self._adapter_fields,
            **({"preserved_tokens": _THINKING_MARKERS} if with_markers else {}),
            "response_fields": ["content", "tokens", "stop_type", "model"],
        }

    def narrowed(self, decodings: Collection[Decoding]) -> "Model":
        extent = self._extent_for(decodings)
        view = copy(self)
        view._extent = extent
        return view

    def _extent_for(self, decodings: Collection[Decoding]) -> Extent | None:
        extent = Extent.of(decodings)
        return extent if extent and self._lister.fits(extent) and self._has_short_lists else None

    @cached_property
    def _has_short_lists(self) -> bool:
        if self._own_settings.get("grammar"):  # only raw lists escape it
            return False
        tokens, whole = self._trial
        return self._lister.gives_true_short_lists(tokens, self._lister.as_row(whole))

    def requests_for(self, event: TokenEvent, decodings: Collection[Decoding]) -> tuple[int, bool]:
        extent = self._extent_for(decodings)
        return event.prefixes * (2 if extent and extent.has_tail else 1), extent is None

    def _rows(self, positions: Sequence[Position]) -> list[Row]:
        return self._lister.rows(positions, self._extent)


def _describe(adapter: dict[str, Any]) -> str:
    """By its whole path, as adapters often share a file name."""
    file = Path(adapter["path"])
    saved = f", saved {file.stat().st_mtime:.3f}" if os.access(file, os.F_OK) else ""
    return f"LoRA {file} (scale {adapter['scale']:.7g}{saved})"


class _Codec:
    def __init__(self, server: Model, pieces: dict[int, bytes]) -> None:
        self._server, self._pieces = server, pieces
        self.size = len(pieces)
        self.special = frozenset(token for token, piece in pieces.items() if not piece)

    def encode_plain(self, texts: Sequence[str]) -> list[Tokens]:
        def cut(text: str) -> Tokens:
            body = {"content": text, "add_special": False, "parse_special": False}
            return tuple(self._server.call(f"{self._server.root_url}/tokenize", body)["tokens"])

        return self._server.all(cut, texts, metered=False)

    def pieces(self, texts: Sequence[str]) -> list[bytes | None]:
        return [self._pieces[token] or None for token in range(len(texts))]

    def decode_all(self, sequences: list[list[int]]) -> list[str]:
        return [
            b"".join(map(self._pieces.__getitem__, each)).decode(errors="replace")
            for each in sequences
        ]
