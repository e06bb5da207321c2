"""Writing whole replies: thinking within a budget, then any reasons, then the answer.

Whatever is forced on a reply depends only on what it has written so far. So each token that is not
forced is a true draw from the model, which the estimate relies on.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from lmchoice.answers.contract import Generation, Rendered, Sampler, SamplingModel, Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.plan import most_thinking
from lmchoice.answers.question import Prompt
from lmchoice.answers.reader.cues import cue_pattern
from lmchoice.answers.reader.thoughts import CLOSERS, ends_thought, opener_of
from lmchoice.answers.replies import Reply

_OPENER_TOKENS = 32  # the most that a model takes to open its thinking


@dataclass(frozen=True, eq=False)
class Script:
    """What the replies to one prompt have in common."""

    model: SamplingModel
    prompt: Prompt
    rendered: Rendered
    decoding: Decoding

    @property
    def room(self) -> int:
        """For a whole reply. Its last token is never read."""
        return self.model.context + 1 - len(self.rendered.tokens)

    @cached_property
    def opener(self) -> str | None:
        """If the chat template has opened the thinking."""
        return next(filter(self.rendered.text.rstrip().endswith, CLOSERS), None)

    def budget(self, given: int | None) -> int | None:
        """Thinking that was not asked for is closed at once. None leaves the reply as it comes."""
        prompt, given = self.prompt, given and min(given, most_thinking(self.room))
        if prompt.think:
            return given
        if prompt.prefill or self.rendered.raw:
            return None
        return given if prompt.thinks else 0


@dataclass(eq=False)
class Draft:
    """One reply. It may think for `budget` tokens, and then write `cap` more."""

    script: Script
    seed: int
    budget: int | None
    cap: int
    answer_tokens: int  # the least that may follow a cue
    tokens: Tokens = ()
    thought_end: int = 0
    thought_cut: bool = False
    cue_forced: bool = False
    start: int | None = None  # of the reply's own text, after any thinking and prefill
    answer_start: int | None = None  # the same; or with a cue, after the first

    @property
    def has_ended(self) -> bool:
        return bool(self.tokens) and self.tokens[-1] in self.script.model.vocabulary.end_tokens

    @property
    def limit(self) -> int:
        """The most tokens that it can come to, once `answer_start` is known."""
        most = 0 if self.cue_forced else (self.start or 0) + self.cap
        if self.script.prompt.cue:
            most = max(most, (self.answer_start or 0) + self.answer_tokens)
        return min(most, self.script.room)

    def next_job(self) -> Generation | None:
        """Force on it what is due, and say what is to be written next. None if it is complete."""
        wanted = self._think() if self.start is None else None
        if wanted is None and self.answer_start is None:
            wanted = self._give_reasons()
        if wanted is None:
            self.tokens = self.tokens[: self.limit]
            if self.has_ended or len(self.tokens) == self.limit:
                return None
            wanted = self.limit
        script, tokens = self.script, self.tokens
        length = min(wanted, script.room)
        return Generation(
            script.rendered.tokens + tokens, script.decoding, length, self.seed, len(tokens)
        )

    def reply(self) -> Reply:
        end = len(self.tokens) - self.has_ended
        return Reply(
            self.text(self.start or 0, end),
            "stop" if self.has_ended else "length",
            thought=self.text(0, min(self.thought_end, end)),
            thought_cut=self.thought_cut,
        )

    def text(self, start: int, end: int) -> str:
        return self.script.model.vocabulary.decode(self.tokens[start:end]) if start < end else ""

    def _think(self) -> int | None:
        """The length to write up to, or None once the thinking is over."""
        script, opened = self.script, 0
        if self.budget is None:
            return self._begin_reply(0)
        if (opener := script.opener) is None:
            if not self.tokens:
                return self.budget + _OPENER_TOKENS if self.budget else self.cap
            if (opener := opener_of(self.text(0, _OPENER_TOKENS))) is None:
                return self._begin_reply(0)
            opened = self._first(0, _OPENER_TOKENS, opener_of) or 0
        limit = min(opened + self.budget, script.room)
        if (closed := self._first(opened, limit, ends_thought)) is not None:
            return self._begin_reply(closed, "\n\n" * CLOSERS[opener].endswith("\n"))
        if self.has_ended and len(self.tokens) <= limit:
            self.thought_end = self.start = self.answer_start = len(self.tokens)
            return None
        if len(self.tokens) < limit:
            return limit
        self._force(limit, script.model.markup(CLOSERS[opener]))
        self.thought_cut = script.prompt.thinks
        return self._begin_reply(len(self.tokens))

    def _begin_reply(self, place: int, gap: str = "") -> int | None:
        """Gives None. Under `think` the prefill comes here, and not in the prompt."""
        self.thought_end = self.start = place
        if (prompt := self.script.prompt).think and prompt.prefill:
            self._force(place, self.script.model.vocabulary.spell([gap + prompt.prefill])[0])
            self.start = len(self.tokens)
        return None

    def _give_reasons(self) -> int | None:
        """The length to write up to, or None once any cue stands after the reasons."""
        script, start = self.script, self.start or 0
        if not (cue := script.prompt.cue):
            self.answer_start = start
            return None
        [forced] = script.model.vocabulary.spell([f"\n\n{cue.strip()}"])
        limit = max(start, min(start + self.cap, script.room - len(forced) - self.answer_tokens))
        self.answer_start = self._first(start, limit, cue_pattern(cue).search)
        if self.answer_start is None:
            if not self.has_ended and len(self.tokens) < limit:
                return limit
            self._force(min(limit, len(self.tokens) - self.has_ended), forced)
            self.answer_start, self.cue_forced = len(self.tokens), True
        return None

    def _first(self, start: int, limit: int, found: Callable[[str], object]) -> int | None:
        """The least length, up to `limit`, at which the text from `start` has what is `found`."""
        lengths = range(start + 1, min(limit, len(self.tokens)) + 1)
        if not (lengths and found(self.text(start, lengths[-1]))):
            return None
        return lengths[bisect_left(lengths, True, key=lambda n: bool(found(self.text(start, n))))]

    def _force(self, place: int, tokens: Tokens) -> None:
        self.tokens = self.tokens[:place] + tokens


def write(sample: Sampler, drafts: Sequence[Draft]) -> Iterator[list[int]]:
    """Complete the drafts. Gives the places of those that are complete, as they become so."""
    jobs = {place: draft.next_job() for place, draft in enumerate(drafts)}
    yield [place for place, job in jobs.items() if job is None]
    while going := [(place, job) for place, job in jobs.items() if job]:
        for ended in sample([job for _, job in going]):
            places = [going[number][0] for number, _ in ended]
            for place, (_, tokens) in zip(places, ended, strict=True):
                drafts[place].tokens = tokens
                jobs[place] = drafts[place].next_job()
            yield [place for place in places if jobs[place] is None]
