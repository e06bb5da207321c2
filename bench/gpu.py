"""An 8B Llama with random weights on a CUDA device, beside lm-evaluation-harness.

The tokenizer is SmolLM2's, or the one that the first argument names.
"""

import sys
import tempfile
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import lmchoice
from bench import peers
from bench.pick import LINE, NUMBER, SMALL
from bench.timing import side_by_side, verdict

LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 8192,
}


def save_random(folder, tokenizer):
    torch.manual_seed(0)
    config = LlamaConfig(**LLAMA_8B, eos_token_id=tokenizer.eos_token_id)
    with torch.device("cuda"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def against_harness(folder, tokenizer, precision):
    model = lmchoice.load(folder, device="cuda", precision=precision)
    dtype = getattr(torch, precision)
    network = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, device_map="cuda", use_kernels=False
    ).eval()
    text, options = NUMBER.format(100), list(range(1, 101))
    d = lmchoice.pick(model, text, options, stop="end")
    given = network, tokenizer, list(d.prompt.tokens), options
    harness = {f"harness by {size}": peers.harness(*given, size) for size in (32, 200)}
    error = np.abs(np.log(harness["harness by 32"]() / d.joint)).max()
    jobs = {
        "one": partial(lmchoice.pick, model, text, options, stop=LINE),
        "sweep": partial(lmchoice.sweep, model, text, options, stop=LINE),
    }
    side_by_side(jobs, rounds=2)
    seconds = side_by_side(jobs, rounds=15) | side_by_side(harness, rounds=2)
    seconds |= side_by_side(
        {"sweep to 1,000": partial(lmchoice.sweep, model, text, range(1, 1001), stop=LINE)}, 3
    )
    model.replay = None  # as for the first question of its size
    seconds |= {f"{name}, no graph": s for name, s in side_by_side(jobs, rounds=9).items()}
    print(f"{precision}:", ", ".join(f"{k} {v * 1000:.0f} ms" for k, v in seconds.items()))
    print(f"  largest difference from the harness in a log-probability: {error:.1e}")
    verdict("  1 to 100 under 29 settings", seconds["sweep"] * 1000, "ms", at_most=100)
    fastest = min(seconds[size] for size in harness)
    verdict("  lm-evaluation-harness over lmchoice", fastest / seconds["one"], "x", at_least=10)
    model.unload()


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("bench.gpu needs a CUDA device")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[1] if sys.argv[1:] else SMALL)
    with tempfile.TemporaryDirectory() as folder:
        save_random(folder, tokenizer)
        for precision in "bfloat16", "float32":
            against_harness(folder, tokenizer, precision)
