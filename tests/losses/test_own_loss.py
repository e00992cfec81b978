"""A subclass of Loss, written with public names, works wherever a function does."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skhedge
from skhedge.losses import FunctionLoss, Loss
from skhedge.metrics import regret_curve
from skhedge.model_selection import RegretSearchCV
from skhedge.optimize import minimize_convex
from skhedge.spaces import Box

SPACE = Box(0, 1)
TARGETS = np.random.default_rng(0).random((12, 1))


class Miss(Loss):
    def __init__(self, target, scale=1.0):
        self.set_rows(target=(target, 1))
        self.scale, self.notes = scale, {"any object": lambda: None}

    def values_at(self, points):
        (targets,) = self.rows
        return self.scale * (points.T - targets) ** 2


class KnownMiss(Miss):
    is_convex = True

    def gradient_at(self, point, space):
        return 2 * self.scale * (point - self.rows[0][0])

    def lipschitz_on(self, space):
        return 2 * self.scale


def as_functions(kind):
    functions = [lambda s, c=c: (s[:, 0] - c) ** 2 for c in TARGETS[:, 0]]
    if kind is Miss:
        return FunctionLoss(functions)
    gradients = [lambda s, c=c: 2 * (s - c) for c in TARGETS[:, 0]]
    return FunctionLoss(functions, gradient=gradients, lipschitz=2, convex=True)


LEARNERS = [
    skhedge.BanditHedge(SPACE),
    skhedge.ContinuumHedge(SPACE),
    skhedge.ContinuumHedge(SPACE, discount=0.9),
    skhedge.CoverHedge(SPACE),
    skhedge.DualAveraging(SPACE),
    skhedge.FollowTheLeader(SPACE),
    skhedge.FollowTheRegularizedLeader(SPACE),
    skhedge.OnlineGradientDescent(SPACE),
    skhedge.OnlineNewtonStep(SPACE),
    skhedge.LearnerEnsemble(
        SPACE, learners=[skhedge.CoverHedge(), skhedge.OnlineGradientDescent()]
    ),
]


@pytest.mark.parametrize("kind", [Miss, KnownMiss])
@pytest.mark.parametrize("learner", LEARNERS, ids=lambda each: type(each).__name__)
def test_it_is_learnt_as_the_same_functions_are(learner, kind):
    def actions(losses):
        own = clone(learner).set_params(random_state=0)
        first = own.play(losses[:6])
        own = pickle.loads(pickle.dumps(own))
        return np.vstack([first, *(own.play(loss) for loss in losses[6:])])

    assert_allclose(actions(kind(TARGETS)), actions(as_functions(kind)), atol=1e-4)


def test_regret_curves_and_searches_take_it():
    learner, losses = skhedge.OnlineGradientDescent(SPACE, rate=0.2), Miss(TARGETS)
    paid = ((clone(learner).play(losses) - TARGETS) ** 2).sum()
    regret = paid - ((TARGETS - TARGETS.mean()) ** 2).sum()
    assert_allclose(regret_curve(learner, losses).regret.iloc[-1], regret, atol=1e-6)
    search = RegretSearchCV(learner, {"rate": [5.0, 0.05]}).fit(losses)
    assert search.best_params_ == {"rate": 0.05}


def test_what_it_declares_is_used():
    plain, known = Miss(TARGETS), KnownMiss(TARGETS)
    assert (plain.has_gradient, known.has_gradient) == (False, True)
    assert skhedge.CoverHedge(SPACE).fit(plain).optimality_gap_ == np.inf
    assert skhedge.CoverHedge(SPACE).fit(known).optimality_gap_ < 1e-4
    for losses in (plain, known):
        found = minimize_convex(losses[0], SPACE, lipschitz=2, n_steps=100)
        assert_allclose(found.x, TARGETS[0], atol=0.05)


@pytest.mark.parametrize("in_place", [False, True])
def test_each_round_keeps_the_attributes_that_it_had(in_place):
    learner, scale = skhedge.CoverHedge(SPACE), np.ones(1)
    for t, target in enumerate(TARGETS):
        scale[0] = 1 + t // 3
        learner.partial_fit(Miss(target, scale if in_place else scale[0]))
    weights = 1 + np.arange(len(TARGETS)) // 3
    best = np.average(TARGETS[:, 0], weights=weights)
    assert_allclose(learner.best_action_, best, atol=1e-6)
    mixed = [Miss(target, weight) for target, weight in zip(TARGETS, weights)]
    assert_allclose(clone(learner).fit(mixed).best_action_, best, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        ("values_at", lambda self, s: s - self.rows[0].T, r"\(n_rounds, n_points\)"),
        ("values_at", lambda self, s: s.T + np.nan * self.rows[0], "returned nan"),
        ("gradient_at", lambda self, s, space: [1, 2], "1 finite numbers"),
        ("__init__", lambda self, target: None, "must call set_rows"),
    ],
)
def test_mistakes_are_named(method, body, message):
    wrong = type("Wrong", (Miss,), {method: body})
    learner = skhedge.OnlineGradientDescent(SPACE).fit([[1.0]])
    with pytest.raises((ValueError, TypeError), match=message):
        learner.partial_fit(wrong(TARGETS))
    assert learner.n_rounds_ == 1


def test_it_may_overwrite_the_points():
    class Careless(Miss):
        def values_at(self, points):
            values = super().values_at(points)
            points[:] = 9
            return values

    careless, careful = (
        skhedge.CoverHedge(SPACE).fit(kind(TARGETS)) for kind in (Careless, Miss)
    )
    assert_allclose(careless.mean_, careful.mean_)
