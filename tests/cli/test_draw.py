import json
import shlex
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import lmchoice


def test_draws_follow_the_models_valid_answers(cli, tiny_folder, tiny_model):
    command = (
        "draw",
        tiny_folder,
        "Pick",
        "--range",
        1,
        5,
        "-n",
        20_000,
        "--seed",
        3,
        "--stop",
        "end",
    )
    lines = cli(*command).out.split()
    d = lmchoice.pick(tiny_model, "Pick", range(1, 6), stop="end")
    counts = [Counter(lines)[option] for option in d.options]
    assert chisquare(counts, d.probabilities * 20_000).pvalue > 0.01
    document = json.loads(cli(*command, "--json").out)
    assert document["answers"] == lines == lmchoice.draw(d, 20_000, seed=3).answers
    assert (document["source"], document["source_tv"]) == ("model", pytest.approx(d.tv))


def test_without_a_model_draws_come_from_the_target(cli):
    done = cli(
        "draw", "--option", "a", "--option", "b", "--option", "c", "--target", "3,1,0", "-n", 400
    )
    seed = int(done.err.split("seed ")[1].split(".")[0])
    drawn = lmchoice.draw(["a", "b", "c"], 400, seed=seed, target=[3, 1, 0])
    assert drawn.answers == done.out.split()
    assert (drawn.source, drawn.source_tv, "c" in drawn.answers) == ("target", 0, False)
    assert drawn.observed_tv == pytest.approx(abs(drawn.answers.count("a") / 400 - 0.75))
    assert lmchoice.draw(range(9)).seed != lmchoice.draw(range(9)).seed


def test_noise_is_the_mean_distance_of_honest_draws():
    runs = [lmchoice.draw(range(4), 30, seed=seed, target=[5, 3, 1, 1]) for seed in range(1500)]
    assert np.mean([each.observed_tv for each in runs]) == pytest.approx(runs[0].noise_tv, rel=0.04)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-n 0", "count must"),
        ("--seed -1", "seed must"),
        ("--target 1,2", "2 weights for 3 options"),
        ("--target 1,x,2", "list of numbers"),
        ("--target 1,nan,2", "finite"),
        ("--temperature 2", "need a MODEL"),
        ("some/model", "give a PROMPT"),
    ],
)
def test_bad_input_exits_2(cli, flags, message):
    done = cli("draw", "--range", 1, 3, *shlex.split(flags))
    assert done.status == 2
    assert message in done.err


def test_nothing_is_drawn_where_valid_mass_is_zero(cli, tiny_folder):
    done = cli("draw", tiny_folder, "Pick", "--range", 1, 3, "--temperature", 0)
    assert (done.status, done.out) == (2, "")
    assert "nothing to draw" in done.err
