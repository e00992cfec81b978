"""On log-wealth, default rates do not chase noise, and still find a real winner."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skhedge as sk

KINDS = [
    sk.OnlineGradientDescent,
    sk.FollowTheRegularizedLeader,
    sk.OnlineNewtonStep,
    sk.ContinuumHedge,
    sk.DualAveraging,
    sk.CoverHedge,
]


def log_wealth(kind, X, **parameters):
    return (
        -kind(loss="log_wealth", random_state=0, **parameters).fit(X).cumulative_loss_
    )


@pytest.mark.parametrize("kind", KINDS)
def test_on_noise_the_weights_stay_near_equal(kind):
    X = np.random.default_rng(0).lognormal(0, 0.01, (500, 5))
    mean = kind(loss="log_wealth", random_state=0).fit(X).mean_
    assert_allclose(mean, 0.2, atol=0.15 if kind is sk.OnlineNewtonStep else 0.03)


@pytest.mark.parametrize("kind", KINDS)
def test_regret_against_a_real_winner_is_about_logarithmic(kind):
    X = np.random.default_rng(0).lognormal([0.05, 0, 0], 0.05, (8000, 3))
    regret = np.log(X[:, 0]).sum() - log_wealth(kind, X)
    assert 0 < regret < 2 * 2 * np.log(len(X))  # of a log-wealth of 400


@pytest.mark.parametrize(
    ("kind", "share"), [*zip(KINDS[:4], [0.9, 0.9, 1.3, 0.9])], ids=lambda x: x
)
def test_the_nyse_beside_equal_weights(kind, share, nyse):
    assert log_wealth(kind, nyse) > np.log(share * 27.07525)


def test_the_default_newton_step_holds_half_of_each_wealth():
    X = np.random.default_rng(0).lognormal(0, 0.2, (300, 4))
    safe = log_wealth(sk.OnlineNewtonStep, X, delta=1)
    published = log_wealth(sk.OnlineNewtonStep, X, beta=1, epsilon=1, delta=1 / 8)
    mean = np.logaddexp(safe, published) - np.log(2)
    assert log_wealth(sk.OnlineNewtonStep, X) == pytest.approx(mean)
