"""``within=``: conditional draws against exact distributions, and projections."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.base import clone

import skhedge
from skhedge import ContinuumHedge, CoverHedge, DualAveraging
from skhedge._bandit.strategy import Bandit
from skhedge.losses import QuadraticLoss
from skhedge.spaces import Ball, Box, FiniteSpace, MappedSpace, Simplex

LEVEL = 1e-3  # of the tests of fit


def fits(draws, grid, log_density):
    """The p-value of Kolmogorov and Smirnov, for a density on fine midpoints."""
    edges = grid + (grid[1] - grid[0]) / 2
    cdf = softmax(log_density).cumsum()
    return stats.kstest(draws, lambda x: np.interp(x, edges, cdf, 0, 1)).pvalue


def midpoints(low, high, n=100_000):
    return low + (np.arange(n) + 0.5) * (high - low) / n


def bowl(s):
    return ((s - 0.2) ** 2).sum(axis=1) / 2


@pytest.mark.parametrize("is_function", [False, True])
@pytest.mark.parametrize("rate", [30, 1000, 6000, 1e5])  # the last two: under 1e-300
@pytest.mark.parametrize("n_dims", [1, 2, 3, 5])
def test_a_gaussian_tail(n_dims, rate, is_function):
    loss = bowl if is_function else QuadraticLoss(np.eye(n_dims), [0.2] * n_dims)
    learner = ContinuumHedge(Box([0] * n_dims, 1), rate=rate, random_state=0).fit(loss)
    region = Box([0.7] + [0] * (n_dims - 1), 2)
    draws, deviation = learner.sample(3000, within=region), rate**-0.5
    for low, column in zip(region.low, draws.T[:2]):
        ends = (np.array([low, 1]) - 0.2) / deviation
        assert (
            stats.kstest(column, stats.truncnorm(*ends, 0.2, deviation).cdf)[1] > LEVEL
        )


@pytest.mark.parametrize(
    ("low", "high"), [(1, 30), (9, 14), (1, 6), (24, 26), (12, 12.01)]
)
def test_prices_with_jumps(low, high):
    X = np.random.default_rng(0).normal(15, 3, (300, 1))

    def loss(s, X):
        return np.where(s.T <= X, -s.T, 0)

    learner = ContinuumHedge(Box(1, 30), loss=loss, random_state=0).fit(X)
    grid = midpoints(low, high, 20_000)
    exact = -learner.learning_rate_ * loss(grid[:, None], X).sum(axis=0)
    assert fits(learner.sample(3000, within=Box(low, high))[:, 0], grid, exact) > LEVEL


@pytest.mark.parametrize("rate", [5, 5000])
def test_a_curved_subset(rate):
    learner = ContinuumHedge(Box([0, 0], 1), rate=rate, random_state=0).fit([[1, 0]])
    draws = learner.sample(3000, within=Ball([0.7, 0.5], 0.2))
    x = midpoints(0.5, 0.9)
    exact = -rate * x + np.log(0.04 - (x - 0.7) ** 2) / 2
    assert fits(draws[:, 0], x, exact) > LEVEL


def test_subsets_of_fewer_dimensions():
    learner = ContinuumHedge(Simplex(3), rate=4, random_state=0).fit([[1, 0, -5]])
    draws, x = learner.sample(3000, within=Box(0, [1, 1, 0])), midpoints(0, 1)
    assert not draws[:, 2].any()
    assert fits(draws[:, 0], x, -4 * x) > LEVEL

    learner = ContinuumHedge(Box(0, 1000), rate=1, random_state=0).fit([[1]])
    draws = learner.sample(3000, within=FiniteSpace([900, 901, 2000]))
    assert set(draws.flat) == {900, 901}
    assert (
        stats.binomtest(int(sum(draws == 900)[0]), 3000, 1 / (1 + np.e**-1)).pvalue
        > LEVEL
    )


def test_an_arc_of_a_circle():
    circle = MappedSpace(lambda a: np.c_[np.cos(a), np.sin(a)], Box(0, 2 * np.pi))
    learner = ContinuumHedge(circle, rate=40, random_state=0).fit([[1, 0]])
    x, y = learner.sample(2000, within=Box([0, 0], 2)).T
    angles = midpoints(0, np.pi / 2)
    assert fits(np.arctan2(y, x), angles, -40 * np.cos(angles)) > LEVEL


def test_dual_averaging_is_conditioned_or_else_set_anew():
    learner = DualAveraging(Box(0, 1), regularizer="l2", rate=8, random_state=0)
    learner.fit([[1.0]])  # the density is 4 - 8 s, up to s = 0.5
    x = midpoints(0.3, 0.5)
    assert (
        fits(learner.sample(3000, within=Box(0.3, 1))[:, 0], x, np.log(0.5 - x)) > LEVEL
    )
    draws = learner.sample(500, within=Box(0.6, 1))
    assert draws.min() >= 0.6
    assert draws.mean() < 0.78


def test_a_cover_keeps_to_its_points_if_it_can():
    learner = CoverHedge(Box(0, 4), cover=5, rate=400, random_state=0).fit([[1]])
    assert set(learner.sample(50, within=Box(2.5, 9)).flat) == {3}
    assert set(learner.sample(50, within=Box(2.2, 2.4)).flat) == {2.2}


def test_a_point_is_projected():
    for learner in (
        skhedge.OnlineGradientDescent(Box([0, 0], [4, 4])),
        ContinuumHedge(Box([0, 0], [4, 4]), decision="mean"),
    ):
        assert_allclose(
            learner.sample(2, within=Ball([2, 5], 2)), [[2, 3]] * 2, atol=1e-6
        )


def test_a_sticky_action_stays_if_it_may():
    learner = ContinuumHedge(Box(0, 1), decision="sticky", random_state=0)
    held = learner.sample()
    assert learner.sample(within=Box(0, held[0, 0])) == held
    other = learner.sample(3, within=Box(0, held[0, 0] / 2))
    assert np.ptp(other) == 0
    assert other.max() <= held / 2
    assert learner.sample() == held


def lost_revenue(prices, worth):
    return np.where(worth >= prices.T, -prices.T, 0)


STICKY = [
    ContinuumHedge(),
    ContinuumHedge(discount="auto"),
    CoverHedge(),
    CoverHedge(cover=[[0.5], [9], [20]]),  # none of them is allowed
    DualAveraging(regularizer="l2"),
    skhedge.LearnerEnsemble(
        learners=[ContinuumHedge(decision="sticky"), CoverHedge(decision="sticky")]
    ),
    skhedge.BanditHedge(),
    skhedge.BanditHedge(discount="auto"),
]


@pytest.mark.parametrize("sticky", STICKY, ids=repr)
def test_a_sticky_action_sticks_within_a_subset(sticky):
    worth, cap = np.random.default_rng(0).normal(15, 3, (200, 1)), Box(1, 8)
    learner = clone(sticky).set_params(
        space=Box(0, 30), loss=lost_revenue, decision="sticky", random_state=0
    )
    prices = clone(learner).play(worth, within=cap)
    assert np.count_nonzero(np.diff(prices[:, 0])) <= 3 * np.sqrt(len(worth))
    assert np.median(prices[100:]) > 6.5
    for t, row in enumerate(worth[:40]):
        assert learner.sample(within=Box(1, 8)) == prices[t]
        learner.partial_fit(row)
        if t % 8 == 0:
            learner = pickle.loads(pickle.dumps(learner))


def test_a_stand_in_has_the_conditional_density():
    caps, draws = [Box(0.5, 0.7), Box(0.5, 0.7), Box(0.55, 1), Box(0.55, 1)], []
    for seed in range(600):
        learner = ContinuumHedge(
            Box(0, 1), rate=2, decision="sticky", random_state=seed
        )
        draws.append(learner.play(np.ones((4, 1)), within=caps)[:, 0])
    for t, (cap, column) in enumerate(zip(caps, np.transpose(draws))):
        x = midpoints(*cap.bounds[:, 0])
        assert fits(column, x, -2 * t * x) > LEVEL


@pytest.mark.parametrize("within", [None, Box(5, 9)])
@pytest.mark.parametrize("decimals", [2, 15])
def test_a_sticky_bandits_actions_take_many_losses_however_late(within, decimals):
    learner = skhedge.BanditHedge(Box(1, 30), decision="sticky", random_state=0)
    prices = []
    for _ in range(10):
        prices.append(learner.sample(within=within)[0, 0].round(decimals))
        learner.partial_fit([prices[-1]] * 30, [0] * 30)
    assert len(set(prices)) == 10
    assert learner.partial_fit(prices * 2, [-1] * 20).n_rounds_ == 320
    with pytest.raises(ValueError, match="unknown"):
        learner.partial_fit(29.9876, 0)


LEARNERS = [
    ContinuumHedge(),
    ContinuumHedge(discount="auto"),
    ContinuumHedge(decision="sticky"),
    DualAveraging(regularizer="l2"),
    CoverHedge(cover=200),
    skhedge.OnlineNewtonStep(),
    skhedge.FollowTheLeader(discount="auto"),
    skhedge.LearnerEnsemble(),
    skhedge.BanditHedge(),
    skhedge.BanditHedge(decision="sticky"),
]


@pytest.fixture(params=LEARNERS, ids=repr)
def learner(request):
    options = {"space": Box(0, 1), "random_state": 0}
    return clone(request.param).set_params(loss=distance, **options)


def distance(s, X):
    return np.abs(s.T - X)


def test_play_is_the_loop_and_the_subsets_are_forgotten(learner):
    X = np.random.default_rng(0).uniform(0.6, 0.9, (12, 1))
    subsets = [Box(-1, 0.1 + t / 20) if t % 3 else None for t in range(len(X))]
    loop, free, expected = clone(learner), clone(learner).fit(X), []
    for row, subset in zip(X, subsets):
        expected.append(loop.sample(within=subset)[0])
        assert subset is None or subset.contains(expected[-1])
        loop.partial_fit(row)
    actions = learner.play(pd.DataFrame(X, index=range(5, 17)), within=subsets)
    assert_array_equal(actions, expected)
    assert actions.index[0] == 5
    assert learner.cumulative_loss_ == loop.cumulative_loss_
    if not isinstance(learner, skhedge.BanditHedge):  # it learns where it plays
        assert_allclose(learner.mean_, free.mean_)
    assert learner.play(X, within=Box(0.2, 0.3)).max() <= 0.3


@pytest.mark.parametrize(
    ("within", "error", "message"),
    [
        (Box(2, 3), ValueError, "is empty"),
        ([None, Box(0, 1), FiniteSpace([7])], ValueError, "is empty"),
        ([None, None], ValueError, "2 sets, but there are 3 rounds"),
        (Box([0, 0], 1), ValueError, "2 coordinates, but the actions have 1"),
        (0.5, TypeError, "within must be a ContinuumSpace"),
    ],
)
def test_a_bad_subset_is_refused_and_nothing_is_lost(learner, within, error, message):
    twin = clone(learner).fit([[0.5]])
    with pytest.raises(error, match=message):
        learner.fit([[0.5]]).play([[0.1]] * 3, within=within)
    if not isinstance(within, list):
        with pytest.raises(error, match=message):
            learner.sample(within=within)
    assert learner.n_rounds_ == 1
    assert_array_equal(learner.sample(), twin.sample())


for_subsets = pytest.mark.parametrize(
    ("space", "subset"),
    [
        (Box(0, 1), Box(0.05, 0.33)),
        (Box(0, 1), Box(0.05, 0.1) | Box(0.11, 0.2) | Box(0.6, 0.7)),
        (Box([0, 0], [1, 1]) | Box([2, 0], [3, 1]), Box([0.4, 0.5], [2.2, 2])),
        (Box([0, 0], 1), Ball([0.4, 0.4], 0.3)),
        (Simplex(3), Box(0, [0.5, 1, 1])),
        (Box([0, 0], 1), Box([0, 0.5], [1, 0.5])),
        (FiniteSpace(np.linspace(0, 1, 11)), Box(0.25, 0.65)),
    ],
    ids=repr,
)


@for_subsets
def test_a_bandit_draws_from_its_conditional_density_and_reports_it(space, subset):
    # At a given rate it is Hedge, whose plan for a subset is its conditional density.
    learner = skhedge.BanditHedge(space, theta=0.3, random_state=0)
    learner.fit([lambda s: np.abs(s - 0.3).sum(axis=1)] * 60)
    draws, density = learner.sample(2000, within=subset, return_density=True)
    left = space & subset
    points = left.sample(100_000, random_state=0)
    weights = np.exp(learner.log_density(points))
    exact = np.exp(learner.log_density(draws)) / (weights.mean() * left.volume)
    assert subset.contains(draws).all()
    assert_allclose(density, exact, rtol=0.08)
    edges = np.quantile(draws[:, 0], [0.3, 0.7])
    for edge in edges:
        chance = np.average(points[:, 0] <= edge, weights=weights)
        assert np.mean(draws[:, 0] <= edge) == pytest.approx(chance, abs=0.05)
    assert learner.partial_fit(draws, draws[:, 0]).n_rounds_ == 2060


@for_subsets
def test_a_bandit_reports_the_density_that_it_plans_for_a_subset(space, subset):
    learner = skhedge.BanditHedge(space, random_state=0)
    learner.fit([lambda s: np.abs(s - 0.3).sum(axis=1)] * 100)
    draws, density = learner.sample(20_000, within=subset, return_density=True)
    left = space & subset
    points = left.sample(100_000, random_state=0)
    assert subset.contains(draws).all()
    for edge in np.quantile(points[:, 0], [0.3, 0.7, 1]):
        share = np.mean((draws[:, 0] <= edge) / density) / left.volume
        assert share == pytest.approx(np.mean(points[:, 0] <= edge), rel=0.08)


def priced(learner, within, n_batches=150):
    """The mean revenue of its last 1,000 prices. That of the best price is 10.1."""
    rng, played = np.random.default_rng(0), []
    for _ in range(n_batches):
        actions = learner.sample(20, within=within)
        played.append(prices := actions[:, 0])
        learner.partial_fit(actions, -prices * (prices <= rng.normal(15, 3, 20)))
    return np.mean(played[-50:] * stats.norm.sf(played[-50:], 15, 3))


LADDER, STRIP = FiniteSpace(np.arange(1, 30) + 0.99), Box([1, 0], [30, 1])


@pytest.mark.parametrize(
    ("space", "subset", "least"),
    [
        (Box(1, 30), LADDER, 9.7),
        (STRIP, Box([1, 0.49], [30, 0.51]), 9.7),
        (STRIP, Box([1, 0.5], [30, 0.5]), 9.7),
        (STRIP, LADDER * Box(0, 1), 9.6),
        (STRIP, Ball([12, 0.5], 0.4) | Ball([5, 0.5], 0.4), 9.7),
        (Box(1, 30), Box(1, 8), 7.7),
        (LADDER, Box(1, 8), 7.7),
    ],
    ids=repr,
)
def test_a_bandit_learns_the_best_of_a_subset(space, subset, least):
    assert priced(skhedge.BanditHedge(space, random_state=0), subset) > least


def test_a_bandit_uses_what_it_knows_in_a_new_subset():
    priced(learner := skhedge.BanditHedge(Box(1, 30), random_state=0), None)
    assert np.median(learner.sample(100, within=Box(1, 6))) > 5


def test_narrowed_rounds_do_not_mislead_the_safe_learner():
    priced(learner := skhedge.BanditHedge(Box(1, 30), random_state=0), LADDER, 20)
    assert not learner._now().strategy.policy.model.safeguard.totals.any()


def test_a_bandit_wastes_no_draws_between_the_boxes_of_a_subset(monkeypatch):
    priced(learner := skhedge.BanditHedge(Box(1, 30), random_state=0), None)
    sizes, proposed = [], Bandit._proposed

    def counted(*arguments):
        sizes.append(len(rows := proposed(*arguments)))
        return rows

    monkeypatch.setattr(Bandit, "_proposed", counted)
    draws = learner.sample(30_000, within=Box(2, 3) | Box(20, 21))
    assert sum(sizes) == len(np.unique(draws)) == 30_000
