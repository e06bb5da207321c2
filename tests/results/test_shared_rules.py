"""The table of distributions, and exclusion, on cases that can be checked by hand."""

import numpy as np
import pandas as pd

from lmchoice.results.by_option import OptionValues, by_option
from lmchoice.results.exclusion import is_excluded


def test_labels_repeat_for_each_option_and_what_a_result_lacks_is_blank():
    labels = pd.DataFrame({"row": ["sampled", "unasked"]}, index=[7, 3], dtype="category")
    values = [
        OptionValues(
            ["b", "a"], np.array([0.1, 0.3]), np.array([0.25, 0.75]), counts=np.array([1, 3])
        ),
        OptionValues(["x", "y", "z"], None, None),
    ]
    expected = pd.DataFrame(
        {
            "option": list("baxyz"),
            "row": pd.Categorical(["sampled"] * 2 + ["unasked"] * 3),
            "position": [1, 2, 1, 2, 3],
            "probability": [0.25, 0.75, np.nan, np.nan, np.nan],
            "count": pd.array([1, 3, None, None, None], dtype="Int64"),
        }
    )
    pd.testing.assert_frame_equal(by_option(labels, values, list(expected)), expected)


def test_a_result_at_the_threshold_is_kept_and_one_with_no_mass_or_verdict_never_is():
    assert is_excluded([0.09, 0.1, 0.09], [0.1, 0.1, 0.01]).tolist() == [True, False, False]
    assert is_excluded([0, 0.05, 0.05], 0, [True, False, True]).tolist() == [True, True, False]
