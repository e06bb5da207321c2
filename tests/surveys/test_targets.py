"""Options, aliases and targets as they are written, and rows held to their right answers."""

import time
from math import log

import pytest
from liker import Liker

from lmchoice import InputError
from lmchoice.studies.surveys import lists
from lmchoice.studies.surveys.pools import pools, read_targets
from lmchoice.studies.surveys.rows import Rows
from lmchoice.studies.surveys.schema import Survey


def study(rows=(), **keys):
    return Survey(kind="survey", models=["m"], rows=rows, prompt="{options}", **keys)


def right(options, targets, **keys):
    """The place of each row's right answer."""
    own = {"options": options} if options else {}
    rows = Rows(study([own | {"target": t} for t in targets], **keys)).rows
    return [row.target.index(1) for row in rows]


@pytest.mark.parametrize(
    ("options", "targets", "keys", "places"),
    [
        ("x|y|z", ["C", "(b)", "A."], {"labels": "letters"}, [2, 1, 0]),
        ("x|y|z", ["3", "y"], {"labels": "numbers"}, [2, 1]),
        ("B|O|AB", ["B", "C"], {"labels": "letters"}, [1, 2]),
        ("B|O|AB", ["B", "O"], {"labels": "letters"}, [0, 1]),
        ("1|2|3", ["1", "3"], {}, [0, 2]),
        ("", ["1", "2"], {"range": (1, 5), "labels": "letters"}, [0, 1]),
        ("5|2|1", ["2", "1"], {"target_by": "text"}, [1, 2]),
        ("5|2|1", ["2", "1"], {"target_by": "index0"}, [2, 1]),
        ("5|2|1", ["2", "1"], {"target_by": "index1"}, [1, 0]),
        ("x|y", ["B"], {"target_by": "letter"}, [1]),
        ("x|y", ["WHY"], {"aliases": {"y": "why"}}, [1]),
    ],
)
def test_the_ways_to_name_the_right_option(options, targets, keys, places):
    assert right(options, targets, **keys) == places


@pytest.mark.parametrize(
    ("options", "target", "keys", "cause"),
    [
        ("2|4|6", "2", {}, "'2' could mean '2' or '6'.*target_by: text.*target_by: index0"),
        ("3|9|7", "3", {}, "could mean '3' or '7'.*target_by: index1"),
        ("B|O", "B", {"labels": "letters"}, "could mean 'B' or 'O'.*target_by: letter"),
        ("Yes|No", "1", {}, "not one of the options.*target_by: index0.*target_by: index1"),
        ("x|y", "2", {"target_by": "index0"}, "none of the 2 options"),
        ("x|y|z", '{"x": 50, "y": 20}', {}, "no share for 'z', and the others sum to 70"),
        ("x|y|z", '{"x": 0.5, "y": 0.48}', {}, "no share for 'z'"),
        ("x|x|z", '{"x": 1}', {"labels": "letters"}, "more than one option"),
        ("x|y", '{"x": 1, "A": 1}', {"labels": "letters"}, "name an option twice"),
    ],
)
def test_a_doubtful_target_is_refused(options, target, keys, cause):
    with pytest.raises(InputError, match=f"row 1: .*{cause}"):
        right(options, [target], **keys)


def test_an_option_may_be_left_out_of_a_whole_or_of_large_counts():
    targets = '{"A": 70, "B": 30}', '{"x": 600, "y": 200}'
    rows = Rows(study([{"options": "x|y|z", "target": t} for t in targets], labels="letters"))
    assert [row.target for row in rows.rows] == [(0.7, 0.3, 0), (0.75, 0.25, 0)]
    assert "none for 'z'" in rows.notes[0]


@pytest.mark.parametrize(
    "cell",
    ["Up; fast\nDown; slow", "a | b\nc | d", "P(x|y)|P(y|x)", "[1,500, 2,750]", "[1,000,2,000]"],
)
def test_a_list_that_could_be_split_in_two_ways_is_refused(cell):
    with pytest.raises(InputError, match=r"JSON list|one value or two"):
        lists.split(cell)


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("a;\nb", ["a", "b"]),
        ("a; b|c", ["a; b", "c"]),
        ("one\ntwo|three", ["one\ntwo", "three"]),
        ("[0,1)|[1,2)", ["[0,1)", "[1,2)"]),
        ("[100,200,300]", ["100", "200", "300"]),
        ('["1,000", "2,000"]', ["1,000", "2,000"]),
    ],
)
def test_a_list_with_one_reading_is_read(cell, items):
    assert lists.split(cell) == items


@pytest.mark.parametrize(
    "cell",
    [
        '{"Yes": ["Aye", "1,000"], "No": "Nay"}',
        "yes = Aye, 1,000 | No = Nay",
        "Yes: Aye, 1,000\nNo: Nay",
    ],
)
def test_aliases_of_a_row_join_those_of_the_survey(cell):
    asked = [{"aliases": cell, "target": "nay"}, {"target": "Yep"}]
    rows = Rows(study(asked, options=["Yes", "No"], aliases={"Yes": ["Yep"]}))
    own, usual = (form.aliases for form in rows.forms)
    assert (own, usual) == ((("Yep", "Aye", "1,000"), ("Nay",)), (("Yep",), ()))
    assert [row.target for row in rows.rows] == [(0, 1), (1, 0)]


def test_aliases_come_from_an_options_file_and_mistakes_are_named(tmp_path):
    (path := tmp_path / "o.csv").write_text("option,aliases\nUK,Britain|U.K.\nUS,\n")
    assert Rows(study(options_file=str(path))).forms[0].aliases == (("Britain", "U.K."), ())
    with pytest.raises(InputError, match="'Ys', which is no row's option"):
        Rows(study(options=["Yes", "No"], aliases={"Ys": "Y"}))
    with pytest.raises(InputError, match=r"row 1: write aliases as.*aliases: null"):
        Rows(study([{"aliases": ["Y"]}], options=["Yes", "No"]))


QUIZ = [
    {"likes": f"{liked}={log(9)} n={n}", "target": target}
    for n, (liked, target) in enumerate(["xx", "yy", "xy", "yx"])
]


@pytest.mark.parametrize("keys", [{}, {"target": [1, 1]}], ids=["alone", "beside a pool's"])
def test_errors_do_not_cancel_between_rows_with_a_right_answer(survey, keys):
    done, tables = survey(rows=QUIZ, options=["x", "y"], max_tv=0.25, **keys)
    assert done.summary["thresholds"][0]["worst"] == pytest.approx(0.5)
    assert not done.passed
    assert tables["rows"].accuracy.tolist() == [1, 1, 0, 0]
    assert tables["groups"].error_rate[0] == pytest.approx(0.5)
    assert any("Accuracy is 0.500" in text for text in done.summary["findings"])
    if not keys:
        assert tables["questions"].loc[0, ["tv", "shares_tv"]].tolist() == pytest.approx([0.5, 0])
    assert survey(rows=QUIZ[:2], options=["x", "y"], max_tv=0.11, **keys)[0].passed


def test_right_answers_are_held_among_rows_with_shares_or_with_none(survey):
    shares = [{"likes": f"x={log(9)}", "target": "1|9"}, {"likes": f"y={log(9)}", "target": "9|1"}]
    _, tables = survey(rows=[*QUIZ[2:], *shares], options=["x", "y"], ordinal=True)
    assert tables["questions"].loc[0, ["tv", "wasserstein"]].tolist() == pytest.approx([0.45] * 2)
    done, _ = survey(rows=[QUIZ[0], {"likes": ""}], options=["x", "y"], max_tv=0.11)
    assert done.passed
    assert done.summary["thresholds"][0]["worst"] == pytest.approx(0.1)


def test_nothing_is_called_a_target_where_none_was_given(survey):
    _, tables = survey(rows=[{"likes": ""}], range=[1, 5])
    for name in "rows", "questions":
        assert tables[name][["target_score", "wasserstein"]].isna().all(axis=None)
        assert tables[name].loc[0, ["score", "tv"]].tolist() == pytest.approx([3, 0], abs=1e-6)
    assert tables["shares"].target.isna().all()


def test_twin_options_are_scored_apart_and_either_is_right(survey):
    rows = [{"likes": "", "options": o, "question": "q", "target": "x"} for o in ("x|x|y", "y|x|x")]
    _, tables = survey(Liker(position={1: log(2)}), rows=rows)
    assert tables["distributions"].probability.tolist() == pytest.approx([0.25, 0.5, 0.25] * 2)
    assert tables["shares"].probability.tolist() == pytest.approx([0.375, 0.375, 0.25])
    assert tables["rows"].tv.tolist() == pytest.approx([0.25, 0.25])


def test_a_row_with_a_positional_option_keeps_its_order_and_says_so(survey):
    rows = [{"likes": ".", "options": each} for each in ("x|y|Neither A nor B", "x|y|z")]
    done, tables = survey(liker := Liker(position={0: 1}), rows=rows, orders="all")
    assert [text for text in liker.prompts.values() if "Neither" in text] == [
        ".\nA. x\nB. y\nC. Neither A nor B"
    ]
    assert tables["rows"].flip_rate.isna().tolist() == [True, False]
    [caution] = done.summary["cautions"]
    assert caution.startswith("1 of the rows keep the order")
    assert any("in 1 of one row" in text for text in done.summary["findings"])


def test_a_survey_past_the_limit_is_refused_before_its_rows_are_built(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(900)))
    monkeypatch.delattr(Rows, "_form_number")
    rows = [{"options": "a|b"}, {"options": ""}]
    with pytest.raises(InputError, match="has 27,001,800 probabilities"):
        Rows(study(rows, table=str(path), range=(1, 30_000)))


def test_groups_with_targets_take_linear_time(tmp_path):
    def seconds(count):
        lines = "".join(f"G{n},{option},1\n" for n in range(count) for option in "ab")
        (path := tmp_path / "t.csv").write_text("group,option,share\n" + lines)
        rows = [{"group": f"g{n}"} for n in range(count)]
        survey, start = study(rows, options=["a", "b"], targets=str(path)), time.process_time()
        built = Rows(survey)
        made = list(pools(built.rows, built.forms, built.groups, read_targets(survey, built)))
        assert sum(pool.target is not None for pool in made) == count
        return time.process_time() - start

    assert seconds(5000) < 30 * seconds(500)
