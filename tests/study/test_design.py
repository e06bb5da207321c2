from collections import Counter
from math import factorial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from transformers import AutoModel, AutoTokenizer

import lmchoice
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.huggingface.embedder import Embedder
from lmchoice.studies.decisions.design import dominance, has_dominant, presentations
from lmchoice.studies.decisions.features import principal_components
from lmchoice.studies.decisions.questions import Questions
from lmchoice.studies.decisions.schema import Texts
from lmchoice.studies.decisions.stimuli import Stimuli
from lmchoice.studies.kinds import read_study


@given(st.integers(5, 12), st.integers(2, 25), st.none() | st.integers(1, 8), st.integers(0, 99))
def test_menus_are_distinct_and_orders_counterbalanced(pool, menus, orders, seed):
    shown = presentations(pool, menus, [2, 3, 4], orders, [seed])
    by_menu = {}
    for each in shown:
        by_menu.setdefault(frozenset(each), []).append(each)
    assert len(by_menu) == menus
    for members, shows in by_menu.items():
        assert len(shows) == (orders or factorial(len(members)))
        assert len(set(shows)) == min(len(shows), factorial(len(members)))
        for column in zip(*shows, strict=True):
            times = Counter(column)
            assert max(times.values()) - min(times[each] for each in members) <= 1
    fewer = presentations(pool, 2, [2, 3, 4], orders, [seed])
    assert shown[: len(fewer)] == fewer


def test_dominance_by_hand():
    beats = dominance(
        np.array([[0.5, 0.3, 0.2], [0.4, 0.4, 0.2], [0.6, 0.0, 0.4], [0.5, 0.3, 0.2]])
    )
    assert np.argwhere(beats).tolist() == [[1, 0], [1, 3]]


@pytest.mark.parametrize(("task", "consequences"), [("insurance", 3), ("ellsberg", 4)])
def test_built_in_tasks_have_menus_that_show_utilities_and_menus_that_show_errors(
    tmp_path, task, consequences
):
    (tmp_path / "s.yaml").write_text(f"kind: decisions\ntask: {task}")
    study = read_study(tmp_path / "s.yaml")
    stimuli = Stimuli.read(study)
    assert (len(set(stimuli.items)), stimuli.lotteries.shape) == (30, (30, consequences))
    assert (
        len(set(stimuli.stated(Texts(), in_words=True)))
        == len(set(stimuli.stated(Texts(), in_words=False)))
        == 30
    )
    beats, shown = dominance(stimuli.lotteries), Questions(study, stimuli).shown["risky"][::3]
    assert sum(not has_dominant(each, beats) for each in shown) >= 50
    assert sum(beats[np.ix_(each, each)].any() for each in shown) >= 40


def test_the_matched_design_has_the_same_profiles_and_menus_in_both_contexts(tmp_path):
    (tmp_path / "s.yaml").write_text("kind: decisions\nmatched: true")
    study = read_study(tmp_path / "s.yaml")
    stimuli = Stimuli.read(study)
    shown = Questions(study, stimuli).shown
    assert shown["uncertain"] == shown["risky"]
    assert stimuli.items[0].startswith("nothing found is likely; overcharge found is very unlikely")
    assert stimuli.stated(Texts(), in_words=False)[0].startswith(
        "nothing found: 80%; overcharge found: 10%"
    )
    assert stimuli.stated(Texts(), in_words=True)[0].startswith(
        "nothing found: eight times in ten; overcharge found: one time"
    )


def test_components_keep_distances_and_stop_at_the_rank():
    random = np.random.default_rng(0)
    points = random.normal(size=(40, 3)) @ random.normal(size=(3, 50)) + 5
    scores, share = principal_components(points, 32)
    assert (scores.shape, share) == ((40, 3), pytest.approx(1))
    np.testing.assert_allclose(pdist(scores), pdist(points), atol=1e-4)
    assert principal_components(np.ones((4, 9)), 32)[0].shape == (4, 0)


def test_embeddings_are_normalised_means_as_the_checkpoint_configures():
    name, texts = (
        "sentence-transformers/all-MiniLM-L6-v2",
        ["An honest claim.", "This one looks like a fraud to me."],
    )
    batch = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(name)(**batch).last_hidden_state.detach()
    sums = (states * batch.attention_mask[..., None]).sum(dim=1)
    embedder = Embedder(name, LoadOptions())
    [[(_, vectors)]] = embedder.embeddings([texts])
    np.testing.assert_allclose(vectors, sums / sums.norm(dim=1, keepdim=True), atol=1e-5)
    with pytest.raises(lmchoice.InputError, match="past the 512"):
        list(embedder.embeddings([["word " * 600]]))
