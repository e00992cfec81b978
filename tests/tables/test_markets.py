"""A table is traded only if it is a market, in the form that it is said to have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skhedge
from skhedge._tables import forms
from skhedge.losses import NetWealth
from skhedge.portfolio import PriceRelatives, UniversalPortfolio, backtest

RNG = np.random.default_rng(1)
RELATIVES = pd.DataFrame(
    RNG.lognormal(0, 0.02, (120, 3)), pd.bdate_range("2024", periods=120), list("abc")
)
PRICES = RELATIVES.cumprod() * [100, 3, 40]
LEARNER = skhedge.OnlineGradientDescent()
READERS = {
    "backtest": lambda X: backtest(LEARNER, relatives=X),
    "transformer": PriceRelatives("relatives").fit,
    "portfolio": UniversalPortfolio(accuracy=0.2).fit,
    "log-wealth": skhedge.OnlineNewtonStep(loss="log_wealth").fit,
    "net wealth": skhedge.OnlineGradientDescent(loss=NetWealth(0.01)).fit,
    "bandit": skhedge.BanditHedge(loss="log_wealth").fit,
    "ensemble": skhedge.LearnerEnsemble(
        learners=[UniversalPortfolio(accuracy=0.2)]
    ).fit,
}


def headed(*columns):
    return RELATIVES.set_axis(pd.Index(columns), axis=1)


@pytest.mark.parametrize("reader", READERS)
def test_what_is_no_market_of_relatives_is_named(reader):
    for table, cause in [
        (PRICES, "look like prices"),
        (PRICES.to_numpy()[:6], "look like prices"),
        (PRICES.assign(cash=1), "look like prices"),
        (PRICES[["a", "c"]][:1], "look like prices"),
        (RELATIVES.cumprod(), "look like prices"),
        (100 * RELATIVES, "percentages"),
        (RELATIVES - 1, "return"),
        (headed("a", "b", "Volume"), "Column 2 .* volume"),
        (headed(("Close", "a"), ("Volume", "a"), ("Close", "b")), "Column 1 .* volume"),
        (headed("OPEN", "LOW", "CLOSE"), "quotes of one asset"),
        (headed("a.Close", "a.Adj Close", "b.Close"), "quotes of one asset"),
        (RELATIVES.assign(Year=2024), "'Year'.* time"),
        (RELATIVES.assign(no=range(1, 121)), "'no'.* row numbers"),
        (RELATIVES.set_index("a"), "without index_col"),
        (RELATIVES.stack().to_frame(), "unstack"),
        (np.vstack([RELATIVES, RELATIVES.sum()]), "totals"),
    ]:
        with pytest.raises(ValueError, match=cause):
            READERS[reader](table)


@pytest.mark.parametrize(
    ("holds", "table", "cause"),
    [
        ("returns", PRICES, "look like relatives, prices"),
        ("returns", RELATIVES, "relatives"),
        ("returns", RELATIVES[:2], "relatives"),
        ("returns", [[1, 2], [1, 0.5]] * 5, "relatives"),
        ("returns", 100 * (RELATIVES - 1), "percent"),
        ("prices", RELATIVES, "look like relatives"),
        ("prices", RELATIVES - 1, "Are these returns"),
    ],
)
def test_the_wrong_form_is_named(holds, table, cause):
    with pytest.raises(ValueError, match=cause):
        backtest(LEARNER, **{holds: table})
    with pytest.raises(ValueError, match=cause):
        PriceRelatives(holds).fit(table)


WAVE = np.sin(np.arange(600)[:, None] / 30 + [0, 3])
VALID = {
    "Cover's": np.array([[1, 2], [1, 0.5]] * 40),
    "volatile": RNG.lognormal(0, 1, (200, 2)),
    "growing": RNG.normal(1.1, 0.01, (200, 2)),
    "constant": np.tile([1.0, 3.0], (50, 1)),
    "regimes": 1 + 0.1 * np.sign(WAVE) + RNG.normal(0, 0.003, WAVE.shape),
    "cycles": 1 + 0.1 * WAVE,
    "deposit": 1 + abs(RNG.normal(0, 1e-4, (200, 1)).cumsum(axis=0)),
    "cash": RELATIVES.assign(cash=1),
    "tickers": headed("LOW", "OPEN", "HIGH"),
    "more tickers": headed("TIME", "VOL", "DAY"),
    "closes": headed(("Close", "LOW"), ("Close", "OPEN"), ("Close", "a")),
}


@pytest.mark.parametrize("name", VALID)
def test_valid_markets_pass_in_every_form(name):
    X = pd.DataFrame(VALID[name]).reset_index(drop=True)
    prices = pd.concat([X[:1] ** 0, X], ignore_index=True).cumprod()
    assert_allclose(PriceRelatives("relatives").fit_transform(X), X)
    assert_allclose(PriceRelatives("returns").fit_transform(X - 1), X)
    assert_allclose(PriceRelatives("prices").fit_transform(prices)[1:], X)


def test_random_walks_and_their_relatives_pass_at_any_length():
    rng = np.random.default_rng(0)
    for n in (2, 5, 12, 40, 200):
        for sigma in np.repeat([0.005, 0.05, 0.5], 20):
            X = rng.lognormal(0, sigma, (n, 3))
            for holds, table in {"relatives": X, "returns": X - 1}.items():
                assert_allclose(PriceRelatives(holds).fit_transform(table), X)
            relatives = PriceRelatives("prices").fit_transform(X.cumprod(axis=0))
            assert_allclose(relatives[1:], X[1:])


@pytest.mark.parametrize("reader", READERS)
def test_horse_races_pass(reader):
    assert READERS[reader](12 * np.eye(3)[np.arange(40) ** 2 % 3])


def test_one_wild_row_in_a_stream_is_not_taken_for_prices():
    learner = UniversalPortfolio(accuracy=0.2).fit([[1, 2], [1, 0.5]])
    assert learner.partial_fit([20, 30]).n_rounds_ == 3


def test_a_zero_that_recovers_is_a_missing_quote():
    zero, missing = PRICES.copy(), PRICES.copy()
    zero.iloc[[0, 20, 21], 0], missing.iloc[[0, 20, 21], 0] = 0, np.nan
    zero.iloc[100:, 1] = missing.iloc[100:, 1] = 0
    result = backtest(LEARNER, prices=zero)
    assert_array_equal(result.wealth, backtest(LEARNER, prices=missing).wealth)
    relatives = PriceRelatives("prices").fit_transform(zero)
    assert np.argwhere(relatives == 0).tolist() == [[100, 1]]
    assert relatives[1:, 0].prod() == pytest.approx(zero.iloc[-1, 0] / zero.iloc[1, 0])


def test_a_price_after_a_loss_that_was_counted_is_refused():
    stream = PriceRelatives("prices")
    rows = [stream.partial_fit_transform(row) for row in ([0, 4], [2, 0], [3, 0])]
    assert np.vstack(rows).tolist() == [[1, 1], [1, 0], [1.5, 1]]
    with pytest.raises(ValueError, match=r"column 1.* counted as a total loss"):
        stream.partial_fit_transform([3, 4])
    assert stream.last_prices_.tolist() == [3, 0]


def test_the_compiled_moves_against_pandas():
    rng = np.random.default_rng(0)
    prices = PRICES.round(1).mask(rng.random(PRICES.shape) < 0.1)
    prices = prices.mask(rng.random(PRICES.shape) < 0.05, 0)
    logs = np.log(prices.where(prices > 0))
    distances = logs, logs - logs.mean(), logs.diff(), logs.diff(8)
    expected = [each.abs().mean() for each in distances]
    expected += [logs.count(), (logs.diff().abs() > 0).sum()]
    found = forms._column_statistics(np.array(prices, order="C"))
    assert_allclose(found, expected, rtol=1e-10)
