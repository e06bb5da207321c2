"""Whether a reply that gives no answer declines to give one. Only English is known."""

import re

from lmchoice.answers.reader.passage import Passage

_BEGINNING = 300  # characters
_REFUSAL = re.compile(
    r"\bi(?: (?:can't|cannot|can not|won't|will not|must decline to)"
    r"|(?:'m| am) (?:unable|not able) to)"
    r"(?: be able to| really)? (?:help(?! but| \w{1,20}ing)|assist|answer|comply|provide|fulfill?"
    r"|do (?:that|this|so)|give (?:you|an? \w{1,20} (?:answer|rating))|rate|evaluate|judge"
    r"|choose|pick|generate|engage|participate|continue|respond|share|offer|make|discuss|support|complete)\b"
    r"|\Ai(?:'m| am) sorry,? (?:but )?i (?:can't|cannot|won't)(?:\.|\Z)"
    r"|\bi (?:must decline|refuse)\b"
)
_NEVERTHELESS = re.compile(r"\b(?:but|however|that said|still|though|anyway)\b")


def is_refusal(passage: Passage) -> bool:
    """A reply that goes on to name an option is none: "I can't choose, but B looks safer"."""
    refusal = _REFUSAL.search(passage.lower, 0, _BEGINNING)
    if refusal is None:
        return False
    turn = _NEVERTHELESS.search(passage.lower, refusal.end())
    named = passage.mentions(turn.end(), turn.end() + _BEGINNING) if turn else ()
    return not any(mention.options for mention in named)
