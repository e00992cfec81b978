"""Learners and adaptive rates from outside, written with public names alone."""

import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import skhedge as sk
from skhedge.base import RuleLearner
from skhedge.metrics import regret_curve
from skhedge.model_selection import RegretSearchCV
from skhedge.portfolio import UniversalPortfolio, backtest
from skhedge.rates import AdaptiveRate
from skhedge.spaces import Box, Simplex

X = np.random.default_rng(0).lognormal(0, 0.1, (60, 3))


class Descent(RuleLearner):
    def __init__(self, space=None, *, loss="linear", step=0.1):
        self.space, self.loss, self.step = space, loss, step

    def start(self, space):
        return {"action": np.full(space.n_dims, 1 / space.n_dims)}

    def decide(self, memory, rng):
        return memory["action"]

    def update(self, memory, played):  # in place
        moved = played.action - self.step * played.gradient()
        memory["action"] = played.space.project(moved)[0]
        return memory


class PerturbedLeader(RuleLearner):
    def start(self, space):
        return np.zeros(space.n_dims)

    def decide(self, memory, rng):
        return np.eye(len(memory))[np.argmin(memory - rng.gumbel(size=len(memory)))]

    def update(self, memory, played):
        return memory + played.x


@pytest.mark.parametrize("loss", ["linear", "log_wealth", lambda s, X: (X @ s.T) ** 2])
def test_a_rule_does_what_the_built_in_one_does(loss):
    own = Descent(Simplex(3), loss=loss)
    built_in = sk.OnlineGradientDescent(Simplex(3), loss=loss, rate=0.1)
    curves = [regret_curve(one, X, rounds=4)["regret"] for one in (own, built_in)]
    assert_allclose(*curves, atol=1e-7)
    assert_allclose(own.play(X), built_in.play(X), atol=1e-9)


def test_a_rule_is_searched_mixed_and_traded():
    grid = {"step": [1e-4, 1]}
    losses = X * [1, 1, 0.5]
    assert RegretSearchCV(Descent(), grid).fit(losses).best_params_ == {"step": 1}
    assert GridSearchCV(Descent(), grid, cv=2).fit(losses).best_params_ == {"step": 1}
    assert RegretSearchCV(Descent()).fit(losses).best_params_ == {}
    ensemble = sk.LearnerEnsemble(learners=Descent(), param_grid=grid).fit(losses)
    assert ensemble.learners_[ensemble.weights_.argmax()].step == 1
    wealth = backtest(Descent(), relatives=X).wealth.iloc[-1]
    assert np.log(wealth) == pytest.approx(
        -Descent(loss="log_wealth").fit(X).cumulative_loss_
    )


def test_a_random_rule_is_seeded_by_round_and_call():
    whole = PerturbedLeader(Simplex(3), random_state=0)
    actions, learner = whole.play(X), clone(whole)
    for x, action in zip(X, actions):
        assert_array_equal(learner.sample()[0], action)
        learner = pickle.loads(pickle.dumps(learner.partial_fit(x)))
    chances = np.exp(-X.sum(axis=0))  # Gumbel noise gives Hedge's weights
    assert_allclose(
        learner.sample(3000).mean(axis=0), chances / chances.sum(), atol=0.03
    )
    assert learner.cumulative_loss_ == pytest.approx(np.sum(actions * X))


def test_a_rule_that_goes_wrong_is_told_so_and_loses_nothing():
    class Leaves(Descent):
        def update(self, memory, played):
            memory["action"] += played.number > 2
            return memory

    class Forgets(Descent):
        def update(self, memory, played):
            memory["action"] = played.action

    learner = Leaves().fit(X[:1])
    with pytest.raises(ValueError, match=r"Leaves in round 4.*not in the space"):
        learner.partial_fit(X)
    assert_allclose(learner.mean_, 1 / 3)
    with pytest.raises(TypeError, match="must return the memory"):
        Forgets().fit(X)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    return import_module("plot_own_learner")


def test_the_gallerys_mix_holds_half_of_each_wealth(example):
    learners = example.OLMAR(), UniversalPortfolio(random_state=0), example.mix
    own, universal, mixed = (backtest(one, relatives=X).wealth for one in learners)
    assert_allclose(mixed, (own + universal) / 2, rtol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_the_gallerys_olmar_is_the_peers(example):
    algos = pytest.importorskip("universal.algos")
    relatives = np.vstack([np.ones((6, 3)), X])  # the two warm up in different ways
    peers = algos.OLMAR().run(pd.DataFrame(relatives.cumprod(axis=0))).B
    assert_allclose(example.OLMAR().play(relatives), peers, atol=1e-7)


class AdaGrad(AdaptiveRate):
    def __init__(self, size=1.0):
        self.size = size

    def start(self):
        return [1.0]

    def rate(self, memory):
        return self.size / np.sqrt(sum(memory))

    def update(self, memory, size, gap):  # in place
        memory.append(size**2)
        return memory


@pytest.mark.parametrize(
    "learner",
    [
        sk.OnlineGradientDescent(),
        sk.FollowTheRegularizedLeader(),
        sk.FollowTheRegularizedLeader(linearize=False),
    ],
)
def test_an_adaptive_rate_gives_the_rates_of_its_formula(learner):
    learner = clone(learner).set_params(space=Box([-9] * 3, [9] * 3))
    rates = 0.5 / np.sqrt(np.cumsum([1, *np.sum(X**2, axis=1)]))
    expected = clone(learner).set_params(rate=lambda t: rates[t - 1]).play(X)
    first = learner.set_params(rate=AdaGrad(0.5)).play(X[:20])
    loaded = pickle.loads(pickle.dumps(learner))
    assert_allclose(np.vstack([first, loaded.play(X[20:])]), expected, atol=1e-9)
    curve = regret_curve(learner, X)
    assert_allclose(curve["learning_rate"], rates[:-1])
    assert (curve["regret"] <= curve["bound"]).all()


def test_a_rate_that_is_not_positive_is_refused():
    with pytest.raises(ValueError, match=r"AdaGrad\.rate must give a number above 0"):
        sk.OnlineGradientDescent(rate=AdaGrad(-1)).fit(X)
