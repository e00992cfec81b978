"""What integration and search need to know of a convex body."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from skhedge._numerics.arrays import Array
from skhedge._numerics.polyhedra import Slabs, solve_qp
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._pieces import Piece

_N_ALTERNATIONS = 20  # of projections, to guess a plane that separates two bodies
_MOST_ADMM_STEPS = 300  # Newton's method goes on from an unfinished step
_ADMM_TOLERANCE = 1e-12  # of the diameter
_IMBALANCE = 5  # the ratio of ADMM's residuals at which its penalty is changed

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
    def build(cls, origin: Array, axes: Array, scales: Array, slabs: Slabs) -> Frame:
        """From orthonormal `axes`, the extent along each, and slabs on the points."""
        basis = axes * scales[:, None]
        normals, low, high = slabs.seen_from(origin)
        inner = Slabs(normals @ basis.T, low, high)
        return cls(origin, basis, axes.T / scales, np.log(scales).sum(), inner)

    def moved_to(self, point: Array) -> Frame:
        """The same axes, with their origin at `point`."""
        return self._replace(origin=point, slabs=self.slabs.seen_from(self.to_z(point)))

    def to_points(self, z: Array) -> Array:
        """The points with coordinates z."""
        return self.origin + z @ self.basis

    def to_z(self, points: Array) -> Array:
        """The coordinates of points."""
        return (points - self.origin) @ self.inverse


class ConvexSpace(ContinuumSpace):
    """A convex body: every space is made of parts of these."""

    is_convex = True
    is_polyhedron = True  # whether the slabs of its frame are all there is to it
    _solves_programs = False  # whether `argmin_linear` solves a linear program a row
    _has_exact_steps = True  # whether `newton_step` is a formula or a finite method

    @cached_property
    def intrinsic_dims(self) -> int:
        """The set's own dimension."""
        return len(self.local_frame.basis)

    @property
    @abstractmethod
    def log_volume(self) -> float:
        """The logarithm of `volume`."""

    @property
    def volume(self) -> float:
        """The measure of the set in its own dimension."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_volume))

    @property
    def estimated(self) -> frozenset[str]:
        """Which of "volume" and "diameter" are estimates."""
        return frozenset()

    @cached_property
    def disjoint_pieces(self) -> tuple[Piece, ...]:
        return (Piece(self),)

    @property
    @abstractmethod
    def local_frame(self) -> Frame:
        """Coordinates around an interior point."""

    @property
    @abstractmethod
    def cubature_charts(self) -> list[Chart]:
        """Smooth maps that together cover the body once, in up to 3 dimensions."""

    @abstractmethod
    def argmin_linear(self, gradients: Array) -> Array:
        """For each row g, a point of the body that minimises g·s."""

    def newton_step(self, point: Array, hessian: Array, gradient: Array) -> Array:
        """The step z from `point` that minimises z H z / 2 + g z within the body."""
        return solve_qp(hessian, gradient, self.local_frame.moved_to(point).slabs)

    def _encloses(self, other: ConvexSpace) -> bool:
        """Whether `other` is proven to lie within this body."""
        normals = self.local_frame.slabs.normals @ self.local_frame.inverse.T
        return bool(
            self.contains_unchecked(
                other.argmin_linear(np.vstack([normals, -normals]))
            ).all()
        )

    def _misses(self, other: ConvexSpace) -> bool:
        """Whether a plane is found that has the two bodies on different sides."""
        near = self.local_frame.origin[None]
        for _ in range(_N_ALTERNATIONS):
            far = other.project_unchecked(near)
            near = self.project_unchecked(far)
        normals = np.vstack(
            [
                far - near,
                other.local_frame.origin - self.local_frame.origin,
                np.eye(self.n_dims),
                -np.eye(self.n_dims),
            ]
        )
        normals = normals @ self.local_frame.inverse @ self.local_frame.basis
        margins = np.vecdot(
            normals, other.argmin_linear(normals) - self.argmin_linear(-normals)
        )
        return bool(
            (
                (margins >= 0) & (np.abs(normals).max(axis=1) > 1e-9 * self.diameter)
            ).any()
        )

    @cached_property
    def inner_radius(self) -> float:
        """How far z can go from 0 in any direction."""
        normals, low, high = self.local_frame.slabs
        return (np.minimum(-low, high) / np.linalg.norm(normals, axis=1)).min()

    @property
    def middle_point(self) -> Array:
        return self.local_frame.origin

    @property
    def polyhedral_faces(self) -> Slabs | None:
        if not self.is_polyhedron:
            return None
        normals, low, high = self.local_frame.slabs
        normals = normals @ self.local_frame.inverse.T
        lengths = np.linalg.norm(normals, axis=1)
        flat = np.zeros(len(self.flat_directions))
        return Slabs(
            np.vstack([self.flat_directions, normals / lengths[:, None]]),
            np.append(flat, low / lengths),
            np.append(flat, high / lengths),
        )

    @cached_property
    def _span(self) -> tuple[Array, Array]:
        """Orthonormal axes, and how far the body reaches from its middle along each."""
        axes = (
            self.local_frame.basis
            / np.linalg.norm(self.local_frame.basis, axis=1)[:, None]
        )
        ends = [self.argmin_linear(way) - self.middle_point for way in (axes, -axes)]
        return axes, np.vecdot(axes, ends)

    def _lattice_sides(self, radius: float) -> list[int]:
        widths = np.ptp(self._span[1], axis=0) * math.sqrt(self.intrinsic_dims)
        steps = np.minimum(widths / (2 * radius), 1e300) * (1 - 1e-12)
        return [1 + math.ceil(k) if k > 0.5 else 1 for k in steps.tolist()]

    def _lattice_size(self, radius: float) -> int:
        """The most points that `_lattice` gives."""
        return math.prod(self._lattice_sides(radius))

    def _lattice(self, radius: float) -> Array:
        """Points, perhaps outside, that come within `radius` of all in the body."""
        axes, ends = self._span
        points = self.middle_point[None]
        for axis, (low, high), k in zip(axes, ends.T, self._lattice_sides(radius)):
            steps = np.linspace(low, high, k) if k > 1 else [(low + high) / 2]
            points = (points[:, None] + np.outer(steps, axis)).reshape(-1, self.n_dims)
        return points


def admm_step(
    body: ConvexSpace,
    project: Callable[[Array], Array],
    point: Array,
    hessian: Array,
    gradient: Array,
) -> Array:
    """`newton_step` by ADMM with balanced residuals (Boyd et al., 2011, 3.4.1)."""
    frame = body.local_frame
    free = np.linalg.solve(hessian, -gradient)
    if body.contains_unchecked(point + free[None] @ frame.basis)[0]:
        return free
    # The projection is Euclidean, so steps are taken in the set's own coordinates.
    curvatures, axes = np.linalg.eigh(frame.inverse @ hessian @ frame.inverse.T)
    curvatures = np.maximum(curvatures, 0)
    slope = frame.inverse @ gradient
    penalty = curvatures.mean() + np.linalg.norm(slope) / body.diameter
    step, dual = np.zeros((2, body.n_dims))
    for _ in range(_MOST_ADMM_STEPS):
        pull = (penalty * (step - dual) - slope) @ axes
        unconstrained = axes @ (pull / (curvatures + penalty))
        last = step
        step = project((point + unconstrained + dual)[None])[0] - point
        dual = dual + unconstrained - step
        violation = np.linalg.norm(unconstrained - step)
        movement = np.linalg.norm(step - last)
        if max(violation, movement) < _ADMM_TOLERANCE * body.diameter:
            break
        if violation > _IMBALANCE * movement:
            penalty, dual = 2 * penalty, dual / 2
        elif movement > _IMBALANCE * violation:
            penalty, dual = penalty / 2, 2 * dual
    return step @ frame.inverse


def hull_charts(vertices: Array, frame: Frame) -> list[Chart]:
    """Charts for the convex hull of `vertices`, one for each simplex in it."""
    return [partial(_collapse, simplex) for simplex in triangulate(vertices, frame)[0]]


def triangulate(vertices: Array, frame: Frame) -> tuple[Array, Array]:
    """Simplices that fill the convex hull of `vertices`, and their volumes."""
    z = frame.to_z(vertices)
    n = z.shape[1]
    if len(z) == n + 1:
        simplices = np.arange(n + 1)[None]
    else:  # joggled, since the faces of a box would otherwise be cut in ways that clash
        simplices = Delaunay(z, qhull_options="QJ Qbb").simplices
    sizes = np.abs(np.linalg.det(np.diff(z[simplices], axis=1)))
    solid = sizes > 1e-10 * sizes.max()
    volumes = sizes[solid] * np.exp(frame.log_jacobian) / math.factorial(n)
    return vertices[simplices[solid]], volumes


def _collapse(vertices: Array, cube: Array) -> tuple[Array, Array]:
    """Collapse the unit cube onto a simplex (Duffy, 1982)."""
    edges = np.diff(vertices, axis=0)
    steps = np.cumprod(cube, axis=1)
    size = np.linalg.svdvals(edges).prod()
    return vertices[0] + steps @ edges, size * steps[:, :-1].prod(axis=1)
