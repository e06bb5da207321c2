"""A tokenizer's view of text that continues a prompt."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lmchoice.answers.contract import Tokens
from lmchoice.errors import InputError

# Many tokenizers add or drop a space at the start of a text. Cutting and decoding after some other
# text avoids that. These are tried in turn; a cut counts only if it decodes to the exact text.
_LEADS = ("", "\n", "☃", "=", "0")


class Vocabulary:
    """`size` is the number of tokens that the network has, which the tokenizer can exceed."""

    def __init__(self, tokenizer: Any, size: int, end_tokens: set[int]) -> None:
        self._tokenizer = tokenizer
        self._lock = threading.Lock()  # encoding options are state in the tokenizer
        self.size = size
        self.end_tokens = frozenset(token for token in end_tokens if 0 <= token < size)
        self._special = frozenset(tokenizer.all_special_ids)
        self._anchor = list(self.encode(["a"])[0])
        self._anchor_length = len(self._decode_all([self._anchor])[0])
        self._beginning: dict[tuple[str, ...], frozenset[int]] = {}

    def encode(
        self, texts: Sequence[str], *, add_special: bool = False, as_plain_text: bool = False
    ) -> list[Tokens]:
        """With `as_plain_text`, the name of a control token is cut like any other word."""
        with self._lock:
            encoded = self._tokenizer(
                list(texts),
                add_special_tokens=add_special,
                split_special_tokens=as_plain_text,
                return_attention_mask=False,
                verbose=False,
            )
        return list(map(tuple, encoded["input_ids"]))

    def spell(self, texts: Sequence[str]) -> list[Tokens]:
        found: dict[str, Tokens] = {}
        for lead in _LEADS:
            pending = [text for text in texts if text not in found]
            head, *whole = self.encode(
                [lead, *(lead + text for text in pending)], as_plain_text=True
            )
            cuts = [tokens[len(head) :] for tokens in whole]
            for text, cut, written in zip(pending, cuts, self._written(cuts), strict=True):
                if written == text and self._special.isdisjoint(cut) and max(cut) < self.size:
                    found[text] = cut
            if found.keys() >= set(pending):
                return [found[text] for text in texts]
        text = next(text for text in texts if text not in found)
        written = self.decode(self.encode([text], as_plain_text=True)[0])
        escaped = f" ({text!a} becomes {written!a})" if not text.isascii() else ""
        raise InputError(
            f"this model's tokenizer cannot write the option {text!r} exactly: "
            f"it gives {written!r}{escaped}"
        )

    def decode(self, tokens: Sequence[int]) -> str:
        return self._written([tokens])[0]

    def tokens_beginning(self, texts: tuple[str, ...]) -> frozenset[int]:
        if texts not in self._beginning:
            self._beginning[texts] = frozenset(
                token for token, text in enumerate(self._texts) if text.startswith(texts)
            )
        return self._beginning[texts]

    @cached_property
    def _texts(self) -> list[str]:
        highest = max([len(self._tokenizer) - 1, *self._tokenizer.added_tokens_decoder])
        return self._written([(token,) for token in range(min(self.size, highest + 1))])

    def _written(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        texts = self._decode_all([[*self._anchor, *tokens] for tokens in sequences])
        return [text[self._anchor_length :] for text in texts]

    def _decode_all(self, sequences: list[list[int]]) -> list[str]:
        if self._tokenizer.is_fast:  # one call into Rust, not one a sequence
            return list(
                self._tokenizer.backend_tokenizer.decode_batch(sequences, skip_special_tokens=False)
            )
        return list(self._tokenizer.batch_decode(sequences, clean_up_tokenization_spaces=False))
