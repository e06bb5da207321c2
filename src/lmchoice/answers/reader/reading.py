"""The steps of reading a reply, in order, and the choice among the answers that they find."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

from lmchoice.answers.events import stop_texts
from lmchoice.answers.opening import Opening, names_of
from lmchoice.answers.question import Question
from lmchoice.answers.reader.cues import after_cue
from lmchoice.answers.reader.extract import Extractor
from lmchoice.answers.reader.json_objects import json_objects
from lmchoice.answers.reader.names import Names
from lmchoice.answers.reader.openings import dressed_opening, is_vetoed
from lmchoice.answers.reader.passage import Claim, Passage, Rank
from lmchoice.answers.reader.refusals import is_refusal
from lmchoice.answers.reader.statements import statements
from lmchoice.answers.reader.thoughts import after_thoughts, answer_region
from lmchoice.answers.reader.verdicts import json_verdicts, marked_verdicts, worded_verdicts
from lmchoice.answers.replies import Finish

Miss = Literal["unparsed", "refused", "empty", "truncated"]
MISSES: tuple[Miss, ...] = ("unparsed", "refused", "empty", "truncated")
ReadingStep = Literal["extract", "verdict", "opening", "statement"]

_Opened = tuple[int, int, int] | None  # from `Opening.read`
_NEXT_QUESTION = re.compile(r"\n[*# ]{0,6}+(?:Q|Question|User|Human) ?\d{0,3}[*]{0,2}:")
_LINE_BREAK = re.compile(r"[\r\n]")
_INSIDE_NUMBER = re.compile(r"(?<=\d)[.,:]\d")
_MAY_OVERRULE = re.compile(r"\[\[|[:<{]|final|overall")  # with no option: "[[C]]", "Verdict: tie"


class Reading(NamedTuple):
    answer: int | Miss  # the index of an option, or why there is none
    span: tuple[int, int] | None = None  # where the answer stands in the reply, in characters
    step: ReadingStep | None = None  # what found it
    opening: int | None = None  # the option that the raw text opens with, whatever the answer

    def shifted(self, offset: int) -> "Reading":
        if self.span is None or not offset:
            return self
        return Reading(self.answer, (self.span[0] + offset, self.span[1] + offset), self.step)


class Reader:
    """Reads the replies to one plain question: its options are what the model is to write.

    A bad `question.extract` raises `InputError`.
    """

    def __init__(self, question: Question) -> None:
        self._question = question
        self._forced = question.forces_position
        self._opening = Opening.of(question)
        self._extractor = None if question.extract is None else Extractor(question.extract)
        # In a free reply, a line break ends nothing: a verdict may follow.
        rules = (rule for rule in question.stop or () if rule != "newline" or self._forced)
        stops = [re.escape(text) for rule in rules for text in stop_texts(rule)]
        self._stop = re.compile("|".join(stops)) if stops else None

    @cached_property
    def _names(self) -> Names:
        return Names(self._question)

    @cached_property
    def _exact_names(self) -> dict[str, int]:
        return names_of(self._question.options, self._question.aliases)

    def read(self, text: str, finish: Finish = "stop") -> Reading:
        """The option that the reply `text` gives, or why it gives none.

        `finish` is why it ended: "length" if it was cut off, "refusal" if the service said so.
        """
        if (cue := self._question.prompt.cue) and finish != "refusal":
            start = after_cue(cue, text, after_thoughts(text)[0])
            if start is not None:
                return self._cued.read(text[start:], finish).shifted(start)
        reading = self._read(text, finish)
        if self._question.reply == "direct" and self._stop is None and finish != "refusal":
            return self._opening_only(text, finish, reading)
        return reading

    def _opening_only(self, text: str, finish: Finish, whole: Reading) -> Reading:
        """The natural event. After thinking, blank lines come first."""
        start = after_thoughts(text)[0]
        if start or self._question.prompt.think:
            start = len(text) - len(text[start:].lstrip())
        if opened := self._opening.read(text[start:], finished=finish == "stop"):
            return Reading(opened[0], opened[1:], "opening", opened[0]).shifted(start)
        return Reading("unparsed" if isinstance(whole.answer, int) else whole.answer)

    @cached_property
    def _cued(self) -> "Reader":
        """For what follows a cue, which is read as if the cue were a prefill."""
        prompt = self._question.prompt
        prefilled = replace(prompt, prefill=prompt.cue.strip(), cue="")
        return Reader(replace(self._question, prompt=prefilled, reply=None))

    def _read(self, text: str, finish: Finish) -> Reading:
        bare = self._opening.forms.get(line := text.rstrip("\r\n"))
        if bare is not None and finish == "stop" and self._extractor is None:
            return Reading(bare, (0, len(line)), "opening", bare)
        cut = finish not in ("stop", "refusal")
        opened = self._opening.read(text, finished=not cut)
        if finish == "refusal":
            reading = Reading("refused")
        elif not text or text.isspace():
            reading = Reading("empty")
        elif self._extractor:
            reading = self._read_extract(self._extractor, text, cut)
        else:
            reading = self._read_reply(text, cut, opened)
        answer = "truncated" if cut and isinstance(reading.answer, str) else reading.answer
        return Reading(answer, reading.span, reading.step, opened[0] if opened else None)

    def _read_extract(self, extractor: Extractor, text: str, cut: bool) -> Reading:
        start, end = answer_region(text, forced=False)
        place = extractor.find(text, start, end)
        if place is None:
            refuses = is_refusal(Passage(self._names, text[start:end].lstrip()))
            return Reading("refused" if refuses and "{" not in text[start:end] else "unparsed")
        if cut and not place.closed:
            return Reading("truncated")
        value = place.text.lstrip()
        reading = self._read_passage(value, False, self._opening.read(value))
        if reading.span is None:
            return Reading("unparsed")
        if len(place.text) != place.end - place.start:  # it was written with escapes
            return Reading(reading.answer, (place.start, place.end), "extract")
        return reading._replace(step="extract").shifted(place.end - len(value))

    def _read_reply(self, text: str, cut: bool, opened: _Opened) -> Reading:
        start, end = answer_region(text, self._forced)
        reply = text[start:end].lstrip()
        cut = cut and end == len(text)
        if len(reply) < len(text):
            opened = self._opening.read(reply, finished=not cut)
        offset = end - len(reply)
        stop = self._first_stop(reply, cut)
        if stop is not None and (option := self._exact_names.get(reply[:stop])) is not None:
            return Reading(option, (offset, offset + stop), "opening")
        if self._forced and self._question.stop is None:
            if opened:
                return Reading(opened[0], opened[1:], "opening").shifted(offset)
            stop = line_break.start() if (line_break := _LINE_BREAK.search(reply)) else None
        if self._forced and stop is not None:
            reply, cut = reply[:stop], False
            opened = self._opening.read(reply)
        elif opened and (invented := _NEXT_QUESTION.search(reply)):
            reply, cut = reply[: invented.start()], False
        return self._read_passage(reply, cut, opened).shifted(offset)

    def _first_stop(self, reply: str, cut: bool) -> int | None:
        """Where a stop text follows a bare option; else where the first stop text is."""
        if self._stop is None:
            return None
        if not cut and reply in self._exact_names:
            return len(reply)
        first = None
        for stop in self._stop.finditer(reply, 1):
            at = stop.start()
            # "7.5" is not 7, and at a cut "7." may have been "7.5".
            if _INSIDE_NUMBER.match(reply[at - 1 : at + 2] + ("0" if cut else ""), 1):
                continue
            if at > self._longest_name:
                return first or at
            if reply[:at] in self._exact_names:
                return at
            first = first or at
        return first

    @cached_property
    def _longest_name(self) -> int:
        return max(map(len, self._exact_names), default=0)

    def _read_passage(self, text: str, cut: bool, opened: _Opened) -> Reading:
        if opened and not text[opened[2] :].strip(' \r\n.!*)]"'):
            return Reading(opened[0], opened[1:], "opening")
        passage = Passage(self._names, text, cut)
        if opened is None:
            first = dressed_opening(passage)
        else:
            first = None if is_vetoed(passage, *opened[:2]) else Claim(Rank.OPENING, *opened)
        step: ReadingStep = "opening" if opened else "statement"
        if first and first.option is not None:
            rest = passage.lower[first.end :]
            if not (_MAY_OVERRULE.search(rest) or self._names.may_name_another(rest, first.option)):
                return Reading(first.option, (first.start, first.end), step)
        claims, prose = _claims(passage)
        if first:
            claims.append(first)
        chosen = _decided(claims)
        if chosen is None or chosen.option is None:
            return Reading("refused" if not claims and is_refusal(prose) else "unparsed")
        if first and first.option == chosen.option:
            return Reading(chosen.option, (first.start, first.end), step)
        step = "verdict" if chosen.rank > Rank.OPENING else "statement"
        return Reading(chosen.option, (chosen.start, chosen.end), step)


def _claims(passage: Passage) -> tuple[list[Claim], Passage]:
    """The claims that can bear on the answer, and the passage with any JSON blanked out."""
    claims: list[Claim] = []
    parts: list[str] = []
    position = 0
    for scanned in json_objects(passage.text):
        if scanned.fields or scanned.start == 0:
            claims += json_verdicts(passage, scanned)
            parts += passage.text[position : scanned.start], "\n" * (scanned.end - scanned.start)
            position = scanned.end
    if parts:
        passage = Passage(passage.names, "".join(parts) + passage.text[position:], passage.cut)
        if passage.text.isspace():
            return claims, passage
    claims += *marked_verdicts(passage), *worded_verdicts(passage)
    verdict = _decided(claims)
    # A statement can only unsettle a verdict, by naming another option after it.
    if (
        verdict is None
        or verdict.rank is Rank.STATEMENT
        or passage.names.may_name_another(passage.lower[verdict.end :], verdict.option)
    ):
        claims += statements(passage)
    return claims, passage


def _decided(claims: Sequence[Claim]) -> Claim | None:
    """The first of the plainest claims, if they agree and nothing later goes against them."""
    rank = max((claim.rank for claim in claims), default=Rank.DOUBT)
    if rank is Rank.DOUBT:
        return None
    plainest = sorted((claim for claim in claims if claim.rank is rank), key=lambda c: c.start)
    first, last = plainest[0], plainest[-1]
    if any(claim.option != first.option for claim in plainest):
        return None
    # Markup is written for a program, and the prose after it only explains it.
    least = Rank.HEADING if rank is Rank.MARKUP else Rank.DOUBT
    later = {claim.option for claim in claims if claim.start > last.start and claim.rank >= least}
    return first if later <= {first.option, None} else None
