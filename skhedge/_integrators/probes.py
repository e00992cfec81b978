"""Cheap signs of a mode that is too narrow for the cells, which call for a search."""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel

# A fresh point shows a mode if it lies below all nodes of its cell by these shares:
_DIP = 0.3  # of the loss's range on those nodes, which for a kink is at most 1/4
_SHARP_DIP = 0.02  # or of its range on the whole space
# A node shows one if it lies this many times farther below the mean of its cell than
# any lies above. At a smooth minimum the ratio is below 1, and at one jump below 5.
_SPIKE = 6.0
_ROUNDING = 1e-9  # of the loss's size; a shallower dip is no sign


@kernel
def dips(values: Array, index: Array, fresh: Array, known: Array) -> Array:
    """For each cell, how deep a narrow dip of a loss shows in it; 0 if none does.

    `values` is the loss on the lattice, and `index` has each cell's nodes. `fresh` has
    a row of its values at other points for each cell, and `known` its least value at a
    mode that is already watched there. What is outside the space or ruled out is inf.
    """
    low, high = np.inf, -np.inf
    for i in range(len(values)):
        if values[i] < np.inf:
            low, high = min(low, values[i]), max(high, values[i])
    noise = _ROUNDING * max(abs(low), abs(high))
    depths = np.zeros(len(index))
    for c in range(len(index)):
        least, most, total, count = np.inf, -np.inf, 0.0, 0
        for k in range(index.shape[1]):
            value = values[index[c, k]]
            if value < np.inf:
                least, most = min(least, value), max(most, value)
                total, count = total + value, count + 1
        if not count:
            continue
        depth, mean = 0.0, total / count
        for k in range(fresh.shape[1]):
            depth = max(depth, min(least, known[c]) - fresh[c, k])
        if depth > max(min(_DIP * (most - least), _SHARP_DIP * (high - low)), noise):
            depths[c] = depth
        elif least == low <= known[c] and mean - least > _SPIKE * (most - mean) + noise:
            depths[c] = mean - least
    return depths
