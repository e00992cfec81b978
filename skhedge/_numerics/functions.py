"""Call users' functions safely."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.snapshot import Snapshots, dump, is_plain_array, load

_FIX = (
    "It is given many points at once, as an array s of shape (n_points, n_dims). "
    "Write s[:, 0] for s[0], sum with axis=1, and use numpy.where for if. For "
    "example: lambda s: (s[:, 0] - 1) ** 2."
)


class UserFunction:
    """A snapshot of a function of many points, whose results are checked.

    It returns one number for each point, or with `vectors` one row. Given a
    table as well, it returns a row of such numbers for each row of the table.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        *,
        vectors: bool = False,
        n_arguments: int = 1,
        snapshots: Snapshots | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"The {role} must be a function, got {function!r}.")
        snapshots = snapshots or Snapshots()
        self._function = snapshots.take(function, n_arguments)
        self._copies, self._role, self._vectors = snapshots.copies, role, vectors

    def __call__(self, points: Array, *table: Array) -> Array:
        """The function's values, as floats."""
        n, n_dims = points.shape
        # With as many points as coordinates or rounds, a wrong shape could look right.
        while len(points) == n_dims or (table and len(points) == len(table[0])):
            points = np.vstack([points, points[:1]])
        try:
            # Column by column, sums over coordinates are several times faster.
            result = np.asarray(
                self._function(points.copy("F"), *(part.copy() for part in table))
            )
        except (TypeError, ValueError, IndexError) as error:
            if not table and self._works_on(points[0].copy()):
                raise ValueError(
                    f"The {self._role} function is written for one point. {_FIX}"
                ) from error
            raise
        shape = (len(table[0]), len(points)) if table else (len(points),)
        if self._vectors and result.ndim == 2:
            shape += result.shape[1:]
        if result.shape != shape and result.shape != (*shape, 1):
            raise ValueError(
                f"The {self._role} function returned shape {result.shape} for "
                f"{len(points)} points, but must return {shape}. {_FIX}"
            )
        if result.dtype.kind not in "fiub":
            raise ValueError(
                f"The {self._role} function must return real numbers, got {result.dtype}."
            )
        result = result.reshape(shape).astype(np.float64, copy=False)
        return result[:n].reshape(n, -1) if self._vectors else result[..., :n]

    def _works_on(self, point: Array) -> bool:
        try:
            self._function(point)
        except Exception:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserFunction) and self._function is other._function

    def __hash__(self) -> int:
        return id(self._function)

    def __repr__(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def __getstate__(self) -> tuple[Any, ...]:
        """Pickle by value, since a snapshot cannot be imported by name.

        Arrays are left to the outer pickle, which stores shared ones once.
        """
        return *dump(self._function, is_plain_array), self._role, self._vectors

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        code, arrays, self._role, self._vectors = state
        self._function = load(code, arrays)
