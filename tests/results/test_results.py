"""The same tables from every source, and the comparison of any two."""

import numpy as np
import pandas as pd
import planted
import pytest
from chooser import standing_in
from fake_server import Fake, Parrot
from liker import Liker, Talker
from scipy import stats

import lmchoice
from lmchoice import InputError, ModelError
from lmchoice.results.metrics import mean_metrics

FRAME = pd.DataFrame({"id": ["x", "y"], "likes": ["fig=1", "pear=1"]})
SURVEY = {"prompt": "{likes}\n{options}", "labels": "letters"}
FRUIT = ["fig", "pear"]
SHARED = {"model", "decoding", "row", "valid_mass", "mode", "p_mode", "tv", "excluded", "kind"}


def run(out, model, **keys):
    study = {"kind": "survey", "models": [model], "table": FRAME, "options": FRUIT} | SURVEY | keys
    return lmchoice.run(study, out, quiet=True)


def test_a_study_as_a_dict_gives_what_pick_many_does(tmp_path):
    done, many = run(tmp_path, Liker()), lmchoice.pick_many(Liker(), FRAME, FRUIT, **SURVEY)
    for name in "rows", "distributions", "metrics":
        pd.testing.assert_frame_equal(getattr(done, name), getattr(many, name))


def test_a_run_keeps_its_own_results_when_the_folder_is_used_again(tmp_path):
    first, second = run(tmp_path, Liker()), run(tmp_path, Liker(position={1: 9}))
    assert first.rows["mode"].tolist() == FRUIT
    assert second.rows["mode"].tolist() == ["pear", "pear"]


def test_a_mistake_in_a_dict_is_named(tmp_path):
    with pytest.raises(InputError, match="the study: unknown key 'label'; did you mean 'labels'"):
        run(tmp_path, Liker(), label="letters")
    with pytest.raises(InputError, match="dry run has no results"):
        _ = lmchoice.run(
            {"kind": "survey", "models": Liker(), "prompt": "a", "range": (1, 2)},
            tmp_path / "a",
            dry_run=True,
        ).rows


def test_a_log_and_the_number_study_give_the_same_tables(tmp_path):
    log = pd.DataFrame({"id": list("xxxxyy"), "reply": ["fig", "fig", "pear", "?", "pear", "pear"]})
    tallied = lmchoice.tally(log, "reply", FRUIT, by="id")
    planted.write_run(
        tmp_path / "n", lambda *asked: planted.weighted(asked[3], float, 0.5), ranges=[4]
    )
    numbers = lmchoice.rebuild_report(tmp_path / "n")
    for source in tallied, numbers:
        assert set(source.rows) >= SHARED
        assert {"row", "option", "joint", "probability"} <= set(source.distributions)
        assert len(source.results) == len(source.rows)
    assert tallied.rows[["id", "valid_mass", "unparsed"]].to_numpy().tolist() == [
        ["x", 0.75, 1],
        ["y", 1, 0],
    ]
    assert numbers.distributions.probability[:4].tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert numbers.metrics.query("metric == 'tv'").estimate.tolist()[0] == pytest.approx(0.2)


def test_any_two_are_compared(tmp_path):
    many = lmchoice.pick_many(Liker(), FRAME, FRUIT, **SURVEY)
    done = run(tmp_path / "run", Liker())
    log = pd.DataFrame({"id": list("xxyy"), "reply": ["fig", "pear", "pear", "fig"]})
    tallied = lmchoice.tally(log, "reply", FRUIT[::-1], by="id", out=tmp_path / "log")
    apart = 1 / (1 + np.exp(-1)) - 0.5
    for a, b, tv in (
        (many, done, 0),
        (tallied, many, apart),
        (tmp_path / "run", tmp_path / "log", apart),
    ):
        [overall] = lmchoice.compare(a, b)["overall"]
        assert (overall["compared"], overall["max_tv"]) == (2, pytest.approx(tv, abs=1e-6))
    lmchoice.compare(many, tallied, tmp_path / "both")
    assert (tmp_path / "both" / "report.html").exists()
    with pytest.raises(InputError, match="got DataFrame"):
        lmchoice.compare(many, many.rows)


def test_a_list_of_prompts_matches_a_column_of_them():
    prompts = ["1/2", "2/2/1"]
    a, b = (
        lmchoice.pick_many(Talker(), p, [1, 2])
        for p in (prompts, pd.DataFrame({"prompt": prompts[::-1]}))
    )
    assert lmchoice.compare(a, b)["overall"][0]["compared"] == 2


def lines(weight=1.0, **columns):
    about = {"model": "m", "decoding": "T=1", "excluded": False, "weight": weight}
    return mean_metrics(pd.DataFrame(columns | about)).set_index("metric")


def test_intervals_are_students_and_wilsons():
    random = np.random.default_rng(0)
    scores, right = random.normal(5, 2, 30), (random.random(30) < 0.8).astype(float)
    found = lines(score=scores, accuracy=right)[["lower", "upper"]]
    wilson = stats.binomtest(int(right.sum()), 30).proportion_ci(method="wilson")
    assert found.loc["score"].tolist() == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )
    assert found.loc["accuracy"].tolist() == pytest.approx(wilson)


def test_weighted_intervals_cover_as_often_as_they_say():
    random = np.random.default_rng(1)
    found = [
        lines(random.lognormal(0, 0.7, 60), score=random.normal(size=60)).loc["score"]
        for _ in range(300)
    ]
    assert 0.91 <= np.mean([each.lower < 0 < each.upper for each in found]) <= 0.98


@pytest.mark.parametrize("kind", ["survey", "numbers"])
def test_two_servers_that_report_one_name_are_two_models(tmp_path, kind):
    with Fake(Parrot("1")) as one, Fake(Parrot("5")) as other:
        urls = [f"{server.url}/v1" for server in (one, other)]
        study = {
            "prompt": "Pick",
            "range": [1, 5],
            "models": [{"name": "openai:m", "base_url": u} for u in urls],
        }
        if kind == "numbers":
            study = {
                "conditions": ["chat"],
                "decodings": [{}],
                "ranges": [5],
                "translations": [],
                "choices": [],
            }
            study["models"] = [{"tuned": "openai:m", "base_url": url} for url in urls]
        rows = lmchoice.run(study | {"kind": kind, "samples": 2}, tmp_path, quiet=True).rows
    modes = rows.groupby("model", sort=False)["mode"].agg(set).to_dict()
    assert modes == {f"openai:m at {urls[0]}": {"1"}, f"openai:m at {urls[1]}": {"5"}}


def test_one_bad_revision_hides_no_other(tmp_path, monkeypatch):
    def opened(name, access, embeds):
        if access.revision == "bad":
            raise ModelError("m has no revision 'bad'")
        return Liker()

    monkeypatch.setattr("lmchoice.runner.runner.open_model", opened)
    models = [{"name": "m", "revision": revision} for revision in ("a", "bad", "c", "d")]
    done = run(tmp_path, None, models=models)
    assert list(done.failures) == ["m@bad"]
    assert done.rows.model.unique().tolist() == ["m@a", "m@c", "m@d"]


def test_a_server_whose_model_changes_is_not_passed_off_as_one(tmp_path, monkeypatch):
    with Fake() as server:
        asked = {"base_url": f"{server.url}/v1", "samples": 2, "out": tmp_path, "quiet": True}
        assert "served_as" not in lmchoice.pick_many("openai:m", ["a"], [1, 2], **asked).rows
        monkeypatch.setattr("fake_server.SERVED", "later")
        results = lmchoice.pick_many("openai:m", ["a", "b"], [1, 2], **asked)
    assert results.rows.served_as.tolist() == ["served-model-0613", "later"]
    assert "answered as later and as served-model-0613" in (tmp_path / "summary.json").read_text()


def test_an_unexpected_error_shows_its_traceback_if_asked(cli, tmp_path):
    broken = Liker()
    broken.first_logits = lambda text: 1 / 0
    (tmp_path / "s.yaml").write_text("kind: survey\nmodels: m\nprompt: a\noptions: [A, B]")
    with standing_in({"m": broken}):
        plain, verbose = (
            cli("run", tmp_path / "s.yaml", "--out", tmp_path / "o", *f)
            for f in ([], ["--verbose"])
        )
    assert "ZeroDivisionError" in plain.err
    assert ("Traceback" in plain.err, "Traceback" in verbose.err) == (False, True)


def test_kl_is_from_the_target_or_from_uniform_and_blank_where_infinite(tmp_path):
    frame = FRAME.assign(target=["1|3", "fig"])
    aimed, free = (lmchoice.pick_many(Liker(), f, FRUIT, **SURVEY) for f in (frame, FRAME))
    assert aimed.rows.kl[0] == pytest.approx(stats.entropy(aimed[0].probabilities, [1, 3]))
    assert np.isnan(aimed.rows.kl[1])
    assert free.rows.kl[0] == pytest.approx(free[0].entropy_deficit)
    assert "kl" in free.metrics.metric.tolist()


def test_a_pool_of_right_answers_has_no_kl_in_which_errors_cancel():
    judged = lmchoice.pick_many(Liker(), FRAME.assign(target=FRUIT[:2]), FRUIT[:2], **SURVEY)
    pooled = judged.tables["questions"]
    assert pooled.tv.notna().all()
    assert pooled.kl.isna().all()
