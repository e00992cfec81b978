"""The link of portfolio selection."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import carray

from skhedge._numerics.arrays import Array, for_kernels, locate
from skhedge._numerics.jit import kernel, larger, log, vector_kernel
from skhedge._numerics.pointers import function_pointer
from skhedge._numerics.vectors import assign, dot
from skhedge.losses._link import Link

RUIN = 1e-100  # slopes are taken no nearer to zero wealth
# With more assets or fewer points, a matrix product is faster than `_log_wealth`.
_MOST_ASSETS, _FEWEST_POINTS = 64, 32
_BLOCK_POINTS = 176  # at a time, so that their coordinates stay in the cache


@function_pointer
def _gradient(point: Any, n: int, row: Any, size: int) -> None:
    s, x = carray(point, n), carray(row, size)
    assign(s, -1 / max(dot(s, x), RUIN), x)


@dataclass(frozen=True)
class LogWealth(Link):
    """``-log(x·s)``, for price relatives x: today's prices over yesterday's.

    Learners also know it as ``loss="log_wealth"``.

    Examples
    --------
    >>> from skhedge.losses import LogWealth
    >>> LogWealth()([1.5, 0.5])([[1.0, 0.0], [0.0, 1.0]]).round(3)
    array([-0.405,  0.693])
    """

    needs_y = False
    _compiled_gradient = staticmethod(_gradient)

    def exp_concavity_on(self, steepest: Array) -> Array:
        return np.ones(len(steepest))

    def value(self, z: Array, y: Array) -> Array:
        """The loss at portfolio relatives `z`."""
        z = for_kernels(np.asarray(z, np.float64))  # so that reshape gives a view
        _minus_log(z.reshape(-1))
        return z

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The first and second derivative in `z`."""
        z = np.maximum(z, RUIN)
        return -1 / z, 1 / z**2

    def total(self, X: Array, y: Array, points: Array, weights: Array) -> Array:
        """The weighted sum over the rows of `X` of the loss at each point."""
        X, y, points, weights = map(np.asarray, (X, y, points, weights))
        if (
            not len(X)
            or (weights != weights[0]).any()
            or X.shape[1] > _MOST_ASSETS
            or len(points) < _FEWEST_POINTS
        ):
            return super().total(X, y, points, weights)
        X = X.astype(np.float64, "C")
        points = points.astype(np.float64, "C")
        return -weights[0] * _log_wealth(X, points)

    def check(self, X: Array, y: Array) -> None:
        """Refuse negative relatives, and rounds in which every asset is lost."""
        X = np.asarray(X, float)
        if _are_relatives(X):
            return
        if (X < 0).any():
            first = int((X < 0).argmax())
            raise ValueError(
                f"X has a negative price relative, {X.flat[first]:g}"
                f"{locate(first, X.shape)}. A relative is a price divided by the "
                "one before; add 1 to a return."
            )
        if not (alive := X.any(axis=1)).all():
            raise ValueError(
                f"All price relatives in row {alive.argmin()} are zero, so every "
                "portfolio loses everything."
            )


@kernel
def _are_relatives(X: Array) -> bool:
    """Whether no entry is negative, and each row has one that is not zero."""
    for t in range(len(X)):
        n_negative = n_positive = 0
        for j in range(X.shape[1]):
            n_negative += X[t, j] < 0
            n_positive += X[t, j] > 0
        if n_negative or not n_positive:
            return False
    return True


@kernel
def _minus_log(z: Array) -> None:
    for i in range(len(z)):
        z[i] = -log(z[i])


@vector_kernel
def _log_wealth(X: Array, points: Array) -> Array:
    """Σ log(x·s). With few assets, a matrix product would spend its time on memory."""
    n_rounds, n_assets = X.shape
    size = _BLOCK_POINTS
    total = np.zeros(len(points))
    tile = np.zeros((n_assets + 3, size))
    a = np.empty(size)
    b = np.empty(size)
    wealth = np.ones(size)
    x = np.zeros((2, n_assets + 3))
    for start in range(0, len(points), size):
        n = min(size, len(points) - start)
        for j in range(n_assets):
            for i in range(n):
                tile[j, i] = points[start + i, j]
        for t in range(0, n_rounds, 2):  # two rounds and four assets fill the registers
            paired = t + 1 < n_rounds
            for j in range(n_assets):
                x[0, j] = X[t, j]
                x[1, j] = X[t + 1, j] if paired else 0.0
            a[:] = 0.0
            b[:] = 0.0 if paired else 1.0  # a missing round leaves wealth as it is
            for j in range(0, n_assets, 4):
                a0, a1, a2, a3 = x[0, j], x[0, j + 1], x[0, j + 2], x[0, j + 3]
                b0, b1, b2, b3 = x[1, j], x[1, j + 1], x[1, j + 2], x[1, j + 3]
                for i in range(size):
                    p = tile[j, i]
                    q = tile[j + 1, i]
                    r = tile[j + 2, i]
                    s = tile[j + 3, i]
                    a[i] = a[i] + a0 * p + a1 * q + a2 * r + a3 * s
                    b[i] = b[i] + b0 * p + b1 * q + b2 * r + b3 * s
            for i in range(size):
                wealth[i] *= larger(a[i], 0.0) * larger(b[i], 0.0)
            if t % 8 == 6 or t + 2 >= n_rounds:  # eight rounds share a logarithm
                for i in range(size):
                    a[i] = log(wealth[i])
                    wealth[i] = 1.0
                for i in range(n):
                    total[start + i] += a[i]
    return total
