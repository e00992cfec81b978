"""A space, a loss and a regularizer from outside, as the manual says to write them."""

import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from test_dual_averaging import Cosh
from test_extremes import LEARNERS

from skhedge import (
    ContinuumSpace,
    CoverHedge,
    DualAveraging,
    FollowTheRegularizedLeader,
    OnlineGradientDescent,
)
from skhedge.losses import Link, Squared
from skhedge.spaces import Box


class Diamond(ContinuumSpace):
    bounds = np.array([[-1, -1], [1, 1]])

    def contains(self, points):
        return np.abs(np.atleast_2d(points)).sum(axis=1) <= 1


class LogCosh(Link):
    def value(self, z, y):
        return np.log(np.cosh(z - y))

    def derivatives(self, z, y):
        return np.tanh(z - y), 1 / np.cosh(z - y) ** 2


class SignedCosh(Cosh):
    signed = True


OWN = [
    DualAveraging(regularizer=SignedCosh()),
    FollowTheRegularizedLeader(regularizer=SignedCosh()),
]


@pytest.mark.parametrize("learner", [*LEARNERS, *OWN], ids=lambda m: type(m).__name__)
def test_every_learner_runs_on_them(learner):
    X = np.random.default_rng(0).normal(size=(40, 2))
    y, space = X @ [0.5, -0.25], Diamond()
    learner = clone(learner).set_params(space=space, loss=LogCosh(), random_state=0)
    copy = pickle.loads(pickle.dumps(learner.fit(X[:30], y[:30])))
    actions = learner.play(X[30:], y[30:])
    assert space.contains(actions).all()
    assert_array_equal(copy.play(X[30:], y[30:]), actions)
    assert_allclose(learner.best_action_, [0.5, -0.25], atol=1e-4)
    assert learner.regret_ == pytest.approx(learner.cumulative_loss_, abs=1e-6)
    assert learner.regret_ < LogCosh()(X, y)(space.sample(999, 0)).mean(axis=1).sum()


def test_a_changed_built_in_link_is_taken_at_its_word():
    class Twice(Squared):
        def value(self, z, y):
            return (z - 2 * y) ** 2

        def derivatives(self, z, y):
            return 2 * (z - 2 * y), 2 + 0 * z

    learner = OnlineGradientDescent(Box(0, 5), loss=Twice())
    assert learner.fit(np.ones((200, 1)), np.ones(200)).mean_ == pytest.approx([2])


def test_a_link_is_not_called_from_other_threads():
    class Watched(LogCosh):
        def value(self, z, y):
            threads.add(threading.get_ident())
            return super().value(z, y)

    threads, learner = set(), CoverHedge(cover=40_000, loss=Watched(), rate=1)
    learner.fit(np.eye(2), [0, 1])
    assert threads == {threading.get_ident()}


class Logged(OnlineGradientDescent):
    def __init__(self, rate=0.25):
        super().__init__(Box(0, 1), rate=rate)

    def __getstate__(self):
        return dict(vars(self))


def test_a_subclass_may_have_its_own_parameters_and_pickling():
    learner = pickle.loads(pickle.dumps(Logged().partial_fit([1.0]).partial_fit([0.5])))
    assert learner.mean_ == [0.125]
    with pytest.raises(ValueError, match="rate changed"):
        learner.set_params(rate=1).partial_fit([1.0])
