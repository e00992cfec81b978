"""Each heuristic of the sampled densities, on a stream that needs it.

A test runs the stream with the heuristic and without. If the second run does as
well, the heuristic can be deleted.
"""

from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import streams
from scipy.spatial.distance import cdist

from skhedge import ContinuumHedge
from skhedge._integrators import (
    components,
    fitting,
    mixture,
    modes,
    multistart,
    particles,
    proposals,
)
from skhedge._regret import local, starts
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import Ball, Box, SparseSimplex
from skhedge.spaces._supports import Supports


class Case(NamedTuple):
    make: object
    n_dims: int
    n_rounds: int
    seed: int
    theta: object = "auto"
    random_state: int = 0


TWO_CORNERS = Case(streams.far_corner, 5, 200, 1)
DRIFT = Case(streams.drift, 5, 200, 1, 30)
FEW_PRICES = Case(streams.few_prices, 5, 200, 1)
DRIFTING_MODES = Case(streams.drifting_modes, 10, 600, 3, random_state=1)
TURNED_PRICES = Case(streams.turned_prices, 7, 50, 3, 10)
STEEP_SQUARES = Case(streams.turned_squares, 32, 3, 1, 1000)
MILD_KINKS = Case(streams.turned_kinks, 8, 60, 1, 3)
SHARP_KINKS = Case(streams.turned_kinks, 8, 3, 1, 10_000)
FAST_DRIFT = Case(streams.drift, 10, 400, 7, 100)
ONE_BOWL = Case(streams.steady, 5, 1000, 1)
THREE_WELLS = Case(streams.three_wells, 20, 30, 2, 3)


@cache
def reference(case):
    """The stream, and exact Hedge's cumulative loss and regret."""
    stream = case.make(case.n_dims, case.n_rounds, np.random.default_rng(case.seed))
    if case.theta == "auto":
        rates = streams.exact_adaptive_rates(stream)
    else:
        rates = case.theta / np.arange(1, case.n_rounds + 1) ** 0.5
    loss, best = streams.exact_losses(stream, rates)
    return stream, loss, loss - best


def run(case):
    """The cumulative loss's error over the regret, and the work of each pass."""
    stream, loss, regret = reference(case)
    learner = ContinuumHedge(
        stream.space, loss=stream.loss, theta=case.theta, random_state=case.random_state
    )
    counts, on_actions = [], CumulativeLoss.on_actions

    def counted(total, actions):
        counts.append(total.n_stored * len(actions))
        return on_actions(total, actions)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CumulativeLoss, "on_actions", counted)
        learner.fit(stream.X)
    return abs(learner.cumulative_loss_ - loss) / regret, counts


usual_run = cache(run)


def without(method):
    return [
        (mixture, name, [m for m in getattr(mixture, name) if m is not method])
        for name in ("_METHODS", "_REFITS")
    ]


def no_search(search, setting, total, pieces, is_one_basin):
    return search.skipped(total)


def no_thresholds(watched, *_):
    return [mode._replace(threshold=np.inf) for mode in watched]


def no_barrier_test(spot, leaders):
    [value] = yield from local.values_in(spot.piece, spot.point[None])
    return spot._replace(value=value)


# The changes that switch a heuristic off, a stream, and the error that is allowed.
FOR_ACCURACY = {
    "multistart": (
        [(multistart.MultistartSearch, "searched", no_search)],
        TWO_CORNERS,
        0.03,
    ),
    "thresholds": ([(mixture, "with_thresholds", no_thresholds)], TWO_CORNERS, 0.03),
    "axis minima": (
        [(mixture, "with_axis_minima", lambda _, m, *a: m)],
        DRIFTING_MODES,
        0.05,
    ),
    "moves along axes": (
        [(modes, "_moves_towards", lambda *_: None)],
        DRIFTING_MODES,
        0.05,
    ),
    "nodes by mass": ([(components, "_MOST_HALVINGS", 0)], DRIFTING_MODES, 0.05),
    "tempering": ([(fitting, "_TEMPERINGS", np.ones(1))], SHARP_KINKS, 0.05),
    "Laplace": (without(fitting.fit_at_mode), STEEP_SQUARES, 0.03),
    "Student t": (without(fitting.fit_student), SHARP_KINKS, 0.05),
}
FOR_SPEED = {
    "product": (without(fitting.fit_product), FEW_PRICES),
    "bisection": ([(fitting, "_MOST_BISECTIONS", 0)], FEW_PRICES),
    "one proposal a basin": (
        [(components, "_SAME_BASIN", -np.inf), (components, "_UNIFORM_MASS", 0)],
        MILD_KINKS,
    ),
    "youth": ([(mixture, "_YOUNG_BLACK_BOX", (0, 0.77))], DRIFT),
}
# One run may be lucky, so these are judged by the root mean square error of several.
FOR_MEAN_ERROR = {
    "refits": ((mixture, "_REFITS", []), SHARP_KINKS, 0.05),
    "patience": ((mixture, "_LEAST_TELLING_ESS", 0), SHARP_KINKS, 0.05),
    "following a drift": ((proposals, "_LEAST_DRIFT", np.inf), FAST_DRIFT, 0.002),
}
# The change, a stream, and the search that is then run more often.
FOR_FEWER_SEARCHES = {
    "barrier test": (
        (modes, "_behind_barrier", no_barrier_test),
        ONE_BOWL,
        (modes, "locate_mode"),
    ),
    "isolated starts": ((starts, "_ISOLATED", 0), THREE_WELLS, (multistart, "newton")),
}


@pytest.mark.parametrize("name", FOR_ACCURACY)
def test_it_is_needed_for_accuracy(name, monkeypatch):
    changes, case, tolerance = FOR_ACCURACY[name]
    assert usual_run(case)[0] < tolerance
    for change in changes:
        monkeypatch.setattr(*change)
    with np.errstate(invalid="ignore"):  # fits to nodes that have lost the density
        assert run(case)[0] > tolerance


@pytest.mark.parametrize("name", FOR_SPEED)
def test_it_saves_evaluations(name, monkeypatch):
    changes, case = FOR_SPEED[name]
    usual = sum(usual_run(case)[1])
    for change in changes:
        monkeypatch.setattr(*change)
    assert sum(run(case)[1]) > 1.25 * usual


def typical_error(case, run=run):
    errors = [run(case._replace(random_state=seed))[0] for seed in range(4)]
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("name", FOR_MEAN_ERROR)
def test_it_is_needed_for_accuracy_over_seeds(name, monkeypatch):
    change, case, tolerance = FOR_MEAN_ERROR[name]
    assert typical_error(case, usual_run) < tolerance
    monkeypatch.setattr(*change)
    with np.errstate(invalid="ignore"):
        assert typical_error(case) > tolerance


@pytest.mark.parametrize("name", FOR_FEWER_SEARCHES)
def test_it_saves_searches(name, monkeypatch):
    change, case, (module, search) = FOR_FEWER_SEARCHES[name]

    def n_searches():
        with mock.patch.object(module, search, wraps=getattr(module, search)) as spy:
            run(case)
        return spy.call_count

    usual = n_searches()
    monkeypatch.setattr(*change)
    assert n_searches() > 1.5 * usual


def test_regression_on_the_nodes_saves_passes(monkeypatch):
    case = Case(streams.turned_squares, 8, 20, 1, 1000)
    usual = len(run(case)[1])
    for change in without(fitting.fit_gaussian):
        monkeypatch.setattr(*change)
    assert len(run(case)[1]) > 1.15 * usual


def test_a_fit_near_the_best_ends_the_refits(monkeypatch):
    """No proposal suits the stream, and more nodes may not make up for that."""
    monkeypatch.setattr(mixture, "_MOST_BOOST", 1)

    def n_fits():
        with mock.patch.object(mixture, "together", wraps=local.together) as spy:
            for seed in range(3):
                run(Case(streams.turned_prices, 4, 150, 3, 30, seed))
        return spy.call_count

    usual = n_fits()
    monkeypatch.setattr(mixture, "_NEAR_BEST", np.inf)
    assert n_fits() > 1.25 * usual


def test_more_nodes_make_up_for_a_poor_fit(monkeypatch):
    stream = reference(TURNED_PRICES)[0]

    def effective_sample_size():
        learners = [
            ContinuumHedge(stream.space, loss=stream.loss, theta=10, random_state=seed)
            for seed in range(5)
        ]
        densities = [learner.fit(stream.X[:4])._state.strategy for learner in learners]
        return np.mean([density.nodes.weighed(density.eta)[2] for density in densities])

    usual = effective_sample_size()
    monkeypatch.setattr(mixture, "_MOST_BOOST", 1)
    assert usual > 1.5 * effective_sample_size()


def test_low_outliers_reveal_a_narrow_mode(monkeypatch):
    """The exact cumulative loss is by quadrature around the axis of symmetry."""
    c, exact = np.full(10, 0.6 / 10**0.5), pytest.approx(20.70, abs=0.4)

    def two_modes(a, b):
        return lambda s: np.minimum(
            ((s - c) ** 2).sum(1) + a, 10 * ((s + c) ** 2).sum(1) + b
        )

    losses = [two_modes(0, 0.3)] * 40 + [two_modes(0.3, 0)] * 100
    learner = ContinuumHedge(Ball([0] * 10, 1), theta=5, alpha=0, random_state=0)
    assert learner.fit(losses).cumulative_loss_ == exact
    monkeypatch.setattr(starts, "_N_OUTLIERS", 0)
    assert learner.fit(losses).cumulative_loss_ != exact


def test_points_moved_inwards_reveal_a_mode_on_a_plateau(monkeypatch):
    """Nearly all the mass is in the bowl after one round, as a Gaussian."""
    center, radius, rate = 0.5 + 0.03 * (-1) ** np.arange(16), 0.45, 100

    def bowl(s):
        return np.minimum(((s - center) ** 2).sum(axis=1) / radius**2 - 1, 0)

    exact = pytest.approx(sum(8 / (rate * t) - 1 for t in range(1, 5)), abs=0.02)
    learner = ContinuumHedge(Box([0] * 16, 1), rate=rate, random_state=0)
    assert learner.fit([bowl] * 5).cumulative_loss_ == exact
    monkeypatch.setattr(starts, "_INWARDS", 0)
    assert learner.fit([bowl] * 5).cumulative_loss_ != exact


def test_the_first_rounds_get_more_nodes_for_the_adaptive_rate(monkeypatch):
    stream = streams.steady(10, 16, np.random.default_rng(1))
    exact = streams.exact_adaptive_rates(stream)[-1]

    def typical_rate_error():
        learners = [
            ContinuumHedge(stream.space, loss=stream.loss, random_state=seed)
            for seed in range(10)
        ]
        rates = [learner.fit(stream.X[:-1]).learning_rate_ for learner in learners]
        return np.sqrt(np.mean(np.square(rates - exact)))

    usual = typical_rate_error()
    monkeypatch.setattr(mixture, "_EARLY_ROUNDS", 0)
    assert typical_rate_error() > 1.5 * usual


def distance_loss(s, X):
    return cdist(X, s, "sqeuclidean")


def peak_error(seed):
    """The relative error in the expected loss under a narrow Gaussian on 5 of 50."""
    target, rate = np.repeat([[0.2, 0]], [5, 45], axis=1), 1e10
    learner = ContinuumHedge(
        SparseSimplex(50, 5),
        loss=distance_loss,
        rate=rate,
        accuracy=0.25,
        random_state=seed,
    )
    first = learner.fit(target).cumulative_loss_
    second = learner.partial_fit(target).cumulative_loss_ - first
    return abs(second / (4 / (2 * rate)) - 1)


def without_swaps(moved):
    def moved_within_support(supports, points, step, rng):
        return moved(supports, points, step or 0.0, rng)

    return moved_within_support


@pytest.mark.parametrize(
    "change",
    [
        (particles.Particles, "_next_rate", lambda nodes, low, high: high),
        (particles, "_ADAPTATION", 0),
        (Supports, "moved", without_swaps(Supports.moved)),
    ],
    ids=["tempering", "step size", "swaps"],
)
def test_particles_need_it_to_reach_a_narrow_peak(change, monkeypatch):
    assert peak_error(0) < 0.25
    monkeypatch.setattr(*change)
    assert peak_error(0) > 1


def test_uniform_nodes_show_particles_a_late_support(monkeypatch):
    """No short walk leads the particles from the early pair of assets to the late."""
    early, late = np.zeros((2, 12))
    early[:2], late[2:4] = (0.5, 0.5), (0.5, 0.5)
    X = np.repeat([early, late], [5, 10], axis=0)

    def wells(s, X):
        return -np.exp(-distance_loss(s, X) / 0.02)

    def final_mean():
        learner = ContinuumHedge(
            SparseSimplex(12, 2), loss=wells, rate=30, random_state=0
        )
        return learner.fit(X).mean_

    assert final_mean() == pytest.approx(late, abs=0.01)
    monkeypatch.setattr(particles, "_UNIFORM_SHARE", 1 / 4096)
    assert final_mean() == pytest.approx(early, abs=0.1)


def test_draws_leave_their_particles(monkeypatch):
    learner = ContinuumHedge(
        SparseSimplex(10, 3), loss=distance_loss, rate=1e4, accuracy=0.1, random_state=0
    )
    learner.fit(np.repeat([[1 / 3, 0]], [3, 7], axis=1))

    def share_distinct():
        return len(np.unique(learner.sample(2000), axis=0)) / 2000

    assert share_distinct() > 0.8
    monkeypatch.setattr(particles, "_DRAW_STEP", 0.0)
    assert share_distinct() < 0.4
