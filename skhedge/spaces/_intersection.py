"""Intersections of spaces, each as the most exact kind of space that it can be."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from skhedge._numerics.arrays import Array, read_only
from skhedge._saving import Record
from skhedge.spaces import _operations
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box
from skhedge.spaces._boxes import BoxUnion
from skhedge.spaces._convex import ConvexSpace
from skhedge.spaces._errors import EmptySetError
from skhedge.spaces._finite import ROUNDING, FiniteSpace, as_finite, lies_in
from skhedge.spaces._mapped import MappedSpace
from skhedge.spaces._pieces import Piece, restricted
from skhedge.spaces._polytope import Polytope
from skhedge.spaces._product import Product, inequalities
from skhedge.spaces._simplex import Simplex
from skhedge.spaces._sparse import SparseSimplex

_MOST_ALTERNATIONS = 500  # of Dykstra's method, which is slow only at a sharp corner
_SETTLED = 1e-12  # of the diameter: a smaller move ends it


@_operations.intersection.register
def _intersection(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace:
    """The points that are in both `a` and `b`."""
    if a.n_dims != b.n_dims:
        raise ValueError(
            f"Cannot intersect {a!r}, which has {a.n_dims} coordinates, with {b!r}, "
            f"which has {b.n_dims}."
        )
    try:
        return _common(a, b)
    except EmptySetError as error:
        raise EmptySetError(
            f"The intersection of {a!r} and {b!r} is empty. {error}"
        ) from error


def _common(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace:
    if a.disjoint_boxes is not None and b.disjoint_boxes is not None:
        return _of_boxes(a.disjoint_boxes, b.disjoint_boxes)
    if not b.is_bounded or a == b:
        return a
    if not a.is_bounded:
        return b
    for rule in _RULES:
        if found := rule(a, b) or rule(b, a):
            return found
    # Points are drawn from the smaller set, and tested against the other.
    if (b.intrinsic_dims, b.log_volume) < (a.intrinsic_dims, a.log_volume):
        a, b = b, a
    if a.disjoint_boxes is not None:  # less is rejected from a closer fit
        a = _of_boxes(a.disjoint_boxes, np.asarray(b.bounds, float)[None])
        if finite := _of_finite(a, b):
            return finite
    return Intersection(a, b)


def _of_boxes(first: Array, second: Array) -> ContinuumSpace:
    """The overlaps of the highest dimension: the others have no volume beside them."""
    low = np.maximum(first[:, None, 0], second[:, 0]).reshape(-1, first.shape[2])
    high = np.minimum(first[:, None, 1], second[:, 1]).reshape(low.shape)
    if len(low) == 1:
        return Box(low[0], high[0])
    dims = np.where((low <= high).all(axis=1), (low < high).sum(axis=1), -1)
    if dims.max() < 0:
        raise EmptySetError("Every overlap of their boxes is empty.")
    low = low[dims == dims.max()]
    high = high[dims == dims.max()]
    if len(low) == 1:
        return Box(low[0], high[0])
    return BoxUnion(list(map(Box, low, high))) if dims.max() else FiniteSpace(low)


def _of_finite(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace | None:
    finite = as_finite(a)
    return finite and finite._subset(lies_in(finite, b))


def _of_mapped(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace | None:
    if not isinstance(a, MappedSpace):
        return None
    return MappedSpace(a._function.snapshot, Preimage(a, b))


def _limits(a: Simplex, b: ContinuumSpace) -> tuple[Array, Array]:
    """The limits on each weight that both sets allow."""
    low, high = b._limits if isinstance(b, Simplex) else b.bounds
    return np.maximum(a._limits[0], low), np.minimum(a._limits[1], high)


def _of_sparse(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace | None:
    if not isinstance(a, SparseSimplex):
        return None
    _, _, most, buy_in, A, limits = a._rules
    further = None
    if isinstance(b, SparseSimplex):
        most = min(most, b._rules.most)
        buy_in = max(buy_in, b._rules.buy_in)
        further, b = (b._rules.A, b._rules.b), b._hull
    elif not isinstance(b, Box | Simplex):
        if not (further := inequalities(b)):
            raise ValueError(
                f"A SparseSimplex can be intersected with a finite set, a box, a "
                f"simplex or a polytope, but not with {b!r}."
            )
        b = a._hull
    if further:
        A = np.vstack([A, further[0]])
        limits = np.append(limits, further[1])
    low, high = _limits(a._hull, b)
    Simplex(a.n_dims, low, high)  # which says so if the limits leave nothing
    return SparseSimplex(a.n_dims, most, low, high, buy_in=buy_in, A=A, b=limits)


def _of_simplex(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace | None:
    if isinstance(a, Simplex) and isinstance(b, Box | Simplex):
        return Simplex(a.n_dims, *_limits(a, b))
    return None


def _of_product(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace | None:
    """Factor by factor, if `b` is a product that divides at the same coordinate."""
    if not isinstance(a, Product):
        return None
    first, second = a.factors
    n = first.n_dims
    if isinstance(b, Box):
        parts = Box(*b.bounds[:, :n]), Box(*b.bounds[:, n:])
        return _common(first, parts[0]) * _common(second, parts[1])
    if isinstance(b, Product) and b.factors[0].n_dims == n:
        return _common(first, b.factors[0]) * _common(second, b.factors[1])
    return None


def _of_nested(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace | None:
    """`a`, if it is proven to lie within a box or a curved body `b`."""
    if isinstance(b, Box):
        return a if b.contains(a.bounds).all() else None
    if isinstance(a, ConvexSpace) and isinstance(b, ConvexSpace):
        return a if not b.is_polyhedron and b._encloses(a) else None
    return None


def _of_polyhedra(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace | None:
    if (first := inequalities(a)) and (second := inequalities(b)):
        return Polytope(*map(np.concatenate, zip(first, second)))
    return None


def _of_intersection(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace | None:
    """A box narrows the set that points are drawn from, and may flatten it."""
    if type(a) is Intersection and isinstance(b, Box):
        drawn = _common(a._whole, b)
        if type(drawn) is not Intersection:
            return _common(drawn, a._other)
    return None


_RULES = (
    _of_finite,
    _of_mapped,
    _of_sparse,
    _of_simplex,
    _of_product,
    _of_nested,
    _of_polyhedra,
    _of_intersection,
)


def _ends_within(segment: Box, A: Array, b: Array) -> Array:
    """The ends of the part of a segment along an axis where ``A @ s <= b``.

    They coincide if that part is a point or nothing.
    """
    [axis] = segment._free
    ends = segment.bounds.copy()
    slopes = A[:, axis]
    fixed = np.delete(A, axis, 1) * np.delete(segment.low, axis)
    room = b - fixed.sum(axis=1)
    low = np.max(room[slopes < 0] / slopes[slopes < 0], initial=segment.low[axis])
    high = np.min(room[slopes > 0] / slopes[slopes > 0], initial=segment.high[axis])
    if (room < -ROUNDING * np.abs(fixed).sum(axis=1))[slopes == 0].any():
        high = low
    ends[:, axis] = low, max(low, high)
    return segment.project_unchecked(ends)


class Intersection(ContinuumSpace):
    """What ``&`` makes of spaces whose common part is of no simpler kind.

    Examples
    --------
    >>> from skhedge.spaces import Ball, Box
    >>> quarter = Ball([0, 0], 1) & Box([0, 0], [2, 2])
    >>> round(quarter.volume, 2), quarter.is_convex
    (0.79, True)
    """

    def __init__(self, whole: ContinuumSpace, other: ContinuumSpace) -> None:
        self._whole, self._other = whole, other
        self.is_convex = whole.is_convex and other.is_convex
        self.disjoint_pieces, self.covering_pieces = restricted(
            whole.parameter_space, self._cut
        )

    def _cut(self, piece: Piece) -> Piece:
        other = self._other
        is_solid = other.intrinsic_dims == other.n_dims
        if is_solid and isinstance(other, ConvexSpace) and other._encloses(piece.body):
            return piece
        is_segment = type(piece.body) is Box and piece.body.intrinsic_dims == 1
        if is_segment and (limits := inequalities(other)):
            low, high = _ends_within(piece.body, *limits)
            if (low < high).any():
                return Piece(Box(low, high), piece.holes, piece.tests)
            if not other.contains([low, high]).any():
                return Piece(piece.body, holes=(piece.body,))  # proven to be empty
        return Piece(piece.body, piece.holes, (*piece.tests, other.contains))

    @cached_property
    def bounds(self) -> Array:
        """Lower and upper corner of a box around the set."""
        return read_only(np.clip(self._other.bounds, *self._whole.bounds))

    @cached_property
    def fatness(self) -> float:
        """The share of the smallest piece, if all are convex."""
        if self.is_convex or any(piece.masked for piece in self.covering_pieces):
            return float(self.is_convex)
        least = min(piece.log_volume for piece in self.covering_pieces)
        return 0.0 if "volume" in self.estimated else np.exp(least - self.log_volume)

    def contains_unchecked(self, points: Array) -> Array:
        return self._whole.contains(points) & self._other.contains(points)

    def project_unchecked(self, points: Array) -> Array:
        """On a convex set, by Dykstra's alternating projections."""
        if not (self.is_convex and self.disjoint_pieces[0].masked):
            return super().project_unchecked(points)
        near = points
        first, second = np.zeros((2, *points.shape))
        for _ in range(_MOST_ALTERNATIONS):
            far = self._other.project(near + first)
            first = near + first - far
            last = near
            near = self._whole.project(far + second)
            second = far + second - near
            moved = np.abs([near - last, near - far]).max(initial=0)
            if moved <= _SETTLED * self._whole.diameter_bound:
                break
        piece = self.disjoint_pieces[0]
        if (outside := ~piece.keeps(near)).any():
            inside = np.tile(piece.landmarks.mean(axis=0), (outside.sum(), 1))
            inside = piece.body.project_unchecked(inside)
            near[outside] = piece.towards(inside, near[outside])
        return near

    @property
    def has_rungs(self) -> bool:
        return self._whole.has_rungs

    def neighbours(self, point: Array) -> Array:
        return self._whole.parameter_space.neighbours(point)

    def _record(self) -> Record:
        return {"whole": self._whole, "other": self._other}

    def _restore(self, record: Record) -> None:
        type(self).__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        return frozenset([self._whole, self._other])

    def __repr__(self) -> str:
        return f"({self._whole!r}) & ({self._other!r})"


class Preimage(Intersection):
    """The parameters that the `MappedSpace` `whole` takes into `other`."""

    def __init__(self, whole: ContinuumSpace, other: ContinuumSpace) -> None:
        super().__init__(whole, other)
        self.is_convex = False

    def _cut(self, piece: Piece) -> Piece:
        return Piece(piece.body, piece.holes, (*piece.tests, self._test))

    def _test(self, points: Array) -> Array:
        return self._other.contains(self._whole.to_actions(points))

    @cached_property
    def bounds(self) -> Array:
        """Lower and upper corner of a box around the set."""
        return self._whole.parameter_space.bounds

    def contains_unchecked(self, points: Array) -> Array:
        inside = self._whole.parameter_space.contains(points)
        if inside.any():
            inside[inside] = self._test(points[inside])
        return inside

    @property
    def _content(self) -> Hashable:
        return self._whole, self._other

    def __repr__(self) -> str:
        return f"Preimage({self._whole!r}, {self._other!r})"
