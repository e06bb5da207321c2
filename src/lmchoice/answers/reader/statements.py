"""The short list of plain statements that give an answer, and the words that take one back."""

import re
from collections.abc import Iterator
from itertools import chain

from lmchoice.answers.reader.endings import CLAUSE_END, LINE_END, claim_at
from lmchoice.answers.reader.names import CONTESTANTS, Mention
from lmchoice.answers.reader.passage import CLAUSE_START, Claim, Passage, Rank

_JUDGED = (
    rf"(?:(?P<noun>(?:this|that|the|your)(?: student's| given| assistant's)? (?:{CONTESTANTS}"
    r"|answer|reply|review|statement|claim|sentence|tweet|message|submission|one))|it|this|that)"
)
_I = (
    r"\b(?:i(?:'d|'ll|'ve|'m| would| will| have| am)?|let's|let me)"
    r"(?: (?:just|randomly|personally|therefore|definitely|going to|have to|like to)){0,2}"
)
_CHOICE = re.compile(
    rf"{_I} (?:(?:pick(?:ed)?|cho(?:o)?se|chosen|select(?:ed)?|prefer|say|guess|vote(?: for)?"
    r"|go(?:ing)? (?:with|for)|opt for|thinking of|recommend)\b"
    r"(?: (?:an?|the|my|this) (?:\w{1,12}+ )?(?:number|one|option)(?:, which is|(?=:)))?:?\s{0,9}+"
    rf"|(?:give|rate|score|grade|award|assign|classify|label) "
    rf"(?:this (?!as |at |an? )[a-z]{{1,20}}+ (?=as |at |an? |\d)|{_JUDGED} )?(?:as |at )?"
    r"(?:an? (?:overall )?(?:score|rating|grade) of |a solid )?)"
    r"|\b(?:this|that|which) (?:matches|corresponds to) (?=option|choice|answer)"
    r"|我(?:选择|选)"
)
_MERIT = re.compile(rf"\b{_JUDGED} (?:deserves|earns|gets) (?:an? (?:score|rating) of |a solid )?")
_CHOICE_GOES_ON = re.compile(r"(?:'s (?:answer|response))? (?:over|rather than|instead of)\b")
_OCCASION = re.compile(
    rf"{_CHOICE_GOES_ON.pattern}| (?:for (?:you|now|today|this (?:\w{{1,12}}+ )?\w{{1,12}}+)"
    r"|this time|at random|randomly)(?=[.!\n]|\Z)"
)
_PREFERRED_TO = re.compile(rf"{_CHOICE_GOES_ON.pattern}| to\b")
_A_NUMBER = re.compile(
    r"\b(?:here(?:'s| is) |let's say )?(?:an?|the|your|my) "
    r"(?:(?:random(?:ly)?|chosen|generated|lucky) ){0,2}"
    r"(?:number|integer)(?: (?:(?:that )?"
    rf"{_I} (?:pick(?:ed)?|cho(?:o)?se|chosen|select(?:ed)?|thinking of|thought of)"
    r"|for you|(?:between|from) \S{1,12} \w{2,3} [-\d,]{1,12}+)){0,2}(?: is:?|:)\s{0,9}+"
    r"|\bhere it is:\s{0,9}+"
    r"|\b(?:between|from) [-\d,]{1,12} (?:and|to) [-\d,]{1,12}:\s{0,9}+"
)
_DESCRIPTION = re.compile(
    rf"\b{_JUDGED}(?:'s| is| (?:appears|seems) to be| (?:has|expresses|conveys)(?= an? ))"
    r"(?: (?:clearly|definitely|indeed|therefore))? "
)
_DESCRIPTION_GOES_ON = re.compile(r" (?:sentiment|tone|review|statement)(?=[.,;\n]|\Z)")
_CONCLUSION = re.compile(r"\b(?:so|therefore|thus|hence),? ")
_OWN_QUESTION = re.compile(r"[^.!?\n]{1,200}+\?[*]{0,2}\s++")
_AGREEMENT = re.compile(r"(?:i would say |i'd say )?i(?: would|'d)? ")
_AGREEMENT_GOES_ON = re.compile(r" with (?:this|that|the (?:statement|claim))\b")
_NAMING = re.compile(r"the [^\n.,:;?!]{1,80}? is ")
_NEGATIVE = re.compile(
    r"\b(?:not|no|never|wrong|incorrect|false|worse|worst|least|other|opposite|student)\b|n't"
)
_CRITERION = re.compile(
    r"(?m)(?:^|[,;.|] )[-*# ]{0,6}+(?:(?P<known>coherence|consistency|fluency|relevance|accuracy"
    r"|helpfulness|correctness|quality|faithfulness|clarity|engagingness|naturalness|groundedness)"
    r"|[a-z]{1,20}+)(?: score| rating)?(?: \([^()\n]{1,30}\))?[*]{0,2}:[*]{0,2} (?=[*]{0,2}\d)"
)

_PREDICATE = re.compile(
    r"(?:'s (?:answer|response))? (?:wins\b|(?P<beats>beats|outperforms) "
    r"|(?:is|was|seems|would be|gives|provides)"
    r"(?: (?:clearly|slightly|much|far|definitely|therefore"
    r"|significantly|the|my|(?P<also>also))){0,3}"
    r" (?:better|best|superior|preferable|preferred|winner|answer|pick|choice"
    r"|(?P<true>correct|right))\b"
    rf"(?: (?:answer|choice|option|one|{CONTESTANTS})\b)?[*]{{0,2}})"
)
_PREDICATE_ENDS = re.compile(
    r" (?:than|because|since|as(?! well)|overall|here|due to)\b"
    r"|(?:(?<=superior)|(?<=preferable)) to\b"
)
# "For style, A is better" and "Style: A is better" judge only a part.
_IN_PART = re.compile(
    r"\A\W*+(?:for|regarding|when|as (?:for|to)|with (?:respect|regard)|on)\b"
    r"(?! (?:th\w{2,3} reasons?|balance|the whole|reflection))"
    r"|(?<!conclusion)(?<!overall)(?<!summary)(?<!verdict)(?<!answer)(?<![*])[*]{0,2}:[* ]{0,3}\Z"
)
_SUMS_UP = re.compile(r"\b(?:so|therefore|thus|hence|overall|conclusion|summary|based on)\b")
_CONTESTANT = re.compile(rf"[*_]{{0,3}}(?:{CONTESTANTS})\b")

_RESERVATION = re.compile(r"\b(?:but|however|(?:al)?though|if|unless|except|only|too|also)\b")
_CONTRAST = re.compile(r"(?:[.!?]\s|\n)\s{0,9}+(?:but|however|yet|wait|actually)\b|, however,")
_SECOND_THOUGHT = re.compile(
    r"\b(?:actually|wait|i mean|on second thought|on reflection|or rather|maybe|perhaps|correction"
    r"|sorry|(?:but|it is|it's) really|as it is)\b[,.!:— ]{1,4}+(?:(?:no|yes)[,.!] (?=\w))?"
    r"(?:it's |it is |make that )?"
)
_NEW_SENTENCE = re.compile(r"[.!]\s++")
_LAST_SENTENCE = 400  # characters, at most
_SENTENCE_ENDS = (".", "!", "?", "。", "reasoning>", "analysis>", "explanation>")


def statements(passage: Passage) -> Iterator[Claim]:
    """Each statement, and each doubt. A statement with a reservation is only a doubt."""
    kinds = _chosen, _preferred, _in_first_sentence, _concluded, _only_score, _last_line
    last_contrast = None
    for claim in chain.from_iterable(kind(passage) for kind in kinds):
        if last_contrast is None:
            last_contrast = max((m.start() for m in _CONTRAST.finditer(passage.lower)), default=-1)
        rest = passage.after(claim.end)
        reasons = re.search(r"\b(?:because|since|as)\b", rest)
        reserved = _RESERVATION.search(rest, 0, reasons.start() if reasons else len(rest))
        settled = not passage.cut or (
            passage.in_first_sentence(claim.start) and passage.is_settled(claim.end + len(rest))
        )
        stands = settled and not reserved and last_contrast < claim.start
        yield claim if stands else claim._replace(rank=Rank.DOUBT)
    for words in _SECOND_THOUGHT.finditer(passage.lower):
        if doubt := claim_at(passage, words.end(), Rank.DOUBT):
            yield doubt
    if not passage.names.letters and passage.names.top is None:
        for stop in _NEW_SENTENCE.finditer(passage.lower):  # "Yes, in part. No, on the whole."
            doubt = claim_at(passage, stop.end(), Rank.DOUBT)
            if doubt and passage.lower.startswith(",", doubt.end):
                yield doubt


def _chosen(passage: Passage) -> Iterator[Claim]:
    """Such as "I pick B", "It deserves a 7" and "Your number is 7"."""
    frames = [_CHOICE] if passage.names.top is None else [_CHOICE, _MERIT, _A_NUMBER]
    for frame in frames:
        for words in frame.finditer(passage.lower):
            goes_on = _PREFERRED_TO if "prefer" in words[0] else _OCCASION
            claim = claim_at(passage, words.end(), Rank.STATEMENT, goes_on)
            if claim and passage.begins_clause(words.start()):
                yield claim


def _preferred(passage: Passage) -> Iterator[Claim]:
    """Such as "B is better", "Option B is correct", "B beats A"."""
    lower = passage.lower
    for predicate in _PREDICATE.finditer(lower):
        subject = _subject(passage, predicate.start())
        if subject is None:
            continue
        start, mention = subject
        end = predicate.end()
        if predicate["beats"]:
            loser = passage.mention(end)
            whole = loser is not None and bool(CLAUSE_END.match(lower, loser.after))
        else:
            whole = bool(CLAUSE_END.match(lower, end) or _PREDICATE_ENDS.match(lower, end))
        if predicate["true"] and _CONTESTANT.match(lower, start):  # both may be
            whole = whole and passage.in_last_sentence(end)
        whole = whole and not predicate["also"] and _judges_the_whole(passage, start)
        rank = Rank.STATEMENT if whole else Rank.DOUBT
        if len(mention.options) == 1:
            yield Claim(rank, mention.options[0], mention.start, mention.end)


def _judges_the_whole(passage: Passage, start: int) -> bool:
    """False for a comparison on one criterion, or in the middle of an argument."""
    before = passage.before(start)
    if _IN_PART.search(before):
        return False
    at_an_end = passage.in_first_sentence(start) or passage.in_last_paragraph(start)
    return at_an_end or bool(_SUMS_UP.search(before))


def _subject(passage: Passage, verb: int) -> tuple[int, Mention] | None:
    """The option that is all of its clause up to `verb`, and where that clause begins."""
    for start in reversed(passage.clause_starts(verb)[-3:]):
        mention = passage.mention(start)
        if mention and mention.after == verb and passage.is_asserted(start):
            in_words = mention.number and passage.lower[mention.start].isalpha()  # "one is better"
            return None if in_words else (start, mention)
    return None


def _in_first_sentence(passage: Passage) -> Iterator[Claim]:
    """Such as "It is true", "I agree" and "The largest planet is Jupiter"."""
    lower = passage.lower
    lead = CLAUSE_START.match(lower)  # "I think it is true"
    yield from _described(passage, lead.end() if lead else 0)
    if (words := _AGREEMENT.match(lower)) and not passage.names.letters:
        claim = claim_at(passage, words.end(), Rank.STATEMENT, _AGREEMENT_GOES_ON)
        # "I agree, strongly" has the words of another option.
        if claim and not passage.names.may_name_another(passage.after(claim.end), claim.option):
            yield claim
    if (words := _NAMING.match(lower)) and not _NEGATIVE.search(words[0]):
        claim = claim_at(passage, words.end(), Rank.STATEMENT)
        if claim and passage.in_last_sentence(claim.end) and passage.is_asserted(claim.start):
            # A capital, or a label's bracket, makes it a name.
            written = passage.text[claim.start : claim.end]
            is_label = passage.text.startswith((")", "**"), claim.end)
            if written[0].isupper() and (is_label or not written.isupper()):
                yield claim
    if words := _OWN_QUESTION.match(lower):  # "Is it a planet? No."
        claim = claim_at(passage, words.end(), Rank.STATEMENT)
        if claim and passage.in_last_sentence(claim.end):
            yield claim


def _described(passage: Passage, position: int) -> Iterator[Claim]:
    if words := _DESCRIPTION.match(passage.lower, position):
        claim = claim_at(passage, words.end(), Rank.STATEMENT, _DESCRIPTION_GOES_ON)
        # "The student's answer is correct" is a grade, but "The student's answer is B" a report.
        if claim and not (words["noun"] and (passage.names.letters or passage.names.top)):
            yield claim


def _concluded(passage: Passage) -> Iterator[Claim]:
    """A last sentence such as "So, no" or "Therefore the statement is false"."""
    start = max(0, len(passage.lower) - _LAST_SENTENCE)
    for words in _CONCLUSION.finditer(passage.lower, start):
        if passage.in_last_sentence(words.end()) and passage.is_asserted(words.start()):
            yield from _described(passage, words.end())
            claim = claim_at(passage, words.end(), Rank.STATEMENT)
            if claim and not any(map(str.isalnum, passage.after(claim.end))):
                yield claim


def _only_score(passage: Passage) -> Iterator[Claim]:
    """Such as "Coherence: 4", if nothing else is scored."""
    scores = [] if passage.names.top is None else list(_CRITERION.finditer(passage.lower))
    if len(scores) == 1 and scores[0]["known"]:
        yield from filter(None, [claim_at(passage, scores[0].end(), Rank.STATEMENT)])


def _last_line(passage: Passage) -> Iterator[Claim]:
    """An option on a line of its own, after prose."""
    lower = passage.lower.rstrip()
    start = max(lower.rfind("\n"), lower.rfind(">")) + 1
    mention = passage.mention(start) if start else None
    if mention is None or not (claim := claim_at(passage, start, Rank.STATEMENT)):
        return
    previous = lower[:start].rstrip()
    previous_start = previous.rfind("\n") + 1
    item = passage.mention(previous_start)
    listed = item is not None and CLAUSE_END.match(lower, item.after)
    rest = re.sub(r"\A[*]{0,2}/\d{1,3}", "", lower[mention.after :])
    if LINE_END.match(rest) and not listed and previous.rstrip("*").endswith(_SENTENCE_ENDS):
        yield claim
