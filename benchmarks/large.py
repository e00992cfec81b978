"""Calls on large inputs, each as a multiple of a related call's time."""

import numpy as np
from sklearn.linear_model import Ridge
from timing import timed

from skhedge import OnlineGradientDescent
from skhedge.forecasting import ExpertAggregator
from skhedge.linear_model import OnlineRegressor
from skhedge.portfolio import UniversalPortfolio, backtest
from skhedge.spaces import Box, Simplex

FEE = 0.001


def row(call, seconds, baseline, baseline_seconds):
    ratio = seconds / baseline_seconds
    return {"call": call, "seconds": seconds, "baseline": baseline, "ratio": ratio}


def market(n_days, n_assets):
    rng = np.random.default_rng(0)
    common = rng.normal(0, 0.01, (n_days, 1))
    return np.exp(common + rng.normal(3e-4, 0.015, (n_days, n_assets)))


def reading(make, name):
    """The seconds of the first reading of an attribute."""
    return min(timed(getattr, make(), name, repeats=1)[0] for _ in range(2))


def fees():
    for n_days in 126, 1260:
        X = market(n_days, 500)
        paid, free = (
            timed(UniversalPortfolio(fee=fee, random_state=0).fit, X, repeats=2)[0]
            for fee in (FEE, 0)
        )
        yield row(
            f"UniversalPortfolio, 500 assets, {n_days} days", paid, "no fee", free
        )

    def best(fee):
        learner, X = OnlineGradientDescent(), market(1260, 100)
        return reading(lambda: backtest(learner, relatives=X, fee=fee), "best_weights")

    yield row("best_weights, 100 assets", best(FEE), "no fee", best(0))


def regression():
    rng = np.random.default_rng(0)
    for n_rows in 2000, 10_000:
        X = rng.normal(size=(n_rows, 600))
        y = X[:, 0] + rng.normal(size=n_rows)
        own, ridge = (
            timed(model.fit, X, y)[0] for model in (OnlineRegressor(), Ridge())
        )
        yield row(f"OnlineRegressor, {n_rows} x 600", own, "Ridge", ridge)


def best_action(call, learner, name, X, y):
    seconds = reading(lambda: learner.fit(X, y), name)
    return row(f"{name}, {call}", seconds, "fit", timed(learner.fit, X, y)[0])


def linear_programs():
    rng = np.random.default_rng(0)
    for shape in (1000, 300), (500, 1000), (2000, 1000):
        y = rng.normal(size=shape[0])
        errors = rng.normal(0, rng.uniform(0.5, 2, shape[1]), shape)
        X = (y + rng.normal(0, 0.3, len(y)))[:, None] + errors
        call = "{} rounds, {} experts".format(*shape)
        yield best_action(call, ExpertAggregator("absolute"), "best_weights_", X, y)
    X = rng.normal(size=(2000, 50))
    y = X @ rng.normal(0, 0.1, 50) + rng.normal(size=len(X))
    for space in Box([-1] * 50, [1] * 50), Simplex(50):
        learner = OnlineGradientDescent(space, loss="absolute")
        yield best_action(f"50-D {type(space).__name__}", learner, "regret_", X, y)


def large():
    return [*fees(), *regression(), *linear_programs()]
