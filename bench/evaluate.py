"""`evaluate`: its speed, how often its intervals and its guarantee hold, and `orders: cheap`."""

import random
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy import stats
from scipy.special import expit

import lmchoice
from bench.timing import COMMAND, run_parts, side_by_side, verdict, whole_cpu_seconds

ROOT = Path(__file__).parents[1]
LLMBAR = ROOT.parent / "shared" / "data" / "llmbar" / "pairs.jsonl"
REPEATS = 1000
CLASSES = {"truth": "label", "probabilities": {"yes": "p"}}
SCORES = {"answer": "score", "truth": "human"}
PAIRS = {"answer": "winner", "systems": ["a", "b"], "lengths": ["length_a", "length_b"]}


def judged(generator, items, sureness=1.6, largest=9):
    """Items of 1 to `largest` rows, which share how hard they are and how the judge errs."""
    item = np.repeat(np.arange(items), generator.integers(1, largest + 1, items))

    def shared(part):
        own = generator.normal(size=len(item))
        return np.sqrt(part) * generator.normal(size=items)[item] + np.sqrt(1 - part) * own

    logit, quality = 0.4 + 2 * shared(0.5), shared(0.5)
    return pd.DataFrame(
        {
            "item": item,
            "p": expit(sureness * logit).round(6).clip(1e-6, 1 - 1e-6),
            "label": np.where(stats.norm.cdf(shared(0.5)) < expit(logit), "yes", "no"),
            "human": (3 * (3 + quality).clip(1, 5)).round() / 3,
            "score": (2.7 + 0.8 * quality + 0.7 * shared(0.5)).clip(1, 5).round(1),
        }
    )


def paired(generator, items, systems=6):
    """Five comparisons an item, whose verdicts follow Bradley and Terry, position and length."""
    item = np.repeat(np.arange(items), 5)
    a = generator.integers(systems, size=items)[item]
    b = (a + generator.integers(1, systems, size=items)[item]) % systems
    lengths = generator.lognormal(5, 0.5, (2, len(item))).round() + 1
    logit = 0.3 * (a - b) + 0.5 + 0.4 * np.log2(lengths[0] / lengths[1])
    luck = stats.norm.cdf(
        (generator.normal(size=items)[item] + generator.normal(size=len(item))) / 2**0.5
    )
    columns = {"a": a, "b": b, "length_a": lengths[0], "length_b": lengths[1]}
    return pd.DataFrame(
        {"item": item, "winner": np.where(luck < expit(logit), "A", "B"), **columns}
    )


def figures(frame, asked):
    evaluation = lmchoice.evaluate(frame, cluster="item", **asked)
    lines = evaluation.metrics.set_index("metric")[["estimate", "lower", "upper"]]
    if "ratings" in evaluation.tables:
        best = evaluation.tables["ratings"].set_index("system").loc["5"]
        for name in "win_rate", "rating":
            lines.loc[name] = best[[name, f"{name}_lower", f"{name}_upper"]].tolist()
    return lines.drop(["answered", "baseline_accuracy"], errors="ignore")


def partly_labelled(generator, items, column):
    frame = judged(generator, 5 * items)
    return frame.assign(**{column: frame[column].where(frame.item < items)})


def coverage(_):
    """The truth is the estimate from 300,000 rows or more."""
    generator = np.random.default_rng(0)
    cases = {
        "a judge that is too sure": (judged, CLASSES, None),
        "a calibrated judge": (partial(judged, sureness=1), CLASSES, ["ece"]),
        "scores": (judged, SCORES, None),
        "a fifth labelled, rate": (
            partial(partly_labelled, column="label"),
            CLASSES,
            ["corrected_mean"],
        ),
        "a fifth labelled, score": (
            partial(partly_labelled, column="human"),
            SCORES,
            ["corrected_mean"],
        ),
        "pairs": (paired, PAIRS, None),
    }
    print(f"95% intervals that cover, of {REPEATS:,}, with 80 labelled items of about 5 rows each")
    for case, (draw, asked, names) in cases.items():
        truth = figures(draw(generator, 60_000), asked).estimate
        runs = [figures(draw(generator, 80), asked) for _ in range(REPEATS)]
        for name in names or truth.index:
            ends = np.array([run.loc[name, ["lower", "upper"]] for run in runs])
            covered = 100 * np.mean((ends[:, 0] <= truth[name]) & (truth[name] <= ends[:, 1]))
            verdict(f"  {case}: {name}", covered, "%", at_least=92, at_most=98)


def guarantee(_):
    generator = np.random.default_rng(1)
    for items, largest in (1000, 1), (1000, 9):
        everyone = judged(generator, 300_000 // largest, largest=largest)
        sure, wrong = (
            np.maximum(everyone.p, 1 - everyone.p),
            (everyone.p > 0.5) != (everyone.label == "yes"),
        )
        broken, decided = [], []
        for _ in range(REPEATS // 2):
            frame = judged(generator, items, largest=largest)
            [line] = lmchoice.evaluate(frame, cluster="item", max_error=0.1, **CLASSES).summary[
                "triage"
            ]
            taken = sure > (1 if line["confidence_above"] is None else line["confidence_above"])
            broken.append(taken.any() and wrong[taken].mean() > 0.1)
            decided.append(taken.mean())
        print(f"{items:,} items of 1 to {largest} rows, 10% error: {np.mean(decided):.0%} decided")
        verdict("  samples in which the guarantee fails", 100 * np.mean(broken), "%", at_most=5)


def bootstrapped(frame):
    """The peer: SciPy's bootstrap of the two correlations and the error, with 200 resamples."""

    def three(x, y):
        return stats.spearmanr(x, y)[0], stats.kendalltau(x, y)[0], np.abs(x - y).mean()

    data = frame.score.to_numpy(), frame.human.to_numpy()
    stats.bootstrap(data, three, n_resamples=200, paired=True, vectorized=False, method="basic")


def speed(folder):
    generator, seconds = np.random.default_rng(2), {}
    commands = {
        "classes": "--truth label --probability yes=p --calibrate --max-error 0.1",
        "scores": "--answer score --truth human",
        "pairs": "--answer winner --systems a b --lengths length_a length_b",
    }
    for rows in 100_000, 1_000_000:
        frame = judged(generator, rows // 4)[:rows]
        frame.to_csv(folder / "judged.csv", index=False)
        paired(generator, rows // 5, systems=20).to_csv(folder / "pairs.csv", index=False)
        for name, flags in commands.items():
            file = folder / ("pairs.csv" if name == "pairs" else "judged.csv")
            command = [COMMAND, "evaluate", file, "--cluster", "item", "--json", *flags.split()]
            seconds[name, rows] = whole_cpu_seconds(command)
    for name in commands:
        few, more = seconds[name, 100_000], seconds[name, 1_000_000]
        verdict(f"100,000 rows of {name}, the whole command", few, "s", at_most=10)
        verdict("  ten times the rows", more / few, "x", at_most=10)
    frame = frame[:100_000]
    contenders = {
        "ours": partial(lmchoice.evaluate, frame, **SCORES),
        "peer": partial(bootstrapped, frame),
    }
    taken = side_by_side(contenders, rounds=1, clock=time.process_time)
    verdict(
        "100,000 scores: a SciPy bootstrap over evaluate",
        taken["peer"] / taken["ours"],
        "x",
        at_least=1,
    )


KINDS = {
    "a fruit": "apple banana cherry grape lemon mango peach pear plum melon",
    "an animal": "horse tiger rabbit whale mouse goat wolf zebra monkey sheep",
    "a colour": "red blue green yellow purple brown pink grey black white",
    "a country": "France Japan Brazil Canada Egypt India Spain Kenya Peru Norway",
    "a metal": "iron copper zinc gold silver tin nickel steel brass aluminium",
    "a tool": "hammer wrench drill chisel pliers shovel axe screwdriver rake spade",
}


def quiz(rows, size):
    generator, lines = random.Random(0), []
    for _ in range(rows):
        kinds = generator.sample(list(KINDS), size)
        options, right = (
            [generator.choice(KINDS[k].split()) for k in kinds],
            generator.randrange(size),
        )
        lines.append({"kind": kinds[right], "options": options, "right": options[right]})
    return pd.DataFrame(lines)


def corrected_orders(ask, title):
    """One folder holds the three runs, so a prompt that they share is computed once."""
    runs = {name: ask(orders=name) for name in ("all", "cheap", 1)}
    table = pd.DataFrame({n: r.metrics.set_index("metric").estimate for n, r in runs.items()})
    print(f"{title}, by orders:", table.loc[["accuracy", "log_loss"]].round(3), sep="\n")
    corrected = runs["cheap"].rows.order_corrected.to_numpy()
    every, cheap, one = (np.array([d.probabilities for d in r])[corrected] for r in runs.values())
    left, before = (np.abs(each - every).sum(1).mean() / 2 for each in (cheap, one))
    print(f"Mean TV from all orders: {before:.3f} in one order, {left:.3f} corrected")
    verdict("  prompts a row", runs["cheap"].rows.orders.fillna(1).mean(), "", at_most=1.3)
    every, cheap, one = table.loc["log_loss"]
    return (one - cheap) / (one - every)


def orders(folder):
    """In the quiz this model is at chance and hardly leans, so there is no gain to aim at."""
    from bench.pick import MEDIUM, load

    common = {"labels": "letters", "separate_labels": False, "out": folder / "quiz", "quiet": True}
    ask = partial(lmchoice.pick_many, load(MEDIUM), **common)
    text = "Which of these is {kind}?\n{options}\nGive one letter."
    corrected_orders(
        partial(ask, quiz(150, 3), prompt=text, truth="right", prefill="Answer:"), "Quiz"
    )
    if not LLMBAR.exists():
        print(f"{LLMBAR} is absent, so its pairs are left out")
        return
    study = yaml.safe_load((ROOT / "examples" / "pairs" / "survey.yaml").read_text())
    keys = {k: v for k, v in study.items() if k not in ("kind", "models", "table", "orders")}
    gain = corrected_orders(partial(ask, LLMBAR, **keys), "LLMBar")
    verdict("  of the gain of all orders in log loss", 100 * gain, "%", at_least=50)


if __name__ == "__main__":
    run_parts(speed=speed, coverage=coverage, guarantee=guarantee, orders=orders)
