"""BanditHedge: its density, its feedback, and its regret."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

from skhedge import BanditHedge, LearnerEnsemble
from skhedge.datasets import make_s_shape
from skhedge.losses import QuadraticLoss
from skhedge.metrics import neg_regret_scorer, regret_curve
from skhedge.model_selection import RegretSearchCV
from skhedge.spaces import (
    Ball,
    Box,
    FiniteSpace,
    ImplicitSpace,
    MappedSpace,
    Polytope,
    Simplex,
    SparseSimplex,
)

LINE = Box(0, 1)
SPACES = {
    "interval": LINE,
    "S": make_s_shape(),
    "flat box": Box([0, 2, 0], [1, 2, 3]),
    "5-D box": Box([0] * 5, [1] * 5),
    "ring": Ball([0, 0], 1) - Ball([0, 0], 0.6),
    "overlap": Ball([0, 0], 1) | Box([0, 0], [2, 1]),
    "simplex": Simplex(4),
    "polytope": Polytope([[-1, 0], [0, -1], [1, 2]], [0, 0, 2]),
    "implicit": ImplicitSpace(lambda s: s[:, 0] * s[:, 1] < 0.2, Box([0, 0], [1, 1])),
    "arc": MappedSpace(lambda u: np.c_[u, u**2], Box(0, 2)),
    "sparse": SparseSimplex(4, 2, buy_in=0.2),
}


def well(s):
    return (s[..., 0] - 0.3) ** 2


def run(learner, loss, n_rounds, report=lambda action: action, noise=0.05):
    actions, rng = [], np.random.default_rng(0)
    for _ in range(n_rounds):
        actions.append(action := report(learner.sample()[0]))
        learner.partial_fit(action, loss(action) + rng.uniform(-noise, noise))
    return np.array(actions)


@pytest.mark.parametrize("name", SPACES)
def test_it_learns_on_every_space_and_its_density_is_that_of_its_draws(name):
    space = SPACES[name]
    aim, learner = space.sample(1, 5)[0], BanditHedge(space, random_state=0)

    def loss(s):
        return np.linalg.norm(s - aim, axis=-1) / space.diameter

    run(
        learner, loss, 250, noise=0.5
    )  # with less, some cells escape the uniform points
    uniform = space.sample(4000 if name == "arc" else 400_000, 0)
    draws, density = learner.sample(50_000, return_density=True)
    for ones in (
        np.exp(learner.log_density(uniform)) * space.volume,
        1 / (density * space.volume),
    ):
        slack = 4 * ones.std() / np.sqrt(len(ones)) + 0.005
        assert ones.mean() == pytest.approx(1, abs=min(slack, 0.3))
    assert_allclose(np.log(density[:200]), learner.log_density(draws[:200]), atol=1e-5)
    assert_allclose(draws.mean(axis=0), learner.mean_, atol=0.01 * space.diameter)
    played = run(learner, loss, 1250)
    assert space.contains(played[-200:]).all()
    assert loss(played[-500:]).mean() < 0.65 * loss(uniform).mean()
    assert loss(learner.best_action_) < 0.5 * loss(uniform).mean()


def test_on_an_interval_the_density_is_exact():
    learner, grid = BanditHedge(LINE, random_state=0), (np.arange(2**16) + 0.5) / 2**16
    run(learner, well, 500)
    masses = np.exp(learner.log_density(grid[:, None])).reshape(16, -1).mean(axis=1)
    assert masses.mean() == pytest.approx(1, rel=1e-9)
    counts = np.histogram(learner.sample(100_000), 16, (0, 1))[0]
    assert chisquare(counts, masses / 16 * 100_000).pvalue > 0.001
    assert learner.log_density([[1.1]]) == -np.inf


@pytest.mark.parametrize(
    ("scale", "shift"), [(0.01, 0), (100, 0), (1e-12, 0), (1, -1e3)]
)
@pytest.mark.parametrize("sold", [False, True])
def test_units_change_nothing(scale, shift, sold):
    def played(scale, shift):
        learner, rng = BanditHedge(LINE, random_state=1), np.random.default_rng(0)
        for chance in rng.random(3000):
            yield (price := learner.sample()[0, 0])
            loss = -1.0 * (chance > price) if sold else price * (price - chance)
            learner.partial_fit(price, scale * loss + shift)

    assert list(played(scale, shift)) == list(played(1, 0))


@pytest.mark.parametrize("discount", [1, 0.99])
def test_late_shuffled_feedback_counts_with_the_density_of_its_draw(discount):
    learner = BanditHedge(LINE, discount=discount, random_state=0)
    rng, waiting, log = np.random.default_rng(0), [], []
    for _ in range(60):
        waiting += zip(*learner.sample(12, return_density=True))
        rng.shuffle(waiting)
        log += (batch := [waiting.pop() for _ in range(10)])
        actions = np.array([action for action, _ in batch])
        learner.partial_fit(actions, well(actions))
    actions, density = map(np.array, zip(*log))
    replay = BanditHedge(LINE, discount=discount).fit(actions, well(actions), density)
    assert_allclose(replay.log_density(actions), learner.log_density(actions))
    wrong = BanditHedge(LINE, discount=discount).fit(actions, well(actions), 1.0)
    assert not np.allclose(wrong.log_density(actions), learner.log_density(actions))
    assert learner.cumulative_loss_ == pytest.approx(well(actions).sum())


ROUNDINGS = {
    "cents": lambda s: s.round(2),
    "down": lambda s: np.floor(s * 100) / 100,
    "nickels": lambda s: (s * 20).round() / 20,
    "float32": lambda s: s.astype(np.float32),
    "six digits": lambda s: np.vectorize(lambda v: float(f"{v:g}"))(s),
    "cents as float32": lambda s: s.round(2).astype(np.float32),
}


@pytest.mark.parametrize("name", ROUNDINGS)
def test_a_rounded_action_counts_for_its_draw(name):
    exact, rounded, batched = (BanditHedge(LINE, random_state=0) for _ in range(3))
    rounding, rng = ROUNDINGS[name], np.random.default_rng(0)
    run(exact, lambda s: well(rounding(s)), 500)
    run(rounded, well, 500, rounding)
    assert_array_equal(rounded.sample(9), exact.sample(9))
    for _ in range(30):
        prices = rng.permutation(rounding(batched.sample(50)))
        batched.partial_fit(prices, well(prices))
    assert batched.best_action_ == pytest.approx([0.3], abs=0.04)


def test_feedback_comes_in_many_shapes():
    first = BanditHedge(LINE, random_state=0)
    prices = first.sample(40)
    losses, flat = well(prices), prices[:, 0]
    expected = copy.copy(first).partial_fit(prices, losses).sample(3)
    frame = pd.DataFrame({"price": flat, "loss": losses})
    for X, y in [
        (flat, losses),
        (flat.tolist(), losses.tolist()),
        (frame["price"], frame["loss"]),
        (frame[["price"]], frame[["loss"]]),
    ]:
        assert_array_equal(copy.copy(first).partial_fit(X, y).sample(3), expected)


@pytest.mark.parametrize(
    ("feedback", "cause"),
    [
        (lambda a: ([a, 0.123456789], [0, 0]), "row 1.*unknown"),
        (lambda a: ([a, a], [0, 0]), "row 1.*unknown"),
        (lambda a: (1.5, 0.0, 1.0), "not in the space"),
        (lambda a: (a, np.nan), "NaN"),
        (lambda a: (a, 1e200), "1e100"),
        (lambda a: (a, None), "requires y"),
        (lambda a: (a, [0, 1]), "shape"),
        (lambda a: (a, 0, -0.2), "above 0"),
    ],
)
def test_bad_feedback_is_refused_and_changes_nothing(feedback, cause):
    learner, twin = (BanditHedge(LINE, random_state=0) for _ in range(2))
    for one in (learner, twin):
        run(one, well, 50)
        action = one.sample()[0, 0]
    with pytest.raises(ValueError, match=cause):
        learner.partial_fit(*feedback(action))
    for one in (learner, twin):
        one.partial_fit(action, 0.1)
    assert_array_equal(run(learner, well, 50), run(twin, well, 50))


def test_copies_go_their_own_ways():
    learner = BanditHedge(LINE, random_state=0)
    run(learner, well, 100)
    waiting = learner.sample(5)
    shared, saved = copy.copy(learner), pickle.loads(pickle.dumps(learner))
    run(shared.partial_fit(waiting, -well(waiting)), lambda s: s[0], 100)
    for one in (learner, saved):
        one.partial_fit(waiting, well(waiting))
    assert_array_equal(run(learner, well, 300), run(saved, well, 300))


def test_a_discount_follows_a_moving_optimum():
    regrets = []
    for discount in (1, 0.995):
        learner, rng = (
            BanditHedge(LINE, discount=discount, random_state=0),
            np.random.default_rng(0),
        )
        regret = 0.0
        for best in 0.5 + 0.4 * np.sin(np.arange(2000) / 100):
            losses = ((actions := learner.sample(10))[:, 0] - best) ** 2
            learner.partial_fit(actions, losses + rng.normal(0, 0.05, 10))
            regret += losses.mean() / 2000
        regrets.append(regret)
    assert regrets[1] < min(0.03, regrets[0] / 2)


def test_against_loss_functions_it_sees_only_the_played_value():
    rng, learner = np.random.default_rng(0), BanditHedge(LINE, random_state=0)
    losses = QuadraticLoss([[2]], rng.normal(0.3, 0.1, (1500, 1)), rng.random(1500) / 9)
    played, grid = [], np.linspace(0, 1, 2001)[:, None]
    for loss in losses:
        played.append(loss(action := learner.sample())[0])
        learner.partial_fit(action, played[-1])
    regret = sum(played) - losses(grid).sum(axis=0).min()
    assert regret < 30
    assert regret_curve(learner, losses)["regret"].iloc[-1] == pytest.approx(
        regret, 1e-4
    )
    fresh = BanditHedge(LINE, random_state=0)
    assert neg_regret_scorer(fresh, losses) == pytest.approx(-regret / 1500, 1e-4)
    search = RegretSearchCV(fresh, {"theta": [1e-4, "auto"]}).fit(losses)
    assert search.best_params_ == {"theta": "auto"}
    assert search.regret_ == pytest.approx(regret, 1e-4)
    assert RegretSearchCV(fresh).fit(losses[:200]).n_rounds_ == 200
    with pytest.raises(ValueError, match="only the played values"):
        learner.regret_  # noqa: B018


@pytest.mark.parametrize("space", [Box([0] * 11, [1] * 11), Simplex(9)])
def test_too_many_dimensions_are_refused(space):
    with pytest.raises(ValueError, match="BanditHedge takes"):
        BanditHedge(space).sample()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", [*ROUNDINGS, "up", "csv"])
def test_every_draw_of_a_large_batch_is_found(name, shuffled):
    others = {"up": lambda s: np.ceil(s * 10) / 10, "csv": lambda s: s + 1e-16}
    learner = BanditHedge(LINE, random_state=1)
    for size in (3000, 1000):
        prices = (ROUNDINGS | others)[name](learner.sample(size))
        prices = np.random.default_rng(0).permutation(prices) if shuffled else prices
        learner.partial_fit(prices, well(prices))
    assert learner.best_action_ == pytest.approx([0.3], abs=0.1)


@pytest.mark.parametrize("name", ROUNDINGS)
def test_rounded_feedback_may_come_late_and_out_of_order(name):
    learner, rng, waiting = (
        BanditHedge(LINE, random_state=0),
        np.random.default_rng(0),
        [],
    )
    for t in range(3000):
        waiting.append(ROUNDINGS[name](learner.sample()[0]))
        if t >= 40:
            learner.partial_fit(price := waiting.pop(rng.integers(40)), well(price))
    assert learner.best_action_ == pytest.approx([0.3], abs=0.05)


def test_a_draw_that_is_left_open_excuses_no_other_action():
    learner = BanditHedge(LINE, random_state=0)
    far = (learner.sample()[0, 0] + 0.5) % 1
    run(learner, well, 100, ROUNDINGS["cents"])
    with pytest.raises(ValueError, match="unknown"):
        learner.partial_fit(round(far, 2), 0.0)


def test_a_log_of_whole_prices_gives_a_good_policy():
    rng = np.random.default_rng(0)
    prices = rng.uniform(1, 30, 20_000).round()
    sales = prices * (prices <= rng.choice([8, 20], len(prices)))
    learner = BanditHedge(Box(1, 30), random_state=0).fit(prices, -sales, 1 / 29)
    assert np.mean(learner.sample(1000).round() == 20) > 0.8


@pytest.mark.parametrize("when", [0, 500])
def test_one_outlier_does_no_lasting_harm(when):
    learner = BanditHedge(LINE, random_state=0)
    run(learner, well, when)
    run(learner, lambda s: 1e18, 1)
    assert well(run(learner, well, 3000)[-1000:]).mean() < 0.01


def test_a_short_memory_still_learns():
    played = run(BanditHedge(LINE, discount=0.8, random_state=0), well, 500)
    assert well(played).mean() < 0.7 * well(LINE.cover(99)).mean()


def test_an_ensemble_does_not_take_actions_for_losses():
    ensemble = LearnerEnsemble(LINE, learners=BanditHedge())
    with pytest.raises(ValueError, match="BanditHedge itself"):
        ensemble.partial_fit(ensemble.sample(), [0.5])


def in_any_way(prices, rng):
    return np.array([rng.choice([np.floor, np.ceil, np.round])(p) for p in prices])


LATE_ROUNDINGS = {
    "down": lambda prices, rng: np.floor(prices),
    "up": lambda prices, rng: np.ceil(prices),
    "whole": lambda prices, rng: prices.round(),
    "cents": lambda prices, rng: prices.round(2),
    "ten decimals": lambda prices, rng: prices.round(10),
    "in any way": in_any_way,
    "some": lambda prices, rng: np.where(
        rng.random(len(prices)) < 0.5, prices, np.floor(prices)
    ),
}


@pytest.mark.parametrize("name", LATE_ROUNDINGS)
def test_no_honest_report_is_refused(name):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        learner = BanditHedge(Box(1, 30), random_state=seed)
        prices = LATE_ROUNDINGS[name](learner.sample(200)[:, 0], rng)
        for price in rng.permutation(prices):
            learner.partial_fit(price, -price)
        assert learner.n_rounds_ == 200


def test_a_draw_that_is_kept_excuses_no_other_action():
    learner = BanditHedge(Box(1, 30), random_state=0)
    drawn = learner.sample(200, within=Box(1, 15))[:, 0]
    prices = np.floor(np.random.default_rng(0).permutation(drawn))
    learner.partial_fit(prices[:5], -prices[:5])  # these show the step
    for price in prices[5:]:
        with pytest.raises(ValueError, match="unknown"):
            learner.partial_fit(20, 0.0)
        learner = pickle.loads(pickle.dumps(learner)).partial_fit(price, -price)
    learner.sample(within=Box(25, 30))
    with pytest.raises(ValueError, match="unknown"):  # all those have been answered
        learner.partial_fit(price, 0.0)


def test_answered_draws_do_not_pile_up():
    learner, sizes = BanditHedge(LINE, random_state=0), []
    waiting = learner.sample(10).round(2)
    for _ in range(1000):
        prices, waiting = waiting, learner.sample(10).round(2)
        learner.partial_fit(prices, well(prices))
        sizes.append(len(learner.__getstate__()["record"]["rule"]["pending"]["draws"]))
    assert max(sizes[500:]) <= 1.1 * max(sizes[:500])


@pytest.mark.parametrize("cuts", [(0, 1, 6), (0, 5, 6)])
def test_a_batch_of_one_row_may_be_indexed_by_text(cuts):
    log = pd.DataFrame({"price": np.arange(6) / 7, "loss": 1.0}, list("abcdef"))
    learner = BanditHedge(Box(0, 1))
    for start, stop in pairwise(cuts):
        learner.partial_fit(log.price[start:stop], log.loss[start:stop], density=1)
    assert learner.n_rounds_ == 6


def test_a_rounded_log_from_a_ladder_counts_for_its_rungs():
    ladder = FiniteSpace(np.geomspace(1, 30, 25))
    prices, chances = BanditHedge(ladder, random_state=0).sample(
        200, return_density=True
    )
    exact, rounded = (
        BanditHedge(ladder).fit(logged, abs(prices - 9), density=chances)
        for logged in (prices, prices.round(2))
    )
    assert_allclose(
        rounded.log_density(ladder.points), exact.log_density(ladder.points)
    )
