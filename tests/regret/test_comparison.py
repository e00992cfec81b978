"""A comparison holds what the learners give one at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhedge import (
    BanditHedge,
    ContextualBanditHedge,
    ContextualHedge,
    ContinuumHedge,
    OnlineGradientDescent,
)
from skhedge.metrics import regret_curve
from skhedge.plotting import RegretDisplay
from skhedge.spaces import Box

LINE = Box(0, 1)


def make_stream(seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.5, 1.5, (60, 1)), rng.uniform(0, 1, 60)


X, Y = make_stream(9)


@pytest.mark.parametrize("fresh", [False, True])
def test_seeds_give_the_mean_and_quantiles_of_separate_runs(fresh):
    kinds = ContinuumHedge, BanditHedge, ContextualHedge, ContextualBanditHedge
    learners = [kind(LINE, loss="squared") for kind in kinds]
    stream = {"make_stream": make_stream} if fresh else {"X": X, "y": Y}
    table = regret_curve(learners, seeds=[4, 1, 7], quantiles=[0, 0.5], **stream)
    for learner in learners:
        assert learner.random_state is None
        runs = [
            regret_curve(
                clone(learner).set_params(random_state=seed),
                *(make_stream(seed) if fresh else (X, Y)),
            )
            for seed in (4, 1, 7)
        ]
        own = table.loc[type(learner).__name__]
        assert_allclose(own.iloc[:, :6], sum(runs) / 3)
        regrets = np.sort([run["average_regret"] for run in runs], axis=0)
        assert_allclose(own[["seeds_q0", "seeds_q0.5"]].T, regrets[:2])


def test_learners_share_a_generator_and_keep_their_own_seeds():
    learners = [BanditHedge(LINE, loss="linear", random_state=s) for s in (3, 5)]
    table = regret_curve(learners, (row for row in X), n_jobs=2)
    assert table.index.names == ["learner", "round"]
    for name, learner in zip(["BanditHedge-1", "BanditHedge-2"], learners):
        assert_frame_equal(table.loc[name], regret_curve(learner, X))


def test_a_seed_reaches_the_end_of_a_pipeline():
    def pipeline(**seed):
        return make_pipeline(StandardScaler(), BanditHedge(LINE, loss="linear", **seed))

    table = regret_curve(pipeline(), X, seeds=1)
    assert_frame_equal(table.iloc[:, :6], regret_curve(pipeline(random_state=0), X))


def test_each_learner_is_drawn_with_its_band():
    learners = {
        "descent": OnlineGradientDescent(LINE, loss="squared"),
        "bandit": BanditHedge(LINE, loss="squared"),
    }
    display = RegretDisplay.from_estimator(learners, make_stream=make_stream, seeds=4)
    ax = display.ax_
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(learners)
    assert len(ax.lines) == 3  # the bandit has no bound
    for name, band in zip(learners, ax.collections, strict=True):
        own = display.curve.loc[name]
        assert_array_equal(display.lines_[name].get_ydata(), own["average_regret"])
        assert band.get_paths()[0].vertices[:, 1].max() == own["seeds_q0.9"].max()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "no stream"),
        ({"X": X, "learner": {}}, "no learner"),
        ({"X": X, "seeds": 0}, "seeds"),
        ({"X": X, "seeds": [1, 1]}, "distinct"),
        ({"X": X, "seeds": 2, "n_runs": 2}, "not both"),
        ({"make_stream": make_stream}, "needs seeds"),
        ({"make_stream": lambda seed: X[seed:], "seeds": 2}, "one length"),
    ],
)
def test_what_cannot_be_compared_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        regret_curve(**{"learner": ContinuumHedge(LINE)} | options)


def test_quantiles_of_infinite_regrets_are_infinite():
    losses = [lambda s: np.where(s[:, 0] > 0.4, np.inf, s[:, 0])] * 3
    curve = regret_curve(ContinuumHedge(Box(0, 1), random_state=0), losses, n_runs=20)
    assert (curve["runs_q0.9"] == np.inf).all()
