"""The promises on random spaces, losses, chunks, interruptions and save points.

Set EXAMPLES to run more of them.
"""

import os
import pickle
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from test_extremes import LEARNERS

from skhedge import BanditHedge, FollowTheLeader
from skhedge.losses import Huber, LinearLoss, QuadraticLoss, Squared, TableLoss
from skhedge.spaces import Ball, Box, Polytope, Simplex

seeded = settings(
    max_examples=int(os.environ.get("EXAMPLES", "8")),
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
every_learner = pytest.mark.parametrize(
    "learner", LEARNERS, ids=lambda m: type(m).__name__
)
T = 12


def box(rng, n):
    return Box(low := rng.normal(size=n), low + rng.uniform(0.1, 2, n))


def ball(rng, n):
    return Ball(rng.normal(size=n), rng.uniform(0.5, 2))


def polytope(rng, n):
    A = np.vstack([np.eye(n), -np.eye(n), rng.normal(size=(2, n))])
    return Polytope(A, rng.uniform(0.5, 1.5, len(A)))


SPACES = [
    box,
    ball,
    polytope,
    lambda rng, n: Simplex(n + 1, upper=rng.uniform(0.6, 1)),
    lambda rng, n: box(rng, n) | box(rng, n) | box(rng, n),
    lambda rng, n: box(rng, n) | ball(rng, n),
    lambda rng, n: Box([-1] * n, [1] * n) - Ball(rng.random(n), 0.7),
]
LOSSES = [  # of rows x and targets y, in the unit c
    lambda x, y, c: LinearLoss(c * x),
    lambda x, y, c: QuadraticLoss(c * (y[:, None, None] + 1) * np.eye(x.shape[1]), x),
    lambda x, y, c: Squared()(c**0.5 * x, c**0.5 * y),
    lambda x, y, c: Huber(c**0.5)(c**0.5 * x, c**0.5 * y),
    lambda x, y, c: TableLoss(lambda s, X: c * np.sin(2 * X @ s.T), x),
]


@st.composite
def problems(draw, learner):
    """A learner, and a function from a seed and a unit to its losses."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    space = draw(st.sampled_from(SPACES))(rng, draw(st.integers(1, 4)))
    options = {"discount": draw(st.sampled_from([1.0, 0.9]))}
    if "decision" in learner.get_params():
        decisions = ["sample", "sticky"] + ["mean"] * (
            space.is_convex and not isinstance(learner, BanditHedge)
        )
        options["decision"] = draw(st.sampled_from(decisions))
    kinds = draw(st.lists(st.sampled_from(LOSSES), min_size=1, max_size=2))
    x, y = rng.normal(size=(T, space.n_dims)), rng.normal(size=T)

    def losses(unit=1.0):
        return [kinds[t * len(kinds) // T](x, y, unit)[t] for t in range(T)]

    return clone(learner).set_params(space=space, random_state=0, **options), losses


@every_learner
@seeded
@given(data=st.data())
def test_chunks_saving_and_reading_change_nothing(learner, data):
    learner, losses = data.draw(problems(learner))
    whole, losses = clone(learner), losses()
    actions = whole.play(losses)
    assert learner.space.contains(actions).all()
    cuts = sorted(data.draw(st.sets(st.integers(1, T - 1))))
    for start, stop in pairwise([0, *cuts, T]):
        assert_allclose(learner.sample()[0], actions[start], atol=1e-4)
        learner.partial_fit(losses[start] if stop == start + 1 else losses[start:stop])
        pause = data.draw(st.sampled_from(["none", "save", "read"]))
        if pause == "save":
            learner = pickle.loads(pickle.dumps(learner))
        elif pause == "read":
            assert np.isfinite([learner.regret_, *learner.mean_]).all()
    assert_allclose(learner.mean_, whole.mean_, atol=1e-4)
    assert learner.cumulative_loss_ == pytest.approx(whole.cumulative_loss_, abs=1e-4)
    least = sum(loss(learner.space.sample(200, 0)) for loss in losses).min()
    assert learner.regret_ >= learner.cumulative_loss_ - least - 1e-7


@every_learner
@seeded
@given(data=st.data(), t=st.integers(0, T - 1), power=st.integers(-15, 15))
def test_neither_later_rounds_nor_units_change_a_decision(learner, data, t, power):
    learner, losses = data.draw(problems(learner))
    actions = clone(learner).play(losses())
    other = losses(4.0**power)[:t] + losses()[::-1][t:]
    assert_allclose(learner.play(other)[: t + 1], actions[: t + 1], atol=1e-4)


@every_learner
@seeded
@given(data=st.data(), calls=st.integers(1, 3000), size=st.sampled_from([1, 6]))
def test_an_interruption_anywhere_changes_nothing(learner, data, calls, size):
    def interrupt(frame, event, _):
        nonlocal calls
        is_generator = frame.f_code.co_flags & 0x20  # closing one swallows errors
        if "skhedge" in frame.f_code.co_filename and not is_generator:
            calls -= 1
        if not calls:
            calls = -1
            raise KeyboardInterrupt

    learner, losses = data.draw(problems(learner))
    losses, calls = losses(), 1 + calls % (30 * size**2)
    twin = clone(learner).fit(losses[:5]).partial_fit(losses[5])
    learner.fit(losses[:5]).partial_fit(losses[5])
    sys.settrace(interrupt)
    try:
        learner.partial_fit(losses[6] if size == 1 else losses[6:])
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    assume(calls < 0)
    assert_array_equal(learner.play(losses[6:]), twin.play(losses[6:]))


def test_a_leader_found_by_search_is_the_same_in_any_batches():
    space = Box([-1] * 4, [1] * 4) - Ball([0.45, 0.09, 0.54, 0.56], 0.7)
    centers = np.random.default_rng(0).normal(0.4, 0.5, size=(T, 4))
    losses = QuadraticLoss(np.eye(4), centers)
    whole, streamed = (FollowTheLeader(space, random_state=0) for _ in range(2))
    actions = [streamed.play(losses[t : t + 1])[0] for t in range(T)]
    assert_allclose(actions, whole.play(losses), atol=1e-7)


def test_rounding_settles_no_tie_between_leaders():
    X, learner = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 1.0]]), FollowTheLeader()
    assert_allclose(clone(learner).play(X + 1), clone(learner).play(X))
    learner = FollowTheLeader(Box([-3, -3], [3, 3]), loss="squared")
    for c in (1, 1.1, 7):  # of the points with s0 + 2 s1 = 1, the nearest to 0
        assert_allclose(learner.fit([[c, 2 * c]], [c]).mean_, [0.2, 0.4], atol=1e-5)
