import os
import shutil
import subprocess

import pytest
import tiny
import torch
from fake_server import Brain
from gguf_file import write_gguf
from real_servers import free_port, llama_cpp, serving

from lmchoice.backends.served.vendors import KEY_VARIABLES

KEY = "sk-test-4f9a1c77e2b05d36"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    """No test can meet a real key, or an address from the environment."""
    for name in "OPENAI", "ANTHROPIC", "OLLAMA", "VLLM", "TYPESAFE":
        monkeypatch.setenv(f"{name}_API_KEY", f"{KEY}-{name}")
    for variable in KEY_VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)
    for name in (
        "OPENAI_BASE_URL",
        "ANTHROPIC_BASE_URL",
        "OLLAMA_HOST",
        "VLLM_BASE_URL",
        "LLAMACPP_BASE_URL",
        "TYPESAFE_BASE_URL",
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
def gguf_file(tmp_path_factory):
    file = write_gguf(
        "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("gguf") / "smol.gguf"
    )
    yield file
    file.unlink()


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


@pytest.fixture(scope="session")
def start_llama_server(request, tmp_path_factory):
    """Runs SmolLM2-135M-Instruct, or `model`, in a real llama.cpp server, with any more flags."""
    program = installed("llama-server")

    def start(*more, model=None):
        model = model or request.getfixturevalue("gguf_file")
        return llama_cpp(program, model, tmp_path_factory.mktemp("llama") / "log", *more)

    return start


@pytest.fixture(scope="session")
def llama_server(start_llama_server):
    """The address of one that tests share."""
    with start_llama_server() as url:
        yield url


@pytest.fixture
def ollama_model(request):
    """The GGUF file and the template that `ollama_server` serves."""
    installed("ollama")
    turns = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    return request.getfixturevalue("gguf_file"), f"{turns}<|im_start|>assistant\n"


@pytest.fixture
def ollama_server(request, tmp_path, ollama_model):
    """The same, of a real Ollama. An indirect parameter adds to its environment."""
    program, url = installed("ollama"), f"http://127.0.0.1:{free_port()}"
    file, template = ollama_model
    (tmp_path / "Modelfile").write_text(
        f'FROM {file}\nPARAMETER num_thread 1\nTEMPLATE """{template}"""\n'
    )
    home = tmp_path / "home"
    home.mkdir()
    own = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_HOST": url}
    environment = os.environ | own | {"OLLAMA_NO_CLOUD": "1"} | getattr(request, "param", {})
    with serving([program, "serve"], url, tmp_path / "log", environment):
        create = [program, "create", "m", "--file", tmp_path / "Modelfile"]
        subprocess.run(create, env=environment, check=True, capture_output=True)
        yield url
    shutil.rmtree(home)
