"""BanditHedge beside PyXAB's HCT, on losses of which one value a round is seen."""

import pickle
from collections import deque
from functools import partial
from itertools import product
from time import perf_counter

import numpy as np

from skhedge import BanditHedge
from skhedge.spaces import Box

LINE, ROOMS = Box(0, 1), Box([0, 0], [1, 0.35]) | Box([0.65, 0.35], [1, 1])


def bump(s, centre, width):
    return np.exp(-(((s - centre) / width) ** 2).sum(axis=-1) / 2)


def garland(s):
    x = s[..., 0]
    return 1 - x * (1 - x) * (4 - np.sqrt(np.abs(np.sin(60 * x))))


def double_sine(s):
    u = np.maximum(2 * np.abs(s[..., 0] - 0.5), 1e-300)
    low, high = u ** -np.log2(0.3), u ** -np.log2(0.8)
    return high - (np.sin(np.pi * np.log2(u)) + 1) / 2 * (high - low)


def himmelblau(s):
    x, y = s[..., 0], s[..., 1]
    return ((x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2) / 890


def narrow_well(s):
    return 1 - np.maximum(0.75 * bump(s, 0.3, 0.15), bump(s, 0.83, 0.015))


def boundary(s):
    return 1 - s[..., 0] ** 3 * (0.8 + 0.2 * np.cos(9 * (1 - s[..., 0])))


def revenue(s):
    price = s[..., 0]
    return 1 - price * np.where(price <= 0.62, 1 - price / 4, 0.4) / (0.62 * 0.845)


def rooms(s):
    return 1 - np.maximum(0.7 * bump(s, [0.2, 0.15], 0.2), bump(s, [0.8, 0.7], 0.12))


# The least value of each is 0; of the garland, nearly. The first three are PyXAB's.
PROBLEMS = {
    "Garland": (LINE, garland),
    "DoubleSine": (LINE, double_sine),
    "Himmelblau": (Box([-5, -5], [5, 5]), himmelblau),
    "narrow well": (LINE, narrow_well),
    "boundary": (LINE, boundary),
    "revenue with a jump": (LINE, revenue),
    "non-convex set": (ROOMS, rooms),
}


def hct(space, loss, noises, seed):
    """Regret and seconds a round. HCT knows only boxes, so its points are projected."""
    from PyXAB.algos.HCT import HCT

    np.random.seed(seed)  # noqa: NPY002
    learner, regret, seconds = HCT(domain=space.bounds.T.tolist()), 0.0, 0.0
    for t, noise in enumerate(noises, 1):
        start = perf_counter()
        point = learner.pull(t)
        seconds += perf_counter() - start
        value = loss(np.array(point) if space.is_convex else space.project(point)[0])
        start = perf_counter()
        learner.receive_reward(t, 1 - value - noise)
        seconds, regret = seconds + perf_counter() - start, regret + value
    return regret, seconds / len(noises)


def noises(seed, size, n_rounds=10_000):
    return np.random.default_rng(seed).uniform(-size, size, n_rounds).tolist()


def ours(space, loss, noises, seed, delay=0, **parameters):
    """As `hct`, with feedback that comes `delay` rounds late."""
    learner = BanditHedge(space, random_state=seed, **parameters)
    regret, seconds, waiting = 0.0, 0.0, deque()
    for noise in noises:
        start = perf_counter()
        action = learner.sample()
        seconds += perf_counter() - start
        value = loss(action[0])
        waiting.append((action, value + noise))
        start = perf_counter()
        if len(waiting) > delay:
            learner.partial_fit(*waiting.popleft())
        seconds, regret = seconds + perf_counter() - start, regret + value
    return regret, seconds / len(noises)


def saved_size(space, loss, n_rounds):
    """The bytes of a pickle after so many rounds."""
    learner, rng = BanditHedge(space, random_state=0), np.random.default_rng(0)
    for _ in range(n_rounds // 20):
        actions = learner.sample(20)
        learner.partial_fit(actions, loss(actions) + rng.uniform(-0.1, 0.1, 20))
    return len(pickle.dumps(learner))


def switching(space, loss, n_rounds, seed):
    """Regret a round, if the loss is mirrored for the first third of the rounds."""
    learner, ends = BanditHedge(space, random_state=seed), space.bounds.sum(axis=0)
    total, grid = 0.0, space.cover(20_001)
    for t, noise in enumerate(noises(seed, 0.1, n_rounds)):
        action = learner.sample()[0]
        value = loss(ends - action if t < n_rounds / 3 else action)
        learner.partial_fit(action, value + noise)
        total += value
    return total / n_rounds - (loss(ends - grid) + 2 * loss(grid)).min() / 3


def bandit(seeds=range(10)):
    ours(LINE, garland, noises(0, 0.1, 100), 0)
    for size, (name, problem) in product([0.1, 0.5], PROBLEMS.items()):
        peer, own, late = (
            np.array([run(*problem, noises(seed, size), seed) for seed in seeds]).T
            for run in (hct, ours, partial(ours, delay=50))
        )
        yield {
            "noise": size,
            "loss": name,
            "HCT's regret": peer[0].mean(),
            "ours over it": own[0].mean() / peer[0].mean(),
            "worst seed": own[0].max() / peer[0].mean(),
            "late over prompt": late[0].mean() / own[0].mean(),
            "times faster": peer[1].mean() / own[1].mean(),
        }


def bandit_long(seeds=range(5)):
    for name in ("narrow well", "boundary", "revenue with a jump", "non-convex set"):
        problem, lengths = PROBLEMS[name], (10_000, 100_000)
        short, long = (ours(*problem, noises(0, 0.1, n), 0)[1] for n in lengths)
        small, large = (saved_size(*problem, n) for n in lengths)
        growth = {"time a round grows by": long / short, "size grows by": large / small}
        yield (
            {"loss": name, "kB": large / 1000}
            | growth
            | {
                f"switch, {n:,}": np.mean(
                    [switching(*problem, n, seed) for seed in seeds]
                )
                for n in lengths
            }
        )
