import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skhedge import ContinuumHedge
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import LinearLoss, LogWealth, QuadraticLoss
from skhedge.metrics import regret_curve
from skhedge.spaces import Box, Simplex

X = np.random.default_rng(0).uniform(0.5, 1.5, (150, 5))
CURVED = QuadraticLoss(np.eye(2), X[:, :2], X[:, 2])


@pytest.mark.parametrize(
    ("learner", "losses", "n_rows"),
    [
        (ContinuumHedge(make_s_shape(), discount=0.9), CURVED, 150),
        (
            ContinuumHedge(Box([0, 0], [1, 1]), decision="mean"),
            [*LinearLoss(X[:9, :2]), *CURVED[9:]],
            150,
        ),
        (ContinuumHedge(Simplex(5)), X, 150),
        (ContinuumHedge(Simplex(5), decision="mean"), QuadraticLoss(np.eye(5), X), 150),
        (ContinuumHedge(decision="mean"), LogWealth()(X), 100),
    ],
)
def test_the_curve_is_what_the_learner_reports(learner, losses, n_rows):
    curve = regret_curve(learner.set_params(random_state=0), losses)
    assert len(curve) == n_rows
    for t in (1, 12, 150):
        learner.fit(losses[:t])
        found = curve.loc[t, ["regret", "average_regret", "cumulative_loss"]]
        assert_allclose(
            found,
            [learner.regret_, learner.average_regret_, learner.cumulative_loss_],
            rtol=1e-6,
        )
    assert_allclose(
        regret_curve(learner, losses, rounds=[12, 1]), curve.loc[[1, 12]], rtol=1e-6
    )


@pytest.mark.parametrize("rounds", [[0], [151], [1.5], []])
def test_rounds_must_be_in_the_stream(rounds):
    with pytest.raises(ValueError, match="from 1 to 150"):
        regret_curve(ContinuumHedge(), X, rounds=rounds)


@pytest.mark.parametrize("as_functions", [False, True])
def test_runs_have_the_right_quantiles(as_functions):
    """With a tiny rate actions are uniform, so two rounds sum to a triangle."""
    losses = [lambda s: s[:, 0]] * 2 if as_functions else LinearLoss([[1.0], [1.0]])
    learner = ContinuumHedge(Box(0, 1), theta=1e-9, random_state=0)
    curve = regret_curve(learner, losses, n_runs=100_000, quantiles=[0.02, 0.875])
    found = curve[["runs_mean", "runs_q0.02", "runs_q0.875"]]
    assert_allclose(found, [[0.5, 0.02, 0.875], [0.5, 0.1, 0.75]], atol=0.005)


def test_runs_are_not_held_for_all_rounds():
    space = make_s_shape()
    learner = ContinuumHedge(space, random_state=0)
    losses = make_quadratic_losses(space, 4000, random_state=0)
    regret_curve(learner, losses[:5], n_runs=2)
    tracemalloc.start()
    curve = regret_curve(learner, losses, n_runs=2500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 2500 * 8 / 4
    assert_allclose(curve["runs_mean"], curve["average_regret"], rtol=0.06)
