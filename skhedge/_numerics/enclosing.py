"""The least box around what a polyhedron leaves of a box.

A polyhedron is a table of rows (a, b), each for the half space ``a·z <= b``.
"""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import inline, kernel

_ROUNDING = 1e-9  # of the box's sides
_PIVOTS_A_FACE = 4  # end the cycling at a degenerate vertex; any stop gives a bound


@inline
def is_within(faces: Array, z: Array) -> bool:
    """Whether z lies in the polyhedron."""
    n = faces.shape[1] - 1
    for i in range(len(faces)):
        level = 0.0
        for a in range(n):
            level += faces[i, a] * z[a]
        if level > faces[i, n]:
            return False
    return True


@kernel
def count_within(faces: Array, corners: Array, shares: Array) -> int:
    """How many points lie in the polyhedron, each given by shares of a box's sides."""
    z = np.empty(shares.shape[1])
    count = 0
    for i in range(len(shares)):
        for a in range(len(z)):
            z[a] = corners[0, a] + shares[i, a] * (corners[1, a] - corners[0, a])
        count += is_within(faces, z)
    return count


@kernel
def shrink(faces: Array, corners: Array) -> float:
    """Shrink a box in place, and give the share of its volume that is left.

    If that is 0, the box stays as it was.
    """
    n, m = corners.shape[1], 0
    rows = np.zeros((len(faces) + 2 * n, n + 1))  # in the box's unit cube
    for a in range(n):
        rows[2 * a, a], rows[2 * a + 1, a], rows[2 * a + 1, n] = -1.0, 1.0, 1.0
    for face in faces:
        row, length, highest = rows[2 * n + m], 0.0, 0.0
        row[n] = face[n]
        for a in range(n):
            row[a] = face[a] * (corners[1, a] - corners[0, a])
            row[n] -= face[a] * corners[0, a]
            length = length + abs(row[a])
            highest = highest + max(row[a], 0.0)
        if highest > row[n]:  # the face cuts the box
            if not length:
                return 0.0
            for a in range(n + 1):
                row[a] /= length
            m += 1
    if not m:
        return 1.0
    ends = np.empty((2, n))
    share = 1.0
    for a in range(n):
        for side in range(2):
            ends[side, a] = _extreme(rows[: 2 * n + m], a, side)
        if not ends[1, a] - ends[0, a] > _ROUNDING:
            return 0.0
        share *= ends[1, a] - ends[0, a]
    for a in range(n):
        low, high = corners[0, a], corners[1, a]
        corners[0, a] = low + ends[0, a] * (high - low)
        corners[1, a] = high - (1 - ends[1, a]) * (high - low)
    return share


@kernel
def _extreme(rows: Array, axis: int, side: int) -> float:
    """The least (`side` 0) or greatest (1) value of a coordinate; NaN if there is none.

    This is the dual simplex method, from a corner of the unit cube. Moving along
    ``edges[j]`` leaves the j-th of the faces that meet at z, and stays on the others.
    """
    n, sign = rows.shape[1] - 1, 1.0 - 2 * side
    z = np.full(n, float(side))
    edges = sign * np.eye(n)
    slopes = np.empty(n)
    for _ in range(_PIVOTS_A_FACE * len(rows)):
        face, worst = -1, _ROUNDING
        for i in range(len(rows)):
            excess = -rows[i, n]
            for a in range(n):
                excess += rows[i, a] * z[a]
            if excess > worst:
                face, worst = i, excess
        if face < 0:
            break
        best, least = -1, np.inf
        for j in range(n):
            slopes[j] = 0.0
            for a in range(n):
                slopes[j] -= rows[face, a] * edges[j, a]
            if slopes[j] > _ROUNDING and sign * edges[j, axis] < least * slopes[j]:
                best, least = j, sign * edges[j, axis] / slopes[j]
        if best < 0:
            return np.nan
        for a in range(n):
            edges[best, a] /= slopes[best]
            z[a] += worst * edges[best, a]
            for j in range(n):
                if j != best:
                    edges[j, a] -= slopes[j] * edges[best, a]
    return min(max(z[axis], 0.0), 1.0)
