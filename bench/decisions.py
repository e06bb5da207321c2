"""Exact collection against `generate`, the quick study, and recovery through the whole pipeline."""

import sys

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.timing import run_parts, side_by_side, timed, verdict
from lmchoice.backends.access import LoadOptions
from lmchoice.runner.models import ModelRef
from lmchoice.runner.runner import Runner, RunOptions
from lmchoice.store.folder import open_folder
from lmchoice.studies.decisions.questions import Arm, Questions
from lmchoice.studies.decisions.stimuli import Stimuli
from lmchoice.studies.kinds import read_study
from tests.chooser import Chooser, run_study

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEDS = 20


def collection(scratch):
    study = read_study("decisions")
    arm = Arm(ModelRef(MODEL), "default", study.texts(study.prompts[0]), exact=True)
    cells, prompts = next(Questions(study, Stimuli.read(study)).risky([arm])).cells, []

    def ours():
        with open_folder(scratch / "collection", create="decisions") as folder:
            runner = Runner(folder, "float32", RunOptions(LoadOptions(device="cpu"), quiet=True))
            prompts.extend(sorted((each.prompt.text for each in runner.run(cells)), key=len))

    @torch.inference_mode()
    def generate():
        """Two tokens, the space and the digit, in batches of prompts of like length."""
        network = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
        for temperature in study.temperatures:
            how = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {}
            for start in range(0, len(prompts), 20):
                batch = tokenizer(prompts[start : start + 20], padding=True, return_tensors="pt")
                network.generate(**batch, max_new_tokens=2, **how)

    seconds = side_by_side({"lmchoice": ours, "generate": generate}, rounds=1)
    print("300 presentations, 5 temperatures:", {name: round(s, 1) for name, s in seconds.items()})
    verdict(
        "batched generate over exact collection",
        seconds["generate"] / seconds["lmchoice"],
        "x",
        at_least=10,
    )


def quick(scratch):
    verdict(
        "run decisions --quick",
        timed("run", "decisions", "--quick", "--out", scratch / "quick"),
        "s",
        at_most=180,
    )


def recovery(scratch):
    """Each seed has its own menus, items, β and replies; α is 20, ω is 10, and position adds 1."""
    rows = []
    for seed in range(SEEDS):
        for choices in "exact", "sampled":
            settings = {"seed": seed, "choices": choices, "choice_models": ["m_21", "m_31"]}
            run = run_study(scratch / f"{choices}{seed}", {"m": Chooser(seed=seed)}, **settings)
            for fit in run.summary["fits"]:
                heat = fit["temperature"]
                for name, truth in {"alpha": 20 / heat, "omega": 10 / heat, "kappa": 0.5}.items():
                    if (name == "kappa") == (fit["choice_model"] == "m_31"):
                        found = fit["robust"]["parameters"][name]
                        covered = found["q05"] <= truth <= found["q95"]
                        rows.append((choices, name, heat, covered, found["median"] / truth))
        frame = pd.DataFrame(rows, columns=["choices", "parameter", "T", "covered", "ratio"])
        print(
            f"after {seed + 1} of {SEEDS} seeds, {frame.covered.mean():.0%} covered",
            file=sys.stderr,
        )
    groups = frame.groupby(["choices", "parameter", "T"])
    print(
        groups.agg(
            covered=("covered", "mean"),
            median=("ratio", "median"),
            low=("ratio", "min"),
            high=("ratio", "max"),
        ).round(2)
    )
    errors = np.abs(frame.query("choices == 'exact' and parameter == 'omega'").ratio - 1)
    verdict("largest error of ω from exact probabilities", 100 * errors.max(), "%", at_most=10)


if __name__ == "__main__":
    run_parts(collection=collection, quick=quick, recovery=recovery)
