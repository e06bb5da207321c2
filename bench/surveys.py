"""Many prompts that share a rubric, all orders of a question, and memory as a survey grows."""

import json
import random
from functools import partial
from itertools import permutations

import pandas as pd
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import lmchoice
from bench.pick import ANIMALS, MEDIUM, SMALL, load
from bench.timing import measured, run_parts, side_by_side, verdict

QUALITIES = ["accuracy", "relevance", "clarity", "brevity", "tone", "safety", "structure", "depth"]
RUBRIC = (
    "You are grading answers to questions. Start from ten points, and work through each of these. "
    + " ".join(
        f"Consider the {quality} of the answer. Take away up to two points if its {quality} is "
        f"poor, and one point if it is only fair. Do not reward {quality} that the question did "
        "not ask for, and never count one fault twice."
        for quality in QUALITIES
    )
)


def judged_items(rows):
    generator, animals = random.Random(rows), ANIMALS.split()
    items = []
    for _ in range(rows):
        a, b, c = generator.sample(animals, 3)
        items.append(
            f"Question {generator.randrange(10**4)}: is the {a} heavier than the {b}?\nAnswer: "
            f"Yes, by about {generator.randrange(2, 90)} kilograms, though the {c} outweighs both."
        )
    return items


def write_survey(folder, rows, model):
    items = judged_items(rows)
    pd.DataFrame({"item": items}).to_csv(folder / f"{rows}.csv", index=False)
    study = {"kind": "survey", "models": [model], "table": f"{rows}.csv", "range": [1, 10]}
    study |= {"system": RUBRIC, "prompt": "{item}\nScore it from 1 to 10.", "prefill": "Score:"}
    study |= {"stop": ["end"], "precision": "float32"}
    (folder / f"{rows}.yaml").write_text(json.dumps(study))
    return folder / f"{rows}.yaml", items


def judge(folder):
    """The whole command. `bench.tables` has the peers."""
    study, _ = write_survey(folder, 1000, SMALL)
    seconds, _ = measured("run", study, "--out", folder / "judge", "--device", "cpu")
    print(f"1,000 judge prompts: {seconds:.0f} s")


def orders(_):
    text = "Which of these would make the best pet for a small flat?\n{options}\nGive one letter."
    options = ["A cat", "A goldfish", "A parrot", "A tortoise"]
    for name in SMALL, MEDIUM:
        ask = partial(lmchoice.pick, load(name), text, labels="letters", prefill="Answer:")
        contenders = {
            "together": partial(ask, options, orders="all"),
            "one by one": lambda ask=ask: [ask(order) for order in permutations(options)],
        }
        seconds = side_by_side(contenders, rounds=3)
        print(f"{name}, 24 orders:", ", ".join(f"{k} {s:.2f} s" for k, s in seconds.items()))
        ratio = seconds["one by one"] / seconds["together"]
        verdict("  one by one over together, label audit included", ratio, "x", at_least=2)


def thin_model(folder):
    shape = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 32, "num_hidden_layers": 1}
    config = AutoConfig.from_pretrained(
        SMALL, num_attention_heads=2, num_key_value_heads=2, **shape
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "thin")
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder / "thin")
    return str(folder / "thin")


def memory(folder):
    """With a random one-layer model, so that the rows' own cost shows."""
    found, model = {}, thin_model(folder)
    for rows in 1000, 10_000:
        study, _ = write_survey(folder, rows, model)
        found[rows] = measured("run", study, "--out", folder / f"out{rows}", "--device", "cpu")
        report, _ = measured("report", folder / f"out{rows}")
        print(
            "{:,} rows: {:.0f} s, {:.2f} GB; report alone {:.1f} s".format(
                rows, *found[rows], report
            )
        )
    verdict("  time, 10,000 rows over 1,000", found[10_000][0] / found[1000][0], "x", at_most=10)
    verdict("  peak memory, 10,000 over 1,000", found[10_000][1] / found[1000][1], "x", at_most=1.1)


if __name__ == "__main__":
    run_parts(judge=judge, orders=orders, memory=memory)
