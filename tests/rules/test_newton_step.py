"""The online Newton step, against its formula with a brute-force projection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from test_point_learners import CUT, EYE, LOSSES, SPACES, T, nearest_by_faces

from skhedge import (
    OnlineNewtonStep,
)
from skhedge.losses import (
    QuadraticLoss,
)
from skhedge.spaces import (
    Box,
    Simplex,
)

FACES = {
    "box": (np.vstack([-EYE, EYE]), np.array([-0.1, -0.1, -0.1, 1, 2, 0.5])),
    "simplex": (-EYE, np.zeros(3), np.ones((1, 3))),
    "capped": (EYE, np.full(3, 0.4), np.ones((1, 3))),
    "polytope": CUT,
}


def nearest_in_ball(A, target):
    def at(extra):
        return np.linalg.solve(A + extra * EYE, A @ (target - 1))

    if np.linalg.norm(target - 1) <= 0.8:
        return target
    return 1 + at(brentq(lambda x: np.linalg.norm(at(x)) - 0.8, 0, 1e9, xtol=1e-14))


@pytest.mark.parametrize("name", [*FACES, "ball"])
@pytest.mark.parametrize(
    ("kind", "beta", "delta", "discount"),
    [
        ("squared", 0.5, 1, 1),
        ("linear", 0.1, 1, 0.9),
        ("wealth", 1, 1 / 8, 1),
        ("quadratic", 0.2, 2, 1),
    ],
)
def test_the_newton_step_is_its_formula(name, kind, beta, delta, discount):
    (losses, gradient), (space, project) = LOSSES[kind], SPACES[name]
    S, b, path = 0, 0, [project(np.zeros(3))]
    for t in range(T - 1):
        g = gradient(t, path[-1])
        S, b = (
            discount * S + np.outer(g, g),
            discount * b + g * (g @ path[-1] - 1 / beta),
        )
        A = S + 0.3 * EYE
        target = delta * np.linalg.solve(A, b)
        path.append(
            nearest_in_ball(A, target)
            if name == "ball"
            else nearest_by_faces(A, target, *FACES[name])
        )
    learner = OnlineNewtonStep(
        space, beta=beta, epsilon=0.3, delta=delta, discount=discount
    )
    assert_allclose(learner.play(losses), path, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_the_warm_projection_stays_optimal_for_long(seed):
    """No point of the set lies downhill from the last action."""
    rng = np.random.default_rng(seed)
    n = rng.integers(5, 40)
    space = [Simplex(n), Simplex(n, upper=2 / n), Box([-1] * n, [1] * n)][seed % 3]
    G = rng.normal(size=(1000, n)) + rng.normal(0, 0.1, n)
    learner = OnlineNewtonStep(space, beta=0.3, epsilon=0.1)
    S, s = learner.play(G), learner.mean_
    slope = 0.1 * s + G.T @ (G @ s - np.vecdot(G, S) + 1 / 0.3)
    assert space.contains(S).all()
    assert_allclose(space.project(s - slope / 1000)[0], s, atol=1e-10)


@pytest.mark.parametrize("shift", [0, 1e6])
def test_the_default_newton_step_has_logarithmic_regret(shift):
    centres = shift + np.random.default_rng(0).uniform(0, 0.6, (20_000, 1))
    losses, learner = (
        QuadraticLoss([[2]], centres),
        OnlineNewtonStep(Box(shift, shift + 1)),
    )
    early = learner.fit(losses[:200]).regret_
    assert 0 < early < learner.fit(losses).regret_ < 3 * early
