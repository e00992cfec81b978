"""Links that compare a prediction with a target."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from skhedge._numerics.arrays import Array
from skhedge.losses._link import Link


class _Envelope(Link):
    """The maximum of u r - width u²/2 over low <= u <= high, where r = z - y."""

    @property
    def _shape(self) -> tuple[float, float, float]:
        """(low, high, width)."""
        raise NotImplementedError

    def value(self, z: Array, y: Array) -> Array:
        """The loss at predictions `z`."""
        (low, high, width), r = self._shape, np.subtract(z, y, out=z)
        if not width:
            return np.maximum(low * r, high * r, out=r)
        u = np.clip(r / width, low, high)
        return u * (r - 0.5 * width * u)

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The first and second derivative in `z`."""
        (low, high, width), r = self._shape, z - y
        if not width:
            return np.where(r > 0, high, low), 0 * r
        u = np.clip(r / width, low, high)
        return u, ((low < u) & (u < high)) / width

    def smoothed(self, width: float) -> Link:
        """A smooth lower bound that differs only within about `width` of the kink."""
        low, high, own = self._shape
        return _Smoothed(low, high, own + 2 * width / (high - low))


@dataclass(frozen=True)
class _Smoothed(_Envelope):
    low: float
    high: float
    width: float

    @property
    def _shape(self) -> tuple[float, float, float]:
        return self.low, self.high, self.width


@dataclass(frozen=True)
class Squared(_Envelope):
    """``(x·s - y)**2``. Learners also know it as ``loss="squared"``.

    Examples
    --------
    >>> from skhedge.losses import Squared
    >>> Squared()([1.0, 2.0], 1.0)([[1.0, 1.5]])
    array([9.])
    """

    is_quadratic = True
    _shape = (-np.inf, np.inf, 0.5)


@dataclass(frozen=True)
class Absolute(_Envelope):
    """``abs(x·s - y)``. Learners also know it as ``loss="absolute"``.

    Examples
    --------
    >>> from skhedge.losses import Absolute
    >>> Absolute()([1.0, 2.0], 1.0)([[1.0, 1.5]])
    array([3.])
    """

    is_kinked = True
    _shape = (-1.0, 1.0, 0.0)


@dataclass(frozen=True)
class Pinball(_Envelope):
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
    def _shape(self) -> tuple[float, float, float]:
        return -self.quantile, 1 - self.quantile, 0.0


@dataclass(frozen=True)
class Huber(_Envelope):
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
    def _shape(self) -> tuple[float, float, float]:
        return -self.delta, self.delta, 1.0


@dataclass(frozen=True)
class Logistic(Link):
    """``log(1 + exp(-x·s))`` if y is 1, and ``log(1 + exp(x·s))`` if y is 0 or -1.

    Examples
    --------
    >>> from skhedge.losses import Logistic
    >>> Logistic()([1.0], 1)([[0.0], [2.0]]).round(3)
    array([0.693, 0.127])
    """

    def value(self, z: Array, y: Array) -> Array:
        """The loss at scores `z`."""
        z *= np.where(y > 0, -1.0, 1.0)
        return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The first and second derivative in `z`."""
        return np.where(y > 0, -expit(-z), expit(z)), expit(z) * expit(-z)

    def check(self, X: Array, y: Array) -> None:
        """Refuse targets that are not labels."""
        if not (valid := np.isin(y, (-1, 0, 1))).all():
            raise ValueError(
                f"The logistic loss takes labels 1 and 0 or -1, but "
                f"y[{valid.argmin()}] is {y[valid.argmin()]:g}."
            )
