import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmchoice import InputError, tables
from lmchoice.tables import read_table

FRAME = pd.DataFrame({"item id": ["007", "NA"], "share": [0.25, 1.5], "n": [3, 40]})
SAVED = {
    "clean": "item id,share,n\n007,0.25,3\nNA,1.5,40\n",
    "semicolons": "item id;share;n\r\n007;0,25;3\r\nNA;1,5;40\r\n",
    "tabs": "item id\tshare\tn\n007\t0,25\t3\nNA\t1,5\t40",
    "quoted commas": 'item id,share,n\n007,"0,25",3\nNA,"1,5",40\n',
    "mark and case": "\ufeffItem_ID , SHARE,N\n 007 , 0.25,3\nNA,1.5,40\n",
    "blank rows": "\n,,\nitem id,share,n,,\n\n007,0.25,3,,\n,,\nNA,1.5,40\n \n",
    "title": "Shares, by item, 2026, final\n\nitem id;share;n\n007;0,25;3\nNA;1,5;40\n",
    "hint": "sep=;\nitem id;share;n\n007;25%;3\nNA;150 %;40\n",
    "joined": "item id,share,n\n007,0.25,3\nitem id,share,n\nNA,1.5,40\n",
    "old line ends": "item id,share,n\r007,0.25,3\rNA,1.5,40\r",
    "lines": '{"item id":"007","share":0.25,"n":3}\n\n{"n":40,"item id":"NA","share":1.5}\n',
    "list": '[{"item id":"007","share":0.25,"n":3},\n{"n":40,"item id":"NA","share":1.5}]',
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def assert_is_the_frame(table):
    assert table.text("item_id").tolist() == ["007", "NA"]
    assert table.numbers("share").tolist() == [0.25, 1.5]
    assert table.text("n").tolist() == ["3", "40"]
    assert len(table.columns) == 3


@pytest.mark.parametrize("expect", [(), ("item id", "share")])
@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_table(saved, form, expect):
    assert_is_the_frame(read_table(saved(SAVED[form]), expect))


def test_typed_formats_give_the_same_table(tmp_path):
    FRAME.set_index("item id").to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    for source in FRAME, FRAME.astype({"n": float}), tmp_path / "t.parquet", tmp_path / "t.xlsx":
        assert_is_the_frame(read_table(source, ["share"]))
    assert read_table(tmp_path / "t.xlsx", ["share"]).frame.index.tolist() == [4, 5]


def test_two_fitting_sheets_are_not_guessed_between(tmp_path):
    book = openpyxl.Workbook()
    for sheet in book.active, book.create_sheet("Second"):
        sheet.append(["share"])
        sheet.append([1])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"several sheets.*'Second'"):
        read_table(tmp_path / "t.xlsx", ["share"])


def test_one_column_keeps_its_commas(saved):
    table = read_table(saved('option\nred, or pink\n"a ""b"""\n'), ["option"])
    assert table.text("option").tolist() == ["red, or pink", 'a "b"']


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234", "7"], [1.234, 7]),
        (["1.234,5", "1,234.5", "1 234", "1,234,567"], [1234.5, 1234.5, 1234, 1234567]),
        (["−2", "1,5E-3", "TRUE", "0,125"], [-2, 0.0015, 1, 0.125]),
    ],
)
def test_numbers_as_people_write_them(saved, cells, values):
    table = read_table(saved("id;x\n" + "".join(f"a;{cell}\n" for cell in cells)))
    assert table.numbers("x").tolist() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nid,x\na,1\n\nb,oops\n", "row 6: x is 'oops'"),
        ("id,x\na,NaN\n", "row 2: x is 'NaN', which is not a finite"),
        ("id,x\na,1e999\n", "not a finite"),
        ("id,x\na,1\nb,\n", "row 3: x is blank"),
        ("id;x\na;1,234\n", "row 2.*decimal or thousands"),
        ("id;x\na;0,5\nb;1.234\n", "row 3.*decimal or thousands"),
        ("id,x\na,1\nb,0,5\n", "row 3: 3 cells under 2 headers"),
        ('id,x\na,1\n"b,2\nc,3\n', "row 3: unmatched quote"),
        ("id,y\na,1\n", "no column 'x'; its columns are 'id', 'y'"),
        ("id,x,x\na,1,2\n", "2 columns named 'x'"),
        ("id,x\n", "no rows"),
        ("\n\n", "is empty"),
        ('{"id":"a","x":1}\n{"id":"b","x"', "row 2: not a complete JSON"),
        ("id,x\né,1\n".encode("latin-1"), r"not UTF-8 text \(line 2\)"),
        ("id,x\na,1\n".encode("utf-16-le"), "not UTF-8"),
        (b"PK\x03\x04 cut short", "not a readable xlsx"),
        (b"PAR1 cut short PAR1", "not a readable Parquet"),
    ],
)
def test_errors_name_the_row_and_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(content), ["id", "x"]).numbers("x")


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    "lines",
    [
        ["id~x", 'a~"So, she began', "b~plain, I think", 'c~a 12"', "d~last"],
        ["x~id", '"So she began~a', 'a 12"~b', "last~c"],
        ["id~x~n", 'a~"begun~1', "", "b~~2", 'c~ended"~3'],
        ["id~x", 'z~"said ""no"""', 'a~"begun', "b~plain", 'c~ended"'],
    ],
)
def test_stray_quotes_never_swallow_rows(saved, lines, separator):
    with pytest.raises(InputError, match=r"row [23]: a quote opens a cell that takes in the next"):
        read_table(saved("\r\n".join(lines).replace("~", separator)), ["id", "x"])


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "replies",
    [
        ["Let me see.\nYes, it is; I think"],
        ["Totals:\n1,000\n25,000"],
        ["def f():\n\tx = 1\n\treturn x"],
        ["As rows:\na,b", "Two\nlines"],
        ['The "rows":\na,b\nc,d'],
    ],
)
def test_cells_of_several_lines_are_not_taken_for_rows(saved, replies, separator):
    text = pd.DataFrame({"x": replies}).to_csv(sep=separator, index_label="id")
    assert read_table(saved(text), ["x"]).raw("x").tolist() == replies


def test_half_an_emoji_is_read(saved):
    path = saved('{"x": "a \\ud83d", "\\udc00": ["\\ud83d"]}')
    assert read_table(path).raw("\ufffd").tolist() == ['["\ufffd"]']
    for source in path, pd.DataFrame({"x": ["a \ud83d"]}, dtype=object):
        assert read_table(source).text("x").tolist() == ["a \ufffd"]


def test_blanks_can_be_allowed(saved):
    table = read_table(saved("id,x\na,\nb,2\n"))
    np.testing.assert_array_equal(table.numbers("x", blanks=True), [np.nan, 2])


def test_a_file_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="too large"):
        read_table(saved(SAVED["clean"]))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text(',;\t|"\n\r aé7'), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_any_text_survives(tmp_path_factory, replies, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([("id", "reply"), *enumerate(replies)])
    path = tmp_path_factory.getbasetemp() / "replies.csv"
    path.write_bytes(buffer.getvalue().encode())
    assert read_table(path, ["reply"]).raw("reply").tolist() == replies
