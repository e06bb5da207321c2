"""The estimators, against scikit-learn, SciPy and ppi_py, and against planted truths."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve

import lmchoice
from lmchoice import InputError
from lmchoice.results.evaluation.judged import majority
from lmchoice.results.evaluation.ranks import correlations
from lmchoice.results.intervals import Clusters, mean

BY_P = {"truth": "truth", "probabilities": {"yes": "p"}}


def figures(frame, *columns, **keywords):
    return lmchoice.evaluate(frame, *columns, **keywords).metrics.set_index("metric")


def verdicts(seed, items, each=1, sureness=2.0):
    """The rows of an item are copies, which no interval may take for new evidence."""
    random = np.random.default_rng(seed)
    logit = random.normal(0.3, 2, items)
    truth = np.where(random.random(items) < special.expit(logit), "yes", "no")
    frame = pd.DataFrame(
        {"item": range(items), "p": special.expit(sureness * logit), "truth": truth}
    )
    return frame.loc[frame.index.repeat(each)].reset_index(drop=True)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_class_metrics_are_scikit_learns(size, weighted):
    random, names = np.random.default_rng(size), list("abcd")[:size]
    p = random.dirichlet(np.ones(size), 300)
    truth = np.array([random.choice(names, p=row) for row in p])
    weights, said = random.lognormal(size=300) ** weighted, np.take(names, p.argmax(1))
    frame = pd.DataFrame(p, columns=names).assign(truth=truth, w=weights)
    made = lmchoice.evaluate(frame, truth="truth", probabilities={n: n for n in names}, weight="w")
    expected = {
        "accuracy": oracle.accuracy_score(truth, said, sample_weight=weights),
        "kappa": oracle.cohen_kappa_score(truth, said, sample_weight=weights),
        "brier": oracle.brier_score_loss(truth, p, sample_weight=weights),
        "log_loss": oracle.log_loss(truth, p, sample_weight=weights),
    }
    assert made.metrics.set_index("metric").estimate[[*expected]].to_dict() == pytest.approx(
        expected
    )
    table = made.tables["confusion"].pivot(index="truth", columns="answer")
    np.testing.assert_allclose(table.rows, oracle.confusion_matrix(truth, said))
    shares = oracle.confusion_matrix(truth, said, sample_weight=weights, normalize="true")
    np.testing.assert_allclose(table.share, shares)


def test_the_reliability_table_is_scikit_learns_and_gives_the_ece():
    frame = verdicts(0, 500)
    made, right = lmchoice.evaluate(frame, **BY_P), (frame.p > 0.5) == (frame.truth == "yes")
    accuracy, confidence = calibration_curve(right, np.maximum(frame.p, 1 - frame.p), n_bins=10)
    bins = made.tables["reliability"]
    np.testing.assert_allclose([bins.accuracy, bins.confidence], [accuracy, confidence])
    ece = made.metrics.set_index("metric").estimate["ece"]
    assert ece == pytest.approx(np.average(abs(accuracy - confidence), weights=bins.rows))


def test_a_calibrated_judges_interval_holds_zero_and_a_brash_ones_does_not():
    lower = [figures(verdicts(1, 2000, sureness=s), **BY_P).lower["ece"] for s in (1, 3)]
    assert lower[0] == 0
    assert lower[1] > 0.08


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 40), st.integers(1, 3)), min_size=4))
def test_rank_correlations_are_scipys_with_ties_and_with_weights_as_copies(rows):
    x, y, copies = np.array(rows).T
    found = correlations(x / 3, y.astype(float), copies.astype(float))
    if len(set(x)) == 1 or len(set(y)) == 1:
        assert not found
        return
    x, y = x.repeat(copies), y.repeat(copies)
    assert found["spearman"].value == pytest.approx(stats.spearmanr(x, y)[0], abs=1e-9)
    assert found["kendall"].value == pytest.approx(stats.kendalltau(x, y)[0], abs=1e-9)


def test_a_rows_influence_on_a_correlation_is_the_derivative_by_its_weight():
    random = np.random.default_rng(0)
    x, weights = random.integers(0, 6, 30).astype(float), random.lognormal(size=30)
    y = (x + 2 * random.normal(size=30)).round()
    at = correlations(x, y, weights)
    for row in range(30):
        moved = correlations(x, y, weights * (1 + 1e-6 * (np.arange(30) == row)))
        for name, statistic in at.items():
            slope = (moved[name].value - statistic.value) / 1e-6
            assert statistic.influence[row] == pytest.approx(slope, abs=1e-6)


def test_copies_of_an_item_narrow_no_interval():
    once, copied = (verdicts(2, 200, each) for each in (1, 6))
    alone, clustered = figures(once, **BY_P), figures(copied, **BY_P, cluster="item")
    names = ["accuracy", "kappa", "brier", "log_loss", "ece"]
    ends = [
        each.loc[names, ["lower", "upper"]] for each in (alone, clustered, figures(copied, **BY_P))
    ]
    np.testing.assert_allclose(ends[1], ends[0], atol=0.006)
    assert (np.diff(ends[2]) < 0.5 * np.diff(ends[0])).all()


def test_two_ways_of_clustering_cover_where_one_does_not():
    random, codes = np.random.default_rng(0), np.indices((30, 30)).reshape(2, -1)
    covered = np.zeros(2)
    for _ in range(400):
        values = random.normal(size=(2, 30))[[[0], [1]], codes].sum(0) + random.normal(size=900)
        ends = [Clusters(ways).interval(mean(values, np.ones(900))) for ways in (codes, codes[:1])]
        covered += [each.lower < 0 < each.upper for each in ends]
    assert 0.92 <= covered[0] / 400 <= 0.98
    assert covered[1] / 400 < 0.9


def test_a_perfect_judge_still_has_intervals():
    frame = pd.DataFrame({"a": [1, 2, 3, 4, 5] * 6})
    found = figures(frame.assign(t=frame.a), "a", "t").loc[["accuracy", "kappa", "spearman"]]
    assert found.estimate.tolist() == pytest.approx([1, 1, 1])
    assert found.lower.between(0.8, 0.95).all()


def test_an_interval_from_few_rows_stays_within_what_is_possible():
    found = figures(pd.DataFrame({"p": [0.99, 0.6], "truth": ["no", "yes"]}), **BY_P)
    assert found.upper[["accuracy", "brier", "ece", "kappa"]].max() == 1


def scored(seed, rows, labels, noise=0.5):
    random = np.random.default_rng(seed)
    truth = random.normal(3, 1, rows)
    frame = pd.DataFrame({"judge": 1 + truth + random.normal(0, noise, rows), "all": truth})
    return frame.assign(truth=frame["all"][:labels])


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.5, 3])
def test_the_corrected_mean_is_ppi_pys(noise):
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    frame = scored(0, 4000, 500, noise)
    data = [each.to_numpy() for each in (frame.truth[:500], frame.judge[:500], frame.judge[500:])]
    found = figures(frame, "judge", "truth").loc["corrected_mean"]
    assert found.estimate == pytest.approx(ppi_mean_pointestimate(*data)[0], abs=1e-9)
    # It takes the normal point, and we take Student's.
    widths = found.upper - found.lower, np.ptp(ppi_mean_ci(*data, alpha=0.05))
    assert 1 < widths[0] / widths[1] < 1.005


def test_so_many_more_labels_give_the_width_that_was_wanted():
    def needed(labels, width):
        made = lmchoice.evaluate(scored(1, 20_000, labels), "judge", "truth", width=width)
        return made.summary["labels_needed"][0]

    assert needed(400 + needed(400, 0.05)["more"], 1)["width_now"] == pytest.approx(0.05, rel=0.08)
    assert (needed(400, 1)["more"], needed(400, 0.02)["more"]) == (0, None)


def test_labels_that_are_no_random_sample_are_pointed_out():
    frame = scored(2, 2000, 200)
    picked = frame.assign(truth=frame["all"].where(frame.judge > 4.5))
    notes = [" ".join(lmchoice.evaluate(f, "judge", "truth").notes) for f in (frame, picked)]
    assert ["do not look like a random sample" in text for text in notes] == [False, True]


def test_a_rate_is_corrected_for_a_judge_that_leans():
    random = np.random.default_rng(3)
    truth = random.random(5000) < 0.3
    said = truth | (random.random(5000) < 0.15)
    frame = pd.DataFrame({"said": said}).assign(truth=pd.Series(truth[:300], dtype=object))
    found = figures(frame, "said", "truth")
    assert found.option["corrected_mean"] == "True"
    assert (
        found.lower["corrected_mean"]
        < 0.3
        < found.upper["corrected_mean"]
        < found.lower["model_mean"]
    )


def test_calibration_finds_the_temperature_and_applies_to_new_rows(tmp_path):
    made = lmchoice.evaluate(verdicts(4, 4000, sureness=2), calibrate=True, **BY_P)
    assert made.calibration.slope == pytest.approx(0.5, abs=0.04)
    before = made.metrics.set_index("metric")
    assert before.upper["calibrated_ece"] < before.lower["ece"]
    made.calibration.save(tmp_path / "c.json")
    new = verdicts(5, 50, sureness=2)
    keywords = {"probabilities": {"yes": "p"}, "calibration": tmp_path / "c.json"}
    applied = lmchoice.evaluate(new, **keywords).rows.calibrated_yes
    reverse = lmchoice.evaluate(new, options=["no", "yes"], **keywords).rows.calibrated_yes
    np.testing.assert_allclose(reverse, applied)
    np.testing.assert_allclose(applied, verdicts(5, 50, sureness=1).p, atol=0.03)
    np.testing.assert_allclose(made.calibration.apply(np.c_[new.p, 1 - new.p])[:, 0], applied)
    with pytest.raises(InputError, match="calibration is for the options yes and no"):
        lmchoice.evaluate(new, **keywords | {"probabilities": {"x": "p"}, "options": ["x", "y"]})


def test_no_item_is_calibrated_by_its_own_label():
    frame = verdicts(6, 40, each=3)
    changed = frame.assign(
        truth=frame.truth.mask(frame.item == 0, "no" if frame.truth[0] == "yes" else "yes")
    )
    a, b = (
        lmchoice.evaluate(f, calibrate=True, cluster="item", **BY_P).rows.calibrated_yes
        for f in (frame, changed)
    )
    assert a[:3].tolist() == b[:3].tolist()
    assert (a != b).mean() == 0.8


@pytest.mark.slow
@pytest.mark.parametrize("each", [1, 5])
def test_the_error_guarantee_holds_and_decides_something(each):
    everyone = verdicts(0, 200_000, sureness=1)
    sure = np.maximum(everyone.p, 1 - everyone.p).to_numpy()
    errors, decided = [], []
    for seed in range(1, 101):
        frame = verdicts(seed, 600, each, sureness=1)
        made = lmchoice.evaluate(frame, max_error=0.15, cluster="item", **BY_P)
        taken = sure > (made.summary["triage"][0]["confidence_above"] or 1)
        errors.append(1 - sure[taken].mean() if taken.any() else 0)
        decided.append(taken.mean())
    assert np.mean(np.array(errors) > 0.15) <= 0.05
    assert np.mean(decided) > 0.35


def test_a_judge_that_is_surest_when_wrong_decides_nothing():
    frame = verdicts(7, 2000)
    made = lmchoice.evaluate(frame.assign(p=1 - frame.p), max_error=0.2, **BY_P)
    assert len(made.review) == 2000


def test_the_review_list_has_the_unsure_rows_labelled_or_not():
    frame = verdicts(8, 3000)
    made = lmchoice.evaluate(frame.assign(truth=frame.truth[:1500]), max_error=0.1, **BY_P)
    unsure = (
        np.maximum(frame.p, 1 - frame.p) <= made.summary["triage"][0]["confidence_above"] + 1e-12
    )
    assert sorted(made.review.row.astype(int)) == (frame.index[unsure] + 1).tolist()
    assert 0 < unsure[1500:].sum() < 1500
    assert made.review.confidence.is_monotonic_increasing


def test_raters_are_set_beside_the_model_like_for_like():
    random = np.random.default_rng(9)
    truth = random.integers(1, 6, 200)
    frame = pd.DataFrame({n: (truth + random.integers(-1, 2, 200)).clip(1, 5) for n in "mxyz"})
    found = figures(frame, "m", ["x", "y", "z"]).estimate
    for prefix, pairs in ("rater", ["xy", "xz", "yz"]), ("model_rater", ["mx", "my", "mz"]):
        for name, measure in (
            ("kappa", oracle.cohen_kappa_score),
            ("mae", oracle.mean_absolute_error),
        ):
            each = [measure(frame[a], frame[b]) for a, b in pairs]
            assert found[f"{prefix}_{name}"] == pytest.approx(np.mean(each))
    assert found["spearman"] == pytest.approx(
        stats.spearmanr(frame.m, frame[[*"xyz"]].sum(axis=1))[0]
    )


def test_a_majority_needs_no_rival():
    votes = np.array([[0, 1, 1], [0, 1, 2], [-1, -1, 2], [-1, -1, -1], [0, 1, -1], [0, 0, 0]])
    assert majority(votes).tolist() == [1, -1, 2, -1, -1, 0]
