"""BanditHedge beside Thompson sampling, under the noise of prices, bids and costs.

A problem has a number of dimensions, the mean loss on the unit cube, and a function
that draws losses with that mean. No constant of the learner was fitted to these, but
those in `KNOWN` are of the kinds that were used.
"""

import numpy as np
from bandits import bump

from skhedge import BanditHedge
from skhedge.spaces import Box

N_ROUNDS = 10_000
BINS = {1: (20,), 2: (5, 4), 3: (3, 3, 3)}


def happens(chance, rng):
    return rng.random(np.shape(chance)) < chance


def plus(noise):
    """The mean plus noise(s, rng, shape)."""
    return lambda s, mean, rng: mean + noise(s, rng, mean.shape)


def gaussian(spread):
    return plus(lambda s, rng, shape: spread(s) * rng.standard_normal(shape))


def student(freedom, scale):
    return plus(lambda s, rng, shape: scale * rng.standard_t(freedom, shape))


def rare(size, chance):
    """A loss of `size` that has this chance. All else is certain."""
    return plus(lambda s, rng, shape: size * (happens(chance(s), rng) - chance(s)))


def lognormal(sigma):
    return lambda s, mean, rng: mean * rng.lognormal(-(sigma**2) / 2, sigma, mean.shape)


def sales(n_dims, chance, margin=lambda s: 1.0):
    """Minus the margin of a sale, if there is one."""
    return (
        n_dims,
        lambda s: -margin(s) * chance(s),
        lambda s, mean, rng: -1.0 * margin(s) * happens(chance(s), rng),
    )


def x(s):
    return s[..., 0]


def bowl(centre):
    return lambda s: ((s - centre) ** 2).sum(axis=-1)


def cone(centre):
    return lambda s: np.abs(s - centre).sum(axis=-1)


def logistic(z):
    return 1 / (1 + np.exp(-z))


def slope(s):
    return 4 * x(s) ** 2 - x(s)


def two_wells(s):
    return -np.maximum(bump(s, 0.2, 0.07), 0.7 * bump(s, 0.7, 0.15))


def hill(s):
    return bump(s, [0.3, 0.65], 0.25)


KNOWN = {
    "rare costs": (1, slope, rare(100, lambda s: 0.04 * x(s) ** 2)),
    "rare costs, 2-D": (2, bowl([0.3, 0.6]), rare(30, lambda s: 0.01 + 0 * x(s))),
    "rare gains": sales(1, lambda s: 0.003 + 0.025 * bump(s, 0.6, 0.15), lambda s: 40),
    "sales at 1%": sales(1, lambda s: 0.002 + 0.013 * bump(s, 0.35, 0.2)),
    "sales at 30%": sales(1, lambda s: 0.4 * logistic(12 * (0.6 - x(s))), x),
    "sales at 30%, 2-D": sales(2, lambda s: 0.1 + 0.3 * hill(s)),
    "lognormal costs": (1, lambda s: 0.5 + 2 * bowl(0.7)(s), lognormal(1.5)),
    "lognormal gains, 3-D": (3, lambda s: -0.2 - bump(s, 0.4, 0.3), lognormal(1.2)),
    "Student t": (1, two_wells, student(2.5, 0.5)),
    "Student t, 3-D": (3, cone([0.7, 0.2, 0.55]), student(3, 0.5)),
    "spread shrinks": (1, slope, gaussian(lambda s: 20 * x(s))),
    "spread grows, 2-D": (2, lambda s: -hill(s), gaussian(lambda s: 2 * hill(s))),
}


def stock(s):
    """The cost of an order, for a demand that is uniform on [0.2, 0.9]."""
    order = np.clip(x(s), 0.2, 0.9)
    short = (0.9 - order) ** 2 / 1.4 + np.maximum(0.2 - x(s), 0)
    return 4 * short + x(s) - 0.55


def stock_drawn(s, mean, rng):
    demand = rng.uniform(0.2, 0.9, mean.shape)
    return 4 * np.maximum(demand - x(s), 0) + x(s) - demand


def outage(s):
    return 0.05 * logistic(15 * (s.mean(axis=-1) - 0.7))


def hit(s):
    return 0.03 * x(s) ** 2


def ridge(s):
    return 4 * (x(s) - s[..., 1]) ** 2 + (s.sum(axis=-1) - 1.3) ** 2


def ripples(s):
    return 3 * bowl(0.42)(s) + 0.25 * np.cos(25 * x(s))


HELD_OUT = {
    "outages": (1, lambda s: 60 * outage(s) - x(s), rare(60, outage)),
    "outages, 3-D": (3, lambda s: 60 * outage(s) - s.mean(axis=-1), rare(60, outage)),
    "rare hits that cost": (1, lambda s: x(s) - 80 * hit(s), rare(-80, hit)),
    "rare gains, 2-D": sales(2, lambda s: 0.04 * bump(s, 0.75, 0.3), lambda s: 25),
    "clicks at 1%": sales(1, lambda s: 0.04 * np.exp(-3 * x(s)), lambda s: x(s) + 0.05),
    "bids at 30%": sales(
        1, lambda s: logistic(9 * (x(s) - 0.55)), lambda s: 0.8 - x(s)
    ),
    "bundle at 30%, 3-D": sales(
        3, lambda s: logistic(2 - 2 * s.sum(axis=-1)), lambda s: np.sqrt(s).sum(axis=-1)
    ),
    "lognormal latency, 2-D": (2, lambda s: 0.3 + ridge(s), lognormal(1.0)),
    "lognormal baskets": (1, lambda s: -x(s) * (x(s) < 0.57) - 0.1, lognormal(1.0)),
    "Student t, ripples": (1, ripples, student(2.2, 0.3)),
    "stock, spread shrinks": (1, stock, stock_drawn),
    "spread grows": (1, cone(0.83), gaussian(lambda s: 0.1 + 3 * bump(s, 0.83, 0.2))),
}


def bin_middles(shape):
    return (np.indices(shape).reshape(len(shape), -1).T + 0.5) / shape


def thompson(problem, n_seeds, spread):
    """Each seed's sum of mean losses. It plays a bin's middle, or `spread` over it.

    A bin is played five times first. Its variance is shrunk to the pooled one by five
    observations.
    """
    (n_dims, mean_of, draw), rng = problem, np.random.default_rng(0)
    middles, seeds = bin_middles(BINS[n_dims]), np.arange(n_seeds)
    totals, n_bins = np.zeros(n_seeds), len(middles)
    counts, means, squares = np.zeros((3, n_seeds, n_bins))
    for t in range(N_ROUNDS):
        bins = np.full(n_seeds, t % n_bins)
        if t >= 5 * n_bins:
            pooled = squares.sum(axis=1, keepdims=True) / (t - n_bins) + 1e-12
            errors = np.sqrt((squares + 5 * pooled) / (counts + 4) / counts)
            bins = (means + errors * rng.standard_normal(means.shape)).argmin(axis=1)
        offsets = rng.uniform(-0.5, 0.5, (n_seeds, n_dims)) / BINS[n_dims]
        actions = middles[bins] + spread * offsets
        totals += (truth := mean_of(actions))
        losses, at = draw(actions, truth, rng), (seeds, bins)
        counts[at] += 1
        steps = losses - means[at]
        means[at] += steps / counts[at]
        squares[at] += steps * (losses - means[at])
    return totals


def ours(problem, seed, decision="sample"):
    """The sum of mean losses; the mean loss of its best action, and of the best bin."""
    (n_dims, mean_of, draw), rng = problem, np.random.default_rng(seed)
    learner = BanditHedge(Box([0] * n_dims, 1), decision=decision, random_state=seed)
    actions, losses = np.empty((N_ROUNDS, n_dims)), np.empty(N_ROUNDS)
    for t in range(N_ROUNDS):
        actions[t] = action = learner.sample()
        losses[t] = draw(action, mean_of(action), rng)[0]
        learner.partial_fit(action, losses[t])
    shape = BINS[n_dims]
    bins = np.ravel_multi_index((actions * shape).astype(int).T, shape)
    best_bin = min(set(bins), key=lambda b: losses[bins == b].mean())
    best = mean_of(np.array([learner.best_action_, bin_middles(shape)[best_bin]]))
    return mean_of(actions).sum(), *best, np.diff(actions, axis=0).any(axis=1).mean()


def against_thompson(seeds=range(10)):
    for name, problem in (KNOWN | HELD_OUT).items():
        n_dims, mean_of, _ = problem
        everywhere = mean_of(bin_middles([round(500_000 ** (1 / n_dims))] * n_dims))
        least = everywhere.min()
        uniform = everywhere.mean() - least  # the regret of a round of uniform play
        totals, best, best_bin, _ = np.transpose([ours(problem, s) for s in seeds])
        regrets = totals / N_ROUNDS - least
        theirs, spread = (
            thompson(problem, 5 * len(seeds), spread).mean() / N_ROUNDS - least
            for spread in (False, True)
        )
        sticky = np.mean([ours(problem, s, "sticky") for s in seeds[:3]], axis=0)
        yield {
            "problem": name,
            "held out": name in HELD_OUT,
            "over Thompson": regrets.mean() / theirs,
            "over Thompson, spread": regrets.mean() / spread,
            "worst seed over uniform": regrets.max() / uniform,
            "best action over uniform": (best.mean() - least) / uniform,
            "best bin over uniform": (best_bin.mean() - least) / uniform,
            "sticky over Thompson": (sticky[0] / N_ROUNDS - least) / theirs,
            "sticky changes": sticky[3],
        }
