import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest

import lmchoice
from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.question import Prompt, Question


def distribution(joint, options=None):
    options = tuple(options or map(str, range(1, len(joint) + 1)))
    return lmchoice.Distribution(
        Question(Prompt("Pick"), options),
        np.array(joint, dtype=float),
        lmchoice.Decoding(),
        "exact",
        Source("<b>m", "transformers", "abc", "float32", "cpu"),
        Rendered("Pick", (1,), raw=True),
    )


def test_metrics_by_hand():
    d = distribution([0.3, 0.1])
    assert d.valid_mass == pytest.approx(0.4)
    assert d.probabilities == pytest.approx([0.75, 0.25])
    assert (d.mode, d.support, d.probability(2)) == ("1", 2, pytest.approx(0.25))
    assert (d.tv, d.tv_normalized) == pytest.approx((0.25, 0.5))
    assert d.entropy_deficit == pytest.approx(0.75 * math.log(1.5) + 0.25 * math.log(0.5))


def test_zero_mass_gives_nulls_and_never_nan():
    d = distribution([0, 0])
    result = json.loads(json.dumps(d.to_dict(), allow_nan=False))
    assert result["valid_mass"] == 0
    assert {result[k] for k in ("probabilities", "mode", "tv", "entropy_deficit")} == {None}
    assert d.to_frame().probability.isna().all()
    assert "no option can be reached" in d._repr_html_()


def test_one_option_has_no_normalised_distance():
    assert (distribution([0.2]).tv, distribution([0.2]).tv_normalized) == (0, None)


def test_equal_modes_do_not_depend_on_order():
    assert distribution([0.2, 0.2], ["10", "9"]).mode == distribution([0.2, 0.2], ["9", "10"]).mode


def test_a_table_has_a_row_for_each_setting_and_option():
    d = distribution([0.3, 0.1])
    frame = lmchoice.to_frame([d, replace(d, decoding=lmchoice.Decoding(top_k=40))])
    assert frame.option.tolist() == ["1", "2", "1", "2"]
    assert frame.top_k.fillna(0).tolist() == [0, 0, 40, 40]
    assert set(frame.kind) == {"exact"}


def test_the_notebook_display_keeps_text_as_text():
    html = distribution([0.3, 0.1], ["<script>alert(1)</script>", "b"])._repr_html_()
    assert "<script>" not in html
    assert "<b>m" not in html
    assert "&lt;script&gt;alert(1)" in html
    assert "75.0% of valid" in html
    assert re.findall(r"width: ([\d.]+)%", html) == ["50.00", "16.67", "100.00"]
    assert "other replies" in html
