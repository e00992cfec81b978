"""The cells of a bandit on sets that fill little of their boxes."""

import numpy as np
import pytest
from scipy.optimize import linprog

from skhedge import BanditHedge
from skhedge._numerics.enclosing import shrink
from skhedge.spaces import Box, Polytope, Simplex


def test_a_box_shrinks_to_the_ends_that_linear_programs_find():
    rng, n_empty = np.random.default_rng(0), 0
    for _ in range(30):
        faces, box = rng.normal(size=(5, 4)), np.sort(rng.normal(0, 2, (2, 3)), axis=0)
        faces[:, 3] += 1.5
        ways, shrunk = np.vstack([np.eye(3), -np.eye(3)]), box.copy()
        ends = [linprog(c, faces[:, :3], faces[:, 3], bounds=box.T).fun for c in ways]
        share = shrink(faces, shrunk)
        if ends[0] is None:
            n_empty += 1
            assert share == 0
            continue
        np.testing.assert_allclose(shrunk.ravel() * ways.sum(axis=1), ends, atol=1e-7)
        assert share == pytest.approx(np.prod(np.ptp(shrunk, 0) / np.ptp(box, 0)))
    assert 0 < n_empty < 25


TRIANGLE = Polytope([[-1, 0], [0, -1], [1, 1]], [-2, 0, 3])


@pytest.mark.parametrize("space", [Simplex(6), Box([0, 0], [1, 1]) | TRIANGLE])
def test_draws_follow_the_density_once_play_is_at_a_vertex(space):
    X = np.random.default_rng(0).normal(
        -np.arange(space.n_dims), 1, (400, space.n_dims)
    )
    bandit = BanditHedge(space, loss="linear", random_state=0).fit(X)
    draws, densities = bandit.sample(100_000, return_density=True)
    assert space.contains(draws).all()
    # Weighted by one over their density, they are uniform.
    weights = 1 / (densities * space.volume)
    assert weights.mean() == pytest.approx(1, abs=0.1)
    mean = space.sample(100_000, 0).mean(axis=0)
    np.testing.assert_allclose(weights @ draws / weights.sum(), mean, rtol=0.1)
    assert bandit._state.strategy.policy.cumulative_hulls[-1] < 200  # tries a draw
