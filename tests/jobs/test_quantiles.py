"""Many quantiles, intervals and sample weights of `ExpertAggregator`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

from skhedge.compose import ByGroup
from skhedge.forecasting import ExpertAggregator
from skhedge.metrics import crps
from skhedge.pipeline import make_online_pipeline
from skhedge.plotting import FanDisplay

LEVELS = np.arange(1, 20) / 20
FAN = ExpertAggregator("pinball", quantile=LEVELS)


def stream(n, seed=0):
    """Experts that lie close together around a level, and standard normal noise."""
    rng = np.random.default_rng(seed)
    level = rng.normal(size=n).cumsum()
    return level[:, None] + rng.normal(0, 0.05, (n, 3)), level, rng.normal(size=n)


def test_the_crps_of_a_normal_law_has_its_closed_form():
    levels, z = (np.arange(4000) + 0.5) / 4000, 0.7
    exact = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    quantiles = np.tile(stats.norm.ppf(levels), (3, 1))
    assert crps(
        [z, np.nan, 9], quantiles, levels, sample_weight=[2, 1, 0]
    ) == pytest.approx(exact, rel=1e-4)
    with pytest.raises(ValueError, match="must have shape"):
        crps([z], quantiles, levels)


def test_quantiles_are_nearly_the_true_ones_and_never_cross():
    X, level, noise = stream(5000)
    y = level + noise
    fan, exact = clone(FAN).play(X, y), level[:, None] + stats.norm.ppf(LEVELS)
    assert (np.diff(fan) >= 0).all()
    assert 1 < crps(y, fan, LEVELS) / crps(y, exact, LEVELS) < 1.04
    assert_allclose(np.mean(y[:, None] <= fan, axis=0), LEVELS, atol=0.015)
    assert np.mean(fan[:, -1] > X.max(axis=1)) > 0.99


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.97])
@pytest.mark.parametrize("kind", ["wider", "biased", "skewed", "narrower"])
def test_an_interval_holds_its_coverage_after_a_shift(kind, coverage):
    X, level, noise = stream(2400)
    after = {
        "wider": 30 * noise,
        "biased": noise + 10,
        "skewed": np.exp(noise),
        "narrower": noise / 10,
    }
    y = level + np.where(np.arange(2400) < 800, noise, after[kind])
    aggregator, hits = ExpertAggregator().fit(X[:800], y[:800]), []
    for rows in np.arange(800, 2400).reshape(-1, 4):
        low, high = aggregator.predict_interval(X[rows], coverage).T
        hits.append((low <= y[rows]) & (y[rows] <= high))
        aggregator.partial_fit(X[rows], y[rows])
    assert np.mean(hits) == pytest.approx(coverage, abs=0.03)


@pytest.mark.parametrize("options", [{}, {"delay": 3, "block": 4}])
def test_batches_streams_saved_copies_and_new_experts_agree(options):
    X, level, noise = stream(120)
    table, y = pd.DataFrame(X, columns=["a", "b", "c"]), pd.Series(level + noise)
    table.loc[:59, "b"], table.loc[70], y[30] = np.nan, np.nan, np.nan
    aggregator = ExpertAggregator("pinball", quantile=[0.9, 0.1, 0.5], **options)
    batch = clone(aggregator).play(table, y)
    assert list(batch.columns) == [0.9, 0.1, 0.5]
    assert (batch.dropna()[0.9] > batch.dropna()[0.1]).all()
    for t in range(120):
        row = table[t : t + 1].dropna(axis=1) if t < 60 else table[t : t + 1]
        assert_allclose(aggregator.predict(row), batch[t : t + 1], rtol=1e-9)
        aggregator.partial_fit(row, y[t : t + 1])
        if t % 25 == 0:
            aggregator = pickle.loads(pickle.dumps(aggregator))
    assert aggregator.average_loss_ == pytest.approx(crps(y, batch, batch.columns) / 2)
    assert aggregator.score(table, y) == -crps(
        y, aggregator.predict(table), batch.columns
    )


def test_units_do_not_matter_and_no_quantile_sees_its_target():
    X, level, noise = stream(200)
    y = level + noise
    fan = clone(FAN).play(X, y)
    assert_allclose(clone(FAN).play(1e-6 * X, 1e-6 * y) * 1e6, fan, atol=1e-6)
    assert_array_equal(
        clone(FAN).play(X, np.append(y[:150], -y[150:]))[:151], fan[:151]
    )


def test_sample_weights_say_which_rounds_count():
    y, is_even = np.zeros(600), np.arange(600) % 2 == 0
    X = np.where(is_even[:, None], [1.0, -3.0], [3.0, -1.0])
    weights = np.where(is_even, 9.0, 1.0)
    aggregator = ExpertAggregator()
    forecasts = aggregator.play(X, y, weights)
    # The forecast 4 w - 3 or 4 w - 1 has the least weighted square at w = 0.7.
    assert aggregator.best_weights_[0] == pytest.approx(0.7)
    assert aggregator.weights_history_[0][-100:].mean() == pytest.approx(0.7, abs=0.05)
    assert aggregator.average_loss_ == pytest.approx(
        np.average(forecasts**2, weights=weights)
    )
    assert_allclose(aggregator.expert_losses_, [1.8, 8.2])
    assert_allclose(ExpertAggregator().play(X, y, 1024 * weights), forecasts)
    skipped = clone(FAN).play(X, np.where(is_even, y, np.nan))
    assert_array_equal(clone(FAN).play(X, y, is_even), skipped)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ExpertAggregator("pinball", quantile=[0.5, 1]).fit([[0]], [0]),
            "between 0",
        ),
        (lambda: ExpertAggregator("pinball", quantile=[]).fit([[0]], [0]), "no level"),
        (lambda: ExpertAggregator(quantile=[0.1, 0.9]).fit([[0]], [0]), "needs loss="),
        (lambda: ExpertAggregator().predict_interval([[0]], 90), "coverage must be"),
        (lambda: ExpertAggregator().fit([[0]], [0], [-1]), "negative in row 0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_groups_and_the_fan_chart():
    X, level, noise = stream(60)
    y, keys = level + noise, np.arange(60) % 2
    fan = ByGroup(FAN).play(X, y, groups=keys)
    assert_array_equal(fan[::2], clone(FAN).play(X[::2], y[::2]))
    by_key = ByGroup(ExpertAggregator()).fit(X, y, groups=keys)
    own = ExpertAggregator().fit(X[1::2], y[1::2]).predict_interval(X[:1], 0.8)
    assert_allclose(by_key.predict_interval(X[:1], 0.8, groups=[1]), own)
    display = FanDisplay.from_estimator(FAN, X, y)
    assert len(display.ax_.collections) == 9
    assert_allclose(display.ax_.lines[0].get_ydata(), clone(FAN).play(X, y)[:, 9])


@pytest.mark.parametrize("late", [{"block": 24}, {"delay": 24}, {"delay": 168}])
def test_offsets_and_quantiles_stay_accurate_when_targets_are_late(late):
    X, level, noise = stream(3000)
    y, later = level + 3 + noise, slice(1000, None)
    forecasts = ExpertAggregator(offset=True, **late).play(X, y)
    assert np.mean((forecasts - y)[later] ** 2) == pytest.approx(1, abs=0.15)
    fan = clone(FAN).set_params(**late).play(X, y)
    exact = level[:, None] + 3 + stats.norm.ppf(LEVELS)
    ratio = crps(y[later], fan[later], LEVELS) / crps(y[later], exact[later], LEVELS)
    assert 1 < ratio < 1.15


@pytest.mark.parametrize("heavy", [100, 1000])
def test_a_few_heavy_rounds_do_not_throw_the_quantiles_off(heavy):
    X, level, noise = stream(3000)
    y, weights = level + noise, np.where(np.arange(3000) % 100 == 50, heavy, 1)
    errors = clone(FAN).play(X, y, weights) - level[:, None] - stats.norm.ppf(LEVELS)
    assert np.abs(errors[500:]).mean() < 0.4


@pytest.mark.parametrize("when", [0, 1, 5, 11, 50])
def test_one_bad_target_does_not_widen_the_quantiles_for_long(when):
    X, level, noise = stream(400)
    y = level + noise
    y[when] = 999_999
    fan = clone(FAN).play(X, y)[when + 150 :]
    assert np.mean(fan[:, -1] - fan[:, 0]) == pytest.approx(2 * 1.645, rel=0.2)


def test_the_crps_refuses_labels_that_do_not_match():
    X, level, noise = stream(20)
    X, y = pd.DataFrame(X), pd.Series(level + noise)
    fan = (aggregator := clone(FAN)).play(X, y)
    with pytest.raises(ValueError, match="index of y"):
        crps(y[::-1], fan, LEVELS)
    with pytest.raises(ValueError, match="index of y"):
        aggregator.score(X, y[::-1])
    with pytest.raises(ValueError, match="columns of forecasts"):
        crps(y, fan, LEVELS[::-1])
    with pytest.raises(ValueError, match="at least 0"):
        crps(y, fan, LEVELS, sample_weight=-np.ones(20))
    assert crps(y, fan, LEVELS, sample_weight=2) == pytest.approx(crps(y, fan, LEVELS))


def test_a_pipeline_gives_its_aggregators_interval():
    X, level, noise = stream(50)
    pipeline = make_online_pipeline("passthrough", ExpertAggregator()).fit(
        X, level + noise
    )
    alone = ExpertAggregator().fit(X, level + noise)
    assert_array_equal(
        pipeline.predict_interval(X, 0.8), alone.predict_interval(X, 0.8)
    )


@pytest.mark.parametrize("when", [0, 1, 5])
def test_one_tiny_early_error_changes_little(when):
    X, level, noise = stream(200)
    y = level + noise
    plain = crps(y, clone(FAN).play(X, y), LEVELS)
    X[when] = y[when] + 1e-9
    assert crps(y, clone(FAN).play(X, y), LEVELS) == pytest.approx(plain, rel=0.05)


def test_quantiles_follow_a_shift_after_one_huge_weight():
    X, level, noise = stream(2000)
    y, weights = level + noise * np.repeat([1, 4], 1000), np.ones(2000)
    weights[100] = 1e9
    is_below = y[:, None] <= clone(FAN).play(X, y, weights)
    assert_allclose(is_below[1200:].mean(axis=0), LEVELS, atol=0.04)


def test_upper_quantiles_hold_on_intermittent_demand():
    rng, levels = np.random.default_rng(0), [0.5, 0.95, 0.99]
    y = (rng.random(10_000) < 0.1) * rng.poisson(20, 10_000)
    X = pd.Series(y).ewm(alpha=0.1).mean().shift(fill_value=0).to_frame().assign(mean=2)
    fan = ExpertAggregator("pinball", quantile=levels).play(X.to_numpy(), y)[2000:]
    assert_allclose(np.mean(y[2000:, None] <= fan, axis=0), levels, atol=0.012)
    assert np.median(fan[:, 1]) == pytest.approx(stats.poisson(20).median(), rel=0.2)


def test_weights_may_decay_until_their_squares_underflow():
    X, level, noise = stream(8000)
    weights = 0.9 ** np.arange(8000.0)[::-1]
    fan = clone(FAN).fit(X, level + noise, sample_weight=weights)
    quantiles = fan.predict(X[-1:])[0] - level[-1]
    assert_allclose(quantiles, stats.norm.ppf(LEVELS), atol=0.8)


def test_the_score_leaves_out_rounds_without_a_target():
    X, level, noise = stream(200)
    y = np.where(np.arange(200) % 3, level + noise, np.nan)
    model, known = ExpertAggregator().fit(X, y), ~np.isnan(y)
    errors = y[known] - model.predict(X[known])
    assert model.score(iter(X), y) == pytest.approx(
        1 - np.mean(errors**2) / y[known].var()
    )


def test_a_row_of_infinities_is_not_taken_for_totals():
    X, level, _ = stream(20)
    X[2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 2"):
        ExpertAggregator().fit(pd.DataFrame(X, columns=list("abc")), level)
