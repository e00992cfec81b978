"""Threads lose no round, and looking at an estimator neither searches nor raises."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from estimators import ESTIMATORS, X, Y, fresh, go_on
from numpy.testing import assert_allclose, assert_array_equal
from saved_cases import readings
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

import skhedge as sk
from skhedge.forecasting import ExpertAggregator
from skhedge.linear_model import OnlineRegressor
from skhedge.losses import QuadraticLoss
from skhedge.spaces import Box, Euclidean

N_THREADS = 8


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def in_threads(work):
    with ThreadPoolExecutor(N_THREADS) as pool:
        return list(pool.map(work, range(N_THREADS)))


def n_rounds(model):
    if isinstance(model, ExpertAggregator):
        return len(model.weights_history_)
    return getattr(model, "learner_", model).n_rounds_


@pytest.mark.parametrize("name", sorted(ESTIMATORS.keys() - {"relatives"}))
def test_threads_that_sample_learn_read_and_pickle_lose_no_round(name):
    model, twin = fresh(name).fit(X[:4], Y[:4]), fresh(name).fit(X[:4], Y[:4])

    def work(_):
        for t in range(12):
            if hasattr(model, "sample"):
                model.sample()
            model.partial_fit(X[4], Y[4])
            if t % 4 == 0:
                seen = n_rounds(model)
                assert n_rounds(pickle.loads(pickle.dumps(model))) >= seen > 4 + t
                assert n_rounds(copy.copy(model)) >= seen

    in_threads(work)
    assert n_rounds(model) == 4 + 12 * N_THREADS
    # All rounds are alike, so their order does not matter.
    twin.partial_fit(X[[4] * 12 * N_THREADS], Y[[4] * 12 * N_THREADS])
    assert_allclose(
        go_on(model, X[5:8], Y[5:8]), go_on(twin, X[5:8], Y[5:8]), atol=1e-6
    )


def test_each_price_enters_one_relative():
    relatives = fresh("relatives").fit([[1.0]])
    prices = np.random.default_rng(0).uniform(1, 2, (N_THREADS, 50, 1))
    made = in_threads(lambda i: [*map(relatives.partial_fit_transform, prices[i])])
    assert np.prod(made) == pytest.approx(relatives.last_prices_[0])


@pytest.mark.parametrize(
    ("learner", "loss"),
    [
        (sk.OnlineGradientDescent(Box(0, 1)), np.array([0.5])),
        (sk.ContinuumHedge(Box(0, 1)), QuadraticLoss(1, 0.5)),
    ],
)
def test_readers_cost_a_fast_loop_no_round(learner, loss):
    def work(i):
        for _ in range(2000):
            _ = learner.n_rounds_ if i % 2 else learner.partial_fit(loss)

    in_threads(work)
    assert learner.n_rounds_ == 2000 * N_THREADS // 2


def test_threads_serve_one_bandit():
    bandit = sk.BanditHedge(Box(0, 1), random_state=0)

    def serve(_):
        actions = []
        for t in range(300):
            action, density = bandit.sample(return_density=True)
            bandit.partial_fit(action, action[0], density if t % 2 else None)
            actions.append(action.item())
        return actions

    actions = np.ravel(in_threads(serve))
    assert bandit.n_rounds_ == len(set(actions)) == 300 * N_THREADS
    assert bandit.cumulative_loss_ == pytest.approx(actions.sum())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_read_changes_nothing_that_is_learnt(name):
    model, twin = fresh(name).fit(X[:9], Y[:9]), fresh(name).fit(X[:9], Y[:9])
    readings(model), dir(model), estimator_html_repr(model), pickle.dumps(model)
    assert_array_equal(go_on(model, X[9:], Y[9:]), go_on(twin, X[9:], Y[9:]))


def test_a_look_runs_no_search():
    class Counted(sk.losses.Link):
        n_calls = 0

        def value(self, z, y):
            Counted.n_calls += 1
            return (z - y) ** 4

        def derivatives(self, z, y):
            return 4 * (z - y) ** 3, 12 * (z - y) ** 2

    learner = sk.ContinuumHedge(Box([0, 0], [1, 1]), loss=Counted())
    models = [
        learner.fit(X, Y),
        make_pipeline(learner),
        OnlineRegressor(learner).fit(X, Y),
    ]
    before = Counted.n_calls
    for model in models:
        assert "fit" in dir(model)
        assert "ContinuumHedge" in model._repr_mimebundle_()["text/html"]
    assert Counted.n_calls == before
    assert {"n_rounds_", "mean_"} <= set(dir(learner))


@pytest.mark.parametrize(
    "model",
    [
        sk.OnlineGradientDescent(Euclidean(2)).fit([[1, 0], [1, -1]]),  # no best action
        ExpertAggregator().partial_fit([1.0, 2.0], np.nan),  # no loss to average
        sk.ContinuumHedge(Box(0, 1), accuracy=-1),
        sk.LearnerEnsemble(learners=[]),
    ],
)
def test_a_look_never_raises(model):
    assert "partial_fit" in dir(model)
    assert type(model).__name__ in model._repr_mimebundle_()["text/html"]


def test_a_look_draws_no_seed():
    rng = np.random.default_rng(0)
    dir(sk.ContinuumHedge(Box(0, 1), random_state=rng))
    assert rng.random() == np.random.default_rng(0).random()
