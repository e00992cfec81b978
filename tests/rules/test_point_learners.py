"""Learners that play one point, against naive versions of their formulas."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize
from scipy.special import expit, softmax

from skhedge import (
    ContinuumHedge,
    FollowTheLeader,
    FollowTheRegularizedLeader,
    OnlineGradientDescent,
    OnlineNewtonStep,
)
from skhedge.datasets import make_s_shape
from skhedge.losses import (
    Absolute,
    FunctionLoss,
    Huber,
    LinearLoss,
    Logistic,
    LogWealth,
    Pinball,
    PolynomialLoss,
    QuadraticLoss,
    Squared,
    TableLoss,
)
from skhedge.optimize import minimize_convex
from skhedge.rates import SqrtLogRate
from skhedge.regularizers import Power
from skhedge.spaces import (
    Ball,
    Box,
    Euclidean,
    ImplicitSpace,
    MappedSpace,
    Polytope,
    Simplex,
)

T = 60
RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.2, 2, (T, 3)), RNG.uniform(0, 2, T)
Q = RNG.normal(size=(T, 3, 3))
LABELS = RNG.choice([-1, 1], T)
# Each kind of loss, and its gradient in round t.
LOSSES = {
    "linear": (LinearLoss(X - 1), lambda t, s: X[t] - 1),
    "quadratic": (QuadraticLoss(Q, X), lambda t, s: (Q[t] + Q[t].T) @ (s - X[t]) / 2),
    "wealth": (LogWealth()(X), lambda t, s: -X[t] / (X[t] @ s)),
    "squared": (Squared()(X, Y), lambda t, s: 2 * (X[t] @ s - Y[t]) * X[t]),
    "absolute": (Absolute()(X, Y), lambda t, s: np.sign(X[t] @ s - Y[t]) * X[t]),
    "pinball": (Pinball(0.8)(X, Y), lambda t, s: ((X[t] @ s > Y[t]) - 0.8) * X[t]),
    "huber": (
        Huber(0.3)(X, Y),
        lambda t, s: np.clip(X[t] @ s - Y[t], -0.3, 0.3) * X[t],
    ),
    "logistic": (
        Logistic()(X, LABELS),
        lambda t, s: -LABELS[t] * expit(-LABELS[t] * X[t] @ s) * X[t],
    ),
    "cubic": (PolynomialLoss(X - 1, 3 * np.eye(3)), lambda t, s: 3 * (X[t] - 1) * s**2),
    "differences": (
        TableLoss(lambda s, X: np.sin(X @ s.T), X),
        lambda t, s: np.cos(X[t] @ s) * X[t],
    ),
    "own gradient": (
        FunctionLoss(
            [lambda s: s[:, 0]] * T, gradient=[lambda s, x=x: s - x for x in X]
        ),
        lambda t, s: s - X[t],
    ),
    "own table gradient": (
        TableLoss(lambda s, X: X @ s.T, X, gradient=lambda s, X: s - X[:, None]),
        lambda t, s: s - X[t],
    ),
}


def onto_simplex(v, upper=1):
    shift = brentq(
        lambda c: np.clip(v - c, 0, upper).sum() - 1, v.min() - 2, v.max(), xtol=1e-15
    )
    return np.clip(v - shift, 0, upper)


def nearest_by_faces(A, target, G, h, E=None):
    """Minimise the A-distance on G s <= h and E s = 1, by trying every set of faces."""
    E, best = np.empty((0, len(A))) if E is None else E, (np.inf, None)
    for mask in map(np.array, product([False, True], repeat=len(G))):
        N, b = np.vstack([E, G[mask]]), np.append(np.ones(len(E)), h[mask])
        if len(N) and np.linalg.matrix_rank(N) < len(N):
            continue
        system = np.block([[A, N.T], [N, np.zeros((len(N), len(N)))]])
        s = np.linalg.solve(system, np.append(A @ target, b))[: len(A)]
        if (G @ s <= h + 1e-11).all() and (s - target) @ A @ (s - target) < best[0]:
            best = (s - target) @ A @ (s - target), s
    return best[1]


EYE = np.eye(3)
CUT = np.vstack([-EYE, [1, 2, 1], [2, 1, 0]]), np.array([-0.1, -0.1, -0.1, 2, 1.5])
SPACES = {
    "box": (Box([0.1] * 3, [1, 2, 0.5]), lambda v: np.clip(v, 0.1, [1, 2, 0.5])),
    "ball": (
        Ball([1, 1, 1], 0.8),
        lambda v: 1 + (v - 1) / max(1, np.linalg.norm(v - 1) / 0.8),
    ),
    "simplex": (Simplex(3), onto_simplex),
    "capped": (Simplex(3, upper=0.4), lambda v: onto_simplex(v, 0.4)),
    "polytope": (Polytope(*CUT), lambda v: nearest_by_faces(EYE, v, *CUT)),
    "two boxes": (
        Box([0.1] * 3, [0.5] * 3) | Box([0.7, 0.1, 0.1], [1] * 3),
        lambda v: min(
            [np.clip(v, 0.1, 0.5), np.clip(v, [0.7, 0.1, 0.1], 1)],
            key=lambda s: np.linalg.norm(s - v),
        ),
    ),
}
PAIRS = [(loss, "simplex") for loss in LOSSES] + [
    (loss, space) for loss in ("squared", "differences") for space in SPACES
]


@pytest.mark.parametrize(("kind", "name"), PAIRS)
def test_gradient_descent_is_zinkevichs_step(kind, name):
    (losses, gradient), (space, project) = LOSSES[kind], SPACES[name]
    learner = OnlineGradientDescent(space, theta=0.2, alpha=0.6)
    path = [learner.sample()[0]]
    for t in range(T):
        path.append(project(path[-1] - 0.2 * (t + 1) ** -0.6 * gradient(t, path[-1])))
    assert_allclose(learner.play(losses), path[:-1], atol=1e-9)
    assert_allclose(learner.average_action_, np.mean(path[:-1], axis=0), atol=1e-9)
    assert learner.cumulative_loss_ == pytest.approx(np.trace(losses(path[:-1])))


@pytest.mark.parametrize("discount", [1, 0.8])
def test_the_default_step_is_adagrads_along_the_set(discount):
    s, squares, path = np.full(3, 1 / 3), 0, []
    for x in X:
        path.append(s)
        squares = discount * squares + np.sum((x - x.mean()) ** 2)
        s = onto_simplex(s - x / np.sqrt(squares))
    assert_allclose(OnlineGradientDescent(discount=discount).play(X), path, atol=1e-9)


@pytest.mark.parametrize(("kind", "name"), PAIRS)
def test_l2_is_the_lazy_projection(kind, name):
    (losses, gradient), (space, project) = LOSSES[kind], SPACES[name]
    total, path = np.zeros(3), []
    for t in range(T):
        path.append(project(-0.2 / np.sqrt(t + 1) * total))
        total = 0.9 * total + gradient(t, path[-1])
    clock = lambda t: 0.2 / np.sqrt(round(np.log(1 - 0.1 * t) / np.log(0.9)))  # noqa: E731
    learner = FollowTheRegularizedLeader(
        space, regularizer="l2", rate=clock, discount=0.9
    )
    assert_allclose(learner.play(losses), path, atol=1e-9)


@pytest.mark.parametrize("kind", LOSSES)
def test_entropy_is_exponentiated_gradient(kind):
    (losses, gradient), total, path = LOSSES[kind], np.zeros(3), []
    for t in range(T):
        path.append(softmax(-0.5 / np.sqrt(t + 1) * total))
        total += gradient(t, path[-1])
    learner = FollowTheRegularizedLeader(Simplex(3), theta=0.5)
    assert_allclose(learner.play(losses), path, atol=1e-9)


def constrained_minimum(function, space):
    G, h = CUT if isinstance(space, Polytope) else (0 * EYE, np.ones(3))
    limits = [{"type": "ineq", "fun": lambda s: h - G @ s}]
    if isinstance(space, Simplex):
        limits.append({"type": "eq", "fun": lambda s: s.sum() - 1})
    bounds = np.maximum(space.bounds.T, 1e-12)
    start = space.sample(1, 0)[0]
    return minimize(function, start, bounds=bounds, constraints=limits, tol=1e-15).x


@pytest.mark.parametrize("name", ["box", "simplex", "capped", "polytope"])
@pytest.mark.parametrize("linearize", [True, False])
@pytest.mark.parametrize(
    ("regularizer", "f"),
    [
        ("entropy", lambda s: s * np.log(s)),
        ("l2", lambda s: s**2 / 2),
        (Power(1.5), lambda s: s**1.5 / 0.75),
        (Power(0.5), lambda s: -4 * np.sqrt(s)),
    ],
)
def test_the_regularized_leader_is_the_minimiser(regularizer, f, linearize, name):
    space, losses = (
        SPACES[name][0],
        LOSSES["linear" if linearize else "logistic"][0][:12],
    )
    learner = FollowTheRegularizedLeader(
        space, regularizer=regularizer, rate=0.7, linearize=linearize
    )
    best = constrained_minimum(lambda s: 0.7 * losses(s).sum() + f(s).sum(), space)
    assert_allclose(learner.fit(losses).mean_, best, atol=2e-6)


def test_the_regularized_leader_of_squares_is_ridge_regression():
    learner = FollowTheRegularizedLeader(
        Euclidean(3), loss="squared", rate=0.5, linearize=False
    )
    ridge = [np.linalg.solve(X[:t].T @ X[:t] + EYE, X[:t].T @ Y[:t]) for t in range(T)]
    assert_allclose(learner.play(X, Y), ridge, atol=1e-9)
    assert_allclose(learner.best_action_, np.linalg.lstsq(X, Y)[0], atol=1e-9)


def test_the_leader_is_the_best_action_so_far():
    weights = np.arange(1.0, T + 1)
    losses = QuadraticLoss(weights[:, None, None] * EYE, X)
    means = np.cumsum(weights[:, None] * X, axis=0) / np.cumsum(weights)[:, None]
    for space, project in SPACES.values():
        played = FollowTheLeader(space).play(losses)
        assert_allclose(played[1:], [project(m) for m in means[:-1]], atol=1e-9)
    played = FollowTheLeader(Box(0, 2)).play(
        [lambda s, y=y: abs(s[:, 0] - y) for y in Y[:10]]
    )
    assert_allclose(
        played[1::2, 0], [np.median(Y[:t]) for t in range(1, 10, 2)], atol=1e-5
    )
    played = FollowTheLeader(Box(0, 2), loss="squared", linearize=True).play(
        np.ones((4, 1)), [0.5] * 4
    )
    assert_allclose(played[:, 0], [1, 0, 0, 2])


def test_the_leader_is_fooled_and_the_regularized_one_is_not():
    n = 2000
    losses = np.vstack([[0, 0.5], np.tile(np.eye(2), (n // 2, 1))])[:n]
    assert FollowTheLeader().fit(losses).regret_ == pytest.approx(n / 2, abs=1)
    for rate in ({"rate": np.sqrt(np.log(2) / n)}, {}):
        regret = FollowTheRegularizedLeader(**rate).fit(losses).regret_
        assert 0 < regret < 2 * np.sqrt(n * np.log(2))


def test_published_wealth(nyse):
    def wealth(learner):
        return np.exp(-learner.set_params(loss="log_wealth").fit(nyse).cumulative_loss_)

    assert wealth(FollowTheRegularizedLeader(rate=0.05)) == pytest.approx(
        27.09489, abs=1e-5
    )
    newton = OnlineNewtonStep(beta=1, epsilon=1, delta=1 / 8)
    assert wealth(newton) == pytest.approx(109.1891, rel=1e-6)
    assert wealth(newton) == pytest.approx(109.18920615, rel=1e-9)  # by linear solves


ODD_SPACES = [
    Ball([0, 0], 2) - Ball([0, 0], 1),
    ImplicitSpace(lambda s: s[:, 1] <= s[:, 0] ** 2, Box([0, 0], [2, 2])),
    MappedSpace(lambda a: 2 * np.c_[np.cos(a), np.sin(a)], Box(0, 2 * np.pi)),
    Ball([0, 0], 1) | Box([0, 0], [2, 1]),
    make_s_shape(),
    Box([0, 1], [2, 1]),
    Box([1, 1], [1, 1]),
]
LEARNERS = [
    OnlineGradientDescent,
    FollowTheRegularizedLeader,
    FollowTheLeader,
    OnlineNewtonStep,
]


@pytest.mark.parametrize("space", ODD_SPACES, ids=lambda space: type(space).__name__)
@pytest.mark.parametrize("learner", LEARNERS)
def test_any_set_is_learnt_and_never_left(space, learner):
    target = np.array([3.0, 0.5])

    def loss(s):
        assert space.contains(s).all()
        return ((s - target) ** 2).sum(axis=1)

    n_rounds = 2 if learner is FollowTheLeader else 25
    model = learner(space, random_state=0)
    assert space.contains(model.play([loss] * n_rounds)).all()
    assert_allclose(model.mean_, space.project(target)[0], atol=0.2)


def test_gradient_descent_sticks_where_hedge_does_not():
    space, losses = (
        Box(0, 1) | Box(9, 10),
        QuadraticLoss([[1]], np.full((2000, 1), 5.5)),
    )
    stuck = OnlineGradientDescent(space, theta=0.1, start=[0]).fit(losses)
    assert stuck.average_regret_ == pytest.approx(4, rel=0.01)
    assert ContinuumHedge(space).fit(losses).average_regret_ < 0.02


def test_all_of_space():
    learner = FollowTheRegularizedLeader(Euclidean(3), theta=0.3)
    sums = np.cumsum(X, axis=0) - X
    played = learner.play(X)
    assert_allclose(
        played, -0.3 * sums / np.sqrt(np.arange(1, T + 1))[:, None], atol=1e-12
    )
    assert learner.regret_against([1, 2, 3]) == pytest.approx(
        np.sum((played - [1, 2, 3]) * X)
    )
    with pytest.raises(ValueError, match="no minimum"):
        _ = learner.regret_
    medians = OnlineGradientDescent(Euclidean(1), loss="absolute").fit(
        np.ones((9, 1)), 300 * Y[:9]
    )
    assert medians.best_action_ == pytest.approx(np.median(300 * Y[:9]))
    with pytest.raises(ValueError, match="needs a bounded space"):
        ContinuumHedge(Euclidean(3)).fit(X)


@pytest.mark.parametrize("space", [Box([-1] * 3, [1] * 3), Simplex(3), Euclidean(3)])
def test_the_average_iterate_minimises_a_convex_function(space):
    target = np.array([0.2, 0.3, 0.5])
    found = minimize_convex(
        lambda s: np.abs(s - target).sum(axis=1),
        space,
        lipschitz=3**0.5,
        n_steps=400,
        radius=1,
    )
    assert found.error_bound == pytest.approx(np.sqrt(3 * 2 / 400))
    assert found.fun == pytest.approx(np.abs(found.x - target).sum())
    assert 0 < found.fun < found.error_bound


def test_rates():
    rates = np.array([SqrtLogRate(2, 0.25)(t) for t in range(1, 100)])
    t = np.arange(8, 100)
    assert_allclose(rates[7:], 2 * t**-0.25 * np.sqrt(np.log(t)))
    assert_allclose(rates[:7], 2 * np.exp(-0.5) * np.sqrt(2))
    table, factor = [0.5, 0.25, 0.125], 1
    learner = ContinuumHedge(rate=lambda t: factor * table[t - 1]).fit([[0, 1]])
    factor = 7
    assert learner.learning_rate_ == 0.25


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (OnlineGradientDescent(theta=1, rate=1), "left at"),
        (OnlineGradientDescent(rate=lambda t: 2 - t), r"rate\(2\) must be"),
        (OnlineGradientDescent(start=[1, 1, 1]), "not in the space"),
        (OnlineGradientDescent(Euclidean(3), loss="squared", rate=1e6), "overflowed"),
        (
            OnlineGradientDescent(Simplex(3), loss=lambda s, X: np.inf * X @ s.T),
            "no gradient",
        ),
        (
            FollowTheRegularizedLeader(Box([-1] * 3, 1), regularizer="entropy"),
            "negative",
        ),
        (FollowTheRegularizedLeader(regularizer="l1"), "regularizer must be"),
        (OnlineNewtonStep(beta=0), "beta must be"),
    ],
)
def test_errors_name_the_cause(learner, message):
    with pytest.raises(ValueError, match=message):
        learner.fit(X, Y)
