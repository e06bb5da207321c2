"""A transformers tokenizer, as the vocabulary and the chat template need it."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from lmchoice.answers.contract import Tokens
from lmchoice.backends.chat import ChatTemplate, with_frozen_clock
from lmchoice.backends.control_tokens import steers

_TRIAL_TEXT = "Some words"


class Codec:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._lock = threading.Lock()  # encoding options are state in the tokenizer
        self.size = 1 + max([len(tokenizer) - 1, *tokenizer.added_tokens_decoder])
        self.special = frozenset(tokenizer.all_special_ids)

    def control_tokens_in(self, text: str) -> dict[str, int]:
        # Most texts lack every first character, and a vocabulary may have thousands of names.
        present = (names for first, names in self._controls.items() if first in text)
        return {name: token for names in present for name, token in names.items() if name in text}

    @cached_property
    def _controls(self) -> dict[str, dict[str, int]]:
        """By their first character."""
        template, controls = str(self._tokenizer.chat_template), dict[str, dict[str, int]]()
        for token, added in self._tokenizer.added_tokens_decoder.items():
            name = added.content
            if name.strip() and (added.special or token in self.special or steers(name, template)):
                controls.setdefault(name[0], {})[name] = token
        return controls

    def encode_prompt(self, text: str, *, add_special: bool) -> Tokens:
        return self._encode([text], add_special, as_plain_text=False)[0]

    def encode_plain(self, texts: Sequence[str]) -> list[Tokens]:
        return self._encode(texts, add_special=False, as_plain_text=True)

    def decode_all(self, sequences: list[list[int]]) -> list[str]:
        if self._tokenizer.is_fast:  # one call into Rust, not one a sequence
            core = self._tokenizer.backend_tokenizer
            return list(core.decode_batch(sequences, skip_special_tokens=False))
        return list(self._tokenizer.batch_decode(sequences, clean_up_tokenization_spaces=False))

    def pieces(self, texts: Sequence[str]) -> list[bytes | None]:
        """Each token's bytes, given its text, which cannot show a part of a character."""
        byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
        added = self._tokenizer.added_tokens_decoder
        control = self.special | {token for token, each in added.items() if each.special}

        def piece(token: int, text: str) -> bytes:
            if "\ufffd" in text:
                name = self._tokenizer.convert_ids_to_tokens(token)
                if fallback := re.fullmatch("<0x([0-9A-F]{2})>", name):
                    return bytes.fromhex(fallback[1])
                if byte_of.keys() >= set(name):
                    return bytes(map(byte_of.__getitem__, name))
            return text.encode()

        return [None if t in control else piece(t, text) or None for t, text in enumerate(texts)]

    def _encode(self, texts: Sequence[str], add_special: bool, as_plain_text: bool) -> list[Tokens]:
        with self._lock:
            encoded = self._tokenizer(
                list(texts),
                add_special_tokens=add_special,
                split_special_tokens=as_plain_text,
                return_attention_mask=False,
                verbose=False,
            )
        return list(map(tuple, encoded["input_ids"]))


def chat_template(tokenizer: Any) -> ChatTemplate | None:
    if not tokenizer.chat_template:
        return None
    source = tokenizer.get_chat_template()
    frozen = with_frozen_clock(source)

    def render(turns: list[Any], reply: bool, arguments: Mapping[str, object]) -> str:
        return str(
            tokenizer.apply_chat_template(
                turns,
                chat_template=frozen,
                add_generation_prompt=reply,
                tokenize=False,
                **arguments,
            )
        )

    def writes_text(turns: list[Any]) -> bool:
        try:
            text = render(turns, False, {})
        except Exception:  # a template is a program, and can raise anything
            return False
        return _TRIAL_TEXT in text and "'type'" not in text

    trial = [{"role": "user", "content": _TRIAL_TEXT}]
    needs_parts = not writes_text(trial) and writes_text(_in_parts(trial))

    def apply(turns: list[dict[str, str]], reply: bool, arguments: Mapping[str, object]) -> str:
        return render(_in_parts(turns) if needs_parts else turns, reply, arguments)

    return ChatTemplate(source, apply, frozen=True)


def _in_parts(turns: list[dict[str, str]]) -> list[dict[str, Any]]:
    """Some multimodal templates take a message only as a list of parts."""
    return [{**turn, "content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
