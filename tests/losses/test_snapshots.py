"""A loss keeps the values that its variables had in its round, and no more of them."""

import copy
import gc
import os
import pickle
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skhedge
from skhedge.losses import FunctionLoss
from skhedge.spaces import Box, ImplicitSpace, MappedSpace, Simplex

AIM = 0.25
T = np.zeros(10**6)  # only ever an attribute's name below

ROW_READERS = [
    "lambda s: s @ data[t]",
    "lambda s, t=t: s @ data[t]",
    "lambda s, data=data, t=t: s @ data[t]",
    "lambda s, *, t=t: data[t] @ s.T",
    "lambda s, t=t: np.dot(s, data[t]) if data[t].any() else s @ data[t]",
    "(lambda data, t: lambda s: s @ data[t])(data, t)",
]
OTHER_READERS = [
    "lambda s, t=t: s @ data[-t]",
    "lambda s, t=t: s @ data[t - 1]",
    "lambda s, t=t: s @ data[t] + data.sum()",
    "lambda s, t=t, u=0: s @ data[t] + s @ data[u]",
    "lambda s, t=t: s @ data[t if t % 2 else 0]",
    "lambda s, t=t: s @ data[0 if t % 2 else t]",
    "lambda s, t=t: s @ (data if t % 2 else data[::-1])[t]",
    "lambda s, t=t: sum(s @ data[t] for t in range(3))",
    "lambda s, t=t: sum([s @ data[t] for t in range(3)])",
    "lambda s, t=t: (t := 0) + s @ data[t]",
    "lambda s, t=t: s @ data[t] + (lambda: data[0, 0])()",
    "lambda s, t=t: s @ data[:t].sum(axis=0)",
    "lambda s, t=t: s @ data[t, :]",
]


def streamed(source, n_rows):
    """Five rounds from a table that fills as they come; each must keep its value."""
    scope, points = {"np": np, "data": np.zeros((n_rows, 2))}, np.array([[0.3, 0.7]])
    losses, values = [], []
    for t in range(5):
        scope["t"], scope["data"][t] = t, (t + 1, t * t)
        function = eval(source, scope)
        losses.append(FunctionLoss(function))
        values.append(function(points))
    scope["data"][:] = 9
    assert_allclose([loss(points) for loss in losses], values)
    return losses


@pytest.mark.parametrize("source", ROW_READERS)
def test_of_a_table_only_the_row_is_kept(source):
    assert len(pickle.dumps(streamed(source, 100_000))) < 20_000


@pytest.mark.parametrize("source", OTHER_READERS)
def test_any_other_use_of_a_table_keeps_its_values(source):
    assert len(streamed(source, 100)) == 5


def test_a_global_is_not_kept_for_an_attribute_of_its_name():
    assert len(pickle.dumps(FunctionLoss(lambda s: s.T[0]))) < 2000


def test_a_table_that_does_not_change_is_kept_once():
    data, learner = (
        np.random.default_rng(0).random((50_000, 2)),
        skhedge.FollowTheLeader(),
    )
    learner.set_params(space=Simplex(2), linearize=True)
    for t in range(40):
        learner.partial_fit(lambda s: s @ data[t + 1])
    assert len(pickle.dumps(learner)) < 1.1 * data.nbytes


class Miss:
    def __call__(self, s):
        return s[:, 0] - AIM


def test_a_snapshot_of_an_object_stays_one(monkeypatch):
    loss = FunctionLoss(Miss())
    monkeypatch.setitem(globals(), "AIM", 9)
    assert pickle.loads(pickle.dumps(loss))([[1]]) == [0.75]


def test_snapshots_hold_attributes_and_serve_other_calls():
    def scaled(s, t=0):
        return s[:, 0] * data[t] * scaled.sign

    data, losses = {0: 1, 1: 2}, []
    for scaled.sign in (1, -1):
        losses.append(FunctionLoss([scaled, lambda s: scaled(s, 1)]))
    assert [loss([[1]]).ravel().tolist() for loss in losses] == [[1, 2], [-1, -2]]


POINTS = np.array([[0.1], [0.5], [0.8]])


class Market:
    def __init__(self, resource):
        self.book = {"deep": [SimpleNamespace(resource=resource, prices=[0.0])]}
        self.indirect = lambda s: self.loss(s)

    def move(self, price):
        self.book["deep"][0].prices[0] = price

    @property
    def price(self):
        return self.book["deep"][0].prices[0]

    def loss(self, s):
        return (s[:, 0] - self.price) ** 2

    def rate(self, t):
        return self.price


@pytest.fixture(params=["lock", "file", "connection", "generator", "thread", "pool"])
def resource(request):
    connection = sqlite3.connect(":memory:")
    with open(os.devnull, "w") as file, ThreadPoolExecutor(1) as pool:
        yield {
            "lock": threading.Lock(),
            "file": file,
            "connection": connection,
            "generator": (i for i in range(3)),
            "thread": threading.Thread(),
            "pool": pool,
        }[request.param]
    connection.close()


def test_only_the_resource_is_shared(resource):
    market, learner = Market(resource), skhedge.CoverHedge(Box(0, 1))
    shared = id(resource)

    def loss(s):
        assert id(market.book["deep"][0].resource) == shared
        return market.indirect(s)

    for price in (0.1, 0.2, 0.9):
        market.move(price)
        learner.partial_fit(loss)
    assert_allclose(copy.deepcopy(learner).best_action_, 0.4, atol=1e-6)
    assert_allclose(learner.best_action_, 0.4, atol=1e-6)
    with pytest.raises(pickle.PicklingError, match=type(resource).__name__):
        pickle.dumps(learner)


def test_every_kind_of_function_is_copied_around_a_lock():
    market = Market(threading.Lock())
    market.move(0.5)
    below = ImplicitSpace(lambda s: s[:, 0] < market.price, Box(0, 1))
    scaled = MappedSpace(lambda u: u * market.price, Box(0, 1))
    hedge = skhedge.ContinuumHedge(
        Box(0, 1), prior=lambda s: market.loss(s), rate=lambda t: market.rate(t)
    ).fit([[0.0]])
    loss = FunctionLoss(market.loss, gradient=lambda s: 2 * (s - market.price))
    market.move(0.9)
    assert below.contains([[0.4], [0.6]]).tolist() == [True, False]
    assert_allclose(scaled.project([[2.0]]), 0.5)
    for learner in (hedge, copy.deepcopy(hedge)):
        assert learner.learning_rate_ == 0.5
        assert_allclose(np.exp(learner.log_density([[0.0]])), 3, rtol=1e-3)
    descent = skhedge.OnlineGradientDescent(Box(0, 1), rate=0.1).fit(loss)
    assert_allclose(descent.mean_, 0.5)


def test_a_parameter_that_holds_a_lock_is_cloned():
    market = Market(threading.Lock())
    market.move(0.5)
    learner = clone(skhedge.ContinuumHedge(Box(0, 1), rate=market.rate))
    market.move(0.9)
    assert learner.learning_rate_ == 0.5


def test_a_copy_does_not_close_the_users_file():
    class Log(Market):
        def __del__(self):
            self.book["deep"][0].resource.close()

    with open(os.devnull, "w") as file:
        log = Log(file)
        FunctionLoss(log.loss)
        gc.collect()
        assert not file.closed


def late_in_a_comprehension():
    return [lambda s: s[:, 0] - v for v in (1, 2)]


def late_in_the_body():
    losses, t = [], 0
    while t < 2:
        v, t = 2 * t, t + 1

        def loss(s):
            return s[:, 0] - v

        losses.append(loss)
    return losses


def late_in_an_outer_loop():
    losses = []
    for v in (1, 2):
        losses += [lambda s: s[:, 0] - v for _ in range(2)]
    return losses


def late_beside_a_default():
    return [lambda s, u=u: u * s[:, 0] - v for u, v in [(1, 2), (3, 4)]]


def late_in_place():
    v, losses = Market(None), []
    for price in (1, 2):
        v.move(price)
        losses.append(lambda s: v.loss(s))
    return losses


def late_without_source():
    scope = {"losses": []}
    exec("for v in (1, 2): losses.append(lambda s: s[:, 0] - v)", scope)
    return scope["losses"]


@pytest.mark.parametrize(
    "make",
    [
        late_in_a_comprehension,
        late_in_the_body,
        late_in_an_outer_loop,
        late_beside_a_default,
        late_in_place,
        late_without_source,
    ],
)
def test_functions_that_all_see_the_last_value_are_refused(make):
    with pytest.raises(ValueError, match="lambda s, v=v:"):
        skhedge.ContinuumHedge(Box(0, 1)).fit(make())
    functions = make()
    with pytest.raises(ValueError, match="gradient functions"):
        FunctionLoss([np.ravel] * len(functions), gradient=functions)


def test_honest_lists_of_functions_pass():
    def factory(v):
        return lambda s: s[:, 0] - v

    for c in (1, 2):
        for functions, shifts in [
            ([factory(c)] * 2, [c, c]),
            ([factory(v) for v in (3, 4)], [3, 4]),
            ([lambda s, v=v: s[:, 0] - v - c for v in (3, 4)], [3 + c, 4 + c]),
            ([lambda s: np.ravel(s) for _ in range(2)], [0, 0]),
            ([lambda s: s[:, 0] - AIM for _ in range(2)], [AIM, AIM]),
            ([lambda s: s[:, 0] - c for _ in range(2)], [c, c]),
        ]:
            assert_allclose(-FunctionLoss(functions)([[0.0]]).ravel(), shifts)


def off_aim(s):
    return s[:, 0] - AIM


def test_names_of_other_scopes_and_paused_loops_are_no_reason_to_refuse():
    namesakes = [lambda s, u=AIM: off_aim(s) + u for AIM in (1, 2)]
    assert_allclose(FunctionLoss(namesakes)([[AIM]]).ravel(), [1, 2])

    def batches():
        for c in (1, 2):
            yield [lambda s: s[:, 0] + c for _ in range(2)]

    values = [FunctionLoss(batch)([[0.0]]).ravel() for batch in batches()]
    assert_allclose(values, [[1, 1], [2, 2]])


def test_a_factory_within_a_loop_is_refused_only_after_the_loop():
    learner, kept = skhedge.FollowTheLeader(Box(0, 1)), []
    for shift in (0.1, 0.3):

        def make(aim):
            return lambda s: (s[:, 0] - aim - shift) ** 2

        kept += [make(0.2), make(0.4)]
        best = learner.fit(kept[-2:]).best_action_
        assert best == pytest.approx([0.3 + shift], abs=1e-4)
    with pytest.raises(ValueError, match="last value of 'shift'"):
        learner.fit(kept)


def test_a_generator_is_copied_as_it_yields():
    centre = np.zeros(1)

    def rounds():
        for centre[0] in (0.1, 0.2, 0.9):
            yield lambda s: (s[:, 0] - centre) ** 2

    loss = FunctionLoss(rounds(), gradient=lambda s: 2 * (s - centre))
    assert_allclose(loss([[0.0]]).ravel(), [0.01, 0.04, 0.81])
    descent = skhedge.OnlineGradientDescent(Box(0, 1), rate=0.5)
    assert_allclose(descent.play(loss).ravel(), [0.5, 0.1, 0.2])


@pytest.mark.parametrize("n_players", [1, 2])
@pytest.mark.parametrize("as_table", [False, True])
def test_losses_that_read_a_density(n_players, as_table):
    """The log densities stay linear, with slopes that follow a recurrence."""

    class Count:  # a class is shared with the snapshots
        calls = 0

    def loss(s, X=None):
        Count.calls += 1
        values = s[:, 0] + 0.2 * other.log_density(s)
        return values if X is None else X * values

    options = {"loss": loss} if as_table else {}
    players = [
        skhedge.ContinuumHedge(Box(0, 1), rate=0.5, **options) for _ in range(n_players)
    ]
    slopes = np.zeros(n_players)
    for t in range(24):
        me, other = t % n_players, players[(t + 1) % n_players]
        players[me].partial_fit([1.0] if as_table else loss)
        slopes[me] -= 0.5 * (1 + 0.2 * slopes[(t + 1) % n_players])
        assert Count.calls < 100 * (t + 1) ** 2
    Count.calls = 0
    values = players[0].log_density(POINTS)
    assert Count.calls < 24 * 10
    assert_allclose(np.diff(values) / np.diff(POINTS[:, 0]), slopes[0])
    assert_allclose(copy.deepcopy(players[0]).log_density(POINTS), values)


def test_a_loss_sees_the_mean_of_its_own_round():
    learner, means = skhedge.OnlineGradientDescent(Box(0, 1), rate=0.1), []
    for _ in range(30):
        learner.partial_fit([0.0])  # which may open a lane
        means.append(learner.mean_[0])
        learner.partial_fit(lambda s: (s[:, 0] - 0.9 * learner.mean_[0]) ** 2)
    restored = pickle.loads(pickle.dumps(learner))
    assert_allclose(restored.best_action_, 0.9 * np.mean(means), atol=1e-6)


def test_work_that_multiplies_each_round_is_refused(monkeypatch):
    monkeypatch.setattr("skhedge._numerics.nesting._MOST_POINT_SETS", 30)
    learner = skhedge.ContinuumHedge(Box(0, 1), rate=0.1)

    def loss(s):
        return s[:, 0] + learner.log_density(s / 2) - learner.log_density(1 - s / 3)

    def play():
        for _ in range(10):
            learner.partial_fit(loss)

    with pytest.raises(RuntimeError, match="multiplies with every round"):
        play()


def test_two_threads_that_read_each_others_learner():
    learners = [skhedge.ContinuumHedge(Box(0, 1)).fit([[1.0]]) for _ in range(2)]
    both_locked = threading.Barrier(2)

    def play(own, other):
        with own._lock:  # as while a prior is copied, or in a pipeline
            both_locked.wait()
            own.partial_fit(lambda s: s[:, 0] * other.mean_[0])

    threads = [
        threading.Thread(target=play, args=pair, daemon=True)
        for pair in (learners, learners[::-1])
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert not any(thread.is_alive() for thread in threads)
    assert [learner.n_rounds_ for learner in learners] == [2, 2]


def test_late_binding_is_noticed_among_other_losses():
    losses = []
    for aim in (0.1, 0.9):
        losses += [lambda s: (s[:, 0] - aim) ** 2, skhedge.losses.LinearLoss([1.0])]
    with pytest.raises(ValueError, match="last value of 'aim'"):
        skhedge.ContinuumHedge(skhedge.spaces.Box(0, 1)).fit(losses)


def test_fingerprints_are_taken_by_the_first_evaluation_and_cost_no_call():
    class Shared:  # a class is shared with the snapshots
        calls, shift = 0, 0.0

    def function(s):
        Shared.calls += 1
        return s[:, 0] + Shared.shift

    probes = np.array([[0.2], [0.7]])
    held = FunctionLoss([function] * 2).with_fingerprints(probes, np.array([4, 5]))
    assert held.with_fingerprints(POINTS, np.array([1, 2])) is held
    assert_allclose(held.take(slice(1, 2)).values_at(POINTS), POINTS.T)
    assert Shared.calls == 1
    Shared.shift = 1.0
    with pytest.raises(RuntimeError, match="round 5 now gives"):
        held.values_at(POINTS)


def test_a_round_that_gave_only_its_gradient_is_still_checked():
    class Shared:
        aim = 0.2

    loss = FunctionLoss(lambda s: (s[:, 0] - Shared.aim) ** 2, gradient=np.ones_like)
    learner = skhedge.OnlineGradientDescent(Box(0, 1)).fit(loss)
    Shared.aim = 0.9
    with pytest.raises(RuntimeError, match="round 1 now gives"):
        learner.regret_against([0.5])


def test_a_function_that_has_not_changed_is_called_once_for_many_rows():
    class Count:
        calls = 0

    def loss(s, X):
        Count.calls += 1
        return scale * (s.T - X) ** 2

    scale, learner = np.ones(1), skhedge.CoverHedge(Box(0, 1), loss=loss)
    for t in range(64):
        scale[0] = 1 if t < 32 else 3
        learner.partial_fit([t // 32])
    Count.calls = 0
    assert_allclose(learner.cumulative_loss_ - learner.regret_against([0.5]), 32)
    assert Count.calls < 10
