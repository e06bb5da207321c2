"""Exact answer distributions: the product of token probabilities along each way to answer.

Under stop rules the model reads every branch, in one round. The natural event has far more, so it
goes in rounds, and `pruning` says after each which branches can still matter.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from lmchoice.answers import detours
from lmchoice.answers.blocks import under_settings
from lmchoice.answers.branches import Branch
from lmchoice.answers.contract import Model, Session
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.endings import TokenSet
from lmchoice.answers.metrics import Floats
from lmchoice.answers.plan import Plan, added_tokens
from lmchoice.answers.pruning import Frontier
from lmchoice.answers.sampler import Logits
from lmchoice.answers.tree import TreeBuilder

_ROUNDING = 1e-5  # how far float32 sums can carry the total past 1


def score(
    model: Model, plans: Sequence[Plan], decodings: Sequence[Decoding]
) -> list[list[Distribution]]:
    """A distribution for each plan and setting. Prompts share the work on their common prefix."""
    tallies = [_Tally(plan, len(decodings)) for plan in plans]
    in_rounds = any(plan.is_natural for plan in plans)
    session = model.remembering() if in_rounds else Session(model.logits)
    with torch.inference_mode():
        for group in _groups(tallies, session.capacity):
            while group:
                _read_round(model, session, group, decodings)
                group = [tally for tally in group if tally.plan_round()]
    return [tally.distributions(model, decodings) for tally in tallies]


class _Tally:
    """One plan's probabilities, filled in as logits arrive. They have one column per setting."""

    def __init__(self, plan: Plan, settings: int) -> None:
        self.plan = plan
        self.joint = np.zeros((len(plan.question.options), settings))
        self.tied = np.zeros(settings, dtype=bool)
        self.detours = detours.Detours()
        self._frontier = Frontier(settings)
        # This round's branches: the first of each tree, and those whose spellings are all read.
        self._firsts = [(plan.event.root, not plan.is_natural)]
        self._whole: set[Branch] = set()
        self._masses = {plan.event.root: np.ones(settings)}

    def plan_round(self) -> bool:
        """False if no branch is left that matters."""
        self._firsts = []
        for branch, mass, whole in self._frontier.take(self.joint):
            self._firsts.append((branch, whole))
            self._masses[branch] = mass
        return bool(self._firsts)

    def graft(self, builder: TreeBuilder) -> Iterator[tuple[int, Branch]]:
        """Add the prompt and this round's branches; give each with its handle."""
        prompt = builder.add(self.plan.prompt.tokens)
        pending = [(builder.add(b.tokens, prompt), b, whole) for b, whole in self._firsts]
        while pending:
            handle, branch, whole = pending.pop()
            yield handle, branch
            if whole and branch.low < branch.high:
                self._whole.add(branch)
                for place in range(len(branch.fork.spelled)):
                    child = branch.child(place)
                    pending.append((builder.add(child.tokens[-1:], handle), child, True))

    def advance(self, branch: Branch, onward: Floats, closing: Sequence[Floats]) -> Floats:
        """Pass on a branch's mass, given the probability of each way from it. Gives that mass."""
        mass, fork = self._masses.pop(branch), branch.fork
        for (option, _), probability in zip(fork.closing, closing, strict=True):
            self.joint[option] += mass * probability
        if branch.is_list_marker:
            self.detours.note_list(branch.tokens, mass * (1 - onward.sum(0) - sum(closing)))
        masses, read = mass * onward, 0
        if branch in self._whole:
            self._whole.remove(branch)
            read = len(fork.spelled)
            self._masses.update(zip(map(branch.child, range(read)), masses.copy(), strict=False))
        room = self.plan.context - len(self.plan.prompt.tokens) - len(branch.tokens)
        if read < len(masses) and room > 0:
            masses[:read] = 0
            self._frontier.add(branch, masses)
        return mass

    def note_detours(self, branch: Branch, tokens: list[int], masses: Floats) -> None:
        fork, answered = branch.fork, branch.answer is not None
        if branch.is_list_marker:
            return
        floor = detours.SMALLEST / (2 * len(self.joint) if answered else 1)
        for place in np.flatnonzero(masses.max(-1) >= floor).tolist():
            token = tokens[place]
            if token not in fork.onward and not any(token in each for _, each in fork.closing):
                # After "7." the whole beginning tells more than its last token.
                pooled = branch.answer is not None and not branch.answer.tail
                self.detours.note(None if pooled else branch.tokens, token, masses[place])

    def distributions(self, model: Model, decodings: Sequence[Decoding]) -> list[Distribution]:
        totals = self.joint.sum(0)
        if totals.max() > 1 + _ROUNDING:
            raise AssertionError(f"disjoint answers have a total probability of {totals.max()}")
        joint = self.joint / np.maximum(totals, 1)
        return [
            Distribution(
                question=self.plan.question,
                joint=joint[:, column].copy(),
                decoding=decoding,
                kind="exact",
                source=model.source,
                prompt=self.plan.prompt,
                tied=bool(self.tied[column]),
                detours=self.detours.largest(model.vocabulary, column),
            )
            for column, decoding in enumerate(decodings)
        ]


class _Visit(NamedTuple):
    row: int  # of a block of logits
    tally: _Tally
    branch: Branch


def _groups(tallies: list[_Tally], capacity: float) -> Iterator[list[_Tally]]:
    """Runs of prompts that begin alike, each few enough to be remembered from round to round."""
    ordered = sorted(tallies, key=lambda tally: tally.plan.prompt.tokens)
    group: list[_Tally] = []
    filled = stem = 0  # the group's tokens, and how many of them begin all its prompts
    for tally, added in zip(ordered, added_tokens([t.plan for t in ordered]), strict=True):
        filled, stem = filled + added, min(stem, tally.plan.tokens - added)
        if group and filled - stem > capacity:
            yield group
            group = []
        if not group:
            filled, stem = tally.plan.tokens, len(tally.plan.prompt.tokens)
        group.append(tally)
    yield group


def _read_round(
    model: Model, session: Session, tallies: list[_Tally], decodings: Sequence[Decoding]
) -> None:
    builder = TreeBuilder()
    grafted = [
        (handle, tally, branch) for tally in tallies for handle, branch in tally.graft(builder)
    ]
    tree, nodes = builder.finish(handle for handle, _, _ in grafted)
    users: dict[int, list[tuple[_Tally, Branch]]] = defaultdict(list)
    for handle, tally, branch in grafted:
        users[nodes[handle]].append((tally, branch))
    del builder, grafted

    def needed(node: int) -> set[int]:
        forks = [branch.fork for _, branch in users[node]]
        sets = [tokens.members for fork in forks for _, tokens in fork.closing]
        return set[int]().union(*(fork.onward for fork in forks), *sets)

    for block, logits in under_settings(model, session, tree, needed, decodings):
        _advance(
            logits, [_Visit(row, *user) for row, node in enumerate(block) for user in users[node]]
        )
        del logits  # before the next block is computed


def _advance(logits: Logits, visits: list[_Visit]) -> None:
    """Carry probability through one block."""
    visits.sort(key=lambda visit: len(visit.branch.tokens))  # parents before children
    sizes = [len(visit.branch.fork.onward) for visit in visits]
    rows = np.repeat([visit.row for visit in visits], sizes)
    tokens = np.array([t for visit in visits for t in visit.branch.fork.onward], dtype=np.int64)
    onward = logits.probabilities(*torch.from_numpy(np.stack([rows, tokens])).to(logits.device))
    leaders = logits.leaders(detours.LEADERS)
    every_row = torch.arange(logits.rows, device=logits.device)[:, None]
    leading = logits.probabilities(every_row, leaders).cpu().numpy()
    steps, best = onward.cpu().numpy(), leaders.tolist()
    closing, tied = _closing(logits, visits), logits.greedy_ties.cpu().numpy()
    for (row, tally, branch), size, end in zip(visits, sizes, accumulate(sizes), strict=True):
        closed = [closing[tokens][row] for _, tokens in branch.fork.closing]
        mass = tally.advance(branch, steps[end - size : end], closed)
        tally.tied |= tied[row] & (mass > 0)
        tally.note_detours(branch, best[row], mass * leading[row])


def _closing(logits: Logits, visits: list[_Visit]) -> dict[TokenSet, dict[int, Floats]]:
    """The probability of each set of closing tokens, at the rows that need it."""
    needing: dict[TokenSet, list[int]] = defaultdict(list)
    for visit in visits:
        for _, tokens in visit.branch.fork.closing:
            needing[tokens].append(visit.row)
    masses = {}
    for tokens, at in needing.items():
        rows, ids = (torch.as_tensor(each, device=logits.device) for each in (at, tokens.ids))
        mass = logits.mass_outside(rows, ids) if tokens.complement else logits.mass(rows, ids)
        masses[tokens] = dict(zip(at, mass.cpu().numpy(), strict=True))
    return masses
