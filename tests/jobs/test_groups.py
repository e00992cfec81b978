"""`ByGroup` against learners of their own."""

import copy
import os
import pickle
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import MaxAbsScaler

import skhedge
from skhedge.compose import ByGroup
from skhedge.forecasting import ExpertAggregator
from skhedge.linear_model import OnlineClassifier
from skhedge.model_selection import RegretSearchCV
from skhedge.pipeline import make_online_pipeline
from skhedge.portfolio import UniversalPortfolio
from skhedge.spaces import Ball, Box

RNG = np.random.default_rng(0)
N = 90
X, Y = RNG.uniform(0.9, 1.1, (N, 3)), RNG.uniform(0.9, 1.1, N)
KEYS = RNG.choice(["a", "b", "c", "d"], N, p=[0.5, 0.3, 0.15, 0.05])
CUBE = Box([0] * 3, [1, 2, 3])


def wavy(s, X, y):
    return np.sin(X @ s.T - y[:, None])


STACKED = [
    ExpertAggregator(),
    ExpertAggregator("pinball", quantile=0.8, offset=True),
    skhedge.OnlineGradientDescent(CUBE, loss="squared", discount=0.9),
    skhedge.OnlineGradientDescent(loss="log_wealth"),
    skhedge.FollowTheRegularizedLeader(loss="absolute", track_regret=False),
    skhedge.OnlineNewtonStep(CUBE, loss="squared"),
    skhedge.CoverHedge(cover=30, loss="log_wealth", random_state=0),
    skhedge.CoverHedge(
        CUBE, cover=40, loss=wavy, alpha=0.3, discount=0.9, random_state=0
    ),
]
LOOPED = [
    ExpertAggregator(delay=2),
    skhedge.OnlineNewtonStep(loss="log_wealth"),
    skhedge.OnlineGradientDescent(Ball([0] * 3, 1), start="random", random_state=0),
    skhedge.ContinuumHedge(random_state=0),
    skhedge.BanditHedge(CUBE, loss="squared", random_state=0),
    skhedge.ContextualHedge(Box(0, 2), random_state=0),
    UniversalPortfolio(fee=0.01, random_state=0),
    make_online_pipeline(MaxAbsScaler(), skhedge.CoverHedge(cover=9, random_state=0)),
]


@pytest.fixture(params=STACKED + LOOPED, ids=lambda one: type(one).__name__)
def estimator(request):
    return request.param


def test_each_key_gets_what_its_own_learner_would(estimator):
    by_key = ByGroup(estimator)
    played = np.concatenate(
        [
            by_key.play(X[rows], Y[rows], groups=KEYS[rows])
            for rows in np.split(np.arange(N), [1, 5, 60])
        ]
    )
    assert sorted(by_key.groups_) == ["a", "b", "c", "d"]
    for key in by_key:
        own, rows = clone(by_key[key]), key == KEYS
        assert_allclose(played[rows], own.play(X[rows], Y[rows]), atol=1e-9)
        for name in "cumulative_loss_", "regret_", "average_loss_", "weights_history_":
            if hasattr(own, name):
                assert_allclose(
                    getattr(by_key[key], name), getattr(own, name), atol=1e-6
                )
        assert_allclose(
            by_key[key].play(X[:3], Y[:3]), own.play(X[:3], Y[:3]), atol=1e-9
        )


def test_other_keys_and_their_order_do_not_matter(estimator):
    together = ByGroup(estimator).play(X, Y, groups=KEYS)
    rows = np.argsort(KEYS, kind="stable")
    rows = np.concatenate([rows[KEYS[rows] == key] for key in "cb"])
    assert_allclose(
        ByGroup(estimator).play(X[rows], Y[rows], groups=KEYS[rows]), together[rows]
    )


def test_copies_go_on_alike_and_apart(estimator):
    by_key = ByGroup(estimator).fit(X[:50], Y[:50], groups=KEYS[:50])
    copies = [copy.copy(by_key), pickle.loads(pickle.dumps(by_key))]
    expected = by_key.play(X[50:], Y[50:], groups=KEYS[50:])
    for other in copies:
        assert_allclose(other.play(X[50:], Y[50:], groups=KEYS[50:]), expected)


def test_a_bad_row_names_its_key_and_changes_nothing(estimator):
    by_key, twin = (ByGroup(estimator).fit(X, Y, groups=KEYS) for _ in range(2))
    bad, keys = X[:6].copy(), ["a", "new", "b", "c", "b", "d"]
    bad[4, 1] = np.inf
    with pytest.raises(ValueError, match=r"key 'b'.*infinity at row 1, column 1"):
        by_key.partial_fit(bad, Y[:6], groups=keys)
    assert "new" not in by_key
    assert_array_equal(by_key.play(X, Y, groups=KEYS), twin.play(X, Y, groups=KEYS))


def test_a_key_that_is_dropped_starts_afresh(estimator):
    by_key, twin = (ByGroup(estimator).fit(X, Y, groups=KEYS) for _ in range(2))
    del by_key[KEYS[0]]
    with pytest.raises(KeyError, match="has not been seen"):
        by_key[KEYS[0]]
    played, is_new = by_key.play(X, Y, groups=KEYS), KEYS[0] == KEYS
    assert_allclose(played[is_new], ByGroup(estimator).play(X, Y, groups=KEYS)[is_new])
    assert_allclose(played[~is_new], twin.play(X, Y, groups=KEYS)[~is_new])


def test_the_score_weighs_those_of_the_keys():
    by_key = ByGroup(ExpertAggregator()).fit(X, Y, groups=KEYS)
    scores = [by_key[key].score(X[key == KEYS], Y[key == KEYS]) for key in KEYS]
    assert by_key.score(X, Y, groups=KEYS) == pytest.approx(np.mean(scores))


@pytest.mark.parametrize("kind", [skhedge.CoverHedge, skhedge.ContinuumHedge])
def test_draws_are_those_of_the_own_learners_and_differ_between_keys(kind):
    by_key = ByGroup(kind(Box(0, 1), random_state=0))
    first = by_key.sample(groups=[1, 2, 1])
    assert len(set(first.flat)) == 3
    own = clone(by_key[1])
    assert_array_equal(first[[0, 2]], np.vstack([own.sample(), own.sample()]))
    assert by_key[1].sample() == own.sample()
    by_key.partial_fit([[1.0], [-1.0]], groups=[1.0, 2])
    assert_allclose(by_key.sample(groups=[1]), own.partial_fit([1.0]).sample())
    narrowed = by_key.sample(groups=[2, 1], within=[Box(0, 0.1), Box(0.9, 1)])
    assert narrowed[0] <= 0.1 < 0.9 <= narrowed[1]
    by_key.partial_fit([lambda s: s[:, 0], lambda s: -s[:, 0]], groups=[1, 3])
    assert [by_key[key].n_rounds_ for key in by_key] == [2, 1, 1]


def test_features_feedback_and_classes_reach_the_learners():
    shops = ByGroup(skhedge.ContextualBanditHedge(Box(0, 1), random_state=0))
    table = pd.DataFrame({"shop": KEYS, "day": np.where(X[:, 0] > 1, "Mon", "Sat")})
    actions, density = shops.sample(table, groups="shop", return_density=True)
    shops.partial_fit(table, Y, groups="shop", actions=actions, density=density)
    assert shops["b"].cumulative_loss_ == pytest.approx(Y[KEYS == "b"].sum())
    labels = np.where((X[:, 0] > 1) == (KEYS == "a"), "yes", "no")
    models = ByGroup(OnlineClassifier()).fit(
        X, labels, groups=KEYS, classes=["no", "yes"]
    )
    assert np.mean(models.predict(X, groups=KEYS) == labels) > 0.8


LONG = pd.DataFrame(
    {
        "unique_id": KEYS,
        "ds": pd.Timestamp("2024")
        + pd.to_timedelta(pd.Series(KEYS).groupby(KEYS).cumcount(), "D"),
        "cutoff": pd.Timestamp("2023"),
        "y": Y,
        **dict(zip(["ets", "naive", "theta"], X.T)),
        "ets-lo-90": 0.0,
    }
)


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.set_index("unique_id"),
        lambda table: table.set_index(["unique_id", "ds"]),
        lambda table: table.set_index(["ds", "unique_id"]).rename_axis([None, None]),
        lambda table: table.astype({"ds": str, "unique_id": "category"}),
        lambda table: pl.DataFrame(table.to_dict("list")),
    ],
)
@pytest.mark.parametrize("delay", [0, 1])
def test_long_tables(form, delay):
    by_key, twin = (ByGroup(ExpertAggregator(delay=delay)) for _ in range(2))
    forecasts = by_key.play(form(LONG[:80]))
    assert_allclose(forecasts, twin.play(X[:80], Y[:80], groups=KEYS[:80]))
    assert list(by_key["a"].feature_names_in_) == ["ets", "naive", "theta"]
    assert_allclose(
        by_key.predict(form(LONG[80:])), twin.predict(X[80:], groups=KEYS[80:])
    )
    with pytest.raises(ValueError, match=f"key '{KEYS[79]}'.* does not follow"):
        by_key.partial_fit(form(LONG[79:]))


def test_without_it_a_long_table_is_refused_but_hours_of_a_day_are_not():
    indexed = LONG.set_index(["unique_id", "ds"])[["ets", "naive"]]
    by_date = indexed.swaplevel().sort_index()
    numbered = by_date.rename(index=ord, level=1).rename_axis(["ds", "store_id"])
    for table in LONG, indexed.sort_index(), by_date, numbered:
        with pytest.raises(ValueError, match=r"several streams.*ByGroup"):
            ExpertAggregator().fit(table, Y)
    ExpertAggregator().fit(numbered.rename_axis(["ds", "hour"]), Y)


def test_one_key_with_prices_for_relatives_is_refused():
    by_key = ByGroup(skhedge.OnlineGradientDescent(loss="log_wealth"))
    with pytest.raises(ValueError, match=r"key 'c'.*look like prices"):
        by_key.fit(np.where(KEYS[:, None] == "c", 100 * X, X), groups=KEYS)


def test_a_new_expert_joins_every_key():
    by_key = ByGroup(ExpertAggregator()).fit(LONG[:50].drop(columns="naive"))
    absent = LONG.assign(naive=LONG["naive"].where(LONG.index >= 50))
    expected = ByGroup(ExpertAggregator()).play(absent)[50:]
    assert_allclose(by_key.play(LONG[50:]), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass groups="),
        ({"groups": ["a"]}, "X has 2 rows, but groups has 1"),
        ({"groups": ["a", None]}, "key of row 1 is missing"),
        ({"groups": ["a", "b"], "y": [1.0]}, "2 rows, but y has 1"),
        ({"groups": ["a", "b"], "y": None}, "key 'b'.*requires y"),
        ({"groups": ["a", "b"], "X": X[:2, :2]}, "key 'b'.*X has 2 features"),
    ],
)
def test_bad_calls(options, message):
    by_key = ByGroup(ExpertAggregator()).fit(X, Y, groups=KEYS)
    with pytest.raises(ValueError, match=message):
        by_key.partial_fit(**{"X": X[:2], "y": Y[:2]} | options)
    with pytest.raises(ValueError, match="estimator changed"):
        by_key.set_params(estimator__offset=True).partial_fit(X, Y, groups=KEYS)


def test_a_dask_cluster_that_loses_a_worker_changes_nothing(tmp_path):
    marker, home = str(tmp_path / "lost"), os.getpid()

    def fatal_once(s, X, y):
        if os.getpid() != home and not os.path.exists(marker):
            open(marker, "w").close()
            os._exit(1)
        return np.sin(X @ s.T - y[:, None])

    keys = np.arange(3000) % 1000
    rows = np.arange(3000) % N
    estimators = [
        skhedge.CoverHedge(CUBE, cover=2000, loss=fatal_once, random_state=0),
        ExpertAggregator(delay=1),
    ]
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options, host="127.0.0.1") as cluster, Client(cluster):
        for estimator in estimators:
            expected = ByGroup(estimator).play(X[rows], Y[rows], groups=keys)
            with joblib.parallel_config(backend="dask"):
                by_key = ByGroup(estimator, n_jobs=2).fit(
                    X[rows[:1000]], Y[rows[:1000]], groups=keys[:1000]
                )
                played = by_key.play(X[rows[1000:]], Y[rows[1000:]], groups=keys[1000:])
            assert_allclose(played, expected[1000:])
    assert os.path.exists(marker)


THREE_KEYS = pd.DataFrame(
    {"unique_id": np.arange(N) % 3, "ds": np.arange(N) // 3, "y": Y, "p": X[:, 0]}
).assign(q=X[:, 1])


def test_the_target_of_an_indexed_long_table_is_no_expert():
    indexed = THREE_KEYS.set_index(["unique_id", "ds"])
    by_key = ByGroup(ExpertAggregator()).fit(indexed, indexed["y"])
    assert list(by_key[1].feature_names_in_) == ["p", "q"]
    expected = ByGroup(ExpertAggregator()).fit(THREE_KEYS).predict(THREE_KEYS)
    assert_array_equal(by_key.predict(indexed), expected)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_column_of_keys_is_no_expert(library):
    table = library.DataFrame({"store": np.arange(N) % 3, "p": X[:, 0], "q": X[:, 1]})
    by_key = ByGroup(ExpertAggregator()).fit(table, Y, groups=table["store"])
    assert list(by_key[1].feature_names_in_) == ["p", "q"]


def test_other_tables_keep_columns_that_have_nixtlas_names():
    table = pd.DataFrame(X, columns=["x", "y", "cutoff"])
    descents = ByGroup(skhedge.OnlineGradientDescent()).fit(table, groups=KEYS)
    aggregators = ByGroup(ExpertAggregator()).fit(table, Y, groups=KEYS)
    for by_key in descents, aggregators:
        assert list(by_key["a"].feature_names_in_) == list(table)
    own = aggregators["a"].predict(table)[KEYS == "a"]
    assert_allclose(aggregators.predict(table, groups=KEYS)[KEYS == "a"], own)


def test_named_columns_of_actions_are_matched_by_name():
    actions = pd.DataFrame(X[:, :2] * [1, 1.5], columns=["price", "bid"])
    bandits = ByGroup(skhedge.ContextualBanditHedge(Box([0, 0], 2), random_state=0))
    saved = pickle.dumps(bandits.fit(X, Y, actions=actions, groups=KEYS))
    in_order, swapped = (
        pickle.loads(saved).partial_fit(X, Y, actions=actions[names], groups=KEYS)
        for names in (["price", "bid"], ["bid", "price"])
    )
    assert_array_equal(swapped.sample(X, groups=KEYS), in_order.sample(X, groups=KEYS))


def test_play_names_its_columns_as_one_learner_does():
    fan = ByGroup(ExpertAggregator("pinball", quantile=[0.9, 0.1]))
    assert list(fan.play(THREE_KEYS)) == [0.9, 0.1]
    assets = pd.DataFrame(X, columns=list("abc"))
    for loss, names in ("linear", list("abc")), (wavy, [0, 1, 2]):
        descents = ByGroup(skhedge.OnlineGradientDescent(CUBE, loss=loss))
        assert list(descents.play(assets, Y, groups=KEYS)) == names


def test_the_score_passes_on_its_options():
    by_key, weights = ByGroup(ExpertAggregator()).fit(THREE_KEYS), X[:, 2] ** 20
    own = [
        by_key[key].score(rows[["p", "q"]], rows["y"], weights[rows.index])
        for key, rows in THREE_KEYS.groupby("unique_id")
    ]
    expected = np.average(own, weights=np.bincount(THREE_KEYS["unique_id"], weights))
    assert by_key.score(THREE_KEYS, sample_weight=weights) == pytest.approx(expected)


def test_a_loss_that_needs_a_target_finds_the_column_y():
    table = THREE_KEYS.drop(columns="ds").rename(columns={"unique_id": "store"})
    descents = ByGroup(skhedge.OnlineGradientDescent(loss="squared"))
    assert list(descents.fit(table, groups="store")[0].feature_names_in_) == ["p", "q"]


def test_searches_play_on_a_frame():
    search = RegretSearchCV(skhedge.OnlineGradientDescent(), {"theta": [0.1, 1]})
    assets = pd.DataFrame(X, columns=list("abc"))
    searches = ByGroup(search).fit(assets, groups=KEYS)
    own = searches["a"].play(assets[KEYS == "a"])
    pd.testing.assert_frame_equal(searches.play(assets, groups=KEYS)[KEYS == "a"], own)


def test_pipelines_keep_their_column_names_and_skip_their_warm_up():
    encoder = make_column_transformer((MaxAbsScaler(), ["a", "c"]))
    pipeline = make_online_pipeline(encoder, skhedge.OnlineGradientDescent(), warm_up=2)
    table, keys = pd.DataFrame(X, columns=list("abc")), np.arange(N) % 2
    by_key = ByGroup(pipeline)
    played = [by_key.play(table[at], groups=keys[at]) for at in np.s_[:40, 40:]]
    assert played[0][:4].isna().all(axis=None)
    assert_allclose(pd.concat(played)[4::2], pipeline.play(table[::2]))


def test_classifiers_give_their_chances():
    by_key = ByGroup(OnlineClassifier()).fit(X, Y > 1, groups=np.arange(N) % 2)
    chances = by_key.predict_proba(X, groups=np.arange(N) % 2)
    assert_allclose(chances[::2], by_key[0].predict_proba(X[::2]))


def test_a_key_with_a_missing_part_and_several_samples_are_refused():
    descents = ByGroup(skhedge.OnlineGradientDescent(CUBE))
    with pytest.raises(ValueError, match="key of row 1 is missing"):
        descents.partial_fit(X[:2], groups=[("a", 1), ("a", np.nan)])
    with pytest.raises(TypeError, match="repeat the key"):
        descents.sample(groups=["a"], n_samples=2)


@pytest.mark.parametrize("index", [["unique_id"], ["store", "t"]])
def test_one_learner_refuses_streams_without_dates(index):
    table = THREE_KEYS.assign(
        store=THREE_KEYS["unique_id"], t=THREE_KEYS["ds"]
    ).set_index(index)
    with pytest.raises(ValueError, match="ByGroup"):
        ExpertAggregator().fit(table[["p", "q"]], Y)
    by_key = ByGroup(ExpertAggregator()).fit(table[["p", "q"]], Y)
    assert list(by_key.groups_) == [0, 1, 2]


@pytest.mark.parametrize("estimator", STACKED[:3])
@pytest.mark.parametrize("kind", [float, Decimal])
def test_targets_may_be_objects(estimator, kind):
    y = pd.Series(map(kind, Y), dtype=object)
    expected = ByGroup(estimator).fit(X, Y, groups=KEYS)
    learners = pickle.loads(pickle.dumps(ByGroup(estimator).fit(X, y, groups=KEYS)))
    assert_allclose(learners.play(X, y, groups=KEYS), expected.play(X, Y, groups=KEYS))


@pytest.mark.parametrize("missing", [None, pd.NA])
@pytest.mark.parametrize("dtype", [object, "Float64"])
def test_a_missing_target_has_any_spelling(missing, dtype):
    y = pd.Series([missing, *Y[1:]], dtype=dtype)
    played = [
        ByGroup(ExpertAggregator()).play(X, target, groups=KEYS)
        for target in (y, [np.nan, *Y[1:]])
    ]
    assert_array_equal(*played)


def test_a_bad_target_or_date_is_named():
    table = pd.DataFrame({"unique_id": list("pqpq"), "y": 1.0, "a": 1.5, "b": 2.5})
    with pytest.raises(ValueError, match=r"key 'q'.*'n/a'"):
        ByGroup(ExpertAggregator()).fit(table.assign(y=[1, 2, 1, "n/a"]))
    dates = ["2021-02-27", "2021-02-27", "2021-02-28", "2021-02-30"]
    with pytest.raises(ValueError, match="'2021-02-30', in row 3"):
        ByGroup(ExpertAggregator()).fit(table.assign(ds=dates))
