"""Convex sets that are added with public names alone, against independent solvers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import skhedge
from skhedge import ContinuumHedge, ContinuumSpace, OnlineGradientDescent
from skhedge.metrics import regret_curve
from skhedge.model_selection import RegretSearchCV
from skhedge.portfolio import UniversalPortfolio, backtest
from skhedge.spaces import Ball, Box
from skhedge.testing import check_learner


class ProjectedL1Ball(ContinuumSpace):
    is_convex = True

    def __init__(self, n):
        self.n = n

    @property
    def bounds(self):
        return np.outer([-1, 1], np.ones(self.n))

    def contains(self, points):
        return np.abs(np.atleast_2d(points)).sum(axis=1) <= 1

    def project(self, points):
        sizes = np.abs(np.atleast_2d(points))
        sums = np.sort(sizes)[:, ::-1].cumsum(axis=1)
        cut = ((sums - 1) / np.arange(1, self.n + 1)).max(axis=1, initial=0)
        return np.sign(points) * np.maximum(sizes - cut[:, None], 0)


class L1Ball(ProjectedL1Ball):
    def argmin_linear(self, gradients):
        return -np.sign(gradients) * np.eye(self.n)[np.abs(gradients).argmax(axis=1)]


class Ellipsoid(ContinuumSpace):
    is_convex = True

    def __init__(self, axes):
        self.axes = np.array(axes, float)

    @property
    def bounds(self):
        return np.array([-self.axes, self.axes])

    def contains(self, points):
        return np.sum((np.atleast_2d(points) / self.axes) ** 2, axis=1) <= 1

    def project(self, points):
        points, squares = np.atleast_2d(points), self.axes**2
        multipliers = np.zeros((len(points), 1))
        for _ in range(50):  # Newton's method on 1 / norm - 1
            z = self.axes * points / (squares + multipliers)
            norms = np.linalg.norm(z, axis=1, keepdims=True)
            if norms.max() < 1 + 1e-14:
                break
            slopes = np.sum(z**2 / (squares + multipliers), axis=1, keepdims=True)
            multipliers += np.maximum(norms - 1, 0) * norms**2 / (slopes + 1e-300)
        return squares * points / (squares + multipliers)

    def argmin_linear(self, gradients):
        norms = np.linalg.norm(self.axes * gradients, axis=1, keepdims=True)
        return -(self.axes**2) * gradients / norms


class Disc(ContinuumSpace):
    """Points within 0.25 of (0.25, 0.25, ...), with ``normal @ s`` fixed."""

    is_convex = True

    def __init__(self, normal=(1, 1, 1, 1)):
        self.normal = normal / np.linalg.norm(normal)

    @property
    def bounds(self):
        return np.outer([0, 0.5], np.ones(len(self.normal)))

    def along(self, vectors):
        return vectors - np.outer(vectors @ self.normal, self.normal)

    def contains(self, points):
        steps = np.atleast_2d(points) - 0.25
        is_level = np.abs(steps @ self.normal) < 1e-9
        return is_level & (np.linalg.norm(steps, axis=1) <= 0.25)

    def project(self, points):
        steps = self.along(np.atleast_2d(points) - 0.25)
        lengths = np.linalg.norm(steps, axis=1, keepdims=True)
        return 0.25 + steps / np.maximum(4 * lengths, 1)

    def argmin_linear(self, gradients):
        steps = self.along(gradients)
        lengths = np.linalg.norm(steps, axis=1, keepdims=True)
        return 0.25 - 0.25 * steps / np.maximum(lengths, 1e-12)


def regression(n_dims, n_rounds=60):
    rng = np.random.default_rng(n_dims)
    X = rng.normal(size=(n_rounds, n_dims))
    return X, X[:, :2] @ [2.0, -1.5] + rng.normal(size=n_rounds)


def least_squares_on_the_l1_ball(X, y):
    both = np.hstack([X, -X])
    return minimize(
        lambda u: np.mean((both @ u - y) ** 2),
        np.zeros(both.shape[1]),
        jac=lambda u: 2 * (both @ u - y) @ both / len(y),
        bounds=[(0, 1)] * both.shape[1],
        constraints={"type": "ineq", "fun": lambda u: 1 - u.sum()},
        tol=1e-13,
    ).fun * len(y)


def best_loss(learner, X, y):
    return np.sum((X @ learner.best_action_ - y) ** 2)


@pytest.mark.parametrize("n_dims", [2, 5, 30])
@pytest.mark.parametrize("kind", [L1Ball, ProjectedL1Ball])
def test_the_best_action_and_its_gap(kind, n_dims):
    (X, y), space = regression(n_dims), kind(n_dims)
    learner = OnlineGradientDescent(space, loss="squared")
    assert space.contains(learner.play(X, y)).all()
    assert space.contains(learner.best_action_)
    least = least_squares_on_the_l1_ball(X, y)
    assert best_loss(learner, X, y) == pytest.approx(least, rel=1e-8)
    if kind is L1Ball:
        assert learner.optimality_gap_ < 1e-7 * least


def test_the_zeros_of_a_projection_are_kept():
    learner = OnlineGradientDescent(L1Ball(5), rate=10)
    action = learner.fit([[1.0, 0.97, 0.1, 0.2, 0.3]]).sample()[0]
    assert_allclose(action, [-0.65, -0.35, 0, 0, 0], rtol=1e-9, atol=0)


def test_a_gap_is_no_smaller_than_the_error_of_a_wrong_projection():
    class Radial(L1Ball):
        def project(self, points):
            points = np.atleast_2d(points)
            return points / np.maximum(np.abs(points).sum(axis=1, keepdims=True), 1)

    X, y = regression(5)
    learner = OnlineGradientDescent(Radial(5), loss="squared").fit(X, y)
    error = best_loss(learner, X, y) - least_squares_on_the_l1_ball(X, y)
    assert 1e-3 < error <= learner.optimality_gap_


@pytest.mark.parametrize("kind", [L1Ball, ProjectedL1Ball])
def test_linear_losses_are_least_at_a_vertex(kind):
    X = regression(12)[0]
    learner = OnlineGradientDescent(kind(12)).fit(X)
    least = -np.abs(X.sum(axis=0)).max()
    assert learner.cumulative_loss_ - learner.regret_ == pytest.approx(least, rel=1e-8)
    assert (learner.optimality_gap_ == 0) == (kind is L1Ball)


@pytest.mark.parametrize("axes", [[1, 0.5], [1, 0.01, 3, 0.3], [1e-4, 1e2, 1]])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_an_ellipsoid_is_a_ball_in_other_units(axes, loss):
    (X, y), ball = regression(len(axes)), Ball(np.zeros(len(axes)), 1)
    own = OnlineGradientDescent(Ellipsoid(axes), loss=loss).fit(X, y)
    built_in = OnlineGradientDescent(ball, loss=loss).fit(X * axes, y)
    least = built_in.cumulative_loss_ - built_in.regret_
    assert own.cumulative_loss_ - own.regret_ == pytest.approx(least, rel=1e-7)
    assert own.optimality_gap_ < 1e-5 * least
    assert own.space.diameter == pytest.approx(2 * max(axes), rel=1e-2)


def test_hedge_has_the_mean_that_it_has_on_a_ball():
    X, axes = regression(2)[0], np.array([2, 0.5])
    own = ContinuumHedge(Ellipsoid(axes), decision="mean", rate=0.3).play(X)
    built_in = ContinuumHedge(Ball([0, 0], 1), decision="mean", rate=0.3).play(X * axes)
    assert_allclose(own / axes, built_in, atol=0.01)


LEARNERS = [
    ContinuumHedge(decision="mean"),
    skhedge.CoverHedge(cover=100),
    skhedge.DualAveraging(regularizer="l2"),
    OnlineGradientDescent(),
    skhedge.FollowTheRegularizedLeader(),
    skhedge.FollowTheLeader(),
    skhedge.OnlineNewtonStep(),
    skhedge.LearnerEnsemble(decision="mean"),
    skhedge.BanditHedge(),
]


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda m: type(m).__name__)
@pytest.mark.parametrize("space", [L1Ball(2), Disc((1, 2, -1))], ids=["l1", "flat"])
def test_every_learner_runs_on_them(learner, space):
    X, y = regression(space.n_dims, 10)
    learner = clone(learner).set_params(space=space, loss="squared", random_state=0)
    assert space.contains(learner.play(X, y)).all()
    restored = pickle.loads(pickle.dumps(learner))
    assert restored.optimality_gap_ < 1e-6


@pytest.mark.parametrize("learner", [ContinuumHedge(), OnlineGradientDescent()])
def test_regret_is_under_a_finite_bound(learner):
    learner = clone(learner).set_params(space=L1Ball(3), random_state=0)
    curve = regret_curve(learner, regression(3)[0])
    assert np.isfinite(curve["bound"]).all()
    assert (curve["regret"] <= curve["bound"]).all()


def test_the_promises_hold():
    check_learner(OnlineGradientDescent(L1Ball(10)), promises=range(1, 7))


@pytest.mark.parametrize("search", [GridSearchCV, RegretSearchCV])
def test_searches_prefer_a_step_that_moves(search):
    learner = OnlineGradientDescent(L1Ball(20), loss="squared")
    found = search(learner, {"theta": [1e-6, 0.1]}).fit(*regression(20))
    assert found.best_params_ == {"theta": 0.1}


def test_a_flat_set_of_portfolios():
    space = Disc()
    assert space.intrinsic_dims == 3
    assert space.volume == pytest.approx(4 / 3 * np.pi / 4**3, rel=0.01)
    relatives = np.random.default_rng(0).lognormal([0.02, 0, 0, -0.02], 0.1, (40, 4))
    portfolio = UniversalPortfolio(space, random_state=0)
    result = backtest(portfolio, relatives=pd.DataFrame(relatives))
    assert space.contains(result.weights).all()
    least = minimize(
        lambda s: -np.log(relatives @ s).sum(),
        np.full(4, 0.25),
        constraints=[
            {"type": "eq", "fun": lambda s: s.sum() - 1},
            {"type": "ineq", "fun": lambda s: 1 / 16 - np.sum((s - 0.25) ** 2)},
        ],
        tol=1e-12,
    )
    assert_allclose(portfolio.fit(relatives).best_action_, least.x, atol=1e-5)
    assert portfolio.optimality_gap_ < 1e-7


def test_a_projection_may_leave_the_work_to_the_base_class():
    class Searched(L1Ball):
        def project(self, points):
            return ContinuumSpace.project(self, points)

    assert_allclose(Searched(2).project([[1, 1]]), [[0.5, 0.5]], atol=0.01)


def test_they_combine_with_other_sets():
    X = np.array([[1.0, 0.1]])
    union = OnlineGradientDescent(L1Ball(2) | Box([2, 0], [3, 1])).fit(X)
    assert_allclose(union.best_action_, [-1, 0], atol=1e-9)
    frame = Box([-2, -2], [2, 2]) - L1Ball(2)
    assert frame.volume == pytest.approx(14, rel=0.01)
    assert_allclose(frame.project([[0.1, 0.1]]), [[0.5, 0.5]], atol=0.01)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"project": lambda self, s: s[0]}, "project must return a finite point"),
        ({"project": lambda self, s: np.atleast_2d(s).clip(-1, 1)}, "project gave"),
        ({"argmin_linear": lambda self, g: g[:, 0]}, "argmin_linear must return"),
        ({"contains": lambda self, s: np.abs(s).sum(1) > 0.5}, "that it is convex"),
    ],
)
def test_methods_that_disagree_are_named(methods, message):
    learner = OnlineGradientDescent(type("Wrong", (L1Ball,), methods)(2))
    with pytest.raises(ValueError, match=message):
        _ = learner.fit(np.ones((9, 2))).regret_
