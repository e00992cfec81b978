"""The estimators at home in scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy.stats import loguniform, uniform
from sklearn.base import clone
from sklearn.model_selection import (
    GridSearchCV,
    RandomizedSearchCV,
    TimeSeriesSplit,
    cross_validate,
    validation_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import skhedge
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.forecasting import ExpertAggregator
from skhedge.linear_model import OnlineClassifier, OnlineRegressor
from skhedge.metrics import make_regret_scorer, neg_regret_scorer
from skhedge.model_selection import RegretSearchCV
from skhedge.pipeline import make_online_pipeline
from skhedge.portfolio import PriceRelatives, UniversalPortfolio
from skhedge.spaces import Box

TUNED = [
    skhedge.ContinuumHedge(),
    skhedge.DualAveraging(regularizer="l2"),
    skhedge.CoverHedge(),
    skhedge.OnlineGradientDescent(),
    skhedge.FollowTheRegularizedLeader(),
    skhedge.LearnerEnsemble(learners=skhedge.OnlineGradientDescent()),
]
ESTIMATORS = [
    *TUNED,
    skhedge.FollowTheLeader(),
    skhedge.OnlineNewtonStep(),
    RegretSearchCV(skhedge.OnlineGradientDescent()),
    make_online_pipeline(MaxAbsScaler(), skhedge.OnlineGradientDescent()),
    OnlineRegressor(),
    OnlineClassifier(),
    ExpertAggregator(),
    UniversalPortfolio(),
]


ORDER_MATTERS = {
    "check_sample_weight_equivalence_on_dense_data": "It shuffles and repeats rounds."
}


@parametrize_with_checks(
    [*ESTIMATORS, *map(PriceRelatives, ["prices", "relatives"])],
    expected_failed_checks=lambda one: (
        ORDER_MATTERS if isinstance(one, ExpertAggregator) else {}
    ),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


class ValidatingAggregator(ExpertAggregator):
    """Gets the checks of input that the aggregator's tag skips for the sake of one."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.no_validation = False
        return tags


@parametrize_with_checks(
    [ValidatingAggregator()],
    expected_failed_checks=lambda _: {
        "check_fit2d_predict1d": "A vector is one round.",
        **ORDER_MATTERS,
    },
)
def test_the_aggregator_checks_its_input(estimator, check):
    check(estimator)


TOO_WIDE = ["check_dtype_object", "check_fit2d_1sample"]
NOT_ACTIONS = [
    "check_dict_unchanged",
    "check_dont_overwrite_parameters",
    "check_estimators_dtypes",
    "check_estimators_fit_returns_self",
    "check_estimators_nan_inf",
    "check_estimators_overwrite_params",
    "check_estimators_pickle",
    "check_f_contiguous_array_estimator",
    "check_fit2d_1feature",
    "check_fit2d_predict1d",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_fit_score_takes_y",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
    "check_pipeline_consistency",
    "check_positive_only_tag_during_fit",
    "check_readonly_memmap_input",
]


def failures_of_the_bandit(bandit):
    failures = dict.fromkeys(TOO_WIDE, "A simplex of 10 assets is over the limit.")
    if bandit.loss is None:
        failures |= dict.fromkeys(NOT_ACTIONS, "The rows are not points of a simplex.")
    return failures


@parametrize_with_checks(
    [skhedge.BanditHedge(), skhedge.BanditHedge(loss="linear")],
    expected_failed_checks=failures_of_the_bandit,
)
def test_scikit_learns_checks_on_the_bandit(estimator, check):
    check(estimator)


S, GRID = make_s_shape(), {"theta": [0.1, 10], "alpha": [0.2, 0.5]}
X = np.random.default_rng(0).normal([0.3, 0], 1, (36, 2))
FRAME = pd.DataFrame(X, pd.date_range("2020", periods=36), ["a", "b"])
STREAMS = {
    "array": X,
    "frame": FRAME,
    "object": make_quadratic_losses(S, 36, random_state=0),
    "functions": [lambda s, x=x: np.abs(s - x).sum(axis=1) for x in X[:18]],
}


@pytest.mark.parametrize("learner", TUNED, ids=lambda m: type(m).__name__)
@pytest.mark.parametrize("kind", STREAMS)
def test_the_last_fold_in_time_is_the_whole_stream(learner, kind):
    learner, stream = (
        clone(learner).set_params(space=Box([0, 0], [1, 1]), random_state=0),
        STREAMS[kind],
    )
    grid = {"theta": [0.1, 10], "alpha": [0.3]}
    search = GridSearchCV(learner, grid, cv=TimeSeriesSplit(2)).fit(stream)
    last = search.cv_results_["split1_test_score"][search.best_index_]
    assert last == pytest.approx(-search.best_estimator_.average_regret_, rel=1e-6)


@pytest.mark.parametrize("kind", STREAMS)
def test_stock_tools_work_as_written(kind):
    learner, stream = skhedge.OnlineGradientDescent(S), STREAMS[kind]
    grid = GridSearchCV(learner, GRID, n_jobs=2).fit(stream)
    scores = cross_validate(grid.best_estimator_, stream, scoring=neg_regret_scorer)
    assert scores["test_score"].mean() == pytest.approx(grid.best_score_)
    curve = validation_curve(
        learner, stream, None, param_name="theta", param_range=[0.1, 10]
    )
    assert_allclose(curve[1].mean(axis=1), grid.cv_results_["mean_test_score"][2:])
    draws = {"theta": loguniform(0.1, 10), "alpha": uniform()}
    scorer = make_regret_scorer(rounds="test")
    drawn = RandomizedSearchCV(learner, draws, n_iter=2, scoring=scorer, cv=2).fit(
        stream
    )
    assert np.isfinite(drawn.cv_results_["mean_test_score"]).all()


def test_hedge_in_a_grid_search_prefers_a_fast_rate_on_a_steady_stream():
    search = GridSearchCV(skhedge.ContinuumHedge(S), GRID).fit(
        make_quadratic_losses(S, 300, random_state=0)
    )
    assert search.best_params_ == {"alpha": 0.2, "theta": 10}


@pytest.mark.parametrize("routing", [False, True])
def test_a_learner_ends_a_stock_pipeline(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), skhedge.ContinuumHedge()).fit(X[:20])
        alone = skhedge.ContinuumHedge().fit(pipeline[0].transform(X))
        assert pipeline.score(X[20:]) == pytest.approx(-alone.average_regret_)
        assert neg_regret_scorer(pipeline, X[20:]) == pipeline.score(X[20:])
        search = GridSearchCV(
            pipeline, {"continuumhedge__theta": [1]}, cv=2, error_score="raise"
        )
        assert np.isfinite(search.fit(X).best_score_)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda m: type(m).__name__)
@pytest.mark.parametrize(
    ("first", "then"), [("ab", "ba"), ("ab", "ac"), ([0, 1], [1, 0])]
)
def test_other_columns_are_refused(estimator, first, then):
    y, table = np.arange(36) % 2, pd.DataFrame(np.exp(X), columns=list(first))
    model = clone(estimator).fit(table, y)
    for method in ("partial_fit", "play", "score"):
        with pytest.raises(ValueError, match="feature names"):
            getattr(model, method, model.score)(table.set_axis(list(then), axis=1), y)
