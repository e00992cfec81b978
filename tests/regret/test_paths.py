"""Regret against comparators that move, beside brute force."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

import skhedge
from skhedge import BanditHedge, ContinuumHedge, OnlineGradientDescent
from skhedge.losses import LinearLoss, QuadraticLoss
from skhedge.metrics import make_regret_scorer, regret_curve
from skhedge.model_selection import RegretSearchCV
from skhedge.spaces import Ball, Box, Euclidean, MappedSpace, Simplex

LINE = Box(0, 1)


def brute_force(least_of, n_rounds, n_switches):
    """The least loss over all places of the switches."""
    return min(
        sum(least_of(a, b) for a, b in pairwise([0, *cuts, n_rounds]))
        for k in range(n_switches + 1)
        for cuts in combinations(range(1, n_rounds), k)
    )


def comparator(curve):
    return (curve["cumulative_loss"] - curve["regret"]).to_numpy()


@pytest.mark.parametrize("n_switches", [0, 1, 3, 50])
@pytest.mark.parametrize(
    "space", [LINE, Box([0] * 6, 1), Ball([0.5] * 3, 2), Euclidean(4)]
)
@pytest.mark.parametrize("seed", range(3))
def test_on_quadratics_the_path_is_that_of_brute_force(space, n_switches, seed):
    centres = np.random.default_rng(seed).random((10, space.n_dims))
    losses = QuadraticLoss(2 * np.eye(space.n_dims), centres, 7.0)

    def least_of(a, b):
        return (b - a) * (centres[a:b].var(axis=0).sum() + 7)

    curve = regret_curve(OnlineGradientDescent(space), losses, n_switches=n_switches)
    exact = [brute_force(least_of, t, min(n_switches, t - 1)) for t in range(1, 11)]
    assert_allclose(comparator(curve), exact, atol=1e-7)
    assert curve["bound"].isna().all()


@pytest.mark.parametrize("n_dims", [1, 3, 8])
def test_on_a_long_stream_it_finds_the_switches(n_dims):
    rng, n_rounds = np.random.default_rng(n_dims), 400
    centres = rng.random((4, n_dims)).repeat([37, 170, 11, 182], axis=0)
    centres += rng.normal(0, 0.1, centres.shape)
    sums = np.vstack([np.zeros(n_dims), centres.cumsum(axis=0)])
    lengths = np.arange(n_rounds + 1) - np.arange(n_rounds + 1)[:, None]
    gains = ((sums - sums[:, None]) ** 2).sum(axis=2) / np.maximum(lengths, 1)
    costs = np.where(lengths >= 0, -gains, np.inf)  # of each window, less Σ c²
    least = costs[0]
    for _ in range(3):
        least = (least[:, None] + costs).min(axis=0)
    losses = QuadraticLoss(2 * np.eye(n_dims), centres)
    learner = OnlineGradientDescent(Box([-1] * n_dims, 2))
    found = comparator(regret_curve(learner, losses, n_switches=3))
    exact = least[1:] + (centres**2).sum(axis=1).cumsum()
    assert_allclose(found[[99, 199, 399]], exact[[99, 199, 399]])
    # By round 50 two switches are spare, and the best use of them only fits the noise.
    assert found[49] == pytest.approx(exact[49], rel=0.05)
    assert (found >= exact - 1e-7).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("space", [LINE, MappedSpace(lambda u: u**2, LINE)])
def test_on_prices_the_path_is_that_of_brute_force(space, seed):
    worths = np.random.default_rng(seed).random(14)

    def least_of(a, b):
        return min(-price * np.sum(worths[a:b] >= price) for price in worths[a:b])

    learner = BanditHedge(space, loss=lambda s, X: np.where(s.T <= X, -s.T, 0))
    curve = regret_curve(learner, worths[:, None], n_switches=2)
    assert comparator(curve)[-1] == pytest.approx(
        brute_force(least_of, 14, 2), abs=1e-4
    )


def test_no_switch_is_the_best_fixed_action():
    X = np.random.default_rng(0).uniform(0.5, 1.6, (80, 4))
    learner = OnlineGradientDescent(Simplex(4), loss="log_wealth")
    regret = regret_curve(learner, X, n_switches=0)["regret"].iloc[-1]
    assert regret == pytest.approx(learner.fit(X).regret_, abs=1e-6)


def test_a_given_path_over_losses_of_mixed_kinds():
    rng = np.random.default_rng(0)
    path, slopes = rng.random(9), rng.normal(size=(5, 1))
    losses = [LinearLoss(slopes, 3.0), *[lambda s: s[:, 0] ** 2] * 4]
    expected = np.append(slopes[:, 0] * path[:5] + 3, path[5:] ** 2).cumsum()
    for against in path, path[:, None]:
        curve = regret_curve(ContinuumHedge(LINE), losses, against=against, n_runs=3)
        assert_allclose(comparator(curve), expected)
        score = make_regret_scorer(against=against)(ContinuumHedge(LINE), losses)
        assert score == pytest.approx(-curve["average_regret"].iloc[-1])


def test_a_scorer_compares_a_path_on_its_own_rounds():
    X, scorer = (
        np.repeat([[0, 1], [1, 0]] * 3, 40, axis=0),
        make_regret_scorer(n_switches=5),
    )
    learner = ContinuumHedge().fit(X[:100])
    loss = ContinuumHedge().fit(X).cumulative_loss_ - learner.cumulative_loss_
    assert scorer(learner, X[100:]) == pytest.approx(-loss / 140)
    with pytest.raises(ValueError, match="rounds of X alone"):
        make_regret_scorer(rounds="all", n_switches=5)(learner, X[100:])
    grid = {"discount": [1.0, 0.8]}
    for search in (
        RegretSearchCV(ContinuumHedge(), grid, scoring=scorer),
        GridSearchCV(ContinuumHedge(), grid, scoring=scorer, cv=TimeSeriesSplit(2)),
    ):
        assert search.fit(X).best_params_ == {"discount": 0.8}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"against": np.zeros((4, 2))}, r"\(5, 2\) for an action a round"),
        ({"against": np.full((5, 2), np.nan)}, "NaN"),
        ({"against": [0, 1], "n_switches": 1}, "not both"),
        ({"n_switches": -1}, "at least 0"),
    ],
)
def test_bad_comparators_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        regret_curve(ContinuumHedge(), np.ones((5, 2)), **options)
    with pytest.raises(ValueError, match=cause):
        make_regret_scorer(**options)(ContinuumHedge(), np.ones((5, 2)))


def test_labelled_comparators_go_by_name():
    costs = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=list("abc"))
    path = costs.eq(costs.min(axis=1), axis=0).astype(float)
    learner, other_order = skhedge.OnlineGradientDescent(), list("cab")
    paid = learner.fit(costs).cumulative_loss_
    regret = paid - costs.min(axis=1).sum()
    curve = regret_curve(learner, costs, against=path[other_order])
    assert curve["regret"].iloc[-1] == pytest.approx(regret)
    scorer = make_regret_scorer(against=path[other_order])
    assert scorer(clone(learner), costs) == pytest.approx(-regret / 30)
    only_a = pd.Series({"c": 0, "a": 1, "b": 0})
    assert learner.regret_against(only_a) == pytest.approx(paid - costs["a"].sum())
    with pytest.raises(ValueError, match="index of against"):
        regret_curve(learner, costs, against=path[::-1])
