"""The fast learner: share the coming rounds among cells by their confidence bounds."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, larger, log, vector_kernel

# A bound lies sqrt(_CONFIDENCE + _GROWTH log(1 + t / 10 n)) errors below the estimate,
# for a cell that is known as well as n rounds would tell. The form is that of MOSS
# (Audibert and Bubeck, 2009); the constants were fitted with those of the model.
_CONFIDENCE, _GROWTH, _USUAL_CELLS = 2.0, 0.2, 10
# Rounds, as a share of those so far. It is more than a block, as feedback may be late.
_PLANNED = 0.15
_LEAST_PLANNED = 2.0
_N_BISECTIONS = 24


@inline
def planned_rounds(clock: float) -> float:
    """The number of coming rounds that are shared out."""
    return _PLANNED * clock + _LEAST_PLANNED


@vector_kernel
def optimistic_shares(
    estimates: Array, errors: Array, variances: Array, clock: float, shares: Array
) -> None:
    """Fill in the share of the planned rounds that each cell gets.

    Playing a cell raises its lower bound. To play the lowest bound again and again
    raises all that get played to one level, which is found here by bisection.
    """
    known = np.empty(len(shares))
    widths = np.empty(len(shares))
    low = high = np.inf
    for c in range(len(shares)):
        known[c] = variances[c] / errors[c]
        growth = _GROWTH * log(1 + clock / (_USUAL_CELLS * known[c]))
        widths[c] = variances[c] * (_CONFIDENCE + growth)
    for c in range(len(shares)):
        low = min(low, estimates[c] - np.sqrt(widths[c] / known[c]))
        high = min(high, estimates[c])
    planned = planned_rounds(clock)
    for _ in range(_N_BISECTIONS):
        level, total = (low + high) / 2, 0.0
        for c in range(len(shares)):
            shares[c] = larger(widths[c] / (estimates[c] - level) ** 2 - known[c], 0.0)
            total += shares[c]
        low, high = (low, level) if total > planned else (level, high)
