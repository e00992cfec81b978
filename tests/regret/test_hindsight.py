"""The best action in hindsight, and the proofs that come with it."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, lsq_linear, minimize

from skhedge import ContinuumHedge, CoverHedge, FollowTheLeader
from skhedge.losses import (
    FunctionLoss,
    Huber,
    Logistic,
    Pinball,
    PolynomialLoss,
    QuadraticLoss,
    Squared,
)
from skhedge.spaces import Ball, Box

RNG = np.random.default_rng(0)
X = RNG.standard_normal((120, 5))
y = X @ [2, -0.5, 0.3, 0, 0.1] + RNG.standard_normal(120)
CUBE = Box([-1] * 5, [1] * 5)


def least(learner):
    return learner.cumulative_loss_ - learner.regret_


def check(learner, minimum, gap):
    assert learner.optimality_gap_ <= gap
    assert (
        least(learner) - learner.optimality_gap_ - 1e-8
        <= minimum
        <= least(learner) + 1e-8
    )


@pytest.mark.parametrize(
    ("loss", "quantile", "factor"), [("absolute", 0.5, 2), (Pinball(0.9), 0.9, 1)]
)
def test_kinked_links_against_linear_programming(loss, quantile, factor):
    costs = np.concatenate(
        [np.zeros(5), np.full(120, quantile), np.full(120, 1 - quantile)]
    )
    solved = linprog(
        costs,
        A_eq=np.hstack([X, np.eye(120), -np.eye(120)]),
        b_eq=y,
        bounds=[(-1, 1)] * 5 + [(0, None)] * 240,
    )
    check(
        ContinuumHedge(CUBE, loss=loss, random_state=0).fit(X, y),
        factor * solved.fun,
        1e-4,
    )


def test_squares_against_least_squares():
    solved = lsq_linear(X, y, (-1, 1), method="bvls")
    learner = ContinuumHedge(CUBE, loss="squared", random_state=0).fit(X, y)
    check(learner, 2 * solved.cost, 1e-6)
    assert_allclose(learner.best_action_, solved.x, atol=1e-7)


@pytest.mark.parametrize(
    "losses", [Huber(0.3)(X, y), Logistic()(X, y > 0), Squared()(X, y)]
)
def test_smooth_links_on_two_balls(losses):
    def solve(center):
        within = {"type": "ineq", "fun": lambda s: 1 - np.sum((s - center) ** 2)}
        return minimize(
            lambda s: losses(s).sum(), center, constraints=within, tol=1e-11
        ).fun

    centers = np.zeros(5), np.array([1.0, 1, 0, 0, 0])
    learner = ContinuumHedge(
        Ball(centers[0], 1) | Ball(centers[1], 1), random_state=0
    ).fit(losses)
    assert least(learner) == pytest.approx(min(map(solve, centers)), rel=1e-7)
    assert learner.optimality_gap_ < 1e-4


def test_a_concave_quadratic_is_least_at_a_vertex():
    loss = QuadraticLoss(-X.T @ X, RNG.uniform(-0.2, 0.2, 5))
    learner = ContinuumHedge(CUBE, random_state=0).fit(loss)
    assert least(learner) == pytest.approx(loss(list(product((-1, 1), repeat=5))).min())
    assert learner.optimality_gap_ == np.inf


def spiked(s):
    """A broad bowl, and a deeper cone that is too narrow for the nodes."""
    return np.minimum(
        np.linalg.norm(s - 0.2, axis=1), 5 * np.linalg.norm(s - 0.8123, axis=1) - 0.01
    ).clip(max=5 * np.linalg.norm(s - 0.8123, axis=1) + 5)


@pytest.mark.parametrize(
    "space",
    [Box(0, 1), Box([0, 0], [1, 1]) - Ball([0.5, 0.5], 0.2), Ball([0.5] * 3, 1)],
    ids=repr,
)
def test_a_lipschitz_constant_gives_a_proof(space):
    check(
        ContinuumHedge(space, random_state=0).fit(FunctionLoss(spiked, lipschitz=5)),
        -0.01,
        0.01,
    )
    assert ContinuumHedge(space, random_state=0).fit(spiked).optimality_gap_ == np.inf


def test_polynomials_know_their_lipschitz_constant():
    coef = [0, 0.1, -2, 0, 1]
    roots = np.polynomial.Polynomial(coef).deriv().roots()
    learner = ContinuumHedge(Box(-2, 2), discount=0.9).fit(PolynomialLoss([coef] * 7))
    check(learner, 7 * np.polynomial.Polynomial(coef)(roots).min(), 1e-3)


def test_a_promise_of_convexity_gives_a_proof():
    loss = FunctionLoss(
        lambda s: np.cosh(s - [2, 0.5, 0, 0, -3]).sum(axis=1), convex=True
    )
    check(
        ContinuumHedge(CUBE, random_state=0).fit(loss),
        np.cosh(1) + 3 + np.cosh(2),
        1e-3,
    )


def test_the_search_finds_a_small_allowed_region():
    def loss(s):
        return np.where(abs(s - 0.4137).max(axis=1) < 0.004, s.sum(axis=1), np.inf)

    learner = FollowTheLeader(Box([0, 0], [1, 1])).fit([loss])
    assert_allclose(learner.mean_, 0.4097, atol=1e-4)


@pytest.mark.parametrize("penalty", [1e9, 1e20, 1e100])
@pytest.mark.parametrize("learner", [ContinuumHedge, CoverHedge])
def test_a_huge_penalty_does_not_blur_the_best_action(learner, penalty):
    centres = np.random.default_rng(0).normal(0.3, 0.05, 30)
    losses = [
        lambda s, c=c: np.where(s[:, 0] > 0.9, penalty, (s[:, 0] - c) ** 2)
        for c in centres
    ]
    fitted = learner(Box(0, 1), random_state=0).fit(losses)
    assert_allclose(fitted.best_action_, centres.mean(), atol=1e-5)
    assert fitted.regret_ == pytest.approx(fitted.cumulative_loss_, rel=1e-6)
