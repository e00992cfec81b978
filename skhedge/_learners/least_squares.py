"""The minimum of a quadratic after each of many terms of rank one.

This is recursive least squares, a block of rounds at a time, so that a round costs
O(n_dims²) in matrix products.
"""

import numpy as np
from scipy.linalg.blas import dgemv, dsyrk, dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf, dpotrs

from skhedge._numerics.arrays import Array
from skhedge._numerics.vectors import running_sums

_LEAST_BLOCK = 64  # rounds; otherwise half of n_dims, which takes the fewest products
_LEAST_PIVOT = 1e-6  # of its diagonal entry; a smaller one has lost too many digits


def least_squares_path(
    gradient: Array, hessian: Array, ridge: float, centre: Array, X: Array, y: Array
) -> tuple[Array, Array, Array] | None:
    """Add ``(x·s - y)² / 2`` for each row to a quadratic that is expanded around 0.

    Gives the minimum after each row, under the penalty ``ridge |s - centre|² / 2``, and
    the last gradient and Hessian. None if rounding leaves no definite system.
    """
    # All products are SciPy's, since its threads and NumPy's would fight.
    minima = np.empty(X.shape)
    hessian = np.array(hessian, order="F")
    size = max(len(gradient) // 2, _LEAST_BLOCK)
    start = 0
    while True:
        root = hessian.copy("F")
        np.fill_diagonal(root, hessian.diagonal() + ridge)
        root, failed = dpotrf(root, lower=True, clean=False, overwrite_a=True)
        if failed:
            return None
        point = dpotrs(root, ridge * centre - gradient, lower=True)[0]
        if start:  # from the sums, so that no error is carried on
            minima[start - 1] = point
        if start == len(X):
            return minima, gradient, np.tril(hessian) + np.tril(hessian, -1).T
        rows, targets = X[start : start + size].T, y[start : start + size]
        steps = _steps(root, rows, targets - dgemv(1.0, rows, point, trans=True))
        n = len(steps)
        steps[0] += point
        minima[start : start + n] = running_sums(steps, 1.0)
        hessian = dsyrk(1.0, rows[:, :n], 1.0, hessian, lower=True, overwrite_c=True)
        gradient = gradient - dgemv(1.0, rows[:, :n], targets[:n])
        start += n


def _steps(root: Array, rows: Array, residuals: Array) -> Array:
    """By how much each of the first columns of `rows` moves the minimum.

    With H = `root` `root`ᵀ and I + X H⁻¹ Xᵀ = L Lᵀ, the innovations are L⁻¹ times the
    residuals, and the gains are the columns of H⁻¹ Xᵀ L⁻ᵀ.
    """
    whitened = dtrsm(1.0, root, rows, lower=True)
    covariance = dsyrk(1.0, whitened, 1.0, np.eye(len(residuals)), trans=1, lower=True)
    factor, failed = dpotrf(covariance, lower=True)
    is_exact = factor.diagonal() ** 2 > _LEAST_PIVOT * covariance.diagonal()
    n = max(np.append(is_exact[: failed - 1 if failed else None], False).argmin(), 1)
    factor = factor[:n, :n]
    gains = dtrsm(1.0, factor, whitened[:, :n], side=1, lower=True, trans_a=1)
    gains = dtrsm(1.0, root, gains, lower=True, trans_a=1, overwrite_b=True)
    gains *= dtrsv(factor, residuals[:n], lower=True)
    return gains.T
