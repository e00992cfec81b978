"""Bounded polyhedra, and quadratic programs on them."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from skhedge._numerics.arrays import Array


class Slabs(NamedTuple):
    """The set of z with low <= normals @ z <= high."""

    normals: Array
    low: Array
    high: Array

    def seen_from(self, z: Array) -> "Slabs":
        """The same set with its origin moved to z."""
        shift = self.normals @ z
        return Slabs(self.normals, self.low - shift, self.high - shift)


def solve_qp(hessian: Array, gradient: Array, slabs: Slabs) -> Array:
    """Minimise z H z / 2 + g z on `slabs`, for a positive definite H.

    Whitened, this asks for the shortest vector in a polyhedron, whose dual is
    non-negative least squares (Lawson and Hanson, 1974, chapter 23).
    """
    # SciPy's triangular solver wakes a second pool of threads, which fights NumPy's.
    whiten = np.linalg.inv(np.linalg.cholesky(hessian))
    free, normals = -whiten @ gradient, whiten @ slabs.normals.T
    at = free @ normals
    lengths = np.tile(np.linalg.norm(normals, axis=0), 2)
    needed = np.concatenate([slabs.low - at, at - slabs.high]) / lengths
    if (scale := needed.max()) > 0:
        system = np.vstack([np.hstack([normals, -normals]) / lengths, needed / scale])
        target = np.append(np.zeros(len(free)), 1.0)
        active = nnls(system, target, maxiter=30 * len(needed))[0] > 0
        # The dual names the active faces; solving on them is the more precise.
        free += np.linalg.lstsq(system[:-1, active].T, needed[active])[0]
    return free @ whiten
