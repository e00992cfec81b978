"""The bounds whose constants the user gives: by hand, and against adversaries."""

from math import log, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skhedge import ContinuumHedge, DualAveraging, FollowTheRegularizedLeader, bounds
from skhedge.losses import LinearLoss
from skhedge.metrics import regret_curve
from skhedge.spaces import Box, FiniteSpace, MappedSpace, Simplex

LINE, T = Box(0, 1), 150
ROUNDS = np.arange(1, T + 1)
# Half of the unit circle, at a speed that rises from π / 2 to 3π / 2.
ARC = MappedSpace(
    lambda u: np.c_[np.cos(np.pi * (u + u**2) / 2), np.sin(np.pi * (u + u**2) / 2)],
    LINE,
)
ON_ARC = {"stretch": 1.5 * np.pi, "distortion": 2}
SETS = {"loss_range": [2, 4], "lipschitz": [1, 3], "diameter": [1, 0.25]}


def test_lemma_2_and_corollary_1_by_hand():
    terms = bounds.sublinear_terms([1, 0.5], mass=[0.5, 0.1], **SETS)
    assert_allclose(terms, [[0.5, 0.75], [1, 0.5], [log(2), log(10)]])
    bound = bounds.prior_bound([1, 0.5], mass=[0.5, 0.1], **SETS)
    assert_allclose(bound, [1.5 + log(2), 2.5 + 2 * log(10)])


def test_lemma_5_by_hand():
    for name, penalty in {"entropy": log(4) - 1.5 * log(2), "l2": 0.25}.items():
        bound = bounds.density_bound([1, 0.5], name, loss_range=2, density=[2, 1, 1, 0])
        assert_allclose(bound, [0.5 + penalty, 0.75 + 2 * penalty])


def test_continuous_losses_by_hand():
    four = FiniteSpace([[0], [1], [2], [3]])
    for name, most in {"entropy": log(4), "l2": 1.5}.items():
        bound = bounds.continuous_loss_bound(four, [1, 0.5], name, loss_range=2)
        assert_allclose(bound, [0.5 + most, 0.75 + 2 * most])
    # 16 √(4 d) + log(1 / d) is least at d = 1 / 256.
    bound = bounds.continuous_loss_bound(
        Box(0, 4), [1] * 16, "entropy", loss_range=2, modulus=sqrt
    )
    assert bound[-1] == pytest.approx(8 + 2 + log(256))


def test_a_mapped_set_by_hand():
    bound = bounds.mapped_bound(ARC, [1, 0.5], loss_range=2, lipschitz=2, **ON_ARC)
    assert_allclose(bound, 3 * np.pi + np.array([0.5 + log(2), 0.75 + 2 * log(4)]))


def test_multiplicative_weights_by_hand():
    """The weights are (1/2, 1/2), and then (1/4, 3/4)."""
    losses, rates = [[1, 0], [0.2, 0.6]], np.array([2, log(3)])
    assert_allclose(
        bounds.second_order_bound(losses, rates),
        [1, 1 + 0.28 * log(3)] + log(2) / rates,
    )
    own = np.array([1, 1 + 0.5 * log(3)])
    assert_allclose(bounds.first_order_bound(losses, rates), own + log(2) / rates)
    assert_allclose(
        bounds.first_order_bound(losses, rates, against=[0.25, 0.75]),
        own + (0.25 * log(0.5) + 0.75 * log(1.5)) / rates,
    )


def hostile(learner, reply):
    """The rows with which `reply` meets the learner's mean, and the curve on them."""
    rows = []
    for _ in ROUNDS:
        rows.append(reply(learner.mean_))
        learner.partial_fit(LinearLoss(rows[-1]))
    return np.array(rows), regret_curve(learner, LinearLoss(rows), rounds=T)


# Each punishes the side that the learner is on, or the side that it starts on.
SLOPES = [lambda mean: np.sign(mean - 0.499), lambda mean: np.ones(1)]


@pytest.mark.parametrize("reply", SLOPES)
@pytest.mark.parametrize("rate", [0.2, 4])
def test_a_misleading_prior_stays_under_lemma_2(reply, rate):
    learner = ContinuumHedge(
        LINE, rate=rate, prior=lambda s: np.exp(12 * s[:, 0]), random_state=0
    )
    regret = hostile(learner, reply)[1]["regret"]
    least_mass = np.expm1(12 / ROUNDS) / np.expm1(12)
    bound = bounds.prior_bound(
        [rate] * T, loss_range=1, lipschitz=1, diameter=1 / ROUNDS, mass=least_mass
    )
    assert 0.4 < (regret / bound).max() <= 1


@pytest.mark.parametrize("reply", SLOPES)
@pytest.mark.parametrize("name", ["entropy", "l2"])
def test_dual_averaging_stays_under_lemma_5(reply, name):
    learner = DualAveraging(LINE, regularizer=name, theta=2, random_state=0)
    rows, curve = hostile(learner, reply)
    bound = bounds.density_bound(
        curve["learning_rate"], name, loss_range=1, density=[1, 0, 0, 0]
    )
    regret = curve["cumulative_loss"] - rows.cumsum() / 8  # that density's mean is 1/8
    assert 0.1 < (regret / bound).max() <= 1


@pytest.mark.parametrize("name", ["entropy", "l2"])
def test_cusps_stay_under_the_bound_for_continuous_losses(name):
    def cusp(points, X):
        return np.sqrt(np.abs(points.T - X))

    learner = DualAveraging(LINE, loss=cusp, regularizer=name, theta=2, random_state=0)
    tips, paid = [], []
    for _ in ROUNDS:
        tips.append([0.1 if learner.mean_[0] > 0.4 else 0.9])
        paid.append(learner.partial_fit(tips[-1]).cumulative_loss_)
    # The sum is concave between the tips, so it is least at one of them.
    least = cusp(np.array([[0.1], [0.9]]), np.array(tips)).cumsum(axis=0).min(axis=1)
    bound = bounds.continuous_loss_bound(
        LINE, 2 / np.sqrt(ROUNDS), name, loss_range=1, modulus=sqrt
    )
    assert 0.1 < ((paid - least) / bound).max() <= 1


@pytest.mark.parametrize(
    "reply", [lambda mean: [np.sign(mean[0] + 0.01), 0.0], lambda mean: [1.0, 0.0]]
)
def test_hedge_on_an_arc_stays_under_its_bound(reply):
    learner, slopes, paid = ContinuumHedge(ARC, rate=0.5, random_state=0), [], []
    for _ in ROUNDS:
        slopes.append(reply(learner.sample(50).mean(axis=0)))
        paid.append(learner.partial_fit(LinearLoss(slopes[-1])).cumulative_loss_)
    regret = paid + np.abs(np.cumsum(slopes, axis=0)[:, 0])
    bound = bounds.mapped_bound(ARC, [0.5] * T, loss_range=2, lipschitz=1, **ON_ARC)
    assert 0.1 < (regret / bound).max() <= 1


@pytest.mark.parametrize("rate", [0.3, 3, lambda t: t**-0.5])
@pytest.mark.parametrize(
    "reply", [lambda x: np.eye(4)[x.argmax()], lambda x: np.array([1.0, 1, 1, 0])]
)
def test_multiplicative_weights_stay_under_both_bounds(reply, rate):
    rows, curve = hostile(FollowTheRegularizedLeader(Simplex(4), rate=rate), reply)
    rates, mix = curve["learning_rate"], np.array([0.1, 0.1, 0.1, 0.7])
    for bound in bounds.first_order_bound, bounds.second_order_bound:
        assert 0.1 < (curve["regret"] / bound(rows, rates)).max() <= 1
    own = np.cumsum(rates * curve["loss"]) + log(4) / rates
    assert_allclose(bounds.first_order_bound(rows, rates), own)
    regret = curve["cumulative_loss"] - np.cumsum(rows @ mix)
    assert (regret <= bounds.first_order_bound(rows, rates, against=mix)).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bounds.prior_bound([1, 1], mass=2, **SETS), "probability"),
        (lambda: bounds.prior_bound([1, 2], mass=1, **SETS), "never rise"),
        (lambda: bounds.density_bound([1], "l2", loss_range=1, density=[0]), "not all"),
        (lambda: bounds.continuous_loss_bound(LINE, [1], "l2", loss_range=1), "modul"),
        (lambda: bounds.second_order_bound([[-2, 0]], [1]), "at least -1"),
        (lambda: bounds.second_order_bound([[1, 0]], [np.inf]), "finite rates"),
        (lambda: bounds.second_order_bound([[1, 0]], [1, 1]), "a row for each"),
        (lambda: bounds.first_order_bound([[2, 0]], [1]), "between 0 and 1"),
        (lambda: bounds.first_order_bound([[1, 0]], [1], against=[1, 1]), "sum to 1"),
    ],
)
def test_a_failed_hypothesis_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
