"""Without regret, a learner decides alike and keeps only what its decisions need."""

import pickle

import numpy as np
import pytest
from estimators import ESTIMATORS, X, Y, fresh
from numpy.testing import assert_array_equal
from sklearn.base import clone

import skhedge as sk
from skhedge.metrics import regret_curve
from skhedge.spaces import Box

LEARNERS = [
    name for name, one in ESTIMATORS.items() if "track_regret" in one.get_params()
]


@pytest.mark.parametrize("name", LEARNERS)
def test_decisions_are_the_same_and_regret_says_why_it_is_missing(name):
    tracked, untracked = fresh(name), fresh(name).set_params(track_regret=False)
    assert_array_equal(untracked.play(X, Y), tracked.play(X, Y))
    loaded = pickle.loads(pickle.dumps(untracked))
    assert loaded.cumulative_loss_ == tracked.cumulative_loss_
    estimates = name == "bandit"  # it has a best action from the played values
    for reading in ["regret_", "optimality_gap_"] + ["best_action_"] * (not estimates):
        with pytest.raises(ValueError, match="track_regret=False"):
            getattr(loaded, reading)
        assert not hasattr(loaded, reading)
    curve = regret_curve(untracked, X, Y, rounds=1)
    assert curve["regret"].item() == pytest.approx(tracked.regret_, rel=1e-4)


@pytest.mark.parametrize(
    "learner",
    [
        sk.ContinuumHedge(discount=0.8),
        sk.DualAveraging(discount=0.8, regularizer="l2"),
        sk.CoverHedge(cover=50),
        sk.OnlineGradientDescent(),
        sk.FollowTheRegularizedLeader(),
        sk.OnlineNewtonStep(),
        sk.LearnerEnsemble(
            learners=[sk.CoverHedge(cover=9), sk.OnlineGradientDescent()]
        ),
    ],
)
@pytest.mark.parametrize("as_rows", [False, True])
def test_memory_is_flat_on_losses_that_do_not_sum(learner, as_rows):
    learner = clone(learner).set_params(
        space=Box(0, 1), loss="absolute", track_regret=False
    )
    sizes = []
    for aims in np.random.default_rng(0).normal(0.5, 0.1, (4, 300)):
        if as_rows:
            learner.partial_fit(np.ones((300, 1)), aims)
        else:
            learner.partial_fit(lambda s: abs(s[:, 0] - aim) for aim in aims)
        sizes.append(len(pickle.dumps(learner)))
    assert sizes[-1] < 1.3 * sizes[0]


def test_reading_in_between_changes_no_bit_of_regret():
    read, unread = (sk.OnlineGradientDescent(loss="squared") for _ in range(2))
    for x, y in zip(X, Y):
        assert read.partial_fit(x, y).regret_ is not None
        unread.partial_fit(x, y)
    assert (read.regret_, read.cumulative_loss_) == (
        unread.regret_,
        unread.cumulative_loss_,
    )
