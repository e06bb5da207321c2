"""A survey's tables, as people write them."""

import json

import pandas as pd
import pytest
from liker import Liker

import lmchoice
from lmchoice import InputError, ModelError

CLEAN = "likes,options,target,weight\nb=1,a|b|c,0.2|0.3|0.5,1.5\n,a|b|c,0|1|0,2\n"


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffMy survey\r\n\r\nLikes;OPTIONS;Target;Weight\r\n'
        'b=1;a | b | c;0,2|0,3|0,5;1,5\r\n;;;\r\n;"a;b;c";B;2\r\n',
        "likes\toption 1\toption 2\toption 3\toption "
        "4\ttarget\tweight\nb=1\ta\tb\tc\t\t20%|30%|50%\t1.5\n\ta\tb\tc\t\t0|9|0\t2",
        "likes,options,target,weight\nb=1,\"['a', 'b', 'c']\",\"[2, 3, "
        "5]\",1.5\n,\"a\nb\nc\",b,2\n",
        '{"likes": "b=1", "options": ["a", "b", "c"], '
        '"target": {"c": 0.5, "b": 0.3, "a": 0.2}, "weight": 1.5}\n'
        '{"likes": null, "options": ["a", "b", "c"], "target": [0, 1, 0], "weight": 2}',
    ],
    ids=["spreadsheet", "a column for each option", "pandas", "JSON Lines"],
)  # fmt: skip
def test_any_way_of_saving_gives_the_clean_result(survey, text):
    _, clean = survey(files={"t.csv": CLEAN}, table="t.csv")
    _, found = survey(files={"t.csv": text}, table="t.csv")
    for name, table in clean.items():
        pd.testing.assert_frame_equal(found[name], table)


def test_parquet_lists_are_lists(survey, tmp_path):
    pd.DataFrame({"likes": ["b=1"], "options": [["a", "b|c"]]}).to_parquet(tmp_path / "t.parquet")
    _, tables = survey(table="t.parquet")
    assert tables["distributions"].option.tolist() == ["a", "b|c"]


def test_only_a_column_of_whole_prompts_is_given_the_options(survey):
    rows = [{"prompt": "{options} {x}", "system": "baseline", "note": "{options}"}]
    survey(liker := Liker(), rows=rows, options=["a", "b"], prompt="{prompt}")
    survey(
        liker,
        rows=rows,
        options=["a", "b"],
        prompt='{options}\n{prompt} {"a": 1}',
        system="{note}.",
    )
    assert list(liker.prompts.values()) == [
        "A. a\nB. b {x}",
        '{options}.\nA. a\nB. b\n{options} {x} {"a": 1}',
    ]


def test_each_whole_prompt_is_a_question_and_unused_columns_are_named(survey):
    rows = [{"prompt": f"{'rubric ' * 40}{n}\n{{options}}", "weights": 2} for n in range(3)]
    done, tables = survey(rows=rows, options=["a", "b"], prompt="{prompt}")
    assert tables["questions"].question.nunique() == 3
    assert done.summary["cautions"] == ["These columns are not used: weights."]


@pytest.mark.parametrize(
    ("table", "keys", "cause"),
    [
        ("liking,options\nx,a|b", {}, r"\{likes\} in the prompt needs a column 'likes'"),
        ("likes,options\nx,a|b\ny,a", {}, "t.csv, row 3: give two or more options"),
        ("likes,options\nx,a|b|a", {"labels": None}, "row 2: option 'a' is repeated"),
        ("likes,options\nx,", {}, "row 2: there are no options"),
        ("likes,options,target\nx,a|b,0.5|0.4", {}, "row 2: the target shares sum to 0.9"),
        ("likes,options,target\nx,a|b,1|2|3", {}, "2 options and 3 target shares"),
        ("likes,options,target\nx,a|b,c", {}, "'c' is not one of the options"),
        ("likes,options,scores\nx,a|b,1|high", {}, "one of the scores is 'high'"),
        ("likes,options,weight\nx,a|b,-1", {}, "row 2: the weight must be"),
        ("likes,options,weight\nx,a|b,", {}, "row 2: the weight is ''"),
        ("likes,options,weight\nx,a|b,0", {}, "every row has a weight of 0"),
        ("likes,options,weight\nx,a|b,70", {"prompt": "{weight} kg {options}"}, "Say which"),
        ("id,likes,options\n1,x,a|b\n1,y,a|b", {}, "row 3: the id '1' is given twice"),
        ("likes,options\nx,a|b", {"groups": ["age"]}, "`groups` needs a column 'age'"),
        ("likes,options\nx,a|b", {"columns": {"weight": "wt"}}, "needs a column 'wt'"),
        ("likes,options\nx,a|b", {"prompt": "{likes}"}, r"row 2: labels and orders need"),
        ("likes,options\nx,a|b", {"rows": [{"likes": "y"}]}, "both have 'likes'"),
        ("likes,options\nx,a|b", {"orders": "some"}, "orders must be all, or"),
        ("likes,options\nx,a|b", {"models": []}, "has no model"),
        ("likes,options\nx,a|b", {"tabel": "t"}, "did you mean 'table'"),
        ("likes,options\nx,a|b", {"table": "absent.csv"}, "cannot read"),
        ("likes\n" + "x\n" * 1001, {"table": ["t.csv"] * 2}, "1,002,001 rows"),
        ("likes\n" + "x\n" * 9000, {"range": [1, 6], "orders": "all"}, "the limit is 5,000,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_row(survey, table, keys, cause):
    with pytest.raises(InputError, match=cause):
        survey(files={"t.csv": table}, **{"table": "t.csv"} | keys)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("other,,a,1", "row 2: the survey has no question 'other'"),
        ("q,middle,a,1", "row 2: no row of this question has age 'middle'"),
        ("q,,c,1", "'c' is not one of the options"),
        ("q,,a,1\nq,,a,2", "row 3: 'a' has a share already"),
    ],
)
def test_a_target_that_matches_nothing_is_refused(survey, line, cause):
    row = {"question": "q", "likes": "", "options": "a|b", "age": "old"}
    files = {"g.csv": f"question,age,option,share\n{line}"}
    with pytest.raises(InputError, match=cause):
        survey(files=files, rows=[row], groups="age", targets="g.csv")


def test_a_target_for_some_is_not_taken_for_everyones(survey):
    rows = [{"likes": "", "options": "a|b", "town": town} for town in ("Zu\u0308rich", "Bern")]
    asked = {"files": {"g.csv": "town,option,share\nZÜRICH,a,1"}, "rows": rows, "targets": "g.csv"}
    with pytest.raises(InputError, match="name it in `groups`"):
        survey(**asked)
    _, tables = survey(**asked, groups="town")
    assert tables["questions"].dropna(subset="tv").group.tolist() == ["town=Zürich"]


def test_crossed_rows_are_named_by_both_tables(survey):
    files = {"t.csv": "id,likes\nann,\nbo,\n"}
    _, tables = survey(files=files, table="t.csv", rows=[{"options": "a|b"}, {"options": "c|d"}])
    assert tables["rows"].row.tolist() == ["ann / 1", "ann / 2", "bo / 1", "bo / 2"]


def test_a_prompt_that_is_too_long_is_named_before_any_is_scored(tmp_path, tiny_folder):
    rows = [{"prompt": "Short."}, {"prompt": "Long. " * 300}]
    (tmp_path / "s.yaml").write_text(json.dumps({"kind": "survey", "rows": rows, "range": [1, 3]}))
    with pytest.raises(ModelError, match=r"row 2: the prompt has [\d,]+ tokens"):
        lmchoice.run(tmp_path / "s.yaml", tmp_path / "out", models=[tiny_folder])


def test_the_built_in_runs_as_init_writes_it(cli, tmp_path, tiny_folder):
    assert cli("init", "survey", "--out", tmp_path / "s.yaml").status == 0
    ran = cli(
        "run", tmp_path / "s.yaml", "--out", tmp_path / "o", "--model", tiny_folder, "--orders", 2
    )
    assert ran.status == 0
    assert pd.read_csv(tmp_path / "o/tables/rows.csv").orders.tolist() == [4, 4, 3, 3, 2, 2]
    assert "goes with a survey" in cli("run", "numbers", "--out", tmp_path / "n", "--max-tv", 1).err
