"""Forecast aggregation, against its formula and on real series."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from river.datasets import TrumpApproval

from skhedge.forecasting import ExpertAggregator
from skhedge.losses import Pinball

RNG = np.random.default_rng(0)
Y = 20 + RNG.normal(size=150).cumsum()
X = Y[:, None] + RNG.normal([0.5, -1, 2], [1, 0.5, 2], (150, 3))
HOLES = np.where(RNG.random(X.shape) < [0, 0.3, 0.3], np.nan, X)
SLOPES = {
    "squared": lambda p, y: 2 * (p - y),
    "absolute": lambda p, y: np.sign(p - y),
    "percentage": lambda p, y: np.sign(p - y) / abs(y),
    Pinball(0.8): lambda p, y: (p > y) - 0.8,
}


class Naive:
    def __init__(self, n, discount, theta):
        self.R, self.Q, self.B = np.zeros(n), np.zeros(n), 0.0
        self.discount, self.theta = discount, theta

    def forecast(self, x):
        u = 1 / np.sqrt(self.Q + self.B + 1e-300)
        w = u * np.maximum(1 + self.theta * u * self.R, 1e-12) * ~np.isnan(x)
        return np.nanmin(x) + np.nansum(w * (x - np.nanmin(x))) / w.sum()

    def learn(self, x, forecast, slope):
        r = slope * (forecast - x)
        self.R = self.discount * self.R + np.nan_to_num(r)
        self.Q = self.discount * self.Q + np.nan_to_num(r**2, nan=np.nanmean(r**2))
        self.B = max(self.discount * self.B, np.nanmax(r**2))


@pytest.mark.parametrize("loss", SLOPES)
@pytest.mark.parametrize(("delay", "block"), [(0, 1), (3, 1), (0, 7), (2, 5)])
def test_it_follows_its_formula_in_any_chunks(loss, delay, block):
    learners = [Naive(3, *pace) for pace in [(1, 1), (1, 4), (0.98, 2), (0.9, 2)]]
    top, said, forecasts, learnt = Naive(4, 1, 2), [], [], 0
    for t, x in enumerate(HOLES):
        while learnt < (t - delay) // block * block:
            for learner, p in zip(learners, said[learnt]):
                learner.learn(HOLES[learnt], p, SLOPES[loss](p, Y[learnt]))
            p = forecasts[learnt]
            top.learn(said[learnt], p, SLOPES[loss](p, Y[learnt]))
            learnt += 1
        said.append(np.array([learner.forecast(x) for learner in learners]))
        forecasts.append(top.forecast(said[-1]))
    model = ExpertAggregator(loss, delay=delay, block=block)
    parts = [model.play(HOLES[0], Y[0])]
    for a, b in [(1, 2), (2, 40), (40, 41), (41, 150)]:
        assert model.predict(HOLES[a : a + 1])[0] == pytest.approx(forecasts[a])
        parts.append(model.play(HOLES[a:b], Y[a:b]))
    assert_allclose(np.concatenate(parts), forecasts, rtol=1e-9)
    weights = model.weights_history_.to_numpy()
    assert_allclose(np.nansum(weights * HOLES, axis=1), forecasts, rtol=1e-9)
    assert_array_equal(weights == 0, np.isnan(HOLES))


@pytest.mark.parametrize("loss", SLOPES)
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_do_not_matter(loss, scale):
    shift = 0 if loss == "percentage" else 1e3 * scale
    plain = ExpertAggregator(loss, offset=True).play(HOLES, Y)
    moved = ExpertAggregator(loss, offset=True).play(
        scale * HOLES + shift, scale * Y + shift
    )
    assert_allclose((moved - shift) / scale, plain, rtol=1e-6)


def test_rounds_without_a_target_or_an_expert_teach_nothing():
    model, twin = ExpertAggregator().fit(X, Y), ExpertAggregator().fit(X, Y)
    forecasts = model.play([X[0], [np.nan] * 3], [np.nan, 5])
    assert_allclose(forecasts, [twin.predict(X[:1])[0], np.nan])
    assert_array_equal(model.weights_, twin.weights_)
    assert model.average_loss_ == twin.average_loss_


@pytest.mark.parametrize("loss", ["squared", "absolute", "percentage"])
def test_hindsight_matches_brute_force(loss):
    frame = pd.DataFrame(X, pd.date_range("2020", periods=150), list("abc"))
    model = ExpertAggregator(loss)
    forecasts = model.play(frame, pd.Series(Y, frame.index))

    def mean_loss(forecasts):
        errors = np.abs(forecasts - Y) / (Y if loss == "percentage" else 1)
        return np.mean(errors ** (1 + (loss == "squared")), axis=-1)

    mixes = (
        np.array([(a, b, 200 - a - b) for a in range(201) for b in range(201 - a)])
        / 200
    )
    assert model.best_loss_ == pytest.approx(mean_loss(mixes @ X.T).min(), rel=1e-3)
    assert model.best_loss_ == pytest.approx(mean_loss(X @ model.best_weights_))
    assert_allclose(model.expert_losses_, mean_loss(X.T))
    assert model.best_expert_ == "abc"[mean_loss(X.T).argmin()]
    assert model.average_loss_ == pytest.approx(mean_loss(forecasts.to_numpy()))
    assert forecasts.index.equals(model.weights_history_.index)


def test_the_weekly_load(weekly_load):
    X, y = weekly_load.drop(columns="load"), weekly_load["load"]
    model = ExpertAggregator().fit(X, y)
    assert model.average_loss_**0.5 <= 1445
    assert model.best_loss_**0.5 == pytest.approx(1442, abs=0.5)


def test_the_polls():
    rows, y = zip(*TrumpApproval())
    X = pd.DataFrame(rows).drop(columns="ordinal_date")
    model = ExpertAggregator().fit(X, y)
    assert model.average_loss_**0.5 <= 0.52
    assert model.best_loss_**0.5 == pytest.approx(0.715, abs=5e-4)
    upper = ExpertAggregator("pinball", quantile=0.9, offset=True).play(X, y)
    assert 0.85 <= (upper >= np.array(y))[len(y) // 2 :].mean() <= 0.95


def test_an_offset_reaches_a_quantile_beyond_the_experts():
    y = np.random.default_rng(1).normal(size=5000)
    model = ExpertAggregator("pinball", quantile=0.9, offset=True)
    forecasts = model.play(np.zeros((5000, 2)), y)
    assert forecasts[2500:].mean() == pytest.approx(1.2816, abs=0.1)
    assert model.predict([[1, 1]])[0] == pytest.approx(1 + model.offset_)


def test_bad_input_loses_nothing():
    model = ExpertAggregator("percentage").fit(X, Y)
    weights = model.weights_
    for rows, y, message in [
        (X[:2], [1, 0], r"y\[1\] = 0"),
        (X[:2] * [1, np.inf, 1], [1, 1], "infinity at row 0, column 1"),
        (X[:2] * 1e200, [1, 1], "overflow"),
        (X[:2, :2], [1, 1], "expecting 3 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, y)
    with pytest.raises(ValueError, match="changed after"):
        model.set_params(delay=1).partial_fit(X, Y)
    assert_array_equal(model.weights_, weights)
    with pytest.raises(ValueError, match="quantile needs"):
        ExpertAggregator(quantile=0.9).fit(X, Y)


def test_a_forecast_can_be_asked_for_one_row_and_before_any_target():
    model, twin = ExpertAggregator(), ExpertAggregator()
    assert model.predict([1, 2, 6]) == pytest.approx([3])
    for x, y in zip(HOLES[:20], Y):
        assert model.predict(x) == twin.play(x, y)
        model.partial_fit(x, y)


def test_experts_are_compared_where_they_forecast():
    rng, t = np.random.default_rng(0), np.arange(900)
    errors = (
        rng.normal(size=(900, 5))
        * [2, 1, 1.5, 3, 1]
        * np.where(t < 300, 0.1, 1)[:, None]
    )
    frame = pd.DataFrame(errors, columns=["steady", "late", "easy", "rare", "silent"])
    frame[np.c_[t < 0, t < 200, t >= 300, t % 30 > 0, t >= 0]] = np.nan
    model = ExpertAggregator().fit(frame, np.zeros(900))
    assert model.best_expert_ == "late"
    assert np.isnan(model.expert_losses_["silent"])
    assert model.best_weights_[-1] == 0
    assert (
        model.fit(frame[["silent", "rare", "steady"]], np.zeros(900)).best_expert_
        == "steady"
    )
