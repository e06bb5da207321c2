"""Rows of logits from llama.cpp, which lists the most probable tokens and cannot be named any.

Listing a whole vocabulary takes it ten times as long as a small model's forward pass. So where the
settings allow, it is asked for a short list. Needed tokens that this lacks are then lifted to the
top of a second list by a logit bias, beside an *anchor* from the first, which gives their scale.

Short lists are taken after the server's samplers, with none on but the temperature. Its raw ones
are normalised by a float32 sum, which loses some of the tail.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmchoice.answers.contract import Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.listing import fill_out
from lmchoice.backends.served.token_server import Position, Row, TokenServer
from lmchoice.errors import ServiceError

Entries = list[dict[str, Any]]  # the server's, most probable first

_SHORT, _NUCLEUS = 64, 1024  # tokens in a first list; and where it must hold what top-p keeps
_MOST_LISTED = 0.2  # of the vocabulary; past this, short lists gain little
_BIAS = 100.0  # a token that this leaves below the top has a probability that float32 cannot hold
_ANCHOR_LEAD = 20.0  # so that it is the token drawn: a part of a character would get no list
_SMALLEST = 1e-30  # float32 has all its digits above this
_ROUNDING = 1e-4
_TRIALS = 20  # a try gets no list if the server happens to draw a part of a character
_TRIAL_TOLERANCE = 0.05  # in logits; separate passes differ


@dataclass(frozen=True)
class Extent:
    """How much of a distribution some settings depend on."""

    length: int  # of the first list
    temperature: float  # of the first list: the only one at which its remainder is right
    mass: float  # the first list must hold so much
    has_tail: bool  # an unlisted token can be drawn

    @classmethod
    def of(cls, decodings: Collection[Decoding]) -> "Extent | None":
        """None if they depend on every token."""
        sampled = [d for d in decodings if not d.greedy]
        uncut = [d for d in sampled if d.top_k is None]
        hottest = max([1.0, *(d.temperature for d in sampled)])
        temperatures = {d.temperature for d in sampled} if uncut else {hottest}
        untempered = any(d.top_p and d.stack == "llama.cpp" and d.temperature != 1 for d in uncut)
        if len(temperatures) > 1 or untempered or any(d.min_p for d in uncut):
            return None
        mass = max((d.top_p for d in uncut if d.top_p and d.top_p < 1), default=0.0)
        length = max((d.top_k or 0 for d in sampled), default=0) + (_NUCLEUS if mass else _SHORT)
        return cls(length, temperatures.pop(), mass, any(d.top_p in (None, 1) for d in uncut))


class Lister:
    """For a `server` with `size` tokens, of which `end` ends a text. `fields` are always sent."""

    def __init__(self, server: TokenServer, size: int, end: int, fields: Mapping[str, Any]) -> None:
        self._server, self._size, self._end, self._fields = server, size, end, fields

    def whole(self, tokens: Tokens) -> Entries:
        # The list is of raw probabilities, so the bias does not reach it. It is there because the
        # server sends no list if the token that it draws is part of a character.
        how = {"logit_bias": [[self._end, 1000]], "samplers": ["top_k"], "top_k": 1}
        entries = self._list(tokens, self._size, how | {"post_sampling_probs": False})
        if len(entries) != self._size:
            raise ServiceError(
                f"{self._server.root_url} listed only {len(entries):,} of its tokens"
            )
        return entries

    def as_row(self, whole: Entries) -> Row:
        row = np.empty(self._size, dtype=np.float32)
        row[[each["id"] for each in whole]] = [each["logprob"] for each in whole]
        return np.where(row < -1e30, np.float32("-inf"), row)  # how the server writes zero

    def fits(self, extent: Extent) -> bool:
        return extent.length <= _MOST_LISTED * self._size

    def rows(self, positions: Sequence[Position], extent: Extent | None) -> list[Row]:
        """From short lists where they are enough for `extent`, and otherwise from whole ones."""
        found = self._short_rows(positions, extent) if extent and self.fits(extent) else {}
        found |= self._at(
            [place for place in range(len(positions)) if place not in found],
            lambda place: self.as_row(self.whole(positions[place].tokens)),
        )
        return [found[place] for place in range(len(positions))]

    def gives_true_short_lists(self, tokens: Tokens, expected: Row) -> bool:
        """Whether they agree with the whole list, which another build's might not."""
        ranked = np.argsort(-expected).tolist()
        needed = ranked[: self._size // 2 : self._size // 64 or 1]
        extent = Extent(min(_SHORT, self._size // 8), 0.8, 0.0, has_tail=True)
        trial = [Position(tokens, needed)]
        tries = (self._short_rows(trial, extent, metered=False).get(0) for _ in range(_TRIALS))
        try:
            found = next(row for row in tries if row is not None)
        except (StopIteration, ServiceError):
            return False
        shifted = found[needed] - found[ranked[0]] + expected[ranked[0]]
        return bool(np.allclose(shifted, expected[needed], rtol=0.01, atol=_TRIAL_TOLERANCE))

    def _short_rows(
        self, positions: Sequence[Position], extent: Extent, *, metered: bool = True
    ) -> dict[int, Row]:
        """By place, for those positions that short lists are enough for."""
        every = range(len(positions))
        tops = self._at(every, lambda place: self._top(positions[place].tokens, extent), metered)
        listed, missing = {}, {}
        for place, top in tops.items():
            logs = {each["id"]: math.log(each["prob"]) for each in top}
            lacked = [t for t in positions[place].needed if t not in logs and extent.has_tail]
            holds = sum(each["prob"] for each in top) >= min(extent.mass + _ROUNDING, 1)
            if holds and len(lacked) <= _MOST_LISTED * self._size:
                listed[place], missing[place] = logs, lacked

        def gaps(place: int) -> dict[int, float] | None:
            return self._lifted(positions[place].tokens, missing[place], _anchor(tops[place]))

        for place, found in self._at([p for p in missing if missing[p]], gaps, metered).items():
            if found is None:
                del listed[place]
            else:
                base = listed[place][_anchor(tops[place])]
                listed[place] |= {t: base + gap / extent.temperature for t, gap in found.items()}
        scale = np.float32(extent.temperature)
        return {p: scale * self._filled(logs, tops[p], extent) for p, logs in listed.items()}

    def _filled(self, logs: dict[int, float], top: Entries, extent: Extent) -> Row:
        """A remainder that is only rounding must not lift the unlisted tokens into the top."""
        most = top[-1]["prob"] if len(top) == extent.length else _SMALLEST
        row = np.minimum(fill_out(logs, self._size), np.float32(math.log(most)))
        row[list(logs)] = list(logs.values())
        return row

    def _top(self, tokens: Tokens, extent: Extent) -> Entries:
        """Empty if the server drew a part of a character."""
        how = {"logit_bias": [], "samplers": ["temperature"], "temperature": extent.temperature}
        return [e for e in self._list(tokens, extent.length, how) if e["prob"] > _SMALLEST]

    def _lifted(self, tokens: Tokens, wanted: list[int], anchor: int) -> dict[int, float] | None:
        """Each wanted token's logit, less the anchor's. None if the server sent no list."""
        biases = [[anchor, _BIAS + _ANCHOR_LEAD], *([token, _BIAS] for token in wanted)]
        how = {"logit_bias": biases, "samplers": ["top_k"], "top_k": len(biases)}
        shares = {each["id"]: each["prob"] for each in self._list(tokens, len(biases), how)}
        if not shares.get(anchor):
            return None
        with np.errstate(divide="ignore"):
            logs = np.log([shares.get(token, 0.0) for token in wanted])
        return dict(zip(wanted, logs - math.log(shares[anchor]) + _ANCHOR_LEAD, strict=True))

    def _list(self, tokens: Tokens, length: int, how: Mapping[str, Any]) -> Entries:
        body = {
            "prompt": tokens,
            "n_predict": 1,
            "n_probs": length,
            "post_sampling_probs": True,
            "ignore_eos": False,
            "dynatemp_range": 0.0,
            "mirostat": 0,
            "backend_sampling": False,
            "response_fields": ["completion_probabilities"],
        }
        answer = self._server.call(
            f"{self._server.root_url}/completion", {**body, **how, **self._fields}
        )
        for step in answer.get("completion_probabilities") or ():
            return list(step.get("top_probs") or step["top_logprobs"])
        return []

    def _at(
        self, places: Sequence[int], send: Callable[[int], Any], metered: bool = True
    ) -> dict[int, Any]:
        return dict(zip(places, self._server.all(send, places, metered=metered), strict=True))


def _anchor(top: Entries) -> int:
    """The least probable that is whole characters, so that rare tokens stay in float32's range."""
    whole = (each for each in reversed(top) if each["token"].encode() == bytes(each["bytes"]))
    return int(next(whole, top[-1])["id"])
