"""A tokenizer's view of text that continues a prompt."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

from lmchoice.answers.contract import Tokens
from lmchoice.answers.endings import Endings
from lmchoice.errors import InputError

# Many tokenizers add or drop a space at the start of a text. Cutting and decoding after some other
# text avoids that. These are tried in turn; a cut counts only if it decodes to the exact text.
_LEADS = ("", "\n", "☃", "=", "0")


class Codec(Protocol):
    """A tokenizer, here or on a server."""

    size: int
    special: frozenset[int]  # control tokens

    def encode_plain(self, texts: Sequence[str]) -> list[Tokens]:
        """With nothing added. The name of a control token is cut like any other word."""

    def decode_all(self, sequences: list[list[int]]) -> list[str]: ...

    def pieces(self, texts: Sequence[str]) -> list[bytes | None]:
        """Each token's bytes, given its text. None for a control token."""


class Vocabulary:
    """`size` is the number of tokens that the network has, which the tokenizer can exceed."""

    def __init__(self, codec: Codec, size: int, end_tokens: set[int]) -> None:
        self._codec = codec
        self.size, self.special = size, codec.special
        self.end_tokens = frozenset(token for token in end_tokens if 0 <= token < size)
        self._anchor = list(codec.encode_plain(["a"])[0])
        self._anchor_length = len(codec.decode_all([self._anchor])[0])
        self._beginning: dict[tuple[str, ...], frozenset[int]] = {}

    def spell_some(self, texts: Sequence[str]) -> dict[str, Tokens]:
        found: dict[str, Tokens] = {}
        for lead in _LEADS:
            if not (pending := [text for text in texts if text not in found]):
                break
            head, *whole = self._codec.encode_plain([lead, *(lead + text for text in pending)])
            cuts = [tokens[len(head) :] for tokens in whole]
            for text, cut, written in zip(pending, cuts, self._written(cuts), strict=True):
                if written == text and self._codec.special.isdisjoint(cut) and max(cut) < self.size:
                    found[text] = cut
        return found

    def spell(self, texts: Sequence[str]) -> list[Tokens]:
        if len(found := self.spell_some(texts)) == len(set(texts)):
            return [found[text] for text in texts]
        text = next(text for text in texts if text not in found)
        written = self.decode(self._codec.encode_plain([text])[0])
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
                token for token, text in enumerate(self.texts) if text.startswith(texts)
            )
        return self._beginning[texts]

    @cached_property
    def texts(self) -> list[str]:
        """What each token writes."""
        return self._written([(token,) for token in range(min(self.size, self._codec.size))])

    @cached_property
    def endings(self) -> Endings:
        pieces = self._codec.pieces(self.texts)
        pieces += [None] * (self.size - len(pieces))
        for token in self.end_tokens:
            pieces[token] = None
        return Endings(pieces, self.end_tokens)

    def _written(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        texts = self._codec.decode_all([[*self._anchor, *tokens] for tokens in sequences])
        return [text[self._anchor_length :] for text in texts]
