"""An adapter in llama.cpp changes the probabilities, so it is part of the model's identity."""

import json
import urllib.request

import pytest
from gguf_file import write_adapter

import lmchoice

pytestmark = pytest.mark.slow


def ask(model):
    return lmchoice.pick(model, "The sky is", ["blue"], raw=True, stop=".")


def set_scale(url, scale):
    body = json.dumps([{"id": 0, "scale": scale}]).encode()
    urllib.request.urlopen(f"{url}/lora-adapters", body).close()


def test_each_scale_is_an_identity_with_its_own_numbers(
    llama_server, start_llama_server, gguf_file, tmp_path
):
    base = ask(lmchoice.load("llamacpp:m", base_url=llama_server))
    assert base.source.revision.startswith("m (smol.gguf, ")
    assert base.source.revision.endswith(f" bytes, saved {gguf_file.stat().st_mtime:.0f})")
    with start_llama_server("--lora", write_adapter(tmp_path / "adapter.gguf", 576)) as url:
        adapted = lmchoice.load("llamacpp:m", base_url=url)
        full = ask(adapted)
        set_scale(url, 0.5)
        half = ask(lmchoice.load("llamacpp:m", base_url=url))
        set_scale(url, 0)
        off, again = ask(lmchoice.load("llamacpp:m", base_url=url)), ask(adapted)
    assert len({d.source.revision for d in (base, half, full)}) == 3
    assert full.valid_mass != pytest.approx(base.valid_mass, rel=0.1)
    for d, same in (off, base), (again, full):
        assert d.source.revision == same.source.revision
        assert d.valid_mass == pytest.approx(same.valid_mass, rel=0.02)
