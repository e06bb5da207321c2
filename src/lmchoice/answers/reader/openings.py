"""Options at the start of a reply: the few that are no answer, and those in unusual dress."""

import re

from lmchoice.answers.reader.endings import (
    LINE_END,
    Ending,
    ending_of,
    is_recased_letter,
)
from lmchoice.answers.reader.names import Mention
from lmchoice.answers.reader.passage import Claim, Passage, Rank

_LINE = re.compile(r"\n\s*+(?:[-•] )?")
_ITEM_MARK = re.compile(r"[*_]{0,3}+([.:)\]]| [-–=] )")
_COMMENTARY = re.compile(r"(?::|\bexplanation|\breasoning)[*_ \r]{0,9}\Z|\bothers?\b")
_DISCUSSED = re.compile(r"\W{0,4}(?:is|are|was|and|or)\b|\W{0,3}[,;]")
_NEGATED = re.compile(r" ?[:=][ *\"]{0,5}+(?:false|no)(?=[*\"]{0,3}+(?:[.\r\n]|\Z))|\?\s++\w")
_QUALIFIED = re.compile(r" ?\((?:very |not )?(?:strongly|slightly|somewhat|partly|partially)\)")
_ALTERNATIVE = re.compile(r"[^.!?\n]{0,120}?\b(?:but|otherwise|or rather),? ")
_CLAUSE_END = re.compile(r"[*\"]{0,3}+(?:[.!\r\n]|\Z)")
_INITIALS = re.compile(r"\.[A-Z]\.|\. [A-Z]\. [A-Z][a-z]")

_PREAMBLE = re.compile(
    r"(?:```[a-z]{0,12}\s++|<\|[a-z_]{1,30}\|>\s*+"
    r"|(?:sure|ok(?:ay)?|certainly|of course|alright|well|hm+|ah|absolutely|unfortunately"
    r"|honestly|in short|yes|no|oh|based on [^,.\n]{1,60}+)[,.!]{1,3}\s++){0,3}"
    r"(?P<bullet>[-•] )?"
)
_SHORT_CLAUSE = re.compile(
    r" (?:(?:it|that|there|this|he|she|they|we|you)(?:'s|'re| (?:is|are|was|were|do|does|did|can"
    r"|will|would|has|have|should)(?:n?'t|not)?)\b|i(?:'m| am| do(?:n't)?| did| have)\b"
    r"|= (?![\d.-]))"
)
_SHORT_TITLE = re.compile(r"[.)](?: [^\W\d]{1,20}+){1,3}\.?\s*+\Z")
_NAMED_ITEM = re.compile(r"(?:[.:]| [-–])[*]{0,2} \S")


def is_vetoed(passage: Passage, option: int, start: int) -> bool:
    """Whether the rest of the reply plainly shows that the `option` at `start` is no answer."""
    mention = passage.mention(start)
    if mention is None:
        return False
    if option not in mention.options:  # it only begins a longer name: "**Agree** strongly"
        return bool(mention.options)
    return _is_spoilt(passage, mention, ending_of(passage, mention)[0])


def dressed_opening(passage: Passage) -> Claim | None:
    """An opening that the natural event leaves out: "# 7", "7/10", "Sure! B", "Yes it is"."""
    lower = passage.lower
    preamble = _PREAMBLE.match(lower)
    if preamble is None or (preamble["bullet"] and passage.names.signed):
        return None
    mention = passage.mention(preamble.end())
    if mention is None or len(mention.options) != 1:
        return None
    if "{" in lower[: mention.start] and lower.startswith(":", mention.after):  # a JSON key
        return None
    ending, after = ending_of(passage, mention, _SHORT_CLAUSE)
    if ending is not Ending.ANSWER or _is_spoilt(passage, mention, ending):
        return None
    alone = LINE_END.match(lower, after)
    if not passage.is_settled(after) or (passage.cut and mention.noun):
        return None
    if not alone and not _may_go_on(passage, mention, after):
        return None
    return Claim(Rank.OPENING, mention.options[0], mention.start, mention.end)


def _may_go_on(passage: Passage, mention: Mention, after: int) -> bool:
    """Whether an opening is an answer though more text follows it on its line."""
    lower = passage.lower
    if is_recased_letter(passage, mention):
        return False
    if mention.number and lower[mention.start].isalpha():  # "Seven (7)", but not "One, it is long"
        again = passage.mention(after)
        return again is not None and again.options == mention.options
    if mention.number and passage.text[after : after + 2].istitle():  # "1 It is a list"
        return False
    if mention.noun:  # "Option B: Paris", but not "Option B, however, ..."
        return bool(_NAMED_ITEM.match(lower, after)) and "\n" not in lower.rstrip()
    if _is_first_item(passage, mention):  # "1. Very poor" is too short to have begun a list
        return not passage.cut and bool(_SHORT_TITLE.match(lower, mention.end))
    return True


def _is_first_item(passage: Passage, mention: Mention) -> bool:
    written = passage.lower[mention.start : mention.end]
    return written == "1" and not passage.names.labelled and _shape(passage, mention) in (".", ")")


def _is_spoilt(passage: Passage, mention: Mention, ending: Ending) -> bool:
    if ending in (Ending.SPOILT, Ending.DENIED):
        return True
    if negated := _NEGATED.match(passage.lower, mention.after):  # "Correct: false", "Safe? Hardly"
        again = passage.mention(negated.start() + 1)
        if again is None or again.options != mention.options:
            return True
    if _QUALIFIED.match(passage.lower, mention.after) or _is_taken_back(passage, mention):
        return True
    is_letter = passage.names.letters and not passage.names.labelled
    if is_letter and _INITIALS.match(passage.text, mention.end):
        return True
    return _heads_list(passage, mention) or _heads_inline_list(passage, mention)


def _is_taken_back(passage: Passage, mention: Mention) -> bool:
    """Such as "Yes, but no." or "True, if it is dry; otherwise false", which give two."""
    turn = _ALTERNATIVE.match(passage.lower, mention.after)
    other = passage.mention(turn.end()) if turn else None
    if other is None or other.options == mention.options:
        return False
    return bool(_CLAUSE_END.match(passage.lower, other.after))


def begins_list(passage: Passage, position: int) -> bool:
    """Whether the line at `position` is the first item of a list."""
    mention = passage.mention(position)
    return mention is not None and (
        _is_first_item(passage, mention) or _heads_list(passage, mention, lines=1)
    )


def _shape(passage: Passage, mention: Mention) -> str | None:
    """The mark between an item's label and its text: "" if it has none, None if it is no item."""
    if LINE_END.match(passage.lower, mention.after):
        return ""
    mark = _ITEM_MARK.match(passage.lower, mention.end)
    return mark[1] if mark else None


def _heads_list(passage: Passage, first: Mention, lines: int = 100) -> bool:
    """Whether a later line begins in the same way with another option, before any commentary."""
    lower, position = passage.lower, first.after
    if (shape := _shape(passage, first)) is None:
        return False
    for _ in range(lines):
        if not (line := _LINE.search(lower, position, position + 4000)):
            break
        position = line.end()
        item = passage.mention(position)
        if item and item.options != first.options and _shape(passage, item) == shape:
            return True
        if _COMMENTARY.search(lower[position : position + 60].partition("\n")[0]):
            break
    return False


def _heads_inline_list(passage: Passage, first: Mention) -> bool:
    """Such as "A) Rome B) Paris C) Oslo", or "Yes: 30%, No: 70%"."""
    if (shape := _shape(passage, first)) not in (".", ")", ":", " = "):
        return False
    line = passage.lower[first.after : first.after + 400].partition("\n")[0]
    needed = 2 if shape == "." or (shape == ")" and passage.names.count > 2) else 1
    if line.count(shape, 1) < needed:
        return False
    others = {
        item.options
        for item in passage.mentions(first.after, first.after + len(line))
        if _shape(passage, item) == shape and not _DISCUSSED.match(passage.lower, item.end)
    }
    return len(others - {first.options, ()}) >= needed
