"""Affine losses."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array
from skhedge._numerics.routines import Routine, routine
from skhedge.losses._base import NO_TARGETS, Loss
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

    _closed_form = _convex = True
    _row_names = "coef", "intercept"
    _plain_rows = -np.inf, NO_TARGETS

    def __init__(self, coef: ArrayLike, intercept: ArrayLike = 0) -> None:
        self._set_rows(coef=(coef, 1), intercept=(intercept, 0))
        self.n_dims = self._rows[0].shape[1]

    @classmethod
    def _owning(cls, coef: Array) -> Self:
        """From finite rows that nobody else holds, with no copy."""
        new = cls.__new__(cls)
        new._rows, new._single, new.n_dims = (
            (coef, np.zeros(len(coef))),
            False,
            coef.shape[1],
        )
        return new

    @property
    def _offsets(self) -> Array:
        return self._rows[1]

    def _values(self, points: Array) -> Array:
        return self._rows[0] @ points.T

    def _at(self, points: Array) -> Array:
        return np.vecdot(self._rows[0], points)

    def _taylor(self, point: Array) -> Array:
        coef = self._rows[0]
        return np.concatenate((coef @ point[:, None], coef), axis=1)

    def _gradients(self, space: ContinuumSpace) -> Routine:
        return _gradient(np.require(self._rows[0], None, ["C", "W"]))

    def _lipschitz(self, space: ContinuumSpace) -> Array:
        return space._lengths(self._rows[0])

    def _ranges(self, space: ContinuumSpace) -> Array:
        return np.ptp(space._extent(self._rows[0]), axis=0)


@routine
def _gradient(s: Any, n: int, coef: Any, size: int) -> None:
    for i in range(n):
        s[i] = coef[i]
