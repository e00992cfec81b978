"""The experiment of section 6, the bounds, and the default rate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skhedge import ContinuumHedge
from skhedge.bounds import hedge_bound
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import LinearLoss
from skhedge.metrics import regret_curve
from skhedge.rates import best_constant_rate
from skhedge.spaces import Ball, Box

S = make_s_shape()


def slope(series):
    return np.polyfit(np.log(np.arange(9001, 10_001)), np.log(series[-1000:]), 1)[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("alpha", "simulated", "bounded"), [(0.15, -0.778, -0.173), (0.3, -0.644, -0.397)]
)
def test_table_2(seed, alpha, simulated, bounded):
    losses = make_quadratic_losses(S, random_state=seed)
    curve = regret_curve(ContinuumHedge(S, theta=0.25, alpha=alpha), losses)
    bound = hedge_bound(S, curve["learning_rate"], loss_range=10, lipschitz=5)
    assert slope(curve["average_regret"]) == pytest.approx(simulated, abs=0.015)
    assert slope(bound / curve.index.to_numpy()) == pytest.approx(bounded, abs=0.002)
    assert (curve["regret"] < bound).all()


def test_random_losses_keep_their_limits():
    losses, points = make_quadratic_losses(S, 500, random_state=0), S.sample(400, 0)
    values = losses(points)
    slopes = np.abs(np.diff(values)) / np.linalg.norm(np.diff(points, axis=0), axis=1)
    assert values.min() >= 0
    assert 7 < values.max() <= 10
    assert 3 < slopes.max() <= 5


@pytest.mark.parametrize("seed", range(3))
def test_default_rate_on_the_papers_stream(seed):
    losses = make_quadratic_losses(S, random_state=seed)
    tuned = ContinuumHedge(S, theta=0.25, alpha=0.15).fit(losses)
    assert ContinuumHedge(S).fit(losses).regret_ <= tuned.regret_ / 2


@pytest.mark.parametrize("horizon", [1000, 10_000, 100_000])
@pytest.mark.parametrize("space", [S, Box(0, 1)], ids=["S", "interval"])
def test_default_rate_on_alternating_losses(space, horizon):
    direction = np.ones(space.n_dims)
    losses = LinearLoss((-1.0) ** np.arange(horizon)[:, None] * direction)
    rate = best_constant_rate(
        space, horizon, loss_range=np.ptp(space.bounds @ direction)
    )
    tuned = ContinuumHedge(space, theta=rate, alpha=0).fit(losses)
    assert ContinuumHedge(space).fit(losses).regret_ <= 1.5 * tuned.regret_


def test_the_best_constant_rate_gives_corollary_3():
    rate = best_constant_rate(S, 1500, loss_range=10)
    bound = hedge_bound(S, np.full(1500, rate), loss_range=10, lipschitz=5)[-1]
    assert_allclose(
        bound / 1500,
        5 * 34**0.5 / 1500 + 10 * np.sqrt((2 * np.log(1500) + np.log(11 / 3)) / 3000),
    )


def test_no_bound_without_its_hypotheses():
    with pytest.raises(ValueError, match="never rise"):
        hedge_bound(S, [1, 2], loss_range=1, lipschitz=1)
    with pytest.raises(ValueError, match="fatness is unknown"):
        hedge_bound(Ball([0, 0], 2) - Ball([0, 0], 1), [1], loss_range=1, lipschitz=1)
