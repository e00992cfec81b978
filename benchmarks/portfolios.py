"""Portfolio selection, beside the package universal-portfolios."""

import numpy as np
import pandas as pd
import streams
from scipy.stats import qmc
from timing import timed

from skhedge import (
    ContinuumHedge,
    FollowTheRegularizedLeader,
    OnlineGradientDescent,
    OnlineNewtonStep,
)
from skhedge.portfolio import UniversalPortfolio, backtest


def ours(relatives, seed):
    learner = ContinuumHedge(
        loss="log_wealth", theta=1, alpha=0, decision="mean", random_state=seed
    )
    return learner.play(relatives)


def peer(relatives, seed, name="UP"):
    from universal import algos

    np.random.seed(seed)  # noqa: NPY002
    prices = pd.DataFrame(
        np.vstack([np.ones(relatives.shape[1]), relatives.cumprod(axis=0)])
    )
    algorithm = getattr(algos, name)()
    # Under pandas 3, the peer's own conversion leaves NaN in the first relatives.
    algorithm._convert_prices = lambda S, *_: (S / S.shift()).fillna(1.0)
    return algorithm.run(prices).B.to_numpy()[1:]


def compare(relatives, log_wealth, weights=None):
    """Median seconds and errors over several seeds."""
    row, times = {}, {}
    for name, method, n_seeds in [("", ours, 10), ("peer's ", peer, 3)]:
        seconds, played = zip(
            *(timed(method, relatives, seed, repeats=1) for seed in range(n_seeds))
        )
        errors = np.log(np.vecdot(played, relatives)).sum(axis=1) - log_wealth
        times[method] = np.median(seconds)
        row[f"{name}rms error"] = np.sqrt(np.mean(errors**2))
        if weights is None:
            row[f"{name}worst error"] = np.abs(errors).max()
        else:
            row[f"{name}L1 error"] = np.abs(played - weights).sum(axis=2).mean()
    return {"seconds": times[ours], "times faster": times[peer] / times[ours]} | row


def brute_force(relatives):
    """The weights from 2**19 Sobol points: enough where the density stays broad."""
    engine, moments = qmc.Sobol(relatives.shape[1], rng=0), 0.0
    for _ in range(128):
        points = -np.log(engine.random(4096) + 2.0**-32)
        points /= points.sum(axis=1, keepdims=True)
        wealth, blocks = np.ones(4096), []
        for start in range(0, len(relatives), 64):
            path = np.cumprod(
                np.vstack([wealth, relatives[start : start + 64] @ points.T]), axis=0
            )
            blocks.append(path[:-1] @ points)
            wealth = path[-1]
        moments = moments + np.vstack(blocks)
    return moments / moments.sum(axis=1, keepdims=True)


def tables(path):
    """36 NYSE stocks from 1962 to 1984, and a part of them."""
    if not path.exists():
        print(f"\nThere is no {path}; pass --data.")
        return []
    table = pd.read_csv(path).to_numpy()
    return [table, table[:2000, 10:20]]


def gradients(path):
    """Exponentiated gradient and the online Newton step."""
    learners = {
        "EG": FollowTheRegularizedLeader(loss="log_wealth", rate=0.05),
        "ONS": OnlineNewtonStep(loss="log_wealth", beta=1, epsilon=1, delta=1 / 8),
    }
    for relatives in tables(path):
        for name, learner in learners.items():
            seconds = timed(learner.fit, relatives, repeats=10)[0]
            theirs, weights = timed(peer, relatives, 0, name, repeats=2)
            yield {
                "shape": relatives.shape,
                "method": name,
                "seconds": seconds,
                "times faster": theirs / seconds,
                "log-wealth less the peer's": -learner.cumulative_loss_
                - np.log(np.vecdot(weights, relatives)).sum(),
            }


def nyse(path):
    for relatives in tables(path):
        weights = brute_force(relatives)
        log_wealth = np.log(np.vecdot(weights, relatives)).sum()
        yield {"shape": relatives.shape} | compare(relatives, log_wealth, weights)


def sparse(path):
    """At most 5 stocks, a buy-in of 5% and a fee of 1%; the peer has none of these."""
    limits = {"max_active": 5, "buy_in": 0.05, "fee": 0.01}

    def run(relatives, seed):
        learner = UniversalPortfolio(**limits, random_state=seed)
        return backtest(learner, relatives=relatives)

    for relatives in tables(path):
        seconds, results = zip(*(timed(run, relatives, s, repeats=1) for s in range(9)))
        changes = [np.diff(r.weights, axis=0).any(axis=1).mean() for r in results]
        theirs = timed(peer, relatives, 0)[0]
        yield {
            "shape": relatives.shape,
            "seconds": np.median(seconds),
            "times faster": theirs / np.median(seconds),
            "slowest seed": theirs / max(seconds[1:]),
            "share of days with a change": np.mean(changes),
        }


def markets():
    """Volatile markets, with log-wealth known from long sampling runs."""
    hard, sparse = streams.volatile_markets()
    yield {"market": "hard"} | compare(hard, 142.104)
    yield {"market": "sparse"} | compare(sparse, 103.851)


def default_rates():
    """Final wealth over that of equal weights, on the peer's six markets."""
    from universal.tools import dataset

    names = ["djia", "msci", "nyse_n", "nyse_o", "sp500", "tse"]
    markets = [dataset(name).pct_change().to_numpy()[1:] + 1 for name in names]
    for kind in (
        OnlineNewtonStep,
        OnlineGradientDescent,
        FollowTheRegularizedLeader,
        ContinuumHedge,
    ):
        leads = [
            -kind(loss="log_wealth", random_state=0).fit(X).cumulative_loss_
            - np.log(X.mean(axis=1)).sum()
            for X in markets
        ]
        ratios = dict(zip(names, np.exp(leads)))
        yield {
            "learner": kind.__name__,
            **ratios,
            "geometric mean": np.exp(np.mean(leads)),
        }
