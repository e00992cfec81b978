"""When cells are renewed: accuracy against NumPy's Hedge, and the work it takes."""

import numpy as np
import pytest
import streams
from scipy.special import log_softmax, logsumexp

from skhedge import ContinuumHedge, CoverHedge, DualAveraging
from skhedge._integrators import cells
from skhedge._summaries.cumulative import CumulativeLoss
from skhedge.losses import FunctionLoss, LinearLoss, QuadraticLoss
from skhedge.rates import AdaptiveRate
from skhedge.spaces import Box

LINE = Box(0, 1)


def revenue(s, X):
    return np.where(s.T <= X, -s.T, 0)


def adahedge_loss(limits, discount):
    """The cumulative loss of AdaHedge on a fine grid, for posted prices."""
    points = (np.arange(20_000)[:, None] + 0.5) / 20_000
    totals, gaps, cumulative = np.zeros(len(points)), 0.0, 0.0
    for limit in limits:
        values, eta = revenue(points, limit)[0], 1 / gaps if gaps else 0.0
        log_weights = log_softmax(-eta * totals)
        expected = np.exp(log_weights) @ values
        mixed = -logsumexp(log_weights - eta * values) / eta if eta else values.min()
        gaps = discount * gaps + expected - mixed
        totals, cumulative = discount * totals + values, cumulative + expected
    return cumulative


@pytest.fixture
def passes(monkeypatch):
    """The rounds in which new nodes made a pass over the stored rounds."""
    rounds, extended = [], cells.Cells._extended

    def counted(self, keys, places, elements, total):
        rounds.append(total.n_rounds)
        return extended(self, keys, places, elements, total)

    monkeypatch.setattr(cells.Cells, "_extended", counted)
    return rounds


@pytest.mark.parametrize("discount", [1.0, 0.99, 0.9])
def test_jumps_are_not_chased_and_regret_is_right(discount, passes):
    limits = np.random.default_rng(4).beta(4, 4, (1000, 1))
    learner = ContinuumHedge(LINE, loss=revenue, discount=discount, random_state=0)
    learner.fit(limits)
    assert len(passes) <= 6
    assert learner.cumulative_loss_ == pytest.approx(
        adahedge_loss(limits, discount), abs=0.01 * learner.regret_
    )


def test_heavy_cells_are_halved_for_the_jumps_to_come():
    limits = np.random.default_rng(0).beta(4, 4, (2000, 1))
    learner = ContinuumHedge(LINE, loss=revenue, random_state=0).fit(limits)
    points = np.sort(learner._state.strategy.nodes.points[:, 0])
    around = np.searchsorted(points, np.quantile(learner.sample(1000), [0.1, 0.9]))
    assert np.diff(points[slice(*around)]).max() < 0.6e-3  # at first it is 1.1e-3


def test_passing_errors_under_a_discount_cost_few_passes(passes):
    limits = np.random.default_rng(0).lognormal(-2, 0.3, (2000, 1))
    ContinuumHedge(LINE, loss=revenue, discount=0.9, random_state=0).fit(limits)
    assert len(passes) <= 10


def test_a_jump_that_stays_is_resolved_under_a_discount():
    """The density tends to exp(100 s) below 0.6, whose mean is 0.01 below that."""
    learner = ContinuumHedge(LINE, loss=revenue, rate=10, discount=0.9, random_state=0)
    learner.fit(np.full((600, 1), 0.6))
    assert 0.6 - learner.mean_[0] == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize(
    ("make", "n_dims", "seed"),
    [
        (streams.narrow_wells, 1, 2),  # the nodes see most of the mode's depth
        (streams.narrow_wells, 1, 12),  # the mode narrows while the cells are young
        (streams.narrow_wells, 2, 1),  # a first search stops short of the mode
        (streams.narrow_wells, 2, 3),  # one node lies in the mode, and no probe deeper
        (streams.narrow_wells, 2, 14),  # the search ends beside the minimum
        (streams.narrow_wells, 2, 12),  # it takes the mass from a flat floor
        (streams.three_wells, 2, 1),
    ],
)
def test_narrow_modes_that_win_late(make, n_dims, seed):
    stream = make(n_dims, 300, np.random.default_rng(seed))
    learner = ContinuumHedge(stream.space, loss=stream.loss, random_state=seed)
    rates = streams.fit_and_record_rates(learner, stream.X)
    exact = streams.exact_regret(stream, rates)
    assert learner.regret_ == pytest.approx(exact, rel=0.005 if n_dims == 1 else 0.01)


def test_a_round_that_leaves_few_nodes_is_integrated_on_new_ones():
    def loss(s):
        return np.where(abs(s[:, 0] - 0.4137) < 1e-3, 1e3 * (s[:, 0] - 0.4137), np.inf)

    learner = ContinuumHedge(LINE, rate=1, random_state=0).fit([loss])
    assert learner.cumulative_loss_ == pytest.approx(0, abs=0.03)


def test_the_first_gap_comes_from_the_minimum_between_nodes():
    learner = ContinuumHedge(LINE).fit([lambda s: abs(s[:, 0] - 0.3)])
    assert learner.learning_rate_ == pytest.approx(1 / 0.29, rel=1e-5)


def test_reading_a_sum_does_not_change_later_sums():
    rng, points = np.random.default_rng(0), np.linspace(0, 1, 7)[:, None]
    read = unread = CumulativeLoss.on(LINE, 0.99)
    expected = np.zeros(7)
    for t, c in enumerate(rng.random(150).tolist()):
        loss = (
            FunctionLoss(lambda s, c=c: abs(s[:, 0] - c)) if t % 3 else LinearLoss([c])
        )
        read, unread = read.add(loss, np.ones(1)), unread.add(loss, np.ones(1))
        expected = 0.99 * expected + loss(points) - 1
        assert read(points) == pytest.approx(expected, rel=1e-12)
    assert (read(points) == unread(points)).all()


def test_a_discounted_sum_drops_its_faded_rounds():
    learner = ContinuumHedge(LINE, loss=revenue, discount=0.9, track_regret=False)
    for limit in np.random.default_rng(0).beta(4, 4, (1500, 1)):
        learner.partial_fit(limit)
    assert 100 < learner._state.strategy.total.n_stored < 400


class AdaHedge(AdaptiveRate):
    def __init__(self, complexity):
        self.complexity = complexity

    def start(self):
        return 0.0

    def rate(self, memory):
        return self.complexity / memory if memory else np.inf

    def update(self, memory, size, gap):
        return memory + gap


class InverseRoot(AdaptiveRate):
    def start(self):
        return 1

    def rate(self, memory):
        return 3 / memory**0.5

    def update(self, memory, size, gap):
        return memory + 1


def some_losses(kind):
    centers = np.random.default_rng(0).normal(0.4, 0.2, (60, 1))
    bowls = QuadraticLoss([[2.0]], centers)
    kinks = [lambda s, c=c: abs(s - c)[:, 0] for c in centers]
    return {"exact": bowls, "nodes": kinks, "both": [*bowls[:20], *kinks[20:]]}[kind]


@pytest.mark.parametrize("decision", ["sample", "sticky"])
@pytest.mark.parametrize(
    ("kind", "options", "losses", "own", "built_in"),
    [
        (ContinuumHedge, {}, "exact", AdaHedge(1), {}),
        (ContinuumHedge, {}, "nodes", AdaHedge(1), {}),
        (ContinuumHedge, {}, "both", AdaHedge(1), {}),
        (CoverHedge, {"cover": 50}, "nodes", AdaHedge(np.log(50)), {}),
        (ContinuumHedge, {}, "nodes", InverseRoot(), {"theta": 3}),
        (CoverHedge, {"cover": 50}, "exact", InverseRoot(), {"theta": 3}),
        (DualAveraging, {"regularizer": "l2"}, "nodes", InverseRoot(), {"theta": 3}),
    ],
)
def test_a_users_rate_does_what_the_built_in_one_does(
    kind, options, losses, own, built_in, decision
):
    shared = {"decision": decision, "random_state": 0} | options
    ours, theirs = kind(LINE, **built_in, **shared), kind(LINE, rate=own, **shared)
    actions = ours.play(some_losses(losses)), theirs.play(some_losses(losses))
    assert actions[1] == pytest.approx(actions[0], abs=1e-4)
    assert theirs.learning_rate_ == pytest.approx(ours.learning_rate_, rel=1e-6)
    assert theirs.cumulative_loss_ == pytest.approx(ours.cumulative_loss_, rel=1e-5)


def test_cells_are_halved_ahead_of_a_drifting_density(passes):
    centers = 0.5 + 0.3 * np.sin(np.arange(600)[:, None] / 300 + [0, 1])
    centers += np.random.default_rng(0).normal(0, 0.1, centers.shape)
    exact = ContinuumHedge(Box([0, 0], 1), discount=0.9)
    learner = ContinuumHedge(
        Box([0, 0], 1),
        loss=lambda s, X: ((s - X[:, None]) ** 2).sum(axis=2),
        discount=0.9,
        random_state=0,
    ).fit(centers)
    exact.fit(QuadraticLoss(2 * np.eye(2), centers))
    assert learner.cumulative_loss_ == pytest.approx(exact.cumulative_loss_, rel=1e-3)
    assert len(passes) <= 15
