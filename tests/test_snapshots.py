"""A loss keeps the values that its variables had in its round, and no more of them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skhedge
from skhedge.losses import FunctionLoss
from skhedge.spaces import Simplex

AIM = 0.25
T = np.zeros(10**6)  # only ever an attribute's name below

ROW_READERS = [
    "lambda s: s @ data[t]",
    "lambda s, t=t: s @ data[t]",
    "lambda s, data=data, t=t: s @ data[t]",
    "lambda s, *, t=t: data[t] @ s.T",
    "lambda s, t=t: np.dot(s, data[t]) if data[t].any() else s @ data[t]",
    "(lambda data, t: lambda s: s @ data[t])(data, t)",
]
OTHER_READERS = [
    "lambda s, t=t: s @ data[-t]",
    "lambda s, t=t: s @ data[t - 1]",
    "lambda s, t=t: s @ data[t] + data.sum()",
    "lambda s, t=t, u=0: s @ data[t] + s @ data[u]",
    "lambda s, t=t: s @ data[t if t % 2 else 0]",
    "lambda s, t=t: s @ data[0 if t % 2 else t]",
    "lambda s, t=t: s @ (data if t % 2 else data[::-1])[t]",
    "lambda s, t=t: sum(s @ data[t] for t in range(3))",
    "lambda s, t=t: sum([s @ data[t] for t in range(3)])",
    "lambda s, t=t: (t := 0) + s @ data[t]",
    "lambda s, t=t: s @ data[t] + (lambda: data[0, 0])()",
    "lambda s, t=t: s @ data[:t].sum(axis=0)",
    "lambda s, t=t: s @ data[t, :]",
]


def streamed(source, n_rows):
    """Five rounds from a table that fills as they come; each must keep its value."""
    scope, points = {"np": np, "data": np.zeros((n_rows, 2))}, np.array([[0.3, 0.7]])
    losses, values = [], []
    for t in range(5):
        scope["t"], scope["data"][t] = t, (t + 1, t * t)
        function = eval(source, scope)
        losses.append(FunctionLoss(function))
        values.append(function(points))
    scope["data"][:] = 9
    assert_allclose([loss(points) for loss in losses], values)
    return losses


@pytest.mark.parametrize("source", ROW_READERS)
def test_of_a_table_only_the_row_is_kept(source):
    assert len(pickle.dumps(streamed(source, 100_000))) < 20_000


@pytest.mark.parametrize("source", OTHER_READERS)
def test_any_other_use_of_a_table_keeps_its_values(source):
    assert len(streamed(source, 100)) == 5


def test_a_global_is_not_kept_for_an_attribute_of_its_name():
    assert len(pickle.dumps(FunctionLoss(lambda s: s.T[0]))) < 2000


def test_a_table_that_does_not_change_is_kept_once():
    data, learner = (
        np.random.default_rng(0).random((50_000, 2)),
        skhedge.FollowTheLeader(),
    )
    learner.set_params(space=Simplex(2), linearize=True)
    for t in range(40):
        learner.partial_fit(lambda s: s @ data[t + 1])
    assert len(pickle.dumps(learner)) < 1.1 * data.nbytes


class Miss:
    def __call__(self, s):
        return s[:, 0] - AIM


def test_a_snapshot_of_an_object_stays_one(monkeypatch):
    loss = FunctionLoss(Miss())
    monkeypatch.setitem(globals(), "AIM", 9)
    assert pickle.loads(pickle.dumps(loss))([[1]]) == [0.75]


def test_snapshots_hold_attributes_and_serve_other_calls():
    def scaled(s, t=0):
        return s[:, 0] * data[t] * scaled.sign

    data, losses = {0: 1, 1: 2}, []
    for scaled.sign in (1, -1):
        losses.append(FunctionLoss([scaled, lambda s: scaled(s, 1)]))
    assert [loss([[1]]).ravel().tolist() for loss in losses] == [[1, 2], [-1, -2]]
