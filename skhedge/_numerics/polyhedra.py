"""Bounded polyhedra, and quadratic programs on them."""

from typing import NamedTuple

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._numerics.vectors import add, dot

_ROUNDING = 1e-14  # a face may be passed by this share of the farthest one's distance
_DEPENDENT = 1e-11  # a unit normal this near the span of others adds no direction


class Slabs(NamedTuple):
    """The set of z with low <= normals @ z <= high."""

    normals: Array
    low: Array
    high: Array

    def seen_from(self, z: Array) -> Slabs:
        """The same set with its origin moved to z."""
        shift = self.normals @ z
        return Slabs(self.normals, self.low - shift, self.high - shift)


def solve_qp(hessian: Array, gradient: Array, slabs: Slabs) -> Array:
    """Minimise z H z / 2 + g z on `slabs`, for a positive definite H.

    Whitened, this asks for the shortest vector in a polyhedron.
    """
    # SciPy's triangular solver wakes a second pool of threads, which fights NumPy's.
    whiten = np.linalg.inv(np.linalg.cholesky(hessian))
    free, normals = -whiten @ gradient, slabs.normals @ whiten.T
    lengths = np.linalg.norm(normals, axis=1)
    levels = normals @ free
    low = (slabs.low - levels) / lengths
    high = (slabs.high - levels) / lengths
    return (free + _shortest_vector(normals / lengths[:, None], low, high)) @ whiten


@kernel
def _shortest_vector(normals: Array, low: Array, high: Array) -> Array:
    """The shortest y with ``low <= normals @ y <= high``, for unit normals.

    This is the dual method of Goldfarb and Idnani (1983). From y = 0 it takes in the
    most violated face, and on the way drops any whose multiplier falls to zero. SciPy's
    ``nnls`` solves the same dual, but can stop at a wrong point where many faces meet.
    """
    n_faces, n = normals.shape
    y = np.zeros(n)
    pull = np.empty(n)
    change = np.empty(n)
    # The j-th active normal is Σ_i triangle[j, i] basis[i], over i <= j.
    basis = np.eye(n)
    triangle = np.zeros((n, n))
    multipliers = np.zeros(n)
    n_active = 0
    tolerance = 0.0
    for _ in range(30 * n_faces):
        face, sign, violation = _most_violated(normals, low, high, y)
        tolerance = max(tolerance, _ROUNDING * violation)
        if violation <= tolerance:
            break
        multiplier = 0.0
        while True:
            for i in range(n):
                pull[i] = sign * dot(basis[i], normals[face])
            across = dot(pull[n_active:], pull[n_active:])
            full_step = violation / across if across > _DEPENDENT**2 else np.inf
            step, blocking = full_step, -1
            for j in range(n_active - 1, -1, -1):
                rest = pull[j]
                for i in range(j + 1, n_active):
                    rest -= triangle[i, j] * change[i]
                change[j] = rest / triangle[j, j]
                if change[j] > _DEPENDENT and multipliers[j] < step * change[j]:
                    step, blocking = multipliers[j] / change[j], j
            if step == np.inf:  # the active faces imply this one, up to rounding
                tolerance = 2 * violation
                break
            add(multipliers[:n_active], -step, change)
            multiplier += step
            if full_step < np.inf:
                for i in range(n_active, n):
                    add(y, step * pull[i], basis[i])
                violation -= step * across
            if blocking < 0:
                _activate(basis, triangle, pull, n_active)
                multipliers[n_active] = multiplier
                n_active += 1
                break
            n_active -= 1
            _release(basis, triangle, multipliers, blocking, n_active)
    return y


@kernel
def _most_violated(
    normals: Array, low: Array, high: Array, y: Array
) -> tuple[int, float, float]:
    """A face, 1 if y is below it or -1 if above, and by how much."""
    face, sign, most = 0, 1.0, 0.0
    for i in range(len(normals)):
        level = dot(y, normals[i])
        if low[i] - level > most:
            face, sign, most = i, 1.0, low[i] - level
        if level - high[i] > most:
            face, sign, most = i, -1.0, level - high[i]
    return face, sign, most


@kernel
def _rotate(x: Array, y: Array, a: float, b: float) -> None:
    """Rotate each pair (x_i, y_i) by the Givens rotation that zeroes b in (a, b)."""
    length = np.hypot(a, b)
    cos, sin = a / length, b / length
    for i in range(len(x)):
        x[i], y[i] = cos * x[i] + sin * y[i], cos * y[i] - sin * x[i]


@kernel
def _activate(basis: Array, triangle: Array, normal: Array, n_active: int) -> None:
    """Add a normal, given in the basis, as the last active one."""
    for i in range(len(normal) - 1, n_active, -1):
        if normal[i] != 0:
            _rotate(basis[i - 1], basis[i], normal[i - 1], normal[i])
            normal[i - 1] = np.hypot(normal[i - 1], normal[i])
    for i in range(n_active + 1):
        triangle[n_active, i] = normal[i]


@kernel
def _release(
    basis: Array, triangle: Array, multipliers: Array, face: int, n_left: int
) -> None:
    """Drop an active face, and make the rows of those after it triangular again."""
    for j in range(face, n_left):
        multipliers[j] = multipliers[j + 1]
        for i in range(j + 2):
            triangle[j, i] = triangle[j + 1, i]
    for j in range(face, n_left):
        a, b = triangle[j, j], triangle[j, j + 1]
        _rotate(basis[j], basis[j + 1], a, b)
        _rotate(triangle[j:n_left, j], triangle[j:n_left, j + 1], a, b)
