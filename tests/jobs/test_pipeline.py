"""OnlinePipeline, and the linear models."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from skhedge import ContinuumHedge, OnlineGradientDescent
from skhedge.forecasting import ExpertAggregator
from skhedge.linear_model import OnlineClassifier, OnlineRegressor
from skhedge.pipeline import make_online_pipeline
from skhedge.spaces import Ball, Box

X = np.random.default_rng(0).normal([5, 0, 1], [1, 10, 0.1], (30, 3))
Y = X @ [0.1, 0.2, 0.7]
LEARNER = OnlineGradientDescent(loss="squared")


def test_a_scaler_knows_only_the_rounds_so_far():
    scaled = [
        StandardScaler().fit(X[: t + 1]).transform(X[t : t + 1])[0] for t in range(30)
    ]
    expected = OnlineGradientDescent(loss="squared").play(np.array(scaled), Y)
    frame = pd.DataFrame(X, pd.date_range("2020", periods=30), list("abc"))
    pipeline = make_online_pipeline(StandardScaler(), "passthrough", LEARNER)
    first = pipeline.play(frame[:10], Y[:10])
    assert first.index.equals(frame.index[:10])
    assert first.columns.equals(frame.columns)
    assert_allclose(first, expected[:10], atol=1e-9)
    assert_allclose(pipeline.sample()[0], expected[10], atol=1e-9)
    pipeline.partial_fit(frame.iloc[10], Y[10])
    assert_allclose(pipeline.play(frame[11:], Y[11:]), expected[11:], atol=1e-9)


def test_a_failed_call_leaves_the_transformers_as_they_were():
    pipeline = make_online_pipeline(StandardScaler(), LEARNER).fit(X[:10], Y[:10])
    with pytest.raises(ValueError, match="requires y"):
        pipeline.partial_fit(X[10:])
    pipeline.score(X[10:], Y[10:])
    assert (
        pipeline.named_steps.standardscaler.n_samples_seen_ == pipeline.n_rounds_ == 10
    )


@pytest.mark.parametrize(
    "step",
    [
        PolynomialFeatures(),
        FunctionTransformer(np.tanh),
        FrozenEstimator(PCA(2).fit(X)),
    ],
)
def test_transformers_that_learn_nothing(step):
    expected = OnlineGradientDescent(loss="squared").play(
        step.fit(X, Y).transform(X), Y
    )
    assert_array_equal(make_online_pipeline(step, LEARNER).play(X, Y), expected)


@pytest.mark.parametrize("step", [PCA(2), SimpleImputer()])
def test_other_transformers_need_a_warm_up(step):
    with pytest.raises(ValueError, match="warm_up"):
        make_online_pipeline(step, LEARNER).fit(X, Y)
    played = make_online_pipeline(step, LEARNER, warm_up=10).play(X, Y)
    rows = step.fit(X[:10]).transform(X[10:])
    assert_allclose(played, OnlineGradientDescent(loss="squared").play(rows, Y[10:]))


@pytest.mark.parametrize(
    ("last", "methods"),
    [
        (LEARNER, {"play", "sample"}),
        (ExpertAggregator(), {"play", "predict"}),
        (OnlineRegressor(), {"predict"}),
        (OnlineClassifier(), {"predict", "predict_proba", "decision_function"}),
    ],
)
def test_a_pipeline_is_of_the_kind_of_its_last_step(last, methods):
    pipeline = make_online_pipeline(StandardScaler(), last)
    names = {"play", "sample", "predict", "predict_proba", "decision_function"}
    assert {name for name in names if hasattr(pipeline, name)} == methods
    assert is_classifier(pipeline) == is_classifier(last)
    assert is_regressor(pipeline) == is_regressor(last)


@pytest.mark.parametrize(
    ("kind", "y", "methods"),
    [
        (OnlineRegressor, Y, ["predict"]),
        (ExpertAggregator, Y, ["predict"]),
        (
            OnlineClassifier,
            np.where(Y > 1, "high", "low"),
            ["predict", "predict_proba", "decision_function"],
        ),
    ],
)
def test_predictions_use_the_latest_scale_and_learn_nothing(kind, y, methods):
    seen = [(X[t] - X[: t + 1].mean(0)) / X[: t + 1].std(0) for t in range(2, 20)]
    model = kind().fit(np.array(seen), y[2:20])
    later = (X[20:] - X[:20].mean(0)) / X[:20].std(0)
    frame = pd.DataFrame(X, pd.date_range("2020", periods=30), list("abc"))
    pipeline = make_online_pipeline(StandardScaler(), kind(), warm_up=2)
    with pytest.raises(NotFittedError):
        pipeline.predict(frame)
    pipeline.fit(frame[:20], pd.Series(y[:20], frame.index[:20]))
    assert pipeline.score(frame[20:], y[20:]) == pytest.approx(
        model.score(later, y[20:])
    )
    for method in methods:
        ours, theirs = getattr(pipeline, method), getattr(model, method)
        assert ours(frame[20:]) == pytest.approx(theirs(later))
    with pytest.raises(ValueError, match="feature names"):
        pipeline.predict(frame[list("cba")])


def test_a_classifier_takes_its_labels_row_by_row_and_in_shuffled_folds():
    y = np.where(X[:, 1] > 0, "up", "down")
    pipeline = make_online_pipeline(StandardScaler(), OnlineClassifier())
    for row, label in zip(X, y):
        pipeline.partial_fit(row, label, classes=["up", "down"])
    assert pipeline.classes_.tolist() == ["down", "up"]
    frame = pd.DataFrame(X, pd.date_range("2020", periods=30)[::-1])
    assert cross_val_score(pipeline, frame, y, cv=2, scoring="roc_auc").min() > 0.8


def test_an_aggregator_still_takes_targets_that_never_came():
    y = np.where(np.arange(30) == 7, np.nan, Y)
    pipeline = make_online_pipeline("passthrough", ExpertAggregator())
    assert_array_equal(pipeline.play(X, y), ExpertAggregator().play(X, y))


@pytest.mark.parametrize("last", [LEARNER, OnlineRegressor()])
@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame])
def test_sparse_output_is_as_good_as_dense(last, wrap):
    kinds, scores = wrap(np.arange(30)[:, None] % 3), []
    for is_sparse in (True, False):
        steps = OneHotEncoder(sparse_output=is_sparse), StandardScaler(), last
        pipeline = make_online_pipeline(*steps, warm_up=3).fit(kinds, Y)
        scores.append(pipeline.score(kinds, Y))
    assert scores[0] == pytest.approx(scores[1])


def test_sparse_output_that_is_too_wide_names_its_step():
    wide = FunctionTransformer(lambda X: csr_array((len(X), 10**8)))
    with pytest.raises(ValueError, match="sparse output of step 'functiontransformer'"):
        make_online_pipeline(wide, LEARNER).fit(X, Y)


@pytest.mark.parametrize(
    ("ours", "theirs", "load"),
    [
        (OnlineRegressor, SGDRegressor, load_diabetes),
        (OnlineClassifier, SGDClassifier, load_breast_cancer),
    ],
)
def test_one_pass_is_no_worse_than_sgds(ours, theirs, load):
    def score(model):
        return cross_val_score(
            make_pipeline(StandardScaler(), model), *load(return_X_y=True)
        ).mean()

    rivals = [
        score(theirs(max_iter=1, tol=None, random_state=seed)) for seed in range(5)
    ]
    assert score(ours()) >= max(rivals)


def test_the_default_regressor_is_ridge_in_any_chunks():
    model = (
        OnlineRegressor(fit_intercept=False).fit(X[:7], Y[:7]).partial_fit(X[7], Y[7])
    )
    ridge = Ridge(fit_intercept=False).fit(X, Y)
    assert_allclose(model.partial_fit(X[8:], Y[8:]).coef_, ridge.coef_, rtol=1e-9)
    assert_allclose(OnlineRegressor().fit(X, Y + 1e9).predict(X) - 1e9, Y, atol=0.2)


def test_coefficients_keep_to_a_ring_under_a_capped_loss():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 2))
    y = features @ [0.3, 0.4] + 50 * (rng.random(200) < 0.2)

    def capped(s, X, y):
        return np.minimum((X @ s.T - y[:, None]) ** 2, 4)

    ring = Ball([0, 0], 3) - Ball([0, 0], 1)
    model = OnlineRegressor(ContinuumHedge(ring, loss=capped, random_state=0)).fit(
        features, y
    )
    assert ring.contains(model.coef_)
    assert_allclose(model.coef_, [0.6, 0.8], atol=0.1)


def test_a_classifier_learns_a_threshold_under_the_zero_one_loss():
    def errors(s, X, y):
        return y[:, None] * (X @ s.T) <= 0

    x = np.random.default_rng(0).uniform(0, 1, (100, 1))
    model = OnlineClassifier(ContinuumHedge(Box([1, -1], [1, 0]), loss=errors))
    for row in x:
        model.partial_fit(row, "high" if row > 0.7 else "low", classes=["high", "low"])
    with pytest.raises(ValueError, match="not one of"):
        model.partial_fit(x[0], "middle")
    model = OnlineClassifier(model.learner).fit(x, x[:, 0] > 0.7)
    assert model.score(x, x[:, 0] > 0.7) == 1
    assert model.intercept_ == pytest.approx(-0.7, abs=0.02)


def test_the_warm_up_takes_its_share_of_the_sample_weights():
    rng = np.random.default_rng(0)
    forecasts, y, weights = rng.random((30, 3)), rng.random(30), rng.random(30)
    pipeline = make_online_pipeline("passthrough", ExpertAggregator(), warm_up=5)
    pipeline.fit(forecasts, y, sample_weight=weights)
    alone = ExpertAggregator().fit(forecasts[5:], y[5:], sample_weight=weights[5:])
    assert_allclose(pipeline.weights_, alone.weights_)


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), MaxAbsScaler()])
def test_a_scaler_skips_missing_values_as_in_a_batch(scaler):
    gappy = X.copy()
    gappy[:4, 0] = gappy[10, 1] = gappy[20] = np.nan
    pipeline = make_online_pipeline(scaler, ExpertAggregator())
    pipeline.fit(gappy[:2], Y[:2]).partial_fit(gappy[2:], Y[2:])
    online, _ = pipeline.named_steps.values()
    assert_allclose(online.transform(X), clone(scaler).fit(gappy).transform(X))


def test_a_pipeline_takes_a_polars_frame_with_dates_and_predicts_for_a_dict():
    columns = dict(zip("abc", X.T))
    days = pd.date_range("2024", periods=len(X)).date
    pipeline = make_online_pipeline(StandardScaler(), OnlineRegressor())
    expected = clone(pipeline).fit(X, Y).predict(X[:1])
    pipeline.fit(pl.DataFrame({"date": list(days), **columns}), Y)
    assert_allclose(pipeline.predict(dict(zip("cba", X[0, ::-1]))), expected)


@pytest.mark.parametrize("dtype", [object, "boolean"])
def test_labels_may_be_objects_and_a_missing_one_is_named(dtype):
    labels = pd.Series(X[:, 1] > 0, dtype=dtype)
    expected = OnlineClassifier().fit(X, X[:, 1] > 0).predict(X)
    assert_array_equal(OnlineClassifier().fit(X, labels).predict(X), expected)
    with pytest.raises(ValueError, match="no label in row 3"):
        OnlineClassifier().fit(X, labels.mask(labels.index == 3))
