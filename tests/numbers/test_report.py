"""Analyses, findings and the page, on planted runs."""

import json

import numpy as np
import pandas as pd
import pytest
from planted import weighted, write_run
from scipy.stats import binomtest

import lmchoice
from lmchoice.studies.numbers.analyses import sign_test

FEW = [{"temperature": 1}, {"temperature": 1, "top_k": 40}, {"temperature": 0}]


def table(path, name):
    return pd.read_csv(path / "tables" / f"{name}.csv", keep_default_na=False, na_values=[""])


def heuristic_tuning(line, condition, wording, n, decoding):
    """Line 6's base has little valid mass; line 7 never answers in chat."""
    if decoding.greedy or (line, condition) == (7, "chat"):
        return np.zeros(n)
    if condition == "base":
        return weighted(n, lambda k: 1, 0.05 if line == 6 else 0.9)
    if decoding.top_k:
        return weighted(n, lambda k: k == 17)
    odd = 0.5 if wording == "terse" else 2
    return weighted(n, lambda k: 0 if k in (1, n) else 9 + line if k == 17 else odd if k % 2 else 1)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    path = tmp_path_factory.mktemp("planted") / "run"
    return lmchoice.rebuild_report(
        write_run(path, heuristic_tuning, 8, ranges=[30, 100], decodings=FEW)
    )


def expected_tv(line, wording="plain"):
    p = heuristic_tuning(line, "prefill", wording, 30, lmchoice.Decoding())
    return np.abs(p - 1 / 30).sum() / 2


@pytest.mark.parametrize(("up", "down"), [(15, 0), (10, 5), (1, 0), (3, 3)])
def test_the_sign_test_is_scipys(up, down):
    changes = pd.Series([1.0] * up + [-1.0] * down + [0.0])
    assert sign_test(changes) == pytest.approx(binomtest(up, up + down).pvalue)


def test_tuning_is_summarised_over_the_retained_pairs(planted):
    row = table(planted.path, "tuning").query("measure == 'tv' and n == 30").iloc[0]
    kept = [0, 1, 2, 3, 4, 5, 7]
    changes = [expected_tv(line) for line in kept]
    assert (row["count"], row.up, row.down, row.sign_test_p) == (7, 7, 0, 2 / 2**7)
    assert [row.q25, row["median"], row.q75] == pytest.approx(
        np.quantile(changes, [0.25, 0.5, 0.75])
    )
    terse = np.median([expected_tv(line, "terse") for line in kept])
    assert [row.wording_low, row.wording_high] == pytest.approx(sorted([terse, row["median"]]))


def test_every_exclusion_is_in_the_ledger_with_its_reason(planted):
    ledger = table(planted.path, "exclusions")
    cells = 4 * 2  # wordings and ranges
    assert ledger.excluded.value_counts().to_dict() == {
        "everywhere": (24 + 2) * cells,
        "from_prior": cells,
    }
    assert set(ledger.query("excluded == 'from_prior'").model) == {"base6"}
    assert ledger.reason.str.contains("valid mass below").all()
    greedy = table(planted.path, "rows").query("decoding == 'greedy'")
    assert greedy[["tv", "mode", "entropy_deficit", "support"]].isna().all(axis=None)


def test_sampler_modes_ranges_and_named_integers(planted):
    sampler = table(planted.path, "sampler").query("n == 30").set_index("group")
    added = [29 / 30 - expected_tv(line) for line in [*range(8), *range(7)]]
    assert sampler["median"].tolist() == pytest.approx([0, np.median(added)])
    assert sampler.support_lost.tolist() == [0, 27]
    assert sampler["count"].tolist() == [8, 15]  # only the first threshold applies here

    modes = table(planted.path, "modes").query("n == 100 and group == 'tuned'")
    assert modes[["mode", "conditions", "earlier_studies"]].to_numpy().tolist() == [
        [17, 15, False], [37, 0, True], [47, 0, True], [73, 0, True]
    ]  # fmt: skip
    ranges = table(planted.path, "ranges").query("n == 30").set_index("group")["median"]
    assert ranges.tuned == pytest.approx((29 / 30 - np.median(added)) / (29 / 30))
    named = table(planted.path, "named").query("n == 30").iloc[0]
    assert (named.up, named.base_over_uniform) == (7, pytest.approx(1))
    assert named.tuned_over_uniform == pytest.approx(30 * 12 / (14 + 26 + 12))


def test_findings_state_effects_absences_and_dependence_on_wording(planted):
    text = " ".join(planted.summary["findings"])
    assert "tuning moved the distribution away from uniform" in text
    assert "7 of 7 pairs" in text
    assert "tuned checkpoints avoid the endpoints (0.00" in text
    assert "Base checkpoints show no clear preference for or against the endpoints (1.00" in text
    assert "favour or avoid odd numbers depending on the wording (2.00" in text
    assert "share the avoidance of endpoints" in text
    assert "not checked against sampled generations" in text
    assert json.loads((planted.path / "summary.json").read_text()) == planted.summary


@pytest.mark.parametrize(
    ("lines", "joint", "expected"),
    [
        (1, heuristic_tuning, "This rests on one pair"),
        (1, lambda line, c, w, n, d: weighted(n, lambda k: 1), "almost unchanged"),
        (
            6,
            lambda line, c, w, n, d: weighted(n, lambda k: k ** ((c == "base") == line % 2)),
            "no general effect",
        ),
        (1, lambda line, c, w, n, d: np.zeros(n), "could not be measured"),
    ],
)
def test_weak_evidence_is_called_so(tmp_path, lines, joint, expected):
    run = lmchoice.rebuild_report(
        write_run(tmp_path / "run", joint, lines, ranges=[30], decodings=FEW)
    )
    assert expected in run.summary["findings"][0]


def test_two_runs_are_compared_by_temperature(planted, tmp_path, cli):
    def shifted(line, condition, wording, n, decoding):
        joint = heuristic_tuning(line, condition, wording, n, decoding)
        return (
            weighted(n, lambda k: k == 2)
            if decoding.greedy
            else 0.9 * joint + 0.1 * joint.sum() * np.eye(n)[0]
        )

    other = write_run(
        tmp_path / "b", shifted, 6, ranges=[30], conditions=["prefill"], decodings=FEW
    )
    done = cli("compare", planted.path, other, "--json", "--out", tmp_path / "both")
    row = json.loads(done.out)["by_temperature"][0]
    assert (row["rows"], row["same_mode"], row["median_tv"]) == (48, 1, pytest.approx(0.1))
    assert "24 of them in one run only" in " ".join(cli("compare", planted.path, other).out.split())
    assert cli("report", tmp_path / "both").status == 0
    reworded = [{"name": "plain", "chat": "Other {N}"}]
    third = write_run(tmp_path / "c", shifted, ranges=[30], conditions=["chat"], wordings=reworded)
    assert "share no cell" in cli("compare", planted.path, third).err


def test_a_run_is_compared_as_it_was_when_its_folder_is_used_again(tmp_path):
    first, _ = (
        lmchoice.rebuild_report(
            write_run(tmp_path / "run", heuristic_tuning, lines, ranges=[30], decodings=FEW[:1])
        )
        for lines in (2, 1)
    )
    assert lmchoice.compare(first, first)["by_temperature"][0]["rows"] == len(first.rows)


def test_a_shared_base_is_compared_once_and_under_the_first_threshold_alone(tmp_path):
    models = [{"base": "base", "tuned": tuned} for tuned in ("one", "other")]
    a, b = (
        write_run(
            tmp_path / name,
            lambda *asked, mass=mass: weighted(asked[3], float, mass),
            models=models,
            conditions=["base"],
            ranges=[5],
            decodings=FEW[:1],
        )
        for name, mass in (("a", 0.9), ("b", 0.05))
    )
    row = lmchoice.compare(a, b)["by_temperature"][0]
    assert (row["rows"], row["median_tv"]) == (4, pytest.approx(0))  # one for each wording


def test_the_selectors_change_the_chart(planted, open_report):
    page = open_report(planted.path)
    assert page.locator("h2").first.text_content() == "Findings"
    chart = page.locator(".explorer")
    assert f"TV {expected_tv(0):.3f}" in chart.inner_text()
    page.get_by_label("model", exact=True).select_option("L3")
    assert f"TV {expected_tv(3):.3f}" in chart.inner_text()
    page.get_by_label("range", exact=True).select_option("1 to 100")
    assert chart.locator("rect").count() == 100
    page.get_by_label("decoding", exact=True).select_option(label="T=1, top-k 40")
    assert chart.locator("rect title").nth(16).text_content() == "17: 100%"
    page.get_by_label("condition", exact=True).select_option("base")
    assert "TV 0.000" in chart.inner_text()
    page.get_by_label("decoding", exact=True).select_option(label="greedy")
    assert "no analysis uses this row" in chart.inner_text()


def test_figures_show_and_save(planted, open_report):
    page = open_report(planted.path)
    widths = page.eval_on_selector_all("figure img", "all => all.map(each => each.naturalWidth)")
    assert len(widths) == 5
    assert min(widths) > 0
    for kind in "svg", "pdf":
        with page.expect_download() as download:
            page.locator(f"a[download='tuning.{kind}']").click()
        assert (
            download.value.path().read_bytes()
            == (planted.path / f"figures/tuning.{kind}").read_bytes()
        )


def test_prompts_and_names_stay_text(tmp_path, open_report):
    prompt = '=HYPERLINK("x") </script><img src=x onerror=alert(1)> {N}'
    name = "@<b>$x_$</b>"
    settings = {
        "wordings": [{"name": name, "chat": prompt, "prefill": "-", "base": prompt}],
        "models": [{"name": name, "base": "a", "tuned": "b"}],
    }
    path = write_run(tmp_path / "run", heuristic_tuning, ranges=[30], decodings=FEW, **settings)
    lmchoice.rebuild_report(path)
    page = open_report(path)
    assert page.locator(".explorer pre").text_content() == prompt
    assert page.locator("main b, img[src=x]").count() == 0
    assert set(table(path, "prompts").prompt) == {"'" + prompt}
    assert set(table(path, "distributions").line) == {"'" + name}
