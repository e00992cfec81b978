"""Under `ByGroup`, bandits in one dimension do what learners of their own would."""

import pickle
from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skhedge import BanditHedge
from skhedge._groups import bandits
from skhedge._numerics.vectors import stable_order
from skhedge.compose import ByGroup
from skhedge.spaces import Box, FiniteSpace

LINE, MENU = Box(2, 12), FiniteSpace(np.geomspace(12, 2, 14)[:, None])
KEYS = np.array(list("abcde"))
ESTIMATORS = {
    "interval": BanditHedge(LINE),
    "finite": BanditHedge(MENU),
    "discount": BanditHedge(LINE, discount=0.97, track_regret=False),
    "theta": BanditHedge(MENU, theta=0.5),
    "alpha": BanditHedge(LINE, alpha=0.3, discount=0.99),
}


class Twins:
    """A `ByGroup`, and a learner for each key that gets the same calls."""

    def __init__(self, estimator, n_jobs=None):
        estimator = clone(estimator).set_params(random_state=0)
        self.by_key, self.rng = (
            ByGroup(estimator, n_jobs=n_jobs),
            np.random.default_rng(0),
        )
        probe = clone(self.by_key)
        probe.sample(groups=KEYS)
        self.own = {key: clone(probe[key]) for key in KEYS}

    def sample(self, keys, **options):
        got = self.by_key.sample(groups=keys, return_density=True, **options)
        each = [self.own[key].sample(return_density=True, **options) for key in keys]
        for values, expected in zip(got, zip(*each)):
            assert_allclose(values, np.concatenate(expected), rtol=1e-9)
        return got

    def learn(self, keys, actions, density=None, shift=0.0):
        losses = (actions[:, 0] - 5) ** 2 + self.rng.standard_t(2, len(keys)) + shift
        losses[(self.rng.random(len(keys)) < 0.05) & (keys == "a")] = np.inf
        self.by_key.partial_fit(actions, losses, groups=keys, density=density)
        for key in set(keys):
            rows = keys == key
            own = None if density is None else density[rows]
            self.own[key].partial_fit(actions[rows], losses[rows], own)

    def play(self, n_calls, shift=0.0):
        for _ in range(n_calls):
            keys = self.rng.choice(KEYS, 8)
            self.learn(keys, self.sample(keys)[0], shift=shift)

    def check(self, is_compiled=True):
        assert isinstance(self.by_key._streams.members, bandits.Bandits) == is_compiled
        for key, own in self.own.items():
            ours, own = self.by_key[key], copy(own)
            for name in "n_rounds_", "cumulative_loss_", "learning_rate_", "mean_":
                assert_allclose(getattr(ours, name), getattr(own, name), rtol=1e-9)
            assert_array_equal(ours.sample(20), own.sample(20))


@pytest.fixture(autouse=True)
def several_parts(monkeypatch):
    monkeypatch.setattr(bandits, "_PART", 3)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_prompt_feedback_and_a_restart(name):
    twins = Twins(ESTIMATORS[name])
    twins.play(8)
    twins.check()
    twins.play(70)
    twins.play(30, shift=300)
    twins.check()


@pytest.mark.parametrize("name", ["interval", "finite"])
@pytest.mark.parametrize("report", ["exact", "rounded", "with density"])
def test_late_shuffled_and_lost_feedback(name, report):
    twins, waiting = Twins(ESTIMATORS[name]), []
    for t in range(45):
        keys = twins.rng.choice(KEYS, 12)
        waiting.append((keys, *twins.sample(keys)))
        if t % 3 == 0 and t > 3:
            keys, actions, density = map(np.concatenate, zip(*waiting[:3]))
            rows, waiting = twins.rng.permutation(len(keys))[2:], waiting[3:]
            actions = actions.round(2) if report == "rounded" else actions
            density = density[rows] if report == "with density" else None
            twins.learn(keys[rows], actions[rows], density)
    twins.check()
    keys, actions, _ = waiting[0]
    twins.by_key[keys[0]].partial_fit(actions[:1], 1.0)  # its open draws came along


def test_a_log_of_another_policy():
    twins = Twins(ESTIMATORS["interval"])
    for _ in range(2):
        keys, actions = twins.rng.choice(KEYS, 500), twins.rng.uniform(2, 12, (500, 1))
        twins.learn(keys, actions.round(1), np.full(500, 0.1))
    twins.check()


def test_it_resumes_with_open_draws_and_drops_keys():
    twins = Twins(ESTIMATORS["interval"])
    twins.play(20)
    actions = twins.sample(KEYS)[0]
    twins.by_key = pickle.loads(pickle.dumps(twins.by_key))
    twins.learn(KEYS, actions)
    copy(twins.by_key).sample(groups=KEYS)  # a copy goes its own way
    del twins.by_key["b"]
    twins.own["b"] = clone(twins.own["b"])
    twins.play(10)
    twins.check()


def test_parts_run_in_other_processes():
    twins = Twins(ESTIMATORS["finite"], n_jobs=2)
    twins.play(8)
    twins.check()


def test_a_narrowed_draw_goes_on_with_separate_learners():
    twins = Twins(ESTIMATORS["interval"])
    twins.play(20)
    actions = twins.sample(KEYS)[0]
    twins.learn(KEYS, twins.sample(KEYS, within=Box(3, 4))[0])
    twins.learn(KEYS, actions)
    twins.play(10)
    twins.check(is_compiled=False)


@pytest.mark.parametrize(
    ("action", "loss", "message"),
    [
        (np.nan, 0, "NaN"),
        (5 * np.pi, 0, "not in the space"),
        (np.pi, 0, "is unknown"),
        (None, np.nan, "NaN"),
        (None, -1e200, "below 1e100"),
    ],
)
def test_a_bad_row_names_its_key_and_changes_nothing(action, loss, message):
    twins = Twins(ESTIMATORS["interval"])
    twins.play(10)
    actions = twins.sample(KEYS)[0]
    bad, losses = actions.copy(), np.zeros(5)
    bad[3], losses[3] = action or actions[3], loss
    with pytest.raises(ValueError, match=f"key 'd'.*{message}"):
        twins.by_key.partial_fit(bad, losses, groups=KEYS)
    twins.learn(KEYS, actions)
    twins.check()


def test_a_long_table_keeps_its_names():
    by_key = ByGroup(ESTIMATORS["interval"])
    table = pd.DataFrame({"unique_id": KEYS, "y": 1.5})
    by_key.partial_fit(table.assign(price=by_key.sample(groups=KEYS)[:, 0]))
    assert by_key["c"].feature_names_in_ == ["price"]
    assert by_key["c"].cumulative_loss_ == 1.5


@pytest.mark.parametrize("size", [0, 1, 15, 16, 600])
def test_the_sort_is_stable(size):
    values = np.random.default_rng(0).normal(size=size).round(1)
    assert_array_equal(stable_order(values), np.argsort(values, kind="stable"))
