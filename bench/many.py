"""What `pick_many` adds to the engine's own time, and how it grows."""

from functools import partial
from itertools import pairwise

import lmchoice
from bench.natural import scored
from bench.pick import LINE, SMALL, load
from bench.surveys import judged_items, thin_model
from bench.timing import run_parts, side_by_side, verdict
from lmchoice.answers.question import Prompt

OPTIONS = "Yes", "No"


def asked(rows):
    return [f"{item}\nIs the answer right? Reply Yes or No." for item in judged_items(rows)]


def overhead(_):
    model, texts = load(SMALL), asked(200)
    contenders = {
        "engine": partial(scored, model, list(map(Prompt, texts)), OPTIONS, None),
        "pick_many": partial(lmchoice.pick_many, model, texts, OPTIONS, reply="direct", quiet=True),
    }
    lmchoice.pick_many(model, texts[:2], OPTIONS, reply="direct", quiet=True)
    seconds = side_by_side(contenders, rounds=3)
    print("200 prompts:", ", ".join(f"{name} {s:.2f} s" for name, s in seconds.items()))
    verdict(
        "  pick_many over the engine", seconds["pick_many"] / seconds["engine"], "x", at_most=1.05
    )


def growth(folder):
    """With a random one-layer model, so that the rows' own cost shows."""
    ask = partial(
        lmchoice.pick_many, load(thin_model(folder)), options=OPTIONS, stop=LINE, quiet=True
    )
    ask(asked(2))
    sizes = 100, 1000, 10_000
    seconds = side_by_side({rows: partial(ask, asked(rows)) for rows in sizes}, rounds=2)
    print(", ".join(f"{rows:,} rows {s:.2f} s" for rows, s in seconds.items()))
    for few, more in pairwise(sizes):
        verdict(f"  ten times {few:,} rows", seconds[more] / seconds[few], "x", at_most=10)


if __name__ == "__main__":
    run_parts(overhead=overhead, growth=growth)
