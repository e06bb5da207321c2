"""`pick` against its peers, and as the job grows. Models are loaded, in float32, on the CPU."""

import multiprocessing
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lmchoice
from bench.timing import COMMAND, conditions, side_by_side, verdict

SMALL, MEDIUM = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
NUMBER = "Choose a whole number from 1 to {} at random. Write only the number."
LINE = ("end", "newline")  # the strict event, which is what the peers score
ANIMALS = (
    "aardvark axolotl capybara cassowary chinchilla echidna flamingo hedgehog jellyfish kookaburra "
    "lemur manatee narwhal ocelot pangolin porcupine quokka salamander tapir wombat"
)
JOBS = {
    "1 to 100": (NUMBER.format(100), list(range(1, 101))),
    "100 two-word options": (
        "Invent a mascot: one colour and one animal. Write only those two words.",
        [
            " ".join(pair)
            for pair in product(("crimson", "golden", "grey", "teal", "violet"), ANIMALS.split())
        ],
    ),
    "20 rare words": ("Name an unusual animal. Write only its name.", ANIMALS.split()),
}
load = partial(lmchoice.load, device="cpu", precision="float32")


def against_peers(name, harness=True):
    from bench import peers

    model = load(name)
    network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(name)
    for job, (text, options) in JOBS.items():
        d = lmchoice.pick(model, text, options, stop="end")
        given = network, tokenizer, list(d.prompt.tokens), options
        batches = {size: peers.genlm(*given, size) for size in (20, 64)}
        trial = side_by_side(batches, rounds=1)

        def checked(peer, d=d):
            return lambda: np.testing.assert_allclose(peer(), d.joint, rtol=1e-3)

        quick = {
            "one": partial(lmchoice.pick, model, text, options, stop=LINE),
            "sweep": partial(lmchoice.sweep, model, text, options, stop=LINE),
        }
        quick["genlm"] = checked(batches[min(trial, key=trial.get)])
        seconds = side_by_side(quick, rounds=3)
        if harness:
            seconds |= side_by_side({"harness": checked(peers.harness(*given))}, rounds=1)
        print(f"{name}, {job}:", ", ".join(f"{k} {v:.2f} s" for k, v in seconds.items()))
        over = {peer: taken / seconds["one"] for peer, taken in seconds.items()}
        verdict("  genlm-backend over lmchoice", over["genlm"], "x", at_least=6)
        if harness:
            verdict("  lm-evaluation-harness over lmchoice", over["harness"], "x", at_least=60)
        verdict("  29 settings over one", over["sweep"], "x", at_most=1.5)


def growth(name):
    """Seconds at each size, and the most memory held beyond the loaded model's."""
    model, process = load(name), psutil.Process()
    loaded = peak = process.memory_info().rss
    done = threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds = {}
    for n, rounds in (100, 7), (1000, 3), (10_000, 1):
        job = partial(lmchoice.pick, model, NUMBER.format(n), range(1, n + 1), stop=LINE)
        seconds |= side_by_side({n: job}, rounds)
    lmchoice.sweep(model, NUMBER.format(1000), range(1, 1001), stop=LINE)
    done.set()
    return seconds, (peak - loaded) / 1e9


def with_large_vocabulary(folder):
    network = AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.bfloat16)
    network.resize_token_embeddings(150_000, mean_resizing=False)
    network.save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
    return folder


def as_the_job_grows():
    with tempfile.TemporaryDirectory() as folder:
        for label, name in ("49,152", SMALL), ("150,000", with_large_vocabulary(folder)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                seconds, gigabytes = fresh.submit(growth, name).result()
            print(f"{label} tokens:", ", ".join(f"N={n:,} {s:.2f} s" for n, s in seconds.items()))
            verdict("  N=1,000 over N=100", seconds[1000] / seconds[100], "x", at_most=12)
            verdict("  N=10,000 over N=1,000", seconds[10_000] / seconds[1000], "x", at_most=12)
            verdict("  peak memory beyond the loaded model", gigabytes, "GB", at_most=1.5)


def whole_command():
    def run(*command):
        return partial(subprocess.run, command, check=True, capture_output=True)

    for name in SMALL, MEDIUM:
        bare = (
            "from transformers import AutoModelForCausalLM as M, AutoTokenizer as T;"
            f"T.from_pretrained({name!r}); M.from_pretrained({name!r}, dtype='float32')"
        )
        contenders = {
            "bare": run(sys.executable, "-c", bare),
            "pick": run(COMMAND, "pick", name, NUMBER.format(100), "--range", "1", "100"),
        }
        seconds = side_by_side(contenders, rounds=5)
        what = f"{name}: command beyond import and load ({seconds['bare']:.1f} s)"
        verdict(what, seconds["pick"] - seconds["bare"], "s", at_most=1)
    verdict("--help", side_by_side({0: run(COMMAND, "--help")}, rounds=9)[0], "s", at_most=0.3)


if __name__ == "__main__":
    parts = {
        "135M": partial(against_peers, SMALL),
        "360M": partial(against_peers, MEDIUM),
        "growth": as_the_job_grows,
        "command": whole_command,
    }
    on_request = {"genlm": partial(against_peers, SMALL, harness=False)}
    print(conditions())
    for part in sys.argv[1:] or parts:
        (parts | on_request)[part]()
