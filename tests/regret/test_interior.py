"""Best actions under piecewise linear losses, against SciPy's linear programs."""

import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from skhedge import OnlineGradientDescent
from skhedge._regret import proof
from skhedge._regret.search import minimize as best_action
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.forecasting import ExpertAggregator
from skhedge.losses import Absolute, Huber, Pinball, Squared
from skhedge.spaces import Box, Polytope, Simplex

N = 8
CUTS = np.vstack([np.random.default_rng(0).normal(size=(5, N)), np.eye(N), -np.eye(N)])
CAPS = np.array([0, 0.2, 0.2, 0.3, 1, 1, 0.1, 0.5])
SUM = {"A_eq": np.ones((1, N)), "b_eq": [1]}
SPACES = {
    "box": (Box([-1] * N, CAPS), {"bounds": np.c_[-np.ones(N), CAPS]}),
    "simplex": (Simplex(N), {"bounds": [(0, 1)] * N} | SUM),
    "capped": (Simplex(N, upper=CAPS), {"bounds": np.c_[0 * CAPS, CAPS]} | SUM),
    "polytope": (
        Polytope(CUTS, np.full(len(CUTS), 0.4)),
        {"bounds": [(None, None)] * N, "A_ub": CUTS, "b_ub": np.full(len(CUTS), 0.4)},
    ),
}


@pytest.fixture(autouse=True)
def _no_smoothing(monkeypatch):
    """The slow method that takes over after a failure must not be needed."""
    monkeypatch.setattr(proof, "newton", None)


def least_pinball(X, y, quantile, weights, bounds, A_eq=None, b_eq=(), **cuts):
    """The variables are the action and both parts of each residual."""
    (n_rounds, n), unit = X.shape, np.eye(len(X))
    rows = np.hstack([X, unit, -unit])
    wide = lambda A: np.pad(A, ((0, 0), (0, 2 * n_rounds)))  # noqa: E731
    return linprog(
        np.r_[np.zeros(n), quantile * weights, (1 - quantile) * weights],
        wide(cuts["A_ub"]) if cuts else None,
        cuts.get("b_ub"),
        rows if A_eq is None else np.vstack([rows, wide(A_eq)]),
        np.r_[y, b_eq],
        [*bounds, *[(0, None)] * (2 * n_rounds)],
    ).fun


def stream(n_rounds, n=N):
    rng = np.random.default_rng(n_rounds)
    X = rng.normal(size=(n_rounds, n))
    X[:, 2] = X[:, 1]  # so the minimum is not unique
    return X, X @ rng.normal(0, 0.5, n) + rng.standard_t(2, n_rounds)


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize(
    ("n_rounds", "discount", "unit"), [(3, 1, 1), (90, 1, 1e6), (90, 0.95, 1e-6)]
)
def test_the_minimum_is_that_of_the_linear_program(name, n_rounds, discount, unit):
    (space, limits), (X, y) = SPACES[name], stream(n_rounds)
    losses = Pinball(0.8)(unit * X, unit * y)
    total = CumulativeLoss.on(space, discount).add(losses, 0 * y)
    point, value, gap = best_action(space, total)
    least = least_pinball(X, y, 0.8, discount ** np.arange(n_rounds)[::-1], **limits)
    assert space.contains([point])[0]
    assert value / unit == pytest.approx(least, abs=1e-7)
    assert (value - gap) / unit == pytest.approx(least, abs=1e-7)


def test_huber_and_squared_losses_together():
    (space, limits), (X, y) = SPACES["box"], stream(60)
    total = CumulativeLoss.on(space, 0.98).add(Huber(0.3)(X[:50], y[:50]), 0 * y[:50])
    total = total.add(Squared()(X[50:], y[50:]), 0 * y[50:])
    least = minimize(lambda s: total(s[None])[0], 0 * CAPS, tol=1e-14, **limits).fun
    _, value, gap = best_action(space, total)
    assert value == pytest.approx(least, rel=1e-7)
    assert gap < 1e-7


def test_regret_for_the_absolute_loss():
    (space, limits), (X, y) = SPACES["simplex"], stream(200)
    learner = OnlineGradientDescent(space, loss=Absolute())
    own = np.abs(np.vecdot(learner.play(X, y), X) - y).sum()
    least = 2 * least_pinball(X, y, 0.5, np.ones(len(y)), **limits)
    assert learner.regret_ == pytest.approx(own - least, abs=1e-6)


def test_more_experts_than_rounds():
    X, y = stream(60, 150)
    weights = ExpertAggregator("absolute").fit(X, y).best_weights_
    least = least_pinball(
        X, y, 0.5, np.full(60, 2), [(0, 1)] * 150, np.ones((1, 150)), [1]
    )
    assert np.abs(X @ weights - y).sum() == pytest.approx(least, rel=1e-8)
    assert np.count_nonzero(weights) < 60  # the others are exactly 0
