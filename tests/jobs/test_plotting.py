"""Displays draw the numbers that they are given."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from skhedge import BanditHedge, ContinuumHedge, FollowTheLeader, OnlineGradientDescent
from skhedge.datasets import make_s_shape
from skhedge.forecasting import ExpertAggregator
from skhedge.model_selection import RegretSearchCV
from skhedge.plotting import (
    DensityDisplay,
    RegretDisplay,
    SearchDisplay,
    WeightsDisplay,
)
from skhedge.rates import SqrtLogRate
from skhedge.spaces import Box, Simplex

X = np.random.default_rng(0).normal(0.1, 1, (40, 12))


def test_regret_has_its_band_and_bound():
    display = RegretDisplay.from_estimator(ContinuumHedge(), X[:, :2], n_runs=30)
    (line, bound), [band] = display.ax_.lines, display.ax_.collections
    assert_array_equal(line.get_ydata(), display.curve["average_regret"])
    assert_allclose(bound.get_ydata() * np.arange(1, 41), display.curve["bound"])
    assert band.get_paths()[0].vertices[:, 1].max() == display.curve["runs_q0.9"].max()
    RegretDisplay.from_estimator(FollowTheLeader(), X[:, :2], ax=display.ax_)
    assert len(display.ax_.lines) == 3


def test_negative_regret_stays_in_view():
    learner, losses = ContinuumHedge(discount=0.8), [[0, 1]] * 50 + [[1, 0]] * 50
    display = RegretDisplay.from_estimator(learner, losses)
    assert display.ax_.get_ylim()[0] < display.curve["average_regret"].min() < 0


@pytest.mark.parametrize(
    "space", [Box(0, 1) | Box(2, 4), make_s_shape(), Simplex(2), Simplex(3, upper=0.7)]
)
@pytest.mark.parametrize("kind", [ContinuumHedge, BanditHedge])
def test_the_density_that_is_drawn_has_mass_one(kind, space):
    learner = kind(space, loss="linear", theta=0.3, random_state=0)
    n = 3000 if space.intrinsic_dims == 1 else 300
    display = DensityDisplay.from_estimator(
        learner.fit(X[:, : space.n_dims]), resolution=n
    )
    steps = np.ptp(display.grid.reshape(-1, space.intrinsic_dims), axis=0) / (n - 1)
    assert np.nansum(display.density) * steps.prod() == pytest.approx(1, 0.02)
    if kind is ContinuumHedge:
        peak = display.grid.reshape(-1, len(steps))[np.nanargmax(display.density)]
        assert_allclose(peak, display.best, atol=4 * steps.max())


def test_what_has_no_picture_is_refused():
    with pytest.raises(TypeError, match="no continuous density"):
        DensityDisplay.from_estimator(FollowTheLeader(Box(0, 1)))
    with pytest.raises(ValueError, match="not on Simplex"):
        DensityDisplay.from_estimator(ContinuumHedge(Simplex(4)))


def test_weights_are_stacked_only_if_they_are_shares():
    frame = pd.DataFrame(X, pd.period_range("2020-01", periods=40, freq="M"))
    stack = WeightsDisplay.from_estimator(ExpertAggregator(), frame, X[:, 0]).ax_
    assert (len(stack.collections), len(stack.lines)) == (10, 0)
    learner = OnlineGradientDescent(Box([-1, -1], [1, 1]))
    lines = WeightsDisplay.from_estimator(learner, X[:, :2], ax=plt.subplots()[1]).ax_
    assert_array_equal(lines.lines[1].get_ydata(), learner.play(X[:, :2])[:, 1])


def test_a_heat_map_has_each_candidate_in_its_place():
    learner, grid = OnlineGradientDescent(), {"theta": [1, 0.1], "alpha": [0.5, 0, 1]}
    table = SearchDisplay.from_estimator(RegretSearchCV(learner, grid).fit(X)).table
    alone = OnlineGradientDescent(theta=0.1, alpha=1).fit(X)
    assert table.loc[1, 0.1] == pytest.approx(alone.average_regret_)
    for search, shape in [
        (GridSearchCV(learner, grid, cv=2), (3, 2)),
        (RegretSearchCV(learner), (5, 8)),
    ]:
        image = SearchDisplay.from_estimator(search.fit(X)).image_
        assert image.get_array().shape == shape


def test_a_heat_map_keeps_values_that_are_no_numbers():
    grid = {"rate": [None, 0.1, SqrtLogRate()], "discount": [1, 0.9]}
    search = RegretSearchCV(OnlineGradientDescent(), grid).fit(X)
    assert SearchDisplay.from_estimator(search, x="rate", y="discount").table.size == 6
