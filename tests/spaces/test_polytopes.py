"""Polytopes in any units and of any shape, as images of ones with known geometry."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from skhedge import ContinuumHedge
from skhedge.spaces import Polytope

N = 3
EYE = np.eye(N)
SIGNS = np.array(list(itertools.product([-1.0, 1.0], repeat=N)))
BODIES = {  # A, b, vertices and volume
    "cube": (np.vstack([EYE, -EYE]), np.ones(2 * N), SIGNS, 8),
    "corner": (
        np.vstack([-EYE, np.ones(N)]),
        np.eye(N + 1)[N],
        np.eye(N + 1, N),
        1 / 6,
    ),
    "octahedron": (SIGNS, np.ones(8), np.vstack([EYE, -EYE]), 4 / 3),
}
TURN = ortho_group.rvs(N, random_state=0)
UNITS = np.array([1e-7, 1, 1e11])
MAPS = {  # s = u @ matrix + shift
    "mixed units": (np.diag(UNITS), np.zeros(N)),
    "far away": (np.diag(UNITS), 1e7 * UNITS),
    "a slanted sheet": (np.diag([1, 1, 1e-8]) @ TURN, np.zeros(N)),
    "a needle in mixed units": (np.diag([1, 1e-7, 1e-7]) @ TURN * UNITS, np.zeros(N)),
}


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("body", BODIES)
def test_an_affine_image(body, name):
    (A, b, vertices, volume), (matrix, shift) = BODIES[body], MAPS[name]
    units = np.abs(matrix).max(axis=0)
    A, vertices = A @ np.linalg.inv(matrix / units).T / units, vertices @ matrix + shift
    space = Polytope(A, b + A @ shift)
    assert space.intrinsic_dims == N
    expected = np.array([vertices.min(axis=0), vertices.max(axis=0)])
    assert_allclose((space.bounds - expected) / units, 0, atol=1e-6)
    stretch = abs(np.linalg.det(matrix / units)) * units.prod()
    assert_allclose(space.volume, volume * stretch, rtol=1e-5)
    assert space.contains(np.vstack([vertices, space.sample(20, 0)])).all()
    middle = vertices.mean(axis=0)
    assert not space.contains(middle + 1.1 * (vertices - middle)).any()
    with pytest.raises(ValueError, match="empty"):
        Polytope(
            np.vstack([A, -A[0]]),
            np.append(b, -b[0] - 0.5) + np.vstack([A, -A[0]]) @ shift,
        )
    if body != "octahedron":
        with pytest.raises(ValueError, match="unbounded"):
            Polytope(A[1:], (b + A @ shift)[1:])


def test_an_equality_in_mixed_units():
    A = np.vstack([-EYE, np.ones(N), -np.ones(N)]) / UNITS
    space = Polytope(A, [0, 0, 0, 1, -1])
    assert space.intrinsic_dims == N - 1
    assert_allclose((space.sample(20, 0) / UNITS).sum(axis=1), 1)


@pytest.mark.parametrize("limit", [1e12, 1e30])
def test_remote_faces_change_nothing(limit):
    A, b, _, volume = BODIES["corner"]
    space = Polytope(np.vstack([A, SIGNS]), np.append(b, np.full(8, limit)))
    assert_allclose(space.volume, volume)


@pytest.mark.parametrize("seed", range(6))
def test_faces_that_nearly_repeat(seed):
    A = np.array(list(itertools.product([-1.0, 1.0], repeat=4)))
    twins = A + 1e-13 * np.random.default_rng(seed).normal(size=A.shape)
    space = Polytope(np.vstack([A, twins]), np.ones(32))
    assert_allclose(space.volume, 2**4 / math.factorial(4), rtol=1e-6)


def test_a_needle_below_rounding_gets_a_message():
    with pytest.raises(ValueError, match="too thin"):
        Polytope([[1, -1], [-1, 1 - 1e-12], [-1, 1 + 1e-12]], [0, 1e-12, 1e-12])


def test_hedge_on_a_triangle_in_mixed_units():
    units, means = np.array([1e-6, 1e9]), []
    for u in (np.ones(2), units):
        space = Polytope(np.array([[-1, 0], [0, -1], [1, 1]]) / u, [0, 0, 1])
        means.append(ContinuumHedge(space, rate=1).fit([[3, -2] / u]).mean_ / u)
    assert_allclose(*means, rtol=0.01)
