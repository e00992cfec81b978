"""A test for convex quadratics that does not depend on the coordinates' units."""

import numpy as np

from skhedge._numerics.arrays import Array


def is_semidefinite(matrices: Array, tolerance: float) -> bool:
    """Whether all symmetric `matrices` are positive semidefinite.

    They are scaled to a unit diagonal. No eigenvalue may then be further below zero
    than the share `tolerance` of the largest.
    """
    diagonals = np.diagonal(matrices, axis1=-2, axis2=-1)
    if matrices[diagonals <= 0].any():  # the row of a zero must be all zeros
        return False
    scales = np.sqrt(np.where(diagonals > 0, diagonals, 1))
    values = np.linalg.eigvalsh(matrices / scales[..., None] / scales[..., None, :])
    return bool((values[..., 0] >= -tolerance * values[..., -1]).all())
