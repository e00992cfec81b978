"""Cells: what is known of the loss in each, when one splits, and its probability.

A table has a column for each cell, and the rows named below. An observation is a row of
the log: its loss, its propensity when it was drawn, the clock, and its coordinates. A
propensity is a density over the uniform one. The clock counts rounds, each with its
discount.
"""

import numpy as np

from skhedge._bandit.coordinates import place
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel, stream, uniform, vector_kernel
from skhedge._numerics.vectors import first_reaching
from skhedge._rates import kernels

VOLUME = 0  # the cell's share of the set
HULL = 1  # the volume of its whole box, in the same unit
PRIOR = 2  # the mean loss of the cell that it was split from
DUE = 3  # the count at which to ask whether it splits
MEAN = 4
COUNT = 5  # this row and those up to the corners are sums, which a discount fades
SQUARES = 6  # of the deviations from the mean
WEIGHT = 7  # the importance weights, which estimate the clock
WEIGHTED = 8  # the losses times their importance weights
HALVES = 9  # for each axis the count in the lower half; then the sums of losses there
# Last come the lower corner and the upper corner.

LOSS, PROPENSITY, CLOCK, PLACE = range(4)

# These were fitted to the regret on noisy wells, slopes, jumps and switching losses.
_OWN, _SHARED = 2.5, 1.2  # 1/η² per round, from a cell's variance and from the whole's
_POOLED, _INHERITED = 0.5, 0.05  # observations' worth of the noise, and of the parent
_CAP = 25.0  # an importance weight is at most the clock over this
_CONTRAST, _RESTLESS = 6.0, 4.5  # a squared z-score and a ratio of variances that split
_PLAYS, _GROWTH = 3.2, 0.56  # or a count of _PLAYS / volume**_GROWTH does
_FINENESS, _OWED = 9.0, 0.015  # see `_quota`; the mass of a part that is unplayed
_NEAR, _NEAR_DELAY, _NEAR_GAP = 26.0, 50.0, 0.25  # mass around the leader; its reach
_FLOOR = 0.06  # over the root of the clock, the mass that is spread evenly


@inline
def n_axes(cells: Array) -> int:
    """The number of coordinates."""
    return (len(cells) - HALVES) // 4


@inline
def _holds(cells: Array, c: int, rows: Array, i: int, first: int) -> bool:
    n = n_axes(cells)
    for a in range(n):
        if not cells[a - 2 * n, c] <= rows[i, first + a] <= cells[a - n, c]:
            return False
    return True


@inline
def _cell_of(cells: Array, rows: Array, i: int, first: int) -> int:
    c = 0
    while c < cells.shape[1] - 1 and not _holds(cells, c, rows, i, first):
        c += 1
    return c


@kernel
def locate(cells: Array, z: Array) -> Array:
    """The cell of each point."""
    found = np.empty(len(z), np.int64)
    for i in range(len(z)):
        found[i] = _cell_of(cells, z, i, 0)
    return found


@inline
def _tally(cells: Array, c: int, log: Array, i: int, fade: float) -> None:
    n, loss = n_axes(cells), log[i, LOSS]
    cells[COUNT, c] += fade
    step = loss - cells[MEAN, c]
    cells[MEAN, c] += fade / cells[COUNT, c] * step
    cells[SQUARES, c] += fade * step * (loss - cells[MEAN, c])
    # The second term caps the weight: implicit exploration (Neu, 2015).
    weight = fade / (log[i, PROPENSITY] * cells[VOLUME, c] + _CAP / log[i, CLOCK])
    cells[WEIGHT, c] += weight
    cells[WEIGHTED, c] += weight * loss
    for a in range(n):
        if 2 * log[i, PLACE + a] < cells[a - 2 * n, c] + cells[a - n, c]:
            cells[HALVES + a, c] += fade
            cells[HALVES + n + a, c] += fade * loss


@kernel
def recount(cells: Array, log: Array, discount: float) -> None:
    """Fill empty cells with the observations that lie in them."""
    for i in range(len(log)):
        c = _cell_of(cells, log, i, PLACE)
        if _holds(cells, c, log, i, PLACE):
            _tally(cells, c, log, i, discount ** float(len(log) - 1 - i))


@vector_kernel
def _noise(cells: Array) -> float:
    """The variance of the loss within a cell, pooled over all."""
    squares = freedom = 0.0
    for c in range(cells.shape[1]):
        squares += cells[SQUARES, c]
        freedom += max(cells[COUNT, c] - 1, 0.0)
    return squares / max(freedom, 1.0)


@inline
def _variance(cells: Array, c: int, noise: float) -> float:
    return (cells[SQUARES, c] + _POOLED * noise) / (
        max(cells[COUNT, c] - 1, 0.0) + _POOLED
    )


@inline
def _quota(clock: float, discount: float) -> float:
    """Into how many parts the set is cut by now, each of which is played once."""
    # A short memory cannot afford as many.
    return _FINENESS * np.sqrt(np.sqrt(clock) / max(2000 * (1 - discount), 1.0))


@kernel
def splitting_axis(cells: Array, c: int, clock: float, discount: float) -> int:
    """The axis along which to halve a cell, or -1.

    A cell splits when its halves differ, when its losses vary more than the noise
    explains, when it has been played often for its size, or when it is too coarse.
    """
    n, count, noise = n_axes(cells), cells[COUNT, c], _noise(cells)
    variance, axis, most, contrast = _variance(cells, c, noise), -1, 1e-9, 0.0
    for a in range(n):
        lower, score = cells[HALVES + a, c], 0.0
        if min(lower, count - lower) > 0.5 and variance > 0:
            excess = cells[HALVES + n + a, c] - lower * cells[MEAN, c]
            score = excess**2 * count / (lower * (count - lower) * variance)
        # The factor settles ties whatever the rounding.
        need = (score + 3) * (cells[a - n, c] - cells[a - 2 * n, c]) * (1 - 1e-6 * a)
        if need > most:
            axis, most, contrast = a, need, score
    splits = (
        contrast > _CONTRAST
        or variance > _RESTLESS * noise
        or count > _PLAYS * cells[VOLUME, c] ** -_GROWTH
    )
    return (
        axis
        if (splits and count >= 2.5) or cells[VOLUME, c] * _quota(clock, discount) > 1
        else -1
    )


@kernel
def absorb(cells: Array, log: Array, discount: float) -> tuple[int, int, int]:
    """Add observations until a cell splits; give their number, the cell, the axis."""
    for i in range(len(log)):
        if discount < 1:
            for row in range(COUNT, len(cells) - 2 * n_axes(cells)):
                for c in range(cells.shape[1]):
                    cells[row, c] *= discount
        c = _cell_of(cells, log, i, PLACE)
        _tally(cells, c, log, i, 1.0)
        if cells[COUNT, c] >= cells[DUE, c] or cells[COUNT, c] < 2.5:
            cells[DUE, c] = 1.2 * cells[COUNT, c] + 1
            axis = splitting_axis(cells, c, log[i, CLOCK], discount)
            if axis >= 0:
                return i + 1, c, axis
    return len(log), 0, -1


@vector_kernel
def estimates(cells: Array, clock: float, numerator: float, rule: int) -> Array:
    """For each cell the cumulative loss L, and the u of ``p = u / (L - ν)²``.

    L is doubly robust: the cell's mean stands in for the rounds that the importance
    weights do not account for. A rate η gives ``u = 4 volume / η²``.
    """
    n_cells, noise, level, spread = cells.shape[1], _noise(cells), 0.0, 0.0
    out = np.empty((2, n_cells))
    means, u = out[0], out[1]
    for c in range(n_cells):
        pull = _INHERITED / (cells[COUNT, c] + _INHERITED)
        means[c] = cells[MEAN, c] + pull * (cells[PRIOR, c] - cells[MEAN, c])
        level += cells[VOLUME, c] * means[c]
    for c in range(n_cells):
        spread += cells[VOLUME, c] * (means[c] - level) ** 2
    spread += noise
    scale = 4 * (1.0 if rule == kernels.FIXED else spread) / numerator**2
    for c in range(n_cells):
        weight, volume = cells[WEIGHT, c], cells[VOLUME, c]
        own = clock * (_OWN * _variance(cells, c, noise) + _SHARED * spread * volume)
        # A sliver of the set counts only once it has been played.
        awake = (volume > cells[HULL, c] / 4096) | (cells[COUNT, c] > 0)
        u[c] = (own if rule == kernels.NORM else scale * volume) * (
            awake & (volume > 0)
        )
        rest = max(clock - weight, 0.0) * means[c]
        means[c] = rest + cells[WEIGHTED, c] * min(clock / max(weight, 1e-300), 1.0)
    return out


@vector_kernel
def leader(totals: Array, u: Array) -> int:
    """The cell with the least cumulative loss, or the first of those that tie."""
    best, least = 0, np.inf
    for c in range(len(u)):
        if u[c] > 0 and totals[c] + 1e-7 * np.sqrt(u[c]) < least:
            best, least = c, totals[c]
    return best


@vector_kernel
def tsallis(totals: Array, u: Array) -> Array:
    """The probabilities ``u / (totals - ν)²``, by Newton's method on their sum**-½."""
    best = leader(totals, u)
    unit, p, level = np.sqrt(u[best]), np.empty(len(u)), np.inf
    for c in range(len(u)):
        if u[c] > 0:
            level = min(level, (totals[c] - totals[best] - np.sqrt(u[c])) / unit)
    for _ in range(100):
        total = slope = 0.0
        for c in range(len(u)):
            near = 1 / max((totals[c] - totals[best]) * (1 / unit) - level, 1e-100)
            p[c] = u[c] * (1 / u[best]) * near * near
            total += p[c]
            slope += p[c] * near
        if total < 1 + 1e-9:
            break
        level += total / slope * (1 - np.sqrt(total))
    return p


@vector_kernel
def propensities(
    cells: Array, discount: float, clock: float, numerator: float, rule: int
) -> Array:
    """The density: dual averaging, plus the three kinds of exploration."""
    n, n_cells = n_axes(cells), cells.shape[1]
    both = estimates(cells, clock, numerator, rule)
    best = leader(both[0], both[1])
    if not both[1, best] > 1e-290:
        return np.ones(n_cells)
    p, near = tsallis(both[0], both[1]), np.empty(n_cells)
    for c in range(n_cells):
        near[c] = both[1, c] > 0
    for a in range(n):
        low, high = cells[a - 2 * n], cells[a - n]
        for c in range(n_cells):
            gap = max(low[c] - high[best], low[best] - high[c])
            near[c] *= gap <= _NEAR_GAP * (high[c] - low[c])
    n_near = total = 0.0
    for c in range(n_cells):
        n_near += near[c]
    share, quota = _NEAR / (clock + _NEAR_DELAY) / n_near, _quota(clock, discount)
    for c in range(n_cells):
        volume = cells[VOLUME, c]
        p[c] = (p[c] + share * near[c]) / max(volume, 1e-300) + _FLOOR / np.sqrt(clock)
        p[c] += _OWED * quota * (cells[COUNT, c] + 0.5 < volume * quota)
        total += p[c] * volume
    for c in range(n_cells):
        p[c] *= 1 / total
    return p


@kernel
def propose(
    cells: Array,
    propensities: Array,
    maps: Array,
    seed: int,
    n_seen: int,
    call: int,
    start: int,
    n: int,
) -> Array:
    """Draws in the cells' boxes, as rows: 0, the propensity, z and the point."""
    n_z, n_dims, n_cells = n_axes(cells), maps.shape[2], len(propensities)
    out, sums, total = np.zeros((n, 2 + n_z + n_dims)), np.empty(n_cells), 0.0
    for c in range(n_cells):
        sums[c] = total = total + propensities[c] * cells[HULL, c]
    for i in range(n):
        chance, state = uniform(stream(seed, n_seen, call * 2**32 + start + i))
        c = first_reaching(sums, (1 - chance) * total)
        out[i, 1] = propensities[c]
        for a in range(n_z):
            chance, state = uniform(state)
            low, high = cells[a - 2 * n_z, c], cells[a - n_z, c]
            out[i, 2 + a] = low + chance * (high - low)
    place(maps, out, 2, out, 2 + n_z)
    return out
