"""The tokens that can end an answer under the natural event."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.opening import Style, ends, span

Ids = NDArray[np.int64]

_WORDLIKE = re.compile(rb"[A-Za-z0-9]")
_MARK_TO_LOOK_PAST = re.compile(rb"[.,:]|[*.)\]]+")
_CONTROL = b"<|"  # how the name of a control token begins, once a reply is text


@dataclass(frozen=True, eq=False)
class TokenSet:
    """The tokens in `ids`, which ascend; or, as a `complement`, all the others."""

    ids: Ids
    complement: bool = False

    @classmethod
    def of(cls, tokens: Iterable[int], complement: bool = False) -> "TokenSet":
        return cls(np.array(sorted(tokens), dtype=np.int64), complement)

    @cached_property
    def members(self) -> frozenset[int]:
        return frozenset(self.ids.tolist())

    def __contains__(self, token: int) -> bool:
        return (token in self.members) != self.complement

    def __invert__(self) -> "TokenSet":
        return TokenSet(self.ids, not self.complement)

    def mask(self, size: int) -> NDArray[np.bool_]:
        """For each token of a vocabulary of that size, whether it is in the set."""
        mask = np.full(size, self.complement)
        mask[self.ids] = not self.complement
        return mask

    def without(self, tokens: Iterable[int]) -> "TokenSet":
        if not (removed := {token for token in tokens if token in self}):
            return self
        return TokenSet.of(self.members ^ removed, self.complement)


class Ending(NamedTuple):
    closing: TokenSet  # after one of these, the answer stands
    undecided: dict[int, bytes]  # after one of these, with that tail, a later token decides


class Endings:
    """`pieces` holds the bytes that each token writes, and None for a control token."""

    def __init__(self, pieces: Sequence[bytes | None], end_tokens: frozenset[int]) -> None:
        self.pieces = pieces
        self._end_tokens = end_tokens
        writing = sorted((piece, token) for token, piece in enumerate(pieces) if piece)
        self.ordered = [piece for piece, _ in writing]
        self.tokens = np.array([token for _, token in writing], dtype=np.int64)
        self._controls = [token for token, piece in enumerate(pieces) if not piece]
        self._endings: dict[tuple[Style, bytes, bytes], Ending] = {}
        self._usual: dict[tuple[Style, bytes, bytes], Ending] = {}

    def every(self, style: Style, tail: bytes, begun: bytes = b"") -> Ending:
        """What can follow a form and its `tail` so far.

        With `begun`, among the tokens that first write those last bytes of the form, and more.
        """
        if (key := (style, tail, begun)) not in self._endings:
            closing = np.zeros(len(self.pieces), dtype=bool)
            undecided = self._walk(style, tail, begun, closing)
            if not begun:
                closing[self._controls] = bool(ends(style, tail + _CONTROL, False))
                closing[list(self._end_tokens)] = bool(ends(style, tail, True))
            most = bool(closing.mean() > 0.5)
            self._endings[key] = Ending(TokenSet(np.flatnonzero(closing != most), most), undecided)
        return self._endings[key]

    def usual(self, style: Style, tail: bytes, begun: bytes = b"") -> Ending:
        """Those of `every` that an exact result follows.

        It leaves out a token such as ".com", which runs from the answer's punctuation straight into
        a word, and most that hold only a part of an ending. Answers are seldom cut so, and each
        would cost a question to a server, or a branch, for every option.
        """
        if (key := (style, tail, begun)) not in self._usual:
            closing, undecided = self.every(style, tail, begun)
            if not closing.complement:
                closing = TokenSet.of(
                    token
                    for token in closing.ids.tolist()
                    if not _WORDLIKE.search(self.pieces[token] or b"", len(begun))
                )
            followed = {t: text for t, text in undecided.items() if _is_followed(style, text)}
            self._usual[key] = Ending(closing, followed)
        return self._usual[key]

    def can_merge(self, token: int) -> bool:
        """Whether a longer token writes the same and then some punctuation."""
        piece = self.pieces[token] or b""
        return bool(range(*span(self._with_punctuation, piece)))

    @cached_property
    def _with_punctuation(self) -> list[bytes]:
        return [piece for piece in self.ordered if piece[1:] and not piece[-1:].isalnum()]

    def can_join(self, before: str, after: str) -> bool:
        """Whether any token holds the last byte of one text and then the first of the other."""
        return before.encode()[-1:] + after.encode()[:1] in self._byte_pairs

    @cached_property
    def _byte_pairs(self) -> frozenset[bytes]:
        # Tokens are joined by a byte that no text holds.
        data = np.frombuffer(b"\xff".join(self.ordered), dtype=np.uint8).astype(np.int64)
        pairs = np.flatnonzero(np.bincount(data[:-1] * 256 + data[1:]))
        return frozenset(int(pair).to_bytes(2) for pair in pairs)

    def _walk(
        self, style: Style, tail: bytes, begun: bytes, closing: NDArray[np.bool_]
    ) -> dict[int, bytes]:
        """Go down the sorted vocabulary as a trie, until a beginning decides all that share it."""
        undecided, pending = {}, [begun]
        while pending:
            prefix = pending.pop()
            low, high = span(self.ordered, prefix)
            while low < high:
                if (piece := self.ordered[low]) == prefix:
                    if prefix != begun:
                        undecided[int(self.tokens[low])] = tail + piece[len(begun) :]
                    low += 1
                    continue
                longer = piece[: len(prefix) + 1]
                first, low = low, span(self.ordered, longer)[1]
                if (verdict := ends(style, tail + longer[len(begun) :], False)) is None:
                    pending.append(longer)
                elif verdict:
                    closing[self.tokens[first:low]] = True
        return undecided


def _is_followed(style: Style, tail: bytes) -> bool:
    """The "." of "7.5" and of "1. First" is. Half a character is only if the answer has others."""
    if not tail.isascii():
        return not (style.ascii or tail[:1].isspace())
    if tail == b"*":
        return style.list_marker and style.closer == b"*"
    return bool(_MARK_TO_LOOK_PAST.fullmatch(tail))
