"""Quadratic losses."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, for_kernels
from skhedge._numerics.definite import is_semidefinite
from skhedge._numerics.jit import kernel, vector_kernel
from skhedge._numerics.pointers import FunctionPointer, function_pointer
from skhedge.losses._base import Loss
from skhedge.spaces import ContinuumSpace

_TILE = 1024  # points at a time, so that their values stay in the cache


class QuadraticLoss(Loss):
    """The loss ``(s - center) @ Q @ (s - center) / 2 + offset``.

    Parameters
    ----------
    Q : array-like of shape (n_dims, n_dims) or (n_rounds, n_dims, n_dims)
        The curvature. It may be singular or indefinite.
    center : array-like of shape (n_dims,) or (n_rounds, n_dims)
        The stationary point. It may lie outside the space.
    offset : float or array-like of shape (n_rounds,), default=0

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge.losses import QuadraticLoss
    >>> QuadraticLoss(np.eye(2), center=[1, 0])([[1, 0], [1, 2]])
    array([0., 2.])
    >>> len(QuadraticLoss(np.eye(2), center=np.zeros((100, 2))))
    100
    """

    is_quadratic = True
    _row_names = "Q", "center", "offset"

    def __init__(self, Q: ArrayLike, center: ArrayLike, offset: ArrayLike = 0) -> None:
        self.set_rows(Q=(Q, 2), center=(center, 1), offset=(offset, 0))
        self.n_dims = n = self._rows[1].shape[1]
        if self._rows[0].shape[1:] != (n, n):
            raise ValueError(
                f"center has {n} coordinates, so Q must have shape ({n}, {n}) or "
                f"(n_rounds, {n}, {n}), got {np.shape(Q)}."
            )

    @property
    def offsets(self) -> Array:
        return self._rows[2]

    @property
    def _arrays(self) -> tuple[Array, Array]:
        """Q and center in the one layout that the kernels are compiled for."""
        return self._rows[0].copy(), self._rows[1].copy()

    def values_at(self, points: Array) -> Array:
        return _values(*self._arrays, for_kernels(points.T))

    def values_played(self, points: Array) -> Array:
        return _taylor(*self._arrays, points)[:, 0]

    def taylor_rows(self, point: Array) -> Array:
        return _taylor(*self._arrays, point[None])

    def gradient_pointer(self, space: ContinuumSpace) -> FunctionPointer:
        Q, center, _ = self._rows
        return _gradient(_gradient_data(for_kernels(Q), for_kernels(center)))

    @property
    def all_convex(self) -> bool:
        Q = self._rows[0]
        rounding = 4 * Q.shape[-1] * np.finfo(float).eps
        return is_semidefinite(Q + Q.mT, rounding)

    def lipschitz_on(self, space: ContinuumSpace) -> Array:
        low, high = space.bounds
        n = space.n_dims
        rows = self.taylor_rows((low + high) / 2)[:, 1:]
        sway = np.abs(rows[:, n:]).reshape(-1, n) @ ((high - low) / 2)
        return np.linalg.norm(np.abs(rows[:, :n]) + sway.reshape(-1, n), axis=1)


@kernel
def _gradient_data(Q: Array, center: Array) -> Array:
    n_rounds, n = center.shape
    data = np.empty((n_rounds, n + n * n))
    for t in range(n_rounds):
        for i in range(n):
            data[t, i] = center[t, i]
            for j in range(n):
                data[t, n + i * n + j] = Q[t, i, j]
    return data


@function_pointer
def _gradient(s: Any, n: int, row: Any, size: int) -> None:
    """The row holds the centre and then Q."""
    step = np.empty(n)
    for i in range(n):
        step[i] = s[i] - row[i]
    for i in range(n):
        s[i] = 0.0
        for j in range(n):
            s[i] += 0.5 * (row[n + i * n + j] + row[n + j * n + i]) * step[j]


@vector_kernel
def _values(Q: Array, center: Array, coordinates: Array) -> Array:
    n_dims, n_points = coordinates.shape
    out = np.zeros((len(Q), n_points))
    pull = np.empty(_TILE)
    for t in range(len(Q)):
        for start in range(0, n_points, _TILE):
            values = out[t, start : start + _TILE]
            for i in range(n_dims):
                pull[: len(values)] = 0.0
                for j in range(i + 1):
                    weight = 0.5 * (Q[t, i, j] + Q[t, j, i] * (j < i))
                    if weight == 0:
                        continue
                    s, middle = coordinates[j, start:], center[t, j]
                    for p in range(len(values)):
                        pull[p] += weight * (s[p] - middle)
                s, middle = coordinates[i, start:], center[t, i]
                for p in range(len(values)):
                    values[p] += pull[p] * (s[p] - middle)
    return out


@kernel
def _taylor(Q: Array, center: Array, points: Array) -> Array:
    """Expand round t around points[t], or all rounds around a single point."""
    n = center.shape[1]
    out = np.zeros((len(Q), 1 + n + n * n))
    for t in range(len(Q)):
        at = min(t, len(points) - 1)
        for i in range(n):
            for j in range(n):
                out[t, 1 + n + i * n + j] = curvature = 0.5 * (Q[t, i, j] + Q[t, j, i])
                out[t, 1 + i] += curvature * (points[at, j] - center[t, j])
            out[t, 0] += 0.5 * out[t, 1 + i] * (points[at, i] - center[t, i])
    return out
