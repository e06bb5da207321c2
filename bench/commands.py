"""Every command beside its Python call, from start-up: on an input, and on ten times as much."""

import json
import random
import sys

import pandas as pd

from bench.fit import saved, simulated
from bench.pick import ANIMALS, SMALL
from bench.timing import measured, run_parts, watched


def survey_file(folder, rows):
    generator = random.Random(rows)
    asked = [
        {
            "prompt": f"Which is {generator.choice(['louder', 'rarer', 'faster'])}?\n{{options}}",
            "options": generator.sample(ANIMALS.split(), generator.choice([2, 3])),
            "group": generator.choice("xyz"),
        }
        for _ in range(rows)
    ]
    study = {"kind": "survey", "models": [SMALL], "rows": asked, "labels": "letters"}
    study["reply"] = "direct"
    (folder / "survey.yaml").write_text(json.dumps(study | {"orders": 2, "stop": ["end", "."]}))
    return str(folder / "survey.yaml")


def log_file(folder, rows):
    generator = random.Random(rows)
    replies = [
        generator.choice(["{}", "**{}**", "I pick {}."]).format(generator.randrange(101))
        for _ in range(rows)
    ]
    pd.DataFrame({"reply": replies, "model": [n % 9 for n in range(rows)]}).to_csv(
        folder / "log.csv"
    )
    return str(folder / "log.csv")


def jobs(folder, scale):
    """Each job's name, its command and its Python call."""
    n, ours, theirs = 100 * scale, str(folder / "command"), str(folder / "python")
    survey, log = survey_file(folder, 20 * scale), log_file(folder, 1000 * n)
    choices, text = str(saved(simulated(n, 25, 15, 1), folder / "c.json")), "Guess my house number."
    return [
        (
            f"pick, {n:,} options",
            ["pick", SMALL, text, "--range", 1, n, "--reply", "direct", "--json"],
            f"pick({SMALL!r}, {text!r}, range(1, {n + 1}), reply='direct')",
        ),
        (
            f"draw, {1000 * n:,}",
            ["draw", "--range", 1, 50, "-n", 1000 * n],
            f"draw(range(1, 51), {1000 * n})",
        ),
        (
            f"tally, {1000 * n:,} rows",
            ["tally", log, "--column", "reply", "--range", 1, 100, "--by", "model"],
            f"tally({log!r}, 'reply', range(1, 101), by='model')",
        ),
        (
            f"run, a survey of {20 * scale} rows",
            ["run", survey, "--out", ours],
            f"run({survey!r}, {theirs!r})",
        ),
        ("report, of that", ["report", ours], f"rebuild_report({theirs!r})"),
        ("compare, of that", ["compare", ours, theirs], f"compare({ours!r}, {theirs!r})"),
        (f"fit, {6 * n:,} choices", ["fit", choices], f"fit({choices!r})"),
        (
            f"check, {4 * scale} simulations",
            ["check", "--simulations", 4 * scale],
            f"check(simulations={4 * scale})",
        ),
    ]


def every_command(scratch):
    measured("check", "--simulations", "2")  # the first fit after installing compiles the model
    print(f"init: {measured('init', 'survey', '--out', scratch / 'a.yaml')[0]:.2f} s")
    for scale in 1, 10:
        (folder := scratch / str(scale)).mkdir()
        for name, command, call in jobs(folder, scale):
            seconds, peak = measured(*map(str, command))
            called, _ = watched([sys.executable, "-c", f"import lmchoice; lmchoice.{call}"])
            print(
                f"{name:<32}command {seconds:5.1f} s, {peak:.2f} GB; Python {called:5.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    run_parts(commands=every_command)
