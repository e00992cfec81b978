"""The density max(0, φ(ν - η L)) of dual averaging, as a function of L."""

from typing import NamedTuple

import numpy as np

from skhedge._integrators.hedge import finite_rate
from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import vector_kernel
from skhedge._numerics.pointers import Code, call, subloop
from skhedge._numerics.vectors import dot
from skhedge._regret import RULED_OUT
from skhedge.regularizers import Regularizer

_LOG_PEAKS = -30.0, 700.0  # the bracket of the log of the peak; exp overflows above it
_PRECISION = 1e-11  # of the log of the mass
_FIRST_SLOPE = 1.5  # of that by the log of the peak: 1 for entropy, 1 + n/2 for l2
_MOST_STEPS = 100  # bisection alone closes the bracket in under 50
_LEAST_MASS = 1e-300  # keeps its log finite while the peak is far too low


class Shape(NamedTuple):
    """The density as a function of L. It is exp(log_peak) times uniform at `least`."""

    regularizer: Regularizer
    log_volume: float
    eta: float = 0.0
    log_peak: float = 0.0
    least: float = 0.0

    def fitted(self, log_base: Array, totals: Array) -> tuple[Shape, Array]:
        """The shape that integrates to 1 on these nodes, and their weights."""
        if (least := totals.min()) == np.inf:
            raise ValueError(RULED_OUT)
        code, data = self.regularizer.profile_pointer()
        weights = np.empty(len(totals))
        base = np.exp(log_base - self.log_volume)
        start = self.log_peak
        log_peak, _ = normalise(
            code, data, base, totals, least, self.eta, start, weights
        )
        if not np.isfinite(weights.sum()):
            raise ValueError(
                f"The learning rate, {self.eta:.3g}, is too large for these losses: "
                "the density is thinner than rounding error."
            )
        return self._replace(log_peak=log_peak, least=least), weights

    def __call__(self, totals: Array) -> Array:
        """The log density with respect to volume, where L is `totals`."""
        code, data = self.regularizer.profile_pointer()
        data[0], x = np.exp(self.log_peak), np.empty(len(totals))
        _drops(totals, self.least, self.eta, x)
        call(code, x, data)
        with np.errstate(divide="ignore"):
            return np.minimum(np.log(x), _LOG_PEAKS[1]) - self.log_volume


@vector_kernel
def _drops(totals: Array, least: float, eta: float, out: Array) -> None:
    eta = finite_rate(eta)
    for i in range(len(totals)):
        out[i] = eta * (totals[i] - least)


@vector_kernel
def _scaled(x: Array, base: Array, factor: float) -> float:
    """Multiply x by `base` and `factor`, and give the sum of its squares."""
    squares = 0.0
    for i in range(len(x)):
        x[i] = weight = x[i] * base[i] * factor
        squares += weight * weight
    return squares


@subloop
def normalise(
    code: Code,
    data: Array,
    base: Array,
    totals: Array,
    least: float,
    eta: float,
    log_peak: float,
    weights: Array,
) -> tuple[float, float]:
    """Find the peak at which the mass is 1; give its log, and the effective size.

    The log of the mass is nearly linear in the log of the peak, so this is the
    secant method, from last round's value and within a bracket.
    """
    low, high = _LOG_PEAKS
    slope, last, before, mass = _FIRST_SLOPE, np.nan, 0.0, 1.0
    for _ in range(_MOST_STEPS):
        data[0] = np.exp(log_peak)
        _drops(totals, least, eta, weights)
        call(code, weights, data)
        mass = max(dot(weights, base), _LEAST_MASS)
        error = np.log(mass)
        if abs(error) < _PRECISION or high - low < _PRECISION:
            break
        low, high = (low, log_peak) if error > 0 else (log_peak, high)
        if (error - before) * (log_peak - last) > 0:
            slope = (error - before) / (log_peak - last)
        last, before = log_peak, error
        log_peak -= error / slope
        if not low < log_peak < high:
            log_peak = (low + high) / 2
    return log_peak, 1 / _scaled(weights, base, 1 / mass)
