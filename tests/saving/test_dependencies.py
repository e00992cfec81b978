"""What some versions of the libraries that we stand on get wrong."""

from itertools import product

import numpy as np
import pytest
from estimators import ESTIMATORS, X, Y, fresh, go_on
from numpy.testing import assert_allclose, assert_array_equal

from skhedge import OnlineGradientDescent
from skhedge._numerics.polyhedra import Slabs, solve_qp
from skhedge.losses import QuadraticLoss
from skhedge.spaces import Box, Simplex


@pytest.mark.parametrize("limits", [(0, 1), (0, 0.5), (-0.5, 0.5)])
def test_the_best_action_where_many_faces_meet(limits):
    rng = np.random.default_rng(0)
    for _ in range(500):
        space = Simplex(n := rng.integers(3, 12), *limits)
        centre = rng.integers(-4, 5, n)
        learner = OnlineGradientDescent(space).fit(QuadraticLoss(np.eye(n), centre))
        assert_allclose(learner.best_action_, space.project(centre)[0], atol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_a_quadratic_program_against_all_sets_of_active_faces(seed):
    rng = np.random.default_rng(seed)
    normals = rng.integers(-1, 2, (5, 3)) + np.eye(5, 3) * 2  # some repeat, or depend
    normals = normals[normals.any(axis=1)]
    low, high = -rng.integers(2, size=len(normals)) * 1.0, np.ones(len(normals))
    root = rng.normal(size=(3, 3)) * 10.0 ** rng.integers(-2, 1, 3)
    H, g = root @ root.T, rng.integers(-3, 4, 3) * 1.0
    least = np.inf
    for sides in map(np.array, product([-1, 0, 1], repeat=len(normals))):
        N, b = normals[sides != 0], np.where(sides < 0, low, high)[sides != 0]
        system = np.block([[H, N.T], [N, np.zeros((len(N), len(N)))]])
        z = np.linalg.lstsq(system, np.append(-g, b))[0][:3]
        if (low - 1e-9 <= normals @ z).all() and (normals @ z <= high + 1e-9).all():
            least = min(least, z @ H @ z / 2 + g @ z)
    z = solve_qp(H, g, Slabs(normals, low, high))
    assert_allclose(normals @ z, np.clip(normals @ z, low, high), atol=1e-7)
    assert z @ H @ z / 2 + g @ z == pytest.approx(least, abs=1e-6)


@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.default_rng])
def test_a_generator_of_either_kind_is_a_seed(kind):
    assert_array_equal(*(Box(0, 1).sample(3, kind(0)) for _ in range(2)))
    for name, model in ESTIMATORS.items():
        if "random_state" in model.get_params():
            twins = [fresh(name).set_params(random_state=kind(0)) for _ in range(2)]
            assert_array_equal(*(go_on(one.fit(X, Y), X, Y) for one in twins))
