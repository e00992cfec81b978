"""Extreme losses, rates and sets; faulty functions; stated limits."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import skhedge
from skhedge.losses import LinearLoss, QuadraticLoss, TableLoss
from skhedge.spaces import Ball, Box, Simplex

LEARNERS = [
    skhedge.ContinuumHedge(accuracy=0.3),
    skhedge.DualAveraging(regularizer="l2", accuracy=0.3),
    skhedge.CoverHedge(cover=200),
    skhedge.OnlineGradientDescent(),
    skhedge.FollowTheLeader(),
    skhedge.FollowTheRegularizedLeader(),
    skhedge.OnlineNewtonStep(),
    skhedge.LearnerEnsemble(learners=skhedge.OnlineGradientDescent()),
    skhedge.BanditHedge(),
]
SPACES = {
    "boxes": Box([0, 0], [3, 1]) | Box([2, 0], [3, 3]),
    "ball": Ball([0, 0], 1),
    "simplex": Simplex(5),
    "flat": Box([0, 2], [1, 2]),
    "flat in 4-D": Box([0, 2, 0, 0], [1, 2, 1, 1]),
    "point": Box([1, 1], [1, 1]),
    "one asset": Simplex(1),
    "far": Box([1e6, 1e6], [1e6 + 1, 1e6 + 2]),
    "tiny": Box([0, 0], [1e-9, 1e-9]),
}
T = 12
SIZES = {
    "plain": (np.ones(T), 0),
    "tiny": (np.full(T, 1e-12), 0),
    "huge": (np.full(T, 1e12), 0),
    "offset": (np.ones(T), 1e9),
    "equal": (np.zeros(T), 3),
    "zero": (np.zeros(T), 0),
    "outlier": (np.where(np.arange(T) == 5, 1e15, 1), 0),
}


@pytest.fixture(params=LEARNERS, ids=lambda m: type(m).__name__)
def learner(request):
    return clone(request.param).set_params(random_state=0)


def check(learner, losses):
    space, actions = learner.space, learner.play(losses)
    assert space.contains(np.vstack([actions, learner.sample(5)])).all()
    assert np.isfinite([*learner.mean_, learner.cumulative_loss_]).all()
    assert space.contains(learner.best_action_).all()
    totals = losses(np.vstack([learner.best_action_, space.sample(50, 0)])).sum(axis=0)
    slack = 1e-6 * np.ptp(totals) + 1e-11 * np.abs(totals).max()
    assert totals[0] <= totals.min() + slack
    assert learner.regret_ == pytest.approx(
        learner.cumulative_loss_ - totals[0], abs=slack, rel=1e-6
    )


@pytest.mark.parametrize("name", SPACES)
def test_extreme_losses_on_degenerate_sets(learner, name):
    space = SPACES[name]
    learner.set_params(space=space)
    centres, eye = space.sample(T, 1), np.eye(space.n_dims)
    slopes = np.random.default_rng(0).normal(size=centres.shape)
    for scales, offset in SIZES.values():
        check(clone(learner), LinearLoss(scales[:, None] * slopes, offset))
        check(
            clone(learner), QuadraticLoss(scales[:, None, None] * eye, centres, offset)
        )


@pytest.mark.parametrize("size", SIZES)
def test_extreme_functions(learner, size):
    scales, offset = SIZES[size]
    table = np.column_stack([np.linspace(0, 1, T), scales])
    losses = TableLoss(
        lambda s, X: X[:, 1:] * np.cos(5 * (s.T - X[:, :1])) + offset, table
    )
    check(learner.set_params(space=Box(0, 2)), losses)


@pytest.mark.parametrize("theta", [1e-300, 1e-100, 1e-12, 1e12, 1e100, 1e300])
@pytest.mark.parametrize("name", ["boxes", "ball", "simplex"])
def test_extreme_rates(learner, name, theta):
    space = SPACES[name]
    rate = {key: theta for key in ("theta", "beta") if key in learner.get_params()}
    losses = QuadraticLoss(np.eye(space.n_dims), space.sample(T, 1))
    learner.set_params(space=space, **rate)
    if rate and not 1e-100 <= theta <= 1e100:
        with pytest.raises(ValueError, match="from 1e-100 to 1e100"):
            learner.fit(losses)
    elif isinstance(learner, skhedge.DualAveraging) and theta == 1e100:
        check_or_refuse(learner, losses)
    else:
        check(learner, losses)


def check_or_refuse(learner, losses):
    """Rounding decides whether a density this thin can be normalised on its nodes."""
    try:
        check(learner, losses)
    except ValueError as error:
        if "too large for these losses" not in str(error):
            raise
        assert not learner.__sklearn_is_fitted__()
        assert_array_equal(learner.sample(3), clone(learner).sample(3))


@pytest.mark.parametrize("space", [Box([0] * 4, [1] * 4), Simplex(5)], ids=repr)
def test_dual_averaging_at_the_largest_rate_follows_the_leader(space):
    centres = space.sample(T, 2)
    learner = skhedge.DualAveraging(
        space, regularizer="l2", theta=1e100, accuracy=0.3, random_state=0
    )
    actions = learner.play(QuadraticLoss(np.eye(space.n_dims), centres))
    leaders = np.cumsum(centres, axis=0) / np.arange(1, T + 1)[:, None]
    assert_allclose(actions[2:], leaders[1:-1], atol=1e-4)


def raising(s):
    raise KeyError("no such day")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (raising, "no such day"),
        (lambda s: s[:, 0] * np.nan, "returned NaN"),
        (lambda s: s, "returned shape"),
        (lambda s: s[:, 0] + 1j, "real numbers"),
        (lambda s: None, "returned shape"),
    ],
)
def test_a_faulty_function_leaves_the_learner_as_it_was(learner, function, cause):
    good = LinearLoss([[1, -1], [0, 2]])
    twin = clone(learner.set_params(space=SPACES["boxes"])).fit(good)
    with pytest.raises((KeyError, ValueError), match=cause):
        learner.fit(good).partial_fit([good[0], function])
    assert_array_equal(learner.play(good), twin.play(good))


def test_a_function_may_write_into_its_argument(learner):
    def careless(s):
        s -= 0.5
        return (s**2).sum(axis=1)

    learner.set_params(space=SPACES["boxes"])
    careful = clone(learner).play([lambda s: ((s - 0.5) ** 2).sum(axis=1)] * 4)
    assert_allclose(learner.play([careless] * 4), careful)


def python(code, **options):
    return subprocess.Popen(
        [sys.executable, "-W", "error", "-c", code],
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )


LIMITS = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
from functools import reduce
import numpy as np
from skhedge import *
from skhedge.metrics import regret_curve
from skhedge.spaces import *

square, wide = Box([0, 0], [1, 1]), np.ones((2, 10**6))
for refused in [
    lambda: Simplex(10**9),
    lambda: Euclidean(10**9),
    lambda: SparseSimplex(10**9, 3),
    lambda: Box(0 * wide[0], wide[0]),
    lambda: Ball(wide[0], 1),
    lambda: Polytope(wide, [1, 1]),
    lambda: OnlineNewtonStep().fit(wide),
    lambda: ContinuumHedge(Simplex(1500)).sample(),
    lambda: DualAveraging(Simplex(1500)).sample(),
    lambda: BoxUnion([Box(i, i + 0.5) for i in range(1001)]),
    lambda: Box([-1] * 60, [99] * 60)
    - reduce(Box.__or__, [Box([i] * 60, [i + 0.5] * 60) for i in range(20)]),
    lambda: reduce(Ball.__or__, [Ball([3 * i], 1) for i in range(101)]),
    lambda: CoverHedge(square, cover=10**9).sample(),
    lambda: CoverHedge(Box([0] * 20, [1] * 20), radius=0.01).sample(),
    lambda: square.sample(10**9),
    lambda: ContinuumHedge(square).sample(10**9),
    lambda: regret_curve(ContinuumHedge(square), [[1, 1]], n_runs=10**9),
]:
    try:
        refused()
        print("accepted")
    except ValueError as error:
        print(error)
"""


def test_input_past_a_limit_is_refused_within_2_gb():
    pytest.importorskip("resource")
    lines = python(LIMITS).communicate()[0].splitlines()
    assert ["limit" in line for line in lines] == [True] * 17, lines


@pytest.mark.parametrize("theta", [1e4, 1e20])
@pytest.mark.parametrize("n_dims", [2, 4])
def test_a_sharp_density_follows_the_leader_along_a_sphere(n_dims, theta):
    slopes = np.random.default_rng(0).normal(0.3, 1, (14, n_dims))
    learner = skhedge.ContinuumHedge(
        Ball([0] * n_dims, 1), theta=theta, accuracy=0.3, random_state=0
    )
    for slope, total in zip(slopes, slopes.cumsum(axis=0)):
        leader = -total / np.linalg.norm(total)
        assert_allclose(learner.partial_fit(slope).mean_, leader, atol=0.005)
        assert_allclose(learner.sample()[0], leader, atol=0.08)
