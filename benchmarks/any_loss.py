"""Losses given as functions: accuracy, cost and growth, and two baselines."""

from itertools import product

import cloudpickle
import numpy as np
import streams
from timing import timed

from skhedge import ContinuumHedge


class Count:
    """A class is not copied into snapshots, so it can count for them."""

    evaluations = 0


def learner_for(stream, seed=0, **parameters):
    def loss(points, X):
        Count.evaluations += len(points) * len(X)
        return stream.loss(points, X)

    return ContinuumHedge(stream.space, loss=loss, random_state=seed, **parameters)


def numpy_grid(functions, space, rates):
    """Hedge on 500,000 evenly spaced points, as in the paper's own program."""
    sides = [
        low + (high - low) * (np.arange(707) + 0.5) / 707
        for low, high in space.bounds.T
    ]
    points = np.stack(np.meshgrid(*sides)).reshape(2, -1).T
    total, expected = np.zeros(len(points)), 0.0
    for function, rate in zip(functions, rates):
        weights, values = np.exp(rate * (total.min() - total)), function(points)
        expected += weights @ values / weights.sum()
        total += values
    return expected - total.min()


def grid():
    """One Python function a round, in 2-D. The grid is timed on 300 rounds."""

    def stream_through(functions, space):
        learner = ContinuumHedge(space, theta=1, random_state=0)
        for function in functions:
            learner.partial_fit(function)
        return learner.regret_

    for make, n_rounds in [
        (streams.many_wells, 2000),
        (streams.many_wells, 10_000),
        (streams.far_corner, 10_000),
        (streams.narrow_wells, 10_000),
    ]:
        stream = make(2, n_rounds, np.random.default_rng(3))
        rates = np.arange(1, n_rounds + 1) ** -0.5
        functions = [lambda s, x=x, f=stream.loss: f(s, x[None])[0] for x in stream.X]
        theirs = (
            timed(numpy_grid, functions[:300], stream.space, rates, repeats=1)[0]
            / 300
            * n_rounds
        )
        learner = ContinuumHedge(stream.space, theta=1, random_state=0)
        table = ContinuumHedge(stream.space, loss=stream.loss, theta=1, random_state=0)
        ours, regret = timed(
            lambda m, f: m.fit(f).regret_, learner, functions, repeats=2
        )
        yield {
            "stream": make.__name__,
            "rounds": n_rounds,
            "seconds": ours,
            "times faster: fit": theirs / ours,
            "round by round": theirs
            / timed(stream_through, functions, stream.space, repeats=1)[0],
            "as a table": theirs
            / timed(lambda m, X: m.fit(X).regret_, table, stream.X, repeats=1)[0],
            "error": regret / streams.exact_regret(stream, rates) - 1,
        }


def particles_loss(stream, rate, n_particles, seed):
    """The expected loss of the package's waste-free IBIS sampler."""
    import particles
    from particles import distributions, smc_samplers

    (low, high), expected = stream.space.bounds, []

    class Model(smc_samplers.StaticModel):
        def loglik(self, theta, t=None):
            blocks = np.array_split(stream.X[: t + 1], t // 32 + 1) if t >= 0 else []
            return -rate * sum(
                (stream.loss(theta["s"], X).sum(axis=0) for X in blocks),
                np.zeros(len(theta)),
            )

    class Hedge(smc_samplers.IBIS):
        def logG(self, t, xp, x):
            values = stream.loss(x.theta["s"], stream.X[t : t + 1])[0]
            expected.append(
                values.mean() if run.wgts.lw is None else run.wgts.W @ values
            )
            x.lpost -= rate * values
            return -rate * values

    np.random.seed(seed)  # noqa: NPY002
    prior = distributions.StructDist(
        {"s": distributions.IndepProd(*map(distributions.Uniform, low, high))}
    )
    run = particles.SMC(
        fk=Hedge(Model(stream.X, prior), len_chain=20), N=n_particles // 20
    )
    with np.errstate(all="ignore"):
        run.run()
    return sum(expected)


def smc():
    """Ten dimensions. The peer's particles double until it takes at least our time."""
    for make in (
        streams.steady,
        streams.corner,
        streams.drift,
        streams.many_wells,
        streams.far_corner,
        streams.narrow_wells,
    ):
        stream = make(10, 2000, np.random.default_rng(4))
        exact = streams.exact_regret(stream, np.ones(2000))
        learners = [
            ContinuumHedge(
                stream.space, loss=stream.loss, theta=1, alpha=0, random_state=seed
            )
            for seed in range(3)
        ]
        seconds = min(
            timed(learner.fit, stream.X, repeats=1)[0] for learner in learners
        )
        least, size = learners[0].cumulative_loss_ - learners[0].regret_, 500
        while (
            theirs := timed(particles_loss, stream, 1.0, size, 0, repeats=1)[0]
        ) < seconds:
            size *= 2
        regrets = [particles_loss(stream, 1.0, size, seed) - least for seed in range(3)]
        yield {
            "stream": make.__name__,
            "seconds": seconds,
            "peer's seconds": theirs,
            "error": np.mean(
                [abs(learner.regret_ / exact - 1) for learner in learners]
            ),
            "peer's error": np.mean(np.abs(np.divide(regrets, exact) - 1)),
        }


def hard_streams():
    """Default settings, round by round, against exact Hedge at the same rates."""
    for n_dims, n_rounds in [
        (1, 2000),
        (2, 10_000),
        (3, 1000),
        (10, 10_000),
        (20, 1000),
    ]:
        for make in streams.HARD:
            stream = make(n_dims, n_rounds, np.random.default_rng(7))
            learner, Count.evaluations = learner_for(stream), 0
            seconds, rates = timed(
                streams.fit_and_record_rates, learner, stream.X, repeats=1
            )
            cost = Count.evaluations // n_rounds
            yield {
                "dimensions": n_dims,
                "rounds": n_rounds,
                "stream": make.__name__,
                "seconds": seconds,
                "evaluations a round": cost,
                "error": learner.regret_ / streams.exact_regret(stream, rates) - 1,
            }


def prices():
    """Independent posted prices, with a jump along every axis in every round."""
    for make, n_dims, rate in product(
        (streams.prices, streams.few_prices), (5, 10, 12), ({}, {"theta": 3})
    ):
        errors = []
        for seed in range(3):
            stream = make(n_dims, 500, np.random.default_rng(seed))
            learner = learner_for(stream, seed, **rate)
            rates = streams.fit_and_record_rates(learner, stream.X)
            errors.append(learner.regret_ / streams.exact_regret(stream, rates) - 1)
        yield {
            "stream": make.__name__,
            "dimensions": n_dims,
            "theta": rate.get("theta", "auto"),
            "largest error": np.abs(errors).max(),
        }


def growth():
    """The cost of ten times the rounds."""

    def cost(make, n_dims, n_rounds):
        stream = make(n_dims, n_rounds, np.random.default_rng(5))
        learner = ContinuumHedge(stream.space, loss=stream.loss, random_state=0)
        seconds = timed(learner.fit, stream.X, repeats=1)[0]
        return np.array([seconds, len(cloudpickle.dumps(learner))])

    cost(streams.drift, 2, 100), cost(streams.drift, 10, 100)  # compile
    for make, n_dims, n_rounds in [
        (streams.narrow_wells, 2, 10_000),
        (streams.narrow_wells, 10, 10_000),
        (streams.drift, 2, 10_000),
        (streams.drift, 10, 1000),
    ]:
        short, long = cost(make, n_dims, n_rounds), cost(make, n_dims, 10 * n_rounds)
        yield {
            "stream": make.__name__,
            "dimensions": n_dims,
            "from rounds": n_rounds,
            "time grows": long[0] / short[0],
            "state grows": long[1] / short[1],
        }
