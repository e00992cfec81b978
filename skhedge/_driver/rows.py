"""Turn the rows of a table into losses, as the parameter `loss` says."""

from collections.abc import Callable
from functools import lru_cache
from math import isfinite
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from skhedge._numerics.arrays import FLOAT, Array, first_not_finite
from skhedge._numerics.jit import entry_point
from skhedge.losses import (
    LinearLoss,
    Link,
    LinkLoss,
    LogWealth,
    Loss,
    NetWealth,
    TableLoss,
    function_takes_y,
)


class RowFormat(NamedTuple):
    """How one class of the parameter `loss` reads rows. Calls are given its value."""

    losses_of: Callable[[Any, Array, Any], Loss]  # of finite X and y, with no copy
    takes_y: Callable[[Any], bool] = lambda link: False  # if there is one
    holds_relatives: bool = False
    has_coordinates: bool = True  # whether each column belongs to one of an action


@lru_cache(maxsize=64)  # tests against abstract classes are too slow for every round
def row_format(kind: type) -> RowFormat:
    """The format for the class of a result of `row_reader`."""
    if kind is NoneType:
        return RowFormat(lambda link, X, y: LinearLoss.from_checked(X))
    if issubclass(kind, Link):
        is_wealth = issubclass(kind, LogWealth)
        return RowFormat(LinkLoss.from_checked, lambda link: link.needs_y, is_wealth)
    if issubclass(kind, NetWealth):
        return RowFormat(lambda link, X, y: link.from_checked(X), holds_relatives=True)
    return RowFormat(
        TableLoss.from_checked,
        lambda f: function_takes_y(f, given=True),
        has_coordinates=False,
    )


class RowReader:
    """Reads one more row of a table whose form is known, with the checks that are left.

    The first rows are read in full, by `read_rounds`. So is whatever fails a check
    here, which then gets its error.
    """

    def __init__(self, link: Any, n_features: int) -> None:
        self.link, self.n_features = link, n_features
        self._shapes = (n_features,), (1, n_features)
        self._losses_of, takes_y, *_ = row_format(link.__class__)
        self._takes_y = takes_y(link)
        self._first_not_finite = entry_point(first_not_finite, np.zeros(1))

    def __reduce__(self) -> tuple[Any, ...]:
        return RowReader, (self.link, self.n_features)

    def read(self, X: Any, y: Any) -> Loss | None:
        """The loss, or None if X and y are not plain, valid numbers of that form."""
        if not (type(X) is np.ndarray and X.dtype == FLOAT and X.shape in self._shapes):
            return None
        row = X.flatten()
        target = None
        if self._takes_y:
            if not (isinstance(y, (float, int)) and isfinite(y)):
                return None
            target = np.empty(1)
            target[0] = y
        if self._first_not_finite(row) >= 0:
            return None
        try:
            return self._losses_of(self.link, row[None], target)
        except ValueError:
            return None
