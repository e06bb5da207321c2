import shutil
import socket
import subprocess
import time
import urllib.request

import pytest
import tiny
import torch
from fake_server import Brain
from gguf_file import write_gguf

KEY = "sk-test-4f9a1c77e2b05d36"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    """No test can meet a real key, or an address from the environment."""
    for name in "OPENAI", "ANTHROPIC", "OLLAMA", "VLLM":
        monkeypatch.setenv(f"{name}_API_KEY", f"{KEY}-{name}")
    for name in (
        "OPENAI_BASE_URL",
        "ANTHROPIC_BASE_URL",
        "OLLAMA_HOST",
        "VLLM_BASE_URL",
        "LLAMACPP_BASE_URL",
    ):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.delenv("LLAMA_API_KEY", raising=False)
    return KEY


@pytest.fixture(scope="session")
def brain(tmp_path_factory):
    """A model that writes one or two digits and ends its turn, so that 1 is far from 1 and more."""
    tokenizer = tiny.byte_tokenizer()
    digits, end = (
        tokenizer.convert_tokens_to_ids(list("12345")),
        tokenizer.convert_tokens_to_ids("<|done|>"),
    )

    def edit(network):
        for layer in network.model.layers:  # then the next token depends on the last alone
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
        embeddings, head = network.model.embed_tokens.weight, network.lm_head.weight
        embeddings[:] = torch.eye(32)[0] * 32**0.5
        embeddings[digits] = torch.eye(32)[1] * 32**0.5
        head.zero_()
        head[digits, 0] = torch.tensor([14, 13.5, 13, 12.5, 12]) / 32**0.5
        head[[*digits[:2], end], 1] = torch.tensor([13, 12, 14]) / 32**0.5

    return Brain(tiny.save(tmp_path_factory.mktemp("digits"), edit=edit))


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The address of a real llama.cpp server that runs SmolLM2-135M-Instruct."""
    if (program := shutil.which("llama-server")) is None:
        pytest.skip("llama.cpp's llama-server is not on PATH")
    folder = tmp_path_factory.mktemp("llama")
    file = write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", folder / "smol.gguf")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    flags = f"--host 127.0.0.1 --port {port} --ctx-size 1024 --alias m --threads 1".split()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([program, "--model", file, *flags], stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                urllib.request.urlopen(f"{url}/health").close()
                break
            except OSError:
                assert process.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline
                time.sleep(0.2)
        yield url
    finally:
        process.kill()
        process.wait()
        file.unlink()
