"""Rounds that come from generators or as dicts, and batches that hold none."""

import numpy as np
import pytest
from estimators import ESTIMATORS, FRAME, X, Y, fresh, go_on
from numpy.testing import assert_allclose, assert_array_equal

import skhedge
from skhedge.losses import LinearLoss
from skhedge.model_selection import RegretSearchCV
from skhedge.spaces import Box

PREDICTORS = "regressor", "classifier"
NAMES = sorted(ESTIMATORS.keys() - {*PREDICTORS})
UNDATED = FRAME.reset_index(drop=True)


def started(name):
    return fresh(name).fit(UNDATED[:12], Y[:12])


def through_one_buffer(rows):
    buffer = np.empty(rows.shape[1])
    for buffer[:] in rows:
        yield buffer


@pytest.mark.parametrize("name", PREDICTORS)
def test_linear_models_take_them_too(name):
    model, twin = started(name), started(name).partial_fit(X[12:16], Y[12:16])
    dicts = [{"b": b, "a": a} for a, b in X[12:16]]
    model.partial_fit([], []).partial_fit(dicts[0], Y[12]).partial_fit(FRAME[:0], [])
    model.partial_fit(iter(dicts[1:]), iter(Y[13:16]))
    assert_allclose(model.coef_, twin.coef_)
    assert model.predict(dicts[0]) == pytest.approx(twin.predict(X[12:13]))


@pytest.mark.parametrize("name", NAMES)
def test_generators_and_dicts_give_the_result_of_the_table(name):
    expected = go_on(started(name), X[12:16], Y[12:16])
    dicts = [{"b": b, "a": int(a)} for a, b in X[12:16]]
    for batch in (dicts, iter(dicts), through_one_buffer(X[12:16])):
        assert_array_equal(go_on(started(name), batch, iter(Y[12:16])), expected)
    model = started(name)
    rows = [go_on(model, row, y) for row, y in zip(dicts, Y[12:])]
    assert_allclose(np.concatenate(rows), expected, atol=1e-6)
    with pytest.raises(ValueError, match="feature names"):
        go_on(model, {"a": 1, "c": 1}, 1)


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_batch_changes_nothing(name):
    model = started(name)
    for empty in (
        [],
        X[:0],
        FRAME[:0],
        iter([]),
        LinearLoss(X)[:0],
        [LinearLoss(X)[:0]],
    ):
        assert go_on(model, empty, []).shape in [(0, 2), (0,)]
        if hasattr(model, "partial_fit"):
            assert model.partial_fit(empty, []) is model
            assert not fresh(name).partial_fit(empty, []).__sklearn_is_fitted__()
            with pytest.raises(ValueError, match=r"no round|0 sample"):
                model.fit(empty, [])
    assert_array_equal(
        go_on(model, X[12:], Y[12:]), go_on(started(name), X[12:], Y[12:])
    )


def test_an_empty_frame_gives_an_empty_frame():
    played = skhedge.ContinuumHedge().play(FRAME[:0])
    assert played.equals(FRAME[:0])
    with pytest.raises(ValueError, match="0 sample"):
        skhedge.ContinuumHedge(loss="squared").partial_fit(FRAME[:0], [1.0])


@pytest.mark.parametrize(
    "learner",
    [
        skhedge.ContinuumHedge(Box(0, 1)),
        skhedge.OnlineGradientDescent(Box(0, 1)),
        skhedge.BanditHedge(Box(0, 1)),
        skhedge.LearnerEnsemble(Box(0, 1), learners=skhedge.OnlineGradientDescent()),
        RegretSearchCV(skhedge.OnlineGradientDescent(Box(0, 1)), {"theta": [0.1, 1]}),
    ],
)
def test_each_function_is_copied_as_it_is_yielded(learner):
    def losses(*centres):
        return (lambda s: (s[:, 0] - centre) ** 2 for centre in centres)

    assert learner.fit(losses(0.1, 0.2, 0.9)).best_action_ == pytest.approx(
        0.4, abs=1e-4
    )
    learner.partial_fit(losses(0.0, 0.3))
    assert learner.best_action_ == pytest.approx(0.3, abs=1e-4)


def test_the_bandit_takes_feedback_as_a_dict():
    learner = skhedge.BanditHedge(Box([0, 0], [1, 1]), random_state=0)
    for loss in (1.0, 2.0):
        learner.partial_fit(dict(zip("ab", learner.sample()[0])), loss)
    assert (learner.partial_fit([], []).n_rounds_, learner.cumulative_loss_) == (2, 3)
