"""One round of `sample` and `partial_fit`, beside the Hedge that a user would write."""

from collections.abc import Iterator
from time import process_time, thread_time_ns

import numpy as np
from scipy.special import log_softmax, logsumexp

from skhedge import ContinuumHedge, CoverHedge
from skhedge.spaces import Box

HORIZONS = 2_000, 20_000
MOST_ROUNDS = 40_000  # over which short runs are repeated


def price(limit):
    """Minus the revenue from a buyer who pays up to `limit`."""
    return lambda s: np.where(s[:, 0] <= limit, -s[:, 0], 0)


def price_of_rows(s, X):
    return np.where(s.T <= X, -s.T, 0)


def bowl(center):
    return lambda s: ((s - center) ** 2).sum(axis=1)


def grid(n_points, n_dims):
    """The midpoints of equal cells of the unit cube, with `n_points` along an axis."""
    axis = (np.arange(n_points) + 0.5) / n_points
    return np.stack(np.meshgrid(*[axis] * n_dims), axis=-1).reshape(-1, n_dims)


def users_hedge(points, losses, discount):
    """The seconds that four lines of NumPy take for the rounds."""
    rng, totals = np.random.default_rng(0), np.zeros(len(points))
    start = process_time()
    for t, loss in enumerate(losses, 1):
        weights = np.exp(-(t**-0.5) * (totals - totals.min()))
        points[rng.choice(len(points), p=weights / weights.sum())]
        totals = discount * totals + loss(points)
    return process_time() - start


def adahedge_loss(points, losses, discount, complexity):
    """The cumulative expected loss of AdaHedge on fine `points`, for reference."""
    totals, gaps, cumulative = np.zeros(len(points)), 0.0, 0.0
    for loss in losses:
        values, eta = loss(points), complexity / gaps if gaps else 0.0
        log_weights = log_softmax(-eta * totals)
        expected = np.exp(log_weights) @ values
        mixed = -logsumexp(log_weights - eta * values) / eta if eta else values.min()
        gaps = discount * gaps + expected - mixed
        gaps = max(gaps, 1e-6 * np.ptp(values) if discount < 1 else 0)
        totals, cumulative = discount * totals + values, cumulative + expected
    return cumulative


def streamed(learner, rounds):
    """The seconds that each round takes."""
    clock = [thread_time_ns()]
    for one in rounds:
        learner.sample()
        learner.partial_fit(one)
        clock.append(thread_time_ns())
    return np.diff(clock) / 1e9


def compared(name, make, rounds, losses, points, fine):
    """The mean of several runs of each, and the error in regret.

    The best run would leave out the garbage collector, whose long passes are rare.
    """
    discount = make().discount
    ours, theirs = [], []
    streamed(make(), rounds)  # compiles
    for _ in range(max(3, MOST_ROUNDS // len(rounds))):
        ours.append(streamed(learner := make(), rounds))
        theirs.append(users_hedge(points, losses, discount))
    times = np.concatenate(ours)
    complexity = np.log(len(points)) if fine is points else points.shape[1]
    exact = adahedge_loss(fine, losses, discount, complexity)
    return {
        "case": name,
        "rounds": len(losses),
        "µs": 1e6 * times.mean(),
        "NumPy µs": 1e6 * np.mean(theirs) / len(losses),
        "ratio": times.sum() / sum(theirs),
        "p99 / median": np.percentile(times, 99) / np.median(times),
        "error in regret": (learner.cumulative_loss_ - exact) / abs(learner.regret_),
    }


def one_dimension(horizons=HORIZONS) -> Iterator[dict]:
    """A posted price, against Hedge on 1,000 points."""
    line, points, fine = Box(0, 1), grid(1000, 1), grid(20_000, 1)
    for n_rounds in horizons:
        limits = np.random.default_rng(0).beta(4, 4, n_rounds)
        losses = [price(limit) for limit in limits.tolist()]
        cases = {
            "lambda": (ContinuumHedge, {}, losses),
            "row": (ContinuumHedge, {"loss": price_of_rows}, limits[:, None]),
            "discount 0.99": (ContinuumHedge, {"discount": 0.99}, losses),
            "discount 0.9": (ContinuumHedge, {"discount": 0.9}, losses),
            "cover": (CoverHedge, {"cover": points}, losses),
        }
        for name, (kind, options, rounds) in cases.items():

            def make(kind=kind, options=options):
                return kind(line, random_state=0, **options)

            reference = points if kind is CoverHedge else fine
            yield compared(name, make, rounds, losses, points, reference)


def two_dimensions(horizons=HORIZONS) -> Iterator[dict]:
    """Smooth losses, against Hedge on 100 x 100 points."""
    square, points, fine = Box([0, 0], 1), grid(100, 2), grid(200, 2).copy("F")
    for n_rounds in horizons:
        centers = np.random.default_rng(0).normal([0.4, 0.6], 0.2, (n_rounds, 2))
        losses = [bowl(center) for center in centers]
        for discount in 1.0, 0.99:

            def make(discount=discount):
                return ContinuumHedge(square, discount=discount, random_state=0)

            yield compared(f"discount {discount}", make, losses, losses, points, fine)
