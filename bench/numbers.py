"""The number study against the paper's method, and its report as the study grows."""

import json
from functools import partial

import numpy as np
import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from bench.peers import spellings
from bench.timing import run_parts, side_by_side, timed, verdict
from lmchoice.backends.access import LoadOptions
from lmchoice.runner.runner import Runner, RunOptions
from lmchoice.store.folder import open_folder
from lmchoice.studies.kinds import read_study
from lmchoice.studies.numbers.collect import NumberJob
from lmchoice.studies.numbers.results import NumberResults
from tests.planted import write_run

RANGES = [5, 10, 20, 30, 100]


def decoded(logits, decoding):
    if decoding.greedy:
        return torch.nn.functional.one_hot(logits.argmax(-1), logits.shape[-1]).float()
    logits = TemperatureLogitsWarper(decoding.temperature)(None, logits)
    if decoding.top_k:
        logits = TopKLogitsWarper(decoding.top_k)(None, logits)
    if decoding.top_p:
        logits = TopPLogitsWarper(decoding.top_p)(None, logits)
    return logits.softmax(-1)


@torch.inference_mode()
def papers_method(results):
    """One uncached pass for each spelling, then each setting from its logits."""
    joints = []
    for name in dict.fromkeys(cell["model"] for cell in results.cells):
        network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        tokenizer = AutoTokenizer.from_pretrained(name)
        stops = [i for text, i in tokenizer.get_vocab().items() if text.startswith(("Ċ", "č"))]
        stops.append(tokenizer.eos_token_id)
        for cell in (cell for cell in results.cells if cell["model"] == name):
            prompt = tokenizer.encode(cell["prompt"], add_special_tokens=False)
            joints.append(np.zeros((len(results.decodings), cell["n"])))
            for option, tokens in spellings(tokenizer, range(1, cell["n"] + 1)):
                ids, keep = torch.tensor([prompt + tokens]), len(tokens) + 1
                logits = network(ids, use_cache=False, logits_to_keep=keep).logits[0]
                for place, decoding in enumerate(results.decodings):
                    p = decoded(logits, decoding)
                    joints[-1][place, option] += (
                        p[range(keep - 1), tokens].prod() * p[-1, stops].sum()
                    )
    ours = ([d.joint for d in cell] for cell in results.found)
    worst = max(np.abs(a - b).max() for a, b in zip(joints, ours, strict=True))
    print(f"largest difference from lmchoice in any joint probability: {worst:.1e}")


def protocol(scratch):
    study = read_study("numbers", quick=True, changes={"precision": "float32"})
    changes = {"wordings": study.wordings[:1], "translations": (), "choices": ()}
    study = study.model_copy(
        update={**changes, "validation": study.validation.model_copy(update={"samples": 0})}
    )
    found = []

    def ours():
        with open_folder(scratch / f"protocol{len(found)}", create="numbers") as folder:
            runner = Runner(folder, "float32", RunOptions(LoadOptions(device="cpu"), quiet=True))
            folder.manifest.contents = NumberJob(study, runner, ()).collect()
            found.append(NumberResults.read(folder))

    seconds = side_by_side({"ours": ours}, rounds=5)
    seconds |= side_by_side({"paper": partial(papers_method, found[0])}, rounds=1)
    print(
        f"{len(found[0].rows)} rows, loading included:",
        {k: round(s, 1) for k, s in seconds.items()},
    )
    verdict(
        "the paper's method over lmchoice", seconds["paper"] / seconds["ours"], "x", at_least=50
    )


def quick(scratch):
    verdict(
        "run numbers --quick",
        timed("run", "numbers", "--quick", "--out", scratch / "quick"),
        "s",
        at_most=60,
    )


def reports(scratch):
    """85 runs of five ranges and 29 settings are the paper's 12,325 rows."""
    random, measured = np.random.default_rng(0), []
    wordings = [read_study("numbers").wordings[0].model_dump()]
    for times in 1, 10:
        models = [
            {"base": f"org/line{i}", "tuned": f"org/line{i}-Instruct"} for i in range(28 * times)
        ]
        models += [{"base": f"org/lone{i}"} for i in range(times)]
        path = write_run(
            scratch / f"rows{times}",
            lambda line, condition, wording, n, decoding: random.dirichlet(np.ones(n + 1))[1:],
            models=models,
            ranges=RANGES,
            wordings=wordings,
        )
        measured.append((timed("report", path), (path / "report.html").stat().st_size / 1e6))
        rows = json.loads((path / "summary.json").read_text())["rows"]
        tables = sum(file.stat().st_size for file in (path / "tables").iterdir()) / 1e6
        print(
            f"{rows:,} rows: {measured[-1][0]:.1f} s, page {measured[-1][1]:.1f} MB, tables "
            f"{tables:.0f} MB"
        )
    (seconds, size), (more_seconds, more_size) = measured
    verdict("analysis and report at the paper's size", seconds, "s", at_most=15)
    verdict("its page", size, "MB", at_most=15)
    verdict("time at ten times the rows", more_seconds / seconds, "x", at_most=10)
    verdict("page at ten times the rows", more_size / size, "x", at_most=10)


if __name__ == "__main__":
    run_parts(protocol=protocol, quick=quick, reports=reports)
