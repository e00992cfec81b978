"""`Coordinates` of an interval, for `n_points` 0, or of so many points along one."""

import numpy as np

from skhedge._bandit.coordinates import KEY_BITS
from skhedge._bandit.model import first_point
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel


@inline
def point_index(z: float, n_points: int) -> int:
    """The point that owns `z`."""
    return min(int(z * n_points), n_points - 1)


@kernel
def point_indices(z: Array, n_points: int) -> Array:
    """The point that owns each `z`."""
    indices = np.empty(len(z), np.int64)
    for i in range(len(z)):
        indices[i] = point_index(z[i], n_points)
    return indices


@kernel
def line_keys(z: Array, n_points: int) -> Array:
    """The key of each `z`. That of a point is the middle of what it owns."""
    keys = np.empty(len(z))
    for i in range(len(z)):
        place = (point_index(z[i], n_points) + 0.5) / n_points if n_points else z[i]
        keys[i] = min(int(place * 2.0**KEY_BITS), 2**KEY_BITS - 1) * 2.0**-KEY_BITS
    return keys


@kernel
def line_boxes(
    starts: Array, widths: Array, n_points: int
) -> tuple[Array, Array, Array]:
    """The ends of the z that each cell owns, their distance, and ones."""
    corners = np.empty((len(starts), 2, 1))
    hulls = np.empty(len(starts))
    for c in range(len(starts)):
        low = starts[c]
        high = starts[c] + widths[c]
        length = max(n_points, 1)
        if n_points:
            low = first_point(low, n_points)
            high = first_point(high, n_points)
        corners[c, 0, 0], corners[c, 1, 0] = low / length, high / length
        hulls[c] = (high - low) / length
    return corners, hulls, np.ones(len(starts))
