"""Affine losses."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, for_kernels
from skhedge._numerics.pointers import FunctionPointer, function_pointer
from skhedge.losses._base import Loss
from skhedge.spaces import ContinuumSpace


class LinearLoss(Loss):
    """The loss ``coef · s + intercept``.

    Parameters
    ----------
    coef : array-like of shape (n_dims,) or (n_rounds, n_dims)
    intercept : float or array-like of shape (n_rounds,), default=0

    Examples
    --------
    >>> from skhedge.losses import LinearLoss
    >>> LinearLoss([2, -1], intercept=1)([[1, 1], [0, 3]])
    array([ 2., -2.])
    """

    is_quadratic = is_convex = True
    _row_names = "coef", "intercept"

    def __init__(self, coef: ArrayLike, intercept: ArrayLike = 0) -> None:
        self.set_rows(coef=(coef, 1), intercept=(intercept, 0))
        self.n_dims = self._rows[0].shape[1]

    @classmethod
    def from_checked(cls, coef: Array) -> Self:
        """From finite rows that nobody else holds, with no copy."""
        new = cls.__new__(cls)
        n_rounds, new.n_dims = coef.shape
        new._rows = (coef, np.zeros(n_rounds))
        new.is_one_round = False
        return new

    @property
    def offsets(self) -> Array:
        return self._rows[1]

    def values_at(self, points: Array) -> Array:
        return self._rows[0] @ points.T

    def values_played(self, points: Array) -> Array:
        return np.vecdot(self._rows[0], points)

    def taylor_rows(self, point: Array) -> Array:
        coef = self._rows[0]
        return np.concatenate((coef @ point[:, None], coef), axis=1)

    def gradient_pointer(self, space: ContinuumSpace) -> FunctionPointer:
        return _gradient(for_kernels(self._rows[0]))

    def lipschitz_on(self, space: ContinuumSpace) -> Array:
        return space.lengths_along(self._rows[0])

    def ranges_on(self, space: ContinuumSpace) -> Array:
        return np.ptp(space.linear_extent(self._rows[0]), axis=0)


@function_pointer
def _gradient(s: Any, n: int, coef: Any, size: int) -> None:
    for i in range(n):
        s[i] = coef[i]
