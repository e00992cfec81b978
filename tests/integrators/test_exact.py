"""Quadratic and affine losses on boxes, against independent quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from skhedge import ContinuumHedge
from skhedge.datasets import make_s_shape
from skhedge.losses import LinearLoss, QuadraticLoss
from skhedge.spaces import Box

S = make_s_shape()
S_BOXES = [(0, 3, 0, 1), (2, 3, 1, 3), (0, 2, 2, 3), (0, 1, 3, 5), (1, 3, 4, 5)]


def turned(angle, *eigenvalues):
    c, s = np.cos(angle), np.sin(angle)
    return (
        np.array([[c, -s], [s, c]]) @ np.diag(eigenvalues) @ np.array([[c, s], [-s, c]])
    )


def rule(low, high, n_panels=50):
    """Gauss-Legendre panels, halved again and again towards both ends."""
    graded = (high - low) / n_panels * 0.5 ** np.arange(1, 11)
    edges = np.sort(
        [*np.linspace(low, high, n_panels + 1), *(low + graded), *(high - graded)]
    )
    nodes, weights = np.polynomial.legendre.leggauss(12)
    halves = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


@pytest.fixture(scope="module")
def grid():
    points, weights = [], []
    for x0, x1, y0, y1 in S_BOXES:
        (x, wx), (y, wy) = rule(x0, x1), rule(y0, y1)
        points.append(np.stack(np.meshgrid(x, y, indexing="ij")).reshape(2, -1))
        weights.append(np.outer(wx, wy).ravel())
    return np.hstack(points), np.concatenate(weights)


def bowl(Q, center, points):
    x, y = points[0] - center[0], points[1] - center[1]
    return Q[0, 0] * x * x / 2 + Q[0, 1] * x * y + Q[1, 1] * y * y / 2


SHAPES = {
    "wide": (turned(0.3, 0.2, 0.05), [1.5, 2.5]),
    "narrow": (turned(0.7, 900, 200), [1.5, 2.5]),
    "50 deviations inside a gap": (1e4 * np.eye(2), [1.0, 1.5]),
    "far outside": (turned(1.0, 3, 1), [-150.0, 40.0]),
    "singular": (turned(0.5, 2000, 0), [1.0, 2.0]),
    "singular, upright": (np.diag([3000.0, 0.0]), [0.5, 0.0]),
    "nearly singular": (turned(-0.8, 3000, 1e-3), [2.0, 1.0]),
    "saddle": (turned(0.2, 300, -40), [1.4, 2.5]),
    "saddle in a corner": (np.array([[0.0, 300], [300, 0]]), [0.0, 0.0]),
    "concave": (turned(0.1, -60, -20), [1.5, 2.5]),
}


@pytest.mark.parametrize("name", SHAPES)
def test_against_quadrature(name, grid):
    (Q, center), (points, weights) = SHAPES[name], grid
    energy = bowl(Q, center, points)
    masses = weights * np.exp(energy.min() - energy)
    log_mass, masses = np.log(masses.sum()) - energy.min(), masses / masses.sum()
    learner = ContinuumHedge(S, theta=1, alpha=0, random_state=0).fit(
        QuadraticLoss(Q, center)
    )

    assert_allclose(learner.mean_, points @ masses, rtol=1e-9, atol=1e-11)
    likely = points[:, [masses.argmax()]]
    assert learner.log_density(likely.T)[0] == pytest.approx(
        -bowl(Q, center, likely)[0] - log_mass, abs=1e-8
    )
    assert bowl(Q, center, learner.best_action_) <= energy.min() + 1e-9
    assert S.contains(learner.best_action_)

    draws = learner.sample(20_000)
    assert S.contains(draws).all()
    for axis in range(2):  # the distribution function is exact at the edges of panels
        cuts = np.arange(0, 5.01, 0.02 * (6 if axis == 0 else 2))
        cuts = np.concatenate([cuts, [0.02 / 2**k for k in range(8)]]) if axis else cuts
        order = np.argsort(points[axis])
        below = np.interp(cuts, points[axis, order], np.cumsum(masses[order]))
        assert (
            np.abs((draws[:, axis, None] <= cuts).mean(axis=0) - below).max()
            < 2 / 20_000**0.5
        )

    following = turned(0.4, 2, 0.5), np.round(points @ masses, 1)
    before = learner.cumulative_loss_
    learner.partial_fit(QuadraticLoss(*following))
    assert learner.cumulative_loss_ - before == pytest.approx(
        bowl(*following, points) @ masses, rel=1e-8
    )


@pytest.mark.parametrize("n_draws", [1, 5000])
def test_draws_follow_the_exact_marginals(n_draws):
    learner = ContinuumHedge(Box([0, 0], [1, 2]), theta=1, alpha=0, random_state=1)
    learner.fit(QuadraticLoss(np.diag([100.0, 4.0]), [-5.0, 1.5]))
    draws = np.vstack([learner.sample(n_draws) for _ in range(5000 // n_draws)])
    assert stats.kstest(draws[:, 0], stats.truncnorm(50, 60, -5, 0.1).cdf).pvalue > 1e-3
    assert stats.kstest(draws[:, 1], stats.truncnorm(-3, 1, 1.5, 0.5).cdf).pvalue > 1e-3
    assert len(np.unique(draws[:, 0])) == 5000


@pytest.mark.parametrize("slope", [1e-6, 1.0, -40.0, 1e9])
def test_affine_in_closed_form(slope):
    learner = ContinuumHedge(Box([0, 3], [1, 3]), theta=1, alpha=0).fit(
        LinearLoss([slope, 5], 2)
    )
    mean = (
        0.5 - slope / 12
        if abs(slope) < 1e-3
        else 1 / slope - np.exp(-slope) / -np.expm1(-slope)
    )
    assert_allclose(learner.mean_, [mean, 3], rtol=1e-9, atol=1e-15)
    assert learner.cumulative_loss_ == pytest.approx(slope / 2 + 17)
    assert learner.regret_ == pytest.approx(abs(slope) / 2)


@pytest.mark.parametrize("discount", [1.0, 0.8])
@pytest.mark.parametrize(
    "rate", [{}, {"alpha": 0.3}, {"theta": 2.0}, {"theta": 2.0, "alpha": 0}]
)
@pytest.mark.parametrize("as_functions", [False, True])
def test_against_the_formulas(rate, discount, as_functions):
    """Hedge and its rates, written out on two intervals with adaptive quadrature."""
    rng = np.random.default_rng(0)
    curvatures, centers = rng.uniform(-1, 3, 12), rng.uniform(-1, 4, 12)
    intervals, c = [(0, 1), (2, 4)], 1 + np.log(3) / 2

    def mass(f):
        return sum(
            integrate.quad(f, *ends, epsabs=0, epsrel=1e-12)[0] for ends in intervals
        )

    def least(f):
        inner = [
            optimize.minimize_scalar(f, bounds=ends, options={"xatol": 1e-10}).fun
            for ends in intervals
        ]
        return min(*inner, *map(f, [0, 1, 2, 4]))

    losses = [
        np.poly1d([q / 2, -q * m, q * m * m / 2]) for q, m in zip(curvatures, centers)
    ]
    total, gaps, largest, expected, age = np.poly1d([0.0]), 0.0, 0.0, 0.0, 1.0
    for loss in losses:
        if "theta" in rate:
            eta = rate["theta"] * age ** -rate.get("alpha", 0.5)
        elif "alpha" in rate:
            eta = np.sqrt(8 * c) * age**-0.3 / largest if largest else 0.0
        else:
            eta = c / gaps if gaps else 0.0
        z = mass(lambda s: np.exp(-eta * total(s)))
        mean = mass(lambda s: loss(s) * np.exp(-eta * total(s))) / z
        mix = (
            -np.log(mass(lambda s: np.exp(-eta * (total + loss)(s))) / z) / eta
            if eta
            else least(loss)
        )
        gaps = discount * gaps + mean - mix
        largest = max(discount * largest, -least(-loss) - least(loss))
        total = discount * total + loss
        expected = expected + mean
        age = discount * age + 1

    learner = ContinuumHedge(Box(0, 1) | Box(2, 4), discount=discount, **rate)
    learner.fit(
        [lambda s, f=f: f(s) for f in losses]
        if as_functions
        else QuadraticLoss(curvatures[:, None, None], centers[:, None])
    )
    tolerance = 1e-5 if as_functions else 1e-9
    assert learner.cumulative_loss_ == pytest.approx(expected, rel=tolerance)
    assert learner.regret_ == pytest.approx(
        expected - least(sum(losses, np.poly1d([0.0]))), rel=10 * tolerance
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_quadratic_at_any_scale_stays_finite_and_inside(seed):
    rng = np.random.default_rng(seed)
    unit, origin = 10.0 ** rng.integers(-6, 7), rng.choice([0, 1e3])
    corners = unit * (origin + np.sort(rng.random((3, 2, 2)), axis=1))
    space = Box(*corners[0]) | Box(*corners[1]) | Box(*corners[2])
    Q = (
        turned(rng.choice([0, rng.random()]), *rng.choice([-1, 0, 1, 1e-9], 2))
        / unit**2
    )
    losses = QuadraticLoss(Q, unit * (origin + rng.normal(0.5, 1, (3, 2))))
    learner = ContinuumHedge(space, theta=10.0 ** rng.integers(-30, 60), random_state=0)
    assert space.contains(learner.play(losses)).all()
    assert space.contains(learner.sample(300)).all()
    assert np.isfinite([learner.regret_, *learner.mean_]).all()


def test_a_huge_offset_costs_no_precision():
    centers = np.random.default_rng(0).random((1000, 2))
    plain, lifted = (
        ContinuumHedge(S).fit(QuadraticLoss(np.eye(2), centers, c)) for c in (0, 1e12)
    )
    assert lifted.regret_ == plain.regret_
