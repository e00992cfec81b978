"""Hunt for a gap, a bound or an error bound that brute force refutes."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import KDTree

from skhedge import (
    ContinuumHedge,
    CoverHedge,
    DualAveraging,
    FollowTheLeader,
    FollowTheRegularizedLeader,
    OnlineGradientDescent,
    OnlineNewtonStep,
)
from skhedge.losses import FunctionLoss, LinearLoss, QuadraticLoss, TableLoss
from skhedge.metrics import regret_curve
from skhedge.optimize import minimize_convex
from skhedge.spaces import Ball, Box, Euclidean, ImplicitSpace, Polytope
from skhedge.spaces._cover import covering_radius


def cube(n, low=0.0, high=1.0):
    return Box([low] * n, [high] * n)


def random_set(kind, n, rng):
    """A set that is not convex, and many of its points, the hardest ones first."""
    far = cube(n, 2, 4)
    corners = np.array(list(product((2.0, 4.0), repeat=n)))
    reach = np.sqrt(n) * (1 - 1e-4)  # leaves slivers at the corners of `far`
    sliver = Ball([3] * n, reach)
    space = [
        lambda: (cube(n) | far) - sliver,
        lambda: ImplicitSpace(lambda s: ~sliver.contains(s), cube(n) | far),
        lambda: cube(n, 0, 4) - ((cube(n) | far) - sliver),
        lambda: cube(n, 0, 4) - Ball(rng.uniform(1, 3, n), rng.uniform(0.5, 2)),
        lambda: Ball(rng.uniform(0, 2, n), 1) | far | Ball(rng.uniform(0, 4, n), 0.05),
    ][kind]()
    points = np.vstack([corners, rng.uniform(-1, 4, (20_000, n))])
    return space, points[space.contains(points)]


def random_losses(kind, points, rng):
    """Twelve rounds, which favour one of the first points."""
    n, target = points.shape[1], points[rng.integers(4)]
    centres = target + 0.01 * rng.standard_normal((12, n))

    def dent(s, X):
        return np.linalg.norm(s - X[:, None], axis=2).clip(max=0.3)

    def cone(s, X):
        return (100 + np.linalg.norm(s - X[:, None], axis=2)).astype(np.float32)

    return [
        lambda: LinearLoss(2.5 - centres),
        lambda: QuadraticLoss(np.eye(n), centres),
        lambda: QuadraticLoss(rng.standard_normal((n, n)), centres),
        lambda: TableLoss(dent, centres, lipschitz=1),
        lambda: TableLoss(cone, centres, convex=True),
    ][kind]()


@pytest.mark.parametrize(("set_kind", "loss_kind"), list(product(range(5), range(5))))
def test_brute_force_refutes_no_gap_and_no_bound(set_kind, loss_kind):
    rng = np.random.default_rng([set_kind, loss_kind])
    space, points = random_set(set_kind, 2 + 2 * ((set_kind + loss_kind) % 2), rng)
    losses = random_losses(loss_kind, points, rng)
    least = np.cumsum(losses(points), axis=0).min(axis=1)
    for learner in CoverHedge(space, cover=64), ContinuumHedge(space, random_state=0):
        learner.fit(losses)
        proven = learner.cumulative_loss_ - learner.regret_ - learner.optimality_gap_
        assert proven <= least[-1] + 1e-9
        curve = regret_curve(learner, losses, against=points[0])
        assert not (curve["cumulative_loss"] - least > curve["bound"] + 1e-9).any()


def test_a_thin_piece_is_searched_and_projected_onto():
    space = (cube(5) | cube(5, 4, 6)) - Ball([5] * 5, 2.2)
    assert len(space.disjoint_pieces) == 1
    learner = OnlineGradientDescent(space).fit(-np.ones((3, 5)))
    assert_allclose(learner.best_action_, 6)
    assert learner.optimality_gap_ < 1e-9
    assert_allclose(space.project([[7] * 5, [2] * 4 + [0]]), [[6] * 5, [1] * 4 + [0]])
    assert (
        not (cube(5, 4, 6) - space).disjoint_pieces[0].contains(np.full((1, 5), 6.0))[0]
    )


def test_a_piece_that_is_cut_away_widens_no_gap():
    space = (cube(4) | cube(4, 4, 6)) - Ball([5] * 4, 3)
    assert OnlineGradientDescent(space).fit(-np.ones((3, 4))).optimality_gap_ == 0


def test_the_covering_radius_reaches_into_a_corridor():
    A = [[-1, 0], [0, 1], [0, -1], [1, 0]]
    space = (
        cube(2) - Polytope(A, [-0.3, 0.4, 1, 2]) - Polytope(A, [-0.3, 2, -0.4001, 2])
    )
    learner, end = CoverHedge(space, radius=0.1), [1, 0.40005]
    missed = KDTree(learner.cover_).query(end)[0]
    assert 0.5 < missed <= covering_radius(space, learner.cover_) < missed + 0.05
    curve = regret_curve(learner, np.tile([-1.0, 0], (500, 1)), against=end)
    assert (curve["regret"] <= curve["bound"]).all()


def test_a_round_hole_does_not_count_as_uncovered():
    space = cube(2) - Ball([0.5, 0.5], 0.3)
    assert covering_radius(space, space.cover(radius=0.05)) < 0.075


@pytest.mark.parametrize("kind", [ContinuumHedge, DualAveraging])
@pytest.mark.parametrize("n_dims", [2, 7])
def test_a_sampled_density_shows_its_bound_only_if_it_kept_it(kind, n_dims):
    def dent(s, X):
        return np.linalg.norm(s - 0.6, axis=1).clip(max=0.1) + X

    losses = TableLoss(dent, np.zeros((200, 1)), lipschitz=1)
    curve = regret_curve(
        kind(cube(n_dims), random_state=0), losses, against=[0] * n_dims
    )
    assert not (curve["cumulative_loss"] > curve["bound"]).any()  # the minimum is 0
    assert curve["bound"].notna().tolist()[::199] == [True, n_dims == 2]


def test_convex_losses_keep_their_bound_in_many_dimensions():
    losses = QuadraticLoss(np.eye(6), np.random.default_rng(0).random((100, 6)))
    for against in None, [0.5] * 6:
        learner = ContinuumHedge(cube(6), random_state=0)
        curve = regret_curve(learner, losses, rounds=5, against=against)
        assert (curve["regret"] < curve["bound"]).all()


def test_a_saddle_in_mixed_units_is_not_convex():
    sides = np.array([1e-4, 1, 1, 1e4])
    Q = np.diag([1, 1, 1, -1] / sides**2)
    losses = QuadraticLoss(Q, np.zeros((20, 4)))
    learner = OnlineGradientDescent(Box(-sides, sides)).fit(losses)
    assert learner.regret_ + learner.optimality_gap_ >= 10
    assert regret_curve(learner, losses, rounds=1)["bound"].isna().all()
    with pytest.raises(ValueError, match="no minimum"):
        OnlineGradientDescent(Euclidean(4)).fit(losses).regret_  # noqa: B018


def test_a_slight_saddle_across_the_axes_is_in_the_gap():
    Q = np.kron(np.eye(2), [[1e13 - 1, 1e13 + 1], [1e13 + 1, 1e13 - 1]])
    losses = QuadraticLoss(Q, np.zeros((5, 4)))
    learner = OnlineGradientDescent(cube(4, -1, 1)).fit(losses)
    assert learner.regret_ + learner.optimality_gap_ >= learner.regret_against(
        [1, -1, 1, -1]
    )
    assert regret_curve(learner, losses, rounds=1)["bound"].isna().all()


def test_singular_quadratics_in_mixed_units_stay_convex():
    sides = np.array([1e-4, 1, 1, 1e4])
    x = np.random.default_rng(0).standard_normal((200, 4)) / sides
    losses = QuadraticLoss(x[:, :, None] * x[:, None], np.tile(sides / 3, (200, 1)))
    learner = OnlineGradientDescent(Box(-sides, sides))
    assert regret_curve(learner, losses, rounds=1)["bound"].notna().all()
    assert learner.fit(losses[:2]).optimality_gap_ < 1e-6


ROUNDED = {
    "float32": lambda v: v.astype(np.float32),
    "float32 at 1e3": lambda v: (1e3 + v).astype(np.float32),
    "float32 at 1e7": lambda v: (1e7 + v).astype(np.float32),
    "float32 that cancels": lambda v: (1e4 + v).astype(np.float32) - 1e4,
    "float64 at 1e13": lambda v: 1e13 + v,
}


@pytest.mark.parametrize("rounded", [*ROUNDED.values(), lambda v: v.round(3)])
def test_the_error_bound_holds_on_rounded_values(rounded):
    found = minimize_convex(
        lambda s: rounded(abs(s[:, 0] - 0.7)), Box(-1, 1), lipschitz=1, n_steps=400
    )
    assert abs(found.x[0] - 0.7) <= found.error_bound <= 2


def test_the_error_bound_holds_at_a_tie():
    """In the middle, each central difference is zero, but the diagonal slopes."""
    found = minimize_convex(
        lambda s: s.max(axis=1) - s.sum(axis=1) / 2, cube(3, -1, 1), lipschitz=1
    )
    assert found.fun + 0.5 <= found.error_bound == pytest.approx(np.sqrt(6 / 1000))


@pytest.mark.parametrize("name", ROUNDED)
def test_the_gap_holds_on_rounded_values(name):
    def loss(s):
        return ROUNDED[name](np.abs(s - 0.3).max(axis=1))

    learner = FollowTheLeader(cube(6)).fit(FunctionLoss(loss, convex=True))
    assert learner.regret_ + learner.optimality_gap_ >= learner.regret_against(
        [0.3] * 6
    )


@pytest.mark.parametrize(
    "kind", [OnlineGradientDescent, FollowTheRegularizedLeader, OnlineNewtonStep]
)
def test_differences_suit_a_float32_function(kind):
    def loss(s, X):
        return 300 + ((s - X[:, None]) ** 2).sum(axis=2)

    X = np.random.default_rng(0).normal([0.2, 0.9], 0.1, (100, 2))
    single = kind(cube(2), loss=lambda s, X: loss(s, X).astype(np.float32)).fit(X)
    assert_allclose(single.mean_, kind(cube(2), loss=loss).fit(X).mean_, atol=0.005)
