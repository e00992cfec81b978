"""Call users' functions safely."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Self

import numpy as np

from skhedge._numerics.arrays import FLOAT, Array
from skhedge._numerics.snapshot import Snapshots, is_installed

_FIX = (
    "It is given many points at once, as an array s of shape (n_points, n_dims). "
    "Write s[:, 0] for s[0], sum with axis=1, and use numpy.where for if. For "
    "example: lambda s: (s[:, 0] - 1) ** 2."
)


class FrozenFunction:
    """A snapshot of a function, which later changes to its variables do not reach."""

    __slots__ = ("_copies", "_function", "_role")

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        n_arguments: int = 1,
        snapshots: Snapshots | None = None,
    ) -> None:
        snapshots = snapshots or Snapshots()
        self._function: Callable[..., Any]
        if type(function) is FunctionType:
            self._function = snapshots.take_function(function, n_arguments)
        elif callable(function):
            method = type(function).__call__
            if isinstance(method, FunctionType) and not is_installed(method):
                function = MethodType(method, function)  # to keep its globals too
            self._function = snapshots.take(function)
        else:
            raise TypeError(f"The {role} must be a function, got {function!r}.")
        self._copies, self._role = snapshots.copies or None, role

    def __call__(self, *arguments: Any) -> Any:
        """The function's result."""
        return self._function(*arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenFunction) and self._function is other._function

    def __hash__(self) -> int:
        return id(self._function)

    def __repr__(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    @property
    def snapshot(self) -> Callable[..., Any]:
        """The copy itself."""
        return self._function

    @classmethod
    def of_snapshot(cls, snapshot: Callable[..., Any], role: str) -> Self:
        """From a function that is a snapshot already."""
        new = cls.__new__(cls)
        new._function, new._role = snapshot, role
        return new

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of_snapshot, (self._function, self._role)


class UserFunction(FrozenFunction):
    """A snapshot of a function of many points, whose results are checked.

    It returns one number for each point. Given a table as well, it returns a row
    of such numbers for each row of the table.
    """

    __slots__ = ()
    _vectors = False

    def __call__(self, points: Array, *table: Array) -> Array:
        """The function's values, as floats."""
        # Column by column, sums over coordinates are several times faster.
        return self.on_copy(points.copy("F"), table)

    def on_copy(self, points: Array, table: tuple[Array, ...] = ()) -> Array:
        """The same, for a copy of the points, which the function may overwrite."""
        n, n_dims = points.shape
        shape = (len(table[0]), n) if table else (n,)
        # With as many points as coordinates or rounds, a wrong shape could look right.
        if n == n_dims or (table and n == shape[0]):
            values = self(np.vstack([points, points[:1]]), *table)
            return values[:, :n] if table else values[:n]
        try:
            if table:
                result = self._function(points, *map(np.array, table))
            else:
                result = self._function(points)
        except (TypeError, ValueError, IndexError) as error:
            if not table and self._works_on(points[0].copy()):
                message = f"The {self._role} function is written for one point. {_FIX}"
                raise ValueError(message) from error
            raise
        result = np.asarray(result)
        if result.shape == shape and result.dtype == FLOAT and not self._vectors:
            return result
        return self._conformed(result, shape)

    def _conformed(self, result: Array, shape: tuple[int, ...]) -> Array:
        if self._vectors:
            shape += result.shape[len(shape) :][:1] or (1,)
        flat = shape[:-1] if self._vectors else shape
        if result.shape not in (shape, (*shape, 1), flat):
            raise ValueError(
                f"The {self._role} function returned shape {result.shape}, but must "
                f"return {shape}. {_FIX}"
            )
        if result.dtype.kind not in "fiub":
            raise ValueError(
                f"The {self._role} function must return real numbers, "
                f"got {result.dtype}."
            )
        return result.reshape(shape).astype(np.float64, copy=False)

    def _works_on(self, point: Array) -> bool:
        try:
            self._function(point)
        except Exception:
            return False
        return True


class VectorFunction(UserFunction):
    """A `UserFunction` that returns a row for each point."""

    __slots__ = ()
    _vectors = True
