"""What integration and search need to know of a convex body."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from skhedge._numerics.arrays import Array
from skhedge._numerics.polyhedra import Slabs
from skhedge.spaces._base import ContinuumSpace, Piece

# Maps the unit cube onto part of a body, and gives the volume element there.
Chart = Callable[[Array], tuple[Array, Array]]


class Frame(NamedTuple):
    """Coordinates z of order one, in which a body has full dimension.

    A point is ``origin + z @ basis``, and the body lies within `slabs`.
    """

    origin: Array
    basis: Array
    inverse: Array
    log_jacobian: float
    slabs: Slabs

    @classmethod
    def build(cls, origin: Array, axes: Array, scales: Array, slabs: Slabs) -> "Frame":
        """From orthonormal `axes`, the extent along each, and slabs on the points."""
        basis = axes * scales[:, None]
        normals, low, high = slabs.seen_from(origin)
        inner = Slabs(normals @ basis.T, low, high)
        return cls(origin, basis, axes.T / scales, np.log(scales).sum(), inner)

    def moved_to(self, point: Array) -> "Frame":
        """The same axes, with their origin at `point`."""
        return self._replace(origin=point, slabs=self.slabs.seen_from(self.to_z(point)))

    def to_points(self, z: Array) -> Array:
        """The points with coordinates z."""
        return self.origin + z @ self.basis

    def to_z(self, points: Array) -> Array:
        """The coordinates of points."""
        return (points - self.origin) @ self.inverse


class ConvexSpace(ContinuumSpace):
    """A convex body: the stuff that every space is pieced together from."""

    is_convex = True

    @cached_property
    def intrinsic_dims(self) -> int:
        """The set's own dimension."""
        return len(self._frame.basis)

    @property
    def volume(self) -> float:
        """The measure of the set in its own dimension."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_volume))

    @property
    def _pieces(self) -> tuple[Piece, ...]:
        return (Piece(self),)

    @property
    @abstractmethod
    def _frame(self) -> Frame:
        """Coordinates around an interior point."""

    @property
    @abstractmethod
    def _charts(self) -> list[Chart]:
        """Smooth maps that together cover the body once; asked for up to 3 dimensions."""

    @abstractmethod
    def _argmin_linear(self, gradients: Array) -> Array:
        """For each row g, a point of the body that minimises g·s."""

    def _nodes(self, n_nodes: int, rng: np.random.Generator) -> Array:
        """Points of equal weight that integrate the uniform distribution well."""
        return self._sample(n_nodes, rng)


def hull_charts(vertices: Array, frame: Frame) -> list[Chart]:
    """Charts for the convex hull of `vertices`, one for each simplex in it."""
    z = frame.to_z(vertices)
    if len(z) == z.shape[1] + 1:
        return [partial(_collapse, vertices)]
    simplices = Delaunay(z).simplices
    sizes = np.abs(np.linalg.det(np.diff(z[simplices], axis=1)))
    return [partial(_collapse, vertices[s]) for s in simplices[sizes > 1e-12 * sizes.max()]]


def _collapse(vertices: Array, cube: Array) -> tuple[Array, Array]:
    """Collapse the unit cube onto a simplex (Duffy, 1982)."""
    edges, steps = np.diff(vertices, axis=0), np.cumprod(cube, axis=1)
    size = abs(np.linalg.qr(edges.T, mode="r").diagonal().prod())
    return vertices[0] + steps @ edges, size * steps[:, :-1].prod(axis=1)
