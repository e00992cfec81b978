"""CoverHedge beside NumPy, and DualAveraging beside ContinuumHedge."""

from itertools import product

import numpy as np
import streams
from timing import timed

from skhedge import ContinuumHedge, CoverHedge, DualAveraging
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import LinearLoss, LogWealth
from skhedge.spaces import Box, Simplex


def numpy_hedge(values_at, n_rounds, points, rate, first_rate):
    """One round at a time. Without a rate, AdaHedge from `first_rate` down."""
    total, expected = np.zeros(len(points)), 0.0
    gaps = np.log(len(points)) / first_rate
    for t in range(n_rounds):
        eta = rate or (np.log(len(points)) / gaps if gaps else 0)
        weights, values = np.exp(eta * (total.min() - total)), values_at(t, points)
        weights /= weights.sum()
        expected += (loss := weights @ values)
        if not rate:
            low = values.min()
            gaps += (
                loss
                - low
                + (eta and np.log(weights @ np.exp(eta * (low - values))) / eta)
            )
        total += values
    return expected


def cover():
    rng, s_shape = np.random.default_rng(0), make_s_shape()
    X, relatives = rng.normal(size=(4000, 2)), rng.lognormal(0, 0.1, (4000, 5))
    bowls = make_quadratic_losses(s_shape, 4000, random_state=0)
    Q, centres, _ = bowls._rows
    cases = {
        "linear": (Box([0, 0], 1), LinearLoss(X), lambda t, s: s @ X[t]),
        "quadratic": (
            s_shape,
            bowls,
            lambda t, s: np.einsum("ij,ij->i", (d := s - centres[t]) @ Q[t], d) / 2,
        ),
        "log-wealth": (
            Simplex(5),
            LogWealth()(relatives),
            lambda t, s: -np.log(s @ relatives[t]),
        ),
    }
    for (n_points, n), name, rate in product(
        [(4096, 4000), (500_000, 400)], cases, [0.1, None]
    ):
        space, losses, values_at = cases[name]
        learner = CoverHedge(space, cover=n_points, rate=rate)
        ours = timed(learner.fit, losses[:n])[0]
        first_rate = 1.0 if name == "log-wealth" else np.inf  # the former is 1-mixable
        theirs, loss = timed(
            numpy_hedge, values_at, n, learner.cover_, rate, first_rate, repeats=2
        )
        yield {
            "points": n_points,
            "losses": name,
            "rate": "fixed" if rate else "adaptive",
            "ns a point": ours / n / n_points * 1e9,
            "times faster": theirs / ours,
            "error": learner.cumulative_loss_ / loss - 1,
        }


def dual():
    """Function losses, with the default rates and with one and the same."""
    makers = streams.steady, streams.many_wells, streams.narrow_wells
    for n_dims, make, rate in product([1, 2, 3, 6], makers, [{}, {"theta": 1}]):
        stream = make(n_dims, 2000, np.random.default_rng(1))
        functions = [lambda s, x=x, f=stream.loss: f(s, x[None])[0] for x in stream.X]
        hedge = ContinuumHedge(stream.space, random_state=0, **rate)
        l2 = DualAveraging(stream.space, regularizer="l2", random_state=0, **rate)
        seconds = [timed(model.fit, functions, repeats=2)[0] for model in (l2, hedge)]
        yield {
            "dimensions": n_dims,
            "stream": make.__name__,
            "theta": rate.get("theta", "auto"),
            "seconds": seconds[0],
            "times Hedge's": seconds[0] / seconds[1],
        }
