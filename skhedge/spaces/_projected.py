"""A user's convex set, known by its projection, as a convex body for searches."""

from functools import cached_property, partial
from itertools import product
from typing import NoReturn

import numpy as np

from skhedge._numerics.arrays import Array
from skhedge._numerics.pointers import FunctionPointer, interpreted
from skhedge.spaces import _operations
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box
from skhedge.spaces._convex import ConvexSpace, Frame, admm_step
from skhedge.spaces._pieces import Piece
from skhedge.spaces._polytope import Polytope
from skhedge.spaces._simplex import Simplex

_N_RANDOM_PROBES = 32  # pairs of opposite directions, beyond those of the axes
_FLAT = 1e-7  # a width under this share of the bounds is the projection's own error
# Shares of the way to the centre: from rounding error up to an iterative solver's.
_NUDGES = 1e-15, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5
_SAFETY = 1000  # on the nudge that known points need, for those not yet projected
_N_HALVINGS = 40  # of a bisection, down to 1e-12
_FAR = 100  # diameters, from which the nearest point is about the extreme one
_N_CHORD_STEPS = 12  # the estimate of a diameter settles in a few
_MOST_CORNER_DIMS = 10  # in which the 2^n corners of a box are listed


class ProjectedBody(ConvexSpace):
    """What search and proofs need of a convex set, from its public methods.

    Integrals are taken on `outer`, a built-in body around the set in the same plane.
    """

    is_polyhedron = False
    _has_exact_steps = False

    def __init__(self, space: ContinuumSpace) -> None:
        self._space = space
        self._box = Box(*space.bounds)
        self._argmin_linear = getattr(space, "argmin_linear", None)
        self._boundary, normals = self._explore()
        mean = self._boundary.mean(axis=0)
        middle = self._box.middle_point
        # In a symmetric set, rounding in the mean would spoil the zeros of actions.
        is_central = np.abs(mean - middle) <= _NUDGES[1] * np.ptp(self.bounds, axis=0)
        self._centre = np.where(is_central, middle, mean)
        if not self.contains_unchecked(self._centre[None])[0]:
            raise ValueError(
                f"{type(space).__name__} says that it is convex, but contains rejects "
                f"{self._centre}, a mean of points that project gave. If the set is "
                "flat, contains must allow for rounding."
            )
        self.outer = self._enclosure(normals)

    def _call(self, name: str, points: Array) -> Array:
        """A method of the user's that gives a point for each row."""
        found = np.array(getattr(self._space, name)(points.copy()), float)
        if found.shape != points.shape or not np.isfinite(found).all():
            raise ValueError(
                f"{type(self._space).__name__}.{name} must return a finite point for "
                f"each row, of shape {points.shape}, got {found!r}."
            )
        return found

    def _explore(self) -> tuple[Array, Array]:
        """Points that span the set, and the normals of the plane that it lies in."""
        frame = self._box.local_frame
        rng = np.random.default_rng(0)
        n = len(frame.basis)
        ways = np.vstack([np.eye(n), rng.standard_normal((_N_RANDOM_PROBES, n))])
        steps, middle = ways @ frame.basis, frame.origin
        points = np.empty((0, self.n_dims))
        n_normals = -1
        while True:
            found = self._call("project", middle + np.vstack([steps, -steps]))
            points = np.vstack([points, found])
            middle = points.mean(axis=0)
            z = (points - middle) @ frame.inverse
            _, spreads, axes = np.linalg.svd(z / np.sqrt(len(z)), full_matrices=False)
            normals = axes[spreads < _FLAT] @ frame.inverse.T
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            if len(normals) in (0, n_normals):
                return points, normals
            # A direction is flat only if steps along it are projected straight back.
            steps = self._box.diameter * normals
            n_normals = len(normals)

    def _enclosure(self, normals: Array) -> ConvexSpace:
        """The part of the bounding box that lies in the plane with these normals."""
        n = self.n_dims
        low, high = self.bounds
        if not len(normals):
            return self._box
        if len(normals) == 1 and np.ptp(np.append(self._boundary.sum(1), 1)) < _FLAT:
            return Simplex(n, low, high)
        rows = np.vstack([np.eye(n), normals])
        levels = normals @ self._centre
        limits = np.concatenate([high, levels, -low, -levels])
        return Polytope(np.vstack([rows, -rows]), limits)

    @cached_property
    def piece(self) -> Piece:
        """The whole set. Without true minimisers of linear functions it is masked.

        Those of `outer` then give lower bounds, but are not taken for solutions.
        """
        return Piece(self, tests=() if self._argmin_linear else (self._space.contains,))

    @property
    def bounds(self) -> Array:
        return self._box.bounds

    @property
    def log_volume(self) -> float:
        return self._space.log_volume

    @property
    def diameter(self) -> float:
        """A proven upper bound."""
        return self.outer.diameter

    @property
    def estimated(self) -> frozenset[str]:
        return frozenset(["volume", "diameter"])

    def longest_chord(self) -> float:
        """The diameter, as far as it is found by moving the ends of chords apart."""
        chords = self._boundary[-2 * _N_RANDOM_PROBES :] - self._centre
        for _ in range(_N_CHORD_STEPS):
            lengths = np.linalg.norm(chords, axis=1, keepdims=True)
            steps = _FAR * self.diameter * chords / np.where(lengths > 0, lengths, 1)
            chords = self._call("project", self._centre + steps)
            chords -= self._call("project", self._centre - steps)
        return float(np.linalg.norm(chords, axis=1).max())

    @cached_property
    def local_frame(self) -> Frame:
        return self.outer.local_frame.moved_to(self._centre)

    @property
    def cubature_charts(self) -> NoReturn:
        raise NotImplementedError("Integrals are taken on the outer body.")

    @cached_property
    def inner_radius(self) -> float:
        """That of the ball in the hull of the farthest points along the axes."""
        basis = self.local_frame.basis
        ways = np.vstack([basis, -basis])
        low, high = 0.0, self.outer.inner_radius
        for _ in range(_N_HALVINGS):
            middle = (low + high) / 2
            if self.contains_unchecked(self._centre + middle * ways).all():
                low = middle
            else:
                high = middle
        return low / np.sqrt(len(basis))

    def contains_unchecked(self, points: Array) -> Array:
        if not len(points):
            return np.zeros(0, bool)
        return np.array(self._space.contains(points), bool)

    def project_unchecked(self, points: Array) -> Array:
        if not len(points):
            return points.copy()
        points = self._call("project", points)
        self._nudge(points)
        return points

    @cached_property
    def projection_pointer(self) -> FunctionPointer:
        """With a fixed nudge: a call of `contains` would double a round's time."""
        project, centre = self._space.project, self._centre
        pushed_out = self._boundary + _SAFETY * _NUDGES[0] * (self._boundary - centre)
        if self.contains_unchecked(pushed_out).all():  # `contains` allows for rounding
            return interpreted(lambda point: project(point[None])[0])
        share = min(_SAFETY * self._nudge(self._boundary.copy()), _NUDGES[-1])
        kept = np.full(self.n_dims, 1 - share)
        shift = share * centre
        return interpreted(lambda point: kept * project(point[None])[0] + shift)

    def _nudge(self, points: Array) -> float:
        """Move inwards the points that are just outside; give a share that suffices."""
        for share in _NUDGES:
            outside = ~self.contains_unchecked(points)
            if not outside.any():
                return share
            points[outside] += share * (self._centre - points[outside])
        raise ValueError(
            f"{type(self._space).__name__}.project gave {points[outside][0]}, which "
            "contains says is not in the set."
        )

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        """Starts for a search, which need not be uniform: mixes of known points."""
        pairs = self._boundary[rng.integers(len(self._boundary), size=(n_samples, 2))]
        weights = rng.dirichlet(np.ones(3), n_samples)[:, :2]
        return self._centre + np.einsum("ij,ijk->ik", weights, pairs - self._centre)

    def argmin_linear(self, gradients: Array) -> Array:
        if self._argmin_linear is None:
            return self.outer.argmin_linear(gradients)
        points = np.tile(self._centre, (len(gradients), 1))
        sizes = np.abs(gradients).max(axis=1)
        if (sloping := sizes > 0).any():  # the user's formula may divide by the norm
            directions = gradients[sloping] / sizes[sloping, None]
            points[sloping] = self._call("argmin_linear", directions)
        return points

    def newton_step(self, point: Array, hessian: Array, gradient: Array) -> Array:
        return admm_step(self, partial(self._call, "project"), point, hessian, gradient)

    def _encloses(self, other: ConvexSpace) -> bool:
        if self.n_dims > _MOST_CORNER_DIMS:
            return False
        corners = np.array(list(product(*other.bounds.T)))
        return bool(self.contains_unchecked(corners).all())


_operations.projected_body.register(ContinuumSpace, ProjectedBody)
