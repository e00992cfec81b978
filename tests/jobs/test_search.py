"""Scorers, RegretSearchCV, and work on several cores or a cluster."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhedge import (
    ContinuumHedge,
    CoverHedge,
    FollowTheLeader,
    LearnerEnsemble,
    OnlineGradientDescent,
    OnlineNewtonStep,
)
from skhedge._driver import state
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import LinearLoss, QuadraticLoss
from skhedge.metrics import make_regret_scorer, regret_curve
from skhedge.model_selection import RegretSearchCV
from skhedge.pipeline import make_online_pipeline
from skhedge.spaces import Box

S, T = make_s_shape(), 300
X = np.random.default_rng(0).normal([0.2, 0, 0.1], 1, (T, 3))
GRID = {"theta": [0.01, 0.1, 1, 10, 100], "alpha": [0, 0.25, 0.5, 0.75, 1]}
STREAMS = {
    "steady": make_quadratic_losses(S, T, random_state=0),
    "drifting": QuadraticLoss(np.eye(2), np.linspace([0, 0], [3, 5], T)),
    "adversarial": LinearLoss(
        np.vstack([[0.5, 0.5], np.tile([[-1, -1], [1, 1]], (T // 2, 1))])
    ),
}


@pytest.mark.parametrize("rounds", ["all", "test"])
@pytest.mark.parametrize("loss", ["expected", "realised"])
@pytest.mark.parametrize("against", [None, [0.2, 0.3, 0.5]])
def test_scorers_by_hand(rounds, loss, against):
    learner = CoverHedge(cover=np.eye(3), random_state=0)
    charged = regret_curve(learner, X)["loss"].to_numpy().copy()
    if loss == "realised":
        charged[200:] = np.vecdot(clone(learner).play(X), X)[200:]
    part = slice(200 if rounds == "test" else 0, None)
    means = X[part].mean(axis=0)
    regret = charged[part].mean() - (
        means.min() if against is None else means @ against
    )
    scorer = make_regret_scorer(rounds=rounds, loss=loss, against=against)
    assert scorer(learner.fit(X[:200]), X[200:]) == pytest.approx(-regret)
    assert learner.n_rounds_ == 200


@pytest.mark.parametrize("kind", STREAMS)
def test_the_search_finds_the_true_winner(kind, monkeypatch):
    searches, minimize = [], state.minimize
    monkeypatch.setattr(
        state, "minimize", lambda *a, **k: searches.append(0) or minimize(*a, **k)
    )
    search = RegretSearchCV(ContinuumHedge(S), GRID).fit(STREAMS[kind])
    assert len(searches) == 1
    results = pd.DataFrame(search.cv_results_)
    truth = [
        -ContinuumHedge(S, **p).fit(STREAMS[kind]).average_regret_
        for p in results["params"]
    ]
    assert_allclose(results["mean_test_score"], truth, rtol=1e-9)
    assert search.best_params_ == results["params"][np.argmax(truth)]
    assert search.best_score_ == -search.average_regret_
    assert results["rank_test_score"][search.best_index_] == 1


@pytest.mark.parametrize(
    "grid",
    [
        {"space": [Box([0] * 3, 1), Box([-1] * 3, 2)], "theta": [0.1, 1]},
        [{"loss": ["linear", "squared"]}, {"discount": [0.9]}],
        {"theta": loguniform(0.01, 10)},
    ],
)
@pytest.mark.parametrize("scoring", [None, make_regret_scorer()])
def test_candidates_need_not_face_the_same_losses(grid, scoring):
    search = RegretSearchCV(OnlineGradientDescent(), grid, scoring=scoring).fit(
        X, X[:, 0]
    )
    truth = [
        OnlineGradientDescent(**p).score(X, X[:, 0])
        for p in search.cv_results_["params"]
    ]
    assert_allclose(search.cv_results_["mean_test_score"], truth, rtol=1e-9)
    assert search.n_rounds_ == T


@pytest.mark.parametrize(
    "learner",
    [
        ContinuumHedge(rate=3),
        OnlineGradientDescent(),
        OnlineNewtonStep(),
        FollowTheLeader(),
    ],
)
def test_the_default_grid_scales_with_the_losses(learner):
    small, large = (
        RegretSearchCV(learner, random_state=0).fit(c * X[:100, :2])
        for c in (1e-6, 1e6)
    )
    assert_allclose(
        1e12 * small.cv_results_["mean_test_score"],
        large.cv_results_["mean_test_score"],
        rtol=1e-6,
    )


def test_the_winner_of_pipelines_goes_on_streaming():
    steps = StandardScaler(), OnlineGradientDescent()
    grid = {
        "standardscaler__with_mean": [True, False],
        "onlinegradientdescent__theta": [0.01, 1],
    }
    search = RegretSearchCV(make_pipeline(*steps), grid).fit(X[:40])
    alone = make_online_pipeline(*steps).set_params(**search.best_params_).fit(X[:40])
    assert search.best_score_ == pytest.approx(-alone.average_regret_)
    assert_array_equal(
        search.partial_fit(X[40]).sample(), alone.partial_fit(X[40]).sample()
    )
    assert_array_equal(search.play(X[41:50]), alone.play(X[41:50]))
    assert (
        len(RegretSearchCV(make_pipeline(*steps)).fit(X[:5]).cv_results_["params"])
        == 29
    )


def test_a_failed_candidate_raises():
    with pytest.raises(
        ValueError, match=r"(?s)theta must be.*candidate \{'theta': -1\}"
    ):
        RegretSearchCV(ContinuumHedge(), {"theta": [1, -1]}).fit(X)


def work(**parameters):
    functions = [lambda s, x=x: np.abs(s[:, 0] - x) for x in X[:20, 0]]
    search = RegretSearchCV(
        ContinuumHedge(Box(0, 1)), {"theta": [1, 2, 3]}, random_state=0, **parameters
    )
    curve = regret_curve(
        ContinuumHedge(S, random_state=0), STREAMS["steady"], n_runs=5000, **parameters
    )
    return np.concatenate(
        [
            search.fit(functions).cv_results_["mean_test_score"],
            search.sample(3)[:, 0],
            curve.to_numpy()[1:].ravel(),
        ]
    )


def test_jobs_and_bars_change_nothing(capsys):
    assert_allclose(work(n_jobs=2, verbose=True), work(), rtol=1e-9)
    bars = capsys.readouterr().err
    assert "3/3" in bars
    assert "300/300" in bars


def test_a_dask_cluster_changes_nothing():
    from dask.distributed import Client, LocalCluster

    cluster = LocalCluster(
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster) as client, joblib.parallel_config("dask"):
        remote = work(n_jobs=2)
        assert (
            sum(
                client.run(
                    lambda dask_worker: dask_worker.state.executed_count
                ).values()
            )
            > 3
        )
    assert_allclose(remote, work(), rtol=1e-9)


def test_the_ensemble_is_hedge_over_its_learners():
    learners = [
        OnlineGradientDescent(theta=0.01),
        OnlineGradientDescent(theta=1),
        CoverHedge(cover=6),
    ]
    losses = np.array([regret_curve(one, X)["loss"] for one in learners]).T
    weights = np.exp(-0.3 * (np.cumsum(losses, axis=0) - losses))
    ensemble = LearnerEnsemble(learners=learners, rate=0.3, random_state=0).fit(X)
    assert ensemble.cumulative_loss_ == pytest.approx(
        np.average(losses, 1, weights).sum()
    )
    assert_allclose(
        [one.cumulative_loss_ for one in ensemble.learners_], losses.sum(axis=0)
    )
    assert_allclose(ensemble.sample(20_000).mean(axis=0), ensemble.mean_, atol=0.01)
    curve = regret_curve(ensemble, X, n_runs=2000).iloc[-1]
    assert curve["runs_mean"] == pytest.approx(curve["average_regret"], abs=0.003)


@pytest.mark.parametrize("kind", STREAMS)
def test_the_default_ensemble_is_near_its_best_learner(kind):
    ensemble = LearnerEnsemble(S).fit(STREAMS[kind])
    regrets = [one.regret_ for one in ensemble.learners_]
    assert abs(ensemble.regret_ - min(regrets)) < 0.1 * (max(regrets) - min(regrets))


def test_the_ensemble_takes_its_learners_loss_and_space():
    learner = OnlineNewtonStep(Box([0.1] * 3, 1), loss="log_wealth")
    ensemble = LearnerEnsemble(learners=[learner])
    assert_allclose(ensemble.play(np.exp(X)), clone(learner).play(np.exp(X)))
    with pytest.raises(ValueError, match="share one loss"):
        LearnerEnsemble(learners=[learner], loss="squared").fit(X, X[:, 0])
