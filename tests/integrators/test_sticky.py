"""Sticky decisions have each round's density, and change as rarely as that allows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.base import clone

from skhedge import ContinuumHedge, CoverHedge, DualAveraging, LearnerEnsemble
from skhedge.losses import QuadraticLoss, TableLoss
from skhedge.metrics import regret_curve
from skhedge.spaces import Box

LINE, CENTRES = Box(0, 1), np.array([[0.1], [0.2], [0.9], [1.0], [0.8], [0.1], [0.5]])
GRID = (np.arange(2000)[:, None] + 0.5) / 2000
QUADRATIC = QuadraticLoss([[2.0]], CENTRES)
TABLE = TableLoss(lambda s, X: (s.T - X) ** 2, CENTRES)


def runs(learner, losses, n_runs):
    learner = clone(learner).set_params(decision="sticky")
    return np.array(
        [
            clone(learner).set_params(random_state=seed).play(losses)[:, 0]
            for seed in range(n_runs)
        ]
    )


@pytest.mark.parametrize(
    ("learner", "losses"),
    [
        (ContinuumHedge(LINE, rate=2), QUADRATIC),
        (ContinuumHedge(LINE, discount=0.8), QUADRATIC),
        (ContinuumHedge(LINE, theta=3, accuracy=0.1), TABLE),
        (DualAveraging(LINE, regularizer="l2", rate=3, accuracy=0.1), QUADRATIC),
    ],
)
def test_marginals_and_changes_are_those_of_a_maximal_coupling(learner, losses):
    played, twin, chances = runs(learner, losses, 250), clone(learner), []
    for t in range(len(losses)):
        chances.append(softmax(twin.log_density(GRID)))
        twin.partial_fit(losses[t])
        below = np.interp(played[:, t], GRID[:, 0], np.cumsum(chances[-1]))
        assert stats.kstest(below, "uniform").pvalue > 1e-3
    distances = np.abs(np.diff(chances, axis=0)).sum(axis=1) / 2
    assert_allclose((np.diff(played) != 0).mean(axis=0), distances, atol=0.09)
    assert (np.diff(played) != 0).mean() == pytest.approx(distances.mean(), abs=0.03)


def test_on_a_cover():
    played = runs(CoverHedge(LINE, cover=3, rate=1), QUADRATIC, 1000)
    totals = np.cumsum(QUADRATIC([[0], [0.5], [1]]), axis=0)
    chances = softmax(-np.vstack([np.zeros(3), totals[:-1]]), axis=1)
    assert_allclose((played[..., None] == [0, 0.5, 1]).mean(axis=0), chances, atol=0.05)
    distances = np.abs(np.diff(chances, axis=0)).sum(axis=1) / 2
    assert_allclose((np.diff(played) != 0).mean(axis=0), distances, atol=0.04)


def test_an_ensemble_keeps_to_a_learner():
    members = [CoverHedge(cover=[0.0]), CoverHedge(cover=[1.0])]
    played = runs(LearnerEnsemble(LINE, learners=members, rate=1), QUADRATIC, 300)
    totals = np.cumsum(QUADRATIC([[0], [1]]), axis=0)
    chances = np.append(0.5, softmax(-totals[:-1], axis=1)[:, 1])
    assert_allclose(played.mean(axis=0), chances, atol=0.08)
    assert_allclose(
        (np.diff(played) != 0).mean(axis=0), abs(np.diff(chances)), atol=0.08
    )


def test_sample_repeats_the_decision_and_the_regret_is_the_expected_one():
    learner = ContinuumHedge(LINE, decision="sticky", random_state=0).fit(QUADRATIC)
    assert_array_equal(learner.sample(3), learner.sample().repeat(3, axis=0))
    assert learner.regret_ == pytest.approx(ContinuumHedge(LINE).fit(QUADRATIC).regret_)
    with pytest.raises(ValueError, match="fresh draws"):
        regret_curve(learner, QUADRATIC, n_runs=5)


def test_an_action_that_is_ruled_out_is_given_up():
    for seed in range(5):
        learner = ContinuumHedge(LINE, decision="sticky", random_state=seed)
        learner.partial_fit(lambda s: np.where(s[:, 0] < 0.9, np.inf, 0))
        assert learner.sample()[0, 0] >= 0.9


def test_it_rarely_changes_on_the_nyse(nyse):
    learner = ContinuumHedge(
        loss="log_wealth", theta=1, alpha=0, decision="sticky", random_state=0
    )
    changes = np.diff(learner.play(nyse), axis=0).any(axis=1)
    assert 0 < changes.mean() < 0.01
