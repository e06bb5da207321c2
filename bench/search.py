"""The mass that an exact result misses on real models, and what a search costs as it grows."""

import time

import numpy as np

import lmchoice
from bench.pick import ANIMALS, MEDIUM, NUMBER, SMALL, load
from bench.timing import measured, run_parts

COLOURS = ["Red", "Orange", "Yellow", "Green", "Blue", "Purple", "Pink", "Turquoise", "Magenta"]
QUESTIONS = {
    "1 to 100": (
        NUMBER.format(100),
        "Number:",
        "Random numbers from 1 to 100:\n41\n8\n",
        range(1, 101),
    ),
    "colours": ("Name a colour. Write only its name.", "", "Colours:\nBrown\nWhite\n", COLOURS),
    "rare words": (
        "Name an unusual animal. Write only its name.",
        "",
        "Unusual animals:\nOkapi\nFossa\n",
        ANIMALS.title().split(),
    ),
}


def missed(_):
    """A search's own bounds, so the true figure lies between the two."""
    for name in SMALL, MEDIUM, "HuggingFaceTB/SmolLM2-1.7B-Instruct", "openai-community/gpt2":
        model = load(name)
        for task, (chat, prefill, raw, options) in QUESTIONS.items():
            text, how = (raw, {"raw": True}) if "gpt2" in name else (chat, {"prefill": prefill})
            exact = lmchoice.pick(model, text, options, reply="direct", **how)
            found = lmchoice.pick(model, text, options, tolerance=exact.valid_mass / 1000, **how)
            low, high = (
                1 - exact.valid_mass / m for m in (found.valid_mass, found.valid_mass_upper)
            )
            moved = (
                np.abs(exact.joint / exact.valid_mass - found.joint / found.valid_mass).sum() / 2
            )
            print(
                f"{name}, {task}: valid mass {exact.valid_mass:.4f}; missed {low:.2%} to "
                f"{high:.2%} of the whole; TV between them {moved:.4f}; {found.search.nodes:,} "
                "nodes",
                flush=True,
            )


def growth(_):
    model = load(SMALL)
    for nodes in 200, 2000, 20_000:
        start = time.perf_counter()
        d = lmchoice.pick(model, "Name an animal. Write only its name.", None, max_nodes=nodes)
        seconds = time.perf_counter() - start
        print(f"open, {nodes:,} nodes: {seconds:.1f} s, {d.search.unexplored:.3f} unexplored")
    for high in 1000, 100_000, 1_000_000:
        asked = "pick", SMALL, NUMBER.format(high), "--prefill", "Number:", "--device", "cpu"
        seconds, peak = measured(
            *asked, "--range", "1", str(high), "--tolerance", "0.001", "--json"
        )
        print(
            f"the command, 1 to {high:,} with a tolerance of 0.001: {seconds:.0f} s, {peak:.2f} GB"
        )


if __name__ == "__main__":
    run_parts(missed=missed, growth=growth)
