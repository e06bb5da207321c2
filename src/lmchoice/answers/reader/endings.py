"""What follows an option's name decides whether it is an answer.

This is also how the article in "a good one" is told from the label in "A, since": by the next
word, under one rule for every option.
"""

import re
from enum import Enum, auto

from lmchoice.answers.reader.names import EMOJI, Mention, closed
from lmchoice.answers.reader.numerals import SCALE_AFTER, SCALE_BEFORE, top_of
from lmchoice.answers.reader.passage import Claim, Passage, Rank

_LINE_END = rf"[ \t{EMOJI}]{{0,40}}+(?:\Z|[\r\n]|<[/|]|<(?:eos|end_of_turn|br)>)"
LINE_END = re.compile(rf"[.!。]{{0,3}}+[*_\"”]{{0,3}}+{_LINE_END}")
CLAUSE_END = re.compile(
    rf"{_LINE_END}|[.,:](?![a-z\d])|,(?=[a-z])|[;!。、—…।]| [!;]| ?\((?!s\))| [-–—] (?![\d.])"
    r"| ?\\[)\]](?=[.!]?\s*(?:\n|\Z))|です|でした|입니다|分"
)
_REASON = re.compile(
    r" (?:because|since|as(?! (?:well|long|soon)\b)|due to|given|based on|here|overall|for sure"
    r"|car|parce|porque|perché|weil|denn|потому)\b"
)
_UNIT = re.compile(r" ?(?:points?|stars?|pts)\b")
_PERCENT = re.compile(r" ?(?:\\?%|percent\b)")
_MARKER = re.compile(r"[.:,]?+[*_]{0,3}+ {0,3}+(?:[-–—=] )?[*_\"(]{0,3}+")
_OR = re.compile(r"[,.]? ?\(?(?:(?:or|oder|ou|или)\b|或|または)")
_AND = re.compile(
    r" ?(?:(?:,|\.{3}|…)? ?(?:and|und|et|to|through|vs\.?|maybe|perhaps|possibly) |[,/&、和~–+-])"
)
_PAUSE = re.compile(r"[.?;:] | (?=\()")
_DENIED = re.compile(
    r"(?:[.:]|, which)? (?:is|was|seems|would be|looks)(?:n't| (?:\w{1,20}ly |also )?"
    r"(?:not|wrong|incorrect|false|worse|too|less|tempting|what|out)\b)"
    r"| (?:loses|fails|lacks)\b"
    # The subject of a sentence that is only about it: "A, while tempting, is ..."
    r"|, (?:for one|however|by contrast|on the other hand|(?:while|(?:al)?though) [^,\n]{1,60}+),"
    r" (?:is|was|am|has|have|does|do|would|think)\b"
)
_MARKED_WRONG = re.compile(r"(?::| [-–—]) \**(?:incorrect|wrong)\**(?:[.\n]|\Z)")
_QUALIFIED = re.compile(
    r"\?|,? \(?(?:but )?(?:if|unless|only|provided|assuming|depending)\b"
    r"|,? but (?:i (?:disagree|doubt|think|believe)|(?:that|this|it) is (?:wrong|incorrect))"
    r"|, (?:one|you|some) (?:might|may|would)\b"
)
_ASIDE = re.compile(r" \([^()\n]{1,30}+\)(?=,| and| or)")
_VERB = re.compile(r" (?:is|was|are|has|does|would|could|might|may|seems|says)\b")


class Ending(Enum):
    ANSWER = auto()
    SPOILT = auto()  # one of several, or on another scale: the reply has no one answer here
    DENIED = auto()
    UNKNOWN = auto()


def claim_at(
    passage: Passage, position: int, rank: Rank, goes_on: re.Pattern[str] | None = None
) -> Claim | None:
    """The answer at a place that has announced one.

    `goes_on` matches what may follow the answer there, besides an end of the clause or a reason.
    """
    if (mention := passage.mention(position)) is None:
        return None
    ending, after = ending_of(passage, mention, goes_on)
    lower = passage.lower
    if ending is Ending.UNKNOWN and _is_set_apart(passage, mention):
        ending = Ending.UNKNOWN if _VERB.match(lower, after) else Ending.ANSWER
    if ending in (Ending.DENIED, Ending.UNKNOWN) or _QUALIFIED.match(lower, after):
        return None
    if is_recased_letter(passage, mention) and not (
        mention.after > mention.end or LINE_END.match(lower, after)
    ):
        return None
    spoilt = ending is Ending.SPOILT or _is_on_another_scale(passage, mention)
    option = mention.options[0] if len(mention.options) == 1 and not spoilt else None
    return Claim(rank, option, mention.start, mention.end)


def ending_of(
    passage: Passage, mention: Mention, goes_on: re.Pattern[str] | None = None
) -> tuple[Ending, int]:
    """What the text after `mention` makes of it, and where that text begins."""
    lower, after = passage.lower, mention.after
    if passage.names.labelled and (line := _with_meaning(passage, mention)):
        return line
    if mention.number:
        if unit := _UNIT.match(lower, after):
            after = closed(lower, unit.end())
        if percent := _PERCENT.match(lower, after):
            if passage.names.top != 100:
                return Ending.SPOILT, after
            after = closed(lower, percent.end())
        elif scale := SCALE_AFTER.match(lower, after):
            if top_of(scale) != passage.names.top:
                return Ending.SPOILT, after
            after = closed(lower, (_UNIT.match(lower, scale.end()) or scale).end())
    if _DENIED.match(passage.text, after):
        return Ending.DENIED, after
    if passage.names.letters and _MARKED_WRONG.match(lower, after):
        return Ending.DENIED, after
    if goes_on and goes_on.match(lower, after):
        return Ending.ANSWER, after
    if _has_alternative(passage, mention, after):
        return Ending.SPOILT, after
    if CLAUSE_END.match(lower, after) or _REASON.match(lower, after):
        return Ending.ANSWER, after
    return Ending.SPOILT if _has_peer(passage, mention) else Ending.UNKNOWN, after


def is_recased_letter(passage: Passage, mention: Mention) -> bool:
    """A small letter for a capital one, which may well be a word, a symbol or an item's mark."""
    written = passage.text[mention.start : mention.end]
    return len(written) == 1 and written.islower() and passage.names.capitals


def _is_on_another_scale(passage: Passage, mention: Mention) -> bool:
    """Whether the reply has just named a scale that the options are not on: "Score (1-5): 4"."""
    if not mention.number or passage.names.labelled:
        return False
    scales = list(SCALE_BEFORE.finditer(passage.before(mention.start)))
    if not scales and "scale" in (earlier := passage.preceding(mention.start)):
        scales = [scale for scale in SCALE_BEFORE.finditer(earlier) if "scale" in scale[0]]
    return bool(scales) and all(top_of(scale) != passage.names.top for scale in scales)


def _with_meaning(passage: Passage, label: Mention) -> tuple[Ending, int] | None:
    """A label with its own line of the list is an answer. With another's, it is two."""
    lower = passage.lower
    marker = _MARKER.match(lower, label.after)
    for start in range(marker.end() if marker else label.after, label.after, -1):
        meant, end = passage.names.meanings.longest(passage.text, lower, start)
        after = closed(lower, end)
        if not set(meant).isdisjoint(label.options):
            if _DENIED.match(passage.text, after):
                return Ending.DENIED, after
            spoilt = _has_alternative(passage, label, after)
            return Ending.SPOILT if spoilt else Ending.ANSWER, after
        if meant and LINE_END.match(lower, after):
            return Ending.SPOILT, after
    return None


def _has_alternative(passage: Passage, mention: Mention, after: int) -> bool:
    lower = passage.lower
    if aside := _ASIDE.match(lower, after):
        after = aside.end()
    if _OR.match(lower, after):
        return True
    joined = _AND.match(lower, after)
    if not (link := joined or _PAUSE.match(lower, after)):
        return False
    other = passage.mention(link.end())
    if other is None or other.options == mention.options:
        return False
    if joined and (CLAUSE_END.match(lower, other.after) or _AND.match(lower, other.after)):
        return True
    return bool(LINE_END.match(lower, other.after) or _OR.match(lower, other.after))


def _has_peer(passage: Passage, mention: Mention) -> bool:
    """Whether the sentence goes on to another option in the same dress: "A) Mars or B) Venus"."""
    if not _is_set_apart(passage, mention):
        return False
    dress = passage.lower[mention.end : mention.after]
    rest = passage.after(mention.after)
    return dress in rest and any(
        other.options != mention.options and passage.lower.startswith(dress, other.end)
        for other in passage.mentions(mention.after, mention.after + len(rest))
    )


def _is_set_apart(passage: Passage, mention: Mention) -> bool:
    """No mark is needed after the label in "(B) Paris" or "**B** Paris"."""
    closers = passage.lower[mention.end : mention.after]
    spaced = passage.lower.startswith((" ", "\\ ", "\\,"), mention.after)
    return spaced and not mention.number and any(mark in closers for mark in ")]}*")
