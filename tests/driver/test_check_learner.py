"""`check_learner` passes sound learners, and names what is wrong with broken ones."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import skhedge
from skhedge import CoverHedge, OnlineGradientDescent
from skhedge.losses import Huber, Logistic
from skhedge.portfolio import UniversalPortfolio
from skhedge.spaces import Ball, Box, Euclidean, Simplex
from skhedge.testing import check_learner

SQUARE = Box([0, 0], [1, 1])


def distance(points, X):
    return np.abs(points - X[:, None]).sum(axis=2)


SOUND = [
    skhedge.BanditHedge(SQUARE),
    skhedge.ContinuumHedge(Box(1e6, 3e6), loss="squared"),
    skhedge.CoverHedge(Ball([0, 0], 1), cover=50, loss=distance),
    skhedge.DualAveraging(Box(0, 1), regularizer="l2", loss=Huber()),
    skhedge.FollowTheLeader(),
    skhedge.FollowTheRegularizedLeader(Euclidean(2)),
    skhedge.LearnerEnsemble(SQUARE, learners=[OnlineGradientDescent(rate=0.1)]),
    skhedge.OnlineGradientDescent(SQUARE, loss=Logistic(), theta=0.1),
    skhedge.OnlineNewtonStep(Simplex(4), loss="log_wealth"),
    UniversalPortfolio(upper=0.8),
]


@pytest.mark.parametrize("learner", SOUND, ids=lambda m: type(m).__name__)
def test_built_in_learners_pass_with_no_options(learner):
    check_learner(learner)
    assert not learner.__sklearn_is_fitted__()


class LooksAhead(OnlineGradientDescent):
    def play(self, X, y=None):
        return np.vstack([super().play(X, y)[1:], self.sample()])


class DependsOnBatches(OnlineGradientDescent):
    def partial_fit(self, X, y=None):
        return super().partial_fit(X / len(X), y)


class HasAFixedStep(OnlineGradientDescent):
    def __init__(self, space=None, *, loss="linear"):
        super().__init__(space, loss=loss, rate=0.1)


class UpdatesHalfway(OnlineGradientDescent):
    def partial_fit(self, X, y=None):
        for t in range(len(X)):
            super().partial_fit(X[t : t + 1])
        return self


class HidesErrors(OnlineGradientDescent):
    def partial_fit(self, X, y=None):
        try:
            return super().partial_fit(X, y)
        except ZeroDivisionError:
            return self


class KeepsTheArray(OnlineGradientDescent):
    def partial_fit(self, X, y=None):
        super().partial_fit(X, y)
        self.last = X
        return self

    def play(self, X, y=None):
        actions = super().play(X, y)
        return 0 * actions if np.max(vars(self).get("last", 0)) > 1 else actions


class DrawsGlobally(CoverHedge):
    def play(self, X, y=None):
        return super().play(X, y) * np.random.random()


class MovesGlobalState(CoverHedge):
    def sample(self, n_samples=1):
        np.random.random()
        return super().sample(n_samples)


class ForgetsWhenSaved(OnlineGradientDescent):
    def __reduce_ex__(self, protocol):
        return type(self), (self.space,)


class CannotBeSaved(OnlineGradientDescent):
    def __reduce_ex__(self, protocol):
        raise TypeError("cannot pickle")


class KeepsEveryRound(OnlineGradientDescent):
    def partial_fit(self, X, y=None):
        super().partial_fit(X, y)
        self.history = [*vars(self).get("history", []), np.array(X)]
        return self


class SlowsDown(OnlineGradientDescent):
    def sample(self, n_samples=1):
        for t in range(self.n_rounds_):
            abs(t)
        return super().sample(n_samples)


class LeavesTheSet(OnlineGradientDescent):
    def play(self, X, y=None):
        return super().play(X, y) + 1


BROKEN = {
    LooksAhead: "promise 1",
    DependsOnBatches: "promise 2",
    UpdatesHalfway: "promise 4",
    HidesErrors: "promise 4",
    KeepsTheArray: "promise 5",
    DrawsGlobally: "promise 6",
    MovesGlobalState: "promise 6",
    ForgetsWhenSaved: "promise 6",
    CannotBeSaved: "promise 6",
    KeepsEveryRound: "promise 7(?s:.*)Bytes",
    SlowsDown: "promise 7(?s:.*)Calls",
    LeavesTheSet: "the promise that every action lies in its space",
}


@pytest.mark.parametrize("kind", BROKEN)
def test_the_broken_promise_is_named(kind):
    with pytest.raises(AssertionError, match=f"{kind.__name__} breaks {BROKEN[kind]}"):
        check_learner(kind(SQUARE))


def test_promises_with_conditions_can_be_asked_for_or_left_out():
    check_learner(HasAFixedStep(SQUARE))
    with pytest.raises(AssertionError, match="promise 3"):
        check_learner(HasAFixedStep(SQUARE), promises=[3])
    check_learner(KeepsEveryRound(SQUARE), promises=range(1, 7))
    with pytest.raises(AssertionError, match="promise 7"):
        check_learner(OnlineGradientDescent(Box(0, 1), loss="absolute"), promises=[7])


def test_a_learner_needs_only_the_four_methods():
    class Signs(BaseEstimator):
        point = 0.0

        def fit(self, X):
            self.play(X, start=0.0)
            return self

        def partial_fit(self, X):
            self.play(X)
            return self

        def play(self, X, start=None):
            start = self.point if start is None else start
            points = np.cumsum(np.vstack([start + np.zeros(3), -np.sign(X)]), axis=0)
            self.point = points[-1].copy()
            return points[:-1]

        def sample(self, n_samples=1):
            return np.tile(self.point, (n_samples, 1))

    check_learner(Signs())


def test_a_constructor_must_take_what_ensembles_and_backtest_set():
    class NoLoss(OnlineGradientDescent):
        def __init__(self, space=None):
            super().__init__(space)

    class Neither(OnlineGradientDescent):
        def __init__(self, theta=1.0):
            super().__init__(theta=theta)

    with pytest.raises(AssertionError, match=r"of NoLoss lacks .* Add loss='linear',"):
        check_learner(NoLoss(SQUARE))
    with pytest.raises(AssertionError, match="Add space=None and loss='linear',"):
        check_learner(Neither())


def test_a_learner_need_not_track_its_regret():
    learner = OnlineGradientDescent(SQUARE, loss="absolute", track_regret=False)
    check_learner(learner, promises=range(1, 8))


@pytest.mark.parametrize(
    ("learner", "options", "error", "message"),
    [
        (OnlineGradientDescent, {}, TypeError, "instance"),
        (OnlineGradientDescent(), {"promises": [8]}, ValueError, "from 1 to 7"),
        (OnlineGradientDescent(), {"tolerance": -1}, ValueError, "tolerance"),
        (OnlineGradientDescent(discount=2), {}, ValueError, "discount"),
        (CoverHedge(), {"promises": [3], "losses": lambda X: X}, ValueError, "scale"),
    ],
)
def test_bad_input_is_not_a_broken_promise(learner, options, error, message):
    with pytest.raises(error, match=message):
        check_learner(learner, **options)
