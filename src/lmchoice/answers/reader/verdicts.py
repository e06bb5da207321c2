"""Explicit verdicts: the places that a reply itself marks as its answer."""

import re
from collections.abc import Iterator

from lmchoice.answers.reader.endings import CLAUSE_END, claim_at
from lmchoice.answers.reader.json_objects import Field, JsonObject
from lmchoice.answers.reader.names import CONTESTANTS
from lmchoice.answers.reader.openings import begins_list
from lmchoice.answers.reader.passage import Claim, Passage, Rank

_KEYS = (
    "answer|verdict|score|rating|grade|label|choice|winner|decision|judge?ment|selection|pick"
    "|prediction|classification|category|sentiment|preference|vote|guess|ans"
    "|réponse|respuesta|(?:a )?resposta|risposta|antwort|antwoord"
    "|ответ|оценка|puntuación|bewertung"
)
_UNSPACED_KEYS = "答案|答え|回答|正解|评分|得分|정답"
_HEADINGS = "result|conclusion|preferred|assessment|evaluation|class|overall|total|final"
_FINAL = re.compile("final|overall|total|最终")
_QUALIFIERS = (
    "the|my|our|final|overall|total|correct|right|best|better|preferred|chosen|selected|short"
    "|most (?:likely|appropriate|accurate|suitable)|closest|predicted|winning"
    "|a good|a better|la|ma|mi|bonne|die|meine|richtige|korrekte|правильный|мой"
)
# "The correct option" and "my response" announce an answer; "Option:" and "the response" do not.
_CHOSEN = rf"(?:option|letter|statement|one|lottery|alternative|{CONTESTANTS})"
_CHOOSING = re.compile(r"my|final|correct|right|best|better|preferred|chosen|selected|closest|winn")
_KEY = re.compile(
    rf"(?:\b(?:(?P<key>{_KEYS})|(?P<heading>{_HEADINGS})|(?P<chosen>{_CHOSEN}))\b"
    r"(?: (?:correct[ae]|corretta|finale?|choice|option|letter)\b)?"
    r"(?: (?:of|for|to|in) (?:this|the|your) (?:given |above )?"
    r"(?:question|problem|review|text|tweet|sentence|response|essay|statement))?"
    rf"|{_UNSPACED_KEYS})"
    r"(?: ?\([^()\n]{1,30}\))?[*_]{0,3}+"
    r"(?:(?P<colon> ?[:=]| [-–—] |[ \t]{0,9}+(?=\r?\n))"
    r"|(?:,? (?:therefore|thus|then),?)?"
    r" (?:is|would be|must be|should be|will be|est|es|ist|[èé])\b"
    r"(?: (?:therefore|thus|clearly|definitely|indeed|actually|still|(?:most )?likely)\b)?"
    r"[*]{0,3}:?"
    r"|应?该?[是为選选はは은는]:?)"
    r"(?:[*_]{1,3}+(?=\s))?(?P<space>\s{0,40}+)"
)
_QUALIFIED = re.compile(rf"(?:\b(?:{_QUALIFIERS})[ _][*]{{0,2}}|正确|最终|我的){{1,4}}\Z")
_IS_BETTER = re.compile(
    r" ?>(?!=)"
    r"| (?:is (?:\w{1,20} )?(?:better|best|correct)|wins|over|rather than)\b"
)
_NO_ANSWER = re.compile(
    r"[ *\"'(\[]{0,9}+(?:(?:a |it's a )?(?:tie|draw)|none|neither|both|either|n/a|null|unknown"
    r"|unclear|undetermined|cannot|mixed)\b"
)

_MARKUP = re.compile(
    r"\[\[(?P<brackets>[^\[\]\n]{1,200}+)\]\]"
    rf"|<(?P<tag>(?:final[_ -]?|overall_)?(?:{_KEYS}|result))>"
    rf"(?P<tagged>[^<]{{1,2000}}+)</(?P=tag)>"
    r"|<\|begin_of_box\|>(?P<box>[^<]{1,200}+)<\|end_of_box\|>"
    r"|\[result\]:?\s{0,9}+"
    r"|(?P<boxed>\\boxed ?\{)"
)

_JSON_KEY = re.compile(
    rf"(?:(?:{_QUALIFIERS})[_ -]?){{0,2}}(?:{_KEYS}|result|option)"
    r"|overall|chosen|better|best|preferred"
)
_JSON_SCALE = re.compile(r"max(?:imum)?(?:[_ ]?(?:score|rating))?|out[_ ]?of|scale")
_JSON_ASIDE = re.compile(
    r"reason|expla|rationale|justif|thought|think|analys|comment|feedback|note|confiden|critique"
)
_JSON_NOT_AN_ANSWER = re.compile(
    r"error|code|status|step|index|count|wrong|incorrect|los[et]|wors[et]|reject|least"
    r"|(?:\b|_)id\b"
)


def marked_verdicts(passage: Passage) -> Iterator[Claim]:
    """[[B]], <answer>B</answer>, [RESULT] 4 and \\boxed{B}."""
    for markup in _MARKUP.finditer(passage.lower):
        if not _is_offered(passage, markup):
            continue
        group = next((name for name in ("brackets", "tagged", "box") if markup[name]), None)
        if group is not None:
            start, end = markup.span(group)
            claim = value_claim(passage, passage.text[start:end], start, end, Rank.MARKUP)
            yield claim or Claim(Rank.MARKUP, None, start, end)
        elif markup["boxed"]:
            claim = claim_at(passage, markup.start(), Rank.FINAL)
            if claim and (passage.is_settled(claim.end) or "}" in passage.after(claim.end)):
                yield claim
        elif (claim := claim_at(passage, markup.end(), Rank.MARKUP)) and passage.is_settled(
            claim.end
        ):
            yield claim


def _is_offered(passage: Passage, markup: re.Match[str]) -> bool:
    """False for markup that is denied, or repeated from the instructions."""
    before = passage.before(markup.start())
    if re.match(r"[\"”']? (?:if|for|means|when|or)\b", passage.after(markup.end())):
        return False
    if re.search(r"(?:\bnot|\bor|n't \w{1,12}|than|instead of) [$\"*]{0,3}\Z", before[-24:]):
        return False
    return passage.is_asserted(markup.start() - before.endswith('"'))


def value_claim(passage: Passage, value: str, start: int, end: int, rank: Rank) -> Claim | None:
    """The answer that `value` begins with. It is written from `start` to `end` in `passage`."""
    inner = Passage(passage.names, value)
    position = len(value) - len(value.lstrip())
    claim = claim_at(inner, position, rank, _IS_BETTER)
    if claim is None:
        return Claim(rank, None, start, end) if _NO_ANSWER.match(inner.lower) else None
    if len(value) != end - start:  # it was written with escapes
        return claim._replace(start=start, end=end)
    return claim._replace(start=start + claim.start, end=start + claim.end)


def json_verdicts(passage: Passage, scanned: JsonObject) -> Iterator[Claim]:
    """The outermost keys that name a verdict; else the one key that is not a remark."""
    fields = [field for field in scanned.fields if scanned.closed or len(field.path) == 1]
    keyed = [field for field in fields if _JSON_KEY.fullmatch(field.path[-1].lower())]
    # In the middle of a sentence it is only spoken of: "The code prints {"result": 3}, as asked."
    in_prose = passage.before(scanned.start).strip() and passage.after(scanned.end).strip("`. ")
    rank = Rank.DOUBT if in_prose else Rank.MARKUP
    if keyed:
        depth = min(len(field.path) for field in keyed)
        keyed = [field for field in keyed if len(field.path) == depth]
        keyed = [field for field in keyed if _FINAL.match(field.path[-1].lower())] or keyed
    elif scanned.closed:
        rank = min(rank, Rank.STATEMENT)
        keyed = [field for field in fields if not _JSON_ASIDE.search(field.path[0].lower())]
        if len(keyed) != 1 or _JSON_NOT_AN_ANSWER.search(" ".join(keyed[0].path).lower()):
            return
    rescaled = any(_gives_another_scale(passage, field) for field in fields)
    for field in keyed:
        if claim := value_claim(passage, field.value, field.start, field.end, rank):
            yield claim._replace(option=None) if rescaled else claim


def _gives_another_scale(passage: Passage, field: Field) -> bool:
    top = passage.names.top
    if top is None or not _JSON_SCALE.fullmatch(field.path[-1].lower()):
        return False
    return field.value.isdecimal() and field.value != str(top)


def worded_verdicts(passage: Passage) -> Iterator[Claim]:
    """Such as "Answer: B" and "the answer is B"."""
    for key in _KEY.finditer(passage.lower):
        if (rank := _rank_of(passage, key)) is None:
            continue
        claim = claim_at(passage, key.end(), rank, _IS_BETTER)
        if claim is None:
            if rank > Rank.SENTENCE and _gives_no_answer(passage, key.end()):
                yield Claim(rank, None, key.end(), key.end())
        elif "\n" in key["space"] and begins_list(passage, key.end()):
            continue
        elif not passage.cut or (
            # Further on in an unfinished reply, it may be a step on the way.
            passage.is_settled(claim.end)
            and (rank is Rank.FINAL or passage.in_first_sentence(key.start()))
        ):
            yield claim


def _rank_of(passage: Passage, key: re.Match[str]) -> Rank | None:
    """None if the words announce no answer of the writer's own."""
    lower, start = passage.lower, key.start()
    qualifiers = _QUALIFIED.search(lower, max(0, start - 60), start)
    words = qualifiers[0] if qualifiers else ""
    if key["chosen"] and not _CHOOSING.search(words):
        return None
    if key["heading"] and key["colon"] is None:
        return None
    if key["colon"] == " - " and passage.names.signed:
        return None
    if not passage.begins_clause(start := start - len(words)):
        return None
    if key["colon"] is not None and not key["colon"].strip():  # a title, with the answer below it
        line = lower[max(0, start - 12) : start].rpartition("\n")[2]
        if line.strip(" #*_"):
            return None
    if _FINAL.search(words + key[0]):
        return Rank.FINAL
    is_scale = passage.names.top is not None and not passage.names.labelled
    if is_scale and key["key"] == "answer" and "correct" in words:
        return Rank.STATEMENT  # a judge says this of the problem, beside its own score
    return Rank.SENTENCE if key["colon"] is None else Rank.HEADING


def _gives_no_answer(passage: Passage, position: int) -> bool:
    if _NO_ANSWER.match(passage.lower, position):
        return True
    letter = re.match(r"[*(]{0,3}[A-Z][*)]{0,3}", passage.text[position : position + 7])
    return bool(
        passage.names.letters
        and letter
        and CLAUSE_END.match(passage.lower, position + letter.end())
    )
