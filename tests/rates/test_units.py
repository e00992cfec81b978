"""With default settings, no result depends on a feature's or a coordinate's unit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skhedge as sk
from skhedge.linear_model import OnlineClassifier, OnlineRegressor
from skhedge.losses import LinearLoss, Logistic, Pinball, QuadraticLoss
from skhedge.metrics import regret_curve
from skhedge.regularizers import Power
from skhedge.spaces import Ball, Box, Euclidean, FiniteSpace, ImplicitSpace, Polytope

UNITS, ORIGIN = np.array([1e-3, 1e4]), np.array([0.25, -3e4])
GRADIENT = {
    "descent": sk.OnlineGradientDescent(),
    "descent-alpha": sk.OnlineGradientDescent(alpha=0.5),
    "lazy": sk.FollowTheRegularizedLeader(),
    "full": sk.FollowTheRegularizedLeader(linearize=False),
    "newton": sk.OnlineNewtonStep(),
}
LEARNERS = GRADIENT | {
    "leader": sk.FollowTheLeader(),
    "hedge": sk.ContinuumHedge(),
    "dual": sk.DualAveraging(regularizer="l2"),
    "cover": sk.CoverHedge(),
    "bandit": sk.BanditHedge(),
    "ensemble": sk.LearnerEnsemble(
        learners=[sk.OnlineGradientDescent(), sk.OnlineNewtonStep()]
    ),
}


def box(low, high, units, origin):
    return Box(origin + units * low, origin + units * high)


def triangle(units, origin):
    A = np.array([[-1, 0], [0, -1], [1, 2]]) / units
    return Polytope(A, [0, 0, 2] + A @ origin)


SPACES = {
    "box": lambda *unit: box([0, 0], [1, 2], *unit),
    "boxes": lambda *unit: box([0, 0], [1, 0.3], *unit) | box([0.7, 0], [1, 1], *unit),
    "triangle": triangle,
}


def played(learner, make_space, units, origin, n_rounds=60):
    centres = np.random.default_rng(0).normal([0.4, 0.9], 0.5, (n_rounds, 2))
    losses = QuadraticLoss(np.diag([1, 3] / units**2), origin + units * centres)
    learner = clone(learner).set_params(space=make_space(units, origin), random_state=0)
    actions = learner.play(losses)
    assert learner.space.contains(actions).all()
    return (actions - origin) / units, learner.regret_


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("name", LEARNERS)
def test_a_set_in_mixed_units(name, space):
    plain = played(LEARNERS[name], SPACES[space], np.ones(2), np.zeros(2))
    mixed = played(LEARNERS[name], SPACES[space], UNITS, ORIGIN)
    if name in GRADIENT:
        assert_allclose(mixed[0], plain[0], atol=1e-6)
    assert mixed[1] == pytest.approx(plain[1], rel=0.02)


@pytest.mark.parametrize("name", ["descent", "lazy"])
def test_a_set_given_by_membership_in_mixed_units(name):
    def disc(units, origin):
        around = box([-1, -1], [1, 1], units, origin)
        return ImplicitSpace(
            lambda s: (((s - origin) / units) ** 2).sum(1) <= 1, around
        )

    plain = played(GRADIENT[name], disc, np.ones(2), np.zeros(2), 6)[0]
    assert_allclose(played(GRADIENT[name], disc, UNITS, ORIGIN, 6)[0], plain, atol=1e-3)


@pytest.mark.parametrize("linearize", [True, False])
@pytest.mark.parametrize("regularizer", ["entropy", Power(1.5)])
def test_any_regularizer_in_mixed_units(regularizer, linearize):
    learner = sk.FollowTheRegularizedLeader(
        regularizer=regularizer, linearize=linearize
    )
    plain, mixed = (
        played(learner, SPACES["box"], units, np.zeros(2), 10)[0]
        for units in (np.ones(2), UNITS)
    )
    assert_allclose(mixed, plain, atol=1e-4)


@pytest.mark.parametrize("name", ["descent", "lazy", "full"])
def test_the_bound_does_not_depend_on_units_either(name):
    X = np.random.default_rng(0).normal(0.2, 1, (200, 2))
    plain, mixed = (
        regret_curve(
            clone(GRADIENT[name]).set_params(space=Box(0, u)), LinearLoss(X / u)
        )
        for u in (np.ones(2), UNITS)
    )
    assert (mixed["regret"] < mixed["bound"]).all()
    assert_allclose(mixed["bound"], plain["bound"], rtol=1e-6)


def test_an_explicit_rate_keeps_the_textbooks_step():
    learner = sk.OnlineGradientDescent(Box([0, 0], [1, 1000]), rate=0.1)
    assert_allclose(learner.fit([[1, 1], [0, 1e3]]).mean_, [0.4, 399.9])


RNG = np.random.default_rng(0)
Z = np.c_[
    RNG.normal(size=(600, 2)),
    np.arange(600) // 24,
    RNG.random(600) < 0.02,
    np.ones(600),
]
Z[:300, 3] = 0  # a category that turns up late
SCORES = Z @ [1, -0.5, 0.2, 2, -2.5]
Y, LABELS = SCORES + RNG.normal(0, 0.3, 600), RNG.random(600) < expit(2 * SCORES)
RAW = Z * [1e-5, 1e6, 1, 100, 3] + [7, 1e9, 2000, -5, 0]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "X", [Z, Z * [0.01, 1e3, 1, 9, 3] + [7, 1e5, 2000, -5, 0], Z[:3]]
)
def test_the_default_regressor_is_ridge(X, fit_intercept):
    y = 1e4 + Y[: len(X)]
    ridge = Ridge(fit_intercept=fit_intercept, solver="svd").fit(X, y)
    model = OnlineRegressor(fit_intercept=fit_intercept).partial_fit(X[0], y[0])
    model.partial_fit(X[1:2], y[1:2]).partial_fit(X[2:], y[2:])
    assert_allclose(model.coef_, ridge.coef_, rtol=1e-5, atol=1e-8)
    assert model.intercept_ == pytest.approx(ridge.intercept_, rel=1e-6)


def test_the_default_regressor_is_ridge_on_real_data():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    assert_allclose(
        OnlineRegressor().fit(X, y).predict(X), Ridge().fit(X, y).predict(X)
    )


@pytest.mark.parametrize("name", [None, "descent", "lazy", "newton"])
def test_a_classifier_ignores_the_units_of_features_and_how_they_are_cut(name):
    plain = OnlineClassifier(GRADIENT.get(name)).fit(Z, LABELS)
    raw = OnlineClassifier(GRADIENT.get(name))
    for rows in np.split(np.arange(len(Z)), [1, 2, 9, 30, 31]):
        raw.partial_fit(RAW[rows], LABELS[rows], classes=[False, True])
    assert_allclose(raw.decision_function(RAW), plain.decision_function(Z), atol=1e-4)
    best = LogisticRegression().fit(Z, LABELS).score(Z, LABELS)
    assert raw.score(RAW, LABELS) > best - 0.06


@pytest.mark.parametrize("loss", ["squared", "absolute", Pinball(0.6)])
@pytest.mark.parametrize("name", ["descent", "lazy", "newton"])
def test_a_regressor_on_gradients_ignores_the_units_of_features_and_target(name, loss):
    model = OnlineRegressor(clone(GRADIENT[name]).set_params(loss=loss))
    plain = clone(model).fit(Z, Y).predict(Z)
    raw = (model.fit(RAW, 1e3 * Y + 1e7).predict(RAW) - 1e7) / 1e3
    assert_allclose(raw, plain, atol=1e-3)
    assert np.mean((raw - Y)[300:] ** 2) < 0.3 * Y.var()  # one pass lags behind a trend


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_the_classifier_needs_no_scaler_on_real_data(load):
    X, y = load(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    X, y = X[order], y[order] == 1
    batch = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), X, y)
    assert cross_val_score(OnlineClassifier(), X, y).mean() > batch.mean() - 0.025


@pytest.mark.parametrize("loss", ["squared", "absolute", Logistic()])
def test_the_best_coefficients_on_all_of_space_are_found_in_any_units(loss):
    X, y = Z[:200, :3], LABELS[:200] if loss == Logistic() else Y[:200]
    plain, mixed = (
        sk.OnlineGradientDescent(Euclidean(3), loss=loss, rate=1e-20).fit(X * units, y)
        for units in ([1, 1, 1], [1e-4, 1e4, 1])
    )
    assert mixed.regret_ == pytest.approx(plain.regret_, rel=1e-4)


def test_the_regularized_leader_of_whole_losses_ignores_units():
    model, units = OnlineClassifier(GRADIENT["full"]), np.array([1e-4, 1e4])
    X, y = Z[290:310, :2], LABELS[290:310]
    plain = clone(model).fit(X, y).coef_
    assert_allclose(model.fit(X * units, y).coef_ * units, plain, atol=1e-3)


def ladder(width):
    return FiniteSpace(np.linspace(0, width, 11))


MIXED = {
    "two ladders": lambda a: ladder(a[0]) * ladder(a[1]),
    "ladder and box": lambda a: ladder(a[0]) * Box(0, a[1]),
    "budget": lambda a: (
        (ladder(a[0]) * Box(0, a[1]))
        & Polytope(np.array([[1, 1], [-1, 0], [0, -1]]) / a, [1.25, 1, 1])
    ),
    "hole": lambda a: (ladder(a[0]) * Box(0, a[1])) - Box(0.75 * a, 2 * a),
    "box and ball": lambda a: Box(0, a[0]) * Ball([a[1] / 2] * 2, a[1] / 2),
}


@pytest.mark.parametrize("make", MIXED.values(), ids=MIXED)
@pytest.mark.parametrize("name", ["descent", "lazy", "newton"])
def test_ladders_and_products_are_free_of_units(name, make):
    def played(widths):
        space = make(widths)
        units = widths[[0, 1, 1][: space.n_dims]]
        centres = np.random.default_rng(0).normal(0.4, 0.1, (20, space.n_dims))
        losses = QuadraticLoss(np.diag(2 / units**2), units * centres)
        return clone(GRADIENT[name]).set_params(space=space).play(losses) / units

    assert_allclose(played(np.array([0.5, 256])), played(np.ones(2)), atol=1e-4)
