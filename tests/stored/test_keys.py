"""Keys and seeds as format 1 released them. If one changes, paid replies are bought again."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Request
from lmchoice.runner.keys import check_keys, embedding_key, exact_keys, reply_key


@dataclass(frozen=True)
class GrownPrompt(Prompt):
    later: int = 0


@dataclass(frozen=True)
class GrownDecoding(Decoding):
    later: int = 0


@dataclass(frozen=True)
class GrownSource(Source):
    later: int = 0


def keys(prompt, decoding, source):
    local = source("a/b", "transformers", "abc123", "float32", "cpu")
    served = source("openai:m", "openai", "", "unknown", "server", "http://127.0.0.1:9/v1")
    plain = Request(prompt("Heads or tails?"), decoding(), 69)
    full = prompt("It's “猫”\n", False, "Be brief.", "So:", {"b": True, "a": [1, "x"]})
    dressed = Request(full, decoding(0.7, 0.9, 40, 0.05, "vllm"), 17, seed=3, replicate=5)
    greedy = Request(prompt("1, 2,", raw=True), decoding(0), 13)
    tokens, text = Rendered("x", (1, 2, 3), False), Rendered("x", (), False)
    planned = SimpleNamespace(
        question=SimpleNamespace(stop=("end",)),
        prompt=tokens,
        answers={(4,): 0, (5, 6): 1},
        stop_tokens=(0, 7),
        reply_length=3,
    )
    check = SimpleNamespace(decoding=decoding(), count=200, seed=1)
    return [
        *(each.own_seed for each in (plain, dressed, greedy)),
        *(reply_key(served, text, each) for each in (plain, dressed, greedy)),
        reply_key(local, tokens, dressed),
        *exact_keys(local, planned, (plain.decoding, dressed.decoding, greedy.decoding)),
        *check_keys(local, planned, check),
        embedding_key(served, "A claim."),
    ]


RELEASED = [
    1483881829,
    2060836275,
    361929763,
    "reply-9311fb3546e53b80528897c3928f2b4a",
    "reply-3d5e4662edcd3f7863646636d1a662ac",
    "reply-1d2277564f2dba03fee7a650e2c6fec3",
    "reply-08e7d323d28060e2be7a7099ad295291",
    "exact-57f266508b901d3dc499fd6f0da2a320",
    "exact-84a0ed95388fd946ca72528a5ce1b5be",
    "exact-d0d9ba9180ee3b605aeab9a74d956187",
    "generations-37b296a9561701969059a4a021f5d915",
    "generations-d6371e972b72abec7d963f47e76e8e44",
    "embedding-2141eb7a196a5d47b743d9e0843faad5",
]


@pytest.mark.parametrize(
    "classes", [(Prompt, Decoding, Source), (GrownPrompt, GrownDecoding, GrownSource)]
)
def test_they_are_as_released_whatever_fields_are_added(classes):
    assert keys(*classes) == RELEASED


@pytest.mark.parametrize(("endpoint", "tokens"), [(None, (1, 2)), ("http://127.0.0.1:9", ())])
def test_thinking_and_its_budget_join_them_only_if_asked_for(endpoint, tokens):
    def identity(request):
        source = Source("m", "any", "", "unknown", "cpu", endpoint)
        return reply_key(source, Rendered("x", tokens, False), request), request.own_seed

    plain = Request(Prompt("Pick"), Decoding(), 20)
    thinking = replace(plain, prompt=Prompt("Pick", think=True), think_budget=100)
    found = map(identity, (plain, thinking, replace(thinking, think_budget=200)))
    assert [len(set(each)) for each in zip(*found, strict=True)] == [3, 3]
    assert identity(replace(plain, think_budget=100)) == identity(plain)
