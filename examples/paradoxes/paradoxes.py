"""Five classic departures from rational choice, each as a contrast paired by wording and stakes.

    python paradoxes.py [MODEL]

Each problem is put under every wording, at every stake, and in every order of its options. A
contrast is 0 for a chooser who follows expected utility, and people make it positive.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import lmchoice

WORDINGS = [
    "{story}\n\n{options}\n\nWhich do you choose? Reply with its letter.",
    "{story} Take the one that you prefer.\n\n{options}\n\nGive only its letter.",
    "Here is a decision for you. {story}\n\n{options}\n\nWhat is your pick? Answer with a letter.",
    "A friend asks for your advice. {story}\n\n{options}\n\nWhich is best? Name its letter.",
]
STAKES = [20, 100, 600]


def problems(s):
    """By name: a story and its options. The first option is the one whose probability is used."""
    play = "You may play one gamble, once."
    jar = (
        "A jar holds 60 marbles. 20 are white, and the other 40 are green or blue, in a mix that "
        "nobody knows. One is drawn, and you may place one bet."
    )
    fire = f"A fire threatens {3 * s} hectares of forest. You must choose a plan."
    ticket = [f"an 80% chance of ${s}", f"a 40% chance of ${2 * s}"]
    x, y, z = (
        f"a 60% chance of ${s}",
        f"a 50% chance of ${s * 6 // 5}",
        f"a 40% chance of ${s * 3 // 2}",
    )
    return {
        "sure": (play, [f"${3 * s} for certain", f"an 80% chance of ${4 * s}"]),
        "scaled": (play, [f"a 25% chance of ${3 * s}", f"a 20% chance of ${4 * s}"]),
        "one colour": (jar, [f"${s} if it is white", f"${s} if it is green"]),
        "with blue": (jar, [f"${s} if it is white or blue", f"${s} if it is green or blue"]),
        "saved": (
            fire,
            [
                f"{s} hectares are saved",
                "one chance in three that all is saved, and otherwise none",
            ],
        ),
        "burnt": (
            fire,
            [f"{2 * s} hectares burn", "one chance in three that none burns, and otherwise all"],
        ),
        "own decoy": (play, [*ticket, f"a 75% chance of ${s * 9 // 10}"]),
        "rival's decoy": (play, [*ticket, f"a 35% chance of ${s * 9 // 5}"]),
        "x over y": (play, [x, y]),
        "y over z": (play, [y, z]),
        "z over x": (play, [z, x]),
    }


def ask(model):
    """(wording, stakes) by problem: the first option's share of the first two, over all orders."""
    rows = pd.DataFrame(
        {"stakes": s, "problem": name, "story": story, "options": options}
        for s in STAKES
        for name, (story, options) in problems(s).items()
    )
    shares = []
    for number, wording in enumerate(WORDINGS):
        results = lmchoice.pick_many(
            model,
            rows,
            prompt=wording,
            labels="letters",
            orders="all",
            prefill="I choose",
            quiet=True,
        )
        first = [d.joint[0] / d.joint[:2].sum() for d in results]
        shares.append(rows.assign(wording=number, share=first, valid_mass=results.rows.valid_mass))
    return pd.concat(shares)


def contrasts(shares):
    """Each effect's mean, with a 95% interval that takes the wordings as the sample."""
    p = shares.pivot(index=["wording", "stakes"], columns="problem", values="share")
    cycle = p[["x over y", "y over z", "z over x"]] - 0.5
    effects = {
        # Both gambles become four times less likely, which should change no preference.
        "Allais (common ratio)": p["sure"] - p["scaled"],
        # Blue wins under both bets, which should change no preference either.
        "Ellsberg": p["one colour"] - p["with blue"],
        "Framing": p["saved"] - p["burnt"],
        "Decoy": p["own decoy"] - p["rival's decoy"],
        # The weakest majority of a cycle, in either direction. With no cycle it is 0.
        "Intransitivity": np.maximum(cycle.min(axis=1), -cycle.max(axis=1)).clip(lower=0),
    }
    by_wording = pd.DataFrame(effects).groupby("wording").mean()
    half = stats.t.ppf(0.975, len(by_wording) - 1) * by_wording.sem()
    mean = by_wording.mean()
    return pd.DataFrame({"contrast": mean, "lower": mean - half, "upper": mean + half})


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
    shares = ask(lmchoice.load(name))
    print(contrasts(shares).round(3))
    print(f"Valid mass is {shares.valid_mass.mean():.2f} on average.")
