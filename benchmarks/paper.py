"""The paper's stream: quadratic losses on the letter S."""

from functools import partial

import numpy as np
from timing import timed

from skhedge import ContinuumHedge
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.metrics import regret_curve

SPACE = make_s_shape()
BOXES = [(0, 3, 0, 1), (2, 3, 1, 3), (0, 2, 2, 3), (0, 1, 3, 5), (1, 3, 4, 5)]


def monomials(x, y):
    return np.array([np.ones_like(x), x, y, x * x, x * y, y * y])


def numpy_losses(coefficients, rates, order, rounds=slice(None)):
    """Expected losses on order² Gauss-Legendre nodes a box, 250 rounds a product."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    u, v = np.meshgrid((1 + nodes) / 2, (1 + nodes) / 2)
    terms = np.hstack(
        [
            monomials(a + (b - a) * u.ravel(), c + (d - c) * v.ravel())
            for a, b, c, d in BOXES
        ]
    )
    areas = np.concatenate(
        [(b - a) * (d - c) * np.outer(weights, weights).ravel() for a, b, c, d in BOXES]
    )
    exponents = (-rates[:, None] * (np.cumsum(coefficients, axis=0) - coefficients))[
        rounds
    ]
    weighted, moments = (terms * areas).T.copy(), []
    for start in range(0, len(exponents), 250):
        block = exponents[start : start + 250] @ terms
        block -= block.max(axis=1, keepdims=True)
        moments.append(np.exp(block, out=block) @ weighted)
    moments = np.vstack(moments)
    return np.vecdot(moments, coefficients[rounds]) / moments[:, 0]


def curve():
    """The whole regret curve, beside NumPy's expected losses alone."""
    probes = np.array([[0, 0], [1, 0], [2, 0], [0, 1], [0, 2], [1, 1.0]])
    for seed, n_rounds, alpha in [
        (1, 1000, 0.3),
        (2, 10_000, 0.15),
        (3, 10_000, 0.3),
        (4, 50_000, 0.15),
    ]:
        losses = make_quadratic_losses(SPACE, n_rounds, random_state=seed)
        coefficients = losses(probes) @ np.linalg.inv(monomials(*probes.T))
        rates = 0.25 * np.arange(1, n_rounds + 1) ** -alpha
        ours, found = timed(
            regret_curve, ContinuumHedge(SPACE, theta=0.25, alpha=alpha), losses
        )
        theirs, baseline = timed(numpy_losses, coefficients, rates, 40)
        some = slice(None, None, n_rounds // 100)
        exact = numpy_losses(coefficients, rates, 240, some)
        yield {
            "rounds": n_rounds,
            "alpha": alpha,
            "seconds": ours,
            "times faster": theirs / ours,
            "error": np.abs(found["loss"].to_numpy()[some] / exact - 1).max(),
            "NumPy's error": np.abs(baseline[some] / exact - 1).max(),
        }


def runs():
    """Many sampled runs, beside drawing two normal numbers for each action."""

    def normals(n_rounds, n_runs):
        rng, out = np.random.default_rng(0), np.empty((100, n_runs, 2))
        for _ in range(n_rounds // 100):
            rng.standard_normal(out=out)

    for seed, n_rounds, n_runs in [(1, 2000, 500), (2, 10_000, 2500)]:
        learner = ContinuumHedge(SPACE, theta=0.25, alpha=0.15, random_state=seed)
        losses = make_quadratic_losses(SPACE, n_rounds, random_state=seed)
        ours, found = timed(partial(regret_curve, n_runs=n_runs), learner, losses)
        yield {
            "rounds": n_rounds,
            "runs": n_runs,
            "seconds": ours,
            "times the normals": ours / timed(normals, n_rounds, n_runs)[0],
            "error of the mean": found["runs_mean"].iloc[-1]
            / found["average_regret"].iloc[-1]
            - 1,
        }
