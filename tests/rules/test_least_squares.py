"""Ridge regression in blocks, against a solution for each round by itself."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from skhedge import FollowTheRegularizedLeader
from skhedge.linear_model import OnlineRegressor
from skhedge.spaces import Euclidean

N = 20


def stream(units):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, N))
    return X * units, X @ rng.normal(size=N) + rng.normal(size=200)


@pytest.mark.parametrize("units", [1, 1e-4, 1e3, np.r_[1e8, 1e6, np.ones(N - 2)]])
def test_each_action_is_the_ridge_solution_so_far(units):
    (X, y), start = stream(units), np.linspace(0, 1, N) / np.maximum(units, 1)
    learner = FollowTheRegularizedLeader(
        Euclidean(N), loss="squared", rate=2.0, linearize=False, start=start
    )
    actions = np.vstack([learner.play(X[:7], y[:7]), learner.play(X[7:], y[7:])])
    for t in range(len(X)):
        rows = np.vstack([X[:t], np.eye(N) / 2]) / units
        exact = np.linalg.lstsq(rows, np.r_[y[:t], start / 2], rcond=1e-300)[0]
        np.testing.assert_allclose(actions[t] * units, exact, rtol=1e-5, atol=1e-5)


def test_a_batch_equals_ridge_and_goes_on_streaming():
    X, y = stream(np.geomspace(0.01, 100, N))
    model = pickle.loads(pickle.dumps(OnlineRegressor().fit(X[:190] + 5, y[:190])))
    for row, target in zip(X[190:] + 5, y[190:]):
        model.partial_fit(row, target)
    ridge = Ridge().fit(X + 5, y)
    np.testing.assert_allclose(model.coef_, ridge.coef_, rtol=1e-8)
    assert model.intercept_ == pytest.approx(ridge.intercept_, rel=1e-8)
