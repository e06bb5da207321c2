"""Answers as bytes, however they are cut into tokens: which tokens finish one, and which go on.

Under stop rules, a reply gives an answer if it is an optional space, the answer, any spaces and
then a stop. A stop text may begin inside a token, and may take several.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lmchoice.answers.contract import Vocabulary
from lmchoice.answers.endings import Endings
from lmchoice.answers.events import stop_texts, stop_tokens
from lmchoice.answers.opening import Found, Opening, ends, span
from lmchoice.errors import InputError

_PAST = b"\xff"  # sorts after any byte of UTF-8


@dataclass
class Moves:
    """What can follow a reply so far. Any other token gives no answer."""

    onward: list[int] = field(default_factory=list)
    finishing: dict[bytes, list[int]] = field(default_factory=dict)  # by the answer that they give


class Stops:
    """A question's stop rules, as a model's tokens can meet them."""

    def __init__(self, vocabulary: Vocabulary, rules: Sequence[str]) -> None:
        self.pieces = vocabulary.endings.pieces
        self.tokens = stop_tokens(vocabulary, rules)  # those that begin with a stop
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
        self.pieces, self.stem = stops.pieces, stops.stem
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
    """One of the options, under stop rules. Sorted lists of them and of tokens serve as tries."""

    def __init__(self, names: Mapping[str, int], stops: Stops, endings: Endings) -> None:
        self._stops = stops
        self.pieces, self.stem = stops.pieces, stops.stem
        self.owners = {name.encode(): option for name, option in names.items()}
        self._options = sorted(self.owners)
        self._pieces, self._tokens = endings.ordered, endings.tokens.tolist()
        self._controls = [token for token in stops.tokens if stops.pieces[token] is None]
        self._after = sorted(set(b" " + b"".join(stops.texts)))  # bytes that can follow an option
        self._breaks = re.compile(b"[%s]" % re.escape(bytes(self._after)))
        self._stopped = re.compile(b" *(?:%s)" % stops.pattern.pattern).match
        self._stopping = re.compile(b" *(?:%s|)" % b"|".join(map(re.escape, stops.begun))).fullmatch
        self._endings: dict[tuple[bytes, bytes], tuple[list[int], list[int]]] = {}
        self._check_distinct()

    def moves(self, text: bytes) -> Moves:
        onward, moves = set[int](), Moves()
        # Where an option is complete: so much of the next token, and so much text after the option.
        complete = [
            (option, b"", rest) for option, rest in self._begins_with(text.removeprefix(b" "))
        ]
        pending = [b""]
        while pending:
            begun = pending.pop()
            written = text + begun
            if self._is_option(core := written.removeprefix(b" ")):
                complete.append((core, begun, b""))
            for byte in (*self._next_bytes(core), *[b" "] * (not written)):
                low, high = span(self._pieces, begun + byte)
                onward.update(
                    self._tokens[low : bisect_right(self._pieces, begun + byte, low, high)]
                )
                pending += [begun + byte] * (low < high and self._pieces[high - 1] != begun + byte)
        for option, begun, rest in complete:
            going, finishing = self._ending(begun, rest)
            onward.update(going)
            if finishing:
                moves.finishing.setdefault(option, []).extend(finishing)
        moves.onward = sorted(onward)
        return moves

    def _next_bytes(self, begun: bytes) -> Iterator[bytes]:
        low, high = span(self._options, begun)
        low += low < high and self._options[low] == begun
        while low < high:
            longer = self._options[low][: len(begun) + 1]
            yield longer[-1:]
            low = bisect_left(self._options, longer + _PAST, low, high)

    def _ending(self, begun: bytes, rest: bytes) -> tuple[list[int], list[int]]:
        """Of the tokens that go on from `begun`: those that lead to a stop, and those with one."""
        if (begun, rest) not in self._endings:
            going, finishing = [], list(self._controls) * (not begun and not rest.strip(b" "))
            for byte in self._after:
                for place in range(*span(self._pieces, begun + bytes([byte]))):
                    if self._stopped(after := rest + self._pieces[place][len(begun) :]):
                        finishing.append(self._tokens[place])
                    elif self._stopping(after):
                        going.append(self._tokens[place])
            self._endings[begun, rest] = going, finishing
        return self._endings[begun, rest]

    def _begins_with(self, text: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Each shorter option that `text` is, but for spaces and a stop or a part of one."""
        for found in self._breaks.finditer(text, 1):
            option, rest = text[: found.start()], text[found.start() :]
            if self._is_option(option) and (self._stopping(rest) or self._stopped(rest)):
                yield option, rest

    def _is_option(self, text: bytes) -> bool:
        at = bisect_left(self._options, text)
        return at < len(self._options) and self._options[at] == text

    def _check_distinct(self) -> None:
        for text in filter(self._breaks.search, self._options):
            if text != text.strip(b" "):
                raise InputError(
                    "with a tolerance, spaces around an answer count anyway: give the option "
                    f"{text.decode()!r} without them"
                )
            for option, _ in self._begins_with(text):
                raise InputError(
                    f"options {option.decode()!r} and {text.decode()!r} overlap: with a "
                    "tolerance, a reply with the second could also count as the first"
                )


class Opened:
    """One of the options, under the natural event. Its answers are the options' forms."""

    def __init__(self, opening: Opening, endings: Endings) -> None:
        self._opening, self._endings = opening, endings
        self.pieces, self.stem = endings.pieces, opening.stem
        self.owners = opening.owners

    def moves(self, text: bytes) -> Moves:
        onward, begun_forms = self._towards_forms(text)
        forms = [(found, b"") for found in self._opening.matches(text)] + begun_forms
        answers: list[bytes] = []
        given = np.full(len(self.pieces), -1, dtype=np.int32)  # by token
        for found, begun in sorted(forms, key=lambda form: form[0].end):  # the longest wins
            tail = text[found.end :]
            if (verdict := ends(found.style, tail, False)) is None:
                closing, undecided = self._endings.every(found.style, tail, begun)
                given[closing.mask(len(given))] = len(answers)
                onward.update(undecided)
            elif verdict:
                given[:] = len(answers)
            answers.append((text + begun)[found.start : found.end])
        moves = Moves(sorted(onward))
        given[moves.onward] = -1
        for number, answer in enumerate(answers):
            if tokens := np.flatnonzero(given == number).tolist():
                moves.finishing.setdefault(answer, []).extend(tokens)
        return moves

    def _towards_forms(self, text: bytes) -> tuple[set[int], list[tuple[Found, bytes]]]:
        """The tokens that go on towards a form; and forms that end within a token's first bytes."""
        pieces, onward, forms, pending = self._endings.ordered, set[int](), [], [b""]
        while pending:
            begun = pending.pop()
            for longer in (begun + byte for byte in self._opening.next_bytes(text + begun)):
                low, high = span(pieces, longer)
                same = bisect_right(pieces, longer, low, high)
                onward.update(self._endings.tokens[low:same].tolist())
                if same < high:
                    pending.append(longer)
                    matches = self._opening.matches(written := text + longer)
                    forms += [(found, longer) for found in matches if found.end == len(written)]
        return onward, forms
