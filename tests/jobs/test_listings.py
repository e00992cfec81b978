"""Assets and experts that come and go, against a ledger of shares and cash."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import skhedge
from skhedge.base import RuleLearner
from skhedge.forecasting import ExpertAggregator
from skhedge.pipeline import make_online_pipeline
from skhedge.portfolio import Fee, PriceRelatives, UniversalPortfolio, backtest
from skhedge.spaces import Box, Simplex

FULL = pd.DataFrame(
    20 * np.random.default_rng(0).lognormal(0, 0.08, (61, 5)).cumprod(axis=0),
    pd.date_range("2020", periods=61),
    list("abcde"),
)
RELATIVES = (FULL / FULL.shift()).iloc[1:]
PRICES = FULL.copy()
PRICES.iloc[:12, 0] = np.nan  # lists late
PRICES.iloc[[8, 20, 21, 22, 23], 1] = np.nan  # pauses, just short of PATIENCE
PRICES.iloc[30:, 2] = np.nan  # delists
PRICES.iloc[22:40, 3] = np.nan  # delists, and lists again
PRICES.iloc[50] = np.nan  # the market is closed
PATIENCE = 5


def portfolio(**parameters):
    return UniversalPortfolio(accuracy=0.2, random_state=0, **parameters)


def ledger(prices, targets, rate, fixed):
    """Count shares and cash. Only the targets of assets with a price are read."""
    n = prices.shape[1]
    shares, last, n_missed, cash = np.zeros(n), np.zeros(n), np.zeros(n), 1.0
    wealths, fees, weights = [], [], []
    for quotes, target in zip(prices, targets):
        priced = [j for j in range(n) if not np.isnan(quotes[j])]
        for j in range(n):
            n_missed[j] = 0 if j in priced else n_missed[j] + 1
            last[j] = quotes[j] if j in priced else last[j]
            if n_missed[j] == PATIENCE:
                cash, shares[j] = cash + shares[j] * last[j], 0
        wealth = cash + shares @ last
        free = cash + sum(shares[j] * last[j] for j in priced)
        amounts = [abs(target[j] * wealth - shares[j] * last[j]) for j in priced]
        fee = sum(rate * amount + fixed * (amount > 1e-11) for amount in amounts)
        weights.append(shares * last / wealth)
        cash = free - fee
        for j in priced:
            weights[-1][j] = target[j]
            shares[j] = target[j] * wealth * (1 - fee / free) / last[j]
            cash -= shares[j] * last[j]
        wealths.append(wealth), fees.append(fee)
    return wealths[1:], fees[:-1], weights


def all_weights(result):
    return np.vstack([result.weights, result.next_weights])


LEARNERS = [
    portfolio(),
    portfolio(upper=0.3),
    portfolio(lower=-0.2, upper=1.2),
    portfolio(max_active=3, buy_in=0.1, upper=0.6),
    portfolio(groups=[(["b", "e"], 0, 0.45)]),
    skhedge.OnlineNewtonStep(),
]


@pytest.mark.parametrize("learner", LEARNERS)
def test_it_agrees_with_a_ledger(learner):
    fee = Fee(0.01, fixed=1e-4)
    result = backtest(learner, prices=PRICES, fee=fee, patience=PATIENCE)
    wealth, fees, weights = ledger(PRICES.to_numpy(), all_weights(result), 0.01, 1e-4)
    assert_allclose(result.wealth, wealth, rtol=1e-9)
    assert_allclose(result.fees, fees, atol=1e-12)
    assert_allclose(all_weights(result), weights, atol=1e-12)
    saved = pickle.loads(pickle.dumps(result))
    assert_array_equal(saved.best_wealth, result.best_wealth)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("holds", ["prices", "relatives"])
def test_no_decision_looks_ahead(learner, holds):
    X = PRICES if holds == "prices" else (PRICES / PRICES.ffill().shift())[1:]
    options = {"fee": 0.01, "patience": PATIENCE}
    whole = all_weights(backtest(learner, **{holds: X}, **options))
    for n_rows in (9, 12, 23, 33, 40):
        part = all_weights(backtest(learner, **{holds: X[:n_rows]}, **options))
        assert_allclose(part, whole[: len(part)], atol=1e-9)


class ConstantMix(RuleLearner):
    def start(self, space):
        return np.array([0.3, 0.25, 0.2, 0.15, 0.1])

    def decide(self, memory, rng):
        return memory

    def update(self, memory, played):
        return memory


def test_what_cannot_be_traded_is_spread_evenly():
    weights = backtest(ConstantMix(), prices=PRICES, patience=PATIENCE).weights
    assert_allclose(weights.iloc[0], [0, 0.325, 0.275, 0.225, 0.175])
    assert_allclose(weights.iloc[45], [0.35, 0.3, 0, 0.2, 0.15])
    paused = weights.iloc[21]
    assert_allclose(paused.drop("b") - (0.25 - paused.b) / 4, [0.3, 0.2, 0.15, 0.1])


def test_a_holding_is_cashed_after_20_periods():
    result = backtest(portfolio(), prices=PRICES)
    assert (result.weights.c[:49] > 0).all()  # row 49 is the 20th without a price
    assert not result.weights.c[49:].any()
    assert result.next_weights.c == 0
    assert_allclose(result.weights.sum(axis=1), 1)
    assert result.learner.sample()[0, 2] == 0
    with pytest.raises(ValueError, match="patience"):
        backtest(portfolio(), prices=PRICES, patience=0)


def test_limits_hold_and_the_rest_is_cash():
    is_priced = PRICES.notna().to_numpy()
    w = all_weights(backtest(portfolio(upper=0.3), prices=PRICES, patience=1))
    assert w.max() <= 0.3 + 1e-9
    assert_allclose(w.sum(axis=1), np.minimum(0.3 * is_priced.sum(axis=1), 1))

    grouped = portfolio(groups=[(["b", "e"], 0, 0.45)])
    w = all_weights(backtest(grouped, prices=PRICES, patience=1))
    assert (w[:, 1] + w[:, 4]).max() <= 0.45 + 1e-8
    room = is_priced[:, [0, 2, 3]].any(axis=1) + 0.45 * is_priced[:, 4]
    assert_allclose(w.sum(axis=1), np.minimum(room, 1), atol=1e-8)

    sparse = portfolio(max_active=2, buy_in=0.2, upper=0.7, decision="sample")
    w = all_weights(backtest(sparse, prices=PRICES, patience=PATIENCE))
    assert np.count_nonzero(w, axis=1).max() == 2
    bought = w[is_priced & (w != 0)]
    assert 0.2 - 1e-9 <= bought.min() < bought.max() <= 0.7 + 1e-9
    assert_allclose(w[:8].sum(axis=1), 1)


@pytest.mark.parametrize("limits", [{}, {"max_active": 2}])
def test_a_portfolio_gives_no_weight_to_what_has_no_price(limits):
    X = RELATIVES.where(PRICES.notna()[1:])[:45]
    weights = portfolio(**limits).play(X).to_numpy()
    assert not weights[1:][X.isna()[:-1]].any()
    assert_allclose(weights.sum(axis=1), 1)
    stream = portfolio(**limits).fit(X[:1].to_numpy())
    for row, expected in zip(X.to_numpy()[1:], weights[1:]):
        assert_allclose(stream.sample()[0], expected, atol=1e-6)
        stream.partial_fit(row)
        assert_array_equal(stream.mean_ == 0, np.isnan(row))
    assert pickle.loads(pickle.dumps(stream)).mean_[2] == 0


@pytest.mark.parametrize("decision", ["sample", "mean"])
def test_nor_does_an_ensemble_of_portfolios(decision):
    X = RELATIVES.where(PRICES.notna()[1:])[:45]
    ensemble = skhedge.LearnerEnsemble(
        learners=[portfolio(), portfolio(discount=0.9)], decision=decision
    )
    weights = ensemble.play(X).to_numpy()
    assert_array_equal(weights[1:] == 0, X.isna()[:-1])
    assert_allclose(weights.sum(axis=1), 1)
    assert_array_equal(ensemble.sample()[0] == 0, X.isna().iloc[-1])
    assert_array_equal(ensemble.mean_ == 0, X.isna().iloc[-1])


def test_the_learner_of_a_backtest_goes_on_without_what_is_delisted():
    learner = backtest(skhedge.OnlineGradientDescent(), prices=PRICES).learner
    assert learner.sample()[0, 2] == learner.mean_[2] == 0
    assert learner.mean_.sum() == pytest.approx(1)


def test_a_pipeline_adds_assets_as_if_they_had_had_no_price():
    steps = PriceRelatives("prices", keep_missing=True), portfolio()
    prices = FULL.assign(b=FULL.b[30:])
    stream = make_online_pipeline(*steps).fit(prices[:30].drop(columns="b"))
    whole = make_online_pipeline(*steps).fit(prices[:30])
    pd.testing.assert_frame_equal(stream.play(prices[30:]), whole.play(prices[30:]))
    assert list(stream.feature_names_in_) == list("abcde")


def test_a_step_that_cannot_add_columns_leaves_the_pipeline_as_it_was():
    steps = PriceRelatives("prices"), portfolio(space=Simplex(4))
    pipeline = make_online_pipeline(*steps).fit(FULL[:30][list("abcd")])
    with pytest.raises(ValueError, match=r"cannot add \['e'\]"):
        pipeline.partial_fit(FULL[30:])
    assert pipeline.partial_fit(FULL[30:][list("abcd")]).n_rounds_ == len(FULL)


def test_the_weight_of_an_asset_without_a_price_is_spread_within_the_subset():
    X = RELATIVES.where(PRICES.notna()[1:])[25:35]  # c and d end without a price
    capped = Box([0] * 5, [0.1, 1, 1, 1, 1])
    learner = portfolio()
    weights = np.vstack([learner.play(X, within=capped), learner.sample(within=capped)])
    assert_allclose(weights[:, 0], 0.1)
    assert_allclose(weights.sum(axis=1), 1)
    assert not weights[1:][X.isna()].any()
    with pytest.raises(ValueError, match=r"no price, which are in the columns \[2, 3"):
        learner.play(RELATIVES[35:], within=Box([0, 0, 0.5, 0, 0], 1))
    assert learner.n_rounds_ == len(X)


def test_a_solvers_residue_does_not_inherit_the_portfolio():
    exact = backtest({"c": 1}, prices=PRICES, patience=PATIENCE)
    rough = backtest({"c": 1, "e": 1e-12}, prices=PRICES, patience=PATIENCE)
    assert_allclose(rough.wealth, exact.wealth)


def test_weights_by_period_are_traded_on_its_last_day():
    weights = pd.DataFrame(np.eye(5)[:2], FULL.index[[30, 59]], list("abcde"))
    by_day = backtest(weights, prices=FULL)
    by_month = backtest(weights.to_period("M"), prices=FULL)
    pd.testing.assert_frame_equal(by_month.weights, by_day.weights)
    with pytest.raises(ValueError, match="on which day"):
        backtest(weights, prices=FULL, rebalance=pd.DateOffset(months=1))


def test_a_pipeline_passes_on_what_is_missing():
    steps = PriceRelatives("prices", keep_missing=True), portfolio()
    weights = make_online_pipeline(*steps).play(PRICES).to_numpy()
    assert_array_equal(weights[1:] == 0, PRICES.isna()[:-1])


@pytest.mark.parametrize(
    "learner",
    [
        portfolio(fee=0.01, upper={"b": 0.5}),
        portfolio(discount=0.9),
        portfolio(track_regret=False),
        skhedge.OnlineNewtonStep(loss="log_wealth"),
        skhedge.LearnerEnsemble(loss="log_wealth", decision="mean", random_state=0),
    ],
)
def test_new_assets_start_as_the_average_of_the_old(learner):
    early, late = RELATIVES[:30][list("dbe")], RELATIVES[30:]
    stream = pickle.loads(pickle.dumps(clone(learner).fit(early)))
    paid, past = stream.cumulative_loss_, early.mean(axis=1)
    whole = clone(learner).fit(early.assign(a=past, c=past)[list("abcde")])
    replayed = whole.cumulative_loss_
    stream.partial_fit(late), whole.partial_fit(late)
    assert_allclose(stream.mean_, whole.mean_, atol=1e-9)
    assert stream.cumulative_loss_ - paid == pytest.approx(
        whole.cumulative_loss_ - replayed
    )
    if learner.track_regret:
        assert stream.regret_ - paid == pytest.approx(whole.regret_ - replayed)
    assert (stream.n_rounds_, list(stream.feature_names_in_)) == (60, list("abcde"))


def test_a_new_asset_is_bought_once_it_has_had_a_price():
    weights = portfolio().fit(RELATIVES[:30][list("bcd")]).play(RELATIVES[30:])
    assert (weights.iloc[0] > 0).tolist() == [False, True, True, True, False]
    assert_allclose(weights.iloc[1][["a", "e"]], 0.2, atol=0.02)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (portfolio(space=Simplex(4)), r"cannot add \['a'\]: the space"),
        (portfolio(upper={0: 0.3}), "limited by position"),
        (skhedge.FollowTheLeader(), "only assets"),
        (skhedge.OnlineNewtonStep(loss="log_wealth", track_regret=False), "past row"),
    ],
)
def test_a_learner_that_cannot_add_assets_loses_nothing(learner, message):
    old = RELATIVES[list("bcde")]
    learner, other = clone(learner).fit(old[:30]), clone(learner).fit(old[:30])
    with pytest.raises(ValueError, match=message):
        learner.partial_fit(RELATIVES[30:])
    assert_array_equal(learner.play(old[30:]), other.play(old[30:]))


@pytest.mark.parametrize("options", [{}, {"delay": 3, "block": 2, "offset": True}])
@pytest.mark.parametrize("old", ["db", "abcde"])
def test_a_new_expert_is_one_that_was_absent(options, old):
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    noise = rng.normal(size=(200, 6)) * [1, 2, 3, 1, 2, 0.1]
    X = pd.DataFrame(y[:, None] + noise, columns=list("abcdef"))
    X.loc[:99, X.columns.difference(list(old))] = X.loc[20:40, "b"] = np.nan
    whole, stream = ExpertAggregator(**options), ExpertAggregator(**options)
    whole.fit(X[:100], y[:100]), stream.fit(X[:100][list(old)], y[:100])
    assert_allclose(stream.predict(X[100:]), whole.predict(X[100:]))
    assert stream.n_features_in_ == len(old)
    assert_allclose(stream.play(X[100:], y[100:]), whole.play(X[100:], y[100:]))
    stream = pickle.loads(pickle.dumps(stream))
    assert_allclose(stream.weights_history_, whole.weights_history_, atol=1e-9)
    assert stream.best_expert_ == "f"
    with pytest.raises(ValueError, match="expecting 6 features"):
        stream.partial_fit(X.drop(columns="a").assign(g=0, h=0), y)
