"""Find the columns that explain what a model still gets wrong.

A column enters the model only once a test shows that it matters, so that useless ones
cost neither accuracy nor time.
"""

import numpy as np
from scipy.special import chdtrc

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel

_LEVEL = 0.05  # the chance that a screening admits a useless column, which costs little
_N_BINS = 8  # of a numeric column
_MOST_BINS = 64  # further categories share bins; the last is for missing values
_N_CUT_ROWS = 256  # from which the edges of the bins are taken
_CLIP = 3.0  # deviations, so that heavy tails do not hide an effect
_MOST_PAIRED = 256  # columns; the test of their pairs takes the square of that
_N_PAIR_SIGNALS, _N_PAIR_ROWS = 2, 2048  # so it gets fewer of these


def informative(X: Array, is_category: Array, signals: Array) -> Array:
    """Which columns of X are related to any column of `signals`.

    Each is tested for a trend, for any difference between its bins, and for an effect
    of its product with another.
    """
    signals = signals - signals.mean(axis=0)
    deviations = signals.std(axis=0)
    signals = np.clip(signals / np.where(deviations > 0, deviations, 1), -_CLIP, _CLIP)
    signals = np.ascontiguousarray(signals - signals.mean(axis=0))
    edges = np.sort(X[:: 1 + len(X) // _N_CUT_ROWS], axis=0)
    n_known = np.count_nonzero(~np.isnan(edges), axis=0)
    places = np.outer(np.arange(1, _N_BINS), n_known) // _N_BINS
    edges = np.take_along_axis(edges, places, axis=0).T.copy()
    sums, squares = np.zeros((2, X.shape[1], _MOST_BINS, signals.shape[1]))
    counts = np.zeros(sums.shape[:2])
    ranks = np.empty(X.shape, np.float32)
    _bin(X, is_category, edges, signals, counts, sums, squares, ranks)

    variances = signals.var(axis=0)
    freedom = np.maximum(np.count_nonzero(counts, axis=1) - 1, 1)[:, None]
    statistics = _squared_z(sums, squares, counts[:, :, None] * variances).sum(axis=1)
    of_bins = chdtrc(freedom, statistics)
    ranks -= ranks.mean(axis=0)
    squared = ranks * ranks
    pooled = np.outer(squared.sum(axis=0), variances)
    of_trend = chdtrc(1, _squared_z(ranks.T @ signals, squared.T @ signals**2, pooled))
    found = np.minimum(of_bins, of_trend).min(axis=1) < _LEVEL / (2 * of_bins.size)
    if X.shape[1] <= _MOST_PAIRED:
        ranks, squared = ranks[-_N_PAIR_ROWS:], squared[-_N_PAIR_ROWS:]
        sizes = squared.mean(axis=0)
        recent = signals[-_N_PAIR_ROWS:, :_N_PAIR_SIGNALS].astype(np.float32)
        for signal in recent.T[:, :, None]:
            sums = (signal * ranks).T @ ranks
            squares = (signal**2 * squared).T @ squared
            pooled = np.outer(sizes, sizes) * np.sum(signal**2)
            largest = _squared_z(sums, squares, pooled).max(axis=1)
            found |= chdtrc(1, largest) < _LEVEL / (4 * sums.size)
    return found


def _squared_z(sums: Array, squares: Array, pooled: Array) -> Array:
    """Squared sums over their variances, which are the larger of two estimates.

    The terms' own `squares` allow for uneven noise, and the `pooled` one for rare large
    values that these terms happen to lack.
    """
    variances = np.maximum(squares, pooled)
    return np.divide(sums**2, variances, np.zeros(sums.shape), where=variances > 0)


@kernel
def _bin(
    X: Array,
    is_category: Array,
    edges: Array,
    signals: Array,
    counts: Array,
    sums: Array,
    squares: Array,
    ranks: Array,
) -> None:
    """Sum the signals and their squares by column and bin, and fill in each bin."""
    for t in range(len(X)):
        for j in range(X.shape[1]):
            value, own = X[t, j], 0
            if np.isnan(value):
                own, ranks[t, j] = _MOST_BINS - 1, _N_BINS / 2
            elif is_category[j]:
                own = int(value) % (_MOST_BINS - 1)
                ranks[t, j] = own % 2
            else:
                for k in range(_N_BINS - 1):
                    own += (value > edges[j, k]) + (value >= edges[j, k])
                ranks[t, j] = own / 2
            counts[j, own] += 1
            for s in range(signals.shape[1]):
                sums[j, own, s] += signals[t, s]
                squares[j, own, s] += signals[t, s] ** 2
