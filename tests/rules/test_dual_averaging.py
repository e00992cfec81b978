"""Dual averaging, against its formula on fine grids and in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.stats import beta, kstest

from skhedge import ContinuumHedge, DualAveraging
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import LinearLoss, QuadraticLoss, TableLoss
from skhedge.metrics import regret_curve
from skhedge.regularizers import Power, Regularizer
from skhedge.spaces import Ball, Box, Simplex


class Cosh(Regularizer):
    def value(self, x):
        return x * np.arcsinh(x) - np.hypot(1, x)

    def derivative(self, x):
        return np.arcsinh(x)

    def inverse(self, u):
        return np.sinh(u)


# A regularizer, its φ, and a bracket for ν where the least L is 0.
FAMILY = {
    "l2": ("l2", lambda u: u, (0, 1e9)),
    "p-norm": (Power(1.5), lambda u: np.maximum(u / 2, 0) ** 2, (0, 1e9)),
    "tsallis": (Power(0.5), lambda u: 4 / u**2, (-3, -1e-9)),
    "own": (Cosh(), lambda u: np.sinh(np.maximum(u, 0)), (0, 50)),
}


def naive_losses(values, rates, phi, bracket, weights=None):
    """The expected losses on a grid."""
    total, expected = np.zeros(values.shape[1]), []
    for row, rate in zip(values, rates):
        drops = rate * (total - total.min())

        def density(nu):
            return np.maximum(phi(nu - drops), 0)

        nu = brentq(lambda nu: np.average(density(nu), weights=weights) - 1, *bracket)
        expected.append(np.average(density(nu) * row, weights=weights))
        total += row
    return np.array(expected)


def wavy(s, X):
    return (
        3 + np.sin(5 * s + X[:, None]).sum(axis=2) + np.abs(s - X[:, None]).sum(axis=2)
    )


@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize(
    ("n_dims", "side", "n_rounds"), [(1, 20_000, 150), (2, 400, 25)]
)
def test_it_follows_its_formula(name, n_dims, side, n_rounds):
    regularizer, phi, bracket = FAMILY[name]
    losses = TableLoss(wavy, np.random.default_rng(0).uniform(0, 2, (n_rounds, n_dims)))
    grid = (np.indices([side] * n_dims).reshape(n_dims, -1).T + 0.5) * 2 / side
    learner = DualAveraging(Box([0] * n_dims, 2), regularizer=regularizer, theta=0.7)
    curve = regret_curve(learner, losses, against=grid[0])
    expected = naive_losses(losses(grid), curve["learning_rate"], phi, bracket)
    assert_allclose(curve["cumulative_loss"], np.cumsum(expected), rtol=1e-4)


def test_the_entropy_is_hedge():
    space = make_s_shape()
    losses = make_quadratic_losses(space, 50, random_state=0)
    dual, hedge = (m(space, random_state=0) for m in (DualAveraging, ContinuumHedge))
    assert_array_equal(dual.play(losses), hedge.play(losses))
    near = DualAveraging(space, regularizer=Power(1 + 1e-6), theta=1).fit(losses)
    exact = ContinuumHedge(space, theta=1).fit(losses)
    assert near.cumulative_loss_ == pytest.approx(exact.cumulative_loss_, rel=1e-4)


@pytest.mark.parametrize("slope", [1.0, 50.0, 1e4, 1e9])
def test_l2_on_an_interval(slope):
    learner = DualAveraging(Box(0, 1), regularizer="l2", rate=1, random_state=0)
    learner.fit([[slope]])
    level = 1 + slope / 2 if slope < 2 else np.sqrt(2 * slope)
    end = min(1, level / slope)
    points = end * np.linspace(0, 0.9, 10)
    density = np.exp(learner.log_density(points[:, None]))
    assert_allclose(density, level - slope * points, rtol=1e-4)
    assert learner.mean_[0] == pytest.approx(
        level * end**2 / 2 - slope * end**3 / 3, rel=1e-4
    )
    draws = learner.sample(20_000)
    assert np.isfinite(learner.log_density(draws)).all()
    assert (
        kstest(level * draws[:, 0] - slope * draws[:, 0] ** 2 / 2, "uniform").pvalue
        > 1e-3
    )


@pytest.mark.parametrize("n", [3, 6, 12])
def test_l2_in_more_dimensions(n):
    """On a bowl, the density is a cap whose squared radius has a Beta law."""
    learner = DualAveraging(Ball([0] * n, 1), regularizer="l2", rate=1, random_state=0)
    radius, centre = 0.4, np.full(n, 0.1)
    curvature = (n + 2) / radius ** (n + 2)
    learner.fit(QuadraticLoss(curvature / 20 * np.eye(n), [centre] * 20))
    assert_allclose(learner.mean_, centre, atol=0.02)
    draws = learner.sample(2000)
    assert np.isfinite(learner.log_density(draws)).all()
    squares = ((draws - centre) ** 2).sum(axis=1) / radius**2
    assert kstest(squares, beta(n / 2, 2).cdf).statistic < 0.05


@pytest.mark.parametrize("name", ["l2", "tsallis"])
def test_a_late_winner_is_taken_up(name):
    regularizer, phi, bracket = FAMILY[name]
    centres = np.where(np.arange(900) < 300, 0.2, 0.8)[:, None]
    losses = TableLoss(lambda s, X: 1 - np.exp(-(((s.T - X) / 0.01) ** 2)), centres)
    grid = (np.arange(20_000)[:, None] + 0.5) / 20_000
    curve = regret_curve(
        DualAveraging(Box(0, 1), regularizer=regularizer), losses, against=[0.8]
    )
    rates = np.nan_to_num(curve["learning_rate"], posinf=0)
    expected = naive_losses(losses(grid), rates, phi, bracket)
    assert curve["loss"].sum() == pytest.approx(expected.sum(), rel=1e-3)
    assert curve["loss"].iloc[-1] < 0.2


def test_what_is_ruled_out_is_never_drawn():
    learner = DualAveraging(Box(0, 1), regularizer=Power(0.5), random_state=0)
    learner.partial_fit(lambda s: np.where(s[:, 0] < 0.3, np.inf, s[:, 0]))
    assert learner.sample(2000).min() >= 0.3


def test_tails_too_heavy_for_the_dimension_are_refused():
    with pytest.raises(ValueError, match=r"Power\(0.75\)"):
        DualAveraging(Simplex(5), regularizer=Power(0.5)).sample()
    learner = DualAveraging(Simplex(5), regularizer=Power(0.75), random_state=0)
    assert learner.fit(LinearLoss([[0, 1, 1, 1, 1]] * 300)).mean_[0] > 0.8
