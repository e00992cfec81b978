"""Axis-aligned boxes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhedge._numerics.arrays import Array, finite_array, read_only
from skhedge._numerics.limits import within_limit
from skhedge._numerics.pointers import FunctionPointer, function_pointer
from skhedge._numerics.polyhedra import Slabs
from skhedge._numerics.sobol import sobol
from skhedge._saving import Record
from skhedge.spaces import _operations
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._convex import Chart, ConvexSpace, Frame
from skhedge.spaces._errors import EmptySetError


class Box(ConvexSpace):
    """The points with ``low <= s <= high`` in every coordinate.

    Parameters
    ----------
    low, high : float or array-like of shape (n_dims,)
        Opposite corners. Two numbers give an interval. A side may have zero
        width, which fixes that coordinate.

    Examples
    --------
    >>> from skhedge.spaces import Box
    >>> box = Box([0, 0], [4, 3])
    >>> box.volume, box.diameter
    (12.0, 5.0)
    >>> box.contains([[1, 1], [5, 1]])
    array([ True, False])
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        low = finite_array(low, "A box must be bounded, but low")
        high = finite_array(high, "A box must be bounded, but high")
        shapes = {low.shape, high.shape} - {()}
        if len(shapes) > 1 or max(low.ndim, high.ndim) > 1 or (0,) in shapes:
            raise ValueError(
                "low and high must be numbers or have the same shape (n_dims,), "
                f"got shapes {low.shape} and {high.shape}."
            )
        self.disjoint_boxes = np.array(np.broadcast_arrays(low, high)).reshape(1, 2, -1)
        self._corners = self.disjoint_boxes[0]
        within_limit(self._corners.shape[1], "coordinates")
        self._widths = self.high - self.low
        if self._widths.min() < 0:
            axis = self._widths.argmin()
            raise EmptySetError(
                f"The box is empty: in coordinate {axis}, low is {self.low[axis]} "
                f"and high is {self.high[axis]}."
            )
        self._free = np.flatnonzero(self._widths)

    @property
    def bounds(self) -> Array:
        """Lower and upper corner."""
        return read_only(self._corners)

    @property
    def low(self) -> Array:
        """The lower corner."""
        return self.bounds[0]

    @property
    def high(self) -> Array:
        """The upper corner."""
        return self.bounds[1]

    @property
    def volume(self) -> float:
        """The product of the sides that have width."""
        return float(self._widths[self._free].prod())

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`."""
        return float(np.log(self._widths[self._free]).sum())

    @property
    def diameter(self) -> float:
        """The length of the diagonal."""
        return float(np.linalg.norm(self._widths))

    def contains_unchecked(self, points: Array) -> Array:
        return np.all((self.low <= points) & (points <= self.high), axis=1)

    def project_unchecked(self, points: Array) -> Array:
        return np.clip(points, self.low, self.high)

    @cached_property
    def projection_pointer(self) -> FunctionPointer:
        return nearest_in_boxes(self._corners.ravel())

    def argmin_separable(self, best: Callable[[float], Array]) -> Array:
        return self.project_unchecked(best(0.0))

    def _stretch(self, cube: Array) -> Array:
        points = np.tile(self.low, (len(cube), 1))
        points[:, self._free] += cube * self._widths[self._free]
        return self.project_unchecked(points)

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        return self._stretch(rng.random((n_samples, len(self._free))))

    def even_points(self, n_nodes: int, rng: np.random.Generator) -> Array:
        return self._stretch(sobol(n_nodes, len(self._free), rng))

    @cached_property
    def local_frame(self) -> Frame:
        axes = np.eye(self.n_dims)[self._free]
        slabs = Slabs(axes, *self._corners[:, self._free])
        centre = self._corners.mean(axis=0)
        return Frame.build(centre, axes, self._widths[self._free], slabs)

    @property
    def cubature_charts(self) -> list[Chart]:
        return [self._chart]

    def _chart(self, cube: Array) -> tuple[Array, Array]:
        return self._stretch(cube), np.full(len(cube), self.volume)

    def _encloses(self, other: ConvexSpace) -> bool:
        return bool(self.contains_unchecked(other.bounds).all())

    def argmin_linear(self, gradients: Array) -> Array:
        return np.where(gradients < 0, self.high, self.low)

    def _record(self) -> Record:
        return {"low": self._corners[0], "high": self._corners[1]}

    def _restore(self, record: Record) -> None:
        Box.__init__(self, **record)

    @property
    def _content(self) -> tuple[float, ...]:
        return tuple(self._corners.flat)

    def __repr__(self) -> str:
        return f"Box({self.low.tolist()}, {self.high.tolist()})"


@_operations.bounding_box.register
def _bounding_box(space: ContinuumSpace) -> Box:
    return Box(*space.bounds)


@function_pointer
def nearest_in_boxes(s: Any, n: int, corners: Any, size: int) -> None:
    """Move s to the nearest box, if any. Each has n lower limits, then n upper."""
    if size == 0:
        return
    least, nearest = np.inf, 0
    if size > 2 * n:
        for box in range(0, size, 2 * n):
            distance = 0.0
            for i in range(n):
                gap = max(corners[box + i] - s[i], s[i] - corners[box + n + i], 0.0)
                distance += gap * gap
            if distance < least:
                least, nearest = distance, box
    for i in range(n):
        s[i] = min(max(s[i], corners[nearest + i]), corners[nearest + n + i])
