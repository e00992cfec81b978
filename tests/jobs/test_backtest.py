"""Backtests against a ledger of shares, and constraints against published figures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import skhedge
from skhedge.model_selection import RegretSearchCV
from skhedge.pipeline import make_online_pipeline
from skhedge.portfolio import Fee, PriceRelatives, UniversalPortfolio, backtest
from skhedge.spaces import Box, Simplex

PRICES = pd.DataFrame(
    20 * np.random.default_rng(0).lognormal(0, 0.08, (61, 4)).cumprod(axis=0),
    pd.date_range("2020", periods=61),
    list("abcd"),
)
RELATIVES = (PRICES / PRICES.shift()).iloc[1:]


def ledger(prices, weights, charge):
    """Count shares and cash. `charge` maps amounts traded and the wealth to the fee."""
    shares, cash, rows = np.zeros(prices.shape[1]), 1.0, []
    for now, then, wish in zip(prices[:-1], prices[1:], weights):
        wealth = cash + shares @ now
        amounts = wish * wealth - shares * now
        fee = charge(amounts, wealth)
        shares, cash = wish * (wealth - fee) / now, 0.0
        rows.append((shares @ then, abs(amounts).sum() / wealth, fee))
    return np.transpose(rows)


@pytest.mark.parametrize(
    ("fee", "charge"),
    [
        (0, lambda a, w: 0),
        (0.01, lambda a, w: 0.01 * abs(a).sum()),
        (Fee(fixed=1e-4), lambda a, w: 1e-4 * (abs(a) > 1e-11).sum()),
        (lambda trades: 0.1 * (trades**2).sum(axis=1), lambda a, w: 0.1 * a @ a / w),
    ],
)
@pytest.mark.parametrize(
    "learner",
    [
        UniversalPortfolio(max_active=2, buy_in=0.1, accuracy=0.2),
        UniversalPortfolio(lower=-0.2, upper=1.2, accuracy=0.2),
        skhedge.OnlineNewtonStep(),
        skhedge.FollowTheLeader(),
    ],
)
def test_it_agrees_with_a_ledger(learner, fee, charge):
    result = backtest(learner.set_params(random_state=0), prices=PRICES[:31], fee=fee)
    wealth, turnover, fees = ledger(
        PRICES.to_numpy(), result.weights.to_numpy(), charge
    )
    assert_allclose(result.wealth, wealth, rtol=1e-9)
    assert_allclose([result.turnover, result.fees], [turnover, fees], atol=1e-12)
    assert_allclose(
        result.drawdown, 1 - wealth / np.maximum.accumulate([1, *wealth])[1:]
    )
    best = ledger(PRICES.to_numpy(), [result.best_weights.to_numpy()] * 30, charge)[0]
    assert_allclose(result.best_wealth, best, rtol=1e-9)
    assert result.wealth.index.equals(PRICES.index[1:31])


def test_every_kind_of_table_gives_the_same():
    learner = UniversalPortfolio(fee=0.01, accuracy=0.2, random_state=0)
    tables = {"prices": PRICES, "returns": RELATIVES - 1, "relatives": RELATIVES}
    first, *others = [backtest(learner, **{name: X}) for name, X in tables.items()]
    assert first.fees.iloc[0] == pytest.approx(0.01)
    for other in others:
        pd.testing.assert_series_equal(other.wealth, first.wealth)
    shorter = backtest(learner, prices=PRICES[:-1])
    assert_allclose(shorter.next_weights, first.weights.iloc[-1])
    assert_allclose(shorter.learner.play(RELATIVES[-1:]), first.weights[-1:])


def test_pipelines_lose_no_period():
    direct = UniversalPortfolio(random_state=0).play(RELATIVES)
    steps = PriceRelatives("prices"), UniversalPortfolio(random_state=0)
    pipeline = make_online_pipeline(*steps)
    parts = [pipeline.play(PRICES[a:b]) for a, b in [(0, 1), (1, 2), (2, 30), (30, 61)]]
    pd.testing.assert_frame_equal(pd.concat(parts)[1:], direct, atol=1e-4)
    stock = make_pipeline(*steps).fit(PRICES[:30])
    assert_allclose(stock[0].transform(PRICES[30:]), RELATIVES[29:])


def test_missing_prices_are_the_last_known():
    nan = np.nan
    prices = [[nan, 2, 4, 1], [nan, nan, 2, 2], [5, 3, nan, 0], [10, 3, nan, 0]]
    relatives = [[1, 1, 0.5, 2], [1, 1.5, 1, 0], [2, 1, 1, 1]]
    result = backtest(UniversalPortfolio(random_state=0), prices=prices)
    assert_allclose(result.wealth, np.cumprod(np.vecdot(result.weights, relatives)))


@pytest.mark.parametrize(
    "learner", [skhedge.FollowTheLeader(), UniversalPortfolio(max_active=1)]
)
def test_a_price_of_zero_is_a_total_loss(learner):
    result = backtest(learner, prices=[[1, 1], [1e9, 1], [0, 1], [0, 2]])
    assert result.wealth.tolist()[1:] == [0, 0]
    assert result.drawdown.iloc[-1] == 1
    assert result.best_weights[1] > 0
    assert backtest(learner, relatives=[[0, 0], [1, 1]]).wealth.tolist() == [0, 0]


@pytest.mark.parametrize("sparse", [{}, {"max_active": 3, "buy_in": 0.05}])
def test_constraints_go_by_ticker(sparse):
    limits = {"upper": {"d": 0.2}, "lower": pd.Series({"c": -0.1}), "accuracy": 0.2}
    learner = UniversalPortfolio(groups=[(["a", 1], 0.3, 0.6)], **limits, **sparse)
    result = backtest(learner, prices=PRICES)
    w = pd.concat(
        [result.weights, pd.DataFrame([result.best_weights, result.next_weights])]
    )
    assert (w.a + w.b).between(0.3 - 1e-9, 0.6 + 1e-9).all()
    assert (w.d.max() <= 0.2 + 1e-9) & (w.c.min() >= -0.1 - 1e-9)
    assert (w != 0).sum(axis=1).max() == sparse.get("max_active", 4)


def test_a_search_tells_fees_apart():
    grid = {"fee": [0, 0.05], "upper": [0.3, 1]}
    search = RegretSearchCV(UniversalPortfolio(accuracy=0.2, random_state=0), grid)
    results = search.fit(RELATIVES).cv_results_
    for parameters, score in zip(results["params"], results["mean_test_score"]):
        alone = UniversalPortfolio(accuracy=0.2, random_state=0, **parameters)
        assert score == pytest.approx(-alone.fit(RELATIVES).average_regret_)


@pytest.mark.parametrize(
    ("learner", "table", "message"),
    [
        (UniversalPortfolio(), {}, "exactly one"),
        (UniversalPortfolio(), {"prices": PRICES[:1]}, "two rows"),
        (UniversalPortfolio(), {"prices": PRICES[::-1]}, "dates must rise"),
        (
            UniversalPortfolio(),
            {"relatives": RELATIVES - 1},
            "row 0.*Are these returns",
        ),
        (
            UniversalPortfolio(),
            {"returns": 100 * (RELATIVES - 1)},
            "0.01 stands for 1%",
        ),
        (UniversalPortfolio(upper={"e": 1}), {"prices": PRICES}, "no asset 'e'"),
        (UniversalPortfolio(groups={"x": 1}), {"prices": PRICES}, "groups must be"),
        (UniversalPortfolio(Simplex(4), upper=0.5), {"prices": PRICES}, "not both"),
        (UniversalPortfolio(fee=1.5), {"prices": PRICES}, "0.001 for 0.1%"),
        (skhedge.FollowTheLeader(Box([0] * 4, 1)), {"prices": PRICES}, "sum to 1"),
    ],
)
def test_errors_name_the_cause(learner, table, message):
    with pytest.raises(ValueError, match=message):
        backtest(learner, **table)


@pytest.mark.parametrize(
    ("limits", "wealth"),
    [({"upper": 0.1}, 148.94), ({"upper": 0.2}, 239.57), ({"max_active": 2}, 144.01)],
)
def test_the_best_constrained_mixes_of_the_nyse(nyse, limits, wealth):
    result = backtest(UniversalPortfolio(**limits, random_state=0), relatives=nyse)
    assert result.best_wealth.iloc[-1] == pytest.approx(wealth, rel=1e-4)
    assert result.learner._now().space.contains(result.weights).all()


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"groups": [(["a", "e"], 0, 0.5)]}, "In groups, there is no asset 'e' among"),
        ({"groups": [(0, 0, 0.5)]}, "groups must be"),
        ({"groups": [(["a"], None, 0.5)]}, "groups must be"),
        ({"groups": [(["a"], 0.6, 0.5)]}, r"group \['a'\] clash"),
        ({"groups": [(["a"], 0.6, 1)], "upper": 0.4}, r"\['a'\] hold 0.6 .* 0 to 0.4"),
        ({"groups": [(["a"], 0.6, 1), (["b"], 0.6, 1)]}, "limits in groups clash"),
        ({"lower": {"b": 0.5}, "upper": 0.4}, "asset 'b' clash"),
        ({"upper": {"a": 0.2, 0: 0.3}}, "twice"),
        ({"upper": 0.2}, "must sum to 1.* upper to 0.8"),
        ({"upper": 0.4, "max_active": 2}, "max_active=2 assets hold only 0.8"),
        ({"upper": 0.45, "buy_in": 0.4}, "buy_in=0.4"),
    ],
)
def test_limits_that_cannot_hold_are_named(limits, message):
    with pytest.raises(ValueError, match=message):
        UniversalPortfolio(**limits).fit(RELATIVES)


def test_tickers_need_column_names():
    with pytest.raises(ValueError, match="no asset 'a': the table has no column names"):
        UniversalPortfolio(groups=[(["a"], 0, 0.5)]).fit(RELATIVES.to_numpy())


def test_a_repeated_ticker():
    X = RELATIVES.set_axis(list("abac"), axis=1)
    with pytest.raises(ValueError, match=r"'a'.* repeated, in the columns \[0, 2\]"):
        UniversalPortfolio(upper={"a": 0.1}).fit(X)
    weights = UniversalPortfolio(groups=[(["a"], 0, 0.1)], accuracy=0.2).play(X)
    assert 0.02 < weights["a"].sum(axis=1).max() <= 0.1


def portfolio(**parameters):
    return UniversalPortfolio(accuracy=0.2, random_state=0, **parameters)


def squares(trades):
    return 0.1 * (trades**2).sum(axis=1)


@pytest.mark.parametrize(
    "limits",
    [
        [{}, {"discount": 0.9}],
        [{"upper": {"a": 0.1}, "fee": 0.01, "theta": theta} for theta in (1, 9)],
        [{"fee": squares}, {"fee": squares, "lower": -0.2}],
        [{"groups": [(["a", "b"], 0, 0.3)]}, {"max_active": 2}],
    ],
)
def test_each_portfolio_in_an_ensemble_plays_as_it_does_alone(limits):
    members, X = [portfolio(**own) for own in limits], RELATIVES[:25].copy()
    X.iloc[3, 1] = np.nan
    ensemble = skhedge.LearnerEnsemble(learners=members, random_state=0)
    result = backtest(ensemble, relatives=X)
    alone = [backtest(member, relatives=X) for member in members]
    is_followed = [np.isclose(one.weights, result.weights).all(axis=1) for one in alone]
    assert np.delete(np.any(is_followed, axis=0), 4).all()  # each keeps its own holding
    assert result.fees.iloc[0] == pytest.approx(alone[0].fees.iloc[0], abs=0.005)
    ensemble = pickle.loads(pickle.dumps(ensemble.fit(X[:20]))).partial_fit(X[20:])
    for member, one in zip(ensemble.learners_, alone):
        expected = one.learner.cumulative_loss_
        assert member.cumulative_loss_ == pytest.approx(expected, abs=0.02)


def test_an_ensemble_of_portfolios_has_one_fee():
    newton = skhedge.OnlineNewtonStep(loss="log_wealth")
    for members, fee in [
        ([portfolio(), newton], 0),
        ([portfolio(), portfolio(fee=0.01)], 0.01),
    ]:
        result = backtest(skhedge.LearnerEnsemble(learners=members), prices=PRICES[:9])
        assert result.fees.iloc[0] == pytest.approx(fee)
    members = [portfolio(fee=0.02), portfolio(fee=0.01)]
    with pytest.raises(ValueError, match="share one loss and fee"):
        skhedge.LearnerEnsemble(learners=members).fit(RELATIVES)
    with pytest.raises(ValueError, match="share one loss and fee"):
        skhedge.LearnerEnsemble(learners=portfolio(), loss="squared").fit(RELATIVES)
