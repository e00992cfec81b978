"""BanditHedge's method: its parts against references, and its play under real noise."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from skhedge import BanditHedge
from skhedge._bandit import policy
from skhedge._bandit.model import smooth
from skhedge._bandit.optimism import optimistic_shares
from skhedge._bandit.safeguard import Experts, Safeguard, safe_density, safeguard_after
from skhedge._bandit.summary import FAILED, Summary, merged, running_sums, with_rounds
from skhedge.spaces import Ball, Box

LINE = Box(0, 1)


def run(learner, observe, n_rounds, batch=20, seed=0):
    """The actions played. `observe` takes them and a generator."""
    rng, played = np.random.default_rng(seed), []
    for _ in range(n_rounds // batch):
        played.append(actions := learner.sample(batch))
        learner.partial_fit(actions, observe(actions, rng))
    return np.vstack(played)


def well(centre, noise=0.1):
    return lambda s, rng: ((s - centre) ** 2).sum(1) + rng.normal(0, noise, len(s))


def test_the_posterior_is_that_of_the_gaussian_process():
    rng, parents = np.random.default_rng(0), np.array([0, 0, 0, 0, 1, 1, 3, 3, 5, 5])
    is_leaf = ~np.isin(np.arange(10), parents)
    steps, means, errors = rng.uniform(0.1, 2, (3, 10))
    paths = np.eye(10)  # which steps lead to each node
    for node in range(1, 10):
        paths[node] += paths[parents[node]]
    prior = paths * np.append(1e7, steps[parents[1:]]) @ paths.T
    gain = prior[:, is_leaf] @ np.linalg.inv(
        (prior + np.diag(errors))[is_leaf][:, is_leaf]
    )
    expected = gain @ means[is_leaf], np.diag(prior - gain @ prior[is_leaf])
    smooth(parents, is_leaf, steps, means, errors)
    assert_allclose(means, expected[0], atol=1e-5)
    assert_allclose(errors, expected[1], atol=0.02)


def test_the_shares_are_those_of_playing_the_lowest_bound_again_and_again():
    rng, clock = np.random.default_rng(0), 20_000.0
    estimates, variances = rng.normal(0, 0.05, 12), rng.uniform(0.5, 2, 12)
    known, plays = rng.uniform(100, 3000, 12), np.zeros(12)
    widths = variances * (2 + 0.2 * np.log1p(clock / (10 * known)))
    for _ in range(3002):
        plays[np.argmin(estimates - np.sqrt(widths / (known + plays)))] += 1
    optimistic_shares(
        estimates, variances / known, variances, clock, shares := 0 * plays
    )
    assert np.count_nonzero(plays) > 1
    assert_allclose(shares, plays, atol=1.5)


@pytest.mark.parametrize("discount", [1.0, 0.998])
def test_the_summary_keeps_each_cells_sums(discount):
    rng, summary = np.random.default_rng(0), Summary()
    keys, losses = rng.random(900), 1e6 + rng.standard_t(3, 900)
    losses[::17], starts = np.inf, np.arange(4) / 4
    for block in np.split(np.arange(900), 30):
        summary = with_rounds(summary, keys[block], losses[block], discount)
        summary = merged(summary, starts, np.full(4, 0.25), 2)
    scale, places, sums = running_sums(summary)
    assert len(places) == 16
    assert scale.width == np.ptp(losses[losses < np.inf])
    scaled = np.where(losses < np.inf, (losses - scale.low) / scale.width, FAILED)
    counts, edges = discount ** np.arange(899, -1, -1), np.arange(9) / 8
    for power in range(3):
        expected = np.histogram(keys, edges, weights=counts * scaled**power)[0]
        got = np.diff(sums[np.searchsorted(places, edges), power])
        assert_allclose(got, expected, rtol=1e-8)


def test_the_safeguard_is_exp4():
    rng, volumes = np.random.default_rng(0), np.array([0.1, 0.2, 0.3, 0.4])
    fast = rng.dirichlet(np.ones(4)) / volumes
    experts = Experts(fast, np.array([0, 0, 1, 2]), np.array([0.3, 0.3, 0.4]))
    densities = np.array(
        [fast, *(np.equal.outer(range(3), [0, 0, 1, 2]).T / [0.3, 0.3, 0.4]).T]
    )
    guard, totals, squares = Safeguard(np.zeros(4)), np.zeros(4), 0.0
    for _ in range(30):
        where = rng.integers(4, size=9)
        weighted = rng.standard_t(3, 9) - 3 * (where == 2)
        guard, estimates = (
            safeguard_after(guard, experts, where, weighted, 1.0),
            densities[:, where] @ weighted,
        )
        totals, squares = totals + estimates, squares + np.ptp(estimates) ** 2
    prior = np.array([1 - 1e-4, 0.3e-4, 0.3e-4, 0.4e-4])
    weights = softmax(np.log(prior) - 2.5 / np.sqrt(squares) * totals)
    assert 0.05 < weights[2] < 0.95
    expected = 0.99 * weights @ densities + 0.005 * (1 + fast)
    assert_allclose(safe_density(guard, experts, 100), expected)


def test_the_safeguard_takes_over_from_a_fast_learner_that_is_wrong(monkeypatch):
    def worst_cells(
        fit, repeats, volumes, *_
    ):  # but for a little, or it takes far longer
        shares = volumes * np.where(fit.cells.starts >= 0.75, 1, 0.01)
        return shares / shares.sum()

    monkeypatch.setattr(policy, "fast_shares", worst_cells)
    learner = BanditHedge(LINE, random_state=0)
    played = run(
        learner, lambda s, rng: s[:, 0] + rng.normal(0, 0.1, len(s)), 400_000, 500
    )
    assert played[:1000].mean() > 0.7
    assert played[-20_000:].mean() < 0.45


NOISES = {
    "rare costs": lambda x, rng: 100 * (rng.random(len(x)) < 0.04 * x * x) - 4 * x * x,
    "rare gains": lambda x, rng: 1.5 - 50 * (rng.random(len(x)) < 0.03),
    "growing": lambda x, rng: 20 * x * rng.normal(size=len(x)),
    "shrinking": lambda x, rng: 5 * (1 - x) * rng.normal(size=len(x)),
    "lognormal": lambda x, rng: rng.lognormal(0, 1.3, len(x)) - np.exp(1.3**2 / 2),
    "Student t": lambda x, rng: rng.standard_t(2.2, len(x)),
}


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.parametrize("seed", range(2))
def test_it_is_not_drawn_to_noise(name, seed):
    def mean(x):  # -0.06 at best, and 0.83 for uniform play
        return 4 * x * x - x

    def observe(s, rng):
        return mean(s[:, 0]) + NOISES[name](s[:, 0], rng)

    learner = BanditHedge(LINE, random_state=seed)
    played = run(learner, observe, 40_000, 100, seed)[:, 0]
    assert mean(played[30_000:]).mean() < 0.2
    assert mean(learner.best_action_[0]) < 0.15


def rare(size, chance):
    """A slope from 0 to 1, which a rare loss of the other sign more than undoes."""
    return lambda s, rng: (
        size * (rng.random(len(s)) < chance * s[:, 0]) - np.sign(size) * s[:, 0]
    )


def test_it_goes_on_looking_for_a_rare_gain():
    learners = (BanditHedge(LINE, random_state=seed) for seed in range(40))
    ends = [
        run(learner, rare(-100, 0.02), 20_000, 100, seed)[-2000:].mean()
        for seed, learner in enumerate(learners)
    ]
    assert np.mean(np.less(ends, 0.5)) <= 0.15


@pytest.mark.parametrize(("discount", "most"), [(1.0, 0.28), ("auto", 0.46)])
def test_a_rare_cost_does_not_draw_play(discount, most):
    learners = (BanditHedge(LINE, discount=discount, random_state=k) for k in range(4))
    played = [
        run(learner, rare(300, 0.01), 20_000, 40, seed)
        for seed, learner in enumerate(learners)
    ]
    assert np.mean(played) < most  # 0 is best, and uniform play has 0.5


def test_a_gain_that_never_comes_again_does_no_lasting_harm():
    learner = BanditHedge(LINE, random_state=0)
    run(learner, well(0.3), 1000)
    learner.partial_fit(0.9, -1e18, density=1.0)
    assert ((run(learner, well(0.3), 20_000, 100)[-5000:] - 0.3) ** 2).mean() < 0.01


def test_from_a_log_its_best_action_beats_the_best_of_20_bins():
    errors = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, centre = rng.random(4000), rng.uniform(0.1, 0.9)
        y = 4 * (x - centre) ** 2 * rng.lognormal(0, 1, 4000) + rng.normal(size=4000)
        bins = (20 * x).astype(int)
        best_bin = (np.argmin(np.bincount(bins, y) / np.bincount(bins)) + 0.5) / 20
        best = BanditHedge(LINE).fit(x, y, density=1.0).best_action_[0]
        errors.append((np.array([best, best_bin]) - centre) ** 2)
    ours, theirs = np.mean(errors, axis=0)
    assert ours < theirs


def test_it_starts_afresh_when_the_optimum_switches():
    learner = BanditHedge(LINE, random_state=0)
    run(learner, well(0.2), 20_000)
    assert abs(run(learner, well(0.8), 4000)[-1000:].mean() - 0.8) < 0.08
    assert learner.n_rounds_ == 24_000


def test_seasons_in_the_level_of_the_losses_do_not_keep_it_from_learning():
    learner, played = BanditHedge(LINE, random_state=0), []
    for day in range(140):
        weekend = 0.5 * (day % 7 > 4)
        played.append(
            run(learner, lambda s, r, w=weekend: well(0.3)(s, r) + w, 200, 20, day)
        )
    assert ((np.array(played[70:]) - 0.3) ** 2).mean() < 0.03  # 0.12 for uniform play


@pytest.mark.parametrize("space", [LINE, Ball([0.5, 0.5], 0.5)])
@pytest.mark.parametrize("sporadic", [0, 0.03])
def test_play_avoids_a_region_where_trials_fail(space, sporadic):
    def observe(s, rng):
        fails = (s[:, 0] > 0.6) | (rng.random(len(s)) < sporadic)
        return np.where(fails, np.inf, rng.normal(-s[:, 0], 0.1))

    learner = BanditHedge(space, random_state=0)
    x = run(learner, observe, 5000)[-2000:, 0]
    assert np.mean(x > 0.6) < 0.02
    assert np.median(x) > 0.5
    assert 0.5 < learner.best_action_[0] <= 0.6
    assert learner.cumulative_loss_ == np.inf


def test_a_small_region_is_found_while_every_trial_fails():
    def observe(s, rng):
        return np.where(abs(s[:, 0] - 0.71) < 0.01, 3.0, np.inf)

    played = run(BanditHedge(LINE, random_state=0), observe, 2000, 5)
    assert np.mean(abs(played[-500:] - 0.71) < 0.01) > 0.9


def test_a_loss_function_may_fail_too():
    losses = [lambda s: np.where(s[:, 0] < 0.5, np.inf, s[:, 0])] * 1500
    played = BanditHedge(LINE, random_state=0).play(losses)
    assert np.mean((played[-500:] >= 0.5) & (played[-500:] < 0.55)) > 0.95


def test_a_sticky_price_stays_put_and_still_learns():
    learner = BanditHedge(LINE, decision="sticky", random_state=0)
    played = run(learner, well(0.3), 4000, batch=1)[:, 0]
    assert np.count_nonzero(np.diff(played)) <= 3 * np.sqrt(4000)
    assert ((played[2000:] - 0.3) ** 2).mean() < 0.01
    assert_array_equal(learner.sample(3), learner.sample().repeat(3, axis=0))


def test_a_sticky_price_takes_many_losses_even_if_rounded():
    learner = BanditHedge(Box(1, 30), decision="sticky", random_state=0)
    prices = []
    for _ in range(80):
        prices.append(price := learner.sample()[0, 0].round(2))
        learner.partial_fit([price] * 25, [(price - 12) ** 2] * 25)
    assert learner.best_action_ == pytest.approx([12], abs=1)
    others = np.arange(1, 30) + 0.37  # every earlier price still takes losses
    others = others[abs(others[:, None] - prices).min(axis=1) > 0.03]
    assert len(others) > 10
    for other in others.round(2):
        with pytest.raises(ValueError, match="unknown"):
            learner.partial_fit(other, 0.0)


def test_a_repeated_price_does_not_pass_for_a_change():
    for seed in range(20):
        learner = BanditHedge(Box(1, 30), decision="sticky", random_state=seed)
        run(learner, well(12, noise=0), 2000, 25)
        assert not learner._now().strategy.policy.model.n_restarts


def test_sticky_play_against_functions_is_that_of_the_loop():
    losses = [lambda s, c=c: abs(s[:, 0] - c) for c in np.linspace(0, 1, 300)]
    learner, played = BanditHedge(LINE, decision="sticky", random_state=0), []
    whole = pickle.loads(pickle.dumps(learner)).play(losses)
    for loss in losses:
        played.append(action := learner.sample())
        learner = pickle.loads(pickle.dumps(learner.partial_fit(action, loss(action))))
    assert_array_equal(np.vstack(played), whole)


def test_the_mean_is_refused_as_a_decision():
    with pytest.raises(ValueError, match="learns only where it plays"):
        BanditHedge(LINE, decision="mean").sample()


def test_its_size_stays_flat():
    learner = BanditHedge(LINE, random_state=0)
    run(learner, well(0.3, noise=1), 10_000, 100)
    size = len(pickle.dumps(learner))
    run(learner, well(0.3, noise=1), 90_000, 100)
    assert len(pickle.dumps(learner)) < 2 * size
