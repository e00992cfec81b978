"""Covers, and Hedge on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from scipy.special import logsumexp, softmax
from scipy.stats import chisquare

from skhedge import CoverHedge
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.spaces import Ball, Box, ImplicitSpace, MappedSpace, Polytope, Simplex

SPACES = [
    Box(-1, 2),
    Box([0, 0, 1], [3, 0.01, 1]),
    make_s_shape(),
    Ball([1, 1, 1], 1),
    Simplex(5),
    Simplex(4, lower=-0.2, upper=0.6),
    Polytope([[-1, 0], [0, -1], [3, 4]], [0, 0, 12]),
    Ball([0, 0], 2) - Ball([0.5, 0], 1),
    ImplicitSpace(lambda s: s[:, 1] <= s[:, 0] ** 2, Box([0, 0], [1, 1])),
    MappedSpace(lambda a: np.c_[3 * np.cos(a), np.sin(a)], Box(0, 2 * np.pi)),
]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_a_cover_lies_in_the_set_and_comes_near_all_of_it(space):
    for radius in (0.5, 0.11):
        points = space.cover(radius=radius)
        distances = KDTree(points).query(space.sample(5000, 0))[0]
        assert space.contains(points).all()
        assert radius / 4 < distances.max() <= radius
    for n_points in (1, 7, 300):
        points = space.cover(n_points)
        assert points.shape == (n_points, space.n_dims)
        assert space.contains(points).all()


@pytest.mark.parametrize("discount", [1, 0.9])
@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("n_points", [50, 70_000])
def test_it_follows_its_formula(discount, adaptive, n_points):
    space = make_s_shape()
    losses = make_quadratic_losses(space, 40, random_state=0)
    rate = {} if adaptive else {"rate": 0.3}
    learner = CoverHedge(space, cover=n_points, discount=discount, **rate).fit(losses)
    total, gaps, expected = np.zeros(n_points), 0, 0
    for row in losses(learner.cover_):
        eta = rate.get("rate") or (np.log(n_points) / gaps if gaps else None)
        weights = softmax(-(eta or 0) * total)
        mix = -logsumexp(-eta * row, b=weights) / eta if eta else row.min()
        total, gaps = discount * total + row, discount * gaps + weights @ row - mix
        expected += weights @ row
    assert learner.cumulative_loss_ == pytest.approx(expected, rel=1e-9)
    eta = rate.get("rate") or np.log(n_points) / gaps
    assert_allclose(learner.weights_, softmax(-eta * total), atol=1e-12)


def test_draws_follow_the_weights_and_regret_is_against_the_whole_set():
    learner = CoverHedge(Box(0, 1), cover=[0, 0.5, 1], rate=1, random_state=0)
    learner.partial_fit(lambda s: abs(s[:, 0] - 0.3))
    counts = np.unique(learner.sample(20_000), return_counts=True)[1]
    assert chisquare(counts, 20_000 * softmax([-0.3, -0.2, -0.7])).pvalue > 1e-3
    assert learner.regret_ == pytest.approx(0.4, abs=1e-6)


def test_a_horizon_sets_the_cells():
    learner = CoverHedge(Box(0, 1), horizon=100, lipschitz=2)
    assert_allclose(learner.cover_.ravel(), np.linspace(0, 1, 21))


@pytest.mark.parametrize(
    ("pair", "wealth"), [(["iroqu", "kinar"], 38.67270), (["comme", "kinar"], 78.47418)]
)
def test_the_grid_of_21_points(nyse, pair, wealth):
    learner = CoverHedge(loss="log_wealth", cover=21, rate=1, decision="mean")
    assert np.exp(-learner.fit(nyse[pair]).cumulative_loss_) == pytest.approx(
        wealth, abs=1e-5
    )


@pytest.mark.parametrize(
    ("space", "parameters", "message"),
    [
        (Box([0] * 10, 1), {"radius": 0.01}, r"1\.10e\+22 points"),
        (Simplex(500), {"horizon": 10**6, "lipschitz": 1}, r"e\+1041 points"),
        (Box(0, 1), {"cover": 10**10}, r"1\.00e\+10 points"),
        (Box(0, 1), {"cover": [0, 2]}, r"cover\[1\]"),
        (Box(0, 1), {"cover": 5, "radius": 1}, "only one"),
        (Box(0, 1), {"horizon": 5}, "lipschitz must be"),
    ],
)
def test_bad_covers_are_refused(space, parameters, message):
    with pytest.raises(ValueError, match=message):
        CoverHedge(space, **parameters).sample()
