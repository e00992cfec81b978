"""Choose the best cell, with a smoother model than play can afford.

The mean loss is a Gaussian process with Matérn's kernel of order 3/2. Its length and
amplitude are averaged out, each pair by its marginal likelihood. It chooses among the
cells that the tree leaves plausible, since the tree allows for uneven noise.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from skhedge._bandit.model import Cells
from skhedge._numerics.arrays import Array

_LENGTHS = 2.0 ** np.arange(1, -9, -1)  # the short ones are for jumps and narrow wells
_AMPLITUDES = 4.0 ** np.arange(1, -10, -1)  # variances, for losses from 0 to 1
_MOST_CELLS = 200  # the most played; the work grows with the cube of their number
_CAUTION = 0.5  # posterior deviations that are added, so that luck counts for less
_PLAUSIBLE = 2.0  # errors of the tree's best cell, by which another may trail it there
_LEAST_COUNT = 1e-3  # a cell with less has not been played
_LEAST_ERROR = 1e-10  # of a cell's mean, so that the kernel's rounding cannot matter


def best_cell(cells: Cells, middles: Array) -> int:
    """The index of the cell to recommend. `middles` lie in unit cubes."""
    used = np.argsort(-cells.counts, kind="stable")[:_MOST_CELLS]
    used = used[: max(np.count_nonzero(cells.counts > _LEAST_COUNT), 1)]
    # With its own variance, a cell would count for less wherever a rare loss fell.
    noise = np.average(cells.variances, weights=cells.counts)
    errors = np.maximum(noise / cells.counts[used], _LEAST_ERROR)
    deviations = np.sqrt(errors)
    distances = cdist(middles[used], middles[used])
    level = np.average(cells.estimates, weights=cells.widths)
    whitened = (cells.means[used] - level) / deviations
    log_likelihoods, means, variances = [], [], []
    for length in _LENGTHS:
        scaled = np.sqrt(3) * distances / length
        kernel = 1 + (1 + scaled) * np.exp(-scaled)  # the 1 is for the unknown level
        # Once the noise is white, one decomposition serves all amplitudes.
        values, vectors = np.linalg.eigh(kernel / np.outer(deviations, deviations))
        signal = np.outer(_AMPLITUDES, np.maximum(values, 0))
        parts = whitened @ vectors
        log_likelihoods += [-(parts**2 / (1 + signal) + np.log1p(signal)).sum(1) / 2]
        kept = signal / (1 + signal)
        means += [(kept * parts) @ vectors.T * deviations]
        variances += [kept @ vectors.T**2 * errors]
    weights = softmax(np.concatenate(log_likelihoods))
    mean = weights @ np.vstack(means)
    variance = weights @ (np.vstack(variances) + (np.vstack(means) - mean) ** 2)
    bounds = (cells.estimates + np.sqrt(cells.errors))[used]
    slack = _PLAUSIBLE * np.sqrt(cells.errors[used[bounds.argmin()]])
    scores = mean + _CAUTION * np.sqrt(variance)
    return int(used[np.where(bounds <= bounds.min() + slack, scores, np.inf).argmin()])
