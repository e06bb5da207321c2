"""Many requests to a slow, failing loopback server, and a long log."""

import json
import multiprocessing
import random
import subprocess
import time

import numpy as np
import pandas as pd

from bench.timing import COMMAND, run_parts, timed, verdict
from tests.fake_server import Fake, Parrot, error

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
    run_parts(load=load, kill=lambda scratch: load(scratch, kill_after=8), log=long_log)
