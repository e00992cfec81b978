"""One bad value does no lasting harm, and extremes that recur count in full."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone

import skhedge as sk
from skhedge.forecasting import ExpertAggregator
from skhedge.linear_model import OnlineClassifier
from skhedge.losses import LinearLoss, QuadraticLoss
from skhedge.metrics import regret_curve
from skhedge.spaces import Ball, Box, Simplex

GRADIENT = {
    "descent": sk.OnlineGradientDescent(),
    "descent-alpha": sk.OnlineGradientDescent(alpha=0.5),
    "descent-discount": sk.OnlineGradientDescent(discount=0.999),
    "lazy": sk.FollowTheRegularizedLeader(),
    "lazy-alpha": sk.FollowTheRegularizedLeader(alpha=0.5),
    "newton": sk.OnlineNewtonStep(),
}


@pytest.mark.parametrize("space", [Box([0] * 3, [1] * 3), Simplex(3)], ids=repr)
@pytest.mark.parametrize("name", GRADIENT)
def test_a_gradient_learner_recovers_from_one_huge_round(name, space):
    learner = clone(GRADIENT[name]).set_params(space=space)
    centres = np.random.default_rng(0).normal([0.2, 0.3, 0.5], 0.1, (2300, 3))

    def loss_after(t, size):
        sizes = np.where(np.arange(len(centres)) == t, size, 1)[:, None, None]
        actions = clone(learner).play(QuadraticLoss(sizes * np.eye(3), centres))
        return np.mean((actions - centres)[t + 1000 : t + 1300] ** 2)

    for t in (0, 1, 2, 30, 1000):
        for size in (3, 10, 30, 1e3, 1e12):
            assert loss_after(t, size) < 1.1 * loss_after(t, 1), (t, size)


@pytest.mark.parametrize("name", ["descent", "lazy", "newton"])
def test_huge_rounds_that_recur_count_in_full(name):
    is_rare = np.arange(20_000) % 100 == 99
    losses = QuadraticLoss(np.where(is_rare, 297, 1)[:, None, None], is_rare[:, None])
    actions = clone(GRADIENT[name]).set_params(space=Box(-1, 2)).play(losses)
    assert actions[10_000:].mean() == pytest.approx(0.75, abs=0.08)


@pytest.mark.parametrize(
    "space", [Box([0, 0], [1, 5]), Simplex(2), Ball([0, 0], 1)], ids=repr
)
@pytest.mark.parametrize("name", ["descent", "descent-alpha", "lazy", "lazy-alpha"])
def test_the_bound_holds_on_losses_of_any_sizes(name, space):
    learner, rng = (
        clone(GRADIENT[name]).set_params(space=space),
        np.random.default_rng(0),
    )
    for _ in range(40):
        n = rng.integers(2, 40)
        sizes = 10.0 ** rng.integers(-3, 4, (n, 1)) * (rng.random((n, 1)) < 0.8)
        curve = regret_curve(learner, LinearLoss(sizes * rng.normal(0.3, 1, (n, 2))))
        assert (curve["regret"] <= curve["bound"] + 1e-9).all()


def forecasts(n=2500):
    rng = np.random.default_rng(1)
    y = 50 + rng.normal(size=n).cumsum()
    return y[:, None] + rng.normal([0.3, 0, -1, 2], [1, 2, 2, 8], (n, 4)), y


@pytest.mark.parametrize(
    "model",
    [
        ExpertAggregator(),
        ExpertAggregator(offset=True),
        ExpertAggregator("absolute", offset=True, delay=2),
        ExpertAggregator("pinball", quantile=0.8, offset=True),
    ],
    ids=repr,
)
@pytest.mark.parametrize("column", [0, 3, "target"])
def test_the_aggregator_recovers_from_one_bad_value(model, column):
    X, y = forecasts()
    clean = (clone(model).play(X, y) - y) ** 2
    for t in (0, 1, 2, 50, 1000):
        for error in (10, -30, 100, -1e4, 1e12):
            bad_X, bad_y, later = X.copy(), y.copy(), slice(t + 1000, t + 1500)
            (bad_y if column == "target" else bad_X[:, column])[t] += error
            squares = (clone(model).play(bad_X, bad_y) - y) ** 2
            assert squares[later].mean() < 1.1 * clean[later].mean(), (t, error)


def test_an_expert_whose_blunders_recur_is_dropped():
    X, y = forecasts()
    X[100::100, 0] += 1000
    assert ExpertAggregator().fit(X, y).weights_history_[0][1500:].mean() < 0.02


def test_the_classifier_recovers_from_one_bad_feature():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 2))
    y, bad = rng.random(1200) < expit(X @ [3, 1]), X.copy()
    bad[30, 0] = 9999 * (-1) ** y[30]
    clean = OnlineClassifier().fit(X, y).coef_
    assert OnlineClassifier().fit(bad, y).coef_ == pytest.approx(clean, rel=0.15)
