"""One round at a time, a learner ends where a batch does."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skhedge import (
    ContinuumHedge,
    FollowTheRegularizedLeader,
    OnlineGradientDescent,
    OnlineNewtonStep,
)
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import LinearLoss, Logistic, Pinball
from skhedge.spaces import Ball, Euclidean, Simplex

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.5, 1.5, (400, 3)), RNG.integers(2, size=400)
GRADIENT = [OnlineGradientDescent, FollowTheRegularizedLeader, OnlineNewtonStep]


@pytest.mark.parametrize("kind", GRADIENT)
@pytest.mark.parametrize("space", [Simplex(3), Ball([1, 1, 1], 1)])
@pytest.mark.parametrize(
    "loss", ["linear", "log_wealth", "squared", Pinball(0.8), Logistic()]
)
def test_rows(kind, space, loss):
    learner = kind(space, loss=loss, discount=0.99)
    actions = (whole := clone(learner)).play(X[:100], Y[:100])
    for t in range(100):
        assert_allclose(learner.sample()[0], actions[t], atol=1e-9)
        learner.partial_fit(*[(X[t], Y[t]), (X[t].tolist(), Y[t : t + 1])][t % 2])
    assert learner.regret_ == pytest.approx(whole.regret_)


@pytest.mark.parametrize("parameters", [{}, {"theta": 2}, {"discount": 0.9}])
def test_quadratics(parameters):
    losses = make_quadratic_losses(make_s_shape(), 200, random_state=0)
    learner = ContinuumHedge(make_s_shape(), random_state=0, **parameters)
    actions = (whole := clone(learner)).play(losses)
    for loss, action in zip(losses, actions):
        assert_allclose(learner.sample()[0], action, atol=1e-9)
        learner.partial_fit(loss)
    assert_allclose(learner.sample(), whole.sample(), atol=1e-9)
    assert_allclose(learner.sample(2), whole.sample(2), atol=1e-9)
    flat = LinearLoss([1, 0])
    assert learner.partial_fit(flat).regret_ == pytest.approx(
        whole.partial_fit(flat).regret_
    )


@pytest.mark.parametrize("kind", GRADIENT)
@pytest.mark.parametrize(
    ("loss", "row", "y", "cause"),
    [
        ("linear", [1, np.nan, 1], 0, "NaN at row 0, column 1"),
        ("squared", [1, 1, 1], np.inf, "y contains infinity"),
        ("squared", [1, 1, 1], None, "requires y"),
        ("log_wealth", [1, -1, 1], 0, "negative"),
        (Logistic(), [1, 1, 1], 2, "labels"),
        ("linear", [1], 0, "1 features"),
    ],
)
def test_a_bad_row_is_refused_and_changes_nothing(kind, loss, row, y, cause):
    learner = kind(loss=loss).partial_fit(X[0], 1).partial_fit(X[1], 1)
    with pytest.raises(ValueError, match=cause):
        learner.partial_fit(np.array(row, float), y)
    assert_array_equal(learner.mean_, kind(loss=loss).fit(X[:2], [1, 1]).mean_)


def test_an_overflow_is_refused_and_changes_nothing():
    learner = OnlineGradientDescent(Euclidean(3), loss="squared", rate=1e40)
    before = learner.partial_fit(X[0], 1).partial_fit(X[1], 1).sample()
    with pytest.raises(ValueError, match="overflowed"):
        learner.partial_fit(X[2], 1)
    assert_array_equal(learner.sample(), before)


def test_copies_and_changed_parameters_are_kept_apart():
    learner = OnlineGradientDescent().partial_fit(X[0]).partial_fit(X[1])
    copies = copy.copy(learner), pickle.loads(pickle.dumps(learner.partial_fit(X[2])))
    learner.partial_fit(X[3]).partial_fit(X[4])
    assert [one.n_rounds_ for one in copies] == [2, 3]
    with pytest.raises(ValueError, match="theta changed"):
        learner.set_params(theta=1).partial_fit(X[5])


def test_loss_objects_have_their_column_names_checked():
    frame, learner = pd.DataFrame(X[:2, :2]), ContinuumHedge(make_s_shape())
    learner.partial_fit(LinearLoss(frame)[0]).partial_fit(LinearLoss([1, 1]))
    with pytest.raises(ValueError, match="feature names"):
        learner.partial_fit(LinearLoss(frame[[1, 0]])[0])
