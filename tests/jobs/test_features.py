"""The learners with features on real tables, in pipelines and in searches."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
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
