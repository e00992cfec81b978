"""Each heuristic of the sampled densities, on a stream that needs it.

A test runs the stream with the heuristic and without. If the second run does as
well, the heuristic can be deleted.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import streams

from skhedge import ContinuumHedge
from skhedge._integrators import components, fitting, mixture, modes, multistart
from skhedge._regret import local
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.spaces import Ball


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
DRIFTING_MODES = Case(streams.drifting_modes, 10, 600, 3)
TURNED_KINKS = Case(streams.turned_kinks, 16, 20, 1, 100, random_state=4)
TURNED_PRICES = Case(streams.turned_prices, 7, 50, 3, 10)
STEEP_SQUARES = Case(streams.turned_squares, 26, 20, 1, 100)
MILD_KINKS = Case(streams.turned_kinks, 8, 60, 1, 3)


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


def no_search(search, setting, total, pieces):
    return search.skipped(total)


def no_thresholds(watched, *_):
    return [mode._replace(threshold=np.inf) for mode in watched]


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
    "recent modes": ([(modes, "_FOLLOWED", np.inf)], DRIFTING_MODES, 0.05),
    "nodes by mass": ([(components, "_MOST_HALVINGS", 0)], DRIFTING_MODES, 0.05),
    "tempering": ([(fitting, "_TEMPERINGS", np.ones(1))], TURNED_KINKS, 0.03),
    "Laplace": (without(fitting.fit_at_mode), STEEP_SQUARES, 0.03),
    "Student t": (without(fitting.fit_student), TURNED_PRICES, 0.12),
}
FOR_SPEED = {
    "product": (without(fitting.fit_product), FEW_PRICES),
    "bisection": ([(fitting, "_MOST_BISECTIONS", 0)], FEW_PRICES),
    "one proposal a basin": (
        [(components, "_SAME_BASIN", -np.inf), (components, "_UNIFORM_MASS", 0)],
        MILD_KINKS,
    ),
    "youth": ([(mixture, "_YOUNG_BLACK_BOX", (0, 0.77))], DRIFT),
    "near the best": ([(mixture, "_NEAR_BEST", np.inf)], TURNED_PRICES),
}


@pytest.mark.parametrize("name", FOR_ACCURACY)
def test_it_is_needed_for_accuracy(name, monkeypatch):
    changes, case, tolerance = FOR_ACCURACY[name]
    assert usual_run(case)[0] < tolerance
    for change in changes:
        monkeypatch.setattr(*change)
    assert run(case)[0] > tolerance


@pytest.mark.parametrize("name", FOR_SPEED)
def test_it_saves_evaluations(name, monkeypatch):
    changes, case = FOR_SPEED[name]
    usual = sum(usual_run(case)[1])
    for change in changes:
        monkeypatch.setattr(*change)
    assert sum(run(case)[1]) > 1.25 * usual


def test_regression_on_the_nodes_saves_passes(monkeypatch):
    case = Case(streams.turned_squares, 8, 20, 1, 1000)
    usual = len(run(case)[1])
    for change in without(fitting.fit_gaussian):
        monkeypatch.setattr(*change)
    assert len(run(case)[1]) > 1.15 * usual


def test_more_nodes_make_up_for_a_poor_fit(monkeypatch):
    stream = reference(TURNED_PRICES)[0]
    learner = ContinuumHedge(stream.space, loss=stream.loss, theta=10, random_state=0)

    def effective_sample_size():
        density = learner.fit(stream.X)._state.strategy
        return density.nodes.weighed(density.eta)[2]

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
    monkeypatch.setattr(local, "_N_OUTLIERS", 0)
    assert learner.fit(losses).cumulative_loss_ != exact
