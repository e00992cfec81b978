"""What a learner accepts, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from skhedge import ContinuumHedge
from skhedge.datasets import make_s_shape
from skhedge.losses import LinearLoss, QuadraticLoss
from skhedge.spaces import Box

X = np.random.default_rng(0).uniform(0.5, 1.5, (8, 2))
FRAME = pd.DataFrame(X, pd.date_range("2020", periods=8), ["a", "b"])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([[1, 1], [1, np.nan]], "NaN at row 1, column 1"),
        ([[np.inf, 1]], "infinity at row 0, column 0"),
        ([[1, 1, 1]], "3 features"),
        (np.ones((2, 2, 2)), "shape"),
        ([[1, 1], [-0.01, 1]], "negative price relative, -0.01 at row 1, column 0"),
        ([[0, 0]], "row 0 are zero"),
        (FRAME[["b", "a"]], "column 0 is 'b', but was 'a'"),
        (FRAME.iloc[0, ::-1], "column 0 is 'b', but was 'a'"),
        (LinearLoss([1, 2, 3]), "3 coordinates"),
        (lambda s: np.where(s[:, 0] > 0.5, np.nan, 0), "returned NaN"),
        (lambda s: s[:, 0] * 1j, "real numbers"),
        (lambda s: s, "returned shape"),
    ],
)
def test_bad_rounds_are_refused_and_change_nothing(bad, cause):
    learner, twin = (
        ContinuumHedge(loss="log_wealth", random_state=0).fit(FRAME) for _ in range(2)
    )
    with pytest.raises(ValueError, match=cause):
        learner.partial_fit(bad)
    assert_array_equal(learner.play(X), twin.play(X))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: QuadraticLoss(np.eye(2), [0, np.nan]), "center contains NaN"),
        (lambda: QuadraticLoss(np.eye(3), [0, 0]), r"Q must have shape \(2, 2\)"),
        (lambda: QuadraticLoss([1, 1], [0, 0]), r"Q must have shape \(2, 2\)"),
        (lambda: LinearLoss(X, [1, 2]), "number of rounds"),
        (lambda: ContinuumHedge(theta=0).fit(X), "theta"),
        (lambda: ContinuumHedge(alpha=-1).fit(X), "alpha"),
        (lambda: ContinuumHedge(discount=1.5).fit(X), "discount"),
        (lambda: ContinuumHedge(accuracy=0).fit(X), "accuracy"),
        (lambda: ContinuumHedge(decision="best").fit(X), "decision"),
        (lambda: ContinuumHedge(loss="hinge").fit(X), "loss must be"),
        (lambda: ContinuumHedge(loss="squared").fit(X), "requires y"),
        (lambda: ContinuumHedge(loss="squared").fit(X, [1, 2]), "number of rounds"),
        (
            lambda: ContinuumHedge(prior=lambda s: s[:, 0] - 0.5).fit(X),
            "never negative",
        ),
        (lambda: ContinuumHedge(make_s_shape(), decision="mean").sample(), "convex"),
        (lambda: ContinuumHedge().fit(lambda s: s[:, 0]), "needs a space"),
        (lambda: ContinuumHedge().fit(X[0]), "single round to partial_fit"),
        (
            lambda: ContinuumHedge().fit(X).set_params(theta=2).partial_fit(X),
            "theta changed",
        ),
    ],
)
def test_bad_arguments_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


def test_tables_and_rows():
    whole, by_row = (ContinuumHedge(loss="squared", random_state=0) for _ in range(2))
    actions = whole.play(FRAME, FRAME["a"])
    assert actions.index.equals(FRAME.index)
    assert list(actions) == list(whole.feature_names_in_) == ["a", "b"]
    rows = [by_row.play(row, row["a"]) for _, row in FRAME.iterrows()]
    assert_allclose(np.vstack(rows), actions, atol=1e-9)


def test_score_goes_on_with_a_copy():
    learner = ContinuumHedge(Box([0, 0], [1, 1])).fit(X[:5])
    assert learner.score(X[5:]) == pytest.approx(
        -ContinuumHedge(learner.space).fit(X).average_regret_
    )
    assert learner.n_rounds_ == 5


def test_before_any_loss():
    learner = ContinuumHedge(Box(2, 4), theta=3)
    assert (learner.n_rounds_, learner.learning_rate_, learner.regret_) == (0, 3, 0)
    assert learner.sample() != learner.sample()
    assert learner.set_params(space=Box(7, 8)).mean_ == pytest.approx([7.5])
    with pytest.raises(NotFittedError):
        ContinuumHedge().sample()
