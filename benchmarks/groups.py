"""`ByGroup` with one row a key in each call, beside a loop over separate learners."""

import tracemalloc

import numba
import numpy as np
from sklearn.base import clone
from timing import timed

from skhedge import CoverHedge, OnlineGradientDescent, OnlineNewtonStep
from skhedge.compose import ByGroup
from skhedge.forecasting import ExpertAggregator

ESTIMATORS = {
    "aggregator": ExpertAggregator(),
    "gradient descent": OnlineGradientDescent(loss="squared"),
    "Newton step": OnlineNewtonStep(loss="squared"),
    "cover of 100": CoverHedge(loss="squared", cover=100),
    "cover of 4,096": CoverHedge(loss="squared"),
}


def rows(n_keys):
    rng = np.random.default_rng(0)
    keys = np.array([f"item {k}" for k in range(n_keys)], object)
    return rng.normal(size=(n_keys, 5)), rng.normal(size=n_keys), keys


def seconds_a_call(estimator, n_keys):
    X, y, keys = rows(n_keys)
    by_key = ByGroup(estimator).fit(X, y, groups=keys)
    return timed(lambda: by_key.partial_fit(X, y, groups=keys), repeats=7)[0]


def against_loop(n_keys=10_000, n_looped=500):
    X, y, _ = rows(n_looped)
    for name, estimator in ESTIMATORS.items():
        learners = [clone(estimator).fit(X[:1], y[:1]) for _ in range(n_looped)]

        def loop(learners=learners):
            for learner, row, target in zip(learners, X, y.tolist()):
                learner.partial_fit(row, target)

        ours = seconds_a_call(estimator, n_keys) / n_keys
        faster = timed(loop)[0] / n_looped / ours
        yield {"rule": name, "µs a key": 1e6 * ours, "times faster": faster}


def bytes_a_key(estimator, n_keys):
    """After the first call, and what the second adds: its history."""
    X, y, keys = rows(n_keys)
    tracemalloc.start()
    by_key = ByGroup(estimator).fit(X, y, groups=keys)
    first = tracemalloc.get_traced_memory()[0]
    by_key.partial_fit(X, y, groups=keys)
    history = tracemalloc.get_traced_memory()[0] - first
    tracemalloc.stop()
    return (first - history) / n_keys


def growth():
    """From 10,000 to 100,000 keys, and from one core to two."""
    for name, estimator in list(ESTIMATORS.items())[:-1]:
        few, many = (seconds_a_call(estimator, n) for n in (10_000, 100_000))
        small, large = (bytes_a_key(estimator, n) for n in (10_000, 100_000))
        n_threads, numba.config.NUMBA_NUM_THREADS = numba.config.NUMBA_NUM_THREADS, 1
        alone = seconds_a_call(estimator, 100_000)
        numba.config.NUMBA_NUM_THREADS = n_threads
        yield {
            "rule": name,
            "time": many / few,
            "memory": 10 * large / small,
            "bytes a key": large,
            "two cores": alone / many,
        }
