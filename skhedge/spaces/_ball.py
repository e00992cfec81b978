"""Euclidean balls."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtri

from skhedge._numerics.arrays import Array, finite_array, read_only
from skhedge._numerics.limits import within_limit
from skhedge._numerics.pointers import FunctionPointer, applied, function_pointer
from skhedge._numerics.polyhedra import Slabs
from skhedge._numerics.sobol import sobol
from skhedge._saving import Record
from skhedge.spaces._convex import Chart, ConvexSpace, Frame


class Ball(ConvexSpace):
    """The points within `radius` of `center`.

    Parameters
    ----------
    center : array-like of shape (n_dims,)
    radius : float

    Examples
    --------
    >>> from skhedge.spaces import Ball
    >>> Ball([0, 0], 5).project([[6, 8]])
    array([[3., 4.]])
    >>> ring = Ball([0, 0], 2) - Ball([0, 0], 1)
    >>> round(ring.volume, 4)
    9.4248
    """

    is_polyhedron = False

    def __init__(self, center: ArrayLike, radius: float) -> None:
        self._center = np.atleast_1d(finite_array(center, "center"))
        size = finite_array(radius, "A ball must be bounded, but radius")
        if self._center.ndim > 1 or not self._center.size:
            raise ValueError(
                f"center must have shape (n_dims,), got {np.shape(center)}."
            )
        if size.ndim or size <= 0:
            raise ValueError(
                f"The ball is empty: radius must be a number above 0, got {radius}."
            )
        within_limit(len(self._center), "coordinates")
        self._radius, self._shape = float(size), np.append(self._center, size)

    @property
    def center(self) -> Array:
        """The centre."""
        return read_only(self._center)

    @property
    def radius(self) -> float:
        """The radius."""
        return self._radius

    @property
    def bounds(self) -> Array:
        """Lower and upper corner of the smallest box around the ball."""
        return read_only(self._center + np.array([[-self.radius], [self.radius]]))

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`."""
        half = self.n_dims / 2
        return half * (math.log(math.pi) + 2 * math.log(self.radius)) - math.lgamma(
            half + 1
        )

    @property
    def diameter(self) -> float:
        """Twice the radius."""
        return 2 * self.radius

    def contains_unchecked(self, points: Array) -> Array:
        slack = 1e-15 * self.n_dims * np.abs(self.bounds).max()
        return np.linalg.norm(points - self._center, axis=1) <= self.radius + slack

    def project_unchecked(self, points: Array) -> Array:
        return applied(self.projection_pointer, points)

    @cached_property
    def projection_pointer(self) -> FunctionPointer:
        return _nearest(self._shape)

    def _drop_two(self, normals: Array) -> Array:
        """A sphere seen with two coordinates left out is a uniform ball."""
        normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        return self._center + self.radius * normals[:, :-2]

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        return self._drop_two(rng.standard_normal((n_samples, self.n_dims + 2)))

    def even_points(self, n_nodes: int, rng: np.random.Generator) -> Array:
        return self._drop_two(ndtri(sobol(n_nodes, self.n_dims + 2, rng)))

    @cached_property
    def local_frame(self) -> Frame:
        axes = np.eye(self.n_dims)
        scales = np.full(self.n_dims, self.radius)
        return Frame.build(self._center, axes, scales, Slabs(axes, *self.bounds))

    @property
    def cubature_charts(self) -> list[Chart]:
        return [self._polar]

    def _polar(self, cube: Array) -> tuple[Array, Array]:
        """Polar or spherical coordinates, with a radius that has a sign."""
        r = self.radius * (2 * cube[:, 0] - 1)
        angles = np.pi * cube[:, 1:].T
        steps = r[:, None]
        element = np.full(len(cube), 2 * self.radius)
        for angle in angles:
            last = steps[:, -1]
            element = element * np.pi * np.abs(last)
            steps = np.column_stack(
                [steps[:, :-1], last * np.cos(angle), last * np.sin(angle)]
            )
        return self._center + steps, element

    def argmin_linear(self, gradients: Array) -> Array:
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
        return self._center - self.radius * gradients / np.where(
            lengths > 0, lengths, 1
        )

    def newton_step(self, point: Array, hessian: Array, gradient: Array) -> Array:
        """Raise the curvature until the minimiser is in the ball."""
        z = self.local_frame.to_z(point)
        curvatures, axes = np.linalg.eigh(hessian)
        pull, extra = (hessian @ z - gradient) @ axes, 0.0
        if np.linalg.norm(pull / curvatures) > 1:
            most = 2 * np.linalg.norm(pull)
            extra = brentq(
                lambda x: 1 / np.linalg.norm(pull / (curvatures + x)) - 1,
                0,
                most,
                xtol=1e-18 * most,
            )
        return axes @ (pull / (curvatures + extra)) - z

    def _encloses(self, other: ConvexSpace) -> bool:
        if isinstance(other, Ball):
            return bool(
                np.linalg.norm(other.center - self.center) + other.radius <= self.radius
            )
        corner = np.abs(other.bounds - self.center).max(axis=0)
        return bool(np.linalg.norm(corner) <= self.radius)

    def _record(self) -> Record:
        return {"center": self._center, "radius": self._radius}

    def _restore(self, record: Record) -> None:
        Ball.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        return (*self._center, self.radius)

    def __repr__(self) -> str:
        return f"Ball({self._center.tolist()}, {self.radius})"


@function_pointer
def _nearest(s: Any, n: int, shape: Any, size: int) -> None:
    """Move s into the ball whose centre and radius are `shape`."""
    largest = squares = 0.0
    for i in range(n):
        largest = max(largest, abs(s[i] - shape[i]))
    inverse = 1 / max(largest, shape[n])  # so that squares stay finite
    for i in range(n):
        squares += ((s[i] - shape[i]) * inverse) ** 2
    share = shape[n] * inverse / np.sqrt(squares)
    if share < 1:
        for i in range(n):
            s[i] = shape[i] + share * (s[i] - shape[i])
