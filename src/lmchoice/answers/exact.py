"""Exact answer distributions: the product of token probabilities along each spelling."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from lmchoice.answers import detours
from lmchoice.answers.contract import Model
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats
from lmchoice.answers.plan import Plan
from lmchoice.answers.sampler import Logits
from lmchoice.answers.tree import ROOT, TreeBuilder
from lmchoice.errors import ModelError

_ROUNDING = 1e-5  # how far float32 sums can carry the total past 1


def score(
    model: Model, plans: Sequence[Plan], decodings: Sequence[Decoding]
) -> list[list[Distribution]]:
    """A distribution for each plan and setting. Prompts share the work on their common prefix."""
    tallies = [_Tally(plan, len(decodings)) for plan in plans]
    builder = TreeBuilder()
    handles = [tally.graft(builder) for tally in tallies]
    tree, nodes = builder.finish(handle for each in handles for handle in each)
    users: dict[int, list[tuple[_Tally, int]]] = defaultdict(list)
    for tally, each in zip(tallies, handles, strict=True):
        for state, handle in enumerate(each):
            users[nodes[handle]].append((tally, state))

    with torch.inference_mode():
        for block, values in model.logits(tree, frozenset().union(*(t.stops for t in tallies))):
            logits = under_settings(model, values, decodings)
            visits = [(row, *user) for row, node in enumerate(block) for user in users[node]]
            _advance(logits, visits)
            del logits, values  # before the next block is computed
    return [tally.distributions(model, decodings) for tally in tallies]


def under_settings(model: Model, values: torch.Tensor, decodings: Sequence[Decoding]) -> Logits:
    try:
        return Logits(values, decodings)
    except FloatingPointError:
        source = model.source
        remedy = "use float32 or bfloat16" if source.precision == "float16" else "check its weights"
        raise ModelError(
            f"{source.model} gave NaN or infinite logits in {source.precision}: {remedy}"
        ) from None


class _Tally:
    """One plan's probabilities, filled in as logits arrive.

    A *state* is a reply so far. State 0 is the empty reply; the others are prefixes of spellings.
    Probabilities have one column per setting.
    """

    def __init__(self, plan: Plan, settings: int) -> None:
        self.plan = plan
        builder = TreeBuilder()
        empty = builder.add([ROOT])
        ends = {builder.add(tokens, empty): index for tokens, index in plan.answers.items()}
        self.states, numbers = builder.finish(())
        self.option_at = {numbers[handle]: index for handle, index in ends.items()}
        self.stops = frozenset(plan.stop_tokens)
        self.reach = np.ones((len(self.states), settings))
        self.joint = np.zeros((len(plan.question.options), settings))
        self.tied = np.zeros(settings, dtype=bool)
        self.detours = detours.Detours()

    def graft(self, builder: TreeBuilder) -> list[int]:
        """Add the prompt and all spellings; return each state's handle."""
        handles = [builder.add(self.plan.prompt.tokens)]
        for token, parent in zip(self.states.tokens[1:], self.states.parents[1:], strict=True):
            handles.append(builder.add([token], handles[parent]))
        return handles

    def note_detours(self, state: int, tokens: list[int], masses: Floats, taken: set[int]) -> None:
        complete = state in self.option_at
        floor = detours.SMALLEST / (len(self.option_at) if complete else 1)
        for place in np.flatnonzero(masses.max(-1) >= floor):
            token = tokens[place]
            if token not in taken and not (complete and token in self.stops):
                before = None if complete else self.states.sequence(state)[1:]
                self.detours.note(before, token, masses[place])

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


def _advance(logits: Logits, visits: list[tuple[int, _Tally, int]]) -> None:
    """Carry probability through one block. A visit is a row of logits, a tally and its state."""
    visits.sort(key=lambda visit: visit[2])  # parents before children
    children = [tally.states.children(state) for _, tally, state in visits]
    edges = [
        (row, tally.states.tokens[child])
        for (row, tally, _), below in zip(visits, children, strict=True)
        for child in below
    ]
    stopping: dict[frozenset[int], list[int]] = defaultdict(list)
    for row, tally, state in visits:
        if state in tally.option_at:
            stopping[tally.stops].append(row)

    leaders = logits.leaders(detours.LEADERS)
    step, lead, stop, tied = _probabilities(logits, edges, leaders, stopping)
    leading_tokens = leaders.tolist()
    start = 0
    for (row, tally, state), below in zip(visits, children, strict=True):
        reach = tally.reach[state]
        tally.reach[below] = reach * step[start : start + len(below)]
        start += len(below)
        if state in tally.option_at:
            tally.joint[tally.option_at[state]] += reach * stop[tally.stops][row]
        tally.tied |= tied[row] & (reach > 0)
        taken = {tally.states.tokens[child] for child in below}
        tally.note_detours(state, leading_tokens[row], reach * lead[row], taken)


def _probabilities(
    logits: Logits,
    edges: list[tuple[int, int]],
    leaders: torch.Tensor,
    stopping: dict[frozenset[int], list[int]],
) -> tuple[Floats, Floats, dict[frozenset[int], dict[int, Floats]], np.ndarray]:
    """Each edge's probability, each leader's, each stop set's by row, and greedy ties by row.

    The last axis of every array is the setting.
    """
    device = logits.device
    edge_rows, edge_tokens = torch.tensor(edges, dtype=torch.long, device=device).view(-1, 2).T
    leader_rows = torch.arange(logits.rows, device=device).repeat_interleave(leaders.shape[1])
    rows, tokens = torch.cat([edge_rows, leader_rows]), torch.cat([edge_tokens, leaders.flatten()])
    step, lead = np.split(logits.probabilities(rows, tokens).cpu().numpy(), [len(edges)])

    stop = {}
    for stops, at in stopping.items():
        rows, tokens = torch.tensor(at, device=device), torch.tensor(sorted(stops), device=device)
        stop[stops] = dict(zip(at, logits.mass(rows, tokens).cpu().numpy(), strict=True))
    return step, lead.reshape(*leaders.shape, -1), stop, logits.greedy_ties.cpu().numpy()
