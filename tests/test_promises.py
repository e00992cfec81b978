"""The seven promises, for every learner and every way of holding a density."""

import pickle
import random
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skhedge import (
    BanditHedge,
    ContinuumHedge,
    CoverHedge,
    DualAveraging,
    FollowTheLeader,
    FollowTheRegularizedLeader,
    LearnerEnsemble,
    OnlineGradientDescent,
    OnlineNewtonStep,
)
from skhedge._driver.learner import OnlineLearner
from skhedge._integrators.sampled import NodeDensity
from skhedge.datasets import make_s_shape
from skhedge.losses import (
    Absolute,
    LinearLoss,
    LogWealth,
    PolynomialLoss,
    QuadraticLoss,
    TableLoss,
)
from skhedge.regularizers import Power
from skhedge.spaces import Ball, Box, Euclidean, Simplex, SparseSimplex

T = 48


def quadratic(X, scale=1.0, shift=0.0):
    return QuadraticLoss(scale * np.eye(X.shape[1]), 3 * X, shift)


def linear(X, scale=1.0, shift=0.0):
    return LinearLoss(scale * X, shift)


def quartic(X, scale=1.0, shift=0.0):
    return PolynomialLoss(
        scale * np.c_[0 * X, X - 1, -X, 0 * X, X] + [shift, 0, 0, 0, 0]
    )


def wavy(X, scale=1.0, shift=0.0):
    def loss(s, X):
        return scale * np.sin(4 * (s - X[:, None])).sum(axis=2) + shift

    return TableLoss(loss, X)


def lambdas(X, scale=1.0, shift=0.0):
    return [lambda s, x=x: scale * np.abs(s - x).sum(axis=1) + shift for x in X]


def mixed(X, scale=1.0, shift=0.0):
    kinds = [quadratic, quadratic, linear, lambdas, wavy]
    return [kinds[t // 3 % 5](X[t : t + 1], scale, shift)[0] for t in range(len(X))]


def wealth(X):
    return LogWealth()(X)


def absolute(X, scale=1.0):
    return Absolute()(scale * X, scale * X[:, 0])


class Case(NamedTuple):
    learner: OnlineLearner
    losses: object
    tolerance: float = 1e-9

    def fresh(self, **parameters):
        return clone(self.learner).set_params(random_state=0, **parameters)

    def table(self, seed=0, n_rounds=T):
        shape = n_rounds, self.learner.space.n_dims
        return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


CASES = {
    "exact": Case(ContinuumHedge(make_s_shape()), quadratic),
    "exact-discount": Case(ContinuumHedge(Box(0, 4), discount=0.9), quadratic),
    "exact-mean": Case(ContinuumHedge(Box([0, 0], [1, 2]), decision="mean"), linear),
    "cells-linear": Case(ContinuumHedge(Ball([0, 0], 1)), linear),
    "cells-quartic": Case(ContinuumHedge(Box(-1, 2), discount=0.95), quartic),
    "cells-table": Case(ContinuumHedge(Box([0, 0], [2, 1])), wavy, 1e-6),
    "cells-mixed": Case(ContinuumHedge(make_s_shape()), mixed, 1e-6),
    "cells-wealth": Case(ContinuumHedge(Simplex(3), decision="mean"), wealth),
    "mixture-linear": Case(ContinuumHedge(Simplex(6)), linear, 1e-6),
    "mixture-wealth": Case(ContinuumHedge(Simplex(8)), wealth, 1e-6),
    "mixture-absolute": Case(ContinuumHedge(Simplex(5), discount=0.9), absolute, 1e-6),
    "mixture-lambdas": Case(ContinuumHedge(Box([0] * 4, [2] * 4)), lambdas, 1e-4),
    "dual-l2": Case(DualAveraging(make_s_shape(), regularizer="l2"), mixed, 1e-6),
    "dual-tsallis": Case(
        DualAveraging(Box(-1, 2), regularizer=Power(0.5)), quartic, 1e-6
    ),
    "dual-mixture": Case(
        DualAveraging(Simplex(6), regularizer=Power(1.5)), linear, 1e-6
    ),
    "sticky-exact": Case(ContinuumHedge(make_s_shape(), decision="sticky"), quadratic),
    "sticky-cells": Case(ContinuumHedge(Box(0, 2), decision="sticky"), mixed, 1e-6),
    "sticky-mixture": Case(ContinuumHedge(Simplex(6), decision="sticky"), wealth, 1e-6),
    "sticky-cover": Case(CoverHedge(Simplex(4), decision="sticky"), linear),
    "sticky-ensemble": Case(LearnerEnsemble(Box(0, 4), decision="sticky"), quadratic),
    "sparse": Case(
        ContinuumHedge(SparseSimplex(6, 3, buy_in=0.1), accuracy=0.2), linear, 1e-6
    ),
    "cover": Case(CoverHedge(make_s_shape(), cover=500), mixed),
    "cover-mean": Case(CoverHedge(Simplex(4), decision="mean", discount=0.9), linear),
    "descent": Case(OnlineGradientDescent(make_s_shape()), quadratic),
    "descent-mixed": Case(
        OnlineGradientDescent(Ball([1, 1], 2), discount=0.9), mixed, 1e-6
    ),
    "descent-wealth": Case(OnlineGradientDescent(Simplex(5, upper=0.3)), wealth),
    "leader": Case(FollowTheLeader(make_s_shape(), discount=0.9), quadratic),
    "leader-ball": Case(FollowTheLeader(Ball([0] * 3, 5)), quadratic),
    "entropy": Case(FollowTheRegularizedLeader(Simplex(4)), linear),
    "entropy-absolute": Case(
        FollowTheRegularizedLeader(Simplex(4), discount=0.9), absolute
    ),
    "lazy": Case(FollowTheRegularizedLeader(Box([0, 0], [2, 2])), wavy, 1e-6),
    "full": Case(
        FollowTheRegularizedLeader(Box([0] * 3, [4] * 3), linearize=False), quadratic
    ),
    "ridge": Case(FollowTheRegularizedLeader(Euclidean(3), linearize=False), quadratic),
    "ensemble": Case(LearnerEnsemble(make_s_shape()), quadratic),
    "ensemble-mean": Case(
        LearnerEnsemble(
            Simplex(3),
            learners=[OnlineNewtonStep(), CoverHedge(cover=10)],
            decision="mean",
        ),
        absolute,
    ),
    "bandit": Case(BanditHedge(make_s_shape()), mixed),
    "bandit-ball": Case(BanditHedge(Ball([0, 0], 1), discount=0.95), wavy),
    "newton": Case(OnlineNewtonStep(Simplex(5)), wealth),
    "newton-ball": Case(OnlineNewtonStep(Ball([2, 2], 1), discount=0.95), quadratic),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def summary(learner):
    return [
        *learner.mean_,
        learner.learning_rate_,
        learner.cumulative_loss_,
        learner.n_rounds_,
    ]


@pytest.mark.parametrize("t", [0, 20])
def test_no_look_ahead(case, t):
    X, other = case.table(), case.table()
    other[t] = case.table(1)[t]
    one, two = case.fresh(), case.fresh()
    played, changed = one.play(case.losses(X)), two.play(case.losses(other))
    assert_allclose(played[: t + 1], changed[: t + 1], rtol=0, atol=1e-12)
    assert one.cumulative_loss_ != two.cumulative_loss_


def test_the_kind_of_a_loss_is_not_foreseen():
    first = CASES["exact"].fresh().play([LinearLoss([1, 0]), LinearLoss([1, 0])])
    second = CASES["exact"].fresh().play([LinearLoss([1, 0]), lambda s: s[:, 1]])
    assert_array_equal(first, second)


def test_chunks_and_reading_change_nothing(case):
    losses, whole, parts = case.losses(case.table()), case.fresh(), case.fresh()
    actions = whole.play(losses)
    for i, (start, stop) in enumerate(
        [(0, 1), (1, 2), (2, 9), (9, 10), (10, 31), (31, T)]
    ):
        assert_allclose(parts.sample()[0], actions[start], atol=case.tolerance)
        parts.sample(3), parts.regret_, getattr(parts, "log_density", len)(actions[:2])
        if i % 2:
            assert_allclose(
                parts.play(losses[start:stop]), actions[start:stop], atol=case.tolerance
            )
        else:
            parts.partial_fit(losses[start:stop])
    for learner in (parts, case.fresh().fit(losses[:5]).fit(losses)):
        assert_allclose(
            summary(learner), summary(whole), rtol=case.tolerance, atol=case.tolerance
        )
        assert learner.regret_ == pytest.approx(
            whole.regret_, rel=max(case.tolerance, 1e-7)
        )
    assert whole.space.contains(actions).all()


@pytest.mark.parametrize("rate", [{}, {"alpha": 0.5}])
@pytest.mark.parametrize("change", [{"scale": 1e-7}, {"scale": 3e5}, {"shift": -1e3}])
def test_units_do_not_matter(case, change, rate):
    rate = {name: rate[name] for name in rate.keys() & case.learner.get_params()}
    if case.losses is wealth or (case.losses is absolute and "shift" in change):
        change = {}
        moved = case.losses(case.table() * (2.0 if case.losses is wealth else 1))
    else:
        moved = case.losses(case.table(), **change)
    plain = case.fresh(**rate).fit(case.losses(case.table()))
    changed = case.fresh(**rate).fit(moved)
    assert_allclose(changed.mean_, plain.mean_, atol=10 * case.tolerance)
    assert_allclose(changed.sample(5), plain.sample(5), atol=10 * case.tolerance)
    assert changed.regret_ == pytest.approx(
        change.get("scale", 1) * plain.regret_, rel=1e-5 + case.tolerance
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit", "play"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failed_call_changes_nothing(case, method, error):
    def broken(s):
        raise error

    losses = case.losses(case.table(n_rounds=12))
    learner, twin = case.fresh().fit(losses[:6]), case.fresh().fit(losses[:6])
    with pytest.raises(error):
        getattr(learner, method)([*(losses[t] for t in range(6, 12)), broken])
    assert summary(learner) == summary(twin)
    assert_array_equal(learner.play(losses[6:]), twin.play(losses[6:]))


def test_a_learner_owns_what_it_keeps(case):
    X, learner, twin = case.table(), case.fresh(), case.fresh()
    learner.partial_fit(case.losses(X[:20]))
    twin.partial_fit(case.losses(X[:20].copy()))
    X[:20] = 7
    for array in (learner.mean_, learner.best_action_):
        array[:] = 9
    assert_array_equal(learner.best_action_, twin.best_action_)
    assert_array_equal(
        learner.play(case.losses(X[20:])), twin.play(case.losses(X[20:]))
    )
    assert learner.regret_ == twin.regret_


def test_a_pickle_resumes_exactly(case):
    numpy_state, python_state = pickle.dumps(np.random.get_state()), random.getstate()
    losses = case.losses(case.table())
    learner = clone(case.learner).fit(losses[:20])
    learner.sample()
    restored = pickle.loads(pickle.dumps(learner))
    assert_array_equal(restored.sample(2), learner.sample(2))
    assert_array_equal(restored.play(losses[20:]), learner.play(losses[20:]))
    assert restored.regret_ == learner.regret_
    assert (pickle.dumps(np.random.get_state()), random.getstate()) == (
        numpy_state,
        python_state,
    )


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in CASES.items()
        if case.losses in (quadratic, linear, quartic)
    ],
)
def test_sums_in_closed_form_do_not_grow(name, monkeypatch):
    """Work is counted in renewals, each of which evaluates one summed loss."""
    case, renewals, renew = CASES[name], [], NodeDensity._renewed
    monkeypatch.setattr(
        NodeDensity, "_renewed", lambda *a: renewals.append(0) or renew(*a)
    )
    losses, learner = case.losses(case.table(n_rounds=6000)), case.fresh()
    size, early = len(pickle.dumps(learner.fit(losses[:1000]))), len(renewals)
    assert len(pickle.dumps(learner.partial_fit(losses[1000:]))) < 1.5 * size
    assert len(renewals) - early <= 1.2 * 5 * early
