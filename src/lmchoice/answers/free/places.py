"""The answer's place in a reply, and the exact share of each option there.

A *lead-in* is a beginning of a reply after which the reader would take an option for the answer.
Whether a text is one depends on that text alone, and never on what the reply went on to say.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import nlargest

import torch

from lmchoice.answers.blocks import under_settings
from lmchoice.answers.contract import Model, Session, Tokens, Vocabulary
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.free.writing import Draft
from lmchoice.answers.opening import Opening, names_of
from lmchoice.answers.question import Aliases, Question
from lmchoice.answers.reader import Reader
from lmchoice.answers.tree import TreeBuilder

# After a lead-in, so many unfinished options are read at each depth, if they have such a share.
# A reply that takes any other way is simply counted, so these bear on speed and variance only.
_MOST_BRANCHES, _LEAST_SHARE = 16, 1e-3
_PAIRS = {"[": "]", "(": ")", "{": "}", "“": "”", '"': '"', "**": "**", "`": "`", "$": "$"}
_MARKS = re.compile(r'</?\w+>|\*\*|[\[\](){}“”"`$]')


class Spellings:
    """The options' forms as a tree of tokens, with and without a space in front."""

    def __init__(self, vocabulary: Vocabulary, options: Sequence[str], aliases: Aliases) -> None:
        names, forms = names_of(options, aliases), Opening(options, aliases).forms
        # In prose, a lone "a" is not the option "A".
        forms = {form: i for form, i in forms.items() if len(form) > 1 or form in names}
        self.options: dict[Tokens, int] = {}
        self.onward: dict[Tokens, set[int]] = {(): set()}
        self.spaced: set[int] = set()  # the first tokens that can follow a word
        spelled = vocabulary.spell_some([lead + form for form in forms for lead in ("", " ")])
        firsts = {tokens[0] for tokens in spelled.values()}
        # Where the space is a token of its own, it belongs to the lead-in.
        blank = {token for token in firsts if vocabulary.decode([token]).isspace()}
        for text, tokens in spelled.items():
            if tokens[0] not in blank and vocabulary.end_tokens.isdisjoint(tokens):
                self.options[tokens] = forms[text] if text in forms else forms[text[1:]]
                self.spaced.update(tokens[: text.startswith(" ")])
                for length, token in enumerate(tokens):
                    self.onward.setdefault(tokens[:length], set()).add(token)

    def followed(self, tokens: Tokens, start: int) -> Tokens:
        """As much of `tokens`, from `start` on, as stays in the tree."""
        end = start
        while end < len(tokens) and tokens[end] in self.onward.get(tokens[start:end], ()):
            end += 1
        return tokens[start:end]


@dataclass(eq=False)
class LeadIn:
    """`masses` has the probability of each spelling that was scored, and of no longer one."""

    tokens: Tokens  # with the prompt
    decoding: Decoding
    spellings: Spellings
    firsts: set[int]  # the tokens with which an option can begin here
    room: int  # for more tokens
    masses: dict[Tokens, float] = field(default_factory=dict)
    frontier: dict[Tokens, float] = field(default_factory=lambda: {(): 1.0})
    _floor: float = 0.0

    def onward(self, branch: Tokens) -> list[int]:
        return sorted(self.spellings.onward[branch] if branch else self.firsts)

    def advance(self, steps: dict[Tokens, list[float]]) -> None:
        """`steps` has the probability of each onward token, for each branch of the frontier."""
        reached = {}
        for branch, mass in self.frontier.items():
            if branch in self.spellings.options:
                self.masses[branch] = mass * max(0.0, 1 - sum(steps[branch]))
            for token, step in zip(self.onward(branch), steps[branch], strict=True):
                reached[*branch, token] = mass * step
        self._floor = self._floor or _LEAST_SHARE * sum(reached.values())
        going = []
        for branch, mass in reached.items():
            if branch not in self.spellings.onward:
                self.masses[branch] = mass
            elif mass > self._floor and len(branch) < self.room:
                going.append(branch)
        self.frontier = {
            b: reached[b] for b in nlargest(_MOST_BRANCHES, going, reached.__getitem__)
        }

    def shares(self) -> dict[int, float]:
        """Of each option, given that one of those scored comes next."""
        total, shares = sum(self.masses.values()), dict[int, float]()
        for spelling, mass in self.masses.items():
            option = self.spellings.options[spelling]
            shares[option] = shares.get(option, 0.0) + mass / total
        return shares


class Places:
    """Finds lead-ins in the replies to one question. Those that are alike are one object."""

    def __init__(self, question: Question, spellings: Spellings) -> None:
        self._spellings, self.reader = spellings, Reader(question)
        self._probes = list(enumerate(question.options))[-2:]
        self._found: dict[tuple[Tokens, int], LeadIn | None] = {}

    def within(self, draft: Draft, first: int) -> Iterator[tuple[LeadIn, Tokens]]:
        """Each lead-in of `first` tokens or more that an option follows, with that spelling."""
        spellings, tokens = self._spellings, draft.tokens
        for place in range(first, len(tokens)):
            if (spelling := spellings.followed(tokens, place)) in spellings.options:
                if (key := (tokens[:place], draft.limit)) not in self._found:
                    self._found[key] = self._lead_in(draft, place)
                if (lead_in := self._found[key]) and spelling[0] in lead_in.firsts:
                    yield lead_in, spelling

    def _lead_in(self, draft: Draft, place: int) -> LeadIn | None:
        script, text = draft.script, draft.text(draft.start or 0, place)
        before = text or script.prompt.prefill
        after_word = before[-1:].isascii() and before[-1:].isalnum()
        closers = _closers(text)
        for option, name in self._probes:
            reading = self.reader.read(f"{text}{' ' * after_word}{name}{closers}")
            if reading.answer != option or reading.span is None or reading.span[0] < len(text):
                return None
        firsts = self._spellings.spaced if after_word else self._spellings.onward[()]
        tokens = script.rendered.tokens + draft.tokens[:place]
        return LeadIn(tokens, script.decoding, self._spellings, firsts, draft.limit - place)


def _closers(text: str) -> str:
    """What closes the brackets, quotes and tags that are open at the end of `text`."""
    awaited: list[str] = []
    for mark in _MARKS.findall(text):
        if mark in awaited:
            del awaited[len(awaited) - 1 - awaited[::-1].index(mark) :]
        elif mark in _PAIRS or (mark[0] == "<" and mark[1] != "/"):
            awaited.append(_PAIRS.get(mark) or f"</{mark[1:]}")
    return "".join(reversed(awaited))


def score(model: Model, session: Session, lead_ins: Sequence[LeadIn]) -> None:
    """Fill in their `masses`, a depth at a time."""
    with torch.inference_mode():
        for decoding in dict.fromkeys(each.decoding for each in lead_ins):
            while going := [e for e in lead_ins if e.frontier and e.decoding == decoding]:
                _read_frontiers(model, session, going, decoding)


def _read_frontiers(
    model: Model, session: Session, lead_ins: list[LeadIn], decoding: Decoding
) -> None:
    builder = TreeBuilder()
    roots = [builder.add(each.tokens) for each in lead_ins]
    asked = [
        (builder.add(branch, root), each, branch)
        for each, root in zip(lead_ins, roots, strict=True)
        for branch in each.frontier
    ]
    tree, nodes = builder.finish(handle for handle, _, _ in asked)
    users: dict[int, list[tuple[LeadIn, Tokens]]] = {}
    for handle, each, branch in asked:
        users.setdefault(nodes[handle], []).append((each, branch))
    steps: dict[LeadIn, dict[Tokens, list[float]]] = {each: {} for each in lead_ins}

    def needed(node: int) -> list[int]:
        return [token for each, branch in users[node] for token in each.onward(branch)]

    for block, logits in under_settings(model, session, tree, needed, [decoding]):
        pairs = [(row, token) for row, node in enumerate(block) for token in needed(node)]
        rows, tokens = torch.tensor(pairs, device=logits.device).T
        found = iter(logits.probabilities(rows, tokens)[:, 0].tolist())
        for each, branch in (user for node in block for user in users[node]):
            steps[each][branch] = [next(found) for _ in each.onward(branch)]
    for each in lead_ins:
        each.advance(steps[each])
