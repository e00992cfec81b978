"""How far rounding may have moved a function's values, judged from the values."""

import numpy as np

from skhedge._numerics.arrays import Array

_EXTRA_BITS = 2**29 - 1  # of a double's mantissa, beyond those of a float32
_N_ROUNDINGS = 4  # units in the last place that an evaluation is taken to lose


def is_single(values: Array) -> Array | np.bool_:
    """For each row, whether every value is a float32. That may be by chance."""
    return ~(values.view(np.int64) & _EXTRA_BITS).any(axis=-1)


def rounding_errors(points: Array, values: Array) -> Array:
    """For each row of `values`, a bound on their error; `points` must be random.

    The result and the argument are both rounded. A difference of large numbers is
    coarser still, which shows in the spacing of the values.
    """
    if not np.isfinite(values).all():
        return np.full(len(values), np.inf)
    single = is_single(values)
    epsilon = np.where(single, np.finfo(np.float32).eps, np.finfo(np.float64).eps)
    widths = np.ptp(points, axis=0)
    spreads = np.ptp(values, axis=1)
    remoteness = np.abs(points).max(axis=0) / np.where(widths > 0, widths, np.inf)
    sizes = np.abs(values).max(axis=1) + spreads * remoteness.max()
    spacings = np.where(spreads > 0, _spacings(values), 0)
    return _N_ROUNDINGS * np.maximum(epsilon * sizes, spacings)


def _spacings(values: Array) -> Array:
    """For each row, the largest power of two that divides all its values."""
    fractions, exponents = np.frexp(values)
    mantissas = np.ldexp(fractions, 53).astype(np.int64)
    lowest_bits = np.ldexp((mantissas & -mantissas).astype(float), exponents - 53)
    return lowest_bits.min(axis=1, where=values != 0, initial=np.inf)
