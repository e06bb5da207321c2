"""Bounds from one reply, where the first token of an answer tells the options apart.

The event is not the natural one: a reply counts for an option once it has begun that option and no
other, whatever follows. So it stands in for counted replies only where the lists show a model that
answers at once.
"""

import numpy as np

from lmchoice.answers.bounds import bounds
from lmchoice.answers.metrics import Floats
from lmchoice.answers.opening import LEADS, Opening, span
from lmchoice.answers.question import Question
from lmchoice.answers.reader import Reader
from lmchoice.answers.replies import Reply

NOTE = (
    "Bounds from one reply cover which option its first token begins. They do not cover what "
    "follows that token, or how the server's probabilities vary between calls."
)
_LEAST_SETTLED = 0.95  # of all replies; the rest is a quarter of the interval that 100 would give
_SHORTEST_PART = 3  # bytes of a word; "N" or "Th" could begin anything
_OPENERS = frozenset(  # whole words that begin a sentence more often than a longer word
    b"the this that there they here based answer sure well option after both for given it's "
    b"not one let what when while with you your our my she his her all and but".split()
)
_LEADS = sorted((lead.encode() for lead in LEADS), key=len, reverse=True)


def suits(question: Question) -> bool:
    """Whether the answer is asked for at the start of the reply, with no rule for its end."""
    is_late = question.answers_late or question.reply == "free"
    return not (is_late or question.open or question.stop is not None)


def bounds_from(question: Question, reply: Reply) -> tuple[Floats, Floats]:
    """The least and most that begins each option. With no usable lists, 0 and 1."""
    size = len(question.options)
    return bounds(question, [reply], _Beginning(question, reply)) or (np.zeros(size), np.ones(size))


def settles(question: Question, reply: Reply) -> bool:
    """Whether nearly every reply begins an option, and this one bears its own beginning out."""
    if (natural := bounds(question, [reply])) is None:
        return False
    # The later lists may show that "A" mostly goes on as "A good answer".
    if np.minimum(bounds_from(question, reply)[0], natural[1]).sum() < _LEAST_SETTLED:
        return False
    begun = _Beginning(question, reply).of_reply()
    return begun is not None and Reader(question).read(reply.text, reply.finish).answer == begun


class _Beginning:
    """A `Rule` under which a reply counts for the one option that it has begun."""

    def __init__(self, question: Question, reply: Reply) -> None:
        self._opening = Opening.of(question)
        self._taken = [step.taken[0].encode("latin-1") for step in reply.steps]
        listed = (text for step in reply.steps[:1] for text, _ in step.listed)
        self._first_tokens = {_core(text.encode("latin-1")) for text in listed}

    def of_reply(self) -> int | None:
        found = (self.closed(b"".join(self._taken[:n]), t) for n, t in enumerate(self._taken))
        return next((option for option in found if option is not None), None)

    def possible(self, text: bytes) -> list[int]:
        is_lead = any(lead.startswith(text) for lead in _LEADS)
        return list(self._owners(self._going_on(b"" if is_lead else _core(text))))

    def ended(self, text: bytes) -> int | None:
        return self._opening.owners.get(_core(text))

    def closed(self, text: bytes, piece: bytes) -> int | None:
        core = _core(text + piece)
        forms = self._going_on(core) if core else []
        if not forms:  # it may hold a whole option and more, as "Yes." does
            found, _ = self._opening.decide(text + piece, final=True)
            return None if found is None else found.option
        if forms[0] == core:
            # Where "10" is a token of its own, "1" is not how that option begins.
            longer = tuple(token for token in self._first_tokens if len(token) > len(core))
            forms = [form for form in forms if not form.startswith(longer)]
        elif (
            len(core) < _SHORTEST_PART
            or core.lower() in _OPENERS
            or any(form[len(core) :][:1] == b" " for form in forms)
        ):
            return None
        owners = self._owners(forms)
        return owners.pop() if len(owners) == 1 else None

    def _going_on(self, core: bytes) -> list[bytes]:
        """The forms that begin with `core`, in order."""
        return self._opening.ordered[slice(*span(self._opening.ordered, core))]

    def _owners(self, forms: list[bytes]) -> set[int]:
        return {self._opening.owners[form] for form in forms}


def _core(text: bytes) -> bytes:
    """Without a space or a wrapper before it."""
    return text.removeprefix(next(lead for lead in _LEADS if text.startswith(lead)))
