"""Learners on finite sets and on their products with continuous ones."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import chisquare

from skhedge import (
    BanditHedge,
    ContinuumHedge,
    CoverHedge,
    DualAveraging,
    LearnerEnsemble,
    OnlineGradientDescent,
)
from skhedge.metrics import regret_curve
from skhedge.spaces import Box, FiniteSpace, Simplex

PRICES = FiniteSpace(np.arange(7) + 0.99)
GRID = PRICES * FiniteSpace([0, 1, 5])


def distances(space, n_rounds):
    targets = np.random.default_rng(0).uniform(*space.bounds, (n_rounds, space.n_dims))
    return [lambda s, c=c: np.abs(s - c).sum(axis=1) for c in targets]


def plain_hedge(values, eta, prior=1.0, discount=1.0):
    """The cumulative expected loss, and the last chances."""
    totals, paid = np.zeros(values.shape[1]), 0.0
    for row in values:
        paid += softmax(np.log(prior) - eta * totals) @ row
        totals = discount * totals + row
    return paid, softmax(np.log(prior) - eta * totals)


@pytest.mark.parametrize("discount", [1.0, 0.8])
def test_hedge_on_a_finite_set_is_plain_hedge(discount):
    losses, points = distances(GRID, 40), GRID.points
    values = np.array([f(points) for f in losses])
    paid, chances = plain_hedge(values, 0.1, points[:, 0], discount)
    learner = ContinuumHedge(
        GRID, theta=0.1, alpha=0, discount=discount, prior=lambda s: s[:, 0]
    )
    learner.set_params(random_state=0).fit(losses[:25])
    learner = pickle.loads(pickle.dumps(learner)).partial_fit(losses[25:])
    assert_allclose(learner.cumulative_loss_, paid)
    assert_allclose(np.exp(learner.log_density(points)), chances)
    assert_allclose(learner.regret_, paid - values.sum(axis=0).min())
    assert learner.optimality_gap_ == 0
    counts = (learner.sample(20_000)[:, None] == points).all(axis=2).sum(axis=0)
    assert_allclose(counts / 20_000, chances, atol=0.015)


def test_dual_averaging_with_l2_projects_on_the_simplex():
    losses, points = distances(PRICES, 30), PRICES.points
    learner = DualAveraging(PRICES, regularizer="l2", theta=0.05, alpha=0).fit(losses)
    totals = sum(f(points) for f in losses)
    [expected] = Simplex(7).project(-0.05 * totals / 7)
    assert_allclose(np.exp(learner.log_density(points)), expected, atol=1e-9)


def test_points_are_ruled_out_until_none_is_left():
    learner = ContinuumHedge(PRICES, random_state=0)
    learner.partial_fit(lambda s: np.where(s[:, 0] > 1, np.inf, 0))
    with pytest.raises(ValueError, match="No allowed action"):
        learner.partial_fit(lambda s: np.where(s[:, 0] < 1, np.inf, 0))
    assert (learner.sample(20) == 0.99).all()


@pytest.mark.parametrize("kind", [ContinuumHedge, CoverHedge])
def test_the_regret_curve_on_a_finite_set_is_exact_and_bounded(kind):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    curve = regret_curve(kind(GRID, loss="squared"), X, y, rounds=30)
    values = (X @ GRID.points.T - y[:, None]) ** 2
    least = curve["cumulative_loss"] - curve["regret"]
    assert_allclose(least, values.cumsum(axis=0).min(axis=1), atol=1e-9)
    assert (curve["regret"] < curve["bound"]).iloc[1:].all()  # they start equal


@pytest.mark.parametrize("n_rungs", [5, 200])
def test_hedge_on_a_mixed_space_agrees_with_a_fine_grid(n_rungs):
    rungs = FiniteSpace(np.linspace(0, 1, n_rungs))
    space = rungs * Box(0, 1)
    grid = (rungs * FiniteSpace((np.arange(400) + 0.5) / 400)).points
    losses = distances(space, 40)
    values = np.array([f(grid) for f in losses])
    paid, _ = plain_hedge(values, 2.0)
    learner = ContinuumHedge(space, theta=2, alpha=0, random_state=0).fit(losses)
    assert_allclose(learner.regret_, paid - values.sum(axis=0).min(), rtol=0.01)
    assert np.isin(learner.sample(200)[:, 0], rungs.points).all()


@pytest.mark.parametrize("space", [GRID, PRICES * Box(0, 5)])
@pytest.mark.parametrize("kind", [BanditHedge, LearnerEnsemble, OnlineGradientDescent])
def test_only_rungs_are_played(kind, space):
    learner = kind(space=space)
    actions = learner.play(distances(space, 10))
    assert np.isin([*actions[:, 0], learner.best_action_[0]], PRICES.points).all()


@pytest.mark.parametrize("space", [GRID, PRICES * Box(0, 5)])
def test_gradients_reach_across_rungs(space):
    learner = OnlineGradientDescent(space, theta=1, alpha=0)
    assert learner.play([lambda s: s[:, 1] - s[:, 0]] * 10)[-1].tolist() == [6.99, 0]


@pytest.mark.parametrize("space", [FiniteSpace([2.5]), PRICES, GRID])
def test_the_bandit_draws_with_the_chances_that_it_states(space):
    bandit = BanditHedge(space, random_state=0)
    for _ in range(6):
        actions = bandit.sample(10)
        bandit.partial_fit(actions[::-1], np.abs(actions[::-1, 0] - 2))
    bandit = pickle.loads(pickle.dumps(bandit))
    chances = np.exp(bandit.log_density(space.points))
    assert_allclose(chances.sum(), 1)
    actions, stated = bandit.sample(5000, return_density=True)
    which = (actions[:, None] == space.points).all(axis=2)
    assert_allclose(stated, which @ chances)
    if len(chances) > 1:
        assert chisquare(which.sum(axis=0), 5000 * chances).pvalue > 1e-3


def test_the_bandit_shares_feedback_between_neighbours():
    quantities, rng = FiniteSpace(range(1000)), np.random.default_rng(0)
    logged = quantities.sample(400, random_state=0)
    losses = np.abs(logged[:, 0] - 700) / 1000 + rng.normal(0, 0.05, 400)
    bandit = BanditHedge(quantities, random_state=0)
    bandit.partial_fit(logged, losses, density=1 / 1000)
    assert abs(bandit.best_action_[0] - 700) < 70
    assert np.mean(np.abs(bandit.sample(1000) - 700) < 150) > 0.7
    with pytest.raises(ValueError, match="not in the space"):
        bandit.partial_fit([[1000]], [0], density=1 / 1000)


def test_chances_are_drawn_as_dots():
    plotting = pytest.importorskip("skhedge.plotting")
    figure = pytest.importorskip("matplotlib.figure").Figure()
    learner = ContinuumHedge(GRID).fit(distances(GRID, 5))
    display = plotting.DensityDisplay.from_estimator(learner, ax=figure.subplots())
    assert_array_equal(display.image_.get_offsets(), GRID.points)
    assert_allclose(display.image_.get_array().sum(), 1)
