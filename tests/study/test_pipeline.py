"""The whole decision study, on choosers whose sensitivities are known, and on real models."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
from chooser import Chooser, run_study
from conftest import SMOL
from fake_server import Fake, Parrot

import lmchoice
from lmchoice.answers.validation import agreement

pytestmark = pytest.mark.slow

NO_FITS = {"exclude": {"from_fits": 1}}


def table(run, name):
    return pd.read_csv(run.path / "tables" / f"{name}.csv")


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    settings = {"words": True}
    return run_study(
        tmp_path_factory.mktemp("exact") / "run", {"m": Chooser(in_words=2)}, **settings
    ), settings


def assert_covers(run):
    for fit in run.summary["fits"]:
        planted = {"alpha": 20 / fit["temperature"], "omega": 10 / fit["temperature"]}
        for name, truth in planted.items():
            found = fit["robust"]["parameters"][name]
            assert found["q05"] <= truth <= found["q95"], (fit["condition"], name, found)
    for each in run.summary["contexts"][0]["robust"]["by_condition"]:
        assert each["kappa"]["q05"] <= 0.5 <= each["kappa"]["q95"]


def test_exact_probabilities_recover_what_was_planted(exact):
    run, _ = exact
    assert_covers(run)
    curve = table(run, "temperature_curve").query("parameter == 'omega' and temperature > 0")
    assert curve["median"].tolist() == pytest.approx([20, 10 / 1.5], rel=1e-3)
    assert curve.sampling_alone.tolist() == pytest.approx([20, 10 / 1.5], rel=1e-3)
    assert not curve.departs.any()
    assert set(run.summary) >= {"fits", "trends"}


def test_samples_recover_what_was_planted_and_missing_replies_are_logged(tmp_path):
    run = run_study(tmp_path / "run", {"m": Chooser(babble=-3)}, choices="sampled")
    assert_covers(run)
    missing, choices = table(run, "missing"), table(run, "choices")
    assert set(missing.reply) == {"'=Either 1 or 2."}
    assert missing["count"].sum() + choices.chosen.sum() == 2 * 2 * 300
    assert table(run, "inconsistency").query(
        "context == 'uncertain'"
    ).assessments.isna().tolist() == [False, True]


def test_each_explanation_gets_its_diagnostic(exact):
    run, _ = exact
    formats = table(run, "formats").set_index("condition").loc["T=1.5"]
    assert formats.ratio_q05 < 0.5 < formats.ratio_q95 < 1
    beliefs = table(run, "beliefs_and_gaps").query("context == 'risky'")
    lotteries = table(run, "lotteries").iloc[:, 1:].to_numpy()
    entropy = -(lotteries * np.log(np.where(lotteries > 0, lotteries, 1))).sum(axis=1).mean()
    assert beliefs.entropy.tolist() == pytest.approx([entropy] * 2, abs=1e-4)
    assert [each.split(":")[0] for each in run.summary["findings"][-3:]] == [
        "Format",
        "Sharpening",
        "Utility gaps",
    ]


def test_a_resume_repeats_nothing_and_a_new_prior_only_refits(exact, tmp_path, monkeypatch):
    run, settings = exact
    out, chooser = shutil.copytree(run.path, tmp_path / "run"), Chooser(in_words=2)
    with monkeypatch.context() as patched:
        patched.setattr("lmchoice.decisions.fitting.cache.sample", None)
        assert run_study(out, {"m": chooser}, **settings).summary == run.summary
    changed = settings | {"contexts": ["risky"], "words": False, "priors": {"omega": [0, 0.01]}}
    before, after = (
        each.summary["fits"][-1]["parameters"]["omega"]
        for each in (run, run_study(out, {"m": chooser}, **changed))
    )
    assert after["median"] < before["median"] / 2
    assert chooser.calls == []


def test_the_exported_tables_are_what_fit_reads(exact):
    from lmchoice.decisions.inputs.reading import read_conditions

    run, _ = exact
    files = {name: run.path / f"tables/{name}.csv" for name in ("choices", "features", "lotteries")}
    conditions = read_conditions(files.pop("choices"), **files)
    assert [(c.name, c.uncertain.pool.shape, len(c.risky.shown)) for c in conditions] == [
        (name, (30, 6), 300) for name in ("T=0.5", "T=1.5")
    ]


def test_the_page_puts_model_free_measures_first(exact, open_report):
    run, _ = exact
    page = open_report(lmchoice.rebuild_report(run.path).path)
    titles = page.locator("h2").all_text_contents()
    assert titles.index("Dominance, position and agreement") < titles.index("What the fits show")
    assert "chooses mostly by content" in page.locator("section").first.inner_text()
    assert page.locator("a[download='temperature.pdf']").count() == 1


@pytest.mark.parametrize(
    ("chooser", "present", "absent"),
    [
        (Chooser(alpha=0, first=0), "answer_token", ["order", "assessments"]),
        (Chooser(alpha=0, first=90), "order", ["answer_token", "assessments"]),
        (Chooser(alpha=1e6, first=0, drift=1), "assessments", ["answer_token", "order"]),
    ],
)
def test_inconsistency_is_put_down_to_its_true_source(
    tmp_path, monkeypatch, chooser, present, absent
):
    monkeypatch.setattr("lmchoice.studies.decisions.fitting.analyse", lambda *_: None)
    run = run_study(
        tmp_path / "run",
        {"m": chooser},
        contexts=["uncertain"],
        choice_models="auto",
        menus=30,
        orders=2,
    )
    row = table(run, "inconsistency").iloc[-1]
    assert row[absent].tolist() == pytest.approx([0, 0], abs=1e-3)
    assert row[present] == pytest.approx(row.total, abs=1e-3)
    assert row.total > 0.2
    if present == "answer_token":
        assert row.total == pytest.approx(1 - (1 / 2 + 1 / 3 + 1 / 4) / 3, abs=1e-6)


def test_a_change_for_the_worse_is_called_so_and_so_is_a_creature_of_position(tmp_path):
    choosers = {"old": Chooser(), "new": Chooser(omega=4), "stuck": Chooser(omega=0, first=4)}
    run = run_study(
        tmp_path / "run", choosers, contexts=["risky"], temperatures=[1], hierarchical=True
    )
    text = " ".join(run.summary["findings"])
    assert "With the model new in place of old (old, T=1), decisions are worse" in text
    assert "stuck under the prompt default chooses mostly by position" in text
    ratio = run.summary["pairs"][0]["robust"]["ratio"]
    assert 1 < ratio["q05"] < 10 / 4 < ratio["q95"]
    assert run.summary["fits"][2]["robust"]["parameters"]["omega"]["reading"] == "may be zero"
    assert run.summary["hierarchical"][0]["choice_model"] == "m_21"


def test_a_condition_with_little_valid_mass_is_reported_and_not_fitted(tmp_path):
    run = run_study(tmp_path / "run", {"m": Chooser(babble=9)}, contexts=["risky"], menus=9)
    assert run.summary["fits"] == []
    assert "Too few replies are valid to fit: T=0.5 (risky" in run.summary["cautions"][0]
    assert len(table(run, "missing").query("condition == 'T=0.5'")) == 27


def test_a_real_models_sampled_choices_agree_with_its_exact_probabilities(tmp_path):
    study = {
        "kind": "decisions",
        "models": [SMOL],
        "contexts": ["risky"],
        "words": False,
        **NO_FITS,
    }
    study |= {"temperatures": [0.7], "menus": 2, "sizes": [3], "orders": 1}
    found = []
    for changes in {}, {"choices": "sampled", "samples": 150, "max_tokens": 4}:
        (tmp_path / "s.yaml").write_text(json.dumps(study | changes))
        run = lmchoice.run(tmp_path / "s.yaml", tmp_path / "run")
        found.append(table(run, "distributions").joint.to_numpy().reshape(2, 3))
    for joint, shares in zip(*found, strict=True):
        counts = np.rint(shares * 150).astype(int)
        assert counts.sum() > 60
        assert agreement(joint / joint.sum(), counts, counts.sum(), 0).p_value > 0.01


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2", "lfm2"])
def test_replies_in_a_batch_are_those_made_alone(tmp_path, kind):
    from lmchoice.answers.question import Prompt
    from lmchoice.answers.replies import Request

    model = lmchoice.load(tiny.save(tmp_path, kind))
    requests = [
        Request(Prompt("a cat " * n), lmchoice.Decoding(t), 8) for n in (1, 5, 9) for t in (0, 1.5)
    ]
    together = dict(pair for batch in model.replies(requests) for pair in batch)
    assert [together[i] for i in range(6)] == [
        next(model.replies([each]))[0][1] for each in requests
    ]


@pytest.fixture
def own_task(tmp_path):
    (tmp_path / "items.csv").write_text(
        "Jobs\n\nAlternative;Description\n" + "".join(f"j{i};job {i}\n" for i in range(6))
    )
    (tmp_path / "lots.csv").write_text(
        "alternative;bad;good\n" + "".join(f"l{i};0,{i};0,{10 - i}\n" for i in range(1, 7))
    )

    def write(task=(), **changes):
        texts = {
            "items": "items.csv",
            "lotteries": "lots.csv",
            "assess": "Judge {item}",
            "choose": "Pick\n{options}",
        }
        study = {
            "kind": "decisions",
            "task": texts | dict(task),
            "menus": 6,
            "temperatures": [1],
            "words": False,
        }
        (tmp_path / "s.yaml").write_text(json.dumps(study | changes))
        return tmp_path / "s.yaml"

    return write


def test_a_users_own_task_on_a_hosted_model_with_hosted_embeddings(own_task, tmp_path, cli):
    prompts = [{"name": "plain"}, {"name": "stern", "system": "Think hard."}]
    study = own_task(
        {"prefill": "Number:"}, models="openai:m", embedding="openai:e", prompts=prompts, **NO_FITS
    )
    with Fake(Parrot("1", "2", "I rate it {}")) as server:
        command = (
            "run",
            study,
            "--out",
            tmp_path / "run",
            "--base-url",
            server.url + "/v1",
            "--json",
        )
        planned = json.loads(cli(*command, "--dry-run").out)["costs"]
        summary = json.loads(cli(*command).out)
        sent = len(server.seen)
        assert json.loads(cli(*command, "--dry-run").out)["costs"]["openai:m"]["requests"] == 0
    assert (
        planned["openai:m"]["requests"] + planned["openai:e"]["requests"]
        == sent
        == 2 * (6 + 36) + 1
    )
    assert {each["kind"] for each in summary["consistency"]} == {"sampled"}
    assert "openai:m takes no prefill, so it was asked without one." in summary["cautions"]
    assert any("bad: 10%; good: 90%" in str(each.body) for each in server.seen)


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ({"choose": "{option}"}, {}, "unknown placeholder {option}"),
        ({"assess": None}, {}, "needs `assess`"),
        ({"lotteries": "wrong.csv"}, {}, "row 3: the probabilities sum to 1.2"),
        ({"lotteries": None}, {}, "number of `consequences`"),
        ({"menus": "menus.csv"}, {}, "menu '2' mixes items with lotteries"),
        ({"option": "{colour}"}, {}, "has no column 'colour'"),
        ({"option": "a gamble"}, {}, "gives every lottery one text"),
        ({}, {"sizes": [7]}, "larger than its pool of 6"),
        ({}, {"menus": 51}, "only 50 menus"),
        ({}, {"assessment_tokens": 100}, "past the model's context"),
        ({}, {"choice_models": ["m_9"]}, "no choice model 'm_9'"),
        ({}, {"contexts": ["uncertain"], "choice_models": ["m_21"]}, "needs risky choices"),
    ],
)
def test_bad_input_is_refused_before_any_weights_are_read(
    own_task, tmp_path, tiny_folder, cli, task, changes, message
):
    (tmp_path / "wrong.csv").write_text("alternative,bad,good\na,0.5,0.5\nb,0.6,0.6\n")
    (tmp_path / "menus.csv").write_text("menu,alternative\n1,l1\n1,l2\n2,l1\n2,j1\n")
    model = shutil.copytree(
        tiny_folder, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    done = cli("run", own_task(task, models=str(model), **changes), "--out", tmp_path / "run")
    assert done.status == 2
    assert message in done.err


@pytest.mark.parametrize(
    ("assessments", "choices", "written", "roles"),
    [
        ("frozen", "exact", 30, ["main", "main"]),
        ("regenerated", "sampled", 60, ["main", "main"]),
        ("both", "sampled", 60, ["main", "main", "frozen"]),
    ],
)
def test_assessments_are_frozen_or_regenerated(
    tmp_path, monkeypatch, assessments, choices, written, roles
):
    fitted = []
    monkeypatch.setattr(
        "lmchoice.studies.decisions.fitting.analyse", lambda found, *_: fitted.extend(found)
    )
    settings = {"contexts": ["uncertain"], "choice_models": "auto", "menus": 12, "choices": choices}
    run = run_study(tmp_path / "run", {"m": Chooser(drift=1)}, assessments=assessments, **settings)
    assert len(table(run, "assessments")) == written
    assert table(run, "consistency").role.tolist() == roles
    cool, hot = (each.uncertain.pool for each in fitted)
    assert np.array_equal(cool, hot) == (assessments == "frozen")


def test_a_model_deliberates_before_it_chooses(thinker_folder, tmp_path, open_report):
    study = {"kind": "decisions", "models": [thinker_folder], "contexts": ["risky"], "words": False}
    study |= {"temperatures": [1], "menus": 4, "sizes": [2], "orders": 2, "max_tokens": 8}
    lotteries = tmp_path / "lotteries.csv"
    lotteries.write_text("alternative,a,b\nx,0.1,0.9\ny,0.5,0.5\nz,0.8,0.2\nw,0.3,0.7\n")
    study["task"] = {"lotteries": str(lotteries), "choose": "{options}", "prefill": "I pick"}
    run = lmchoice.run(study | NO_FITS, tmp_path / "run", think=True, think_budget=30)
    shares, traces = table(run, "distributions").dropna(), table(run, "traces")
    assert set(shares.kind) == set(run.rows.kind) == {"estimated"}
    assert ((shares.lower <= shares.probability) & (shares.probability <= shares.upper)).all()
    assert traces.thought.str.startswith("<think>").all()
    assert traces.option.dropna().str.fullmatch(r"[12]\. [w-z]").all()
    assert "Some traces, and their answers" in open_report(run.path).inner_text("body")


def test_own_menus_of_money_lotteries_in_own_words(tmp_path, monkeypatch):
    rows = [(f"g{i}", 10 * i + 5, (10 - i) / 10) for i in range(1, 10)]
    (tmp_path / "money.csv").write_text(
        "alternative,outcome,probability,seller\n"
        + "".join(f"{n},${x},{p},shop {n}\n{n},-$5,{1 - p:.1f},\n" for n, x, p in rows)
    )
    pairs = [(a, b) for a in range(1, 10) for b in range(1, a)]
    (tmp_path / "menus.csv").write_text(
        "menu,alternative\n" + "".join(f"{a}{b},g{a}\n{a}{b},g{b}\n" for a, b in pairs)
    )

    def option_logits(self, text):
        found = re.findall(r"shop g\d: \$(\d+) at (\d+)% or -\$5 at (\d+)%$", text, re.MULTILINE)
        x, p, q = np.array(found, float).T
        return 0.5 * (x**0.7 * p - 5**0.7 * q) / 100 + [1, 0]

    monkeypatch.setattr(Chooser, "option_logits", option_logits)
    task = {"lotteries": "money.csv", "menus": "menus.csv", "choose": "{options}"}
    task |= {"option": "{seller}: {outcomes}", "outcome": "{outcome} at {probability}"}
    settings = {"task": task | {"separator": " or "}, "orders": "all", "choice_models": ["crra"]}
    run = run_study(tmp_path / "run", {"m": Chooser()}, **settings, hierarchical=True)
    assert len(table(run, "choices")) == 2 * len(pairs) * 2 * 2
    for fit in run.summary["fits"]:
        found = {name: each["median"] for name, each in fit["robust"]["parameters"].items()}
        assert found == pytest.approx(
            {"curvature": 0.7, "omega": 0.5 / fit["temperature"]}, rel=0.01
        )
    assert run.summary["hierarchical"][0]["forms"]["linear"]["effects"][0]["median"] < 0
    brief = {"chains": 2, "draws": 300}
    again = lmchoice.fit(run.path, "crra", lotteries=run.path / "tables/lotteries.csv", **brief)
    assert again["fits"][0]["parameters"]["omega"]["median"] == pytest.approx(1, rel=0.01)


def test_one_dominated_menu_gives_no_interval_and_no_claim(tmp_path):
    (tmp_path / "l.csv").write_text("alternative,a,b,c\nx,.1,.8,.1\ny,.2,.7,.1\nz,.5,0,.5\n")
    task = {"lotteries": "l.csv", "choose": "{options}"}
    run = run_study(tmp_path / "run", {"m": Chooser()}, task=task, menus=3, sizes=[2])
    text = " ".join(run.summary["findings"])
    assert "Only one menu has a dominated lottery" in text
    assert "nan" not in text
    assert "from chance" not in text


def test_reasons_come_first_under_a_cue(tiny_folder, tmp_path):
    study = {"kind": "decisions", "models": [tiny_folder], "words": False, "temperatures": [1]}
    study |= {"menus": 2, "sizes": [2], "orders": 1, "max_tokens": 4, "traces": 2, **NO_FITS}
    (tmp_path / "l.csv").write_text("alternative,a,b\nx,0.1,0.9\ny,0.5,0.5\nz,0.8,0.2\n")
    study["task"] = {"lotteries": str(tmp_path / "l.csv"), "choose": "{options}", "prefill": "I"}
    study["prompts"] = [{"name": "direct"}, {"name": "reasons", "cue": "So:"}]
    run = lmchoice.run(study, tmp_path / "run")
    assert dict(zip(run.rows.prompt, run.rows.kind, strict=True)) == {
        "direct": "exact",
        "reasons": "estimated",
    }
