"""Bounds on answers' probabilities, by following the likeliest unfinished replies first.

At every moment a reply has given an answer, can give none, or is *unexplored*. An answer's lower
bound is the first kind of mass. Its upper bound adds the unexplored mass that could still be it.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np
import torch

from lmchoice.answers import detours
from lmchoice.answers.blocks import under_settings
from lmchoice.answers.contract import Model, Rendered, Tokens
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution, Searched
from lmchoice.answers.events import LINE_STOP
from lmchoice.answers.metrics import Floats
from lmchoice.answers.opening import Opening, names_of, span
from lmchoice.answers.plan import check_fits
from lmchoice.answers.question import Question, Search
from lmchoice.answers.sampler import Logits
from lmchoice.answers.spelling import AnyAnswer, Listed, Moves, Opened, Stops
from lmchoice.answers.tree import TreeBuilder

_SPARE_TOKENS = 32  # how far a reply is followed, beyond the bytes of the longest option
_WIDEST = 8192  # the most tokens followed from one node of an open search
_WAITING = 100_000  # nodes kept in the queue beyond those that the budget can still reach
_ROUND = 16, 256  # the fewest and the most nodes that go to the model together


class _Node(NamedTuple):
    """An unfinished reply. The queue takes the least first."""

    priority: float
    serial: int
    before: Tokens
    token: int | None
    text_before: bytes
    mass: Floats  # [settings]


@dataclass(frozen=True)
class SearchPlan:
    """All that can be settled, or refused, without the model's weights."""

    question: Question
    prompt: Rendered
    rule: AnyAnswer | Listed | Opened
    length: int  # the most tokens of a reply that are read

    @classmethod
    def of(cls, model: Model, question: Question, max_tokens: int | None) -> "SearchPlan":
        prompt = model.render(question.prompt)
        check_fits(model.context, len(prompt.tokens) + 1, "with an answer, the prompt")
        rule = _rule(model, question)
        longest = 0 if isinstance(rule, AnyAnswer) else max(map(len, rule.owners))
        length = min(max_tokens or longest + _SPARE_TOKENS, model.context - len(prompt.tokens))
        return cls(question, prompt, rule, length)


def _rule(model: Model, question: Question) -> AnyAnswer | Listed | Opened:
    vocabulary = model.vocabulary
    if question.open:
        return AnyAnswer(Stops(vocabulary, question.stop or LINE_STOP))
    if question.stop is None:
        opening = Opening.of(question)
        return Opened(opening, vocabulary.endings)
    names = names_of(question.options, question.aliases)
    return Listed(names, Stops(vocabulary, question.stop), vocabulary.endings)


def search(
    model: Model, plan: SearchPlan, decodings: Sequence[Decoding], limits: Search
) -> list[Distribution]:
    """Until at most the tolerance is unexplored under every setting, or the nodes are used up."""
    state, session = _State(plan, len(decodings), limits), model.remembering()
    with torch.inference_mode():
        while replies := state.next_round():
            builder = TreeBuilder()
            prompt = builder.add(plan.prompt.tokens)
            handles = [builder.add(reply.tokens, prompt) for reply in replies]
            tree, nodes = builder.finish(handles)
            at = {nodes[handle]: reply for handle, reply in zip(handles, replies, strict=True)}
            for block, logits in under_settings(model, session, tree, lambda _: (), decodings):
                state.expand([at[node] for node in block], logits)
                del logits  # before the next block is computed
    return _results(model, plan, decodings, state)


class _Reply(NamedTuple):
    tokens: Tokens
    text: bytes
    mass: Floats


class _State:
    def __init__(self, plan: SearchPlan, settings: int, limits: Search) -> None:
        self.limits, self.nodes = limits, 0
        self.found: dict[bytes, Floats] = {}
        self.detours, self.tied = detours.Detours(), np.zeros(settings, dtype=bool)
        self._plan, self._serial = plan, count(1)
        self._queue = [_Node(-1.0, 0, (), None, b"", np.ones(settings))]
        self._dropped: dict[bytes, Floats] = {}  # unexplored for good, by the text before it
        self._unexplored = np.ones(settings)
        # For nodes below this to hold the tolerance, there must be ten times too many to read.
        self._floor = limits.tolerance / (10 * limits.max_nodes)

    def next_round(self) -> list[_Reply]:
        if len(self._queue) > 2 * (kept := _WAITING + self.limits.max_nodes - self.nodes):
            self._queue.sort()
            for node in self._queue[kept:]:
                self._drop(node.text_before, node.mass)
            del self._queue[kept:]
            self._floor = -self._queue[-1].priority
        size = min(max(_ROUND[0], self.nodes // 2), _ROUND[1], self.limits.max_nodes - self.nodes)
        replies: list[_Reply] = []
        goal = self.limits.tolerance
        while self._queue and len(replies) < size and self._unexplored.max() > goal:
            reply = self._reply(heapq.heappop(self._queue))
            if len(reply.tokens) > self._plan.length:
                self._drop(reply.text, reply.mass)
            else:
                self._unexplored -= reply.mass
                replies.append(reply)
                goal = self.limits.tolerance / 2  # as some of this round's mass will come back
        self.nodes += len(replies)
        return replies

    def expand(self, replies: list[_Reply], logits: Logits) -> None:
        if isinstance(rule := self._plan.rule, AnyAnswer):
            moves = [rule.stopping(reply.text) for reply in replies]
            widths = [int(min(reply.mass.max() / self._floor + 1, _WIDEST)) for reply in replies]
        else:
            moves = [rule.moves(reply.text) for reply in replies]
            widths = [detours.LEADERS] * len(replies)
        reached = np.array([reply.mass for reply in replies]) > 0
        self.tied |= (logits.greedy_ties.cpu().numpy() & reached).any(0)
        leaders = logits.leaders(max(widths)).cpu().numpy()
        bests = [row[:width] for row, width in zip(leaders, widths, strict=True)]
        groups = [[b, m.onward, *m.finishing.values()] for b, m in zip(bests, moves, strict=True)]
        for reply, each, best, probs in zip(
            replies, moves, bests, _probabilities(logits, groups), strict=True
        ):
            leading, onward, *finishing = (reply.mass * part for part in probs)
            rest = reply.mass.copy()
            for answer, masses in zip(each.finishing, finishing, strict=True):
                self._finish(answer, masses.sum(0))
                rest -= masses.sum(0)
            if isinstance(rule, AnyAnswer):
                self._follow_leaders(rule, reply, each, best, leading, rest)
            else:
                self._enqueue(reply, each.onward, onward)
                self._note_detours(reply, each, best.tolist(), leading)

    def unexplored(self) -> Iterator[tuple[bytes, Floats]]:
        """Unfinished replies, each with its mass."""
        yield from self._dropped.items()
        yield from (self._reply(node)[1:] for node in self._queue)

    def _follow_leaders(
        self,
        rule: AnyAnswer,
        reply: _Reply,
        stopping: Moves,
        best: np.ndarray,
        masses: Floats,
        rest: Floats,
    ) -> None:
        """`rest` is the mass that does not stop here. What no leader takes stays unexplored."""
        kept = masses.max(1) >= self._floor
        for tokens in stopping.finishing.values():
            kept &= ~np.isin(best, tokens)
        mass_of = dict(zip(best[kept].tolist(), masses[kept], strict=True))
        moves = rule.moves(reply.text, mass_of)
        for answer, tokens in moves.finishing.items():
            self._finish(answer, np.sum([mass_of[token] for token in tokens], axis=0))
        onward = np.array([mass_of[token] for token in moves.onward]).reshape(-1, len(reply.mass))
        self._enqueue(reply, moves.onward, onward)
        self._note_detours(reply, moves, list(mass_of), masses[kept])
        self._unexplored += (rest := np.maximum(rest - masses[kept].sum(0), 0))
        self._drop(reply.text, rest)

    def _enqueue(self, reply: _Reply, tokens: list[int], masses: Floats) -> None:
        self._unexplored += masses.sum(0)
        priorities = masses.max(1)
        self._drop(reply.text, masses[priorities < self._floor].sum(0))
        for place in np.flatnonzero(priorities >= self._floor).tolist():
            order = -float(priorities[place]), next(self._serial)
            node = _Node(*order, reply.tokens, tokens[place], reply.text, masses[place].copy())
            heapq.heappush(self._queue, node)

    def _note_detours(self, reply: _Reply, moves: Moves, best: list[int], masses: Floats) -> None:
        written = reply.text.rstrip(b" ")
        complete = not self._plan.question.open and written.endswith(tuple(moves.finishing))
        floor = detours.SMALLEST / (len(self._plan.question.options) if complete else 1)
        for place in np.flatnonzero(masses.max(1) >= floor).tolist():
            if not any(best[place] in each for each in (moves.onward, *moves.finishing.values())):
                self.detours.note(None if complete else reply.tokens, best[place], masses[place])

    def _finish(self, answer: bytes, mass: Floats) -> None:
        if mass.any():
            self.found[answer] = self.found.get(answer, 0) + mass

    def _drop(self, text: bytes, mass: Floats) -> None:
        self._dropped[text] = self._dropped.get(text, 0) + mass

    def _reply(self, node: _Node) -> _Reply:
        if node.token is None:
            return _Reply((), b"", node.mass)
        text = node.text_before + (self._plan.rule.pieces[node.token] or b"")
        return _Reply((*node.before, node.token), text, node.mass)


def _probabilities(logits: Logits, groups: list[list[Sequence[int]]]) -> Iterator[list[Floats]]:
    """For each row, and each of its groups of tokens: probabilities, [tokens, settings]."""
    for start in range(0, len(groups), step := 32):
        rows = groups[start : start + step]
        parts = [np.asarray(group, dtype=np.int64) for row in rows for group in row]
        owners = np.repeat(np.arange(len(rows)) + start, [sum(map(len, row)) for row in rows])
        pairs = torch.from_numpy(np.stack([owners, np.concatenate(parts)])).to(logits.device)
        found = logits.probabilities(*pairs).cpu().numpy()
        pieces = iter(np.split(found, list(accumulate(map(len, parts)))))
        yield from ([next(pieces) for _ in row] for row in rows)


def _results(
    model: Model, plan: SearchPlan, decodings: Sequence[Decoding], state: _State
) -> list[Distribution]:
    question, settings = plan.question, len(decodings)
    if not isinstance(plan.rule, AnyAnswer):
        answers, owners = list(plan.rule.owners), list(plan.rule.owners.values())
    else:
        answers = sorted(state.found, key=lambda answer: (-state.found[answer].sum(), answer))
        texts = tuple(answer.decode(errors="backslashreplace") for answer in answers)
        question = replace(question, options=texts, open=True)
        owners = list(range(len(answers)))
    by_stem: dict[bytes, Floats] = {}
    for text, mass in state.unexplored():
        stem = plan.rule.stem(text)
        by_stem[stem] = by_stem.get(stem, 0) + mass
    joint, slack = totals = np.zeros((2, len(question.options), settings))
    for total, by_answer in zip(
        totals, _lower_and_slack(answers, state.found, by_stem, settings), strict=True
    ):
        np.add.at(total, np.array(owners, dtype=np.int64), by_answer)
    joint /= np.maximum(joint.sum(0), 1)  # float32 sums can carry the total just past 1
    unexplored = np.minimum(sum(by_stem.values(), np.zeros(settings)), 1 - joint.sum(0)).clip(0)
    unlisted = _heaviest_line(by_stem, settings).tolist() if question.open else [None] * settings
    return [
        Distribution(
            question,
            joint[:, column].copy(),
            decoding,
            "bounded",
            model.source,
            plan.prompt,
            tied=bool(state.tied[column]),
            detours=state.detours.largest(model.vocabulary, column),
            ceiling=joint[:, column] + slack[:, column].clip(0, unexplored[column]),
            search=Searched(
                float(unexplored[column]), state.limits.tolerance, state.nodes, unlisted[column]
            ),
        )
        for column, decoding in enumerate(decodings)
    ]


def _lower_and_slack(
    answers: list[bytes], found: dict[bytes, Floats], by_stem: dict[bytes, Floats], settings: int
) -> tuple[Floats, Floats]:
    """Each [answers, settings]. In sorted order, the answers that share a stem are one run."""
    order = sorted(range(len(answers)), key=answers.__getitem__)
    ordered = [answers[place] for place in order]
    lower, steps = np.zeros((len(answers), settings)), np.zeros((len(answers) + 1, settings))
    for answer, mass in found.items():
        lower[order[span(ordered, answer)[0]]] = mass
    for stem, mass in by_stem.items():
        low, high = span(ordered, stem)
        if low < high:
            steps[low] += mass
            steps[high] -= mass
    slack = np.empty_like(lower)
    slack[order] = steps[:-1].cumsum(0)
    return lower, slack


def _heaviest_line(by_stem: dict[bytes, Floats], settings: int) -> Floats:
    """The most that one answer could gain: the mass of a stem and of all that it begins with."""
    line, most = [(b"", np.zeros(settings))], np.zeros(settings)
    for stem in sorted(by_stem):
        while not stem.startswith(line[-1][0]):
            line.pop()
        line.append((stem, line[-1][1] + by_stem[stem]))
        np.maximum(most, line[-1][1], out=most)
    return most.clip(max=1)
