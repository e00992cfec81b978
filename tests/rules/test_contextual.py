"""The learners with features: against oracles, and the promises of all learners."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from skhedge import ContextualBanditHedge, ContextualHedge
from skhedge.losses import Pinball
from skhedge.metrics import regret_curve
from skhedge.spaces import Ball, Box, FiniteSpace, MappedSpace, Simplex
from skhedge.testing import check_learner

KINDS = [ContextualHedge, ContextualBanditHedge]
LINE = Box(0, 1)
PRICES = np.linspace(0, 1, 1001)


def sale(s, X, y):
    return np.where(y[:, None] >= s.T, -s.T, 0)


def distance(s, X, y):
    return np.linalg.norm(s - y.reshape(len(y), 1, -1), axis=2)


def market(n, n_features=3, seed=0):
    """Buyers pay 0.5 + 0.15 x_0, with a deviation of 0.04."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, n_features))
    return X, 0.5 + 0.15 * X[:, 0] + rng.normal(0, 0.04, n)


def share_of_oracle(X, prices):
    """Expected revenue over the best that features allow; a fixed price gets 0.7."""
    means = 0.5 + 0.15 * X[:, :1]
    best = (PRICES * stats.norm.sf(PRICES, means, 0.04)).max(axis=1)
    return np.mean(prices * stats.norm.sf(prices, means, 0.04)) / best.mean()


@pytest.fixture(params=KINDS)
def learner(request):
    return request.param(LINE, loss=sale, random_state=0)


@pytest.mark.parametrize("n_features", [1, 3, 200])
def test_prices_come_near_the_oracles_whatever_else_is_in_the_table(
    learner, n_features
):
    X, y = market(3000, n_features)
    prices = learner.play(X, y)
    least = 0.98 if isinstance(learner, ContextualHedge) else 0.9
    assert least < share_of_oracle(X[2000:], prices[2000:]) <= 1
    assert share_of_oracle(X, learner.predict(X)) > least
    assert learner.support_[0]
    assert learner.support_.sum() <= 10


def test_a_link_gives_the_conditional_quantile():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (4000, 2))
    y = 100 + 200 * X[:, 0] + rng.normal(0, 5 + 30 * X[:, 1])
    learner = ContextualHedge(Box(0, 500), loss=Pinball(0.9), random_state=0).fit(X, y)
    exact = 100 + 200 * X[:, 0] + stats.norm.ppf(0.9) * (5 + 30 * X[:, 1])
    assert np.abs(learner.predict(X)[:, 0] - exact).mean() < 4.5  # 10 without the scale


def test_an_effect_of_two_features_together_is_found():
    X, y = market(2000)
    y = 0.5 + 0.3 * np.sign(X[:, 1] * X[:, 2])
    learner = ContextualHedge(LINE, loss="absolute", random_state=0).fit(X, y)
    assert_allclose(learner.predict([[0, 1, 1], [0, -1, 1]]), [[0.8], [0.2]], atol=0.05)


def test_two_kinds_of_buyers_are_not_blurred():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(4000, 1))
    y = rng.normal(np.where(rng.random(4000) < X[:, 0], 0.8, 0.3), 0.005)
    prices = ContextualHedge(LINE, loss=sale, random_state=0).fit(X, y).predict(X)
    assert np.mean(np.abs(prices[X < 0.2] - 0.29) < 0.015) > 0.9
    assert np.mean(np.abs(prices[X > 0.6] - 0.79) < 0.015) > 0.9


def test_what_the_loss_reads_from_the_features_need_not_be_learnt():
    def margin(s, X, y):
        return np.where(y[:, None] >= s.T, X[:, :1] - s.T, 0)

    rng = np.random.default_rng(0)
    X, y = rng.uniform(0, 0.6, (3000, 1)), rng.uniform(size=3000)
    learner = ContextualHedge(LINE, loss=margin, random_state=0).fit(X, y)
    assert learner.predict([[0.8]]) == pytest.approx(0.9, abs=0.06)  # (1 + cost) / 2
    known = ContextualHedge(LINE, loss=lambda s, X: np.abs(s.T - X)).fit(X)
    assert known.predict([[0.7]]) == pytest.approx(0.7, abs=0.02)


def test_the_loss_is_given_only_targets_of_the_kind_that_occur():
    def by_label(s, X, y):
        assert set(y) <= {0, 1, 2}
        return np.abs(s.T - np.array([0.9, 0.1, 0.5])[y.astype(int), None])

    X, _ = market(1500)
    labels = np.digitize(X[:, 0], [-0.5, 0.5])
    learner = ContextualHedge(LINE, loss=by_label, random_state=0).fit(X, labels)
    guesses = learner.predict(np.diag([1, 0, 0])[[0] * 3] * [[-2], [0], [2]])
    assert_allclose(guesses[:, 0], [0.9, 0.1, 0.5], atol=0.02)


@pytest.mark.parametrize(
    "space",
    [
        Box([0, 0], 1) - Ball([0.5, 0.5], 0.2),
        FiniteSpace(np.linspace(0, 1, 7)) * LINE,
        FiniteSpace(np.random.default_rng(0).random((500, 2))),
        MappedSpace(lambda a: 0.5 + 0.3 * np.c_[np.cos(a), np.sin(a)], Box(0, 6.28)),
        Simplex(3),
        Box([0] * 3, 1),
    ],
    ids=["holed", "mixed", "finite", "circle", "simplex", "cube"],
)
@pytest.mark.parametrize("kind", KINDS)
def test_any_space(kind, space):
    X, noise = np.random.default_rng(0).normal(size=(2, 2000, space.n_dims))
    y = 0.5 + 0.4 * np.tanh(X) + 0.02 * noise
    learner = kind(space, loss=distance, random_state=0)
    actions = learner.play(X, y)[-300:]
    assert space.contains(actions[-20:]).all()
    values = distance(space.cover(500), X, y[-300:])
    best, fixed = values.min(axis=1).mean(), values.mean(axis=0).min()
    gain = fixed - np.linalg.norm(actions - y[-300:], axis=1).mean()
    assert gain > (0.8 if kind is ContextualHedge else 0.4) * (fixed - best)


def test_regret_is_that_of_the_actions_against_the_best_fixed_price(learner):
    X, y = market(1500)
    prices = learner.play(X, y)
    paid, fixed = (
        -np.sum(prices[:, 0] * (prices[:, 0] <= y)),
        sale(PRICES[:, None], X, y),
    )
    assert learner.cumulative_loss_ == pytest.approx(paid, rel=0.02)
    least = fixed.sum(axis=0).min()
    assert learner.regret_ == pytest.approx(learner.cumulative_loss_ - least, abs=2)
    assert learner.best_action_ == pytest.approx(
        PRICES[fixed.sum(0).argmin()], abs=0.02
    )
    curve = regret_curve(learner, X, y, rounds=[700, 1500])
    early = clone(learner).fit(X[:700], y[:700])
    assert_allclose(curve["regret"], [early.regret_, learner.regret_])
    assert early.score(X[700:], y[700:]) == pytest.approx(-learner.average_regret_)


def test_a_model_that_misleads_costs_little():
    class Contrary(Ridge):
        def predict(self, X):
            return 1 - super().predict(X)

    X, y = market(2000)
    learner = ContextualHedge(LINE, loss=sale, estimator=Contrary()).fit(X, y)
    assert learner.regret_ < np.sqrt(2000 * np.log(513))


@pytest.mark.parametrize("discount", [0.99, "auto"])
def test_a_discount_follows_a_change(learner, discount):
    X, y = market(3000)
    X[:2000, 0] *= -1
    plain = share_of_oracle(X[2400:], clone(learner).play(X, y)[2400:])
    prices = learner.set_params(discount=discount).play(X, y)
    assert share_of_oracle(X[2400:], prices[2400:]) > max(plain + 0.05, 0.8)
    assert learner.discount_ < 1


def test_any_regressor_is_the_model_and_is_left_alone():
    X, y = market(1200)
    table = pd.DataFrame(X).assign(kind=np.where(X[:, 1] > 0, "a", None))
    table.iloc[::7, 2] = np.nan
    for kind, estimator, least in [
        (ContextualHedge, Ridge(), 0.98),
        (ContextualBanditHedge, ExtraTreesRegressor(10, min_samples_leaf=5), 0.8),
    ]:
        learner = kind(LINE, loss=sale, estimator=estimator, random_state=0)
        guesses = learner.fit(table, y).predict(table)
        assert share_of_oracle(X, guesses) > least
        assert not hasattr(estimator, "n_features_in_")
        assert_array_equal(pickle.loads(pickle.dumps(learner)).predict(table), guesses)
        assert_array_equal(clone(learner).fit(table, y).predict(table), guesses)


def test_batches_streams_and_saved_copies_agree(learner):
    X, y = market(400)
    subsets = [Box(0, 0.3) if t % 50 == 7 else None for t in range(400)]
    batch = clone(learner).play(X, y, within=subsets)
    assert batch[7::50].max() <= 0.3
    for t, subset in enumerate(subsets):
        if t % 97 == 3:
            learner = pickle.loads(pickle.dumps(learner))
        assert_allclose(learner.sample(X[t], within=subset), batch[[t]], atol=1e-9)
        learner.sample(X[:2])
        learner.play(X[t], y[t], within=subset)


def test_no_action_depends_on_its_own_or_a_later_target(learner):
    X, y = market(300)
    other = np.append(y[:200], 1 - y[200:])
    first, second = (clone(learner).play(X, own) for own in (y, other))
    assert_array_equal(first[:201], second[:201])
    assert (first != second).any()


def test_units_do_not_matter(learner):
    X, y = market(1500)
    scaled = clone(learner).set_params(space=Box(0, 2.0**20))
    prices = scaled.play(X * [2.0**-30, 2.0**40, 1], 2.0**20 * y)
    assert_allclose(prices / 2.0**20, learner.play(X, y), atol=1e-6)


def test_size_stays_flat(learner):
    X, y = market(16_000, 1)
    early = len(pickle.dumps(learner.fit(X[:9000], y[:9000])))
    assert len(pickle.dumps(learner.partial_fit(X[9000:], y[9000:]))) < 1.05 * early


def test_a_subset_far_from_the_best_price(learner):
    X, y = market(1000)
    prices = learner.fit(X, y).sample(np.zeros((200, 3)), within=Box(0.1, 0.2))
    assert 0.1 <= prices.min() <= prices.max() <= 0.2
    assert np.median(prices) > 0.17
    assert learner.predict(X[:2], within=[FiniteSpace([0.05, 0.1]), None])[0] == 0.1


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.zeros((2, 4)), [0, 0], {}, "X has 4 features"),
        (np.zeros((2, 3)), [0, 0, 0], {}, "X has 2 rows, but y has 3"),
        (np.zeros((2, 3)), np.zeros((2, 2)), {}, "y has 2 values"),
        (np.zeros((2, 3)), [0, np.nan], {}, "y contains NaN at row 1"),
        (np.zeros((2, 3)), None, {}, "requires y"),
        ([[0, np.inf, 0]], [0], {}, "X contains infinity"),
        ([[0, "n/a", 0]], [0], {}, "'n/a' among numbers"),
        (np.zeros((2, 3)), [0, 0], {"within": [None, Box(2, 3)]}, "is empty"),
        (np.zeros((99, 3)), [0.5] * 98 + [-7], {}, "The loss is nan"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(learner, X, y, options, message):
    def partial(s, X, y):
        return np.where(y[:, None] == -7, np.nan, sale(s, X, y))

    learner.set_params(loss=partial).fit(*market(60))
    twin = copy.deepcopy(learner)
    with pytest.raises(ValueError, match=message):
        learner.play(X, y, **options)
    assert_array_equal(learner.play(*market(60)), twin.play(*market(60)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": Box([0] * 4, 1)}, "at most 3 dimensions"),
        ({"space": Box([0, 0], 1), "loss": Pinball(0.5)}, "1-D action"),
        ({"loss": "log_wealth"}, "loss must be"),
        ({"estimator": "trees"}, "must be a scikit-learn regressor"),
        ({"discount": 2}, "discount must be"),
    ],
)
def test_bad_parameters_are_refused(learner, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        learner.set_params(**options).fit(*market(20))


def logged(n, seed, high=1.0):
    """Prices that were drawn uniformly, and minus their revenue."""
    X, worth = market(n, seed=seed)
    prices = np.random.default_rng(seed + 10**6).uniform(0, high, n)
    return X, -prices * (prices <= worth), prices


def test_a_log_is_learnt_in_any_batches_with_or_without_densities():
    X, losses, prices = logged(4000, 0)
    learner = ContextualBanditHedge(LINE, random_state=0)
    guesses = clone(learner).fit(X, losses, actions=prices, density=1).predict(X)
    assert share_of_oracle(X, guesses) > 0.92
    for rows in np.array_split(np.arange(4000), 37):
        learner.partial_fit(X[rows], losses[rows], actions=prices[rows])
    assert_array_equal(learner.predict(X), guesses)
    with pytest.raises(ValueError, match="only played values"):
        learner.regret_  # noqa: B018


def test_feedback_may_come_late_and_rounded():
    (X, y), learner, waiting = (
        market(4000),
        ContextualBanditHedge(LINE, random_state=0),
        [],
    )
    for rows in np.arange(4000).reshape(-1, 20):
        waiting.append((rows, learner.sample(X[rows]).round(2)))
        if len(waiting) > 5:
            rows, prices = waiting.pop(len(waiting) % 2)
            learner.partial_fit(
                X[rows], -prices * (prices <= y[rows, None]), actions=prices
            )
    assert share_of_oracle(X, learner.sample(X)) > 0.92


@pytest.mark.parametrize(
    "space", [Box(0, 4), Ball([0, 0], 1), FiniteSpace(range(9))], ids=repr
)
def test_the_reported_density_is_that_of_the_draws(space):
    """The mean of 1 / density over a region is its volume."""
    learner = ContextualBanditHedge(space, loss=distance, random_state=0, theta=0.1)
    X = np.random.default_rng(0).normal(size=(200, space.n_dims))
    actions, density = learner.fit(X, X).sample(X[[0] * 40_000], return_density=True)
    is_low = actions[:, 0] < space.bounds[:, 0].mean() + 1e-9
    share = np.mean(space.sample(100_000, 0)[:, 0] < space.bounds[:, 0].mean() + 1e-9)
    assert np.mean(is_low / density) == pytest.approx(share * space.volume, rel=0.05)
    assert np.ptp(density) > density.min()


def test_the_interval_from_a_log_covers_the_true_loss():
    learner = ContextualBanditHedge(LINE, loss=sale, random_state=0).fit(*market(2000))
    X, _ = market(100_000, seed=999)
    prices = learner.sample(X)
    truth = -np.mean(prices * stats.norm.sf(prices, 0.5 + 0.15 * X[:, :1], 0.04))
    estimates = np.array([
        learner.estimate_loss(X, losses, actions=prices, density=1.0)
        for X, losses, prices in (logged(500, seed) for seed in range(1, 201))
    ])  # fmt: skip
    means, lows, highs = estimates.T
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.9
    assert np.median(highs - means) < 8 * means.std()  # few rounds carry the weight
    assert means.mean() == pytest.approx(truth, abs=4 * means.std() / 200**0.5)
    X, losses, prices = logged(2000, 1, high=0.3)  # far below what the learner asks
    blind = learner.estimate_loss(X, losses, actions=prices, density=1 / 0.3)
    assert blind.high - blind.low > 0.3


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("partial_fit", {}, "pass actions="),
        ("partial_fit", {"density": 1}, "density goes with actions"),
        ("partial_fit", {"actions": [0.5, 30]}, r"row 1, \[30.\], is not in the space"),
        ("partial_fit", {"actions": np.zeros((2, 2))}, r"shape \(n_rounds, 1\)"),
        ("partial_fit", {"actions": [0, 0], "density": [1, -2]}, "not its logarithm"),
        ("score", {"actions": [0, 0]}, "needs the density"),
    ],
)
def test_a_bad_log_is_refused(method, options, message):
    X, losses, prices = logged(50, 0)
    learner = ContextualBanditHedge(LINE).fit(X, losses, actions=prices)
    with pytest.raises(ValueError, match=message):
        getattr(learner, method)(X[:2], losses[:2], **options)
    assert learner.n_rounds_ == 50


@pytest.mark.parametrize("space", [Box(0, 2000), FiniteSpace(range(2001))])
def test_a_cap_that_never_binds_costs_nothing(space):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, 1)).astype(float)
    demand = rng.poisson(3 + 6 * X[:, 0])
    learner = ContextualHedge(space, loss=Pinball(0.8), random_state=0)
    learner.play(X, demand, within=Box(0, 1900))
    orders = learner.predict([[0.0], [1.0]], within=Box(0, 1900))
    assert_allclose(orders.ravel(), stats.poisson.ppf(0.8, [3, 9]), atol=1.2)


def test_a_log_from_a_ladder_is_estimated_within_it():
    ladder = FiniteSpace(np.arange(100) / 100)
    learner = ContextualBanditHedge(LINE, loss=sale, random_state=0).fit(*market(1500))
    X, worth = market(3000, seed=1)
    prices, chances = learner.sample(X, return_density=True, within=ladder)
    losses = -prices[:, 0] * (prices[:, 0] <= worth)
    log = {"actions": prices, "density": chances}
    _, low, high = learner.estimate_loss(X, losses, within=ladder, **log)
    assert low < losses.mean() < high < low + 0.05
    assert low < -learner.score(X, losses, within=ladder, **log) < high
    # Without the ladder, the weights are 100 times too large.
    without = learner.estimate_loss(X, losses, **log)
    assert without.loss == pytest.approx(losses.mean(), abs=0.02)
    assert without.high - without.low > 1


def test_check_learner_says_that_it_takes_no_features():
    with pytest.raises(TypeError, match="needs no features"):
        check_learner(ContextualHedge(LINE))
