"""One round at a time, very long streams, two cores, and the first call."""

import os
import pickle
import subprocess
import sys
import tempfile
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.linear_model import SGDRegressor
from timing import timed

import skhedge
from skhedge.datasets import make_quadratic_losses, make_s_shape
from skhedge.losses import QuadraticLoss, Squared
from skhedge.spaces import Box

GRADIENT = ["OnlineGradientDescent", "FollowTheRegularizedLeader", "OnlineNewtonStep"]
LEARNERS = [
    name
    for name in skhedge.__all__
    if issubclass(getattr(skhedge, name), skhedge.base.OnlineLearner)
]


def one_row(n_rounds=5000):
    from river.linear_model import LinearRegression

    def river(model, rounds):
        for x, y in rounds:
            model.predict_one(x)
            model.learn_one(x, y)

    def ours(learner, rounds):
        for x, y in rounds:
            learner.sample()
            learner.partial_fit(x, y)

    def hedge(learner, rounds):
        for Q, center in rounds:
            learner.sample()
            learner.partial_fit(QuadraticLoss(Q, center))

    rng = np.random.default_rng(0)
    for n in (3, 10, 30, 100):
        X = rng.normal(0, n**-0.5, (n_rounds, n))
        y, model = X.sum(axis=1).tolist(), LinearRegression()
        rounds = [(dict(enumerate(x)), target) for x, target in zip(X.tolist(), y)]
        peer = timed(river, model, rounds)[0]
        for name in GRADIENT:
            learner = getattr(skhedge, name)(Box([-2] * n, [2] * n), loss="squared")
            own = timed(ours, learner, list(zip(X, y)))[0]
            yield {"learner": name, "dims": n, "peer": "river", "over peer": own / peer}
    space, sgd = make_s_shape(), SGDRegressor()
    rounds = list(
        zip(*make_quadratic_losses(space, n_rounds, random_state=0)._rows[:2])
    )
    own = timed(lambda: hedge(skhedge.ContinuumHedge(space), rounds))[0]
    peer = timed(lambda: [sgd.partial_fit(c[None], c[:1]) for _, c in rounds])[0]
    yield {
        "learner": "ContinuumHedge",
        "dims": 2,
        "peer": "SGD",
        "over peer": own / peer,
    }


def inputs(n_rounds=5000, n_features=10):
    """A round of gradient descent on other input, over one on a plain array."""

    def run(rounds, reading=None):
        learner = skhedge.OnlineGradientDescent(
            Box([-2] * n_features, 2), loss="squared"
        )
        for x, target in zip(rounds, y):
            learner.sample()
            learner.partial_fit(x, target)
            if reading:
                getattr(learner, reading)

    X = np.random.default_rng(0).normal(0, n_features**-0.5, (n_rounds, n_features))
    y, frame = X.sum(axis=1).tolist(), pd.DataFrame(X).add_prefix("x")
    plain = timed(run, list(X), repeats=7)[0]
    for name, arguments in {
        "array": [list(X)],
        "loss object": [list(map(Squared(), X, y))],
        "Series": [[row for _, row in frame.iterrows()]],
        "reading n_rounds_": [list(X), "n_rounds_"],
        "reading mean_": [list(X), "mean_"],
    }.items():
        own = timed(run, *arguments, repeats=7)[0]
        yield {"input": name, "µs": 1e6 * own / n_rounds, "over array": own / plain}


def reading():
    """Time a round late in a stream over that early on, with `regret_` read in each."""
    space = make_s_shape()
    losses = make_quadratic_losses(space, 20_500, random_state=0)
    for name in LEARNERS:
        learner, times = getattr(skhedge, name)(space, random_state=0), []
        for start in (500, 20_000):
            learner.fit(losses[:start]).regret_  # noqa: B018
            begun = perf_counter()
            for loss in losses[start : start + 500]:
                learner.partial_fit(loss).regret_  # noqa: B018
            times.append((perf_counter() - begun) / 500)
        yield {"learner": name, "seconds": times[1], "grows by": times[1] / times[0]}


def long_stream(n_blocks=100, size=100_000):
    """Ten million rounds of Hedge at η = 1, beside sums in extended precision.

    The set is so wide that the density is a Gaussian, which has a formula.
    """
    rng, space = np.random.default_rng(0), Box([-50, -40], [60, 90])
    learner = skhedge.ContinuumHedge(space, theta=1, alpha=0)
    variances, middle = (
        np.ptp(space.bounds, axis=0) ** 2 / 12,
        space.bounds.mean(axis=0),
    )
    sums, squares, expected = np.zeros((3, 2), np.longdouble)
    for block in range(n_blocks):
        centers = rng.normal([3, 7], 1, (size, 2))
        took = timed(learner.partial_fit, QuadraticLoss(np.eye(2), centers), repeats=1)
        c, t = centers.astype(np.longdouble), block * size + np.arange(size)[:, None]
        means = (sums + c.cumsum(axis=0) - c) / np.maximum(t, 1)
        terms = np.where(t, (means - c) ** 2 + 1 / np.maximum(t, 1), 0)
        expected += terms.sum(axis=0) + (variances + (middle - c[0]) ** 2) * (not block)
        sums, squares = sums + c.sum(axis=0), squares + (c**2).sum(axis=0)
        regret = (expected - squares + sums**2 / (t[-1] + 1)).sum() / 2
        if block in (1, n_blocks // 10, n_blocks - 1):
            yield {
                "rounds": learner.n_rounds_,
                "microseconds a round": took[0] / size * 1e6,
                "bytes saved": len(pickle.dumps(learner)),
                "error in regret": float(abs(learner.regret_ / regret - 1)),
            }


def python(code, **variables):
    """What a new process prints."""
    code = f"from time import perf_counter as now\n{code}"
    command, env = [sys.executable, "-c", code], os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, check=True).stdout


PRELUDE = """
import numpy as np
from skhedge import *
from skhedge.datasets import *
from skhedge.spaces import *
S, rng = make_s_shape(), np.random.default_rng(0)
"""
QUADRATICS = "make_quadratic_losses(S, {}, random_state=0)".format
BATCHES = {
    "exact, fixed rate": ("ContinuumHedge(S, theta=1", QUADRATICS(200_000)),
    "exact, adaptive": ("ContinuumHedge(S", QUADRATICS(200_000)),
    "cover, fixed rate": ("CoverHedge(S, cover=200_000, theta=1", QUADRATICS(2000)),
    "cover, adaptive": ("CoverHedge(S, cover=200_000", QUADRATICS(2000)),
    "universal portfolio": (
        "ContinuumHedge(loss='log_wealth', theta=1, alpha=0",
        "rng.lognormal(0, 0.03, (30_000, 20))",
    ),
    "function": (
        "ContinuumHedge(S, loss=lambda s, X: np.sin(X @ s.T)",
        "rng.normal(1, 0.3, (10_000, 2))",
    ),
    "dual averaging": ("DualAveraging(S, regularizer='l2'", QUADRATICS(10_000)),
}


def cores():
    for name, (learner, X) in BATCHES.items():
        code = f"""{PRELUDE}
learner, X, times = {learner}, random_state=0), {X}, []
for _ in range(3):
    start = now()
    learner.fit(X)
    times.append(now() - start)
print(min(times), learner.cumulative_loss_)"""
        one, two = (
            python(code, NUMBA_NUM_THREADS=n, OPENBLAS_NUM_THREADS="1").split()
            for n in "12"
        )
        gain = float(one[0]) / float(two[0])
        yield {"batch": name, "two cores gain": gain, "same": one[1] == two[1]}


def first_call():
    for name in LEARNERS:
        for kind, X in [
            ("quadratic", QUADRATICS(50)),
            ("table", "rng.random((50, 6))"),
        ]:
            space = "S" if kind == "quadratic" else "loss='linear'"
            code = PRELUDE.replace("\nS,", "\nstart = now()\nS,")
            code += f"{name}({space}).fit({X})"
            with tempfile.TemporaryDirectory() as folder:
                cold, warm = (
                    float(
                        python(f"{code}; print(now() - start)", NUMBA_CACHE_DIR=folder)
                    )
                    for _ in "12"
                )
            yield {"what": f"{name}, {kind}", "compiling": cold, "cached": warm}
