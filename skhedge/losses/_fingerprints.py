"""Notice a function that no longer gives the values that it gave at first.

The fingerprint of a round is its values at a few fixed points, the probes. They are
appended to the points of every evaluation, so they cost no call of their own.
"""

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.jit import kernel

# The same values may come out rounded differently in an array of another size.
_FLOAT32_ERROR = 1e-6  # of a value, but of no more than so many times their spread:
_MOST_SPREADS = 10  # a large constant must not hide a change of shape
_FLOAT64_ERROR = 1e-12

NO_FINGERPRINTS = np.empty((0, 0))


def with_probes(points: Array, probes: Array) -> Array:
    """A new array of the points and then the probes, stored column by column."""
    both = np.empty((points.shape[1], len(points) + len(probes)))
    _fill_coordinates(points, probes, both)
    return both.T


@kernel
def _fill_coordinates(points: Array, probes: Array, both: Array) -> None:
    n, n_dims = points.shape
    if probes.shape[1] != n_dims:
        raise ValueError("The points do not have the dimension of the space.")
    for j in range(n_dims):
        for i in range(n):
            both[j, i] = points[i, j]
        for i in range(len(probes)):
            both[j, n + i] = probes[i, j]


def blank_fingerprints(n_rounds: int, n_probes: int) -> Array:
    """Fingerprints that are yet to be recorded, which NaN stands for."""
    fingerprints = np.empty((n_rounds, n_probes))
    fingerprints.fill(np.nan)
    return fingerprints


@kernel
def has_blanks(fingerprints: Array) -> bool:
    """Whether any round's fingerprint is yet to be recorded."""
    n_blanks = 0
    for t in range(len(fingerprints)):
        n_blanks += np.isnan(fingerprints[t, 0])
    return n_blanks > 0


@kernel
def record_and_match(values: Array, fingerprints: Array) -> bool:
    """Whether no value is NaN or -inf, and the last columns equal the fingerprints.

    If the values are valid, blank fingerprints are first filled in from them.
    """
    n_faults = 0
    for t in range(len(values)):
        for i in range(values.shape[1]):  # with no way out, so that it vectorises
            n_faults += not values[t, i] > -np.inf
    if n_faults:
        return False
    n_points = values.shape[1] - fingerprints.shape[1]
    for t in range(len(fingerprints)):
        for i in range(fingerprints.shape[1]):
            if np.isnan(fingerprints[t, i]):
                fingerprints[t, i] = values[t, n_points + i]
            n_faults += fingerprints[t, i] != values[t, n_points + i]
    return n_faults == 0


def check_unchanged(now: Array, then: Array, times: Array) -> None:
    """Raise RuntimeError if fingerprints differ by more than rounding."""
    is_finite = then < np.inf
    size = np.abs(then).max(axis=1, keepdims=True, where=is_finite, initial=0)
    highest = then.max(axis=1, keepdims=True, where=is_finite, initial=-np.inf)
    spread = np.maximum(highest - then.min(axis=1, keepdims=True), 0)
    tolerance = _FLOAT32_ERROR * np.minimum(size, _MOST_SPREADS * spread)
    same = np.isclose(now, then, rtol=0, atol=tolerance + _FLOAT64_ERROR * size)
    if not same.all():
        raise RuntimeError(
            f"The loss of round {times[same.all(axis=1).argmin()]:.0f} now gives "
            "other values than it did at first. A loss function must treat each "
            "point by itself, and must not be random or read anything that "
            "changes and cannot be copied, such as a file or an attribute of a "
            "module or class. Bind such values: lambda s, c=config.value: ..."
        )
