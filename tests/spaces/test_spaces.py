import math
import pickle
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

from skhedge import ContinuumHedge, ContinuumSpace
from skhedge.datasets import make_s_shape
from skhedge.spaces import Ball, Box, ImplicitSpace, MappedSpace, Polytope, Simplex

UNIT = Box([0, 0], [1, 1])


class Diamond(ContinuumSpace):
    bounds = np.array([[-1, -1], [1, 1]])

    def contains(self, points):
        return np.abs(points).sum(axis=1) <= 1


def on_sphere(angles):
    polar, around = angles.T
    return np.c_[
        np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar)
    ]


def corner(n, size=1.0, shift=0.0):
    return Polytope(
        np.vstack([-np.eye(n), np.ones(n)]), [-shift] * n + [size + n * shift]
    )


CIRCLE = MappedSpace(lambda a: np.c_[np.cos(a), np.sin(a)], Box(0, 2 * np.pi))
SPHERE = MappedSpace(on_sphere, Box([0, 0], [np.pi, 2 * np.pi]))
LENS = 2 * np.pi / 3 - 3**0.5 / 2

# name: space, volume, diameter, whether the volume is exact
SPACES = {
    "box": (Box([0, 1, 2], [1, 3, 4]), 4, 3, True),
    "flat box": (Box([0, 1], [2, 1]), 2, 2, True),
    "S": (make_s_shape(), 11, 34**0.5, True),
    "overlapping boxes": (
        Box([0, 0], [3, 1]) | Box([2, 0], [3, 3]) | UNIT,
        5,
        18**0.5,
        True,
    ),
    "frame": (Box([-1, -1], [2, 2]) - UNIT, 8, 18**0.5, True),
    "simplex": (Simplex(4), 2 / 6, 2**0.5, True),
    "hexagon": (Simplex(3, upper=2 / 3), 3**0.5 / 3, (8 / 9) ** 0.5, True),
    "shorts": (Simplex(2, lower=-1, upper=2), 18**0.5, 18**0.5, True),
    "ball": (Ball([1, 2, 3], 2), 32 * np.pi / 3, 4, True),
    "corner": (corner(4), 1 / 24, 2**0.5, True),
    "small far corner": (corner(2, 1e-3, 1e3), 5e-7, 2e-6**0.5, True),
    "cube": (
        Polytope(np.vstack([np.eye(3), -np.eye(3)]), np.ones(6)),
        8,
        12**0.5,
        True,
    ),
    "equality": (
        Polytope(np.vstack([-np.eye(3), np.ones(3), -np.ones(3)]), [0, 0, 0, 1, -1]),
        3**0.5 / 2,
        2**0.5,
        True,
    ),
    "ring": (Ball([0, 0], 2) - Ball([0.5, 0], 1), 3 * np.pi, 4, True),
    "two discs": (
        Ball([0, 0], 1) | Ball([2, 2], 1.5),
        3.25 * np.pi,
        2.5 + 8**0.5,
        True,
    ),
    "overlapping discs": (
        Ball([0, 0], 1) | Ball([1, 0], 1),
        2 * np.pi - LENS,
        3,
        False,
    ),
    "bitten box": (UNIT - Ball([0, 0], 0.5), 1 - np.pi / 16, 2**0.5, False),
    "bitten simplex": (
        Simplex(3) - Box([0.5, 0, 0], [1, 1, 1]),
        3**1.5 / 8,
        2**0.5,
        False,
    ),
    "implicit": (
        ImplicitSpace(lambda s: s[:, 1] <= s[:, 0] ** 2, UNIT),
        1 / 3,
        2**0.5,
        False,
    ),
    "subclass": (Diamond(), 2, 2, False),
    "circle": (CIRCLE, 2 * np.pi, 2, False),
    "sphere": (SPHERE, 4 * np.pi, 2, False),
}


@pytest.mark.parametrize("name", SPACES)
def test_geometry(name):
    space, volume, diameter, exact = SPACES[name]
    assert ("volume" not in space.estimated) == exact
    assert space.volume == pytest.approx(volume, rel=1e-8 if exact else 2e-3)
    assert space.diameter == pytest.approx(
        diameter, rel=1e-2 if space.estimated else 1e-8
    )
    inside = space.sample(2000, random_state=0)
    assert space.contains(inside).all()
    around = inside[:20] + diameter / 2 * np.random.default_rng(0).standard_normal(
        (20, space.n_dims)
    )
    nearest = space.project(around)
    assert space.contains(nearest).all()
    least = np.linalg.norm(around[:, None] - inside, axis=2).min(axis=1)
    assert (np.linalg.norm(around - nearest, axis=1) <= least + 1e-6 * diameter).all()
    assert_allclose(space.project(inside[:20]), inside[:20], atol=1e-8 * diameter)


@pytest.mark.parametrize("name", SPACES)
def test_a_learner_starts_uniform_and_finds_the_best(name):
    space, volume, diameter, _ = SPACES[name]
    learner = ContinuumHedge(space, random_state=0)
    uniform = space.sample(3000, random_state=1)
    assert_allclose(learner.log_density(uniform[:5]), -np.log(volume), atol=0.02)
    assert stats.ks_2samp(learner.sample(3000)[:, 0], uniform[:, 0]).pvalue > 1e-3
    aim = uniform[0] + diameter * np.cos(np.arange(space.n_dims))
    learner.fit([lambda s: ((s - aim) ** 2).sum(axis=1)] * 30)
    assert space.contains(learner.sample(200)).all()
    distances = np.linalg.norm(
        [learner.best_action_, space.project([aim])[0]] - aim, axis=1
    )
    assert distances[0] == pytest.approx(distances[1], abs=1e-4 * diameter)
    assert (
        pickle.loads(pickle.dumps(learner)).partial_fit(lambda s: s[:, 0]).n_rounds_
        == 31
    )
    assert clone(learner).space is space


@pytest.mark.parametrize(
    ("space", "marginal"),
    [
        (Simplex(7), stats.beta(1, 6)),
        (Ball([0] * 5, 1), stats.beta(3, 3, -1, 2)),
        (corner(3), stats.beta(1, 3)),
        (corner(12), stats.beta(1, 12)),
        (SPHERE, stats.uniform(-1, 2)),
        (Box(0, 2) | Box(1, 3), stats.uniform(0, 3)),
    ],
)
def test_draws_are_uniform(space, marginal):
    assert (
        stats.kstest(space.sample(10_000, random_state=0)[:, -1], marginal.cdf).pvalue
        > 1e-3
    )


@pytest.mark.parametrize("cap", [0.05, 0.2, 1 / 18])
def test_capped_simplex_is_uniform(cap):
    """A weight's density is that of the other 35 summing to the rest (Irwin-Hall)."""
    draws = Simplex(36, upper=cap).sample(10_000, random_state=0)
    assert_allclose(draws.sum(axis=1), 1)
    assert draws.max() <= cap
    others = stats.irwinhall(35, scale=cap).cdf
    for i in (0, 35):
        assert (
            stats.kstest(
                draws[:, i],
                lambda x: (others(1) - others(1 - x)) / (others(1) - others(1 - cap)),
            ).pvalue
            > 1e-3
        )


def test_estimates_in_many_dimensions():
    assert corner(12).estimated == {"volume", "diameter"}
    assert corner(12).volume == pytest.approx(1 / math.factorial(12), rel=0.02)
    assert Simplex(500).log_volume == pytest.approx(np.log(500) / 2 - math.lgamma(500))
    nearly = Simplex(36, upper=0.05 + 1e-7 * np.random.default_rng(0).random(36))
    assert "volume" in nearly.estimated
    assert nearly.log_volume == pytest.approx(
        Simplex(36, upper=0.05).log_volume, abs=0.03
    )


@pytest.mark.parametrize("seed", range(20))
def test_boxes_against_counting_cells(seed):
    rng, n = np.random.default_rng(seed), 1 + seed % 3
    lows = rng.integers(0, 5, (4, n))
    highs = lows + rng.integers(1, 4, (4, n))
    a, b, c, hole = map(Box, lows, highs)
    space = (a | b | c | Box([8] * n, [9] * n)) - hole
    cells = np.array(list(product(range(9), repeat=n))) + 0.5
    within = ((lows[:, None] < cells) & (cells < highs[:, None])).all(axis=2)
    expected = (within[:3].any(axis=0) | (cells > 8).all(axis=1)) & ~within[3]
    assert space.volume == expected.sum()
    assert (space.contains(cells) == expected).all()
    spans = np.abs(cells[expected, None] - cells[expected]) + 1
    assert space.diameter == pytest.approx(np.linalg.norm(spans, axis=2).max())
    assert space.fatness == pytest.approx(1 / space.volume)  # the lone cell


def test_fatness_and_convexity():
    bars = [
        ([0, 0], [3, 1]),
        ([2, 1], [3, 3]),
        ([0, 2], [2, 3]),
        ([0, 3], [1, 5]),
        ([1, 4], [3, 5]),
    ]
    a, b, c, d, e = (Box(*bar) for bar in bars)
    assert (
        (a | b | c | d | e).fatness == make_s_shape().fatness == pytest.approx(3 / 11)
    )
    assert (UNIT | Box([1, 0], [2, 1])).is_convex
    assert (Ball([0, 0], 1) | Ball([5, 0], 2)).fatness == pytest.approx(0.2)
    assert SPACES["ring"][0].fatness == 0


def test_spaces_are_values():
    low = np.zeros(2)
    box = Box(low, 1)
    low[0] = -5
    assert {box | Ball([0, 0], 1), Ball([0, 0], 1) | UNIT} == {UNIT | Ball([0, 0], 1)}
    assert box != Box([0, 0], [1, 2])
    for name in ("S", "hexagon", "shorts", "ring", "corner"):
        assert eval(repr(SPACES[name][0])) == SPACES[name][0]
    with pytest.raises(ValueError, match="read-only"):
        box.low[0] = 3


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Box([0, 2], [1, 1]), "empty: in coordinate 1"),
        (lambda: Box(0, np.inf), "bounded"),
        (lambda: Box([0, np.nan], 1), "NaN"),
        (lambda: Box([0, 0], [1, 1, 1]), "same shape"),
        (lambda: Simplex(0), "at least 1"),
        (lambda: Simplex(5, upper=0.1), "empty"),
        (lambda: Ball([0], -1), "empty"),
        (lambda: Polytope([[1], [-1]], [0, -1]), "empty"),
        (lambda: Polytope([[1, 0], [-1, 0]], [1, 1]), "unbounded"),
        (lambda: UNIT - UNIT, "empty"),
        (lambda: UNIT - Ball([0, 0], 2), "empty"),
        (lambda: UNIT | Box(0, 1), "dimension"),
        (lambda: UNIT | Simplex(2), "dimension"),
        (lambda: CIRCLE | CIRCLE, "parameter spaces"),
        (lambda: ImplicitSpace(lambda s: s[:, 0] > 2, UNIT), "empty"),
        (lambda: ImplicitSpace(lambda s: s[:, 0] - 0.5, UNIT), "booleans"),
        (lambda: UNIT.contains([[1, 2, 3]]), "shape"),
    ],
)
def test_bad_sets_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
