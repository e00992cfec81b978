"""The normal distribution function and its inverse, as loops can vectorise them.

Each is its leading behaviour times a polynomial that interpolates SciPy's values.
They are good to about 1e-10, relative in the lower tail.
"""

from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly, chebinterpolate
from scipy.special import erfcx, ndtri_exp

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import exp, inline, log

# Each polynomial's variable t runs over [-1, 1]. For the tail, t = 8 / (4 + |w|) - 1.
# For the quantile it is linear in log r, r = sqrt(-2 log p), from p = 1/2 to 1e-300.
_LOG_R_MIDDLE, _LOG_R_REACH = 1.9, 1.75


def _tail(t: Array) -> Array:
    x = 8 / (t + 1) - 4
    return erfcx(x / np.sqrt(2)) * (4 + x) / 2


def _quantile(t: Array) -> Array:
    r = np.exp(_LOG_R_MIDDLE + _LOG_R_REACH * t)
    return -ndtri_exp(-r * r / 2) / r


def _interpolant(function: Any) -> tuple[float, ...]:
    return tuple(cheb2poly(chebinterpolate(function, 17))[::-1])


_TAIL = _interpolant(_tail)
_QUANTILE = _interpolant(_quantile)


@inline
def _horner(coefficients: tuple[float, ...], t: float) -> float:
    """A polynomial of degree 17, written out so that it stays in registers."""
    c, t2 = coefficients, t * t
    odd = ((((c[0] * t2 + c[2]) * t2 + c[4]) * t2 + c[6]) * t2 + c[8]) * t2 + c[10]
    even = ((((c[1] * t2 + c[3]) * t2 + c[5]) * t2 + c[7]) * t2 + c[9]) * t2 + c[11]
    odd = ((odd * t2 + c[12]) * t2 + c[14]) * t2 + c[16]
    return odd * t + (((even * t2 + c[13]) * t2 + c[15]) * t2 + c[17])


@inline
def cdf(w: float) -> float:
    """Φ(w)."""
    scale = 1 / (4 + abs(w))
    tail = exp(-0.5 * w * w) * scale * _horner(_TAIL, 8 * scale - 1)
    return tail if w < 0 else 1 - tail


@inline
def quantile(p: float) -> float:
    """The w with Φ(w) = p."""
    squared = -2 * log(max(min(p, 1 - p), 1e-300))
    t = (0.5 * log(squared) - _LOG_R_MIDDLE) / _LOG_R_REACH
    size = np.sqrt(squared) * _horner(_QUANTILE, t)
    return -size if p < 0.5 else size
