"""Portfolios of few assets, against the enumeration of every choice of assets."""

from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import qmc
from sklearn.base import clone

import skhedge
from skhedge import ContinuumHedge
from skhedge.losses import Fee, LogWealth, NetWealth
from skhedge.spaces import Simplex, SparseSimplex

GROUP = {"A": [[1, 1, 0, 0, 0]], "b": [0.4]}
SPACES = {
    "plain": (3, 0, 1, 0, {}),
    "buy-in": (3, 0, 1, 0.1, {}),
    "capped": (3, 0, 0.6, 0.05, {}),
    "short": (3, -0.3, 1.2, 0.1, {}),
    "uneven": (2, 0, [1, 0.5, 0.7, 0, 1], 0.2, {}),
    "groups": (3, 0, 1, 0.05, GROUP),
}


def build(name):
    k, lower, upper, buy_in, groups = SPACES[name]
    return SparseSimplex(5, k, lower, upper, buy_in=buy_in, **groups)


def enumerated(name, log2_size=14):
    """Points on every choice of assets, and their weights under the stated prior."""
    k, lower, upper, buy_in, groups = SPACES[name]
    points, prior = [], []
    for j in range(1 if buy_in else k, k + 1):
        cube = qmc.Sobol(j, rng=0).random_base2(log2_size * (j > 1))[:, 1:]
        free = lower + (np.max(upper) - lower) * cube
        own = np.column_stack([free, 1 - free.sum(axis=1)])
        own = own[(abs(own) >= buy_in).all(axis=1)]
        s = np.vstack([own @ np.eye(5)[list(c)] for c in combinations(range(5), j)])
        s = s[((lower <= s) & (s <= np.array(upper))).all(axis=1)]
        s = s[s[:, :2].sum(axis=1) <= 0.4] if groups else s
        points.append(s)
        prior.append(np.ones(len(s)) / max(len(s), 1))
    return np.vstack(points), np.concatenate(prior)


def net_growth(x, s, fee):
    gross = s @ x
    return gross * (1 - fee * np.abs(s - s * x / gross[:, None]).sum(axis=1))


@pytest.mark.parametrize("name", SPACES)
def test_draws_follow_the_stated_prior(name):
    (points, prior), space = enumerated(name), build(name)
    draws = space.sample(40_000, random_state=0)
    assert space.contains(draws).all()
    assert space.contains(points).all()
    for f in (np.square, np.sign, lambda s: (s != 0).sum(axis=1) == 2):
        assert_allclose(
            f(draws).mean(axis=0), prior @ f(points) / prior.sum(), atol=0.012
        )


@pytest.mark.parametrize("name", SPACES)
def test_projection_finds_the_nearest_portfolio(name):
    points, space = enumerated(name)[0], build(name)
    for aim in np.random.default_rng(1).normal(
        0.2, 0.4, (3 if name == "groups" else 12, 5)
    ):
        [near] = space.project(aim)
        assert space.contains(near)[0]
        least = np.linalg.norm(points - aim, axis=1).min()
        assert least - 0.02 < np.linalg.norm(near - aim) <= least + 1e-9


@pytest.mark.parametrize(
    ("name", "rate", "fee"),
    [
        *product(SPACES, [1], [0.01]),
        ("plain", 30, 0),
        ("buy-in", 30, 0),
        ("short", 9, 0),
    ],
)
def test_hedge_matches_enumeration(name, rate, fee):
    (points, prior), space = enumerated(name), build(name)
    X = np.random.default_rng(2).lognormal(0, 0.2, (200, 5))
    X[:70, :2] *= 1.03  # the late winners were the early losers
    X[70:, 2:] *= 1.03
    totals, expected = np.zeros(len(points)), 0.0
    for x in X:
        losses = -np.log(net_growth(x, points, fee))
        expected += softmax(np.log(prior) - rate * totals) @ losses
        totals += losses
    weights = softmax(np.log(prior) - rate * totals)
    learner = ContinuumHedge(space, loss=NetWealth(fee), rate=rate, random_state=0).fit(
        X
    )
    assert learner.cumulative_loss_ == pytest.approx(expected, abs=0.1)
    assert_allclose(learner.mean_, weights @ points, atol=0.02)
    best = learner.cumulative_loss_ - learner.regret_
    assert totals.min() - 0.03 < best <= totals.min() + 1e-6
    assert space.contains(learner.best_action_)[0]
    draws = learner.sample(10_000)
    assert space.contains(draws).all()
    assert_allclose((draws != 0).mean(axis=0), weights @ (points != 0), atol=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_the_best_mix_is_proven(seed):
    X = np.random.default_rng(seed).lognormal(0, 0.3, (150, 9))
    least = min(
        minimize(
            lambda s, own=X[:, list(held)]: -np.log(own @ s).sum(),
            np.full(j, 1 / j),
            bounds=[(0.15, 1)] * j,
            constraints={"type": "eq", "fun": lambda s: s.sum() - 1},
            tol=1e-10,
        ).fun
        for j in (1, 2, 3)
        for held in combinations(range(9), j)
    )
    learner = skhedge.CoverHedge(SparseSimplex(9, 3, buy_in=0.15), cover=2)
    learner.fit(LogWealth()(X))
    assert learner.cumulative_loss_ - learner.regret_ == pytest.approx(least, abs=1e-6)
    assert learner.optimality_gap_ < 1e-6


def test_two_stocks_of_the_nyse(nyse):
    learner = ContinuumHedge(
        SparseSimplex(36, 2), loss="log_wealth", rate=1, random_state=0
    )
    learner.fit(nyse)
    best = learner.regret_ - learner.cumulative_loss_
    assert np.exp(best) == pytest.approx(144.00849, rel=1e-6)
    # The density is a mix's wealth over the mean wealth of all mixes.
    share = learner.log_density(learner.best_action_)[0] + learner.space.log_volume
    assert np.exp(best - share) == pytest.approx(18.91, rel=0.01)


@pytest.mark.parametrize(
    "learner",
    [
        skhedge.ContinuumHedge(decision="sticky", accuracy=0.2),
        skhedge.DualAveraging(regularizer="l2", accuracy=0.2),
        skhedge.CoverHedge(radius=0.1),
        skhedge.OnlineGradientDescent(),
        skhedge.FollowTheLeader(),
        skhedge.FollowTheRegularizedLeader(),
        skhedge.OnlineNewtonStep(),
    ],
    ids=lambda learner: type(learner).__name__,
)
@pytest.mark.parametrize(
    "loss", ["linear", NetWealth(0.01), lambda s, X: np.cos(X @ s.T)]
)
def test_every_decision_of_every_learner_is_feasible(learner, loss):
    space, X = build("capped"), np.random.default_rng(0).lognormal(0, 0.2, (5, 5))
    learner = clone(learner).set_params(space=space, loss=loss, random_state=0)
    assert space.contains(learner.play(X)).all()
    assert space.contains(learner.best_action_)[0]


def test_fees_in_the_loss():
    rng = np.random.default_rng(0)
    X, s = rng.lognormal(0, 0.2, (600, 5)), build("short").sample(50, rng)
    growth = np.array([net_growth(x, s, 0.02) for x in X])
    assert_allclose(NetWealth(0.02)(X)(s), -np.log(growth), atol=1e-13)
    n_trades = (s != 0).sum(axis=1) * (s != 1).all(axis=1)
    compiled = NetWealth(Fee(0.02, fixed=1e-3))(X)
    assert_allclose(
        compiled(s), -np.log(growth - 1e-3 * n_trades * (X @ s.T)), atol=1e-13
    )
    own = NetWealth(Fee(0, 1e-3, lambda trades: 0.02 * abs(trades).sum(axis=1)))(X)
    assert_allclose(own(s), compiled(s), atol=1e-13)
    exact, by_differences = (
        skhedge.OnlineGradientDescent(Simplex(5), rate=0.01).play(loss[:20])
        for loss in (compiled, own)
    )
    assert_allclose(exact, by_differences, atol=1e-8)


def test_the_geometry():
    space = SparseSimplex(4, 2)
    assert (space.volume, space.fatness) == pytest.approx((6 * 2**0.5, 1 / 6))
    assert space == SparseSimplex(4, 2) != SparseSimplex(4, 2, buy_in=0.1)
    assert eval(repr(build("groups"))) == build("groups")
    assert SparseSimplex(6, 4, upper=0.25).sample(9, 0).max(axis=1) == pytest.approx(
        0.25
    )
    with pytest.raises(ValueError, match="empty"):
        SparseSimplex(6, 3, upper=0.25)
    with pytest.raises(ValueError, match="buy_in"):
        SparseSimplex(6, 3, lower=0.05)
    with pytest.raises(ValueError, match="choices of assets"):
        SparseSimplex(36, 5).cover(radius=0.1)
