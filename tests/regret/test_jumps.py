"""The best action for sums whose jumps do not follow the axes."""

import numpy as np
import pytest
import streams
from scipy.optimize import Bounds, LinearConstraint, milp

from skhedge import ContinuumHedge, CoverHedge
from skhedge._regret import search
from skhedge.spaces import Ball, Box


def least(space, loss, X):
    learner = CoverHedge(space, loss=loss, cover=50, random_state=0).fit(X)
    assert space.contains(learner.best_action_).all()
    return loss(learner.best_action_[None], X).sum()


def best_of_separate_prices(X):
    """Each coordinate's best price is one of its buyers' values."""
    return sum(min(-price * (price <= x).sum() for price in x) for x in X.T)


def test_turned_prices_under_defaults():
    stream = streams.turned_prices(5, 100, np.random.default_rng(1))
    learner = ContinuumHedge(stream.space, loss=stream.loss, random_state=0)
    learner.fit(stream.X)
    assert learner.cumulative_loss_ - learner.regret_ == pytest.approx(
        best_of_separate_prices(stream.X), rel=1e-5
    )


@pytest.mark.parametrize(
    ("n_dims", "seed", "make"),
    [(2, 3, streams.prices), (6, 0, streams.prices), (10, 1, streams.few_prices)],
)
def test_skewed_prices_on_sets_whose_faces_give_no_clue(n_dims, seed, make):
    rng = np.random.default_rng(seed)
    stream = make(n_dims, 40, rng)
    skew = np.linalg.qr(rng.standard_normal((n_dims, n_dims))).Q
    skew += 0.3 * rng.standard_normal(skew.shape) / np.sqrt(n_dims)
    inverse = np.linalg.inv(skew)
    radius = np.linalg.norm(inverse, 2) * np.sqrt(n_dims) / 2
    ball = Ball(inverse.sum(axis=0) / 2, radius)
    for space in (ball, Box(*ball.bounds)):
        found = least(space, lambda s, X: stream.loss(s @ skew, X), stream.X)
        assert found == pytest.approx(best_of_separate_prices(stream.X), rel=1e-5)


def bundle_prices(points, X):
    """A buyer wants the bundle X[t, :-1], and pays up to X[t, -1] for it."""
    prices = X[:, :-1] @ points.T
    return -prices * (prices <= X[:, -1:])


def best_of_bundle_prices(X):
    """By integer programming over the prices, the payments and who buys."""
    bundles, values = X[:, :-1], X[:, -1]
    n_rounds, n_dims = bundles.shape
    eye, zeros, ones = np.eye(n_rounds), np.zeros(n_rounds), np.ones(n_rounds)
    rows = [
        [-bundles, eye, 0 * eye],  # nobody pays more than the price
        [0 * bundles, eye, -np.diag(values)],  # or pays without buying
        [bundles, 0 * eye, np.diag(1 - values)],  # or buys above the value
    ]
    return milp(
        np.r_[np.zeros(n_dims), -ones, zeros],
        constraints=LinearConstraint(np.block(rows), ub=np.r_[zeros, zeros, ones]),
        integrality=np.r_[np.zeros(n_dims), zeros, ones],
        bounds=Bounds(0, 1),
    ).fun


@pytest.mark.parametrize(("n_dims", "seed"), [(3, 1), (5, 2), (8, 0)])
def test_a_plane_for_each_round_against_integer_programming(n_dims, seed):
    rng = np.random.default_rng(seed)
    bundles = rng.dirichlet(np.ones(n_dims), 40)
    values = bundles @ rng.uniform(0.3, 0.7, n_dims) * rng.uniform(0.6, 1.4, 40)
    X = np.column_stack([bundles, values])
    found = least(Box([0] * n_dims, [1] * n_dims), bundle_prices, X)
    assert found == pytest.approx(best_of_bundle_prices(X), rel=2e-4)


def test_a_union_with_holes_and_ruled_out_actions():
    stream = streams.turned_prices(4, 40, np.random.default_rng(0))
    low, high = stream.space.bounds
    space = (stream.space - Ball(low, 0.1)) | Box(high + 1, high + 2)

    def loss(points, X):
        return np.where(points[:, 0] < high[0] + 1.5, stream.loss(points, X), np.inf)

    assert least(space, loss, stream.X) <= best_of_separate_prices(stream.X) + 1e-3


@pytest.mark.parametrize(
    "make", [streams.many_wells, streams.turned_kinks, streams.prices]
)
def test_only_slanted_jumps_pay_for_the_longer_search(make, monkeypatch):
    populations, anneal = [], search.anneal
    monkeypatch.setattr(
        search, "anneal", lambda *a: populations.append(0) or anneal(*a)
    )
    for stream_of, expected in ((make, False), (streams.turned_prices, True)):
        least(*stream_of(3, 20, np.random.default_rng(0))[:3])
        assert bool(populations) == expected
