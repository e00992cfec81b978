"""The seven promises, for every learner and every way of holding a density."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal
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
from skhedge.testing import check_learner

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
    learner: object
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
    "auto-exact": Case(ContinuumHedge(make_s_shape(), discount="auto"), quadratic),
    "auto-cells": Case(ContinuumHedge(Box(0, 2), discount="auto"), mixed, 1e-6),
    "auto-cover": Case(CoverHedge(Box(0, 2), cover=50, discount="auto"), wavy),
    "auto-descent": Case(OnlineGradientDescent(Box(0, 4), discount="auto"), quadratic),
    "auto-ensemble": Case(LearnerEnsemble(Box(0, 4), discount="auto"), quadratic),
    "auto-bandit": Case(BanditHedge(Box(0, 2), discount="auto"), wavy),
    "bandit": Case(BanditHedge(make_s_shape()), mixed),
    "bandit-ball": Case(BanditHedge(Ball([0, 0], 1), discount=0.95), wavy),
    "newton": Case(OnlineNewtonStep(Simplex(5)), wealth),
    "newton-ball": Case(OnlineNewtonStep(Ball([2, 2], 1), discount=0.95), quadratic),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def check(case, promise, **parameters):
    """`check_learner` takes its tolerance as a share of the space's width."""
    widths = np.ptp(case.learner.space.bounds, axis=0)
    width = widths.max() if np.isfinite(widths).all() else 2
    check_learner(
        case.fresh(**parameters),
        promises=[promise],
        losses=case.losses,
        tolerance=case.tolerance / max(width, 1),
    )


@pytest.mark.parametrize("promise", [1, 2, 4, 5, 6])
def test_the_promises_without_conditions(case, promise):
    check(case, promise)


def test_the_streams_tell_learners_apart(case):
    one, other = (case.fresh().fit(case.losses(case.table(s, 3))) for s in (0, 1))
    assert one.cumulative_loss_ != other.cumulative_loss_


def test_the_kind_of_a_loss_is_not_foreseen():
    first = CASES["exact"].fresh().play([LinearLoss([1, 0]), LinearLoss([1, 0])])
    second = CASES["exact"].fresh().play([LinearLoss([1, 0]), lambda s: s[:, 1]])
    assert_array_equal(first, second)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_the_error_of_a_loss_reaches_the_caller(case, error):
    def broken(s):
        raise error

    with pytest.raises(error):
        case.fresh().play([case.losses(case.table())[0], broken])


def test_units_do_not_matter(case):
    if case.losses is wealth:  # the checker's own stream for this loss is shifted
        case = Case(case.fresh(loss="log_wealth"), None, case.tolerance)
    check(case, 3)
    if "alpha" in case.learner.get_params():
        check(case, 3, alpha=0.5)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in CASES.items()
        if case.losses in (quadratic, linear, quartic)
    ],
)
def test_sums_in_closed_form_do_not_grow(name):
    check(CASES[name], 7)
