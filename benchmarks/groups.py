"""`ByGroup` with one row a key in each call, beside a loop over separate learners."""

import tracemalloc
from time import perf_counter

import numba
import numpy as np
from sklearn.base import clone
from timing import timed

from skhedge import BanditHedge, CoverHedge, OnlineGradientDescent, OnlineNewtonStep
from skhedge.compose import ByGroup
from skhedge.forecasting import ExpertAggregator
from skhedge.spaces import Box, FiniteSpace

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


PRICES = np.linspace(1, 14, 14)


class Thompson:
    """Thompson sampling on `PRICES`, with a Beta prior on each one's chance to sell."""

    def __init__(self, n_keys):
        self.rng, self.rows = np.random.default_rng(0), np.arange(n_keys)
        self.sold, self.unsold = np.ones((2, n_keys, len(PRICES)))

    def sample(self, groups):
        self.arms = (self.rng.beta(self.sold, self.unsold) * PRICES).argmax(axis=1)
        return PRICES[self.arms, None]

    def partial_fit(self, prices, losses, groups):
        self.sold[self.rows, self.arms] += losses < 0
        self.unsold[self.rows, self.arms] += losses == 0


def bandits(n_keys=10_000, n_rounds=300):
    """One customer a product and round, who buys by a logistic curve of its own.

    Revenue is the expected one, as a share of that of each product's best price.
    """
    rng, keys = np.random.default_rng(0), rows(n_keys)[2]
    middles = rng.uniform(3, 12, (n_keys, 1))
    widths = middles * rng.uniform(0.05, 0.25, (n_keys, 1))

    def chances(prices):
        return 1 / (1 + np.exp((prices - middles) / widths))

    grid = np.linspace(1, 14, 261)
    best = (grid * chances(grid)).max(axis=1).sum()
    spaces = {"an interval": Box(1, 14), "14 prices": FiniteSpace(PRICES[:, None])}
    sellers = {"Thompson sampling": Thompson(n_keys)} | {
        f"BanditHedge on {name}": ByGroup(BanditHedge(space, random_state=0))
        for name, space in spaces.items()
    }
    for seller in list(sellers.values())[1:]:  # to load the kernels
        copy = clone(seller)
        copy.partial_fit(copy.sample(groups=[0]), [0.0], groups=[0])
    seconds, revenues = np.zeros((2, len(sellers)))
    for _ in range(n_rounds):
        customers = rng.random((n_keys, 1))
        for i, seller in enumerate(sellers.values()):
            start = perf_counter()
            prices = seller.sample(groups=keys)
            seconds[i] += perf_counter() - start
            losses = -(prices * (customers < chances(prices)))[:, 0]
            start = perf_counter()
            seller.partial_fit(prices, losses, groups=keys)
            seconds[i] += perf_counter() - start
            revenues[i] += (prices * chances(prices)).sum()
    for name, time, revenue in zip(sellers, seconds, revenues):
        yield {
            "seller": name,
            "ms a round": 1e3 * time / n_rounds,
            "time over Thompson's": time / seconds[0],
            "revenue": revenue / (n_rounds * best),
        }
