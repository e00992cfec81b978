"""The learners with features on real tables, in pipelines and in searches."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skhedge import ContextualBanditHedge, ContextualHedge
from skhedge.metrics import neg_regret_scorer
from skhedge.model_selection import RegretSearchCV
from skhedge.pipeline import make_online_pipeline
from skhedge.spaces import Box

N = 600
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "city": RNG.choice(["Oslo", "Rome", "Lima"], N),
        "heat": RNG.normal(20, 5, N),
        "holiday": RNG.random(N) < 0.2,
    }
)
LEVELS = TABLE["city"].map({"Oslo": 20, "Rome": 50, "Lima": 80}).to_numpy()
DEMAND = pd.Series(LEVELS + RNG.normal(0, 2, N))
LEARNER = ContextualHedge(Box(0, 100), loss="absolute", random_state=0)


@parametrize_with_checks([ContextualHedge(), ContextualBanditHedge(loss="absolute")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def with_gaps(table):
    return table.assign(
        city=table["city"].where(table.index % 11 > 0),
        heat=table["heat"].where(table.index % 7 > 0),
    )


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table.astype({"city": "category"}),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object),
        lambda table: table.assign(heat=table["heat"].map(repr, na_action="ignore")),
        lambda table: table.to_numpy(),
        lambda table: table.to_dict("records"),
        lambda table: pl.DataFrame(table.replace({np.nan: None}).to_dict("list")),
    ],
)
def test_a_table_in_any_form_gives_the_same_actions(form):
    expected = clone(LEARNER).play(with_gaps(TABLE), DEMAND)
    actions = clone(LEARNER).play(form(with_gaps(TABLE)), DEMAND.to_numpy())
    assert_array_equal(actions, expected)
    assert np.median(np.abs(expected[0] - LEVELS)) < 2


@pytest.mark.parametrize("kind", ["dict", "Series", "frame"])
def test_single_rows_give_the_same_actions(kind):
    table, learner = with_gaps(TABLE)[:80], clone(LEARNER)
    expected = clone(LEARNER).play(table, DEMAND[:80]).to_numpy()
    for t in range(len(table)):
        row = {"dict": table.iloc[t].to_dict(), "Series": table.iloc[t]}.get(
            kind, table[t : t + 1]
        )
        assert learner.sample(row) == expected[t]
        learner.partial_fit(row, DEMAND[t])


def test_a_new_category_gets_an_action_and_is_then_learnt():
    learner = clone(LEARNER).fit(TABLE, DEMAND)
    new = TABLE.assign(city=TABLE["city"].replace("Rome", "Pune"))
    assert 0 <= learner.predict(new).min() <= learner.predict(new).max() <= 100
    learner.partial_fit(new, DEMAND.where(new["city"] != "Pune", 5))
    row = {"holiday": False, "heat": 20.0, "city": "Pune"}
    assert learner.predict(row) == pytest.approx(5, abs=5)


def test_dates_and_numbered_categories_are_features():
    days = pd.date_range("2020", periods=N, tz="UTC")[RNG.permutation(N)]
    table = pd.DataFrame({"day": days, "store": pd.Categorical(LEVELS * 7 % 11)})
    y = LEVELS / 2 + (days - days.min()).days.to_numpy() / 15
    guesses = clone(LEARNER).fit(table, y).predict(table)
    assert np.abs(guesses[:, 0] - y).mean() < 2


def test_text_among_numbers_and_other_columns_are_refused():
    table = TABLE.astype({"heat": object})
    table.loc[5, "heat"] = "n/a"
    with pytest.raises(ValueError, match=r"'n/a' among numbers, at row 5 .*'heat'"):
        clone(LEARNER).fit(table, DEMAND)
    with pytest.raises(ValueError, match="feature names should match"):
        clone(LEARNER).fit(TABLE, DEMAND).predict(TABLE.iloc[:, ::-1])
    with pytest.raises(ValueError, match="index of y differs"):
        clone(LEARNER).fit(TABLE, DEMAND[::-1])
    with pytest.raises(ValueError, match="The limit is 1,000"):
        clone(LEARNER).fit(np.zeros((2, 1001)), [1, 2])


def encoder():
    return make_column_transformer(
        (OneHotEncoder(), ["city"]), (StandardScaler(), ["heat"]), sparse_threshold=1
    )


def test_a_stock_pipeline_in_a_grid_search():
    grid = {"contextualhedge__theta": [1e-6, "auto"]}
    search = GridSearchCV(
        make_pipeline(encoder(), LEARNER), grid, cv=TimeSeriesSplit(2)
    )
    assert search.fit(TABLE, DEMAND).best_params_ == {"contextualhedge__theta": "auto"}
    assert np.abs(search.predict(TABLE)[:, 0] - LEVELS).mean() < 1.5


def test_an_online_pipeline_in_a_regret_search():
    pipeline = make_online_pipeline(encoder(), LEARNER, warm_up=30)
    grid = {"contextualhedge__theta": [1e-6, "auto"]}
    search = RegretSearchCV(pipeline, grid).fit(TABLE[:500], DEMAND[:500])
    assert search.best_params_ == {"contextualhedge__theta": "auto"}
    assert search.best_score_ == pytest.approx(-search.average_regret_)
    first = search.sample(TABLE[500:501], within=Box(0, 10))
    rest = search.play(TABLE[500:], DEMAND[500:], within=[Box(0, 10)] + [None] * 99)
    assert rest.iloc[0, 0] == first <= 10
    assert np.abs(search.predict(TABLE)[:, 0] - LEVELS).mean() < 1.5
    assert neg_regret_scorer(search, TABLE, DEMAND) > 10
    assert RegretSearchCV(LEARNER).fit(TABLE, DEMAND).best_score_ > 10


def test_a_bandit_streams_through_an_online_pipeline():
    bandit = ContextualBanditHedge(Box(0, 100), random_state=0)
    pipeline = make_online_pipeline(StandardScaler(), bandit)
    X = LEVELS[:, None] * 1e4
    for rows in np.arange(N).reshape(-1, 30):
        actions, density = pipeline.sample(X[rows], return_density=True)
        losses = np.abs(actions[:, 0] - LEVELS[rows])
        pipeline.partial_fit(X[rows], losses, actions=actions, density=density)
    assert np.abs(pipeline.predict(X)[:, 0] - LEVELS).mean() < 8


CITIES = TABLE.groupby("city").head(1).sort_values("city")  # Lima, Oslo, Rome


def assert_knows_the_cities(learner, atol=5):
    assert_allclose(learner.predict(CITIES)[:, 0], [80, 20, 50], atol=atol)


@pytest.mark.parametrize("row", [3, 200])
def test_a_wild_target_does_not_spoil_the_model(row):
    is_wild = np.arange(N) == row
    assert_knows_the_cities(clone(LEARNER).fit(TABLE, DEMAND.mask(is_wild, 1e9)))
    tried = np.random.default_rng(1).uniform(0, 100, N)
    losses = (tried - DEMAND).abs().mask(is_wild, 1e9)
    bandit = ContextualBanditHedge(Box(0, 100), random_state=0)
    assert_knows_the_cities(bandit.fit(TABLE, losses, actions=tried), atol=15)


def test_a_run_of_wild_targets_is_forgotten():
    learner = clone(LEARNER).set_params(discount=0.98)
    learner.fit(TABLE, DEMAND.mask(DEMAND.index.isin(range(50, 60)), 1e7))
    assert_knows_the_cities(learner.partial_fit(TABLE, DEMAND), atol=20)


def test_a_constant_target_is_followed_within_a_subset():
    learner = clone(LEARNER).fit(TABLE, np.full(N, 30))
    assert_allclose(learner.sample(CITIES, within=Box(0, 90)), 30, atol=3)
    assert_allclose(learner.predict(CITIES, within=Box(40, 90)), 40, atol=1)


def test_an_estimator_waits_for_enough_rounds():
    learner = clone(LEARNER).set_params(estimator=KNeighborsRegressor(30))
    assert_knows_the_cities(learner.fit(TABLE, DEMAND), atol=10)
    with pytest.raises(ValueError, match=r"estimator failed on .* n_neighbors"):
        learner.set_params(estimator__n_neighbors=N).fit(TABLE, DEMAND)
    with pytest.raises(TypeError, match="must be a regressor"):
        learner.set_params(estimator=LogisticRegression()).fit(TABLE, DEMAND)


def test_a_category_is_the_same_as_text_and_as_a_number():
    codes = pd.DataFrame({"zip": LEVELS.astype(str)}, dtype="category")
    learner = clone(LEARNER).fit(codes, DEMAND)
    for rows in [[20], [80]], [[20.0], [80.0]], [["20"], ["80"]]:
        assert_allclose(learner.predict(rows)[:, 0], [20, 80], atol=5)


def test_numbers_in_a_column_of_text_are_refused():
    learner = clone(LEARNER).fit(TABLE, DEMAND)
    with pytest.raises(ValueError, match="held only text"):
        learner.predict(np.array([[1.0, 20.0, 0.0]]))


@pytest.mark.parametrize(
    "spell",
    [
        lambda i: f"{i},5",
        lambda i: f"${i}",
        lambda i: f"{i}%",
        lambda i: f"01/02/{1900 + i}",
        lambda i: str(i) if i % 3 else "-",
    ],
)
def test_numbers_in_other_spellings_do_not_become_categories(spell):
    table = TABLE.assign(heat=[spell(i) for i in range(N)])
    with pytest.raises(ValueError, match=r"among numbers.*'heat'"):
        clone(LEARNER).fit(table, DEMAND)


def test_dates_as_text_or_periods_and_empty_text():
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(LEVELS, "D"))
    days += pd.to_timedelta(np.arange(N) % 20, "D")
    days[::7] = pd.NaT
    text = days.dt.strftime("%Y-%m-%d").fillna("")
    expected = clone(LEARNER).play(days.to_frame(), DEMAND)
    for column in text, days.dt.to_period("D"):
        assert_array_equal(clone(LEARNER).play(column.to_frame(), DEMAND), expected)


def test_targets_and_actions_are_matched_by_name():
    both = pd.DataFrame({"a": DEMAND, "b": 100 - DEMAND})
    whole = clone(LEARNER).set_params(loss=lambda s, X, y: abs(s.T - y[:, :1]))
    bandit = ContextualBanditHedge(Box([0, 0], [100, 100]), random_state=0)

    def learnt(later):
        first = clone(whole).fit(TABLE, both)
        second = clone(bandit).fit(TABLE, DEMAND, actions=both)
        first, second = pickle.loads(pickle.dumps((first, second)))
        first.partial_fit(TABLE, later)
        second.partial_fit(TABLE, DEMAND, actions=later)
        return np.hstack([first.predict(CITIES), second.predict(CITIES)])

    for later in both[["b", "a"]], both[["b", "a"]].to_dict("list"):
        assert_array_equal(learnt(later), learnt(both))
    with pytest.raises(ValueError, match="y has the columns"):
        learnt(both.rename(columns={"a": "c"}))


def unsold(prices, X, worth):
    return np.where(worth[:, None] >= prices.T, -prices.T, 0)


def test_features_set_the_price_where_few_would_pay_anything():
    rng = np.random.default_rng(0)
    is_rich = rng.random(10_000) < 0.5
    worth = np.where(is_rich, 16, 8) * rng.normal(1, 0.03, len(is_rich))
    worth *= rng.random(len(worth)) < 0.1
    learner = ContextualHedge(Box(0, 20), loss=unsold, random_state=0)
    prices = learner.fit(is_rich[:, None], worth).predict([[0], [1]])[:, 0]
    assert_allclose(prices, [7.55, 15.1], rtol=0.04)  # two deviations below the mean


def test_a_table_that_is_sorted_by_store_leaves_no_store_forgotten():
    rng, means = np.random.default_rng(0), np.array([4, 16, 8])
    codes = np.arange(3).repeat(10_000)
    stores, worth = np.array([*"abc"])[codes, None], rng.normal(means[codes], 0.5)
    tried = rng.uniform(0, 20, len(worth))
    bandit = ContextualBanditHedge(Box(0, 20), random_state=0)
    bandit.fit(stores, -tried * (tried <= worth), actions=tried)
    whole = ContextualHedge(Box(0, 20), loss=unsold, random_state=0).fit(stores, worth)
    for learner in bandit, whole:
        assert_allclose(
            learner.predict([[*s] for s in "abc"])[:, 0], means - 1, atol=0.7
        )


def test_an_estimator_sees_every_level_of_a_category():
    rng = np.random.default_rng(0)
    codes, means = rng.integers(150, size=3000), rng.uniform(3, 18, 150)
    products = pd.DataFrame({"product": pd.Categorical(codes)})
    learner = ContextualHedge(Box(0, 20), estimator=Ridge(0.01), random_state=0)
    guesses = learner.fit(products, rng.normal(means[codes], 0.3)).predict(products)
    assert np.abs(guesses[:, 0] - means[codes]).mean() < 0.15


def test_the_categories_of_polars_are_not_read_as_numbers():
    postcodes = pl.DataFrame({"zip": pl.Series(["20", "10"] * 9, dtype=pl.Categorical)})
    learner = ContextualHedge(Box(0, 20)).fit(postcodes, np.arange(18))
    assert learner.categories_ == {0: ["20", "10"]}


def test_the_best_guess_follows_the_features_while_the_target_is_constant():
    X = np.random.default_rng(0).uniform(0, 10, (200, 1))
    learner = ContextualHedge(Box(0, 10), loss=lambda s, X, y: (s.T - X) ** 2)
    guesses = learner.fit(X, np.ones(200)).predict([[1], [9]])
    assert_allclose(guesses, [[1], [9]], atol=0.1)


def test_a_pipeline_estimates_its_loss_from_a_log():
    rng = np.random.default_rng(0)
    X, tried = rng.random((200, 2)), rng.random(200)
    log = {"y": (tried - X[:, 0]) ** 2, "actions": tried}
    bandit = ContextualBanditHedge(Box(0, 1), random_state=0)
    pipeline = make_online_pipeline(StandardScaler(), bandit).fit(X, **log)
    estimate = pipeline.estimate_loss(X, **log, density=1)
    assert estimate.loss == -pipeline.score(X, **log, density=1)


def stocking(orders, X, demand):
    short = demand[:, None] - orders.T
    return np.maximum(4 * short, -short)


def demand_and_least_loss(n):
    """Normal demand around a feature. The best order loses 5 σ φ(Φ⁻¹(0.8))."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 1))
    return X, rng.normal(50 + 10 * X[:, 0], 2), 5 * 2 * 0.28


def test_a_space_that_is_far_too_wide_costs_little_in_the_end():
    X, demand, least = demand_and_least_loss(8000)
    learner = ContextualHedge(Box(0, 10_000), loss=stocking, random_state=0)
    short = (demand - learner.play(X, demand)[:, 0])[-2000:]
    assert np.maximum(4 * short, -short).mean() == pytest.approx(least, rel=0.12)


def test_many_wild_targets_are_forgotten():
    X, demand, least = demand_and_least_loss(22_000)
    demand[:2000:50] = 999_999
    learner = ContextualHedge(Box(0, 100), loss=stocking, random_state=0)
    short = (demand - learner.play(X, demand)[:, 0])[-3000:]
    assert np.maximum(4 * short, -short).mean() == pytest.approx(least, rel=0.12)


def test_a_pipeline_matches_named_targets_by_name():
    X = np.random.default_rng(0).normal(size=(100, 2))
    targets = pd.DataFrame(X + np.array([2, 8]), columns=["a", "b"])
    learner = ContextualHedge(
        Box([0, 0], 10), loss=lambda s, X, y: abs(s[:, 0] - y[:, :1]), random_state=0
    )
    in_order, swapped = (
        make_online_pipeline(StandardScaler(), learner)
        .fit(X, targets)
        .partial_fit(X, targets[names])
        for names in (["a", "b"], ["b", "a"])
    )
    assert swapped.cumulative_loss_ == in_order.cumulative_loss_


def test_a_frozen_encoder_takes_text():
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city"]), (StandardScaler(), ["heat"])
    )
    table = TABLE[["city", "heat"]]
    learner = ContextualHedge(Box(0, 100), random_state=0)
    online = make_online_pipeline(FrozenEstimator(encoder.fit(table)), learner)
    stock = make_pipeline(encoder, learner).fit(table, DEMAND)
    rows = [{"city": "Oslo", "heat": 20.0}, {"city": "Rome", "heat": 20.0}]
    online.fit(table, DEMAND)
    expected = stock.predict(pd.DataFrame(rows))
    assert_allclose(np.vstack([online.predict(row) for row in rows]), expected)


def test_a_search_routes_a_log_through_an_online_pipeline():
    orders = np.random.default_rng(0).uniform(0, 100, N)
    log = {"actions": orders, "density": np.full(N, 0.01)}
    with sklearn.config_context(enable_metadata_routing=True):
        learner = ContextualBanditHedge(Box(0, 100), random_state=0)
        learner.set_fit_request(actions=True, density=True)
        learner.set_score_request(actions=True, density=True)
        scores = [
            GridSearchCV(make(learner), {}, cv=2, error_score="raise")
            .fit(TABLE, abs(orders - DEMAND), **log)
            .best_score_
            for make in (make_pipeline, make_online_pipeline)
        ]
    assert_allclose(*scores)


def test_long_ids_stay_apart():
    ids = 10**17 + np.arange(N) % 3
    table = pd.DataFrame({"shop": pd.Categorical(ids), "heat": TABLE["heat"]})
    learner = ContextualHedge(Box(0, 100)).fit(table[:20], DEMAND[:20])
    assert learner.categories_ == {0: [str(one) for one in ids[:3]]}
