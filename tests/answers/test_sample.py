import numpy as np
import pytest
from scipy.stats import binomtest

from lmchoice.answers.averaging import _pooled
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.reader import Reader
from lmchoice.answers.sample import Sample, intervals

OPTIONS = ("Yes", "No")
REPLIES = {
    ("No, it is a star.", "stop"): 5,
    ("Yes, at first sight. Final answer: no", "stop"): 3,
    ("I would say yes.", "stop"): 2,
    ("Yes, or no.", "stop"): 1,
    ("No", "length"): 4,
}


def counted():
    return Sample.count(Reader(Question(Prompt("?"), OPTIONS)), 2, REPLIES)


def test_openings_are_counted_apart_from_readings():
    described = counted().to_dict(OPTIONS)
    assert (described["counts"], described["opening_counts"]) == ([2, 8], [4, 5])
    assert (described["unparsed"], described["truncated"]) == (1, 4)


def test_openings_are_pooled_and_default_to_none():
    sample = counted()
    bare = Sample(sample.counts, sample.misses, [])
    assert bare.opening_counts.tolist() == [0, 0]
    assert _pooled([sample, bare, sample]).opening_counts.tolist() == [8, 10]


@pytest.mark.parametrize("count", [0, 1, 73, 200])
def test_intervals_are_scipys(count):
    expected = binomtest(count, 200).proportion_ci()
    assert np.concatenate(intervals(np.array([count]), 200)) == pytest.approx(expected)
