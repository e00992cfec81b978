"""Cartesian products of spaces."""

import math
from collections.abc import Hashable
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from skhedge._numerics.arrays import Array, read_only
from skhedge._numerics.limits import within_limit
from skhedge._numerics.polyhedra import Slabs
from skhedge._saving import Record
from skhedge.spaces import _operations
from skhedge.spaces._base import ContinuumSpace
from skhedge.spaces._box import Box
from skhedge.spaces._boxes import BoxUnion
from skhedge.spaces._convex import Chart, ConvexSpace, Frame, admm_step
from skhedge.spaces._euclidean import Euclidean
from skhedge.spaces._finite import FiniteSpace, as_finite
from skhedge.spaces._pieces import Piece, Pieces
from skhedge.spaces._polytope import _MOST_EXACT, Polytope
from skhedge.spaces._simplex import Simplex


def _pairs(first: Array, second: Array) -> Array:
    """Each row of `first` joined to each row of `second`, along the last axis."""
    i, j = np.indices((len(first), len(second))).reshape(2, -1)
    return np.concatenate([first[i], second[j]], axis=-1)


def inequalities(space: ContinuumSpace) -> tuple[Array, Array] | None:
    """A and b of ``A @ s <= b``, if the space is a built-in polyhedron."""
    if isinstance(space, Polytope):
        return space._given
    if isinstance(space, ConvexProduct):
        first, second = map(inequalities, space.factors)
        if first is None or second is None:
            return None
        return block_diag(first[0], second[0]), np.append(first[1], second[1])
    if isinstance(space, Box):
        rows = np.eye(space.n_dims)
        low, high = space.bounds
    elif isinstance(space, Simplex):
        rows = np.vstack([np.eye(space.n_dims), np.ones(space.n_dims)])
        low, high = np.column_stack([space._limits, [1, 1]])
    else:
        return None
    return np.vstack([rows, -rows]) + 0.0, np.append(high, -low) + 0.0


@_operations.product.register
def _product(a: ContinuumSpace, b: ContinuumSpace) -> ContinuumSpace:
    """The points of `a` joined to those of `b`."""
    n_dims = within_limit(a.n_dims + b.n_dims, "coordinates")
    if not (a.is_bounded or b.is_bounded):
        return Euclidean(n_dims)
    for space in a, b:
        if (
            not space.is_bounded
            or space.sparse_supports
            or space.parameter_space is not space
        ):
            raise ValueError(
                f"Cannot take a product with {space!r}: a factor must be bounded, and "
                "neither a MappedSpace nor a SparseSimplex."
            )
    if a.disjoint_boxes is not None and b.disjoint_boxes is not None:
        within_limit(len(a.disjoint_boxes) * len(b.disjoint_boxes), "boxes")
        boxes = [Box(*box) for box in _pairs(a.disjoint_boxes, b.disjoint_boxes)]
        return boxes[0] if len(boxes) == 1 else BoxUnion(boxes)
    if (first := as_finite(a)) and (second := as_finite(b)):
        size = len(first.points) * len(second.points) * n_dims
        within_limit(size, "numbers in a finite set")
        return FiniteSpace(_pairs(first.points, second.points))
    if not (isinstance(a, ConvexSpace) and isinstance(b, ConvexSpace)):
        return Product(a, b)
    body = ConvexProduct(a, b)
    # Where a polytope's geometry would be an estimate, that of the factors is better.
    if body.intrinsic_dims <= _MOST_EXACT and (limits := inequalities(body)):
        return Polytope(*limits)
    return body


def _product_of_pieces(first: Piece, second: Piece) -> Piece:
    a, b = first.body, second.body
    holes: list[Any] = [_joined(hole, b) for hole in first.holes]
    holes += [_joined(a, hole) for hole in second.holes]
    # A test is a method of the space whose points pass it.
    within = [_joined(test.__self__, b) for test in first.tests]  # type: ignore[attr-defined]
    within += [_joined(a, test.__self__) for test in second.tests]  # type: ignore[attr-defined]
    return Piece(_joined(a, b), tuple(holes), tuple(s.contains for s in within))


def _joined(a: Any, b: Any) -> ContinuumSpace:
    """A product in which a factor that is a point keeps its exact coordinates."""
    if type(a) is type(b) is Box:
        return Box(*np.hstack([a.bounds, b.bounds]))
    is_body = isinstance(a, ConvexSpace) and isinstance(b, ConvexSpace)
    return ConvexProduct(a, b) if is_body else Product(a, b)


class Product(ContinuumSpace):
    """What ``*`` makes of spaces, unless both are finite or both are boxes.

    Attributes
    ----------
    factors : tuple of two ContinuumSpace

    Examples
    --------
    >>> from skhedge.spaces import Box, FiniteSpace
    >>> space = FiniteSpace([4.99, 5.99, 6.99]) * Box(0, 10)
    >>> space.volume, space.intrinsic_dims
    (30.0, 1)
    >>> space.project([[6.2, 11]])
    array([[ 5.99, 10.  ]])
    """

    def __init__(self, first: ContinuumSpace, second: ContinuumSpace) -> None:
        self.factors = first, second
        self.is_convex = first.is_convex and second.is_convex
        counts = [
            len(s.disjoint_pieces if s.finite_points is None else s.finite_points)
            for s in self.factors
        ]
        within_limit(math.prod(counts), "pieces, one for each point of a finite set")

    def _split(self, points: Array) -> list[tuple[Any, Array]]:
        """Each factor with its own columns of `points`."""
        first, second = self.factors
        n = self.factors[0].n_dims
        return [(first, points[:, :n]), (second, points[:, n:])]

    @cached_property
    def bounds(self) -> Array:
        """Lower and upper corner of a box around the set."""
        return read_only(np.hstack([s.bounds for s in self.factors]))

    @cached_property
    def intrinsic_dims(self) -> int:
        """The sum of the factors' dimensions."""
        return sum(s.intrinsic_dims for s in self.factors)

    @property
    def volume(self) -> float:
        """The product of the factors' volumes."""
        return math.prod(s.volume for s in self.factors)

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`."""
        return sum(s.log_volume for s in self.factors)

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two points of the set."""
        return math.hypot(*(s.diameter for s in self.factors))

    @property
    def diameter_bound(self) -> float:
        return math.hypot(*(s.diameter_bound for s in self.factors))

    @property
    def estimated(self) -> frozenset[str]:
        """Which of "volume" and "diameter" are estimates."""
        return self.factors[0].estimated | self.factors[1].estimated

    @cached_property
    def fatness(self) -> float:
        """The product of the factors' fatness."""
        return math.prod(s.fatness for s in self.factors)

    def contains_unchecked(self, points: Array) -> Array:
        return np.logical_and(*[s.contains(x) for s, x in self._split(points)])

    def project_unchecked(self, points: Array) -> Array:
        return np.hstack([s.project(x) for s, x in self._split(points)])

    def draw_uniform(self, n_samples: int, rng: np.random.Generator) -> Array:
        return np.hstack([s.draw_uniform(n_samples, rng) for s in self.factors])

    def even_points(self, n_nodes: int, rng: np.random.Generator) -> Array:
        """Shuffled, since the factors' sequences would otherwise move together."""
        first, second = (s.even_points(n_nodes, rng) for s in self.factors)
        return np.hstack([first, rng.permutation(second)])

    @property
    def has_rungs(self) -> bool:
        return any(s.has_rungs for s in self.factors)

    def neighbours(self, point: Array) -> Array:
        (a, x), (b, y) = self._split(point[None])
        return np.vstack([_pairs(a.neighbours(x[0]), y), _pairs(x, b.neighbours(y[0]))])

    def linear_extent(self, directions: Array) -> Array:
        return np.add(*[s.linear_extent(x) for s, x in self._split(directions)])

    @cached_property
    def disjoint_pieces(self) -> Pieces:
        pairs = product(*(s.disjoint_pieces for s in self.factors))
        return tuple(_product_of_pieces(*pair) for pair in pairs)

    @cached_property
    def covering_pieces(self) -> Pieces:
        if all(s.covering_pieces == s.disjoint_pieces for s in self.factors):
            return self.disjoint_pieces
        pairs = product(*(s.covering_pieces for s in self.factors))
        return tuple(_product_of_pieces(*pair) for pair in pairs)

    def _record(self) -> Record:
        return {"first": self.factors[0], "second": self.factors[1]}

    def _restore(self, record: Record) -> None:
        Product.__init__(self, **record)

    @property
    def _content(self) -> Hashable:
        """The factors in a row, however they were bracketed."""
        rows: list[Any] = [
            s._content if isinstance(s, Product) else (s,) for s in self.factors
        ]
        return rows[0] + rows[1]

    def __repr__(self) -> str:
        texts = map(repr, self.factors)
        return " * ".join(
            f"({text})" if any(f" {sign} " in text for sign in "|&-") else text
            for text in texts
        )


class ConvexProduct(Product, ConvexSpace):
    """A `Product` of two convex bodies, which is one itself."""

    factors: tuple[Any, Any]

    @property
    def is_polyhedron(self) -> bool:  # type: ignore[override]
        return all(s.is_polyhedron for s in self.factors)

    @property
    def _solves_programs(self) -> bool:  # type: ignore[override]
        return any(s._solves_programs for s in self.factors)

    @property
    def _has_exact_steps(self) -> bool:  # type: ignore[override]
        solid = [s for s in self.factors if s.intrinsic_dims]
        return self.is_polyhedron or (len(solid) == 1 and solid[0]._has_exact_steps)

    @cached_property
    def disjoint_pieces(self) -> Pieces:
        return (Piece(self),)

    @cached_property
    def covering_pieces(self) -> Pieces:
        return self.disjoint_pieces

    @cached_property
    def local_frame(self) -> Frame:
        a, b = (s.local_frame for s in self.factors)
        return Frame(
            np.append(a.origin, b.origin),
            block_diag(a.basis, b.basis),
            block_diag(a.inverse, b.inverse),
            a.log_jacobian + b.log_jacobian,
            Slabs(
                block_diag(a.slabs.normals, b.slabs.normals),
                np.append(a.slabs.low, b.slabs.low),
                np.append(a.slabs.high, b.slabs.high),
            ),
        )

    @cached_property
    def inner_radius(self) -> float:
        return min(s.inner_radius for s in self.factors if s.intrinsic_dims)

    @property
    def cubature_charts(self) -> list[Chart]:
        charts = [
            (s if s.intrinsic_dims else Box(*s.bounds)).cubature_charts
            for s in self.factors
        ]
        return [partial(self._chart, a, b) for a, b in product(*charts)]

    def _chart(self, first: Chart, second: Chart, cube: Array) -> tuple[Array, Array]:
        n = self.factors[0].intrinsic_dims
        x, dx = first(cube[:, :n])
        y, dy = second(cube[:, n:])
        return np.hstack([x, y]), dx * dy

    def argmin_linear(self, gradients: Array) -> Array:
        return np.hstack([s.argmin_linear(g) for s, g in self._split(gradients)])

    def newton_step(self, point: Array, hessian: Array, gradient: Array) -> Array:
        solid = [(s, x[0]) for s, x in self._split(point[None]) if s.intrinsic_dims]
        if len(solid) == 1:
            return solid[0][0].newton_step(solid[0][1], hessian, gradient)
        if self.is_polyhedron:
            return super().newton_step(point, hessian, gradient)
        return admm_step(self, self.project_unchecked, point, hessian, gradient)

    def _encloses(self, other: ConvexSpace) -> bool:
        n = self.factors[0].n_dims
        if isinstance(other, ConvexProduct) and other.factors[0].n_dims == n:
            shadows = other.factors
        else:
            shadows = Box(*other.bounds[:, :n]), Box(*other.bounds[:, n:])
        return all(
            s == shadow or (s.intrinsic_dims and s._encloses(shadow))
            for s, shadow in zip(self.factors, shadows)
        )
