"""Population annealing (Hukushima and Iba, 2003), for sums with many local minima."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._regret.local import Search, Spot, values_within

_N_PARTICLES = 256  # with half as many, small basins are lost in resampling
_N_TEMPERATURES = 30  # so close together that resampling keeps most particles
_COOLING = 100  # the first temperature over the last, at which one basin is left
_N_MOVES = 4  # at each temperature, to part the copies that resampling makes
# The shares of a difference that are tried: a short one explores a basin, and a whole
# one leaves it.
_LOG10_STEPS = -1, 0


def anneal(fallback: Spot, rng: np.random.Generator) -> Search[Spot]:
    """The best point of a population that cools on the piece of `fallback`.

    Particles move along differences of others (ter Braak, 2006), so no direction is
    preferred. `fallback` is the result if the first particles show no variation.
    """
    piece = fallback.piece
    points = piece.body.even_points(_N_PARTICLES, rng)
    values = yield from values_within(piece, points)
    allowed = values[values < np.inf]
    if not len(allowed) or allowed.min() == allowed.max():
        return fallback
    # The median ignores large penalties, but most of the piece may be level.
    hottest = np.median(allowed[allowed > allowed.min()] - allowed.min()) / 2
    best = Spot(piece, points[values.argmin()], values.min())
    last_rate = 0.0
    for rate in np.geomspace(1, _COOLING, _N_TEMPERATURES) / hottest:
        chosen = _resampled(np.exp((last_rate - rate) * (values - values.min())), rng)
        points, values, last_rate = points[chosen], values[chosen], rate
        for _ in range(_N_MOVES):
            one, other = points[rng.integers(len(points), size=(2, len(points)))]
            shares = 10 ** rng.uniform(*_LOG10_STEPS, (len(points), 1))
            trials = points + shares * (one - other)
            found = yield from values_within(piece, trials)
            accepted = found < values + rng.exponential(size=len(points)) / rate
            points[accepted], values[accepted] = trials[accepted], found[accepted]
            if found.min() < best.value:
                best = Spot(piece, trials[found.argmin()], found.min())
    return best


def _resampled(weights: Array, rng: np.random.Generator) -> Array:
    """The indices that systematic resampling keeps."""
    sums = np.cumsum(weights)
    shares = (np.arange(len(sums)) + rng.random()) / len(sums)
    return np.searchsorted(sums, shares * sums[-1])
