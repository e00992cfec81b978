"""Finite sets, products and intersections, against their definitions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skhedge.spaces import (
    Ball,
    Box,
    BoxUnion,
    Euclidean,
    FiniteSpace,
    ImplicitSpace,
    Intersection,
    MappedSpace,
    Polytope,
    Product,
    Simplex,
    SparseSimplex,
)

LADDER, UNIT = FiniteSpace([0.99, 1.99, 2.99]), Box(0, 1)
DISC, SQUARE = Ball([0, 0], 1), Box([0, 0], [2, 2])
TRIANGLE = Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 3])


def arc(angles):
    return np.c_[np.cos(angles), np.sin(angles)]


def circle():
    return MappedSpace(arc, Box(0, 2 * np.pi))


# How to make it, its kind, its dimension and its volume.
CASES = {
    "grid": (lambda: LADDER * FiniteSpace(range(4)), FiniteSpace, 0, 12),
    "finite|finite": (lambda: LADDER | FiniteSpace([0.99, 5]), FiniteSpace, 0, 4),
    "finite-box": (lambda: LADDER - UNIT, FiniteSpace, 0, 2),
    "finite&polytope": (lambda: TRIANGLE & LADDER * LADDER, FiniteSpace, 0, 3),
    "implicit": (
        lambda: ImplicitSpace(lambda s: s[:, 0] > 1, LADDER),
        FiniteSpace,
        0,
        2,
    ),
    "box*box": (lambda: UNIT * SQUARE, Box, 3, 4),
    "boxes*box": (lambda: (UNIT | Box(2, 4)) * UNIT, BoxUnion, 2, 3),
    "boxes&box": (lambda: (UNIT | Box(2, 4)) & Box(0.5, 3), BoxUnion, 1, 1.5),
    "ends": (lambda: (UNIT | Box(2, 4)) & Box(1, 2), FiniteSpace, 0, 2),
    "edge": (lambda: SQUARE & Box([2, 1], [3, 3]), Box, 1, 1),
    "face": (lambda: Simplex(3) & Box(0, [1, 1, 0]), Simplex, 1, 2**0.5),
    "polytope&box": (lambda: TRIANGLE & SQUARE, Polytope, 2, 3.5),
    "polytope*box": (lambda: TRIANGLE * UNIT, Polytope, 3, 4.5),
    "simplex*box": (lambda: Simplex(7) * UNIT, Product, 7, 7**0.5 / 720),
    "cylinder": (lambda: DISC * UNIT, Product, 3, np.pi),
    "ring*box": (lambda: (Ball([0, 0], 2) - DISC) * UNIT, Product, 3, 3 * np.pi),
    "quarter": (lambda: DISC & SQUARE, Intersection, 2, np.pi / 4),
    "chord": (lambda: DISC & Box([0.6, -5], [0.6, 5]), Intersection, 1, 1.6),
    "arc": (lambda: SQUARE & circle(), MappedSpace, 1, np.pi / 2),
    "sparse": (
        lambda: SparseSimplex(4, 2) & Box(0, [1, 1, 1, 0]),
        SparseSimplex,
        1,
        18**0.5,
    ),
    "all&disc": (lambda: Euclidean(2) & DISC, Ball, 2, np.pi),
    "mixed": (lambda: LADDER * UNIT, Product, 1, 3),
    "nested": (lambda: LADDER * (UNIT * LADDER), Product, 1, 9),
    "discs": (lambda: DISC * LADDER, Product, 2, 3 * np.pi),
    "simplices": (lambda: LADDER * Simplex(2), Product, 1, 3 * 2**0.5),
    "mixed&box": (lambda: LADDER * Box(0, 5) & SQUARE, Product, 1, 4),
    "mixed&polytope": (lambda: LADDER * Box(0, 2) & TRIANGLE, Intersection, 1, 3.02),
    "rung lost": (lambda: LADDER * Box(0.5, 2) & TRIANGLE, Intersection, 1, 2.01),
    "mixed-box": (lambda: LADDER * Box(0, 4) - SQUARE, object, 1, 8),
    "mixed|mixed": (lambda: LADDER * UNIT | LADDER * Box(0.5, 2), object, 1, 6),
}


@pytest.mark.parametrize("name", CASES)
def test_geometry(name):
    make, kind, n_dims, volume = CASES[name]
    space = make()
    assert isinstance(space, kind)
    assert space.intrinsic_dims == n_dims
    rtol = 3e-3 if "volume" in space.estimated else 1e-9
    assert_allclose(space.volume, volume, rtol=rtol)

    draws = space.sample(300, random_state=0)
    outside = np.random.default_rng(0).normal(1, 2, (4, space.n_dims))
    nearest = space.project(outside)
    for points in draws, nearest, space.cover(40), space.middle_point:
        assert space.contains(points).all()
    distances = np.linalg.norm(nearest - outside, axis=1)
    assert (distances <= cdist(outside, draws).min(axis=1) + 1e-4).all()
    assert cdist(draws, draws).max() <= space.diameter_bound + 1e-9
    if n_dims <= 3:
        assert cdist(draws, space.cover(radius=0.5)).min(axis=1).max() <= 0.5

    copy = pickle.loads(pickle.dumps(space))
    assert (copy, hash(copy), repr(copy)) == (space, hash(space), repr(space))
    assert_array_equal(copy.sample(300, random_state=0), draws)


def test_rounding_neither_adds_nor_loses_points():
    tenths = FiniteSpace([0.3, 0.1 + 0.2, 0.1, 19999.99, 0.1])
    assert tenths.points.ravel().tolist() == [0.1, 0.3, 19999.99]
    assert tenths.contains(np.float32(tenths.points)).all()
    assert tenths.contains([[0.1 + 0.2], [0.3001]]).tolist() == [True, False]
    assert (FiniteSpace(np.arange(10) * 0.1) & Box(0, 0.3)).volume == 4
    assert FiniteSpace([1e15, 1e15 + 1]).volume == 2


def test_projection_on_a_convex_intersection_finds_its_corner():
    cap = DISC & Box([0.6, -2], [2, 2])
    assert_allclose(cap.project([[0, 3], [3, 0]]), [[0.6, 0.8], [1, 0]], atol=1e-7)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (UNIT, Box(2, 3)),
        (UNIT | Box(4, 5), Box(2, 3)),
        (LADDER, Box(5, 6)),
        (Simplex(2), Box(0, [0.2, 0.2])),
        (SparseSimplex(3, 1), Box(0, [0.5] * 3)),
        (TRIANGLE, Box([2, 2], [3, 3])),
        (DISC, Box([0.9, 0.9], [1, 1])),
        (LADDER * UNIT, Box([1.1, 0], [1.2, 1])),
    ],
)
def test_an_empty_intersection_names_both_sets(a, b):
    with pytest.raises(ValueError, match="empty") as error:
        a & b
    assert repr(a) in str(error.value)
    assert repr(b) in str(error.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FiniteSpace([]), "empty"),
        (lambda: FiniteSpace([1, np.nan]), "NaN"),
        (lambda: FiniteSpace(3), "shape"),
        (lambda: LADDER - Box(0, 3), "empty"),
        (lambda: LADDER | UNIT, "dimension"),
        (lambda: UNIT & SQUARE, "coordinates"),
        (lambda: UNIT * Euclidean(1), "bounded"),
        (lambda: FiniteSpace(range(1001)) * UNIT, "limit is 1,000"),
        (lambda: FiniteSpace(range(10**4)) * FiniteSpace(range(10**4)), "limit"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(("first", "step"), [(20240100, 1), (1.7e9, 1), (1e6, 0.01)])
def test_points_that_float32_cannot_tell_apart_stay_apart(first, step):
    points = first + step * np.arange(10)
    ladder, one = FiniteSpace(points), FiniteSpace(points[3:4])
    assert ladder & one == one
    assert ladder - one == FiniteSpace(np.delete(points, 3))
