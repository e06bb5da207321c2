"""The tree sampler, against transformers' own `generate` with the same random numbers."""

import pytest
import tiny
import torch

import lmchoice
from lmchoice import Decoding
from lmchoice.answers.contract import Generation
from lmchoice.backends.huggingface import hardware, tree_sampler
from lmchoice.backends.huggingface.drawing import draw_tokens
from lmchoice.backends.huggingface.passes import Budget
from lmchoice.backends.huggingface.tree_cache import TreeCache

SETTINGS = Decoding(0.4), Decoding(2, top_p=0.9), Decoding(0), Decoding(repetition_penalty=3)
PROMPTS = (0, 9, 8, 7, 20, 21), (0, 9, 8, 7), (0, 9, 8, 30, 31, 32, 33), (0,)
JOBS = [
    Generation(PROMPTS[n % 4], SETTINGS[n // 4 % 4], length=3 + n % 17, seed=n) for n in range(48)
]


def written(sample, jobs=JOBS):
    arrived = [pair for batch in sample(jobs) for pair in batch]
    assert sorted(place for place, _ in arrived) == list(range(len(jobs)))
    return [tokens for _, tokens in sorted(arrived)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*tiny.TREE, "lfm2"])
def test_it_writes_what_generate_writes(tmp_path, kind):
    model = lmchoice.load(tiny.save(tmp_path, kind))
    assert written(model.sampling()[0]) == written(model._generating)


def test_a_reply_is_the_same_alone_or_after_a_pause(tiny_model):
    sample, _ = tiny_model.sampling()
    together = written(sample)
    for job, whole in list(zip(JOBS, together, strict=True))[::5]:
        assert written(sample, [job]) == [whole]
        resumed = Generation(job.prompt + whole[:2], job.decoding, job.length, job.seed, 2)
        assert len(whole) <= 2 or written(sample, [resumed]) == [whole]


@pytest.mark.parametrize(("rows", "cache_bytes"), [(5, 2**20), (64, 2**13), (1, 1)])
def test_few_rows_and_a_full_cache_change_no_reply(tiny_model, monkeypatch, rows, cache_bytes):
    expected = written(tiny_model.sampling()[0])
    monkeypatch.setattr(tree_sampler, "_MOST_ROWS", rows)
    monkeypatch.setattr(hardware, "for_replies", lambda _: 0)
    monkeypatch.setattr(tiny_model, "budget", Budget(4, 64, cache_bytes))
    assert written(tiny_model.sampling()[0]) == expected


def test_what_replies_share_is_read_once_and_none_is_read_past_its_end(tiny_model, monkeypatch):
    read, forward = [], TreeCache._forward
    sample, _ = tiny_model.sampling()
    monkeypatch.setattr(
        TreeCache, "_forward", lambda *given: read.append(len(given[2].tokens)) or forward(*given)
    )
    jobs = [Generation(PROMPTS[0], Decoding(0.3), 1 + n % 9, n) for n in range(200)]
    replies = written(sample, jobs)
    beginnings = {reply[:n] for reply in replies for n in range(1, len(reply))}
    assert sum(read) == len(PROMPTS[0]) + len(beginnings) < sum(map(len, replies)) / 2


def test_draws_invert_the_distribution_and_never_take_an_impossible_token():
    weights = torch.zeros(2, 700)
    weights[0, [3, 255, 256, 699]], weights[1, 300] = torch.tensor([0.1, 0.2, 0.3, 0.4]), 1
    uniforms = [[0, 0.09, 0.11, 0.31, 0.59, 0.61, 1 - 2**-53], [0, 1 - 2**-53]]
    drawn = draw_tokens(weights.log(), [(), ()], Decoding(), uniforms)
    assert drawn == [[3, 3, 255, 256, 256, 699, 699], [300, 300]]
