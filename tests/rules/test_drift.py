"""``discount="auto"``, against a plain NumPy mixture and on streams that move."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.base import clone

import skhedge
from skhedge import ContinuumHedge, CoverHedge
from skhedge.linear_model import OnlineRegressor
from skhedge.losses import QuadraticLoss
from skhedge.metrics import regret_curve
from skhedge.portfolio import UniversalPortfolio
from skhedge.spaces import Ball, Box, Simplex

DISCOUNTS = 1.0, 0.995, 0.97, 0.9, 0.75, 0.5, 0.1


def lost_revenue(s, X):
    return np.where(s.T <= X, -s.T, 0)


def shifting(n_rounds, seed=0, noise=1.5):
    levels = np.repeat([10, 22, 6, 16], n_rounds // 4)
    return (levels + noise * np.random.default_rng(seed).normal(size=n_rounds))[:, None]


def adahedge(values, discount, complexity):
    """The expected loss of each round, and the last weights."""
    totals, scale, expected = np.zeros(values.shape[1]), 0.0, []
    for row in values:
        eta = complexity / scale if scale else 0.0
        log_weights = log_softmax(-eta * totals)
        expected.append(np.exp(log_weights) @ row)
        mixed = -logsumexp(log_weights - eta * row) / eta if eta else row.min()
        if np.ptp(row) > 1e-13:
            scale = discount * scale + expected[-1] - mixed
            scale = max(scale, 1e-6 * np.ptp(row) * (discount < 1))
        totals = discount * totals + row
    return np.array(expected), softmax(-complexity / scale * totals)


def test_a_cover_is_the_mixture_that_the_manual_describes():
    X, points = shifting(400), np.linspace(1, 30, 100)[:, None]
    members = [adahedge(lost_revenue(points, X), d, np.log(100)) for d in DISCOUNTS]
    losses, weights = map(np.array, zip(*members))
    expected, chances = adahedge(losses.T, 0.998, 4)
    learner = CoverHedge(Box(1, 30), loss=lost_revenue, cover=points, discount="auto")
    assert learner.fit(X).cumulative_loss_ == pytest.approx(expected.sum(), rel=1e-5)
    assert_allclose(learner.weights_, chances @ weights, atol=1e-4)
    assert learner.discount_ == DISCOUNTS[chances.argmax()]


def test_shared_cells_agree_with_a_fine_grid():
    X, points = shifting(600), np.linspace(1, 30, 4000)[:, None]
    values = lost_revenue(points, X)
    losses = [adahedge(values, d, 1 if d == 1 else 4)[0] for d in DISCOUNTS]
    expected = adahedge(np.transpose(losses), 0.998, 4)[0].sum()
    learner = ContinuumHedge(Box(1, 30), loss=lost_revenue, discount="auto").fit(X)
    assert learner.cumulative_loss_ == pytest.approx(expected, rel=3e-3)


@pytest.mark.parametrize("noise", [0, 1.5])
@pytest.mark.parametrize("decision", ["sample", "sticky"])
def test_the_prices_played_earn_what_is_reported(noise, decision):
    """Without noise, a price a hair above a node would lose the sale."""
    X = shifting(800, noise=noise)
    options = {"discount": "auto", "decision": decision, "random_state": 0}
    learner = ContinuumHedge(Box(1, 30), loss=lost_revenue, **options)
    prices = learner.play(X)
    earned = np.mean(prices * (prices <= X))
    assert earned == pytest.approx(-learner.cumulative_loss_ / len(X), rel=0.04)
    assert earned > (13 if noise == 0 else 9.8)  # the best fixed price earns 8 or less


def test_the_memory_suits_the_stream():
    learner = ContinuumHedge(Box(1, 30), loss=lost_revenue, discount="auto")
    steady = np.random.default_rng(0).normal(15, 3, (2000, 1))
    plain = ContinuumHedge(Box(1, 30), loss=lost_revenue).fit(steady)
    assert learner.fit(steady).discount_ >= 0.995
    assert learner.cumulative_loss_ == pytest.approx(plain.cumulative_loss_, rel=0.01)
    assert learner.fit(shifting(400)).discount_ <= 0.9
    assert plain.discount_ == 1


def test_a_loss_is_evaluated_once_for_all_memories(capsys):
    def loud(s, X):
        print(len(s) * len(X))
        return lost_revenue(s, X)

    n_values = []
    for discount in "auto", 1.0:
        learner = ContinuumHedge(Box(1, 30), loss=loud, discount=discount)
        for row in shifting(200):
            learner.partial_fit(row)
        n_values.append(sum(map(int, capsys.readouterr().out.split())))
    assert n_values[0] == pytest.approx(n_values[1], rel=0.2)


MOVERS = [
    ContinuumHedge(),
    ContinuumHedge(decision="mean"),
    ContinuumHedge(alpha=0.5),
    skhedge.DualAveraging(regularizer="l2"),
    CoverHedge(),
    skhedge.FollowTheLeader(),
    skhedge.FollowTheRegularizedLeader(),
    skhedge.OnlineGradientDescent(),
    skhedge.OnlineNewtonStep(),
    skhedge.LearnerEnsemble(
        learners=[CoverHedge(cover=[[x, x]]) for x in (-0.6, -0.2, 0.2, 0.6)]
    ),
]


@pytest.mark.parametrize("learner", MOVERS, ids=lambda one: type(one).__name__)
def test_every_learner_does_about_as_well_as_with_its_best_discount(learner):
    rng = np.random.default_rng(0)
    centers = np.repeat([-0.6, 0.6, -0.2, 0.6], 100)[:, None] + rng.normal(
        0, 0.2, (400, 2)
    )
    losses = QuadraticLoss(np.eye(2), centers)
    learner = clone(learner).set_params(space=Box([-1, -1], [1, 1]), random_state=0)
    fixed = [
        learner.set_params(discount=d).fit(losses).cumulative_loss_ for d in DISCOUNTS
    ]
    auto = learner.set_params(discount="auto").fit(losses)
    assert auto.cumulative_loss_ < 1.15 * min(fixed)
    assert auto.discount_ in DISCOUNTS


def test_the_log_density_is_that_of_the_draws():
    learner = ContinuumHedge(Box(1, 30), loss=lost_revenue, discount="auto")
    learner.set_params(prior=lambda s: s[:, 0], random_state=0).fit(shifting(40))
    grid = np.linspace(1, 30, 20_001)[:, None]
    density = np.exp(learner.log_density(grid)) * 29 / len(grid)
    assert density.sum() == pytest.approx(1, abs=0.04)  # it is read at the nearest node
    assert density @ grid / density.sum() == pytest.approx(learner.mean_, rel=0.01)
    assert learner.sample(20_000).mean() == pytest.approx(learner.mean_[0], rel=0.01)


def test_a_region_that_is_ruled_out_stays_so_on_new_nodes():
    learner = ContinuumHedge(Box(0, 1), discount="auto", random_state=0)
    learner.fit([lambda s: s[:, 0]] * 5)
    learner.partial_fit(lambda s: np.where(abs(s[:, 0] - 0.70003) < 2e-4, 0, np.inf))
    learner.partial_fit([lambda s: -s[:, 0]] * 20)
    assert np.abs(learner.sample(500) - 0.70003).max() < 2e-4
    assert learner.mean_[0] > 0.7001


def test_jobs_take_it():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = X[:, 0] * np.repeat([3, -2], 500)
    for rule in skhedge.OnlineGradientDescent, skhedge.OnlineNewtonStep:
        model = OnlineRegressor(rule(discount="auto")).fit(X, y)
        assert_allclose(model.coef_, [-2, 0], atol=0.1)
    relatives = np.repeat([[1.02, 0.98], [0.98, 1.02]], 300, axis=0)
    plain, auto = (UniversalPortfolio(discount=d).fit(relatives) for d in (1.0, "auto"))
    assert auto.cumulative_loss_ < plain.cumulative_loss_ - 0.1


@pytest.mark.parametrize("space", [Box(0, 1), Ball([0, 0], 1), Simplex(6)], ids=repr)
def test_runs_average_to_the_expected_regret(space):
    X = np.random.default_rng(0).normal(size=(30, space.n_dims))
    learner = ContinuumHedge(space, discount="auto", random_state=0)
    curve = regret_curve(learner, X, n_runs=2000)
    last = curve.iloc[-1]
    assert last["runs_mean"] == pytest.approx(last["average_regret"], abs=0.015)
    assert curve["bound"].isna().all()


def test_a_saved_gradient_learner_keeps_its_units():
    learner = skhedge.OnlineGradientDescent(Box([0, 0], [1, 50]), discount="auto")
    X = np.random.default_rng(0).normal(size=(40, 2))
    copy = pickle.loads(pickle.dumps(learner.fit(X[:20])))
    assert_array_equal(copy.play(X[20:]), learner.play(X[20:]))


def test_a_bandit_forgets_only_where_that_helps():
    def well(s, X):
        return X[:, 1:] - np.exp(-(((s.T - X[:, :1]) / 0.2) ** 2))

    def misses(level, discount):
        noise = np.random.default_rng(0).normal(0, 0.2, len(level))
        options = {"loss": well, "discount": discount, "random_state": 0}
        actions = skhedge.BanditHedge(Box(0, 1), **options).play(np.c_[level, noise])
        return well(actions[:, 0, None], np.c_[level, 0 * level]).diagonal().mean() + 1

    season, steady = 0.5 + 0.3 * np.sin(np.arange(2500) / 250), np.full(2500, 0.6)
    assert misses(season, "auto") < 0.7 * misses(season, 1.0)
    assert misses(steady, "auto") < 0.8 * misses(steady, 0.99)


def test_another_word_is_refused():
    with pytest.raises(ValueError, match="or \"auto\", got 'automatic'"):
        ContinuumHedge(discount="automatic").fit([[0, 1]])
