"""The learners with features beside tuned LinUCB and Vowpal Wabbit's CATS."""

from itertools import product

import context_problems as problems
import numpy as np
import pandas as pd
from context_problems import sale, share_of_gain
from timing import timed

from skhedge import ContextualBanditHedge, ContextualHedge
from skhedge.spaces import Box


def standardised(X):
    """What the peers need: one-hot categories, no gaps, and a common scale."""
    X = pd.get_dummies(X).astype(float)
    return ((X - X.mean()) / X.std()).fillna(0).to_numpy()


def linucb(problem, n_arms, width):
    """A ridge regression for each arm (Li, Chu, Langford and Schapire, 2010)."""
    X = np.c_[np.ones(len(problem.y)), standardised(problem.X)]
    arms = problem.space.cover(n_arms)
    losses, chosen = problem.loss(arms, None, problem.y), []
    losses = losses - losses.mean()
    inverses = np.tile(np.eye(X.shape[1]), (n_arms, 1, 1))
    sums = np.zeros((n_arms, X.shape[1]))
    for x, own in zip(X, losses):
        gains = inverses @ x
        variances = gains @ x
        k = np.argmin(np.vecdot(gains, sums) - width * np.sqrt(variances))
        inverses[k] -= np.outer(gains[k], gains[k]) / (1 + variances[k])
        sums[k] += own[k] * x
        chosen.append(k)
    return arms[chosen]


def cats(problem, bandwidth=0.05, offset=0.0):
    from vowpalwabbit import Workspace

    options = f"--cats 32 --bandwidth {bandwidth} --min_value 0 --max_value 1"
    learner, actions = Workspace(f"{options} --epsilon 0.1 --coin --quiet"), []
    for t, x in enumerate(standardised(problem.X).tolist()):
        text = " ".join(f"f{j}:{value:.4f}" for j, value in enumerate(x))
        action, density = learner.predict(f"ca | {text}")
        cost = problem.loss(np.array([[action]]), None, problem.y[t : t + 1]).item()
        learner.learn(f"ca {action}:{cost + offset}:{density} | {text}")
        actions.append([action])
    return np.array(actions)


def compared(named, n_seeds=3):
    """The share of a clairvoyant's gain. Each peer has its best setting."""
    for name, problem in named.items():
        X, y, loss, space = problem
        row = {"problem": name}
        for kind in ContextualHedge, ContextualBanditHedge:
            runs = (kind(space, loss=loss, random_state=s) for s in range(n_seeds))
            shares = [share_of_gain(problem, run.play(X, y).to_numpy()) for run in runs]
            row[kind.__name__] = np.mean(shares)
        row["LinUCB"] = max(
            share_of_gain(problem, linucb(problem, *setting))
            for setting in product([16, 32], [0.03, 0.1, 0.3])
        )
        if space.n_dims == 1:
            row["CATS"] = max(
                share_of_gain(problem, cats(problem, *setting))
                for setting in product([0.02, 0.05, 0.15], [-0.5, 0, 0.5])
            )
        yield row


def chosen():
    return compared(problems.chosen())


def unseen():
    return compared(problems.unseen())


def speed():
    """Time a round over that of CATS, on a price with 5 features."""
    problem = problems.chosen()["linear price"]
    X, y, line = problem.X.to_numpy().copy("C"), problem.y, problem.space

    def stream(learner):
        for x, worth in zip(X, y.tolist()):
            price = learner.sample(x)
            if learner.loss:
                learner.partial_fit(x, worth)
            else:
                revenue = price.item() * (price.item() <= worth)
                learner.partial_fit(x, -revenue, actions=price)

    calls = {
        "whole loss, play": lambda: ContextualHedge(line, loss=sale).play(X, y),
        "played loss, play": lambda: ContextualBanditHedge(line, loss=sale).play(X, y),
        "whole loss, streamed": lambda: stream(ContextualHedge(line, loss=sale)),
        "played loss, streamed": lambda: stream(ContextualBanditHedge(line)),
    }
    peer = timed(cats, problem)[0]
    for name, call in calls.items():
        seconds = timed(call)[0]
        yield {"call": name, "µs": 1e6 * seconds / len(y), "over CATS": seconds / peer}


def coverage(n_simulations=200):
    """How often the 95% interval from a log holds the true loss of a policy."""
    rng = np.random.default_rng(0)

    def market(n):
        X = rng.normal(size=(n, 3))
        return X, 0.5 + 0.15 * X[:, 0] + rng.normal(0, 0.05, n)

    def revenue(prices, worth):
        return prices[:, 0] * (prices[:, 0] <= worth)

    logger = ContextualBanditHedge(Box(0, 1), loss=sale, random_state=1).fit(
        *market(100)
    )
    for n_learnt, n_logged, policy in product(
        [300, 10_000], [300, 3000], [None, logger]
    ):
        learner = ContextualBanditHedge(Box(0, 1), loss=sale, random_state=0)
        learner.fit(*market(n_learnt))
        X, worth = market(400_000)
        truth, hits, widths = -revenue(learner.sample(X), worth).mean(), [], []
        for _ in range(n_simulations):
            X, worth = market(n_logged)
            prices, density = rng.random((n_logged, 1)), 1.0
            if policy:
                prices, density = policy.sample(X, return_density=True)
            _, low, high = learner.estimate_loss(
                X, -revenue(prices, worth), actions=prices, density=density
            )
            hits.append(low <= truth <= high)
            widths.append(high - low)
        yield {
            "learnt": n_learnt,
            "logged": n_logged,
            "log": "a young bandit's" if policy else "uniform",
            "coverage": np.mean(hits),
            "width": np.median(widths),
        }
