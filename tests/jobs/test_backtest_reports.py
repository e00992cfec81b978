"""Tables of weights, schedules and summaries."""

import pickle
import statistics

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skhedge import OnlineGradientDescent
from skhedge.portfolio import Fee, backtest
from skhedge.spaces import Simplex

RNG = np.random.default_rng(0)
DAYS = pd.bdate_range("2021-01-04", periods=130)
PRICES = pd.DataFrame(
    100 * np.exp(RNG.normal(0, 0.03, (130, 4)).cumsum(axis=0)), DAYS, list("abcd")
)
WEIGHTS = pd.DataFrame(RNG.dirichlet([40] * 4, 130), DAYS, list("abcd"))
GAPPY = PRICES.copy()
GAPPY.iloc[:25, 0] = np.nan  # lists late
GAPPY.iloc[38:42, 1] = np.nan  # pauses over the end of February
GAPPY.iloc[64:74, 2] = np.nan  # is cashed, and lists again, within April
GAPPY.iloc[100:, 3] = np.nan  # delists
MIX = {"a": 0.6, "b": 0.4}
PATIENCE = 6


def ledger(prices, orders, rate=0.0, fixed=0.0):
    """Wealth and fees, from shares and cash. `orders` has the weights by row."""
    cash, wealth, fees = 1.0, [], []
    shares, last, age = np.zeros(4), np.zeros(4), np.zeros(4)
    for t, quotes in enumerate(prices.to_numpy()):
        is_open = ~np.isnan(quotes)
        last, age = np.where(is_open, quotes, last), np.where(is_open, 0, age + 1)
        cash += shares[age >= PATIENCE] @ last[age >= PATIENCE]
        shares[age >= PATIENCE] = 0
        wealth.append(total := cash + shares @ last)
        fees.append(0.0)
        if t in orders:
            frozen = shares[~is_open] @ last[~is_open]
            wish = orders[t][is_open] * total
            wish += (orders[t].sum() * total - frozen - wish.sum()) / len(wish)
            traded = np.abs(wish - (shares * last)[is_open])
            fees[-1] = rate * traded.sum() + fixed * len(traded)
            wish *= 1 - fees[-1] / (total - frozen)
            shares[is_open] = wish / last[is_open]
            cash = total - fees[-1] - shares @ last
    return wealth[1:], fees[:-1]


@pytest.mark.parametrize("prices", [PRICES, GAPPY], ids=["whole", "gappy"])
@pytest.mark.parametrize("scale", [[1] * 4, [0.7] * 4, [1.5, -1, 1.5, 1]])
@pytest.mark.parametrize(
    ("rebalance", "rows"),
    [
        (None, range(130)),
        (7, range(0, 130, 7)),
        ("W", range(4, 130, 5)),
        ("ME", [19, 39, 62, 84, 105, 127]),
        ("MS", [20, 40, 63, 85, 106, 128]),
        (["2021-03-01", "2021-01-09", "2030-01-01"], [5, 40]),
        ([], []),
    ],
)
def test_a_schedule_agrees_with_shares_and_cash(prices, scale, rebalance, rows):
    weights, fee = WEIGHTS * scale, Fee(0.01, fixed=1e-4)
    result = backtest(
        weights, prices=prices, fee=fee, rebalance=rebalance, patience=PATIENCE
    )
    orders = {t: weights.to_numpy()[t] for t in [0, *rows]}
    wealth, fees = ledger(prices, orders, 0.01, 1e-4)
    assert_allclose(result.wealth, wealth, rtol=1e-11)
    assert_allclose(result.fees, fees, atol=1e-13)
    assert_allclose((1 + result.returns).cumprod(), wealth, rtol=1e-11)


def test_a_learner_trades_its_latest_weights_on_schedule():
    learner = OnlineGradientDescent(Simplex(4), rate=0.5)
    daily = backtest(learner, prices=PRICES).weights.to_numpy()
    result = backtest(learner, prices=PRICES, rebalance=10, fee=0.01)
    orders = {t: daily[t] for t in range(0, 129, 10)}
    assert_allclose(result.wealth, ledger(PRICES, orders, 0.01)[0], rtol=1e-11)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda X: X,
        lambda X: X.tz_localize("America/New_York"),
        lambda X: X.to_period("D"),
        lambda X: X.set_axis(X.index.strftime("%Y-%m-%d")),
    ],
)
def test_rows_go_by_date_and_columns_by_name(relabel):
    dates = pd.to_datetime(["2021-01-05", "2021-01-09", "2021-03-01", "2022-01-03"])
    weights = WEIGHTS[:4].set_axis(dates)
    weights.iloc[0] = np.nan  # as a rolling window starts
    result = backtest(relabel(weights[list("dbca")]), prices=relabel(PRICES), fee=0.01)
    orders = {0: weights.to_numpy()[1], 35: weights.to_numpy()[2]}
    assert_allclose(result.wealth, ledger(PRICES[5:], orders, 0.01)[0], rtol=1e-11)


def test_weights_never_earn_the_return_of_their_own_date():
    returns = PRICES.pct_change()[1:]
    winners = returns.eq(returns.max(axis=1), axis=0).astype(float)
    expected = (winners.shift() * returns).sum(axis=1)[1:]
    for result in (
        backtest(winners, prices=PRICES),
        backtest(winners, returns=returns),
        backtest(winners.to_numpy(), returns=returns.to_numpy()),
    ):
        assert_allclose(result.returns, expected, atol=1e-14)
        assert_allclose(result.next_weights, winners.iloc[-1])
    by_returns = backtest(WEIGHTS, returns=returns).wealth
    assert_allclose(by_returns, backtest(WEIGHTS, prices=PRICES).wealth)


@pytest.mark.parametrize("n_rows", [19, 20, 21, 40, 41, 70])
def test_later_rows_change_nothing(n_rows):
    rules = {"rebalance": "ME", "fee": 0.01, "patience": PATIENCE}
    whole = backtest(WEIGHTS, prices=GAPPY, **rules)
    part = backtest(WEIGHTS[:n_rows], prices=GAPPY[:n_rows], **rules)
    assert_allclose(part.wealth, whole.wealth[: n_rows - 1])
    assert_allclose(part.next_weights, whole.weights.iloc[n_rows - 1])


def test_a_table_buys_no_asset_that_it_leaves_out():
    result = backtest({"a": 1.0}, prices=GAPPY)
    assert (result.wealth[:25] == 1).all()
    assert_allclose(result.wealth[25:], PRICES["a"][26:] / PRICES["a"].iloc[25])


def test_ruin_between_trades_is_final():
    prices = pd.DataFrame({"a": [10, 10, 10, 10, 10], "b": [10, 15, 25, 10, 5]})
    result = backtest({"a": 2, "b": -1}, prices=prices, rebalance=[])
    assert result.returns.tolist() == [-0.5, -1, 0, 0]
    assert result.summary(12)[["annual_return", "max_drawdown"]].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (100 * WEIGHTS, r"row 0 \(2021-01-04.*sum to 100"),
        (WEIGHTS.assign(b=np.nan), "NaN at row 0.*'b'"),
        (WEIGHTS.assign(b=np.inf), "infinity at row 0.*'b'"),
        (WEIGHTS.rename(columns={"a": "z"}), r"\['z'\], which are not among"),
        (WEIGHTS.set_axis(list("aabc"), axis=1), "named 'a'"),
        (WEIGHTS[::-1], "dates must rise"),
        (WEIGHTS[-1:], "no weights from before"),
        (WEIGHTS.reset_index(drop=True), "no row 0"),
        (WEIGHTS.tz_localize("UTC"), "time zone"),
        (WEIGHTS.to_numpy()[1:], "129 rows"),
        (WEIGHTS.to_numpy()[:, 1:], "3 columns"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        backtest(weights, prices=PRICES)


@pytest.mark.parametrize(
    "rebalance", [0, 2.5, True, "monthly", "0D", ["soon"], ["2030-01-01"], [pd.NaT]]
)
def test_bad_schedules_are_refused(rebalance):
    with pytest.raises((TypeError, ValueError), match="rebalance"):
        backtest(MIX, prices=PRICES, rebalance=rebalance)


def test_the_summary_by_hand():
    prices = pd.Series([100, 120, 90, 108], pd.date_range("2020", periods=4, freq="QE"))
    summary = backtest({0: 1.0}, prices=prices, fee=0.01).summary()
    returns = [0.99 * 1.2 - 1, -0.25, 0.2]
    expected = {
        "sharpe_ratio": 2 * statistics.mean(returns) / statistics.stdev(returns),
        "annual_return": (0.99 * 1.08) ** (4 / 3) - 1,
        "annual_volatility": 2 * statistics.stdev(returns),
        "max_drawdown": 0.25,
        "turnover": 4 / 3,
        "fees": 0.01,
    }
    assert summary.to_dict() == pytest.approx(expected, rel=1e-12)


def test_the_summary_agrees_with_skfolio():
    skfolio = pytest.importorskip("skfolio")
    mix = WEIGHTS.iloc[0]
    peer = skfolio.Portfolio(PRICES.pct_change()[1:], mix.to_numpy(), compounded=True)
    result = backtest(mix, prices=PRICES)
    expected = {
        "sharpe_ratio": peer.annualized_sharpe_ratio,
        "annual_return": peer.cumulative_returns[-1] ** (252 / 129) - 1,
        "annual_volatility": peer.annualized_standard_deviation,
        "max_drawdown": peer.max_drawdown,
    }
    assert_allclose(result.returns, peer.returns, atol=1e-14)
    assert result.summary()[:4].to_dict() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("frequency", "count"),
    [("B", 252), ("D", 365), ("W", 52), ("BME", 12), ("YS", 1), ("h", 8766)],
)
def test_periods_a_year_come_from_the_dates(frequency, count):
    dates = pd.date_range("1990", periods=130, freq=frequency)
    result = backtest(MIX, prices=PRICES.set_axis(dates))
    assert_allclose(result.summary(), result.summary(count))


def test_without_dates_a_year_and_a_frequency_are_refused():
    prices = PRICES.reset_index(drop=True)
    with pytest.raises(ValueError, match="Give periods_per_year"):
        backtest(MIX, prices=prices).summary()
    with pytest.raises(ValueError, match="needs a market with dates"):
        backtest(MIX, prices=prices, rebalance="ME")


def test_the_baselines_trade_by_the_same_rules_also_once_saved():
    rules = {"prices": GAPPY, "fee": 0.01, "rebalance": "W"}
    result = pickle.loads(pickle.dumps(backtest(WEIGHTS, **rules)))
    table = result.compare()
    for name, weights in {
        "strategy": WEIGHTS,
        "equal_weights": [0.25] * 4,
        "best_constant_mix": result.best_weights,
    }.items():
        assert_allclose(table[name], backtest(weights, **rules).summary())


def test_the_best_mix_is_the_best_for_the_schedule():
    prices = pd.DataFrame({"a": 10, "b": [10, 15, 30, 20, 12] * 4 + [10]})
    for rebalance in 1, 2:
        rules = {"prices": prices, "rebalance": rebalance}
        grid = [
            backtest({"a": 1 - b, "b": b}, **rules).wealth.iloc[-1]
            for b in np.linspace(0, 1, 41)
        ]
        best = backtest(MIX, **rules).best_wealth.iloc[-1]
        assert max(grid) - 1e-9 <= best <= 1.001 * max(grid)


@pytest.mark.parametrize("rebalance", [None, 7, "ME", []])
@pytest.mark.parametrize("strategy", [MIX, WEIGHTS, OnlineGradientDescent()])
def test_blank_first_rows_are_no_periods(strategy, rebalance):
    rules = {"rebalance": rebalance, "fee": 0.01}
    padded = PRICES.reindex(pd.bdate_range(end=DAYS[-1], periods=133))
    expected = backtest(strategy, prices=PRICES, **rules)
    for market in {"returns": PRICES.pct_change()}, {"prices": padded}:
        result = backtest(strategy, **market, **rules)
        pd.testing.assert_series_equal(result.wealth, expected.wealth, check_freq=False)


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("frequency", ["D", "W-FRI", "ME"])
def test_weights_by_day_do_not_earn_that_day_on_an_intraday_market(frequency, zone):
    hours = [day + pd.Timedelta(hours=h) for day in DAYS[:43] for h in (10, 13, 16)]
    returns = PRICES.pct_change()[1:].set_axis(hours).tz_localize(zone)
    past = returns.resample(frequency).sum(min_count=1).dropna()
    winners = past.eq(past.max(axis=1), axis=0).astype(float)
    at_close = winners.set_axis(winners.index + pd.Timedelta(hours=16))
    expected = backtest(at_close, returns=returns).wealth
    assert_allclose(backtest(winners, returns=returns).wealth, expected)


def test_the_best_mix_gains_nothing_from_a_listing_between_trades():
    prices = pd.DataFrame(
        np.array([1.001, 1, 1.004]) ** np.arange(130)[:, None],
        DAYS,
        ["old", "flat", "new"],
    )
    prices.iloc[:40, 2] = np.nan
    result = backtest({"flat": 1.0}, prices=prices, rebalance=[])
    assert result.best_weights.idxmax() == "old"
    assert result.best_wealth.iloc[-1] == pytest.approx(1.001**129)


def test_a_riskless_asset_has_no_sharpe_ratio():
    summary = backtest([1.0], prices=100 * 1.001 ** np.arange(300)[:, None]).summary(
        252
    )
    assert summary.annual_volatility == 0
    assert np.isnan(summary.sharpe_ratio)


def test_the_dates_of_a_polars_frame_are_its_index():
    prices = pl.DataFrame({"date": list(DAYS.date), **PRICES.to_dict("list")})
    expected = backtest(WEIGHTS, prices=PRICES, rebalance="ME").summary()
    assert_allclose(
        backtest(WEIGHTS, prices=prices, rebalance="ME").summary(), expected
    )


@pytest.mark.parametrize("rate", [0, 1e-4])
def test_a_column_of_cash_does_not_make_the_base_row_a_period(rate):
    returns = PRICES.pct_change().assign(cash=rate)
    result = backtest(MIX, returns=returns, rebalance=[])
    growth = PRICES.iloc[1:] / PRICES.iloc[0]
    assert_allclose(result.wealth, 0.6 * growth["a"] + 0.4 * growth["b"])


def test_each_date_of_the_weights_is_placed_by_itself():
    hours = [day + pd.Timedelta(hours=h) for day in DAYS[:43] for h in (9, 13, 16)]
    prices = PRICES[1:].set_axis(hours).tz_localize("Asia/Tokyo")
    weights = WEIGHTS[:42].tz_localize("Asia/Tokyo")
    at_close = weights.set_axis(weights.index + pd.Timedelta(hours=16))
    expected = backtest(at_close, prices=prices).wealth
    for table, market in [
        (weights, prices.tz_convert("UTC")),  # which has rows at midnight
        (pd.concat([weights[:-1], at_close[-1:]]), prices),
        (WEIGHTS[:42].to_period("D"), prices),
    ]:
        assert_allclose(backtest(table, prices=market).wealth, expected)
