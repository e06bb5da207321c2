"""One model's cells as batches of work, leaving out what the folder already holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, cast

from lmchoice.answers.contract import Backend, Embeds, Model, Rendered
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.free.effort import Task
from lmchoice.answers.plan import Plan, added_tokens, check_fits, plan
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Cost, Request
from lmchoice.answers.route import check_search, route
from lmchoice.errors import InputError
from lmchoice.runner import cells
from lmchoice.runner.cells import AskCell, Cell, CheckCell, EmbedCell, Outcome, TextCell
from lmchoice.runner.free import free_records
from lmchoice.runner.keys import (
    check_keys,
    embedding_key,
    exact_keys,
    format_1_caps,
    free_key,
    reply_key,
    search_keys,
)
from lmchoice.runner.reading import exact_record
from lmchoice.runner.searches import search_records
from lmchoice.store.folder import RunFolder

_BATCH_TOKENS = 3_000  # seconds of work on a CPU, which is the most that a crash loses
_GPU_BATCH_TOKENS = 30_000
_REREAD = 32  # a batch holds at least so many times the tokens that the next must read again
_LOCAL_REPLIES = 1_000  # in a batch, so that a cluster's workers can share them
_FREE_TOKENS = 64_000  # in a batch: enough replies that the wait for the longest is a small part
_EMBEDDED_AT_ONCE = 32
_USUAL_REPLY = 100  # tokens, to weigh the work; most replies end long before their cap
_GENERATING = 2  # a generated token costs a CPU about as much as two read in a tree

Part = tuple[float, dict[str, Any]]  # a share of a batch, and records to store together


@dataclass(frozen=True)
class Batch:
    tokens: int  # roughly how many the model must read
    cost: Cost  # its requests count only if it is served
    compute: Callable[[Backend], Iterator[Part]]


class Preparation:
    """Making one reads no weights and spends nothing."""

    def __init__(self, backend: Backend, asked: Sequence[Cell], folder: RunFolder) -> None:
        self._backend, self._records = backend, folder.records
        self._is_served = backend.capabilities.served
        self._begun_in = folder.manifest.begun_in
        self._exact: dict[tuple[Decoding, ...], dict[tuple[str, ...], Plan]] = {}
        self._requests: dict[str, Request] = {}
        self._free: dict[str, Task] = {}
        self._is_whole = any(isinstance(cell, AskCell) and cell.whole for cell in asked)
        self._checks: dict[str, tuple[Plan, Decoding]] = {}
        self._texts: dict[str, str] = {}
        self._searches: dict[tuple[str, ...], AskCell] = {}
        self.outcomes = list(map(self._outcome, asked))
        self.batches = [
            *self._exact_batches(),
            *self._search_batches(),
            *self._free_batches(),
            *self._reply_batches(),
            *self._check_batches(),
            *self._embedding_batches(),
        ]

    def _outcome(self, cell: Cell) -> Outcome | None:
        source = self._backend.source
        if isinstance(cell, TextCell):
            prompt = self._backend.preview(cell.request)
            outcome = Outcome(source, prompt, (reply_key(source, prompt, cell.request),), replies=1)
            self._requests[outcome.records[0]] = cell.request
            return outcome
        if isinstance(cell, EmbedCell):
            self._texts[key := embedding_key(source, cell.text)] = cell.text
            return Outcome(source, Rendered(cell.text, (), raw=True), (key,))
        if isinstance(cell, CheckCell):
            return self._check(cell)
        try:
            return self._search(cell) if cell.search else self._ask(cell)
        except InputError as error:
            raise InputError(f"{cell.origin}: {error}" if cell.origin else str(error)) from None

    def _search(self, cell: AskCell) -> Outcome:
        check_search(self._backend, cell.question, len(cell.decodings), cell.sampling)
        model = cast(Model, self._backend)
        prompt = model.render(cell.question.prompt)
        check_fits(model.context, len(prompt.tokens) + 1, "with an answer, the prompt")
        self._searches[keys := search_keys(model.source, prompt, cell)] = cell
        return Outcome(model.source, _kept(cell, [prompt]), keys)

    def _ask(self, cell: AskCell) -> Outcome:
        way = route(self._backend, cell.question, cell.decodings, cell.sampling, cell.count)
        source, keys, replies, prompts = self._backend.source, {}, 0, []
        if way.plan is not None:
            exact = exact_keys(source, way.plan, way.exact)
            self._exact.setdefault(way.exact, {})[exact] = way.plan
            keys, prompts = dict(zip(way.exact, exact, strict=True)), [way.plan.prompt]
        for decoding, prompt in way.estimated.items():
            known, orders = cell.openings.get(decoding), cell.showing.orders
            task = Task(cell.question, decoding, cell.sampling, orders, known)
            keys[decoding] = free_key(source, prompt, task)
            self._free[keys[decoding]] = task
            prompts.append(prompt)
        for decoding, (prompt, wanted) in way.sampled.items():
            requests = self._as_begun(cell.question, prompt, wanted)
            keys[decoding], replies = reply_key(source, prompt, requests[0]), len(requests)
            self._requests.update(
                zip(cells.record_keys(keys[decoding], replies), requests, strict=True)
            )
            prompts.append(prompt)
        ordered = tuple(keys[decoding] for decoding in cell.decodings)
        auto = cell.showing if way.plan and _is_auto(cell, way.plan) else None
        return Outcome(source, _kept(cell, prompts), ordered, replies, auto=auto)

    def _as_begun(
        self, question: Question, prompt: Rendered, requests: list[Request]
    ) -> list[Request]:
        """With format 1's default cap, if this folder holds replies that were bought under it."""
        if self._begun_in == 1 and requests[0].default_cap:
            for cap in format_1_caps(question):
                begun = replace(requests[0], max_tokens=cap, default_cap=None)
                if self._records.has_any(reply_key(self._backend.source, prompt, begun)):
                    return [replace(begun, replicate=request.replicate) for request in requests]
        return requests

    def _check(self, cell: CheckCell) -> Outcome | None:
        if not self._backend.exact_for(cell.decoding):
            return None
        planned = plan(cast(Model, self._backend), cell.question)
        keys = check_keys(self._backend.source, planned, cell)
        self._checks |= dict.fromkeys(keys, (planned, cell.decoding))
        return Outcome(self._backend.source, planned.prompt, keys, plan=planned)

    def _exact_batches(self) -> Iterator[Batch]:
        """Rounding depends on what shares a pass, so batches are cut whatever is already done.

        A resumed run then gives the very digits of an unbroken one.
        """
        least = _GPU_BATCH_TOKENS if self._backend.source.device == "cuda" else _BATCH_TOKENS
        for decodings, plans in self._exact.items():
            # A server's cells are stored one by one.
            for group in _grouped(plans, None if self._is_served else least):
                missing = {
                    k: p for k, p in group.items() if not all(key in self._records for key in k)
                }
                if missing:
                    cost = sum((each.cost for each in missing.values()), Cost())
                    tokens = sum(added_tokens(list(missing.values())))
                    yield Batch(tokens, cost, partial(_score, missing, decodings, self._is_whole))

    def _search_batches(self) -> Iterator[Batch]:
        for keys, cell in self._searches.items():
            if cell.search and keys[0] not in self._records:
                yield Batch(cell.search.max_nodes, Cost(), partial(search_records, cell, keys))

    def _free_batches(self) -> Iterator[Batch]:
        groups, filled = list[dict[str, Task]](), _FREE_TOKENS
        for key, task in self._free.items():
            if filled + (size := _written(task)) > _FREE_TOKENS:
                groups.append({})
                filled = 0
            groups[-1][key], filled = task, filled + size
        for group in groups:
            if missing := {key: task for key, task in group.items() if key not in self._records}:
                cost = sum((task.cost for task in missing.values()), Cost())
                tokens = _GENERATING * sum(map(_written, missing.values()))
                yield Batch(tokens, cost, partial(free_records, missing))

    def _reply_batches(self) -> Iterator[Batch]:
        missing = [pair for pair in self._requests.items() if pair[0] not in self._records]
        size = len(missing) + 1 if self._is_served else _LOCAL_REPLIES
        for start in range(0, len(missing), size):
            requests = dict(missing[start : start + size])
            cost = Cost.of(list(requests.values()))
            written = sum(min(each.max_tokens, _USUAL_REPLY) for each in requests.values())
            tokens = cost.input_tokens + _GENERATING * written
            yield Batch(tokens, cost, partial(_collect, requests))

    def _check_batches(self) -> Iterator[Batch]:
        for key, (planned, decoding) in self._checks.items():
            if key not in self._records:
                count = cells.GENERATIONS_A_RECORD
                cost = Cost(count, count * len(planned.prompt.tokens), count * planned.reply_length)
                tokens = _GENERATING * cost.max_output_tokens
                yield Batch(tokens, cost, partial(_generate, key, planned, decoding))

    def _embedding_batches(self) -> Iterator[Batch]:
        if missing := [pair for pair in self._texts.items() if pair[0] not in self._records]:
            groups = [
                dict(missing[i : i + _EMBEDDED_AT_ONCE])
                for i in range(0, len(missing), _EMBEDDED_AT_ONCE)
            ]
            tokens = sum(len(text.encode()) // 4 + 1 for _, text in missing)
            yield Batch(tokens, Cost(len(groups), tokens), partial(_embed, groups))


def _is_auto(cell: AskCell, planned: Plan) -> bool:
    """By default it is, for one setting of a chat with no stop rule or prefill."""
    is_chat = cell.question.is_default and not planned.prompt.raw
    return (cell.question.reply or (is_chat and not cell.in_sweep and "auto")) == "auto"


def _kept(cell: AskCell, prompts: list[Rendered]) -> Rendered:
    """The first, with the notes of all."""
    notes, first = tuple(dict.fromkeys(n for each in prompts for n in each.notes)), prompts[0]
    text, tokens = first.text if cell.keeps_prompt else "", first.tokens if cell.whole else ()
    return Rendered(text, tokens, first.raw, notes)


def _written(task: Task) -> int:
    """Roughly, in its first round."""
    return task.first_round * (max(task.budgets) // 2 + len(task.budgets) * _USUAL_REPLY)


def _grouped(
    plans: dict[tuple[str, ...], Plan], least: int | None
) -> list[dict[tuple[str, ...], Plan]]:
    """In the order of their prompts, so that those that begin alike share a tree."""
    ordered = sorted(plans, key=lambda keys: plans[keys].prompt.tokens)
    groups: list[dict[tuple[str, ...], Plan]] = []
    filled = 0
    for keys, size in zip(ordered, added_tokens([plans[keys] for keys in ordered]), strict=True):
        shared = plans[keys].tokens - size
        if not groups or least is None or filled + size > max(least, _REREAD * shared):
            groups.append({})
            filled = 0
        groups[-1][keys] = plans[keys]
        filled += size
    return groups


def _embed(groups: list[dict[str, str]], backend: Backend) -> Iterator[Part]:
    for arrived in cast(Embeds, backend).embeddings([list(group.values()) for group in groups]):
        for place, vectors in arrived:
            yield 1 / len(groups), dict(zip(groups[place], vectors, strict=True))


def _score(
    plans: dict[tuple[str, ...], Plan],
    decodings: tuple[Decoding, ...],
    whole: bool,
    backend: Backend,
) -> Iterator[Part]:
    from lmchoice.answers.exact import score  # loads torch

    results = score(cast(Model, backend), list(plans.values()), decodings)
    records = {
        key: exact_record(d, whole)
        for keys, distributions in zip(plans, results, strict=True)
        for key, d in zip(keys, distributions, strict=True)
    }
    yield 1.0, records


def _collect(requests: dict[str, Request], backend: Backend) -> Iterator[Part]:
    keys = list(requests)
    for arrived in backend.replies(list(requests.values())):
        yield len(arrived) / len(keys), {keys[place]: asdict(reply) for place, reply in arrived}


def _generate(key: str, planned: Plan, decoding: Decoding, backend: Backend) -> Iterator[Part]:
    model, count = cast(Model, backend), cells.GENERATIONS_A_RECORD
    seed = int(key[-15:], 16)  # so that no two records share their random numbers
    replies = model.generate(
        planned.prompt.tokens, decoding, planned.reply_length, count=count, seed=seed
    )
    yield 1.0, {key: [{"tokens": each, "text": model.vocabulary.decode(each)} for each in replies]}
