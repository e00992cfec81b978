"""Turn what callers pass into arrays, with errors that name the cause."""

import sys
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skhedge._numerics.jit import kernel

Array = NDArray[Any]
Seed = int | np.random.Generator | np.random.RandomState | None
FLOAT = np.dtype(np.float64)
_LARGEST_FLOAT = sys.float_info.max


def is_finite_number(value: Any) -> bool:
    """Whether `value` is a Python int or float that is finite as a float."""
    return isinstance(value, (float, int)) and abs(value) <= _LARGEST_FLOAT


def for_kernels(array: Array) -> Array:
    """`array`, or a copy if it is not writable and in C order, as kernels expect."""
    return array if array.flags.carray else array.copy()


def finite_array(values: Any, name: str) -> Array:
    """Copy `values` to a C-ordered float64 array, and refuse NaN and infinity."""
    if is_finite_number(values):
        return np.array(float(values))
    try:
        array = np.asarray(values)
        if array.dtype == FLOAT:
            array = array.copy()
        elif array.dtype.kind in "cmM":
            raise TypeError(f"got {array.dtype}")
        else:
            array = array.astype(np.float64, "C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from error
    first = first_not_finite(array.ravel())
    if first >= 0:
        what = "NaN" if np.isnan(array.flat[first]) else "infinity"
        raise ValueError(f"{name} contains {what}{locate(first, array.shape)}.")
    return array


@kernel
def first_not_finite(values: Array) -> int:
    """The index of the first NaN or infinity, or -1."""
    count = 0
    for i in range(len(values)):  # with no way out, so that it vectorises
        count += not abs(values[i]) < np.inf
    if count:
        for i in range(len(values)):
            if not np.isfinite(values[i]):
                return i
    return -1


def locate(flat_index: int, shape: tuple[int, ...]) -> str:
    """Say where an element is, for the end of an error message."""
    index = [int(i) for i in np.unravel_index(flat_index, shape)]
    if len(index) == 2:
        return f" at row {index[0]}, column {index[1]}"
    return f" at index {', '.join(map(str, index))}" if index else ""


def check_points(points: Any, n_dims: int) -> Array:
    """Give `points` the shape (n_points, n_dims); one point may come as a vector."""
    array = finite_array(points, "points")
    if array.ndim > 2 or np.atleast_2d(array).shape[1] != n_dims:
        raise ValueError(
            f"points must have shape (n_points, {n_dims}), got {array.shape}."
        )
    return np.atleast_2d(array)


def check_action(action: Any, n_dims: int, name: str = "The action") -> Array:
    """Give one point the shape (n_dims,)."""
    array = finite_array(action, name)
    if array.size != n_dims:
        raise ValueError(f"{name} must have shape ({n_dims},), got {array.shape}.")
    return array.ravel()


def seed_of(random_state: Seed) -> int:
    """The number by which all draws of a learner are addressed."""
    return int(np.random.default_rng(random_state).integers(2**62))


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if type(value) is not int and not isinstance(value, np.integer):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def check_positive(value: Any, name: str) -> float:
    """Return `value` if it is a finite number above 0."""
    if not (isinstance(value, float | Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a finite number above 0, got {value!r}.")
    return float(value)


def summed(values: Array) -> float:
    """The sum of a vector. For one number, NumPy's takes ten times as long."""
    return values.item() if len(values) == 1 else float(values.sum())


def read_only(array: Array) -> Array:
    """A view of `array` that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


class Value:
    """An object that is never changed once built, so that it can be shared."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some attributes replaced."""
        new = object.__new__(type(self))
        new.__dict__ = self.__dict__ | changes
        return new
