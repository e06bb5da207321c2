"""First-token probabilities through llama.cpp's C API, from the installation on PATH."""

import ctypes as c
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import torch

BATCH = 2048
_TYPES = {"bool": c.c_bool, "float": c.c_float, "size_t": c.c_size_t}
_TYPES |= dict.fromkeys(["enum", "int32_t", "uint32_t"], c.c_int32)


def installation():
    program = shutil.which("llama-server")
    prefix = program and Path(program).resolve().parents[1]
    return prefix if prefix and (prefix / "include/llama.h").exists() else None


def write_gguf(name, path):
    """With the tests' writer, run by its path: some packages install a `tests` of their own."""
    writer = runpy.run_path(Path(__file__).parents[1] / "tests/gguf_file.py")
    return writer["write_gguf"](name, path)


def _struct(header, name):
    """From the header, as the fields change between builds. Any other type is a pointer."""
    body = re.search(rf"struct {name} {{(.*?)}}", re.sub("//.*", "", header), re.DOTALL)[1]
    fields = [
        (words[-1], c.c_void_p if "*" in line else _TYPES.get(words[0], c.c_void_p))
        for line in body.split(";")
        if (words := line.replace("*", " ").split())
    ]
    return type(name, (c.Structure,), {"_fields_": fields})


class LlamaCpp:
    """With its defaults: flash attention, and float16 keys. `sequences` are read at a time."""

    _quiet = c.CFUNCTYPE(None, c.c_int, c.c_char_p, c.c_void_p)(lambda *_: None)

    def __init__(self, gguf, context, sequences):
        header = (installation() / "include/llama.h").read_text()
        self._library = c.CDLL(next((installation() / "lib").glob("libllama.*")))
        self._batch, self._sequences = _struct(header, "llama_batch"), sequences
        self._call("log_set", None, self._quiet, None)
        self._call("backend_init", None)
        options = self._call("model_default_params", _struct(header, "llama_model_params"))
        options.n_gpu_layers = 0
        model = self._pointer("model_load_from_file", bytes(gguf), options)
        options = self._call("context_default_params", _struct(header, "llama_context_params"))
        options.n_ctx, options.n_batch, options.n_seq_max = context, BATCH, sequences + 1
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.kv_unified = True
        self._context = self._pointer("init_from_model", model, options)
        self._memory = self._pointer("get_memory", self._context)
        self._width = self._call("vocab_n_tokens", c.c_int, self._pointer("model_get_vocab", model))

    def first_tokens(self, prompts, shared, ids):
        """[prompts, ids]. The first `shared` tokens are read once, for all sequences."""
        self._call("memory_clear", None, self._memory, False)
        self._read([(token, place, 0, 0) for place, token in enumerate(prompts[0][:shared])])
        logits = []
        for start in range(0, len(prompts), self._sequences):
            entries = []
            for sequence, prompt in enumerate(prompts[start : start + self._sequences], 1):
                self._call("memory_seq_rm", c.c_bool, self._memory, sequence, -1, -1)
                self._call("memory_seq_cp", None, self._memory, 0, sequence, -1, -1)
                places = range(shared, len(prompt))
                entries += [(prompt[n], n, sequence, n == places[-1]) for n in places]
            logits += self._read(entries)
        return torch.tensor(np.array(logits)).softmax(-1)[:, ids].numpy()

    def _read(self, entries):
        """Each entry is a token, its position, its sequence, and whether its logits are wanted."""
        found = []
        for start in range(0, len(entries), BATCH):
            tokens, places, sequences, wanted = np.array(
                entries[start : start + BATCH], "i4"
            ).T.copy()
            pointers = sequences.ctypes.data + 4 * np.arange(len(tokens))
            arrays = {"token": tokens, "pos": places, "n_seq_id": np.ones_like(tokens)}
            arrays |= {"seq_id": pointers, "logits": wanted.astype("i1")}
            batch = self._batch(len(tokens), **{k: a.ctypes.data for k, a in arrays.items()})
            if status := self._call("decode", c.c_int, self._context, batch):
                raise RuntimeError(f"llama_decode returned {status}")
            for row in np.flatnonzero(wanted).tolist():
                at = self._call("get_logits_ith", c.POINTER(c.c_float), self._context, row)
                found.append(np.ctypeslib.as_array(at, [self._width]).copy())
        return found

    def _pointer(self, name, *arguments):
        if not (address := self._call(name, c.c_void_p, *arguments)):
            raise RuntimeError(f"llama_{name} failed")
        return c.c_void_p(address)

    def _call(self, name, result, *arguments):
        function = getattr(self._library, f"llama_{name}")
        function.restype = result
        return function(*arguments)
