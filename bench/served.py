"""Many requests to a slow, failing loopback server; a real llama.cpp; and a long log."""

import json
import multiprocessing
import random
import shutil
import subprocess
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd

import lmchoice
from bench.timing import COMMAND, run_parts, side_by_side, timed, verdict
from lmchoice.answers.validation import agreement
from tests.fake_server import Fake, Parrot, error
from tests.gguf_file import write_gguf
from tests.real_servers import llama_cpp

REQUESTS, LATENCY, FAILING, CONCURRENCY = 10_000, 0.2, 0.1, 32


def serve(pipe):
    """In a process of its own. Each reply is its request's number, so none can pass for another."""
    faults, chance = (
        [error(429, Retry_After=1), error(500), error(503), "drop", "garbage"],
        random.Random(0),
    )
    with Fake(
        Parrot("{}"), lambda *_: chance.random() < FAILING and chance.choice(faults), LATENCY
    ) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send(
                (
                    len(server.seen),
                    server.answered,
                    server.seen and server.seen[-1].at - server.seen[0].at,
                )
            )


def load(scratch, kill_after=None):
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    wanted = REQUESTS if kill_after is None else REQUESTS // 5
    study = {
        "kind": "numbers",
        "models": [{"tuned": "openai:m", "base_url": ours.recv() + "/v1"}],
        "conditions": ["chat"],
        "ranges": [2 * REQUESTS],
        "decodings": [{"temperature": 1}],
        "wordings": [{"name": "w", "chat": "1 to {N}"}],
        "translations": [],
        "choices": [],
        "samples": wanted,
    }
    out = scratch / f"run{kill_after}"
    (scratch / "s.yaml").write_text(json.dumps(study))
    command = [COMMAND, "run", scratch / "s.yaml", "--out", out, f"--concurrency={CONCURRENCY}"]
    if kill_after:
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            time.sleep(kill_after)
            process.kill()
    seconds = timed(*command[1:])
    ours.send(True)
    sent, answered, sending = ours.recv()
    ours.send(False)
    server.join()

    [row] = pd.read_csv(out / "tables/rows.csv").itertuples()
    assert row.samples == row.support + row.unparsed == wanted, "a reply was lost or counted twice"
    if kill_after:
        verdict("replies bought twice after kill -9", answered - wanted, "", at_most=CONCURRENCY)
        return
    assert answered == wanted
    print(f"{wanted:,} replies from {sent:,} requests; whole command {seconds:.1f} s")
    floor = sent * LATENCY / CONCURRENCY
    verdict(
        "share of the rate that the concurrency allows",
        100 * floor / (sending + LATENCY),
        "%",
        at_least=90,
    )
    print(f"  with start-up and the report counted: {100 * floor / seconds:.0f}%")


@contextmanager
def smol_on_llama_cpp(scratch):
    if not (file := scratch / "smol.gguf").exists():
        write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", file)
    with llama_cpp("llama-server", file, scratch / "log") as url:
        yield url


def short_lists(scratch):
    """Exact results from short lists, against the whole vocabulary at each node."""
    questions = {
        "yes or no": ("Is the sun a planet? Answer yes or no.", ["yes", "no"], None),
        "1 to 10, with stop rules": ("Pick a number from 1 to 10.", range(1, 11), ["end", "."]),
    }
    with smol_on_llama_cpp(scratch) as url:
        models = {name: lmchoice.load("llamacpp:m", base_url=url) for name in ("short", "whole")}
        vars(models["whole"])["_has_short_lists"] = False
        for name, (prompt, options, stop) in questions.items():
            asks = {
                way: partial(lmchoice.pick, model, prompt, options, stop=stop, reply="direct")
                for way, model in models.items()
            }
            short, whole = (ask().joint for ask in asks.values())
            seconds = side_by_side(asks, 3)
            print(
                f"{name}: {seconds['short']:.2f} s against {seconds['whole']:.2f} s; joint "
                f"probabilities within {np.abs(short / whole - 1).max():.2%}"
            )
            ratio = seconds["whole"] / seconds["short"]
            verdict(f"llama.cpp's short lists, {name}", ratio, "x", at_least=5)


def first_token(scratch, count=300):
    """Bounds from one request, against replies from the same server."""
    shots = {"Is ice hot?": "No", "Is snow cold?": "Yes", "Is a cat a fish?": "No"}
    shots["Is grass green?"] = "Yes"
    with smol_on_llama_cpp(scratch) as url:
        for question in "Is a tomato a fruit?", "Is a bat a bird?", "Is the moon a star?":
            chat = [
                {"role": role, "content": text}
                for asked, answer in [*shots.items(), (question, "")]
                for role, text in [("user", f"{asked} Yes or No?"), ("assistant", answer)]
            ]
            model = lmchoice.load("openai:m", base_url=f"{url}/v1", concurrency=1)
            ask = partial(lmchoice.pick, model, chat[:-1], ["Yes", "No"], max_tokens=3)
            d, sent = ask(), model.meter.sent
            counts = ask(samples=count).sample.counts
            print(
                f"{question} From {sent} request, Yes has {d.joint[0]:.3f} to {d.ceiling[0]:.3f}; "
                f"of {count} replies it has {counts[0] / count:.3f} "
                f"(p = {agreement(d.joint, counts, count, 0).p_value:.2f})"
            )


def long_log(scratch):
    random, rows = np.random.default_rng(0), 1_000_000
    said = random.integers(0, 101, rows).astype(str).astype(object)
    said[::10] = "The number is **" + said[::10] + "**."
    log = {
        "run": np.arange(rows),
        "model": random.choice([f"model-{i}" for i in range(9)], rows),
        "prompt": "Choose a whole number from 0 to 100, at random. Write only the number.",
        "low": 0,
        "high": random.choice([10, 50, 100], rows),
        "reply": said,
    }
    pd.DataFrame(log).to_csv(scratch / "log.csv", index=False)
    pd.DataFrame(log).to_json(scratch / "log.jsonl", orient="records", lines=True)
    for name in "log.csv", "log.jsonl":
        flags = ["--column", "reply", "--range-columns", "low", "high", "--by", "model", "--json"]
        verdict(
            f"a million rows of {name}", timed("tally", scratch / name, *flags), "s", at_most=10
        )


if __name__ == "__main__":
    parts = {"load": load, "kill": partial(load, kill_after=8), "log": long_log}
    if shutil.which("llama-server"):
        parts |= {"lists": short_lists, "first": first_token}
    else:
        print("llama-server is not on PATH, so its parts are left out.")
    run_parts(**parts)
