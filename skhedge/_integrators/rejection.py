"""Draw from the density by rejection from the mixture that placed the nodes."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._summaries.cumulative import CumulativeLoss

if TYPE_CHECKING:
    from skhedge._integrators.components import DrawnNodes

_ROUNDS_AHEAD = 128


class Candidates(NamedTuple):
    """Candidates for the first draw of each of the next rounds, from `first` on.

    They follow from the seed and the round, so keeping them changes no draw. It
    saves the pass over the history that each draw would otherwise need.
    """

    first: int
    points: Array  # (n_rounds, n_each, n_dims)
    log_base: Array  # less the log of a uniform number, for the acceptance test
    past: Array  # what `CumulativeLoss.resume` gave in round `seen`
    seen: int


def reject(
    nodes: "DrawnNodes",
    n_tried: float,
    total: CumulativeLoss,
    eta: float,
    n_draws: int,
    call: int,
    cache: Candidates | None,
) -> tuple[Array, Candidates | None]:
    """Draws, and candidates to keep. The nodes came from `n_tried` proposals."""
    weights, log_density = nodes.tilted(eta)
    # The envelope cuts off a little mass: a single outlier must not set it.
    weights = np.sort(weights)[::-1]
    excess = np.cumsum(weights) - weights * np.arange(1, len(weights) + 1)
    envelope = 1.1 * weights[np.searchsorted(excess, 1e-3 / nodes.setting.accuracy) - 1]
    level, t = np.log(envelope), total.n_rounds
    found = np.empty((0, nodes.points.shape[1]))
    if n_draws == 1 and call == 0:
        cache = _ahead(nodes, n_tried, total, cache)
        points = cache.points[t - cache.first]
        log_base = cache.log_base[t - cache.first]
        inside = log_base > -np.inf
        points, past = points[inside], cache.past[t - cache.first, inside]
        values = total.resume(points, past, cache.seen)[1]
        found = points[log_base[inside] + log_density(values) > level]
    rng = np.random.default_rng([nodes.setting.seed, t, 2, call])
    n_misses = 0
    while len(found) < n_draws:
        if n_misses == 30:
            return nodes.picked(eta, n_draws, rng), cache
        n = int(min((1.2 * (n_draws - len(found)) + 3) * envelope * n_tried + 1, 2**15))
        points, log_base = nodes.propose(n, rng)
        inside = log_base > -np.inf
        points = points[inside]
        log_base = (log_base + rng.standard_exponential(n))[inside]
        kept = log_base + log_density(total(points)) > level
        found = np.vstack([found, points[kept]])
        n_misses = 0 if kept.any() else n_misses + 1
    return found[:n_draws], cache


def _ahead(
    nodes: "DrawnNodes", n_tried: float, total: CumulativeLoss, cache: Candidates | None
) -> Candidates:
    """The candidates that hold the coming round. Blocks double as the nodes age."""
    t = total.n_rounds
    age = t - nodes.born
    size = min(_ROUNDS_AHEAD, max(8, 2 ** age.bit_length() // 2))
    first = t - age % size
    if cache is None or cache.first != first:
        n_each = int(np.clip(10 * n_tried / nodes._size, 4, 256))
        rng = np.random.default_rng([nodes.setting.seed, first, 3])
        points, log_base = nodes.propose(size * n_each, rng)
        log_base += rng.standard_exponential(len(log_base))
        cache = Candidates(
            first,
            points.reshape(size, n_each, -1),
            log_base.reshape(size, -1),
            np.zeros((size, n_each)),
            0,
        )
    if cache.seen == 0 or t - cache.seen >= 8:
        live, past = cache.log_base > -np.inf, cache.past.copy()
        live[: t - first] = False
        past[live] = total.resume(cache.points[live], past[live], cache.seen)[0]
        cache = cache._replace(past=past, seen=t)
    return cache
