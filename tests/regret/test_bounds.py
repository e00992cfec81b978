"""No adversary pushes regret above a bound, and no bound is shown without cause."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skhedge import (
    ContinuumHedge,
    CoverHedge,
    DualAveraging,
    FollowTheLeader,
    FollowTheRegularizedLeader,
    OnlineGradientDescent,
    OnlineNewtonStep,
    bounds,
)
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import (
    Absolute,
    FunctionLoss,
    LinearLoss,
    Logistic,
    LogWealth,
    PolynomialLoss,
    QuadraticLoss,
    Squared,
)
from skhedge.metrics import regret_curve
from skhedge.rates import SqrtLogRate, best_constant_rate
from skhedge.regularizers import Power
from skhedge.spaces import Ball, Box, Euclidean, Simplex

S, SQUARE = make_s_shape(), Box([0, 0], [1, 1])


def push_back(action, space, rng):
    """A slope that is high wherever the learner has moved to."""
    away = action - space.bounds.mean(axis=0) + rng.normal(0, 1e-3, len(action))
    return LinearLoss(away / np.linalg.norm(away) * rng.uniform(0.5, 1))


def run_away(action, space, rng):
    """A bowl as far as can be from the learner."""
    points = space.sample(5, rng)
    far = points[np.linalg.norm(points - action, axis=1).argmax()]
    return QuadraticLoss(np.eye(len(action)), far)


def lopsided(action, space, rng):
    """A slope that leans one way, with a rare large reversal."""
    return LinearLoss(
        np.arange(1.0, len(action) + 1) * (-8 if rng.random() < 0.1 else 1)
    )


LEARNERS = [
    ContinuumHedge(S),
    ContinuumHedge(S, rate=SqrtLogRate()),
    ContinuumHedge(Box(0, 1), alpha=0.5, decision="mean"),
    DualAveraging(Box(0, 1), regularizer="l2"),
    DualAveraging(Box(0, 1), regularizer=Power(1.5), theta=3),
    CoverHedge(S, cover=100),
    CoverHedge(Simplex(3), radius=0.1, theta=2),
    OnlineGradientDescent(Ball([3, 3], 1)),
    OnlineGradientDescent(SQUARE, theta=0.1, start=[1, 1]),
    OnlineGradientDescent(Simplex(4), alpha=0.5),
    FollowTheRegularizedLeader(Simplex(4)),
    FollowTheRegularizedLeader(Simplex(4, upper=0.4), rate=0.05),
    FollowTheRegularizedLeader(SQUARE),
    FollowTheRegularizedLeader(Box([3, -5], [4, -4]), theta=1),
    FollowTheRegularizedLeader(SQUARE, linearize=False),
]


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda m: type(m).__name__)
@pytest.mark.parametrize("adversary", [push_back, run_away, lopsided])
def test_adversaries_stay_under_the_bound(learner, adversary):
    rng, losses = np.random.default_rng(0), []
    victim = clone(learner).set_params(random_state=0)
    for _ in range(200):
        losses.append(adversary(victim.mean_, learner.space, rng))
        victim.partial_fit(losses[-1])
    curve = regret_curve(victim, losses)
    assert curve["regret"].iloc[-1] == pytest.approx(victim.regret_, abs=1e-6)
    assert (curve["regret"] <= curve["bound"]).all()


def test_the_universal_portfolio_stays_under_its_logarithmic_bound():
    learner = ContinuumHedge(Simplex(2), loss="log_wealth", rate=1, decision="mean")
    relatives = []
    for _ in range(300):
        relatives.append(np.where(learner.mean_ == learner.mean_.min(), 1, 0.01))
        learner.partial_fit(relatives[-1])
    curve = regret_curve(learner, np.array(relatives), rounds=10)
    assert_allclose(curve["bound"], 1 + np.log(curve.index + 1))
    assert (curve["regret"] <= curve["bound"]).all()


def test_the_bounds_of_lazy_projection_are_met_exactly():
    """At T = 50, B = L = 1: the post's rate, and a comparator on all of space."""
    learner = FollowTheRegularizedLeader(Euclidean(1), rate=0.1)
    curve = regret_curve(learner, np.tile([[1.0], [-1.0]], (25, 1)), against=[1])
    assert curve["bound"].iloc[-1] == pytest.approx(1 / 0.2 + 0.1 * 50 / 2)
    assert curve["bound"].iloc[-1] <= np.sqrt(2 * 50)
    assert curve["regret"].iloc[-1] == pytest.approx(2.5)


def test_the_leader_meets_the_stability_bound():
    losses = make_quadratic_losses(S, 100, random_state=0)
    learner = FollowTheLeader(S)
    actions = np.vstack([learner.play(losses), learner.sample()])
    regret = regret_curve(learner, losses)["regret"]
    assert (regret <= bounds.stability_bound(losses, actions) + 1e-9).all()


def test_formulas_agree():
    rate, constants = (
        best_constant_rate(S, 500, loss_range=3),
        {"loss_range": 3, "lipschitz": 2},
    )
    lemma = bounds.hedge_bound(S, [rate] * 500, **constants)
    assert lemma[-1] == pytest.approx(bounds.horizon_bound(S, 500, **constants))
    theorem = bounds.dual_averaging_bound(S, [rate] * 500, "entropy", **constants)
    assert 0.8 * lemma[-1] < theorem[-1] <= lemma[-1]
    weights = bounds.regularized_leader_bound(
        [np.sqrt(np.log(5) / 100)] * 100, penalty=np.log(5), lipschitz=1
    )
    assert weights[-1] == pytest.approx(1.5 * np.sqrt(100 * np.log(5)))


@pytest.mark.parametrize(
    "space", [Box([0.1, 0.2], [1, 2]), Ball([2, 2], 1), Simplex(2)]
)
def test_constants_are_bounds_and_not_far_off(space):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(0.1, 2, (20, 2)), rng.integers(2, size=20)
    a, b = space.sample(3000, 1), space.sample(3000, 2)
    for losses in [
        LinearLoss(X - 1),
        QuadraticLoss(rng.normal(size=(20, 2, 2)), X),
        LogWealth()(X),
        Squared()(X, y),
        Absolute()(X, y),
        Logistic()(X, y),
        PolynomialLoss(X, [[3, 0], [1, 2]]),
    ]:
        slopes = np.abs(losses(a) - losses(b)) / np.linalg.norm(a - b, axis=1)
        seen = np.array([np.ptp(losses(a), axis=1), slopes.max(axis=1)])
        ratios = np.array(bounds.loss_constants(losses, space)) / seen
        assert ratios.min() > 1 - 1e-6
        assert np.median(ratios) < 6


BOWLS = QuadraticLoss(np.eye(2), np.full((5, 2), 0.3))
HILLS = QuadraticLoss(-np.eye(2), np.full((5, 2), 0.3))


@pytest.mark.parametrize(
    ("learner", "losses"),
    [
        (ContinuumHedge(S, discount=0.9), BOWLS),
        (ContinuumHedge(S, rate=lambda t: t), BOWLS),
        (ContinuumHedge(SQUARE, prior=lambda s: s[:, 0]), BOWLS),
        (ContinuumHedge(SQUARE, decision="mean"), HILLS),
        (ContinuumHedge(Ball([0, 0], 2) - Ball([0, 0], 1)), BOWLS),
        (ContinuumHedge(SQUARE, theta=1), [lambda s: s[:, 0]] * 5),
        (CoverHedge(SQUARE), [lambda s: s[:, 0]] * 5),
        (DualAveraging(SQUARE, regularizer=Power(3)), BOWLS),
        (OnlineGradientDescent(S), BOWLS),
        (OnlineGradientDescent(SQUARE), HILLS),
        (FollowTheRegularizedLeader(Euclidean(2)), BOWLS),
        (FollowTheLeader(SQUARE), BOWLS),
        (OnlineNewtonStep(SQUARE), BOWLS),
    ],
)
def test_no_bound_is_shown_where_a_hypothesis_fails(learner, losses):
    assert regret_curve(learner, losses)["bound"].isna().all()


def test_a_function_can_state_its_constants():
    losses = FunctionLoss([lambda s: s[:, 0]] * 5, lipschitz=1, convex=True)
    for learner in (ContinuumHedge(SQUARE, theta=1), OnlineGradientDescent(SQUARE)):
        curve = regret_curve(learner, losses)
        assert (curve["regret"] < curve["bound"]).all()
