"""Collected only where there is a CUDA device. The other tests take one too, if there is one."""

from contextlib import contextmanager

import numpy as np
import pytest
import tiny
import torch
from oracle import LINE, Oracle, assert_agrees

import lmchoice
from lmchoice import STANDARD_SWEEP
from lmchoice.answers.sampler import Logits
from lmchoice.backends.huggingface import cuda_graphs, linear

TEXT = "Pick a number, or say which of the cat and the catfish swims by the red river."
OPTIONS = [1, 7, 17, 170, "Cat", "Catfish", "猫"]


def to_bfloat16(network):
    for weight in network.parameters():
        weight.copy_(weight.bfloat16())


@pytest.mark.parametrize("kind", tiny.TREE)
def test_tensor_cores_and_graphs_agree_with_the_oracle_on_a_cpu(tmp_path, kind):
    folder = tiny.save(tmp_path, kind, edit=to_bfloat16)
    model, oracle = lmchoice.load(folder, device="cuda"), Oracle(folder, ["</s>", "<|done|>"])
    assert model.source.precision == "float32"
    assert model.network.get_output_embeddings().forward.func is linear._in_three_parts
    for text, options in (TEXT, OPTIONS), (TEXT, OPTIONS), (TEXT.replace("cat", "5"), OPTIONS[1:]):
        assert_agrees(lmchoice.sweep(model, text, options, stop=LINE), oracle, oracle.prompt(text))
    if kind not in cuda_graphs._ROUTED:  # the last answer came from a graph of other tokens
        assert len(model.replay._seen) == 1
        assert all(model.replay.graphs.values())


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gemma4", "qwen3_5"])
def test_the_natural_event_is_the_same_as_on_a_cpu(tmp_path, kind):
    folder = tiny.save(tmp_path, kind)
    found, expected = (
        lmchoice.pick(lmchoice.load(folder, device=device), TEXT, OPTIONS)
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(found.joint, expected.joint, rtol=1e-3)


def test_three_parts_are_as_precise_as_float32():
    torch.manual_seed(0)
    weight, x = torch.randn(4096, 4096, device="cuda").bfloat16(), torch.randn(1, 200, 4096).cuda()
    truth = x.double() @ weight.double().T
    error = (linear._in_three_parts(weight.T, None, x) - truth).norm() / truth.norm()
    assert error < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_decoding_stays_on_the_device_and_matches_the_cpu(dtype):
    values = (torch.randn(8, 128_256, generator=torch.Generator().manual_seed(0)) * 3).to(dtype)
    rows, tokens = torch.arange(8)[:, None], values.topk(200).indices
    found = Logits(values.cuda(), STANDARD_SWEEP).probabilities(rows.cuda(), tokens.cuda())
    assert found.is_cuda
    expected = Logits(values, STANDARD_SWEEP).probabilities(rows, tokens)
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-4, atol=0)


@contextmanager
def only_free(size):
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - size, dtype=torch.uint8, device="cuda")
    yield
    del ballast
    torch.cuda.empty_cache()


@pytest.mark.parametrize(
    "shape", [{"vocab_size": 150_000}, {"intermediate_size": 2**17}], ids=["logits", "activations"]
)
def test_batches_shrink_to_the_memory_that_is_free(tmp_path, shape):
    model = lmchoice.load(tiny.save(tmp_path, **shape), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    roomy = lmchoice.sweep(model, TEXT, range(3000), stop=LINE)
    assert torch.cuda.max_memory_allocated() > 2**31
    with only_free(2**28):
        tight = lmchoice.sweep(model, TEXT, range(3000), stop=LINE)
    np.testing.assert_allclose(tight[20].joint, roomy[20].joint, rtol=1e-3)
