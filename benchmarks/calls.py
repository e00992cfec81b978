"""Every learner, loss, space and call, each as a multiple of a baseline's time.

The baselines are plain NumPy, and far less accurate than what they stand beside:

- For a round of a learner with a density: Hedge on 4,096 fixed points.
- For a round of any other learner: the same on n_dims + 1 points, as a gradient takes.
- For `sample`: as many normal numbers. For `regret_`: all rounds on 4,096 points.
  `score` adds one such search to its rounds, and `regret_curve` ten that grow to it.
"""

import copy
from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import clone
from timing import timed

import skhedge
from skhedge.metrics import regret_curve
from skhedge.spaces import Ball, Box, Simplex

DENSITIES = [
    skhedge.ContinuumHedge(),
    skhedge.DualAveraging(regularizer="l2"),
    skhedge.CoverHedge(),
]
OTHERS = [
    skhedge.OnlineGradientDescent(),
    skhedge.FollowTheRegularizedLeader(),
    skhedge.OnlineNewtonStep(),
    skhedge.FollowTheLeader(),
    skhedge.LearnerEnsemble(learners=skhedge.OnlineGradientDescent()),
    skhedge.BanditHedge(),
]
SPACES = {
    "boxes in 2-D": Box([1, 1], [4, 2]) | Box([3, 1], [4, 4]),
    "simplex of 6": Simplex(6),
    "ball in 4-D": Ball([2] * 4, 1),
}


def wavy(s, X, y):
    return np.sin(X @ s.T - y[:, None])


LOSSES = {  # the learner's parameter, and the same in NumPy
    "linear": ("linear", lambda s, X, y: X @ s.T),
    "squared": ("squared", lambda s, X, y: (X @ s.T - y[:, None]) ** 2),
    "log-wealth": ("log_wealth", lambda s, X, y: -np.log(X @ s.T)),
    "function": (wavy, wavy),
}
N_SINGLE = 50


def numpy_hedge(values, points, X, y):
    totals = np.zeros(len(points))
    for t in range(len(X)):
        weights = np.exp((totals.min() - totals) / np.sqrt(t + 1))
        losses = values(points, X[t : t + 1], y[t : t + 1])[0]
        totals += losses - weights @ losses / weights.sum()


def seconds(function, *arguments):
    first = timed(function, *arguments, repeats=1)[0]
    return first if first > 8 else timed(function, *arguments, repeats=1)[0]


def cells(learner, space, values, n_points, n_rounds):
    """For each call, its seconds and those of its baseline."""
    rng, n = np.random.default_rng(n_rounds), space.n_dims
    X = rng.lognormal(rng.normal(0, 0.05, n), 0.3, (n_rounds + N_SINGLE, n))
    y = X @ space.sample(1, 0)[0] + rng.normal(0, 0.3, len(X))
    frame = pd.DataFrame(X, pd.date_range("2000", periods=len(X))).add_prefix("x")
    rows = [row for _, row in frame[n_rounds:].iterrows()]
    (X, later), (y, targets) = np.split(X, [n_rounds]), np.split(y, [n_rounds])
    grid, fitted = space.sample(4096, 0), clone(learner).fit(X, y)
    rounds = seconds(numpy_hedge, values, grid[:n_points], X, y)
    search, singles = seconds(values, grid, X, y), rounds * N_SINGLE / n_rounds

    def stream(rows):
        going = copy.copy(fitted)
        for row, target in zip(rows, targets):
            going.partial_fit(row, target)
        return going.n_rounds_

    def regret():
        return copy.copy(fitted).partial_fit(later[0], targets[0]).regret_

    def draws(count):
        own = timed(fitted.sample, count, repeats=3 if count == 1 else 1)[0]
        return own, timed(rng.standard_normal, (count, n))[0]

    yield "fit", seconds(clone(learner).fit, X, y), rounds
    yield "fit, frame", seconds(clone(learner).fit, frame[:n_rounds], y), rounds
    yield "play", seconds(lambda: clone(learner).play(X, y)), rounds
    yield "partial_fit", seconds(stream, later), singles
    yield "partial_fit, Series", seconds(stream, rows), singles
    yield "regret_", seconds(regret), search
    yield "score", seconds(clone(learner).score, X, y), rounds + search
    curve = seconds(lambda: regret_curve(learner, X, y, rounds=10))
    yield "regret_curve", curve, rounds + 5.5 * search
    yield "sample(1)", *draws(1)
    yield "sample(100000)", *draws(100_000)


def calls(sizes=(100, 2000)):
    for learner, space, loss in product(DENSITIES + OTHERS, SPACES, LOSSES):
        (parameter, values), points = LOSSES[loss], SPACES[space]
        n_points = 4096 if learner in DENSITIES else points.n_dims + 1
        learner = clone(learner).set_params(
            space=points, loss=parameter, random_state=0
        )
        for n_rounds in sizes:
            found = list(cells(learner, points, values, n_points, n_rounds))
            for call, own, baseline in found:
                yield {
                    "learner": type(learner).__name__,
                    "space": space,
                    "loss": loss,
                    "rounds": n_rounds,
                    "call": call,
                    "seconds": own,
                    "over baseline": own / baseline,
                }
            if found[0][1] > 0.15:  # the larger size would take minutes
                break
