"""Estimate the mean loss of each cell, and how far that estimate can be trusted.

Cells are the leaves of a tree that halves the set. The prior is a Gaussian random walk
down the tree: each half differs from its parent by a step, and steps shrink with depth.
So a cell with little data borrows from its neighbours, and the posterior takes one pass
up and one down (Chou, Willsky and Benveniste, 1994). Losses here run from 0 to 1.

The constants were fitted to the regret on random problems; see doc/benchmarks.rst.
"""

from typing import Any, NamedTuple

import numpy as np

from skhedge._bandit.coordinates import KEY_BITS
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel

_MOST_NODES = 2048  # beyond those that must be; this bounds time and memory
# Steps down to this level have one variance, or a narrow well would be smoothed away.
_FLAT_LEVELS = 3.2
_DECAY = 0.28  # of that variance as all sides halve; 1/4 would be a smooth slope
_DETECTABLE = 80.0  # it is at least so many times that of the mean of all losses
_SIGNIFICANT = 3.8  # standard errors, by which two cells must differ to set it
_HEAVY_TAIL = 1.3  # and so many ranges over their counts, as in Bernstein's inequality
_RESOLVED = 0.67  # a cell is halved once a step's variance is this share of its mean's
# A cell's variance is shrunk to the pooled one by so many observations, and by as many
# more as it takes to meet so many rare losses. With its own variance, a cell would
# count for less once it has met one, and estimates would lean to those that have not.
_POOLED, _POOLED_RARE = 3.0, 3.0
# As the contrast between cells explains the range, that number falls with this power.
_UNEXPLAINED_POWER = 4
_LOCAL_RARE = 0.05  # likewise towards its parent's, for the width of its bound alone
_LEAST_VARIANCE = 0.25  # of the pooled one, as a rare loss may be yet to come
_NO_NOISE = 1e-9  # stands for a variance of 0
_UNSEEN = 1e-9  # stands for a count of 0


class Spread(NamedTuple):
    """What one fit measures, and the next one takes as its prior."""

    noise: float  # the variance within cells, pooled
    contrast: float  # the largest difference between two cells that is beyond doubt


class Cells(NamedTuple):
    """The leaves of the tree, in the order of their keys."""

    starts: Array  # each holds the keys from here
    widths: Array
    counts: Array
    means: Array  # of its own losses
    variances: Array  # of one loss
    estimates: Array  # the posterior mean of its mean loss
    errors: Array  # the posterior variance; both are widened near rare gains
    unresolved: Array  # about the prior variance of the mean loss within it


@kernel
def cells_in(rows: Array) -> Cells:
    """The cells whose fields are these rows."""
    return Cells(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7])


@inline
def _step_variance(first: float, level: float, n_dims: int) -> float:
    """That of the halves of a node which holds 2**-level of the set."""
    return first * _DECAY ** (max(level - _FLAT_LEVELS, 0.0) / max(n_dims, 1))


@inline
def first_point(key: Any, n_points: int) -> Any:
    """The index of the first point from `key` on, where point i has (i + 1/2) / n."""
    return np.ceil(key * n_points - 0.5)


@inline
def _is_point(start: float, width: float, n_dims: int, n_points: int) -> bool:
    """Whether a cell is a single point, which cannot be halved."""
    n_held = first_point(start + width, n_points) - first_point(start, n_points)
    return n_dims == 0 or n_held == 1


@inline
def _first_from(keys: Array, first: int, last: int, key: float) -> int:
    """The first of the rising ``keys[first:last]`` from `key` on, or else `last`."""
    while first < last:
        middle = (first + last) // 2
        first, last = (middle + 1, last) if keys[middle] < key else (first, middle)
    return first


@kernel
def cells_of(starts: Array, keys: Array) -> Array:
    """For each key, which of the cells with these `starts` holds it."""
    where = np.empty(len(keys), np.int64)
    for i, key in enumerate(keys):
        c = _first_from(starts, 0, len(starts), key)
        where[i] = c if c < len(starts) and starts[c] == key else c - 1
    return where


@kernel
def fit_tree(
    keys: Array,
    sums: Array,
    levels: Array,
    dims: Array,
    n_points: int,
    least_level: float,
    noise: float,
    contrast: float,
) -> tuple[Cells, Spread]:
    """The cells, and what they say of the spread.

    `keys` and `sums` are from `running_sums`. Piece i of the set holds
    2**-levels[i] of it, in dims[i] dimensions. No cell is coarser than `least_level`,
    unless the set is finite, with `n_points` above 0, and the cell holds one of them.
    """
    n_pieces = len(levels)
    clock = max(sums[-1, 0], _UNSEEN)
    n_forced = 2 * (n_pieces + int(2 ** (least_level + 1)))
    size = n_forced + _MOST_NODES  # only the part in use is ever touched
    parents, firsts, lasts = np.empty((3, size), np.int64)  # its rows are first:last
    starts, widths, steps, counts, means, variances = np.empty((6, size))
    is_leaf = np.empty(size, np.bool_)
    scatters, freedoms = np.empty((2, size))
    first_step = max(contrast**2, _DETECTABLE * noise / clock)
    # A loss of the whole range, once in 1 / noise rounds, would make all the noise.
    pooled = (
        _POOLED + _POOLED_RARE * max(1 - contrast, 0.0) ** _UNEXPLAINED_POWER / noise
    )

    # Node 0 is the whole set, and the pieces follow. Each node comes after its parent.
    n_nodes, is_leaf[0], steps[0] = 1 + n_pieces, False, first_step
    for i in range(n_pieces):
        parents[1 + i], starts[1 + i], widths[1 + i] = 0, i, 1.0
        firsts[1 + i] = _first_from(keys, 0, len(keys), float(i))
        lasts[1 + i] = _first_from(keys, 0, len(keys), i + 1.0)
    scatters[0] = freedoms[0] = 0.0
    node, highest, lowest, level = 1, -np.inf, np.inf, 0.0
    while node < n_nodes:
        first = firsts[node]
        last = lasts[node]
        piece = int(starts[node])
        counts[node] = count = max(sums[last, 0] - sums[first, 0], _UNSEEN)
        means[node] = mean = (sums[last, 1] - sums[first, 1]) / count
        squares = max(sums[last, 2] - sums[first, 2] - count * mean * mean, 0.0)
        variance = (squares + pooled * noise) / (max(count - 1, 0.0) + pooled)
        variances[node] = max(variance, _LEAST_VARIANCE * noise)
        doubt = _SIGNIFICANT * np.sqrt(variances[node] / count) + _HEAVY_TAIL / count
        highest = max(highest, mean - doubt)
        lowest = min(lowest, mean + doubt)

        if (
            node > 1
            and widths[node] == widths[node - 1]
            and piece == int(starts[node - 1])
        ):
            steps[node] = steps[node - 1]  # and the level stays
        else:
            level = levels[piece] - np.log2(widths[node])
            steps[node] = _step_variance(first_step, level, dims[piece])
        is_spread = count > 1.5 and keys[first] < keys[last - 1]  # over several points
        is_resolved = is_spread and count * steps[node] > _RESOLVED * noise
        has_room = n_nodes < _MOST_NODES and widths[node] > 2.0 ** (8 - KEY_BITS)
        is_point = _is_point(starts[node], widths[node], dims[piece], n_points)
        if not is_point and (level < least_level or (is_resolved and has_room)):
            left, right, is_leaf[node] = n_nodes, n_nodes + 1, False
            parents[left] = parents[right] = node
            widths[left] = widths[right] = widths[node] / 2
            starts[left], starts[right] = starts[node], starts[node] + widths[left]
            middle = _first_from(keys, first, last, starts[right])
            firsts[left], lasts[left] = first, middle
            firsts[right], lasts[right] = middle, last
            scatters[node] = freedoms[node] = 0.0
            n_nodes += 2
        else:
            is_leaf[node] = True
            scatters[node], freedoms[node] = squares, max(count - 1, 0.0)
        node += 1

    estimates, errors = np.empty(n_nodes), np.empty(n_nodes)
    for node in range(1, n_nodes):
        estimates[node], errors[node] = means[node], variances[node] / counts[node]
    smooth(parents, is_leaf, steps, estimates, errors)
    local = _local_variances(parents[:n_nodes], scatters, freedoms, noise)
    # Only a rare gain is a reason for hope. The mean loss is then near the top of the
    # range, and with rare costs near the bottom.
    hopefulness = min(max(2 * sums[-1, 1] / clock, 0.0), 1.0)
    leaves = _leaves_in_order(parents, is_leaf, n_nodes)
    cells = np.empty((8, len(leaves)))
    for c in range(len(leaves)):
        node = leaves[c]
        cells[0, c], cells[1, c], cells[2, c] = starts[node], widths[node], counts[node]
        widening = max(local[node] / variances[node], 1.0) ** hopefulness
        cells[3, c], cells[4, c] = means[node], widening * variances[node]
        cells[5, c], cells[6, c] = estimates[node], widening * errors[node]
        n_dims = dims[int(starts[node])]
        is_point = _is_point(starts[node], widths[node], n_dims, n_points)
        cells[7, c] = 0.0 if is_point else steps[node] / (1 - _DECAY)
    # The variance of all losses counts as one observation, in case no cell has two.
    overall = sums[-1, 2] / clock - (sums[-1, 1] / clock) ** 2
    noise = max((scatters[0] + overall) / (freedoms[0] + 1), _NO_NOISE)
    return cells_in(cells), Spread(noise, max(highest - lowest, 0.0))


@kernel
def _local_variances(
    parents: Array, scatters: Array, freedoms: Array, noise: float
) -> Array:
    """The variance within the leaves below each node, shrunk to that of its parent.

    The pooled one is that of the most played cells, which says little of the others.
    The leaves' sums of squares and degrees of freedom are added up the tree, in place.
    """
    for node in range(len(parents) - 1, 0, -1):
        scatters[parents[node]] += scatters[node]
        freedoms[parents[node]] += freedoms[node]
    variances = np.full(len(parents), noise)
    for node in range(1, len(parents)):
        prior = max(variances[parents[node]], _NO_NOISE)
        weight = _POOLED + _LOCAL_RARE / prior
        variances[node] = (scatters[node] + weight * prior) / (freedoms[node] + weight)
    return variances


@kernel
def _leaves_in_order(parents: Array, is_leaf: Array, n_nodes: int) -> Array:
    """The leaves from left to right, given that siblings are in that order."""
    sizes = np.zeros(n_nodes, np.int64)  # the number of leaves below each node
    for node in range(n_nodes - 1, 0, -1):
        sizes[node] += is_leaf[node]
        sizes[parents[node]] += sizes[node]
    leaves = np.empty(sizes[0], np.int64)
    places = np.zeros(n_nodes, np.int64)
    for node in range(1, n_nodes):
        places[node] = places[parents[node]]  # that of its next leaf
        places[parents[node]] += sizes[node]
        if is_leaf[node]:
            leaves[places[node]] = node
    return leaves


@kernel
def smooth(
    parents: Array, is_leaf: Array, steps: Array, means: Array, errors: Array
) -> None:
    """Replace the leaves' own `means` and their variances by the posterior's.

    A node differs from its parent by a step of variance ``steps[parent]``.
    """
    n_nodes = len(means)
    precisions, weighted = np.zeros(n_nodes), np.zeros(n_nodes)
    for node in range(n_nodes - 1, -1, -1):  # what the leaves below say of each node
        if not is_leaf[node]:
            errors[node] = 1 / precisions[node]
            means[node] = weighted[node] * errors[node]
        if node:
            precision = 1 / (errors[node] + steps[parents[node]])
            precisions[parents[node]] += precision
            weighted[parents[node]] += precision * means[node]
    for node in range(1, n_nodes):  # and what all the others say
        parent = parents[node]
        pull = errors[node] / (errors[node] + steps[parent])
        means[node] += pull * (means[parent] - means[node])
        errors[node] = pull * steps[parent] + pull * pull * errors[parent]


@kernel
def evidence_of_change(cells: Cells, keys: Array, where: Array, losses: Array) -> float:
    """The z-score by which new `losses`, in the cells `where`, exceed the earlier ones.

    Its variance counts both the new deviations and the old noise. So neither a rare
    large loss nor the lack of one passes for a change. Nor does a point that is played
    again and again, and differs from the rest of its cell each time.
    """
    n_new = np.zeros(len(cells.counts))
    total = 0.0
    variance = 0.0
    for c in where:
        n_new[c] += 1
    n_repeats = 0
    for i, c in enumerate(where):
        n_repeats = n_repeats + 1 if i and keys[i] == keys[i - 1] else 0
        weight = cells.counts[c] / (cells.counts[c] + n_new[c])
        excess = weight * (losses[i] - cells.means[c])
        total += excess
        variance += excess * excess + weight * cells.variances[c]
        variance += 2 * n_repeats * weight**2 * cells.unresolved[c]  # the covariances
    return total / np.sqrt(variance)
