"""Links that compare a prediction with a target."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import carray
from numba.extending import register_jitable

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel
from skhedge._numerics.pointers import function_pointer
from skhedge._numerics.vectors import assign, dot
from skhedge.losses._link import Link

_LARGEST_EXPONENT = 700.0  # exp overflows at 710
_KINK_WIDTH = 1e-13  # of the target: rounding must not choose a side of the kink


@register_jitable
def envelope_slope(r: Any, low: float, high: float, width: float) -> Any:
    if not width:
        return high * (r > 0) + low * (r < 0)
    return np.minimum(np.maximum(r / width, low), high)


@register_jitable
def _logistic_slope(z: Any, y: Any) -> Any:
    sign = 2.0 * (y > 0) - 1
    return -sign / (1 + np.exp(np.minimum(sign * z, _LARGEST_EXPONENT)))


@function_pointer
def _envelope_gradient(point: Any, n: int, row: Any, size: int) -> None:
    s, x = carray(point, n), carray(row, size)
    r = dot(s, x) - x[n]
    if abs(r) <= _KINK_WIDTH * abs(x[n]):
        r = 0.0
    assign(s, envelope_slope(r, x[n + 1], x[n + 2], x[n + 3]), x)


@function_pointer
def _logistic_gradient(point: Any, n: int, row: Any, size: int) -> None:
    s, x = carray(point, n), carray(row, size)
    assign(s, _logistic_slope(dot(s, x), x[n]), x)


def _writable(z: Array) -> Array:
    """`z` itself if it can be overwritten with floats, and else a copy."""
    return np.require(z, np.float64, ["W", "E"])


class Envelope(Link):
    """The maximum of u r - width u²/2 over low <= u <= high, where r = z - y."""

    _compiled_gradient = staticmethod(_envelope_gradient)

    @property
    def kernel_parameters(self) -> tuple[float, float, float]:
        """(low, high, width)."""
        raise NotImplementedError

    def value(self, z: Array, y: Array) -> Array:
        """The loss at predictions `z`."""
        low, high, width = self.kernel_parameters
        r = _writable(z)
        r -= y
        if not width:
            return np.maximum(low * r, high * r, out=r)
        u = envelope_slope(r, low, high, width)
        return u * (r - 0.5 * width * u)

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The first and second derivative in `z`."""
        low, high, width = self.kernel_parameters
        u = envelope_slope(np.subtract(z, y), low, high, width)
        return u, ((low < u) & (u < high)) / (width or np.inf)

    def smoothed(self, width: float) -> Link:
        """A smooth lower bound that differs only within about `width` of the kink."""
        low, high, own = self.kernel_parameters
        return _Smoothed(low, high, own + 2 * width / (high - low))


@dataclass(frozen=True)
class _Smoothed(Envelope):
    low: float
    high: float
    width: float

    @property
    def kernel_parameters(self) -> tuple[float, float, float]:
        return float(self.low), float(self.high), float(self.width)


@dataclass(frozen=True)
class Squared(Envelope):
    """``(x·s - y)**2``. Learners also know it as ``loss="squared"``.

    Examples
    --------
    >>> from skhedge.losses import Squared
    >>> Squared()([1.0, 2.0], 1.0)([[1.0, 1.5]])
    array([9.])
    """

    is_quadratic = True
    kernel_parameters = (-np.inf, np.inf, 0.5)

    def value(self, z: Array, y: Array) -> Array:
        """The loss at predictions `z`."""
        return np.subtract(z, y, dtype=float) ** 2

    def exp_concavity_on(self, steepest: Array) -> Array:
        return 2 / np.maximum(steepest, 1e-100) ** 2


@dataclass(frozen=True)
class Absolute(Envelope):
    """``abs(x·s - y)``. Learners also know it as ``loss="absolute"``.

    Examples
    --------
    >>> from skhedge.losses import Absolute
    >>> Absolute()([1.0, 2.0], 1.0)([[1.0, 1.5]])
    array([3.])
    """

    is_kinked = True
    kernel_parameters = (-1.0, 1.0, 0.0)


@dataclass(frozen=True)
class Pinball(Envelope):
    """``max(q * (y - x·s), (q - 1) * (y - x·s))``, which the quantile q minimises.

    Parameters
    ----------
    quantile : float in (0, 1), default=0.5

    Examples
    --------
    >>> from skhedge.losses import Pinball
    >>> Pinball(0.75)([1.0], 1.0)([[0.0], [2.0]])
    array([0.75, 0.25])
    """

    quantile: float = 0.5
    is_kinked = True

    def __post_init__(self) -> None:
        if not 0 < self.quantile < 1:
            raise ValueError(f"quantile must be between 0 and 1, got {self.quantile}.")

    @property
    def kernel_parameters(self) -> tuple[float, float, float]:
        return -float(self.quantile), 1 - float(self.quantile), 0.0


@dataclass(frozen=True)
class Huber(Envelope):
    """``r**2 / 2`` for a residual ``r = x·s - y`` within `delta`, and linear beyond.

    Parameters
    ----------
    delta : float, default=1.0

    Examples
    --------
    >>> from skhedge.losses import Huber
    >>> Huber(1.0)([1.0], 0.0)([[0.5], [3.0]])
    array([0.125, 2.5  ])
    """

    delta: float = 1.0
    is_kinked = True  # as good as, where delta is small

    def __post_init__(self) -> None:
        if not 0 < self.delta < np.inf:
            raise ValueError(f"delta must be finite and above 0, got {self.delta}.")

    @property
    def kernel_parameters(self) -> tuple[float, float, float]:
        return -float(self.delta), float(self.delta), 1.0


@dataclass(frozen=True)
class Logistic(Link):
    """``log(1 + exp(-x·s))`` if y is 1, and ``log(1 + exp(x·s))`` if y is 0 or -1.

    Examples
    --------
    >>> from skhedge.losses import Logistic
    >>> Logistic()([1.0], 1)([[0.0], [2.0]]).round(3)
    array([0.693, 0.127])
    """

    _compiled_gradient = staticmethod(_logistic_gradient)

    def value(self, z: Array, y: Array) -> Array:
        """The loss at scores `z`."""
        z = _writable(z)
        z *= np.where(np.greater(y, 0), -1.0, 1.0)
        return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The first and second derivative in `z`."""
        z, y = np.asarray(z), np.asarray(y)
        slope = _logistic_slope(z, y)
        return slope, slope * _logistic_slope(-z, y)

    def check(self, X: Array, y: Array) -> None:
        """Refuse targets that are not labels."""
        labels = np.asarray(y, float).ravel()
        if (first := _first_other_label(labels)) >= 0:
            raise ValueError(
                f"The logistic loss takes labels 1 and 0 or -1, but "
                f"y[{first}] is {labels[first]:g}."
            )


@kernel
def _first_other_label(y: Array) -> int:
    for t in range(len(y)):
        if y[t] != 1 and y[t] != 0 and y[t] != -1:
            return t
    return -1
