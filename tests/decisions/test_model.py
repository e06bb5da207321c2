"""The model's density against a plain one, its gradient against differences, and its prior."""

from dataclasses import replace

import numpy as np
import pytest
from decisions import plain
from hypothesis import given
from hypothesis import strategies as st
from lmchoice.decisions.seu.encoding import Pooling, Problem
from scipy import stats
from scipy.special import expit, gammaln, softmax

from lmchoice.decisions.data import Choices, Condition
from lmchoice.decisions.seu import forward
from lmchoice.decisions.seu.model import evaluate, log_density
from lmchoice.decisions.seu.presets import PRESETS

seeds = st.integers(0, 2**32)
names = st.sampled_from(sorted(PRESETS))


def random_condition(rng, size):
    """Few alternatives, so that menus and orders repeat; more features than items, or fewer."""
    pools = rng.normal(size=(5, rng.integers(1, 9))), rng.dirichlet(np.ones(size), 4)
    contexts = []
    for pool in pools:
        menus = [rng.permutation(len(pool))[: rng.integers(2, 5)].tolist() for _ in range(25)]
        counts = [rng.multinomial(rng.integers(1, 3), np.ones(len(m)) / len(m)) for m in menus]
        contexts.append(Choices.of(pool, menus, counts, ordered=rng.random() < 0.7))
    return Condition("a", *contexts)


def plain_terms(problem, z):
    """The unreduced parameters that z stands for, put through the plain likelihood."""
    model, (condition,) = problem.model, problem.conditions
    size, features = condition.consequences, condition.uncertain.pool
    rotation = np.linalg.pinv(features) @ problem.data.features[0]
    np.testing.assert_allclose(rotation.T @ rotation, np.eye(rotation.shape[1]), atol=1e-8)
    weights = problem.block(z, "weights").reshape(size - 1, -1)
    contrasts = evaluate(z, problem.data)[0].contrasts
    np.testing.assert_allclose(contrasts @ contrasts.T, np.eye(size) - 1 / size, atol=1e-12)
    beta = contrasts @ weights @ rotation.T + np.arange(features.shape[1])

    breaks = stats.beta.ppf(
        stats.norm.cdf(problem.block(z, "utility")), 1, np.arange(size - 2, 0, -1)
    )
    utility = np.r_[0, 1 - np.cumprod(1 - breaks), 1]
    drawn = {
        name: np.exp(prior.mu + prior.sigma * value)
        for (name, prior), value in zip(
            model.priors.items(), problem.block(z, "effects"), strict=False
        )
    }
    omega = drawn.get("omega", drawn["alpha"] * drawn.get("kappa", 1))
    position = problem.block(z, "position").reshape(2, -1)
    position = 2 * expit(2.5 * position[:, :1]) * np.c_[[0, 0], position[:, 1:]]
    repeat_weight = np.exp(3 * problem.block(z, "repeat_weight").reshape(2, 2)) * model.robust
    terms = []
    for slot, choices in enumerate(condition.contexts.values()):
        scaled = (
            omega * choices.pool if slot else drawn["alpha"] * softmax(features @ beta.T, axis=1)
        )
        bias = position[slot] if model.robust and choices.ordered else None
        terms += plain.log_likelihood(choices, scaled @ utility, bias, repeat_weight[slot]).values()
    return np.array(terms)


@given(seeds, names, st.integers(2, 5), st.booleans(), st.sampled_from([0, 6]))
def test_the_reduced_likelihood_equals_the_plain_one(seed, name, size, robust, boost):
    rng = np.random.default_rng(seed)
    model = replace(PRESETS[name], robust=robust)
    problem = Problem(model, [model.used(random_condition(rng, size))])
    z = rng.normal(size=problem.size)
    problem.block(z, "effects")[0] += boost  # α in the thousands, where exp overflows
    expected = plain_terms(problem, z)
    np.testing.assert_allclose(forward.menu_log_likelihood(problem, z)[:, 0], expected, atol=1e-6)
    assert log_density(z, problem.merged)[0] == pytest.approx(expected.sum() - z @ z / 2)


@given(seeds, names, st.integers(2, 5), st.booleans(), st.integers(1, 3))
def test_the_gradient_equals_central_differences(seed, name, size, robust, count):
    rng = np.random.default_rng(seed)
    model = replace(PRESETS[name], robust=robust)
    conditions = [model.used(random_condition(rng, size)) for _ in range(count)]
    pooling = Pooling(tuple(map(tuple, rng.normal(size=(count, 2))))) if count > 1 else None
    data = Problem(model, conditions, pooling).merged
    z = 0.7 * rng.normal(size=data.blocks[-1] + 2)  # with the padding that the sampler adds
    steps = 1e-5 * np.eye(len(z))
    expected = [(log_density(z + h, data)[0] - log_density(z - h, data)[0]) / 2e-5 for h in steps]
    np.testing.assert_allclose(log_density(z, data)[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("counts", [(40, 3), (700, 299), (900_000, 100_000)])
def test_large_counts_match_the_dirichlet_multinomial(counts):
    choices = Choices.of([[0.2, 0.8], [0.3, 0.7]], [[0, 1]], [counts])
    problem = Problem(PRESETS["m_21"].as_robust(), [Condition("a", risky=choices)])
    z = np.random.default_rng(1).normal(size=problem.size)
    chooser, chances, _, factors = evaluate(z, problem.data)
    shares = chances[0] / chooser.repeat_weight[1, 0]
    expected = (gammaln(shares + counts) - gammaln(shares)).sum()
    expected -= gammaln(shares.sum() + sum(counts)) - gammaln(shares.sum())
    assert factors.sum() == pytest.approx(expected, abs=1e-7 * sum(counts))
    assert len(factors) < 1200


def test_standard_normals_give_the_published_priors():
    rng = np.random.default_rng(0)
    problem = Problem(PRESETS["m_31"], [random_condition(rng, 5)])
    found = forward.constrained_params(problem, rng.normal(size=(3000, problem.size)))
    priors = [
        (found["alpha"], stats.lognorm(0.75, scale=np.exp(3))),
        (found["kappa"], stats.lognorm(0.5)),
    ]
    priors += [(step, stats.beta(1, 3)) for step in found["delta"].T]
    assert min(stats.kstest(draws.ravel(), prior.cdf).pvalue for draws, prior in priors) > 0.01


def test_the_hierarchical_prior_has_the_stated_covariance():
    rng, x = np.random.default_rng(0), np.array([-1.0, 0.0, 2.0])
    problem = Problem(PRESETS["m_31"], [random_condition(rng, 3)] * 3, Pooling(tuple(zip(x))))
    found = forward.constrained_params(problem, rng.normal(size=(20_000, problem.size)))
    for name, mean, sd in ("alpha", 3, 0.75), ("kappa", 0, 0.5):
        expected = sd**2 + 0.5**2 * np.outer(x, x) + 0.3**2 * np.eye(3)
        np.testing.assert_allclose(np.cov(np.log(found[name]).T), expected, atol=0.04)
        np.testing.assert_allclose(np.log(found[name]).mean(axis=0), mean, atol=0.03)


@pytest.mark.parametrize("name", ["m_21", "m_31"])
def test_a_simulated_chooser_has_what_was_planted(name):
    rng = np.random.default_rng(0)
    simulator = forward.Simulator(PRESETS[name], plain.condition())
    z = simulator.chooser(rng, alpha=7, omega=11, first_position=1.5)
    found = forward.constrained_params(simulator.problem, z)
    assert (found["alpha"][0], found["omega"][0]) == pytest.approx((7, 11))
    risky = simulator.respond(z, rng, exact=True).risky
    values = 11 * risky.pool @ np.r_[0, found["delta"].cumsum()]
    for shown, chances in zip(risky.shown, risky.responses, strict=True):
        logits = values[shown[shown >= 0]] + 1.5 * np.eye(4)[0, shown >= 0]
        np.testing.assert_allclose(chances[shown >= 0], softmax(logits))

    copied = simulator.respond(z, rng, copy=1).risky
    picks = copied.shown[copied.responses > 0].reshape(-1, 3)
    assert (picks == picks[:, :1]).all()


def test_the_density_does_not_depend_on_where_arrays_lie():
    """One changed last digit sends a chain elsewhere, and a seed then no longer fixes the draws."""
    data = Problem(PRESETS["m_21"], [replace(plain.condition(menus=2), uncertain=None)]).merged
    for z in np.random.default_rng(0).normal(size=(60, 16)):
        results = []
        for length in range(16, 48):
            blocks = sorted((np.empty(length) for _ in range(60)), key=lambda a: a.ctypes.data)
            while len(blocks) > 1:
                blocks.pop()  # at some length, the gradient takes its place, just after z
                blocks[-1][-16:] = z
                results.append(log_density(blocks[-1][-16:], data))
        assert len({value for value, _ in results}) == 1
