"""Sampling and scoring free replies in rounds, until they are precise enough or cost too much."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from lmchoice.answers import exact
from lmchoice.answers.contract import SamplingModel
from lmchoice.answers.free import effort, places
from lmchoice.answers.free.effort import Task
from lmchoice.answers.free.estimate import Scored, ScoredReply
from lmchoice.answers.free.places import LeadIn, Places, Spellings
from lmchoice.answers.free.writing import Draft, Script, write
from lmchoice.answers.from_replies import from_scored
from lmchoice.answers.plan import plan

_ROUND = 0.8  # a guess at the share of the remaining work that a round is


class Rounds:
    """Tasks whose replies are written together, so that few steps are taken with a small batch."""

    def __init__(self, model: SamplingModel, tasks: Sequence[Task]) -> None:
        spellings = cache(partial(Spellings, model.vocabulary))
        self._model = model
        self._runs = [
            _Run(model, task, spellings(task.question.options, task.question.aliases))
            for task in tasks
        ]

    def run(self) -> Iterator[float]:
        """Gives shares of the work, as they are done."""
        self._score_openings()
        sample, session = self._model.sampling()
        going, left = self._runs, 1.0
        while going:
            drafts = [draft for run in going for draft in run.new_drafts()]
            yield from (_ROUND * left * len(done) / len(drafts) for done in write(sample, drafts))
            left *= 1 - _ROUND
            while longer := [draft for run in going for draft in run.lengthened()]:
                yield from (0.0 for _ in write(sample, longer))
            lead_ins = dict.fromkeys(each for run in going for each in run.find_places())
            places.score(self._model, session, list(lead_ins))
            for run in going:
                run.keep_round()
            going = [run for run in going if run.plan_round()]
        yield left

    def results(self) -> list[list[Scored]]:
        """For each task, and each of its budgets."""
        return [[run.scored(budget) for budget in run.budgets] for run in self._runs]

    def _score_openings(self) -> None:
        lacking = [run for run in self._runs if run.plan and run.openings is None]
        for decoding in dict.fromkeys(run.task.decoding for run in lacking):
            own = [run for run in lacking if run.task.decoding == decoding]
            found = exact.score(self._model, [run.plan for run in own if run.plan], [decoding])
            for run, [d] in zip(own, found, strict=True):
                run.openings = d.joint


class _Run:
    """One task's replies so far. Every budget has the same seeds, and so the same traces."""

    def __init__(self, model: SamplingModel, task: Task, spellings: Spellings) -> None:
        question = task.question
        self.task, self._places = task, Places(question, spellings)
        self._script = Script(model, question.prompt, model.render(question.prompt), task.decoding)
        self.budgets = [self._script.budget(each) for each in task.budgets]
        self.plan = plan(model, question) if task.has_openings else None
        self.openings = (
            None if self.plan is None or task.openings is None else np.array(task.openings)
        )
        self._cap, self._wanted, self._work = task.first_cap, task.first_round, 0.0
        self._replies: dict[int | None, list[ScoredReply]] = {b: [] for b in self.budgets}
        self._numbers: dict[LeadIn, int] = {}
        self._shares: list[dict[int, float]] = []
        self._drafts: list[Draft] = []
        self._found: list[tuple[int | None, list[tuple[LeadIn, tuple[int, ...]]]]] = []

    @property
    def _count(self) -> int:
        return len(self._replies[self.budgets[-1]])

    def new_drafts(self) -> list[Draft]:
        request, numbers = self.task.request, range(self._count, self._wanted)
        seeds = [replace(request, replicate=number).own_seed for number in numbers]
        sizes = self._cap, request.answer_tokens
        self._drafts = [Draft(self._script, s, b, *sizes) for b in self.budgets for s in seeds]
        return self._drafts

    def lengthened(self) -> list[Draft]:
        """Those that were cut, with twice the cap, if the first round shows a need."""
        cut = [draft for draft in self._drafts if not draft.has_ended]
        most = self.task.request.max_tokens
        if self._count or self._cap == most or not cut:
            return []
        long = [d for d in self._drafts if len(d.tokens) > (d.start or 0) + self._cap // 2]
        counts = len(cut), sum(d.has_ended for d in long), sum(map(self._answers_late, long))
        if not effort.needs_more_room(*(count / len(self._drafts) for count in counts)):
            return []
        self._cap = min(2 * self._cap, most)
        for draft in self._drafts:
            draft.cap = self._cap
        return cut

    def _answers_late(self, draft: Draft) -> bool:
        start = draft.start or 0
        half = start + self._cap // 2
        reply, read = draft.reply(), self._places.reader.read
        answers = {
            read(reply.text, reply.finish).answer,
            read(draft.text(start, half), "length").answer,
        }
        return len(answers) > 1 and any(isinstance(each, int) for each in answers)

    def find_places(self) -> list[LeadIn]:
        self._found = []
        for draft in self._drafts:
            opening, first = None, draft.answer_start or 0
            if self.plan:
                # Only what follows is drawn freely, once a reply's stratum is known.
                opening, decided = self.plan.event.outcome(draft.tokens)
                first = max(first, decided)
            is_drawn = opening is None and not self.task.decoding.greedy
            self._found.append((opening, [*self._places.within(draft, first)] if is_drawn else []))
        return [lead_in for _, own in self._found for lead_in, _ in own]

    def keep_round(self) -> None:
        for draft, (opening, found) in zip(self._drafts, self._found, strict=True):
            own = [
                (lead_in.spellings.options[spelling], self._number(lead_in))
                for lead_in, spelling in found
                if lead_in.masses.get(spelling)
            ]
            reply = draft.reply()
            if draft.budget != self.budgets[-1]:  # its trace is the beginning of another
                reply = replace(reply, thought="")
            self._replies[draft.budget].append(ScoredReply(reply, opening, own))

    def _number(self, lead_in: LeadIn) -> int:
        if self._numbers.setdefault(lead_in, len(self._shares)) == len(self._shares):
            self._shares.append(lead_in.shares())
        return self._numbers[lead_in]

    def plan_round(self) -> bool:
        """False if there are enough replies, or as many as can be afforded."""
        task, script, count = self.task, self._script, self._count
        scored = self.scored(self.budgets[-1])
        d = from_scored(task.question, task.decoding, script.model.source, script.rendered, scored)
        lengths = np.array([len(draft.tokens) for draft in self._drafts])
        self._work += effort.work(lengths.sum(), lengths.max())
        wanted = math.ceil(count * effort.shortfall(d, task))
        most = task.most_replies(count, self._work, lengths.mean(), lengths.max())
        self._wanted = min(max(wanted, count + count // 4), most) if wanted > count else count
        return self._wanted > count

    def scored(self, budget: int | None) -> Scored:
        given = budget if self.task.question.prompt.thinks else None
        return Scored(self._replies[budget], self._shares, self.openings, self._cap, given)
