"""`fit` and `check` from the command line and from Python, with their run folders and reports."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import typer
from decisions import plain

import lmchoice
from lmchoice import InputError
from lmchoice.cli.main import app
from lmchoice.decisions.fitting import nuts, recovery
from lmchoice.decisions.fitting.settings import Sampler
from lmchoice.decisions.seu import power
from lmchoice.decisions.seu.planning import Design

pytestmark = pytest.mark.slow

HOSTILE = "=<img src=x onerror=alert(1)>\x1b[31m$_$"
CONDITIONS = [
    plain.condition(t, 40 / (1 + t), 30 / (1 + t), name=name, temperature=t, menus=30)
    for t, name in enumerate(["cool", HOSTILE, "hot"])
]
EVERYTHING = {
    "choice_models": "m_31",
    "hierarchical": True,
    "compare": True,
    "sensitivity": True,
    "sampler": Sampler(chains=2, tune=150, draws=300, rough=True, retries=0),
}
SMALL = ["--items", 8, "--dimensions", 3]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return lmchoice.fit(CONDITIONS, **EVERYTHING, out=tmp_path_factory.mktemp("fit"))


def test_the_summary_is_the_result_and_has_the_agreed_names(finished):
    assert json.loads((finished.out / "summary.json").read_text("utf-8")) == dict(finished)
    fit = finished["fits"][0]
    assert [each["condition"] for each in finished["fits"]] == ["cool", HOSTILE, "hot"]
    for form in fit, fit["robust"]:
        assert set(form["parameters"]) == {"alpha", "kappa", "omega"}
        assert {"median", "mean", "sd", "q05", "q95", "rhat", "ess_bulk"} <= set(
            form["parameters"]["kappa"]
        )
    assert len(fit["ppc"]) == 7
    assert {"slope", "p_negative", "p_monotone"} <= set(finished["trends"][0]["robust"])


def test_draws_open_in_arviz(finished):
    fit = finished["fits"][2]["robust"]
    opened = nuts.arviz.from_netcdf(str(finished.out / fit["draws_file"]))
    for tree in opened, finished.draws(2):
        alpha = tree["posterior"]["alpha"]
        assert alpha.dims == ("chain", "draw")
        assert float(alpha.median()) == pytest.approx(fit["parameters"]["alpha"]["median"])
        assert int(tree["sample_stats"]["diverging"].sum()) == fit["divergences"]


def test_the_posterior_needs_no_folder(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = replace(EVERYTHING["sampler"], chains=3, tune=99, draws=99, seed=9)
    held = lmchoice.fit(
        CONDITIONS[1:], "m_31", sampler=other, chains=2, tune=150, draws=300, seed=0
    )
    for index, robust in product([0, 1], [False, True]):
        stored = finished.draws(index + 1, robust=robust)
        for name in "posterior/alpha", "posterior/z", "sample_stats/diverging":
            assert held.draws(index, robust=robust)[name].equals(stored[name])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["fit", "check"])
def test_every_flag_is_a_documented_keyword(name):
    function, command = getattr(lmchoice, name), typer.main.get_command(app).commands[name]
    flags = {p.opts[0][2:].replace("-", "_") for p in command.params if p.opts[0].startswith("--")}
    repeated = {"choice_model": "choice_models", "prior": "priors"}
    keywords = inspect.signature(function).parameters
    assert len(flags) > 15
    assert {repeated.get(flag, flag) for flag in flags - {"json"}} <= set(keywords)
    assert [k for k in keywords if f"\n        {k}: " not in function.__doc__] == []


def test_check_takes_a_table_or_sizes_as_the_command_does(tmp_path, cli):
    choices, features, lotteries = plain.long_tables(CONDITIONS[:1])
    paths = [tmp_path / f"{name}.csv" for name in ("choices", "features", "lotteries")]
    for frame, path in zip((choices, features, lotteries), paths, strict=True):
        frame.to_csv(path, index=False)
    result = lmchoice.check(paths[0], features=paths[1], lotteries=paths[2], simulations=2)
    flags = "--features", paths[1], "--lotteries", paths[2], "--simulations", 2, "--json"
    assert json.loads(cli("check", paths[0], *flags).out) == dict(result)
    with pytest.raises(InputError, match="the data settle `items=`"):
        lmchoice.check(choices, features=features, lotteries=lotteries, items=9)
    assert "the data settle --items" in cli("check", paths[0], *flags, "--items", 9).err
    sizes = {"menus": 5, "presentations": 2, "items": 6, "dimensions": 3, "consequences": 4}
    planned = lmchoice.check(Design(**sizes, lotteries=6), simulations=2)
    assert lmchoice.check(**sizes, simulations=2)["design"] == planned["design"]


def test_menus_that_coincide_in_a_small_pool_add_no_presentations(monkeypatch):
    shown, simulator = [], power.Simulator
    monkeypatch.setattr(
        power, "Simulator", lambda m, c: shown.append(len(c.risky.shown)) or simulator(m, c)
    )
    lmchoice.check(items=4, dimensions=2, presentations=2, menus=7, kappa=0.5, simulations=2)
    assert shown == [14, 14]


def test_no_fit_is_repeated_and_a_new_prior_refits(finished, tmp_path):
    out, work = shutil.copytree(finished.out, tmp_path / "out"), []
    assert dict(lmchoice.fit(CONDITIONS, **EVERYTHING, out=out, progress=work.append)) == dict(
        finished
    )
    plain_fit = {"choice_models": "m_31", "sampler": EVERYTHING["sampler"], "progress": work.append}
    renamed = [replace(CONDITIONS[0], name="other", temperature=7)]
    lmchoice.fit(renamed, **plain_fit, out=out)
    assert work == []
    moved = lmchoice.fit(renamed, **plain_fit, priors={"kappa": (1, 0.01)}, out=out)
    assert work[0] == "other: m_31, published"
    assert moved["fits"][0]["parameters"]["kappa"]["median"] == pytest.approx(2.718, rel=0.02)


def test_lost_or_damaged_draws_are_drawn_again(tmp_path):
    def compared(out):
        data = replace(CONDITIONS[0], uncertain=None)
        return lmchoice.fit(data, sampler=EVERYTHING["sampler"], compare=True, out=out)[
            "comparison"
        ]

    expected = compared(tmp_path)
    (tmp_path / "records.sqlite").unlink()
    min((tmp_path / "draws").iterdir()).write_bytes(b"cut short")
    assert compared(tmp_path) == expected


def test_the_report_is_rebuilt_without_the_sampler(finished):
    script = """
import sys
from pathlib import Path
from lmchoice.decisions.reports import check, fit
from lmchoice.report.publish import publish
from lmchoice.store.folder import open_folder
with open_folder(Path(sys.argv[1])) as folder:
    publish(fit.build_report(folder), folder)
assert not {"pymc", "numba", "arviz"} & set(sys.modules)
"""
    page = finished.out / "report.html"
    before = page.read_bytes()
    page.unlink()
    subprocess.run([sys.executable, "-c", script, finished.out], check=True, env=os.environ)
    assert page.read_bytes() == before


def test_the_report_in_a_browser(finished, open_report):
    page = open_report(finished.out)
    assert len(page.locator("h2").all()) == 11
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") == 12
    assert page.locator("img").count() == 12
    text = page.inner_text("main")
    assert "<img src=x onerror=alert(1)>" in text
    assert " nan" not in text.lower()
    assert "'=<img" in (finished.out / "tables" / "posteriors.csv").read_text("utf-8")


def test_the_command_gives_what_python_does(tmp_path, cli):
    paths = [tmp_path / f"{name}.csv" for name in ("choices", "features", "lotteries")]
    for frame, path in zip(plain.long_tables(CONDITIONS[1:2]), paths, strict=True):
        frame.to_csv(path, index=False)
    arguments = "fit", paths[0], "--features", paths[1], "--lotteries", paths[2], "--seed", 3
    expected = lmchoice.fit(paths[0], features=paths[1], lotteries=paths[2], seed=3)
    assert json.loads(cli(*arguments, "--json").out) == dict(expected)
    result = cli(*arguments)
    assert "\x1b" not in result.out + result.err
    assert f"{expected['fits'][0]['robust']['parameters']['omega']['median']:.1f} [" in result.out


def test_check_shows_calibration(tmp_path, cli):
    result = cli("check", *SMALL, "--menus", 20, "--simulations", 50, "--json", "--out", tmp_path)
    (usual,) = json.loads(result.out)["recovery"]
    assert all(each["p_uniform"] > 0.01 for each in usual["parameters"].values())
    assert "pass a test of uniformity" in (tmp_path / "report.html").read_text("utf-8")


def test_check_shows_what_copying_does():
    design = replace(Design(40, 6).condition(np.random.default_rng(0)), uncertain=None)
    (copied,) = lmchoice.check(design, simulations=100, copy=1)["recovery"]
    assert not copied["calibration_applies"]
    assert copied["parameters"]["omega"]["coverage"]["share"] < 0.7
    assert copied["robust"]["parameters"]["omega"]["coverage"]["share"] > 0.8


def test_calibration_catches_a_wrong_posterior(monkeypatch):
    def under_another_prior(problem, sampler, sample=recovery.sample):
        return sample(
            replace(problem, model=problem.model.with_priors({"alpha": (5, 0.5)})), sampler
        )

    monkeypatch.setattr(recovery, "sample", under_another_prior)
    (found,) = lmchoice.check(Design(menus=5, items=8, dimensions=3), simulations=15)["recovery"]
    assert found["parameters"]["alpha"]["p_uniform"] < 0.001


def test_power_grows_with_the_menus(tmp_path, cli):
    effects = "--kappa", 0.25, "--alpha", 40, "--slope", -34, "--temperatures", "0,1"
    sizes = "--menus", "2,60", "--simulations", 8
    result = cli("check", *SMALL, *effects, *sizes, "--out", tmp_path, "--json")
    (found,) = json.loads(result.out)["power"]
    assert found["menus_needed"] == {"slope": 60, "kappa": 60}
    assert all(row["power"]["share"] < 0.5 for row in found["by_size"] if row["menus"] == 2)
    assert (tmp_path / "figures" / "power.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--slope", -30], "takes α from 20.0855 to"),
        (["--kappa", 0.5, "--choice-model", "m_11"], "cannot estimate κ"),
        (["--menus", "10,20"], "give a slope or a κ"),
        (["--menus", "1e9"], "the menus must number"),
        (["--menus", "2.5"], "--menus takes whole numbers"),
        (["--simulations", 0], "must number 2 to"),
        (["--copy", 2], "from 0 to 1"),
        (["--items", 2], "items must be from 4"),
        (["--planted", "curvature=1"], "m_01 has no parameter 'curvature'"),
        (["--planted", "omega"], "NAME=VALUE"),
        (["--residual", -1], "from 0 to 20"),
        (["--choice-model", "ev,m_01"], "need different designs"),
        (["--choice-model", "ev", "--slope", -1], "ev has neither"),
    ],
)
def test_check_refuses_what_it_cannot_simulate(cli, arguments, message):
    result = cli("check", *arguments)
    assert result.status == 2
    assert message in result.err
