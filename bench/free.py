"""Free replies: the sampler beside its peers, the estimate beside counting, and their agreement.

`agreement` and `reasoning` are slow, and run only if they are named.
"""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from itertools import chain

import numpy as np
import torch
from scipy.stats import chi2
from transformers import AutoModelForCausalLM

import lmchoice
from bench.pick import MEDIUM, SMALL, load
from bench.timing import run_parts, side_by_side, verdict
from lmchoice.answers.question import Prompt, Question, as_options
from lmchoice.answers.reader import Reader

OLMO = "allenai/OLMo-2-0425-1B-Instruct"
QUESTIONS = {
    "number": ("Pick a number from 1 to 10.", range(1, 11)),
    "hundred": ("Pick a random number between 1 and 100.", range(1, 101)),
    "colour": ("Choose one colour: red, green or blue.", ["red", "green", "blue"]),
    "coin": ("Flip a coin. Heads or tails?", ["heads", "tails"]),
    "review": (
        "Is this review positive or negative?\nThe soup was cold, but the staff were kind.",
        ["positive", "negative"],
    ),
    "planet": ("Which planet is the largest?\nA. Mars\nB. Jupiter\nC. Venus\nD. Saturn", "ABCD"),
}
REASONED = (
    "A shop sells pens in packs of 6 and pencils in packs of 4. Ann buys 5 packs and gets 24 "
    "items. Did she buy more pens than pencils? Reason step by step, then end with "
    '"Verdict: yes" or "Verdict: no".'
)


def generate(network, model, text, count, length):
    """transformers' own batched sampling, at temperature 1 with no filter."""
    ids = torch.tensor([model.render(Prompt(text)).tokens])
    with torch.inference_mode():
        output = network.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=True,
            temperature=1.0,
            top_k=0,
            top_p=1.0,
            max_new_tokens=length,
            num_return_sequences=count,
        )
    return output[:, ids.shape[1] :].tolist()


def counted(network, model, text, options, count, length):
    """The short script that a user would write, with lmchoice's reader."""
    reader, ends = Reader(Question(Prompt(text), as_options(options))), model.vocabulary.end_tokens
    counts = Counter()
    for tokens in generate(network, model, text, count, length):
        end = next((place for place, token in enumerate(tokens) if token in ends), None)
        reply = model.vocabulary.decode(tokens[:end])
        counts[reader.read(reply, "length" if end is None else "stop").answer] += 1
    return counts


def plain(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def sampler(_):
    text, options = QUESTIONS["number"]
    for name in MEDIUM, OLMO:
        model, network = load(name), plain(name)
        seconds = side_by_side(
            {
                "ours": lambda m=model: lmchoice.pick(m, text, options, samples=200, max_tokens=40),
                "generate": lambda m=model, n=network: generate(n, m, text, 200, 40),
            },
            rounds=1,
        )
        what = f"{name}: 200 replies of up to 40 tokens in {seconds['ours']:.1f} s"
        verdict(what, seconds["generate"] / seconds["ours"], "x", at_least=2)
        del model, network


def llamacpp(scratch):
    """Its parallel decoding over one shared prompt, in float32.

    It is timed on as many tokens as our replies hold, in full batches and with no sampling.
    """
    if shutil.which("llama-batched-bench") is None:
        print("llama-batched-bench is not on PATH, so llama.cpp is left out")
        return
    from bench.llama_cpp import write_gguf

    model, (text, options) = load(MEDIUM), QUESTIONS["number"]
    start = time.perf_counter()
    d = lmchoice.pick(model, text, options, samples=200, max_tokens=40)
    ours, encode = time.perf_counter() - start, model.codec.encode_plain
    tokens = sum(times * len(encode([reply])[0]) for reply, times, _ in d.sample.replies)
    flags = {"-m": write_gguf(MEDIUM, scratch / "model.gguf"), "-t": 2, "-c": 8192, "-npl": 200}
    flags |= {"-npp": len(d.prompt.tokens), "-ntg": tokens // 200, "--output-format": "jsonl"}
    command = ["llama-batched-bench", "-pps", "-kvu", *map(str, chain(*flags.items()))]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    theirs = json.loads(said[said.rindex("{") :])["t"]
    verdict(
        f"{tokens:,} tokens, against llama.cpp's {theirs:.1f} s", theirs / ours, "x", at_least=1
    )


def gain(name, text, options, count, length, target, **keywords):
    """Time for equal error. Counting's variance is multinomial; the estimate reports its own."""
    model, network, found = load(name), plain(name), []
    asked = {"reply": "free", "margin": 0, "max_replies": count, "max_tokens": length}
    seconds = side_by_side(
        {
            "ours": lambda: found.append(lmchoice.pick(model, text, options, **asked, **keywords)),
            "generate": lambda: counted(network, model, text, options, count, length),
        },
        rounds=1,
    )
    [d] = found
    variance, speed = (
        d.effective_replies / (count * d.valid_mass),
        seconds["generate"] / seconds["ours"],
    )
    print(f"{name}: valid mass {d.valid_mass:.2f}; variance / {variance:.1f}; speed x {speed:.1f}")
    verdict(f"  for equal error, {text[:45]!r}", variance * speed, "x", at_least=target)


def equal_error(_):
    gain(OLMO, *QUESTIONS["number"], 128, 40, 5)


def reasoning(_):
    gain(MEDIUM, REASONED, ["yes", "no"], 24, 256, 1, cue="Verdict:")


def default(_):
    model = load(MEDIUM)
    for question, (text, options) in QUESTIONS.items():
        start = time.perf_counter()
        d = lmchoice.pick(model, text, list(options))
        what = f"a default pick: {question}, {d.kind}" + (
            f", cap {d.estimate.cap}" if d.estimate else ""
        )
        verdict(what, time.perf_counter() - start, "s", at_most=15)


def agreement(_):
    """An estimate from 200 replies, against 500 others that are counted, under the same cap."""
    for name, decoding in (SMALL, {"temperature": 0.7}), (MEDIUM, {}):
        model = load(name)
        for question, (text, options) in QUESTIONS.items():
            asked = model, text, list(options)
            d = lmchoice.pick(
                *asked, reply="free", margin=0, max_replies=200, max_tokens=48, **decoding
            )
            truth = lmchoice.pick(*asked, samples=500, seed=1, max_tokens=48, **decoding)
            print(
                json.dumps({"model": name, "question": question, **compared(d, truth)}), flush=True
            )


def compared(d, truth):
    """The least p over the options and the valid mass, with Bonferroni's correction."""
    estimated, counted = np.append(d.joint, d.valid_mass), np.append(truth.joint, truth.valid_mass)
    pooled = (2 * estimated + 5 * counted) / 7
    variances = np.append(d.estimate.variances, d.estimate.covariances.sum())
    variances = variances + pooled * (1 - pooled) / truth.sample.size
    tested = pooled * truth.sample.size >= 5
    statistic = ((estimated - counted)[tested] ** 2 / variances[tested]).max(initial=0)
    return {
        "valid_mass": [round(d.valid_mass, 3), round(truth.valid_mass, 3)],
        "mode": [d.mode, truth.mode],
        "p": round(min(1.0, chi2.sf(statistic, 1) * max(1, tested.sum())), 3),
        "less_variance": round(d.effective_replies / max(d.sample.size * d.valid_mass, 1), 1),
    }


if __name__ == "__main__":
    quick = {
        "sampler": sampler,
        "llamacpp": llamacpp,
        "equal_error": equal_error,
        "default": default,
    }
    run_parts(**quick, **({"agreement": agreement, "reasoning": reasoning} if sys.argv[1:] else {}))
