"""Answers as bytes, however they are cut into tokens: which tokens finish one, and which go on.

A reply gives an answer if it is an optional space, the answer, any spaces and then a stop. A stop
text may begin inside a token, and may take several.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from lmchoice.answers.contract import Searchable
from lmchoice.answers.events import stop_texts, stop_tokens
from lmchoice.errors import InputError

_PAST = b"\xff"  # sorts after any byte of UTF-8


@dataclass
class Moves:
    """What can follow a reply so far. Any other token gives no answer."""

    onward: list[int] = field(default_factory=list)
    finishing: dict[bytes, list[int]] = field(default_factory=dict)  # by the answer that they give


class Stops:
    """A question's stop rules, as a model's tokens can meet them."""

    def __init__(self, model: Searchable, rules: Sequence[str]) -> None:
        self.pieces = model.pieces
        self.tokens = stop_tokens(model.vocabulary, rules)  # those that begin with a stop
        self.texts = tuple(text.encode() for rule in rules for text in stop_texts(rule))
        self.begun = {text[:end] for text in self.texts for end in range(1, len(text))}
        self.pattern = re.compile(b"|".join(map(re.escape, self.texts)) or b"(?!)")
        self._longest_first = sorted(self.begun, key=len, reverse=True)

    def stem(self, text: bytes) -> bytes:
        """What every answer that an unfinished reply can still give begins with."""
        begun = next(filter(text.endswith, self._longest_first), b"")
        return text.removesuffix(begun).strip(b" ")


class AnyAnswer:
    """Whatever comes before the first stop, without the spaces around it."""

    def __init__(self, stops: Stops) -> None:
        self._stops = stops
        self._controls = [token for token in stops.tokens if stops.pieces[token] is None]

    def stopping(self, text: bytes) -> Moves:
        """The tokens that end the answer just as it stands."""
        answer = text.strip(b" ")
        # After half a stop text, a token may complete that one first.
        tokens = self._stops.tokens if self._stops.stem(text) == answer else self._controls
        return Moves([], {answer: tokens} if answer else {})

    def moves(self, text: bytes, tokens: Iterable[int]) -> Moves:
        """Among `tokens`. An empty answer is none."""
        moves = Moves()
        for token in tokens:
            if (piece := self._stops.pieces[token]) is not None:
                written = (text + piece).lstrip(b" ")
                if (stop := self._stops.pattern.search(written)) is None:
                    moves.onward.append(token)
                elif answer := written[: stop.start()].rstrip(b" "):
                    moves.finishing.setdefault(answer, []).append(token)
        return moves


class Listed:
    """One of the options. They and the vocabulary are sorted lists, which serve as tries."""

    def __init__(self, options: Sequence[str], stops: Stops) -> None:
        self._stops = stops
        self._options = sorted(option.encode() for option in options)
        writing = sorted((piece, token) for token, piece in enumerate(stops.pieces) if piece)
        self._pieces, self._tokens = [each[0] for each in writing], [each[1] for each in writing]
        self._controls = [token for token in stops.tokens if stops.pieces[token] is None]
        self._after = set(b" " + b"".join(stops.texts))  # the bytes that can follow an option
        self._breaks = re.compile(b"[%s]" % re.escape(bytes(self._after)))
        self._check_distinct()
        self.moves = lru_cache(4096)(self._moves)

    def _moves(self, text: bytes) -> Moves:
        moves = Moves()
        if self._controls and self._is_option(answer := text.removeprefix(b" ").rstrip(b" ")):
            moves.finishing[answer] = list(self._controls)
        pending = [b""]
        while pending:
            begun = pending.pop()
            for byte in self._next_bytes(text + begun):
                piece = begun + bytes([byte])
                low, high = span(self._pieces, piece)
                state = self._state(text + piece) if low < high else False
                if isinstance(state, bytes):
                    moves.finishing.setdefault(state, []).extend(self._tokens[low:high])
                elif state:
                    longer = bisect_right(self._pieces, piece, low, high)
                    moves.onward += self._tokens[low:longer]
                    pending += [piece] * (longer < high)
        return moves

    def _next_bytes(self, text: bytes) -> set[int]:
        core, found = text.removeprefix(b" "), set(self._after)
        low, high = span(self._options, core)
        low += low < high and self._options[low] == core
        while low < high:
            longer = self._options[low][: len(core) + 1]
            found.add(longer[-1])
            low = bisect_left(self._options, longer + _PAST, low, high)
        return found

    def _state(self, text: bytes) -> bytes | bool:
        """The option that a reply has given, or else whether it still can give one."""
        core, alive = text.removeprefix(b" "), False
        for option, rest in self._after_options(core):
            if rest.startswith(self._stops.texts):
                return option
            alive = alive or not rest or rest in self._stops.begun
        low, high = span(self._options, core)
        return alive or low < high

    def _after_options(self, text: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Each shorter option that `text` begins with, and what follows it and any spaces."""
        for found in self._breaks.finditer(text, 1):
            if self._is_option(option := text[: found.start()]):
                rest = text[found.start() :]
                for spaces in range(len(rest) - len(rest.lstrip(b" ")) + 1):
                    yield option, rest[spaces:]

    def _is_option(self, text: bytes) -> bool:
        at = bisect_left(self._options, text)
        return at < len(self._options) and self._options[at] == text

    def _check_distinct(self) -> None:
        for text in filter(self._breaks.search, self._options):
            if text != text.strip(b" "):
                raise InputError(
                    f"with a tolerance, spaces around an answer count anyway: give the option "
                    f"{text.decode()!r} without them"
                )
            for option, rest in self._after_options(text):
                if rest.startswith(self._stops.texts) or rest in self._stops.begun:
                    raise InputError(
                        f"options {option.decode()!r} and {text.decode()!r} overlap: with a "
                        "tolerance, a reply with the second could also count as the first"
                    )


def span(ordered: Sequence[bytes], prefix: bytes) -> tuple[int, int]:
    """Where those that begin with `prefix` lie."""
    low = bisect_left(ordered, prefix)
    # Twice, as a token of raw bytes may itself be the last byte.
    return low, bisect_left(ordered, prefix + _PAST * 2, low)
