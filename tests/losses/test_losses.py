import functools
import pickle
import sys
import types

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.model_selection import train_test_split

from skhedge import ContinuumHedge
from skhedge._numerics import jit, normal
from skhedge.losses import (
    Absolute,
    FunctionLoss,
    Huber,
    LinearLoss,
    Logistic,
    LogWealth,
    Pinball,
    PolynomialLoss,
    QuadraticLoss,
    Squared,
    TableLoss,
)
from skhedge.spaces import Box

RNG = np.random.default_rng(0)
X, y, Q = RNG.random((9, 3)), RNG.random(9), RNG.standard_normal((9, 3, 3))
POINTS = RNG.random((40, 3))
Z, STEPS = X @ POINTS.T, POINTS - X[:, None]
R, POWERS = Z - y[:, None], np.array([[0, 0, 0], [1, 0, 2], [0, 3, 1]])
SQUARE = Box([0, 0], [1, 1])

FAMILIES = {
    "linear": (LinearLoss(X, y), Z + y[:, None]),
    "quadratic": (
        QuadraticLoss(Q, X, 2),
        np.einsum("tpi,tij,tpj->tp", STEPS, Q, STEPS) / 2 + 2,
    ),
    "polynomial": (
        PolynomialLoss(X, POWERS),
        X @ np.prod(POINTS ** POWERS[:, None], axis=2),
    ),
    "wealth": (LogWealth()(X), -np.log(Z)),
    "squared": (Squared()(X, y), R**2),
    "absolute": (Absolute()(X, y), np.abs(R)),
    "pinball": (Pinball(0.2)(X, y), np.where(R < 0, -0.2 * R, 0.8 * R)),
    "huber": (Huber(0.3)(X, y), special.huber(0.3, R)),
    "logistic": (
        Logistic()(X, y > 0.5),
        np.logaddexp(0, np.where(y[:, None] > 0.5, -Z, Z)),
    ),
    "table": (TableLoss(lambda s, X, y: X @ s.T - y[:, None], X, y), R),
    "functions": (FunctionLoss([lambda s, x=x: s @ x for x in X]), Z),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_values_sums_and_indexing(name):
    loss, values = FAMILIES[name]
    assert_allclose(loss(POINTS), values, rtol=1e-12, atol=1e-15)
    for key in (-1, slice(2, 5), np.array([4, 1]), (np.array([3, 3]), ...), y > 0.5):
        assert_allclose(loss[key](POINTS), values[key], rtol=1e-12, atol=1e-15)
    assert [part.shape for part in train_test_split(loss, test_size=3)] == [(6,), (3,)]
    for weights in (y, np.ones(9)):
        assert_allclose(
            loss.weighted_sum(POINTS, weights, -loss.offsets), weights @ values
        )


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES if FAMILIES[name][0].is_analytic]
)
def test_derivatives_match_differences(name):
    loss, steps = FAMILIES[name][0], 1e-6 * np.eye(3)
    rows = np.array(
        [
            [loss.taylor_sum(POINTS[0] + sign * step, y) for step in steps]
            for sign in (1, -1)
        ]
    )
    slopes, row = (rows[0] - rows[1]) / 2e-6, loss.taylor_sum(POINTS[0], y)
    assert row[0] == pytest.approx(y @ (loss(POINTS[0])[:, 0] - loss.offsets))
    assert_allclose(row[1:4], slopes[:, 0], atol=1e-7)
    assert_allclose(row[4:] if len(row) > 4 else 0, slopes[:, 1:4].ravel(), atol=1e-6)


def test_vectorised_functions_match_the_libraries():
    x, w = np.linspace(-599, 700, 999), np.linspace(-30, 4, 999)
    assert_allclose([jit.exp(v) for v in x], np.exp(x), rtol=1e-15)
    assert_allclose([jit.log(v) for v in np.exp(w)], w, rtol=1e-15, atol=1e-15)
    assert (jit.exp(-np.inf), jit.log(0.0), jit.log(-1.0)) == (0, -np.inf, -np.inf)
    assert_allclose([normal.cdf(v) for v in w], special.ndtr(w), rtol=1e-11)
    assert_allclose([normal.quantile(p) for p in special.ndtr(w)], w, atol=1e-9)


def distance(s, target):
    return ((s - target) ** 2).sum(axis=1)


class Model:
    def loss(self, s):
        return distance(s, self.target)

    __call__ = loss


def helper(s):
    return distance(s, GLOBAL)  # noqa: F821


class Reader:
    def __call__(self, s):
        return helper(s)


def loop_losses(targets):
    """Each round's loss in each way of naming a target that changes afterwards."""
    buffer, model, settings, seen = np.empty(2), Model(), {}, []
    table, frame = np.zeros_like(targets), pd.DataFrame(np.zeros_like(targets))
    for t, target in enumerate(targets):
        buffer[:] = table[t] = frame.iloc[t] = target
        globals()["GLOBAL"] = model.target = settings["target"] = target
        seen.append(target)
        yield {
            "closure": lambda s: distance(s, target),
            "buffer": lambda s: distance(s, buffer),
            "default": lambda s, b=buffer: distance(s, b),
            "row": lambda s: distance(s, table[t]),
            "last of a list": lambda s: distance(s, seen[-1]),
            "comprehension": lambda s: sum(
                [(s[:, i] - table[t, i]) ** 2 for i in range(2)]
            ),
            "frame": lambda s: distance(s, frame.iloc[t].to_numpy()),
            "dict": lambda s: distance(s, settings["target"]),
            "global of a helper": lambda s: helper(s),
            "partial": functools.partial(distance, target=buffer),
            "method": model.loss,
            "object": model,
            "object that reads a global": Reader(),
        }


@pytest.mark.parametrize("way", next(loop_losses(np.zeros((1, 2)))))
def test_a_loss_keeps_the_values_of_its_round(way):
    targets, learner = np.random.default_rng(0).random((20, 2)), ContinuumHedge(SQUARE)
    for losses in loop_losses(targets):
        learner.partial_fit(losses[way])
    exact = ContinuumHedge(SQUARE).fit(QuadraticLoss(2 * np.eye(2), targets))
    assert_allclose(learner.best_action_, targets.mean(axis=0), atol=1e-5)
    assert learner.regret_ == pytest.approx(exact.regret_, rel=2e-3)


def test_an_unchanged_array_is_stored_once():
    data, learner = RNG.random((50_000, 2)), ContinuumHedge(SQUARE)
    for t in range(40):
        learner.partial_fit(lambda s: distance(s, data[t, :]))
    assert len(pickle.dumps(learner)) < 2 * data.nbytes


def test_a_round_that_changes_all_the_same_is_caught(monkeypatch):
    config = types.ModuleType("config")
    monkeypatch.setitem(sys.modules, "config", config)
    config.target = 0.2
    learner = ContinuumHedge(SQUARE).fit(lambda s: distance(s, config.target))
    config.target = 0.7
    with pytest.raises(RuntimeError, match="round 1 now gives other values"):
        learner.regret_  # noqa: B018


@pytest.mark.parametrize("n_dims", [1, 2, 5])
@pytest.mark.parametrize(
    "loss",
    [
        lambda s: (s[0] - 1) ** 2,
        lambda s: np.sum(s**2),
        lambda s: np.linalg.norm(s),
        lambda s: 1.0 if s.sum(axis=-1) > 0 else 0.0,
        lambda s: float(s[-1]) if s.ndim == 1 else float(s),
    ],
)
def test_a_function_of_one_point_is_shown_the_fix(loss, n_dims):
    with pytest.raises(ValueError, match=r"Write s\[:, 0\] for s\[0\]"):
        ContinuumHedge(Box([0] * n_dims, 1)).partial_fit(loss)
    with pytest.raises(ValueError, match="Write s"):
        FunctionLoss(loss)(np.ones((n_dims, n_dims)))


def test_a_function_may_write_into_its_arguments():
    def loss(s, X):
        s -= 1
        X *= 2
        return X @ s.T

    found = ContinuumHedge(SQUARE, loss=loss, random_state=0).play(X[:, :2])
    clean = ContinuumHedge(
        SQUARE, loss=lambda s, X: 2 * X @ (s - 1).T, random_state=0
    ).play(X[:, :2])
    assert_array_equal(found, clean)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: np.broadcast_to(a, a.shape),  # read-only
        lambda a: a.astype(int),
        lambda a: a.astype(np.float32),
        np.ndarray.tolist,
    ],
)
def test_log_wealth_takes_any_array(arrange):
    rng, link = np.random.default_rng(0), LogWealth()
    X, points = rng.integers(1, 9, (3, 4)) * 1.0, rng.integers(1, 9, (40, 4)) * 1.0
    link.check(arrange(X), np.zeros(3))
    assert_allclose(link.value(arrange(X), 0), -np.log(X))
    assert_allclose(link.derivatives(arrange(X), 0), [-1 / X, 1 / X**2], rtol=1e-6)
    for weights in np.array([[2.0, 2, 2], [1, 3, 1]]):
        total = link.total(*map(arrange, (X, np.zeros(3), points, weights)))
        assert_allclose(total, -weights @ np.log(X @ points.T))


@pytest.mark.parametrize(
    "link", [Squared(), Absolute(), Pinball(0.3), Huber(), Logistic()]
)
def test_a_link_takes_any_array(link):
    z, y = np.array([[1.0, 2], [3, -4]]), [1, 0]
    values, slopes = link.value(z.copy(), np.array(y)), link.derivatives(z, np.array(y))
    for given in (z.tolist(), z.astype(int), z.copy("F"), np.broadcast_to(z, z.shape)):
        assert_allclose(link.derivatives(given, y), slopes)
        assert_allclose(link.value(given, y), values)
