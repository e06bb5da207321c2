"""A survey's numbers, against arithmetic done by hand."""

import json
from math import log

import numpy as np
import pytest
from chooser import standing_in
from liker import Liker
from scipy.stats import wasserstein_distance

import lmchoice
from lmchoice import InputError

YES_75, YES_25 = f"yes={log(3)}", f"no={log(3)}"
PEOPLE = [
    {"id": "ann", "likes": YES_75, "age": "young", "weight": 3},
    {"id": "bo", "likes": f"{YES_25} babble={log(16)}", "age": "Young", "weight": 1},
    {"id": "cy", "likes": "", "age": "old", "weight": 4},
]
ASKED = {"rows": PEOPLE, "options": ["yes", "no"], "groups": ["age"]}


def test_rows_count_by_weight_whatever_their_valid_mass(survey):
    _, tables = survey(**ASKED, target=[40, 60])
    assert tables["rows"].valid_mass.tolist() == pytest.approx([1, 0.2, 1], rel=1e-5)
    yes = tables["shares"].query("option == 'yes'").set_index("group").probability
    assert yes.to_dict() == pytest.approx({"all": 4.5 / 8, "age=young": 2.5 / 4, "age=old": 0.5})
    questions = tables["questions"]
    assert questions.tv[0] == pytest.approx(4.5 / 8 - 0.4)
    assert questions.tv[1:].isna().all()  # a population's target is no group's
    assert questions.valid_mass[0] == pytest.approx(7.2 / 8)
    assert tables["groups"].valid_mass.tolist() == pytest.approx([7.2 / 8, 3.2 / 4, 1])


def test_a_row_with_too_little_valid_mass_leaves_with_its_target(survey):
    rows = [row | {"target": t} for row, t in zip(PEOPLE, ["yes", "no", "1|1"], strict=True)]
    done, tables = survey(**ASKED | {"rows": rows}, exclude=0.3)
    assert tables["rows"].excluded.tolist() == [False, True, False]
    assert tables["shares"].target[0] == pytest.approx(5 / 7)
    assert tables["shares"].probability[0] == pytest.approx(4.25 / 7)
    assert any("left out of what is pooled" in text for text in done.summary["cautions"])


def test_people_crossed_with_questions_meet_a_table_of_targets(survey):
    files = {
        "people.csv": "age,town,likes,weight\nyoung,a,tea=1,1\nold,a,,1\nold,b,tea=-1,2\n",
        "items.csv": "question,options\nDrink?,tea|milk\nPet?,cat|dog|eel\n",
        "goals.csv": "question,age,town,option,share\ndrink?,,,tea,30%\nDrink?,,,Milk,70%\n"
        "Drink?,OLD,b,milk,1\nPet?,young,,eel,2\nPet?,young,,cat,6\nPet?,young,,dog,0\n",
    }
    keys = {"table": ["people.csv", "items.csv"], "groups": ["age", "town"], "targets": "goals.csv"}
    _, tables = survey(files=files, **keys, prompt="{likes} {question}\n{options}")
    tea = 1 / (1 + np.exp(-1))
    tv = tables["questions"].dropna(subset="tv").set_index(["question", "group"]).tv
    assert tv.to_dict() == pytest.approx(
        {
            ("Drink?", "all"): (tea + 0.5 + 2 * (1 - tea)) / 4 - 0.3,
            ("Drink?", "age=old, town=b"): 1 - tea,
            ("Pet?", "age=young"): 0.75 - 1 / 3,
        }
    )


def test_options_in_another_order_are_pooled_by_their_text(survey):
    rows = [{"question": "q", "likes": YES_75, "options": o} for o in ("yes|no", "no|yes")]
    _, tables = survey(rows=rows)
    assert tables["shares"].probability.tolist() == pytest.approx([0.75, 0.25])


def test_expected_score_and_distance_along_a_scale(survey):
    row = {"likes": f"low={log(2)}", "options": "high|low|mid", "scores": "10|1|4"}
    _, tables = survey(rows=[row | {"target": "0.5|0.1|0.4"}])
    line, p = tables["questions"].iloc[0], [0.25, 0.5, 0.25]
    assert (line.score, line.target_score) == pytest.approx((4, 6.7))
    assert line.score_sd == pytest.approx(13.5**0.5)
    moved = wasserstein_distance([10, 1, 4], [10, 1, 4], p, [0.5, 0.1, 0.4])
    assert line.wasserstein == pytest.approx(moved)


def test_scores_come_from_numbers_or_an_ordinal_scale_and_scales_are_not_mixed(survey):
    rows = [{"likes": "", "options": each} for each in ("0|2.5|20", "a|b")]
    _, plain = survey(rows=rows)
    _, ordinal = survey(rows=rows, ordinal=True)
    assert plain["rows"].score.tolist() == pytest.approx([7.5, np.nan], nan_ok=True)
    assert ordinal["rows"].score.tolist() == pytest.approx([7.5, 1.5])
    assert ordinal["groups"].score.isna().all()


def test_a_row_is_audited_as_pick_would(survey):
    liker = Liker(position={0: 1}, label={"C": 0.5})
    row = {"likes": "b=0.7", "options": "a|b|c|d"}
    _, tables = survey(liker, rows=[row], orders="all", decodings="standard")
    ds = lmchoice.sweep(liker, "b=0.7\n{options}", list("abcd"), labels="letters", orders="all")
    assert tables["distributions"].joint.tolist() == pytest.approx([p for d in ds for p in d.joint])
    assert tables["rows"].flip_rate.tolist() == pytest.approx([d.audit.flip_rate for d in ds])
    assert tables["rows"].label_tv.tolist() == pytest.approx([d.audit.pull("label") for d in ds])
    orders = tables["orders"].query("decoding == 'T=1'")
    assert orders.groupby("option").joint.mean().tolist() == pytest.approx(ds[20].joint)
    assert orders.groupby("label").probability.mean().idxmax() == "A"


def test_duplicates_match_a_simulation_and_the_widest_valid_setting_is_best(survey):
    row = {"likes": "a=6 b=4 c=2 d=1 babble=-1", "options": "a|b|c|d|e|f"}
    heats = [{"temperature": t} for t in (0, 1, 5)]
    done, tables = survey(rows=[row], decodings=heats, draws=50)
    p = tables["distributions"].query("decoding == 'T=1'").probability.to_numpy()
    seen = (np.random.default_rng(0).multinomial(50, p / p.sum(), 20_000) > 0).sum(1)
    assert tables["diversity"].duplicates[:2].tolist() == pytest.approx(
        [49, 50 - seen.mean()], abs=0.02
    )
    assert tables["diversity"].best.tolist() == [False, False, True]
    assert any(text.startswith("T=5 best trades") for text in done.summary["findings"])


def test_sampled_rows_that_share_a_prompt_do_not_add_precision(survey):
    rows = [{"likes": text, "g": g} for text, g in (("", "same"),) * 4] + [
        {"likes": f"x={n}", "g": "apart"} for n in range(4)
    ]
    _, tables = survey(Liker(exact=False), rows=rows, options=[0, 1], groups=["g"], draws=9)
    se = tables["questions"].set_index("group").score_se
    assert (se["g=same"], se["g=apart"]) == pytest.approx((0.05, 0.025), rel=0.05)
    assert set(tables["distributions"].kind) == {"sampled"}
    assert tables["distributions"]["count"].sum() == 800
    assert tables["questions"].noise_tv.notna().all()
    assert tables["diversity"].duplicates.isna().all()


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--max-tv", 0.2, "--min-valid-mass", 0.7], 0, ""),
        (["--max-tv", 0.1], 1, "TV is 0.1625, above 0.1"),
        (
            ["--min-valid-mass", 0.85],
            1,
            "valid mass is 0.8, below 0.85, for 'yes | no' (age=young)",
        ),
        (["--orders", "all", "--max-flip-rate", 0], 0, ""),
        (["--max-flip-rate", 0], 2, "needs `orders`"),
        (["--max-tv", 7], 2, "max_tv"),
    ],
)
def test_thresholds_set_the_exit_status(survey, cli, tmp_path, flags, status, said):
    survey(**ASKED, target=[40, 60])
    with standing_in({"liker": Liker()}):
        ran = cli("run", tmp_path / "study.yaml", "--out", tmp_path / "out", "--json", *flags)
    assert ran.status == status
    assert said in ran.err
    assert status == 2 or json.loads(ran.out)["passed"] == (status == 0)


def test_a_flip_rate_or_an_unmeasurable_figure_fails_its_threshold(survey):
    done, _ = survey(Liker(position={0: 0.5}), **ASKED, orders="all", max_flip_rate=0.4)
    assert done.summary["thresholds"][0]["worst"] == pytest.approx(0.5)
    assert not done.passed
    mute = {"decodings": [{"temperature": 0}], "orders": 2, "draws": 5}
    done, _ = survey(Liker(babble=9), **ASKED, **mute, max_tv=1, max_flip_rate=1)
    assert ["cannot be measured" in text for text in done.summary["breaches"]] == [True, True]


def test_an_edit_computes_only_what_changed_across_windows(survey, monkeypatch):
    monkeypatch.setattr("lmchoice.runner.work.WINDOW", 5)
    rows = [{"likes": f"a={n / 10}"} for n in range(12)]
    _, whole = survey(liker := Liker(), rows=rows, options=["a", "b"])
    assert liker.read == 12
    assert whole["rows"].p_mode.tolist() == pytest.approx(1 / (1 + np.exp(-np.arange(12) / 10)))
    survey(liker, rows=[{"likes": "b=1"}, *rows], options=["a", "b"], target=[1, 3])
    assert liker.read == 13


def test_two_runs_are_matched_by_content_not_by_place(survey, cli, tmp_path):
    rows = [{"likes": YES_75}, {"likes": ""}, {"likes": "x=1"}]
    survey(out="a", rows=rows, options=["yes", "no"], target={"yes": 1})
    other = {"new": Liker(content={"no": log(3)})}
    survey(
        other, out="b", rows=rows[1::-1], options=["no", "yes"], models=["new"], target={"yes": 1}
    )
    ran = cli("compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "c", "--json")
    summary = json.loads(ran.out)
    [line] = summary["overall"]
    assert (line["compared"], line["median_tv"], line["max_tv"]) == pytest.approx((2, 0.25, 0.25))
    assert (line["pooled_tv_a"], line["pooled_tv_b"]) == pytest.approx((1.25 / 3, 0.625))
    assert summary["cautions"] == ["1 rows of run a and 0 of run b have no match."]
    assert lmchoice.rebuild_report(tmp_path / "c").summary == summary
    assert lmchoice.compare(tmp_path / "a", tmp_path / "a")["overall"][0]["max_tv"] == 0
    survey(out="d", rows=rows, options=["yes", "never"])
    with pytest.raises(InputError, match="share no row"):
        lmchoice.compare(tmp_path / "a", tmp_path / "d")


def test_the_page_shows_the_target_and_keeps_text_as_text(survey, open_report):
    hostile = "</script><img src=x onerror=alert(1)>"
    rows = [
        {"id": f"=1+{n}", "question": hostile, "likes": hostile, "group": f"${n}$", "target": "1|3"}
        for n in range(2)
    ]
    done, tables = survey(rows=rows, options=[hostile, "@b"], orders="all", ordinal=True)
    page = open_report(done.path)
    assert "The blue line is the target." in page.inner_text("body")
    assert hostile in page.inner_text("pre")
    page.select_option("select[aria-label=group]", "group=$1$")
    assert "TV from the target 0.250" in page.inner_text(".explorer")
    assert tables["rows"].row.tolist() == ["'=1+0", "'=1+1"]
    before = {p.name: p.read_bytes() for p in done.path.rglob("*.csv")}
    lmchoice.rebuild_report(done.path)
    assert before == {p.name: p.read_bytes() for p in done.path.rglob("*.csv")}
