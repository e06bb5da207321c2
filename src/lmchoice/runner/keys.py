"""The keys of records: hashes of all that determines a result, and of nothing else.

Every field is named, here or in the table of decoding parameters, so that a change to a class
changes no key. A new field may join a key only where it is set. tests/stored/test_keys.py pins the
released values.
"""

from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.free.effort import Task
from lmchoice.answers.plan import Plan
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.replies import Request
from lmchoice.runner.cells import GENERATIONS_A_RECORD, AskCell, CheckCell
from lmchoice.store.records import key_of

# Raise one of these when a change gives other numbers, so that old records are not taken for new.
_EXACT_METHOD = 1
_FREE_METHOD = 1
_NATURAL_EVENT = 1
_SAMPLING_METHOD = 1
_SEARCH_METHOD = 1


def exact_keys(source: Source, planned: Plan, decodings: tuple[Decoding, ...]) -> tuple[str, ...]:
    question = planned.question
    event: list[object]
    if question.stop is None:
        event = [
            "natural",
            _NATURAL_EVENT,
            question.options,
            question.aliases,
            question.rules_out_list,
        ]
    else:
        event = [list(planned.answers.items()), planned.stop_tokens]
    asked = key_of("question", [_weights(source), planned.prompt.tokens, *event])
    return tuple(key_of("exact", [_EXACT_METHOD, asked, _setting(d)]) for d in decodings)


def search_keys(source: Source, prompt: Rendered, cell: AskCell) -> tuple[str, ...]:
    """Settings share one search, so each one's bounds depend on the others."""
    assert cell.search is not None
    question, limits = cell.question, cell.search
    event = question.stop, question.options, question.aliases, question.rules_out_list
    extent = limits.tolerance, limits.max_nodes, cell.sampling.max_tokens
    settings = list(map(_setting, cell.decodings))
    asked = key_of("question", [_weights(source), prompt.tokens, event, extent, settings])
    return tuple(key_of("search", [_SEARCH_METHOD, asked, setting]) for setting in settings)


def free_key(source: Source, prompt: Rendered, task: Task) -> str:
    """When the sampling stops depends on how replies are read, so the whole question is in it."""
    question, sampling, request = task.question, task.sampling, task.request
    event = question.options, question.aliases, question.meanings, question.stop, question.extract
    reading = question.reply == "direct", question.forces_position, question.rules_out_list
    forced = _forced(question.prompt), task.budgets
    extent = request.default_cap or request.max_tokens, sampling.margin, sampling.max_replies
    asked = [_weights(source), prompt.tokens, _setting(task.decoding), request.own_seed]
    methods = _FREE_METHOD, _NATURAL_EVENT
    return key_of("free", [methods, asked, event, reading, forced, extent, task.orders])


def reply_key(source: Source, rendered: Rendered, request: Request) -> str:
    """The same for all of a request's replicates."""
    asked = rendered.tokens or _prompt(request.prompt)
    local = None if source.endpoint else _SAMPLING_METHOD
    # A default cap goes by its name: it grows with the options, which do not change a reply.
    cap = request.default_cap or request.max_tokens
    think = [{"think_budget": request.think_budget}] if request.prompt.think else []
    forced = [{"forced": texts}] if local and any(texts := _forced(request.prompt)) else []
    asked_how = [_setting(request.decoding), cap, request.seed, *think, *forced]
    return key_of("reply", [local, _weights(source), asked, *asked_how])


def format_1_caps(question: Question) -> list[int]:
    """Format 1 keyed replies by a default cap that depended on the longest option.

    These are the caps that it gave this question, and then the same without its longer options.
    """
    room = 12 if question.prompt.forces_position else 64
    lengths = {len(option.encode()) for option in question.options}
    meanings = {min(len(text.encode()), 500) for text in question.meanings} or {0}
    return sorted({room + a + b for a in lengths for b in meanings}, reverse=True)


def check_keys(source: Source, planned: Plan, cell: CheckCell) -> tuple[str, ...]:
    request = [
        _weights(source),
        planned.prompt.tokens,
        _setting(cell.decoding),
        planned.reply_length,
    ]
    return tuple(
        key_of("generations", [_SAMPLING_METHOD, request, cell.seed, first])
        for first in range(0, cell.count, GENERATIONS_A_RECORD)
    )


def decision_key(source: Source, posed: Rendered, question: Question) -> str:
    """The text holds all that is sent. The record follows the order of the options."""
    return key_of("decision", [_weights(source), posed.text, question.options])


def embedding_key(source: Source, text: str) -> str:
    return key_of("embedding", [_weights(source), text])


def _weights(source: Source) -> dict[str, object]:
    """A local model's name is left out: the same weights elsewhere give the same result."""
    return {
        "model": source.endpoint and source.model,
        "backend": source.backend,
        "revision": source.revision,
        "precision": source.precision,
        "device": source.device,
        "endpoint": source.endpoint,
    }


def _prompt(prompt: Prompt) -> dict[str, object]:
    return {
        "text": prompt.text,
        "raw": prompt.raw,
        "system": prompt.system,
        "prefill": prompt.prefill,
        "template_args": dict(prompt.template_args),
        **({"history": [list(turn) for turn in prompt.history]} if prompt.history else {}),
    }


def _forced(prompt: Prompt) -> tuple[str, str]:
    """The texts that are written into a local model's reply, and so are not in its prompt."""
    return prompt.prefill if prompt.think else "", prompt.cue


def _setting(decoding: Decoding) -> object:
    if decoding.greedy:
        return "greedy" if len(decoding.in_effect) == 1 else decoding.in_effect
    return [decoding.to_dict(), decoding.stack if decoding.filters else None]
