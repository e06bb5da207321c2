"""A workbook's text is what the sheet shows, and its numbers are what it stores."""

import json
from contextlib import suppress
from datetime import datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest
from fake_server import Fake
from hypothesis import given, settings
from hypothesis import strategies as st

import lmchoice
from lmchoice import InputError
from lmchoice.tables import read_table
from lmchoice.tables.number_formats import display

MOMENT = datetime(2031, 3, 9, 14, 5, 7)
ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
SHOWN = [
    (12, '"$"0.00', "$12.00"),
    (-1234.5, "$#,##0.00", "-$1,234.50"),
    (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
    (-3, "#,##0_);[Red](#,##0)", "(3)"),
    (1234.5, ACCOUNTING, "$1,234.50"),
    (-2, openpyxl.styles.numbers.BUILTIN_FORMATS[44], "$(2.00)"),
    (0, ACCOUNTING, "$-"),
    ("n/a", ACCOUNTING, "n/a"),
    (0.145, "0%", "15%"),
    (0.07, "0.0%", "7.0%"),
    (2.675, "0.00", "2.68"),
    (-0.001, "0.00", "0.00"),
    (0.5, "#.##", ".5"),
    (12.5, ".00", "12.50"),
    (601, "00000", "00601"),
    (12345678, "000-00-0000", "012-34-5678"),
    (2125550100, "[<=9999999]###-####;(###) ###-####", "(212) 555-0100"),
    (2_460_000, '0.0,,"M"', "2.5M"),
    (99_960, "0.00E+00", "1.00E+05"),
    (0.00123, "0.0E+0", "1.2E-3"),
    (7, 'General" kg"', "7 kg"),
    (1 / 3, "General", "0.3333333333333333"),
    (7, "@", "7"),
    ("007", "0.00", "007"),
    (True, "General", "TRUE"),
    (MOMENT, "yyyy-mm-dd", "2031-03-09"),
    (MOMENT, "mm-dd-yy", "2031-03-09"),
    (MOMENT, "dd/mm/yy hh:mm", "09/03/31 14:05"),
    (MOMENT, "[$-F800]dddd\\,\\ mmmm\\ d\\,\\ yyyy", "Sunday, March 9, 2031"),
    (MOMENT, "d-mmm;@", "9-Mar"),
    (time(0, 30), "h:mm AM/PM", "12:30 AM"),
    (time(0, 2, 3, 460_000), "mm:ss.0", "02:03.5"),
    (timedelta(hours=27, minutes=4), "[h]:mm:ss", "27:04:00"),
]


@pytest.fixture
def saved(tmp_path):
    def save(**columns):
        """From columns of (value, format), under a title and beside an empty column."""
        book = openpyxl.Workbook()
        book.active["A1"] = "Title"
        for column, (name, cells) in enumerate(columns.items(), 2):
            book.active.cell(3, column, name)
            for row, (value, code) in enumerate(cells, 4):
                book.active.cell(row, column, value).number_format = code
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


def test_cells_are_read_as_the_sheet_shows_them(saved):
    table = read_table(saved(x=[(value, code) for value, code, _ in SHOWN]), ["x"])
    assert table.text("x").tolist() == [shown for *_, shown in SHOWN]


@pytest.mark.parametrize(
    ("value", "code"),
    [(1.5, "# ?/?"), (12345, "##0.0E+0"), (MOMENT, "[$-407]d. mmmm"), (5, "[DBNum1]General")],
)
def test_a_format_that_cannot_be_shown_is_refused_only_as_text(saved, value, code):
    table = read_table(saved(x=[(value, code)], y=[(1, "0.0")]), ["x"])
    with pytest.raises(InputError, match="row 4: x has the number format"):
        table.text("x")
    assert (table.text("y").tolist(), table.stored.text("x").tolist()) == (["1.0"], [str(value)])


def test_numbers_keep_their_stored_value(saved):
    shares = [(0.3349, "0%"), (0.6651, "0%"), (0.6702, "0%")]
    table = read_table(saved(x=shares, y=[(1234.567, "$#,##0"), (2.2, "0"), ("1|2", "@")]), ["x"])
    assert table.numbers("x").tolist() == [0.3349, 0.6651, 0.6702]
    assert [table.number(cell) for cell in ("33%", "$1,235", "1")] == [0.3349, 1234.567, 1]
    for cell in "67%", "2":
        with pytest.raises(ValueError, match="more than one value"):
            table.number(cell)


def test_a_survey_sends_what_the_sheet_shows(saved, tmp_path):
    saved(price=[(8, '"£"0.00')], code=[(42, "0000")], day=[(MOMENT, "d mmm yyyy")])
    study = {"kind": "survey", "table": "t.xlsx", "prompt": "{price} {code} {day}", "samples": 1}
    (tmp_path / "s.yaml").write_text(json.dumps(study | {"range": [1, 2], "models": "openai:m"}))
    with Fake() as server:
        lmchoice.run(tmp_path / "s.yaml", tmp_path / "run", base_url=f"{server.url}/v1")
    assert server.seen[0].body["messages"][0]["content"] == "£8.00 0042 9 Mar 2031"


def test_a_surveys_weights_are_not_rounded_and_its_table_is_not_overwritten(saved, tmp_path):
    saved(prompt=[("a", "@"), ("b", "@")], weight=[(1.21, "0.0"), (1.24, "0.0")])
    study = {"kind": "survey", "table": "t.xlsx", "range": [1, 2], "models": "openai:m"}
    (path := tmp_path / "s.yaml").write_text(json.dumps(study | {"samples": 1}))
    with Fake() as server:
        lmchoice.run(path, tmp_path / "run", base_url=f"{server.url}/v1")
        assert pd.read_csv(tmp_path / "run/tables/rows.csv").weight.tolist() == [1.21, 1.24]
        path.write_text(json.dumps(study | {"table": "run/tables/rows.csv"}))
        with pytest.raises(lmchoice.LmchoiceError, match="overwrite the input"):
            lmchoice.run(path, tmp_path / "run", base_url=f"{server.url}/v1")


def test_a_logged_reply_is_not_rounded_into_an_option(saved):
    [counted] = lmchoice.tally(saved(reply=[(1.5, "0"), (1, "0.00")]), "reply", [1, 2])
    assert counted.sample.counts.tolist() == [1, 0]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(-(10**13), 10**13))
def test_amounts_agree_with_pythons_own_formatting(cents):
    assert display(cents / 100, "#,##0.00") == f"{cents / 100:,.2f}"
    assert display(abs(cents), "000000") == f"{abs(cents):06}"


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.sampled_from([0, -1.5, 1e300, 1e-300, "a", MOMENT, time(1), timedelta(-1)]),
    st.text('0#?.,%;"\\_*[]$-E+ymdhs@/<1 ', max_size=10),
)
def test_any_format_is_shown_or_refused(value, code):
    with suppress(ValueError):
        assert isinstance(display(value, code), str)
