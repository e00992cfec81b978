"""Read further rows of a table whose form is known, with the few checks that are left.

The first rows are read in full, by `read_rounds`. So is whatever fails a check here,
which then gets its error.
"""

from math import isfinite
from typing import Any

import numpy as np

from skhedge._numerics.arrays import first_not_finite
from skhedge._numerics.jit import entry_point
from skhedge.losses import LinearLoss, Link, LinkLoss, Loss

_FLOAT = np.dtype(np.float64)
_NO_TARGET = np.zeros(1)


class RowReader:
    """Makes the loss of one row of `n_features` floats, under a link or else linear."""

    def __init__(self, link: Link | None, n_features: int) -> None:
        self.link, self.n_features = link, n_features
        self._shapes = (n_features,), (1, n_features)
        self._needs_y = link is not None and link.needs_y
        self._first_not_finite = entry_point(first_not_finite, _NO_TARGET)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowReader, (self.link, self.n_features)

    def read(self, X: Any, y: Any) -> Loss | None:
        """The loss, or None if X and y are not plain finite numbers of that form."""
        if not (
            type(X) is np.ndarray and X.dtype == _FLOAT and X.shape in self._shapes
        ):
            return None
        row, target = X.flatten(), _NO_TARGET
        if self._needs_y:
            if not (isinstance(y, (float, int)) and isfinite(y)):
                return None
            target = np.empty(1)
            target[0] = y
        if self._first_not_finite(row) >= 0:
            return None
        if self.link is None:
            return LinearLoss.from_checked(row[None])
        return LinkLoss.from_checked(self.link, row[None], target)
