"""Guard the methods and attributes of a loss that a user has written."""

from collections.abc import Callable, Hashable
from functools import wraps
from numbers import Number
from typing import Any

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge.losses._differences import checked_gradient

Method = Callable[..., Any]


def _guard_values(method: Method) -> Method:
    @wraps(method)
    def values_at(self: Any, points: Array) -> Array:
        name = type(self).__name__
        shape = (self.n_rounds, len(points))
        if shape[0] == shape[1] > 1:  # then the transpose would look right
            return values_at(self, np.vstack([points, points[:1]]))[:, :-1]
        result = np.asarray(method(self, points.copy()))
        if result.shape != shape or result.dtype.kind not in "fiub":
            raise ValueError(
                f"{name}.values_at must return real numbers of shape (n_rounds, "
                f"n_points), here {shape}, got {result.dtype} of shape {result.shape}."
            )
        values = result.astype(np.float64, "C")
        if not values.min(initial=0) > -np.inf:
            t, i = np.argwhere(~(values > -np.inf))[0]
            raise ValueError(
                f"{name}.values_at returned {values[t, i]} at {points[i]}. To rule a "
                "point out, return +inf."
            )
        return values

    return values_at


def _guard_gradient(method: Method) -> Method:
    @wraps(method)
    def gradient_at(self: Any, point: Array, space: Any) -> Array:
        return checked_gradient(method(self, point.copy(), space), point).copy()

    return gradient_at


def _guard_lipschitz(method: Method) -> Method:
    @wraps(method)
    def lipschitz_on(self: Any, space: Any) -> Array:
        constants = np.asarray(method(self, space), float)
        n = self.n_rounds
        if constants.shape not in ((), (n,)) or not (constants >= 0).all():
            raise ValueError(
                f"{type(self).__name__}.lipschitz_on must return a number or shape "
                f"({n},), of at least 0, got {constants}."
            )
        return np.full(n, constants)

    return lipschitz_on


_GUARDS = {
    "values_at": _guard_values,
    "gradient_at": _guard_gradient,
    "lipschitz_on": _guard_lipschitz,
}


def guard_methods(cls: type) -> None:
    """Make the methods of `cls` work on copies, and check what they return."""
    for name, guard in _GUARDS.items():
        method = getattr(cls, name)
        if not method.__module__.startswith("skhedge.") and (
            name in vars(cls) or not hasattr(method, "__wrapped__")  # as a mixin's
        ):
            setattr(cls, name, guard(method))


def comparable(value: Any) -> Hashable:
    """A key that two values share only if they are known to be the same."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, value.dtype, value.tobytes()
    return (type(value), value) if isinstance(value, Number | str) else id(value)
