"""Regularizers: a convex function f of one number.

`DualAveraging` penalises a density x by E f(x), where x and E refer to the uniform
probability on the space. `FollowTheRegularizedLeader` penalises a point s by Σ f(s_i).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numba import carray
from scipy.special import xlogy

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, larger, log
from skhedge._numerics.pointers import FunctionPointer, function_pointer

__all__ = ["Entropy", "Power", "Regularizer"]


class Regularizer(ABC):
    """The base class of regularizers. Subclass it to bring your own.

    Each method maps an array to an array of the same shape.

    Attributes
    ----------
    strong_convexity : float
        σ of E f(x) in the L1 norm of densities. 0, the default, gives no regret bound.
    signed : bool
        Whether f is defined below 0. False by default.

    Examples
    --------
    >>> import numpy as np
    >>> from skhedge import DualAveraging
    >>> from skhedge.regularizers import Regularizer
    >>> class Cosh(Regularizer):
    ...     def value(self, x):
    ...         return x * np.arcsinh(x) - np.hypot(1, x)
    ...     def derivative(self, x):
    ...         return np.arcsinh(x)
    ...     def inverse(self, u):
    ...         return np.sinh(u)
    >>> learner = DualAveraging(regularizer=Cosh(), theta=1).fit([[0, 1]] * 9)
    >>> learner.mean_.round(2)
    array([0.79, 0.21])
    """

    strong_convexity = 0.0
    signed = False

    @abstractmethod
    def value(self, x: Array) -> Array:
        """f(x), which must be strictly convex for x > 0."""

    @abstractmethod
    def derivative(self, x: Array) -> Array:
        """f'(x)."""

    @abstractmethod
    def inverse(self, u: Array) -> Array:
        """φ(u), the x with f'(x) = u. Zero or less where there is no such x > 0."""

    def profile_pointer(self) -> FunctionPointer:
        """The pointer from drops d to max(0, φ(f'(peak) - d)); data[0] is the peak."""

        def profile(drops: Array, data: Array) -> None:
            with np.errstate(all="ignore"):
                x = self.inverse(self.derivative(data[:1]) - drops)
            if np.shape(x) != drops.shape or np.isnan(x[drops < 1e30]).any():
                raise ValueError(
                    f"{type(self).__name__}.inverse must return a number for each u, "
                    "and 0 where the density vanishes."
                )
            np.fmax(x, 0, out=drops)

        return profile, np.zeros(1)


@dataclass(frozen=True)
class Entropy(Regularizer):
    """f(x) = x log x, which gives exponential weights. Also known as ``"entropy"``.

    Examples
    --------
    >>> from skhedge.regularizers import Entropy
    >>> float(Entropy().inverse(1.0))
    1.0
    """

    strong_convexity = 1.0

    def value(self, x: Array) -> Array:
        """f(x)."""
        return xlogy(x, x)

    def derivative(self, x: Array) -> Array:
        """f'(x)."""
        return 1 + np.log(x)

    def inverse(self, u: Array) -> Array:
        """The x with f'(x) = u."""
        return np.exp(u - 1)


@dataclass(frozen=True)
class Power(Regularizer):
    """f(x) = ``abs(x)**p / (p * (p - 1))``: L2, the p-norms and Tsallis' entropies.

    Parameters
    ----------
    p : float above 0, not 1, default=2
        2 is also known as ``"l2"``. Above 1, a density is zero where the losses are
        high. Below 1 it has heavy tails. `Entropy` is the limit at 1.

    Examples
    --------
    >>> from skhedge.regularizers import Power
    >>> float(Power(2).value(3.0)), float(Power(0.5).inverse(-1.0))
    (4.5, 4.0)
    """

    p: float = 2

    def __post_init__(self) -> None:
        if not (isinstance(self.p, Real) and 0 < self.p < np.inf and self.p != 1):
            raise ValueError(
                f"p must be a number above 0, got {self.p!r}. For 1, use Entropy()."
            )

    @property
    def signed(self) -> bool:  # type: ignore[override]
        """Whether f is defined below 0."""
        return self.p > 1

    @property
    def strong_convexity(self) -> float:  # type: ignore[override]
        """1 up to p = 2, since there E 1/f''(x) ≤ 1 by Jensen's inequality."""
        return float(1 < self.p <= 2)

    def value(self, x: Array) -> Array:
        """f(x)."""
        return np.abs(x) ** self.p / (self.p * (self.p - 1))

    def derivative(self, x: Array) -> Array:
        """f'(x)."""
        return np.sign(x) * np.abs(x) ** (self.p - 1) / (self.p - 1)

    def inverse(self, u: Array) -> Array:
        """The x with f'(x) = u; inf if f' stays below u."""
        q = self.p - 1
        if q > 0:
            return np.sign(u) * np.abs(q * u) ** (1 / q)
        with np.errstate(divide="ignore", over="ignore"):
            return np.maximum(q * u, 0.0) ** (1 / q)

    def profile_pointer(self) -> FunctionPointer:
        """The same, compiled."""
        return _power_profile(np.array([0.0, self.p - 1]))


@function_pointer
def _power_profile(x: Any, n: int, data: Any, m: int) -> None:
    drops = carray(x, n)
    peak = data[0]
    q = data[1]
    slope, power = q * peak**-q, 1 / q
    if q == 1:
        for i in range(n):
            drops[i] = larger(peak - drops[i], 0.0)
    else:
        for i in range(n):
            base = larger(1 - slope * drops[i], 0.0)
            share = exp(larger(power * log(base), -700.0))
            drops[i] = peak * share if base < np.inf else 0.0


def read_regularizer(regularizer: Any) -> Regularizer:
    named = {"entropy": Entropy(), "l2": Power(2)}
    if isinstance(regularizer, Regularizer):
        return regularizer
    if isinstance(regularizer, str) and regularizer in named:
        return named[regularizer]
    raise ValueError(
        f'regularizer must be "entropy", "l2" or a Regularizer, got {regularizer!r}.'
    )
