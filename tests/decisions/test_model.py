"""The model's density against a plain one, its gradient against differences, and its prior."""

from dataclasses import replace

import numpy as np
import pytest
from decisions import plain
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import null_space
from scipy.special import expit, gammaln, softmax

from lmchoice.decisions.data import Choices, Condition
from lmchoice.decisions.fitting import forward
from lmchoice.decisions.fitting.scenarios import Scenario
from lmchoice.decisions.fitting.simulation import Simulator
from lmchoice.decisions.responses import likelihood, native
from lmchoice.decisions.seu import model as kernel
from lmchoice.decisions.seu.presets import PRESETS
from lmchoice.decisions.seu.problem import Pooling
from lmchoice.decisions.seu.problem import SeuProblem as Problem

seeds = st.integers(0, 2**32)
names = st.sampled_from(sorted(PRESETS))


def random_condition(rng, size, exact=False, people=0):
    """Few alternatives, so that menus and orders repeat; more features than items, or fewer."""
    pools = rng.normal(size=(5, rng.integers(1, 9))), rng.dirichlet(np.ones(size), 4)
    contexts = []
    for pool in pools:
        menus = [rng.permutation(len(pool))[: rng.integers(2, 5)].tolist() for _ in range(25)]
        counts = [rng.multinomial(rng.integers(1, 3), np.ones(len(m)) / len(m)) for m in menus]
        if exact:  # with some zeros
            counts = [rng.dirichlet(np.ones(len(m))) for m in menus]
            counts = [(kept := each * (each > 0.1)) / kept.sum() for each in counts]
        choices = Choices.of(pool, menus, counts, ordered=rng.random() < 0.7)
        contexts.append(
            replace(choices, participant=rng.integers(people, size=25) if people else None)
        )
    return Condition("a", *contexts, participants=tuple("abc"[:people]))


def packed(problem):
    return native.pack(kernel.density, [*problem.data, problem.packed_responses])


def z_at(problem, x):
    """The z that a point of the sampler's stands for."""
    z = kernel.standard(x, problem.data)
    z[problem.own :] = likelihood.standard(z[problem.own :], problem.responses.information)
    return z


def plain_terms(problem, z):
    """The unreduced parameters that z stands for, put through the plain likelihood."""
    model, (condition,) = problem.model, problem.conditions
    size, features = condition.consequences, condition.uncertain.pool
    rotation = np.linalg.pinv(features) @ problem.data.features[0]
    np.testing.assert_allclose(rotation.T @ rotation, np.eye(rotation.shape[1]), atol=1e-8)
    weights = problem.block(z, "weights").reshape(size - 1, -1)
    contrasts = kernel.chooser(z, problem.data).contrasts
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
    position = z[problem.own : -4].reshape(2, -1)
    position = 2 * expit(2.5 * position[:, :1]) * np.c_[[0, 0], position[:, 1:]]
    repeat_weight = np.exp(3 * z[-4:].reshape(2, 2)) * model.robust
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
    x = rng.normal(size=problem.size)
    problem.block(x, "effects")[0] += boost  # α in the thousands, where exp overflows
    z = z_at(problem, x)
    expected = plain_terms(problem, z)
    np.testing.assert_allclose(forward.menu_log_likelihood(problem, z)[:, 0], expected, atol=1e-6)
    jacobian = np.log(z / x).sum()  # each entry is scaled by a function of unscaled ones
    total = expected.sum() - z @ z / 2 + jacobian
    assert native.log_density(x, packed(problem))[0] == pytest.approx(total)


@given(seeds, names, st.integers(2, 5), st.booleans(), st.integers(1, 3), st.booleans())
def test_the_gradient_equals_central_differences(seed, name, size, robust, count, exact):
    rng = np.random.default_rng(seed)
    people = 3 * (count == 1 and rng.random() < 0.5)
    conditions = [
        PRESETS[name].used(random_condition(rng, size, exact, people)) for _ in range(count)
    ]
    model = PRESETS[name].robust_form(conditions) if robust else PRESETS[name]
    pooling = Pooling(tuple(map(tuple, rng.normal(size=(count, 2))))) if count > 1 else None
    problem = Problem(model, conditions, pooling)
    data = packed(problem)
    z = 0.7 * rng.normal(size=problem.size + 2)  # with the padding that the sampler adds
    problem.block(z, "effects")[:2] -= 1.5  # where a tail may open

    def at(point):
        return native.log_density(point, data)

    expected = [(at(z + h)[0] - at(z - h)[0]) / 2e-5 for h in 1e-5 * np.eye(len(z))]
    np.testing.assert_allclose(at(z)[1], expected, rtol=1e-5, atol=1e-5)


@given(seeds)
def test_log_odds_have_a_normal_density_with_residuals_by_menu_and_by_order(seed):
    rng = np.random.default_rng(seed)
    pool, orders = rng.dirichlet(np.ones(2), 4), [[0, 1, 2], [2, 0, 1], [1, 0, 2], [3, 1]]
    probs = [rng.dirichlet(np.ones(len(order))) for order in orders]
    choices = Choices.of(pool, orders + orders[:1], probs + probs[:1])  # a repeat adds nothing
    problem = Problem(PRESETS["m_21"].as_robust(), [Condition("a", risky=choices)])
    z = rng.normal(size=problem.size)
    position, (by_order, by_menu) = (each[1] for each in forward.habits(problem, z))
    values = forward.constrained_params(problem, z)["omega"] * pool[:, 1]
    expected = []
    for rows in [0, 1, 2], [3]:
        shown = np.concatenate([orders[row] for row in rows])
        size = len(orders[rows[0]])
        contrasts = np.kron(np.eye(len(rows)), null_space(np.ones((1, size))).T)
        misses = np.log(np.concatenate([probs[row] for row in rows])) - values[shown]
        misses -= np.tile(position[:size], len(rows))
        covariance = by_order**2 * np.eye(len(shown)) + by_menu**2 * (shown[:, None] == shown)
        normal = stats.multivariate_normal(cov=contrasts @ covariance @ contrasts.T)
        expected.append(normal.logpdf(contrasts @ misses))
    np.testing.assert_allclose(forward.menu_log_likelihood(problem, z)[:, 0], expected, rtol=1e-7)


@pytest.mark.parametrize("counts", [(40, 3), (700, 299), (900_000, 100_000)])
def test_large_counts_match_the_dirichlet_multinomial(counts):
    choices = Choices.of([[0.2, 0.8], [0.3, 0.7]], [[0, 1]], [counts])
    problem = Problem(PRESETS["m_21"].as_robust(), [Condition("a", risky=choices)])
    z = np.random.default_rng(1).normal(size=problem.size)
    batch = forward.Batch(problem, z[None])
    factors, shares = batch.terms[0], batch.probs[0, 0] / forward.habits(problem, z)[1][1, 0]
    expected = (gammaln(shares + counts) - gammaln(shares)).sum()
    expected -= gammaln(shares.sum() + sum(counts)) - gammaln(shares.sum())
    assert factors.sum() == pytest.approx(expected, abs=1e-7, rel=1e-12)
    assert len(factors) == 5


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
    simulator = Simulator(PRESETS[name], plain.condition())
    z = simulator.chooser(rng, {"alpha": 7, "omega": 11}, 1.5)
    found = forward.constrained_params(simulator.problem, z)
    assert (found["alpha"][0], found["omega"][0]) == pytest.approx((7, 11))
    risky = simulator.respond(z, rng, Scenario(exact=True)).risky
    values = 11 * risky.pool @ np.r_[0, found["delta"].cumsum()]
    for shown, chances in zip(risky.shown, risky.responses, strict=True):
        logits = values[shown[shown >= 0]] + 1.5 * np.eye(4)[0, shown >= 0]
        np.testing.assert_allclose(chances[shown >= 0], softmax(logits))

    copied = simulator.respond(z, rng, Scenario(copy=1)).risky
    picks = copied.shown[copied.responses > 0].reshape(-1, 3)
    assert (picks == picks[:, :1]).all()


def test_the_density_does_not_depend_on_where_arrays_lie():
    """One changed last digit sends a chain elsewhere, and a seed then no longer fixes the draws."""
    data = packed(Problem(PRESETS["m_21"], [replace(plain.condition(menus=2), uncertain=None)]))
    for z in np.random.default_rng(0).normal(size=(60, 16)):
        results = []
        for length in range(16, 48):
            blocks = sorted((np.empty(length) for _ in range(60)), key=lambda a: a.ctypes.data)
            while len(blocks) > 1:
                blocks.pop()  # at some length, the gradient takes its place, just after z
                blocks[-1][-16:] = z
                results.append(native.log_density(blocks[-1][-16:], data))
        assert len({value for value, _ in results}) == 1
